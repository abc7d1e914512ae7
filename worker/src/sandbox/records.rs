//! Which files outside the sandbox are records: the logs and state that hooks and servers keep.
//!
//! A hook can run an agent's code, as `npm test` does, so nothing is a record that a program runs
//! or takes its settings from.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::guarded;
use crate::environment::Environment;
use crate::paths::resolve;
use crate::{ExecEnv, Keepers};

const DATA: &[&str] = &[
    "log",
    "txt",
    "json",
    "jsonl",
    "ndjson",
    "csv",
    "tsv",
    "out",
    "err",
    "pid",
    "lock",
    "state",
    "cache",
    "count",
    "flag",
    "tmp",
    "bak",
    "old",
    "db",
    "db-journal",
    "db-shm",
    "db-wal",
];
/// In a temporary folder any other ending will do, as hooks make up their own.
const WORK: &str = "bash c cc cfg cjs conf cpp css desktop doc docx env fish go gradle gz h html ini \
    ipynb jar java jpeg jpg js jsx key kt lua md mjs mk node pdf pem php pl png pth py pyc rb rs service \
    sh so sql svg swift tar toml ts tsx whl xlsx xml yaml yml zip zsh";
/// A word of a path that says what is kept there.
const MARKS: &[&str] = &["log", "logs", "audit", "state", "cache"];
const SETTINGS: &[&str] = &[
    "settings",
    "config",
    "mcp",
    "credentials",
    "auth",
    "package",
    "keybindings",
    "requirements",
    "crontab",
    "krb",
    "xauth",
];
/// What Claude Code itself keeps in its folder.
const CLAUDE_CODES: &[&str] = &[
    ".claude.json",
    "agents",
    "backups",
    "commands",
    "file-history",
    "history.jsonl",
    "ide",
    "local",
    "output-styles",
    "plans",
    "plugins",
    "projects",
    "rules",
    "session-env",
    "sessions",
    "shell-snapshots",
    "skills",
    "tasks",
    "teams",
    "todos",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
}

/// Every path is resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub keepers: Keepers,
    #[serde(with = "crate::paths::raw_list")]
    pub home: Vec<PathBuf>,
    /// Claude Code's folder.
    #[serde(with = "crate::paths::raw_list")]
    pub claude: Vec<PathBuf>,
    #[serde(with = "crate::paths::raw_list")]
    pub temp: Vec<PathBuf>,
    /// The folders of the program's own scripts, which count even where they are closed.
    #[serde(with = "crate::paths::raw_list")]
    pub scripts: Vec<PathBuf>,
    #[serde(with = "crate::paths::raw_list")]
    pub closed: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
enum Place {
    Home,
    Claude,
    Temp,
    Scripts,
}

impl Records {
    pub fn new(
        keepers: Keepers,
        scripts: &[PathBuf],
        exec_env: &ExecEnv,
        env: &Environment,
        closed: &[&[PathBuf]],
    ) -> Self {
        let user: Environment = exec_env.inherited.iter().cloned().collect();
        let find = |patterns: &[&str]| -> Vec<_> {
            patterns.iter().filter_map(|it| user.expand(it)).map(|it| resolve(&it)).collect()
        };
        let claude = find(&[guarded::CLAUDE_CODE]);
        let mut programs = guarded::programs_and_settings(exec_env, env);
        programs.extend(guarded::missing_settings(exec_env));
        programs.retain(|path| !claude.contains(path));
        let mut temp = find(&["$TMPDIR"]);
        temp.extend(["/tmp", "/var/tmp"].map(|it| resolve(it.as_ref())));
        let closed = [closed.concat(), programs, guarded::missing_credentials(exec_env)].concat();
        let is_ours =
            |folder: &PathBuf| !exec_env.foreign.iter().any(|it| folder.starts_with(resolve(it)));
        let scripts = scripts.iter().map(|folder| resolve(folder)).filter(is_ours).collect();
        Self { keepers, home: find(&["~"]), claude, temp, scripts, closed }
    }

    /// Whether a program may create, write and remove `path`, whose folder is resolved.
    pub fn allows(&self, path: &Path, kind: Kind) -> bool {
        let places = [
            (&self.temp, Place::Temp),
            (&self.home, Place::Home),
            (&self.claude, Place::Claude),
            (&self.scripts, Place::Scripts),
        ];
        let roots =
            places.iter().flat_map(|(roots, place)| roots.iter().map(move |it| (it, *place)));
        let nearest = roots.filter(|(root, _)| path.starts_with(root));
        let Some((root, place)) = nearest.max_by_key(|(root, _)| root.as_os_str().len()) else {
            return false;
        };
        let Some(rest) = path.strip_prefix(root).ok().and_then(Path::to_str) else { return false };
        let is_repository = |folder: &Path| {
            folder.ends_with(".git") || folder.join(".git").exists() || folder.join("HEAD").exists()
        };
        let is_closed_by = |closed: &PathBuf| {
            path.starts_with(closed)
                && !(matches!(place, Place::Scripts) && root.starts_with(closed))
        };
        is_record(place, &rest.to_lowercase(), kind)
            && !self.closed.iter().any(is_closed_by)
            && !path.ancestors().take_while(|folder| folder != root).any(is_repository)
            && (kind == Kind::Folder || is_plain_or_missing(path))
    }
}

