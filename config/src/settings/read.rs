//! Reading one value of each kind that settings and tasks have.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use deepcode_text::nearest;
use deepcode_types::{Host, NetworkMode, SandboxMode};

use super::quantity::{
    parse_cost, parse_count, parse_duration, parse_price, parse_size, parse_tokens,
};
use super::{AgentName, Price, validate};
use crate::document::{Entry, Fault, InputError, Node, Source, Syntax, Value, quoted};
use crate::globs::Globs;

/// Other tools' words for our keys.
const SYNONYMS: &[(&str, &[&str])] = &[
    (
        "needs",
        &[
            "after",
            "dependencies",
            "depends",
            "depends-on",
            "depends_on",
            "dependson",
            "deps",
            "requires",
        ],
    ),
    ("command", &["cmd", "run", "script", "shell"]),
    ("prompt", &["description", "instructions", "task", "text"]),
    ("name", &["id", "title"]),
    ("paths", &["files"]),
    ("check", &["test", "tests", "verify"]),
    ("jobs", &["concurrency", "parallel", "workers"]),
    ("repairs", &["retries"]),
    ("into", &["branch", "target"]),
    ("tasks", &["steps"]),
    ("output_schema", &["schema"]),
    ("persona", &["role", "system", "system_prompt"]),
];

pub(crate) fn unknown_key(key: &str, known: &[&str]) -> Fault {
    let lower = key.to_lowercase();
    let synonym =
        SYNONYMS.iter().find(|(ours, theirs)| known.contains(ours) && theirs.contains(&&*lower));
    let hint = match synonym.map(|(ours, _)| *ours).or_else(|| nearest(key, known.iter().copied()))
    {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("the keys here are {}", known.join(", ")),
    };
    Fault::new(format!("unknown key {}", quoted(key))).hint(hint)
}

/// A model or a branch.
pub(crate) fn word(node: &Node) -> Result<String, Fault> {
    validate::word(node.text()?.trim()).map(String::from)
}

/// A prompt, message or command, without the line ends that each format's multi-line strings add.
pub(crate) fn lines(node: &Node) -> Result<String, Fault> {
    Ok(node.text()?.trim_matches('\n').to_owned())
}

pub(super) fn run_command(node: &Node) -> Result<String, Fault> {
    validate::run_command(&lines(node)?).map(String::from)
}

pub(crate) fn parsed<T: FromStr<Err: std::fmt::Display>>(node: &Node) -> Result<T, Fault> {
    node.text()?.trim().parse().map_err(Fault::new)
}

pub(crate) fn agent(node: &Node) -> Result<AgentName, Fault> {
    parsed(node)
}

pub(crate) fn agents(node: &Node) -> Result<Vec<AgentName>, Fault> {
    node.list(agent)
}

pub(crate) fn count<T: TryFrom<u64>>(node: &Node) -> Result<T, Fault> {
    Ok(parse_count(node.scalar("a whole number")?)?)
}

pub(super) fn places(node: &Node) -> Result<usize, Fault> {
    validate::places(count(node)?)
}

pub(crate) fn duration(node: &Node) -> Result<Duration, Fault> {
    Ok(parse_duration(node.scalar("a duration")?)?)
}

pub(crate) fn cost(node: &Node) -> Result<f64, Fault> {
    Ok(parse_cost(node.scalar("US dollars")?)?)
}

pub(crate) fn tokens(node: &Node) -> Result<u64, Fault> {
    Ok(parse_tokens(node.scalar("a number of tokens")?)?)
}

pub(super) fn size(node: &Node) -> Result<u64, Fault> {
    Ok(parse_size(node.scalar("a size")?)?)
}

pub(crate) fn boolean(node: &Node) -> Result<bool, Fault> {
    match &*node.scalar("true or false")?.to_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(node.mismatch("true or false")),
    }
}

pub(crate) fn globs(node: &Node) -> Result<Globs, Fault> {
    // As one pattern, "a, b" would match nothing, and so protect nothing.
    if let Value::Text(text) | Value::Plain(text) = &node.value
        && (text.contains(", ") || text.trim().contains('\n'))
    {
        let hint = "write each as its own item: [\"a\", \"b\"]";
        return Err(node.mismatch("a list of globs").hint(hint));
    }
    Globs::new(node.list(|item| Ok(item.text()?.trim().to_owned()))?).map_err(|error| {
        let at = node.items().get(error.index).map(|item| item.at);
        Fault::new(error)
            .at(at)
            .hint("globs are written as in .gitignore; `\\` makes a special character literal")
    })
}

