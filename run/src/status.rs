//! A task's state and its cause, in the words that users see.

use deepcode_config::settings::AgentName;
use deepcode_text::list;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::approval;
use crate::event::{Ending, Hold, Millis};
use crate::rejection::Rejection;
use crate::state::{Brief, Phase, Progress, RunState, Task};

/// A task's state, in the words of the interface.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

impl RunState {
    /// `live` says whether the run has a coordinator, which may yet land what is accepted.
    pub fn status(&self, task: &Task, live: bool) -> Status {
        match &task.phase {
            Phase::Accepted(_) if task.landing.undoing && (!live || self.hold.is_some()) => {
                Status::Landed
            }
            Phase::Accepted(_) if !live || self.hold.is_some() => Status::Held,
            Phase::Accepted(_) | Phase::Offered => Status::Checking,
            Phase::Blocked
                if self.entrants(task).any(|entrant| entrant.phase == Phase::Running) =>
            {
                Status::Running
            }
            Phase::Blocked
                if task.speculation.is_active() && task.thread.progress >= Progress::Worked =>
            {
                Status::Checking
            }
            Phase::Blocked | Phase::Queued => Status::Queued,
            Phase::Running if task.thread.progress >= Progress::Worked => Status::Checking,
            Phase::Running => Status::Running,
            Phase::Skipped => Status::Skipped,
            Phase::Landed => Status::Landed,
            Phase::Undone => Status::Undone,
            Phase::Refused(Rejection::Conflict { .. } | Rejection::Markers { .. }) => {
                Status::Conflict
            }
            Phase::Refused(_) => Status::Rejected,
            Phase::Ended(Ending::Unchanged) => Status::Unchanged,
            Phase::Ended(Ending::Held { .. }) => Status::Held,
            Phase::Ended(Ending::Failed { .. }) => Status::Failed,
            Phase::Ended(Ending::Stopped { .. }) => Status::Stopped,
        }
    }

    /// Why a task is where it is, if that needs saying.
    pub fn reason(&self, task: &Task) -> Option<String> {
        let unmet = || {
            let needs = task.needs.iter().map(|&id| self.task(id));
            let statuses = needs.map(|need| (need, self.status(need, false)));
            statuses.filter(|&(need, status)| {
                !status.is_success() && !matches!(need.phase, Phase::Accepted(_))
            })
        };
        match &task.phase {
            Phase::Blocked if unmet().next().is_none() => None,
            Phase::Blocked => Some(format!("waits for {}", list(unmet().map(|(it, _)| it.name())))),
            Phase::Skipped => {
                let lost = unmet().filter(|(need, _)| !need.is_on_its_way());
                let lost = lost.map(|(need, status)| format!("{} ({status})", need.name()));
                Some(format!("needs {}", list(lost)))
            }
            Phase::Queued if task.spending.strikes > 0 => {
                let agent = task.agent.as_ref()?;
                let until = Timestamp::from_millisecond(*self.paused.get(agent)?).ok()?;
                let until = until.to_zoned_datetime(TimeZone::system());
                Some(format!("{agent} is rate limited until {}", until.strftime("%H:%M:%S")))
            }
            Phase::Queued | Phase::Running => match &task.thread.brief {
                Brief::Repair(fault) => Some(format!("repair: {fault}")),
                Brief::Fresh | Brief::Wake | Brief::Retry { .. } => None,
            },
            Phase::Offered => None,
            Phase::Accepted(_) if task.landing.undoing => {
                Some(format!("its undo is held: {}", self.why_held(task)?))
            }
            Phase::Accepted(_) | Phase::Ended(Ending::Held { .. }) => self.why_held(task),
            Phase::Landed | Phase::Undone => task.landing.remark.clone(),
            Phase::Refused(fault) => Some(fault.to_string()),
            Phase::Ended(_) if task.review.duplicate => {
                Some("held work makes the same changes".into())
            }
            Phase::Ended(ending) => ending.reason(),
        }
    }

    pub fn unpriced_tokens(&self) -> u64 {
        let all = self.tasks().iter().map(|task| task.spending.usage);
        let unpriced = all.filter(|usage| usage.cost_usd.is_none());
        unpriced.map(|usage| usage.input_tokens + usage.output_tokens).sum()
    }

    /// The run's clock at `now`, while it has a coordinator.
    pub fn clock_at(&self, now: Millis) -> Millis {
        self.clock + (now - self.changed_at).max(0)
    }

    fn why_held(&self, task: &Task) -> Option<String> {
        let target = self.spec.destination();
        Some(match task.own_hold().or(self.hold.as_ref())? {
            Hold::Red { .. } if self.red_base.is_some() => {
                "the check failed before this run, and still fails".into()
            }
            Hold::Red { failure } => format!("{failure} on this work merged with {target}"),
            Hold::Diverged { conflicts } if self.settings.branches.uncommitted => {
                format!("the run's work conflicts with your edits to {}", list(conflicts))
            }
            Hold::Diverged { conflicts } => {
                format!("it conflicts with what is now on {target}, in {}", list(conflicts))
            }
            Hold::Blocked { cause } if !approval::needs_approval(self, task) => cause.clone(),
            Hold::Blocked { .. } | Hold::Review => approval::reason(self, task),
        })
    }

    /// The run's clock when a task last changed phase.
    pub fn last_change(&self) -> Option<Millis> {
        self.tasks().iter().map(|task| task.timing.since).max()
    }

    /// What the run has to say about the set-up that it leaves out.
    pub fn left_out(&self) -> Option<String> {
        let agents = || self.tasks().iter().filter_map(|task| task.agent.as_ref());
        agents().next()?;
        self.spec.standing.note(agents().any(AgentName::is_native))
    }
}
