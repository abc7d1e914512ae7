//! What a task's work must pass before it is offered: the rules, the commit hooks, its own check,
//! the tests that it found, and its reviewer.

use deepcode_merge::Oid;
use deepcode_merge::slot::Saved;
use deepcode_run::{Gate, Rejection, TaskEvent};

use super::{Attempt, broken_rule};
use crate::executor::{Finish, Verdict};
use crate::receipt::saved_event;
use crate::{Error, Result};

/// Why work is not offered.
pub(super) enum Exit {
    Finish(Box<Finish>),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Exit {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// Goes on with a value, or ends the slot session.
pub(super) type Step<T> = std::result::Result<T, Exit>;

impl Attempt<'_> {
    /// Judges `tree`, which the slot holds: the parent's tree with the task's change.
    pub(super) fn verify(&mut self, tree: Oid) -> Result<Finish> {
        match self.pass_gates(tree) {
            Ok(message) => Ok(Finish::With(TaskEvent::Offered { message })),
            Err(Exit::Finish(finish)) => Ok(*finish),
            Err(Exit::Error(error)) => Err(error),
        }
    }

    fn pass_gates(&mut self, tree: Oid) -> Step<String> {
        self.blocked().map_or(Ok(()), end)?;
        self.keeps_rules(tree)?;
        self.misfit().map_or(Ok(()), refuse)?;
        self.keep_resolution(tree)?;
        let (tree, message) = self.commit_hooks(tree)?;
        if let Some(check) = self.spec.task.check.clone() {
            heed(self.sandboxed.shell(Gate::TaskCheck, &check)?)?;
        }
        self.audit_tests(tree)?;
        self.review(tree)?;
        Ok(message)
    }

    pub(super) fn keeps_rules(&mut self, tree: Oid) -> Step<()> {
        let (repo, parent) = (&self.executor.repo, self.base.parent);
        let changes = repo.changes(parent, tree)?;
        if changes.is_empty() || self.spec.thread.work.is_none() || !self.spec.task.isolate {
            return end(self.answered()?);
        }
        let conflicts = repo.unresolved(&self.base.conflicts, self.base.marked_in, tree)?;
        if !conflicts.is_empty() {
            return refuse(Rejection::Markers { conflicts });
        }
        broken_rule(repo, &self.spec, (parent, tree), &changes)?.map_or(Ok(()), refuse)
    }

    /// A conflict with nothing to mark may be settled by changing nothing. That choice must be
    /// saved on the new parent, or the old work would only conflict again.
    fn keep_resolution(&mut self, tree: Oid) -> Result<()> {
        let (repo, parent) = (&self.executor.repo, self.base.parent);
        let Some(work) = &self.spec.thread.work else { return Ok(()) };
        if self.base.conflicts.is_empty() || repo.parent_of(work.saved.commit)? == parent {
            return Ok(());
        }
        let name = self.spec.id.saved_ref();
        let commit = repo.write_commit(tree, &[parent], &self.spec.message())?;
        repo.save_ref(&name, commit)?;
        self.record(saved_event(repo, &name, &Saved::of(commit, tree))?)
    }
}

pub(super) fn heed(verdict: Verdict) -> Step<()> {
    match verdict {
        Verdict::Passed => Ok(()),
        Verdict::Failed(failure) => refuse(failure.into()),
        Verdict::Stopped => end(Finish::Stopped),
    }
}

pub(super) fn refuse(fault: Rejection) -> Step<()> {
    end(Finish::refused(fault))
}

pub(super) fn end<T>(finish: Finish) -> Step<T> {
    Err(Exit::Finish(Box::new(finish)))
}
