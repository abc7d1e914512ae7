//! Listing the conversations of `deepcode exec`, and telling which may be removed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Workspace;

/// Why the conversation in `dir` is to stay, if it is.
pub(crate) fn reason_to_keep(dir: &Path, age: Duration) -> Option<&'static str> {
    let lock = fs::File::open(dir.join("lock")).ok();
    let used = lock.as_ref().map_or_else(|| dir.metadata(), fs::File::metadata);
    if lock.is_some_and(|lock| lock.try_lock_shared().is_err()) {
        return Some("in use");
    }
    let idle = used.and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
    idle.is_none_or(|idle| idle < age).then_some("recent")
}

impl Workspace {
    /// Those of every checkout, oldest first. Each folder is named after its start.
    pub(crate) fn all_execs(&self) -> Vec<PathBuf> {
        let dirs = fs::read_dir(self.repo().state_dir().join("exec")).into_iter().flatten();
        let mut dirs: Vec<_> = dirs.flatten().map(|entry| entry.path()).collect();
        dirs.sort_unstable();
        dirs
    }
}
