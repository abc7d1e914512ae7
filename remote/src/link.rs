//! A two-way link between a coordinator and a worker. Messages arrive once and in order, also
//! across a restart of the server, until the link is lost for good.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::ConsumerInfoErrorKind::{NotFound, StreamNotFound};
use async_nats::jetstream::message::PublishMessage;
use crossbeam_channel::{Receiver, never, select};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{SetOnce, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::frame::{Content, Frame};
use crate::server::Connection;
use crate::streams::Streams;

/// Some bytes, and a file of any size.
#[derive(Default)]
pub struct Message {
    pub head: Vec<u8>,
    /// An empty one arrives as `None`.
    pub body: Option<File>,
}

pub enum Received {
    Message(Message),
    /// Not within the time.
    Nothing,
    /// For this reason. All that the other end had sent has been received.
    Lost(String),
}

/// One end. Dropping it sends what is left, and then ends its lease.
pub struct Link {
    pub(crate) end: Arc<End>,
    outbox: Outbox,
    incoming: Receiver<Message>,
}

/// Sends without waiting. Once the link is lost or dropped, messages go nowhere.
#[derive(Clone)]
pub struct Outbox(mpsc::UnboundedSender<Option<Message>>);

/// Where an end can be reached.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    pub streams: Streams,
    id: u64,
}

pub(crate) struct End {
    connection: Arc<Connection>,
    pub address: Address,
    /// An end that was not given one takes the first that writes to it.
    pub peer: SetOnce<u64>,
    pub ended: CancellationToken,
    cause: OnceLock<String>,
}

impl Outbox {
    pub fn send(&self, message: Message) {
        self.0.send(Some(message)).ok();
    }
}

impl Link {
    pub(crate) async fn listen(connection: &Arc<Connection>, streams: &Streams) -> Result<Self> {
        Self::open(connection, streams, None).await
    }

    pub(crate) async fn connect(connection: &Arc<Connection>, to: &Address) -> Result<Self> {
        Self::open(connection, &to.streams, Some(to.id)).await
    }

    async fn open(via: &Arc<Connection>, streams: &Streams, peer: Option<u64>) -> Result<Self> {
        let id = fastrand::u64(..);
        let config = pull::Config {
            durable_name: Some(name_of(id)),
            filter_subject: streams.subject(&name_of(id)),
            ack_wait: via.lease / 10,
            inactive_threshold: via.lease,
            ..pull::Config::default()
        };
        let consumer = via.jetstream.create_consumer_on_stream(config, streams.name()).await;
        let consumer = consumer.map_err(via.failed("create a consumer"))?;
        let end = Arc::new(End {
            connection: Arc::clone(via),
            address: Address { streams: streams.clone(), id },
            peer: SetOnce::new_with(peer),
            ended: CancellationToken::new(),
            cause: OnceLock::new(),
        });
        let ((outbox, outgoing), (deliver, incoming)) =
            (mpsc::unbounded_channel(), crossbeam_channel::unbounded());
        via.links.spawn(Arc::clone(&end).run(consumer, outgoing, deliver));
        Ok(Self { end, outbox: Outbox(outbox), incoming })
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn receive(&self, within: Duration) -> Received {
        self.receive_unless(&never(), within)
    }

    /// Like [`Self::receive`], but gives up early if something comes on `woken`.
    pub fn receive_unless(&self, woken: &Receiver<()>, within: Duration) -> Received {
        select! {
            recv(self.incoming) -> message => match message {
                Ok(message) => Received::Message(message),
                Err(_) => Received::Lost(self.end.cause.get().cloned().unwrap_or_default()),
            },
            recv(woken) -> _ => Received::Nothing,
            default(within) => Received::Nothing,
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.outbox.0.send(None).ok();
        if !self.end.peer.initialized() {
            self.end.ended.cancel();
        }
    }
}

fn name_of(id: u64) -> String {
    format!("end-{id:016x}")
}

impl End {
    async fn run(
        self: Arc<Self>,
        consumer: PullConsumer,
        outgoing: mpsc::UnboundedReceiver<Option<Message>>,
        deliver: crossbeam_channel::Sender<Message>,
    ) {
        let (via, (in_order, frames)) = (&*self.connection, mpsc::unbounded_channel());
        let listening = async {
            let cause = tokio::select! {
                cause = self.pull(&consumer, in_order) => cause,
                cause = self.watch(&consumer) => cause,
            };
            self.cause.set(cause.into()).ok();
            // For the blobs of frames that have come.
            sleep(via.lease).await;
        };
        let outcome = tokio::select! {
            () = listening => Ok(()),
            () = self.ended.cancelled() => Ok(()),
            outcome = self.deliver(frames, &deliver) => outcome,
            outcome = self.send(outgoing) => outcome,
        };
        if let Err(error) = outcome {
            self.cause.set(error.to_string()).ok();
        }
        drop(deliver);
        self.ended.cancel();
        let Address { streams, id } = &self.address;
        via.jetstream.delete_consumer_from_stream(name_of(*id), streams.name()).await.ok();
    }

    /// Reads frames, which also renews the lease, and puts them in order.
    async fn pull(&self, from: &PullConsumer, to: mpsc::UnboundedSender<Frame>) -> &'static str {
        let (lease, mut early) = (self.connection.lease, BTreeMap::new());
        let (mut next, mut in_order_at) = (0, Instant::now());
        loop {
            let asked = tokio::time::Instant::now();
            let request = from.batch().max_messages(256).expires(lease / 6).messages();
            let mut batch = timeout(lease / 6, request).await.ok().and_then(Result::ok);
            let mut count = 0;
            while let Some(batch) = &mut batch
                && let Ok(Some(Ok(message))) = timeout_at(asked + lease / 5, batch.next()).await
            {
                count += 1;
                if let Ok(frame) = postcard::from_bytes::<Frame>(&message.payload) {
                    self.peer.set(frame.from).ok();
                    if self.peer.get() == Some(&frame.from) && frame.number >= next {
                        early.insert(frame.number, frame);
                    }
                }
                while let Some(frame) = early.remove(&next) {
                    (next, in_order_at) = (next + 1, Instant::now());
                    to.send(frame).ok();
                }
                message.ack().await.ok();
            }
            if early.is_empty() {
                in_order_at = Instant::now();
            } else if in_order_at.elapsed() > self.connection.patience() {
                return "the server has lost a message";
            }
            if count == 0 {
                tokio::time::sleep_until(asked + lease / 30).await;
            }
        }
    }

    /// Asks the server whether both leases still hold.
    async fn watch(&self, own: &PullConsumer) -> &'static str {
        let (via, mut answered) = (&*self.connection, Instant::now());
        loop {
            sleep(via.lease / 10).await;
            let peer = self.peer.get().map(|&id| name_of(id));
            let is_peer_gone = match peer.filter(|_| via.is_connected()) {
                Some(name) => {
                    let stream =
                        via.jetstream.get_stream_no_info(self.address.streams.name()).await;
                    let info = async { stream.ok()?.consumer_info(name).await.err() };
                    info.await.is_some_and(|it| matches!(it.kind(), NotFound | StreamNotFound))
                }
                None => false,
            };
            match timeout(via.lease / 3, own.get_info()).await {
                Ok(Ok(it)) if is_peer_gone && it.num_pending == 0 && it.num_ack_pending == 0 => {
                    return "it has stopped answering";
                }
                Ok(Ok(_)) => answered = Instant::now(),
                Ok(Err(error)) if matches!(error.kind(), NotFound | StreamNotFound) => {
                    return "the server has ended the link";
                }
                _ if answered.elapsed() > via.patience() => return "the server cannot be reached",
                _ => {}
            }
        }
    }

