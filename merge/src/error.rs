//! What can go wrong with git and the files around it.

use std::io;
use std::path::PathBuf;

use crate::{Oid, RepoPath};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run git: {0}")]
    NoGit(io::Error),
    #[error("{found} is too old; deepcode needs git 2.38 or later")]
    OldGit { found: String },
    #[error("{} is not in a usable git repository: {cause}", dir.display())]
    NotARepository { dir: PathBuf, cause: String },
    #[error("the current branch has no commit yet")]
    NoCommits,
    #[error("a bare repository has no files to edit")]
    NoCheckout,
    #[error("git has no {key} to put on commits")]
    NoIdentity { key: &'static str },
    #[error("`{0}` does not name a commit")]
    UnknownRevision(String),
    #[error("`{0}` is not a valid branch name")]
    BadBranchName(String),
    #[error("git {command} failed: {cause}")]
    Git { command: String, cause: String },
    #[error("cannot sign the commit: {0}")]
    Signing(String),
    #[error("cannot read object {id}: {cause}")]
    Object { id: Oid, cause: String },
    #[error("the repository is no longer at {}", .0.display())]
    Moved(PathBuf),
    #[error("the slot {} was deleted while it was in use", .0.display())]
    SlotDeleted(PathBuf),
    #[error("the submodule {path} lacks commit {commit}; run `git submodule update`")]
    SubmoduleBehind { path: RepoPath, commit: Oid },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

/// Names the action and the file in an I/O error.
pub(crate) trait Context<T> {
    fn to(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause: cause.into() })
    }
}
