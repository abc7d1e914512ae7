//! Mail between the parent and tasks: what is accepted, and what it does to a task at rest.
//! Plain functions of the state. Mail is events, so it is as durable and as ordered as the log.

use std::fmt;
use std::sync::Arc;

pub use deepcode_worker::MailId;
use serde::{Deserialize, Serialize};

use crate::event::{Ending, Event, Millis, RunEvent, TaskEvent};
use crate::plan::TaskName;
use crate::request::{Refusal, RequestContext};
use crate::state::{Phase, RunState, Task};

/// The most messages that may wait for one task, or from one task for the parent.
pub const MOST_WAITING: usize = 64;
/// The longest message, in bytes.
pub const LONGEST: usize = 64 << 10;
/// Two agents that keep waking each other must come to an end.
const MOST_TO_SIBLINGS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Reaches the agent at its next step, and wakes it if it is at rest.
    #[default]
    Steer,
    /// Starts a turn after this one.
    Followup,
    /// Joins the next step that happens anyway.
    Inject,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    /// Whoever drives the run from outside: a person, a script or a controlling agent.
    Parent,
    /// A warning of our own.
    Deepcode,
    Task(TaskName),
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parent => f.write_str("parent"),
            Self::Deepcode => f.write_str("deepcode"),
            Self::Task(name) => name.fmt(f),
        }
    }
}

/// A message to a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mail {
    pub id: MailId,
    pub from: Sender,
    pub mode: Mode,
    pub text: Arc<str>,
}

impl Mail {
    pub(crate) fn wakes(&self) -> bool {
        self.mode != Mode::Inject
    }

