//! Taking in what a person has written with `deepcode open`.

use deepcode_config::plan::TaskName;
use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, RequestContext, find};
use crate::event::{Event, RunEvent, StopReason, TaskEvent};
use crate::state::{Phase, RunState, Task};

/// A person's slot session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandIn {
    pub task: TaskName,
    /// How the task stood when it was opened, from [`standing`].
    pub opened_at: (u32, usize),
    /// The session's `Prepared` and `Saved`.
    pub events: Vec<TaskEvent>,
    /// Whether the work is to be checked and landed, or only saved.
    pub is_done: bool,
}

/// Differs from an earlier one if the task has worked or landed since.
pub fn standing(task: &Task) -> (u32, usize) {
    (task.thread.session.number, task.landing.count)
}

/// Refuses a task that has no work of its own for a person to take over.
pub fn may_open(state: &RunState, task: &Task) -> Result<(), Refusal> {
    let name = task.name().clone();
    if !task.spec.isolate {
        Err(Refusal::OnlyReads { task: name })
    } else if task.is_racing() || task.race.racing_for.is_some() {
        Err(Refusal::Racing { task: name })
    } else if task.landing.undoing {
        Err(RequestContext::default().wrong_state(state, task, "open"))
    } else {
        Ok(())
    }
}

pub(super) fn hand_in(
    state: &RunState,
    hand_in: &HandIn,
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    let task = find(state, &hand_in.task)?;
    let is_held = matches!(task.phase, Phase::Accepted(_));
    let has_moved_on = task.is_on_its_way()
        || standing(task) != hand_in.opened_at
        || may_open(state, task).is_err()
        || (is_held && now.may_rebuild(state).is_err());
    if has_moved_on {
        let names = hand_in.events.iter().filter_map(|event| match event {
            TaskEvent::Saved { work, side, .. } => Some(work.iter().map(|it| &it.name).chain(side)),
            _ => None,
        });
        return Ok(names
            .flatten()
            .map(|name| task.event(TaskEvent::KeptApart { name: name.clone() }))
            .collect());
    }
    let mut events = Vec::from_iter(is_held.then_some(RunEvent::Unwound.into()));
    let own = [TaskEvent::TakenByHand].into_iter().chain(hand_in.events.iter().cloned());
    events.extend(own.map(|event| task.event(event)));
    events.push(match hand_in.is_done {
        true => task.event(TaskEvent::HandedIn),
        false => task.stopped(StopReason::LeftByHand, false),
    });
    events.extend(is_held.then_some(RunEvent::Resumed { finished_only: true }.into()));
    Ok(events)
}
