//! Why a call did nothing, in words from which a model can put it right.

use deepcode_config::quoted;

use crate::view::report::Status;
use crate::{AgentError, Error, GitError, Refusal};

/// A call that did nothing. Its message is meant for the model.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what the variants mean")]
pub enum ToolError {
    #[error("there is no tool called {}", quoted(name))]
    UnknownTool { name: String },
    #[error("{cause}; {remedy}")]
    Arguments { cause: String, remedy: String },
    #[error(
        "nothing was started: only the user can set `{setting}`, in their config or in the flags of \
         `deepcode mcp`. Spawn without it; for a task that only reads, set `isolate` to false."
    )]
    Forbidden { setting: String },
    #[error("this process is not part of a deepcode task, so it has no parent")]
    NoParent,
    #[error("{}", explain(.0))]
    Engine(#[from] Error),
}

impl ToolError {
    pub(crate) fn arguments(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Arguments { cause: cause.into(), remedy: remedy.into() }
    }
}

fn explain(error: &Error) -> String {
    // An error may quote the caller's own text, of any length.
    let cause = deepcode_text::shorten(&error.to_string(), 2000);
    let remedy = match error {
        Error::Input(input) => {
            return input.hint().map_or(cause.clone(), |hint| format!("{cause}; {hint}"));
        }
        Error::UnknownTask { nearest: Some(name), .. } => &format!("Did you mean `{name}`?"),
        Error::UnknownTask { .. } | Error::UnknownRun { .. } => "list_agents gives the names.",
        Error::NoRuns => "Start a task with spawn_agent.",
        Error::Nested => "Do the work yourself, or ask for more tasks in your answer.",
        Error::Git(GitError::NotARepository { .. }) => {
            "The user must start you in one, or register the server as `deepcode -C DIR mcp`."
        }
        Error::Git(GitError::NoCommits) => "Tasks start from a commit, so make a first one.",
        Error::Agent(AgentError::Unknown { .. } | AgentError::Missing { .. }) => {
            "Name another `agent`, or leave it out."
        }
        Error::Agent(AgentError::Unable { .. }) => "Leave that out, or name another `agent`.",
        Error::Refused(Refusal::NameTaken { state: Status::Landed, .. }) => {
            "Choose another name, or continue that task with send_message."
        }
        Error::Refused(Refusal::NameTaken { .. }) => "Choose another name, or wait for that task.",
        Error::Refused(Refusal::TakesNoMail { .. }) => "Put what it must know in a new task.",
        Error::Refused(Refusal::MailboxFull { .. }) => "It was not sent; try again later.",
        Error::Refused(Refusal::TooLong { .. }) => "It was not sent; shorten or split it.",
        Error::Refused(_) => return cause,
        _ => "Tell the user; `deepcode doctor` checks the set-up.",
    };
    format!("{cause}. {remedy}")
}
