//! Carrying out each action that [`merge_queue::next`] decides on.

use crossbeam_channel::Sender;
use deepcode_config::plan::TaskName;
use deepcode_merge::{Merged, Oid, with_trailers};
use deepcode_run::merge_queue::{self, Action, Check, objection};
use deepcode_run::{Ending, Fact, Merge, Offer, Rejection, RunEvent, Task, TaskEvent};
use deepcode_worker::{Activity, Stop};

use super::Context;
use super::attempts::Sink;
use super::checks::{Abort, Round};
use super::journal::Recorder;
use crate::clock::now;
use crate::executor::{CheckSpec, ResolveSpec, Verdict};
use crate::locate::{RESOLVED_TRAILER, RUN_TRAILER, TASK_TRAILER, UNDO_TRAILER, own_changes};
use crate::poll::wait_for;

/// What the merge queue leaves to the dispatcher.
pub(super) enum Order {
    Check(Check),
    Cancel(u32),
}

impl Context {
    /// Carries out the merge queue's actions until it has to wait.
    pub(super) fn advance_queue(&self, orders: &Sender<Order>, stop: &Stop) -> Round<()> {
        self.merge_ticks();
        self.journal.learn(Fact::Waited);
        let mut outcome = self.follow_queue(orders, stop);
        if outcome.as_ref().is_err_and(Abort::may_be_pruning) {
            self.begin_afresh()?;
            outcome = self.follow_queue(orders, stop);
        }
        self.keep_branch()?;
        outcome
    }

    /// Forgets the merges that git may no longer have.
    pub(super) fn begin_afresh(&self) -> crate::Result<()> {
        self.journal.learn(Fact::Ended);
        self.repo.recover()?;
        self.write_off_lost_work()?;
        self.journal.learn(Fact::Begun);
        Ok(())
    }

    fn follow_queue(&self, orders: &Sender<Order>, stop: &Stop) -> Round<()> {
        self.adopt_branch()?;
        while !stop.is_requested() {
            let mut actions = Vec::new();
            let (journal, mut is_durable) = (&self.journal, false);
            journal.note_decided(|state| {
                actions = merge_queue::next(state, now());
                is_durable = actions.iter().any(|action| matches!(action, Action::Record(_)));
                actions.iter_mut().flat_map(Action::take_events).collect()
            });
            if actions.is_empty() {
                break;
            } else if is_durable {
                journal.flush()?;
            }
            for action in actions {
                self.carry_out(action, orders, stop)?
                    .into_iter()
                    .for_each(|fact| journal.learn(fact));
            }
        }
        Ok(())
    }

