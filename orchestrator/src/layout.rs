//! Where things are kept: a run's files and refs, the user's config, and slots.

use std::path::{Path, PathBuf};

use deepcode_config::plan::TaskName;
use deepcode_config::settings::{self, Allowed, Layer, Settings};
use deepcode_mailbox::RunId;
pub(crate) use deepcode_merge::normalised;
use deepcode_merge::{RefName, Repo};
use deepcode_run::{Task, TaskId};
use etcetera::base_strategy::{BaseStrategy, Xdg};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The folders of runs, beneath a repository's state folder.
#[derive(Clone, Debug)]
pub(crate) struct Layout(PathBuf);

impl Layout {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("runs"))
    }

    pub fn runs(&self) -> &Path {
        &self.0
    }

    pub fn run(&self, run: &RunId) -> PathBuf {
        self.0.join(run.as_str())
    }

    /// Put on tasks' `PATH`, so that they find `deepcode` even where it is not installed.
    pub fn programs(&self, run: &RunId) -> PathBuf {
        self.run(run).join("bin")
    }

    /// The agent CLIs' own records of a run's conversations.
    pub fn threads(&self, run: &RunId) -> PathBuf {
        self.run(run).join("threads")
    }

    pub fn thread(&self, id: &SessionId) -> PathBuf {
        self.threads(&id.run).join(id.thread_of.0.0.to_string())
    }

    /// The conversation of a task's latest review.
    pub fn review(&self, id: &SessionId) -> PathBuf {
        self.thread(id).with_extension("review")
    }

    pub fn withheld(&self, id: &SessionId) -> PathBuf {
        self.run(&id.run).join("withheld").join(id.ref_safe_name())
    }

    /// Where whoever saves the slot of a session says what was in it.
    pub fn receipt(&self, id: &SessionId) -> PathBuf {
        self.run(&id.run).join(format!("salvaged/{}-{}.json", id.task.0, id.number))
    }

    /// Like [`Self::receipt`], for the slot of a person whose `deepcode open` was killed.
    pub fn receipt_by_hand(&self, id: &SessionId) -> PathBuf {
        self.run(&id.run).join(format!("by-hand/{}.json", id.task.0))
    }

    /// Not an event: a run is delivered after its coordinator has given the log up.
    pub fn delivery(&self, run: &RunId, task: Option<TaskId>) -> PathBuf {
        self.run(run)
            .join(task.map_or("delivery.json".into(), |it| format!("deliveries/{}.json", it.0)))
    }
}

/// One slot session of one task, by which its files and refs are named.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionId {
    pub run: RunId,
    pub task: TaskId,
    pub thread_of: (TaskId, TaskName),
    pub number: u32,
}

impl SessionId {
    /// The task's current or last one.
    pub fn of(run: &RunId, task: &Task) -> Self {
        Self {
            run: run.clone(),
            task: task.id,
            thread_of: task.thread_of.clone(),
            number: task.thread.session.number,
        }
    }

    /// The prefix of its task's saved refs.
    pub fn refs(&self) -> RefName {
        RefName::saved(&[self.run.as_str(), self.thread_of.1.as_str()])
    }

    /// Whose the slot is that a person has for its task. The run's coordinator must not wait for that.
    pub fn owner_by_hand(&self) -> String {
        format!("{}-by-hand-{}", self.run, self.task.0)
    }

    /// Its task's name as refs spell it.
    pub fn ref_safe_name(&self) -> String {
        self.refs().as_str().rsplit('/').next().unwrap_or_default().into()
    }

    pub fn saved_ref(&self) -> RefName {
        RefName::saved(&[self.run.as_str(), self.thread_of.1.as_str(), &self.number.to_string()])
    }
}

/// The user's `deepcode/config.toml`, which may not exist.
pub fn user_config() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.config_dir().join("deepcode/config.toml"))
}

/// `flags`, laid over the config files of the user and of `checkout`.
pub(crate) fn settings(flags: Layer, checkout: Option<&Path>) -> Result<Settings> {
    Ok(settings::resolve(flags, checkout, user_config().as_deref())?)
}

/// The name under which the user's config knows a repository and all its worktrees.
pub(crate) fn repository_key(repo: &Repo) -> &Path {
    let git_dir = repo.common_dir();
    git_dir.parent().filter(|_| git_dir.ends_with(".git")).unwrap_or(git_dir)
}

/// What the user has allowed `repo` by now. A fault in their config allows nothing.
pub(crate) fn allowed(repo: &Repo) -> Allowed {
    let read = user_config().map(|config| Allowed::read(&config, repository_key(repo)));
    read.and_then(Result::ok).unwrap_or_default()
}

/// Where the user has moved Claude Code's folder to.
pub(crate) fn claude_dir() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR").filter(|it| !it.is_empty()).map(Into::into)
}

/// The user's folder for deepcode's data.
pub fn data_dir() -> Result<PathBuf> {
    Ok(Xdg::new().map_err(|_| Error::NoHome)?.data_dir().join("deepcode"))
}

/// The folder that holds every repository's slots, with no link in its path. It may not exist.
pub(crate) fn slot_root(settings: &Settings) -> Result<PathBuf> {
    let root = match &settings.slots.worktree_root {
        Some(root) => root.clone(),
        // A task's test suite may run deepcode on scratch repositories, with the home folder read-only.
        None if !deepcode_worker::enclosing_scopes().is_empty()
            && try_writing(&default_slot_root()?).is_err() =>
        {
            std::env::temp_dir().join("deepcode-slots")
        }
        None => default_slot_root()?,
    };
    let existing = nearest_existing(&root);
    let real = existing.canonicalize().map_err(Error::io("find", existing))?;
    let missing = root.strip_prefix(existing).unwrap_or(&root);
    Ok(missing.components().fold(real, |path, part| path.join(part)))
}

/// Not beneath a dot folder such as `~/.local`, as servers, globs and linters pass over what is there.
fn default_slot_root() -> Result<PathBuf> {
    let (data, home) = (data_dir()?, std::env::home_dir().ok_or(Error::NoHome)?);
    let has_dot = |path: &Path| path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
    let is_hidden = data.strip_prefix(&home).is_ok_and(has_dot);
    Ok(if is_hidden { home.join("deepcode-slots") } else { data.join("slots") })
}

pub(crate) fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|dir| dir.exists()).unwrap_or(path)
}

/// Only trying tells: permissions do not show what a sandbox forbids.
pub(crate) fn try_writing(dir: &Path) -> std::io::Result<()> {
    tempfile::tempfile_in(nearest_existing(dir)).map(drop)
}

/// The bytes that can still be written to the disk that holds `path`.
pub(crate) fn free_space(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(nearest_existing(path)).ok()?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
