//! The events in a thread's log, and the conversation items that they produce.

use deepcode_worker::{MailId, TurnEnd, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Image;
use crate::{Approval, Call, Frame, Reply, Thought, ToolSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// A turn's first event. `label` is the caller's, for finding the files that go with it.
    TurnStarted {
        label: Option<String>,
    },
    /// A conversation starts, with what it takes over from another. Earlier ones no longer count.
    Began {
        inherited: Vec<Item>,
    },
    /// The model, the system prompt or the tools have changed.
    Framed {
        frame: Frame,
    },
    Told {
        source: Source,
        text: String,
    },
    /// A request is sent, which all the events so far determine. Retries send the same one.
    Requested {
        purpose: Purpose,
    },
    Replied {
        reply: Reply,
    },
    Resulted {
        result: ToolResult,
    },
    /// The results among the first `upto` items are cleared.
    Pruned {
        upto: usize,
    },
    /// The first `upto` items, but for those `kept`, are replaced by `text`.
    Summarised {
        upto: usize,
        kept: Vec<usize>,
        text: String,
        usage: Usage,
    },
    /// Reasoning so far is no longer passed back.
    ReasoningDropped,

    // The model sees none of the rest.
    /// An observer changed a call's arguments.
    Rewritten {
        id: String,
        arguments: Value,
    },
    Asked {
        id: String,
        approval: Approval,
    },
    /// A tool called another. The result follows as [`Self::InnerResulted`].
    InnerCalled {
        outer: String,
        call: Call,
    },
    InnerResulted {
        result: ToolResult,
    },
    /// The goal's check was run.
    Checked {
        passed: bool,
    },
    Decided {
        status: GoalStatus,
        reason: String,
    },
    TurnEnded {
        end: TurnEnd,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Step,
    /// A summary of the first `upto` items, shown in at most `room` bytes.
    Summary {
        upto: usize,
        room: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalStatus {
    Complete,
    Blocked,
}

/// Why the model is told something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A turn's input.
    Prompt,
    Mail(MailId),
    /// A standing fact under this key, which is told again only when it changes.
    Context(String),
    Reminder,
    Observer,
    Summary,
}

/// One entry of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "item", rename_all = "snake_case")]
pub enum Item {
    Told(Told),
    Reply(Reply),
    Result(ToolResult),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Told {
    pub source: Source,
    pub text: String,
    /// Whether it starts a message. It may join the one before only if that has never been sent.
    pub opens: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The call's.
    pub id: String,
    pub text: String,
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

/// About what a provider counts for an image, in bytes of text.
pub(super) const IMAGE: usize = 6000;

/// What a message's role and punctuation take, in bytes.
const ENVELOPE: usize = 24;

impl Item {
    pub(crate) fn is_prompt(&self) -> bool {
        matches!(self, Self::Told(told) if told.source == Source::Prompt)
    }

    /// About how many bytes of the window it takes.
    pub(crate) fn size(&self) -> usize {
        let content = match self {
            Self::Told(told) => told.text.len(),
            Self::Reply(reply) => reply.size(),
            Self::Result(result) => result.text.len() + IMAGE * result.images.len(),
        };
        ENVELOPE + content
    }
}

impl Reply {
    pub(crate) fn size(&self) -> usize {
        let calls =
            self.calls.iter().map(|call| ENVELOPE + call.tool.len() + json_size(&call.arguments));
        let thoughts = self.thoughts.iter().map(|thought| match thought {
            Thought::Plain { text } | Thought::Signed { text, .. } => text.len(),
            Thought::Encrypted { content } => content.len() / 2,
            Thought::Opaque { block } | Thought::OfCall { content: block, .. } => {
                json_size(block) / 2
            }
        });
        self.text.len() + calls.chain(thoughts).sum::<usize>()
    }
}

impl Frame {
    pub(crate) fn size(&self) -> usize {
        let size =
            |tool: &ToolSpec| ENVELOPE + tool.description.len() + json_size(&tool.parameters);
        self.system.len() + self.tools.iter().map(size).sum::<usize>()
    }
}

fn json_size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(values) => values.iter().map(json_size).sum::<usize>() + 2,
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| key.len() + 4 + json_size(value)).sum()
        }
        _ => 4,
    }
}