    fn carry_out(
        &self,
        action: Action,
        orders: &Sender<Order>,
        stop: &Stop,
    ) -> Round<Option<Fact>> {
        let order = |order| orders.send(order).map(|()| None).map_err(|_| Abort::Stopped);
        Ok(Some(match action {
            Action::Record(_) => return Ok(None),
            Action::Learn(fact) => fact,
            Action::CatchUp => {
                self.take_turn(stop)?;
                Fact::CaughtUp(self.catch_up()?)
            }
            Action::Requeue => {
                self.journal.record((!self.branch_edited()?).then_some(RunEvent::Requeued))?;
                Fact::Requeued
            }
            Action::Merge(line, offers) => {
                let change = |it: &Offer| self.journal.read(|state| state.task(it.task).change());
                if !self.are_whole(&Vec::from_iter(offers.iter().filter_map(change)))? {
                    self.begin_afresh()?;
                    return Ok(None);
                }
                let merge = |id, head| self.merge_offer(&self.task(id), head, stop);
                Fact::Merged(line.extend(&offers, merge)?)
            }
            Action::ReadTree(commit) => Fact::Tree(commit, self.repo.tree_of(commit)?),
            Action::ListFiles(work) => {
                let changes = self.repo.changes(self.repo.parent_of(work)?, work)?;
                Fact::Files(work, changes.into_iter().map(|change| change.path).collect())
            }
            Action::Check(check) => return order(Order::Check(check)),
            Action::Cancel(number) => return order(Order::Cancel(number)),
            Action::ListSiblings(id, good, bad) => {
                Fact::Siblings(bad, self.siblings(&self.task(id), good)?)
            }
            Action::MergeAlone(offer, onto) => {
                let task = self.task(offer.task);
                let mut merged = self.merge_change(&task, onto)?;
                self.repo
                    .join_lists(self.repo.parent_of(task.change().unwrap_or(onto))?, &mut merged)?;
                let commit = merged
                    .conflicts
                    .is_empty()
                    .then(|| self.repo.write_commit(merged.tree, &[onto], &task.landing.message));
                Fact::MergedAlone(offer, onto, commit.transpose()?)
            }
            Action::Tell(id, failure) => {
                let task = self.task(id);
                let mut log =
                    Recorder::new(&self.journal, task.thread_of.1.folded(), task.thread.attempts);
                log.push(Activity::Notice {
                    text: format!("merged with the other work, {failure}"),
                });
                log.push(Activity::Output { text: failure.output });
                return Ok(None);
            }
            Action::Land(from, commit) => self.move_target(from, commit)?,
            Action::Stack(offer) => self.stack(offer, stop)?,
            Action::Branch(offer, stacked) => self.move_branch(offer, stacked)?,
            Action::Hold(hold) => {
                self.keep_branch()?;
                self.journal.decide(|state| merge_queue::held(state, hold))?;
                return Ok(None);
            }
            Action::End => {
                self.turn.lock().take();
                Fact::Ended
            }
        }))
    }

    /// Waits for the lease on the target, so that coordinators do not void each other's checks. One
    /// that has it already finds out whether another waits.
    fn take_turn(&self, stop: &Stop) -> Round<()> {
        let (mut turn, try_next) =
            (self.turn.lock(), || Ok(self.repo.try_next_turn(&self.target)?));
        if turn.is_none() {
            let _next = wait_for(stop, try_next)?.ok_or(Abort::Stopped)?;
            let try_lease = || Ok(self.repo.try_target_lease(&self.target)?);
            *turn = Some(wait_for(stop, try_lease)?.ok_or(Abort::Stopped)?);
        } else if try_next()?.is_none() {
            self.journal.learn(Fact::Awaited);
        }
        Ok(())
    }

    fn merge_change(&self, task: &Task, onto: Oid) -> Round<Merged> {
        let work = task.change().unwrap_or(onto);
        Ok(self.repo.merge(self.repo.parent_of(work)?, onto, work)?)
    }

