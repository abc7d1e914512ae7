//! The two streams of one coordinator: their names, their bounds, and their removal.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use deepcode_types::RunId;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::server::Connection;
use crate::{Error, Result, Server};

const PREFIX: &str = "DEEPCODE_";
/// JetStream's own, for the stream beneath an object store.
const BUCKET_PREFIX: &str = "OBJ_";
/// Of one message, and of one chunk of a blob.
pub(crate) const LARGEST_MESSAGE: usize = 128 << 10;
/// With room for what goes around a message.
pub(crate) const LARGEST_PAYLOAD: usize = 2 * LARGEST_MESSAGE;
/// Each stream holds at most 8 GiB. A limit in bytes would reserve that much of the server's disk.
const MOST_MESSAGES: i64 = 1 << 16;
const OLDEST_MESSAGE: Duration = Duration::from_hours(6);

/// The name of a coordinator's stream, and of its object store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Streams(String);

impl Streams {
    /// No earlier coordinator of `run` had these, so nothing of its jobs can reach this one.
    pub fn new(run: &str) -> Self {
        Self(format!("{PREFIX}{run}_{:08x}", fastrand::u32(..)))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn of_blobs(&self) -> String {
        format!("{BUCKET_PREFIX}{}", self.0)
    }

    pub fn subject(&self, last: &str) -> String {
        format!("deepcode.runs.{}.{last}", self.0)
    }

    /// Does nothing if they exist.
    pub async fn create(&self, connection: &Connection) -> Result<()> {
        let bounded = Config {
            max_messages: MOST_MESSAGES,
            max_message_size: LARGEST_PAYLOAD as i32,
            max_age: OLDEST_MESSAGE,
            discard: DiscardPolicy::New,
            ..Config::default()
        };
        let blobs = Config {
            name: self.of_blobs(),
            subjects: ["C", "M"].map(|part| format!("$O.{}.{part}.>", self.0)).into(),
            allow_rollup: true,
            ..bounded.clone()
        };
        let messages = Config {
            name: self.0.clone(),
            subjects: vec![self.subject("*")],
            retention: RetentionPolicy::WorkQueue,
            ..bounded
        };
        for config in [messages, blobs] {
            let create = || connection.jetstream.create_stream(config.clone());
            let mut created = create().await;
            // The server removes its folder of streams with the last of them, even while it makes another.
            for _ in 0..3 {
                if let Err(error) = &created
                    && let CreateStreamErrorKind::JetStream(cause) = error.kind()
                    && cause.error_code() == ErrorCode::STREAM_CREATE
                {
                    created = create().await;
                }
            }
            created.map_err(connection.failed("create a stream"))?;
        }
        Ok(())
    }

    /// If this fails, [`sweep`] removes them later.
    pub async fn delete(&self, connection: &Connection) {
        for name in [&self.of_blobs(), &self.0] {
            connection.jetstream.delete_stream(name).await.ok();
        }
    }
}

/// Removes the streams of the earlier coordinators of `run`, and those that any other has left.
pub(crate) async fn sweep(connection: &Connection, run: Option<&RunId>) {
    let (mut all, mut left) = (connection.jetstream.streams(), Vec::new());
    while let Some(Ok(info)) = all.next().await {
        let Some(rest) = info.config.name.strip_prefix(PREFIX) else { continue };
        let is_earlier = run.is_some_and(|run| rest.starts_with(&format!("{run}_")));
        let age = SystemTime::from(info.created).elapsed().unwrap_or_default();
        // A coordinator that has only been idle creates them again.
        if is_earlier || (info.state.consumer_count == 0 && age > connection.patience()) {
            left.push(Streams(info.config.name));
        }
    }
    for streams in left {
        streams.delete(connection).await;
    }
}

impl Server {
    /// Fails unless the login may do what a run with so many `jobs` at once does. Only trying tells.
    pub fn try_out(&self, jobs: usize) -> Result<()> {
        let (via, streams) = (&*self.connection, Streams::new("trial"));
        self.runtime().block_on(async {
            streams.create(via).await?;
            streams.delete(via).await;
            // The client's own type for this does not fit the answers of older servers.
            let account: Value = via.jetstream.request("INFO", &()).await.unwrap_or_default();
            let limits = [&account["tiers"]["R1"], &account]
                .map(|it| it["limits"]["max_consumers"].as_u64());
            // Two for each job, and one for each of the two queues.
            let needs = 2 * jobs + 2;
            match limits[0].or(limits[1]).map(|it| it as usize) {
                Some(has @ 1..) if has < needs => {
                    Err(Error::Limit { url: via.url.clone(), limit: "max_consumers", has, needs })
                }
                _ => Ok(()),
            }
        })
    }

    /// Removes what coordinators that were killed have left.
    pub fn sweep(&self) {
        if self.is_connected() {
            self.runtime().block_on(sweep(&self.connection, None));
        }
    }
}
