//! The newest run, together with every other that is at work.

use serde::Serialize;

use super::Workspace;
use crate::view::report::{Report, RunStatus};
use crate::{Result, RunId};

/// What `status` shows when no run is named.
#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// The run that was started last.
    #[serde(flatten)]
    pub newest: Report,
    /// The others that are at work, newest first.
    pub also_running: Vec<Report>,
    /// The runs that a bare `wait` takes as one with the newest.
    #[serde(skip)]
    current: Vec<RunId>,
}

impl Overview {
    /// As one document for a script, which also has the tasks of the runs that spawns share.
    pub fn joined(mut self) -> Self {
        for other in self.also_running.iter().filter(|other| self.current.contains(&other.run)) {
            self.newest.state = RunStatus::Running;
            self.newest.tasks.extend(other.tasks.iter().cloned());
        }
        self
    }
}

impl Workspace {
    /// Reads the newest run, and every other that is at work.
    pub fn overview(&self) -> Result<Overview> {
        let newest = self.view(&self.find_run(None)?)?.report()?;
        let also_running = self.running_beside(&newest.run)?;
        let current = if also_running.is_empty() { Vec::new() } else { self.current_runs()? };
        Ok(Overview { newest, also_running, current })
    }

    /// The runs other than `run` that are at work, newest first.
    pub fn running_beside(&self, run: &RunId) -> Result<Vec<Report>> {
        let others = self.live_runs()?.into_iter().filter(|other| other != run);
        let mut reports =
            others.map(|run| self.view(&run)?.report()).collect::<Result<Vec<_>>>()?;
        reports.retain(|report| report.state == RunStatus::Running);
        Ok(reports)
    }

    /// The runs that have a coordinator now, newest first.
    pub fn live_runs(&self) -> Result<Vec<RunId>> {
        Ok(self.store()?.leased_runs()?)
    }
}
