//! The merge queue: what to merge, check and land next.
//!
//! It works in rounds. A round catches up with the target, merges the offers that are waiting,
//! accepts as many as pass the check, and lands what waits for nobody. [`next`] decides every step.
//! The coordinator only carries the actions out, and tells the state [what came of them](Fact).

mod batch;
pub(crate) mod bisection;
mod steering;
mod verdict;

use std::collections::HashMap;

use deepcode_config::plan::TaskName;
use deepcode_merge::Oid;

use self::batch::batch;
pub use self::batch::{objection, protected};
use crate::approval;
use crate::event::{Ending, Event, Hold, RunEvent, TaskEvent};
use crate::rejection::{CheckFailure, Rejection};
use crate::state::{Evidence, Fact, Offer, RunState, Task, TaskId};

/// The most changes to check at once. It bounds the merges that a failure makes us do again.
const LARGEST_BATCH: usize = 64;
/// How often the target may move under us before we leave it to the user.
const RACES: usize = 3;

/// One thing for the coordinator to do.
#[derive(Clone, Debug)]
pub enum Action {
    /// Append these events, before anything else changes the state.
    Record(Vec<Event>),
    /// Pass this to [`RunState::learn`].
    Learn(Fact),
    /// Replay the run branch onto what the target has become, and record [`replayed`].
    CatchUp,
    /// Take the run branch apart, unless the user has edited it.
    Requeue,
    /// Merge these offers onto this commit, one after another.
    Merge(Oid, Vec<Offer>),
    /// Find this commit's tree.
    ReadTree(Oid),
    /// Run the check on this commit, which adds the work of these tasks.
    Check(Oid, Vec<TaskName>),
    /// Tell this task how its merge onto this commit failed, and list what it had not seen of that.
    Blame(TaskId, Oid, CheckFailure),
    /// Merge only this task's work onto this commit.
    MergeAlone(TaskId, Oid),
    /// Move the target from the first commit, or from nothing, to the second.
    Land(Option<Oid>, Oid),
    /// Put the run branch where the user can see it, and record [`held`].
    Hold(Hold),
}

/// An answer, or the actions that have to come first.
type Decision<T> = Result<T, Vec<Action>>;

/// What to do next in the current round. With nothing, the round is over.
pub fn next(state: &RunState) -> Vec<Action> {
    let is_news = |hold: &Hold| state.hold.as_ref() != Some(hold) && state.holds_work();
    round(state).map_or_else(
        |actions| actions,
        |hold| Vec::from_iter(hold.filter(is_news).map(Action::Hold)),
    )
}

/// The event for `hold`, unless an approval or the like has overtaken it since it was decided.
pub fn held(state: &RunState, hold: Hold) -> Vec<Event> {
    let stands = matches!(&next(state)[..], [Action::Hold(now)] if *now == hold);
    Vec::from_iter(stands.then(|| RunEvent::Held { hold }.into()))
}

/// Whether a round would have anything to merge.
pub fn has_offers(state: &RunState) -> bool {
    batch(state).next().is_some()
}

/// The commit of the run branch that new work starts from. A `task` that will be merged ahead of
/// held work starts without that.
pub fn start_point(state: &RunState, task: Option<&Task>) -> Oid {
    match task.filter(|task| approval::goes_ahead(state, task)) {
        Some(_) => landable(state).map_or(state.onto, |(last, _)| last),
        None => state.tip,
    }
}

/// The events for a run branch that is now `tip`, on `onto`. `rewritten` has each old commit with
/// its new one, or with `None` if it had nothing left to add.
pub fn replayed(
    state: &RunState,
    onto: Oid,
    tip: Oid,
    rewritten: Vec<(Oid, Option<Oid>)>,
) -> Vec<Event> {
    let rewritten: HashMap<_, _> = rewritten.into_iter().collect();
    let changed = || state.accepted().filter_map(|(task, old)| Some((task, *rewritten.get(&old)?)));
    let commits = changed().filter_map(|(task, new)| Some((task.name().clone(), new?))).collect();
    let mut emptied: Vec<_> = changed().filter(|(_, new)| new.is_none()).collect();
    // The user's own commits on the run branch land only along with a task.
    if emptied.len() == state.accepted.len() && tip != onto {
        emptied.clear();
    }
    let unchanged =
        emptied.iter().map(|(task, _)| task.event(TaskEvent::Ended { ending: Ending::Unchanged }));
    [RunEvent::Gathered { onto, tip, commits }.into()].into_iter().chain(unchanged).collect()
}

