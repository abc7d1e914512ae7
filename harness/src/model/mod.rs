//! Models: one request in, one streamed reply out, whatever the provider.

mod capture;
mod client;
mod encode;
mod failure;
mod frames;
mod messages;
mod provider;
mod retry;
mod schema;

pub use deepcode_types::{Api, Provider};
use deepcode_worker::Usage;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::capture::exact_body;
pub(crate) use self::client::{Client, http, install_tls};
pub use self::failure::{Failure, FailureKind};
pub(crate) use self::provider::{Endpoint, Secrets};
pub use self::provider::{ProviderError, Providers};
pub use self::retry::RetryPolicy;
pub(crate) use self::schema::{as_one_object, is_plain_key};
use crate::thread::Item;

/// A piece of a reply.
pub(crate) enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// What was spent since the last such piece. It counts even if the reply never ends.
    Spent(Usage),
    Alive,
}

/// All that decides the bytes of a request.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub frame: &'a Frame,
    pub items: &'a [Item],
    /// Requests of one edition have one frame, and each has the last one's items and more.
    pub(crate) edition: Option<u64>,
}

/// The part of a request that comes before the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub wire: Wire,
    pub system: String,
    pub tools: Vec<ToolSpec>,
}

/// Which model is asked, and in what form. It holds no address and no key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wire {
    pub api: Api,
    /// As `provider/name`.
    pub model: String,
    /// The user's additions to every request.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub body: Map<String, Value>,
    /// What the server has refused in this conversation, and is no longer sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Feature>,
}

/// What not every server or model takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    /// `cache_control` for the whole request.
    RequestCache,
    /// `cache_control` on the last block, which is sent only in place of that.
    BlockCache,
    Images,
}

impl Wire {
    pub(crate) fn sends(&self, feature: Feature) -> bool {
        let is_claude = self.api == Api::Openrouter && self.name().starts_with("anthropic/");
        let caches = (self.api == Api::Anthropic || is_claude)
            && self.body.get("cache_control") != Some(&Value::Bool(false));
        !self.refused.contains(&feature)
            && match feature {
                Feature::RequestCache => caches,
                Feature::BlockCache => caches && !self.sends(Feature::RequestCache),
                Feature::Images => self.api != Api::Deepseek,
            }
    }

    /// The provider's own name for the model.
    fn name(&self) -> &str {
        self.model.split_once('/').map_or(&self.model, |(_, name)| name)
    }
}

/// A tool, as the model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the arguments.
    pub parameters: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Unique in its conversation.
    pub id: String,
    pub tool: String,
    /// A string, if what the model wrote is not JSON.
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// Who wrote it, as `provider/name`. Only that model is given its `thoughts` back.
    pub model: String,
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thoughts: Vec<Thought>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Whether `text` is commentary or the answer, which the Responses API says and wants back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// How its parts came, unless that was thoughts, text and then calls. Anthropic wants them back so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<Part>,
    pub finish: Finish,
    pub usage: Usage,
}

/// The next of a reply's thoughts, of its calls, or so many bytes of its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Thought,
    Text(usize),
    Call,
}

/// Reasoning, in the form in which its API wants it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Thought {
    /// `reasoning_content`, as DeepSeek and llama.cpp send it, or Ollama's `reasoning`.
    Plain { text: String },
    /// Anthropic's `thinking` block.
    Signed { text: String, signature: String },
    /// The `encrypted_content` of OpenAI's Responses API.
    Encrypted { content: String },
    /// Anthropic's `redacted_thinking`, or an entry of OpenRouter's `reasoning_details`.
    Opaque { block: Value },
    /// The `extra_content` of the call at this place, in which Gemini signs its reasoning.
    OfCall { call: usize, content: Value },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Whole,
    /// It reached the limit on output.
    CutOff,
    /// The model or a filter would not go on.
    Refused,
}
