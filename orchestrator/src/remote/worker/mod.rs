//! The worker's side: taking jobs for as long as it has places for them.

mod checkpoints;
mod job;
mod mirror;
mod pacing;
mod parent;
mod reporter;
mod upkeep;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use deepcode_config::settings::{Layer, Settings};
use deepcode_merge::RefName;
use deepcode_remote::{Jobs, Kind, Presence, Profile, Server};
use deepcode_types::{Label, RunsOn, ServerUrl};
use deepcode_worker::{Stop, probe_sandbox};
use parking_lot::Mutex;

use self::mirror::Mirror;
use self::pacing::Pacer;
use super::preflight::passed_variables;
use super::protocol::VERSION;
use super::{RemoteError, connect, host_name, native};
use crate::workspace::{examine, trials};
use crate::{Error, Result, agents, layout};

const TICK: Duration = Duration::from_millis(50);

/// What the user says of a worker. `None` leaves it to their config.
#[derive(Default)]
pub struct WorkerOptions {
    /// The server.
    pub remote: Option<ServerUrl>,
    /// `None`: the machine's name.
    pub name: Option<Label>,
    /// What `runs_on` may ask for, besides its name.
    pub labels: Vec<Label>,
    /// Attempts at once.
    pub jobs: Option<usize>,
    /// Checks at once.
    pub check_jobs: Option<usize>,
}

