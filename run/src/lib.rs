//! A deepcode run, with no I/O.
//!
//! A run is its log of [`Event`]s, and its [`RunState`] is what they add up to. Everything that is
//! decided about a run is a plain function of that state: the [`scheduler`] says which task starts,
//! the [`merge_queue`] what is merged, checked and landed, and [`request`] what comes of a user's
//! command. `deepcode-orchestrator` carries the decisions out.

pub mod approval;
mod budget;
mod event;
mod findings;
mod inbox;
pub mod mail;
pub mod merge_queue;
#[cfg(test)]
mod properties;
mod rejection;
mod repairs;
pub mod request;
pub mod scheduler;
pub mod speculation;
mod state;
mod status;

pub use budget::{Budget, Limit};
pub use event::{
    Amendment, Ending, Event, FailureKind, Hold, Millis, Resolution, Resolver, RunEvent, RunSpec,
    SavedWork, StopReason, TaskBranch, TaskEvent, Toolset, TrustState, destination,
};
pub use findings::{
    AgentReview, BaseTests, FoundToken, ReviewVerdict, TestChange, TestEdit, TestFindings,
    Weakening,
};
pub use inbox::Inbox;
pub use rejection::{CheckFailure, Gate, Rejection, Rule};
pub use state::{
    Bar, Brief, Capacity, Carried, Discarded, Evidence, Fact, Landing, Line, Mailbox, Merge, Offer,
    Phase, Progress, Race, RunState, RunningCheck, SlotSession, Spending, Stacked, Task, TaskId,
    Thread,
};
pub use status::Status;
