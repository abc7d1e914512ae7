//! What users ask of a run, and the events that come of it. A plain function of the state.

mod by_hand;
mod mail;
mod refusal;
mod review;
mod revise;
mod spawn;

use deepcode_config::plan::{TaskName, TaskSpec};
use deepcode_config::settings::AgentName;
use deepcode_merge::Oid;
use serde::{Deserialize, Serialize};

pub use self::by_hand::{HandIn, may_open, standing};
pub use self::mail::{refuse_mail_to_held, settle_mail};
use self::refusal::lost_need;
pub use self::refusal::{Refusal, RequestContext};
pub use self::revise::{Revision, Unrevisable, may_revise};
use self::spawn::spawn;
use crate::event::{Amendment, Event, RunEvent, StopReason, TaskEvent};
use crate::mail::{Delivery, Mode, Receipt, Sender};
use crate::state::{Phase, RunState, Task};

/// Stored while it waits for the run's coordinator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// Go on with every task that was stopped on its way.
    Resume { amendment: Amendment },
    /// Approve and land the finished work of these tasks and of those that they need; with no tasks,
    /// all that there is.
    Land {
        #[serde(default)]
        tasks: Vec<TaskName>,
        /// The saved commits that the user has read. With these, no other work is approved.
        #[serde(default)]
        seen: Option<Vec<Oid>>,
        amendment: Amendment,
    },
    /// Take held work off the run branch. Its saved ref stays.
    Drop { tasks: Vec<TaskName> },
    /// A controller lands or drops a held task of its own. It approves nothing.
    Decide { task: TaskName, decision: Decision },
    Retry {
        tasks: Vec<TaskName>,
        agent: Option<AgentName>,
        extra: Option<String>,
        amendment: Amendment,
    },
    /// Take back a task's landed work, or that of every task.
    Undo { task: Option<TaskName>, amendment: Amendment },
    /// Add tasks, or start afresh those of the same names that did not land.
    Spawn { tasks: Vec<TaskSpec> },
    /// Take in what a person has written for a task.
    HandIn(Box<HandIn>),
    /// Send tasks back to work, with the feedback on their pull requests.
    Revise { revisions: Vec<Revision> },
    /// Send mail to a task, or with no `to`, to the parent.
    Send { from: Sender, to: Option<TaskName>, mode: Mode, text: String },
    /// End a task's turn.
    Interrupt { task: TaskName },
    /// Stop a task, or the whole run.
    Stop { task: Option<TaskName> },
}

/// What a controller does with held work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Land,
    Drop,
}

impl Request {
    /// Whether it could take held work off the run branch.
    pub fn may_unwind(&self) -> bool {
        match self {
            Self::Land { tasks, .. } => !tasks.is_empty(),
            Self::Decide { .. } | Self::HandIn(_) => true,
            _ => matches!(self, Self::Retry { .. } | Self::Undo { .. } | Self::Drop { .. }),
        }
    }

    /// Whether it can give the run no new work. A coordinator whose settings were changed for one command
    /// takes no other.
    pub fn adds_no_work(&self, state: &RunState) -> bool {
        match self {
            Self::Stop { .. } | Self::Interrupt { .. } => true,
            Self::Send { from: Sender::Parent, to: Some(to), .. } => {
                state.find(to).is_none_or(Task::is_on_its_way)
            }
            _ => matches!(self, Self::Send { .. }),
        }
    }

    /// Whether it is mail that may send a task at rest back to work.
    pub fn may_wake(&self, state: &RunState) -> bool {
        matches!(self, Self::Send { .. }) && !self.adds_no_work(state)
    }

    /// Whether it changes what work has to pass before it lands.
    pub fn amends(&self) -> bool {
        match self {
            Self::Resume { amendment }
            | Self::Land { amendment, .. }
            | Self::Retry { amendment, .. }
            | Self::Undo { amendment, .. } => amendment.changes_commands(),
            _ => false,
        }
    }
}

/// For mail, its receipt.
pub type Reply = Result<Option<Receipt>, Refusal>;

