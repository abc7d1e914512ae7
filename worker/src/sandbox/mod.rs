//! Confining a program. One [`Policy`] says what it may read and write, and is enforced by
//! namespaces at the `full` level, and by Landlock or `sandbox-exec` at the `basic` one.

mod access;
mod apple;
#[cfg(target_os = "linux")]
mod broker;
#[cfg(target_os = "linux")]
mod calls;
mod denials;
mod guard_code;
mod guard_needs;
mod guard_socket;
mod guard_source;
mod guarded;
mod home;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
mod machine;
mod misses;
#[cfg(target_os = "linux")]
mod mounts;
mod named;
#[cfg(target_os = "linux")]
mod namespaces;
mod needs;
mod policy;
mod proof;
mod rerun;
mod routine;
mod rules;
// Compiled everywhere, so that its profile is tested everywhere.
#[cfg_attr(target_os = "linux", allow(dead_code))]
pub(crate) mod seatbelt;
#[cfg(target_os = "linux")]
mod socket_calls;
mod system;
pub(crate) mod toolchains;
#[cfg_attr(not(target_os = "linux"), path = "no_trace.rs")]
mod trace;
mod unwatched;
pub(crate) mod watcher;

pub use deepcode_types::SandboxMode;

pub use self::access::Access;
pub use self::denials::Denials;
pub(crate) use self::denials::OutputScanner;
pub use self::guard_needs::UnmetNeed;
pub(crate) use self::guard_socket::GUARD_FOLDER;
pub use self::guard_socket::GuardSocket;
pub(crate) use self::home::{FOR_HOOKS, SCOPE_LINK};
pub use self::home::{Lifetime, lifetime_in_layer};
#[cfg(target_os = "linux")]
pub(crate) use self::linux as platform;
pub use self::machine::{Level, Machine, probe_sandbox};
pub use self::misses::WatchMode;
pub(crate) use self::misses::{GUARD_EVENTS, Outcome};
pub(crate) use self::needs::Need;
pub(crate) use self::policy::{Area, Policy};
pub use self::proof::Proof;
pub use self::rerun::Rerun;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::seatbelt as platform;
pub use self::unwatched::WatchFailure;
pub(crate) use self::unwatched::{SLOWED, UNWATCHED_GUARDS, UnwatchedGuard};
pub(crate) use self::watcher::BLOCKS;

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
