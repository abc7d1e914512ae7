//! The parent: the process that holds a run's lease and carries its decisions out.
//!
//! A dispatcher thread decides. Each slot session of a task, and each round of the merge queue, is a job
//! for a pool of threads that may block on git. Child processes are driven by the async runtime.

mod attempt;
mod checks;
mod detach;
mod dispatch;
mod hooks;
mod integrate;
mod landing;
mod lost;
mod overlap;
mod permits;
mod prompt;
mod requests;
mod run_branch;
mod salvage;
mod sandboxed;
mod switchboard;
mod turn;
mod verify;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use deepcode_mailbox::{RunId, RunLease, Store};
use deepcode_merge::Repo;
use deepcode_merge::slot::{Pool, PoolOptions, SlotReader};
use deepcode_worker::Stop;
use tokio::runtime::Runtime;

pub(crate) use self::salvage::{cut_off, read_receipt, salvage};
pub(crate) use self::sandboxed::{ExecEnvs, format_duration, within};
use crate::event::{Event, RunEvent};
use crate::journal::Journal;
use crate::layout::{self, Layout};
use crate::mail::Receipt;
use crate::request;
use crate::settings::Settings;
use crate::state::{RunState, Task, TaskId};
use crate::{Request, Result};

/// A run that this process has leased. Nothing happens until it is [driven](Self::drive).
pub struct Parent {
    cx: Context,
    store: Store,
    /// Whether to try landing what is on the run branch, even if no task has anything to add.
    lands: bool,
}

/// What the dispatcher and its jobs share.
struct Context {
    run: RunId,
    repo: Arc<Repo>,
    pool: Pool,
    layout: Layout,
    exec_envs: ExecEnvs,
    journal: Journal,
    /// Views into the slots where tasks are at work, by task and slot session.
    readers: Mutex<BTreeMap<(TaskId, u32), SlotReader>>,
}

impl Parent {
    /// Begins a new run's log with `events`.
    pub(crate) fn begin(
        repo: Arc<Repo>,
        supervisor: PathBuf,
        store: Store,
        lease: RunLease,
        state: RunState,
        events: Vec<Event>,
    ) -> Result<Self> {
        let parent = Self::new(repo, supervisor, store, lease, state)?;
        parent.cx.journal.record(events)?;
        Ok(parent)
    }

    /// Takes over a run that has no parent, first putting right whatever the last one left.
    pub(crate) fn take_over(
        repo: Arc<Repo>,
        supervisor: PathBuf,
        store: Store,
        lease: RunLease,
        state: RunState,
    ) -> Result<Self> {
        let parent = Self::new(repo, supervisor, store, lease, state)?;
        let cx = &parent.cx;
        let events = [vec![RunEvent::TakenOver.into()], cx.recover()?].concat();
        cx.journal.record(events)?;
        cx.write_off_lost_work()?;
        cx.notice_rewrites()?;
        Ok(parent)
    }

    pub(crate) fn new(
        repo: Arc<Repo>,
        supervisor: PathBuf,
        store: Store,
        lease: RunLease,
        state: RunState,
    ) -> Result<Self> {
        repo.recover()?;
        let exec_envs = ExecEnvs::new(&repo, supervisor, &state.settings)?;
        let cx = Context {
            run: state.id.clone(),
            pool: pool(&repo, &state.settings, Some(state.spec.target.clone()))?,
            layout: Layout::new(&repo.state_dir()),
            journal: Journal::new(state, lease)?,
            exec_envs,
            readers: Mutex::default(),
            repo,
        };
        Ok(Self { cx, store, lands: true })
    }

    pub fn run(&self) -> &RunId {
        &self.cx.run
    }

    /// Acts on this process's own request, if `validate` passes the state that it would lead to.
    pub(crate) fn accept(
        &mut self,
        request: &Request,
        validate: impl FnOnce(&RunState) -> Result<()>,
    ) -> Result<Option<Receipt>> {
        let now = self.cx.request_context(request)?;
        let mut state = self.cx.journal.read(RunState::clone);
        let events = request::decide(&state, request, now)?;
        events.iter().for_each(|event| state.apply(state.changed_at, event));
        if !matches!(request, Request::Stop { .. }) {
            validate(&state)?;
        }
        // Resuming a run that finished with its work held changes nothing: that is for `land`.
        self.lands = !matches!(request, Request::Resume { amendment } if amendment.is_empty())
            || state.hold.is_none();
        let receipt = request::receipt(&events);
        self.cx.journal.record(events).map(|()| receipt)
    }

    /// Works until every task is at rest, or until `stop`, which saves what is unfinished.
    pub fn drive(self, stop: &Stop) -> Result<()> {
        dispatch::run(&self.cx, &self.store, self.lands, stop)
    }
}

pub(crate) fn pool(
    repo: &Arc<Repo>,
    settings: &Settings,
    target: Option<deepcode_merge::Branch>,
) -> Result<Pool> {
    let warm = settings.warm.clone();
    let options = PoolOptions {
        root: layout::slot_root(settings)?,
        warm: Box::new(move |path| warm.matches(path.as_path())),
        target,
    };
    Ok(Pool::new(Arc::clone(repo), options))
}

impl Context {
    fn runtime(&self) -> &Runtime {
        self.exec_envs.runtime()
    }

    fn task(&self, id: TaskId) -> Task {
        self.journal.read(|state| state.task(id).clone())
    }

    fn settings(&self) -> Settings {
        self.journal.read(|state| state.settings.clone())
    }
}

/// Asks `try_take` until it gives something, or returns `None` at `stop`.
fn wait_for<T>(stop: &Stop, mut try_take: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut pause = Duration::from_millis(1);
    while !stop.is_requested() {
        if let Some(taken) = try_take()? {
            return Ok(Some(taken));
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
    Ok(None)
}
