//! Which work waits for a person to approve it.
//!
//! An approval names one saved commit, so work that is written again needs another. The run branch
//! has the work that is free to land first, so that this can land while the rest stays.

use std::collections::HashSet;

use deepcode_text::list;

use crate::event::{Event, RunEvent, TaskEvent};
use crate::rejection::Rejection;
use crate::state::{Carried, Phase, Progress, RunState, Task, TaskId};

/// Whether the task's own work lands only after an approval that it does not have.
pub fn needs_approval(state: &RunState, task: &Task) -> bool {
    (state.settings.checks.review
        || task.review.held_back.is_some()
        || task.thread.hold().is_some())
        && !task.landing.undoing
        && (task.review.approved.is_none() || task.review.approved != task.change())
}

/// The merged or finished tasks that wait for an approval: their own, or that of a task they need.
pub(crate) struct Unapproved(HashSet<TaskId>);

impl Unapproved {
    pub fn of(state: &RunState) -> Self {
        let finished = state.accepted().map(|(task, _)| task).chain(state.offers());
        let mut pending: Vec<_> = finished.filter(|task| needs_approval(state, task)).collect();
        let mut waiting = HashSet::new();
        while let Some(task) = pending.pop() {
            if waiting.insert(task.id) {
                let dependents = task.queueing.dependents.iter().map(|&id| state.task(id));
                pending.extend(
                    dependents.filter(|it| !it.landing.undoing && it.phase != Phase::Landed),
                );
            }
        }
        Self(waiting)
    }

    pub fn has(&self, task: &Task) -> bool {
        self.0.contains(&task.id)
    }
}

/// How many of the tasks at the start of the run branch are free to land.
pub(crate) fn landable(state: &RunState) -> usize {
    let unapproved = Unapproved::of(state);
    let count = state.accepted().take_while(|(task, _)| !unapproved.has(task)).count();
    // The user may have reordered or squashed it, so that only the whole is known.
    if state.branch_edited && count < state.accepted.len() { 0 } else { count }
}

/// Whether work that is free to land is, or would be merged, behind work that is not.
pub(crate) fn is_out_of_order(state: &RunState) -> bool {
    let unapproved = Unapproved::of(state);
    let accepted = state.accepted().map(|(task, _)| task);
    let mut behind = accepted.skip_while(|task| !unapproved.has(task)).peekable();
    behind.peek().is_some() && behind.chain(state.offered()).any(|task| !unapproved.has(task))
}

/// Whether `task` will be merged ahead of the work that waits for approval, and so must not start
/// from it.
pub(crate) fn goes_ahead(state: &RunState, task: &Task) -> bool {
    let will_wait = state.settings.checks.review || task.review.held_back.is_some();
    !will_wait && !state.branch_edited && !Unapproved::of(state).has(task)
}

/// Why a task on the run branch waits for a person.
pub(crate) fn reason(state: &RunState, task: &Task) -> String {
    if needs_approval(state, task) {
        let causes: Vec<_> =
            task.review.held_back.iter().cloned().chain(task.thread.hold()).collect();
        return match (&causes[..], task.review.approved.or(task.review.withdrawn)) {
            (_, Some(seen)) if Some(seen) != task.change() => {
                let since = "it has been repaired since you approved it".to_owned();
                Vec::from_iter([since].into_iter().chain(task.thread.hold())).join("; ")
            }
            ([], _) => "you asked to review the work before it lands".into(),
            _ => causes.join("; "),
        };
    }
    let needs = with_needs(state, &[task]).into_iter();
    let held: Vec<_> = needs.filter(|it| is_finished(it) && needs_approval(state, it)).collect();
    match held.is_empty() {
        true => "it is behind held work on a run branch that you have edited".into(),
        false => format!("it needs {}, which is held", list(held.into_iter().map(Task::name))),
    }
}

/// Takes back the approval of a task that fails only because other held work is left out. To repair
/// it instead would have an agent write that work again.
pub(crate) fn withdraw(state: &RunState, task: &Task, fault: &Rejection) -> Option<TaskEvent> {
    let paths = || fault.conflicts().iter().map(|conflict| &conflict.path);
    let cause = match fault {
        Rejection::Check { .. } => fault.to_string(),
        Rejection::Conflict { .. } => format!("it conflicts in {}", list(paths())),
        _ => return None,
    };
    let may_be_cause = |other: &&Task| {
        let Some(Carried { saved, .. }) = &other.thread.work else { return false };
        let is_unknown = fault.conflicts().is_empty() || saved.is_cut();
        is_unknown || paths().any(|path| saved.files.contains(path))
    };
    let unapproved = Unapproved::of(state);
    let finished = state.accepted().map(|(task, _)| task).chain(state.offered());
    let held = finished.filter(|other| unapproved.has(other));
    let others: Vec<_> = held.filter(may_be_cause).map(Task::name).collect();
    let is_approved = task.review.approved.is_some()
        && task.review.approved == task.change()
        && !task.landing.undoing;
    (is_approved && !others.is_empty()).then(|| TaskEvent::HeldBack {
        reason: format!("it cannot land without the other held work ({}): {cause}", list(others)),
    })
}

/// Puts work that an undo took off the run branch back there, if none of it could land by itself.
pub fn restore(state: &RunState) -> Option<Event> {
    let stopped = || state.tasks().iter().filter(|task| task.is_resumable() && is_finished(task));
    let is_due = stopped().any(|task| task.review.unwound)
        && stopped().all(|task| needs_approval(state, task))
        && !state.offered().any(|task| task.landing.undoing);
    is_due.then(|| RunEvent::Resumed { finished_only: true }.into())
}

/// Whether it has work that only waits to be merged or to land.
pub(crate) fn is_finished(task: &Task) -> bool {
    let is_waiting = task.is_resumable()
        || task.review.duplicate
        || matches!(task.phase, Phase::Accepted(_) | Phase::Offered | Phase::Blocked);
    // Nobody reviews the work of an entrant until it has won.
    is_waiting
        && task.race.racing_for.is_none()
        && task.thread.progress == Progress::Offered
        && task.thread.work.is_some()
        && !task.landing.undoing
}

/// `tasks` and all that they need and that has not landed, in the order of the run branch.
pub(crate) fn with_needs<'a>(state: &'a RunState, tasks: &[&'a Task]) -> Vec<&'a Task> {
    let (mut pending, mut seen) = (tasks.to_vec(), HashSet::new());
    let mut found = Vec::new();
    while let Some(task) = pending.pop() {
        if task.phase != Phase::Landed && seen.insert(task.id) {
            pending.extend(task.needs.iter().map(|&id| state.task(id)));
            found.push(task);
        }
    }
    found.sort_by_cached_key(|task| task.queueing.ticket);
    found
}
