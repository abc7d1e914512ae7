//! Making sure that a run can work before anything is created or spent, and then starting it.

use std::collections::HashSet;
use std::sync::Arc;

use deepcode_config::plan::{self, Plan, PlanContext, PlanRequest, TaskSpec};
use deepcode_config::settings::{AgentName, Settings};
use deepcode_mailbox::{RunId, Store};
use deepcode_merge::{Advance, Branch, Oid, Repo, RepoPath, Snapshot};
use deepcode_run::{RunEvent, RunSpec, RunState};

use super::{Workspace, default_check};
use crate::agents::Machine;
use crate::clock::now;
use crate::view::report::Reach;
use crate::{
    Coordinator, Error, GitError, Result, SandboxMode, agents, layout, notify, remote, uncommitted,
};

/// Less room than this is not enough to save even one task's work with confidence.
pub(super) const LEAST_SPACE: u64 = 16 << 20;

/// A run that is valid and has not been started.
pub struct Prepared {
    state: RunState,
    pub(super) tasks: Vec<TaskSpec>,
    pub(super) notify: Option<notify::Hook>,
    creates_target: bool,
    pub(super) local_edits: Vec<RepoPath>,
    notes: Vec<String>,
}

impl Prepared {
    /// The run as it would begin.
    pub fn state(&self) -> &RunState {
        &self.state
    }

    /// How its plan's file was read, and what was left out.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Makes this a run from `source` that leaves no new branch behind unless work lands.
    pub fn branch_off(&mut self, source: Option<Branch>) {
        self.state.spec.unborn = std::mem::take(&mut self.creates_target);
        self.state.spec.source = source;
    }

    /// Makes this the first of a shared run, which has no other tasks for these to need.
    pub(super) fn open_to_spawns(&mut self) -> Result<()> {
        self.state.spec.shared = true;
        let is_met = |task: &TaskSpec, need| {
            self.state.find(need).is_some_and(|found| *found.name() != task.name)
        };
        match self.tasks.iter().find_map(|task| task.needs.iter().find(|need| !is_met(task, need)))
        {
            Some(need) => Err(Error::UnknownTask { name: need.to_string(), nearest: None }),
            None => Ok(()),
        }
    }
}

/// Where a run starts from, and where its work goes.
struct Branches {
    base: Oid,
    /// `None` when HEAD is detached and no branch was named.
    target: Option<Branch>,
    /// `None` if the target does not exist yet.
    target_tip: Option<Oid>,
    /// What `base` has, if it is the checkout's files.
    snapshot: Option<Snapshot>,
}

impl Workspace {
    /// Reads a plan and the settings, and makes the cheap checks. Creates nothing.
    pub fn prepare(&self, request: PlanRequest) -> Result<Prepared> {
        self.refuse_nesting()?;
        let repo = &self.repo;
        let tracked = |settings: &Settings| {
            // A base that cannot be found is reported below.
            let files = self.branches(settings).and_then(|branches| Ok(repo.files(branches.base)?));
            files.unwrap_or_default().iter().map(|path| path.as_path().into()).collect()
        };
        let user_config = layout::user_config();
        let context = PlanContext {
            checkout: repo.checkout(),
            user_config: user_config.as_deref(),
            prefix: repo.prefix(),
            tracked: &tracked,
        };
        let prepared = self.prepare_plan(plan::load(request, &context)?)?;
        super::tick::validate(repo, &prepared).map(|()| prepared)
    }

