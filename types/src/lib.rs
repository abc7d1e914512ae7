//! The plain data that deepcode's crates share.
//!
//! Settings and events hold these types, and the agents act on them. They are defined here so that
//! `deepcode-config` and `deepcode-run` need no runtime and no database. All are stored formats.

mod extensions;
mod network;
mod permissions;
mod preset;
mod provider;
mod remote;
mod run_id;
mod sandbox;
mod server;
mod turn;

pub use extensions::{HookEvent, PluginChoice};
pub use network::{Host, InvalidHost, NetworkMode};
pub use permissions::{Decision, InvalidRule, Mode, Rule, RuleSubject, UnknownMode, path_glob};
pub use preset::{MAX_STEPS, OPTIONAL_TOOLS, Preset, STANDARD_TOOLS, is_optional_tool};
pub use provider::{Api, Provider};
pub use remote::{InvalidLabel, InvalidServerUrl, Label, RunsOn, ServerLogin, ServerUrl};
pub use run_id::{InvalidRunId, RunId};
pub use sandbox::{Denial, SandboxMode, UnknownSandboxMode};
pub use server::Server;
pub use turn::{AcpPosition, Conversation, MailId, Seed, Usage};
