//! A job as it was frozen when it was added, and preparing each of its runs.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use deepcode_merge::{Advance, Branch, Oid, Repo, Upstream};
use deepcode_orchestrator::notify::Hook;
use deepcode_orchestrator::plan::{Globs, Plan, PlanContext, StoredPlan, TaskSpec, Work};
use deepcode_orchestrator::settings::{Layer, Settings, Unset};
use deepcode_orchestrator::{Prepared, Workspace};
use deepcode_worker::{HostCommand, Stop};
use jiff::ZonedDateTime;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_hours(4);
const LONGEST_LISTING: usize = 1 << 20;

/// Valid as part of a branch's name and as a file's.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq, Serialize)]
pub struct JobName(pub(super) String);

impl FromStr for JobName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_valid = name.starts_with(char::is_alphanumeric)
            && name.chars().count() <= 48
            && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        if is_valid { Ok(Self(name.into())) } else { Err(Error::Name(name.into())) }
    }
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
    /// The check was switched off. Otherwise, a job that has none looks for the project's tests.
    #[serde(default)]
    no_check: bool,
    #[serde(default)]
    no_setup: bool,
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
        let repo = workspace.repo();
        let (plan, user_config) =
            (StoredPlan::open(plan_file)?, deepcode_orchestrator::user_config());
        let context = PlanContext {
            checkout: repo.checkout(),
            user_config: user_config.as_deref(),
            prefix: repo.prefix(),
            tracked: &|_| Vec::new(),
        };
        let mut settings = plan.settings(flags, &context)?;
        let branches = &settings.branches;
        let unfit = [("uncommitted", branches.uncommitted), ("pr_per_task", branches.pr_per_task)];
        if let Some((key, _)) = unfit.into_iter().find(|(_, is_set)| *is_set) {
            return Err(Error::NotForJobs(key));
        }
        let freeze = |command: Option<String>| command.map(|it| Hook::freeze(it, repo)).transpose();
        let (tasks_from, notify) =
            (freeze(settings.job.tasks_from.take())?, freeze(settings.job.notify.take())?);
        let scripts = tasks_from.iter().chain(&notify).flat_map(|hook| hook.scripts.keys());
        settings.checks.protect.append(Globs::of_files(scripts));
        let current = repo.current_branch()?.map(|branch| branch.to_string());
        let named = settings.branches.base.clone().filter(|base| base != "HEAD");
        let mut job = Self {
            no_check: !settings.unset.check && settings.checks.check.is_none(),
            no_setup: !settings.unset.setup && settings.checks.setup.is_none(),
            root: root_of(repo).into(),
            prefix: repo.prefix().into(),
            plan_file: plan_file.and_then(|path| path.canonicalize().ok()),
            start: named.or(current).unwrap_or_else(|| "HEAD".into()),
            fetch: std::mem::take(&mut settings.job.fetch),
            time_limit: settings.job.time_limit.take().unwrap_or(DEFAULT_TIME_LIMIT),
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
        // The tests that were found are frozen too, so that no run can take them from a later one.
        let found = job.prepare(workspace, branches, tasks)?.state().settings.checks.clone();
        (job.settings.checks.check, job.settings.checks.setup) = (found.check, found.setup);
        Ok(job)
    }

    /// Its repository, and not one that merely encloses the folder where that was.
    pub fn open(&self, program: &Path) -> Result<Workspace> {
        let moved = || Error::Moved(self.root.clone());
        let root = self.root.canonicalize().map_err(|_| moved())?;
        let workspace = Workspace::open(&root, program.into())?;
        if root_of(workspace.repo()) == root { Ok(workspace) } else { Err(moved()) }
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
        let repo = workspace.repo();
        let mut branches = self.branches(repo, name, now)?;
        if self.fetch {
            let newest = repo.fetch(&self.upstream(repo, &branches)?, &name.0)?;
            branches.base =
                if branches.exists { catch_up(repo, &branches, newest)? } else { newest };
        }
        let mut listing = Vec::new();
        if let Some(hook) = &self.tasks_from {
            let key = "tasks_from";
            let mut program =
                hook.program(Some(repo)).map_err(|path| Error::ScriptChanged { key, path })?;
            program.env.push(("DEEPCODE_JOB".into(), name.0.clone().into()));
            program.env.push(("DEEPCODE_BASE".into(), branches.base.to_string().into()));
            let host = HostCommand {
                supervisor: workspace.program(),
                dir: &self.root,
                timeout: self.settings.limits.timeout,
                most_bytes: LONGEST_LISTING,
                stop,
            };
            listing = host.run(program, b"").map_err(|cause| Error::Command { key, cause })?;
        }
        let tasks = self.tasks(repo, &branches, &listing)?;
        (!tasks.is_empty()).then(|| self.prepare(workspace, branches, tasks)).transpose()
    }

    fn branches(&self, repo: &Repo, name: &JobName, now: &ZonedDateTime) -> Result<Branches> {
        let target = match &self.settings.branches.into {
            Some(into) => Branch::new(into)?,
            None => new_branch(repo, name, now)?,
        };
        let tip = repo.tip(&target)?;
        let base = match tip.filter(|_| self.settings.branches.base.is_none()) {
            Some(tip) => tip,
            None => repo.resolve(&self.start)?,
        };
        Ok(Branches { target, exists: tip.is_some(), base })
    }

    fn upstream(&self, repo: &Repo, branches: &Branches) -> Result<Upstream> {
        let target = (branches.exists && self.settings.branches.base.is_none())
            .then(|| branches.target.clone());
        for branch in target.into_iter().chain(Branch::new(&self.start).ok()) {
            if let Some(upstream) = repo.upstream(&branch)? {
                return Ok(upstream);
            }
        }
        Err(Error::NoUpstream(self.start.clone()))
    }

    fn tasks(&self, repo: &Repo, branches: &Branches, listing: &[u8]) -> Result<Vec<TaskSpec>> {
        let tracked = |_: &Settings| {
            let files = repo.files(branches.base).unwrap_or_default();
            files.iter().map(|path| path.as_path().into()).collect()
        };
        let context = PlanContext {
            checkout: repo.checkout(),
            user_config: None,
            prefix: &self.prefix,
            tracked: &tracked,
        };
        Ok(self.plan.tasks(listing, &self.settings, &context)?)
    }

    fn prepare(
        &self,
        workspace: &Workspace,
        branches: Branches,
        tasks: Vec<TaskSpec>,
    ) -> Result<Prepared> {
        let mut settings = self.settings.clone();
        settings.unset = Unset {
            check: !self.no_check && settings.checks.check.is_none(),
            setup: !self.no_setup && settings.checks.setup.is_none(),
        };
        settings.branches.into = Some(branches.target.to_string());
        settings.branches.base = Some(branches.base.to_string());
        let mut prepared = workspace.prepare_plan(Plan::new(settings, tasks))?;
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
    Err(Error::CannotCatchUp { branch: branches.target.clone(), cause })
}
