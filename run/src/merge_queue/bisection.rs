//! Finding, in few checks, how much of a line of merges is good.

use crate::state::Evidence;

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
