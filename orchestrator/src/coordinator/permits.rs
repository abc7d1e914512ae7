//! The repository's permits, one for each agent that may run. Other processes share them.

use deepcode_merge::{Lock, Repo};

use crate::Result;

/// Takes permits on behalf of one coordinator.
#[derive(Default)]
pub(super) struct Permits {
    /// Held while we wait, so that one that has just freed a permit cannot take it back.
    turn: Option<Lock>,
    is_waiting: bool,
}

impl Permits {
    /// One of the `count` permits, if it is our turn and one is free.
    pub fn try_take(&mut self, repo: &Repo, count: usize) -> Result<Option<Lock>> {
        self.is_waiting = true;
        if self.turn.is_none() {
            self.turn = repo.try_lock("place-queue")?;
        }
        for number in (1..=count).take_while(|_| self.turn.is_some()) {
            if let Some(permit) = repo.try_lock(&format!("place-{number}"))? {
                self.stop_waiting();
                return Ok(Some(permit));
            }
        }
        Ok(None)
    }

    pub fn stop_waiting(&mut self) {
        *self = Self::default();
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }
}