    /// The commit of a task's work or its revert on `head`, or what becomes of the task instead.
    pub(super) fn merge_offer(
        &self,
        task: &Task,
        head: Oid,
        stop: &Stop,
    ) -> Round<Result<Merge, TaskEvent>> {
        let refused = |fault| Ok(Err(TaskEvent::Refused { fault }));
        let mut merged = match task.landing.undoing {
            true => self.revert(task, head)?,
            false => self.merge_change(task, head)?,
        };
        let mut resolved = Vec::new();
        // Only the check can tell whether a tool got it right.
        if let Some(work) = task.change().filter(|_| !merged.conflicts.is_empty())
            && let settings = self.settings()
            && settings.checks.check.is_some()
        {
            let spec = ResolveSpec { base: self.repo.parent_of(work)?, onto: head, work, settings };
            resolved =
                self.executor.resolve(&spec, &mut merged, &Sink::new(self, Some(task)), stop)?;
            if stop.is_requested() {
                return Err(Abort::Stopped);
            }
        }
        let Merged { tree, conflicts } = merged;
        if !conflicts.is_empty() {
            return refused(Rejection::Conflict { conflicts });
        }
        let mut tree = match task.landing.undoing {
            true => self.unticked(task, tree)?,
            false => self.without_own_ticks(task, head, tree)?,
        };
        if tree == self.repo.tree_of(head)? {
            return Ok(Err(TaskEvent::Ended { ending: Ending::Unchanged }));
        }
        let (message, trailer) = if task.landing.undoing {
            match self.revert_message(task, head, tree, stop)? {
                Ok(message) => (message, UNDO_TRAILER),
                Err(Verdict::Failed(failure)) => return refused(failure.into()),
                Err(_) => return Err(Abort::Stopped),
            }
        } else {
            let (changes, programs) = (self.repo.changes(head, tree)?, self.repo.program_paths()?);
            match self.journal.read(|state| objection(state, task, &changes, programs)) {
                Some(instead) => return Ok(Err(instead)),
                // The tick is not the task's change, so `protect` does not apply to it.
                None => tree = self.ticked(task, tree)?,
            }
            (task.landing.message.clone(), TASK_TRAILER)
        };
        let how: Vec<_> = resolved.iter().map(ToString::to_string).collect();
        let mut trailers = vec![(RUN_TRAILER, self.run.as_str()), (trailer, task.name().as_str())];
        trailers.extend(how.iter().map(|how| (RESOLVED_TRAILER, how.as_str())));
        let commit = self.repo.write_commit(tree, &[head], &with_trailers(&message, &trailers))?;
        Ok(Ok(Merge { commit, tree, resolved }))
    }

    /// Takes back what the task itself landed, whatever the user has since amended into it.
    fn revert(&self, task: &Task, mut head: Oid) -> Round<Merged> {
        let mut merged = Merged { tree: self.repo.tree_of(head)?, conflicts: Vec::new() };
        for commit in own_changes(&self.repo, &self.run, task).into_iter().rev() {
            merged = self.repo.merge(commit, head, self.repo.parent_of(commit)?)?;
            if !merged.conflicts.is_empty() {
                break;
            }
            head = self.repo.write_commit(merged.tree, &[head], "scratch")?;
        }
        Ok(merged)
    }

    /// Git's own wording, or if the hooks refuse that, the one of Conventional Commits.
    fn revert_message(
        &self,
        task: &Task,
        head: Oid,
        tree: Oid,
        stop: &Stop,
    ) -> Round<Result<String, Verdict>> {
        let subject = task.landing.message.lines().next().unwrap_or_default();
        let body =
            task.commit().map(|id| format!("\n\nThis reverts commit {id}.")).unwrap_or_default();
        let usual = format!("Revert \"{subject}\"{body}");
        let spec = CheckSpec {
            commit: head,
            tree,
            about: String::new(),
            target_tip: head,
            commands: Vec::new(),
            task_dir: None,
            settings: self.settings(),
        };
        if !self.executor.runs_message_hooks(&spec.settings)? {
            return Ok(Ok(usual));
        }
        let messages = [usual, format!("revert: {subject}{body}")];
        let sink = Sink::new(self, Some(task));
        Ok(self.executor.check_message(spec, messages, &sink, stop)?)
    }

    /// The commit that the task's work was made on, and the last ones up to `good` that it has not seen.
    fn siblings(&self, task: &Task, good: Oid) -> Round<Vec<(Oid, Option<TaskName>)>> {
        /// Each costs a merge.
        const MOST: usize = 64;
        let Some(work) = task.change() else { return Ok(Vec::new()) };
        let made_on = self.repo.parent_of(work)?;
        let (mut siblings, unseen) =
            (vec![(made_on, None)], self.repo.commits_since(&[made_on], good)?);
        let left_out = unseen.len().saturating_sub(MOST);
        for (at, &id) in unseen[left_out..].iter().enumerate() {
            let by = self.repo.commit(id)?.trailer(TASK_TRAILER).and_then(|it| it.parse().ok());
            siblings.push((id, by.filter(|_| at > 0 || left_out == 0)));
        }
        Ok(siblings)
    }
}
