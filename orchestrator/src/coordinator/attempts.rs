//! Handing an attempt to the executor, and recording what it reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crossbeam_channel::{Sender, bounded};
use deepcode_merge::{Lock, Oid, Replay};
use deepcode_run::{Brief, Event, Fact, Progress, RunEvent, Task, TaskId};
use deepcode_types::RunsOn;
use deepcode_worker::{Activity, Denial, Stop};
use parking_lot::Mutex;

use super::Context;
use super::journal::{Journal, Recorder};
use crate::executor::{AttemptSpec, Channel, Events, Finish, RunCheck};
use crate::ipc::{Answer, Call, ParentLink};
use crate::poll::wait_for;
use crate::view::CHECKS;
use crate::{Error, Result};

/// A call from a task, and where the dispatcher's answer goes.
pub(super) type Incoming = (TaskId, Call, Sender<Answer>);

impl Context {
    pub(super) fn attempt(
        &self,
        (id, merges): (TaskId, &[Oid]),
        permit: &Lock,
        calls: Sender<Incoming>,
        stop: &Stop,
    ) -> Result<Finish> {
        let task = self.task(id);
        let try_thread = || Ok(self.journal.lease().try_thread(task.thread_of.0.0)?);
        let Some(thread) = wait_for(stop, try_thread)? else { return Ok(Finish::Stopped) };
        let spec = match self.start_of(&task).and_then(|start| self.with_merges(start, merges)) {
            Ok(start) => self.journal.read(|state| AttemptSpec::new(state, &task, start)),
            Err(error) => return Ok(Finish::trouble(error)),
        };
        let parent = ParentLink(Arc::new(move |call| {
            let (answer, answered) = bounded(1);
            calls.send((id, call, answer)).map_err(|_| Error::Stopped)?;
            answered.recv().map_err(|_| Error::Stopped)
        }));
        let leases = vec![permit.file(), Arc::new(thread)];
        let (sink, place) = (Sink::new(self, Some(&task)), task.runs_on(&spec.settings));
        let run_check = |spec, stop: &Stop| self.run_check(spec, &sink, stop);
        let check_place = spec.settings.machines.of_check();
        let is_apart = check_place != RunsOn::Any && check_place != place;
        let run_check = is_apart.then_some(&run_check as &RunCheck);
        let channel = Channel { leases, run_check, ..Channel::new(self.journal.inbox(id), parent) };
        if place == RunsOn::Local {
            return self.executor.attempt(spec, &sink, channel, stop);
        }
        let finish = self.remote.attempt((spec, &place), &self.executor, &sink, channel, stop);
        // By now the workers have said what room they have.
        self.journal.learn(Fact::Capacity(self.capacity()));
        finish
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

    /// `head` with what each of these commits of the merge queue adds. If they do not merge without
    /// those between them, the last of them as it is.
    fn with_merges(&self, mut head: Oid, merges: &[Oid]) -> Result<Oid> {
        for &merge in merges {
            head = match self.repo.replay(self.repo.parent_of(merge)?, merge, head)? {
                Replay::Done { tip, .. } => tip,
                Replay::Conflicted(_) => return Ok(merges[merges.len() - 1]),
            };
        }
        Ok(head)
    }
}

/// Puts an executor's reports in the journal.
pub(super) struct Sink<'a> {
    journal: &'a Journal,
    checks_logged: &'a AtomicU32,
    /// Whose attempt it is. The merge queue's check has no task.
    task: Option<&'a Task>,
    /// The number that the merge queue has given its check.
    pub queued_as: Option<u32>,
    /// The number that the check under way has in the transcript of all checks.
    check: Mutex<Option<u32>>,
    step: Mutex<Vec<Recorder<'a>>>,
}

impl<'a> Sink<'a> {
    pub fn new(cx: &'a Context, task: Option<&'a Task>) -> Self {
        let Context { journal, checks_logged, .. } = cx;
        let (check, step) = Default::default();
        Self { journal, checks_logged, task, queued_as: None, check, step }
    }
}

impl Events for Sink<'_> {
    fn record(&self, events: Vec<Event>) -> Result<()> {
        if events.is_empty() { self.journal.confirm_lease() } else { self.journal.record(events) }
    }

    fn note(&self, event: Event) {
        self.journal.note(event);
    }

    fn denied(&self, denial: Denial) {
        const MOST: usize = 1000;
        let entry = (self.task.map(|task| task.thread_of.1.clone()), denial);
        if self.journal.read(|state| state.denials.len() < MOST && !state.denials.contains(&entry))
        {
            self.log(Activity::Notice { text: entry.1.explained() });
            self.journal.note(RunEvent::Denied { by: entry.0, denial: entry.1 });
        }
    }

    fn begin_step(&self, tool: &str, summary: &str) {
        let own = self.task.map(|task| (task.thread_of.1.folded(), task.thread.attempts));
        let shared = self.check.lock().map(|number| (CHECKS.into(), number));
        let recorder =
            |(thread, number)| Recorder::of_check(self.journal, thread, number, self.queued_as);
        *self.step.lock() = own.into_iter().chain(shared).map(recorder).collect();
        self.log(Activity::ToolCall { tool: tool.into(), summary: summary.into() });
    }

    fn log(&self, activity: Activity) {
        self.step.lock().iter_mut().for_each(|step| step.push(activity.clone()));
    }

    fn begin_check(&self, about: &str) {
        *self.check.lock() = Some(self.checks_logged.fetch_add(1, Ordering::Relaxed) + 1);
        self.begin_step("checking", about);
    }

    fn end_check(&self) {
        *self.check.lock() = None;
        self.step.lock().clear();
    }
}