/// What happens on a worker. A job is called `RUN/TASK`, or "a check of RUN".
pub enum News<'a> {
    /// It has taken a job.
    Began(&'a str),
    /// That job's coordinator has been told how it ended.
    Ended(&'a str),
    /// It could not finish a job, or lost the link to its coordinator.
    Abandoned(&'a str, &'a Error),
    /// This mirror has work under this ref that its run could not be given yet.
    Kept(&'a RefName, &'a std::path::Path),
    /// That work is now with its run.
    HandedIn(&'a RefName),
    /// The server has come back, or has gone away.
    Connected(bool),
}

type Tell<'a> = &'a (dyn Fn(News) + Sync);

/// A machine that runs the attempts and checks of others.
pub struct Worker {
    server: Server,
    profile: Profile,
    /// Its user's own, which bound every job.
    settings: Settings,
    /// The `deepcode` binary.
    program: PathBuf,
    /// Holds its mirrors.
    root: PathBuf,
    mirrors: Mutex<BTreeMap<Label, Arc<Mirror>>>,
    load: Arc<Mutex<Load>>,
    starts: Pacer,
    saves: Pacer,
    _name: File,
}

#[derive(Default)]
struct Load {
    /// By name, and by the ref that each saves to.
    attempts: Vec<(String, RefName)>,
    checks: usize,
    kept: Vec<String>,
}

impl Worker {
    /// Checks the machine and its agents, and connects. `program` is the `deepcode` binary.
    pub fn new(options: WorkerOptions, program: PathBuf) -> Result<Self> {
        let WorkerOptions { remote, name, labels, jobs, check_jobs } = options;
        let flags = Layer { remote, check_jobs, ..Layer::default() };
        let mut settings = layout::settings(flags, None)?;
        settings.limits.max_agents = jobs.unwrap_or(settings.limits.max_agents);
        let url = settings.machines.remote.as_ref().ok_or(RemoteError::NoServer)?;
        let server = connect(url)?;

        let usual = || host_name().split('.').next().unwrap_or_default().parse();
        let name = name.map_or_else(usual, Ok).map_err(RemoteError::BadName)?;
        let is_reserved = |it: &&Label| !matches!(it.as_str().parse(), Ok(RunsOn::Label(_)));
        if let Some(label) = labels.iter().chain([&name]).find(is_reserved) {
            return Err(RemoteError::ReservedLabel(label.clone()).into());
        }
        let root = layout::data_dir()?.join("workers").join(name.as_str());
        let create = fs::DirBuilder::new().recursive(true).mode(0o700).create(&root);
        let lock = create.and_then(|()| File::open(&root)).map_err(Error::io("create", &root))?;
        // Machines made from one image have one name, and a run tells workers apart by it.
        if lock.try_lock().is_err() || server.has_worker(&name) {
            return Err(RemoteError::NameTaken(name).into());
        }
        let root = root.canonicalize().map_err(Error::io("find", &root))?;
        deepcode_merge::git_version()?;
        if probe_sandbox(settings.slots.sandbox)?.is_some() {
            trials::sandbox(None, &program, &settings)?;
        }

        // The built-in agent's model may come with the job.
        let is_fit = |it: &_| examine(it, &settings, &program).is_ok();
        let agents = agents::known(&settings).into_iter().filter(|it| it.is_native() || is_fit(it));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let profile = Profile {
            name,
            version: VERSION.into(),
            labels,
            agents: agents.map(|agent| agent.to_string()).collect(),
            for_native: native::offered(&settings),
            variables: passed_variables(&settings),
            system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            jobs: settings.limits.max_agents,
            check_jobs: settings.checks.check_jobs.unwrap_or((cores / 4).clamp(1, 5)),
        };
        let (mirrors, load) = Default::default();
        let [starts, saves] = [(); 2].map(|()| Pacer::new(cores.div_ceil(2)));
        Ok(Self {
            server,
            profile,
            settings,
            program,
            root,
            mirrors,
            load,
            starts,
            saves,
            _name: lock,
        })
    }

    /// What it tells coordinators of itself.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The server.
    pub fn url(&self) -> &ServerUrl {
        self.server.url()
    }

    /// Serves until `stop`, at which it saves its jobs' work and hands them back.
    pub fn serve(&self, stop: &Stop, tell: &(dyn Fn(News) + Sync)) -> Result<()> {
        let Self { server, profile, .. } = self;
        let attempts = server.jobs(Kind::Attempt, profile.clone())?;
        let checks = server.jobs(Kind::Check, profile.clone())?;
        let (own, load) = (profile.clone(), Arc::clone(&self.load));
        server.be_present(Box::new(move || {
            let Load { attempts, checks, kept } = &*load.lock();
            let tasks = attempts.iter().map(|(name, _)| name.clone()).collect();
            Presence { profile: own.clone(), tasks, checks: *checks, kept: kept.clone() }
        }))?;
        tell(News::Connected(true));
        let mut kept = thread::scope(|scope| {
            scope.spawn(|| self.take_jobs(scope, (&attempts, profile.jobs), stop, tell));
            scope.spawn(|| self.take_jobs(scope, (&checks, profile.check_jobs), stop, tell));
            self.keep_up(stop, tell)
        });
        self.find_kept_work(&mut kept, Duration::ZERO, tell);
        server.finish();
        Ok(())
    }

    fn take_jobs<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        (jobs, places): (&Jobs, usize),
        stop: &'s Stop,
        tell: Tell<'s>,
    ) {
        /// A worker that is nearly full lets the others go first for this long.
        const HEAD_START: Duration = Duration::from_millis(20);
        let (take_place, taken) = crossbeam_channel::bounded(places);
        while !stop.is_requested() {
            if take_place.send_timeout((), TICK).is_err() {
                continue;
            }
            let take = || {
                thread::sleep(HEAD_START * (taken.len() as u32 - 1) / places as u32);
                jobs.take()
            };
            let (link, taken) = (jobs.wait(TICK).then(take).flatten(), taken.clone());
            let Some(link) = link else {
                taken.recv().ok();
                continue;
            };
            scope.spawn(move || {
                // A panic must end no more than its own job.
                let work = std::panic::AssertUnwindSafe(|| self.run_job(&link, stop, tell));
                std::panic::catch_unwind(work).ok();
                taken.recv().ok();
            });
        }
    }

    fn mirror(&self, name: &Label) -> Arc<Mirror> {
        let make = || Arc::new(Mirror::new(self.root.join(name.as_str())));
        Arc::clone(self.mirrors.lock().entry(name.clone()).or_insert_with(make))
    }
}
