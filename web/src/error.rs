//! What can go wrong, and how the page is told.

use std::io;

use serde::Serialize;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] deepcode_orchestrator::Error),
    #[error(transparent)]
    Job(#[from] deepcode_schedules::Error),
    #[error(transparent)]
    Chat(#[from] deepcode_orchestrator::session::SessionError),
    #[error("cannot listen on port {port}: {cause}")]
    Listen { port: u16, cause: io::Error },
    #[error("cannot start the server: {0}")]
    Start(#[from] io::Error),
    /// What a form lacks, or an address.
    #[error("{0}")]
    Input(String),
}

impl From<deepcode_orchestrator::GitError> for Error {
    fn from(error: deepcode_orchestrator::GitError) -> Self {
        Self::Engine(error.into())
    }
}

/// An error as a person reads it.
#[derive(Serialize)]
pub struct Problem {
    pub message: String,
    pub hint: Option<String>,
}

/// Adds the next step to an error, in the same words as the command line.
pub type Explain = fn(Error) -> Problem;
