//! A leased slot, with the sandbox in which commands run there.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use deepcode_merge::slot::{Inspector, Slot, SlotId, SlotKind};
use deepcode_merge::{Repo, RepoPath};
use deepcode_worker::{Activity, Captured, Ended, ExecEnv, Exit, Program, SandboxMode, Stop};
use jiff::SignedDuration;
use tokio::runtime::Runtime;

use super::{Context, permits, salvage};
use crate::event::RunEvent;
use crate::fault::{CheckFailure, Gate};
use crate::plan::Globs;
use crate::settings::Settings;
use crate::state::TaskId;
use crate::transcript::{Excerpt, Recorder};
use crate::{Error, Result, layout};

/// Makes the sandboxes of one repository, and drives the processes in them.
pub(crate) struct ExecEnvs {
    template: ExecEnv,
    runtime: Runtime,
}

impl ExecEnvs {
    pub fn new(repo: &Repo, supervisor: PathBuf, settings: &Settings) -> Result<Self> {
        let mut foreign = repo.worktree_roots()?;
        foreign.extend([repo.common_dir().into(), layout::slot_root(settings)?]);
        let mut protected = foreign.clone();
        protected
            .extend(layout::user_config().as_deref().and_then(Path::parent).map(Path::to_owned));
        protected.extend(layout::data_dir().ok());
        let template = ExecEnv {
            mode: settings.sandbox,
            writable: settings.writable.clone(),
            pass_env: settings.pass_env.clone(),
            checkout: repo.checkout().map(Path::to_owned),
            protected,
            foreign,
            ..ExecEnv::new(supervisor, repo.state_dir(), "", "")
        };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Ok(Self {
            template,
            runtime: runtime.map_err(Error::io("start threads for", repo.common_dir()))?,
        })
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The `deepcode` binary.
    pub fn program(&self) -> &Path {
        &self.template.supervisor
    }

    pub fn in_slot(&self, slot: &Slot) -> ExecEnv {
        ExecEnv {
            dir: slot.dir().into(),
            tmp: slot.tmp_dir(),
            own: vec![slot.private_git_dir()],
            leases: vec![slot.lock().file()],
            ..self.template.clone()
        }
    }

    /// For an agent that works in the checkout itself. It cannot change what git or deepcode obey.
    pub fn in_checkout(&self, checkout: &Path, tmp: &Path) -> ExecEnv {
        let mut exec_env = ExecEnv {
            dir: checkout.into(),
            tmp: tmp.into(),
            checkout: None,
            ..self.template.clone()
        };
        exec_env.protected.extend([".git", "deepcode.toml"].map(|name| checkout.join(name)));
        exec_env.env.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        exec_env
    }

    pub fn inspector(&self, exec_env: ExecEnv, allow_secrets: Globs) -> SandboxedGit<'_> {
        SandboxedGit { runtime: &self.runtime, exec_env, allow_secrets, stuck: Cell::new(false) }
    }
}

/// Asks a task's own git folder, which may be set to run anything, from inside the sandbox.
pub(crate) struct SandboxedGit<'a> {
    runtime: &'a Runtime,
    exec_env: ExecEnv,
    allow_secrets: Globs,
    stuck: Cell<bool>,
}

impl SandboxedGit<'_> {
    pub fn output(
        &self,
        argv: impl IntoIterator<Item = OsString>,
        input: &[u8],
    ) -> Option<Vec<u8>> {
        const TIMEOUT: Duration = Duration::from_secs(60);
        const LARGEST: usize = 512 << 20;
        if self.stuck.get() {
            return None;
        }
        // Not the task's own stop: its work is saved after that.
        let stop = Stop::new();
        let capture = self.exec_env.capture(Program::new(argv), input, LARGEST, &stop);
        let (captured, timed_out) = self.runtime.block_on(within(TIMEOUT, &stop, capture));
        self.stuck.set(timed_out);
        match captured {
            Ok(Captured { ended: Ended::Exited(exit), stdout, .. }) if exit.success() => {
                Some(stdout)
            }
            _ => None,
        }
    }
}

impl Inspector for SandboxedGit<'_> {
    fn git(&self, args: &[OsString], input: &[u8]) -> Option<Vec<u8>> {
        const GIT: &str = "git --no-optional-locks -c core.fsmonitor=false -c core.hooksPath=/dev/null \
                           -c hook.post-index-change.enabled=false";
        self.output(GIT.split(' ').map(OsString::from).chain(args.iter().cloned()), input)
    }

    fn allows_secret(&self, path: &RepoPath) -> bool {
        self.allow_secrets.matches(path.as_path())
    }
}

/// Awaits `work`, which heeds `stop`, and stops it after `limit`. Says whether it came to that.
pub(crate) async fn within<T>(
    limit: Duration,
    stop: &Stop,
    work: impl Future<Output = T>,
) -> (T, bool) {
    let mut work = pin!(work);
    match tokio::time::timeout(limit, &mut work).await {
        Ok(done) => (done, false),
        Err(_) => {
            stop.terminate();
            (work.await, true)
        }
    }
}

pub(crate) fn format_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// What came of a command that judges work.
#[must_use]
pub(super) enum Verdict {
    Passed,
    Failed(CheckFailure),
    Stopped,
}