pub(super) fn sandbox(node: &Node) -> Result<SandboxMode, Fault> {
    let expected = "read-only, workspace-write or danger-full-access";
    node.scalar(expected)?.parse().map_err(|_| node.mismatch(expected))
}

pub(super) fn folder(node: &Node) -> Result<PathBuf, Fault> {
    let folder = validate::expand_home(Path::new(node.text()?.trim()))?;
    // It could mean the file's folder, the current one or the slot.
    if folder.is_relative() {
        let hint = "start it with `/` or `~/`; variables are not expanded";
        return Err(node.mismatch("an absolute path").hint(hint));
    }
    Ok(folder)
}

pub(super) fn folders(node: &Node) -> Result<Vec<PathBuf>, Fault> {
    node.list(folder)
}

pub(super) fn readable(node: &Node) -> Result<Vec<PathBuf>, Fault> {
    node.list(|item| match Path::new(item.text()?.trim()) {
        beside if beside.starts_with("..") => Ok(beside.into()),
        _ => folder(item),
    })
}

pub(super) fn network(node: &Node) -> Result<NetworkMode, Fault> {
    let words = node.list(|item| Ok(item.text()?.to_owned()))?;
    let hint = "`network` is \"open\", \"off\" or a list of hosts";
    NetworkMode::parse(&words).map_err(|error| Fault::new(error).hint(hint))
}

pub(super) fn hosts(node: &Node) -> Result<Vec<Host>, Fault> {
    node.list(|item| item.text()?.parse().map_err(Fault::new))
}

pub(super) fn variables(node: &Node) -> Result<Vec<String>, Fault> {
    node.list(|item| validate::variable(item.text()?.trim()).map(String::from))
}

/// A table whose keys the user chooses. An entry for which `read` gives nothing is left out.
pub(super) fn named<T>(
    node: &Node,
    expected: &str,
    read: impl Fn(&Entry) -> Result<Option<T>, Fault>,
) -> Result<BTreeMap<String, T>, Fault> {
    let mut all = BTreeMap::new();
    for entry in node.entries(expected)? {
        all.extend(read(entry)?.map(|value| (entry.key.to_string(), value)));
    }
    Ok(all)
}

pub(super) fn prices(node: &Node) -> Result<BTreeMap<String, Price>, Fault> {
    named(node, "a table of models or agents", |entry| entry.read(price))
}

fn price(node: &Node) -> Result<Price, Fault> {
    let (mut input, mut cached_input, mut output) = (None, None, None);
    for entry in node.entries("a table with `input` and `output`")? {
        let field = match (&*entry.key, &entry.node.value) {
            ("input", _) => &mut input,
            ("cached_input", _) => &mut cached_input,
            ("output", _) => &mut output,
            (key, Value::Table(_)) => {
                let hint = "quote a model's name that holds a dot: [prices.\"gpt-5.1\"]";
                return Err(unknown_key(key, &[]).at(entry.at).hint(hint));
            }
            (key, _) => {
                return Err(unknown_key(key, &["input", "cached_input", "output"]).at(entry.at));
            }
        };
        *field = entry.read(|node| Ok(parse_price(node.scalar("a price")?)?))?;
    }
    match (input, output) {
        (Some(input), Some(output)) => Ok(Price { input, cached_input, output }),
        _ => Err(Fault::new("a price needs `input` and `output`")
            .hint("give both, in US dollars per million tokens")),
    }
}

/// The entry `name` of the top-level `table` in `config`. The default, if any of them is missing.
pub(super) fn table_entry<T: Default>(
    config: &Path,
    table: &str,
    entries: fn(&Node) -> Result<BTreeMap<String, T>, Fault>,
    name: &str,
) -> Result<T, InputError> {
    let Some(source) = Source::open_if_present(config)? else { return Ok(T::default()) };
    let find = || {
        let document = Syntax::Toml.parse(&source.text, 0)?;
        let entry = document.entries("settings")?.iter().find(|entry| &*entry.key == table);
        let all = entry.map(|entry| entry.read(entries)).transpose()?.flatten();
        Ok(all.unwrap_or_default().remove(name))
    };
    find().map(Option::unwrap_or_default).map_err(|fault| source.blame(fault))
}
