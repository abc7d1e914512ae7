//! Waits that a stop cuts short: for a lock that another process holds, or for some time.

use std::thread;
use std::time::{Duration, Instant};

use deepcode_worker::Stop;

use crate::Result;

/// Asks `try_take` until it gives something, or returns `None` at `stop`.
pub(crate) fn wait_for<T>(
    stop: &Stop,
    mut try_take: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let mut gap = Duration::from_millis(1);
    while !stop.is_requested() {
        if let Some(taken) = try_take()? {
            return Ok(Some(taken));
        }
        thread::sleep(gap);
        gap = (gap * 2).min(Duration::from_millis(25));
    }
    Ok(None)
}

/// Sleeps for `time`, unless `stop` comes first. Says whether it slept to the end.
pub(crate) fn pause(time: Duration, stop: &Stop) -> bool {
    let start = Instant::now();
    wait_for(stop, || Ok((start.elapsed() >= time).then_some(()))).is_ok_and(|it| it.is_some())
}
