//! What passes between a coordinator and an executor.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use deepcode_config::plan::{TaskName, TaskSpec};
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::Oid;
use deepcode_run::scheduler::Throttle;
use deepcode_run::{
    Ending, Event, Gate, Rejection, RunState, StopReason, Task, TaskEvent, Thread, TrustState,
};
use deepcode_worker::{Activity, Denial, SandboxMode, Stop};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AttemptBase, Hooked, Verdict};
use crate::Result;
use crate::agents::OnWorker;
use crate::ipc::ParentLink;
use crate::layout::SessionId;

/// All that an attempt has to know of its run when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptSpec {
    pub id: SessionId,
    pub task: TaskSpec,
    /// What the task is told that it is called: for an entrant, its race's name.
    pub known_as: TaskName,
    pub agent: Option<AgentName>,
    pub model: Option<String>,
    /// The attempt keeps this up to date with its own events.
    pub thread: Thread,
    /// The commit to work on. Work that is finished stays on the one that it was made on.
    pub start: Oid,
    /// Set for a worker, which lacks the user's merge drivers.
    pub base: Option<AttemptBase>,
    pub has_landed: bool,
    pub has_repairs_left: bool,
    pub reviewer: Option<AgentName>,
    /// The answer and the output of each task that it needs.
    pub needs: Vec<(TaskName, Option<String>, Option<Value>)>,
    pub settings: Settings,
    /// For the whole attempt, and what is left of that.
    pub timeout: (Duration, Duration),
    pub checkout: Option<PathBuf>,
    pub trust: TrustState,
    pub is_shared: bool,
    /// A person works in place of the agent or the command.
    pub is_by_hand: bool,
}

impl AttemptSpec {
    pub fn new(state: &RunState, task: &Task, start: Oid) -> Self {
        let settings = &state.settings;
        let need = |&id| {
            let Task { spec, thread, .. } = state.task(id);
            (spec.name.clone(), thread.answer.clone(), thread.output.clone())
        };
        Self {
            id: SessionId::of(&state.id, task),
            task: task.spec.clone(),
            known_as: state.task(task.race.racing_for.unwrap_or(task.id)).name().clone(),
            agent: task.agent.clone(),
            model: task.model(settings).map(String::from),
            thread: task.thread.clone(),
            start,
            base: None,
            has_landed: !task.landing.commits.is_empty(),
            has_repairs_left: task.has_repairs_left(settings),
            reviewer: task.reviewer(settings).cloned(),
            needs: task.needs.iter().map(need).collect(),
            settings: settings.clone(),
            timeout: (task.timeout(settings), task.time_left(settings)),
            checkout: state.spec.checkout.clone(),
            trust: state.spec.standing.clone(),
            is_shared: state.spec.shared,
            is_by_hand: false,
        }
    }

    /// Applies one of the attempt's own events, and gives it as the log has it.
    pub fn apply(&mut self, event: TaskEvent) -> Event {
        self.thread.apply(&event, self.agent.is_some());
        Event::Task { task: self.task.name.clone(), event }
    }

    pub fn message(&self) -> String {
        deepcode_secrets::mask(&self.thread.message(&self.task))
    }

    /// Whether it is a prompt whose result is a change, rather than an answer.
    pub(super) fn asks_for_change(&self) -> bool {
        let can_write = self.task.isolate && self.settings.slots.sandbox != SandboxMode::ReadOnly;
        self.agent.is_some() && can_write && self.task.output_schema.is_none()
    }

    /// The commands that its work must pass.
    pub(super) fn checks(&self) -> Vec<(Gate, String)> {
        let all =
            [(Gate::TaskCheck, &self.task.check), (Gate::RunCheck, &self.settings.checks.check)];
        all.into_iter().filter_map(|(gate, command)| Some((gate, command.clone()?))).collect()
    }
}

/// A tree to judge in a slot that no agent works in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CheckSpec {
    pub commit: Oid,
    /// The commit's own tree, or one that is about to be committed on it.
    pub tree: Oid,
    /// What is being checked, for the transcript.
    pub about: String,
    /// Where the target stands without the work that is judged.
    pub target_tip: Oid,
    /// What to run after `setup`, until one fails.
    pub commands: Vec<(Gate, String)>,
    /// Where a task's own check starts.
    pub task_dir: Option<String>,
    pub settings: Settings,
}

/// The error is trouble with the machine, which says nothing about the tree.
pub(crate) type Checked = Result<Verdict, String>;

/// Runs the run's check where that belongs.
pub(crate) type RunCheck<'a> = dyn Fn(CheckSpec, &Stop) -> Result<Checked> + Sync + 'a;

/// Has the commit hooks run on the attempt's saved work. `None` ends the slot session.
pub(crate) type RunHooks<'a> = dyn Fn() -> Result<Option<Hooked>> + Sync + 'a;

/// Where an executor reports.
pub(crate) trait Events: Sync {
    /// Returns once `events` are durable and the inbox reflects them. It fails if the run's lease
    /// is lost, even with no events.
    fn record(&self, events: Vec<Event>) -> Result<()>;

    /// Like [`Self::record`], without waiting.
    fn note(&self, event: Event);

    /// Returns once the inbox reflects all that was noted.
    fn catch_up(&self) {}

    /// Notes that the sandbox has refused something, unless that is known.
    fn denied(&self, denial: Denial);

    /// Whether a check that passes is worth a second run, to name the files that it was refused.
    fn explains_passes(&self) -> bool {
        false
    }

    /// Begins the transcript of one turn or command, which has a bound of its own.
    fn begin_step(&self, tool: &str, summary: &str);

    fn log(&self, activity: Activity);

    /// From now until the check ends, the transcript is also part of that of the run's checks.
    fn begin_check(&self, about: &str);

    fn end_check(&self);
}

/// What comes to an attempt from its run.
pub(crate) struct Channel<'a> {
    pub inbox: tokio::sync::watch::Receiver<deepcode_run::Inbox>,
    pub parent: ParentLink,
    /// Locks that must be held until the attempt's last process is dead.
    pub leases: Vec<Arc<File>>,
    /// Set if the run's check is for other machines than the attempt's.
    pub run_check: Option<&'a RunCheck<'a>>,
    /// Set on a worker, if the checkout has commit hooks.
    pub run_hooks: Option<&'a RunHooks<'a>>,
    pub on_worker: Option<OnWorker>,
}

impl Channel<'_> {
    pub fn new(
        inbox: tokio::sync::watch::Receiver<deepcode_run::Inbox>,
        parent: ParentLink,
    ) -> Self {
        Self {
            inbox,
            parent,
            leases: Vec::new(),
            run_check: None,
            run_hooks: None,
            on_worker: None,
        }
    }
}

/// How a slot session ended. The dispatcher records it, once the slot and the permit are free.
#[derive(Serialize, Deserialize)]
pub(crate) enum Finish {
    With(TaskEvent),
    Throttled(Throttle),
    LoginFailed(String),
    /// The coordinator asked for that, and knows why.
    Stopped,
    /// Its worker is gone, or is shutting down.
    Displaced,
}

impl Finish {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::With(TaskEvent::failed(reason))
    }

    pub fn refused(fault: Rejection) -> Self {
        Self::With(TaskEvent::Refused { fault })
    }

    /// For trouble that is the machine's, and no fault of the task's.
    pub fn trouble(reason: impl ToString) -> Self {
        let ending =
            Ending::Stopped { reason: StopReason::Trouble(reason.to_string()), resumable: true };
        Self::With(TaskEvent::Ended { ending })
    }
}
