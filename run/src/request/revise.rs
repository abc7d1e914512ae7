//! Sending feedback on a pull request back to the task that did the work.

use deepcode_config::plan::TaskName;
use serde::{Deserialize, Serialize};

use crate::budget::{Budget, Limit};
use crate::event::{Event, TaskEvent};
use crate::scheduler;
use crate::state::{Phase, RunState, Task};

/// What one task is to act on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub task: TaskName,
    pub feedback: String,
    /// What identifies each failure and comment in that, so that none is given twice.
    pub sources: Vec<String>,
}

/// Why feedback cannot go to a task.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unrevisable {
    #[error("it is still at work")]
    Busy,
    #[error("it is a command")]
    Command,
    #[error("its last fix is held")]
    Held,
    #[error("its work was taken back")]
    Undone,
    #[error("it has no repairs left")]
    NoRepairs,
    #[error("the {0} is reached")]
    Spent(Limit),
}

pub fn may_revise(state: &RunState, task: &Task) -> Result<(), Unrevisable> {
    let own = Budget::of_task(&task.spec).reached(task.spending.since_retry);
    match own.or(scheduler::run_limit(state)) {
        _ if task.agent.is_none() => Err(Unrevisable::Command),
        _ if task.is_on_its_way() => Err(Unrevisable::Busy),
        _ if matches!(task.phase, Phase::Accepted(_)) || task.own_hold().is_some() => {
            Err(Unrevisable::Held)
        }
        _ if task.phase == Phase::Undone || task.landing.commits.is_empty() => {
            Err(Unrevisable::Undone)
        }
        _ if !task.has_revisions_left(&state.settings) => Err(Unrevisable::NoRepairs),
        Some(limit) => Err(Unrevisable::Spent(limit)),
        None => Ok(()),
    }
}

/// Passes over what another process has given the task meanwhile.
pub(super) fn revise(state: &RunState, revisions: &[Revision]) -> Vec<Event> {
    let event = |Revision { task, feedback, sources }: &Revision| {
        let task = state.find(task).filter(|task| may_revise(state, task).is_ok())?;
        let is_new = !sources.iter().any(|source| task.mailbox.feedback.contains(source));
        let (feedback, sources) = (feedback.clone(), sources.clone());
        is_new.then(|| task.event(TaskEvent::Revised { feedback, sources }))
    };
    revisions.iter().filter_map(event).collect()
}
