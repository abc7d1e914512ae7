//! Why a task or a run stopped.

use std::fmt;

use deepcode_config::settings::AgentName;
use serde::{Deserialize, Serialize};

use crate::budget::Limit;

/// Why a task or a run stopped. It is stored as the sentence that the user reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum StopReason {
    /// By `deepcode stop`.
    ByUser,
    /// By `deepcode drop`.
    Dropped,
    /// By `deepcode gc TASK`.
    Discarded,
    /// By `deepcode interrupt`, of an agent.
    AgentInterrupted,
    /// By `deepcode interrupt`, of a command.
    CommandInterrupted,
    /// By a signal to the coordinator.
    RunInterrupted,
    /// By a signal to the task's own processes.
    Signalled,
    /// The coordinator died.
    CoordinatorGone,
    /// The run branch is being built again.
    Unwound,
    /// The user rewrote the run branch without it.
    TakenOffBranch,
    /// This agent won the race.
    RaceLost(AgentName),
    /// The task reached a limit of its own.
    TaskLimit(Limit),
    /// The run reached a limit.
    RunLimit(Limit),
    /// Trouble with the machine or an agent, in the words of whatever reported it.
    Trouble(String),
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ByUser => "stopped with `deepcode stop`",
            Self::Dropped => "dropped with `deepcode drop`",
            Self::Discarded => "its work was discarded",
            Self::AgentInterrupted => "interrupted; a message wakes it",
            Self::CommandInterrupted => "interrupted",
            Self::RunInterrupted => "the run was interrupted",
            Self::Signalled => "it was stopped from outside",
            Self::CoordinatorGone => "the process that drove the run is gone",
            Self::Unwound => "it waits to be merged again",
            Self::TakenOffBranch => "its commit was taken off the run branch",
            Self::RaceLost(agent) => return write!(f, "{agent} won the race"),
            Self::TaskLimit(limit) => return write!(f, "it reached its {limit}"),
            Self::RunLimit(limit) => return write!(f, "the run reached its {limit}"),
            Self::Trouble(cause) => cause,
        })
    }
}

impl From<StopReason> for String {
    fn from(reason: StopReason) -> Self {
        reason.to_string()
    }
}

impl From<String> for StopReason {
    fn from(text: String) -> Self {
        use StopReason::*;
        let fixed = [ByUser, Dropped, Discarded, AgentInterrupted, CommandInterrupted];
        let more = [RunInterrupted, Signalled, CoordinatorGone, Unwound, TakenOffBranch];
        let winner = text.split(' ').next().and_then(|word| word.parse().ok()).map(RaceLost);
        let limits = Limit::named_in(&text).flat_map(|limit| [TaskLimit(limit), RunLimit(limit)]);
        let mut candidates = fixed.into_iter().chain(more).chain(winner).chain(limits);
        candidates
            .find(|reason| reason.to_string() == text)
            .unwrap_or_else(|| Trouble(text.clone()))
    }
}
