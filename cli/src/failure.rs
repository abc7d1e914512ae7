//! Exit codes, and errors explained with the next step to take.

use std::process::ExitCode;

use console::style;
use deepcode_orchestrator::report::{Outcome, Report, Status};
use deepcode_orchestrator::{AgentError, Error, GitError, Refusal, RunId, StoreError};

use crate::output::tell;
use crate::text::{block, line, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Incomplete = 1,
    /// Bad usage, input or set-up. Nothing was started.
    Refused = 2,
    Held = 3,
    TimedOut = 124,
    Interrupted = 130,
}

impl Exit {
    /// For how the tasks of `report` came out.
    pub fn of(report: &Report, interrupted: bool) -> Self {
        match Self::from(report.outcome()) {
            exit if exit == Self::Success || !interrupted => exit,
            _ => Self::Interrupted,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Success,
            Outcome::Held => Self::Held,
            Outcome::Incomplete => Self::Incomplete,
        }
    }
}

/// An error, ready to show. Its text is already safe for a terminal.
pub struct Failure {
    pub message: String,
    pub excerpt: Option<String>,
    pub hint: Option<String>,
    pub exit: Exit,
}

impl Failure {
    pub fn usage(message: impl AsRef<str>) -> Self {
        Self { message: block(message.as_ref()), excerpt: None, hint: None, exit: Exit::Refused }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// An error that cut a run short after it had started.
    pub fn during(run: &RunId, error: Error) -> Self {
        let hint = match error {
            Error::Store(StoreError::Fenced(_)) => format!("see `deepcode status {run}`"),
            Error::Git(GitError::Moved(_)) => {
                format!("no work is lost; run `deepcode resume {run}` in its new place")
            }
            _ => {
                format!("no work is lost; once that is fixed, go on with `deepcode resume {run}`")
            }
        };
        Self { exit: Exit::Incomplete, ..Self::from(error).hint(hint) }
    }

    pub fn explain(self) -> Exit {
        tell(format!("{} {}", style("error:").red().bold().for_stderr(), self.message));
        self.excerpt.into_iter().for_each(tell);
        if let Some(hint) = self.hint {
            tell(format!("{} {hint}", style("hint:").cyan().for_stderr()));
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let excerpt = match &error {
            Error::Input(input) => input.excerpt().map(|excerpt| {
                let number = excerpt.line.to_string();
                let before: String =
                    excerpt.text.chars().take(excerpt.column.saturating_sub(1)).collect();
                let (gutter, offset) = (number.len(), console::measure_text_width(&line(before)));
                format!("  {number} | {}\n  {:gutter$} | {:offset$}^", line(&excerpt.text), "", "")
            }),
            _ => None,
        };
        Self { excerpt, hint: hint(&error), ..Self::usage(error.to_string()) }
    }
}

fn hint(error: &Error) -> Option<String> {
    let fixed = match error {
        Error::Input(input) => return input.hint().map(block),
        Error::Schedule(error) => error.hint()?,
        Error::Delivery(error) => error.hint()?,
        Error::Git(GitError::NoIdentity { .. }) => {
            "run `git config --global user.name \"Your Name\"` and \
             `git config --global user.email you@example.com`"
        }
        Error::Git(GitError::NoGit(_) | GitError::OldGit { .. }) => {
            "install git 2.38 or later, and put it on PATH"
        }
        Error::Git(GitError::NotARepository { .. }) => {
            "run deepcode inside a repository, or name one with `-C DIR`"
        }
        Error::Git(GitError::NoCommits) => {
            "tasks start from a commit, so make a first one with `git commit`"
        }
        Error::Git(GitError::UnknownRevision(_)) => "give `base` a branch, a tag or a commit id",
        Error::Git(GitError::BadBranchName(_)) | Error::BranchInTheWay { .. } => {
            "choose another name for `into`"
        }
        Error::Store(StoreError::TooNew { .. }) => {
            "upgrade deepcode; the store has not been touched"
        }
        Error::Agent(AgentError::NoneInstalled) => {
            "give it one with `--model provider/name`, or install a CLI \
             (`npm install -g @anthropic-ai/claude-code` or `npm install -g @openai/codex`)"
        }
        Error::Agent(AgentError::Missing { program, .. }) => {
            return Some(match program.as_str() {
                "claude" => "install it with `npm install -g @anthropic-ai/claude-code`, or add its folder to PATH".into(),
                "codex" => "install it with `npm install -g @openai/codex`, or add its folder to PATH".into(),
                _ => "install it, or add its folder to PATH".into(),
            });
        }
        Error::Agent(AgentError::NoCost(agent)) => {
            return Some(format!(
                "use `max_tokens`, or give its dollars per million tokens in your config: \
                 `prices.{agent} = {{ input = …, cached_input = …, output = … }}`"
            ));
        }
        Error::Agent(AgentError::NoTokens(_)) => "use `timeout` to bound it instead",
        Error::Nested => "do the work in this task, or ask for more tasks in its answer",
        Error::NoRuns => "start one with `deepcode swarm`",
        Error::UnknownRun { .. } => "`deepcode runs` lists them",
        Error::UnknownTask { nearest: Some(name), .. } => {
            return Some(format!("did you mean {}?", quoted(name)));
        }
        Error::UnknownTask { .. } | Error::Refused(Refusal::NoSuchTask { .. }) => {
            "`deepcode status` lists the tasks"
        }
        Error::NoHome | Error::RootInRepository(_) => {
            "name a folder outside the repository with `--worktree-root`"
        }
        Error::DiskFull { .. } => "free some space; `deepcode gc` removes idle slots and old logs",
        Error::Refused(Refusal::NeedNotMet { state, .. }) if !state.is_at_rest() => "wait for it",
        Error::Refused(Refusal::NeedNotMet { need, .. }) => {
            return Some(format!(
                "`deepcode retry {}` also releases the tasks that need it",
                quoted(need)
            ));
        }
        Error::Refused(Refusal::WrongState { state: Status::Held, .. }) => {
            "`deepcode land` lands held work"
        }
        Error::Refused(Refusal::WrongState { state: Status::Landed, action, .. })
            if action == "drop" =>
        {
            "`deepcode undo` takes landed work back"
        }
        Error::Refused(Refusal::NotAllSeen { .. }) => {
            "name the tasks, as in `deepcode land TASK`, or wait for the run to end"
        }
        Error::Refused(Refusal::StillRunning | Refusal::Busy { .. }) => {
            "wait for it, or use `deepcode stop`"
        }
        Error::Refused(Refusal::NameTaken { .. }) => {
            "choose another name, or give that task more to do with `deepcode send`"
        }
        Error::Refused(Refusal::TooLong { .. }) => "put the text in a file, and send its path",
        Error::Refused(Refusal::MailboxFull { .. }) => "send it again once some have been read",
        Error::Refused(Refusal::BranchCheckedOut { .. }) => {
            "switch to another branch there, and try again"
        }
        Error::Refused(Refusal::BranchEdited { .. }) => {
            "finish on that branch, then `deepcode land`"
        }
        _ => return None,
    };
    Some(fixed.into())
}
