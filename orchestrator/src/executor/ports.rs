//! Each slot's number and ports, which are shared out among all of the user's processes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use deepcode_merge::slot::{SlotId, SlotKind};
use deepcode_worker::Stop;

use super::judge::Verdict;
use crate::poll::wait_for;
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

/// Runs a check where ports are shared. If it found its port taken, it runs again once no other of
/// the user's checks is running, and a few times more in case an agent's own test run has the port.
pub(super) fn take_turns(
    pool_dir: &Path,
    stop: &Stop,
    run: impl Fn() -> Result<Verdict>,
) -> Result<Verdict> {
    const LONGEST_WAIT: Duration = Duration::from_mins(30);
    const PAUSES: [u64; 4] = [0, 1, 4, 10];
    let path = pool_dir.with_file_name("ports").join("checks");
    let turn =
        File::options().append(true).create(true).open(&path).map_err(Error::io("open", &path))?;
    let run_when = |is_free: &dyn Fn() -> bool| {
        let verdict = wait_for(stop, || Ok(is_free().then_some(())))?
            .map_or(Ok(Verdict::Stopped), |()| run());
        turn.unlock().map_err(Error::io("unlock", &path)).and(verdict)
    };
    let mut verdict = run_when(&|| turn.try_lock_shared().is_ok())?;
    for pause in PAUSES.map(Duration::from_secs) {
        let Verdict::Failed(failure) = &verdict else { break };
        let output = failure.output.to_lowercase();
        if ![
            "address already in use",
            "addrinuse",
            "address in use",
            "bindexception",
            "port is already",
        ]
        .iter()
        .any(|it| output.contains(it))
        {
            break;
        }
        // Others may go on starting checks, so the wait for a turn alone has an end.
        let began = std::time::Instant::now();
        let is_due = || {
            began.elapsed() >= pause && (turn.try_lock().is_ok() || began.elapsed() > LONGEST_WAIT)
        };
        verdict = run_when(&is_due)?;
    }
    Ok(verdict)
}
