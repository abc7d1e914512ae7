//! The paths that a watched program's calls failed on, and which of them to name as refused.
//!
//! Tools try many files that they do not need, so the more routine a path is, the more must have
//! gone wrong before it is named.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use deepcode_types::Denial;

use super::home::in_home;
use super::routine::is_routine;
use super::toolchains::CACHES;
use super::{Level, Policy, guarded, system};
use crate::paths::is_within;

/// The events of the hooks that can stop an agent before it acts.
pub const GUARD_EVENTS: [&str; 3] = ["PreToolUse", "PermissionRequest", "UserPromptSubmit"];

/// For each failure, of the routine paths.
const MOST_ROUTINE: usize = 5;

/// Words in the paths of what a hook writes for itself.
const RECORDS: [&str; 8] = ["log", "logs", "jsonl", "audit", "history", "state", "cache", "lock"];

const SCRATCH: &[&str] = &["$XDG_CACHE_HOME", "$XDG_STATE_HOME", "$PLATFORM_CACHE"];

/// What the watcher is asked to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchMode {
    /// Each file of the user's that it looks for and does not get counts, even if it succeeds.
    Guard,
    /// A hook or an MCP server, which is watched if its input shows that it is a guard.
    IfGuard,
    /// A command whose output and result are not wanted.
    Rerun,
}

impl WatchMode {
    /// What stands between the `deepcode` binary and the program.
    pub(crate) fn arguments(self) -> [&'static str; 2] {
        let mode = match self {
            Self::Guard => "guard",
            Self::IfGuard => "if-guard",
            Self::Rerun => "rerun",
        };
        ["__watch", mode]
    }
}

/// A path that the sandbox may have refused, as the program sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Miss {
    pub path: PathBuf,
    pub is_write: bool,
}

impl Miss {
    /// With the home folder by its real path, where `HOME` leads through links.
    pub fn in_real_home(&self, policy: &Policy) -> Self {
        let links = policy.links.iter().filter(|link| is_within(&policy.home, &link.target));
        let step = |path: &PathBuf| {
            links
                .clone()
                .find_map(|link| Some(link.target.join(path.strip_prefix(&link.path).ok()?)))
        };
        let path = std::iter::successors(Some(self.path.clone()), step).take(8).last();
        Self { path: path.unwrap_or_default(), ..*self }
    }

    /// Whether the program has made a file of its own there since, as a tool does with its cache.
    fn is_made(&self, policy: &Policy) -> bool {
        let own = policy.outside(needed(&self.path, self.is_write));
        own.exists() && policy.may_write(&own)
    }

    /// Whether a guard may have let a call through for the lack of it.
    pub fn may_blind_a_guard(&self, policy: &Policy) -> bool {
        static SCRATCH_IN_HOME: LazyLock<Vec<PathBuf>> = LazyLock::new(|| in_home(SCRATCH));
        let path = policy.as_users(&self.path);
        // It may start a log of its own, but not default rules in place of the user's.
        let is_record = || {
            let Ok(rest) = path.strip_prefix(&policy.home) else { return true };
            let name = rest.to_string_lossy().to_lowercase();
            let mut words = name.split(|it: char| !it.is_alphabetic());
            path.is_dir()
                || SCRATCH_IN_HOME.iter().any(|it| is_within(rest, it))
                || words.any(|word| RECORDS.contains(&word))
        };
        !(self.is_write || is_routine(&path, &policy.home) || self.is_made(policy) && is_record())
    }
}

/// What has to exist for `path` to be opened.
pub fn needed(path: &Path, is_write: bool) -> &Path {
    path.parent().filter(|_| is_write).unwrap_or(path)
}

/// How the work went during which the files were missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Succeeded,
    /// A check, a hook or one of an agent's commands failed. The task may yet succeed.
    StepFailed,
    TaskFailed,
}

/// What `judge` makes of the misses that are worth naming.
pub fn worth_naming(
    all: &[Miss],
    outcome: Outcome,
    (policy, dir): (&Policy, &Path),
    judge: impl Fn(&Miss) -> Option<Denial>,
) -> Vec<Denial> {
    let tried: HashSet<&Path> = all.iter().map(|miss| &*miss.path).collect();
    let (mut named, mut routine) = (Vec::new(), Vec::new());
    for miss in all {
        let needs = if is_searched_for(miss, &tried, dir) {
            Some(Outcome::TaskFailed)
        } else {
            // At `basic` a search sees what exists, and opens only that. `~` leads elsewhere.
            let is_above = policy.machine.level == Level::Basic
                && miss.path.parent().is_some_and(|folder| is_within(dir, folder));
            let least = if is_above { Outcome::StepFailed } else { Outcome::Succeeded };
            threshold(&policy.as_users(&miss.path), policy).map(|needs| needs.max(least))
        };
        match needs {
            Some(Outcome::Succeeded) => named.push(miss),
            Some(needs) if needs <= outcome => routine.push(miss),
            _ => {}
        }
    }
    let judge = |miss: &Miss| judge(miss).filter(|_| !miss.is_made(policy));
    let latest = routine.into_iter().rev().filter_map(judge).take(MOST_ROUTINE);
    named.into_iter().filter_map(judge).chain(latest).collect()
}

/// Whether a tool looked for that name in each folder above `dir`, as for `package.json`.
fn is_searched_for(miss: &Miss, tried: &HashSet<&Path>, dir: &Path) -> bool {
    let mut above = dir.ancestors().skip(1).filter(|folder| is_within(&miss.path, folder));
    let name = above.next().and_then(|folder| miss.path.strip_prefix(folder).ok());
    let nearest = dir.parent().zip(name).map(|(folder, name)| folder.join(name));
    nearest.is_some_and(|nearest| nearest != miss.path && tried.contains(&*nearest))
}

/// The least that must go wrong for `path` to be named. `None`: a package cache, which never is.
fn threshold(path: &Path, policy: &Policy) -> Option<Outcome> {
    static CACHED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| in_home(CACHES));
    static OFTEN_TRIED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        in_home(&[guarded::CREDENTIALS, guarded::PROGRAMS_AND_SETTINGS, SCRATCH].concat())
    });

    // A dot above the home folder says nothing about the file.
    let shared = path.iter().zip(&policy.home).take_while(|(ours, its)| ours == its).count();
    let rest: PathBuf = path.iter().skip(shared).collect();
    let is_in = |list: &[PathBuf]| list.iter().any(|it| is_within(&rest, it));
    let is_under = |list: &[&str]| shared < 2 && list.iter().any(|it| is_within(path, it.as_ref()));
    let is_in_home = is_within(path, &policy.home);
    if is_in_home && is_in(&CACHED) || rest.iter().any(|name| name == "__pycache__") {
        None
    } else if is_in_home && is_in(&OFTEN_TRIED)
        || is_under(&["/tmp", "/var/tmp", "/run"])
        || is_routine(path, &policy.home)
    {
        Some(Outcome::TaskFailed)
    } else if rest.iter().any(|name| name.as_bytes().starts_with(b"."))
        || is_under(system::FOLDERS)
        || is_under(&["/var"])
        || policy.protected.iter().any(|ours| is_within(path, ours))
    {
        Some(Outcome::StepFailed)
    } else {
        Some(Outcome::Succeeded)
    }
}
