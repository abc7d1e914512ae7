//! Judging a line of merges: which are accepted, and which one is to blame.

use deepcode_merge::Oid;

use super::bisection::{Judgement, judge};
use super::{Action, Decision, check, tree};
use crate::approval::withdraw;
use crate::event::{Event, RunEvent, TaskEvent};
use crate::rejection::{CheckFailure, Gate, Rejection};
use crate::state::{Brief, Evidence, Fact, Line, Offer, Phase, RunState, Task};

/// Decides about every offer of `line`, and leaves an empty line in its place.
pub(super) fn settle(state: &RunState, line: &Line) -> Decision<()> {
    let record =
        |events, rest| Err(vec![Action::Record(events), Action::Learn(Fact::Merged(rest))]);
    // These need no verdict, so their repairs can start while the check runs.
    let certain = line.passed_over.iter().take_while(|(after, ..)| *after == 0).count();
    if certain > 0 {
        let mut rest = line.clone();
        return record(pass_over(state, rest.passed_over.drain(..certain).collect()), rest);
    } else if line.merged.is_empty() {
        return Ok(());
    }
    let trees =
        line.commits.iter().map(|&commit| tree(state, commit)).collect::<Decision<Vec<_>>>()?;
    let tasks = |count: usize| line.merged[..count].iter().map(|offer| state.task(offer.task));
    let accepted = match judge(&Vec::from_iter(trees.iter().map(|&tree| state.evidence(tree)))) {
        Judgement::Check(at) => return Err(check(line.commits[at], tasks(at))),
        // Some of this work has been seen to fail, in this line or before its repair.
        Judgement::Accept(count @ 1..)
            if state.has_passed_only_once(trees[count])
                && (count < line.merged.len() || tasks(count).any(has_failed_before)) =>
        {
            return Err(check(line.commits[count], tasks(count)));
        }
        Judgement::Accept(count) => count,
        Judgement::Gather => line.merged.len(),
    };
    // If the user stopped a task meanwhile, the others are merged afresh in the next round.
    if !line.merged[..accepted].iter().all(|offer| stands(state, offer)) {
        return record(Vec::new(), Line::default());
    }
    let mut passed_over = line.passed_over.clone();
    passed_over.retain(|(after, ..)| *after <= accepted);
    if let Some(offer) = line.merged.get(accepted).filter(|offer| stands(state, offer))
        && let Some(failure) = state.failure_on(trees[accepted + 1])
    {
        let fault = blame(state, state.task(offer.task), line.commits[accepted], failure)?;
        passed_over.push((accepted, *offer, TaskEvent::Refused { fault }));
    }
    let commits = tasks(accepted).map(|task| task.name().clone()).zip(line.commits[1..].to_vec());
    let (onto, tip) = (state.onto, line.commits[accepted]);
    let gathered =
        (accepted > 0).then(|| RunEvent::Gathered { onto, tip, commits: commits.collect() }.into());
    record(gathered.into_iter().chain(pass_over(state, passed_over)).collect(), Line::default())
}

fn has_failed_before(task: &Task) -> bool {
    let Brief::Repair(Rejection::Check { failure, .. }) = &task.thread.brief else { return false };
    failure.gate == Gate::RunCheck && !task.landing.undoing
}

fn stands(state: &RunState, offer: &Offer) -> bool {
    let task = state.task(offer.task);
    task.phase == Phase::Offered && task.queueing.ticket == offer.ticket
}

/// The events for offers that are not accepted, each with how many commits came before it.
fn pass_over(state: &RunState, offers: Vec<(usize, Offer, TaskEvent)>) -> Vec<Event> {
    let mut events = Vec::new();
    for (after, offer, event) in offers.into_iter().filter(|(_, offer, _)| stands(state, offer)) {
        let task = state.task(offer.task);
        let is_on_unlanded = (after > 0 || state.holds_work()) && !task.landing.undoing;
        let (withdrawn, is_duplicate) = match &event {
            TaskEvent::Refused { fault } => (withdraw(state, task, fault), false),
            event => (None, is_on_unlanded && matches!(event, TaskEvent::Ended { .. })),
        };
        events.push(task.event(withdrawn.unwrap_or(event)));
        events.extend(is_duplicate.then(|| task.event(TaskEvent::Duplicated)));
    }
    events
}

/// Why a task is refused whose merge onto `good` had this `failure`.
fn blame(state: &RunState, task: &Task, good: Oid, failure: &CheckFailure) -> Decision<Rejection> {
    let siblings = state.round.siblings.get(&task.id);
    let siblings = siblings.ok_or_else(|| vec![Action::Blame(task.id, good, failure.clone())])?;
    let fault = |clash| Rejection::Check { failure: failure.clone(), clash };
    let passes_on = |at: usize| {
        let merged = state.round.merged_alone.get(&(task.id, siblings[at].0));
        let merged = merged.ok_or_else(|| vec![Action::MergeAlone(task.id, siblings[at].0)])?;
        let Some(commit) = *merged else { return Ok(false) };
        match state.evidence(tree(state, commit)?) {
            Evidence::Unknown => Err(check(commit, [task])),
            evidence => Ok(evidence == Evidence::Passed),
        }
    };
    // Finding the sibling that it fails with takes more checks, which only a repair is worth.
    let will_repair =
        task.has_repairs_left(&state.settings) && withdraw(state, task, &fault(None)).is_none();
    if !will_repair || siblings.len() < 2 || !passes_on(0)? {
        return Ok(fault(None));
    }
    let (mut first, mut last) = (1, siblings.len() - 1);
    while first < last {
        let middle = first.midpoint(last);
        if passes_on(middle)? { first = middle + 1 } else { last = middle }
    }
    Ok(fault(siblings[first].1.clone()))
}
