//! Loopback ports on which a person controls runs. No task may connect to one, whatever is allowed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::{Error, Result};

/// Keeps the tasks of all the user's repositories from a port, until it is dropped or its process dies.
pub struct ReservedPort {
    path: PathBuf,
    _lock: File,
}

/// It depends on no variable, as a task's coordinator may have been started by cron or through SSH.
fn path_of(port: u16) -> PathBuf {
    format!("/tmp/deepcode-web-{port}.lock").into()
}

/// Anyone can put a link or a pipe there.
fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

impl ReservedPort {
    /// The caller must have bound `port`, and must not serve on it before this returns.
    pub fn new(port: u16) -> Result<Self> {
        let path = path_of(port);
        let file = File::create_new(&path).or_else(|_| open(&path));
        let lock = file.and_then(|file| file.lock().map(|()| file));
        Ok(Self { _lock: lock.map_err(Error::io("lock", &path))?, path })
    }

    pub(crate) fn is_held(port: u16) -> bool {
        open(&path_of(port))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for ReservedPort {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
