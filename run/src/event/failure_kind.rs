//! The failures that call for more than a plain retry.

use serde::{Deserialize, Serialize};

use super::{Ending, TaskEvent};
use crate::rejection::Gate;
use crate::state::Phase;

/// A failure that calls for more than a plain retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// Its agent says that it cannot finish.
    Blocked,
    /// Its agent changed nothing, and did not say that nothing was needed.
    NoChange,
    /// The `setup` command failed.
    Setup,
}

impl FailureKind {
    pub fn of(phase: &Phase) -> Option<Self> {
        match phase {
            Phase::Ended(Ending::Failed { cause, .. }) => *cause,
            Phase::Refused(fault) => (fault.failure()?.gate == Gate::Setup).then_some(Self::Setup),
            _ => None,
        }
    }

    /// The end of a task that failed in this way.
    pub fn because(self, reason: String) -> TaskEvent {
        TaskEvent::Ended { ending: Ending::Failed { reason, cause: Some(self) } }
    }
}
