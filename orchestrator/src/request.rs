//! What users ask of a run, and the events that come of it. A plain function of the state.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::event::{Amendment, Ending, Event, RunEvent, TaskEvent};
use crate::mail::{self, Delivery, MOST_WAITING, MailId, Mode, Receipt, Sender};
use crate::plan::{TaskName, TaskSpec};
use crate::report::Status;
use crate::review;
use crate::settings::AgentName;
use crate::state::{Phase, Progress, RunState, Task};

/// Stored while it waits for the run's parent.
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
        amendment: Amendment,
    },
    /// Take held work off the run branch. Its saved ref stays.
    Drop { tasks: Vec<TaskName> },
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
    /// Send mail to a task, or with no `to`, to the parent.
    Send { from: Sender, to: Option<TaskName>, mode: Mode, text: String },
    /// End a task's turn.
    Interrupt { task: TaskName },
    /// Stop a task, or the whole run.
    Stop { task: Option<TaskName> },
}

impl Request {
    /// Whether it could take held work off the run branch.
    pub(crate) fn may_unwind(&self) -> bool {
        match self {
            Self::Land { tasks, .. } => !tasks.is_empty(),
            _ => matches!(self, Self::Retry { .. } | Self::Undo { .. } | Self::Drop { .. }),
        }
    }

    /// Whether it can give the run no new work. A parent whose settings were changed for one command
    /// takes no other.
    pub(crate) fn adds_no_work(&self, state: &RunState) -> bool {
        match self {
            Self::Stop { .. } | Self::Interrupt { .. } => true,
            Self::Send { from: Sender::Parent, to: Some(to), .. } => {
                state.find(to).is_none_or(Task::is_on_its_way)
            }
            _ => matches!(self, Self::Send { .. }),
        }
    }

    /// Whether it changes what work has to pass before it lands.
    pub(crate) fn amends(&self) -> bool {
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
pub(crate) type Reply = Result<Option<Receipt>, Refusal>;

/// Why a request was turned down. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "refusal", rename_all = "snake_case")]
pub enum Refusal {
    #[error("this run has no task called `{task}`; it has {known}")]
    NoSuchTask { task: String, known: String },
    #[error("this run already has a task called `{task}`, which is {state}")]
    NameTaken { task: TaskName, state: Status },
    #[error("`{task}` cannot need `{need}`, which waits for it")]
    Cycle { task: TaskName, need: TaskName },
    #[error("`{task}` runs on {backend}, which takes no mail")]
    TakesNoMail { task: TaskName, backend: String },
    #[error("the mailbox of {owner} is full: {MOST_WAITING} messages are waiting")]
    MailboxFull { owner: String },
    #[error("the message is too long: it has {bytes} bytes, and the limit is 64 KB")]
    TooLong { bytes: usize },
    #[error("the message is empty")]
    EmptyMessage,
    #[error("a message cannot go to its own sender")]
    ToItself,
    #[error(
        "a task may send its siblings {most} messages, and this one has; write to the parent instead"
    )]
    TooTalkative { most: usize },
    #[error("only a running task can write to its run's parent")]
    Stranger,
    #[error("`{task}` is {state}, so there is nothing to {action}")]
    WrongState { task: TaskName, state: Status, action: String },
    #[error("`{task}` needs `{need}`, which is {state}")]
    NeedNotMet { task: TaskName, need: TaskName, state: Status },
    #[error("`{task}` is a command, so it takes no agent and no prompt")]
    NotAnAgent { task: TaskName },
    #[error("no task of this run has landed work to undo")]
    NothingLanded,
    #[error("the run is still going, so what its work has to pass cannot be changed")]
    StillRunning,
    #[error("run {run} is still going")]
    Busy { run: String },
    #[error("run {run} is still going, and may hold work that you have not seen")]
    NotAllSeen { run: String },
    #[error("the branch {branch} has commits of yours, which this would leave behind")]
    BranchEdited { branch: String },
    #[error("the branch {branch} is checked out, and this would have to rewrite it")]
    BranchCheckedOut { branch: String },
}

impl Refusal {
    pub(crate) fn no_such_task(state: &RunState, task: &str) -> Self {
        let mut known: Vec<_> = state.planned().map(Task::name).collect();
        known.sort_by_cached_key(|name| strsim::levenshtein(name.as_str(), task));
        Self::NoSuchTask { task: task.into(), known: crate::fault::list(known) }
    }

