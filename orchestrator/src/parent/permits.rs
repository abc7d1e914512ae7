//! The repository's places for agents, and each slot's ports. Both are shared with other processes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use deepcode_merge::slot::{SlotId, SlotKind};
use deepcode_merge::{Lock, Repo};

use crate::{Error, Result};

/// Takes places on behalf of one parent.
#[derive(Default)]
pub(super) struct Permits {
    /// Held while we wait, so that a parent that has just freed a place cannot take it back.
    turn: Option<Lock>,
    is_waiting: bool,
}

impl Permits {
    /// One of the `count` places, if it is our turn and one is free.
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

/// The number that a slot goes by in `DEEPCODE_SLOT`. No two of a repository's slots share one.
pub(super) fn slot_number(id: SlotId) -> u32 {
    match id.kind {
        SlotKind::Task => id.number.into(),
        SlotKind::Check => 1000 + u32::from(id.number),
    }
}

/// Leases ten ports that no slot of any of the user's repositories has, and returns the first.
/// A slot gets the same ones each time if it can.
pub(super) fn lease_ports(pool_dir: &Path, id: SlotId) -> Result<(u16, File)> {
    /// The blocks end below the ports that the kernel hands out itself.
    const FIRST: u16 = 20_000;
    const BLOCKS: u16 = 1270;

    let dir = pool_dir.with_file_name("ports");
    fs::create_dir_all(&dir).map_err(Error::io("create", &dir))?;
    let mut hasher = DefaultHasher::new();
    pool_dir.hash(&mut hasher);
    let preferred = (hasher.finish() / 2 + u64::from(slot_number(id))) % u64::from(BLOCKS);
    for step in 0..BLOCKS {
        let port = FIRST + (preferred as u16 + step) % BLOCKS * 10;
        let path = dir.join(port.to_string());
        let lease = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .map_err(Error::io("open", path))?;
        if lease.try_lock().is_ok() {
            return Ok((port, lease));
        }
    }
    Err(Error::io("find free ports in", dir)(std::io::ErrorKind::AddrInUse.into()))
}
