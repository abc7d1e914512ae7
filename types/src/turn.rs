//! What is recorded of an agent's turns.

use std::ops::AddAssign;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A message's number in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MailId(pub u64);

/// A point in one thread, from which a new conversation starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    pub state_dir: PathBuf,
    /// How many of its events count.
    pub events: usize,
    /// Only so many of the last turns are taken over.
    pub turns: Option<usize>,
}

/// With the thread's folder, all that another process needs to continue a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversation {
    id: String,
    /// Only for an ACP agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<AcpPosition>,
}

/// Where an ACP conversation was left, which its agent will not say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcpPosition {
    pub dir: String,
    /// The agent's running total, in billionths of a dollar.
    pub spent: u64,
}

impl Conversation {
    /// Wraps the name by which a backend knows a conversation.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), place: None }
    }

    pub fn id(&self) -> &str {
        &self.id
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Includes `cached_tokens`.
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// `None` when no cost was reported, which is not the same as free.
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// How far each figure is above the one in `floor`.
    pub fn above(self, floor: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(floor.input_tokens),
            cached_tokens: self.cached_tokens.saturating_sub(floor.cached_tokens),
            output_tokens: self.output_tokens.saturating_sub(floor.output_tokens),
            cost_usd: self.cost_usd.map(|cost| (cost - floor.cost_usd.unwrap_or(0.0)).max(0.0)),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        if let Some(cost) = more.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }
}
