//! SIGINT, SIGTERM and SIGHUP. The first stops and saves, the second kills, and the third
//! leaves at once.

use std::{io, mem, process, ptr, thread};

use deepcode_orchestrator::Stop;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure};

/// From now on, signals escalate the returned stop instead of ending the process.
pub fn catch() -> Result<Stop, Failure> {
    let stop = Stop::new();
    listen(stop.clone())
        .map_err(|error| Failure::usage(format!("cannot handle signals: {error}")))?;
    Ok(stop)
}

fn listen(stop: Stop) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let inside = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = (!is_under_nohup()).then(|| signal(SignalKind::hangup())).transpose()?;
    drop(inside);
    let watch = async move {
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                // A closing terminal may send several, which is no sign of impatience.
                Some(_) = async { hang_up.as_mut()?.recv().await }, if !stop.is_requested() => {}
            }
        };
        next().await;
        stop.terminate();
        next().await;
        stop.kill();
        next().await;
        process::exit(Exit::Interrupted as i32);
    };
    thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(watch)).map(drop)
}

fn is_under_nohup() -> bool {
    // SAFETY: with no new action, `sigaction` only fills in a plain struct, for which zeroes are valid.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGHUP, ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
