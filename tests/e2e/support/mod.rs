//! A scratch user with a repository, and what a run of `deepcode` gives back.

mod processes;
mod ran;
#[cfg(target_os = "linux")]
mod seccomp;
mod terminal;
mod world;

use std::thread;
use std::time::{Duration, Instant};

pub use ran::{Ran, Running};
pub use terminal::Terminal;
pub use world::{World, task};

/// Waits for something that must happen. The deadline only keeps a broken build from hanging.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !has_happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
