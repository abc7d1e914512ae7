//! The dispatcher: starts attempts and rounds of the merge queue, answers requests, and ends the run.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select, unbounded};
use deepcode_mailbox::Store;
use deepcode_run::{
    Ending, Event, Phase, RunEvent, RunState, StopReason, Task, TaskEvent, TaskId, approval,
    merge_queue, scheduler,
};
use deepcode_worker::Stop;

use super::Context;
use super::attempts::Incoming;
use super::checks::{Abort, Round};
use super::permits::Permits;
use crate::clock::now;
use crate::executor::Finish;
use crate::{Error, Result};

/// How often to look for what no channel tells us, such as the end of a pause.
const TICK: Duration = Duration::from_millis(250);
/// The same, while we wait for a permit that another process holds.
const QUEUE_TICK: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_secs(10);
const LEASE_CHECK: Duration = Duration::from_secs(1);

/// Work for the pool of threads.
type Job<'env> = Box<dyn FnOnce() -> Done + Send + 'env>;

enum Done {
    Attempt(TaskId, Result<Finish>),
    Queue(Round<()>),
}

struct Running {
    stop: Stop,
    /// Why we stopped it, and whether `resume` should go on with it.
    why: Option<(StopReason, bool)>,
}

pub(super) struct Dispatcher<'scope, 'env> {
    pub cx: &'env Context,
    pub store: &'env Store,
    /// Stops everything that this coordinator has started.
    stop: Stop,
    scope: &'scope Scope<'scope, 'env>,
    jobs: (Sender<Job<'env>>, Receiver<Job<'env>>),
    done: (Sender<Done>, Receiver<Done>),
    threads: usize,
    permits: Permits,
    running: HashMap<TaskId, Running>,
    /// Whether the merge queue is at work. It does one thing at a time.
    pub merging: bool,
    base_checked: bool,
    /// A round is owed even with no offer: to land held work, or to look at the target once more.
    pub round_owed: bool,
    /// A coordinator with nothing else to do stays until then, for the message that follows an interrupt.
    pub lingering: HashMap<TaskId, Instant>,
    calls: (Sender<Incoming>, Receiver<Incoming>),
    halt: Option<StopReason>,
    failure: Option<Error>,
}

pub(super) fn run(cx: &Context, store: &Store, round_owed: bool, stop: &Stop) -> Result<()> {
    // Whoever leaves a request in the store connects, only to say so.
    let waker = cx.journal.waker();
    if let Err(error) = cx.executor.listen(move || _ = waker.try_send(())) {
        tracing::warn!(%error, "tasks will not be able to send mail");
    }
    let (asked, waker) = (stop.clone(), cx.journal.waker());
    cx.executor.envs().runtime().spawn(async move {
        asked.requested().await;
        waker.try_send(())
    });
    thread::scope(|scope| {
        let (_detecting, ended) = unbounded();
        scope.spawn(move || cx.detect_overlaps(&ended));
        let mut dispatcher = Dispatcher {
            cx,
            store,
            stop: stop.child(),
            scope,
            jobs: unbounded(),
            done: unbounded(),
            threads: 0,
            permits: Permits::default(),
            running: HashMap::new(),
            merging: false,
            base_checked: false,
            round_owed,
            lingering: HashMap::new(),
            calls: unbounded(),
            halt: None,
            failure: None,
        };
        dispatcher.run();
        dispatcher.close()
    })
}

