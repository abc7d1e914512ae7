//! The built-in agent, against a scripted model on loopback. No agent CLI is needed.

#![allow(clippy::unwrap_used)]

mod chat;
mod commands;
mod compaction;
mod extension;
mod files;
mod goals;
mod jobs;
#[allow(dead_code, unused_imports, reason = "the tests of the agent CLIs use the rest")]
#[path = "../agents/model/mod.rs"]
mod model;
mod providers;
mod replay;
mod rig;
mod server;
mod setup;
mod streams;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
mod tasks;
mod turns;
