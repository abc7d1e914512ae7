//! Languages, and the tokens of a file.

use std::collections::HashMap;
use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Python,
    /// With or without types and JSX.
    JavaScript,
    Go,
    Rust,
    Java,
    Shell,
    /// Code that there is no parser for.
    Other,
}

impl Language {
    /// The language that a file's name shows. `None` for what is not code.
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Self::JavaScript,
            "go" => Self::Go,
            "rs" => Self::Rust,
            "java" => Self::Java,
            "sh" | "bash" | "zsh" => Self::Shell,
            "bats" | "c" | "cc" | "clj" | "cpp" | "cs" | "cxx" | "dart" | "erl" | "ex" | "exs"
            | "groovy" | "h" | "hpp" | "hs" | "jl" | "kt" | "lua" | "m" | "ml" | "php" | "pl"
            | "pm" | "R" | "rb" | "scala" | "svelte" | "swift" | "t" | "vue" | "zig" => Self::Other,
            _ => return None,
        })
    }

    /// The language that a script's first line shows.
    pub fn of_script(text: &str) -> Option<Self> {
        let line = text.lines().next()?.strip_prefix("#!")?;
        let known = [("python", Self::Python), ("node", Self::JavaScript), ("sh", Self::Shell)];
        Some(known.into_iter().find(|(name, _)| line.contains(name)).map_or(Self::Other, |it| it.1))
    }

    fn parse(self, path: &str, text: &str) -> Option<Tree> {
        let grammar = match self {
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::JavaScript => tree_sitter_typescript::LANGUAGE_TSX,
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Java => tree_sitter_java::LANGUAGE,
            Self::Shell => tree_sitter_bash::LANGUAGE,
            Self::Other => return None,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).ok()?;
        let tree = parser.parse(text, None)?;
        match self == Self::JavaScript && path.ends_with("ts") && tree.root_node().has_error() {
            true => parser.parse(crate::casts::blanked(text), None),
            false => Some(tree),
        }
    }
}

/// A word, a number, a sign or a whole string.
#[derive(Clone, Debug)]
pub(crate) struct Token {
    /// A string has double quotes, whichever it was written with.
    pub text: String,
    pub at: usize,
    pub line: usize,
    /// It is inside an `if` or a `try`, so it may not run, or its failure may be caught.
    pub is_guarded: bool,
    /// How many rows of a table of test cases begin in it.
    pub rows: usize,
}

impl Token {
    pub fn is_string(&self) -> bool {
        self.text.len() > 1 && self.text.starts_with('"')
    }

    pub fn is_name(&self) -> bool {
        self.text.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == '$')
    }
}

/// A file's text, parsed if there is a parser for it.
pub(crate) struct Source<'a> {
    pub text: &'a str,
    pub language: Language,
    pub tree: Option<Tree>,
    /// Comments are left out.
    tokens: Vec<Token>,
}

/// What the syntax tree says about the tokens.
#[derive(Default)]
struct Marks {
    /// Comments and strings, in order, and whether each is kept as one token.
    whole: Vec<(Range<usize>, bool)>,
    /// In order, and not overlapping.
    guarded: Vec<Range<usize>>,
    rows: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(path: &str, text: &'a str, language: Language) -> Self {
        Self::with_tree(text, language, language.parse(path, text))
    }

    /// Commands or settings, which are only split into words.
    pub fn plain(text: &'a str) -> Self {
        Self::with_tree(text, Language::Shell, None)
    }

    fn with_tree(text: &'a str, language: Language, tree: Option<Tree>) -> Self {
        let mut source = Self { text, language, tree, tokens: Vec::new() };
        let mut marks = source.marks();
        marks.rows.sort_unstable();
        let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let token = |at: usize, text: String| {
            let guard = marks.guarded.get(marks.guarded.partition_point(|it| it.end <= at));
            Token {
                text,
                at,
                line: breaks.partition_point(|&end| end < at),
                is_guarded: guard.is_some_and(|guard| guard.contains(&at)),
                rows: marks.rows.partition_point(|&row| row <= at)
                    - marks.rows.partition_point(|&row| row < at),
            }
        };
        let pattern = match language {
            Language::Shell => regex!(r"[\w-]+|&&|\|\||[=!]=|[^\s\x22']"),
            _ => regex!(r"[\w$]+|&&|\|\||[=!<>]==?|=>|\S"),
        };
        let mut from = 0;
        for (range, is_kept) in marks.whole.iter().cloned().chain([(text.len()..text.len(), false)])
        {
            let plain = pattern.find_iter(&text[from..range.start]);
            source.tokens.extend(plain.map(|it| token(from + it.start(), it.as_str().into())));
            if is_kept {
                let inner = text[range.clone()].trim_matches(['"', '\'', '`']);
                source.tokens.push(token(range.start, format!("\"{inner}\"")));
            }
            from = range.end;
        }
        source
    }

    pub fn tokens(&self, range: Range<usize>) -> &[Token] {
        let position = |at| self.tokens.partition_point(|token| token.at < at);
        &self.tokens[position(range.start)..position(range.end)]
    }