    pub(crate) fn need_not_met(
        state: &RunState,
        task: &Task,
        need: &Task,
        now: RequestContext,
    ) -> Self {
        let (task, state) = (task.name().clone(), state.status(need, now.busy));
        Self::NeedNotMet { task, need: need.name().clone(), state }
    }

    pub(crate) fn wrong_state(
        state: &RunState,
        task: &Task,
        now: RequestContext,
        action: &str,
    ) -> Self {
        Self::WrongState {
            task: task.name().clone(),
            state: state.status(task, now.busy),
            action: action.into(),
        }
    }
}

/// What the parent knows besides the log.
#[derive(Clone, Copy, Default)]
pub(crate) struct RequestContext {
    /// It was at work before the request came.
    pub busy: bool,
    /// The run branch has commits that are no task's.
    pub branch_edited: bool,
    pub branch_checked_out: bool,
    /// The last message to the parent that has been read.
    pub read_up_to: Option<MailId>,
}

impl RequestContext {
    /// Refuses to build the run branch afresh if that would leave the user's commits behind.
    pub fn may_rebuild(self, state: &RunState) -> Result<(), Refusal> {
        let branch = state.spec.branch.to_string();
        match (self.branch_edited, self.branch_checked_out) {
            (true, _) => Err(Refusal::BranchEdited { branch }),
            (false, true) => Err(Refusal::BranchCheckedOut { branch }),
            (false, false) => Ok(()),
        }
    }
}

