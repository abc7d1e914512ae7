//! Judging the line: how much of it is accepted, and where to look for what broke it.

use std::iter::repeat_n;

use super::batch::is_more_to_come;
use super::checks::{Adds, Candidate, Wanted};
use super::{Action, Decision, candidate};
use crate::event::{Event, RunEvent, TaskEvent};
use crate::rejection::{Gate, Rejection};
use crate::state::{Brief, Evidence, Fact, Line, Outcome, PassedOver, RunState, Task};

/// The most failures to wait for while the base is red, the two that show it to be included.
const MOST_RED_CHECKS: u32 = 4;

/// Accepts what has passed and sets aside what has failed. For the rest, it says what to check.
pub(super) fn judge(state: &RunState, line: &Line, wanted: &mut Wanted) -> Decision<()> {
    let last = line.entries.len();
    if last == 0 {
        return Ok(());
    } else if state.settings.checks.check.is_none() {
        return accept(state, line, last);
    }
    let at = |count| candidate(state, line.commit(count), Adds::Line(count));
    let trees = (0..=last).map(at).collect::<Decision<Vec<_>>>()?;
    let evidence: Vec<_> = trees.iter().map(|it| state.evidence(it.tree)).collect();
    let has_failed = |it: &Evidence| matches!(it, Evidence::FailedOnce | Evidence::Failed);
    let good = evidence.iter().rposition(|it| *it == Evidence::Passed);
    let start = good.unwrap_or(0);
    let bad = (start + 1..=last).find(|&at| has_failed(&evidence[at]));
    let last_failed = evidence.iter().rposition(has_failed);
    // Work that was in a tree that failed could be what makes the check flaky, and must pass twice.
    let is_doubted = |&count: &usize| {
        let entry = &line.entries[count - 1];
        entry.is_doubted
            || last_failed >= Some(count)
            || has_failed_before(state.task(entry.offer.task))
    };
    let mut passes =
        (0..=last).rev().flat_map(|at| repeat_n(at, state.passes(trees[at].tree) as usize));
    let passed_twice = passes.nth(1).unwrap_or(0);
    let first_in_doubt = (passed_twice + 1..=start).find(is_doubted);
    let sure =
        (1..first_in_doubt.unwrap_or(start + 1)).rfind(|&at| evidence[at] == Evidence::Passed);
    if let Some(count) = sure {
        return accept(state, line, count);
    }
    match (good, bad) {
        (None, _) if state.is_red || evidence[0] == Evidence::Failed => {
            return judge_on_red(state, line, &trees, wanted);
        }
        (None, _) if evidence[0] == Evidence::FailedOnce => wanted.needed.push(trees[0]),
        (Some(good), Some(bad)) if bad == good + 1 => return set_aside(line, good),
        (_, Some(bad)) => {
            // Nobody is blamed before the tree beneath them has passed.
            wanted.needed.extend(good.is_none().then_some(trees[0]));
            wanted.searches.push(trees[start + 1..bad].to_vec());
        }
        (_, None) => {
            // A pass of a later tree would do as well, but a repair should not wait for that.
            let mut aside = line.passed_over.iter().map(|it| state.task(it.offer.task));
            let is_awaited =
                state.capacity.jobs > 1 && aside.any(|it| it.may_repair(&state.settings));
            wanted
                .needed
                .extend((start > 0 && (start == last || is_awaited)).then_some(trees[start]));
            wanted.ahead = trees[start + 1..].to_vec();
            wanted.last_in_doubt = (start + 1..=last).rfind(is_doubted).map(|at| at - start - 1);
            wanted.is_more_to_come = is_more_to_come(state, line);
        }
    }
    Ok(())
}

/// With no tree that passes, nobody can be blamed, and work gathers on the run branch. Only the whole
/// is checked, and once more where a fix is most likely to be: in work that others need, or else
/// before the last change.
fn judge_on_red(
    state: &RunState,
    line: &Line,
    trees: &[Candidate],
    wanted: &mut Wanted,
) -> Decision<()> {
    let (last, left) = (line.entries.len(), MOST_RED_CHECKS.saturating_sub(state.failed_checks));
    let is_untried = |it: &&Candidate| state.evidence(it.tree) == Evidence::Unknown;
    let is_running = |it: &&Candidate| state.checking.iter().any(|check| check.tree == it.tree);
    let mut tasks = line.entries.iter().map(|entry| state.task(entry.offer.task));
    let tries = match is_more_to_come(state, line) {
        true => usize::from(left > 1 && tasks.any(|task| !task.queueing.dependents.is_empty())),
        false => 1 + usize::from(left > 0),
    };
    match trees.iter().find(is_running).or(trees.iter().rev().take(tries).find(is_untried)) {
        Some(&next) => wanted.needed.push(next),
        None => accept(state, line, last)?,
    }
    Ok(())
}

fn has_failed_before(task: &Task) -> bool {
    let Brief::Repair(Rejection::Check { failure, .. }) = &task.thread.brief else { return false };
    failure.gate == Gate::RunCheck && !task.landing.undoing
}

/// Puts the first `count` entries on the run branch.
fn accept(state: &RunState, line: &Line, count: usize) -> Decision<()> {
    let accepted = line.entries[..count].iter().map(|it| (state.task(it.offer.task), &it.merge));
    let disclosed =
        accepted.clone().filter(|(task, merge)| task.landing.resolved != merge.resolved);
    let mut events: Vec<Event> = disclosed
        .map(|(task, merge)| task.event(TaskEvent::Resolved { files: merge.resolved.clone() }))
        .collect();
    let commits = accepted.map(|(task, merge)| (task.name().clone(), merge.commit)).collect();
    events.push(RunEvent::Gathered { onto: state.onto, tip: line.commit(count), commits }.into());
    Err(vec![Action::Record(events), Action::Learn(Fact::Merged(line.beyond(count)))])
}

/// Takes out the entry after the first `good`, whose tree is the first to have failed.
fn set_aside(line: &Line, good: usize) -> Decision<()> {
    let mut rest = line.up_to(good);
    rest.entries.iter_mut().for_each(|entry| entry.is_doubted = true);
    let outcome = Outcome::Suspect { good: line.commit(good), bad: line.commit(good + 1) };
    rest.passed_over.push(PassedOver { after: good, offer: line.entries[good].offer, outcome });
    Err(vec![Action::Learn(Fact::Merged(rest))])
}
