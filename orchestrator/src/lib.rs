//! deepcode's engine, as a library.
//!
//! Open a [`Workspace`] on a repository. Through it you [spawn](Workspace::spawn) tasks or
//! [start](Workspace::start) a [`plan`], [wait](Workspace::wait) for them, read a run through a
//! [`RunView`] and its [`report`], and land, retry or undo work with a [`Request`].
//! `examples/controller.rs` is a whole program.
//!
//! [`delegation`] offers the same to a model as tools, and [`session`] is a conversation with the
//! built-in agent. Every call blocks: from async code, call through `spawn_blocking`.

#![deny(missing_docs)]

mod agents;
mod clock;
mod coordinator;
pub mod delegation;
pub mod delivery;
mod detached;
mod error;
mod executor;
pub mod extensions;
mod ipc;
mod layout;
mod locate;
pub mod notify;
pub mod planner;
mod poll;
mod receipt;
pub mod remote;
mod reserved_port;
pub mod session;
mod start_point;
mod tools;
mod uncommitted;
mod view;
mod workspace;

pub use deepcode_config::{Project, plan, settings};
pub use deepcode_mailbox::{Record, RunId, SCHEMA_VERSION, Seq, StoreError};
pub use deepcode_merge::slot::SavedEdits;
pub use deepcode_merge::{
    ChangedFile, Entry, Error as GitError, FileDiff, Oid, RefName, create_repository,
};
pub use deepcode_run::request::{Refusal, Request};
pub use deepcode_run::{Amendment, mail};
pub use deepcode_worker::{
    Activity, Denial, Host, NetworkMode, SandboxMode, Stop, Usage, spawn_blocking,
    supervise_if_asked,
};

pub use coordinator::Coordinator;
pub use detached::start_detached;
pub use error::{AgentError, Error, Result};
pub use executor::{Asker, OpenTask};
pub use ipc::ParentLink;
pub use layout::{data_dir, user_config};
pub use reserved_port::ReservedPort;
pub use view::{
    Censor, Change, CheckOutcome, CheckRun, Commits, History, Line, Look, Message, RunView, Runs,
    SlotSpan, Transcript, report,
};
pub use workspace::{
    Cause, Comparison, Finding, Garbage, GcOptions, Handled, Health, Leaving, Left, LineComment,
    Overview, Prepared, Spawned, Sweep, Trial, Wait, Waited, Workspace, doctor,
};
