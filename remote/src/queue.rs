//! The queues of jobs. A coordinator announces each of its queues for as long as a job waits there,
//! and a worker with a free place takes from those that it can serve.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use futures::StreamExt;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::link::Address;
use crate::server::Connection;
use crate::streams::Streams;
use crate::{Kind, Link, Needs, Profile, Result, Server};

const ANNOUNCEMENTS: &str = "deepcode.waiting";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Queue {
    streams: Streams,
    name: String,
    needs: Needs,
}

/// Puts a job in the queue for `needs`. It is withdrawn if the link ends before a worker has it.
pub(crate) async fn post(via: &Arc<Connection>, streams: &Streams, needs: &Needs) -> Result<Link> {
    let mut hasher = DefaultHasher::new();
    needs.hash(&mut hasher);
    let name = format!("jobs-{:016x}", hasher.finish());
    let config = pull::Config {
        durable_name: Some(name.clone()),
        filter_subject: streams.subject(&name),
        // A job goes to another worker if the one that it was given to has not answered by then.
        ack_wait: via.lease / 3,
        inactive_threshold: 10 * via.lease,
        ..pull::Config::default()
    };
    let created = via.jetstream.create_consumer_on_stream(config, streams.name()).await;
    created.map_err(via.failed("create a queue"))?;
    let link = Link::listen(via, streams).await?;
    let job = serde_json::to_vec(&link.end.address).map_err(via.failed("get a job"))?;
    let job = PublishMessage::build().payload(job.into());
    let position = via.publish(streams.subject(&name), job).await?;

    let queue = Queue { streams: streams.clone(), name, needs: needs.clone() };
    let announcement = serde_json::to_vec(&queue).map_err(via.failed("get a job"))?;
    let (via, end) = (Arc::clone(via), Arc::clone(&link.end));
    tokio::spawn(async move {
        while !end.peer.initialized() && !end.ended.is_cancelled() {
            if via.is_connected() {
                via.client.publish(ANNOUNCEMENTS, announcement.clone().into()).await.ok();
            }
            end.ended.run_until_cancelled(sleep(via.lease / 30)).await;
        }
        if !end.peer.initialized()
            && let Ok(stream) = via.jetstream.get_stream_no_info(queue.streams.name()).await
        {
            stream.delete_message(position).await.ok();
        }
    });
    Ok(link)
}

/// Queues, with when each was last heard of.
type Announced = (Mutex<VecDeque<(Queue, Instant)>>, Condvar);

/// The jobs of one kind that a worker can take.
pub struct Jobs<'a> {
    server: &'a Server,
    /// The queues that may have one. Runs take turns.
    announced: Arc<Announced>,
}

impl Server {
    pub fn jobs(&self, kind: Kind, profile: Profile) -> Result<Jobs<'_>> {
        let subscribing = self.connection.client.subscribe(ANNOUNCEMENTS);
        let heard = self.runtime().block_on(subscribing);
        let mut heard = heard.map_err(self.connection.failed("subscribe"))?;
        let jobs = Jobs { server: self, announced: Arc::default() };
        let announced = Arc::downgrade(&jobs.announced);
        self.spawn(async move {
            while let Some(message) = heard.next().await
                && let Some(announced) = announced.upgrade()
            {
                if let Ok(queue) = serde_json::from_slice::<Queue>(&message.payload)
                    && queue.needs.kind == kind
                    && profile.lacks(&queue.needs).is_none()
                {
                    remember(&announced, queue, Instant::now());
                }
            }
        });
        Ok(jobs)
    }
}

fn remember((queues, changed): &Announced, queue: Queue, at: Instant) {
    let mut queues = queues.lock();
    match queues.iter_mut().find(|(known, _)| *known == queue) {
        Some((_, last)) => *last = at.max(*last),
        None => queues.push_back((queue, at)),
    }
    changed.notify_one();
}

impl Jobs<'_> {
    /// Whether there may be a job, waiting up to `within` to hear of one.
    pub fn wait(&self, within: Duration) -> bool {
        let (queues, changed) = &*self.announced;
        !changed.wait_while_for(&mut queues.lock(), |it| it.is_empty(), within).timed_out()
    }

    /// The link to a job's coordinator, which may have given the job up or to another worker.
    pub fn take(&self) -> Option<Link> {
        let (via, (queue, at)) = (&self.server.connection, self.announced.0.lock().pop_front()?);
        // A coordinator that was killed has left its jobs in the queue.
        via.require_connection().ok().filter(|()| at.elapsed() < via.lease / 10)?;
        let taking = async {
            let found = via.jetstream.get_consumer_from_stream(&queue.name, queue.streams.name());
            let consumer: PullConsumer = found.await.ok()?;
            let job = consumer.fetch().max_messages(1).messages().await.ok()?.next().await?.ok()?;
            let address: Address = serde_json::from_slice(&job.payload).ok()?;
            let link = Link::connect(via, &address).await.ok()?;
            job.ack().await.ok();
            Some(link)
        };
        let link = self.server.runtime().block_on(async { timeout(via.lease / 3, taking).await });
        link.ok().flatten().inspect(|_| remember(&self.announced, queue, at))
    }
}
