//! Running the run's check, in a slot that no agent works in.

use deepcode_mailbox::{Entry, Store};
use deepcode_merge::Oid;
use deepcode_merge::slot::SlotKind;
use deepcode_worker::Stop;

use super::Context;
use super::sandboxed::{SandboxedSlot, Verdict};
use crate::Error;
use crate::event::RunEvent;
use crate::fault::Gate;
use crate::plan::TaskName;
use crate::queue::Evidence;
use crate::settings::Settings;

/// Why a round of the merge queue ended early.
pub(super) enum Abort {
    Stopped,
    /// The run must stop, for this reason.
    Halt(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Abort {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) type Round<T> = Result<T, Abort>;

impl Context {
    /// Runs the check on `commit` and records the verdict. `tasks` are those whose merge is being
    /// judged; with none, this is the tree that they will be merged onto.
    pub(super) fn check(&self, commit: Oid, tasks: Vec<TaskName>, stop: &Stop) -> Round<()> {
        let tree = self.repo.tree_of(commit)?;
        let is_base = tasks.is_empty();
        let mut sandboxed = SandboxedSlot::open(self, SlotKind::Check, None, stop)?;
        let Some(command) = sandboxed.settings.check.clone() else { return Ok(()) };
        self.journal.note(RunEvent::CheckStarted { tree, tasks });
        sandboxed.slot.prepare(&self.pool, commit, tree)?;
        let verdict = match sandboxed.setup(None)? {
            Verdict::Passed => sandboxed.shell(Gate::RunCheck, &command, None)?,
            other => other,
        };
        // Whatever the check said, it was not about this tree.
        if !sandboxed.slot.is_intact() {
            drop(sandboxed);
            return Err(Abort::Halt("the slot kept for checks was deleted during a check".into()));
        }
        let recipe = recipe(tree, &sandboxed.settings);
        sandboxed.close();
        let failure = match verdict {
            Verdict::Passed => None,
            Verdict::Failed(failure) => Some(failure),
            Verdict::Stopped => return Err(Abort::Stopped),
        };
        if failure.is_some()
            && crate::layout::free_space(self.pool.dir()).is_some_and(|free| free < 4 << 20)
        {
            return Err(Abort::Halt("the disk is full, so the check cannot run".into()));
        }
        let hopeless =
            failure.as_ref().filter(|f| is_base && (f.unrunnable || f.gate == Gate::Setup));
        let halt = hopeless.map(|failure| {
            let advice = match failure.gate {
                Gate::Setup => "fix `setup`",
                _ => "a slot has only committed files, so name what installs the check's tools in `setup`",
            };
            failure.with_output(&format!(" before any work was merged ({advice})"))
        });
        let pass = failure.is_none().then(|| Entry::pass(recipe));
        self.journal.decide(|_| {
            (vec![RunEvent::Checked { tree, failure }.into()], pass.into_iter().collect())
        })?;
        halt.map_or(Ok(()), |reason| Err(Abort::Halt(reason)))
    }

    /// Learns early whether the check works at all, unless a recent run saw it pass on this tree.
    ///
    /// Such a pass is no evidence: if a batch fails, its base is checked before anyone is blamed.
    pub(super) fn check_base(&self, stop: &Stop) -> Round<()> {
        let (base, settings) = (self.start_point(None)?, self.settings());
        if settings.check.is_none()
            || Store::open(&self.repo.state_dir())?
                .has_passed(&recipe(self.repo.tree_of(base)?, &settings))?
        {
            return Ok(());
        }
        if !self.passes(base, Vec::new(), stop)? && self.evidence(base)? == Evidence::FailedOnce {
            self.check(base, Vec::new(), stop)?;
        }
        Ok(())
    }

    pub(super) fn evidence(&self, commit: Oid) -> Round<Evidence> {
        let tree = self.repo.tree_of(commit)?;
        Ok(self.journal.read(|state| state.evidence(tree)))
    }

    /// Whether `commit` passes, running the check only if that is not known.
    pub(super) fn passes(&self, commit: Oid, tasks: Vec<TaskName>, stop: &Stop) -> Round<bool> {
        if self.evidence(commit)? == Evidence::Unknown {
            self.check(commit, tasks, stop)?;
        }
        Ok(self.evidence(commit)? == Evidence::Passed)
    }
}

/// All that makes one run of the check the same as another.
fn recipe(tree: Oid, settings: &Settings) -> String {
    serde_json::json!([tree, settings.check, settings.setup, settings.sandbox]).to_string()
}
