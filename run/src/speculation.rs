//! Starting work on merges that have no verdict yet, and what becomes of it.
//!
//! Such work is offered as usual, and merged behind what it was built on. Any other outcome may be
//! the fault of that work, so it waits for the verdict. If the verdict is bad, the attempt is redone.

use std::collections::{BTreeSet, HashSet};

use deepcode_merge::Oid;

use crate::approval::{self, Unapproved};
use crate::event::{Ending, Event, TaskEvent};
use crate::repairs;
use crate::state::{Phase, Progress, RunState, Task, TaskId};

pub(crate) fn is_on(state: &RunState) -> bool {
    state.settings.checks.speculate
        && !state.settings.branches.pr_per_task
        && state.settings.checks.check.is_some()
}

/// The tasks that wait only for verdicts on their needs, and could work meanwhile.
pub(crate) fn startable(state: &RunState) -> impl Iterator<Item = &Task> {
    let merged = if is_on(state) { state.merged() } else { &[] };
    let is_merged =
        |id| merged.iter().rev().any(|it| it.offer.task == id && !state.task(id).landing.undoing);
    let dependents = merged.iter().flat_map(|it| &state.task(it.offer.task).queueing.dependents);
    BTreeSet::from_iter(dependents).into_iter().map(|&id| state.task(id)).filter(move |task| {
        task.phase == Phase::Blocked
            && task.queueing.unmet.0 <= merged.len()
            && task.thread.progress < Progress::Offered
            && task.speculation.outcome.is_none()
            // It would look at the checkout, which lacks that work.
            && task.spec.isolate
            // A race costs several attempts.
            && task.race.racing_for.is_none()
            && !task.is_racing()
            && state.unmet_needs(task).all(is_merged)
    })
}

/// The merges that `task` has to start on, in their order. Others are left out, as one that fails
/// the check would only mislead it.
pub(crate) fn builds_on(state: &RunState, task: &Task) -> Vec<(TaskId, Oid)> {
    if !is_on(state) || task.thread.progress >= Progress::Worked {
        return Vec::new();
    }
    let held = approval::goes_ahead(state, task).then(|| Unapproved::of(state));
    let mut wanted: HashSet<_> = state.unmet_needs(task).collect();
    // A merge that tools have settled applies only on top of what it conflicted with.
    let (mut found, mut resolved) = (Vec::new(), Vec::new());
    for entry in state.merged().iter().rev() {
        let other = state.task(entry.offer.task);
        let is_in_the_way = repairs::would_meet(state, task, other)
            && held.as_ref().is_none_or(|held| !held.has(other));
        let is_beneath = resolved.iter().any(|file| state.may_change(other.id, file));
        if wanted.contains(&other.id) || is_in_the_way || is_beneath {
            resolved.extend(entry.merge.resolved.iter().map(|it| it.file.clone()));
            wanted.extend(state.unmet_needs(other).chain(other.speculation.on.iter().copied()));
            found.push((other.id, entry.merge.commit));
        }
    }
    found.reverse();
    found
}

/// Whether a running task works for nothing, as a need that it started ahead of will not land.
pub fn is_in_vain(task: &Task) -> bool {
    task.phase == Phase::Running && task.speculation.is_active() && task.queueing.unmet.1 > 0
}

/// The event for an attempt that has ended with `event`.
pub fn conclude(task: &Task, event: TaskEvent) -> Event {
    let is_judgement = matches!(
        event,
        TaskEvent::Refused { .. }
            | TaskEvent::Ended { ending: Ending::Failed { .. } | Ending::Unchanged }
    );
    let waits = is_judgement && task.phase == Phase::Running && task.speculation.is_active();
    task.event(if waits { TaskEvent::Postponed { outcome: Box::new(event) } } else { event })
}

/// What the verdicts so far mean for the attempts that have ended ahead of them.
pub fn settle(state: &RunState) -> Vec<Event> {
    let settle = |task: &Task| {
        let speculation = &task.speculation;
        Some(task.event(match (&task.phase, &speculation.outcome) {
            (Phase::Skipped, _) => TaskEvent::Withdrawn,
            (Phase::Blocked, Some(_)) if speculation.is_stale => TaskEvent::Withdrawn,
            (Phase::Blocked, Some(outcome)) if speculation.on.is_empty() => outcome.clone(),
            _ => return None,
        }))
    };
    // One at a time, as each may change what holds for the others.
    Vec::from_iter(state.speculating().find_map(settle))
}
