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
    longest: Duration,
}

/// Held until its job runs a program, or ends.
pub(super) type Permit = Sender<()>;

impl Pacer {
    pub fn new(at_once: usize) -> Self {
        Self { given: FairMutex::default(), at_once, longest: LONGEST }
    }

    /// Waits until the permit that was given `at_once` before this one is dropped, or is old.
    pub fn permit(&self) -> Permit {
        let mut given = self.given.lock();
        if given.len() >= self.at_once
            && let Some((dropped, since)) = given.pop_front()
        {
            dropped.recv_deadline(since + self.longest).ok();
        }
        let (permit, dropped) = bounded(0);
        given.push_back((dropped, Instant::now()));
        permit
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn a_job_waits_for_the_one_that_began_as_many_before_it_as_may_run_at_once() {
        let pacer = Pacer { longest: Duration::from_hours(1), ..Pacer::new(2) };
        let [first, second] = [(); 2].map(|()| pacer.permit());
        thread::scope(|scope| {
            let third = scope.spawn(|| pacer.permit());
            while !pacer.given.is_locked() && !third.is_finished() {
                thread::yield_now();
            }
            drop(second);
            thread::sleep(Duration::from_millis(50));
            assert!(!third.is_finished());
            drop(first);
        });
    }

    #[test]
    fn a_job_that_is_stuck_does_not_stop_the_next() {
        let pacer = Pacer { longest: Duration::from_millis(1), ..Pacer::new(1) };
        let _held = [(); 3].map(|()| pacer.permit());
        assert_eq!(pacer.given.lock().len(), 1);
    }
}
