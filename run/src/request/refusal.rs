//! Why a request is turned down, and what is known when it is judged.

use std::collections::HashSet;

use deepcode_config::plan::TaskName;
use deepcode_text::{by_likeness, list};
use serde::{Deserialize, Serialize};

use crate::event::Ending;
use crate::mail::{MOST_WAITING, MailId};
use crate::state::{Phase, RunState, Task};
use crate::status::Status;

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
    #[error("`{task}` was not spawned by a controller, so only the user can land or drop it")]
    NotOwn { task: TaskName },
    #[error("`{task}` waits for the user's approval, so only they can land or drop it")]
    ForAPerson { task: TaskName },
    #[error("`{task}` only reads the checkout, so it has no work to take over")]
    OnlyReads { task: TaskName },
    #[error("`{task}` is part of a race that has no winner")]
    Racing { task: TaskName },
    #[error("no task of this run has landed work to undo")]
    NothingLanded,
    #[error("the run is still going, so what its work has to pass cannot be changed")]
    StillRunning,
    #[error("run {run} is still going")]
    Busy { run: String },
    #[error("run {run} is still going, and may hold work that you have not seen")]
    NotAllSeen { run: String },
    #[error("the work of `{task}` has changed since you read it")]
    Changed { task: TaskName },
    #[error("this would also land `{task}`, which you have not approved")]
    Unseen { task: TaskName },
    #[error("`{task}` no longer waits for an answer to that")]
    Answered { task: TaskName },
    #[error("the branch {branch} has commits of yours, which this would leave behind")]
    BranchEdited { branch: String },
    #[error("the branch {branch} is checked out, and this would have to rewrite it")]
    BranchCheckedOut { branch: String },
}

impl Refusal {
    /// Lists the tasks that `task` could have meant first.
    pub fn no_such_task(state: &RunState, task: &str) -> Self {
        let known = by_likeness(task, state.planned().map(|task| task.name().as_str()));
        Self::NoSuchTask { task: task.into(), known: list(known.iter().map(|(_, name)| name)) }
    }
}

/// What the coordinator knows besides the log.
#[derive(Clone, Copy, Default)]
pub struct RequestContext {
    /// It was at work before the request came.
    pub busy: bool,
    /// The run branch has commits that are no task's.
    pub branch_edited: bool,
    pub branch_checked_out: bool,
    /// The last message to the parent that has been read.
    pub read_up_to: Option<MailId>,
}

impl RequestContext {
    pub(super) fn need_not_met(self, state: &RunState, task: &Task, need: &Task) -> Refusal {
        let (task, state) = (task.name().clone(), state.status(need, self.busy));
        Refusal::NeedNotMet { task, need: need.name().clone(), state }
    }

    pub(super) fn wrong_state(self, state: &RunState, task: &Task, action: &str) -> Refusal {
        let state = state.status(task, self.busy);
        Refusal::WrongState { task: task.name().clone(), state, action: action.into() }
    }

    /// Refuses to build the run branch afresh if that would leave the user's commits behind.
    pub(super) fn may_rebuild(self, state: &RunState) -> Result<(), Refusal> {
        let branch = state.spec.branch.to_string();
        match (self.branch_edited, self.branch_checked_out) {
            (true, _) => Err(Refusal::BranchEdited { branch }),
            (false, true) => Err(Refusal::BranchCheckedOut { branch }),
            (false, false) => Ok(()),
        }
    }
}

pub(super) fn find<'a>(state: &'a RunState, task: &TaskName) -> Result<&'a Task, Refusal> {
    state.find(task).ok_or_else(|| Refusal::no_such_task(state, task.as_str()))
}

/// A need of `task`, however distant, that came to rest unaccepted and is not being retried.
pub(super) fn lost_need<'a>(
    state: &'a RunState,
    task: &Task,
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
