//! One time that a job fired, as it is stored and shown.

use std::collections::BTreeMap;
use std::path::PathBuf;

use deepcode_mailbox::RunId;
use deepcode_merge::Branch;
use deepcode_orchestrator::report::{Outcome, Report, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::JobName;

/// How the problems begin that a later `resume` or `deliver` can put right.
pub(super) const TIME_LIMIT: &str = "it reached its time limit";
const UNDELIVERED: &str = "it was not delivered";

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

impl From<Outcome> for FiringOutcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Succeeded,
            Outcome::Held => Self::Held,
            Outcome::Incomplete => Self::Incomplete,
        }
    }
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
    /// How many of its held tasks only wait for the user to approve them.
    pub ready_for_review: usize,
}

impl Firing {
    /// Takes its tasks, branch, cost and delivery from `report`.
    pub(super) fn take_from(&mut self, report: &Report) {
        self.tasks.clear();
        for task in &report.tasks {
            *self.tasks.entry(task.state).or_default() += 1;
        }
        self.ready_for_review = deepcode_report::summary::ready_for_review(report);
        let has_landed =
            [Status::Landed, Status::Undone].iter().any(|it| self.tasks.contains_key(it));
        self.branch = has_landed.then(|| report.target.clone()).or_else(|| report.branch.clone());
        self.cost_usd = report.usage.cost_usd;
        if let Some(delivery) = &report.delivery {
            self.pull_request.clone_from(&delivery.pull_request);
            self.problems.retain(|problem| !problem.starts_with(UNDELIVERED));
            self.problems.extend(delivery.error.iter().map(|error| {
                format!("{UNDELIVERED}: {error}\ntry again with `deepcode deliver {}`", report.run)
            }));
        }
    }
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
