//! The parts of a build file that say which tests run.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use serde_json::{Map, Value};

use crate::commands::{Commands, DEFAULT_TARGET, is_named_like_tests, shell_words};
use crate::syntax::words;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manifest {
    Package,
    Cargo,
    Pyproject,
    SetupCfg,
    /// A makefile or a justfile.
    Make,
    CMake,
    Maven,
    Gradle,
}

/// A named piece of a manifest's text.
pub(crate) type Part = (String, Range<usize>);

impl Manifest {
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "package.json" => Self::Package,
            "Cargo.toml" => Self::Cargo,
            "pyproject.toml" => Self::Pyproject,
            "setup.cfg" => Self::SetupCfg,
            "GNUmakefile" | "Makefile" | "makefile" | "justfile" | "Justfile" | ".justfile" => {
                Self::Make
            }
            "CMakeLists.txt" => Self::CMake,
            "pom.xml" => Self::Maven,
            _ if name.ends_with(".mk") => Self::Make,
            _ if name.ends_with(".gradle") || name.ends_with(".gradle.kts") => Self::Gradle,
            _ => return None,
        })
    }

    /// The text to compare, and its parts. For JSON and TOML that is one line for each part, which
    /// [`Self::with_parts`] turns back into a file.
    pub fn parts(self, text: &str, commands: &Commands) -> (String, Vec<Part>) {
        let matches = |pattern: &regex::Regex| {
            let part = |found: regex::Match| {
                let name: Vec<_> = words(found.as_str()).take(3).collect();
                (name.join(" "), found.range())
            };
            pattern.find_iter(text).map(part).collect()
        };
        let parts = match self {
            Self::Package | Self::Cargo | Self::Pyproject => {
                let (mut lines, mut parts) = (String::new(), Vec::new());
                for (pointer, value) in self.values(&self.parse(text), commands) {
                    let start = lines.len();
                    lines.push_str(&format!("{pointer}\t{value}"));
                    parts.push((pointer[1..].replace('/', "."), start..lines.len()));
                    lines.push('\n');
                }
                return (lines, parts);
            }
            Self::Make => make_parts(text, commands),
            Self::SetupCfg => {
                matches(regex!(r"(?m)^\[(tool:pytest|tox:|testenv).*(\n([^\[\n].*)?$)*"))
            }
            Self::CMake => matches(regex!(
                r"(?im)^[ \t]*((\w*_tests?(_properties)?|enable_testing)\s*\(|\w+\s*\([^)]*\b(CTest|BUILD_TESTING)|set_property\s*\(\s*TEST|add_subdirectory\s*\(\s*\S*test)[^)]*\)"
            )),
            Self::Maven => matches(regex!(
                r"(?s)<plugin>\s*(<groupId>[^<]*</groupId>\s*)?<artifactId>maven-(surefire|failsafe).*?</plugin>|<(skip\w*|maven\.test[\w.]*|test|testSourceDirectory|surefire\.[\w.]+|groups|excludedGroups|module)>[^<]*</[\w.]+>"
            )),
            Self::Gradle => gradle_parts(text),
        };
        (text.into(), parts)
    }

    /// The file `text`, with the parts in `lines` in place of its own.
    pub fn with_parts(self, text: &str, lines: String, commands: &Commands) -> String {
        if !self.is_structured() {
            return lines;
        }
        let mut document = self.parse(text);
        for pointer in self.values(&document, commands).into_keys() {
            let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
            let table = document.pointer_mut(parent).and_then(Value::as_object_mut);
            table.map(|table| table.remove(&unescaped(key)));
        }
        for (pointer, value) in lines.lines().filter_map(|line| line.split_once('\t')) {
            let place = pointer.split('/').skip(1).fold(&mut document, |table, key| {
                if !table.is_object() {
                    *table = Map::new().into();
                }
                &mut table[unescaped(key)]
            });
            *place = serde_json::from_str(value).unwrap_or_default();
        }
        match self {
            Self::Package => format!("{document:#}\n"),
            _ => toml::to_string(&document).unwrap_or_default(),
        }
    }

    pub fn is_structured(self) -> bool {
        matches!(self, Self::Package | Self::Cargo | Self::Pyproject)
    }

    /// The names of the rules in it that the check runs.
    pub fn rules(self, text: &str, commands: &Commands) -> Vec<String> {
        let parts = if self == Self::Make { make_parts(text, commands) } else { Vec::new() };
        parts.into_iter().map(|(name, _)| name).collect()
    }

    /// The commands in it that the check runs.
    pub fn scripts(self, text: &str, commands: &Commands) -> Vec<String> {
        match self {
            Self::Package => {
                let values = self.values(&self.parse(text), commands).into_values();
                values.filter_map(|value| value.as_str().map(String::from)).collect()
            }
            _ => {
                let recipes = make_parts(text, commands).into_iter().map(|(_, range)| &text[range]);
                recipes.map(|rule| rule.split_once('\n').map_or(rule, |it| it.1).into()).collect()
            }
        }
    }

    fn parse(self, text: &str) -> Value {
        match self {
            Self::Package => serde_json::from_str(text).unwrap_or_default(),
            _ => toml::from_str(text).unwrap_or_default(),
        }
    }

    /// The values that are about tests, by JSON pointer.
    fn values(self, document: &Value, commands: &Commands) -> BTreeMap<String, Value> {
        let fixed = match self {
            Self::Package => "/jest /mocha /ava /tap /vitest /c8 /nyc /workspaces",
            Self::Pyproject => "/tool/pytest /tool/tox /tool/coverage/report /tool/poe/tasks",
            _ => {
                "/package/autotests /lib/test /lib/doctest /lib/harness /test /features/default \
                 /workspace/members /workspace/default-members /workspace/exclude /profile/test"
            }
        };
        let mut pointers: Vec<_> = fixed.split(' ').map(String::from).collect();
        let binaries = document["bin"].as_array().into_iter().flatten();
        if binaries.into_iter().any(|it| it.get("test").or(it.get("harness")).is_some()) {
            pointers.push("/bin".into());
        }
        if let Some(scripts) = document["scripts"].as_object().filter(|_| self == Self::Package) {
            let text = |name: &str| scripts.get(name).and_then(Value::as_str).unwrap_or_default();
            let first = scripts.keys().filter(|name| *name == "test" || commands.runs(name));
            let names = reached(first.map(String::as_str), |name| {
                let is_hook = |other: &str| {
                    [format!("pre{name}"), format!("post{name}")].contains(&other.into())
                };
                let is_run =
                    |other: &str| shell_words(text(name)).any(|word| is_or_covers(word, other));
                let others = scripts.keys().map(String::as_str);
                others.filter(|it| is_hook(it) || (is_named_like_tests(it) && is_run(it))).collect()
            });
            // `npm init` writes a script that only fails.
            for name in names.into_iter().filter(|it| !text(it).contains("no test specified")) {
                pointers.push(format!("/scripts/{}", name.replace('~', "~0").replace('/', "~1")));
                // The runner itself can be replaced by a package that is kept elsewhere.
                let runners = words(text(name)).map(|word| format!("/devDependencies/{word}"));
                let is_foreign =
                    |version: &Value| version.as_str().is_some_and(|it| it.contains(['/', ':']));
                pointers.extend(runners.filter(|it| document.pointer(it).is_some_and(is_foreign)));
            }
        }
        let value = |pointer: String| Some((document.pointer(&pointer)?.clone(), pointer));
        pointers.into_iter().filter_map(value).map(|(value, pointer)| (pointer, value)).collect()
    }
}

