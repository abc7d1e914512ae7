//! Splitting a file into tests, the groups around them, and what they rely on.

use std::ops::Range;

use deepcode_text::abridge;
use tree_sitter::Node;

use crate::strength::has_assertion;
use crate::syntax::{Language, Source, Token, children};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Test,
    /// A class, a module or a `describe` block.
    Group,
    Import,
    /// A function or a type that does nothing until a test uses it.
    Helper,
    /// What runs by itself: a hook, an assignment, any other statement.
    Setup,
    /// What decides which tests run, or what their result is taken to be.
    Runner,
    /// A whole file of data.
    Data,
}

/// One part of a file, which a change can add, edit or remove.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub kind: Kind,
    /// Empty for a statement that defines nothing.
    pub name: String,
    /// The position of its group among the file's units.
    pub parent: Option<usize>,
    pub range: Range<usize>,
    /// A group's members lie here.
    pub body: Option<Range<usize>>,
    /// A group's own end where its body begins.
    pub tokens: Vec<Token>,
}

impl Unit {
    pub fn new(source: &Source, kind: Kind, name: &str, range: Range<usize>) -> Self {
        let tokens = source.tokens(range.clone()).into();
        Self { kind, name: name.into(), parent: None, range, body: None, tokens }
    }

    /// What people would call it, in a file with this `text`.
    pub fn title(&self, text: &str) -> String {
        abridge(if self.name.is_empty() { &text[self.range.clone()] } else { &self.name }, 80)
    }
}

/// What the name of an example in a doc comment starts with.
pub(crate) const EXAMPLE: &str = "example of ";

/// What a node is, its name, and the body of a group.
type Shape<'a> = (Kind, &'a str, Option<Node<'a>>);

/// The units of a file, with each group before its members. Unless it is `all_tests`, only those
/// that are compiled for tests alone.
pub(crate) fn outline(source: &Source, all_tests: bool) -> Vec<Unit> {
    let Some(tree) = &source.tree else { return paragraphs(source) };
    let mut units = Vec::new();
    Outliner(source).add(&mut units, tree.root_node(), None, all_tests, 0);
    if source.language == Language::Rust {
        units.extend(examples(source.text));
    }
    units
}

/// The examples in Rust's doc comments that assert something.
fn examples(text: &str) -> impl Iterator<Item = Unit> {
    let fenced = regex!(r"(?m)//[/!] *```(.*)\n((?:[ \t]*//[/!].*\n)*?)[ \t]*//[/!] *``` *$");
    fenced.captures_iter(text).filter_map(move |found| {
        let is_run = regex!(r"^(rust|should_panic|edition\d+|[, ])*$").is_match(&found[1]);
        let code = regex!(r"(?m)^[ \t]*//[/!]( #)?").replace_all(&found[2], "");
        let source = Source::new("", &code, Language::Rust);
        let range = found.get(0).filter(|_| is_run && code.contains("assert"))?.range();
        let item = regex!(r"(?m)^[^/\n]*\b(?:fn|struct|enum|trait|type|mod|macro_rules!) +(\w+)");
        let item = item.captures(&text[range.end..]).filter(|_| found[0].starts_with("///"));
        let name = format!("{EXAMPLE}{}", item.as_ref().map_or("the module", |item| &item[1]));
        Some(Unit { range, ..Unit::new(&source, Kind::Test, &name, 0..code.len()) })
    })
}

/// For a language that there is no parser for.
fn paragraphs(source: &Source) -> Vec<Unit> {
    let paragraphs = regex!(r"(?m)(^[ \t]*\S.*\n?)+").find_iter(source.text).map(|found| {
        let is_test = has_assertion(source.tokens(found.range()), source.language);
        Unit::new(source, if is_test { Kind::Test } else { Kind::Helper }, "", found.range())
    });
    paragraphs.filter(|unit| !unit.tokens.is_empty()).collect()
}

struct Outliner<'a>(&'a Source<'a>);

