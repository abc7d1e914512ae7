//! What one coordinator has on the server.

use std::sync::Arc;

use deepcode_types::RunId;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::link::Address;
use crate::server::Connection;
use crate::streams::{Streams, sweep};
use crate::{Link, Needs, Presence, Result, Server, queue};

pub struct Run {
    server: Server,
    streams: Streams,
    workers: Arc<Mutex<Vec<Presence>>>,
    calls: crossbeam_channel::Receiver<Link>,
}

fn subject_of(run: &RunId) -> String {
    format!("deepcode.calls.{run}")
}

impl Server {
    /// Ends the links of the run's earlier coordinators.
    pub fn open_run(self, run: &RunId) -> Result<Run> {
        let (via, streams) = (Arc::clone(&self.connection), Streams::new(run.as_str()));
        let mut requests = self.runtime().block_on(async {
            sweep(&via, Some(run)).await;
            streams.create(&via).await?;
            via.client.subscribe(subject_of(run)).await.map_err(via.failed("subscribe"))
        })?;
        let (workers, (called, calls)) = (Arc::default(), crossbeam_channel::unbounded());
        self.spawn(follow_workers(Arc::clone(&via), Arc::clone(&workers)));
        let own = streams.clone();
        self.spawn(async move {
            while let Some(request) = requests.next().await {
                if let Some(inbox) = request.reply
                    && let Ok(link) = Link::listen(&via, &own).await
                    && let Ok(address) = serde_json::to_vec(&link.end.address)
                {
                    via.client.publish(inbox, address.into()).await.ok();
                    called.send(link).ok();
                }
            }
        });
        Ok(Run { server: self, streams, workers, calls })
    }

    /// A link to the coordinator of `run` that belongs to no job, if it has a coordinator.
    pub fn call(&self, run: &RunId) -> Option<Link> {
        let via = &self.connection;
        via.require_connection().ok()?;
        self.runtime().block_on(async {
            let reply = via.client.request(subject_of(run), Default::default()).await.ok()?;
            Link::connect(via, &serde_json::from_slice::<Address>(&reply.payload).ok()?).await.ok()
        })
    }
}

async fn follow_workers(via: Arc<Connection>, known: Arc<Mutex<Vec<Presence>>>) {
    let note = |found: &[Presence]| {
        let mut known = known.lock();
        if found.len() > known.len() {
            *known = found.into();
        }
        false
    };
    loop {
        if let Ok(found) = via.census(&note).await {
            *known.lock() = found;
        }
        sleep(via.lease / 3).await;
    }
}

impl Run {
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Queues a job. The worker that takes it is the first to write to the link.
    pub fn post(&self, needs: &Needs) -> Result<Link> {
        let (via, streams) = (&self.server.connection, &self.streams);
        via.require_connection()?;
        self.server.runtime().block_on(async {
            match queue::post(via, streams, needs).await {
                // The server may have lost its storage.
                Err(_) => streams.create(via).await?,
                posted => return posted,
            }
            queue::post(via, streams, needs).await
        })
    }

    /// The links that workers have opened with [`Server::call`].
    pub fn calls(&self) -> &crossbeam_channel::Receiver<Link> {
        &self.calls
    }

    /// The workers that were there a moment ago.
    pub fn workers(&self) -> Vec<Presence> {
        self.workers.lock().clone()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.calls.try_iter().for_each(drop);
        self.server.finish();
        if self.server.is_connected() {
            self.server.runtime().block_on(self.streams.delete(&self.server.connection));
        }
    }
}
