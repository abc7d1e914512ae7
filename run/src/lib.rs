//! A deepcode run, with no I/O.
//!
//! A run is its log of [events](event), and [`state`] is what they add up to. Everything that is
//! decided about a run is a plain function of that state: the [`scheduler`] says which task starts,
//! the [`merge_queue`] what is merged, checked and landed, and [`request`] what comes of a user's
//! command. `deepcode-orchestrator` carries the decisions out.

pub mod approval;
pub mod budget;
pub mod event;
pub mod inbox;
pub mod mail;
pub mod merge_queue;
#[cfg(test)]
mod properties;
pub mod rejection;
pub mod request;
pub mod scheduler;
pub mod state;
pub mod status;
