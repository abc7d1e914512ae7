//! What to run, and how it ended.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use deepcode_types::Host;
use serde::{Deserialize, Serialize};

use crate::sandbox::{GuardSocket, WatchMode};

pub(crate) const SHELL: [&str; 3] = ["/bin/sh", "-c", "--"];

/// A program and what it alone needs.
#[derive(Clone, Default)]
pub struct Program {
    pub argv: Vec<OsString>,
    /// Set after filtering.
    pub env: Vec<(OsString, OsString)>,
    /// Set last. They come from settings, so they do not move what the sandbox opens and closes.
    pub configured_env: Vec<(OsString, OsString)>,
    /// The names of the secrets that were left out of those.
    pub withheld_env: Vec<String>,
    /// The backend's own secrets, by name or as `PREFIX_*`.
    pub keep_env: Vec<String>,
    /// Existing files or folders that are writable in every mode, even beneath a protected folder.
    pub state: Vec<PathBuf>,
    /// Its settings, and what they name.
    pub readable: Vec<PathBuf>,
    /// Like `readable`, but what it writes there goes to the layer.
    pub scripts: Vec<PathBuf>,
    /// Its model's endpoints and its MCP servers, which it reaches whatever `network` says.
    pub hosts: Vec<Host>,
    /// Whether hooks that guard an agent run in the same sandbox as that agent's commands.
    pub has_guards: bool,
    /// Where the watchers of those hooks ask about their misses.
    pub guard_socket: Option<Arc<GuardSocket>>,
    /// Has [`capture`](crate::ExecEnv::capture) note the files that it is refused in silence.
    pub watch: Option<WatchMode>,
    /// Whether the other programs of its `ExecEnv` may connect to its servers.
    pub shares_ports: bool,
}

impl Program {
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// A command of any length for `/bin/sh`.
    pub fn shell(command: &str) -> Self {
        Self::new(SHELL.into_iter().chain([command]))
    }

    /// Adds to [`Self::env`].
    pub(crate) fn set_env<S: Into<OsString>>(&mut self, pairs: impl IntoIterator<Item = (S, S)>) {
        self.env.extend(pairs.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    pub(crate) fn shell_command(&self) -> Option<&OsStr> {
        self.argv.split_last().filter(|(_, rest)| *rest == SHELL).map(|(last, _)| last.as_os_str())
    }
}

/// How a program ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(number) => match signal_hook::low_level::signal_name(number) {
                Some(name) => write!(f, "signal {number} ({name})"),
                None => write!(f, "signal {number}"),
            },
        }
    }
}

/// How a process tree came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ended {
    Exited(Exit),
    /// It was told to end before the program had exited.
    Stopped,
}
