//! A run as users and scripts see it.

use std::fmt;
use std::path::PathBuf;

use deepcode_mailbox::RunId;
use deepcode_merge::slot::SavedEdits;
use deepcode_merge::{Branch, Oid, RefName, RepoPath};
use deepcode_worker::Usage;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::event::{Ending, Hold, Millis};
use crate::fault::{CheckFailure, Rejection, list};
use crate::layout::Layout;
use crate::mail::Receipt;
use crate::plan::TaskName;
use crate::review;
use crate::settings::AgentName;
use crate::state::{Brief, Phase, Progress, RunState, Task};

/// A task's state, in the words of the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Landed,
    Unchanged,
    Running,
    Checking,
    Queued,
    Held,
    Conflict,
    Rejected,
    Failed,
    Stopped,
    Skipped,
    Undone,
}

impl Status {
    pub fn is_at_rest(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Checking)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Landed | Self::Unchanged)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    /// It has no parent, and tasks that `resume` would go on with.
    Stopped,
    Finished,
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How a set of tasks came out, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Success,
    /// The only thing amiss is held work.
    Held,
    Incomplete,
}

/// The document that `--json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub version: u32,
    pub run: RunId,
    pub state: RunStatus,
    pub target: Branch,
    pub base: Oid,
    /// The base with every accepted task on it.
    pub tip: Oid,
    /// The run branch, while it holds work that has not landed.
    pub branch: Option<Branch>,
    pub hold: Option<Hold>,
    pub check: Option<String>,
    pub setup: Option<String>,
    pub check_runs: u32,
    /// Failures of the check that did not come back on the same tree.
    pub flaky_checks: u32,
    /// How the check failed before any task's work was merged.
    pub red_base: Option<CheckFailure>,
    /// HEAD was detached, so the target is a branch made for this run.
    pub detached: bool,
    pub started: Timestamp,
    pub seconds: f64,
    pub usage: Usage,
    /// The tokens that `usage.cost_usd` leaves out, because their agent has no price.
    pub unpriced_tokens: u64,
    /// The limit that the run has reached: `max_cost` or `max_tokens`.
    pub spent: Option<&'static str>,
    /// The latest try at pushing its work.
    pub delivery: Option<crate::delivery::Delivery>,
    /// Why the repository's hooks, MCP servers and plugins are not run.
    pub left_out: Option<String>,
    /// Edits that it found in slots that no task was in.
    pub saved_edits: Vec<SavedEdits>,
    pub tasks: Vec<TaskReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TaskReport {
    pub name: TaskName,
    /// Only where one document covers several runs does this differ from the document's.
    #[serde(rename = "in_run")]
    pub run: RunId,
    pub state: Status,
    /// `None` for a command.
    pub agent: Option<AgentName>,
    /// The built-in agent's model, preset and tools.
    pub equipped: Option<crate::setup::Toolset>,
    pub attempts: u32,
    /// Its commit on the target, or on the run branch while it is held.
    pub commit: Option<Oid>,
    /// The saved commit that has not landed, and that an approval names.
    pub change: Option<Oid>,
    /// Whether that lands only once a person approves it.
    pub needs_approval: bool,
    /// Whether it landed in a tree that passed the run's check.
    pub checked: bool,
    pub saved: Option<RefName>,
    /// Refs to what it left in a stash or on another branch, or had written when the power was cut.
    pub also_saved: Vec<RefName>,
    /// The first of the `file_count` files that it changed.
    pub files: Vec<String>,
    pub file_count: usize,
    pub conflicts: Vec<String>,
    pub withheld: Vec<String>,
    /// The folder that the withheld files are in.
    pub withheld_in: Option<PathBuf>,
    pub reason: Option<String>,
    /// The check or hook that rejected it.
    pub failure: Option<CheckFailure>,
    /// Whether `resume` goes on with it.
    pub resumable: bool,
    /// Whether the commit that takes it back waits on the run branch.
    pub undo_held: bool,
    pub answer: Option<String>,
    /// Its answer as JSON, if it has an `output_schema`.
    pub output: Option<serde_json::Value>,
    /// What has become of each message to it.
    pub mail: Vec<Receipt>,
    /// The conflicts that it was warned of while it worked.
    pub overlaps: Vec<Overlap>,
    /// The entrants of its race, other than the winner.
    pub race: Vec<TaskReport>,
    pub seconds: Option<f64>,
    pub usage: Usage,
}

/// Files in which a running task's changes conflict with another's.
#[derive(Clone, Debug, Serialize)]
pub struct Overlap {
    /// `None` for work that has landed.
    pub with: Option<TaskName>,
    pub files: Vec<String>,
}

impl Report {
    pub fn outcome(&self) -> Outcome {
        if self.delivery.as_ref().is_some_and(|delivery| delivery.error.is_some()) {
            return Outcome::Incomplete;
        }
        self.tasks.iter().map(TaskReport::outcome).max().unwrap_or(Outcome::Success)
    }
}