/// The events that carry a request out. Stopping what is running is the parent's own business.
pub(crate) fn decide(
    state: &RunState,
    request: &Request,
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    let find = |task: &TaskName| {
        state.find(task).ok_or_else(|| Refusal::no_such_task(state, task.as_str()))
    };
    let wrong = |task: &Task, action: &str| Refusal::wrong_state(state, task, now, action);
    let unwind = || now.may_rebuild(state).map(|()| Event::from(RunEvent::Unwound));
    let mut events = Vec::new();
    let amendment = match request {
        Request::Resume { amendment } => {
            events.push(RunEvent::Resumed { finished_only: false }.into());
            amendment
        }
        Request::Land { tasks, amendment } => {
            let named = tasks.iter().map(find).collect::<Result<Vec<_>, _>>()?;
            events = review::land(state, &named, now)?;
            amendment
        }
        Request::Drop { tasks } => {
            let named = tasks.iter().map(find).collect::<Result<Vec<_>, _>>()?;
            return review::drop(state, &named, now);
        }
        Request::Retry { tasks, agent, extra, amendment } => {
            let mut chosen = tasks.iter().map(find).collect::<Result<Vec<_>, _>>()?;
            chosen.sort_by_key(|task| task.id);
            chosen.dedup_by_key(|task| task.id);
            for task in &chosen {
                if task.is_on_its_way()
                    || task.phase == Phase::Landed
                    || task.undoing
                    || task.racing_for.is_some()
                {
                    return Err(wrong(task, "retry"));
                } else if task.agent.is_none() && (agent.is_some() || extra.is_some()) {
                    return Err(Refusal::NotAnAgent { task: task.name().clone() });
                } else if let Some(need) = lost_need(state, task, &chosen) {
                    return Err(Refusal::need_not_met(state, task, need, now));
                }
            }
            let held = chosen.iter().any(|task| matches!(task.phase, Phase::Accepted(_)));
            events.extend(held.then(unwind).transpose()?);
            events.extend(chosen.iter().map(|task| {
                task.event(TaskEvent::Retried {
                    agent: agent.clone(),
                    extra: extra.clone(),
                    spec: None,
                })
            }));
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
            let unwinds = !state.accepted.is_empty() && (!now.busy || state.hold.is_some());
            events.extend(unwinds.then(unwind).transpose()?);
            chosen.retain(|task| unwinds || !task.undoing);
            chosen.sort_by_key(|task| std::cmp::Reverse(task.landed_order));
            events.extend(chosen.iter().map(|task| task.event(TaskEvent::UndoRequested)));
            amendment
        }
        Request::Spawn { tasks } => return spawn(state, tasks, now),
        Request::Send { from, to, mode, text } => {
            return mail::send(state, from, to.as_ref().map(find).transpose()?, (*mode, text), now);
        }
        Request::Interrupt { task } => {
            let task = find(task)?;
            let in_turn =
                |task: &&Task| task.phase == Phase::Running && task.progress < Progress::Worked;
            events.extend(
                state
                    .entrants(task)
                    .chain([task])
                    .filter(in_turn)
                    .map(|task| task.event(TaskEvent::Interrupted)),
            );
            return if events.is_empty() { Err(wrong(task, "interrupt")) } else { Ok(events) };
        }
        Request::Stop { task: None } => return Ok(events),
        Request::Stop { task: Some(task) } => {
            return match find(task)? {
                task if task.phase == Phase::Running => Ok(events),
                task if task.undoing => Err(wrong(task, "stop")),
                task if task.is_on_its_way() || task.is_resumable() => {
                    Ok(vec![task.stopped(STOPPED, false)])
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

pub(crate) const STOPPED: &str = "stopped with `deepcode stop`";

/// A need of `task`, however distant, that came to rest unaccepted and is not being retried.
pub(crate) fn lost_need<'a>(
    state: &'a RunState,
    task: &'a Task,
    retried: &[&Task],
) -> Option<&'a Task> {
    let (mut pending, mut seen) = (task.needs.clone(), HashSet::new());
    while let Some(id) = pending.pop() {
        let need = state.task(id);
        match need.phase {
            _ if !seen.insert(id) || retried.binary_search_by_key(&id, |task| task.id).is_ok() => {}
            Phase::Skipped => pending.extend(&need.needs),
            Phase::Ended(Ending::Unchanged) => {}
            Phase::Refused(_) | Phase::Ended(_) | Phase::Undone => return Some(need),
            _ => {}
        }
    }
    None
}

fn spawn(state: &RunState, specs: &[TaskSpec], now: RequestContext) -> Result<Vec<Event>, Refusal> {
    let batch: HashSet<_> = specs.iter().map(|spec| spec.name.folded()).collect();
    let (mut added, mut events) = (Vec::new(), Vec::new());
    for spec in specs {
        let mut needs = Vec::new();
        for need in
            spec.needs.iter().filter(|need| specs.len() == 1 || !batch.contains(&need.folded()))
        {
            needs
                .push(state.find(need).ok_or_else(|| Refusal::no_such_task(state, need.as_str()))?);
        }
        let names = spec.entrants().map(|(name, _)| name).chain([spec.name.clone()]);
        let Some(old) = names.filter_map(|name| state.find(&name)).last() else {
            added.push(spec.clone());
            continue;
        };
        let status = state.status(old, now.busy);
        // A race's entrants are tasks too, and keep their names.
        let has_race = !spec.race.is_empty() || old.is_racing() || old.racing_for.is_some();
        if !status.is_at_rest() || status == Status::Held || old.can_be_undone() || has_race {
            return Err(Refusal::NameTaken { task: old.name().clone(), state: status });
        } else if let Some(need) = needs.into_iter().find(|need| waits_for(state, need, old)) {
            return Err(Refusal::Cycle { task: old.name().clone(), need: need.name().clone() });
        }
        let cause = format!("{} was spawned again", old.name());
        events.extend(
            old.waiting_mail().map(|mail| {
                old.event(TaskEvent::Undeliverable { id: mail.id, cause: cause.clone() })
            }),
        );
        let spec = Some(Box::new(TaskSpec { name: old.name().clone(), ..spec.clone() }));
        events.push(old.event(TaskEvent::Retried { agent: None, extra: None, spec }));
    }
    events.extend((!added.is_empty()).then(|| RunEvent::TasksAdded { tasks: added }.into()));
    Ok(events)
}

fn waits_for(state: &RunState, task: &Task, other: &Task) -> bool {
    let (mut pending, mut seen) = (vec![task.id], HashSet::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(&state.task(id).needs);
        }
    }
    seen.contains(&other.id)
}

/// The receipt for the mail that `events` send, if they do.
pub(crate) fn receipt(events: &[Event]) -> Option<Receipt> {
    let (id, from, to, mode) = match events.first()? {
        Event::Task { task, event: TaskEvent::Mailed { mail } } => {
            (mail.id, mail.from.to_string(), task.to_string(), mail.mode)
        }
        Event::Run(RunEvent::ParentMailed { id, from, .. }) => {
            (*id, from.to_string(), "parent".into(), Mode::Steer)
        }
        _ => return None,
    };
    Some(Receipt { id, from, to, mode, delivery: Delivery::Queued })
}
