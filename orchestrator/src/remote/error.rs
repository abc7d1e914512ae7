//! What keeps work from other machines.

use std::path::PathBuf;

use deepcode_config::plan::TaskName;
use deepcode_merge::NotPortable;
use deepcode_types::{InvalidLabel, Label, ServerUrl};
use deepcode_worker::HomeError;

/// What keeps work from other machines. Its message names the cause.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants mean")]
pub enum RemoteError {
    #[error(transparent)]
    Server(#[from] deepcode_remote::Error),
    #[error(transparent)]
    Guards(HomeError),
    #[error("no server is named")]
    NoServer,
    #[error("{what} is to run on `{label}`, and no `remote` is set")]
    LabelWithoutServer { what: String, label: Label },
    #[error("the server {0} has no workers")]
    NoWorkers(ServerUrl),
    #[error("no worker can run {what}: {lacks}")]
    NoFitWorker { what: String, lacks: String },
    #[error("this repository cannot be sent to a worker, as {0}")]
    NotPortable(NotPortable),
    #[error("`{0}` is bound by this checkout's trusted hooks, which a worker does not have")]
    TrustedHooks(TaskName),
    #[error("the files in {} come to more than {} MB, which is too much to send", .0.display(), .1 >> 20)]
    TooLarge(PathBuf, u64),
    #[error("a worker called `{0}` is already running")]
    NameTaken(Label),
    #[error(
        "`{0}` has a meaning of its own in `runs_on`, so it cannot be a worker's name or label"
    )]
    ReservedLabel(Label),
    #[error("git refused its work: {0}; `resume --local` does the task here")]
    WorkRefused(String),
    #[error("a worker needs a name: {0}")]
    BadName(InvalidLabel),
    #[error("the other machine sent {0}")]
    Unexpected(String),
    #[error("{0}")]
    WorkerFailed(String),
    #[error("the link to the other machine was lost: {0}")]
    LinkLost(String),
}

impl From<deepcode_remote::Error> for crate::Error {
    fn from(error: deepcode_remote::Error) -> Self {
        RemoteError::from(error).into()
    }
}

pub(super) fn unexpected(what: impl ToString) -> crate::Error {
    RemoteError::Unexpected(what.to_string()).into()
}
