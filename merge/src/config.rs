//! The repository's git config, read once.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use deepcode_secrets::is_secret_git_setting;

use crate::Result;
use crate::git::Git;

#[derive(Debug)]
pub(crate) struct Config(Vec<Setting>);

#[derive(Debug)]
struct Setting {
    /// From the repository's own files, as opposed to the user's or the system's.
    local: bool,
    file: Option<PathBuf>,
    key: String,
    value: String,
}

/// Settings that describe the real git folder, and would be wrong in a private one.
const LAYOUT: &[&str] = &[
    "core.bare",
    "core.repositoryformatversion",
    "core.worktree",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "hook.",
    "include.",
    "includeif.",
    "lfs.storage",
];

impl Config {
    pub fn read(git: &Git) -> Result<Self> {
        let listing = git.call("config --list -z --show-scope --show-origin").text()?;
        let mut fields = listing.split('\0');
        let mut settings = Vec::new();
        while let [Some(scope), Some(origin), Some(entry)] = [(); 3].map(|()| fields.next()) {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            // That is where our own `-c core.hooksPath` shows.
            if scope != "command" || !key.starts_with("core.") {
                let local = matches!(scope, "local" | "worktree");
                let file = origin.strip_prefix("file:").map(PathBuf::from);
                settings.push(Setting { local, file, key: key.into(), value: value.into() });
            }
        }
        Ok(Self(settings))
    }

    /// The value in force for `key`, whose section and name are in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find(|setting| setting.key == key).map(|setting| &*setting.value)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| {
            !["", "0", "false", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off))
        })
    }

    pub fn has_merge_drivers(&self) -> bool {
        self.settings().any(|(key, _)| key.starts_with("merge.") && key.ends_with(".driver"))
    }

    /// Each key and value, in the order in which git reads them.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|setting| (&*setting.key, &*setting.value))
    }

    /// The files that settings came from, or would if they existed. Git was asked in `dir`.
    pub fn files(&self, dir: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for Setting { file, key, value, .. } in &self.0 {
            let Some(file) = file.as_ref().map(|file| dir.join(file)) else { continue };
            if key.starts_with("include") && key.ends_with(".path") {
                files.extend(file.parent().map(|folder| folder.join(value)));
            }
            files.push(file);
        }
        files.dedup();
        files
    }

    /// The text of a config file for a private git folder.
    pub fn for_private_folder(&self, checkout: &Path) -> String {
        let local = self.0.iter().filter(|setting| {
            setting.local
                && !is_secret_git_setting(&setting.key, &setting.value)
                && !LAYOUT.iter().any(|prefix| setting.key.starts_with(prefix))
        });
        // The identity and hooks may come from an `includeIf` that matches only the real git folder.
        let identity =
            ["user.name", "user.email"].into_iter().filter_map(|key| Some((key, self.get(key)?)));
        let ours = [
            ("core.repositoryformatversion", "1"),
            ("core.bare", "false"),
            ("core.logallrefupdates", "true"),
            ("core.fsmonitor", "false"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            // The sandbox hides signing keys, and these commits are scratch: we sign what lands.
            ("commit.gpgsign", "false"),
            ("tag.gpgsign", "false"),
        ];
        let mut text = String::new();
        let settings = local.map(|setting| (&*setting.key, &*setting.value));
        let hooks = self.hooks(checkout);
        let hooks = hooks.iter().map(|(key, value)| (*key, value.as_str()));
        for (key, value) in settings.chain(identity).chain(hooks).chain(ours) {
            let Some((section, name)) = key.rsplit_once('.') else { continue };
            let header = match section.split_once('.') {
                Some((section, subsection)) => format!("{section} {}", quoted(subsection)),
                None => section.into(),
            };
            writeln!(text, "[{header}]\n\t{name} = {}", quoted(value)).ok();
        }
        text
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