impl<'env> Dispatcher<'_, 'env> {
    fn run(&mut self) {
        let (mut lease_checked, mut tails_written) = (Instant::now(), Instant::now());
        loop {
            if tails_written.elapsed() >= TICK {
                tails_written = Instant::now();
                self.cx.journal.write_tails();
            }
            let mut step = self.step();
            if lease_checked.elapsed() > LEASE_CHECK {
                lease_checked = Instant::now();
                step = step.and_then(|()| self.cx.journal.confirm_lease());
            }
            if let Err(error) = step {
                self.fail(error);
            }
            let at_work = self.merging || !self.running.is_empty();
            let lingers = self.lingering.values().any(|&until| Instant::now() < until);
            if !at_work
                && (self.stop.is_requested()
                    || !(lingers || self.cx.journal.read(RunState::is_busy)))
            {
                return;
            }
            select! {
                recv(self.done.1) -> done => done.into_iter().for_each(|done| self.finish(done)),
                recv(self.calls.1) -> call => {
                    if let Ok(Err(error)) = call.map(|call| self.answer_call(call)) {
                        self.fail(error);
                    }
                }
                recv(self.cx.journal.changes()) -> _ => {}
                default(if self.permits.is_waiting() { QUEUE_TICK } else { TICK }) => {}
            }
        }
    }

    fn step(&mut self) -> Result<()> {
        if self.stop.is_requested() {
            self.permits.stop_waiting();
            return Ok(());
        }
        self.cx.repo.create_state_dir()?;
        self.answer_requests()?;
        if !self.merging && !self.cx.journal.read(RunState::is_busy) {
            self.cx.journal.decide(|state| Vec::from_iter(approval::restore(state)))?;
        }
        self.settle_mail()?;
        self.cx.journal.decide(scheduler::divert)?;
        self.end_decided_races();
        self.start_attempts()?;
        self.start_merging();
        Ok(())
    }

    fn close(self) -> Result<()> {
        // What is unfinished stays as it is in the log, for the next coordinator to recover.
        if let Some(error) = self.failure {
            self.cx.journal.note(RunEvent::Failed { cause: error.to_string() });
            return Err(error);
        }
        let cx = self.cx;
        cx.write_off_lost_work()?;
        cx.delete_broken_refs()?;
        let reason = self.halt.unwrap_or(StopReason::RunInterrupted);
        cx.journal
            .record(cx.journal.read(RunState::is_busy).then_some(RunEvent::Halted { reason }))?;
        cx.keep_branch()?;
        cx.journal.confirm_lease()?;
        cx.tidy();
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        // Once the repository has been moved, everything fails, and for that reason.
        let moved = self.cx.repo.create_state_dir().err();
        self.failure.get_or_insert(moved.map_or(error, Error::from));
        self.stop.terminate();
    }

    pub(super) fn halt(&mut self, reason: StopReason) {
        self.halt.get_or_insert(reason);
        self.stop.terminate();
    }

    pub(super) fn stop_task(&mut self, id: TaskId, why: (StopReason, bool)) {
        if let Some(running) = self.running.get_mut(&id) {
            running.why.get_or_insert(why);
            running.stop.terminate();
        }
    }

    fn end_decided_races(&mut self) {
        let over: Vec<_> = self.cx.journal.read(|state| {
            state.running().filter_map(|task| Some((task.id, state.race_is_over(task)?))).collect()
        });
        for (id, reason) in over {
            self.stop_task(id, (reason, false));
        }
    }

    fn start_attempts(&mut self) -> Result<()> {
        let cx = self.cx;
        while let Some((task, permits)) = cx.journal.read(|state| {
            let task = scheduler::next(state, now()).filter(|id| !self.running.contains_key(id))?;
            Some((task, state.settings.limits.max_agents)).filter(|_| !self.stop.is_requested())
        }) {
            let Some(permit) = self.permits.try_take(&cx.repo, permits)? else { return Ok(()) };
            cx.journal.note(cx.journal.read(|state| state.task(task).event(TaskEvent::Started)));
            self.lingering.remove(&task);
            let stop = self.stop.child();
            self.running.insert(task, Running { stop: stop.clone(), why: None });
            let calls = self.calls.0.clone();
            let attempt = move || cx.attempt(task, &permit, calls, &stop);
            self.submit(move || Done::Attempt(task, guarded(attempt)));
        }
        self.permits.stop_waiting();
        Ok(())
    }

    fn start_merging(&mut self) {
        if self.merging || self.stop.is_requested() {
            return;
        }
        let (has_offers, working) =
            self.cx.journal.read(|state| (merge_queue::has_offers(state), state.is_working()));
        let holds_work = self.cx.journal.read(RunState::holds_work);
        // A task that only looks at the checkout has nothing to be checked.
        let may_merge = self.cx.journal.read(|state| state.running().any(|task| task.spec.isolate));
        let work = if may_merge && !std::mem::replace(&mut self.base_checked, true) {
            Context::check_base
        } else if has_offers || (self.round_owed && (holds_work || !working)) {
            self.round_owed = false;
            Context::round
        } else {
            return;
        };
        self.merging = true;
        let (cx, stop) = (self.cx, self.stop.clone());
        self.submit(move || Done::Queue(guarded(|| work(cx, &stop))));
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Queue(outcome) => {
                self.merging = false;
                match outcome {
                    Ok(()) => {}
                    Err(Abort::Stopped) if self.stop.is_requested() => {}
                    Err(Abort::Stopped) => {
                        self.halt(StopReason::Trouble("the check was stopped from outside".into()))
                    }
                    Err(Abort::Halt(cause)) => self.halt(StopReason::Trouble(cause)),
                    Err(Abort::Failed(error)) => self.fail(error),
                }
            }
            Done::Attempt(id, outcome) => {
                let why = self.running.remove(&id).and_then(|running| running.why);
                // While tasks worked, the user may have cleared the way or rewritten the target.
                self.round_owed |= self.running.is_empty();
                let finish = match outcome {
                    Ok(finish) => finish,
                    Err(error) => return self.fail(error),
                };
                let journal = &self.cx.journal;
                let events = journal.read(|state| self.conclude(state, id, finish, why));
                events.into_iter().for_each(|event| journal.note(event));
                let awaits_mail = |task: &Task| task.mailbox.interrupted && task.agent.is_some();
                if journal.read(|state| awaits_mail(state.task(id))) {
                    self.lingering.insert(id, Instant::now() + LINGER);
                }
            }
        }
    }

    fn conclude(
        &self,
        state: &RunState,
        id: TaskId,
        finish: Finish,
        why: Option<(StopReason, bool)>,
    ) -> Vec<Event> {
        let task = state.task(id);
        let is_interrupted = task.mailbox.interrupted
            && !self.stop.is_requested()
            && scheduler::must_stop(state, task).is_none();
        let heeds_interrupt = match &finish {
            Finish::Stopped => why.is_none(),
            // It can come between the attempt's last look at its inbox and its `Worked`.
            Finish::With(
                TaskEvent::Offered { .. } | TaskEvent::Refused { .. } | TaskEvent::Questioned,
            ) => true,
            Finish::With(TaskEvent::Ended { ending }) => *ending == Ending::Unchanged,
            _ => false,
        };
        match (finish, why) {
            // The user was told that it would stop, so work that just made it does not land.
            (_, Some((StopReason::ByUser, false))) => vec![task.stopped(StopReason::ByUser, false)],
            // The same goes for an interrupt.
            _ if is_interrupted && heeds_interrupt => match task.agent {
                Some(_) => vec![task.stopped(StopReason::AgentInterrupted, false)],
                None => vec![task.stopped(StopReason::CommandInterrupted, false)],
            },
            (Finish::With(event), _) => vec![task.event(event)],
            (Finish::Throttled(throttle), _) => scheduler::throttled(state, task, throttle, now()),
            (Finish::LoginFailed(reason), _) => {
                let stopped = task.stopped(StopReason::Trouble(reason.clone()), true);
                let bar = |agent| RunEvent::Barred { agent, reason, out_of_quota: false }.into();
                task.agent.clone().map(bar).into_iter().chain([stopped]).collect()
            }
            (Finish::Stopped, why) => match why.or_else(|| scheduler::must_stop(state, task)) {
                Some((reason, resumable)) => vec![task.stopped(reason, resumable)],
                // It stays as it is until the whole run halts, so that nothing counts as skipped.
                None if self.stop.is_requested() && task.phase == Phase::Running => Vec::new(),
                None => vec![task.stopped(StopReason::Signalled, true)],
            },
        }
    }

    /// Hands a job to the pool, which grows to as many threads as there are jobs at once.
    fn submit(&mut self, job: impl FnOnce() -> Done + Send + 'env) {
        if self.threads < self.running.len() + usize::from(self.merging) {
            self.threads += 1;
            let (jobs, done) = (self.jobs.1.clone(), self.done.0.clone());
            self.scope.spawn(move || jobs.iter().all(|job| done.send(job()).is_ok()));
        }
        self.jobs.0.send(Box::new(job)).ok();
    }
}

/// A panic becomes an error, so that the other tasks are still stopped and saved.
fn guarded<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::Panicked.into()))
}
