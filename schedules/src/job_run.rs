//! One firing of a job, from start to end: the run, its delivery, its report and the notification.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use deepcode_mailbox::{FiringId, JobLease, JobStore, RunId};
use deepcode_orchestrator::notify::{Notice, Reason};
use deepcode_orchestrator::report::Report;
use deepcode_orchestrator::{Error as EngineError, Handled, Request, Workspace};
use deepcode_worker::Stop;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::firing::TIME_LIMIT;
use super::job::Job;
use super::{Fired, Firing, FiringOutcome, JobCallbacks, JobName, News, Schedules};
use crate::error::{Error, Result};

/// A job that takes the machine down with it must not do so every minute.
const MOST_RESUMES: u32 = 5;
const FIRINGS_KEPT: u32 = 200;

/// An open firing, and the right to run it.
pub(super) struct Claim {
    pub name: JobName,
    pub zone: TimeZone,
    pub id: FiringId,
    pub firing: Firing,
    /// By `schedule run`, and not by a tick.
    pub by_hand: bool,
    pub _lease: JobLease,
}

struct JobRun<'a> {
    schedules: &'a Schedules,
    store: JobStore,
    callbacks: JobCallbacks<'a>,
    claim: Claim,
    /// Ends this process's work, which the next tick takes up again.
    stop: &'a Stop,
}

impl Schedules {
    /// Fails only if the firing cannot be recorded: whatever else goes wrong is its outcome.
    pub(super) fn carry_out(
        &self,
        claim: Claim,
        callbacks: JobCallbacks,
        stop: &Stop,
    ) -> Result<Fired> {
        JobRun { schedules: self, store: JobStore::open(&self.dir)?, callbacks, claim, stop }.run()
    }
}

