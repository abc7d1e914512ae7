//! Driving a run, or watching another process drive it, while showing its progress.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use deepcode_orchestrator::report::Report;
use deepcode_orchestrator::{Error, Handled, RunId, RunView, Workspace};

use crate::failure::Failure;
use crate::progress::Progress;
use crate::signals;

/// How often the log is read for news.
pub const POLL: Duration = Duration::from_millis(25);
/// Our own run tells us when it ends, so only the display has to keep up.
const REDRAW: Duration = Duration::from_millis(100);

pub struct Followed {
    pub report: Report,
    pub interrupted: bool,
}

/// Returns when our own run has ended. Another parent's is left once `enough` says so, or at Ctrl-C.
pub fn follow(
    workspace: &Workspace,
    run: &RunId,
    handled: Handled,
    enough: impl Fn(&RunView) -> bool,
) -> Result<Followed, Failure> {
    let stop = signals::catch()?;
    let mut view = workspace.view(run)?;
    let mut progress = Progress::new(&view);
    let outcome = match handled {
        Handled::Here(coordinator) => thread::scope(|scope| {
            let (ended, end) = mpsc::channel();
            let stop = &stop;
            scope.spawn(move || ended.send(coordinator.drive(stop)));
            loop {
                // The display must not end the run. If the store is broken, the parent says so.
                progress.update(&mut view, stop.is_requested()).ok();
                match end.recv_timeout(REDRAW) {
                    Ok(outcome) => break outcome,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break Err(Error::Panicked),
                }
            }
        }),
        Handled::Elsewhere => loop {
            progress.update(&mut view, false)?;
            if !view.is_live() || enough(&view) || stop.is_requested() {
                break Ok(());
            }
            thread::sleep(POLL);
        },
    };
    let last = progress.update(&mut view, false);
    drop(progress);
    let report = outcome.and(last).and_then(|()| view.report());
    Ok(Followed {
        report: report.map_err(|error| Failure::during(run, error))?,
        interrupted: stop.is_requested(),
    })
}
