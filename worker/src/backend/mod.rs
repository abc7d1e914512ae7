//! The programs that can take a turn at a task, behind one trait.

mod acp;
mod checkout;
mod claude;
mod cli;
mod codex;
mod command;
mod endpoints;
mod home;
mod interactive;
mod limits;
mod lines;
mod mail;
mod mail_tracker;
mod probe;
mod protocol;
mod pump;
#[cfg(test)]
mod replay;
mod schema;
mod template;
mod tools;
mod turn;
mod variables;

use std::pin::Pin;

pub use deepcode_types::{Conversation, MailId, Usage};

use crate::{ExecEnv, ProcessError, Stop};
pub use acp::Acp;
pub use claude::{Claude, Guard, GuardPlaces};
pub use cli::{Cli, Restriction};
pub use codex::Codex;
pub use command::CommandBackend;
pub use home::HomeError;
pub use interactive::Interactive;
pub use mail::{Inbox, Mail};
pub use template::Template;
pub use turn::{Activity, McpServer, Turn, TurnEnd, TurnEvent};

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// What a backend can do, so that asking for more is refused before anything starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// A later turn can continue an earlier one's conversation.
    pub resume: bool,
    /// A message can reach the agent in the middle of a turn.
    pub steer: bool,
    pub reports_tokens: bool,
    pub reports_cost: bool,
    /// It honours [`Turn::persona`].
    pub persona: bool,
    /// It honours [`Turn::tools`], for the lists that pass [`Backend::validate_tools`].
    pub tools: bool,
    /// It honours [`Turn::servers`].
    pub servers: bool,
}

/// Whether a backend is ready for work, as far as can be told without spending anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub version: Option<String>,
    /// The login that was found, or else the cause and its remedy.
    pub login: Result<String, String>,
}

/// Something that works on a directory, one turn at a time.
///
/// Timeouts, silence and budgets are the caller's, which enforces them through [`Stop`].
pub trait Backend: Send + Sync {
    fn capabilities(&self) -> Capabilities;

    /// Checks that the agent can be held to these tools. The error lists the names that work.
    fn validate_tools(&self, _tools: &[String]) -> Result<(), String> {
        Err("this agent's tools cannot be narrowed".to_owned())
    }

    /// Takes one turn, and returns only when the whole process tree is dead.
    fn turn<'a>(
        &'a self,
        env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>>;

    /// How a person continues the conversation of `turn`, if the agent has an interface for that.
    /// It blocks.
    fn interactive(&self, _env: &ExecEnv, _turn: &Turn) -> Option<Interactive> {
        None
    }

    /// Its CLI, where only some versions of that work.
    fn cli(&self) -> Option<Cli> {
        None
    }

    /// Looks for a company's policy that gets in the way. It makes no model request.
    fn restriction<'a>(&'a self, _env: &'a ExecEnv) -> BoxFuture<'a, Option<Restriction>> {
        Box::pin(async { None })
    }

    /// Looks for the program and its login. It makes no model request.
    fn health<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Health>;
}
