//! Handing an attempt to the executor, and recording what it reports.

use std::sync::Arc;

use crossbeam_channel::{Sender, bounded};
use deepcode_merge::{Lock, Oid};
use deepcode_run::{Brief, Event, Progress, Task, TaskId};
use deepcode_worker::{Activity, Stop};
use parking_lot::Mutex;

use super::Context;
use super::journal::{Journal, Recorder};
use crate::executor::{AttemptSpec, Channel, Events, Finish};
use crate::ipc::{Answer, Call, ParentLink};
use crate::poll::wait_for;
use crate::{Error, Result};

/// A call from a task, and where the dispatcher's answer goes.
pub(super) type Incoming = (TaskId, Call, Sender<Answer>);

impl Context {
    pub(super) fn attempt(
        &self,
        id: TaskId,
        permit: &Lock,
        calls: Sender<Incoming>,
        stop: &Stop,
    ) -> Result<Finish> {
        let task = self.task(id);
        let try_thread = || Ok(self.journal.lease().try_thread(task.thread_of.0.0)?);
        let Some(thread) = wait_for(stop, try_thread)? else { return Ok(Finish::Stopped) };
        let spec = match self.start_of(&task) {
            Ok(start) => self.journal.read(|state| AttemptSpec::new(state, &task, start)),
            Err(error) => return Ok(Finish::trouble(error)),
        };
        let parent = ParentLink(Arc::new(move |call| {
            let (answer, answered) = bounded(1);
            calls.send((id, call, answer)).map_err(|_| Error::Stopped)?;
            answered.recv().map_err(|_| Error::Stopped)
        }));
        let leases = vec![permit.file(), Arc::new(thread)];
        let channel = Channel { inbox: self.journal.inbox(id), parent, leases };
        self.executor.attempt(spec, &Sink::of(&self.journal, &task), channel, stop)
    }

    fn start_of(&self, task: &Task) -> Result<Oid> {
        if let Some(work) = task.change().filter(|_| task.thread.progress >= Progress::Worked) {
            return Ok(self.repo.parent_of(work)?);
        }
        let (base, first_tip) = self.journal.read(|state| (state.spec.base, state.spec.target_tip));
        let starts_at_base =
            base != first_tip && task.needs.is_empty() && task.thread.brief == Brief::Fresh;
        if starts_at_base { self.target_tip().map(|_| base) } else { self.start_point(Some(task)) }
    }
}

/// Puts an executor's reports in the journal.
pub(super) struct Sink<'a> {
    journal: &'a Journal,
    /// The transcript that it writes, and the attempt or the check that this is.
    thread: String,
    number: u32,
    step: Mutex<Option<Recorder<'a>>>,
}

impl<'a> Sink<'a> {
    pub fn new(journal: &'a Journal, thread: String, number: u32) -> Self {
        Self { journal, thread, number, step: Mutex::default() }
    }

    pub fn of(journal: &'a Journal, task: &Task) -> Self {
        Self::new(journal, task.thread_of.1.folded(), task.thread.attempts)
    }
}

impl Events for Sink<'_> {
    fn record(&self, events: Vec<Event>) -> Result<()> {
        if events.is_empty() { self.journal.confirm_lease() } else { self.journal.record(events) }
    }

    fn note(&self, event: Event) {
        self.journal.note(event);
    }

    fn begin_step(&self, tool: &str, summary: &str) {
        *self.step.lock() = Some(Recorder::new(self.journal, self.thread.clone(), self.number));
        self.log(Activity::ToolCall { tool: tool.into(), summary: summary.into() });
    }

    fn log(&self, activity: Activity) {
        if let Some(step) = &mut *self.step.lock() {
            step.push(activity);
        }
    }
}
