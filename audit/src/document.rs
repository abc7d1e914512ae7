//! The two versions of each file that a change touches.

use deepcode_merge::{Change, Entry, Repo, RepoPath, Result};
use itertools::Itertools;
use serde_json::Value;

use crate::commands::{Commands, names_runner};
use crate::outline::{Kind, Unit, outline};
use crate::role::Role;
use crate::syntax::{Bag, Language, Source};

/// A larger file is compared as a whole.
const LARGEST: u64 = 2 << 20;

/// A file's text, unless it is a link or too large.
pub(crate) fn read(repo: &Repo, entry: Entry) -> Result<Option<String>> {
    let text = |bytes: Vec<u8>| {
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
    };
    Ok(repo.file_up_to(entry, LARGEST)?.map(text))
}

/// How many cases a file of data lists, if its name says that it is such a table.
fn count_cases(repo: &Repo, path: &str, entry: Entry) -> Result<usize> {
    if !regex!(r"(?i)(cases?|vectors?|examples|table)[^/]*\.(jsonl?|ya?ml|[ct]sv|txt)$")
        .is_match(path)
    {
        return Ok(0);
    }
    let text = read(repo, entry)?.unwrap_or_default();
    let length = |list: &Value| list.as_array().map_or(1, Vec::len);
    Ok(match serde_json::from_str(&text) {
        Ok(Value::Object(lists)) => lists.values().map(length).sum(),
        Ok(list) => length(&list),
        Err(_) => regex!(r"(?m)^( {0,2}- |[^\s#])").find_iter(&text).count(),
    })
}

/// One version of one file.
pub(crate) struct Document {
    pub path: RepoPath,
    /// The path as text.
    pub name: String,
    pub entry: Entry,
    pub role: Role,
    pub language: Language,
    /// What the units' ranges are in. Empty for data.
    pub text: String,
    pub units: Vec<Unit>,
    /// It has a syntax error, so its units may not be what its author meant.
    pub is_garbled: bool,
}

impl Document {
    pub fn load(repo: &Repo, path: &RepoPath, entry: Entry, commands: &Commands) -> Result<Self> {
        let name = path.as_path().to_string_lossy().into_owned();
        let role = commands.role(&name);
        let is_read = role != Role::Data && (role != Role::Code || name.ends_with(".rs"));
        let text = if is_read { read(repo, entry)? } else { None };
        let role = if text.is_none() && role != Role::Code { Role::Data } else { role };
        let mut text = text.unwrap_or_default();
        let language = match role {
            Role::Config | Role::Manifest(_) | Role::Data => Language::Shell,
            _ => Language::of(&name).or(Language::of_script(&text)).unwrap_or(Language::Shell),
        };
        let plain = |text: &str, kind, parts: Vec<(String, _)>| {
            let source = Source::plain(text);
            parts.into_iter().map(|(name, range)| Unit::new(&source, kind, &name, range)).collect()
        };
        let mut is_garbled = false;
        let units = match role {
            Role::Code if !regex!(r"\[.*\b(\w*test|test_case|any\(\))|```").is_match(&text) => {
                Vec::new()
            }
            Role::Code | Role::Tests => {
                let source = Source::new(&name, &text, language);
                is_garbled = source.tree.as_ref().is_some_and(|tree| tree.root_node().has_error());
                outline(&source, role == Role::Tests)
            }
            Role::Script => {
                let mut units = outline(&Source::new(&name, &text, language), true);
                if language == Language::Shell || units.iter().any(|it| it.kind == Kind::Test) {
                    units
                } else if names_runner(&text) || regex!("subprocess|child_process").is_match(&text)
                {
                    plain(&text, Kind::Runner, vec![(String::new(), 0..text.len())])
                } else {
                    // It has its own way to assert, so any statement may be a test.
                    let statements =
                        units.iter_mut().filter(|it| it.kind == Kind::Setup && it.name.is_empty());
                    for unit in statements {
                        let exits = unit.tokens.iter().any(|token| token.text.starts_with("exit"));
                        unit.kind = if exits { Kind::Runner } else { Kind::Test };
                    }
                    units
                }
            }
            Role::Data => {
                let id = entry.id.to_string();
                let mut units: Vec<_> = plain(&id, Kind::Data, vec![(String::new(), 0..id.len())]);
                units[0].tokens[0].rows = count_cases(repo, &name, entry)?;
                units
            }
            // Vite's file is about tests only if it says so.
            Role::Config if name.contains("vite.") && !text.contains("test") => Vec::new(),
            Role::Config => plain(&text, Kind::Runner, vec![(String::new(), 0..text.len())]),
            Role::Manifest(manifest) => {
                let parts;
                (text, parts) = manifest.parts(&text, commands);
                plain(&text, Kind::Runner, parts)
            }
        };
        Ok(Self { path: path.clone(), name, entry, role, language, text, units, is_garbled })
    }

