//! What goes into a turn, what is seen of it, and how it ends.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use deepcode_types::{Conversation, MailId, Usage};
use serde::{Deserialize, Serialize};

use super::{Inbox, schema};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    /// The prompt or, for [`CommandBackend`](super::CommandBackend), the shell command.
    pub input: String,
    pub model: Option<String>,
    /// The conversation to continue.
    pub conversation: Option<Conversation>,
    /// A durable folder, private to this thread and the same on each turn. It need not exist.
    pub state_dir: PathBuf,
    /// What is left of the budget in USD, for agents that can enforce it themselves.
    pub max_cost: Option<f64>,
    /// Added to the system prompt. It has to be the same on every turn of a thread.
    pub persona: Option<String>,
    /// The only tools that the agent may use, besides those of `servers`.
    pub tools: Option<Vec<String>>,
    /// The JSON Schema of the answer. The caller also puts it in the prompt, and validates.
    pub output_schema: Option<serde_json::Value>,
    pub servers: Vec<McpServer>,
    /// What is not reported as [`TurnEvent::Delivered`] by the end of the turn stays the caller's.
    #[serde(skip)]
    pub mail: Inbox,
}

/// An MCP server on stdio, which the agent starts inside the sandbox and may call without asking.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl Turn {
    /// Takes the JSON out of the answer to a turn that asked for JSON.
    pub(super) fn trim_answer(&self, end: TurnEnd) -> TurnEnd {
        match end {
            TurnEnd::Done { answer: Some(answer) } if self.output_schema.is_some() => {
                TurnEnd::Done { answer: Some(schema::json_in(&answer).unwrap_or(&answer).into()) }
            }
            end => end,
        }
    }
}

impl McpServer {
    /// The entry that both Claude Code and Codex have for a server in their settings.
    pub(super) fn to_json(&self) -> serde_json::Value {
        let env: BTreeMap<_, _> = self.env.iter().cloned().collect();
        let command = self.program.to_string_lossy();
        serde_json::json!({ "command": command, "args": self.args, "env": env })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TurnEvent {
    /// Sent once the conversation holds the prompt and can be continued. Keep the newest.
    Conversation(Conversation),
    /// What was spent since the last such event, as early as it is known.
    Usage(Usage),
    Activity(Activity),
    /// This message is now part of the conversation. Messages are delivered in order.
    Delivered(MailId),
    /// Any other sign of life.
    Alive,
}

/// One entry of a task's log. No text is longer than 64 KB.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Activity {
    Said {
        text: String,
    },
    ToolCall {
        tool: String,
        summary: String,
    },
    ToolResult {
        text: String,
        failed: bool,
    },
    /// A piece of a command's output or of a CLI's stderr, with its own line endings.
    Output {
        text: String,
    },
    /// A retry, a denial, a change of model.
    Notice {
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TurnEnd {
    /// The agent finished, or the command exited with 0 and this is the end of its output.
    Done {
        answer: Option<String>,
    },
    Failed {
        reason: String,
    },
    Stopped,
    /// The service is throttling or overloaded: worth continuing soon.
    RateLimited {
        retry_after: Option<Duration>,
        reason: String,
    },
    OutOfQuota {
        resets_after: Option<Duration>,
        reason: String,
    },
    /// The reason says how to log in.
    LoginFailed {
        reason: String,
    },
    /// The agent does not know the conversation that it was to continue. Nothing was done.
    ConversationLost,
}
