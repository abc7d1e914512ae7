//! Attempts and checks on other machines: the executor's second implementation.
//!
//! The coordinator posts a job on a NATS server. A [`Worker`] takes it, runs the ordinary executor
//! in a mirror of the repository, and reports over the job's link. The run's log stays the only
//! state: a worker is given all that a job needs, and keeps only caches.

mod bounds;
mod bundle;
mod conversation;
mod error;
mod native;
mod parent;
mod preflight;
mod project;
mod protocol;
mod worker;

use std::time::Duration;

use deepcode_config::settings::{Layer, server_login};
use deepcode_remote::Server;
pub use deepcode_remote::{Error as ServerError, Presence, Profile};
pub use deepcode_types::{InvalidLabel, Label, RunsOn, ServerUrl};

pub use self::error::RemoteError;
pub(crate) use self::parent::Remote;
pub(crate) use self::preflight::{health, usual_agent, validate};
pub use self::worker::{News, Worker, WorkerOptions};
use crate::{Result, layout};

/// The workers on the server at `url`, or else on that of the user's config.
pub fn workers(url: Option<ServerUrl>) -> Result<(ServerUrl, Vec<Presence>)> {
    let settings = layout::settings(Layer { remote: url, ..Layer::default() }, None)?;
    let url = settings.machines.remote.ok_or(RemoteError::NoServer)?;
    let workers = connect(&url)?.workers(&|_| false)?;
    Ok((url, workers))
}

fn connect(url: &ServerUrl) -> Result<Server> {
    let login = layout::user_config().map(|config| server_login(&config, url)).transpose()?;
    Ok(Server::connect(url, login.unwrap_or_default(), lease())?)
}

/// How long a machine may be silent before its work goes on elsewhere.
fn lease() -> Duration {
    let in_tests = || std::env::var("DEEPCODE_LEASE_MS").ok()?.parse().ok();
    Duration::from_millis(cfg!(feature = "crash-points").then(in_tests).flatten().unwrap_or(30_000))
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
