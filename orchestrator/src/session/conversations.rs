//! The folders that keep the conversations of `deepcode exec`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_harness::{Thread, ThreadError};

use super::error::Result;
use crate::clock::now;
use crate::workspace::reason_to_keep;
use crate::{Error, Workspace};

/// As long as `gc` keeps a run's logs.
const KEPT_FOR: Duration = Duration::from_hours(14 * 24);

/// Held for as long as a conversation goes on. Taking it counts as using the conversation.
pub(super) fn lock(dir: &Path) -> Result<fs::File> {
    let lock = fs::File::create(dir.join("lock")).map_err(Error::io("write to", dir))?;
    lock.try_lock().map_err(|_| ThreadError::Busy)?;
    Ok(lock)
}

impl Workspace {
    /// The folder of this checkout's newest conversation that has begun.
    pub(super) fn last_exec(&self) -> Result<Option<PathBuf>> {
        let here = self.repo().checkout().map(|checkout| checkout.as_os_str().as_encoded_bytes());
        for dir in self.all_execs().into_iter().rev() {
            if fs::read(dir.join("checkout")).ok().as_deref() == here
                && Thread::open(&dir)?.is_some()
            {
                return Ok(Some(dir));
            }
        }
        Ok(None)
    }

    pub(super) fn new_exec(&self, checkout: &Path) -> Result<PathBuf> {
        for dir in self.all_execs().into_iter().filter(|it| reason_to_keep(it, KEPT_FOR).is_none())
        {
            deepcode_merge::remove_all(&dir)?;
        }
        let dir =
            self.repo().create_state_dir()?.join(format!("exec/{}-{}", now(), std::process::id()));
        fs::create_dir_all(&dir)
            .and_then(|()| fs::write(dir.join("checkout"), checkout.as_os_str().as_encoded_bytes()))
            .map_err(Error::io("create", &dir))?;
        Ok(dir)
    }
}
