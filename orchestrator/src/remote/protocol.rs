//! What a coordinator and a worker say to each other over a job's link.
//!
//! A message is a list of these in JSON. A file, where one is mentioned, goes with the last.

use std::fs::File;

use deepcode_harness::{MemoryAnswer, MemoryCall};
use deepcode_merge::{Branch, Likeness, Oid, RefName};
use deepcode_remote::{Message, Outbox};
use deepcode_run::{Inbox, TaskEvent};
use deepcode_types::{Denial, Label, RunId};
use deepcode_worker::{Activity, Guard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::unexpected;
use crate::Result;
use crate::executor::{AttemptSpec, CheckSpec, Checked, Finish, Hooked};
use crate::ipc::{Answer, Call};

/// A worker takes only the jobs of its own version. Raise the last number with any change here, or
/// in a type that travels.
pub(super) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+3");

/// From the coordinator.
#[derive(Serialize, Deserialize)]
pub(super) enum Down {
    /// With the task's conversation.
    Start(Box<Start>),
    Inbox(Inbox),
    Stop,
    Kill,
    Reply(u32, Reply),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub run: RunId,
    /// What the repository's mirror is called.
    pub mirror: Label,
    pub edition: Edition,
    /// The objects that the job needs.
    pub wants: Vec<Oid>,
    pub work: Work,
}

/// Differs from an earlier one if a worker has to ask for the [`Project`] again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Edition {
    /// A `retry` or a `resume` gives a run a new one.
    pub coordinator: u64,
    /// Changes when the user edits a file that goes with the project.
    pub files: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    Attempt {
        spec: Box<AttemptSpec>,
        guards: Vec<Guard>,
        has_check_elsewhere: bool,
        has_hooks: bool,
    },
    Check(Box<CheckSpec>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// With its included files.
    Project(Box<Project>),
    /// With a pack, if one was asked for.
    Done,
    Answer(Answer),
    Checked(Checked),
    Memory(MemoryAnswer),
    /// With a pack of the hooks' edits. `None` ends the job.
    Hooked(Option<Box<Hooked>>),
}

/// What a run's jobs share.
#[derive(Serialize, Deserialize)]
pub(super) struct Project {
    pub likeness: Likeness,
    pub target: Branch,
    pub base: Oid,
    pub refs: Vec<(RefName, Oid)>,
}

/// From the worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    Hello(Label),
    Note(TaskEvent),
    Denied(Denial),
    Step {
        tool: String,
        summary: String,
    },
    Log(Activity),
    BeginCheck(String),
    EndCheck,
    /// With a pack of what the next messages name.
    Objects,
    /// With its files.
    Conversation,
    /// With the files that were kept out of the task's commit.
    Withheld,
    /// A commit of what the task has written so far.
    Checkpoint(Oid),
    Ask(u32, Question),
    Finished(Finish),
    Checked {
        tree: Oid,
        outcome: Checked,
    },
    /// The worker cannot go on with the job.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    Project,
    Fetch {
        wants: Vec<Oid>,
        haves: Vec<Oid>,
    },
    /// `refs` has the commit of each ref that the events name.
    Record {
        events: Vec<TaskEvent>,
        refs: Vec<(RefName, Oid)>,
    },
    Call(Call),
    Memory(MemoryCall),
    /// Has the commit hooks run on the saved work.
    Hooks,
    /// Has the run's check run where it belongs.
    Check {
        commit: Oid,
        about: String,
    },
    /// Work of a job that is over.
    Late(RefName, Oid),
}

pub(super) fn send<T: Serialize>(outbox: &Outbox, items: &[T], body: Option<File>) {
    match serde_json::to_vec(items) {
        Ok(head) => outbox.send(Message { head, body }),
        Err(error) => tracing::error!(%error, "cannot write a message for another machine"),
    }
}

/// Each item of `message`, with its file.
pub(super) fn read<T: DeserializeOwned>(message: Message) -> Result<Vec<(T, Option<File>)>> {
    let items: Vec<T> = serde_json::from_str(&String::from_utf8_lossy(&message.head))
        .map_err(|error| unexpected(format!("a message that cannot be read: {error}")))?;
    let mut items = Vec::from_iter(items.into_iter().map(|item| (item, None)));
    if let Some((_, body)) = items.last_mut() {
        *body = message.body;
    }
    Ok(items)
}
