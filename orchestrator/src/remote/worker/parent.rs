//! The worker's end of a link: what it sends its coordinator, and what it hears.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use deepcode_remote::{Link, Outbox, Received};
use deepcode_run::Inbox;
use deepcode_worker::{Activity, Stop};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::TICK;
use super::pacing::{Pacer, Permit};
use crate::remote::protocol::{self, Down, Question, Reply, Start, Up};
use crate::remote::{RemoteError, lease};
use crate::{Error, Result};

/// The bytes of output that may wait to be sent, and that are sent in a second. The coordinator
/// keeps little more than this of one command.
const MOST_OUTPUT: usize = 2 << 20;

type Replied = (Reply, Option<File>);
/// With the task's conversation.
pub(super) type Started = (Box<Start>, Option<File>);

pub(super) struct Parent {
    outbox: Outbox,
    waiting: Mutex<Waiting>,
    /// Wakes the listener, when there is something to send or the job is over.
    changed: (Sender<()>, Receiver<()>),
    asked: Mutex<HashMap<u32, Sender<Replied>>>,
    questions: AtomicU32,
    pub inbox: watch::Sender<Inbox>,
    /// Ends the job. It is raised when the coordinator says so, and when the link is lost.
    pub stop: Stop,
    lost: OnceLock<String>,
    has_spoken: AtomicBool,
    is_over: AtomicBool,
    /// For the start or the save that is under way.
    permit: Mutex<Option<Permit>>,
}

/// What goes with the next message.
#[derive(Default)]
struct Waiting {
    items: VecDeque<Up>,
    output: usize,
    left_out: usize,
    not_before: Option<Instant>,
}

impl Parent {
    pub fn new(link: &Link, stop: Stop) -> Self {
        let (waiting, asked, questions, inbox, lost, has_spoken, is_over, permit) =
            Default::default();
        let (outbox, changed) = (link.outbox().clone(), bounded(1));
        Self {
            outbox,
            waiting,
            changed,
            asked,
            questions,
            inbox,
            stop,
            lost,
            has_spoken,
            is_over,
            permit,
        }
    }

    /// Whether anything has come from the coordinator.
    pub fn has_spoken(&self) -> bool {
        self.has_spoken.load(Ordering::Relaxed)
    }

    /// Waits for a permit, unless the job is stopping.
    pub fn pace(&self, pacer: &Pacer) {
        if !self.stop.is_requested() {
            *self.permit.lock() = Some(pacer.permit());
        }
    }

    pub fn drop_permit(&self) {
        self.permit.lock().take();
    }

    /// Fails once the link is lost.
    pub fn require_link(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |cause| Err(RemoteError::LinkLost(cause.clone()).into()))
    }

    /// Sends `item` within a moment. It never blocks.
    pub fn note(&self, item: Up) {
        let mut waiting = self.waiting.lock();
        if waiting.items.is_empty() {
            // What follows within a moment goes in the same message.
            waiting.not_before = waiting.not_before.max(Some(Instant::now() + TICK));
            self.changed.0.try_send(()).ok();
        }
        waiting.output += output_in(&item);
        waiting.items.push_back(item);
        if waiting.output > 2 * MOST_OUTPUT {
            let Waiting { items, output, left_out, .. } = &mut *waiting;
            items.retain(|item| {
                let size = if *output > MOST_OUTPUT { output_in(item) } else { 0 };
                (*output, *left_out) = (*output - size, *left_out + size);
                size == 0
            });
        }
    }

    /// Sends `item` now, after all that was noted.
    pub fn send(&self, item: Up, body: Option<File>) {
        let mut waiting = self.waiting.lock();
        waiting.items.push_back(item);
        self.flush(&mut waiting, body);
    }

    fn flush(&self, waiting: &mut Waiting, body: Option<File>) {
        let Waiting { mut items, output, left_out, .. } = std::mem::take(waiting);
        if left_out > 0 {
            let text = format!("{left_out} bytes of output were left out on the worker");
            let first = items.iter().position(|item| output_in(item) > 0).unwrap_or_default();
            items.insert(first, Up::Log(Activity::Notice { text }));
        }
        protocol::send(&self.outbox, items.make_contiguous(), body);
        let pause = Duration::from_secs_f64(output as f64 / MOST_OUTPUT as f64);
        waiting.not_before = Some(Instant::now() + pause);
    }

    /// Waits for the reply, unless `stop` comes first.
    pub fn ask(&self, question: Question, stop: &Stop) -> Result<Replied> {
        let (id, (replied, reply)) = (self.questions.fetch_add(1, Ordering::Relaxed), bounded(1));
        self.asked.lock().insert(id, replied);
        self.send(Up::Ask(id, question), None);
        loop {
            match reply.recv_timeout(TICK) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) if !stop.is_requested() => self.require_link()?,
                Err(_) => return self.require_link().and(Err(Error::Stopped)),
            }
        }
    }

    /// Makes [`Self::listen`] return.
    pub fn end(&self) {
        self.is_over.store(true, Ordering::Release);
        self.changed.0.try_send(()).ok();
    }

    /// Sends what was noted, if it is due. Returns how long that may be left for.
    fn send_due(&self) -> Duration {
        let (mut waiting, now) = (self.waiting.lock(), Instant::now());
        match waiting.not_before {
            _ if waiting.items.is_empty() => {}
            Some(due) if due > now => return due - now,
            _ => self.flush(&mut waiting, None),
        }
        lease()
    }

    /// Reads the link, and sends what was noted, until the link is lost or the job is over.
    pub fn listen(&self, link: &Link, started: Sender<Started>) {
        while !self.is_over.load(Ordering::Acquire) {
            let heard = match link.receive_unless(&self.changed.1, self.send_due()) {
                Received::Message(message) => protocol::read(message).map_err(|it| it.to_string()),
                Received::Nothing => Ok(Vec::new()),
                Received::Lost(cause) => Err(cause),
            };
            let items = match heard {
                Ok(items) => items,
                Err(cause) => {
                    self.lost.set(cause).ok();
                    return self.stop.terminate();
                }
            };
            for (item, body) in items {
                self.has_spoken.store(true, Ordering::Relaxed);
                match item {
                    Down::Start(start) => drop(started.try_send((start, body))),
                    Down::Inbox(inbox) => drop(self.inbox.send_replace(inbox)),
                    Down::Stop => self.stop.terminate(),
                    Down::Kill => self.stop.kill(),
                    Down::Reply(id, reply) => {
                        self.asked.lock().remove(&id).map(|asker| asker.send((reply, body)));
                    }
                }
            }
        }
    }
}

fn output_in(item: &Up) -> usize {
    /// So that many tiny writes are bounded too.
    const EACH: usize = 50;
    if let Up::Log(Activity::Output { text }) = item { EACH + text.len() } else { 0 }
}