impl JobRun<'_> {
    fn run(mut self) -> Result<Fired> {
        let name = self.claim.name.clone();
        let (job, mut workspace, mut run) = (self.store.job::<Job>(&name.0), None, None);
        let worked = catch_unwind(AssertUnwindSafe(|| {
            let job = job.as_ref().map_err(Clone::clone)?;
            self.work(job, workspace.insert(job.open(&self.schedules.program)?))
        }));
        let worked = worked.unwrap_or(Err(EngineError::Panicked.into()));
        // Whoever interrupts `schedule run` does not want the timer to start it again.
        if self.stop.is_requested() && !self.claim.by_hand {
            let firing = Firing { outcome: FiringOutcome::CutOff, ..self.claim.firing };
            return Ok(Fired { name, repository: job.ok().map(|job| job.root), firing, run });
        }
        let mut verdict = worked.unwrap_or_else(|error| self.fail(&error));
        if let (Some(workspace), Some(id)) = (&workspace, self.claim.firing.run.clone()) {
            match self.deliver_and_report(workspace, &id) {
                Ok(report) => {
                    verdict = verdict.or(Some(report.outcome().into()));
                    run = Some(report);
                }
                Err(error) => verdict = verdict.or_else(|| self.fail(&error)),
            }
        }
        let firing = Firing {
            outcome: verdict.unwrap_or(FiringOutcome::NothingToDo),
            ended: Some(Timestamp::now()),
            ..self.claim.firing.clone()
        };
        let job = job.ok();
        let mut fired =
            Fired { name, repository: job.as_ref().map(|job| job.root.clone()), firing, run };
        // Before the firing is closed: after a crash, a second notice is better than none.
        if let Some(job) = job.filter(|_| fired.firing.outcome != FiringOutcome::NothingToDo)
            && let Err(error) = self.notify(&job, workspace.as_ref(), &fired)
        {
            fired.firing.problems.push((self.callbacks.explain)(&error));
        }
        self.store.update_firing(self.claim.id, false, &fired.firing)?;
        for (_, old) in self.store.prune::<Firing>(&fired.name.0, FIRINGS_KEPT)? {
            old.report.map(fs::remove_file);
        }
        Ok(fired)
    }

    fn fail(&mut self, error: &Error) -> Option<FiringOutcome> {
        self.claim.firing.problems.push((self.callbacks.explain)(error));
        Some(FiringOutcome::Failed)
    }

    /// Starts or resumes the run. The verdict is `None` where the run speaks for itself.
    fn work(&mut self, job: &Job, workspace: &Workspace) -> Result<Option<FiringOutcome>> {
        if self.claim.firing.resumed > MOST_RESUMES {
            return Err(Error::KeepsDying(self.claim.firing.resumed));
        }
        // The process may have died between naming the run and starting it.
        let earlier = match self.claim.firing.run.as_ref().map(|run| workspace.view(run)) {
            None | Some(Err(EngineError::UnknownRun { .. } | EngineError::NoRuns)) => None,
            Some(view) => Some(view?.state().clock),
        };
        if earlier.is_none() {
            self.claim.firing.run = None;
        }
        let spent = Duration::from_millis(earlier.unwrap_or(0).unsigned_abs());
        let (stop, (done, is_done)) = (self.stop.child(), mpsc::channel::<()>());
        let (driven, timed_out) = thread::scope(|scope| {
            let (stop, left) = (&stop, job.time_limit.saturating_sub(spent));
            let alarm = scope.spawn(move || {
                let rings = is_done.recv_timeout(left) == Err(RecvTimeoutError::Timeout);
                rings.then(|| stop.terminate()).is_some()
            });
            let driven = self.drive(job, workspace, stop);
            drop(done);
            (driven, alarm.join().unwrap_or(false))
        });
        if !timed_out {
            return driven.map(|()| None);
        }
        let limit = deepcode_text::format_duration(job.time_limit);
        let run = self.claim.firing.run.as_ref();
        let next = run.map(|run| format!("; `deepcode resume {run}` goes on")).unwrap_or_default();
        self.claim.firing.problems.push(format!("{TIME_LIMIT} of {limit}{next}"));
        self.claim.firing.problems.extend(driven.err().as_ref().map(self.callbacks.explain));
        Ok(Some(FiringOutcome::TimedOut))
    }

    fn drive(&mut self, job: &Job, workspace: &Workspace, stop: &Stop) -> Result<()> {
        let Claim { name, zone, id, firing, .. } = &mut self.claim;
        let (run, handled, resumed) = match firing.run.clone() {
            Some(run) => {
                let resume = Request::Resume { amendment: Default::default() };
                (run.clone(), workspace.request(&run, &resume)?, true)
            }
            None => {
                let now = firing.started.to_zoned_datetime(zone.clone());
                let Some(prepared) = job.prepare_run(workspace, name, &now, stop)? else {
                    return Ok(());
                };
                let run = prepared.state().id.clone();
                let named = Firing { run: Some(run.clone()), ..firing.clone() };
                self.store.update_firing(*id, true, &named)?;
                let coordinator = workspace.start(prepared)?;
                *firing = named;
                (run, Handled::Here(Box::new(coordinator)), false)
            }
        };
        (self.callbacks.tell)(News::Started { name, repository: &job.root, run: &run, resumed });
        if let Handled::Here(coordinator) = handled {
            return Ok(coordinator.drive(stop)?);
        }
        // The user has resumed it by hand.
        let mut view = workspace.view(&run)?;
        while view.is_live() && !stop.is_requested() {
            thread::sleep(Duration::from_millis(200));
            view.refresh(|_, _| {})?;
        }
        Ok(())
    }

    /// Delivers what has landed, and leaves the report.
    fn deliver_and_report(&mut self, workspace: &Workspace, run: &RunId) -> Result<Report> {
        if !self.stop.is_requested() {
            workspace
                .deliver_if_asked(run, &deepcode_report::for_pull_request, self.stop)
                .map_err(Error::Delivery)?;
        }
        let view = workspace.view(run)?;
        let (report, firing) = (view.report()?, &mut self.claim.firing);
        firing.take_from(&report);
        let dir = self.schedules.reports(&self.claim.name);
        let file = dir.join(format!("{run}.html"));
        let written = deepcode_report::html(&view).and_then(|page| {
            let write = || fs::create_dir_all(&dir).and_then(|()| fs::write(&file, page));
            write().map_err(EngineError::io("write", &file))
        });
        match written {
            Ok(()) => firing.report = Some(file),
            Err(error) => firing.problems.push((self.callbacks.explain)(&error.into())),
        }
        Ok(report)
    }

    fn notify(&self, job: &Job, workspace: Option<&Workspace>, fired: &Fired) -> Result<()> {
        let (key, Some(hook)) = ("notify", &job.notify) else { return Ok(()) };
        let program = hook.program(workspace.map(Workspace::repo));
        let mut program = program.map_err(|path| Error::ScriptChanged { key, path })?;
        program.env.push(("DEEPCODE_JOB".into(), fired.name.0.clone().into()));
        let mut notice = match &fired.run {
            Some(report) => deepcode_report::notice::ended(report),
            None => Notice {
                reason: Reason::Ended,
                tasks: Vec::new(),
                message: "No run was started".into(),
                next: Some(format!("deepcode schedule history {}", fired.name)),
            },
        };
        notice.message.insert_str(0, &format!("Job {}, {}. ", fired.name, fired.firing.outcome));
        let dir = if workspace.is_some() { &job.root } else { &self.schedules.dir };
        // Also after a first Ctrl-C, which is then what it has to tell.
        let sent =
            notice.send(program, fired.document(), &self.schedules.program, dir, &Stop::new());
        sent.map_err(|cause| Error::Command { key, cause })
    }
}
