//! The merge queue's rounds: carrying out each action that [`merge_queue::next`] decides on.

use deepcode_merge::{Error as GitError, Merged, Oid, with_trailers};
use deepcode_run::merge_queue::{self, Action};
use deepcode_run::{
    CheckFailure, Ending, Fact, Line, Offer, Rejection, RunEvent, RunState, Task, TaskEvent,
};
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
        let target = self.journal.read(|state| state.spec.target.clone());
        let _turn =
            wait_for(stop, || Ok(self.repo.try_target_lease(&target)?))?.ok_or(Abort::Stopped)?;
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
                let held = |state: &RunState| {
                    Vec::from_iter(state.holds_work().then(|| RunEvent::Held { hold }.into()))
                };
                return Ok(self.journal.decide(held).map(|()| None)?);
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
        Line::build(tip, &offers, |id, head| match self.task(id) {
            task if task.landing.undoing => self.revert(&task, head, stop),
            task => self.merge_work(&task, head),
        })
    }

    fn merge_change(&self, task: &Task, onto: Oid) -> Round<Merged> {
        let work = task.change().unwrap_or(onto);
        Ok(self.repo.merge(self.repo.parent_of(work)?, onto, work)?)
    }

    /// The commit of a task's work on `head`, or what becomes of the task instead.
    fn merge_work(&self, task: &Task, head: Oid) -> Round<Result<Oid, TaskEvent>> {
        let tree = match self.new_tree(self.merge_change(task, head)?, head)? {
            Ok(tree) => tree,
            Err(instead) => return Ok(Err(instead)),
        };
        let (changes, programs) = (self.repo.changes(head, tree)?, self.repo.program_paths()?);
        if let Some(instead) =
            self.journal.read(|state| merge_queue::objection(state, task, &changes, programs))
        {
            return Ok(Err(instead));
        }
        let trailers = [(RUN_TRAILER, self.run.as_str()), (TASK_TRAILER, task.name().as_str())];
        let message = with_trailers(&task.landing.message, &trailers);
        Ok(Ok(self.repo.write_commit(tree, &[head], &message)?))
    }

    /// The tree of a clean merge that adds something to `head`.
    fn new_tree(
        &self,
        Merged { tree, conflicts }: Merged,
        head: Oid,
    ) -> Round<Result<Oid, TaskEvent>> {
        Ok(if !conflicts.is_empty() {
            Err(TaskEvent::Refused { fault: Rejection::Conflict { conflicts } })
        } else if tree == self.repo.tree_of(head)? {
            Err(TaskEvent::Ended { ending: Ending::Unchanged })
        } else {
            Ok(tree)
        })
    }

    /// Takes back what the task itself landed, whatever the user has since amended into it.
    fn revert(&self, task: &Task, head: Oid, stop: &Stop) -> Round<Result<Oid, TaskEvent>> {
        let mut merged = Merged { tree: self.repo.tree_of(head)?, conflicts: Vec::new() };
        let mut so_far = head;
        for commit in own_changes(&self.repo, &self.run, task).into_iter().rev() {
            merged = self.repo.merge(commit, so_far, self.repo.parent_of(commit)?)?;
            if !merged.conflicts.is_empty() {
                break;
            }
            so_far = self.repo.write_commit(merged.tree, &[so_far], "scratch")?;
        }
        let tree = match self.new_tree(merged, head)? {
            Ok(tree) => tree,
            Err(instead) => return Ok(Err(instead)),
        };
        let message = match self.revert_message(task, head, tree, stop)? {
            Ok(message) => message,
            Err(Verdict::Failed(failure)) => {
                return Ok(Err(TaskEvent::Refused {
                    fault: Rejection::Check { failure, clash: None },
                }));
            }
            Err(_) => return Err(Abort::Stopped),
        };
        let trailers = [(RUN_TRAILER, self.run.as_str()), (UNDO_TRAILER, task.name().as_str())];
        Ok(Ok(self.repo.write_commit(tree, &[head], &with_trailers(&message, &trailers))?))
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
        let spec = CheckSpec { commit: head, tree, settings: self.settings() };
        if !self.executor.runs_message_hooks(&spec.settings)? {
            return Ok(Ok(usual));
        }
        let messages = [usual, format!("revert: {subject}{body}")];
        Ok(self.executor.check_message(
            spec,
            messages,
            &Sink::new(&self.journal, Some(task)),
            stop,
        )?)
    }

    /// Puts `failure` in the task's transcript, and lists the commits up to `good` that it has not seen.
    fn blame(&self, task: &Task, good: Oid, failure: CheckFailure) -> Round<Fact> {
        let mut log = Recorder::new(&self.journal, task);
        log.push(Activity::Notice { text: format!("merged with the other work, {failure}") });
        log.push(Activity::Output { text: failure.output });
        let mut siblings = Vec::new();
        if let Some(made_on) = task.change().map(|work| self.repo.parent_of(work)).transpose()? {
            siblings.push((made_on, None));
            for id in self.repo.commits_since(&[made_on], good)? {
                siblings.push((
                    id,
                    self.repo.commit(id)?.trailer(TASK_TRAILER).and_then(|it| it.parse().ok()),
                ));
            }
        }
        Ok(Fact::Siblings(task.id, siblings))
    }
}
