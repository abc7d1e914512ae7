//! The merge queue's decisions: what goes into a batch, what to check next, and whom to blame.
//! Plain functions of the state.

use crate::review::Unapproved;
use crate::state::{RunState, Task};

/// What is known of the run's check on one tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    Unknown,
    Passed,
    /// Nobody is blamed for this until it has come back.
    FailedOnce,
    Failed,
}

/// The next step for a line of merges. Tree 0 is the run branch, and tree `n` has `n` changes on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Judgement {
    Check(usize),
    /// This tree passed, so its changes are accepted. If there is a next one, that one broke it.
    Accept(usize),
    /// The run branch fails already and none of these fixes it. They gather there, unblamed.
    Gather,
}

/// Checks the whole line first, and bisects only if that fails.
pub(crate) fn judge(trees: &[Evidence]) -> Judgement {
    let last = trees.len() - 1;
    match trees[last] {
        Evidence::Unknown => return Judgement::Check(last),
        Evidence::Passed => return Judgement::Accept(last),
        Evidence::FailedOnce | Evidence::Failed => {}
    }
    let Some(good) = trees.iter().rposition(|&tree| tree == Evidence::Passed) else {
        // With no good tree there is nothing to bisect from, but one change may fix what the next breaks.
        return match (trees[0], trees.iter().rposition(|&tree| tree == Evidence::Unknown)) {
            (Evidence::Unknown | Evidence::FailedOnce, _) => Judgement::Check(0),
            (_, Some(untried)) => Judgement::Check(untried),
            (_, None) => Judgement::Gather,
        };
    };
    let bad = (good + 1..=last).find(|&at| trees[at] != Evidence::Unknown).unwrap_or(last);
    match trees[bad] {
        _ if bad > good + 1 => Judgement::Check(good.midpoint(bad)),
        Evidence::FailedOnce => Judgement::Check(bad),
        _ => Judgement::Accept(good),
    }
}

/// The offers to merge now, in order.
///
/// Repairs of conflicts go first, and a change to a file that is being repaired waits for that
/// repair. Otherwise a busy file could use up a task's repairs through no fault of its own.
///
/// Work that is free to land goes before all that waits for approval, and is checked without it.
pub(crate) fn batch(state: &RunState) -> impl Iterator<Item = &Task> {
    let unapproved = Unapproved::of(state);
    let mut offers: Vec<_> = state.offered().collect();
    if offers.iter().any(|task| !unapproved.has(task)) {
        offers.retain(|task| !unapproved.has(task));
    }
    let is_repair = |task: &Task| !task.undoing && !task.repairing().is_empty();
    let must_wait = |task: &Task| {
        let mut repairing = state.running().flat_map(Task::repairing);
        let files = task.work.as_ref().map_or(&[][..], |work| &work.saved.files);
        !task.undoing && repairing.any(|conflict| files.binary_search(&conflict.path).is_ok())
    };
    let (repairs, rest): (Vec<_>, Vec<_>) = offers.into_iter().partition(|task| is_repair(task));
    repairs.into_iter().chain(rest.into_iter().filter(move |task| !must_wait(task)))
}
