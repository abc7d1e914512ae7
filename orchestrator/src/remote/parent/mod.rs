//! The coordinator's side: finding a worker for each job, and another if that one is lost.

mod attempt;
mod job;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use deepcode_config::settings::Settings;
use deepcode_merge::{Branch, Oid, RefName, Repo};
use deepcode_remote::{Kind, Link, Needs, Received, Run};
use deepcode_run::{Capacity, Millis, TaskId};
use deepcode_types::{Label, RunId};
use deepcode_worker::{Activity, Stop};
use parking_lot::Mutex;

use self::job::Job;
use super::error::unexpected;
use super::preflight::{needs, require_worker};
use super::protocol::{self, Down, Question, Reply, Up, Work};
use super::{RemoteError, bounds, connect, lease};
use crate::executor::{CheckSpec, Checked, Events, Executor, Verdict};
use crate::poll::pause;
use crate::{Error, Result};

/// In leases: how long work waits for the server or for a worker that fits, before it stops.
const PATIENCE: u32 = 20;
/// A job that loses more workers than this may be what ends them.
const MOST_LOSSES: u32 = 10;
const TICK: Duration = Duration::from_millis(50);

/// One run's workers. Nothing is asked of the server before the first job.
pub(crate) struct Remote {
    repo: Arc<Repo>,
    run: RunId,
    target: Branch,
    base: Oid,
    opened: Mutex<Option<Arc<Run>>>,
    /// The newest work of each slot session that is under way.
    checkpoints: Mutex<BTreeMap<(TaskId, u32), Oid>>,
    losses: Mutex<HashMap<TaskId, u32>>,
    /// Since when jobs with these needs have had nowhere to go.
    unserved: Mutex<HashMap<Needs, Instant>>,
    check_time: Mutex<Millis>,
}

impl Remote {
    pub fn new(repo: &Arc<Repo>, run: &RunId, target: &Branch, base: Oid) -> Self {
        let (repo, run, target) = (Arc::clone(repo), run.clone(), target.clone());
        let (opened, checkpoints, losses, unserved, check_time) = Default::default();
        Self { repo, run, target, base, opened, checkpoints, losses, unserved, check_time }
    }

    /// Runs a check on a worker. `here` is this machine's executor.
    pub fn check(
        &self,
        spec: &CheckSpec,
        here: &Executor,
        events: &dyn Events,
        stop: &Stop,
    ) -> Result<Checked> {
        let needs = needs(Kind::Check, &spec.settings.machines.of_check(), &[], &spec.settings);
        let mut losses = 0;
        loop {
            let mut job = match self.place(&needs, &spec.settings, (here, events), stop) {
                Ok(Some(job)) => job,
                Ok(None) => return Ok(Ok(Verdict::Stopped)),
                Err(error) => return Ok(Err(error.to_string())),
            };
            let (began, outcome) = (Instant::now(), check_on(&mut job, spec));
            if let Err(error) = &outcome {
                events.log(Activity::Notice { text: error.to_string() });
                events.end_check();
            }
            match outcome {
                Ok(Ok(Verdict::Stopped)) | Err(_) if stop.is_requested() => {
                    return Ok(Ok(Verdict::Stopped));
                }
                // The worker is shutting down.
                Ok(Ok(Verdict::Stopped)) => {}
                Err(Error::Remote(RemoteError::LinkLost(_))) if losses < MOST_LOSSES => losses += 1,
                Ok(Ok(verdict)) => {
                    if let Verdict::Passed = verdict {
                        *self.check_time.lock() = began.elapsed().as_millis() as Millis;
                    }
                    return Ok(Ok(verdict));
                }
                Ok(Err(cause)) => return Ok(Err(job.blame(cause))),
                Err(error) => return Ok(Err(job.blame(error))),
            }
        }
    }

    /// What the workers for the run's check have room for.
    pub fn capacity(&self, settings: &Settings) -> Capacity {
        let needs = needs(Kind::Check, &settings.machines.of_check(), &[], settings);
        let workers = self.opened().map(|run| run.workers()).unwrap_or_default();
        let fit = workers.iter().map(|it| &it.profile).filter(|it| it.lacks(&needs).is_none());
        let jobs = settings.checks.check_jobs.unwrap_or(fit.map(|it| it.check_jobs).sum());
        Capacity { jobs: jobs.max(1), duration: *self.check_time.lock() }
    }

    pub fn checkpoints(&self) -> BTreeMap<(TaskId, u32), Oid> {
        self.checkpoints.lock().clone()
    }

    /// Offers `keep` the late work of the workers that have called.
    pub fn answer_calls(
        &self,
        keep: &dyn Fn(&RefName, Oid) -> Result<bool>,
        has_ended: &dyn Fn() -> bool,
    ) {
        let Some(run) = self.opened() else { return };
        for link in run.calls().try_iter() {
            if let Err(error) = self.answer_call(&link, keep, has_ended) {
                tracing::debug!(%error, "a worker keeps its late work");
            }
        }
    }

