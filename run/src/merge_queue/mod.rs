//! The merge queue: what to merge, check and land next.
//!
//! Offers are merged into a [`Line`] on the run branch as they come, and several of its trees are
//! checked at once. The start of the line is accepted once a tree that has it passes, and what
//! waits for nobody then lands. [`next`] decides every step. The coordinator only carries the
//! actions out, and tells the state [what came of them](Fact).

mod batch;
mod blame;
mod checks;
mod landing;
mod objection;
mod per_task;
mod steering;
mod verdict;

use std::collections::HashMap;

use deepcode_config::plan::TaskName;
use deepcode_merge::Oid;

pub(crate) use self::batch::waiting;
use self::checks::{Adds, Candidate, Wanted};
pub use self::objection::{objection, protected};
pub use self::steering::steers_agents;
use crate::approval;
use crate::event::{Ending, Event, Hold, Millis, RunEvent, TaskEvent};
use crate::rejection::CheckFailure;
use crate::state::{Evidence, Fact, Line, Offer, RunState, Stacked, Task, TaskId};

/// One thing for the coordinator to do.
#[derive(Clone, Debug)]
pub enum Action {
    /// Append these events, before anything else changes the state.
    Record(Vec<Event>),
    /// Pass this to [`RunState::learn`].
    Learn(Fact),
    /// Take the turn on the target, replay the run branch onto what that has become, and record
    /// [`replayed`].
    CatchUp,
    /// Take the run branch apart, unless the user has edited it.
    Requeue,
    /// Extend this line with these offers.
    Merge(Line, Vec<Offer>),
    /// Find this commit's tree.
    ReadTree(Oid),
    /// List the paths that this saved commit changes.
    ListFiles(Oid),
    /// Run it, without waiting for it.
    Check(Check),
    /// Stop the check with this number.
    Cancel(u32),
    /// List what this task had not seen of the first commit. The second is its merge onto that.
    ListSiblings(TaskId, Oid, Oid),
    /// Merge only this work onto this commit.
    MergeAlone(Offer, Oid),
    /// Put in this task's transcript how its merge failed.
    Tell(TaskId, CheckFailure),
    /// Move the target from the first commit, or from nothing, to the second.
    Land(Option<Oid>, Oid),
    /// Merge this offer onto its task's own branch.
    Stack(Offer),
    /// Move that branch to the merge, and record that.
    Branch(Offer, Stacked),
    /// Put the run branch where the user can see it, and record [`held`].
    Hold(Hold),
    /// End the round, and give up the turn on the target.
    End,
}

impl Action {
    /// The events to append while the state is as it was when this was decided.
    pub fn take_events(&mut self) -> Vec<Event> {
        match self {
            Self::Record(events) => std::mem::take(events),
            Self::Check(Check { number, tree, tasks, .. }) => {
                vec![
                    RunEvent::CheckStarted { number: *number, tree: *tree, tasks: tasks.clone() }
                        .into(),
                ]
            }
            Self::Cancel(number) => vec![RunEvent::CheckCancelled { number: *number }.into()],
            _ => Vec::new(),
        }
    }
}

/// One run of the run's check.
#[derive(Clone, Debug)]
pub struct Check {
    pub number: u32,
    pub commit: Oid,
    pub tree: Oid,
    /// Whose work it judges. With none, it is the tree that work is merged onto.
    pub tasks: Vec<TaskName>,
}

/// An answer, or the actions that have to come first.
type Decision<T> = Result<T, Vec<Action>>;

/// What to do next. With nothing, the queue waits for a verdict, for an offer or for time to pass.
pub fn next(state: &RunState, now: Millis) -> Vec<Action> {
    let mut wanted = Wanted::default();
    let is_over = match &state.round.line {
        _ if state.settings.branches.pr_per_task => match per_task::round(state, &mut wanted) {
            Ok(()) => false,
            Err(actions) => return actions,
        },
        Some(line) => match round(state, line, &mut wanted) {
            Ok(()) => line.is_empty() && wanted.is_empty(),
            Err(actions) => return actions,
        },
        None if waiting(state).is_empty() => false,
        None => return vec![Action::Learn(Fact::Begun)],
    };
    // It goes alone: it may show that the check cannot pass, or which hosts that needs.
    if let Some(base) = untried_base(state).filter(|_| state.is_busy() || !wanted.is_empty()) {
        wanted = Wanted { needed: vec![base], ..Wanted::default() };
    }
    wanted.actions(state, now).into_iter().chain(is_over.then_some(Action::End)).collect()
}

/// The event for `hold`, unless an approval or the like has overtaken it since it was decided.
pub fn held(state: &RunState, hold: Hold) -> Vec<Event> {
    let stands = matches!(&next(state, state.changed_at)[..], [Action::Hold(now)] if *now == hold);
    Vec::from_iter(stands.then(|| RunEvent::Held { hold }.into()))
}

/// Whether work on the run branch is about to land, or to be held.
pub fn is_landing(state: &RunState) -> bool {
    state.round.line.is_some() && state.holds_work() && state.hold.is_none()
}

/// The commit of the run branch that new work starts from. A `task` that will be merged ahead of
/// held work starts without that.
pub fn start_point(state: &RunState, task: Option<&Task>) -> Oid {
    // Until the run branch has been put in order, a need of its may be behind that work.
    let lacks_need = |task: &Task| {
        let mut held = state.accepted().skip(approval::landable(state));
        !task.needs.is_empty() && held.any(|(other, _)| task.needs.contains(&other.id))
    };
    match task.filter(|task| approval::goes_ahead(state, task) && !lacks_need(task)) {
        Some(_) => landing::landable(state).map_or(state.onto, |(last, _)| last),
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

fn round(state: &RunState, line: &Line, wanted: &mut Wanted) -> Decision<()> {
    let round = &state.round;
    let target = round.target.as_ref().ok_or_else(|| vec![Action::CatchUp])?;
    let is_mixed = || (1..state.accepted.len()).contains(&approval::landable(state));
    let is_in_the_way = state.branch_outdated
        || approval::is_out_of_order(state)
        || (matches!(target, Err(Hold::Diverged { .. })) && is_mixed());
    if is_in_the_way && !round.requeued {
        return Err(vec![Action::Requeue]);
    }
    batch::trim(state, line)?;
    blame::settle(state, line, wanted)?;
    // Where work is accepted with no verdict, all that is waiting goes together.
    if state.is_red || state.settings.checks.check.is_none() {
        batch::extend(state, line)?;
    }
    verdict::judge(state, line, wanted)?;
    landing::land(state, target)?;
    batch::extend(state, line)?;
    match landing::hold(state, line, target, wanted)? {
        Some(hold) if state.hold.as_ref() != Some(&hold) => Err(vec![Action::Hold(hold)]),
        _ => Ok(()),
    }
}

fn untried_base(state: &RunState) -> Option<Candidate> {
    let (commit, tree) = state.untried_base?;
    let is_open = matches!(state.evidence(tree), Evidence::Unknown | Evidence::FailedOnce);
    is_open.then_some(Candidate { commit, tree, adds: Adds::Nothing })
}

fn candidate(state: &RunState, commit: Oid, adds: Adds) -> Decision<Candidate> {
    let tree = state.round.trees.get(&commit).ok_or_else(|| vec![Action::ReadTree(commit)])?;
    Ok(Candidate { commit, tree: *tree, adds })
}
