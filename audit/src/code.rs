//! What a change does to the code that tests are about: which names it removes, renames and keeps.

use std::collections::{HashMap, HashSet};

use deepcode_merge::{Repo, Result};
use itertools::Itertools;
use tree_sitter::Node;

use crate::document::{Document, File, read};
use crate::outline::{EXAMPLE, Kind, Unit};
use crate::role::{Role, stem};
use crate::syntax::{Bag, Language, Source, Token, children, words};

#[derive(Default)]
pub(crate) struct CodeChange {
    /// Whether anything but tests has changed.
    pub is_real: bool,
    /// Whether any definition is now in another file.
    pub has_moves: bool,
    /// The definitions, modules, flags and subcommands that no longer exist.
    gone: HashSet<String>,
    /// The same for parameters, which a test mentions only by passing them.
    gone_parameters: HashSet<String>,
    renamed: HashMap<String, String>,
    /// What the changed files defined, and still define.
    kept: HashSet<String>,
    /// The names of the files that were edited.
    pub modules: HashSet<String>,
}

/// What one side of the change defines.
#[derive(Default)]
struct Side {
    /// For each name, its file and its tokens.
    definitions: HashMap<String, (String, Vec<String>)>,
    /// Flags, subcommands, keys and the items of lists.
    choices: HashSet<String>,
    parameters: HashSet<String>,
    imported: HashSet<String>,
    words: HashSet<String>,
}

impl CodeChange {
    pub fn new(repo: &Repo, files: &[File]) -> Result<Self> {
        let (mut change, mut before, mut after) =
            (Self::default(), Side::default(), Side::default());
        for file in files {
            let is_product = |it: &Document| matches!(it.role, Role::Code | Role::Manifest(_));
            if !file.documents().any(is_product) {
                continue;
            }
            let old = file.old.as_ref().map(|it| before.add(repo, it)).transpose()?;
            let new = file.new.as_ref().map(|it| after.add(repo, it)).transpose()?;
            let is_prose = |it: &Document| {
                let is_read =
                    |test: &Document| test.role != Role::Code && test.text.contains(stem(&it.name));
                regex!(r"(?i)\.(md|rst|adoc)$|(^|/)(readme|changelog)[^/]*$").is_match(&it.name)
                    && !files.iter().flat_map(File::documents).any(is_read)
            };
            change.is_real |= old != new && !file.documents().all(is_prose);
            change.modules.extend(
                file.old.as_ref().and(file.new.as_ref()).map(|it| stem(&it.name).to_owned()),
            );
            if let (Some(old), Some(new)) = (&file.old, &file.new)
                && old.path != new.path
            {
                (change.is_real, change.has_moves) = (true, true);
                change.renamed.insert(stem(&old.name).into(), stem(&new.name).into());
            }
        }
        change.renamed.retain(|old, new| old != new);
        let exists =
            |name: &String| after.definitions.contains_key(name) || after.imported.contains(name);
        let fresh =
            after.definitions.iter().filter(|(name, _)| !before.definitions.contains_key(*name));
        let fresh: Vec<_> =
            fresh.map(|(name, (_, tokens))| (name, bag(tokens))).take(2000).collect();
        for (name, (file, tokens)) in &before.definitions {
            if exists(name) {
                change.has_moves |= after.definitions.get(name).is_none_or(|now| now.0 != *file);
                change.kept.insert(name.clone());
                continue;
            }
            let own = bag(tokens);
            let likest = fresh.iter().map(|(other, bag)| (own.likeness(bag), *other)).max();
            match likest.filter(|(likeness, _)| *likeness >= 75 && tokens.len() >= 8) {
                Some((_, new)) => drop(change.renamed.insert(name.clone(), new.clone())),
                None => drop(change.gone.insert(name.clone())),
            }
        }
        let deleted = files.iter().filter(|file| file.new.is_none()).flat_map(File::documents);
        for document in deleted.filter(|it| it.role == Role::Code) {
            let stem = stem(&document.name).to_owned();
            let in_file = before.definitions.iter().filter(|(_, (file, _))| *file == document.name);
            let (moved, gone): (Vec<_>, Vec<_>) =
                in_file.partition(|(name, _)| !change.gone.contains(*name));
            if moved.len() <= gone.len() && !exists(&stem) {
                change.gone.insert(stem);
            }
        }
        change.gone.extend(before.choices.difference(&after.words).cloned());
        change.gone_parameters = before.parameters.difference(&after.words).cloned().collect();
        change.gone.retain(|name| name.len() > 1);
        Ok(change)
    }

