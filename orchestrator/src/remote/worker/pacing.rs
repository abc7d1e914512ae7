//! Starting or saving a few jobs at a time, in the order in which they come. Jobs that do so all at
//! once share the cores, so that each is done only when the last is.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::FairMutex;

/// A job that takes longer is waiting for a disk or a link, and holds up no other.
const LONGEST: Duration = Duration::from_secs(1);

pub(super) struct Pacer {
    /// The last permits that were given, oldest first.
    given: FairMutex<VecDeque<(Receiver<()>, Instant)>>,
    at_once: usize,
}

/// Held until its job runs a program, or ends.
pub(super) type Permit = Sender<()>;

impl Pacer {
    pub fn new(at_once: usize) -> Self {
        Self { given: FairMutex::default(), at_once }
    }

    /// Waits until the permit that was given `at_once` before this one is dropped, or is old.
    pub fn permit(&self) -> Permit {
        let mut given = self.given.lock();
        if given.len() >= self.at_once
            && let Some((dropped, since)) = given.pop_front()
        {
            dropped.recv_deadline(since + LONGEST).ok();
        }
        let (permit, dropped) = bounded(0);
        given.push_back((dropped, Instant::now()));
        permit
    }
}
