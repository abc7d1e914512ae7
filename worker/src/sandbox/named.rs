//! The files that a command of the user's own names, such as a hook's script or an MCP server.
//! They have to be shown for it to work.

use std::path::{Path, PathBuf};

use deepcode_secrets::is_secret_name;
use serde_json::Value;

use super::guarded::link_targets;
use super::toolchains::installation;
use crate::ExecEnv;
use crate::paths::resolve;

const MANIFESTS: [&str; 3] = ["package.json", "pyproject.toml", "deno.json"];
const SCRIPTS: [&str; 9] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl"];

impl ExecEnv {
    /// What `command` reads or runs by an absolute path, with the packages that its scripts are in.
    /// What it writes to is left out, so that the write goes to the layer.
    pub fn files_named_in(&self, command: &str) -> Vec<PathBuf> {
        let home = self.home();
        let named = Vec::from_iter(paths_read_by(command, &home).filter(|it| !self.can_change(it)));
        named.iter().flat_map(|path| self.with_package(path, &home)).collect()
    }

    /// Like [`Self::files_named_in`], for every `command` and `args` in an agent CLI's settings.
    pub(crate) fn files_named_by(&self, settings: &Value) -> Vec<PathBuf> {
        const KEYS: [&str; 6] = [
            "command",
            "args",
            "apiKeyHelper",
            "headersHelper",
            "model_instructions_file",
            "notify",
        ];
        let of_entry = |(key, value): (&String, &Value)| {
            let words = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let words = words.iter().filter_map(Value::as_str).filter(|_| KEYS.contains(&&**key));
            let named: Vec<_> = words.flat_map(|word| self.files_named_in(word)).collect();
            [named, self.files_named_by(value)].concat()
        };
        match settings {
            Value::Object(entries) => entries.iter().flat_map(of_entry).collect(),
            Value::Array(items) => items.iter().flat_map(|it| self.files_named_by(it)).collect(),
            _ => Vec::new(),
        }
    }

    /// Instructions or skills, with what they import by `@path` and what the links among them lead to.
    pub fn with_what_it_refers_to(&self, path: &Path) -> Vec<PathBuf> {
        let mut found = vec![path.to_owned()];
        link_targets(path, 2, &mut found);
        let mut next = 0;
        while let Some(file) = found.get(next).cloned().filter(|_| next < 100) {
            next += 1;
            let is_markdown = file.extension().is_some_and(|it| it == "md");
            let text = is_markdown
                .then(|| std::fs::read_to_string(&file).ok())
                .flatten()
                .unwrap_or_default();
            let imports = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
            let imports =
                imports.map(|name| file.with_file_name("").join(expand(name, &self.home())));
            let new: Vec<_> = imports.filter(|it| it.is_file() && !found.contains(it)).collect();
            found.extend(new);
        }
        found
    }

    fn with_package(&self, path: &Path, home: &Path) -> Vec<PathBuf> {
        let is_package = |folder: &Path| MANIFESTS.iter().any(|name| folder.join(name).exists());
        let is_secret =
            path.file_name().is_some_and(|name| is_secret_name(&name.to_string_lossy()));
        if is_secret || !path.is_file() {
            return Vec::from_iter((!is_secret && is_package(path)).then(|| path.into()));
        }
        let real = resolve(path);
        let holds_no_more = |folder: &&Path| {
            let mut others = self.protected.iter().map(PathBuf::as_path).chain([home]);
            folder.iter().count() > 2 && !others.any(|other| other.starts_with(folder))
        };
        let folders = || real.ancestors().skip(1).take(3).take_while(holds_no_more);
        // Claude Code's folder has the user's conversations and login beside any scripts.
        let neighbours =
            folders().next().filter(|it| !it.ends_with(".claude") && !it.ends_with(".codex"));
        let is_script = has_script_extension(&real);
        let package = folders().find(|it| is_package(it)).or(neighbours).filter(|_| is_script);
        installation(path).into_iter().chain(package.map(PathBuf::from)).collect()
    }
}

pub(super) fn has_script_extension(path: &Path) -> bool {
    path.extension().is_some_and(|it| SCRIPTS.iter().any(|kind| it == *kind))
}

/// The absolute paths in the text of `command`, but for those that it writes to.
pub(super) fn paths_read_by(command: &str, home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let unquoted = command.replace(['"', '\''], "");
    let mut named = vec![expand(command, home)];
    // A path in quotes may have spaces in it.
    named.extend(command.split(['"', '\'']).skip(1).step_by(2).map(|it| expand(it, home)));
    let mut written = Vec::new();
    for part in unquoted.split([';', '|', '&', '(', ')', '`', '\n']) {
        for (index, piece) in part.split('>').enumerate() {
            let is_tee = piece.trim_start().starts_with("tee ");
            let words = piece.split([' ', '\t', '=', '<']).filter(|word| !word.is_empty());
            for (at, word) in words.enumerate() {
                let is_output = is_tee || index > 0 && at == 0 || word.ends_with(".log");
                if is_output { &mut written } else { &mut named }.push(expand(word, home));
            }
        }
    }
    named.into_iter().filter(move |path| path.is_absolute() && !written.contains(path))
}

fn expand(word: &str, home: &Path) -> PathBuf {
    let rest = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
    rest.map_or_else(|| word.into(), |rest| home.join(rest))
}