    /// The names of code that no longer exists, among `tokens`.
    pub fn gone_in<'a>(&self, tokens: &'a [Token]) -> HashSet<&'a str> {
        let mut found: HashSet<_> = tokens.iter().flat_map(|it| names(&it.text)).collect();
        found.retain(|name| self.gone.contains(*name));
        let passed = tokens.array_windows().filter(|[before, name, after]| {
            ["(", ",", "{"].contains(&&*before.text)
                && ["=", ":"].contains(&&*after.text)
                && self.gone_parameters.contains(&name.text)
        });
        found.extend(passed.map(|[_, name, _]| name.text.as_str()));
        found
    }

    pub fn is_gone(&self, name: &str) -> bool {
        self.gone.contains(name)
    }

    pub fn is_kept(&self, name: &str) -> bool {
        self.kept.contains(name) || self.renamed.values().any(|new| new == name)
    }

    /// `text` with each renamed definition under its new name.
    pub fn rename(&self, text: &str) -> String {
        if self.renamed.is_empty() {
            return text.into();
        }
        let new_name = |found: &regex::Captures| {
            self.renamed.get(&found[0]).cloned().unwrap_or_else(|| found[0].to_owned())
        };
        regex!(r"\w+").replace_all(text, new_name).into_owned()
    }
}

fn bag(tokens: &[String]) -> Bag<'_> {
    Bag::new(tokens.iter().map(String::as_str))
}

/// The words of `text`, and also those that hyphens join.
pub(crate) fn names(text: &str) -> impl Iterator<Item = &str> {
    let joined = text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
    words(text).chain(joined.filter(|word| word.contains('-')))
}

impl Side {
    /// Takes in a file, and returns what tells it from another version with other code.
    fn add(&mut self, repo: &Repo, document: &Document) -> Result<String> {
        let identity = format!("{:?}", document.entry);
        let is_script = !document.name.contains('.');
        if document.role != Role::Code || (Language::of(&document.name).is_none() && !is_script) {
            return Ok(identity);
        }
        let mut text = read(repo, document.entry)?.unwrap_or_default();
        let is_test_code = |unit: &Unit| match unit.kind {
            Kind::Group => unit.tokens.iter().any(|token| token.text == "test"),
            _ => !unit.name.starts_with(EXAMPLE),
        };
        let inline = document.units.iter().filter(|unit| {
            is_test_code(unit) && !document.groups(unit).any(|it| is_test_code(&document.units[it]))
        });
        let inline = inline.sorted_by_cached_key(|unit| std::cmp::Reverse(unit.range.start));
        inline.for_each(|unit| text.replace_range(unit.range.clone(), ""));
        let Some(language) = Language::of(&document.name).or(Language::of_script(&text)) else {
            return Ok(identity);
        };
        let source = Source::new(&document.name, &text, language);
        let tokens = source.tokens(0..text.len());
        self.words.extend(tokens.iter().flat_map(|it| names(&it.text)).map(String::from));
        self.add_choices(tokens, language);
        let mut define = |name: &str, range| {
            let body =
                source.tokens(range).iter().map(|it| it.text.clone()).filter(|it| it != name);
            let body = body.take(400).collect();
            self.definitions.entry(name.into()).or_insert((document.name.clone(), body));
        };
        let Some(tree) = &source.tree else {
            let definition = regex!(
                r"(?m)\b(?:def|class|function|fun|func|fn|struct|module|sub)\s+(?:self\.)?(\w+).*|^(?:\s*(?:public|internal)\s|\w)[^;=()\n]*?\b(\w+)\s*\([^;\n]*(?:\{.*)?$"
            );
            for found in definition.captures_iter(&text) {
                let name = found.get(1).or(found.get(2));
                name.zip(found.get(0))
                    .inspect(|(name, whole)| define(name.as_str(), whole.range()));
            }
            return Ok(identity);
        };
        let mut pending = vec![(tree.root_node(), false)];
        while let Some((node, in_function)) = pending.pop() {
            let kind = node.kind();
            if let Some(name) = defined_name(&source, node, in_function) {
                define(name, node.byte_range());
            } else if kind.contains("import") || kind == "use_declaration" {
                self.imported.extend(words(source.text_of(node)).map(String::from));
            } else if kind.ends_with("parameters") {
                self.parameters.extend(words(source.text_of(node)).map(String::from));
            } else if kind == "case_item" {
                self.choices.extend(names(source.field(node, "value")).map(String::from));
            }
            let is_function = regex!("function|method|lambda|closure|func_literal").is_match(kind);
            pending.extend(children(node).into_iter().map(|it| (it, in_function || is_function)));
        }
        // Indentation is part of some languages, and comments are not.
        let line = |line: &[Token]| {
            let column = text[..line[0].at].rsplit('\n').next().map_or(0, str::len);
            format!("{column} {}", line.iter().map(|token| &token.text).join(" "))
        };
        let lines = tokens.chunk_by(|a, b| a.line == b.line).map(line).join("\n");
        Ok(format!("{} {lines}", document.entry.mode))
    }

