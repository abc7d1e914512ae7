//! The `deny` and `ask` rules in Claude Code's settings, reworded to hold in a slot.

use std::fmt;
use std::path::Path;

use deepcode_types::Decision;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backend::home::{HomeError, read_settings};

pub(super) const PROJECT_FILES: [&str; 2] =
    [".claude/settings.json", ".claude/settings.local.json"];

/// Their patterns are paths.
const FILE_TOOLS: [&str; 5] = ["Read", "Edit", "Write", "Glob", "Grep"];

/// One rule, in Claude Code's terms. A path begins with `//` if it is absolute, and never with one `/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub decision: Decision,
    pub tool: String,
    pub pattern: Option<String>,
}

/// What the paths in a settings file are read against.
#[derive(Clone, Copy)]
pub struct GuardPlaces<'a> {
    pub home: &'a Path,
    pub checkout: Option<&'a Path>,
    /// The folder of that in which the agent starts.
    pub subfolder: Option<&'a Path>,
}

impl GuardPlaces<'_> {
    /// The user's rules, and then the checkout's. `claude_dir` is `CLAUDE_CONFIG_DIR`.
    pub fn all(self, claude_dir: Option<&Path>) -> Result<Vec<Guard>, HomeError> {
        let own = claude_dir.map_or_else(|| self.home.join(".claude"), Path::to_owned);
        Ok([self.read(&own.join("settings.json"), &own)?, self.of_checkout()?].concat())
    }

    /// The rules of the checkout's settings as they are on disk, where git may ignore them.
    /// They only restrict, so they need no trust.
    pub(super) fn of_checkout(self) -> Result<Vec<Guard>, HomeError> {
        let Some(checkout) = self.checkout else { return Ok(Vec::new()) };
        let mut guards = Vec::new();
        for folder in self.subfolder.unwrap_or("".as_ref()).ancestors() {
            let anchor = checkout.join(folder);
            for name in PROJECT_FILES {
                let own = self.read(&anchor.join(name), &anchor)?;
                // Paths from the anchor have been made relative to the root, and the others have not.
                let relative = Self { checkout: None, ..self }.read(&anchor.join(name), &anchor)?;
                let is_moved =
                    |guard: &Guard| !folder.as_os_str().is_empty() && relative.contains(guard);
                guards.extend(own.into_iter().map(|it| {
                    if is_moved(&it) { it.beneath(&Path::new(".").join(folder)) } else { it }
                }));
            }
        }
        Ok(guards)
    }

    /// The rules of `file`, in which a path with one leading slash is beneath `anchor`.
    fn read(self, file: &Path, anchor: &Path) -> Result<Vec<Guard>, HomeError> {
        let text = if file.is_file() { read_settings(file)? } else { String::new() };
        // Claude Code passes over a file that does not parse, and so do we.
        let settings: Value = serde_json::from_str(&text).unwrap_or_default();
        let mut guards = Vec::new();
        for (key, decision) in [("deny", Decision::Deny), ("ask", Decision::Ask)] {
            let rules = settings["permissions"][key].as_array().into_iter().flatten();
            for rule in rules.filter_map(Value::as_str).map(str::trim) {
                let parts = rule.strip_suffix(')').and_then(|rule| rule.split_once('('));
                let (tool, patterns) = match parts {
                    None => (rule, vec![None]),
                    Some((tool, "" | "*")) => (tool, vec![None]),
                    Some((tool, path)) if FILE_TOOLS.contains(&tool) => {
                        (tool, self.paths(path, anchor).into_iter().map(Some).collect())
                    }
                    Some((tool, pattern)) => (tool, vec![Some(pattern.into())]),
                };
                let guard = |pattern| Guard { decision, tool: tool.into(), pattern };
                guards.extend(patterns.into_iter().map(guard));
            }
        }
        Ok(guards)
    }

    /// A rule about a file in the checkout is also about that file in the slot.
    fn paths(self, pattern: &str, anchor: &Path) -> Vec<String> {
        let absolute = [("//", Path::new("/")), ("~/", self.home), ("/", anchor)]
            .into_iter()
            .find_map(|(start, folder)| Some(folder.join(pattern.strip_prefix(start)?)));
        let Some(absolute) = absolute else { return vec![pattern.into()] };
        let inside = self.checkout.and_then(|checkout| absolute.strip_prefix(checkout).ok());
        let inside = inside.map(|path| format!("./{}", path.display()));
        inside.into_iter().chain([format!("/{}", absolute.display())]).collect()
    }
}

impl Guard {
    /// If it is about a relative path, the same rule for that path in `folder`.
    pub(super) fn beneath(self, folder: &Path) -> Self {
        let is_relative = |it: &&str| FILE_TOOLS.contains(&&*self.tool) && !it.starts_with('/');
        let Some(path) = self.pattern.as_deref().filter(is_relative) else { return self };
        // As in `.gitignore`, a bare name is found at any depth.
        let depth = if path.trim_end_matches('/').contains('/') { "" } else { "**/" };
        let start = if folder.is_absolute() { "/" } else { "" };
        let pattern =
            format!("{start}{}/{depth}{}", folder.display(), path.trim_start_matches("./"));
        Self { pattern: Some(pattern), ..self }
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.pattern {
            Some(pattern) => write!(out, "{}({pattern})", self.tool),
            None => out.write_str(&self.tool),
        }
    }
}