    /// Like [`Self::prepare`], for a plan that has been read already.
    pub fn prepare_plan(&self, plan: Plan) -> Result<Prepared> {
        let Plan { mut settings, mut tasks, mut notes } = plan;
        let repo = &self.repo;
        let notify = notify::take(&mut settings, repo)?;
        refuse_job_settings(&settings)?;
        let Branches { base, target, target_tip, snapshot } = self.branches(&settings)?;
        // The hooks run when the user commits.
        settings.checks.no_verify |= snapshot.is_some();
        if settings.workers.agent.is_none() {
            let found = agents::first_installed().or_else(|| remote::usual_agent(&settings));
            settings.workers.agent = found.or(Some(AgentName::native()));
        }
        for task in &mut tasks {
            // What it needs may make the folder, and the checkout may have it uncommitted.
            if let Some(dir) = task.dir.clone().filter(|_| task.needs.is_empty() && task.isolate)
                && !repo.is_folder(base, &RepoPath::new(dir.as_str()))?
            {
                return Err(Error::NoFolder { task: task.name.clone(), dir });
            }
            task.claims.clear();
            for path in task.paths.literals() {
                if !repo.is_folder(base, &RepoPath::new(path))? {
                    task.claims.push(path.to_owned());
                }
            }
        }
        notes.extend(agents::personas::fill_in(repo, &settings, &mut tasks)?);
        let has_default_check = default_check::apply(repo, base, &mut settings)?;
        let local_edits = match &snapshot {
            Some(snapshot) => snapshot.left_out.clone(),
            None => unseen_edits(repo, base)?,
        };
        if snapshot.is_some() && !local_edits.is_empty() {
            let paths = deepcode_text::list(&local_edits);
            notes.push(format!("Left out, as secret, too large or not for git: {paths}."));
        }
        let run = new_run_id();
        // Git cannot have a branch called `deepcode` beside branches under `deepcode/`.
        let mut own = Branch::new(&format!("deepcode/{run}"))?;
        if repo.branch_in_the_way(&own)?.is_some()
            || target.as_ref().is_some_and(|t| t.as_str() == "deepcode")
        {
            own = Branch::new(&format!("deepcode-{run}"))?;
        }
        // The target may only ever point at checked work, so what is held needs its own branch.
        let branch =
            if target.is_some() { own.clone() } else { Branch::new(&format!("{own}-held"))? };
        let creates_target = target.is_some() && target_tip.is_none();
        let spec = RunSpec {
            checkout: repo.checkout().map(Into::into),
            base,
            target_tip: target_tip.unwrap_or(base),
            detached: target.is_none()
                && !settings.branches.pr
                && !settings.branches.pr_per_task
                && snapshot.is_none(),
            unborn: target.is_none() && snapshot.is_none(),
            source: match settings.branches.base.as_deref().map(Branch::new) {
                Some(Ok(base)) => Some(base),
                _ => repo.current_branch()?,
            },
            branch,
            local_edits: !local_edits.is_empty() && snapshot.is_none(),
            head: snapshot.map(|snapshot| snapshot.head),
            shared: false,
            has_default_check,
            standing: agents::trust_state(repo.checkout()),
            target: target.unwrap_or(own),
            settings,
        };
        let mut state = RunState::new(run, spec, now());
        state.apply(now(), &RunEvent::TasksAdded { tasks: tasks.clone() }.into());
        validate_machine(repo, &state)?;
        default_check::validate_variables(repo, &state)?;
        if let Some(reach) = Reach::asked_by(&state.settings) {
            remote_for(repo, &state.spec, reach)?;
        }
        Store::open_existing(&repo.state_dir())?;
        Ok(Prepared { state, tasks, notify, local_edits, creates_target, notes })
    }

    /// Records a prepared run, with the caller as its coordinator.
    pub fn start(&self, prepared: Prepared) -> Result<Coordinator> {
        let Prepared { state, tasks, notify, creates_target, .. } = prepared;
        super::trials::before_tasks(&self.repo, &self.program, &state)?;
        let RunState { id, spec, .. } = state;
        let store = Store::open(&self.repo.create_state_dir()?)?;
        let lease = store.try_lease(&id)?.ok_or_else(|| Error::DamagedLog(id.clone()))?;
        notify::keep(&self.repo, &id, notify)?;
        // Another run may create the same branch first, which is as good.
        if creates_target
            && let Advance::Blocked(obstacle) =
                self.repo.advance(&spec.target, None, spec.base, true)?
        {
            let cause = obstacle.to_string();
            return Err(GitError::Git { command: "branch".into(), cause }.into());
        }
        if let Some(files) = uncommitted::target(&self.repo, &id, &spec) {
            self.repo.flush_history(&spec.target, spec.base)?;
            files.create(spec.base)?;
        }
        let started = RunEvent::RunStarted { spec: Box::new(spec.clone()) };
        let events = vec![started.into(), RunEvent::TasksAdded { tasks }.into()];
        let state = RunState::new(id, spec, now());
        let (repo, program) = (Arc::clone(&self.repo), self.program.clone());
        let coordinator = Coordinator::new(repo, program, store, lease, state)?.begin(events)?;
        if let Err(error) = self.sweep_branches(false) {
            tracing::warn!(%error, "cannot remove merged run branches");
        }
        Ok(coordinator)
    }

    /// All that is checked before a new run, for one that goes on.
    pub(super) fn validate_to_go_on(&self, repo: &Repo, state: &RunState) -> Result<()> {
        validate_machine(repo, state)?;
        super::trials::before_tasks(repo, &self.program, state)
    }

    fn branches(&self, settings: &Settings) -> Result<Branches> {
        let repo = &self.repo;
        if settings.branches.uncommitted {
            let (base, snapshot) = uncommitted::base(repo, settings)?;
            let (target, snapshot) = (repo.current_branch()?, Some(snapshot));
            return Ok(Branches { base, target, target_tip: Some(base), snapshot });
        } else if settings.branches.pr_per_task {
            Error::unless_alone("pr_per_task", [("into", settings.branches.into.is_some())])?;
        }
        let target = match &settings.branches.into {
            Some(name) => Some(Branch::new(name)?),
            // A pull request needs a branch of its own.
            None if settings.branches.pr || settings.branches.pr_per_task => None,
            None => repo.current_branch()?,
        };
        let target_tip = target.as_ref().map(|target| repo.tip(target)).transpose()?.flatten();
        let base = match (&settings.branches.base, target_tip) {
            (None, Some(tip)) => tip,
            (base, _) => repo.resolve(base.as_deref().unwrap_or("HEAD"))?,
        };
        if let (Some(wanted), None) = (&target, target_tip)
            && let Some(existing) = repo.branch_in_the_way(wanted)?
        {
            return Err(Error::BranchInTheWay { wanted: wanted.clone(), existing });
        }
        Ok(Branches { base, target, target_tip, snapshot: None })
    }
}