    fn add_choices(&mut self, tokens: &[Token], language: Language) {
        for [open, first, comma, next] in tokens.array_windows() {
            let begins_list = ["(", "[", "{"].contains(&&*open.text) && comma.text == ",";
            if begins_list
                && first.is_string()
                && next.is_string()
                && regex!(r#"^"\w[\w-]+"$"#).is_match(&first.text)
            {
                self.choices.insert(first.text.trim_matches('"').into());
            }
        }
        for [callee, before, token, after] in tokens.array_windows() {
            let text = token.text.trim_matches('"');
            let is_compared = ["case", "==", "==="].contains(&&*before.text)
                || (after.text == "=>" && language == Language::Rust)
                || ["add_parser", "command", "route", "HandleFunc"].contains(&&*callee.text);
            let is_listed = (before.text == ","
                && callee.is_string()
                && [",", ")", "]", "}"].contains(&&*after.text))
                || (["{", ","].contains(&&*before.text) && after.text == ":");
            let is_key = is_listed
                && token.is_name()
                && language == Language::JavaScript
                && after.text == ":";
            if (is_key || (token.is_string() && (is_compared || is_listed)))
                && regex!(r"^/?\w[\w-]+$").is_match(text)
            {
                self.choices.insert(text.trim_start_matches('/').into());
            } else if regex!(r"^--\w[\w-]*$").is_match(text) {
                self.choices.insert(text.into());
            } else if before.text == "."
                && regex!("(?i)^(opts?|options|config)$").is_match(&callee.text)
            {
                self.parameters.insert(text.into());
            }
        }
    }
}

/// The name that `node` gives to something that a test could use.
fn defined_name<'a>(source: &Source<'a>, node: Node, in_function: bool) -> Option<&'a str> {
    let field = |name| Some(source.field(node, name)).filter(|text| !text.is_empty());
    let holds_function =
        |name| node.child_by_field_name(name).is_some_and(|it| it.kind().contains("function"));
    let name = match node.kind() {
        "assignment" | "assignment_expression" => {
            let left = field("left")?;
            let is_member = regex!(r"^(self|this|(module\.)?exports)\.").is_match(left);
            let is_shared = is_member || !in_function || holds_function("right");
            left.rsplit('.').next().filter(|_| is_shared)?
        }
        "pair" => field("key").filter(|_| !in_function || holds_function("value"))?,
        "variable_declarator" => {
            let is_import = source.field(node, "value").starts_with("require(");
            field("name").filter(|_| (!in_function || holds_function("value")) && !is_import)?
        }
        "var_spec" | "const_spec" | "variable_assignment" => {
            field("name").filter(|_| !in_function)?
        }
        "enum_variant" | "enum_constant" | "export_specifier" | "type_spec" | "method_elem" => {
            field("name")?
        }
        kind if kind.contains("parameter") || kind.contains("import") => return None,
        kind if regex!("_(definition|declaration|item|signature)$").is_match(kind) => {
            field("name")?
        }
        _ => return None,
    };
    Some(name.trim_matches(['"', '\''])).filter(|name| regex!(r"^[\w$-]+$").is_match(name))
}
