//! Driving a run, or watching another process drive it, while showing its progress.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use deepcode_orchestrator::report::Report;
use deepcode_orchestrator::settings::Grant;
use deepcode_orchestrator::{Coordinator, Error, Handled, Host, RunId, RunView, Workspace};
use deepcode_report::notice::Need;
use tokio::sync::oneshot;

use crate::bell::Bell;
use crate::failure::Failure;
use crate::output::tell;
use crate::progress::Progress;
use crate::{notify, question, signals};

/// How often the log is read for news.
pub const POLL: Duration = Duration::from_millis(25);
/// Our own run tells us when it ends, so only the display has to keep up.
const REDRAW: Duration = Duration::from_millis(100);

/// How long a task waits for an answer about a host.
const PATIENCE: Duration = Duration::from_secs(60);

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
    let view = workspace.view(run)?;
    follow_with(workspace, Bell::new(view.state()), view, handled, &enough)
}

/// Follows a run that is only a step of a command, so that its end is no news.
pub fn follow_step(
    workspace: &Workspace,
    run: &RunId,
    handled: Handled,
) -> Result<Followed, Failure> {
    let view = workspace.view(run)?;
    follow_with(workspace, Bell::new(view.state()).without_end(), view, handled, &|_| false)
}

fn follow_with(
    workspace: &Workspace,
    mut bell: Bell,
    mut view: RunView,
    handled: Handled,
    enough: &dyn Fn(&RunView) -> bool,
) -> Result<Followed, Failure> {
    let (stop, run) = (signals::catch()?, &view.state().id.clone());
    let mut progress = Progress::new(&view);
    let outcome = match handled {
        Handled::Here(coordinator) => thread::scope(|scope| {
            let (ended, end) = mpsc::channel();
            let stop = &stop;
            let mut questions = question::is_anyone_there().then(|| questions_of(&coordinator));
            notify::watch(workspace, run);
            scope.spawn(move || ended.send(coordinator.drive(stop)));
            loop {
                // The display must not end the run. If the store is broken, the parent says so.
                if progress.update(&mut view, stop.is_requested()).unwrap_or_default() {
                    bell.update(view.state());
                }
                if let Some((host, answer)) = questions.as_ref().and_then(|it| it.try_recv().ok()) {
                    let need = Need::host(&host, None);
                    notify::add(run, need.clone());
                    bell.ring_for(view.state(), vec![need]);
                    let is_moot = || answer.is_closed() || stop.is_requested();
                    match progress.while_hidden(|| ask_about(workspace, host, is_moot)) {
                        Some(is_allowed) => drop(answer.send(is_allowed)),
                        None if is_moot() => {}
                        // Nobody is watching, so no other task is kept waiting.
                        None => questions = None,
                    }
                }
                match end.recv_timeout(REDRAW) {
                    Ok(outcome) => break outcome,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break Err(Error::Panicked),
                }
            }
        }),
        Handled::Elsewhere => loop {
            if progress.update(&mut view, false)? {
                bell.update(view.state());
            }
            if !view.is_live() || enough(&view) || stop.is_requested() {
                break Ok(());
            }
            thread::sleep(POLL);
        },
    };
    let last = progress.update(&mut view, false);
    drop(progress);
    let report = outcome.and(last).and_then(|_| view.report());
    let interrupted = stop.is_requested();
    match &report {
        _ if interrupted => {}
        Ok(report) => bell.end(report),
        Err(_) => crate::bell::ring(&format!("Run {run} cannot go on")),
    }
    Ok(Followed { report: report.map_err(|error| Failure::during(run, error))?, interrupted })
}

/// The hosts that tasks wait for, each with where its answer goes.
fn questions_of(coordinator: &Coordinator) -> mpsc::Receiver<(Host, oneshot::Sender<bool>)> {
    let (asked, questions) = mpsc::channel();
    coordinator.ask_with(Box::new(move |host| {
        let (answer, answered) = oneshot::channel();
        asked.send((host, answer)).ok();
        Box::pin(async { answered.await.unwrap_or_default() })
    }));
    questions
}

fn ask_about(workspace: &Workspace, host: Host, is_moot: impl Fn() -> bool) -> Option<bool> {
    let text = format!("A task is waiting to reach {host}. Allow that for this repository?");
    let is_allowed = question::ask(&text, PATIENCE, is_moot)?;
    if is_allowed && let Err(error) = workspace.allow(&[Grant::Network(host)]) {
        tell(format!("It is allowed for this run only: {}", deepcode_report::text::line(error)));
    }
    Some(is_allowed)
}
