//! The target branch: catching up with it, and moving it.

use deepcode_merge::{Advance, Error as GitError, Oid, Replay};
use deepcode_run::{Fact, Hold, RunState, Task, merge_queue};

use super::Context;
use crate::locate::reconcile;
use crate::start_point::{Stack, on_target};
use crate::{Result, uncommitted};

impl Context {
    /// Replays what has not landed onto whatever the target has become, and says where that is.
    pub(super) fn catch_up(&self) -> Result<Result<Option<Oid>, Hold>> {
        let (onto, tip, unborn) = self.journal.read(|RunState { spec, onto, tip, .. }| {
            (*onto, *tip, (spec.detached || spec.unborn) && *onto == spec.target_tip)
        });
        let now = match self.target_tip()? {
            Some(now) if now == onto => return Ok(Ok(Some(now))),
            Some(now) => now,
            None if unborn => return Ok(Ok(None)),
            None => {
                let cause = format!("the branch {} no longer exists", self.target);
                return Ok(Err(Hold::Blocked { cause }));
            }
        };
        if tip != onto || !self.repo.contains(now, onto)? {
            self.notice_rewrites()?;
        }
        let (onto, tip) = self.journal.read(|state| (state.onto, state.tip));
        Ok(match self.repo.replay(onto, tip, now)? {
            Replay::Done { tip, rewritten } => {
                self.journal.decide(|state| merge_queue::replayed(state, now, tip, rewritten))?;
                Ok(Some(now))
            }
            Replay::Conflicted(conflicts) => {
                Err(Hold::Diverged { conflicts: conflicts.into_iter().map(|it| it.path).collect() })
            }
        })
    }

    /// Moves the target to `last`, a commit of the run branch that has passed the check.
    pub(super) fn move_target(&self, from: Option<Oid>, mut last: Oid) -> Result<Fact> {
        let (onto, tip, commits, is_ours) = self.journal.read(|state| {
            let commits: Vec<_> = state.accepted().map(|(_, commit)| commit).collect();
            (state.onto, state.tip, commits, !state.branch_edited)
        });
        if last != onto {
            if is_ours && !self.are_whole(&commits)? {
                return Err(GitError::Object { id: last, cause: "git has pruned it".into() }.into());
            }
            let spec = self.journal.read(|state| state.spec.clone());
            let files = uncommitted::target(&self.repo, &self.run, &spec);
            let signed = if files.is_some() { Ok(Vec::new()) } else { self.repo.sign(onto, last) };
            let signed = match signed {
                Err(error @ GitError::Signing(_)) => return Ok(Fact::Blocked(error.to_string())),
                signed => signed?,
            };
            if let Some(&(_, new)) = signed.last() {
                let Replay::Done { tip, mut rewritten } = self.repo.replay(last, tip, new)? else {
                    return Ok(Fact::Raced);
                };
                rewritten.extend(signed.into_iter().map(|(old, new)| (old, Some(new))));
                self.journal.decide(|state| merge_queue::replayed(state, onto, tip, rewritten))?;
                last = new;
            }
            self.journal.confirm_lease()?;
            let outcome = match files {
                Some(_) if spec.checkout.as_deref() != self.repo.checkout() => {
                    return Ok(Fact::Blocked("the checkout that the run began in is gone".into()));
                }
                Some(files) => files.advance(onto, last)?,
                None => Ok(self.repo.advance(&self.target, from, last, true)?),
            };
            match outcome {
                Ok(Advance::Moved) => {}
                Ok(Advance::Raced) => return Ok(Fact::Raced),
                Ok(Advance::Blocked(obstacle)) => return Ok(Fact::Blocked(obstacle.to_string())),
                Err(conflicts) => return Ok(Fact::CaughtUp(Err(Hold::Diverged { conflicts }))),
            }
        }
        let tree = self.repo.tree_of(last)?;
        self.journal.decide(|state| vec![state.landed(last, tree)])?;
        Ok(Fact::Landed(last))
    }

    /// Where the target is now. What is built on that must not outlast it in a power cut.
    pub(super) fn target_tip(&self) -> Result<Option<Oid>> {
        let spec = self.journal.read(|state| state.spec.clone());
        let tip = uncommitted::target_tip(&self.repo, &self.run, &spec)?;
        self.repo.flush_history(&self.target, tip.unwrap_or(spec.base))?;
        Ok(tip)
    }

    /// Where new work starts: the run branch as it would be if it caught up with the target now, and
    /// for a `task` that goes ahead of held work, without that.
    pub(super) fn start_point(&self, task: Option<&Task>) -> Result<Oid> {
        if let Some(stack) = task.and_then(|task| self.journal.read(|it| Stack::of(it, task))) {
            return Ok(stack.head(&self.repo)?.commit);
        }
        let line = self.journal.read(|state| (state.onto, merge_queue::start_point(state, task)));
        on_target(&self.repo, line, self.target_tip()?)
    }

    /// Records what the user has done to the target.
    pub(super) fn notice_rewrites(&self) -> Result<()> {
        self.journal.record(reconcile(&self.repo, &self.journal.read(RunState::clone))?)
    }
}
