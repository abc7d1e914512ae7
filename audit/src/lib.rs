//! Reads a change for what it does to a project's tests, and for what never belongs in a commit.
//!
//! Nothing is run here. An [`Audit`] sorts the change's edits of tests into those that its code
//! explains and those that are suspect, and writes the trees on which the caller runs the check to
//! learn whether they matter.

/// A pattern that is compiled once.
macro_rules! regex {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).expect("the pattern is valid"));
        &*COMPILED
    }};
}

mod audit;
mod casts;
mod code;
mod commands;
mod contents;
mod document;
mod failing;
mod finding;
mod manifest;
mod outline;
mod pairing;
mod restore;
mod role;
mod runner;
mod strength;
mod substitutes;
mod syntax;
mod variables;

pub use audit::{Audit, Repair, Subject};
pub use contents::unfit;
pub use variables::read_by_tests;
