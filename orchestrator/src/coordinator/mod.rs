//! The coordinator: the process that holds a run's lease and carries out what `deepcode-run` decides.
//!
//! A dispatcher thread starts all work. Attempts, checks and the steps of the merge queue run on a
//! pool of threads that may block on git.

mod attempts;
mod checks;
mod detach;
mod dispatch;
mod journal;
mod landing;
mod late;
mod lost;
mod merging;
mod overlap;
mod permits;
mod requests;
mod run_branch;
mod task_branches;
mod ticking;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use deepcode_config::settings::Settings;
use deepcode_mailbox::{RunLease, Store};
use deepcode_merge::{Branch, Lock, Repo};
use deepcode_run::mail::Receipt;
use deepcode_run::request::{self, Request};
use deepcode_run::{Event, RunEvent, RunSpec, RunState, Task, TaskEvent, TaskId};
use deepcode_types::RunId;
use deepcode_worker::Stop;
use parking_lot::Mutex;

pub(crate) use self::journal::Journal;
use crate::Result;
use crate::executor::{Asker, Executor};
use crate::layout::Layout;
use crate::receipt::{not_saved_whole, read_receipt, workers_lost};
use crate::remote::Remote;
use crate::view::{CHECKS, Line};

/// A run that this process has leased. Nothing happens until it is [driven](Self::drive).
pub struct Coordinator {
    cx: Context,
    store: Store,
    /// Whether to try landing what is on the run branch, even if no task has anything to add.
    lands: bool,
}

/// What the dispatcher and its jobs share.
struct Context {
    run: RunId,
    target: Branch,
    /// The run branch.
    branch: Branch,
    repo: Arc<Repo>,
    layout: Layout,
    journal: Journal,
    executor: Executor,
    remote: Remote,
    /// The lease on the target, for as long as a round of the merge queue lasts.
    turn: Mutex<Option<Lock>>,
    /// How many checks the run's transcript has.
    checks_logged: AtomicU32,
}

impl Coordinator {
    /// Begins a new run's log with `events`.
    pub(crate) fn begin(self, events: Vec<Event>) -> Result<Self> {
        self.cx.journal.record(events).map(|()| self)
    }

    /// Takes over a run that has no coordinator, first putting right whatever the last one left.
    pub(crate) fn take_over(self) -> Result<Self> {
        let cx = &self.cx;
        cx.journal.record([vec![RunEvent::TakenOver.into()], cx.recover()?].concat())?;
        cx.write_off_lost_work()?;
        cx.notice_rewrites().map(|()| self)
    }

    pub(crate) fn new(
        repo: Arc<Repo>,
        supervisor: PathBuf,
        store: Store,
        lease: RunLease,
        state: RunState,
    ) -> Result<Self> {
        repo.recover()?;
        let (run, RunSpec { target, branch, .. }) = (state.id.clone(), state.spec.clone());
        let base = state.spec.own_base();
        let executor = Executor::new(
            Arc::clone(&repo),
            supervisor,
            &run,
            &state.settings,
            Some(&target),
            base,
        )?;
        let (layout, journal) = (Layout::new(&repo.state_dir()), Journal::new(state, lease)?);
        let logged = store.transcript_tail::<Line>(&run, CHECKS, 100)?.into_iter();
        let checks_logged = logged.map(|it| it.body.attempt).max().unwrap_or_default().into();
        let (turn, remote) = (Mutex::default(), Remote::new(&repo, &run, &target, base));
        let cx = Context {
            run,
            target,
            branch,
            repo,
            layout,
            journal,
            executor,
            remote,
            turn,
            checks_logged,
        };
        Ok(Self { cx, store, lands: true })
    }

    /// The run that it holds.
    pub fn run(&self) -> &RunId {
        &self.cx.run
    }

    /// Has `asker` decide on a host that the sandbox would refuse, while the task waits.
    pub fn ask_with(&self, asker: Asker) {
        self.cx.executor.envs().ask_with(asker);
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

impl Context {
    /// The events that close whatever the run's last coordinator left open.
    fn recover(&self) -> Result<Vec<Event>> {
        let edits = self.executor.recover()?.into_iter();
        let mut events: Vec<_> = edits.map(|edits| RunEvent::EditsSaved { edits }.into()).collect();
        let state = self.journal.read(RunState::clone);
        events.extend(workers_lost(&self.repo, &state)?);
        for task in state.running() {
            let Some((saved, event)) = read_receipt(&self.repo, &state, task)? else { continue };
            events.push(event);
            if !saved.unsaved.is_empty() && !saved.in_doubt {
                let reason = not_saved_whole(&saved, &self.executor.aside_dir());
                events.push(task.event(TaskEvent::failed(reason)));
            }
        }
        events.extend(state.is_busy().then(|| state.cut_off()));
        Ok(events)
    }

    /// Removes what only a live coordinator needs.
    fn tidy(&self) {
        self.journal.lease().tidy();
        deepcode_merge::remove_all(&self.layout.run(&self.run).join("salvaged")).ok();
        self.executor.stop_listening();
        std::fs::remove_dir(self.layout.run(&self.run)).ok();
    }

    fn task(&self, id: TaskId) -> Task {
        self.journal.read(|state| state.task(id).clone())
    }

    fn settings(&self) -> Settings {
        self.journal.read(|state| state.settings.clone())
    }
}