fn unescaped(key: &str) -> String {
    key.replace("~1", "/").replace("~0", "~")
}

/// Whether `word` is `name`, or a pattern such as `test:*` that covers it.
fn is_or_covers(word: &str, name: &str) -> bool {
    word == name || word.strip_suffix('*').is_some_and(|it| !it.is_empty() && name.starts_with(it))
}

/// `first`, and all that `next` leads to from there.
fn reached<'a>(
    first: impl Iterator<Item = &'a str>,
    next: impl Fn(&'a str) -> Vec<&'a str>,
) -> HashSet<&'a str> {
    let (mut pending, mut seen): (Vec<_>, _) = (first.collect(), HashSet::new());
    while let Some(name) = pending.pop() {
        if seen.insert(name) {
            pending.extend(next(name));
        }
    }
    seen
}

/// The rules that the check runs, their variables, and what changes how any rule is run.
fn make_parts(text: &str, commands: &Commands) -> Vec<Part> {
    let entry =
        regex!(r"(?m)^(?:export |override )?@?([^\s:=#?+]+)(?:.*\\\n)*.*(?:\n+[ \t]+\S.*)*");
    let entries: Vec<_> =
        entry.captures_iter(text).filter_map(|it| it.get(1).zip(it.get(0))).collect();
    let is_variable = |whole: &str| regex!(r"^[^:\n]*(:*|\?|\+)=").is_match(whole);
    let mut rules = entries.iter().filter(|(_, whole)| !is_variable(whole.as_str()));
    let default = rules.clone().map(|(name, _)| name.as_str()).find(|it| !it.starts_with('.'));
    let targets = |whole: &'_ str| whole.split(':').next().unwrap_or_default().to_owned();
    let first = rules.by_ref().filter(|(name, whole)| {
        shell_words(&targets(whole.as_str())).any(|it| commands.runs(it))
            || (commands.has(DEFAULT_TARGET) && Some(name.as_str()) == default)
    });
    let builds = regex!(r"FLAGS$|SRC|SOURCE|OBJ|LIB|VERSION|^(CC|CXX)$");
    let names = reached(first.map(|(name, _)| name.as_str()), |name| {
        let texts = entries.iter().filter(|(other, _)| other.as_str() == name);
        let used: HashSet<_> = texts.flat_map(|(_, whole)| shell_words(whole.as_str())).collect();
        let is_about_tests = |name: &str, whole: &str| match is_variable(whole) {
            true => !builds.is_match(name) || name.contains("TEST"),
            false => is_named_like_tests(name),
        };
        let entries = entries.iter().map(|(name, whole)| (name.as_str(), whole.as_str()));
        let wanted =
            entries.filter(|&(name, whole)| used.contains(name) && is_about_tests(name, whole));
        wanted.map(|(name, _)| name).collect()
    });
    let global =
        regex!(r"^(\.(IGNORE|ONESHELL|SHELLFLAGS|DEFAULT_GOAL)|SHELL|MAKEFLAGS|-?include|set)$");
    let mut parts = Vec::new();
    for (name, whole) in entries.iter().filter(|_| !names.is_empty()) {
        if names.contains(name.as_str()) || global.is_match(name.as_str()) {
            parts.push((name.as_str().to_owned(), whole.range()));
        }
    }
    parts
}

/// The statements that name the test task or a subproject, each with its block.
fn gradle_parts(text: &str) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    let opening =
        regex!(r"(?m)^[ \t]*(include\b.*|[^/\s].*\b(test|Test|check)\b.*|(test|check)\b.*)");
    for found in opening.find_iter(text) {
        let is_dependency = regex!(r"^\s*\w*(Implementation|Only|api)\b").is_match(found.as_str());
        if is_dependency || parts.last().is_some_and(|(_, range)| range.end > found.start()) {
            continue;
        }
        let (mut depth, mut end) = (0, found.start());
        for line in text[found.start()..].split_inclusive('\n') {
            depth += line.matches('{').count() as isize - line.matches('}').count() as isize;
            end += line.len();
            if depth <= 0 {
                break;
            }
        }
        parts.push((words(found.as_str()).next().unwrap_or_default().into(), found.start()..end));
    }
    parts
}