/// The events that carry a request out. Stopping what is running is the coordinator's own business.
pub fn decide(
    state: &RunState,
    request: &Request,
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    let find = |task: &TaskName| refusal::find(state, task);
    let find_all = |tasks: &[TaskName]| tasks.iter().map(find).collect::<Result<Vec<_>, _>>();
    let wrong = |task: &Task, action: &str| now.wrong_state(state, task, action);
    let unwind = || now.may_rebuild(state).map(|()| Event::from(RunEvent::Unwound));
    let mut events = Vec::new();
    let amendment = match request {
        Request::Resume { amendment } => {
            events.push(RunEvent::Resumed { finished_only: false }.into());
            amendment
        }
        Request::Land { tasks, seen, amendment } => {
            let named = find_all(tasks)?;
            events = review::land(state, &named, now)?;
            if let Some(seen) = seen {
                review::refuse_unseen(state, &named, seen, &events)?;
            }
            amendment
        }
        Request::Drop { tasks } => return review::drop(state, &find_all(tasks)?, now),
        Request::Decide { task, decision } => {
            return review::decide_for_controller(state, find(task)?, *decision, now);
        }
        Request::Retry { tasks, agent, extra, amendment } => {
            let mut chosen = find_all(tasks)?;
            chosen.sort_by_cached_key(|task| task.id);
            chosen.dedup_by_key(|task| task.id);
            for task in &chosen {
                if task.is_on_its_way()
                    || task.phase == Phase::Landed
                    || task.landing.undoing
                    || task.race.racing_for.is_some()
                {
                    return Err(wrong(task, "retry"));
                } else if task.agent.is_none() && (agent.is_some() || extra.is_some()) {
                    return Err(Refusal::NotAnAgent { task: task.name().clone() });
                } else if let Some(need) = lost_need(state, task, &chosen) {
                    return Err(now.need_not_met(state, task, need));
                }
            }
            let held = chosen.iter().any(|task| matches!(task.phase, Phase::Accepted(_)));
            events.extend(held.then(unwind).transpose()?);
            let retry =
                TaskEvent::Retried { agent: agent.clone(), extra: extra.clone(), spec: None };
            events.extend(chosen.iter().map(|task| task.event(retry.clone())));
            events.extend(held.then_some(RunEvent::Resumed { finished_only: true }.into()));
            amendment
        }
        Request::Undo { task, amendment } => {
            let is_landed = |task: &&Task| task.can_be_undone();
            let mut chosen: Vec<_> = match task.as_ref().map(find).transpose()? {
                Some(task) if !is_landed(&task) => return Err(wrong(task, "undo")),
                Some(task) => vec![task],
                None => state.tasks().iter().filter(is_landed).collect(),
            };
            if chosen.is_empty() {
                return Err(Refusal::NothingLanded);
            }
            // Held work must not land on the back of an undo.
            let unwinds = state.holds_work() && (!now.busy || state.hold.is_some());
            events.extend(unwinds.then(unwind).transpose()?);
            chosen.retain(|task| unwinds || !task.landing.undoing);
            chosen.sort_by_cached_key(|task| std::cmp::Reverse(task.landing.order));
            events.extend(chosen.iter().map(|task| task.event(TaskEvent::UndoRequested)));
            amendment
        }
        Request::HandIn(hand_in) => return by_hand::hand_in(state, hand_in, now),
        Request::Revise { revisions } => return Ok(revise::revise(state, revisions)),
        Request::Spawn { tasks } => return spawn(state, tasks, now),
        Request::Send { from, to, mode, text } => {
            return mail::send(state, from, to.as_ref().map(find).transpose()?, (*mode, text), now);
        }
        Request::Interrupt { task } => {
            let task = find(task)?;
            let in_turn = state.entrants(task).chain([task]).filter(|task| task.is_in_turn());
            events.extend(in_turn.map(|task| task.event(TaskEvent::Interrupted)));
            return if events.is_empty() { Err(wrong(task, "interrupt")) } else { Ok(events) };
        }
        Request::Stop { task: None } => return Ok(events),
        Request::Stop { task: Some(task) } => {
            return match find(task)? {
                task if task.phase == Phase::Running => Ok(events),
                task if task.landing.undoing => Err(wrong(task, "stop")),
                task if task.is_on_its_way() || task.is_resumable() => {
                    Ok(vec![task.stopped(StopReason::ByUser, false)])
                }
                task => Err(wrong(task, "stop")),
            };
        }
    };
    if request.amends() && now.busy {
        return Err(Refusal::StillRunning);
    } else if !amendment.is_empty() {
        events.insert(0, RunEvent::Amended { amendment: amendment.clone() }.into());
    }
    Ok(events)
}

/// The receipt for the mail that `events` send, if they do.
pub fn receipt(events: &[Event]) -> Option<Receipt> {
    match events.first()? {
        Event::Task { task, event: TaskEvent::Mailed { mail } } => {
            Some(mail.receipt(task, Delivery::Queued))
        }
        Event::Run(RunEvent::ParentMailed { id, from, .. }) => {
            Some(Receipt::to_parent(*id, from, Delivery::Queued))
        }
        _ => None,
    }
}
