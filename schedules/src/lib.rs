//! Scheduled jobs: stored for the user across repositories, and run by whichever tick finds them due.
//!
//! `timing` says when a job is due, `tick` claims it, `job` prepares its run, `job_run` carries that
//! out, `history` says what has become of it since, and `timer` has the system call `tick`.

mod error;
mod firing;
mod history;
mod job;
mod job_run;
mod tick;
pub mod timer;
mod timing;
pub mod words;

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use deepcode_mailbox::{JobEntry, JobStore};
use deepcode_orchestrator::settings::Layer;
use deepcode_orchestrator::{Error as EngineError, Workspace};
use jiff::Timestamp;
use serde::Serialize;

pub use self::error::Error;
pub use self::firing::{Fired, Firing, FiringOutcome};
use self::job::Job;
pub use self::job::JobName;
pub use self::tick::{JobCallbacks, News};
pub use self::timing::Timing;
use crate::error::Result;

/// The user's jobs.
pub struct Schedules {
    dir: PathBuf,
    /// The `deepcode` binary.
    program: PathBuf,
}

pub struct NewJob<'a> {
    pub name: JobName,
    pub timing: Timing,
    /// `None` for stdin.
    pub plan: Option<&'a Path>,
    pub flags: Layer,
    /// Whether it may take the place of a job of the same name, whose history it keeps.
    pub replace: bool,
}

/// A job as it stands.
#[derive(Debug, PartialEq, Serialize)]
pub struct Listing {
    pub name: JobName,
    #[serde(flatten)]
    pub timing: Timing,
    pub paused: bool,
    /// In the past if the job is due; `None` if it is paused.
    pub next: Option<Timestamp>,
    pub last: Option<Firing>,
    pub repository: PathBuf,
    pub start: String,
    pub into: Option<String>,
    pub time_limit_seconds: u64,
    pub plan: Option<PathBuf>,
    /// The file is no longer what the job runs.
    pub plan_changed: bool,
    /// The repository's scripts that were frozen with `tasks_from` and `notify`.
    pub scripts: Vec<PathBuf>,
    /// Why it cannot come due.
    pub problem: Option<String>,
}

impl Schedules {
    /// Creates nothing.
    pub fn open(program: PathBuf) -> Result<Self> {
        Ok(Self { dir: deepcode_orchestrator::data_dir()?.join("schedules"), program })
    }

    /// Freezes a job for the repository of `workspace`, if a run of it could start now.
    pub fn add(&self, workspace: &Workspace, new: NewJob) -> Result<Listing> {
        self.refuse_tasks()?;
        let job = Job::freeze(workspace, &new.name, new.plan, new.flags)?;
        self.create_dir()?;
        let store = JobStore::open(&self.dir)?;
        store.exclusively(|| {
            let (name, paused) = match store.job_entry::<Timing>(&new.name.0)? {
                Some(old) if new.replace => (old.name, old.paused),
                Some(old) => return Err(Error::Exists(JobName(old.name))),
                None => (new.name.0.clone(), false),
            };
            let settled = Timestamp::now().as_millisecond();
            store.put(&JobEntry { name, paused, settled, timing: new.timing }, &job)?;
            listing(&store, &new.name)
        })
    }

    pub fn list(&self) -> Result<Vec<Listing>> {
        let Some(store) = JobStore::open_existing(&self.dir)? else { return Ok(Vec::new()) };
        let mut jobs: Vec<_> = store.exclusively(|| {
            let names = store.names()?.into_iter();
            names.map(|name| listing(&store, &JobName(name))).collect::<Result<_>>()
        })?;
        jobs.iter_mut().for_each(|job| self.update(&store, &job.name, &mut job.last));
        Ok(jobs)
    }

    /// Up to `limit` firings of one job or of all, newest first.
    pub fn history(&self, name: Option<&JobName>, limit: u32) -> Result<Vec<(JobName, Firing)>> {
        let store = match (name, JobStore::open_existing(&self.dir)?) {
            (_, Some(store)) => store,
            (Some(name), None) => return Err(Error::Unknown(name.clone())),
            (None, None) => return Ok(Vec::new()),
        };
        let mut all = store.exclusively(|| {
            let names = match name {
                Some(name) => vec![job_entry(&store, name)?.name],
                None => store.names()?,
            };
            let mut all = Vec::new();
            for name in names.into_iter().map(JobName) {
                let firings = firings(&store, &name, limit)?;
                all.extend(firings.into_iter().map(|firing| (name.clone(), firing)));
            }
            all.sort_by_cached_key(|(_, firing)| std::cmp::Reverse(firing.started));
            all.truncate(limit as usize);
            Ok::<_, Error>(all)
        })?;
        for same_job in all.chunk_by_mut(|(a, _), (b, _)| a == b) {
            let name = same_job[0].0.clone();
            self.update(&store, &name, same_job.iter_mut().map(|(_, firing)| firing));
        }
        Ok(all)
    }

