//! One agent turn in one directory: backends, process supervision and the sandbox.

mod backend;
mod blocking;
mod environment;
mod exec_env;
mod host_command;
mod meter;
mod network;
mod output;
mod paths;
mod process;
mod program;
mod sandbox;
mod stop;
mod supervisor;

pub use backend::{
    Acp, Activity, Backend, BoxFuture, Capabilities, Claude, Cli, Codex, CommandBackend,
    Conversation, Guard, GuardPlaces, Health, HomeError, Inbox, Interactive, Mail, MailId,
    McpServer, Restriction, Template, Turn, TurnEnd, TurnEvent, Usage,
};
pub use blocking::spawn_blocking;
pub use deepcode_types::{Denial, Host, NetworkMode};
pub use exec_env::{ExecEnv, IsTracked};
pub use host_command::{HOST_SCOPE, HostCommand};
pub use meter::{Meter, Used};
pub use network::{Authority, Network, NoRoute, Route, UserProxy, is_lock_file};
pub use output::Captured;
pub use paths::find_program;
pub use process::{Process, ProcessError};
pub use program::{Ended, Exit, Program};
pub use sandbox::{
    Access, Denials, GuardSocket, Level, Lifetime, Machine, Proof, Rerun, SandboxError,
    SandboxMode, UnmetNeed, WatchFailure, WatchMode, lifetime_in_layer, probe_sandbox,
};
pub use stop::Stop;
pub use supervisor::{enclosing_scopes, scope_of_descendant, supervise_if_asked};
