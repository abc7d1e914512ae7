//! `${NAME}` and `${NAME:-default}` in what starts a hook or reaches a server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use deepcode_secrets::is_secret;
use deepcode_worker::{ExecEnv, Program};
use regex::{Captures, Regex};

use super::scripts;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{((?:user_config\.)?[A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
        .expect("a valid pattern")
});

/// Names the one folder that a plugin's programs can write to.
pub(super) const PLUGIN_DATA: &str = "CLAUDE_PLUGIN_DATA";

const PROJECT: &str = "CLAUDE_PROJECT_DIR";

pub(crate) struct Variables<'a> {
    env: &'a ExecEnv,
    folders: Vec<(String, PathBuf)>,
    values: &'a BTreeMap<String, String>,
    /// The secret values that have been handed out.
    pub secrets: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(
        env: &'a ExecEnv,
        folders: &[(String, PathBuf)],
        values: &'a BTreeMap<String, String>,
    ) -> Self {
        let project = (PROJECT.to_owned(), env.dir.clone());
        Self { env, folders: [folders, &[project]].concat(), values, secrets: Vec::new() }
    }

    /// Gives a hook or a server these variables, and the files and hosts that its command names.
    pub fn provide(&self, program: &mut Program) {
        let values = self.values.iter().map(|(name, value)| (name.into(), value.into()));
        program.configured_env.extend(values);
        for (name, folder) in &self.folders {
            program.configured_env.push((name.into(), folder.into()));
            match name.as_str() {
                PLUGIN_DATA => program.state.push(folder.clone()),
                PROJECT => {}
                // For the user's own hooks it is the checkout, which has more than scripts.
                scripts::VARIABLE if folder.join(".git").exists() => {
                    let words = program.argv.iter().map(|word| word.to_string_lossy());
                    for path in words.flat_map(|word| scripts::pinned_in(&word, folder)) {
                        program
                            .scripts
                            .extend(self.env.files_named_in(&format!("'{}'", path.display())));
                        program.scripts.push(path);
                    }
                }
                _ => program.scripts.push(folder.clone()),
            }
        }
        for word in &program.argv {
            let filled = self.expand_own(&word.to_string_lossy());
            program.scripts.extend(self.env.files_named_in(&filled));
            // A hook often reports to an address, and a server is often a bridge to one.
            let words = filled.split([' ', '"', '\'', '=']);
            program.hosts.extend(words.filter_map(deepcode_worker::Host::of_url));
        }
    }

    fn own(&self, name: &str) -> Option<String> {
        let found = self.folders.iter().find(|(known, _)| known == name);
        let name = name.strip_prefix("user_config.").map_or(name.into(), option_variable);
        found
            .map(|(_, folder)| folder.to_string_lossy().into_owned())
            .or(self.values.get(&name).cloned())
    }

    /// Leaves other variables as they are written.
    pub fn expand_own(&self, text: &str) -> String {
        let fill = |found: &Captures| self.own(&found[1]).unwrap_or_else(|| found[0].into());
        REFERENCE.replace_all(text, fill).into_owned()
    }

    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        let mut missing = None;
        let expanded = REFERENCE.replace_all(text, |found: &Captures| {
            let name = &found[1];
            let set = self.env.var(name).map(|value| value.to_string_lossy().into_owned());
            match (self.own(name).or(set), found.get(2)) {
                (Some(value), default) if !value.is_empty() || default.is_none() => {
                    if value.len() >= 8 && is_secret(name, &value) {
                        self.secrets.push(value.clone());
                    }
                    value
                }
                (_, Some(default)) => default.as_str().into(),
                (_, None) => {
                    missing = Some(format!("the variable {name} is not set"));
                    String::new()
                }
            }
        });
        missing.map_or(Ok(expanded.into_owned()), Err)
    }
}

pub(super) fn option_variable(key: &str) -> String {
    format!("CLAUDE_PLUGIN_OPTION_{}", key.to_uppercase())
}
