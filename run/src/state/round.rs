//! What the coordinator has learned from git in the current round of the merge queue.
//!
//! None of it is stored: a round that is cut short is begun again.

use std::collections::HashMap;

use deepcode_config::plan::TaskName;
use deepcode_merge::Oid;

use super::{RunState, TaskId};
use crate::event::{Hold, TaskEvent};

/// What came of an [action](crate::merge_queue::Action).
#[derive(Clone, Debug)]
pub enum Fact {
    /// A round begins, and all earlier facts are void.
    Begun,
    /// The run branch is built on this commit of the target, or on `None` if that is yet to be
    /// created. Otherwise this is why it cannot be.
    CaughtUp(Result<Option<Oid>, Hold>),
    /// The run branch was taken apart, unless the user has edited it.
    Requeued,
    /// These offers are merged, and wait for a verdict.
    Merged(Line),
    /// A commit, and its tree.
    Tree(Oid, Oid),
    /// The commit that a task's work was made on, and those that it has not seen, with their tasks.
    Siblings(TaskId, Vec<(Oid, Option<TaskName>)>),
    /// A task, one of those commits, and its work merged onto that unless it conflicts.
    MergedAlone(TaskId, Oid, Option<Oid>),
    /// The target moved before we could move it.
    Raced,
    /// Something keeps us from moving the target.
    Blocked(String),
}

/// A task's place in the merge queue. It is void once the task has left that place.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// Whose it is.
    pub task: TaskId,
    pub(crate) ticket: u64,
}

/// Offers merged one after another. No ref has moved.
#[derive(Clone, Debug, Default)]
pub struct Line {
    /// The run branch, then one commit for each of `merged`.
    pub(crate) commits: Vec<Oid>,
    pub(crate) merged: Vec<Offer>,
    /// Offers that added no commit, each with how many commits came before it. What became of
    /// one holds only if all of those are accepted.
    pub(crate) passed_over: Vec<(usize, Offer, TaskEvent)>,
}

impl Line {
    /// Merges `offers` in turn. `merge` is given the commit so far, and gives the next one or what
    /// becomes of the task instead.
    pub fn build<E>(
        mut head: Oid,
        offers: &[Offer],
        mut merge: impl FnMut(TaskId, Oid) -> Result<Result<Oid, TaskEvent>, E>,
    ) -> Result<Self, E> {
        let mut line = Self { commits: vec![head], ..Self::default() };
        for &offer in offers {
            match merge(offer.task, head)? {
                Ok(commit) => {
                    head = commit;
                    line.commits.push(commit);
                    line.merged.push(offer);
                }
                Err(instead) => line.passed_over.push((line.merged.len(), offer, instead)),
            }
        }
        Ok(line)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Round {
    pub target: Option<Result<Option<Oid>, Hold>>,
    pub requeued: bool,
    pub line: Option<Line>,
    pub trees: HashMap<Oid, Oid>,
    pub siblings: HashMap<TaskId, Vec<(Oid, Option<TaskName>)>>,
    pub merged_alone: HashMap<(TaskId, Oid), Option<Oid>>,
    pub races: usize,
    pub obstacle: Option<String>,
}

impl RunState {
    /// Takes in what came of an action of the merge queue.
    pub fn learn(&mut self, fact: Fact) {
        let round = &mut self.round;
        match fact {
            Fact::Begun => *round = Round::default(),
            Fact::CaughtUp(target) => round.target = Some(target),
            Fact::Requeued => (round.requeued, round.target) = (true, None),
            Fact::Merged(line) => round.line = Some(line),
            Fact::Tree(commit, tree) => _ = round.trees.insert(commit, tree),
            Fact::Siblings(task, commits) => _ = round.siblings.insert(task, commits),
            Fact::MergedAlone(task, onto, commit) => {
                _ = round.merged_alone.insert((task, onto), commit)
            }
            Fact::Raced => (round.races, round.target) = (round.races + 1, None),
            Fact::Blocked(cause) => round.obstacle = Some(cause),
        }
    }
}
