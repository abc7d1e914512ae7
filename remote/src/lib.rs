//! What deepcode keeps on a NATS server: queues of jobs, links between a run and its workers, and
//! blobs. It knows nothing of what a job is.
//!
//! Each coordinator has one JetStream stream and one object store, which go when it ends. A job in
//! a queue is only the address of a [`Link`]. Each end of a link is a consumer, which the server
//! deletes once nobody has read from it for a *lease*. That is how both ends learn of a failure,
//! and why an end that comes back late can do nothing more.
//!
//! Every call blocks.

mod blobs;
mod error;
mod frame;
mod link;
mod presence;
mod queue;
mod run;
mod server;
mod streams;

pub use error::Error;
pub use link::{Link, Message, Outbox, Received};
pub use presence::{ForNative, Kind, Needs, Presence, Profile};
pub use queue::Jobs;
pub use run::Run;
pub use server::Server;

type Result<T, E = Error> = std::result::Result<T, E>;
