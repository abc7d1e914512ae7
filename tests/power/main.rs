//! Power cuts: the real binary on loop-mounted disks that are shut down with nothing flushed.
//!
//! These need root, and the real agent CLIs with no network. `.ci/power` sees to that.
#![allow(clippy::unwrap_used)]
#![cfg(target_os = "linux")]

mod machine;
#[allow(dead_code, unused_imports, reason = "the tests of the agent CLIs use the rest")]
#[path = "../agents/model/mod.rs"]
mod model;
mod random;
mod situations;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
#[allow(dead_code, reason = "the tests of the agent CLIs use the rest")]
#[path = "../agents/user.rs"]
mod user;
