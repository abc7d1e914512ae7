//! A leased slot, with the sandbox in which commands run there.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use deepcode_config::settings::Settings;
use deepcode_merge::Oid;
use deepcode_merge::slot::{Slot, SlotId, SlotKind};
use deepcode_run::{Gate, RunEvent, TaskId};
use deepcode_worker::{
    Activity, Denial, Denials, ExecEnv, Guard, Level, Network, Program, Rerun, SandboxMode, Stop,
    Used, probe_sandbox,
};

use super::Executor;
use super::envs::SandboxedGit;
use super::judge::{Judge, Verdict};
use super::layer;
use super::ports::{lease_ports, slot_number, take_turns};
use super::salvage::salvage;
use super::spec::Events;
use crate::Result;

pub(super) struct SandboxedSlot<'a> {
    pub executor: &'a Executor,
    pub events: &'a dyn Events,
    pub slot: Slot<'a>,
    pub settings: Settings,
    /// For one command.
    pub timeout: Duration,
    pub stop: &'a Stop,
    /// Where a task's turns and its own check start.
    pub task_dir: Option<String>,
    env: ExecEnv,
    /// The parent and the tree that it was prepared with, while it holds just the run's base.
    base: Option<(Oid, Oid)>,
}

impl<'a> SandboxedSlot<'a> {
    /// Leases a slot, first saving any work that a dead process or a person left in it.
    pub fn open(
        executor: &'a Executor,
        settings: Settings,
        events: &'a dyn Events,
        kind: SlotKind,
        preferred: Option<SlotId>,
        stop: &'a Stop,
    ) -> Result<Self> {
        let enough = if kind == SlotKind::Task { settings.limits.max_agents } else { usize::MAX };
        let mut slot = executor.pool.lease(kind, preferred, enough)?;
        if let Some(edits) = salvage(&executor.envs, &mut slot)? {
            events.record(vec![RunEvent::EditsSaved { edits }.into()])?;
        }
        let (port, ports) = lease_ports(executor.pool.dir(), slot.id())?;
        let env = executor.envs.in_slot(&slot);
        let number = slot_number(slot.id());
        // Compose would use the folder's name, which every repository's slots share.
        let pool = executor.pool.dir().file_name().unwrap_or_default().to_string_lossy();
        let project = format!("deepcode-{}-{}", pool.to_lowercase(), slot.id());
        let mut sandboxed = Self {
            executor,
            events,
            slot,
            timeout: settings.limits.timeout,
            settings,
            stop,
            task_dir: None,
            env,
            base: None,
        };
        sandboxed.env.scope = executor.layout.run(&executor.run).join("check");
        sandboxed.env.sockets.push(crate::ipc::socket(&executor.layout.run(&executor.run)));
        sandboxed.hold(Arc::new(ports));
        sandboxed.set("DEEPCODE_RUN", executor.run.as_str());
        sandboxed.set("DEEPCODE_SLOT", number.to_string());
        sandboxed.set("DEEPCODE_PORT", port.to_string());
        sandboxed.set("COMPOSE_PROJECT_NAME", project);
        Ok(sandboxed)
    }

    pub fn close(self) {
        drop(self.env);
        self.executor.pool.release(self.slot);
    }

    /// Leaves the files of `tree` in the slot, and of the last task's home folder only the caches.
    pub fn prepare(&mut self, parent: Oid, tree: Oid) -> Result<()> {
        let executor = self.executor;
        self.base = (Some(tree) == executor.base_tree).then_some((parent, tree));
        layer::clear(&self.slot.layer_dir())?;
        self.slot.prepare(&executor.pool, parent, tree)?;
        let borrowed = self.slot.borrowed_objects().to_vec();
        self.show(&borrowed);
        Ok(())
    }

    /// Lets whatever runs from now on read `paths`.
    pub fn show(&mut self, paths: &[PathBuf]) {
        self.env.shown.retain(|path| !paths.contains(path));
        self.env.shown.extend_from_slice(paths);
    }

    /// Makes whatever runs here known to the coordinator as `task`, and lets it find `deepcode`.
    pub fn run_as(&mut self, task: TaskId) {
        self.env.scope.set_file_name(task.0.to_string());
        self.env.programs.push(self.executor.layout.programs(&self.executor.run));
    }

    /// Undoes [`Self::run_as`].
    pub fn run_as_nobody(&mut self) {
        self.env.scope.set_file_name("review");
    }

    /// Runs commands in the checkout from now on, unable to write to it or to the slot.
    pub fn look_at(&mut self, checkout: &Path) -> Result<()> {
        layer::clear(&self.slot.layer_dir())?;
        self.slot.prepare_scratch()?;
        (self.env.dir, self.env.own, self.env.checkout) = (checkout.into(), Vec::new(), None);
        self.executor.envs.show_git_folder(&mut self.env);
        self.env.hides_secrets = true;
        self.forbid_writes();
        Ok(())
    }

    /// Keeps whatever runs from now on from writing to the slot.
    pub fn forbid_writes(&mut self) {
        self.env.mode = SandboxMode::ReadOnly;
        self.set("GIT_OPTIONAL_LOCKS", "0");
    }

    /// What its programs have used since this was last asked.
    pub fn used(&self) -> Used {
        self.env.meter.take()
    }

    pub fn dir(&self) -> &Path {
        &self.env.dir
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.env.push((name.into(), value.into()));
    }