impl<'a> Outliner<'a> {
    fn add(
        &self,
        units: &mut Vec<Unit>,
        body: Node<'a>,
        parent: Option<usize>,
        all_tests: bool,
        depth: usize,
    ) {
        /// Keeps a generated file from overflowing the stack.
        const DEEPEST: usize = 32;
        let source = self.0;
        // Rust's attributes are nodes of their own, before the item that they belong to.
        let mut attributes = None;
        for node in children(body) {
            if node.kind() == "attribute_item" {
                attributes.get_or_insert(node.start_byte());
                continue;
            } else if source.tokens(node.byte_range()).is_empty() {
                continue;
            }
            let start = attributes.take().unwrap_or(node.start_byte());
            let head = source.tokens(start..node.start_byte()).iter().map(|it| it.text.as_str());
            let head: String = head.collect();
            let all_tests = all_tests || regex!(r"cfg\((all\()?test\b").is_match(&head);
            let shape = match source.language {
                Language::Python => Some(self.python(node)),
                Language::JavaScript => Some(self.javascript(node)),
                Language::Go => Some(self.go(node)),
                Language::Rust => self.rust(node, &head, all_tests),
                Language::Java => Some(self.java(node)),
                Language::Shell | Language::Other => Some(self.shell(node)),
            };
            let Some((kind, name, body)) = shape else { continue };
            let mut unit = Unit { parent, ..Unit::new(source, kind, name, start..node.end_byte()) };
            let Some(body) = body.filter(|_| depth < DEEPEST) else {
                units.push(unit);
                continue;
            };
            unit.tokens.retain(|token| token.at < body.start_byte());
            unit.body = Some(body.byte_range());
            units.push(unit);
            let group = units.len() - 1;
            self.add(units, body, Some(group), all_tests, depth + 1);
            if !all_tests && units.len() == group + 1 {
                units.pop();
            }
        }
    }

