//! Having the commit hooks pass a task's work.
//!
//! They run on the machine that has the checkout, also for a worker. They load the user's files and
//! programs, and many pass in silence when one of those is missing.

use deepcode_merge::Oid;
use deepcode_run::{Carried, Gate, Rejection, TaskEvent, Thread};
use deepcode_worker::Stop;
use serde::{Deserialize, Serialize};

use super::Attempt;
use super::verify::{Exit, Step, end, heed};
use crate::executor::{AttemptSpec, Channel, Events, Executor, Finish, Verdict};
use crate::{Error, Result};

const HERE: &str = " on this machine, where the commit hooks run with only what `setup` installs; \
                    `resume --no-verify` skips them";

/// Work that the hooks have passed, with their edits.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hooked {
    pub work: Carried,
    pub message: String,
}

/// Runs the hooks on the saved work of an attempt that a worker has. Returns its thread as their
/// edits leave it, and their message, or else how the slot session ends.
pub(in crate::executor) fn run(
    executor: &Executor,
    mut spec: AttemptSpec,
    events: &dyn Events,
    channel: Channel,
    stop: &Stop,
) -> Result<(Thread, Result<String, Finish>)> {
    // That is a slot of the worker's.
    spec.thread.slot = None;
    let mut attempt = Attempt::open(executor, spec, events, channel, stop)?;
    let outcome = match attempt.set_up_and_run_hooks() {
        Ok((_, message)) => Ok(message),
        Err(Exit::Finish(finish)) => Err(match *finish {
            // No agent on a worker could install what is missing here.
            Finish::With(TaskEvent::Refused { fault: Rejection::Check { failure, .. } })
                if failure.unrunnable || failure.gate == Gate::Setup =>
            {
                Finish::trouble(failure.with_output(HERE))
            }
            finish => finish,
        }),
        Err(Exit::Error(error @ Error::Store(_))) => return Err(error),
        Err(Exit::Error(error)) => Err(Finish::trouble(error)),
    };
    attempt.sandboxed.close();
    Ok((attempt.spec.thread, outcome))
}

impl Attempt<'_> {
    /// Returns the tree and the message, as the hooks leave them.
    pub(super) fn commit_hooks(&mut self, mut tree: Oid) -> Step<(Oid, String)> {
        if let Some(run_hooks) = self.channel.run_hooks {
            let Some(Hooked { work, message }) = run_hooks()? else { return end(Finish::Stopped) };
            let edited = self.executor.repo.tree_of(work.saved.commit)?;
            self.spec.thread.work = Some(work);
            if edited != tree {
                self.sandboxed.slot.apply(&self.executor.pool, tree, edited)?;
            }
            return Ok((edited, message));
        }
        if self.executor.runs_hook(&self.spec.settings, "pre-commit")? {
            tree = self.pre_commit(tree)?;
        }
        match self.sandboxed.hooked_message(tree, self.spec.message())? {
            Ok(message) => Ok((tree, message)),
            Err(verdict) => heed(verdict).map(|()| (tree, String::new())),
        }
    }

    fn set_up_and_run_hooks(&mut self) -> Step<(Oid, String)> {
        heed(self.prepare()?)?;
        self.commit_hooks(self.base.tree)
    }

    /// Returns the tree with the hook's edits.
    fn pre_commit(&mut self, mut tree: Oid) -> Step<Oid> {
        let owner = self.owner(self.spec.id.saved_ref().with_suffix("hooks"));
        let (pool, mut may_try_again) = (&self.executor.pool, true);
        loop {
            self.sandboxed.slot.stage_for_commit(pool, tree, &owner.message, false)?;
            let verdict = self.sandboxed.hook(Gate::PreCommit, "pre-commit", Vec::new())?;
            if matches!(verdict, Verdict::Stopped) {
                return end(Finish::Stopped);
            }
            let saved = self.save(&owner)?.or_else(end)?;
            let is_edited = saved.commit.is_some();
            if is_edited {
                tree = saved.tree;
                self.keeps_rules(tree)?;
            }
            // Formatters under the pre-commit framework fail precisely when they have fixed a file.
            if !is_edited
                || matches!(verdict, Verdict::Passed)
                || !std::mem::take(&mut may_try_again)
            {
                return heed(verdict).map(|()| tree);
            }
        }
    }
}
