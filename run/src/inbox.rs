//! What an attempt has to hear of its run while it works.

use serde::{Deserialize, Serialize};

use crate::mail::Mail;
use crate::scheduler;
use crate::state::{RunState, Task};

/// All that can change for a running task from outside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inbox {
    /// The messages that it has not taken in, oldest first.
    pub mail: Vec<Mail>,
    /// Whether its turn is to end.
    pub interrupted: bool,
    /// Whether it may take no more turns, as its budget is spent or its race is over.
    pub must_stop: bool,
    /// The dollars that its next turn may spend.
    pub cost_left: Option<f64>,
}

impl Inbox {
    /// The inbox of `task` as it is now.
    pub fn of(state: &RunState, task: &Task) -> Self {
        Self {
            mail: task.waiting_mail().cloned().collect(),
            interrupted: task.mailbox.interrupted,
            must_stop: scheduler::must_stop(state, task).is_some(),
            cost_left: scheduler::cost_left(state, task),
        }
    }

    /// Whether there is a message that is worth another turn.
    pub fn has_waking_mail(&self) -> bool {
        self.mail.iter().any(Mail::wakes)
    }
}
