//! Messages between the parent and tasks. Mail is events, so it is as durable and ordered as the log.

use std::sync::Arc;

use deepcode_config::plan::TaskName;
pub use deepcode_types::MailId;
use serde::{Deserialize, Serialize};

/// The most messages that may wait for one task, or from one task for the parent.
pub const MOST_WAITING: usize = 64;
/// The longest message, in bytes.
pub const LONGEST: usize = 64 << 10;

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Sender {
    /// Whoever drives the run from outside: a person, a script or a controlling agent.
    #[display("parent")]
    Parent,
    /// A warning of our own.
    #[display("deepcode")]
    Deepcode,
    Task(TaskName),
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
    pub fn wakes(&self) -> bool {
        self.mode != Mode::Inject
    }

    pub(crate) fn receipt(&self, to: &TaskName, delivery: Delivery) -> Receipt {
        let (from, to) = (self.from.to_string(), to.to_string());
        Receipt { id: self.id, from, to, mode: self.mode, delivery }
    }

    /// As the agent reads it.
    pub fn render(&self) -> String {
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

impl Receipt {
    pub(crate) fn to_parent(id: MailId, from: &TaskName, delivery: Delivery) -> Self {
        Self { id, from: from.to_string(), to: "parent".into(), mode: Mode::Steer, delivery }
    }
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
    pub fn receipt(&self, to: &TaskName) -> Receipt {
        self.mail.receipt(to, self.delivery.clone())
    }
}

/// A message from a task to the parent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ParentMail {
    pub id: MailId,
    pub from: TaskName,
    pub text: Arc<str>,
    /// In milliseconds since the Unix epoch.
    pub at: i64,
    /// It only informs, and waits for no answer.
    #[serde(skip)]
    pub informs: bool,
}

impl ParentMail {
    pub fn receipt(&self, read_up_to: Option<MailId>) -> Receipt {
        let delivery =
            if Some(self.id) <= read_up_to { Delivery::Delivered } else { Delivery::Queued };
        Receipt::to_parent(self.id, &self.from, delivery)
    }
}
