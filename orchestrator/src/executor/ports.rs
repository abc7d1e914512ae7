//! Each slot's number and ports, which are shared out among all of the user's processes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use deepcode_merge::slot::{SlotId, SlotKind};

use crate::{Error, Result};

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
        let lease = File::options().append(true).create(true).open(&path);
        let lease = lease.map_err(Error::io("open", path))?;
        if lease.try_lock().is_ok() {
            return Ok((port, lease));
        }
    }
    Err(Error::io("find free ports in", dir)(std::io::ErrorKind::AddrInUse.into()))
}