fn is_plain_or_missing(path: &Path) -> bool {
    let is_plain = |it: fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 == 0;
    // The sandbox does not stop `chmod`, so the mode alone does not tell.
    let is_program = || {
        let mut start = [0; 4];
        fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && (start.starts_with(b"#!") || start == *b"\x7fELF")
    };
    fs::symlink_metadata(path).ok().is_none_or(|it| is_plain(it) && !is_program())
}

/// `path` is relative to `place`, in lower case.
fn is_record(place: Place, path: &str, kind: Kind) -> bool {
    let has = |text: &str, words: &[&str]| {
        text.split(|c: char| !c.is_ascii_alphabetic()).any(|word| words.contains(&word))
    };
    let (first, name) = (path.split('/').next(), path.rsplit('/').next());
    let (first, name) = (first.unwrap_or_default(), name.unwrap_or_default());
    // A rotated log ends in a number, and so does a draft that is named after a process.
    let ending =
        name.rsplit_once('.').map(|_| name.trim_end_matches(|c| matches!(c, '0'..='9' | '.')));
    let ending = ending.and_then(|name| Some(name.rsplit_once('.')?.1));
    let is_log = matches!(ending, Some("log" | "pid"));
    let is_data = is_log || ending.is_some_and(|it| DATA.contains(&it)) && !has(name, SETTINGS);
    let is_work = ending.is_some_and(|it| WORK.split(' ').any(|known| known == it));
    match place {
        Place::Claude if CLAUDE_CODES.contains(&first) => false,
        Place::Scripts => has(path, MARKS) && (kind == Kind::Folder || is_data),
        _ if kind == Kind::Folder => true,
        // A guard's rules lie beside it.
        Place::Claude if first == "hooks" => is_data && has(path, MARKS),
        Place::Claude => is_data,
        Place::Temp => {
            is_data
                || !(is_work || name.starts_with('.') || name == "makefile" || has(name, SETTINGS))
        }
        Place::Home => {
            let is_no_document = first.starts_with('.')
                || ["log", "logs"].contains(&first)
                || has(first, &["claude", "hook", "hooks"]);
            is_log || is_data && is_no_document && has(path, MARKS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_and_state_are_records_and_code_settings_and_documents_are_not() {
        let cases: [(Place, &[&str], &[&str]); 4] = [
            (
                Place::Scripts,
                &["hooks/hook.log", "logs/a.json"],
                &["hooks/log.py", "hooks/rules.json"],
            ),
            (
                Place::Claude,
                &["bash-command-log.txt", "warnings_state_1.json", "logs/a.jsonl", "hooks/a.log.1"],
                &[
                    "settings.json",
                    "settings.local.json",
                    ".credentials.json",
                    "claude.md",
                    "statusline",
                    "hooks/guard.py",
                    "hooks/rules.json",
                    "plugins/a/b.log",
                    "projects/a/b.jsonl",
                    "history.jsonl",
                    ".claude.json",
                ],
            ),
            (
                Place::Temp,
                &[
                    "hook.log",
                    "claude_1_seen",
                    "a/marker.done",
                    "a/b.json",
                    "a.json.4711",
                    "mcp-server.log",
                ],
                &[
                    "run.sh",
                    "a/.envrc",
                    "a/package.json",
                    "a/config",
                    "a/makefile",
                    "lib.so.1",
                    "krb5cc_1000",
                ],
            ),
            (
                Place::Home,
                &[
                    "hooks.log",
                    "claude-log.txt",
                    ".server.pid",
                    "logs/a.jsonl",
                    ".local/state/a/b.json",
                    ".tool/audit.jsonl",
                ],
                &[
                    ".bashrc",
                    ".claude.json",
                    "notes.txt",
                    "audit-2025/ledger.csv",
                    "work log.txt",
                    ".cache/a.py",
                ],
            ),
        ];
        for (place, records, others) in cases {
            for path in records.iter().chain(others) {
                assert_eq!(is_record(place, path, Kind::File), records.contains(path), "{path}");
            }
        }
    }
}
