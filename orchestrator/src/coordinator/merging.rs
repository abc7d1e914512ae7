//! The merge queue's rounds: carrying out each action that [`merge_queue::next`] decides on.

use deepcode_merge::{Error as GitError, Merged, Oid, with_trailers};
use deepcode_run::merge_queue::{self, Action, objection};
use deepcode_run::{CheckFailure, Ending, Fact, Line, Offer, Rejection, RunEvent, Task, TaskEvent};
use deepcode_worker::{Activity, Stop};

use super::Context;
use super::attempts::Sink;
use super::checks::{Abort, Round};
use super::journal::Recorder;
use crate::Error;
use crate::executor::{CheckSpec, Verdict};
use crate::locate::{RUN_TRAILER, TASK_TRAILER, UNDO_TRAILER, own_changes};
use crate::poll::wait_for;

impl Context {
    /// Runs one round, under the target's lease.
    pub(super) fn round(&self, stop: &Stop) -> Round<()> {
        let try_lease = || Ok(self.repo.try_target_lease(&self.target)?);
        let _turn = wait_for(stop, try_lease)?.ok_or(Abort::Stopped)?;
        let mut outcome = self.follow_queue(stop);
        // Merges have no ref until they are accepted, so `git gc --prune=now` may have removed some.
        if let Err(Abort::Failed(Error::Git(GitError::Git { .. } | GitError::Object { .. }))) =
            outcome
        {
            self.repo.recover()?;
            self.write_off_lost_work()?;
            outcome = self.follow_queue(stop);
        }
        self.keep_branch()?;
        outcome
    }

    fn follow_queue(&self, stop: &Stop) -> Round<()> {
        self.adopt_branch()?;
        self.journal.learn(Fact::Begun);
        loop {
            let mut actions = Vec::new();
            self.journal.decide(|state| {
                actions = merge_queue::next(state);
                let events = |action: &mut Action| match action {
                    Action::Record(events) => std::mem::take(events),
                    _ => Vec::new(),
                };
                actions.iter_mut().flat_map(events).collect()
            })?;
            if actions.is_empty() {
                return Ok(());
            }
            for action in actions {
                self.carry_out(action, stop)?.into_iter().for_each(|fact| self.journal.learn(fact));
            }
        }
    }

    fn carry_out(&self, action: Action, stop: &Stop) -> Round<Option<Fact>> {
        Ok(Some(match action {
            Action::Record(_) => return Ok(None),
            Action::Learn(fact) => fact,
            Action::CatchUp => Fact::CaughtUp(self.catch_up()?),
            Action::Requeue => {
                self.journal.record((!self.branch_edited()?).then_some(RunEvent::Requeued))?;
                Fact::Requeued
            }
            Action::Merge(tip, offers) => Fact::Merged(self.line_up(tip, offers, stop)?),
            Action::ReadTree(commit) => Fact::Tree(commit, self.repo.tree_of(commit)?),
            Action::Check(commit, tasks) => return self.check(commit, tasks, stop).map(|()| None),
            Action::Blame(id, good, failure) => self.blame(&self.task(id), good, failure)?,
            Action::MergeAlone(id, onto) => {
                let task = self.task(id);
                let Merged { tree, conflicts } = self.merge_change(&task, onto)?;
                let commit = conflicts
                    .is_empty()
                    .then(|| self.repo.write_commit(tree, &[onto], &task.landing.message));
                Fact::MergedAlone(id, onto, commit.transpose()?)
            }
            Action::Land(from, commit) => self.move_target(from, commit)?,
            Action::Hold(hold) => {
                self.keep_branch()?;
                self.journal.decide(|state| merge_queue::held(state, hold))?;
                return Ok(None);
            }
        }))
    }

    fn line_up(&self, mut tip: Oid, mut offers: Vec<Offer>, stop: &Stop) -> Round<Line> {
        let change = |offer: &Offer| self.journal.read(|state| state.task(offer.task).change());
        if !self.are_whole(&Vec::from_iter(offers.iter().filter_map(change)))? {
            self.write_off_lost_work()?;
            // What is left is merged in the next round.
            (tip, offers) = (self.journal.read(|state| state.tip), Vec::new());
        }
        Line::build(tip, &offers, |id, head| self.merge_offer(&self.task(id), head, stop))
    }

    fn merge_change(&self, task: &Task, onto: Oid) -> Round<Merged> {
        let work = task.change().unwrap_or(onto);
        Ok(self.repo.merge(self.repo.parent_of(work)?, onto, work)?)
    }

    /// The commit of a task's work or its revert on `head`, or what becomes of the task instead.
    fn merge_offer(&self, task: &Task, head: Oid, stop: &Stop) -> Round<Result<Oid, TaskEvent>> {
        let refused = |fault| Ok(Err(TaskEvent::Refused { fault }));
        let Merged { tree, conflicts } = match task.landing.undoing {
            true => self.revert(task, head)?,
            false => self.merge_change(task, head)?,
        };
        if !conflicts.is_empty() {
            return refused(Rejection::Conflict { conflicts });
        } else if tree == self.repo.tree_of(head)? {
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
                None => (task.landing.message.clone(), TASK_TRAILER),
            }
        };
        let trailers = [(RUN_TRAILER, self.run.as_str()), (trailer, task.name().as_str())];
        Ok(Ok(self.repo.write_commit(tree, &[head], &with_trailers(&message, &trailers))?))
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
            settings: self.settings(),
        };
        if !self.executor.runs_message_hooks(&spec.settings)? {
            return Ok(Ok(usual));
        }
        let messages = [usual, format!("revert: {subject}{body}")];
        let sink = Sink::new(&self.journal, Some(task));
        Ok(self.executor.check_message(spec, messages, &sink, stop)?)
    }

    /// Puts `failure` in the task's transcript, and lists the commits up to `good` that it has not seen.
    fn blame(&self, task: &Task, good: Oid, failure: CheckFailure) -> Round<Fact> {
        let mut log = Recorder::new(&self.journal, task.thread_of.1.folded(), task.thread.attempts);
        log.push(Activity::Notice { text: format!("merged with the other work, {failure}") });
        log.push(Activity::Output { text: failure.output });
        let mut siblings = Vec::new();
        if let Some(made_on) = task.change().map(|work| self.repo.parent_of(work)).transpose()? {
            siblings.push((made_on, None));
            for id in self.repo.commits_since(&[made_on], good)? {
                let by = self.repo.commit(id)?.trailer(TASK_TRAILER).and_then(|it| it.parse().ok());
                siblings.push((id, by));
            }
        }
        Ok(Fact::Siblings(task.id, siblings))
    }
}
