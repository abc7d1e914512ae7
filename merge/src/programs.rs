//! The programs that git's config makes it run. Our git is outside the sandbox, so none of them may
//! be one that a task wrote.
//!
//! Hooks are switched off. The others are needed, so they are run from the user's checkout, and
//! work that changes them there is for the user to approve.

use std::collections::BTreeSet;
use std::env;
use std::path::{Component, Path, PathBuf};

use deepcode_text::shell_word;
use rustix::fs::{Access, access};

use crate::config::Config;
use crate::git::{Git, search_path};
use crate::mirror::USER_ATTRIBUTES;
use crate::{Repo, RepoPath, Result};

/// The first git that reads hooks from its config.
pub(crate) const CONFIG_HOOKS: (u32, u32) = (2, 54);

/// The hooks that our commands would run.
const EVENTS: [&str; 5] =
    ["post-checkout", "post-index-change", "pre-auto-gc", "pre-push", "reference-transaction"];

/// Variables that name a program for reaching a remote.
const VARIABLES: [&str; 5] =
    ["GIT_ASKPASS", "GIT_PROXY_COMMAND", "GIT_SSH", "GIT_SSH_COMMAND", "SSH_ASKPASS"];

/// Found through `PATH`, with no setting that names them.
const USUAL: [&str; 6] = ["git", "git-lfs", "gpg", "sh", "ssh", "ssh-keygen"];

/// The section and the name of a key, without any subsection.
fn parts(key: &str) -> (&str, &str) {
    (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default())
}

/// The words of a shell command, with no quotes.
fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split(is_separator).filter(|word| !word.is_empty())
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "'\"`;&|()<>=!".contains(c)
}

/// `command`, with each word that names a file of `checkout` made absolute.
fn anchored(command: &str, checkout: &Path) -> String {
    let anchor = |(at, piece): (usize, &str)| {
        let word = piece.trim_end_matches(is_separator);
        // A first word with no slash is looked for on `PATH`.
        let is_relative = !word.starts_with('/') && (at > 0 || word.contains('/'));
        match is_relative && checkout.join(word).is_file() {
            true => format!("{}/{piece}", shell_word(&checkout.to_string_lossy())),
            false => piece.into(),
        }
    };
    command.split_inclusive(is_separator).enumerate().map(anchor).collect()
}

/// The hooks that git runs in a user's own clone.
const HOOKS: &str = "applypatch-msg commit-msg fsmonitor-watchman post-applypatch post-checkout \
    post-commit post-index-change post-merge post-rewrite pre-applypatch pre-auto-gc pre-commit \
    pre-merge-commit pre-push pre-rebase prepare-commit-msg reference-transaction sendemail-validate";

