//! What a task's work must pass in its own slot: the rules, the commit hooks, and its own check.

use std::ops::ControlFlow::{self, Break, Continue};

use deepcode_merge::slot::Saved;
use deepcode_merge::{Change, Oid};

use super::attempt::{Attempt, Finish, saved_event};
use super::sandboxed::Verdict;
use crate::Result;
use crate::event::{Ending, TaskEvent};
use crate::fault::{Gate, Rejection, Rule};
use crate::layout::session_ref;
use crate::plan::Globs;
use crate::transcript::Recorder;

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
            self.task.in_doubt.iter().flatten().last().filter(|_| self.task.agent.is_some())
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
        let schema = self.task.spec.output_schema.as_ref().filter(|_| self.task.output.is_none());
        let answer = self.task.answer.as_deref().unwrap_or_default();
        match schema.map(|schema| crate::plan::check_output(schema, answer)) {
            Some(Err(cause)) => refused(Rejection::Output { cause }),
            _ => Continue(()),
        }
    }

    fn pass_gates(&mut self, mut tree: Oid) -> Step<String> {
        proceed!(self.keeps_rules(tree));
        proceed!(Result::<_>::Ok(self.fits_schema()));
        self.keep_resolution(tree)?;
        if self.cx.runs_hook("pre-commit")? {
            tree = proceed!(self.pre_commit(tree));
        }
        let mut log = Recorder::new(&self.cx.journal, &self.task);
        let message = match self.sandboxed.hooked_message(tree, self.task.message(), &mut log)? {
            Ok(message) => message,
            Err(verdict) => return Ok(heed(verdict).map_continue(|()| String::new())),
        };
        if let Some(check) = self.task.spec.check.clone() {
            proceed!(self.sandboxed.shell(Gate::TaskCheck, &check, Some(&mut log)).map(heed));
        }
        Ok(Continue(message))
    }

    fn keeps_rules(&self, tree: Oid) -> Step<()> {
        let (repo, parent) = (&self.cx.repo, self.base.parent);
        let changes = repo.changes(parent, tree)?;
        if changes.is_empty() || self.task.work.is_none() || !self.task.spec.isolate {
            return Ok(Break(self.answered()));
        }
        let conflicts = repo.unresolved(&self.base.conflicts, self.base.marked_in, tree)?;
        if !conflicts.is_empty() {
            return Ok(refused(Rejection::Markers { conflicts }));
        }
        let allowed = &self.task.spec.paths;
        let outside =
            changes.iter().filter(|c| !allowed.is_empty() && !allowed.matches(c.path.as_path()));
        let emptied = changes.iter().filter(|_| tree == repo.empty_tree() && changes.len() > 1);
        let broken = [
            (Rule::Submodule, repo.edited_submodules(parent, tree, &changes)?),
            (Rule::Protected, protected(&self.sandboxed.settings.protect, &changes)),
            (Rule::OutsidePaths, outside.map(|change| change.path.clone()).collect()),
            (Rule::DeletedEverything, emptied.map(|change| change.path.clone()).collect()),
        ];
        let fault = broken.into_iter().find(|(_, paths)| !paths.is_empty());
        Ok(fault.map_or(Continue(()), |(rule, paths)| refused(Rejection::Rule { rule, paths })))
    }

    /// A conflict with nothing to mark may be settled by changing nothing. That choice must be
    /// saved on the new parent, or the old work would only conflict again.
    fn keep_resolution(&mut self, tree: Oid) -> Result<()> {
        let (repo, parent) = (&self.cx.repo, self.base.parent);
        match &self.task.work {
            Some(work)
                if !self.base.conflicts.is_empty()
                    && repo.parent_of(work.saved.commit)? != parent =>
            {
                let name = session_ref(&self.cx.run, &self.task);
                let commit = repo.write_commit(tree, &[parent], &self.task.message())?;
                repo.save_ref(&name, commit)?;
                self.record(saved_event(repo, &name, &Saved::of(commit, tree))?)
            }
            _ => Ok(()),
        }
    }

    /// Returns the tree with the hook's edits.
    fn pre_commit(&mut self, mut tree: Oid) -> Step<Oid> {
        let owner = self.owner(session_ref(&self.cx.run, &self.task).with_suffix("hooks"));
        let mut may_try_again = true;
        loop {
            self.sandboxed.slot.stage_for_commit(&self.cx.pool, tree, &owner.message, false)?;
            let mut log = Recorder::new(&self.cx.journal, &self.task);
            let verdict =
                self.sandboxed.hook(Gate::PreCommit, "pre-commit", Vec::new(), &mut log)?;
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

pub(super) fn protected(protect: &Globs, changes: &[Change]) -> Vec<deepcode_merge::RepoPath> {
    let paths = changes.iter().map(|change| &change.path);
    paths.filter(|path| protect.matches(path.as_path())).cloned().collect()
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
