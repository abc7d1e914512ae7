//! Claiming what is due, and running it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use deepcode_mailbox::{FiringId, JobStore, RunId};
use deepcode_orchestrator::{Error as EngineError, start_detached};
use deepcode_worker::Stop;
use jiff::Timestamp;

use super::job_run::Claim;
use super::timing::{self, Presence};
use super::{Fired, Firing, FiringOutcome, JobName, Schedules, job_entry, time};
use crate::error::{Error, Result};

const POLL: Duration = Duration::from_millis(50);

/// What running a job needs from the program around it.
#[derive(Clone, Copy)]
pub struct JobCallbacks<'a> {
    /// An error with its next step, for someone who reads it hours later.
    pub explain: &'a (dyn Fn(&Error) -> String + Sync),
    /// Called as things happen.
    pub tell: &'a (dyn Fn(News) + Sync),
}

pub enum News<'a> {
    Started {
        name: &'a JobName,
        repository: &'a Path,
        run: &'a RunId,
        resumed: bool,
    },
    Skipped(&'a JobName),
    Ended(&'a Fired),
    /// The job's own record cannot be read or written.
    Trouble(&'a JobName, &'a Error),
}

impl Schedules {
    /// Runs whatever is due, side by side, and returns when that has ended.
    ///
    /// Meanwhile it looks again every minute: systemd and launchd start no second tick while one runs.
    pub fn tick(&self, callbacks: JobCallbacks, stop: &Stop) -> Result<()> {
        self.run_due(Duration::from_mins(1), false, callbacks, stop)
    }

    /// Runs jobs as they come due, until `stop`.
    pub fn serve(&self, callbacks: JobCallbacks, stop: &Stop) -> Result<()> {
        self.run_due(Duration::from_secs(1), true, callbacks, stop)
    }

    /// Runs a job now, whether or not it is due or paused. If it was cut off, it is resumed.
    pub fn run(&self, name: &JobName, callbacks: JobCallbacks, stop: &Stop) -> Result<Fired> {
        self.refuse_tasks()?;
        let store = self.store_with(name)?;
        let claim = store.exclusively(|| {
            let entry = job_entry(&store, name)?;
            let name = JobName(entry.name);
            let lease = store.try_lease(&name.0)?;
            let lease = lease.ok_or_else(|| Error::Running(name.clone()))?;
            let (id, firing) = open(&store, &name, None, Timestamp::now())?;
            let zone = entry.timing.zone();
            Ok::<_, Error>(Claim { name, zone, id, firing, by_hand: true, _lease: lease })
        })?;
        self.carry_out(claim, callbacks, stop)
    }

    /// Like [`Self::run`], in a process of its own. Its firing says how that went.
    pub fn run_detached(&self, name: &JobName) -> Result<()> {
        self.refuse_tasks()?;
        let store = self.store_with(name)?;
        store.exclusively(|| {
            let lease = store.try_lease(&job_entry(&store, name)?.name)?;
            lease.map(drop).ok_or_else(|| Error::Running(name.clone()))
        })?;
        let mut command = Command::new(&self.program);
        command.args(["schedule", "run", &name.0]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(start_detached(&mut command).map_err(EngineError::io("start", &self.program))?)
    }

    fn run_due(
        &self,
        period: Duration,
        forever: bool,
        callbacks: JobCallbacks,
        stop: &Stop,
    ) -> Result<()> {
        self.refuse_tasks()?;
        thread::scope(|scope| {
            let mut job_runs: Vec<ScopedJoinHandle<()>> = Vec::new();
            loop {
                let claims = match self.claim_all(callbacks) {
                    Ok(claims) => claims,
                    Err(error) if job_runs.is_empty() => return Err(error),
                    Err(error) => {
                        tracing::warn!(%error, "cannot read the schedules");
                        Vec::new()
                    }
                };
                job_runs.extend(claims.into_iter().map(|claim| {
                    scope.spawn(move || {
                        let name = claim.name.clone();
                        match self.carry_out(claim, callbacks, stop) {
                            Ok(fired) => (callbacks.tell)(News::Ended(&fired)),
                            Err(error) => (callbacks.tell)(News::Trouble(&name, &error)),
                        }
                    })
                }));
                let looked = Instant::now();
                while looked.elapsed() < period {
                    job_runs.retain(|job_run| !job_run.is_finished());
                    if stop.is_requested() || (job_runs.is_empty() && !forever) {
                        return Ok(());
                    }
                    thread::sleep(POLL);
                }
            }
        })
    }

    fn claim_all(&self, callbacks: JobCallbacks) -> Result<Vec<Claim>> {
        let Some(store) = JobStore::open_existing(&self.dir)? else { return Ok(Vec::new()) };
        // Only so that `list` can say when no timer is at work.
        fs::write(self.tick_file(), Timestamp::now().to_string()).ok();
        let mut claims = Vec::new();
        for name in store.names()?.into_iter().map(JobName) {
            match store.exclusively(|| claim(&store, &name, callbacks)) {
                Ok(claim) => claims.extend(claim),
                Err(Error::Unknown(_)) => {}
                Err(error) => (callbacks.tell)(News::Trouble(&name, &error)),
            }
        }
        Ok(claims)
    }
}

/// Decides about one job and records that, in one transaction with taking its lease. So each due
/// time is claimed once, however many ticks race.
fn claim(store: &JobStore, name: &JobName, callbacks: JobCallbacks) -> Result<Option<Claim>> {
    let (entry, now) = (job_entry(store, name)?, Timestamp::now());
    if entry.paused {
        return Ok(None);
    }
    // Asked in this order, since a firing is closed before its lease is given up.
    let lease = store.try_lease(&name.0)?;
    let presence = match (&lease, store.open_firing::<Firing>(&name.0)?) {
        (_, None) if lease.is_some() => Presence::Idle,
        // It is just ending. What is due can wait for the next tick.
        (_, None) => return Ok(None),
        (None, Some(_)) => Presence::Running,
        (Some(_), Some(_)) => Presence::CutOff,
    };
    let decision = timing::decide(&entry.timing, time(entry.settled), presence, now)?;
    if let Some(settled) = decision.settle {
        store.settle(&name.0, false, settled.as_millisecond())?;
    }
    if let Some(due) = decision.skip {
        skip(store, name, due, now)?;
        (callbacks.tell)(News::Skipped(name));
    }
    let Some(lease) = lease.filter(|_| decision.resume || decision.fire.is_some()) else {
        return Ok(None);
    };
    let (id, firing) = open(store, name, decision.fire, now)?;
    let (name, zone) = (name.clone(), entry.timing.zone());
    Ok(Some(Claim { name, zone, id, firing, by_hand: false, _lease: lease }))
}

/// The firing that was cut off, or else a new one.
fn open(
    store: &JobStore,
    name: &JobName,
    due: Option<Timestamp>,
    now: Timestamp,
) -> Result<(FiringId, Firing)> {
    if let Some((id, mut firing)) = store.open_firing::<Firing>(&name.0)? {
        firing.resumed += 1;
        store.update_firing(id, true, &firing)?;
        return Ok((id, firing));
    }
    let firing = Firing { due, started: now, ..Firing::default() };
    Ok((store.add_firing(&name.0, true, &firing)?, firing))
}

/// Skips in a row are one entry, so that they do not push real runs out of the history.
fn skip(store: &JobStore, name: &JobName, due: Timestamp, now: Timestamp) -> Result<()> {
    match store.firings::<Firing>(&name.0, 1)?.pop() {
        Some((id, last)) if last.outcome == FiringOutcome::Skipped => {
            store.update_firing(id, false, &Firing { ended: Some(now), ..last })?;
        }
        _ => {
            let skipped = Firing {
                due: Some(due),
                started: now,
                ended: Some(now),
                outcome: FiringOutcome::Skipped,
                problems: vec!["the run before it was still at work".into()],
                ..Firing::default()
            };
            store.add_firing(&name.0, false, &skipped)?;
        }
    }
    Ok(())
}
