//! Agents' names and prices.

use std::str::FromStr;

use deepcode_types::Usage;
use derive_more::Display;
use serde::{Deserialize, Serialize};

/// The name of the built-in agent.
pub const NATIVE: &str = "native";
/// The agents that need no entry in the user's config. The last two speak ACP.
pub const USUAL_AGENTS: [&str; 5] = ["claude", "codex", NATIVE, "gemini", "opencode"];

/// A well-formed agent name. Whether such an agent exists is judged elsewhere.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentName(String);

/// The text is not one word of at most 64 bytes that starts with a letter or digit.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an agent's name, which is one word such as `claude` or `codex`")]
pub struct AgentNameError(String);

impl AgentName {
    /// The built-in agent.
    pub fn native() -> Self {
        Self(NATIVE.into())
    }

    /// Whether this is the built-in agent.
    pub fn is_native(&self) -> bool {
        self.0 == NATIVE
    }

    /// As it was written; case matters.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for AgentName {
    type Error = AgentNameError;

    fn try_from(name: String) -> Result<Self, AgentNameError> {
        let valid = name.len() <= 64
            && name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
        if valid { Ok(Self(name)) } else { Err(AgentNameError(name)) }
    }
}

impl FromStr for AgentName {
    type Err = AgentNameError;

    fn from_str(name: &str) -> Result<Self, AgentNameError> {
        name.to_owned().try_into()
    }
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// For prompt tokens that were not read from a cache.
    pub input: f64,
    /// `None`: cached tokens cost the same as other input.
    pub cached_input: Option<f64>,
    /// For the tokens that the model writes.
    pub output: f64,
}

impl Price {
    /// `usage`, with what it costs at this price.
    pub fn apply(self, usage: Usage) -> Usage {
        let fresh = usage.input_tokens.saturating_sub(usage.cached_tokens) as f64 * self.input;
        let cached = usage.cached_tokens as f64 * self.cached_input.unwrap_or(self.input);
        let cost = (fresh + cached + usage.output_tokens as f64 * self.output) / 1e6;
        Usage { cost_usd: Some(cost), ..usage }
    }
}