impl TaskReport {
    pub fn outcome(&self) -> Outcome {
        match self.state {
            _ if !self.withheld.is_empty() => Outcome::Incomplete,
            Status::Held => Outcome::Held,
            Status::Landed if self.undo_held => Outcome::Held,
            state if state.is_success() => Outcome::Success,
            _ => Outcome::Incomplete,
        }
    }
}

impl RunState {
    /// `live` says whether the run has a parent, which may yet land what is accepted.
    pub fn status(&self, task: &Task, live: bool) -> Status {
        match &task.phase {
            Phase::Accepted(_) if task.undoing && (!live || self.hold.is_some()) => Status::Landed,
            Phase::Accepted(_) if !live || self.hold.is_some() => Status::Held,
            Phase::Accepted(_) | Phase::Offered => Status::Checking,
            Phase::Blocked
                if self.entrants(task).any(|entrant| entrant.phase == Phase::Running) =>
            {
                Status::Running
            }
            Phase::Blocked | Phase::Queued => Status::Queued,
            Phase::Running if task.progress >= Progress::Worked => Status::Checking,
            Phase::Running => Status::Running,
            Phase::Skipped => Status::Skipped,
            Phase::Landed => Status::Landed,
            Phase::Undone => Status::Undone,
            Phase::Refused(Rejection::Conflict { .. } | Rejection::Markers { .. }) => {
                Status::Conflict
            }
            Phase::Refused(_) => Status::Rejected,
            Phase::Ended(Ending::Unchanged) => Status::Unchanged,
            Phase::Ended(Ending::Failed { .. }) => Status::Failed,
            Phase::Ended(Ending::Stopped { .. }) => Status::Stopped,
        }
    }

    /// Why a task is where it is, if that needs saying.
    pub fn reason(&self, task: &Task) -> Option<String> {
        let unmet = || {
            let needs = task.needs.iter().map(|&id| self.task(id));
            needs.filter(|need| {
                !matches!(
                    self.status(need, false),
                    Status::Landed | Status::Unchanged | Status::Held
                )
            })
        };
        match &task.phase {
            Phase::Blocked if unmet().next().is_none() => None,
            Phase::Blocked => Some(format!("waits for {}", list(unmet().map(Task::name)))),
            Phase::Skipped => {
                let lost = unmet().filter(|need| !need.is_on_its_way());
                let lost =
                    lost.map(|need| format!("{} ({})", need.name(), self.status(need, false)));
                Some(format!("needs {}", list(lost)))
            }
            Phase::Queued if task.strikes > 0 => {
                let agent = task.agent.as_ref()?;
                let until = Timestamp::from_millisecond(*self.paused.get(agent)?).ok()?;
                Some(format!(
                    "{agent} is rate limited until {}",
                    until.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S")
                ))
            }
            Phase::Queued | Phase::Running => match &task.brief {
                Brief::Repair(fault) => Some(format!("repair: {fault}")),
                Brief::Fresh | Brief::Wake | Brief::Retry { .. } => None,
            },
            Phase::Offered => None,
            Phase::Accepted(_) if task.undoing => {
                Some(format!("its undo is held: {}", self.why_held(task)?))
            }
            Phase::Accepted(_) => self.why_held(task),
            Phase::Landed | Phase::Undone => task.remark.clone(),
            Phase::Refused(fault) => Some(fault.to_string()),
            Phase::Ended(Ending::Unchanged) => {
                task.duplicate.then(|| "held work makes the same changes".into())
            }
            Phase::Ended(Ending::Failed { reason } | Ending::Stopped { reason, .. }) => {
                Some(reason.clone())
            }
        }
    }

    pub fn unpriced_tokens(&self) -> u64 {
        let unpriced =
            self.tasks().iter().map(|task| task.usage).filter(|usage| usage.cost_usd.is_none());
        unpriced.map(|usage| usage.input_tokens + usage.output_tokens).sum()
    }

    fn clock_at(&self, now: Millis) -> Millis {
        self.clock + (now - self.changed_at).max(0)
    }

    fn why_held(&self, task: &Task) -> Option<String> {
        let target = &self.spec.target;
        Some(match self.hold.as_ref()? {
            Hold::Red { .. } if self.red_base.is_some() => {
                "the check failed before this run, and still fails".into()
            }
            Hold::Red { failure } => format!("{failure} on this work merged with {target}"),
            Hold::Diverged { conflicts } => {
                format!("it conflicts with what is now on {target}, in {}", list(conflicts))
            }
            Hold::Blocked { cause } if !review::needs_approval(self, task) => cause.clone(),
            Hold::Blocked { .. } | Hold::Review => review::reason(self, task),
        })
    }

