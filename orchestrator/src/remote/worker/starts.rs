//! Starting a few jobs at a time. Jobs that all start at once share the cores, so that each is ready
//! only when the last is.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

/// A start that takes longer is waiting for a disk or a link, and holds up no other.
const LONGEST: Duration = Duration::from_secs(1);

/// The starts that may be under way, oldest first.
pub(super) struct Starts {
    recent: VecDeque<(Receiver<()>, Instant)>,
    at_once: usize,
}

/// Held until a job runs its first program, or ends.
pub(super) type Starting = Sender<()>;

impl Starts {
    pub fn new(at_once: usize) -> Self {
        Self { recent: VecDeque::new(), at_once }
    }

    pub fn wait_for_room(&mut self) {
        if self.recent.len() >= self.at_once
            && let Some((started, since)) = self.recent.pop_front()
        {
            started.recv_deadline(since + LONGEST).ok();
        }
    }

    pub fn begin(&mut self) -> Starting {
        let (starting, started) = bounded(0);
        self.recent.push_back((started, Instant::now()));
        starting
    }
}
