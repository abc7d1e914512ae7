//! What the user writes for deepcode: plans and settings, and what `init` detects of a project.
//!
//! Everything here is read and validated before a run starts. An error names the file and the place.

#![deny(missing_docs)]

mod document;
mod globs;
pub mod plan;
mod project;
pub mod settings;
mod template;

pub use document::{Fault, quoted};
pub use project::Project;