impl Config {
    /// The settings whose value one of our commands may run.
    fn programs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings().filter(|(key, _)| {
            matches!(
                parts(key),
                ("filter" | "lfs", "clean" | "smudge" | "process" | "path" | "args")
                    | ("merge", "driver")
                    | ("gpg", "program" | "defaultkeycommand")
                    | ("core", "sshcommand" | "askpass" | "gitproxy" | "alternaterefscommand")
                    | ("credential", "helper")
                    | ("remote", "uploadpack" | "receivepack")
            )
        })
    }

    /// `git` with none of the hooks that the config defines. `core.hooksPath` does not cover those.
    pub fn without_hooks(&self, git: Git) -> Git {
        let names = self.settings().filter(|(key, _)| parts(key) == ("hook", "event"));
        let by_name =
            names.filter_map(|(key, _)| Some(format!("{}enabled", key.strip_suffix("event")?)));
        // From 2.55, this also covers hooks that are defined after the config was read.
        let by_event = EVENTS.map(|event| format!("hook.{event}.enabled"));
        by_name.chain(by_event).fold(git, |git, key| git.set(key, "false"))
    }

    /// The settings of hooks, for a slot. A script that a hook's command starts with is the
    /// checkout's copy, as a hook file is.
    pub fn hooks(&self, checkout: &Path) -> Vec<(&str, String)> {
        let hooks = self.settings().filter(|(key, _)| parts(key).0 == "hook");
        let value = |key, value: &str| match parts(key).1 {
            "command" => {
                let (program, rest) = value.split_at(value.find(' ').unwrap_or(value.len()));
                anchored(program, checkout) + rest
            }
            _ => value.into(),
        };
        hooks.map(|(key, text)| (key, value(key, text))).collect()
    }

    /// `git`, which runs in a slot, with every program taken from `checkout`.
    pub fn programs_from(&self, checkout: &Path, mut git: Git) -> Git {
        for (key, value) in self.programs() {
            let moved = anchored(value, checkout);
            git = match parts(key) {
                // Git LFS is no script of the project's, and needs to see the file that it filters.
                ("filter", _) if value.is_empty() || value.starts_with("git-lfs ") => {
                    git.set(key, value)
                }
                ("filter", kind) => {
                    let percent = if kind == "process" { "%" } else { "%%" };
                    let dir = shell_word(&checkout.to_string_lossy()).replace('%', percent);
                    let unset = "unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE";
                    git.set(key, format!("cd {dir} || exit; {unset}; {value}"))
                }
                // Of these the first value counts, so all that can be done is not to connect.
                (_, "gitproxy" | "uploadpack") if moved != value => {
                    git.env("GIT_ALLOW_PROTOCOL", "")
                }
                (_, "gitproxy" | "uploadpack" | "helper") => git,
                _ => git.set(key, moved),
            };
        }
        // Helpers add up, and an empty value starts their list again.
        let helpers = || self.programs().filter(|(key, _)| parts(key).1 == "helper");
        if helpers().any(|(_, value)| anchored(value, checkout) != value) {
            git = helpers().fold(git.set("credential.helper", ""), |git, (key, value)| {
                git.set(key, anchored(value, checkout))
            });
        }
        let variables = VARIABLES.into_iter().filter_map(|name| Some((name, env::var(name).ok()?)));
        variables.fold(git, |git, (name, value)| git.env(name, anchored(&value, checkout)))
    }
}

impl Repo {
    /// Whether the checkout has a hook for `event`, as a file or in its config.
    pub fn has_hook(&self, event: &str) -> Result<bool> {
        let file = self.hooks_dir()?.join(event);
        let is_file = file.is_file() && access(&file, Access::EXEC_OK).is_ok();
        let is_named = |(key, value)| parts(key) == ("hook", "event") && value == event;
        Ok(is_file || (self.version >= CONFIG_HOOKS && self.config()?.settings().any(is_named)))
    }

    /// What git in a slot needs from outside it: objects, keys, and hooks and filters with their scripts.
    pub fn needed_in_slots(&self) -> Result<Vec<PathBuf>> {
        let mut found =
            Vec::from(["lfs", "git-crypt", USER_ATTRIBUTES].map(|it| self.common_dir.join(it)));
        let mut stores = vec![self.objects_dir.clone()];
        // Not the submodules' whole git folders, whose config may hold a token.
        for folder in self.submodule_git_dirs() {
            found.extend(["objects", "lfs"].map(|name| folder.join(name)));
        }
        let most = found.len() + 64;
        while let Some(store) = stores.pop().filter(|_| found.len() < most) {
            let alternates =
                std::fs::read_to_string(store.join("info/alternates")).unwrap_or_default();
            stores.extend(alternates.lines().filter(|it| !it.is_empty()).map(|it| store.join(it)));
            found.push(store);
        }
        let (config, folder) = (self.config()?, self.hooks_dir()?);
        // husky points git to `.husky/_`, whose scripts run those beside that folder.
        found.extend(folder.parent().filter(|_| folder.ends_with("_")).map(Path::to_owned));
        let present = HOOKS.split(' ').map(|name| folder.join(name)).filter(|hook| hook.exists());
        let present: Vec<_> = present.collect();
        let commands = config.settings().filter(|(key, _)| parts(key) == ("hook", "command"));
        let named = commands.chain(config.programs().filter(|(key, _)| parts(key).1 != "helper"));
        let named = named.filter(|(key, _)| matches!(parts(key).0, "hook" | "filter" | "merge"));
        let named =
            named.flat_map(|(_, command)| words(command)).map(|it| self.programs_dir().join(it));
        found.extend(named.filter(|file| file.is_file()));
        for hook in present.iter().filter_map(|hook| hook.canonicalize().ok()) {
            // A hook often loads its neighbours.
            found.extend(hook.parent().filter(|it| *it != self.programs_dir()).map(Path::to_owned));
        }
        found.extend(present);
        Ok(found)
    }

