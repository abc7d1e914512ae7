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

/// The user's folder, and the project's.
pub(super) fn roots(user: &Path, env: &ExecEnv) -> Vec<PathBuf> {
    let projects = env.folders().into_iter().map(|it| env.dir.join(it).join(".claude"));
    projects.chain([user.into()]).collect()
}

/// Each file in `roots` whose front matter has `hooks`, with the text of that key.
pub(super) fn in_front_matter(roots: &[PathBuf]) -> Vec<(PathBuf, String)> {
    let folders = roots.iter().flat_map(|root| FOLDERS.map(|name| root.join(name)));
    folders.flat_map(|folder| declared_beneath(folder, DEEPEST)).collect()
}

fn declared_beneath(path: PathBuf, depth: usize) -> Vec<(PathBuf, String)> {
    if path.extension().is_some_and(|it| it == "md") && path.is_file() {
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        return Vec::from_iter(hooks_key(&text).map(|hooks| (path, hooks)));
    }
    let entries = (depth > 0).then(|| std::fs::read_dir(path).ok()).flatten().into_iter().flatten();
    entries.flatten().flat_map(|it| declared_beneath(it.path(), depth - 1)).collect()
}

fn hooks_key(text: &str) -> Option<String> {
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    lines.next().filter(|it| *it == "---")?;
    let mut lines = lines.take_while(|it| *it != "---");
    let first = lines.find(|it| it.starts_with("hooks:"))?;
    let rest = lines.take_while(|it| !it.starts_with(char::is_alphabetic));
    Some(Vec::from_iter([first].into_iter().chain(rest)).join("\n"))
}
