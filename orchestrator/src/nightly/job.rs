//! A job as it was frozen when it was added, and the run that it makes tonight.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use deepcode_merge::{Advance, Branch, Oid, Repo, Upstream};
use deepcode_worker::Stop;
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};

use super::ScheduleError;
use super::hook::Hook;
use crate::outside::HostCommand;
use crate::plan::{Globs, Plan, PlanContext, StoredPlan, TaskSpec, Work};
use crate::settings::{Layer, Settings};
use crate::{Prepared, Result, Workspace, layout};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_hours(4);
const LONGEST_LISTING: usize = 1 << 20;

/// Valid as part of a branch's name and as a file's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JobName(pub(super) String);

impl FromStr for JobName {
    type Err = ScheduleError;

    fn from_str(name: &str) -> Result<Self, ScheduleError> {
        let is_valid = name.starts_with(char::is_alphanumeric)
            && name.chars().count() <= 48
            && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        if is_valid { Ok(Self(name.into())) } else { Err(ScheduleError::Name(name.into())) }
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Refuses a job's own settings in an ordinary run, which would not act on them.
pub(crate) fn refuse_job_settings(settings: &Settings) -> Result<(), ScheduleError> {
    let given = [
        ("tasks_from", settings.tasks_from.is_some()),
        ("notify", settings.notify.is_some()),
        ("fetch", settings.fetch),
        ("time_limit", settings.time_limit.is_some()),
    ];
    let first = given.into_iter().find(|(_, is_given)| *is_given);
    first.map_or(Ok(()), |(key, _)| Err(ScheduleError::OnlyForJobs(key)))
}

/// Nothing here is read from the repository again, so no run can change a later one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    /// The checkout, or the git folder of a bare repository.
    pub root: PathBuf,
    /// The folder in it that `foreach` globs start from.
    prefix: PathBuf,
    pub plan_file: Option<PathBuf>,
    pub plan: StoredPlan,
    /// Without the job's own, so that no run's log holds the address in a `notify`.
    pub settings: Settings,
    /// What each run starts from, unless its `into` exists.
    pub start: String,
    pub fetch: bool,
    pub time_limit: Duration,
    pub tasks_from: Option<Hook>,
    pub notify: Option<Hook>,
}

/// Where one run of a job starts and lands.
struct Branches {
    target: Branch,
    exists: bool,
    base: Oid,
}

impl Job {
    /// Reads the plan (with no file, from stdin) and every layer of settings, and makes the checks
    /// that a run would.
    pub fn freeze(
        workspace: &Workspace,
        name: &JobName,
        plan_file: Option<&Path>,
        flags: Layer,
    ) -> Result<Self> {
        workspace.refuse_nesting()?;
        let repo = &*workspace.repo;
        let (plan, user_config) = (StoredPlan::open(plan_file)?, layout::user_config());
        let around = PlanContext {
            checkout: repo.checkout(),
            user_config: user_config.as_deref(),
            prefix: repo.prefix(),
            tracked: &|_| Vec::new(),
        };
        let mut settings = plan.settings(flags, &around)?;
        let freeze = |command: Option<String>| command.map(|it| Hook::freeze(it, repo)).transpose();
        let (tasks_from, notify) =
            (freeze(settings.tasks_from.take())?, freeze(settings.notify.take())?);
        let scripts = tasks_from.iter().chain(&notify).flat_map(|hook| hook.scripts.keys());
        settings.protect.append(Globs::of_files(scripts));
        let current = repo.current_branch()?.map(|branch| branch.to_string());
        let named = settings.base.clone().filter(|base| base != "HEAD");
        let job = Self {
            root: root_of(repo).into(),
            prefix: repo.prefix().into(),
            plan_file: plan_file.and_then(|path| path.canonicalize().ok()),
            start: named.or(current).unwrap_or_else(|| "HEAD".into()),
            fetch: std::mem::take(&mut settings.fetch),
            time_limit: settings.time_limit.take().unwrap_or(DEFAULT_TIME_LIMIT),
            plan,
            settings,
            tasks_from,
            notify,
        };
        let branches = job.branches(repo, name, &ZonedDateTime::now())?;
        if job.fetch {
            job.upstream(repo, &branches)?;
        }
        let mut tasks = job.tasks(repo, &branches, b"")?;
        if tasks.is_empty() {
            // What will be listed is not known yet, but the machine and the remote can be checked.
            let name = "listed".parse().expect("a plain word is a valid name");
            tasks.push(TaskSpec::new(name, Work::Command("true".into())));
        }
        job.prepare(workspace, branches, tasks)?;
        Ok(job)
    }

    /// Its repository, and not one that merely encloses the folder where that was.
    pub fn open(&self, program: &Path) -> Result<Workspace> {
        let moved = || ScheduleError::Moved(self.root.clone());
        let root = self.root.canonicalize().map_err(|_| moved())?;
        let workspace = Workspace::open(&root, program.into())?;
        if root_of(&workspace.repo) == root { Ok(workspace) } else { Err(moved().into()) }
    }

