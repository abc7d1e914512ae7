//! Cross-process locks on a repository. They end with their holder, so none is ever stale.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{Context, Result};
use crate::{Branch, Repo, disk};

/// Held until this, and every process that was given its file, is gone.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lock(Arc<File>);

impl Lock {
    pub fn file(&self) -> Arc<File> {
        Arc::clone(&self.0)
    }
}

impl Repo {
    /// Waits for the lock around every change to the worktree list, branches and checkouts.
    pub(crate) fn base_lock(&self) -> Result<Lock> {
        self.lock("base")
    }

    /// Takes the turn to merge, check and land on `target`, unless another coordinator has it.
    pub fn try_target_lease(&self, target: &Branch) -> Result<Option<Lock>> {
        self.try_lock(&format!("target-{}", disk::fingerprint(target.as_str().as_bytes())))
    }

    /// Takes the place of the coordinator whose turn on `target` is next, unless another has it.
    pub fn try_next_turn(&self, target: &Branch) -> Result<Option<Lock>> {
        self.try_lock(&format!("next-{}", disk::fingerprint(target.as_str().as_bytes())))
    }

    /// Waits for the lock called `name`.
    pub fn lock(&self, name: &str) -> Result<Lock> {
        let (file, path) = self.open_lock(name)?;
        file.lock().to("lock", path)?;
        Ok(Lock(Arc::new(file)))
    }

    /// Takes the lock called `name`, unless it is held.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let (file, path) = self.open_lock(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(Arc::new(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).to("lock", path),
        }
    }

    fn open_lock(&self, name: &str) -> Result<(File, PathBuf)> {
        let path = self.state_dir().join("locks").join(name);
        let open = || File::options().read(true).append(true).create(true).open(&path);
        if let Ok(file) = open() {
            return Ok((file, path));
        }
        self.create_state_dir()?;
        disk::create_parent(&path)?;
        Ok((open().to("open", &path)?, path))
    }
}
