//! One time that a job fired, as it is stored and shown.

use std::collections::BTreeMap;
use std::path::PathBuf;

use deepcode_mailbox::RunId;
use deepcode_merge::Branch;
use deepcode_orchestrator::report::{Report, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::JobName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum FiringOutcome {
    #[default]
    Running,
    /// Its process died or was told to end. The next tick resumes it.
    #[strum(to_string = "cut off")]
    CutOff,
    Succeeded,
    /// `tasks_from` listed nothing.
    #[strum(to_string = "nothing to do")]
    NothingToDo,
    /// The only thing amiss is held work.
    Held,
    Incomplete,
    #[strum(to_string = "timed out")]
    TimedOut,
    /// It could not start, or could not go on.
    Failed,
    /// An earlier run was still at work.
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Firing {
    /// The first due time that it stands for; `None` for `schedule run`.
    pub due: Option<Timestamp>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub outcome: FiringOutcome,
    /// What went wrong, and the next step.
    pub problems: Vec<String>,
    pub run: Option<RunId>,
    /// The branch that holds its work, landed or else held.
    pub branch: Option<Branch>,
    pub tasks: BTreeMap<Status, usize>,
    pub cost_usd: Option<f64>,
    pub pull_request: Option<String>,
    pub report: Option<PathBuf>,
    /// How often it was cut off and resumed.
    pub resumed: u32,
}

/// A firing that this process has taken as far as it goes.
pub struct Fired {
    pub name: JobName,
    pub repository: Option<PathBuf>,
    pub firing: Firing,
    /// `None` if no run was started.
    pub run: Option<Report>,
}

impl Fired {
    /// The run's JSON, with the firing as `job`.
    pub fn document(&self) -> Value {
        let mut job = json!(self.firing);
        job["name"] = json!(self.name);
        job["repository"] = json!(self.repository);
        let run = self.run.as_ref().and_then(|report| serde_json::to_value(report).ok());
        let mut document = run.unwrap_or_else(|| json!({"version": 1, "run": null, "tasks": []}));
        document["job"] = job;
        document
    }
}
