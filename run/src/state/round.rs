//! What the coordinator has learned in the current round of the merge queue. A round lasts for as
//! long as any work waits for a verdict.
//!
//! None of it is stored: a round that is cut short is begun again.

use std::collections::{BTreeSet, HashMap};

use deepcode_config::plan::TaskName;
use deepcode_merge::{Oid, RepoPath};
use serde::{Deserialize, Serialize};

use super::{Line, Merge, Offer, RunState, TaskId};
use crate::event::{Hold, Millis};

/// What came of an [action](crate::merge_queue::Action).
#[derive(Clone, Debug)]
pub enum Fact {
    /// A round begins. One that is under way looks at the target afresh.
    Begun,
    /// The round is over, and what it had learned is void.
    Ended,
    /// Time has passed, in which the user may have moved the target or cleared the way.
    Waited,
    /// Another run waits for its turn on the target.
    Awaited,
    /// The check has not been seen to pass on this commit, which work starts from, or on its tree.
    UntriedBase(Oid, Oid),
    Capacity(Capacity),
    /// The run branch is built on this commit of the target, or on `None` if that is yet to be
    /// created. Otherwise this is why it cannot be.
    CaughtUp(Result<Option<Oid>, Hold>),
    /// The run branch was taken apart, unless the user has edited it.
    Requeued,
    /// This is the line now.
    Merged(Line),
    /// A commit, and its tree.
    Tree(Oid, Oid),
    /// A saved commit, and every path that it changes.
    Files(Oid, BTreeSet<RepoPath>),
    /// A merge that failed, and the commits beneath it: the one that its work was made on, and
    /// those that it has not seen, with their tasks.
    Siblings(Oid, Vec<(Oid, Option<TaskName>)>),
    /// An offer, one of those commits, and its work merged onto that unless it conflicts.
    MergedAlone(Offer, Oid, Option<Oid>),
    /// An offer's work on its own branch, or `None` once that is of no more use.
    Stacked(Offer, Option<Stacked>),
    /// The target has come to this commit.
    Landed(Oid),
    /// The target moved before we could move it.
    Raced,
    /// Something keeps us from moving the target.
    Blocked(String),
}

/// With `pr_per_task`, an offer that has been merged onto its own branch. No ref has moved.
#[derive(Clone, Debug)]
pub struct Stacked {
    /// Where the branch is, if it exists.
    pub from: Option<Oid>,
    /// The tree beneath the work.
    pub beneath: Oid,
    pub merge: Merge,
    /// The task whose branch that builds on.
    pub on: Option<TaskName>,
}

/// What the machine can do with the run's check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// How many may run at once.
    pub jobs: usize,
    /// How long one takes, or 0 if that is not known.
    pub duration: Millis,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { jobs: 1, duration: 0 }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Round {
    /// `None` between rounds.
    pub line: Option<Line>,
    pub target: Option<Result<Option<Oid>, Hold>>,
    /// Whether `target` was looked at since the last merge or wait.
    pub is_caught_up: bool,
    pub is_awaited: bool,
    pub requeued: bool,
    /// Offers that are merged again keep their order, so that checks of their trees still count.
    pub order: HashMap<Offer, usize>,
    pub trees: HashMap<Oid, Oid>,
    pub files: HashMap<Oid, BTreeSet<RepoPath>>,
    pub siblings: HashMap<Oid, Vec<(Oid, Option<TaskName>)>>,
    pub merged_alone: HashMap<(Offer, Oid), Option<Oid>>,
    pub stacked: HashMap<Offer, Stacked>,
    pub races: usize,
    pub obstacle: Option<String>,
    /// Whether a check has failed, which makes more failures likely.
    pub has_failure: bool,
}

impl RunState {
    /// Takes in what came of an action of the merge queue.
    pub fn learn(&mut self, fact: Fact) {
        let round = &mut self.round;
        match fact {
            Fact::Begun => {
                round.line.get_or_insert(Line::on(self.tip));
                (round.target, round.obstacle, round.requeued) = (None, None, false);
                round.races = 0;
            }
            Fact::Ended => *round = Round::default(),
            Fact::Waited => (round.is_caught_up, round.obstacle) = (false, None),
            Fact::Awaited => round.is_awaited = !round.order.is_empty(),
            Fact::UntriedBase(commit, tree) => self.untried_base = Some((commit, tree)),
            Fact::Capacity(capacity) => self.capacity = capacity,
            Fact::CaughtUp(target) => (round.target, round.is_caught_up) = (Some(target), true),
            Fact::Requeued => (round.requeued, round.target) = (true, None),
            Fact::Merged(line) => {
                for entry in &line.entries {
                    let next = round.order.len();
                    round.order.entry(entry.offer).or_insert(next);
                    round.trees.insert(entry.merge.commit, entry.merge.tree);
                }
                if round.line.as_ref().is_some_and(|old| old.entries.len() < line.entries.len()) {
                    (round.is_caught_up, round.requeued) = (false, false);
                }
                round.line = Some(line);
            }
            Fact::Tree(commit, tree) => _ = round.trees.insert(commit, tree),
            Fact::Files(change, files) => _ = round.files.insert(change, files),
            Fact::Siblings(bad, commits) => _ = round.siblings.insert(bad, commits),
            Fact::MergedAlone(offer, onto, commit) => {
                _ = round.merged_alone.insert((offer, onto), commit)
            }
            Fact::Stacked(offer, Some(stacked)) => _ = round.stacked.insert(offer, stacked),
            Fact::Stacked(offer, None) => _ = round.stacked.remove(&offer),
            Fact::Landed(tip) => {
                (round.target, round.is_caught_up, round.races) = (Some(Ok(Some(tip))), true, 0);
            }
            Fact::Raced => (round.races, round.target) = (round.races + 1, None),
            Fact::Blocked(cause) => round.obstacle = Some(cause),
        }
    }

    /// Whether the task's saved work changes `path`, or may. The log lists only its first paths.
    pub(crate) fn may_change(&self, task: TaskId, path: &RepoPath) -> bool {
        let Some(work) = &self.task(task).thread.work else { return false };
        match self.round.files.get(&work.saved.commit) {
            Some(files) => files.contains(path),
            None => work.saved.is_cut() || work.saved.files.contains(path),
        }
    }
}
