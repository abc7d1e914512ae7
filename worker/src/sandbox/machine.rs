//! How this machine can enforce the sandbox.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{SandboxError, SandboxMode, platform};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    /// Path rules and brokered connections. Ports and processes are the machine's.
    Basic,
    /// Namespaces: a program has its own `/tmp`, loopback and processes.
    Full,
}

/// What probing found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub level: Level,
    /// Such as "Landlock ABI 6 and seccomp".
    pub mechanism: String,
    /// What would give the `full` level, where something would.
    pub to_unlock: Option<String>,
    /// Whether a supervisor can answer a program's system calls. Only one process can, so this is
    /// false inside another task, and under WSL's mirrored networking.
    pub(crate) has_broker: bool,
    /// The version of Landlock, where that is what confines files.
    pub(crate) landlock: Option<i64>,
}

impl Machine {
    pub(crate) fn probe() -> Result<&'static Self, SandboxError> {
        static FOUND: LazyLock<Result<Machine, String>> = LazyLock::new(platform::probe);
        FOUND.as_ref().map_err(|cause| SandboxError::new(cause.clone()))
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Basic => "basic",
            Level::Full => "full",
        };
        write!(out, "{level} ({})", self.mechanism)
    }
}

/// What enforces `mode` here. `None` if it needs no enforcing.
pub fn probe_sandbox(mode: SandboxMode) -> Result<Option<&'static Machine>, SandboxError> {
    (mode != SandboxMode::DangerFullAccess).then(Machine::probe).transpose()
}
