//! The user's own commands, `notify` and a job's `tasks_from`, which run outside the sandbox.
//!
//! Freezing such a command is little use if it only names a script that an agent can rewrite. So
//! the repository's scripts that it names are frozen with it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use deepcode_merge::{Oid, Repo};
use deepcode_worker::Program;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Programs that run the file that they are given.
const INTERPRETERS: &[&str] = &[
    ".", "source", "sh", "bash", "dash", "zsh", "ksh", "fish", "python", "node", "deno", "bun",
    "tsx", "ruby", "perl", "php", "lua", "pwsh", "awk", "run",
];
/// Programs that run what a file of a fixed name says.
const RECIPES: &[(&str, &[&str])] = &[
    ("make", &["GNUmakefile", "makefile", "Makefile"]),
    ("just", &["justfile", "Justfile", ".justfile"]),
];

/// A command, with the scripts that it names. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    command: String,
    /// The content of each script, by its path in the checkout.
    pub scripts: BTreeMap<PathBuf, Oid>,
}

impl Hook {
    /// Notes what the scripts of `command` hold now.
    pub fn freeze(command: String, repo: &Repo) -> Result<Self> {
        let mut scripts = BTreeMap::new();
        if let Some(root) = repo.checkout() {
            for path in scripts_in(&command, root) {
                scripts.insert(path.clone(), repo.hash_file(&root.join(path))?);
            }
        }
        Ok(Self { command, scripts })
    }

    /// The command, or else the script that has changed. `repo` is `None` once it has moved.
    pub fn program(&self, repo: Option<&Repo>) -> Result<Program, PathBuf> {
        let content = |path| repo?.hash_file(&repo?.checkout()?.join(path)).ok();
        match self.scripts.iter().find(|(path, frozen)| content(*path) != Some(**frozen)) {
            Some((path, _)) => Err(path.clone()),
            None => Ok(Program::shell(&self.command)),
        }
    }
}

/// The files under `root` that `command` would run, as opposed to read.
fn scripts_in(command: &str, root: &Path) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let mut found = Vec::new();
    for words in commands(command) {
        let mut is_run = false;
        for word in &words {
            let name = word.rsplit('/').next().unwrap_or_default();
            let recipes = RECIPES.iter().filter(|(program, _)| *program == name);
            let recipes = recipes.flat_map(|(_, files)| *files).map(|file| root.join(file));
            found.extend(recipes.filter(|file| file.is_file()));

            let from_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|h| word.strip_prefix(h));
            let path = match from_home {
                Some(rest) => home.join(rest),
                None => root.join(word.strip_prefix("$PWD/").unwrap_or(word)),
            };
            if path.is_file() && (std::mem::take(&mut is_run) || is_program(&path)) {
                found.push(path);
            } else {
                let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
                is_run |= INTERPRETERS.contains(&stem) || word == ".";
            }
        }
    }
    // Both a link and what it leads to decide what runs.
    let both = found.into_iter().flat_map(|path| [path.canonicalize().ok(), Some(path)]).flatten();
    both.filter_map(|path| Some(path.strip_prefix(root).ok()?.components().collect::<PathBuf>()))
        .filter(|path| !path.components().any(|part| part.as_os_str() == ".."))
        .collect()
}

fn is_program(path: &Path) -> bool {
    let mut start = [0; 2];
    fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == *b"#!"
}

/// The words of each simple command in `script`, and in the scripts that its quoted words may be.
fn commands(script: &str) -> Vec<Vec<String>> {
    let (mut all, mut words, mut word, mut quote) = (Vec::new(), Vec::new(), String::new(), None);
    let mut chars = script.chars().chain(['\n']);
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => word.extend(chars.next()),
            (None, '\'' | '"') => quote = Some(c),
            (None, _) if c.is_whitespace() || ";&|()<>`".contains(c) => {
                if word.contains([' ', '(', '`']) && word.len() < script.len() {
                    all.extend(commands(&word));
                }
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if "\n;&|()`".contains(c) {
                    all.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(c),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    #![allow(clippy::unwrap_used)]
    use super::*;

    #[test]
    fn scripts_are_told_from_data() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        for (name, text) in [("a b.sh", "#!/bin/sh"), ("x.py", ""), ("todo", "x"), ("Makefile", "")]
        {
            fs::write(root.join(name), text).unwrap();
        }
        let scripts = |command: &str| {
            let mut found = scripts_in(command, &root);
            found.dedup();
            found.iter().map(|path| path.to_str().unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(scripts("cat todo | './a b.sh' todo"), ["a b.sh"]);
        assert_eq!(scripts(&format!("{}/a\\ b.sh", root.display())), ["a b.sh"]);
        assert_eq!(scripts("python3.12 -u x.py todo"), ["x.py"]);
        assert_eq!(scripts("echo \"$(uv run x.py)\""), ["x.py"]);
        assert_eq!(scripts("make tickets"), ["Makefile"]);
        assert_eq!(scripts("sh -c true; grep TODO x.py todo >/dev/null"), [""; 0]);
    }
}
