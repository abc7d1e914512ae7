//! Handing tasks to a coordinator that runs in the background.

use std::time::Duration;

use deepcode_config::plan::{Plan, TaskSpec};
use deepcode_config::settings::Layer;
use deepcode_mailbox::RunId;
use deepcode_run::mail::Receipt;
use deepcode_run::{Hold, Millis, RunSpec, RunState, Task};
use serde::Serialize;

use super::{Handled, Prepared, Workspace};
use crate::clock::now;
use crate::view::report::TaskReport;
use crate::{Coordinator, Refusal, Request, Result, Stop, layout, notify, uncommitted, view};

/// How long a shared run that has gone quiet stays open: one day's work is one run.
const OPEN_FOR: Duration = Duration::from_hours(12);
/// A run's log is read whole by every command, so a shared one must not grow for ever.
const MOST_TASKS: usize = 500;
/// How many of the newest runs can be open.
pub(super) const RECENT: usize = 8;

/// A task that has been accepted.
#[derive(Debug, Serialize)]
pub struct Spawned {
    /// The run that it joined or opened.
    pub run: RunId,
    /// How it stands now.
    #[serde(flatten)]
    pub task: TaskReport,
    /// Uncommitted changes in the checkout, which the task will not see.
    pub unseen_edits: Vec<String>,
    /// Whether it starts from the checkout's files, so that it lacks only secret and large ones.
    #[serde(skip)]
    pub is_uncommitted: bool,
}

impl Workspace {
    /// Adds `task` to the repository's open run, or opens one, and returns at once.
    ///
    /// `flags` are settings for the whole run, laid over the config files. Spawns share a run only
    /// if all of its settings are the same.
    pub fn spawn(&self, task: TaskSpec, flags: Layer) -> Result<Spawned> {
        self.spawn_until(task, flags, &Stop::new())
    }

    pub(crate) fn spawn_until(&self, task: TaskSpec, flags: Layer, stop: &Stop) -> Result<Spawned> {
        self.refuse_nesting()?;
        let settings = layout::settings(flags, self.repo.checkout())?;
        let is_uncommitted = settings.branches.uncommitted;
        let (name, sees_checkout) = (task.name.clone(), !task.isolate);
        let prepared = self.prepare_plan(Plan::new(settings, vec![task]))?;
        let unseen = prepared.local_edits.iter().filter(|_| !sees_checkout);
        let unseen_edits = unseen.map(ToString::to_string).collect();
        let run = self.share(prepared, stop, |_, _| true)?;
        let view = self.view(&run)?;
        let unknown = || Refusal::no_such_task(view.state(), name.as_str());
        let task = view.state().find(&name).ok_or_else(unknown)?;
        Ok(Spawned { task: view.glance(task), run, unseen_edits, is_uncommitted })
    }

    /// Starts a prepared run in the background. It joins the open run if that is at work with the
    /// same settings, and has none of its names.
    pub fn detach(&self, prepared: Prepared) -> Result<RunId> {
        let names: Vec<_> =
            prepared.state().tasks().iter().map(|task| task.name().clone()).collect();
        self.share(prepared, &Stop::new(), |open, live| {
            live && names.iter().all(|name| open.find(name).is_none())
        })
    }

    /// Puts `request` to the run's coordinator, starting one in the background if there is work for it.
    pub fn request_detached(&self, run: &RunId, request: &Request) -> Result<Option<Receipt>> {
        self.request_until(run, request, &Stop::new())
    }

    /// Like [`Self::request_detached`], giving up at `stop` if the coordinator has not answered.
    pub(crate) fn request_until(
        &self,
        run: &RunId,
        request: &Request,
        stop: &Stop,
    ) -> Result<Option<Receipt>> {
        let (handled, receipt) = self.put(run, request, stop)?;
        if let Handled::Here(coordinator) = handled {
            coordinator.detach()?;
        }
        Ok(receipt)
    }

    /// Drives `run` with the lease that [`Coordinator::detach`] passed on as stdin.
    pub fn drive_detached(&self, run: &RunId, stop: &Stop) -> Result<()> {
        let store = self.store()?;
        let lease = store.inherit_lease(run)?;
        let (state, _) = view::load(&store, run)?;
        Coordinator::new(self.repo_of(&state), self.program.clone(), store, lease, state)?
            .drive(stop)
    }

