//! Where and under what confinement a process runs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::sandbox::{FOR_HOOKS, UNWATCHED_GUARDS, UnwatchedGuard};
use crate::{Denials, Meter, Network, SandboxMode};

/// It is given a path relative to the checkout, and may block.
pub type IsTracked = Arc<dyn Fn(&Path) -> bool + Send + Sync>;

/// Where and under what confinement a process runs. All paths are absolute.
#[derive(Clone, Default)]
pub struct ExecEnv {
    /// The `deepcode` binary, started as `<it> __supervise <scope>`.
    pub supervisor: PathBuf,
    /// Identifies the repository to [`enclosing_scopes`](crate::enclosing_scopes).
    pub scope: PathBuf,
    /// The root of the work, writable in `workspace-write`.
    pub dir: PathBuf,
    /// Where programs start, relative to `dir`.
    pub subfolder: Option<PathBuf>,
    /// The private `TMPDIR`. It must exist, and is writable in every mode.
    pub tmp: PathBuf,
    /// Takes what is written to the home folder. `None`: a folder in `tmp`.
    pub layer: Option<PathBuf>,
    pub mode: SandboxMode,
    /// Writable in `workspace-write` even beneath `protected`, as `dir` and `tmp` are.
    pub own: Vec<PathBuf>,
    /// Readable even beneath `protected`, but for the secret files at their top.
    pub shown: Vec<PathBuf>,
    /// deepcode's own sockets.
    pub sockets: Vec<PathBuf>,
    /// What the user has given: files, folders and, as writable, sockets.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Never writable, and readable only beneath `dir`.
    pub protected: Vec<PathBuf>,
    /// Unreadable even beneath `dir`.
    pub hidden: Vec<PathBuf>,
    /// Whether files such as `.env` beneath `dir` are unreadable. Finding them takes a walk.
    pub hides_secrets: bool,
    /// Settings files that are shown, and that are read without the logins in them.
    pub with_logins: Vec<PathBuf>,
    pub network: Network,
    /// The servers of those of its programs that [share their ports](crate::Program::shares_ports).
    pub shared_ports: crate::network::SharedPorts,
    pub denials: Denials,
    pub meter: Meter,
    /// Variables and search-path entries that point beneath these, and not beneath `dir`, are dropped.
    pub foreign: Vec<PathBuf>,
    /// The checkout that `dir` stands in for. Python's editable installs of it are led to `dir`.
    pub checkout: Option<PathBuf>,
    /// Rules for Claude Code from the user's settings, where those are on another machine.
    pub guards: Vec<crate::Guard>,
    /// Whether the run's base has a path, which no task can change. `None`: it has none.
    pub is_tracked: Option<IsTracked>,
    /// Secret-looking variables to pass on, by name or as `PREFIX_*`.
    pub pass_env: Vec<String>,
    /// Other variables to withhold, likewise.
    pub withhold_env: Vec<String>,
    /// The variables that were taken out of `inherited`, as they hold the built-in agent's keys.
    pub provider_keys: Vec<String>,
    /// The environment to filter.
    pub inherited: Vec<(OsString, OsString)>,
    /// Folders added to the end of `PATH`.
    pub programs: Vec<PathBuf>,
    /// Set last, and never filtered.
    pub env: Vec<(OsString, OsString)>,
    /// Locked files that the supervisor keeps open until its last descendant is dead.
    pub leases: Vec<Arc<File>>,
}

impl ExecEnv {
    /// A `workspace-write` environment that inherits this process's variables.
    pub fn new(
        supervisor: impl Into<PathBuf>,
        scope: impl Into<PathBuf>,
        dir: impl Into<PathBuf>,
        tmp: impl Into<PathBuf>,
    ) -> Self {
        Self {
            supervisor: supervisor.into(),
            scope: scope.into(),
            dir: dir.into(),
            tmp: tmp.into(),
            inherited: std::env::vars_os().collect(),
            ..Self::default()
        }
    }

    /// The working directory.
    pub fn cwd(&self) -> PathBuf {
        self.subfolder.as_ref().map_or(self.dir.clone(), |subfolder| self.dir.join(subfolder))
    }

    /// The folders from `dir` down to the working directory, relative to `dir`.
    pub(crate) fn folders(&self) -> Vec<&Path> {
        let mut folders: Vec<_> =
            self.subfolder.as_deref().unwrap_or("".as_ref()).ancestors().collect();
        folders.reverse();
        folders
    }

    /// The same sandbox with another layer, so that an agent cannot change what its hooks run. They
    /// start in the root, whose settings they come from.
    pub fn for_hooks(&self) -> Self {
        Self { layer: Some(self.layer().join(FOR_HOOKS)), subfolder: None, ..self.clone() }
    }

    /// The program that guards must run under, if any must. Where it cannot watch, it blocks.
    pub(crate) fn guard_watcher(&self) -> Option<&Path> {
        // Not from `env`, which a checkout's settings can add to.
        let is_declined = self.inherited.contains(&(UNWATCHED_GUARDS.into(), "1".into()));
        let is_sandboxed = self.mode != SandboxMode::DangerFullAccess;
        Some(&*self.supervisor).filter(|_| is_sandboxed && !is_declined)
    }

    /// Fails if `find` describes a guard that cannot be watched, unless the user accepts those.
    pub(crate) fn refuse_unwatched(
        &self,
        find: impl FnOnce() -> Option<String>,
    ) -> Result<(), UnwatchedGuard> {
        let is_accepted = self.guard_watcher().is_none()
            || self.inherited.contains(&(UNWATCHED_GUARDS.into(), "some".into()));
        (!is_accepted).then(find).flatten().map_or(Ok(()), |guard| Err(UnwatchedGuard(guard)))
    }

    /// The program that watches a second run, if any can be. An upgrade may have removed it.
    pub(crate) fn rerun_watcher(&self) -> Option<&Path> {
        let is_sandboxed = cfg!(target_os = "linux") && self.mode != SandboxMode::DangerFullAccess;
        Some(&*self.supervisor).filter(|binary| is_sandboxed && binary.is_file())
    }

    /// Whether a task decides what is at `path`, and so where a symlink there leads.
    pub(crate) fn can_change(&self, path: &Path) -> bool {
        let folders = [&self.dir, &self.tmp].into_iter().chain(&self.own).chain(&self.writable);
        folders.into_iter().any(|folder| path.starts_with(folder))
    }

    pub(crate) fn layer(&self) -> PathBuf {
        self.layer.clone().unwrap_or_else(|| self.tmp.join(".layer"))
    }

    /// The user's own home folder.
    pub(crate) fn home(&self) -> PathBuf {
        let set = self.var("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        set.or_else(std::env::home_dir).unwrap_or_else(|| "/".into())
    }

    /// Java announces its options' variable on stderr, so only its projects get that.
    pub(crate) fn uses_java(&self) -> bool {
        let files = ["pom.xml", "gradlew", "build.gradle", "build.gradle.kts", "build.sbt"];
        files.iter().any(|name| self.dir.join(name).exists() || self.cwd().join(name).exists())
    }

    /// A variable as it is before filtering: from `env`, else from `inherited`.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        let found = self.inherited.iter().chain(&self.env).rfind(|(key, _)| key == name);
        found.map(|(_, value)| value.as_os_str())
    }
}
