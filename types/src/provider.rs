//! A provider of models, as the user configures it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A wire protocol, with its provider's quirks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    /// Anthropic's Messages.
    Anthropic,
    /// Chat Completions.
    Openai,
    /// OpenAI's Responses.
    Responses,
    Deepseek,
    Openrouter,
    Ollama,
    /// Google's endpoint for Chat Completions.
    Gemini,
}

/// A provider in the user's config. For a built-in name, what is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub api: Option<Api>,
    pub base_url: Option<String>,
    /// The variable that holds the key.
    pub key_env: Option<String>,
    /// The context window of its models, in tokens.
    pub context: Option<u64>,
    /// How long the server may be silent.
    pub timeout: Option<Duration>,
    /// Fields to add to every request.
    pub body: Map<String, Value>,
}