    fn share(
        &self,
        mut prepared: Prepared,
        stop: &Stop,
        may_join: impl Fn(&RunState, bool) -> bool,
    ) -> Result<RunId> {
        // Spawns at the same moment must not each open a run.
        let _turn = self.repo.lock("spawn")?;
        if let Some((open, _)) =
            self.open_run(&prepared)?.filter(|(open, live)| may_join(open, *live))
        {
            let request = Request::Spawn { tasks: prepared.tasks };
            self.request_until(&open.id, &request, stop)?;
            return Ok(open.id);
        }
        prepared.open_to_spawns()?;
        let coordinator = self.start(prepared)?;
        let run = coordinator.run().clone();
        coordinator.detach()?;
        Ok(run)
    }

    /// The shared run that `prepared` could be part of, and whether it has a coordinator.
    fn open_run(&self, prepared: &Prepared) -> Result<Option<(RunState, bool)>> {
        let wanted = prepared.state();
        let mut is_overtaken = false;
        for run in self.runs(RECENT)? {
            let store = self.store()?;
            let Some(spec) = view::spec(&store, &run)?.filter(|spec| spec.shared) else {
                is_overtaken = true;
                continue;
            };
            let (same_target, same_base) =
                (spec.target == wanted.spec.target, spec.base == wanted.spec.base);
            let for_pull_requests = wanted.spec.unborn && !wanted.spec.detached;
            let same_branches = match (spec.detached, wanted.spec.detached) {
                _ if spec.settings.branches.uncommitted => spec.source == wanted.spec.source,
                // Each run has a branch of its own making.
                _ if for_pull_requests => spec.unborn && spec.source == wanted.spec.source,
                (false, false) => {
                    same_target && (same_base || spec.settings.branches.base.is_none())
                }
                (was, is) => was == is && same_base,
            };
            if !same_branches
                || !is_alike(&spec, wanted)
                || notify::hook_of(&self.repo, &run) != prepared.notify
                || spec.standing != wanted.spec.standing
                || spec.checkout.as_deref() != self.repo.checkout()
            {
                continue;
            }
            // A run that cannot be read must not keep all later spawns from starting.
            let Ok((state, _)) = view::load(&store, &run) else { continue };
            let is_related = |task: &Task| {
                task.spec.needs.iter().chain([task.name()]).any(|name| state.find(name).is_some())
            };
            let is_related = wanted.tasks().iter().any(is_related);
            if state.spec.settings != wanted.settings
                && !(is_related && is_alike(&state.spec, wanted))
            {
                continue;
            }
            if for_pull_requests && !same_base && !is_related {
                continue;
            }
            let tip = uncommitted::target_tip(&self.repo, &run, &spec)?;
            // Other files would change what the run's earlier tasks are checked with.
            if spec.settings.branches.uncommitted && !is_related {
                let tree = tip.map(|tip| self.repo.tree_of(tip)).transpose()?;
                let has_needs = wanted.tasks().iter().any(|task| !task.spec.needs.is_empty());
                if has_needs || tree != Some(self.repo.tree_of(wanted.spec.base)?) {
                    continue;
                }
            }
            let live = store.is_leased(&run)?;
            let is_recent =
                !is_overtaken && now() - state.changed_at < OPEN_FOR.as_millis() as Millis;
            // Behind work that cannot land, only what builds on that work should have to wait.
            let is_stuck = matches!(state.hold, Some(Hold::Diverged { .. } | Hold::Blocked { .. }))
                && state.holds_work()
                && !is_related;
            let is_unborn = spec.detached || (spec.unborn && state.onto == spec.target_tip);
            let has_target = is_unborn || tip.is_some();
            let has_room = state.is_busy() || state.tasks().len() < MOST_TASKS;
            let is_open = (live || is_recent) && has_target && has_room && !is_stuck;
            return Ok(is_open.then_some((state, live)));
        }
        Ok(None)
    }
}

/// Whether the settings are the same, but for a default check that work has changed since.
fn is_alike(open: &RunSpec, wanted: &RunState) -> bool {
    let mut settings = wanted.settings.clone();
    if open.has_default_check && wanted.spec.has_default_check {
        settings.checks.check.clone_from(&open.settings.checks.check);
        settings.checks.setup.clone_from(&open.settings.checks.setup);
    }
    settings == open.settings
}
