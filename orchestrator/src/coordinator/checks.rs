//! Having the run's check run, and recording its verdict.

use deepcode_config::settings::Settings;
use deepcode_mailbox::{Entry, Store};
use deepcode_merge::{Error as GitError, Oid};
use deepcode_run::merge_queue::Check;
use deepcode_run::{Capacity, Fact, Gate, RunEvent};
use deepcode_text::list;
use deepcode_types::RunsOn;
use deepcode_worker::Stop;

use super::Context;
use super::attempts::Sink;
use crate::Error;
use crate::executor::{CheckSpec, Checked, Events, Verdict};

/// Why a check, or a step of the merge queue, ended early.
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

impl Abort {
    /// Merges have no ref until they are accepted, so `git gc --prune=now` can remove them.
    pub fn may_be_pruning(&self) -> bool {
        matches!(self, Self::Failed(Error::Git(GitError::Git { .. } | GitError::Object { .. })))
    }
}

pub(super) type Round<T> = Result<T, Abort>;

impl Context {
    /// Runs a check that is on record as started, and records its verdict unless it was cancelled.
    pub(super) fn check(&self, check: Check, stop: &Stop) -> Round<()> {
        let Check { number, commit, tree, tasks } = check;
        let is_base = tasks.is_empty();
        let settings = self.settings();
        let recipe = recipe(tree, &settings);
        let target_tip = self.journal.read(|state| state.onto);
        let mut sink = Sink::new(self, None);
        sink.queued_as = Some(number);
        let about =
            if is_base { "the base".into() } else { format!("the merge of {}", list(&tasks)) };
        let commands = Vec::from_iter(settings.checks.check.clone().map(|it| (Gate::RunCheck, it)));
        let spec =
            CheckSpec { commit, tree, about, target_tip, commands, task_dir: None, settings };
        let failure = match self.run_check(spec, &sink, stop)? {
            Ok(Verdict::Passed) => None,
            Ok(Verdict::Failed(failure)) => Some(failure),
            Ok(Verdict::Stopped) => return Err(Abort::Stopped),
            Err(trouble) => return Err(Abort::Halt(trouble)),
        };
        let hopeless =
            failure.as_ref().filter(|f| is_base && (f.unrunnable || f.gate == Gate::Setup));
        let halt = hopeless.map(|failure| {
            let advice = match failure.gate {
                _ if self.journal.read(|state| state.spec.has_default_check) => {
                    "that is what was found in the project; set `check` and `setup`, or use `--no-check`"
                }
                Gate::Setup => "fix `setup`",
                _ => "a slot has only committed files, so name what installs the check's tools in `setup`",
            };
            failure.with_output(&format!(" before any work was merged ({advice})"))
        });
        let pass = failure.is_none().then(|| Entry::pass(recipe));
        self.journal.learn(Fact::Capacity(self.capacity()));
        self.journal.decide_with(|state| {
            let is_awaited = state.checking.iter().any(|check| check.number == number);
            let checked = is_awaited.then(|| RunEvent::Checked { number, tree, failure }.into());
            (checked.into_iter().collect(), pass.into_iter().collect())
        })?;
        halt.map_or(Ok(()), |reason| Err(Abort::Halt(reason)))
    }

    /// Runs a check on the machines that the run's check is for.
    pub(super) fn run_check(
        &self,
        spec: CheckSpec,
        events: &dyn Events,
        stop: &Stop,
    ) -> crate::Result<Checked> {
        match spec.settings.machines.of_check() {
            RunsOn::Local => self.executor.check(spec, events, stop),
            _ => self.remote.check(&spec, &self.executor, events, stop),
        }
    }

    /// What those machines have room for.
    pub(super) fn capacity(&self) -> Capacity {
        let settings = self.settings();
        match settings.machines.of_check() {
            RunsOn::Local => self.executor.capacity(),
            _ => self.remote.capacity(&settings),
        }
    }

    /// Has the queue learn early whether the check works at all, unless a recent run saw it pass on
    /// this tree.
    ///
    /// Such a pass is no evidence: if a merge fails, its base is checked before anyone is blamed.
    pub(super) fn look_at_base(&self) -> Round<()> {
        let settings = self.settings();
        if settings.checks.check.is_some() {
            let base = self.start_point(None)?;
            let tree = self.repo.tree_of(base)?;
            if !Store::open(&self.repo.state_dir())?.has_passed(&recipe(tree, &settings))? {
                self.journal.learn(Fact::UntriedBase(base, tree));
            }
        }
        Ok(())
    }
}

/// All that makes one run of the check the same as another.
fn recipe(tree: Oid, settings: &Settings) -> String {
    let Settings { checks, slots, machines, .. } = settings;
    let place = (&machines.remote, machines.of_check());
    serde_json::json!([tree, checks.check, checks.setup, slots.sandbox, slots.network, place])
        .to_string()
}
