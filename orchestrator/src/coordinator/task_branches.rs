//! With `pr_per_task`, merging an offer onto its task's own branch, and moving that.

use deepcode_config::plan::TaskName;
use deepcode_merge::{Advance, Error as GitError, Oid};
use deepcode_run::{Ending, Evidence, Fact, Hold, Offer, Stacked, Task, TaskBranch, TaskEvent};
use deepcode_worker::Stop;

use super::Context;
use super::checks::Round;
use crate::locate::RUN_TRAILER;
use crate::start_point::{Stack, StackHead};
use crate::{Error, Result};

impl Context {
    pub(super) fn stack(&self, offer: Offer, stop: &Stop) -> Round<Fact> {
        let task = self.task(offer.task);
        let Some(stack) = self.journal.read(|state| Stack::of(state, &task)) else {
            return Ok(Fact::Stacked(offer, None));
        };
        let StackHead { commit: head, from, on } = match stack.head(&self.repo) {
            Err(error @ (Error::NeedsConflict { .. } | Error::BranchGone(_))) => {
                return Ok(self.settle(offer, TaskEvent::failed(error.to_string()))?);
            }
            head => head?,
        };
        let event = match self.merge_offer(&task, head, stop)? {
            Ok(merge) => {
                let beneath = self.repo.tree_of(head)?;
                return Ok(Fact::Stacked(offer, Some(Stacked { from, beneath, merge, on })));
            }
            Err(TaskEvent::Ended { ending: Ending::Unchanged })
                if self.is_unrecorded(&task, from)? =>
            {
                let on = stack.on_needs(&self.repo)?.on;
                self.branched(&task, stack, head, on)?
            }
            Err(event) => event,
        };
        Ok(self.settle(offer, event)?)
    }

    pub(super) fn move_branch(&self, offer: Offer, stacked: Stacked) -> Result<Fact> {
        let (task, Stacked { from, merge, on, .. }) = (self.task(offer.task), stacked);
        let stack =
            self.journal.read(|state| Stack::of(state, &task).filter(|_| offer.stands(state)));
        // It is merged again if git has pruned the merge, or the branch has moved.
        let again = Fact::Stacked(offer, None);
        let Some(stack) = stack else { return Ok(again) };
        if !self.repo.is_whole(merge.commit)? {
            return Ok(again);
        }
        let blocked = |cause| {
            self.settle(
                offer,
                TaskEvent::Ended { ending: Ending::Held { hold: Hold::Blocked { cause } } },
            )
        };
        let tip = match self.repo.sign(self.repo.parent_of(merge.commit)?, merge.commit) {
            Err(error @ GitError::Signing(_)) => return blocked(error.to_string()),
            signed => signed?.last().map_or(merge.commit, |&(_, new)| new),
        };
        self.journal.confirm_lease()?;
        match self.repo.advance(&stack.branch, from, tip, true)? {
            Advance::Moved => {
                let resolved = TaskEvent::Resolved { files: merge.resolved };
                let events = [resolved, self.branched(&task, stack, tip, on)?];
                self.journal.record(events.map(|event| task.event(event))).map(|()| again)
            }
            Advance::Raced => Ok(again),
            Advance::Blocked(obstacle) => blocked(obstacle.to_string()),
        }
    }

    fn branched(
        &self,
        task: &Task,
        stack: Stack,
        tip: Oid,
        on: Option<TaskName>,
    ) -> Result<TaskEvent> {
        let tree = self.repo.tree_of(tip)?;
        let checked = self.journal.read(|state| {
            state.settings.checks.check.is_some() && state.evidence(tree) == Evidence::Passed
        });
        let stacked_on = task.landing.branch.as_ref().map_or(on, |it| it.stacked_on.clone());
        Ok(TaskEvent::Branched {
            branch: TaskBranch { name: stack.branch, tip, checked, stacked_on },
        })
    }

    /// Whether a coordinator moved the task's branch to `tip`, and died before it could record that.
    fn is_unrecorded(&self, task: &Task, tip: Option<Oid>) -> Result<bool> {
        let known = task.landing.branch.as_ref().map(|branch| branch.tip);
        let Some(tip) = tip.filter(|&tip| Some(tip) != known) else { return Ok(false) };
        Ok(self.repo.commit(tip)?.trailer(RUN_TRAILER) == Some(self.run.as_str()))
    }

    /// Records what has become of an offer, unless its task has moved on.
    fn settle(&self, offer: Offer, event: TaskEvent) -> Result<Fact> {
        self.journal.decide(|state| {
            Vec::from_iter(offer.stands(state).then(|| state.task(offer.task).event(event)))
        })?;
        Ok(Fact::Stacked(offer, None))
    }
}
