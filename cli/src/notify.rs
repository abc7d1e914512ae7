//! Calling `notify` for the runs that this process drives, on threads that no run waits for.
//!
//! The end of a run is told when the command is done, so that it has the delivery and comes after
//! the summary, and so that it is also told after an error.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use deepcode_orchestrator::notify::{Notice, Notifier};
use deepcode_orchestrator::report::RunStatus;
use deepcode_orchestrator::{Error, RunId, RunView, Stop, Workspace};
use deepcode_report::notice::{self, Need};
use deepcode_report::text::program_output;

use crate::output::tell;
use crate::signals;

const POLL: Duration = Duration::from_millis(200);
/// After this long, the user is told what the command is waiting for.
const NOTICEABLE: Duration = Duration::from_secs(2);

static WATCHES: Mutex<Vec<Watch>> = Mutex::new(Vec::new());

struct Watch {
    run: RunId,
    /// Needs that the log does not have. Closing it asks for the last notices.
    needs: Sender<Need>,
    /// How `notify` failed, if it did. It closes when the last call has ended.
    errors: Receiver<String>,
    stop: Stop,
}

fn watches() -> MutexGuard<'static, Vec<Watch>> {
    WATCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells the `notify` of `run`, if it has one, what needs a person from now until [`finish`].
pub fn watch(workspace: &Workspace, run: &RunId) {
    let mut watches = watches();
    if watches.iter().any(|watch| watch.run == *run) {
        return;
    }
    let Some(notifier) = workspace.notifier(run) else { return };
    let ((needs, more), (failed, errors), stop) = (mpsc::channel(), mpsc::channel(), Stop::new());
    watches.push(Watch { run: run.clone(), needs, errors, stop: stop.clone() });
    let view = workspace.view(run);
    thread::spawn(move || {
        let caller = |view| Caller { notifier, view, stop, seen: HashSet::new(), error: None };
        let error = view.and_then(|view| caller(view).run(&more));
        let error = error.unwrap_or_else(|error| Some(format!("`notify` was not run: {error}")));
        error.map(|error| failed.send(error));
    });
}

/// Passes on a need of `run` that is not in its log.
pub fn add(run: &RunId, need: Need) {
    if let Some(watch) = watches().iter().find(|watch| watch.run == *run) {
        watch.needs.send(need).ok();
    }
}

/// Tells of each run's end, and waits for that.
pub fn finish() {
    let all = std::mem::take(&mut *watches());
    let impatient = (!all.is_empty()).then(signals::catch).and_then(Result::ok);
    for Watch { run, needs, errors, stop } in all {
        drop(needs);
        let mut waited = Duration::ZERO;
        loop {
            match errors.recv_timeout(POLL) {
                Ok(error) => tell(format!("Run {run}: {}", program_output(&error))),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => waited += POLL,
            }
            if impatient.as_ref().is_some_and(Stop::is_requested) {
                stop.terminate();
            } else if waited == NOTICEABLE {
                tell("Waiting for `notify` to end. Ctrl-C stops it.");
            }
        }
    }
}

struct Caller {
    notifier: Notifier,
    view: RunView,
    stop: Stop,
    /// The keys that need no claim any more.
    seen: HashSet<String>,
    /// How the latest call failed.
    error: Option<String>,
}

impl Caller {
    fn run(mut self, more: &Receiver<Need>) -> Result<Option<String>, Error> {
        let mut has_news = true;
        loop {
            let extra = match more.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => break,
                extra => extra.ok(),
            };
            self.view.refresh(|_, _| has_news = true)?;
            // With nothing at work, the end is near, and is told as one notice.
            if (std::mem::take(&mut has_news) && self.view.state().is_busy()) || extra.is_some() {
                let needs = notice::needs(self.view.state()).into_iter().chain(extra);
                let notices = self.claim(needs.collect())?;
                self.call(&notices)?;
            }
        }
        self.view.refresh(|_, _| {})?;
        let (told_by_end, rest) =
            notice::needs(self.view.state()).into_iter().partition(Need::is_in_summary);
        let notices = self.claim(rest)?;
        self.call(&notices)?;
        let report = self.view.report()?;
        // Another process has taken the run on, and tells of its end.
        if report.state != RunStatus::Running {
            self.claim(told_by_end)?;
            if !self.notifier.claim(vec![notice::end_key(&self.view.verified()?)])?.is_empty() {
                self.call(&[notice::ended(&report)])?;
            }
        }
        Ok(self.error)
    }

    /// The notices for those of `needs` that nobody has been told of.
    fn claim(&mut self, mut needs: Vec<Need>) -> Result<Vec<Notice>, Error> {
        needs.retain(|need| self.seen.insert(need.key.clone()));
        if needs.is_empty() {
            return Ok(Vec::new());
        }
        let keys = self.notifier.claim(needs.iter().map(|need| need.key.clone()).collect())?;
        let keys = HashSet::<String>::from_iter(keys);
        needs.retain(|need| keys.contains(&need.key));
        let (state, censor) = (self.view.state(), self.view.censor(self.view.state())?);
        Ok(notice::notices(&state.id, needs, |text| censor.apply(text)))
    }

    fn call(&mut self, notices: &[Notice]) -> Result<(), Error> {
        for notice in notices {
            self.error = self.notifier.call(&self.view, notice, &self.stop)?;
            self.view.refresh(|_, _| {})?;
            // A command that hangs must not hold up the exit once for each notice that is left.
            if self.error.is_some() && !self.view.state().is_busy() {
                break;
            }
        }
        Ok(())
    }
}
