//! What can keep a command from doing what was asked.

use std::io;
use std::path::PathBuf;

use deepcode_config::plan::{InputError, TaskName};
use deepcode_config::settings::AgentName;
use deepcode_mailbox::{RunId, StoreError};
use deepcode_merge::Branch;
use deepcode_run::request::Refusal;
use deepcode_worker::{ProcessError, SandboxError};

/// The result of most calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can keep a command from doing what was asked. Its message names the cause.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants mean")]
pub enum Error {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Git(#[from] deepcode_merge::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Extension(#[from] deepcode_harness::ExtensionError),
    #[error(transparent)]
    Memory(#[from] deepcode_harness::MemoryError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Remote(#[from] crate::remote::RemoteError),
    #[error("`{0}` only has a meaning for a scheduled job")]
    OnlyForJobs(&'static str),
    #[error(
        "the tests read {} (see {reader}), which tasks and checks are not given, as it looks secret; \
         tests that skip without it would pass whatever is broken",
        names.join(" and ")
    )]
    WithheldVariables { names: Vec<String>, reader: String },
    #[error("`{0}` cannot go with `{1}`")]
    Exclusive(&'static str, &'static str),
    #[error("the task `{task}` is to start in {dir}, but what it starts from has no such folder")]
    NoFolder { task: TaskName, dir: String },
    #[error(
        "its need `{need}` conflicts with its other needs in {paths}; have one of them need the other"
    )]
    NeedsConflict { need: TaskName, paths: String },
    #[error("{0} was deleted, and cannot be brought back; start a new task")]
    BranchGone(deepcode_merge::Branch),
    #[error("`{0}` is already open elsewhere")]
    AlreadyOpen(TaskName),
    #[error("`{task}` has no conversation in Claude Code or Codex to continue")]
    NoConversation { task: TaskName },
    #[error(
        "work that has not landed, in or beneath `{task}`, changes {paths}, which its agent would obey outside the sandbox"
    )]
    SteersAgent { task: TaskName, paths: String },
    #[error("{0}")]
    SetupFailed(String),
    #[error("{0}")]
    NotSavedWhole(String),
    #[error("this repository has no remote to push to")]
    NoRemote,
    #[error("a pull request needs the program `gh`, which is not on PATH")]
    NoGh,
    #[error("a bare repository has no hooks, MCP servers or plugins to trust")]
    NothingToTrust,
    #[error("cannot log in to `{server}`: {cause}")]
    Login { server: String, cause: String },
    #[error("a task cannot start or change runs on the repository that it is working on")]
    Nested,
    #[error("cannot allow `{target}`: {cause}")]
    CannotAllow { target: String, cause: String },
    #[error("a bare repository has no checkout to compare a slot with")]
    NothingToCompare,
    #[error("this repository has no runs yet")]
    NoRuns,
    #[error("there is no run `{name}`")]
    UnknownRun { name: String },
    #[error("there is no task or run `{name}`")]
    UnknownTask { name: String, nearest: Option<String> },
    #[error("the log of run {0} does not begin with its start")]
    DamagedLog(RunId),
    #[error("the branch {wanted} cannot be created, because the branch {existing} exists")]
    BranchInTheWay { wanted: Branch, existing: Branch },
    #[error("there is no home folder to keep slots in")]
    NoHome,
    #[error("slots cannot be kept in {}, inside the repository", .0.display())]
    RootInRepository(PathBuf),
    #[error("the disk that holds {} has only {} MB free", path.display(), free >> 20)]
    DiskFull { path: PathBuf, free: u64 },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("stopped before the run had answered")]
    Stopped,
    #[error("a thread of deepcode panicked; this is a bug")]
    Panicked,
}

impl Error {
    /// Refuses `setting` if any of the `others` is given.
    pub(crate) fn unless_alone<const N: usize>(
        setting: &'static str,
        others: [(&'static str, bool); N],
    ) -> Result<()> {
        let given = others.into_iter().find(|(_, is_given)| *is_given);
        given.map_or(Ok(()), |(other, _)| Err(Self::Exclusive(setting, other)))
    }

    /// For `map_err`: "cannot `action` `path`: the cause".
    pub fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

/// An agent that cannot do what a task asks.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants mean")]
pub enum AgentError {
    #[error("there is no agent called `{name}`; the agents are {}", known.join(", "))]
    Unknown { name: AgentName, known: Vec<String> },
    #[error("neither `claude` nor `codex` is on PATH, and the built-in agent has no model")]
    NoneInstalled,
    #[error("the built-in agent cannot start: {0}")]
    Model(deepcode_harness::ProviderError),
    #[error("the agent {agent} needs the program `{program}`, which is not on PATH")]
    Missing { agent: AgentName, program: String },
    #[error("{agent} cannot honour `{setting}`: {cause}")]
    Unable { agent: AgentName, setting: &'static str, cause: String },
    #[error("{agent} {version} is too old: deepcode needs {oldest} or later")]
    TooOld { agent: AgentName, version: String, oldest: &'static str, upgrade: &'static str },
    #[error("{0}")]
    Restricted(String),
    #[error("{version}, but {cause}")]
    NotLoggedIn { version: String, cause: String },
    #[error("{0} does not report its cost, so a cost limit cannot hold")]
    NoCost(AgentName),
    #[error("{0} does not report its tokens, so a limit on tokens or cost cannot hold")]
    NoTokens(AgentName),
}
