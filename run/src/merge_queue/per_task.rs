//! The queue of a run with `pr_per_task`. Each offer is merged onto a branch of its own, which has
//! only the base and the task's needs, and is checked there.

use super::checks::{Adds, Candidate, Wanted};
use super::{Action, Decision};
use crate::approval::needs_approval;
use crate::event::{Ending, Hold, TaskEvent};
use crate::state::{Evidence, Fact, Offer, RunState, Stacked, Task};

/// More than can be checked at once.
const LOOKAHEAD: usize = 64;

pub(super) fn round(state: &RunState, wanted: &mut Wanted) -> Decision<()> {
    state.offered().take(LOOKAHEAD).try_for_each(|task| judge(state, task, wanted))
}

fn judge(state: &RunState, task: &Task, wanted: &mut Wanted) -> Decision<()> {
    let offer = Offer::of(task);
    let stacked = state.round.stacked.get(&offer).ok_or_else(|| vec![Action::Stack(offer)])?;
    let Stacked { from, beneath, merge, on } = stacked;
    let end = |event| {
        Err(vec![
            Action::Record(vec![task.event(event)]),
            Action::Learn(Fact::Stacked(offer, None)),
        ])
    };
    let hold = |hold| end(TaskEvent::Ended { ending: Ending::Held { hold } });
    let failure = match (state.evidence(merge.tree), state.failure_on(merge.tree)) {
        (Evidence::Passed, _) if needs_approval(state, task) => return hold(Hold::Review),
        (Evidence::Passed, _) => return Err(vec![Action::Branch(offer, stacked.clone())]),
        (Evidence::Failed, Some(failure)) => failure.clone(),
        _ => {
            let adds = Adds::Task(task.id);
            wanted.needed.push(Candidate { commit: merge.commit, tree: merge.tree, adds });
            return Ok(());
        }
    };
    // Anything else beneath it has passed, or is the merge of its needs, which it has to make work.
    let is_on_base = from.is_none() && on.is_none();
    match state.evidence(*beneath) {
        Evidence::Failed if is_on_base => hold(Hold::Red { failure }),
        Evidence::Unknown | Evidence::FailedOnce if is_on_base => {
            wanted.needed.push(Candidate {
                commit: state.spec.base,
                tree: *beneath,
                adds: Adds::Nothing,
            });
            Ok(())
        }
        _ => end(TaskEvent::Refused { fault: failure.into() }),
    }
}
