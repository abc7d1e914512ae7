//! Loopback ports on which a person controls runs. No task may connect to one, whatever is allowed.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use crate::{Error, Result, layout};

/// Keeps the tasks of all the user's repositories from a port, until it is dropped or its process dies.
pub struct ReservedPort {
    path: PathBuf,
    _lock: File,
}

fn folder() -> Result<PathBuf> {
    Ok(layout::data_dir()?.join("ports"))
}

impl ReservedPort {
    /// The caller must have bound `port`, and must not serve on it before this returns.
    pub fn new(port: u16) -> Result<Self> {
        let (folder, name) = (folder()?, port.to_string());
        let path = folder.join(name);
        let file = fs::create_dir_all(&folder).and_then(|()| File::create(&path));
        let lock = file.and_then(|file| file.lock().map(|()| file));
        Ok(Self { _lock: lock.map_err(Error::io("lock", &path))?, path })
    }

    pub(crate) fn is_held(port: u16) -> bool {
        let file = folder().ok().and_then(|folder| File::open(folder.join(port.to_string())).ok());
        file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for ReservedPort {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
