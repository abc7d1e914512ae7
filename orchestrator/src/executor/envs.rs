//! The sandboxes of one repository, and git as it is run inside them.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_config::plan::Globs;
use deepcode_config::settings::Settings;
use deepcode_merge::slot::{Inspector, Slot};
use deepcode_merge::{Repo, RepoPath};
use deepcode_worker::{Captured, Ended, ExecEnv, Program, Stop};
use tokio::runtime::{Builder, Runtime};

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
            mode: settings.slots.sandbox,
            writable: settings.slots.writable.clone(),
            pass_env: settings.slots.pass_env.clone(),
            withhold_env: settings.slots.withhold_env.clone(),
            checkout: repo.checkout().map(Path::to_owned),
            protected,
            foreign,
            ..ExecEnv::new(supervisor, repo.state_dir(), "", "")
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(Error::io("start threads for", repo.common_dir()))?;
        Ok(Self { template, runtime })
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
        let mut env = self.template.clone();
        (env.dir, env.tmp, env.checkout) = (checkout.into(), tmp.into(), None);
        env.protected.extend([".git", "deepcode.toml"].map(|name| checkout.join(name)));
        env.env.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        env
    }

    pub fn inspector(&self, env: ExecEnv, allow_secrets: Globs) -> SandboxedGit<'_> {
        SandboxedGit { runtime: &self.runtime, env, allow_secrets, stuck: Cell::new(false) }
    }
}

/// Asks a task's own git folder, which may be set to run anything, from inside the sandbox.
pub(crate) struct SandboxedGit<'a> {
    runtime: &'a Runtime,
    env: ExecEnv,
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
        let capture = self.env.capture(Program::new(argv), input, LARGEST, &stop);
        let (captured, timed_out) = self.runtime.block_on(stop.after(TIMEOUT, capture));
        self.stuck.set(timed_out);
        let Captured { ended, stdout, .. } = captured.ok()?;
        matches!(ended, Ended::Exited(exit) if exit.success()).then_some(stdout)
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
