//! `deepcode web`: a server on loopback, and its page.
//!
//! Every screen is rendered here. The page's script asks for one by its [`Address`], gets the parts
//! that change as server-sent events, and posts what a person does as an `Action`. `Workspace` decides
//! what comes of that.

mod access;
mod action;
mod address;
mod app;
mod chat;
mod conversation;
mod diff;
mod error;
mod highlight;
mod live;
mod markdown;
mod overview;
mod screens;
mod server;

pub use self::address::Address;
pub use self::error::{Error, Explain, Problem};
pub use self::server::Server;
