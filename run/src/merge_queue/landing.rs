//! Moving the target along the run branch, and saying what holds the rest of that.

use deepcode_merge::Oid;

use super::batch::is_more_to_come;
use super::checks::{Adds, Wanted};
use super::{Action, Decision, candidate};
use crate::approval;
use crate::event::Hold;
use crate::rejection::Rejection;
use crate::state::{Evidence, Line, RunState, Task};

/// How often the target may move under us before we leave it to the user.
const RACES: usize = 3;

type Target = Result<Option<Oid>, Hold>;

/// Where the target is, or what keeps it there whatever the check says.
fn movable(state: &RunState, target: &Target) -> Target {
    let kept_moving = (state.round.races >= RACES)
        .then(|| format!("{} kept moving while the work was checked", state.spec.destination()));
    state
        .round
        .obstacle
        .clone()
        .or(kept_moving)
        .map_or(target.clone(), |cause| Err(Hold::Blocked { cause }))
}

/// The last commit of the run branch that is free to land, and the tasks up to there.
pub(super) fn landable(state: &RunState) -> Option<(Oid, Vec<&Task>)> {
    let (tasks, commits): (Vec<_>, Vec<_>) =
        state.accepted().take(approval::landable(state)).unzip();
    let last = *commits.last()?;
    Some((if tasks.len() == state.accepted.len() { state.tip } else { last }, tasks))
}

/// Lands the start of the run branch, if it has passed and waits for nobody.
pub(super) fn land(state: &RunState, target: &Target) -> Decision<()> {
    let (Ok(from), Some((last, _))) = (movable(state, target), landable(state)) else {
        return Ok(());
    };
    let tree = candidate(state, last, Adds::Nothing)?.tree;
    match last == state.onto || state.evidence(tree) == Evidence::Passed {
        true => Err(vec![Action::Land(from, last)]),
        false => Ok(()),
    }
}

/// Why work stays on the run branch. `None` if none does, or if a verdict has yet to say.
pub(super) fn hold(
    state: &RunState,
    line: &Line,
    target: &Target,
    wanted: &mut Wanted,
) -> Decision<Option<Hold>> {
    if !state.holds_work() {
        return Ok(None);
    } else if let Err(hold) = movable(state, target) {
        return Ok(Some(hold));
    }
    let (commit, free) = landable(state).unwrap_or((state.tip, Vec::new()));
    let count = if free.is_empty() { state.accepted.len() } else { free.len() };
    let branch = candidate(state, commit, Adds::Branch(count))?;
    let base_failure = state.red_base.as_ref().filter(|_| state.is_red);
    let failure = match (state.evidence(branch.tree), base_failure) {
        _ if commit == state.onto => return Ok(Some(Hold::Review)),
        (Evidence::Passed, _) => return Ok(Some(Hold::Review)),
        (Evidence::Unknown, Some(failure)) if is_more_to_come(state, line) => {
            return Ok(Some(Hold::Red { failure: failure.clone() }));
        }
        (Evidence::Failed, _) => state.failure_on(branch.tree),
        (Evidence::FailedOnce, _) if state.is_red || state.red_base.is_some() => {
            state.failure_on(branch.tree)
        }
        (Evidence::Unknown | Evidence::FailedOnce, _) => None,
    };
    let Some(failure) = failure.cloned() else {
        // A check of the line has this work too.
        wanted.needed.extend((line.entries.is_empty() || commit != state.tip).then_some(branch));
        return Ok(None);
    };
    let fault = Rejection::from(failure.clone());
    let withdraw = |task: &&Task| Some(task.event(approval::withdraw(state, task, &fault)?));
    let withdrawn: Vec<_> = free.iter().filter_map(withdraw).collect();
    if withdrawn.is_empty() {
        Ok(Some(Hold::Red { failure }))
    } else {
        Err(vec![Action::Record(withdrawn)])
    }
}
