//! What a check names: the scripts, targets and files that decide what it does.

use std::collections::HashSet;

use deepcode_merge::{Oid, Repo, RepoPath, Result};

use crate::document::read;
use crate::manifest::Manifest;
use crate::role::{Role, file_name};
use crate::syntax::Language;

/// Bounds the work on scripts that name many others.
const MOST_FILES: usize = 128;

/// The words of a check, and of the scripts that it runs in turn.
#[derive(Default)]
pub(crate) struct Commands {
    /// Those of the check itself.
    own: HashSet<String>,
    /// Those of the check, and those of its scripts that are named like tests.
    reached: HashSet<String>,
    files: Vec<(String, Role)>,
    /// The other scripts that it names. Each may run the tests, or be what they test.
    programs: Vec<String>,
}

impl Commands {
    /// Follows `checks` through the files of `root`.
    pub fn new(repo: &Repo, root: Oid, checks: &[&str]) -> Result<Self> {
        let own = checks.iter().flat_map(|it| shell_words(it)).map(String::from).collect();
        let mut commands = Self { own, ..Self::default() };
        if checks.iter().any(|check| regex!(r"^\s*(make|just)(\s+-\S+)*\s*$").is_match(check)) {
            commands.own.insert(DEFAULT_TARGET.into());
        }
        checks.iter().for_each(|check| commands.follow(check));
        let mut folders = vec![String::new()];
        for check in checks {
            let entered = regex!(r"(?:\bcd|-C|--prefix|--dir)\s+(?:\./)?([\w./-]*\w)");
            folders.extend(entered.captures_iter(check).map(|found| format!("{}/", &found[1])));
        }
        let mut seen = HashSet::new();
        while seen.len() < MOST_FILES {
            let scripts = commands.files.iter().filter(|(_, role)| *role == Role::Script);
            let names = scripts.map(|(path, _)| path).chain(&commands.programs).map(String::as_str);
            let names = names.chain(commands.manifests());
            let paths: Vec<_> =
                names.flat_map(|name| folders.iter().map(move |it| it.clone() + name)).collect();
            let Some(path) = paths.into_iter().find(|path| !seen.contains(path)) else { break };
            if let Some(entry) = repo.entry(root, &RepoPath::new(path.as_str()))? {
                let text = read(repo, entry)?.unwrap_or_default();
                match Manifest::of(file_name(&path)) {
                    Some(manifest) => {
                        // A file with a rule's name makes that rule look done.
                        let rules = manifest.rules(&text, &commands).into_iter();
                        commands.files.splice(..0, rules.map(|name| (name, Role::Config)));
                        manifest
                            .scripts(&text, &commands)
                            .iter()
                            .for_each(|it| commands.follow(it));
                    }
                    None if commands.role(&path) == Role::Script => commands.follow(&text),
                    None if names_runner(&text) => {
                        commands.files.push((path.clone(), Role::Script));
                        commands.follow(&text);
                    }
                    None => {}
                }
            }
            seen.insert(path);
        }
        Ok(commands)
    }

    fn manifests(&self) -> impl Iterator<Item = &str> {
        let read_by: [(&[&str], &[&str]); 3] = [
            (&["make"], &["GNUmakefile", "Makefile", "makefile"]),
            (&["just"], &["justfile", "Justfile", ".justfile"]),
            (&["npm", "pnpm", "yarn", "bun", "--run"], &["package.json"]),
        ];
        let used = read_by.into_iter().filter(|(tools, _)| tools.iter().any(|it| self.has(it)));
        used.flat_map(|(_, files)| files.iter().copied())
    }

