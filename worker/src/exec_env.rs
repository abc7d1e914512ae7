//! Where and under what confinement a process runs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use crate::SandboxMode;

/// Where and under what confinement a process runs. All paths are absolute.
#[derive(Clone, Default)]
pub struct ExecEnv {
    /// The `deepcode` binary, started as `<it> __supervise <scope>`.
    pub supervisor: PathBuf,
    /// Identifies the repository to [`enclosing_scopes`](crate::enclosing_scopes).
    pub scope: PathBuf,
    /// The working directory, writable in `workspace-write`.
    pub dir: PathBuf,
    /// The private `TMPDIR`. It must exist, and is writable in every mode.
    pub tmp: PathBuf,
    pub mode: SandboxMode,
    /// Writable in `workspace-write` even beneath `protected`, as `dir` and `tmp` are.
    pub own: Vec<PathBuf>,
    /// The user's extra folders.
    pub writable: Vec<PathBuf>,
    /// Never writable: carved out of `writable` and of the package caches.
    pub protected: Vec<PathBuf>,
    /// Variables and search-path entries that point beneath these, and not beneath `dir`, are dropped.
    pub foreign: Vec<PathBuf>,
    /// The checkout that `dir` stands in for. Python's editable installs of it are led to `dir`.
    pub checkout: Option<PathBuf>,
    /// Secret-looking variables to pass on, by name or as `PREFIX_*`.
    pub pass_env: Vec<String>,
    /// Other variables to withhold, likewise.
    pub withhold_env: Vec<String>,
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

    /// A variable as it is before filtering: from `env`, else from `inherited`.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        let found = self.inherited.iter().chain(&self.env).rfind(|(key, _)| key == name);
        found.map(|(_, value)| value.as_os_str())
    }
}
