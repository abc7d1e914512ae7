//! The real binary, on real repositories, with shell commands for agents.
#![allow(clippy::unwrap_used)]

mod control;
mod crashes;
mod delivery;
mod first_minutes;
mod folders;
mod gc;
mod goal;
mod green;
mod mcp;
mod notify;
mod open;
mod plans;
mod queue;
mod record;
mod recovery;
mod refusals;
mod report;
mod resolving;
mod retry_failed;
mod review;
mod runners;
#[cfg(target_os = "linux")]
mod sandbox;
mod schedules;
mod second_chances;
mod situations;
mod speculation;
mod stores;
mod support;
mod swarm;
mod teamwork;
mod uncommitted;
mod watch;
mod wording;
