//! The line: offers merged one after another onto the run branch, while they wait for a verdict.
//! No ref names these merges.

use deepcode_merge::Oid;

use super::{Phase, Progress, RunState, Task, TaskId};
use crate::event::{Resolution, TaskEvent};

/// One piece of finished work, or one undo. It is void once its task has moved on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Offer {
    /// Whose it is.
    pub task: TaskId,
    session: u32,
    undoing: bool,
}

impl Offer {
    pub(crate) fn of(task: &Task) -> Self {
        Self { task: task.id, session: task.thread.session.number, undoing: task.landing.undoing }
    }

    /// Whether its task still waits with this very work.
    pub fn stands(self, state: &RunState) -> bool {
        let task = state.task(self.task);
        self == Self::of(task) && (task.phase == Phase::Offered || task.is_offered_ahead())
    }
}

impl Task {
    /// Whether its work is finished, and a task that it needs has not been accepted.
    pub(crate) fn is_offered_ahead(&self) -> bool {
        self.phase == Phase::Blocked
            && self.thread.progress == Progress::Offered
            && self.race.racing_for.is_none()
    }
}

/// An offer's commit, and the conflicts that tools have settled in it.
#[derive(Clone, Debug)]
pub struct Merge {
    pub commit: Oid,
    pub tree: Oid,
    pub resolved: Vec<Resolution>,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub offer: Offer,
    pub merge: Merge,
    /// It was in a tree that failed, so one pass is not enough.
    pub is_doubted: bool,
}

/// An offer that has no commit in the line. Its outcome holds once the entries before it are accepted.
#[derive(Clone, Debug)]
pub(crate) struct PassedOver {
    /// How many of those are left.
    pub after: usize,
    pub offer: Offer,
    pub outcome: Outcome,
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Event(Box<TaskEvent>),
    /// Its merge onto `good` was `bad`, and failed. The line goes on without it while that is confirmed.
    Suspect {
        good: Oid,
        bad: Oid,
    },
}

#[derive(Clone, Debug)]
pub struct Line {
    /// The run branch, as it was when these were merged.
    pub(crate) base: Oid,
    pub(crate) entries: Vec<Entry>,
    pub(crate) passed_over: Vec<PassedOver>,
}

impl Line {
    pub(crate) fn on(base: Oid) -> Self {
        Self { base, entries: Vec::new(), passed_over: Vec::new() }
    }

    /// Merges `offers` in turn. `merge` is given the commit so far, and gives the next one or what
    /// becomes of the task instead.
    pub fn extend<E>(
        mut self,
        offers: &[Offer],
        mut merge: impl FnMut(TaskId, Oid) -> Result<Result<Merge, TaskEvent>, E>,
    ) -> Result<Self, E> {
        for &offer in offers {
            let after = self.entries.len();
            match merge(offer.task, self.commit(after))? {
                Ok(merge) => self.entries.push(Entry { offer, merge, is_doubted: false }),
                Err(instead) => {
                    let outcome = Outcome::Event(Box::new(instead));
                    self.passed_over.push(PassedOver { after, offer, outcome });
                }
            }
        }
        Ok(self)
    }

    /// The commit that has the first `count` entries.
    pub(crate) fn commit(&self, count: usize) -> Oid {
        self.entries[..count].last().map_or(self.base, |entry| entry.merge.commit)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.passed_over.is_empty()
    }

    /// With only its first `count` entries. The others are merged again.
    pub(crate) fn up_to(&self, count: usize) -> Self {
        let passed_over = self.passed_over.iter().filter(|it| it.after <= count).cloned().collect();
        Self { base: self.base, entries: self.entries[..count].to_vec(), passed_over }
    }

    /// Without its first `count` entries, which have been accepted.
    pub(crate) fn beyond(&self, count: usize) -> Self {
        let mut passed_over = self.passed_over.clone();
        passed_over.iter_mut().for_each(|it| it.after = it.after.saturating_sub(count));
        Self { base: self.commit(count), entries: self.entries[count..].to_vec(), passed_over }
    }
}

impl RunState {
    /// The entries of the line, as far as nothing has overtaken them.
    pub(crate) fn merged(&self) -> &[Entry] {
        let Some(line) = self.round.line.as_ref().filter(|line| line.base == self.tip) else {
            return &[];
        };
        let stands = |(at, entry): &(usize, &Entry)| {
            let is_before = |id| line.entries[..*at].iter().rev().any(|it| it.offer.task == id);
            entry.offer.stands(self) && self.unmet_needs(self.task(entry.offer.task)).all(is_before)
        };
        &line.entries[..line.entries.iter().enumerate().take_while(stands).count()]
    }

    /// The needs that keep `task` waiting.
    pub(crate) fn unmet_needs(&self, task: &Task) -> impl Iterator<Item = TaskId> {
        let needs = if task.phase == Phase::Blocked { &task.needs[..] } else { &[] };
        needs.iter().copied().filter(|&need| !self.task(need).is_met())
    }
}