/// The checkout's edits that tasks do not see. Settings are read from the checkout, so a new
/// `deepcode.toml` alone is nothing to speak of.
fn unseen_edits(repo: &Repo, base: Oid) -> Result<Vec<RepoPath>> {
    let (edits, settings) = (repo.local_edits()?, RepoPath::new("deepcode.toml"));
    let is_alone = edits == [settings.clone()] && repo.entry(base, &settings)?.is_none();
    Ok(if is_alone { Vec::new() } else { edits })
}

/// Checks what the tasks that are on their way need of this machine.
pub(super) fn validate_machine(repo: &Repo, state: &RunState) -> Result<()> {
    let settings = &state.settings;
    if !state.is_busy() && !state.holds_work() {
        return Ok(());
    }
    repo.identity()?;
    // A task that is given the checkout itself is read-only, whatever the run's mode.
    let sees_checkout = state.tasks().iter().any(|task| task.is_on_its_way() && !task.spec.isolate);
    let mode = if sees_checkout { SandboxMode::ReadOnly } else { settings.slots.sandbox };
    deepcode_worker::probe_sandbox(mode)?;
    let mut validated = HashSet::new();
    for task in state.tasks().iter().filter(|task| task.is_on_its_way() && task.agent.is_some()) {
        let needs_agent =
            task.thread.progress < deepcode_run::Progress::Worked && !task.landing.undoing;
        for agent in task.agent.iter().chain(task.fallbacks(settings)).filter(|_| needs_agent) {
            let spec = &task.spec;
            let limits = (spec.max_cost.is_some(), spec.max_tokens.is_some());
            let asked = (limits, spec.persona.is_some(), &spec.tools, &spec.preset);
            if validated.insert((agent, task.model(settings), asked, Machine::of(task, settings))) {
                agents::validate(agent, task, settings)?;
            }
        }
    }
    let mut reviewers = HashSet::new();
    for task in state.tasks().iter().filter(|task| task.is_on_its_way() && !task.landing.undoing) {
        let limits = (task.spec.max_cost.is_some(), task.spec.max_tokens.is_some());
        let is_new = |it: &_| reviewers.insert((*it, limits, Machine::of(task, settings)));
        if let Some(agent) = task.reviewer(settings).filter(is_new) {
            agents::validate_reviewer(agent, task, settings)?;
        }
    }
    remote::validate(repo, state)?;

    let root = layout::slot_root(settings)?;
    // Tools look upward for a workspace or a config, and would find the checkout's.
    let is_default = settings.slots.worktree_root.is_none();
    if root.starts_with(repo.common_dir())
        || (!is_default && repo.checkout().is_some_and(|dir| root.starts_with(dir)))
    {
        return Err(Error::RootInRepository(root));
    }
    [root, repo.state_dir()].into_iter().try_for_each(|path| validate_disk(path, LEAST_SPACE))
}

pub(super) fn validate_disk(path: std::path::PathBuf, least: u64) -> Result<()> {
    match layout::free_space(&path) {
        Some(free) if free < least => Err(Error::DiskFull { path, free }),
        _ => layout::try_writing(&path).map_err(Error::io("write to", path)),
    }
}

/// The day, so that ids sort roughly by age, and enough chance that no two are alike.
fn new_run_id() -> RunId {
    const LETTERS: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";
    let chance: String =
        (0..6).map(|_| char::from(LETTERS[fastrand::usize(..LETTERS.len())])).collect();
    let id = format!("{}-{chance}", jiff::ZonedDateTime::now().strftime("%y%m%d"));
    id.parse().expect("digits, letters and a hyphen make a valid id")
}

/// The remote that a run is delivered to, if it can be delivered that far.
pub(crate) fn remote_for(repo: &Repo, spec: &RunSpec, reach: Reach) -> Result<String> {
    if reach == Reach::PullRequest && deepcode_worker::find_program("gh").is_none() {
        return Err(Error::NoGh);
    }
    let branches: Vec<_> = [&spec.target].into_iter().chain(&spec.source).collect();
    repo.push_remote(&branches)?.ok_or(Error::NoRemote)
}

/// Refuses a job's own settings in an ordinary run, which would not act on them.
fn refuse_job_settings(settings: &Settings) -> Result<()> {
    let given = [
        ("tasks_from", settings.job.tasks_from.is_some()),
        ("fetch", settings.job.fetch),
        ("time_limit", settings.job.time_limit.is_some()),
    ];
    let first = given.into_iter().find(|(_, is_given)| *is_given);
    first.map_or(Ok(()), |(key, _)| Err(Error::OnlyForJobs(key)))
}
