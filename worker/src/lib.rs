//! One agent turn in one directory: backends, process supervision and the sandbox.

mod backend;
mod environment;
mod exec_env;
mod host_command;
mod output;
mod paths;
mod process;
mod program;
mod sandbox;
mod stop;
mod supervisor;

pub use backend::{
    Acp, Activity, Backend, BoxFuture, Capabilities, Claude, Codex, CommandBackend, Conversation,
    Guard, GuardPlaces, Health, HomeError, Inbox, Mail, MailId, McpServer, Template, Turn, TurnEnd,
    TurnEvent, Usage,
};
pub use exec_env::ExecEnv;
pub use host_command::{HOST_SCOPE, HostCommand};
pub use output::Captured;
pub use paths::find_program;
pub use process::{Process, ProcessError};
pub use program::{Ended, Exit, Keepers, Program};
pub use sandbox::{Access, SandboxError, SandboxMode, probe_sandbox};
pub use stop::Stop;
pub use supervisor::{enclosing_scopes, scope_of_descendant, supervise_if_asked};