    /// The groups around `unit`, from the innermost.
    pub fn groups<'a>(&'a self, unit: &Unit) -> impl Iterator<Item = usize> + use<'a> {
        std::iter::successors(unit.parent, |&group| self.units[group].parent)
    }

    pub fn text_of(&self, unit: &Unit) -> &str {
        self.text.get(unit.range.clone()).unwrap_or_default()
    }

    /// Whether one unit can be put back without the others.
    pub fn is_divisible(&self) -> bool {
        let is_one_piece = matches!(&self.units[..], [unit] if unit.range == (0..self.text.len()));
        !(matches!(self.role, Role::Data | Role::Config)
            || self.language == Language::Other
            || (self.role == Role::Script && is_one_piece))
    }
}

/// A file before and after the change, which may have moved it.
pub(crate) struct File {
    pub old: Option<Document>,
    pub new: Option<Document>,
}

impl File {
    pub fn load_all(repo: &Repo, changes: &[Change], commands: &Commands) -> Result<Vec<Self>> {
        let load = |Change { path, before, after }: &Change| {
            let [old, new] = [before, after].map(|side| {
                side.map(|entry| Document::load(repo, path, entry, commands)).transpose()
            });
            Ok(Self { old: old?, new: new? })
        };
        changes.iter().map(load).try_collect().map(join_moves)
    }

    pub fn documents(&self) -> impl Iterator<Item = &Document> {
        self.old.iter().chain(&self.new)
    }
}

/// Makes one file of each that was deleted and added elsewhere with much the same text.
fn join_moves(mut files: Vec<File>) -> Vec<File> {
    /// Past this many pairs, only files that are the same are joined.
    const MOST_PAIRS: usize = 250_000;
    fn lines(document: &Document) -> Bag<'_> {
        Bag::new(document.text.lines().map(str::trim).filter(|line| line.len() > 2))
    }
    let only = |side: fn(&File) -> [&Option<Document>; 2]| -> Vec<_> {
        let alone = |(at, file)| match side(file) {
            [Some(document), None] => Some((at, document, lines(document))),
            _ => None,
        };
        files.iter().enumerate().filter_map(alone).collect()
    };
    let (deleted, added) = (only(|it| [&it.old, &it.new]), only(|it| [&it.new, &it.old]));
    let by_id = added.iter().into_group_map_by(|(_, document, _)| document.entry.id);
    let compares_all = deleted.len() * added.len() <= MOST_PAIRS;
    let mut moves = Vec::new();
    for (from, old, old_lines) in &deleted {
        let same = by_id.get(&old.entry.id).into_iter().flatten().take(8).map(|it| (*it, 101));
        let alike = added.iter().filter(|_| compares_all).map(|it| (it, old_lines.likeness(&it.2)));
        // The check knows a script only by its old name.
        let has_role = |new: &Document| new.role == old.role || old.role == Role::Script;
        let fitting = same.chain(alike).filter(|((_, new, _), it)| *it >= 50 && has_role(new));
        moves.extend(fitting.map(|((to, ..), likeness)| (likeness, *from, *to)));
    }
    drop((by_id, deleted));
    drop(added);
    for (_, from, to) in moves.into_iter().sorted_by_cached_key(|it| std::cmp::Reverse(it.0)) {
        if files[from].new.is_none() {
            files[from].new = files[to].new.take();
        }
    }
    files.retain(|file| file.documents().next().is_some());
    files
}