    /// The files in the git folder that may have a login in them, as in a remote's address.
    pub fn files_with_logins(&self) -> Vec<PathBuf> {
        let worktrees =
            crate::disk::entries(&self.common_dir.join("worktrees")).map(|it| it.path());
        let folders = worktrees.chain(self.submodule_git_dirs()).chain([self.common_dir.clone()]);
        let files = folders.flat_map(|it| ["config", "config.worktree"].map(|name| it.join(name)));
        let included = self.config().map(|it| it.files(self.programs_dir())).unwrap_or_default();
        BTreeSet::from_iter(files.chain(included).filter(|it| it.is_file())).into_iter().collect()
    }

    fn submodule_git_dirs(&self) -> Vec<PathBuf> {
        let (mut found, mut folders) = (Vec::new(), vec![self.common_dir.join("modules")]);
        while let Some(folder) = folders.pop() {
            if folder.join("objects").is_dir() {
                folders.push(folder.join("modules"));
                found.push(folder);
            } else {
                let inner = crate::disk::entries(&folder)
                    .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
                folders.extend(inner.map(|entry| entry.path()));
            }
        }
        found
    }

    /// The paths of the checkout that git would run, its hooks included, or read its config from,
    /// whether or not there is a file there yet.
    pub fn program_paths(&self) -> Result<BTreeSet<RepoPath>> {
        let (config, Some(checkout)) = (self.config()?, self.checkout()) else {
            return Ok(BTreeSet::new());
        };
        let variables = VARIABLES.iter().filter_map(|name| env::var(name).ok());
        let mut commands: Vec<_> = variables.collect();
        commands.extend(config.programs().map(|(_, value)| value.to_owned()));
        let hooks = config.settings().filter(|(key, _)| parts(key) == ("hook", "command"));
        commands.extend(hooks.map(|(_, value)| value.to_owned()));
        let (mut files, hooks_dir) = (config.files(checkout), self.hooks_dir()?);
        files.extend(HOOKS.split(' ').map(|name| hooks_dir.join(name)));
        let mut names = BTreeSet::from(USUAL);
        for command in &commands {
            let words: Vec<_> = words(command).collect();
            names.extend(&words);
            if command.starts_with("git-lfs ") {
                continue;
            }
            for (at, word) in words.iter().enumerate() {
                // The second is for `$(git rev-parse --show-toplevel)/script`.
                files.extend([word, word.trim_start_matches('/')].map(|word| checkout.join(word)));
                if at > 0 && words[at - 1] == "-m" {
                    let module = word.replace('.', "/");
                    let endings = [".py", "/__init__.py", "/__main__.py"];
                    files.extend(endings.map(|ending| checkout.join(module.clone() + ending)));
                }
            }
        }
        let folders = search_path().into_iter().filter(|folder| folder.starts_with(checkout));
        files.extend(folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))));
        let linked: Vec<_> = files.iter().filter_map(|file| file.canonicalize().ok()).collect();
        let inside = |file: PathBuf| RepoPath::beneath(checkout, &normalised(&file));
        Ok(files.into_iter().chain(linked).filter_map(inside).collect())
    }
}

/// `path` without `.` and `..`, for a file that may not exist.
pub fn normalised(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::ParentDir => _ = path.pop(),
            part => path.push(part),
        }
        path
    })
}
