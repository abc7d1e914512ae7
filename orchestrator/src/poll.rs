//! Waiting for a lock that another process holds.

use std::thread;
use std::time::Duration;

use deepcode_worker::Stop;

use crate::Result;

/// Asks `try_take` until it gives something, or returns `None` at `stop`.
pub(crate) fn wait_for<T>(
    stop: &Stop,
    mut try_take: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let mut pause = Duration::from_millis(1);
    while !stop.is_requested() {
        if let Some(taken) = try_take()? {
            return Ok(Some(taken));
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
    Ok(None)
}