    /// Has Claude Code keep to `guards` too.
    pub fn add_guards(&mut self, guards: &[Guard]) {
        self.env.guards.extend_from_slice(guards);
    }

    /// Has every supervisor here hold `lease` too.
    pub fn hold(&mut self, lease: Arc<File>) {
        self.env.leases.push(lease);
    }

    /// The sandbox, for a task's code, which may write to the slot.
    pub fn env(&mut self) -> ExecEnv {
        self.base = None;
        self.slot.mark_used_by_task();
        ExecEnv { denials: Denials::default(), ..self.env.clone() }
    }

    /// `env`, starting in the task's folder.
    pub fn in_task_dir(&self, env: ExecEnv) -> ExecEnv {
        ExecEnv { subfolder: self.task_dir.as_ref().map(Into::into), ..env }
    }

    pub fn inspector(&self) -> SandboxedGit<'a> {
        self.executor.envs.inspector(self.env.clone(), self.settings.checks.allow_secrets.clone())
    }

    pub fn setup(&mut self) -> Result<Verdict> {
        let command = self.settings.checks.setup.clone();
        command.map_or(Ok(Verdict::Passed), |command| self.shell(Gate::Setup, &command))
    }

    pub fn shell(&mut self, gate: Gate, command: &str) -> Result<Verdict> {
        self.judge(gate, command, Program::shell(command))
    }

    /// Runs `program`, which the user knows as `command`.
    pub fn judge(&mut self, gate: Gate, command: &str, program: Program) -> Result<Verdict> {
        let Some((parent, tree)) =
            self.base.filter(|_| matches!(gate, Gate::Setup | Gate::RunCheck))
        else {
            let env = self.build_env();
            // The task may have removed its folder.
            let is_own = gate == Gate::TaskCheck && self.in_task_dir(env.clone()).cwd().is_dir();
            let env = if is_own { self.in_task_dir(env) } else { env };
            return self.run(&env, gate, command, &program);
        };
        // The hosts that the user's own set-up and tests reach are those that the project uses. But
        // an earlier task may have changed the caches that they run, so only a new slot can tell.
        let watching = self.slot.was_used_by_task().then(|| self.env.network.watching());
        if let Some(network) = &watching {
            let env = self.base_env(network.clone());
            let verdict = self.run(&env, gate, command, &program)?;
            if !network.has_found_hosts() || matches!(verdict, Verdict::Stopped) {
                return Ok(verdict);
            }
            let text =
                "it asks for a new host, so it runs again with none of the slot's caches".into();
            self.events.log(Activity::Notice { text });
            self.slot.discard_files()?;
            self.prepare(parent, tree)?;
            if gate == Gate::RunCheck
                && let verdict @ (Verdict::Failed(_) | Verdict::Stopped) = self.setup()?
            {
                return Ok(verdict);
            }
        }
        let env = self.base_env(self.env.network.learning());
        self.run(&env, gate, command, &program)
    }

    fn run(&self, env: &ExecEnv, gate: Gate, command: &str, program: &Program) -> Result<Verdict> {
        let events = self.events;
        events.begin_step(gate.label(), command);
        let rerun = match gate {
            Gate::Setup => Some(Rerun::Build),
            // The queue must not wait for a second run of each merge. A repair begins with one.
            Gate::RunCheck => self.base.map(|_| Rerun::Build),
            // In a check's slot, it is being tried on a tree where it should fail.
            Gate::TaskCheck => (self.slot.id().kind == SlotKind::Task).then_some(Rerun::Build),
            Gate::PreCommit | Gate::PrepareCommitMsg | Gate::CommitMsg => Some(Rerun::Hook),
        };
        let judge = Judge { gate, command: command.into(), timeout: self.timeout, rerun };
        let show = |text: &str| events.log(Activity::Output { text: text.into() });
        let run = || {
            self.executor.envs.runtime().block_on(judge.run(env, program.clone(), self.stop, show))
        };
        let has_own_ports = probe_sandbox(env.mode)?.is_some_and(|it| it.level == Level::Full);
        let verdict = match has_own_ports {
            true => run(),
            false => take_turns(self.executor.pool.dir(), self.stop, run),
        };
        if events.explains_passes()
            && gate == Gate::RunCheck
            && matches!(verdict, Ok(Verdict::Passed))
        {
            self.rerun(env, program.clone(), Rerun::PassedBuild);
        }
        env.denials.all().into_iter().for_each(|denial| events.denied(denial));
        verdict
    }

    pub fn can_watch(&self) -> bool {
        self.env.can_watch()
    }

    /// Reports and returns the files that `program` is refused in a run that decides nothing.
    pub fn rerun(&self, env: &ExecEnv, program: Program, rerun: Rerun) -> Vec<Denial> {
        let found = self.executor.envs.runtime().block_on(env.rerun(program, rerun, self.stop));
        found.iter().for_each(|denial| self.events.denied(denial.clone()));
        found
    }

    /// Like [`Self::build_env`], for the user's own code.
    fn base_env(&mut self, network: Network) -> ExecEnv {
        self.slot.mark_used();
        let mode = self.env.mode.max(SandboxMode::WorkspaceWrite);
        ExecEnv { mode, network, denials: Denials::default(), ..self.env.clone() }
    }

    /// The sandbox for a build, which has to write to its slot even beside read-only agents.
    pub fn build_env(&mut self) -> ExecEnv {
        let env = self.env();
        ExecEnv { mode: env.mode.max(SandboxMode::WorkspaceWrite), ..env }
    }
}
