//! Confining a program: Landlock on Linux, `sandbox-exec` on macOS.

mod access;
#[cfg(target_os = "linux")]
mod broker;
mod caches;
mod guarded;
#[cfg(target_os = "linux")]
mod landlock;
mod policy;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod records;
// Compiled everywhere, so that its profile is tested everywhere.
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod seatbelt;

use std::io;
use std::process::{Child, Command};

pub use deepcode_types::SandboxMode;

pub use self::access::Access;
#[cfg(target_os = "linux")]
use self::landlock as platform;
pub(crate) use self::policy::{Area, Policy};
pub(crate) use self::records::Records;
#[cfg(not(target_os = "linux"))]
use self::seatbelt as platform;
use crate::supervisor::wire::{Launch, Report};

/// The errno with which a forked child says that it could not confine itself; `exec` never gives it.
pub(crate) const NOT_ENFORCED: i32 = libc::ENOTRECOVERABLE;

/// The sandbox cannot be enforced here.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot sandbox tasks: {cause}; `--sandbox danger-full-access` runs them unconfined")]
pub struct SandboxError {
    cause: String,
}

impl SandboxError {
    pub(crate) fn new(cause: String) -> Self {
        Self { cause }
    }
}

/// Names what enforces `mode` on this machine, such as "Landlock ABI 6".
pub fn probe_sandbox(mode: SandboxMode) -> Result<String, SandboxError> {
    match mode {
        SandboxMode::DangerFullAccess => Ok("no sandbox".to_owned()),
        _ => platform::probe().map_err(SandboxError::new),
    }
}

/// The command that starts the launch's program under its policy. Only for the supervisor.
pub(crate) fn command(launch: &Launch) -> Result<Command, Report> {
    let (program, arguments) = launch.argv.split_first().ok_or(Report::NotFound)?;
    let mut command = match &launch.policy {
        Some(policy) => platform::confined(program, policy, launch)?,
        None => Command::new(program),
    };
    command.args(arguments);
    Ok(command)
}

/// Starts what [`command`] gave. The supervisor must not fork afterwards.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn spawn(mut command: Command, launch: Launch) -> io::Result<Child> {
    #[cfg(target_os = "linux")]
    if let Some(policy) =
        launch.policy.and_then(|policy| broker::BrokerPolicy::new(policy, &launch.dir))
    {
        return broker::spawn(command, policy);
    }
    command.spawn()
}
