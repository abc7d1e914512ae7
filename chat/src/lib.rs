//! A conversation between a person and the built-in agent, whichever front end shows it.
//!
//! A [`Chat`] takes the agent's turns on a thread of its own. A front end gives it what was typed,
//! and draws its [`State`]. All text in that is safe for a terminal.

mod approvals;
mod chat;
mod commands;
mod diff;
mod listener;
mod state;
mod turns;

pub use self::approvals::{Answer, Asking};
pub use self::chat::{Chat, ChatOptions, Explain};
pub use self::commands::Next;
pub use self::state::{Entry, State, TaskRow};