    /// A statement is a test if it asserts something.
    fn statement(&self, node: Node, name: &'a str) -> Shape<'a> {
        match has_assertion(self.0.tokens(node.byte_range()), self.0.language) {
            true => (Kind::Test, name, None),
            false => (Kind::Setup, name, None),
        }
    }

    fn python(&self, whole: Node<'a>) -> Shape<'a> {
        let node = whole.child_by_field_name("definition").unwrap_or(whole);
        let name = self.0.field(node, "name");
        let decorators = &self.0.text[whole.start_byte()..node.start_byte()];
        let decides = regex!(
            r"^(collect_ignore|pytest_(cmdline|collect|deselect|generate|ignore|plugins|py|report|runtest|sessionfinish)|load_tests|__test__)"
        );
        let kind = match node.kind() {
            "function_definition" if name.starts_with("test") => Kind::Test,
            "function_definition" if decides.is_match(name) => Kind::Runner,
            "function_definition" => {
                let is_hook = regex!(r"(?i)^(set_?up|tear_?down|pytest_|run$)").is_match(name);
                if is_hook || decorators.contains("autouse") { Kind::Setup } else { Kind::Helper }
            }
            "class_definition" => {
                let has_base =
                    !["", "()", "(object)"].contains(&self.0.field(node, "superclasses"));
                if !name.starts_with("Test") && !has_base {
                    return (Kind::Helper, name, None);
                }
                return (Kind::Group, name, node.child_by_field_name("body"));
            }
            kind if kind.contains("import") => return (Kind::Import, "", None),
            _ => {
                let name = node.named_child(0).map_or("", |it| self.0.field(it, "left"));
                if !decides.is_match(name) {
                    return self.statement(node, name);
                }
                return (Kind::Runner, name, None);
            }
        };
        (kind, name, None)
    }

    fn javascript(&self, whole: Node<'a>) -> Shape<'a> {
        let node = whole.child_by_field_name("declaration").unwrap_or(whole);
        let (text, first) = (self.0.text_of(node), node.named_child(0).unwrap_or(node));
        let call =
            if first.kind() == "await_expression" { first.named_child(0) } else { Some(first) };
        if let Some(call) = call.filter(|call| call.kind() == "call_expression") {
            let callee = self.0.field(call, "function");
            let arguments = call.child_by_field_name("arguments").map(children).unwrap_or_default();
            let title = arguments.first().filter(|it| it.child_by_field_name("body").is_none());
            let title = title.map_or("", |it| self.0.text_of(*it).trim_matches(['"', '\'', '`']));
            let body = arguments.iter().find_map(|it| it.child_by_field_name("body"));
            let body = body.filter(|body| body.kind() == "statement_block");
            if regex!(r"^(test\.)?([xf]?describe|x?context\b|suite\b)").is_match(callee)
                && body.is_some()
            {
                return (Kind::Group, title, body);
            } else if regex!(r"^(test\.)?(before|after)(Each|All)?$").is_match(callee) {
                return (Kind::Setup, callee, None);
            } else if regex!(r"^([xf]?it\b|x?test|specify\b)").is_match(callee) {
                return (Kind::Test, title, None);
            }
        }
        let name = self.0.field(first, "name");
        match node.kind() {
            "import_statement" => (Kind::Import, "", None),
            "lexical_declaration" | "variable_declaration" => {
                let value = first.child_by_field_name("value").map_or("", |value| value.kind());
                if regex!(r"^[^;(]*=\s*(require|await import)\(").is_match(text) {
                    (Kind::Import, "", None)
                } else if value.contains("function") {
                    (Kind::Helper, name, None)
                } else {
                    (Kind::Setup, name, None)
                }
            }
            kind if kind.ends_with("_declaration") => {
                (Kind::Helper, self.0.field(node, "name"), None)
            }
            _ if regex!(r"(^|[^\w.])(it|test|describe)(\.\w+)?\(").is_match(text) => {
                (Kind::Test, "", None)
            }
            _ => self.statement(node, ""),
        }
    }

    fn go(&self, node: Node<'a>) -> Shape<'a> {
        let name = self.0.field(node, "name");
        let inner = || node.named_child(0).map_or("", |spec| self.0.field(spec, "name"));
        match node.kind() {
            "import_declaration" => (Kind::Import, "import", None),
            "package_clause" => (Kind::Import, "package", None),
            "comment" => (Kind::Runner, "build constraint", None),
            "type_declaration" => (Kind::Helper, inner(), None),
            "var_declaration" | "const_declaration" => (Kind::Setup, inner(), None),
            _ if name == "TestMain" => (Kind::Runner, name, None),
            _ if name == "init" => (Kind::Setup, name, None),
            _ if regex!(r"^(Test|Example|Fuzz)([^a-z]|$)").is_match(name) => {
                (Kind::Test, name, None)
            }
            _ => (Kind::Helper, name, None),
        }
    }

    fn rust(&self, node: Node<'a>, attributes: &str, all_tests: bool) -> Option<Shape<'a>> {
        let (name, body) = (self.0.field(node, "name"), node.child_by_field_name("body"));
        let is_conditional = |text| regex!(r"\[cfg\(.*\b(test\b|(any|all)\(\))").is_match(text);
        let is_test = regex!(r"\[(\w+::)*(\w*test|test_case|quickcheck)[\](]").is_match(attributes);
        Some(match node.kind() {
            "function_item" if is_test => (Kind::Test, name, None),
            "mod_item" if body.is_some() => (Kind::Group, name, body),
            "mod_item" if all_tests || is_conditional(attributes) => (Kind::Runner, name, None),
            "inner_attribute_item" if is_conditional(self.0.text_of(node)) => {
                (Kind::Runner, "", None)
            }
            _ if !all_tests => return None,
            "use_declaration" => (Kind::Import, "", None),
            "macro_invocation" | "expression_statement" => (Kind::Test, "", None),
            "inner_attribute_item" => (Kind::Setup, "", None),
            _ => (Kind::Helper, name, None),
        })
    }

    fn java(&self, node: Node<'a>) -> Shape<'a> {
        let (name, body) = (self.0.field(node, "name"), node.child_by_field_name("body"));
        let head = node.start_byte()..body.map_or(node.end_byte(), |body| body.start_byte());
        let head: Vec<_> = self.0.tokens(head).iter().map(|it| it.text.as_str()).collect();
        let head = head.join(" ");
        let is_test = regex!(r"@ (\w+ \. )*\w*(Test|TestFactory|TestTemplate|Theory)\b");
        // JUnit 3 knows a test by its name.
        let is_old_test = name.starts_with("test") && self.0.text.contains("extends TestCase");
        match node.kind() {
            "class_declaration" => (Kind::Group, name, body),
            "import_declaration" | "package_declaration" => (Kind::Import, "", None),
            "method_declaration" if is_test.is_match(&head) || is_old_test => {
                (Kind::Test, name, None)
            }
            "method_declaration" if !regex!("@ (Before|After)").is_match(&head) => {
                (Kind::Helper, name, None)
            }
            _ => {
                let declarator = node.child_by_field_name("declarator");
                (Kind::Setup, declarator.map_or(name, |it| self.0.field(it, "name")), None)
            }
        }
    }

    fn shell(&self, node: Node<'a>) -> Shape<'a> {
        let (name, text) = (self.0.field(node, "name"), self.0.text_of(node));
        let decides =
            regex!(r"^(set|exit|exec|trap|alias|shopt|cd|export)\b|(?i:test|jest|mocha|make)");
        let asserts = has_assertion(self.0.tokens(node.byte_range()), Language::Shell);
        match node.kind() {
            "function_definition" if name.starts_with("test") => (Kind::Test, name, None),
            "function_definition" => (Kind::Helper, name, None),
            "variable_assignment" => (Kind::Setup, name, None),
            _ if !asserts && decides.is_match(text) => (Kind::Runner, "", None),
            _ if regex!(r"^(echo|printf|mkdir|rm|cp|source|\.)\s[^|]*$").is_match(text) => {
                (Kind::Setup, "", None)
            }
            // Any other command is a test that it succeeds.
            _ => (Kind::Test, "", None),
        }
    }
}
