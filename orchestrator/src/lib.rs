//! deepcode's engine: plans, settings, the scheduler, the merge queue and recovery.
//!
//! [`Workspace`] is the way in. A run's state is its event log: [`event`] is what is stored,
//! [`state`] folds it, and [`report`] is what users see. The scheduler, the merge queue and requests
//! decide in plain functions of that state; the [`Parent`] carries their decisions out.
//!
//! Every call blocks. From async code, call through `spawn_blocking`.

mod agents;
mod control;
pub mod delegation;
pub mod delivery;
mod error;
pub mod event;
pub mod fault;
pub mod goal;
mod journal;
mod layout;
mod locate;
pub mod mail;
pub mod native;
pub mod nightly;
mod outside;
mod parent;
pub mod plan;
mod project;
#[cfg(test)]
mod properties;
mod queue;
pub mod report;
mod request;
mod review;
mod schedule;
pub mod settings;
pub mod setup;
pub mod state;
mod transcript;
mod uplink;
mod view;

pub use control::{
    Finding, Garbage, GcOptions, Handled, Health, Overview, Prepared, Spawned, Sweep, Wait, Waited,
    Workspace, doctor,
};
pub use deepcode_mailbox::{Record, RunId, SCHEMA_VERSION, Seq, StoreError};
pub use deepcode_merge::slot::SavedEdits;
pub use deepcode_merge::{
    Branch, Error as GitError, FileDiff, Oid, Preview, RefName, create_repository,
};
pub use deepcode_worker::{Activity, SandboxMode, Stop, Usage, supervise_if_asked};
pub use error::{AgentError, Error, Result};
pub use layout::user_config;
pub use parent::Parent;
pub use project::Project;
pub use request::{Refusal, Request};
pub use transcript::Line;
pub use uplink::Uplink;
pub use view::{Censor, Change, CheckOutcome, CheckRun, History, Look, RunView, SlotSpan};
