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
use deepcode_worker::{Activity, Captured, Ended, Exit, Program, SandboxMode, Site, Stop};
use jiff::SignedDuration;
use tokio::runtime::Runtime;

use super::{Context, places, salvage};
use crate::event::RunEvent;
use crate::fault::{CheckFailure, Gate};
use crate::plan::Globs;
use crate::settings::Settings;
use crate::state::TaskId;
use crate::transcript::{Excerpt, Recorder};
use crate::{Error, Result, layout};

/// Makes the sandboxes of one repository, and drives the processes in them.
pub(crate) struct Sites {
    template: Site,
    runtime: Runtime,
}

impl Sites {
    pub fn new(repo: &Repo, supervisor: PathBuf, settings: &Settings) -> Result<Self> {
        let mut foreign = repo.worktree_roots()?;
        foreign.extend([repo.common_dir().into(), layout::slot_root(settings)?]);
        let mut protected = foreign.clone();
        protected
            .extend(layout::user_config().as_deref().and_then(Path::parent).map(Path::to_owned));
        protected.extend(layout::data_dir().ok());
        let template = Site {
            mode: settings.sandbox,
            writable: settings.writable.clone(),
            pass_env: settings.pass_env.clone(),
            checkout: repo.checkout().map(Path::to_owned),
            protected,
            foreign,
            ..Site::new(supervisor, repo.state_dir(), "", "")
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

    pub fn in_slot(&self, slot: &Slot) -> Site {
        Site {
            dir: slot.dir().into(),
            tmp: slot.tmp_dir(),
            own: vec![slot.private_git_dir()],
            leases: vec![slot.lock().file()],
            ..self.template.clone()
        }
    }

    /// For an agent that works in the checkout itself. It cannot change what git or deepcode obey.
    pub fn in_checkout(&self, checkout: &Path, tmp: &Path) -> Site {
        let mut site =
            Site { dir: checkout.into(), tmp: tmp.into(), checkout: None, ..self.template.clone() };
        site.protected.extend([".git", "deepcode.toml"].map(|name| checkout.join(name)));
        site.env.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        site
    }

    pub fn inspector(&self, site: Site, allow_secrets: Globs) -> SandboxedGit<'_> {
        SandboxedGit { runtime: &self.runtime, site, allow_secrets, stuck: Cell::new(false) }
    }
}

/// Asks a task's own git folder, which may be set to run anything, from inside the sandbox.
pub(crate) struct SandboxedGit<'a> {
    runtime: &'a Runtime,
    site: Site,
    allow_secrets: Globs,
    stuck: Cell<bool>,
}

impl SandboxedGit<'_> {
    pub fn output(
        &self,
        argv: impl IntoIterator<Item = OsString>,
        input: &[u8],
    ) -> Option<Vec<u8>> {
        const PATIENCE: Duration = Duration::from_secs(60);
        const LARGEST: usize = 512 << 20;
        if self.stuck.get() {
            return None;
        }
        // Not the task's own stop: its work is saved after that.
        let stop = Stop::new();
        let capture = self.site.capture(Program::new(argv), input, LARGEST, &stop);
        let (captured, timed_out) = self.runtime.block_on(within(PATIENCE, &stop, capture));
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

pub(crate) fn spell(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

/// What came of a command that judges work.
#[must_use]
pub(super) enum Verdict {
    Passed,
    Failed(CheckFailure),
    Stopped,
}

pub(super) struct Bench<'a> {
    pub cx: &'a Context,
    pub slot: Slot<'a>,
    pub settings: Settings,
    /// For one command.
    pub timeout: Duration,
    pub stop: &'a Stop,
    site: Site,
}

impl<'a> Bench<'a> {
    /// Leases a slot, first saving any work that a dead process or a person left in it.
    pub fn open(
        cx: &'a Context,
        kind: SlotKind,
        preferred: Option<SlotId>,
        stop: &'a Stop,
    ) -> Result<Self> {
        let mut slot = cx.pool.lease(kind, preferred)?;
        let edits = salvage(&cx.sites, &mut slot)?;
        cx.journal.record(edits.map(|edits| RunEvent::EditsSaved { edits }))?;
        let (port, ports) = places::lease_ports(cx.pool.dir(), slot.id())?;
        let (site, settings) = (cx.sites.in_slot(&slot), cx.settings());
        let number = places::slot_number(slot.id());
        let mut bench = Self { cx, slot, timeout: settings.timeout, settings, stop, site };
        bench.site.scope = cx.layout.run(&cx.run).join("check");
        bench.hold(Arc::new(ports));
        bench.set("DEEPCODE_RUN", cx.run.as_str());
        bench.set("DEEPCODE_SLOT", number.to_string());
        bench.set("DEEPCODE_PORT", port.to_string());
        Ok(bench)
    }

    pub fn close(self) {
        drop(self.site);
        self.cx.pool.release(self.slot);
    }

    /// Makes whatever runs here known to the parent as `task`, and lets it find `deepcode`.
    pub fn run_as(&mut self, task: TaskId) {
        self.site.scope.set_file_name(task.0.to_string());
        self.site.programs.push(self.cx.layout.programs(&self.cx.run));
    }

    /// Runs commands in the checkout from now on, unable to write to it or to the slot.
    pub fn look_at(&mut self, checkout: &Path) {
        (self.site.dir, self.site.mode) = (checkout.into(), SandboxMode::ReadOnly);
        (self.site.own, self.site.checkout) = (Vec::new(), None);
        self.set("GIT_OPTIONAL_LOCKS", "0");
    }

    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.site.env.push((name.into(), value.into()));
    }

    /// Has every supervisor here hold `lease` too.
    pub fn hold(&mut self, lease: Arc<File>) {
        self.site.leases.push(lease);
    }

    /// The sandbox, for something that may write to the slot.
    pub fn site(&mut self) -> Site {
        self.slot.mark_used();
        self.site.clone()
    }

    pub fn inspector(&self) -> SandboxedGit<'a> {
        self.cx.sites.inspector(self.site.clone(), self.settings.allow_secrets.clone())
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
        let mut site = self.site();
        site.mode = site.mode.max(SandboxMode::WorkspaceWrite);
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
        let run = site.run(program, &stop, &mut output);
        let (ended, timed_out) = self.cx.runtime().block_on(within(self.timeout, &stop, run));
        let (ending, unrunnable) = match ended? {
            _ if timed_out => (format!("timed out after {}", spell(self.timeout)), false),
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
