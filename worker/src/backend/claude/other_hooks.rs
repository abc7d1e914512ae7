//! Claude Code's hooks outside the user's and the project's settings: a company's, and those in the
//! front matter of skills, agent files and commands.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::policy::company_files;
use super::settings::{lay, read_json};
use crate::ExecEnv;

const FOLDERS: [&str; 3] = ["skills", "agents", "commands"];
const DEEPEST: usize = 3;

/// The company's settings, merged. `user` is the user's folder.
pub(super) fn company_settings(user: &Path) -> Value {
    let mut all = Value::Null;
    company_files(user).iter().for_each(|file| lay(&mut all, read_json(file).unwrap_or_default()));
    all
}

pub(super) fn in_front_matter(user: &Path, env: &ExecEnv) -> bool {
    let projects = env.folders().into_iter().map(|it| env.dir.join(it).join(".claude"));
    let mut roots = projects.chain([user.into()]);
    roots.any(|root| FOLDERS.iter().any(|name| declares_hooks(root.join(name), DEEPEST)))
}

fn declares_hooks(path: PathBuf, depth: usize) -> bool {
    if path.extension().is_some_and(|it| it == "md") && path.is_file() {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
        return lines.next() == Some("---")
            && lines.take_while(|it| *it != "---").any(|it| it.starts_with("hooks:"));
    }
    depth > 0
        && std::fs::read_dir(path)
            .is_ok_and(|entries| entries.flatten().any(|it| declares_hooks(it.path(), depth - 1)))
}