    /// Times that pass during a pause are not made up for. A run that is at work goes on.
    pub fn set_paused(&self, name: &JobName, paused: bool) -> Result<Listing> {
        self.refuse_tasks()?;
        let store = self.store_with(name)?;
        store.exclusively(|| {
            if job_entry(&store, name)?.paused != paused {
                store.settle(&name.0, paused, Timestamp::now().as_millisecond())?;
            }
            listing(&store, name)
        })
    }

    /// Forgets a job, its history and its reports. Its branches and runs stay in the repository.
    pub fn remove(&self, name: &JobName) -> Result<()> {
        self.refuse_tasks()?;
        let store = self.store_with(name)?;
        let name = store.exclusively(|| {
            let name = JobName(job_entry(&store, name)?.name);
            store.try_lease(&name.0)?.ok_or_else(|| Error::Running(name.clone()))?;
            store.remove(&name.0)?;
            Ok::<_, Error>(name)
        })?;
        Ok(deepcode_merge::remove_all(&self.reports(&name))?)
    }

    /// When a tick last looked at the jobs.
    pub fn last_tick(&self) -> Option<Timestamp> {
        fs::metadata(self.tick_file()).ok()?.modified().ok()?.try_into().ok()
    }

    fn tick_file(&self) -> PathBuf {
        self.dir.join("ticked")
    }

    fn reports(&self, name: &JobName) -> PathBuf {
        self.dir.join("reports").join(&name.0)
    }

    /// Private to the user: it holds prompts, and whatever address `notify` posts to.
    fn create_dir(&self) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
        Ok(created.map_err(EngineError::io("create", &self.dir))?)
    }

    fn store_with(&self, name: &JobName) -> Result<JobStore> {
        JobStore::open_existing(&self.dir)?.ok_or_else(|| Error::Unknown(name.clone()))
    }

    /// The sandbox is what keeps a task out of the user's jobs; this says why. A test suite that
    /// a task runs may still have jobs of its own, in a scratch home.
    fn refuse_tasks(&self) -> Result<()> {
        let is_scratch = std::env::var_os("TMPDIR").is_some_and(|tmp| self.dir.starts_with(tmp));
        let scopes = deepcode_worker::enclosing_scopes();
        let is_task = scopes.iter().any(|scope| scope != Path::new(deepcode_worker::HOST_SCOPE));
        if is_scratch || !is_task { Ok(()) } else { Err(Error::InTask) }
    }
}

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

fn job_entry(store: &JobStore, name: &JobName) -> Result<JobEntry<Timing>> {
    store.job_entry(&name.0)?.ok_or_else(|| Error::Unknown(name.clone()))
}

/// Newest first. One is `running` only while a process has the job's lease.
fn firings(store: &JobStore, name: &JobName, limit: u32) -> Result<Vec<Firing>> {
    let is_idle = store.try_lease(&name.0)?.is_some();
    let stored = store.firings::<Firing>(&name.0, limit)?.into_iter();
    let truthful = stored.map(|(_, firing)| match firing.outcome {
        FiringOutcome::Running if is_idle => Firing { outcome: FiringOutcome::CutOff, ..firing },
        _ => firing,
    });
    Ok(truthful.collect())
}

fn listing(store: &JobStore, name: &JobName) -> Result<Listing> {
    let JobEntry { name, paused, settled, timing } = job_entry(store, name)?;
    let (job, name) = (store.job::<Job>(&name)?, JobName(name));
    let next = timing.next_after(time(settled));
    let hooks = job.tasks_from.iter().chain(&job.notify);
    let recent = firings(store, &name, 2)?;
    let is_changed = |file: &Path| file.is_file() && !job.plan.is_same_as(file);
    Ok(Listing {
        last: recent.into_iter().find(|it| it.outcome != FiringOutcome::Skipped),
        next: next.as_ref().ok().copied().flatten().filter(|_| !paused),
        problem: next.err().map(|error| error.to_string()),
        scripts: hooks.flat_map(|hook| hook.scripts.keys().cloned()).collect(),
        plan_changed: job.plan_file.as_deref().is_some_and(is_changed),
        plan: job.plan_file,
        repository: job.root,
        start: job.start,
        into: job.settings.branches.into,
        time_limit_seconds: job.time_limit.as_secs(),
        name,
        timing,
        paused,
    })
}
