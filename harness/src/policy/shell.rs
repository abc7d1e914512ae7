//! Taking a shell command apart, so that each thing it runs or writes can be judged.
//!
//! This decides what is asked. What a command can do is decided by the sandbox.

use itertools::Itertools;
use tree_sitter::{Node, Parser};

use super::sensitive;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// A simple command with its quotes removed and one space between words, or `> file`.
    pub text: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Reads,
    /// It may write.
    Writes,
    /// Another way to read a part, such as `rm x` in `sudo /bin/rm x`. It can only restrict.
    Alias,
    /// What it runs is decided when it runs.
    Opaque,
    Unparsed,
}

const READERS: &[&str] = &[
    "basename", "cat", "cd", "cmp", "cut", "diff", "dirname", "du", "echo", "false", "grep",
    "head", "ls", "nl", "pwd", "readlink", "realpath", "stat", "tail", "tr", "true", "uname", "wc",
    "which",
];
/// Programs that only read unless they are given one of these options.
const READERS_UNLESS: &[(&str, &[&str])] = &[
    ("find", &["-delete", "-exec", "-ok", "-fls", "-fprint"]),
    ("git", &["--ou", "--ext", "--textconv", "--op", "-O", "--filters"]),
    ("rg", &["--pre", "--hostname-bin"]),
    ("sort", &["-o", "--o", "--co"]),
];
const GIT_READERS: &[&str] = &[
    "blame", "cat-file", "diff", "grep", "log", "ls-files", "ls-tree", "rev-list", "show", "status",
];
/// Programs that run one of their arguments.
const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "command", "doas", "env", "exec", "find", "flock", "ionice", "nice",
    "nohup", "setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs",
];
const SHELLS: &[&str] = &["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// Syntax that can change what a later name means.
const SETTERS: &[&str] = &[
    "arithmetic_expansion",
    "c_style_for_statement",
    "declaration_command",
    "expansion",
    "for_statement",
    "function_definition",
    "test_command",
    "unset_command",
    "variable_assignment",
];
/// How deep scripts within scripts are followed.
const DEPTH: u8 = 4;
/// How many of a wrapper's arguments are tried as the start of a command.
const WRAPPED: usize = 24;

pub fn parts(command: &str) -> Vec<Part> {
    let mut parts = Vec::new();
    script(command, DEPTH, &mut parts);
    parts
}

pub fn only_reads(parts: &[Part]) -> bool {
    parts.iter().all(|part| matches!(part.kind, Kind::Reads | Kind::Alias))
}

fn script(source: &str, depth: u8, parts: &mut Vec<Part>) {
    let mut parser = Parser::new();
    let is_ready = depth > 0 && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
    let tree = is_ready.then(|| parser.parse(source, None)).flatten();
    if tree.as_ref().is_none_or(|tree| tree.root_node().has_error()) {
        parts.push(Part { text: source.into(), kind: Kind::Unparsed });
    }
    let mut pending = Vec::from_iter(tree.as_ref().map(|tree| tree.root_node()));
    while let Some(node) = pending.pop() {
        let text = &source[node.byte_range()];
        let mut add = |kind| parts.push(Part { text: bounded(text), kind });
        match node.kind() {
            "command" => command(node, source, depth, parts),
            "file_redirect" => parts.extend(redirect(node, source)),
            "variable_assignment" if node.parent().is_some_and(|it| it.kind() == "command") => {}
            kind if SETTERS.contains(&kind) => add(Kind::Writes),
            "compound_statement" if text.starts_with("((") => add(Kind::Writes),
            "heredoc_body" if is_quoted_heredoc(node, source) => continue,
            // The grammar leaves some substitutions as plain text.
            "heredoc_body" if has_bare(text, "`") => add(Kind::Opaque),
            "heredoc_body" if node.named_child_count() == 0 && has_bare(text, "$(") => {
                add(Kind::Opaque)
            }
            "word" | "regex" | "heredoc_content" | "string_content" | "extglob_pattern"
                if has_bare(text, "`") || has_bare(text, "$(") =>
            {
                add(Kind::Opaque);
            }
            _ => {}
        }
        pending.extend(node.named_children(&mut node.walk()));
    }
}

/// Nested parts each repeat what they hold, so only the start of one is kept.
fn bounded(text: &str) -> String {
    deepcode_text::head(text, 4096).into()
}

/// Whether `mark` occurs other than after a backslash.
fn has_bare(text: &str, mark: &str) -> bool {
    let backslashes = |at: usize| text[..at].bytes().rev().take_while(|&it| it == b'\\').count();
    text.match_indices(mark).any(|(at, _)| backslashes(at) % 2 == 0)
}

fn is_quoted_heredoc(body: Node<'_>, source: &str) -> bool {
    let mut earlier = std::iter::successors(body.prev_sibling(), Node::prev_sibling);
    earlier.any(|node| {
        node.kind() == "heredoc_start" && source[node.byte_range()].contains(['\'', '"', '\\'])
    })
}

/// An argument: as the program gets it if that is `known`, and otherwise as it is written.
struct Word {
    text: String,
    known: bool,
}

impl Word {
    fn of(node: Node<'_>, source: &str) -> Self {
        match literal(node, source) {
            Some(text) => Self { text, known: true },
            None => Self { text: bounded(&source[node.byte_range()]), known: false },
        }
    }

    /// The program that it names, without its folder.
    fn program(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    fn is_fixed(&self) -> bool {
        self.known && !self.text.contains(['*', '?', '[', '{'])
    }
}

fn joined(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).join(" ")
}

fn literal(node: Node<'_>, source: &str) -> Option<String> {
    let text = &source[node.byte_range()];
    let mut cursor = node.walk();
    let mut children = node.named_children(&mut cursor);
    match node.kind() {
        "word" | "number" => Some(unescape(text, |_| true)),
        "raw_string" => Some(text.strip_prefix('\'')?.strip_suffix('\'')?.into()),
        "string" if children.all(|child| child.kind() == "string_content") => {
            Some(unescape(text.strip_prefix('"')?.strip_suffix('"')?, |c| "$`\"\\".contains(c)))
        }
        "command_name" | "concatenation" => children.map(|child| literal(child, source)).collect(),
        _ => None,
    }
}

fn unescape(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let (mut plain, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match chars.next_if(|&next| c == '\\' && (next == '\n' || is_escapable(next))) {
            Some('\n') => {}
            escaped => plain.push(escaped.unwrap_or(c)),
        }
    }
    plain
}

fn command(node: Node<'_>, source: &str, depth: u8, parts: &mut Vec<Part>) {
    let (mut settings, mut words) = (Vec::new(), Vec::new());
    for child in node.named_children(&mut node.walk()) {
        match child.kind() {
            "variable_assignment" => settings.push(Word::of(child, source)),
            "file_redirect" | "herestring_redirect" | "comment" => {}
            _ => words.push(Word::of(child, source)),
        }
    }
    let kind = match words.first() {
        Some(program) if !program.is_fixed() => Kind::Opaque,
        Some(_) if settings.is_empty() && reads(&words) => Kind::Reads,
        _ => Kind::Writes,
    };
    let text = format!("{} {}", joined(&settings), joined(&words)).trim().to_owned();
    parts.push(Part { text: text.clone(), kind });

    let wraps = words.first().is_some_and(|first| WRAPPERS.contains(&first.program()));
    // Most of `find`'s arguments are names to look for.
    let may_start = |at: usize| {
        at == 0
            || words[0].program() != "find"
            || ["-exec", "-ok"].iter().any(|it| words[at - 1].text.starts_with(it))
    };
    for start in (0..words.len()).filter(|&at| may_start(at)).take(if wraps { WRAPPED } else { 1 })
    {
        let (program, arguments) = (words[start].program(), &words[start + 1..]);
        let alias = format!("{program} {}", joined(arguments)).trim().to_owned();
        if alias != text {
            parts.push(Part { text: alias, kind: Kind::Alias });
        }
        match inner_script(program, arguments) {
            Some(inner) if !inner.is_empty() && inner.iter().all(|word| word.known) => {
                script(&joined(inner), depth - 1, parts);
            }
            Some(_) => parts.push(Part { text: text.clone(), kind: Kind::Opaque }),
            None => {}
        }
    }
}

/// The words that `program` runs as a script, if it does. There are none if it reads a pipe.
fn inner_script<'a>(program: &str, arguments: &'a [Word]) -> Option<&'a [Word]> {
    let is_flag = |word: &Word| {
        word.text.starts_with('-') && !word.text.starts_with("--") && word.text.contains('c')
    };
    match arguments.iter().position(is_flag) {
        _ if program == "eval" => Some(arguments),
        _ if !SHELLS.contains(&program) => None,
        Some(flag) => {
            let script = arguments[flag + 1..].iter().find(|word| word.text != "--");
            Some(script.map_or(&[], std::slice::from_ref))
        }
        None => arguments.iter().all(|word| word.text.starts_with('-')).then_some(&[]),
    }
}

