//! Where things are kept: a run's files and refs, the user's config, and slots.

use std::path::{Path, PathBuf};

use deepcode_mailbox::RunId;
use deepcode_merge::RefName;
use etcetera::base_strategy::{BaseStrategy, Xdg};

use crate::settings::Settings;
use crate::state::Task;
use crate::{Error, Result};

/// The folders of runs, beneath a repository's state folder.
#[derive(Clone, Debug)]
pub(crate) struct Layout(PathBuf);

impl Layout {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("runs"))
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

    pub fn thread(&self, run: &RunId, task: &Task) -> PathBuf {
        self.threads(run).join(task.thread.0.0.to_string())
    }

    pub fn withheld(&self, run: &RunId, task: &Task) -> PathBuf {
        let refs = task_refs(run, task);
        self.run(run).join("withheld").join(refs.as_str().rsplit('/').next().unwrap_or_default())
    }

    /// Where whoever saves the slot of a task's current slot session says what was in it.
    pub fn receipt(&self, run: &RunId, task: &Task) -> PathBuf {
        self.run(run).join(format!("salvaged/{}-{}.json", task.id.0, task.session.number))
    }
}

/// The prefix of a task's saved refs.
pub(crate) fn task_refs(run: &RunId, task: &Task) -> RefName {
    RefName::saved(&[run.as_str(), task.thread.1.as_str()])
}

/// The saved ref of a task's current slot session.
pub(crate) fn session_ref(run: &RunId, task: &Task) -> RefName {
    RefName::saved(&[run.as_str(), task.thread.1.as_str(), &task.session.number.to_string()])
}

/// The user's `deepcode/config.toml`, which may not exist.
pub fn user_config() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.config_dir().join("deepcode/config.toml"))
}

/// The user's folder for deepcode's data.
pub(crate) fn data_dir() -> Result<PathBuf> {
    Ok(Xdg::new().map_err(|_| Error::NoHome)?.data_dir().join("deepcode"))
}

/// The folder that holds every repository's slots, with no link in its path. It may not exist.
pub(crate) fn slot_root(settings: &Settings) -> Result<PathBuf> {
    let root = match &settings.worktree_root {
        Some(root) => root.clone(),
        // A task's test suite may run deepcode on scratch repositories, with the data folder read-only.
        None if !deepcode_worker::enclosing_scopes().is_empty()
            && try_writing(&data_dir()?).is_err() =>
        {
            std::env::temp_dir().join("deepcode-slots")
        }
        None => data_dir()?.join("slots"),
    };
    let existing = nearest_existing(&root);
    let real = existing.canonicalize().map_err(Error::io("find", existing))?;
    Ok(root
        .strip_prefix(existing)
        .unwrap_or(&root)
        .components()
        .fold(real, |path, part| path.join(part)))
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