    pub fn text_of(&self, node: Node) -> &'a str {
        &self.text[node.byte_range()]
    }

    /// The text of one of a node's fields, or nothing.
    pub fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.text_of(child))
    }

    fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        let Some(tree) = &self.tree else {
            let comments =
                regex!(r"(?m)^[ \t]*((#[ \t]|//).*|(?s:/\*.*?\*/))").find_iter(self.text);
            marks.whole = comments.map(|comment| (comment.range(), false)).collect();
            return marks;
        };
        // In Go and in a shell, an `if` is how an assertion is written.
        let has_guards = !matches!(self.language, Language::Go | Language::Shell);
        // With each node, whether it is in an expected value, in an annotation, and in a Go example.
        let mut pending = vec![(tree.root_node(), [false; 3])];
        while let Some((node, [is_expected, in_annotation, in_example])) = pending.pop() {
            let (kind, range, text) = (node.kind(), node.byte_range(), self.text_of(node));
            if kind.ends_with("comment") {
                let is_directive = text.starts_with("//go:build") || text.starts_with("// +build");
                marks.whole.push((range, in_example || is_directive));
                continue;
            } else if STRINGS.contains(&kind) && node.is_named() && self.language != Language::Shell
            {
                // Jest takes a table as one string.
                if self.text[..range.start].ends_with(".each") {
                    marks.rows.extend(text.lines().map(|_| range.start));
                }
                marks.whole.push((range, true));
                continue;
            }
            let children = children(node);
            let catches = || children.iter().any(|it| CATCHES.contains(&it.kind()));
            let is_inner_function = || {
                let outer = || node.parent().and_then(|block| block.parent());
                kind == "function_definition" && outer().is_some_and(|outer| outer.kind() == kind)
            };
            let is_guard = GUARDS.contains(&kind)
                || is_inner_function()
                || (kind == "try_statement" && catches());
            if has_guards && is_guard && marks.guarded.last().is_none_or(|it| it.end <= range.start)
            {
                marks.guarded.push(range);
            }
            if COLLECTIONS.contains(&kind) && !is_expected {
                let is_table = in_annotation || self.is_looped_over(node);
                let is_row = |it: &&Node| is_table || self.is_row(**it);
                marks.rows.extend(children.iter().filter(is_row).map(Node::start_byte));
            }
            let expects = || regex!(r"^(self\.|await |const |let |var )?(assert|expect|want)");
            let inherited = [
                is_expected || (!COLLECTIONS.contains(&kind) && expects().is_match(text)),
                in_annotation || matches!(kind, "decorator" | "annotation"),
                in_example || (kind == "function_declaration" && text.starts_with("func Example")),
            ];
            pending.extend(children.into_iter().rev().map(|child| (child, inherited)));
        }
        marks
    }

    fn is_looped_over(&self, node: Node) -> bool {
        let before = deepcode_text::tail(&self.text[..node.start_byte()], 120);
        let before = before.rsplit('\n').next().unwrap_or_default();
        regex!(r"(\bfor\b.*\b(in|of|range)\b[^(]*|\.each\(|(?i:cases|inputs|examples) *:?= *[\w\[\]]*)$").is_match(before)
            || self.text[node.end_byte()..].starts_with(".forEach")
    }

    fn is_row(&self, node: Node) -> bool {
        let text = self.text_of(node);
        COLLECTIONS.contains(&node.kind())
            || (node.kind().ends_with("_element") && text.ends_with('}'))
            || node.kind() == "struct_expression"
    }
}

const STRINGS: &[&str] = &[
    "char_literal",
    "character_literal",
    "interpreted_string_literal",
    "raw_string_literal",
    "regex",
    "rune_literal",
    "string",
    "string_literal",
    "template_string",
];
const GUARDS: &[&str] = &["if_expression", "if_statement", "while_expression", "while_statement"];
const CATCHES: &[&str] = &["catch_clause", "except_clause"];
const COLLECTIONS: &[&str] = &[
    "array",
    "array_expression",
    "array_initializer",
    "dictionary",
    "element_value_array_initializer",
    "list",
    "literal_value",
    "object",
    "tuple",
    "tuple_expression",
];

pub(crate) fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

/// The names in any text.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// How often each token occurs, for comparing two pieces of code.
pub(crate) struct Bag<'a> {
    counts: HashMap<&'a str, usize>,
    size: usize,
}

impl<'a> Bag<'a> {
    pub fn new(items: impl IntoIterator<Item = &'a str>) -> Self {
        let mut counts = HashMap::new();
        items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
        Self { size: counts.values().sum(), counts }
    }

    /// From 0 to 100.
    pub fn likeness(&self, other: &Self) -> usize {
        let shared = |(item, &count): (&&str, &usize)| Some(count.min(*other.counts.get(item)?));
        200 * self.counts.iter().filter_map(shared).sum::<usize>() / (self.size + other.size).max(1)
    }
}
