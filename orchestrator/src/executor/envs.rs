//! The sandboxes of one repository, and git as it is run inside them.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deepcode_config::plan::Globs;
use deepcode_config::settings::Settings;
use deepcode_merge::slot::{Inspector, Slot};
use deepcode_merge::{Oid, Repo, RepoPath};
use deepcode_worker::{
    Captured, Denials, Ended, ExecEnv, Host, Level, Meter, Network, NetworkMode, Program, Stop,
    probe_sandbox,
};
use tokio::runtime::{Builder, Runtime};

use super::hosts::{Asker, RepoHosts};
use super::layer;
use crate::{Error, Result, layout};

/// Makes the sandboxes of one repository, and drives the processes in them.
pub(crate) struct ExecEnvs {
    template: ExecEnv,
    repo: Arc<Repo>,
    hosts: Arc<RepoHosts>,
    /// What git in a slot needs.
    for_git: OnceLock<Vec<PathBuf>>,
    runtime: Runtime,
}

impl ExecEnvs {
    /// `base` is the commit whose lock files name the project's registries.
    pub fn new(
        repo: &Arc<Repo>,
        supervisor: PathBuf,
        settings: &Settings,
        base: Option<Oid>,
    ) -> Result<Self> {
        let (mut foreign, slot_root) = (repo.worktree_roots()?, layout::slot_root(settings)?);
        foreign.extend([repo.common_dir().into(), slot_root.clone()]);
        let mut hidden = vec![slot_root, repo.state_dir()];
        hidden.extend(layout::user_config().as_deref().and_then(Path::parent).map(Path::to_owned));
        hidden.extend(layout::data_dir().ok());
        let hosts = RepoHosts::new(repo, settings, base);
        let (tracking, root) =
            (Arc::clone(repo), repo.checkout().unwrap_or(repo.common_dir()).to_owned());
        let is_tracked = move |path: &Path| {
            let entry = || {
                tracking
                    .entry(
                        tracking.tree_of(base?).ok()?,
                        &RepoPath::beneath(&root, &root.join(path))?,
                    )
                    .ok()?
            };
            entry().is_some()
        };
        let template = ExecEnv {
            mode: settings.slots.sandbox,
            readable: settings.slots.readable.clone(),
            writable: settings.slots.writable.clone(),
            network: Network::new(settings.slots.network.clone(), Some(hosts.clone())),
            pass_env: settings.slots.pass_env.clone(),
            withhold_env: settings.slots.withhold_env.clone(),
            checkout: repo.checkout().map(Path::to_owned),
            protected: [&foreign[..], &hidden].concat(),
            hidden,
            is_tracked: Some(Arc::new(is_tracked)),
            foreign,
            ..ExecEnv::new(supervisor, repo.state_dir(), "", "")
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(Error::io("start threads for", repo.common_dir()))?;
        Ok(Self { template, repo: Arc::clone(repo), hosts, for_git: OnceLock::new(), runtime })
    }

    /// Keeps the base's lock files from allowing any host.
    pub fn forget_lock_files(&mut self, settings: &Settings) {
        self.hosts = RepoHosts::new(&self.repo, settings, None);
        self.template.network =
            Network::new(settings.slots.network.clone(), Some(self.hosts.clone()));
    }

    /// Has a person asked about a host that would be refused. The first asker stays.
    pub fn ask_with(&self, asker: Asker) {
        self.hosts.asker.set(asker).ok();
    }

    /// With what the user has allowed by now.
    fn current(&self) -> ExecEnv {
        let (mut env, allowed) = (self.template.clone(), layout::allowed(&self.repo));
        env.readable.extend(allowed.readable);
        // `allow` has made the folders. What is missing may be a socket whose server is down.
        env.writable.extend(allowed.writable.into_iter().filter(|path| path.exists()));
        let checkout = self.repo.checkout().unwrap_or(self.repo.common_dir());
        for path in env.readable.iter_mut().chain(&mut env.writable) {
            *path = layout::normalised(&checkout.join(&path));
        }
        let needed = self.for_git.get_or_init(|| self.repo.needed_in_slots().unwrap_or_default());
        ExecEnv {
            shown: needed.clone(),
            denials: Denials::default(),
            meter: Meter::default(),
            ..env
        }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The `deepcode` binary.
    pub fn program(&self) -> &Path {
        &self.template.supervisor
    }

    pub fn in_slot(&self, slot: &Slot) -> ExecEnv {
        let mut env = self.current();
        env.shown.push(slot.notes_dir());
        env.shown.extend_from_slice(slot.borrowed_objects());
        if let Some(checkout) = self.repo.checkout() {
            let given = [&env.readable[..], &env.writable].concat();
            env.shown.extend(layer::link_siblings(slot.dir(), checkout, &given));
        }
        ExecEnv {
            dir: slot.dir().into(),
            tmp: slot.tmp_dir(),
            layer: Some(slot.layer_dir()),
            own: vec![slot.private_git_dir()],
            leases: vec![slot.lock().file()],
            ..env
        }
    }

    /// For an agent that works in the checkout itself. It cannot change what git or deepcode obey.
    pub fn in_checkout(&self, checkout: &Path, tmp: &Path, layer: &Path) -> ExecEnv {
        let mut env = self.current();
        (env.dir, env.tmp, env.layer, env.checkout) =
            (checkout.into(), tmp.into(), Some(layer.into()), None);
        self.show_git_folder(&mut env);
        env.protected.extend([".git", "deepcode.toml"].map(|name| checkout.join(name)));
        env.env.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        env
    }

    /// For a tool that works on the files in `folder` alone.
    pub fn in_scratch(&self, folder: &Path) -> ExecEnv {
        ExecEnv { dir: folder.into(), tmp: folder.into(), checkout: None, ..self.current() }
    }

    /// Whether two checks at once could meet on a port, or in a server of the user's.
    pub fn share_servers(&self, settings: &Settings) -> bool {
        let is_full = probe_sandbox(self.template.mode)
            .is_ok_and(|it| it.is_some_and(|it| it.level == Level::Full));
        let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
        let reaches_loopback = match &settings.slots.network {
            NetworkMode::Open => true,
            NetworkMode::Off => false,
            NetworkMode::Hosts(hosts) => {
                hosts.iter().chain(&layout::allowed(&self.repo).network).any(Host::is_local)
            }
        };
        !is_full || reaches_loopback || self.current().writable.iter().any(is_socket)
    }

    /// For git in the checkout.
    pub fn show_git_folder(&self, env: &mut ExecEnv) {
        env.shown.insert(0, self.repo.common_dir().into());
        env.with_logins = self.repo.files_with_logins();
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
