//! The errors of sessions, and of `replay`, `fork` and `export`.

use deepcode_harness::ThreadError;

use crate::Error;

/// Why a conversation cannot be opened, continued or shown.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants mean")]
pub enum SessionError {
    #[error(transparent)]
    Thread(#[from] ThreadError),
    #[error(
        "`{0}` has no log of the built-in agent: another agent did it, or `gc` removed the log"
    )]
    NoLog(String),
    #[error("there is no conversation to resume; start one without `--resume`")]
    NothingToResume,
    #[error("the files of turn {0} are not on record; it may still be under way")]
    NoFiles(usize),
    #[error("the branch {0} exists, and a fork needs a new one; name it with `--into`")]
    BranchExists(String),
    #[error("the agent has no edits to take back")]
    NoEdits,
    #[error(
        "nothing was undone, as the same lines have been edited since in {paths}; `git log -p {saved}` shows each edit"
    )]
    EditedSince { paths: String, saved: deepcode_merge::RefName },
    #[error("nothing was undone: {0}")]
    CannotUndo(String),
    #[error("the agent works in a checkout, and this repository is bare")]
    NoCheckout,
    #[error("the prompt is empty")]
    NoPrompt,
    #[error(transparent)]
    Engine(Error),
}

impl<E: Into<Error>> From<E> for SessionError {
    fn from(error: E) -> Self {
        Self::Engine(error.into())
    }
}

pub(super) type Result<T, E = SessionError> = std::result::Result<T, E>;