    /// Fetches, and lists the tasks. `None` if there is nothing to do.
    pub fn prepare_run(
        &self,
        workspace: &Workspace,
        name: &JobName,
        now: &ZonedDateTime,
        stop: &Stop,
    ) -> Result<Option<Prepared>> {
        workspace.refuse_nesting()?;
        let repo = &*workspace.repo;
        let mut branches = self.branches(repo, name, now)?;
        if self.fetch {
            let newest = repo.fetch(&self.upstream(repo, &branches)?, &name.0)?;
            branches.base =
                if branches.exists { catch_up(repo, &branches, newest)? } else { newest };
        }
        let mut listing = Vec::new();
        if let Some(hook) = &self.tasks_from {
            let key = "tasks_from";
            let mut program = hook.program(key, Some(repo))?;
            program.env.push(("DEEPCODE_JOB".into(), name.0.clone().into()));
            program.env.push(("DEEPCODE_BASE".into(), branches.base.to_string().into()));
            let outside = HostCommand {
                supervisor: &workspace.program,
                dir: &self.root,
                timeout: self.settings.timeout,
                most_bytes: LONGEST_LISTING,
                stop,
            };
            let printed = outside.run(program, b"");
            listing = printed.map_err(|cause| ScheduleError::Command { key, cause })?;
        }
        let tasks = self.tasks(repo, &branches, &listing)?;
        (!tasks.is_empty()).then(|| self.prepare(workspace, branches, tasks)).transpose()
    }

    fn branches(&self, repo: &Repo, name: &JobName, now: &ZonedDateTime) -> Result<Branches> {
        let target = match &self.settings.into {
            Some(into) => Branch::new(into)?,
            None => new_branch(repo, name, now)?,
        };
        let tip = repo.tip(&target)?;
        let base = match tip.filter(|_| self.settings.base.is_none()) {
            Some(tip) => tip,
            None => repo.resolve(&self.start)?,
        };
        Ok(Branches { target, exists: tip.is_some(), base })
    }

    fn upstream(&self, repo: &Repo, branches: &Branches) -> Result<Upstream> {
        let target =
            (branches.exists && self.settings.base.is_none()).then(|| branches.target.clone());
        for branch in target.into_iter().chain(Branch::new(&self.start).ok()) {
            if let Some(upstream) = repo.upstream(&branch)? {
                return Ok(upstream);
            }
        }
        Err(ScheduleError::NoUpstream(self.start.clone()).into())
    }

    fn tasks(&self, repo: &Repo, branches: &Branches, listing: &[u8]) -> Result<Vec<TaskSpec>> {
        let tracked = |_: &Settings| {
            let files = repo.files(branches.base).unwrap_or_default();
            files.iter().map(|path| path.as_path().into()).collect()
        };
        let around = PlanContext {
            checkout: repo.checkout(),
            user_config: None,
            prefix: &self.prefix,
            tracked: &tracked,
        };
        Ok(self.plan.tasks(listing, &self.settings, &around)?)
    }

    fn prepare(
        &self,
        workspace: &Workspace,
        branches: Branches,
        tasks: Vec<TaskSpec>,
    ) -> Result<Prepared> {
        let settings = Settings {
            into: Some(branches.target.to_string()),
            base: Some(branches.base.to_string()),
            ..self.settings.clone()
        };
        let mut prepared = workspace.prepare_plan(Plan { settings, tasks })?;
        prepared.branch_off(Branch::new(&self.start).ok());
        Ok(prepared)
    }
}

fn root_of(repo: &Repo) -> &Path {
    repo.checkout().unwrap_or(repo.common_dir())
}

fn new_branch(repo: &Repo, name: &JobName, now: &ZonedDateTime) -> Result<Branch> {
    let mut stem = format!("deepcode/{name}/{}", now.strftime("%Y%m%d-%H%M%S"));
    // Git cannot have these beside a branch that is called `deepcode` or `deepcode/<name>`.
    if repo.branch_in_the_way(&Branch::new(&stem)?)?.is_some() {
        stem = stem.replace('/', "-");
    }
    let (mut branch, mut number) = (Branch::new(&stem)?, 1);
    while repo.tip(&branch)?.is_some() {
        number += 1;
        branch = Branch::new(&format!("{stem}-{number}"))?;
    }
    Ok(branch)
}

/// The base for an existing `into`, which is fast-forwarded to `newest` if it is only behind.
fn catch_up(repo: &Repo, branches: &Branches, newest: Oid) -> Result<Oid> {
    let Some(tip) = repo.tip(&branches.target)? else { return Ok(newest) };
    if repo.contains(tip, newest)? {
        return Ok(tip);
    } else if !repo.contains(newest, tip)? {
        return Ok(newest);
    }
    let cause = match repo.advance(&branches.target, Some(tip), newest, true)? {
        Advance::Moved => return Ok(newest),
        Advance::Raced => "it moved meanwhile".into(),
        Advance::Blocked(obstacle) => obstacle.to_string(),
    };
    Err(ScheduleError::CannotCatchUp { branch: branches.target.clone(), cause }.into())
}