    async fn deliver(
        &self,
        mut frames: mpsc::UnboundedReceiver<Frame>,
        to: &crossbeam_channel::Sender<Message>,
    ) -> Result<()> {
        let (via, streams) = (&*self.connection, &self.address.streams);
        while let Some(frame) = frames.recv().await {
            let id = frame.id();
            let message = match frame.content {
                Content::Nothing => continue,
                Content::Inline { head, body } if body.is_empty() => Message { head, body: None },
                Content::Inline { head, body } => {
                    let made = spawn_blocking(move || Message::of_parts(head, &body)).await;
                    made.unwrap_or_else(|it| Err(it.into()))
                        .map_err(via.failed("send a message"))?
                }
                Content::Blob { head } => via.persist(|| streams.take(via, &id, head)).await?,
            };
            to.send(message).ok();
        }
        Ok(())
    }

    /// Returns once the link has been dropped, and all that came before is with the server.
    async fn send(&self, mut outgoing: mpsc::UnboundedReceiver<Option<Message>>) -> Result<()> {
        let (via, Address { streams, id: from }) = (&*self.connection, &self.address);
        let subject = streams.subject(&name_of(*self.peer.wait().await));
        for number in 0.. {
            let mut frame = Frame { from: *from, number, content: Content::Nothing };
            let id = frame.id();
            if let Ok(next) = timeout(via.lease, outgoing.recv()).await {
                let Some(message) = next.flatten() else { break };
                let has_file = message.body.is_some();
                let read = move || std::io::Result::Ok((Content::of(&message)?, message));
                let read = match has_file {
                    true => spawn_blocking(read).await.unwrap_or_else(|it| Err(it.into())),
                    false => read(),
                };
                let (content, message) = read.map_err(via.failed("get a message"))?;
                if let Content::Blob { .. } = content {
                    via.persist(|| streams.put(via, &id, &message)).await?;
                }
                frame.content = content;
            }
            let payload = postcard::to_stdvec(&frame).map_err(via.failed("get a message"))?;
            let message = PublishMessage::build().payload(payload.into()).message_id(&id);
            via.persist(|| via.publish(subject.clone(), message.clone())).await?;
        }
        Ok(())
    }
}

impl Connection {
    /// Returns the message's position, once the stream has it.
    pub(crate) async fn publish(&self, subject: String, message: PublishMessage) -> Result<u64> {
        let stored = async { self.jetstream.send_publish(subject, message).await?.await };
        stored.await.map(|ack| ack.sequence).map_err(self.failed("take a message"))
    }
}
