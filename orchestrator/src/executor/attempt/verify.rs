//! What a task's work must pass in its own slot: the rules, the commit hooks, and its own check.

use std::ops::ControlFlow::{self, Break, Continue};

use deepcode_merge::Oid;
use deepcode_merge::slot::Saved;
use deepcode_run::merge_queue::protected;
use deepcode_run::{Ending, Gate, Rejection, Rule, TaskEvent};

use super::Attempt;
use crate::Result;
use crate::executor::{Finish, Verdict};
use crate::receipt::saved_event;

/// Goes on with a value, or ends the slot session.
type Step<T> = Result<ControlFlow<Finish, T>>;

macro_rules! proceed {
    ($step:expr) => {
        match $step? {
            Continue(value) => value,
            Break(finish) => return Ok(Break(finish)),
        }
    };
}

impl Attempt<'_> {
    /// Judges `tree`, which the slot holds: the parent's tree with the task's change.
    pub(super) fn verify(&mut self, tree: Oid) -> Result<Finish> {
        Ok(match self.pass_gates(tree)? {
            Continue(message) => Finish::With(TaskEvent::Offered { message }),
            Break(finish) => finish,
        })
    }

    /// How a task that has nothing to merge ends.
    pub(super) fn answered(&self) -> Finish {
        if let Some(work) =
            self.spec.thread.in_doubt.iter().flatten().last().filter(|_| self.spec.agent.is_some())
        {
            let saved = &work.name;
            return Finish::failed(format!(
                "it did not redo the work that a power cut left in doubt, which is saved as {saved}"
            ));
        }
        let unchanged = Finish::With(TaskEvent::Ended { ending: Ending::Unchanged });
        self.fits_schema().break_value().unwrap_or(unchanged)
    }

    fn fits_schema(&self) -> ControlFlow<Finish> {
        let schema =
            self.spec.task.output_schema.as_ref().filter(|_| self.spec.thread.output.is_none());
        let answer = self.spec.thread.answer.as_deref().unwrap_or_default();
        match schema.map(|schema| deepcode_config::plan::check_output(schema, answer)) {
            Some(Err(cause)) => refused(Rejection::Output { cause }),
            _ => Continue(()),
        }
    }

    fn pass_gates(&mut self, mut tree: Oid) -> Step<String> {
        proceed!(self.keeps_rules(tree));
        proceed!(Result::<_>::Ok(self.fits_schema()));
        self.keep_resolution(tree)?;
        if self.executor.runs_hook(&self.spec.settings, "pre-commit")? {
            tree = proceed!(self.pre_commit(tree));
        }
        let message = match self.sandboxed.hooked_message(tree, self.spec.message())? {
            Ok(message) => message,
            Err(verdict) => return Ok(heed(verdict).map_continue(|()| String::new())),
        };
        if let Some(check) = self.spec.task.check.clone() {
            proceed!(self.sandboxed.shell(Gate::TaskCheck, &check).map(heed));
        }
        Ok(Continue(message))
    }

    fn keeps_rules(&self, tree: Oid) -> Step<()> {
        let (repo, parent) = (&self.executor.repo, self.base.parent);
        let changes = repo.changes(parent, tree)?;
        if changes.is_empty() || self.spec.thread.work.is_none() || !self.spec.task.isolate {
            return Ok(Break(self.answered()));
        }
        let conflicts = repo.unresolved(&self.base.conflicts, self.base.marked_in, tree)?;
        if !conflicts.is_empty() {
            return Ok(refused(Rejection::Markers { conflicts }));
        }
        let allowed = &self.spec.task.paths;
        let outside =
            changes.iter().filter(|c| !allowed.is_empty() && !allowed.matches(c.path.as_path()));
        let emptied = changes.iter().filter(|_| tree == repo.empty_tree() && changes.len() > 1);
        let broken = [
            (Rule::Submodule, repo.edited_submodules(parent, tree, &changes)?),
            (Rule::Protected, protected(&self.sandboxed.settings.checks.protect, &changes)),
            (Rule::OutsidePaths, outside.map(|change| change.path.clone()).collect()),
            (Rule::DeletedEverything, emptied.map(|change| change.path.clone()).collect()),
        ];
        let fault = broken.into_iter().find(|(_, paths)| !paths.is_empty());
        Ok(fault.map_or(Continue(()), |(rule, paths)| refused(Rejection::Rule { rule, paths })))
    }

    /// A conflict with nothing to mark may be settled by changing nothing. That choice must be
    /// saved on the new parent, or the old work would only conflict again.
    fn keep_resolution(&mut self, tree: Oid) -> Result<()> {
        let (repo, parent) = (&self.executor.repo, self.base.parent);
        match &self.spec.thread.work {
            Some(work)
                if !self.base.conflicts.is_empty()
                    && repo.parent_of(work.saved.commit)? != parent =>
            {
                let name = self.spec.id.saved_ref();
                let commit = repo.write_commit(tree, &[parent], &self.spec.message())?;
                repo.save_ref(&name, commit)?;
                self.record(saved_event(repo, &name, &Saved::of(commit, tree))?)
            }
            _ => Ok(()),
        }
    }

    /// Returns the tree with the hook's edits.
    fn pre_commit(&mut self, mut tree: Oid) -> Step<Oid> {
        let owner = self.owner(self.spec.id.saved_ref().with_suffix("hooks"));
        let mut may_try_again = true;
        loop {
            self.sandboxed.slot.stage_for_commit(
                &self.executor.pool,
                tree,
                &owner.message,
                false,
            )?;
            let verdict = self.sandboxed.hook(Gate::PreCommit, "pre-commit", Vec::new())?;
            if matches!(verdict, Verdict::Stopped) {
                return Ok(Break(Finish::Stopped));
            }
            let edited = match self.save(&owner)? {
                Ok(saved) => saved.commit.map(|_| saved.tree),
                Err(finish) => return Ok(Break(finish)),
            };
            if let Some(edited) = edited {
                tree = edited;
                proceed!(self.keeps_rules(tree));
            }
            // Formatters under the pre-commit framework fail precisely when they have fixed a file.
            if edited.is_none()
                || matches!(verdict, Verdict::Passed)
                || !std::mem::take(&mut may_try_again)
            {
                return Ok(heed(verdict).map_continue(|()| tree));
            }
        }
    }
}

fn heed(verdict: Verdict) -> ControlFlow<Finish> {
    match verdict {
        Verdict::Passed => Continue(()),
        Verdict::Failed(failure) => refused(Rejection::Check { failure, clash: None }),
        Verdict::Stopped => Break(Finish::Stopped),
    }
}

fn refused<T>(fault: Rejection) -> ControlFlow<Finish, T> {
    Break(Finish::With(TaskEvent::Refused { fault }))
}