/// How the round ends: with what holds the rest of the run branch, if anything does.
fn round(state: &RunState) -> Decision<Option<Hold>> {
    let round = &state.round;
    let kept_moving = (round.races >= RACES)
        .then(|| format!("{} kept moving while the work was checked", state.spec.target));
    if let Some(cause) = round.obstacle.clone().or(kept_moving) {
        return Ok(Some(Hold::Blocked { cause }));
    }
    let target = round.target.as_ref().ok_or_else(|| vec![Action::CatchUp])?;
    let Some(line) = &round.line else {
        let is_mixed = || (1..state.accepted.len()).contains(&approval::landable(state));
        let is_in_the_way = state.branch_outdated
            || approval::is_out_of_order(state)
            || (matches!(target, Err(Hold::Diverged { .. })) && is_mixed());
        if is_in_the_way && !round.requeued {
            return Err(vec![Action::Requeue]);
        }
        let offer = |task: &Task| Offer { task: task.id, ticket: task.queueing.ticket };
        let offers = batch(state).take(LARGEST_BATCH).map(offer).collect();
        return Err(vec![Action::Merge(state.tip, offers)]);
    };
    verdict::settle(state, line)?;
    match target {
        Ok(from) => land(state, *from),
        Err(hold) => Ok(Some(hold.clone())),
    }
}

/// Lands the start of the run branch, as far as it waits for nobody, and says what holds the rest.
fn land(state: &RunState, from: Option<Oid>) -> Decision<Option<Hold>> {
    if let Some((last, tasks)) = landable(state) {
        let Some(failure) = confirmed_failure(state, last, &tasks)? else {
            return Err(vec![Action::Land(from, last)]);
        };
        let fault = Rejection::from(failure.clone());
        let withdraw = |task: &&Task| Some(task.event(approval::withdraw(state, task, &fault)?));
        let withdrawn: Vec<_> = tasks.iter().filter_map(withdraw).collect();
        return if withdrawn.is_empty() {
            Ok(Some(Hold::Red { failure }))
        } else {
            Err(vec![Action::Record(withdrawn)])
        };
    }
    let held: Vec<_> = state.accepted().map(|(task, _)| task).collect();
    if held.is_empty() {
        return Ok(None);
    }
    let failure = confirmed_failure(state, state.tip, &held)?;
    Ok(Some(failure.map_or(Hold::Review, |failure| Hold::Red { failure })))
}

/// The last commit of the run branch that is free to land, and the tasks up to there.
fn landable(state: &RunState) -> Option<(Oid, Vec<&Task>)> {
    let (tasks, commits): (Vec<_>, Vec<_>) =
        state.accepted().take(approval::landable(state)).unzip();
    let last = *commits.last()?;
    Some((if tasks.len() == state.accepted.len() { state.tip } else { last }, tasks))
}

/// How the check fails on a commit of the run branch that has the work of `tasks`, if it does.
fn confirmed_failure(
    state: &RunState,
    commit: Oid,
    tasks: &[&Task],
) -> Decision<Option<CheckFailure>> {
    if commit == state.onto {
        return Ok(None);
    }
    let tree = tree(state, commit)?;
    match (state.evidence(tree), &state.red_base) {
        (Evidence::Unknown, _) | (Evidence::FailedOnce, None) => {
            Err(check(commit, tasks.iter().copied()))
        }
        _ => Ok(state.failure_on(tree).cloned()),
    }
}

fn tree(state: &RunState, commit: Oid) -> Decision<Oid> {
    state.round.trees.get(&commit).copied().ok_or_else(|| vec![Action::ReadTree(commit)])
}

fn check<'a>(commit: Oid, tasks: impl IntoIterator<Item = &'a Task>) -> Vec<Action> {
    vec![Action::Check(commit, tasks.into_iter().map(|task| task.name().clone()).collect())]
}
