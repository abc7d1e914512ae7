//! What can go wrong with the store.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::RunId;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A failure of the store. Clones share their cause, as one failed commit fails many appends.
#[derive(Clone, Debug, derive_more::From, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{} was written by a newer deepcode (format {found}; this one reads up to {newest})",
        path.display()
    )]
    TooNew { path: PathBuf, found: u32, newest: u32 },
    #[error("this process no longer holds the lease on run {0}")]
    Fenced(RunId),
    #[error("the event log failed: {0}")]
    #[from(rusqlite::Error)]
    Sqlite(Arc<rusqlite::Error>),
    #[error("the event log holds an entry that cannot be read: {0}")]
    #[from(serde_json::Error)]
    Body(Arc<serde_json::Error>),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: Arc<io::Error> },
    #[error("the event log's writer has stopped")]
    Closed,
}

impl StoreError {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause: Arc::new(cause) }
    }
}
