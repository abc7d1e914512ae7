//! The coordinator's side: finding a worker for each job, and another if that one is lost.

mod attempt;
mod calls;
mod job;
mod placement;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use deepcode_config::settings::Settings;
use deepcode_merge::{Branch, Oid, Repo};
use deepcode_remote::{Kind, Link, Needs, Received, Run};
use deepcode_run::{Capacity, Gate, Millis, TaskId};
use deepcode_types::{Label, RunId};
use deepcode_worker::{Activity, Stop};
use parking_lot::Mutex;

use self::job::Job;
use super::error::unexpected;
use super::preflight::{needs, require_worker};
use super::protocol::{self, Up, Work};
use super::{RemoteError, bounds, connect, lease};
use crate::executor::{CheckSpec, Checked, Events, Executor, Verdict};
use crate::poll::pause;
use crate::{Error, Result};

/// In leases: how long work waits for the server or for a worker that fits, before it stops.
const PATIENCE: u32 = 20;
/// A job that loses more workers than this may be what ends them.
const MOST_LOSSES: u32 = 10;
const LOST_TOO_OFTEN: &str = "it was lost, as were the ten before it";
const TICK: Duration = Duration::from_millis(50);

/// One run's workers. Nothing is asked of the server before the first job.
pub(crate) struct Remote {
    repo: Arc<Repo>,
    run: RunId,
    /// Tells this coordinator from the run's earlier ones.
    id: u64,
    target: Branch,
    base: Oid,
    opened: OnceLock<Arc<Run>>,
    /// Held while that is being opened.
    opening: Mutex<()>,
    /// The newest work of each slot session that is under way.
    checkpoints: Mutex<BTreeMap<(TaskId, u32), Oid>>,
    losses: Mutex<HashMap<TaskId, u32>>,
    /// The workers on which each task's `setup` or own check could not run. That may be its own fault.
    unable: Mutex<HashMap<TaskId, Vec<(Label, Gate)>>>,
    /// Since when jobs with these needs have had nowhere to go.
    unserved: Mutex<HashMap<Needs, Instant>>,
    check_time: Mutex<Millis>,
    /// The workers that get no more jobs with these needs, as others can do what they could not.
    avoided: Mutex<HashMap<Needs, Vec<Label>>>,
}

impl Remote {
    pub fn new(repo: &Arc<Repo>, run: &RunId, target: &Branch, base: Oid) -> Self {
        let (repo, run, target) = (Arc::clone(repo), run.clone(), target.clone());
        let (opened, checkpoints, losses, unable, unserved, check_time, avoided) =
            Default::default();
        Self {
            repo,
            run,
            id: fastrand::u64(..),
            target,
            base,
            opened,
            opening: Mutex::default(),
            checkpoints,
            losses,
            unable,
            unserved,
            check_time,
            avoided,
        }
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
        // Where the check could not be run. That may be the tree's fault, and not the worker's.
        let (mut losses, mut unable, mut last_failure) = (0, Vec::new(), None);
        loop {
            let wanted = self.narrowed(&needs, &unable);
            if let Some(failure) = last_failure.take_if(|_| !self.is_served(&wanted)) {
                return Ok(Ok(Verdict::Failed(failure)));
            }
            let mut job = match self.place(&wanted, &spec.settings, (here, events), stop) {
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
                Ok(Verdict::Stopped) | Err(_) if stop.is_requested() => {
                    return Ok(Ok(Verdict::Stopped));
                }
                // The worker is shutting down.
                Ok(Verdict::Stopped) => {}
                Err(Error::Remote(RemoteError::LinkLost(_))) if losses < MOST_LOSSES => losses += 1,
                Err(Error::Remote(RemoteError::LinkLost(_))) => {
                    return Ok(Err(job.blame(LOST_TOO_OFTEN)));
                }
                Err(_) if self.avoid(&needs, &job.worker) => {}
                Err(error) => return Ok(Err(job.blame(error))),
                Ok(Verdict::Failed(mut failure)) => {
                    failure.ending += &format!(", on {}", job.where_it_ran());
                    if !failure.unrunnable && failure.gate != Gate::Setup {
                        return Ok(Ok(Verdict::Failed(failure)));
                    }
                    unable.push(job.worker.clone());
                    last_failure = Some(failure);
                }
                Ok(Verdict::Passed) => {
                    unable.iter().for_each(|worker| _ = self.avoid(&needs, worker));
                    *self.check_time.lock() = began.elapsed().as_millis() as Millis;
                    return Ok(Ok(Verdict::Passed));
                }
            }
        }
    }

    /// `needs`, without the workers that are avoided for them, nor `others`.
    fn narrowed(&self, needs: &Needs, others: &[Label]) -> Needs {
        let avoided = self.avoided.lock().get(needs).cloned().unwrap_or_default();
        Needs { avoids: [&avoided, others].concat(), ..needs.clone() }
    }

    fn is_served(&self, needs: &Needs) -> bool {
        let all = self.opened.get().map(|run| run.workers()).unwrap_or_default();
        all.iter().any(|it| it.profile.lacks(needs).is_none())
    }

    /// Gives `worker` no more jobs with these `needs`, unless no other could take them.
    fn avoid(&self, needs: &Needs, worker: &Label) -> bool {
        let mut all = self.avoided.lock();
        let avoided = all.entry(needs.clone()).or_default();
        let avoids = avoided.iter().chain([worker]).cloned().collect();
        let has_other = self.is_served(&Needs { avoids, ..needs.clone() });
        if has_other && !avoided.contains(worker) {
            avoided.push(worker.clone());
        }
        has_other
    }

    /// What the workers for the run's check have room for.
    pub fn capacity(&self, settings: &Settings) -> Capacity {
        let needs =
            self.narrowed(&needs(Kind::Check, &settings.machines.of_check(), &[], settings), &[]);
        let workers = self.opened.get().map(|run| run.workers()).unwrap_or_default();
        let fit = workers.iter().map(|it| &it.profile).filter(|it| it.lacks(&needs).is_none());
        let jobs = settings.checks.check_jobs.unwrap_or(fit.map(|it| it.check_jobs).sum());
        Capacity { jobs: jobs.max(1), duration: *self.check_time.lock() }
    }

    pub fn checkpoints(&self) -> BTreeMap<(TaskId, u32), Oid> {
        self.checkpoints.lock().clone()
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
        let opening = self.opening.lock();
        if self.opened.get().is_none() {
            self.opened.set(Arc::new(connect(url)?.open_run(&self.run)?)).ok();
        }
        drop(opening);
        let run = Arc::clone(self.opened.wait());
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

fn check_on(job: &mut Job, spec: &CheckSpec) -> Result<Verdict> {
    let (about, settings) = (format!("{}, on {}", spec.about, job.worker), &spec.settings);
    let sent = CheckSpec { about, settings: bounds::for_worker(settings), ..spec.clone() };
    let own_tree = Some(spec.tree).filter(|&it| job.repo().tree_of(spec.commit).ok() != Some(it));
    let wants = [spec.commit, spec.target_tip].into_iter().chain(own_tree).collect();
    job.start(Work::Check(Box::new(sent)), wants, None)?;
    match job.next()?.0 {
        Up::Checked { tree, outcome } if tree == spec.tree => {
            outcome.map_err(|cause| RemoteError::WorkerFailed(cause).into())
        }
        Up::Failed(cause) => Err(RemoteError::WorkerFailed(cause).into()),
        _ => Err(unexpected("a verdict on another tree than it was given")),
    }
}
