//! What can be wrong with a schedule.

use std::path::PathBuf;

use deepcode_merge::Branch;

use super::JobName;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` cannot name a job, whose name is part of a branch's")]
    Name(String),
    #[error("cannot use the cron line `{line}`: {cause}")]
    Cron { line: String, cause: String },
    #[error("there is no time zone `{0}`")]
    Zone(String),
    #[error("there is a job called `{0}` already")]
    Exists(JobName),
    #[error("there is no job called `{0}`")]
    Unknown(JobName),
    #[error("the job `{0}` is running")]
    Running(JobName),
    #[error(transparent)]
    Engine(deepcode_orchestrator::Error),
    #[error(transparent)]
    Delivery(deepcode_orchestrator::delivery::DeliveryError),
    #[error("a job lands each run on one branch, so it cannot have `{0}`")]
    NotForJobs(&'static str),
    #[error("a task cannot add, change or run schedules")]
    InTask,
    #[error("the repository is no longer at {}", .0.display())]
    Moved(PathBuf),
    #[error("`fetch` needs a branch with an upstream, and `{0}` has none")]
    NoUpstream(String),
    #[error("{branch} cannot catch up with its upstream: {cause}")]
    CannotCatchUp { branch: Branch, cause: String },
    #[error("`{key}` runs {} outside the sandbox, and that file has changed or gone since the job was added", path.display())]
    ScriptChanged { key: &'static str, path: PathBuf },
    #[error("`{key}` {cause}")]
    Command { key: &'static str, cause: String },
    #[error("it was cut off {0} times, and is not resumed again")]
    KeepsDying(u32),
    #[error("{0} holds a control character or is not UTF-8, which a timer's file cannot carry")]
    Unwritable(String),
    #[error("`{command}` failed: {cause}")]
    Timer { command: String, cause: String },
}

impl<E: Into<deepcode_orchestrator::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Engine(error.into())
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
