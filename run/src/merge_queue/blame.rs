//! What becomes of the offers that have no commit in the line.

use deepcode_config::plan::TaskName;
use deepcode_merge::Oid;

use super::checks::{Adds, Wanted};
use super::{Action, Decision, candidate};
use crate::approval::withdraw;
use crate::event::{Event, TaskEvent};
use crate::rejection::Rejection;
use crate::speculation;
use crate::state::{Evidence, Fact, Line, Offer, Outcome, PassedOver, RunState, Task};

/// Sends back each whose outcome is known, and says what to check for the others.
pub(super) fn settle(state: &RunState, line: &Line, wanted: &mut Wanted) -> Decision<()> {
    for (at, PassedOver { after, offer, outcome }) in line.passed_over.iter().enumerate() {
        let task = state.task(offer.task);
        let mut actions = match outcome {
            Outcome::Event(event) if *after == 0 || is_repaired_ahead(state, task, event) => {
                vec![Action::Record(events(state, task, (**event).clone()))]
            }
            Outcome::Event(_) => continue,
            Outcome::Suspect { good, bad } => {
                match try_suspect(state, *offer, *good, *bad, wanted)? {
                    Trial::Cleared => Vec::new(),
                    Trial::Guilty(fault) if *after == 0 => {
                        let told = fault.failure().map(|it| Action::Tell(task.id, it.clone()));
                        let refused =
                            Action::Record(events(state, task, TaskEvent::Refused { fault }));
                        told.into_iter().chain([refused]).collect()
                    }
                    Trial::Guilty(_) | Trial::Open => continue,
                }
            }
        };
        let mut rest = line.clone();
        rest.passed_over.remove(at);
        actions.push(Action::Learn(Fact::Merged(rest)));
        return Err(actions);
    }
    Ok(())
}

/// Whether it is a conflict that can be repaired on top of the work that it is with.
fn is_repaired_ahead(state: &RunState, task: &Task, event: &TaskEvent) -> bool {
    let TaskEvent::Refused { fault: fault @ Rejection::Conflict { .. } } = event else {
        return false;
    };
    speculation::is_on(state) && will_repair(state, task, fault)
}

fn will_repair(state: &RunState, task: &Task, fault: &Rejection) -> bool {
    task.may_repair(&state.settings)
        && !task.landing.undoing
        && withdraw(state, task, fault).is_none()
}

fn events(state: &RunState, task: &Task, event: TaskEvent) -> Vec<Event> {
    match &event {
        TaskEvent::Refused { fault } => {
            vec![task.event(withdraw(state, task, fault).unwrap_or(event))]
        }
        TaskEvent::Ended { .. } if state.holds_work() && !task.landing.undoing => {
            vec![task.event(event), task.event(TaskEvent::Duplicated)]
        }
        _ => vec![task.event(event)],
    }
}

enum Trial {
    Open,
    /// The failure did not come back.
    Cleared,
    Guilty(Rejection),
}

fn try_suspect(
    state: &RunState,
    offer: Offer,
    good: Oid,
    bad: Oid,
    wanted: &mut Wanted,
) -> Decision<Trial> {
    let merge = candidate(state, bad, Adds::Task(offer.task))?;
    let evidence = state.evidence(merge.tree);
    let Some(failure) = state.failure_on(merge.tree).cloned() else {
        wanted.needed.extend((evidence != Evidence::Passed).then_some(merge));
        return Ok(if evidence == Evidence::Passed { Trial::Cleared } else { Trial::Open });
    };
    let is_confirmed = evidence == Evidence::Failed;
    wanted.needed.extend((!is_confirmed).then_some(merge));
    // Finding the sibling that it fails with takes more checks, which only a repair is worth.
    let clash = match will_repair(state, state.task(offer.task), &failure.clone().into()) {
        true => find_clash(state, offer, (good, bad), is_confirmed, wanted)?,
        false => Some(None),
    };
    Ok(clash
        .filter(|_| is_confirmed)
        .map_or(Trial::Open, |clash| Trial::Guilty(Rejection::Check { failure, clash })))
}

/// The task whose work it first fails with, if there is one. `None` until that is known.
fn find_clash(
    state: &RunState,
    offer: Offer,
    (good, bad): (Oid, Oid),
    is_confirmed: bool,
    wanted: &mut Wanted,
) -> Decision<Option<Option<TaskName>>> {
    let siblings = state.round.siblings.get(&bad);
    let siblings = siblings.ok_or_else(|| vec![Action::ListSiblings(offer.task, good, bad)])?;
    let on = |(onto, _): &(Oid, _)| {
        let merged = state.round.merged_alone.get(&(offer, *onto));
        let merged = merged.ok_or_else(|| vec![Action::MergeAlone(offer, *onto)])?;
        merged.map(|commit| candidate(state, commit, Adds::Task(offer.task))).transpose()
    };
    // The last is `good`, on which it is known to fail.
    let [first, between @ .., _] = &siblings[..] else { return Ok(Some(None)) };
    match on(first)?.map(|alone| (alone, state.evidence(alone.tree))) {
        Some((_, Evidence::Passed)) => {}
        Some((alone, Evidence::Unknown)) => {
            if is_confirmed { &mut wanted.needed } else { &mut wanted.spare }.push(alone);
            return Ok(None);
        }
        _ => return Ok(Some(None)),
    }
    let merges = between.iter().map(on).collect::<Decision<Vec<_>>>()?;
    let evidence = |at: &usize| merges[*at].map_or(Evidence::Failed, |it| state.evidence(it.tree));
    let start =
        (0..merges.len()).rfind(|at| evidence(at) == Evidence::Passed).map_or(0, |at| at + 1);
    let end = (start..merges.len()).find(|at| evidence(at) != Evidence::Unknown);
    let untried: Vec<_> =
        merges[start..end.unwrap_or(merges.len())].iter().flatten().copied().collect();
    if untried.is_empty() {
        return Ok(Some(siblings[start + 1].1.clone()));
    }
    wanted.searches.push(untried);
    Ok(None)
}
