//! What agents and users do, and what repositories are like, where work is easily lost.
//!
//! A test that needs more than git is ignored, and `.ci/run` runs it.

mod agent_files;
mod agent_git;
mod confinement;
mod damage;
mod disasters;
mod gates;
mod git_programs;
mod hooks;
#[cfg(target_os = "linux")]
mod processes;
mod repositories;
mod secrets;
mod submodules;
mod users;
