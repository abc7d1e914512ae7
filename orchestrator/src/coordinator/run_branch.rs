//! The run branch's ref: keeping it in step with the log, and taking over what the user made of it.

use deepcode_merge::{Advance, Oid, Replay};
use deepcode_run::request::{Request, RequestContext};
use deepcode_run::{Event, RunEvent, StopReason};

use super::Context;
use crate::Result;
use crate::locate::{Search, has_foreign_commits};

impl Context {
    /// If the user has moved the run branch while it held work: where its ref is, and the commit
    /// that has both their changes and ours.
    fn moved_branch(&self) -> Result<Option<(Oid, Oid)>> {
        let (written, tip, in_use) =
            self.journal.read(|state| (state.branch_at, state.tip, state.holds_work()));
        let now = if in_use { self.repo.tip(&self.branch)? } else { None };
        let Some(now) = now.filter(|&now| Some(now) != written && now != tip) else {
            return Ok(None);
        };
        Ok(match written {
            _ if written == Some(tip) || self.repo.contains(now, tip)? => Some((now, now)),
            // The ref could not follow the log, as the user had it checked out.
            Some(written) if self.repo.contains(now, written)? => {
                match self.repo.replay(written, now, tip)? {
                    Replay::Done { tip, .. } => Some((now, tip)),
                    Replay::Conflicted(_) => None,
                }
            }
            _ => None,
        })
    }

    /// Whether the run branch has commits that are not this run's own.
    pub(super) fn branch_edited(&self) -> Result<bool> {
        let (onto, tip, is_known) =
            self.journal.read(|state| (state.onto, state.tip, state.branch_edited));
        Ok(is_known
            || has_foreign_commits(&self.repo, &self.run, onto, tip)?
            || self.moved_branch()?.is_some())
    }

    /// What `request` has to know about the run branch.
    pub(super) fn request_context(&self, request: &Request) -> Result<RequestContext> {
        Ok(RequestContext {
            branch_edited: request.may_unwind() && self.branch_edited()?,
            branch_checked_out: request.may_unwind() && self.repo.is_checked_out(&self.branch)?,
            ..RequestContext::default()
        })
    }

    /// Held work is the user's to fix: what they made of the run branch is what lands.
    pub(super) fn adopt_branch(&self) -> Result<()> {
        let Some((now, tip)) = self.moved_branch()? else { return Ok(()) };
        let moved = self.journal.read(Search::accepted).moved(&self.repo, tip)?;
        self.journal.decide(|state| {
            let (kept, dropped): (Vec<_>, Vec<_>) =
                moved.into_iter().partition(|(_, commit)| commit.is_some());
            // A task that has no commit of its own there keeps the one that it had.
            let own = kept.into_iter().filter_map(|(task, found)| {
                Some((task, found.filter(|found| !found.shared)?.commit))
            });
            let mut events: Vec<Event> = vec![
                RunEvent::Gathered { onto: state.onto, tip, commits: own.collect() }.into(),
                RunEvent::BranchEdited.into(),
                RunEvent::BranchMoved { tip: Some(now) }.into(),
            ];
            let dropped = dropped.iter().filter_map(|(name, _)| state.find(name));
            events.extend(dropped.map(|task| task.stopped(StopReason::TakenOffBranch, false)));
            events
        })
    }

    /// Makes the run branch's ref hold what has not landed, and deletes it when that is nothing.
    pub(super) fn keep_branch(&self) -> Result<()> {
        let (written, wanted) =
            self.journal.read(|state| (state.branch_at, state.holds_work().then_some(state.tip)));
        if wanted.is_none() && written.is_none() {
            return Ok(());
        }
        let done = match (self.repo.tip(&self.branch)?, wanted) {
            (now, _) if now == wanted => true,
            // The user's own commits stay where they put them.
            (Some(now), _) if Some(now) != written => false,
            (Some(now), None) => self.repo.delete_branch(&self.branch, now)?,
            (now, Some(tip)) => {
                let forward = now.map_or(Ok(true), |now| self.repo.contains(tip, now))?;
                self.repo.advance(&self.branch, now, tip, forward)? == Advance::Moved
            }
            (None, None) => true,
        };
        self.journal
            .record((done && written != wanted).then_some(RunEvent::BranchMoved { tip: wanted }))
    }
}