    /// Takes in what one command or script names.
    fn follow(&mut self, text: &str) {
        let words: Vec<_> = shell_words(text).map(|it| it.trim_start_matches("./")).collect();
        for (at, &word) in words.iter().enumerate() {
            let previous = at.checked_sub(1).map_or("", |at| words[at]);
            // What a variable stands for is not known, but the rest of the path is.
            let path = word.rsplit_once('$').map_or(word, |(_, rest)| rest);
            let path = if path == word { path.trim_start_matches('/') } else { file_name(path) };
            let has_extension = file_name(path).contains('.');
            let role = match previous {
                "-m" => {
                    let files =
                        [".py", "/__main__.py"].map(|end| (format!("{path}{end}"), Role::Config));
                    self.files.extend(files.into_iter().filter(|_| path.contains("test")));
                    None
                }
                "-c" | "--config" if has_extension => Some(Role::Config),
                "-f" if has_extension && self.has("make") => Some(Role::Manifest(Manifest::Make)),
                _ if regex!("expected|golden|baseline").is_match(path) => Some(Role::Data),
                _ if is_named_like_tests(path)
                    && (!has_extension || Language::of(path).is_some()) =>
                {
                    Some(Role::Script)
                }
                _ => None,
            };
            let is_script = matches!(
                Language::of(path),
                Some(Language::Shell | Language::Python | Language::JavaScript)
            ) || (!has_extension && path.contains('/'));
            match role {
                Some(role) => self.files.push((path.into(), role)),
                None if is_script && self.programs.len() < MOST_FILES => {
                    self.programs.push(path.into())
                }
                None => {}
            }
            if is_named_like_tests(word) || !word.contains(['.', '/']) {
                self.reached.insert(word.into());
            }
        }
        let alone = regex!(
            r"^\s*@?(?:\w+=\S*\s+)*(?:(?:sh|bash|zsh|node|tsx|python3?|ruby|perl)\s+(?:-\w+\s+)*(?:\./)?|\./)([\w./-]+)[^|&;<>$`\n]*\s*$"
        );
        self.files.extend(alone.captures(text).map(|found| (found[1].to_owned(), Role::Script)));
    }

    /// Whether the check or one of its scripts has this word.
    pub fn has(&self, word: &str) -> bool {
        self.own.contains(word) || self.reached.contains(word)
    }

    /// Whether the check runs the target or script of this name as a test. Those that it only
    /// reaches through others count if they are named like tests, and else build the product.
    pub fn runs(&self, name: &str) -> bool {
        self.own.contains(name) || (self.reached.contains(name) && is_named_like_tests(name))
    }

    /// The role of the file at `path`.
    pub fn role(&self, path: &str) -> Role {
        let is_it = |named: &str| {
            path == named
                || (named.contains('.')
                    && path.strip_suffix(named).is_some_and(|it| it.ends_with('/')))
        };
        let named = self.files.iter().find(|(named, _)| is_it(named)).map(|(_, role)| *role);
        match (Role::of(path), named) {
            (Role::Code, Some(role)) if !path.ends_with(".rs") => role,
            (Role::Tests | Role::Data, Some(Role::Script)) => Role::Script,
            (role, _) => role,
        }
    }
}

/// Stands for the first target of a makefile, in a check that names none.
pub(crate) const DEFAULT_TARGET: &str = "(default)";

/// Whether a script starts a test runner.
pub(crate) fn names_runner(text: &str) -> bool {
    regex!(r"\b(pytest|unittest|tox|jest|vitest|mocha|ctest|bats|rspec|nextest|(cargo|go|npm|pnpm|yarn|make|mvn|gradlew?|node)\W+(run\W+)?test)\b")
        .is_match(text)
}

pub(crate) fn is_named_like_tests(name: &str) -> bool {
    regex!(
        r"(?i)(^|[/_.:-])((pre|post|run|self|unit)?tests?|checks?|specs?|verify|ci|lint|smoke|unit|e2e|integration)([/_.:-]|$)"
    )
    .is_match(name)
}

/// The words and operators of a command, without quotes or brackets.
pub(crate) fn shell_words(text: &str) -> impl Iterator<Item = &str> {
    regex!(r#"[|&;]+|[^\s|&;'"`()\[\]{},=<>]+"#).find_iter(text).map(|found| found.as_str())
}