    pub(crate) fn report(&self, live: bool, layout: &Layout, now: Millis) -> Report {
        let last_change = self.tasks().iter().map(|task| task.since).max();
        let clock = last_change.filter(|_| !live).unwrap_or_else(|| self.clock_at(now));
        Report {
            version: 1,
            run: self.id.clone(),
            state: match live {
                // A parent with nothing left to do is only on its way out.
                true if self.is_busy() || (self.hold.is_none() && !self.accepted.is_empty()) => {
                    RunStatus::Running
                }
                _ if self.tasks().iter().any(Task::is_resumable) => RunStatus::Stopped,
                _ => RunStatus::Finished,
            },
            target: self.spec.target.clone(),
            base: self.spec.base,
            tip: self.tip,
            branch: self.branch_at.map(|_| self.spec.branch.clone()),
            hold: self.hold.clone().filter(|_| !self.accepted.is_empty()),
            check: self.settings.check.clone(),
            setup: self.settings.setup.clone(),
            check_runs: self.checks,
            flaky_checks: self.flaky,
            red_base: self.red_base.clone(),
            detached: self.spec.detached,
            started: Timestamp::from_millisecond(self.started_at).unwrap_or_default(),
            seconds: seconds(clock),
            usage: self.usage,
            unpriced_tokens: self.unpriced_tokens(),
            left_out: self.left_out(),
            saved_edits: self.saved_edits.clone(),
            spent: crate::schedule::spent_limit(self),
            delivery: None,
            tasks: self.planned().map(|task| self.task_report(task, live, layout, now)).collect(),
        }
    }

    pub(crate) fn task_report(
        &self,
        task: &Task,
        live: bool,
        layout: &Layout,
        now: Millis,
    ) -> TaskReport {
        let names = |paths: &[RepoPath]| paths.iter().map(RepoPath::to_string).collect();
        let state = self.status(task, live);
        let conflicts = match (&task.phase, &self.hold) {
            (Phase::Refused(fault), _) => {
                fault.conflicts().iter().map(|c| c.path.to_string()).collect()
            }
            (Phase::Accepted(_), Some(Hold::Diverged { conflicts })) => names(conflicts),
            _ => Vec::new(),
        };
        let cut_short =
            || (state == Status::Held).then(|| "the run ended before it could land".into());
        let clock = if live { self.clock_at(now) } else { self.clock };
        let mut usage = task.usage;
        self.entrants(task).for_each(|entrant| usage += entrant.usage);
        let mut overlaps: Vec<Overlap> = Vec::new();
        for (with, file) in &task.overlaps {
            match overlaps.last_mut().filter(|overlap| overlap.with == *with) {
                Some(overlap) => overlap.files.push(file.to_string()),
                None => {
                    overlaps.push(Overlap { with: with.clone(), files: vec![file.to_string()] })
                }
            }
        }
        let losers = self.entrants(task).filter(|entrant| Some(entrant.id) != task.winner);
        let change = task.saved.as_ref().filter(|_| state != Status::Unchanged);
        TaskReport {
            name: task.name().clone(),
            run: self.id.clone(),
            state,
            agent: task.agent.clone().filter(|_| !task.is_racing()),
            equipped: task
                .equipped
                .clone()
                .filter(|_| crate::native::is_native(task.agent.as_ref())),
            attempts: task.attempts,
            commit: match task.phase {
                Phase::Accepted(commit) if !task.undoing => Some(commit),
                _ => task.commit(),
            },
            change: task.change(),
            needs_approval: state == Status::Held && review::needs_approval(self, task),
            checked: task.checked && !task.landed.is_empty(),
            saved: task.saved.as_ref().map(|saved| &saved.name).or(task.side.last()).cloned(),
            also_saved: task.side.clone(),
            files: change.map(|saved| names(&saved.files)).unwrap_or_default(),
            file_count: change.map_or(0, |saved| saved.file_count),
            conflicts,
            withheld: names(&task.withheld),
            withheld_in: (!task.withheld.is_empty()).then(|| layout.withheld(&self.id, task)),
            reason: self.reason(task).or_else(cut_short),
            failure: match &task.phase {
                Phase::Refused(Rejection::Check { failure, .. }) => Some(failure.clone()),
                _ => None,
            },
            resumable: task.is_resumable(),
            undo_held: task.undoing && state == Status::Landed,
            answer: task.answer.clone(),
            seconds: (task.attempts > 0).then(|| seconds(task.time_worked(clock))),
            usage,
            output: task.output.clone(),
            mail: task.mail.iter().map(|posted| posted.receipt(task)).collect(),
            overlaps,
            race: losers.map(|entrant| self.task_report(entrant, live, layout, now)).collect(),
        }
    }
}

fn seconds(time: Millis) -> f64 {
    time as f64 / 1000.0
}