pub(super) struct SandboxedSlot<'a> {
    pub cx: &'a Context,
    pub slot: Slot<'a>,
    pub settings: Settings,
    /// For one command.
    pub timeout: Duration,
    pub stop: &'a Stop,
    exec_env: ExecEnv,
}

impl<'a> SandboxedSlot<'a> {
    /// Leases a slot, first saving any work that a dead process or a person left in it.
    pub fn open(
        cx: &'a Context,
        kind: SlotKind,
        preferred: Option<SlotId>,
        stop: &'a Stop,
    ) -> Result<Self> {
        let mut slot = cx.pool.lease(kind, preferred)?;
        let edits = salvage(&cx.exec_envs, &mut slot)?;
        cx.journal.record(edits.map(|edits| RunEvent::EditsSaved { edits }))?;
        let (port, ports) = permits::lease_ports(cx.pool.dir(), slot.id())?;
        let (exec_env, settings) = (cx.exec_envs.in_slot(&slot), cx.settings());
        let number = permits::slot_number(slot.id());
        let mut sandboxed = Self { cx, slot, timeout: settings.timeout, settings, stop, exec_env };
        sandboxed.exec_env.scope = cx.layout.run(&cx.run).join("check");
        sandboxed.hold(Arc::new(ports));
        sandboxed.set("DEEPCODE_RUN", cx.run.as_str());
        sandboxed.set("DEEPCODE_SLOT", number.to_string());
        sandboxed.set("DEEPCODE_PORT", port.to_string());
        Ok(sandboxed)
    }

    pub fn close(self) {
        drop(self.exec_env);
        self.cx.pool.release(self.slot);
    }

    /// Makes whatever runs here known to the parent as `task`, and lets it find `deepcode`.
    pub fn run_as(&mut self, task: TaskId) {
        self.exec_env.scope.set_file_name(task.0.to_string());
        self.exec_env.programs.push(self.cx.layout.programs(&self.cx.run));
    }

    /// Runs commands in the checkout from now on, unable to write to it or to the slot.
    pub fn look_at(&mut self, checkout: &Path) {
        (self.exec_env.dir, self.exec_env.mode) = (checkout.into(), SandboxMode::ReadOnly);
        (self.exec_env.own, self.exec_env.checkout) = (Vec::new(), None);
        self.set("GIT_OPTIONAL_LOCKS", "0");
    }

    pub fn dir(&self) -> &Path {
        &self.exec_env.dir
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.exec_env.env.push((name.into(), value.into()));
    }

    /// Has every supervisor here hold `lease` too.
    pub fn hold(&mut self, lease: Arc<File>) {
        self.exec_env.leases.push(lease);
    }

    /// The sandbox, for something that may write to the slot.
    pub fn exec_env(&mut self) -> ExecEnv {
        self.slot.mark_used();
        self.exec_env.clone()
    }

    pub fn inspector(&self) -> SandboxedGit<'a> {
        self.cx.exec_envs.inspector(self.exec_env.clone(), self.settings.allow_secrets.clone())
    }

    pub fn setup(&mut self, log: Option<&mut Recorder>) -> Result<Verdict> {
        match self.settings.setup.clone() {
            Some(command) => self.shell(Gate::Setup, &command, log),
            None => Ok(Verdict::Passed),
        }
    }

    pub fn shell(
        &mut self,
        gate: Gate,
        command: &str,
        log: Option<&mut Recorder>,
    ) -> Result<Verdict> {
        self.judge(gate, command, Program::shell(command), log)
    }

    /// Runs `program`, which the user knows as `command`.
    pub fn judge(
        &mut self,
        gate: Gate,
        command: &str,
        program: Program,
        mut log: Option<&mut Recorder>,
    ) -> Result<Verdict> {
        // Even beside read-only agents, a build has to write to its slot.
        let mut exec_env = self.exec_env();
        exec_env.mode = exec_env.mode.max(SandboxMode::WorkspaceWrite);
        let (stop, mut excerpt) = (self.stop.child(), Excerpt::default());
        if let Some(log) = &mut log {
            log.push(Activity::ToolCall { tool: gate.label().into(), summary: command.into() });
        }
        let mut output = |text: &str| {
            excerpt.push(text);
            if let Some(log) = &mut log {
                log.push(Activity::Output { text: text.into() });
            }
        };
        let run = exec_env.run(program, &stop, &mut output);
        let (ended, timed_out) = self.cx.runtime().block_on(within(self.timeout, &stop, run));
        let (ending, unrunnable) = match ended? {
            _ if timed_out => (format!("timed out after {}", format_duration(self.timeout)), false),
            Ended::Exited(exit) if exit.success() => return Ok(Verdict::Passed),
            Ended::Exited(exit) if !self.stop.is_requested() => {
                (exit.to_string(), matches!(exit, Exit::Code(126 | 127)))
            }
            _ => return Ok(Verdict::Stopped),
        };
        let (command, output) = (command.into(), excerpt.finish());
        Ok(Verdict::Failed(CheckFailure { gate, command, ending, unrunnable, output }))
    }
}
