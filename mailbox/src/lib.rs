//! The SQLite store: each run's event log, its threads' transcripts, leases, and messages to its parent.
//!
//! Bodies are JSON that this crate does not interpret. Anyone may read and post messages; only the
//! holder of a run's [`RunLease`] may append to its log.

mod error;
mod ids;
mod job_store;
mod lease;
mod messages;
mod schema;
mod store;
mod writer;

pub use deepcode_types::RunId;

use error::Result;
pub use error::StoreError;
pub use ids::{MessageId, Seq};
pub use job_store::{FiringId, JobEntry, JobLease, JobStore};
pub use lease::RunLease;
pub use messages::PendingRequest;
pub use schema::SCHEMA_VERSION;
pub use store::{Record, Store};
pub use writer::{Entry, Receipt, Writer};
