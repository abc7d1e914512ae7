//! Why a task or a run stopped.

use deepcode_config::settings::AgentName;
use serde::{Deserialize, Serialize};

use crate::budget::Limit;

/// Why a task or a run stopped. It is stored as the sentence that the user reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(from = "String", into = "String")]
pub enum StopReason {
    #[display("stopped with `deepcode stop`")]
    ByUser,
    #[display("it was dropped")]
    Dropped,
    #[display("its work was discarded")]
    Discarded,
    #[display("interrupted; a message wakes it")]
    AgentInterrupted,
    #[display("interrupted")]
    CommandInterrupted,
    #[display("the run was interrupted")]
    RunInterrupted,
    #[display("it was stopped from outside")]
    Signalled,
    #[display("the process that drove the run is gone")]
    CoordinatorGone,
    #[display("it waits to be merged again")]
    Unwound,
    #[display("its commit was taken off the run branch")]
    TakenOffBranch,
    #[display("you left it unfinished in `deepcode open`")]
    LeftByHand,
    #[display("{_0} won the race")]
    RaceLost(AgentName),
    #[display("it reached its {_0}")]
    TaskLimit(Limit),
    #[display("the run reached its {_0}")]
    RunLimit(Limit),
    /// Trouble with the machine or an agent, in the words of whatever reported it.
    Trouble(String),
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
        let more =
            [RunInterrupted, Signalled, CoordinatorGone, Unwound, TakenOffBranch, LeftByHand];
        let winner = text.split(' ').next().and_then(|word| word.parse().ok()).map(RaceLost);
        let limits = Limit::named_in(&text).flat_map(|limit| [TaskLimit(limit), RunLimit(limit)]);
        let mut candidates = fixed.into_iter().chain(more).chain(winner).chain(limits);
        candidates
            .find(|reason| reason.to_string() == text)
            .unwrap_or_else(|| Trouble(text.clone()))
    }
}