    /// As the agent reads it.
    pub(crate) fn render(&self) -> String {
        match &self.from {
            Sender::Parent => format!("A message from whoever gave you this task:\n{}", self.text),
            Sender::Deepcode => self.text.to_string(),
            Sender::Task(name) => format!(
                "A message from the agent on the task \"{name}\", beside yours:\n{}",
                self.text
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Delivery {
    Queued,
    Delivered,
    Undeliverable { cause: String },
}

/// What has become of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: MailId,
    pub from: String,
    pub to: String,
    pub mode: Mode,
    #[serde(flatten)]
    pub delivery: Delivery,
}

/// A message in a task's mailbox.
#[derive(Clone, Debug)]
pub struct MailEntry {
    pub mail: Mail,
    pub delivery: Delivery,
    /// A message wakes its task once. If even that does not deliver it, nothing will.
    pub(crate) has_woken: bool,
}

impl MailEntry {
    pub(crate) fn receipt(&self, to: &Task) -> Receipt {
        let Mail { id, from, mode, .. } = &self.mail;
        Receipt {
            id: *id,
            from: from.to_string(),
            to: to.name().to_string(),
            mode: *mode,
            delivery: self.delivery.clone(),
        }
    }
}

/// A message from a task to the parent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ParentMail {
    pub id: MailId,
    pub from: TaskName,
    pub text: Arc<str>,
    pub at: Millis,
}

impl ParentMail {
    pub(crate) fn receipt(&self, read_up_to: Option<MailId>) -> Receipt {
        let delivery =
            if Some(self.id) <= read_up_to { Delivery::Delivered } else { Delivery::Queued };
        Receipt {
            id: self.id,
            from: self.from.to_string(),
            to: "parent".into(),
            mode: Mode::Steer,
            delivery,
        }
    }
}

impl Task {
    pub(crate) fn waiting_mail(&self) -> impl Iterator<Item = &Mail> {
        self.mail.iter().filter(|entry| entry.delivery == Delivery::Queued).map(|entry| &entry.mail)
    }

    /// Whether mail is about to send it back to work.
    pub(crate) fn will_wake(&self) -> bool {
        let may = match &self.phase {
            Phase::Ended(Ending::Stopped { .. }) => self.interrupted,
            Phase::Skipped => false,
            _ => self.racing_for.is_none() && !self.undoing && !self.is_on_its_way(),
        };
        may && self.mail.iter().any(|entry| {
            entry.delivery == Delivery::Queued && entry.mail.wakes() && !entry.has_woken
        })
    }
}

/// The events that send `text` to a task, or with no `to`, to the parent.
pub(crate) fn send(
    state: &RunState,
    from: &Sender,
    to: Option<&Task>,
    (mode, text): (Mode, &str),
    now: RequestContext,
) -> Result<Vec<Event>, Refusal> {
    if text.len() > LONGEST {
        return Err(Refusal::TooLong { bytes: text.len() });
    } else if text.trim().is_empty() {
        return Err(Refusal::EmptyMessage);
    }
    let task = match (from, to) {
        // Counted for each sender, so that one talkative task cannot silence the rest.
        (Sender::Task(from), None)
            if state
                .notes_after(now.read_up_to)
                .iter()
                .filter(|note| note.from == *from)
                .count()
                < MOST_WAITING =>
        {
            let note = RunEvent::ParentMailed {
                id: state.next_mail(0),
                from: from.clone(),
                text: text.into(),
            };
            return Ok(vec![note.into()]);
        }
        (Sender::Task(_), None) => return Err(Refusal::MailboxFull { owner: "the parent".into() }),
        (_, None) => return Err(Refusal::ToItself),
        (Sender::Task(from), Some(to)) if from == to.name() => return Err(Refusal::ToItself),
        (Sender::Task(from), _)
            if state.find(from).is_some_and(|from| from.mail_sent >= MOST_TO_SIBLINGS) =>
        {
            return Err(Refusal::TooTalkative { most: MOST_TO_SIBLINGS });
        }
        (_, Some(task)) => task,
    };
    let mut readers: Vec<_> = state
        .entrants(task)
        .filter(|entrant| task.is_racing() && entrant.is_on_its_way())
        .collect();
    if readers.is_empty() {
        readers.push(task);
    }
    let mut events = Vec::new();
    for reader in readers {
        let is_stopped = matches!(reader.phase, Phase::Ended(Ending::Stopped { .. }));
        let is_closed = reader.phase == Phase::Skipped
            || reader.undoing
            || ((reader.racing_for.is_some() || reader.is_racing()) && !reader.is_on_its_way())
            // What the user stopped or took back, only the user starts again.
            || (*from != Sender::Parent && mode != Mode::Inject && (is_stopped || reader.phase == Phase::Undone));
        if !crate::agents::takes_mail(reader.agent.as_ref(), &state.settings) {
            let backend = reader.agent.as_ref().map_or("a command".into(), ToString::to_string);
            return Err(Refusal::TakesNoMail { task: reader.name().clone(), backend });
        } else if is_closed {
            return Err(Refusal::wrong_state(state, reader, now, "send to"));
        } else if reader.waiting_mail().filter(|mail| mail.from != Sender::Deepcode).count()
            >= MOST_WAITING
        {
            return Err(Refusal::MailboxFull { owner: reader.name().to_string() });
        }
        let mail =
            Mail { id: state.next_mail(events.len()), from: from.clone(), mode, text: text.into() };
        // Under settings that were changed for one command, that is left to the next parent.
        let wakes = mail.wakes()
            && !state.is_amended()
            && !reader.is_on_its_way()
            && !matches!(reader.phase, Phase::Accepted(_));
        events.push(reader.event(TaskEvent::Mailed { mail }));
        events.extend(wakes.then(|| reader.event(TaskEvent::Woken)));
    }
    Ok(events)
}

/// Wakes the tasks that came to rest with mail waiting, and gives up on mail that cannot arrive.
///
/// Waking a held task rebuilds the run branch without it, which only `may_unwind` allows.
pub(crate) fn settle(state: &RunState, may_unwind: bool) -> Vec<Event> {
    let mut events = Vec::new();
    for task in state.with_mail().filter(|task| !task.is_on_its_way() && !task.is_resumable()) {
        if matches!(task.phase, Phase::Accepted(_)) {
            if may_unwind && state.hold.is_some() && task.will_wake() {
                let resume = RunEvent::Resumed { finished_only: true };
                return vec![RunEvent::Unwound.into(), task.event(TaskEvent::Woken), resume.into()];
            }
        } else if task.will_wake() {
            events.push(task.event(TaskEvent::Woken));
        } else {
            let why = state.reason(task).map(|reason| format!(": {reason}")).unwrap_or_default();
            let cause = format!("{} is {}{why}", task.name(), state.status(task, true));
            let lost =
                task.waiting_mail().filter(|mail| mail.wakes() || mail.from == Sender::Deepcode);
            events.extend(lost.map(|mail| {
                task.event(TaskEvent::Undeliverable { id: mail.id, cause: cause.clone() })
            }));
        }
    }
    events
}

/// Gives up on waking held tasks, once the user has made the run branch their own.
pub(crate) fn refuse_held(state: &RunState) -> Vec<Event> {
    let cause = Refusal::BranchEdited { branch: state.spec.branch.to_string() }.to_string();
    let lost =
        state.accepted().flat_map(|(task, _)| task.waiting_mail().map(move |mail| (task, mail)));
    let lost = lost.filter(|(_, mail)| mail.wakes());
    lost.map(|(task, mail)| {
        task.event(TaskEvent::Undeliverable { id: mail.id, cause: cause.clone() })
    })
    .collect()
}