fn reads(words: &[Word]) -> bool {
    let [program, arguments @ ..] = words else { return false };
    let options = match READERS_UNLESS.iter().find(|(name, _)| *name == program.text) {
        Some((_, options)) => *options,
        None if READERS.contains(&program.text.as_str()) => &[],
        None => return false,
    };
    let is_option = |word: &Word, option: &str| {
        // A short option may be one of several after one dash.
        let bundled =
            option.len() == 2 && !word.text.starts_with("--") && word.text.contains(&option[1..]);
        word.text.starts_with(option) || word.text.starts_with('-') && bundled
    };
    let is_plain = |word: &Word| {
        word.known
            && !sensitive::by_name(word.text.as_ref())
            && !options.iter().any(|option| is_option(word, option))
    };
    let subcommand = arguments.first().map_or("", |word| &word.text);
    arguments.iter().all(is_plain) && (program.text != "git" || GIT_READERS.contains(&subcommand))
}

fn redirect(node: Node<'_>, source: &str) -> Option<Part> {
    let mut cursor = node.walk();
    let targets: Vec<_> = node
        .children_by_field_name("destination", &mut cursor)
        .map(|it| Word::of(it, source))
        .collect();
    let operator =
        node.children(&mut cursor).find(|child| !child.is_named()).map_or("", |it| it.kind());
    let Word { text: target, known } = targets.first()?;
    let is_harmless = match operator {
        _ if target == "/dev/null" => true,
        // Bash opens a connection for `/dev/tcp/…`.
        "<" => *known && !sensitive::by_name(target.as_ref()) && !target.starts_with("/dev/"),
        _ => operator.ends_with('&') && target.bytes().all(|it| it.is_ascii_digit() || it == b'-'),
    };
    let text = format!("{} {target}", if operator == "<" { "<" } else { ">" });
    match targets.len() {
        // The grammar takes the command's later arguments for more targets.
        2.. => Some(Part { text, kind: Kind::Opaque }),
        _ => (!is_harmless).then_some(Part { text, kind: Kind::Writes }),
    }
}
