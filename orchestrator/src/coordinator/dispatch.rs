//! The dispatcher: starts attempts, checks and the merge queue, answers requests, and ends the run.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select, unbounded};
use deepcode_mailbox::Store;
use deepcode_run::{
    Ending, Event, Fact, Phase, RunEvent, RunState, StopReason, Task, TaskEvent, TaskId, approval,
    merge_queue, scheduler, speculation,
};
use deepcode_worker::Stop;

use super::Context;
use super::attempts::Incoming;
use super::checks::{Abort, Round};
use super::merging::Order;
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
    Check(u32, Round<()>),
}

struct Running {
    stop: Stop,
    /// Why we stopped it, and whether `resume` should go on with it.
    why: Option<(StopReason, bool)>,
    /// We stopped it because the work that it started on will not land.
    is_withdrawn: bool,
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
    /// By their numbers.
    checks: HashMap<u32, Stop>,
    orders: (Sender<Order>, Receiver<Order>),
    /// Whether a thread is carrying out the merge queue's actions. Only one does at a time.
    pub merging: bool,
    knows_base: bool,
    /// Whether git has lost a merge that was being checked, and how often that has happened.
    lost_merge: (bool, u32),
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
    cx.journal.learn(Fact::Capacity(cx.capacity()));
    thread::scope(|scope| {
        let (_detecting, ended) = unbounded();
        if cx.journal.read(|state| state.settings.machines.remote.is_some()) {
            let ended = ended.clone();
            scope.spawn(move || cx.take_late_work(&ended));
        }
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
            checks: HashMap::new(),
            orders: unbounded(),
            knows_base: false,
            lost_merge: (false, 0),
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
            let at_work = self.is_checking() || !self.running.is_empty();
            let lingers = self.lingering.values().any(|&until| Instant::now() < until);
            // What this step recorded may call for another.
            let has_news = !self.cx.journal.changes().is_empty();
            if !at_work
                && (self.stop.is_requested()
                    || !(lingers || has_news || self.cx.journal.read(RunState::is_busy)))
            {
                return;
            }
            select! {
                recv(self.done.1) -> done => done.into_iter().for_each(|done| self.finish(done)),
                recv(self.orders.1) -> order => order.into_iter().for_each(|order| self.obey(order)),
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
        if !self.is_checking() && !self.cx.journal.read(RunState::is_busy) {
            self.cx.journal.decide(|state| Vec::from_iter(approval::restore(state)))?;
        }
        while !self.cx.journal.read(speculation::settle).is_empty() {
            self.cx.journal.decide(speculation::settle)?;
        }
        self.settle_mail()?;
        self.cx.journal.decide(scheduler::divert)?;
        self.end_pointless_attempts();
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

    /// Whether the merge queue or one of its checks is at work.
    pub(super) fn is_checking(&self) -> bool {
        self.merging || !self.checks.is_empty() || !self.orders.1.is_empty()
    }

    fn end_pointless_attempts(&mut self) {
        for (&id, running) in &mut self.running {
            if self.cx.journal.read(|state| speculation::is_in_vain(state.task(id))) {
                running.is_withdrawn = true;
                running.stop.terminate();
            }
        }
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
            // The merge queue may have moved on since, so the choice is made once more.
            let mut merges = None;
            cx.journal.note_decided(|state| {
                let start = (scheduler::next(state, now()) == Some(task))
                    .then(|| scheduler::start(state, task));
                let (events, commits) = start.unzip();
                merges = commits;
                events.unwrap_or_default()
            });
            let Some(merges) = merges else { continue };
            self.lingering.remove(&task);
            let stop = self.stop.child();
            self.running
                .insert(task, Running { stop: stop.clone(), why: None, is_withdrawn: false });
            let calls = self.calls.0.clone();
            let attempt = move || cx.attempt((task, &merges), &permit, calls, &stop);
            self.submit(move || Done::Attempt(task, guarded(attempt)));
        }
        self.permits.stop_waiting();
        Ok(())
    }

    fn start_merging(&mut self) {
        if self.merging || self.stop.is_requested() {
            return;
        }
        let (cx, journal) = (self.cx, &self.cx.journal);
        if self.round_owed && journal.read(|state| state.holds_work() || !state.is_working()) {
            self.round_owed = false;
            journal.learn(Fact::Begun);
        }
        // A task that only looks at the checkout has nothing to be checked.
        let finds_base =
            !self.knows_base && journal.read(|state| state.running().any(|task| task.spec.isolate));
        let starts_afresh = std::mem::take(&mut self.lost_merge.0);
        if !finds_base
            && !starts_afresh
            && journal.read(|state| merge_queue::next(state, now())).is_empty()
        {
            return;
        }
        (self.merging, self.knows_base) = (true, self.knows_base || finds_base);
        let (orders, stop) = (self.orders.0.clone(), self.stop.clone());
        let work = move || {
            finds_base.then(|| cx.look_at_base()).transpose()?;
            starts_afresh.then(|| cx.begin_afresh()).transpose()?;
            cx.advance_queue(&orders, &stop)
        };
        self.submit(move || Done::Queue(guarded(work)));
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Check(check) => {
                let (cx, number, stop) = (self.cx, check.number, self.stop.child());
                self.checks.insert(number, stop.clone());
                self.submit(move || Done::Check(number, guarded(|| cx.check(check, &stop))));
            }
            Order::Cancel(number) => self.checks.get(&number).into_iter().for_each(Stop::terminate),
        }
    }

    fn abort(&mut self, abort: Abort) {
        match abort {
            Abort::Stopped if self.stop.is_requested() => {}
            Abort::Stopped => {
                self.halt(StopReason::Trouble("the check was stopped from outside".into()))
            }
            Abort::Halt(cause) => self.halt(StopReason::Trouble(cause)),
            Abort::Failed(error) => self.fail(error),
        }
    }

    fn finish(&mut self, done: Done) {
        /// Enough for each check that was under way when git pruned their merges.
        const MOST_LOST: u32 = 10;
        match done {
            Done::Queue(outcome) => {
                self.merging = false;
                outcome.unwrap_or_else(|abort| self.abort(abort));
            }
            Done::Check(number, outcome) => {
                let is_stopped = self.checks.remove(&number).is_some_and(|it| it.is_requested());
                let Err(abort) = outcome else { return };
                self.cx.journal.note_decided(|state| {
                    let is_open = state.checking.iter().any(|check| check.number == number);
                    Vec::from_iter(is_open.then(|| RunEvent::CheckCancelled { number }.into()))
                });
                match abort {
                    Abort::Stopped if is_stopped => {}
                    abort if abort.may_be_pruning() && self.lost_merge.1 < MOST_LOST => {
                        self.lost_merge = (true, self.lost_merge.1 + 1);
                    }
                    abort => self.abort(abort),
                }
            }
            Done::Attempt(id, outcome) => {
                let Some(Running { why, is_withdrawn, .. }) = self.running.remove(&id) else {
                    return;
                };
                // While tasks worked, the user may have cleared the way or rewritten the target.
                self.round_owed |= self.running.is_empty();
                let finish = match outcome {
                    Ok(finish) => finish,
                    Err(error) => return self.fail(error),
                };
                let journal = &self.cx.journal;
                journal.note_decided(|state| match is_withdrawn && why.is_none() {
                    true => vec![state.task(id).event(TaskEvent::Withdrawn)],
                    false => self.conclude(state, id, finish, why),
                });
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
            Finish::Stopped | Finish::Displaced => why.is_none(),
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
            (Finish::With(event), _) => vec![speculation::conclude(task, event)],
            (Finish::Throttled(throttle), _) => scheduler::throttled(state, task, throttle, now()),
            (Finish::LoginFailed(reason), _) => {
                let stopped = task.stopped(StopReason::Trouble(reason.clone()), true);
                let bar = |agent| RunEvent::Barred { agent, reason, out_of_quota: false }.into();
                task.agent.clone().map(bar).into_iter().chain([stopped]).collect()
            }
            (Finish::Displaced, None)
                if !self.stop.is_requested() && scheduler::must_stop(state, task).is_none() =>
            {
                vec![task.event(TaskEvent::Displaced)]
            }
            (Finish::Stopped | Finish::Displaced, why) => {
                match why.or_else(|| scheduler::must_stop(state, task)) {
                    Some((reason, resumable)) => vec![task.stopped(reason, resumable)],
                    // It stays as it is until the whole run halts, so that nothing counts as skipped.
                    None if self.stop.is_requested() && task.phase == Phase::Running => Vec::new(),
                    None => vec![task.stopped(StopReason::Signalled, true)],
                }
            }
        }
    }

    /// Hands a job to the pool, which grows to as many threads as there are jobs at once.
    fn submit(&mut self, job: impl FnOnce() -> Done + Send + 'env) {
        if self.threads < self.running.len() + self.checks.len() + usize::from(self.merging) {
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
