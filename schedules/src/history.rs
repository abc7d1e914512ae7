//! Bringing a stored firing up to date with its run, which the user may since have landed, dropped,
//! undone, retried or delivered.

use std::fs;
use std::path::Path;

use deepcode_mailbox::JobStore;
use deepcode_orchestrator::report::{RunStatus, Status};
use deepcode_orchestrator::{RunView, Workspace};
use jiff::Timestamp;

use super::firing::{Firing, FiringOutcome, TIME_LIMIT};
use super::job::Job;
use super::{JobName, Schedules};
use crate::error::Result;

impl Schedules {
    /// Updates `firings` of the job `name`. One whose run cannot be read stays as it was stored.
    pub(super) fn update<'a>(
        &self,
        store: &JobStore,
        name: &JobName,
        firings: impl IntoIterator<Item = &'a mut Firing>,
    ) {
        let Ok(job) = store.job::<Job>(&name.0) else { return };
        let Ok(workspace) = job.open(&self.program) else { return };
        for firing in firings {
            if let Err(error) = update(&workspace, firing) {
                tracing::info!(%name, %error, "cannot read the run of a job");
            }
        }
    }
}

fn update(workspace: &Workspace, firing: &mut Firing) -> Result<()> {
    let (Some(run), Some(_)) = (&firing.run, firing.ended) else { return Ok(()) };
    let view = workspace.view(run)?;
    let (mut report, state) = (view.report()?, view.state());
    // To merge a job's branch and delete it takes nothing back.
    if workspace.repo().tip(&report.target)?.is_none() {
        for task in report.tasks.iter_mut().filter(|task| task.state == Status::Undone) {
            task.state = state.find(&task.name).map_or(task.state, |it| state.status(it, false));
        }
    }
    let stored = firing.clone();
    firing.take_from(&report);
    let is_cut_short = matches!(stored.outcome, FiringOutcome::TimedOut | FiringOutcome::Failed);
    if is_cut_short && (report.state == RunStatus::Stopped || firing.tasks == stored.tasks) {
        return Ok(());
    }
    firing.problems.retain(|problem| !problem.starts_with(TIME_LIMIT));
    firing.outcome = match report.state {
        RunStatus::Running => FiringOutcome::Running,
        _ => report.outcome().into(),
    };
    match &firing.report {
        Some(file) if report.state != RunStatus::Running => rewrite(&view, file),
        _ => Ok(()),
    }
}

/// Writes the HTML report again, if the run has changed since.
fn rewrite(view: &RunView, file: &Path) -> Result<()> {
    let written = fs::metadata(file).and_then(|file| file.modified()).ok();
    let written = written.and_then(|time| Timestamp::try_from(time).ok());
    if written.is_some_and(|time| time.as_millisecond() < view.state().changed_at) {
        let page = deepcode_report::html(view)?;
        fs::write(file, page).map_err(deepcode_orchestrator::Error::io("write", file))?;
    }
    Ok(())
}
