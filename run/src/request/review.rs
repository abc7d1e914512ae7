//! What `land` and `drop` do.

use std::collections::HashSet;

use deepcode_merge::Oid;

use super::Decision;
use super::refusal::{Refusal, RequestContext, lost_need};
use crate::approval::{is_finished, needs_approval, with_needs};
use crate::event::{Event, RunEvent, StopReason, TaskEvent};
use crate::state::{Phase, RunState, Task};

/// Approves the finished work of the `named` tasks and their needs, and holds all other back.
pub(crate) fn land<'a>(
    state: &'a RunState,
    named: &[&'a Task],
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    let finished = || state.tasks().iter().filter(|task| is_finished(task));
    let approve = |task: &Task| Some(task.event(TaskEvent::Approved { change: task.change()? }));
    if named.is_empty() {
        let mut waiting: Vec<_> = finished().filter(|task| needs_approval(state, task)).collect();
        if now.busy && (state.settings.checks.review || !waiting.is_empty()) {
            return Err(Refusal::NotAllSeen { run: state.id.to_string() });
        }
        waiting.sort_by_cached_key(|task| task.queueing.ticket);
        let resumed = RunEvent::Resumed { finished_only: true }.into();
        return Ok([resumed].into_iter().chain(waiting.into_iter().filter_map(approve)).collect());
    }
    // A race's winner has handed its work to the race.
    let owner = |&task: &&'a Task| {
        let race = task.race.racing_for.map(|id| state.task(id));
        race.filter(|race| race.race.winner == Some(task.id)).unwrap_or(task)
    };
    let named: &Vec<_> = &named.iter().map(owner).collect();
    let chosen = with_needs(state, named);
    let is_lacking = |task: &&&Task| {
        !is_finished(task) && !task.landing.undoing && !state.status(task, false).is_success()
    };
    if let Some(task) = named.iter().find(is_lacking) {
        return Err(match lost_need(state, task, &[]) {
            Some(need) => now.need_not_met(state, task, need),
            None => now.wrong_state(state, task, "land"),
        });
    }
    if let Some(need) = chosen.iter().find(is_lacking) {
        let task =
            named.iter().find(|task| with_needs(state, &[task]).iter().any(|it| it.id == need.id));
        return Err(now.need_not_met(state, task.unwrap_or(need), need));
    }
    let ids: HashSet<_> = chosen.iter().map(|task| task.id).collect();
    // What is in the merge queue of a run that is going would have landed anyway.
    let is_at_rest = |task: &Task| task.is_resumable() || state.status(task, now.busy).is_at_rest();
    let others: Vec<_> = finished().filter(|it| !ids.contains(&it.id) && is_at_rest(it)).collect();
    if others.iter().any(|task| matches!(task.phase, Phase::Accepted(_))) {
        now.may_rebuild(state)?;
    }
    let held_back = others.into_iter().filter(|task| !needs_approval(state, task)).map(|task| {
        task.event(TaskEvent::HeldBack { reason: "you landed other tasks without it".into() })
    });
    let approved = chosen.into_iter().filter(|task| is_finished(task)).filter_map(approve);
    Ok(held_back.chain(approved).collect())
}

/// Refuses `events` if they approve work that waits for a person and is not among the `seen`.
pub(crate) fn refuse_unseen(
    state: &RunState,
    named: &[&Task],
    seen: &[Oid],
    events: &[Event],
) -> Result<(), Refusal> {
    let is_seen = |task: &Task| task.change().is_some_and(|change| seen.contains(&change));
    if let Some(task) = named.iter().find(|task| !is_seen(task)) {
        return Err(Refusal::Changed { task: task.name().clone() });
    }
    let mut approved = events.iter().filter_map(|event| match event {
        Event::Task { task, event: TaskEvent::Approved { .. } } => state.find(task),
        _ => None,
    });
    let unseen = approved.find(|task| !is_seen(task) && needs_approval(state, task));
    unseen.map_or(Ok(()), |task| Err(Refusal::Unseen { task: task.name().clone() }))
}

/// Stops the `named` tasks for good, and builds the run branch afresh without them.
pub(crate) fn drop(
    state: &RunState,
    named: &[&Task],
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    if let Some(task) = named.iter().find(|task| !is_finished(task)) {
        return Err(now.wrong_state(state, task, "drop"));
    }
    let mut events = Vec::new();
    if named.iter().any(|task| matches!(task.phase, Phase::Accepted(_))) {
        now.may_rebuild(state)?;
        events.push(RunEvent::Requeued.into());
    }
    events.extend(named.iter().map(|task| task.stopped(StopReason::Dropped, false)));
    Ok(events)
}

/// Lands or drops a task for the controller that spawned it, unless a person has to decide.
pub(crate) fn decide_for_controller(
    state: &RunState,
    task: &Task,
    decision: Decision,
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    let waits = |task: &&Task| is_finished(task) && needs_approval(state, task);
    if !task.spec.by_controller {
        return Err(Refusal::NotOwn { task: task.name().clone() });
    } else if let Some(held) = with_needs(state, &[task]).into_iter().find(waits) {
        return Err(Refusal::ForAPerson { task: held.name().clone() });
    }
    match decision {
        Decision::Drop => drop(state, &[task], now),
        // Work that is free to land only has to be offered to the target again.
        Decision::Land if matches!(task.phase, Phase::Accepted(_)) => {
            Ok(vec![RunEvent::Released.into()])
        }
        Decision::Land if is_finished(task) && task.is_resumable() => {
            Ok(vec![task.event(TaskEvent::Offered { message: task.landing.message.clone() })])
        }
        Decision::Land => Err(now.wrong_state(state, task, "land")),
    }
}