    fn answer_call(
        &self,
        link: &Link,
        keep: &dyn Fn(&RefName, Oid) -> Result<bool>,
        has_ended: &dyn Fn() -> bool,
    ) -> Result<()> {
        let (began, mut has_spoken) = (Instant::now(), false);
        while !has_ended() && (has_spoken || began.elapsed() < lease()) {
            let message = match link.receive(TICK) {
                Received::Message(message) => message,
                Received::Nothing => continue,
                Received::Lost(cause) => return Err(RemoteError::LinkLost(cause).into()),
            };
            has_spoken = true;
            for item in protocol::read(message)? {
                match item {
                    (Up::Hello(_), _) => {}
                    (Up::Objects, Some(pack)) => self.repo.unpack_work(pack)?,
                    (Up::Ask(id, Question::Late(name, commit)), _) if keep(&name, commit)? => {
                        protocol::send(link.outbox(), &[Down::Reply(id, Reply::Done)], None);
                        return Ok(());
                    }
                    _ => return Err(unexpected("work that is not this run's")),
                }
            }
        }
        Ok(())
    }

    fn opened(&self) -> Option<Arc<Run>> {
        self.opened.try_lock()?.clone()
    }

    /// Waits for a worker to take a job, through a restart of the server. `None` at `stop`.
    fn place<'a>(
        &'a self,
        needs: &Needs,
        settings: &Settings,
        (here, events): (&'a Executor, &'a dyn Events),
        stop: &Stop,
    ) -> Result<Option<Job<'a>>> {
        let mut said = None;
        while !stop.is_requested() {
            match self.offer(needs, settings, stop) {
                Ok(taken) => {
                    self.unserved.lock().remove(needs);
                    if let Some((run, link, worker)) = taken {
                        let sides = (self, here, events);
                        return Ok(Some(Job::new(sides, (run, link, worker), settings, stop)));
                    }
                }
                Err(error) => {
                    let since =
                        *self.unserved.lock().entry(needs.clone()).or_insert(Instant::now());
                    if since.elapsed() > PATIENCE * lease() {
                        return Err(error);
                    } else if said.replace(error.to_string()) != said {
                        say_why_waiting(needs.kind, &error, events);
                    }
                    pause(lease() / 30, stop);
                }
            }
        }
        Ok(None)
    }

    /// Posts a job for a while. `None` if the workers that fit are busy.
    fn offer(
        &self,
        needs: &Needs,
        settings: &Settings,
        stop: &Stop,
    ) -> Result<Option<(Arc<Run>, Link, Label)>> {
        let url = settings.machines.remote.as_ref().ok_or(RemoteError::NoServer)?;
        let run = match &mut *self.opened.lock() {
            Some(run) => Arc::clone(run),
            none => Arc::clone(none.insert(Arc::new(connect(url)?.open_run(&self.run)?))),
        };
        let (link, posted) = (run.post(needs)?, Instant::now());
        // It is posted anew now and then, in case the server has lost it.
        while !stop.is_requested() && posted.elapsed() < 2 * lease() {
            match link.receive(TICK) {
                Received::Message(message) => match protocol::read(message)?.pop() {
                    Some((Up::Hello(worker), _)) => return Ok(Some((run, link, worker))),
                    _ => return Err(unexpected("no name")),
                },
                Received::Nothing if posted.elapsed() < lease() / 3 => {}
                Received::Nothing => {
                    require_worker(url, "it", needs, &run.workers())?;
                    self.unserved.lock().remove(needs);
                }
                Received::Lost(cause) => return Err(RemoteError::LinkLost(cause).into()),
            }
        }
        Ok(None)
    }
}

fn say_why_waiting(kind: Kind, cause: &Error, events: &dyn Events) {
    match kind {
        Kind::Attempt => events.begin_step("waiting", &cause.to_string()),
        Kind::Check => {
            events.begin_check(&format!("nothing yet, as {cause}"));
            events.end_check();
        }
    }
}

fn check_on(job: &mut Job, spec: &CheckSpec) -> Result<Checked> {
    let (about, settings) = (format!("{}, on {}", spec.about, job.worker), &spec.settings);
    let sent = CheckSpec { about, settings: bounds::for_worker(settings), ..spec.clone() };
    let own_tree = Some(spec.tree).filter(|&it| job.repo().tree_of(spec.commit).ok() != Some(it));
    let wants = [spec.commit, spec.target_tip].into_iter().chain(own_tree).collect();
    job.start(Work::Check(Box::new(sent)), wants, None)?;
    match job.next()?.0 {
        Up::Checked { tree, outcome } if tree == spec.tree => Ok(outcome),
        Up::Failed(cause) => Ok(Err(cause)),
        _ => Err(unexpected("a verdict on another tree than it was given")),
    }
}
