//! The repository's scripts that its commands name. A command runs in a slot, where the agent can
//! edit them, so it is pointed to the copies that were trusted or, if it is the user's, to the checkout.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Extensions;

/// Names the folder of the copies.
pub(super) const VARIABLE: &str = "DEEPCODE_TRUSTED_DIR";
/// Scripts here take in their neighbours, so it is copied whole.
pub(super) const HOOKS: &str = ".claude/hooks";
/// Installed or generated, and not the repository's own.
pub(super) const NOT_SOURCES: [&str; 6] =
    [".git", "node_modules", ".venv", "venv", "__pycache__", "target"];

const INTERPRETERS: &[&str] = &[
    ".", "source", "sh", "bash", "dash", "zsh", "fish", "python", "node", "deno", "bun", "tsx",
    "ts-node", "ruby", "perl", "php", "lua", "pwsh", "run",
];

const SCRIPT_TYPES: &[&str] = &["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "jq", "awk"];

/// A word of a command: a way to say "the project's folder", if any, and a path.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let root = r"\$\{CLAUDE_PROJECT_DIR(?::-[^}]*)?\}|\$CLAUDE_PROJECT_DIR|\$\{?PWD\}?|\$\(pwd\)|\$\(git rev-parse --show-toplevel\)";
    let pattern = format!(
        r#"(?<before>^|[\s;&|(`])(?<quote>["']?)(?:(?<root>{root})(?<close>"?)/)?(?<path>[^\s;&|()<>`"'$]+)"#
    );
    Regex::new(&pattern).expect("a valid pattern")
});

pub(super) fn is_log(name: &str) -> bool {
    name == "logs" || name.ends_with(".log")
}

/// The scripts that a command has been pointed to, in `folder`. An argument has it filled in already.
pub(super) fn pinned_in(command: &str, folder: &Path) -> Vec<PathBuf> {
    let paths = command.split(VARIABLE).skip(1).filter_map(|rest| {
        let path = rest.trim_start_matches(['"', '\'', '}']).strip_prefix('/')?;
        path.split(|c: char| c.is_whitespace() || ";&|()<>`\"'$".contains(c)).next()
    });
    let whole =
        Path::new(command).strip_prefix(folder).ok().filter(|it| !it.as_os_str().is_empty());
    paths.map(Path::new).chain(whole).map(|path| folder.join(path)).collect()
}

pub(super) struct Scripts<'a> {
    pub checkout: &'a Path,
    /// Relative to the checkout.
    pub found: BTreeSet<PathBuf>,
}

impl Scripts<'_> {
    pub fn pin(&mut self, extensions: &mut Extensions) {
        for hook in &mut extensions.hooks {
            match &mut hook.args {
                None => hook.command = self.pin_shell(&hook.command),
                Some(args) => self.pin_words([&mut hook.command].into_iter().chain(args)),
            }
        }
        for server in extensions.servers.values_mut() {
            self.pin_words(server.command.iter_mut().chain(&mut server.args));
        }
        extensions.name_folder(VARIABLE, self.checkout);
        extensions.plugins.values_mut().for_each(|plugin| self.pin(plugin));
    }

    fn pin_shell(&mut self, command: &str) -> String {
        let mut is_run = false;
        let pinned = WORD.replace_all(command, |word: &Captures| {
            let (before, quote, path) = (&word["before"], &word["quote"], &word["path"]);
            if !self.is_script(path, &mut is_run) {
                return word[0].to_owned();
            }
            let folder = match (quote, word.name("close").map(|it| it.as_str())) {
                (_, Some("\"")) => format!("${VARIABLE}\""),
                ("\"", _) => format!("${VARIABLE}"),
                ("'", None) => format!("'\"${VARIABLE}\"'"),
                _ => format!("\"${VARIABLE}\""),
            };
            format!("{before}{quote}{folder}/{path}")
        });
        pinned.into_owned()
    }

    fn pin_words<'w>(&mut self, words: impl Iterator<Item = &'w mut String>) {
        let (mut is_run, mut is_shell) = (false, false);
        for word in words {
            let roots = ["${CLAUDE_PROJECT_DIR}/", "${CLAUDE_PROJECT_DIR:-.}/", "${PWD}/"];
            let path = roots.iter().find_map(|root| word.strip_prefix(root)).unwrap_or(word);
            if self.is_script(path, &mut is_run) {
                *word = format!("${{{VARIABLE}}}/{path}");
            } else if is_shell {
                *word = self.pin_shell(word);
            }
            is_shell = matches!(word.as_str(), "-c" | "-lc");
        }
    }

    /// Tells a file that is run from one that is worked on. `is_run` carries from word to word.
    fn is_script(&mut self, word: &str, is_run: &mut bool) -> bool {
        if word.starts_with('-') {
            return false;
        }
        let program = word.rsplit('/').next().unwrap_or(word);
        let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_interpreter = INTERPRETERS.contains(&program) || INTERPRETERS.contains(&unversioned);
        let follows_interpreter = std::mem::replace(is_run, is_interpreter);
        let path: PathBuf =
            Path::new(word).components().filter(|it| *it != Component::CurDir).collect();
        let is_own = path.components().all(|part| match part {
            Component::Normal(name) => !NOT_SOURCES.iter().any(|it| name == *it),
            _ => false,
        });
        if is_own && path.starts_with(HOOKS) && self.checkout.join(&path).is_dir() {
            self.found.insert(path);
            return true;
        }
        let file = self.checkout.join(&path).metadata().ok();
        let Some(file) = file.filter(|it| is_own && it.is_file()) else { return false };
        let is_program = word.contains('/') && file.permissions().mode() & 0o111 != 0;
        let is_code =
            path.extension().is_some_and(|it| SCRIPT_TYPES.iter().any(|kind| it == *kind));
        let is_script = follows_interpreter || is_program || is_code && path.starts_with(".claude");
        self.found.extend(is_script.then_some(path));
        is_script
    }
}
