//! Claude Code's hooks outside the user's and the project's settings: a company's, and those in the
//! front matter of skills, agent files and commands.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::policy::company_files;
use super::settings::{lay, read_json};
use crate::ExecEnv;
use crate::backend::home::read_settings;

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
        let text = read_settings(&path).unwrap_or_default();
        return Vec::from_iter(hooks_key(&text).map(|hooks| (path, hooks)));
    }
    let entries = (depth > 0).then(|| std::fs::read_dir(path).ok()).flatten().into_iter().flatten();
    entries.flatten().flat_map(|it| declared_beneath(it.path(), depth - 1)).collect()
}

/// Front matter with no proper end counts too, as Claude Code may find an end where we do not.
fn hooks_key(text: &str) -> Option<String> {
    let mut lines = text.lines().map(str::trim_end);
    lines.next().filter(|it| *it == "---")?;
    let mut lines = lines.take_while(|it| *it != "---");
    let is_hooks = |key: &str| key.trim_end().trim_matches(['"', '\'']) == "hooks";
    let first = lines.find(|it| it.split_once(':').is_some_and(|(key, _)| is_hooks(key)))?;
    let rest = lines.take_while(|it| !it.starts_with(char::is_alphabetic));
    Some(Vec::from_iter([first].into_iter().chain(rest)).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_are_found_however_the_file_was_saved() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("agents")).unwrap();
        let found = |bytes: &[u8]| {
            std::fs::write(root.path().join("agents/one.md"), bytes).unwrap();
            in_front_matter(&[root.path().into()]).pop().map(|(_, hooks)| hooks)
        };
        for bytes in [
            &b"---\nhooks:\n  PreToolUse: []\nname: one\n---\n"[..],
            b"\xef\xbb\xbf---\r\nhooks:\r\n  PreToolUse: []\r\n---\r\n",
            b"---\nhooks:\n  PreToolUse: []\n---\ncaf\xe9\n",
            b"---\nhooks:\n  PreToolUse: []\nname: one\n----\n",
            b"---\n\"hooks\" :\n  PreToolUse: []\n---\n",
        ] {
            let hooks = found(bytes).unwrap_or_default();
            assert!(hooks.ends_with(":\n  PreToolUse: []"), "{}", bytes.escape_ascii());
        }
        assert_eq!(found(b"---\nname: one\n---\nhooks: none\n"), None);
    }
}
