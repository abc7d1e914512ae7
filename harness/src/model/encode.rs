//! Putting a request into genai's terms, as a function of the request alone.

use genai::adapter::AdapterKind;
use genai::chat::{ChatRequest, Tool};
use serde_json::{Map, Value, json};

use super::{Api, Feature, Frame, Request, Wire, as_one_object, messages};

const CACHE: &str = "cache_control";

/// Anthropic wants a limit on output, and all its current models allow this one.
const ANTHROPIC_OUTPUT: u32 = 32_000;

pub(super) fn adapter(api: Api) -> AdapterKind {
    match api {
        Api::Anthropic => AdapterKind::Anthropic,
        Api::Responses => AdapterKind::OpenAIResp,
        Api::Openai | Api::Deepseek | Api::Openrouter | Api::Ollama | Api::Gemini => {
            AdapterKind::OpenAI
        }
    }
}

fn fixed_fields(wire: &Wire) -> Value {
    // genai would take the `-max` or `-high` off a name, so it is never shown the real one.
    let name = wire.name();
    let mut fields = json!({ "model": name });
    match wire.api {
        Api::Anthropic => fields["max_tokens"] = ANTHROPIC_OUTPUT.into(),
        // Models that do not reason refuse this.
        Api::Responses if !name.starts_with("gpt-4") && !name.contains("-chat") => {
            fields["include"] = json!(["reasoning.encrypted_content"]);
        }
        _ => {}
    }
    if wire.sends(Feature::RequestCache) {
        fields[CACHE] = wire.body.get(CACHE).cloned().unwrap_or_else(cache_mark);
    }
    for (key, value) in wire.body.iter().filter(|(key, _)| *key != CACHE) {
        fields[key] = value.clone();
    }
    fields
}

fn cache_mark() -> Value {
    json!({ "type": "ephemeral" })
}

/// The last block of the last message, which is made a list of blocks if it is a string.
fn last_block(messages: &mut [Value]) -> Option<&mut Map<String, Value>> {
    let content = messages.last_mut()?.get_mut("content")?;
    if content.is_string() {
        *content = json!([{ "type": "text", "text": content.take() }]);
    }
    content.as_array_mut()?.last_mut()?.as_object_mut()
}

/// All but the messages.
pub(super) fn chat(frame: &Frame) -> ChatRequest {
    let tools = frame.tools.iter().map(|tool| {
        let tool = Tool::new(tool.name.as_str())
            .with_description(&tool.description)
            .with_schema(as_one_object(&tool.parameters).into());
        // It is strict unless told, which would make every argument required.
        if frame.wire.api == Api::Responses { tool.with_strict(false) } else { tool }
    });
    let request = ChatRequest::new(Vec::new()).with_system(&frame.system);
    if frame.tools.is_empty() { request } else { request.with_tools(tools) }
}

/// The fields that are laid over genai's, kept so that a step encodes only what is new.
#[derive(Default)]
pub(super) struct Overlay {
    pub fields: Value,
    edition: Option<u64>,
    /// How many items the messages cover.
    items: usize,
}

impl Overlay {
    pub fn catch_up(&mut self, Request { frame, items, edition }: Request<'_>) {
        let wire = &frame.wire;
        let key = if wire.api == Api::Responses { "input" } else { "messages" };
        if edition.is_none() || edition != self.edition {
            *self = Self { fields: fixed_fields(wire), edition, items: 0 };
            self.fields[key] = match adapter(wire.api) {
                AdapterKind::OpenAI => json!([{ "role": "system", "content": frame.system }]),
                _ => json!([]),
            };
        }
        if let Value::Array(all) = &mut self.fields[key] {
            let marks = wire.sends(Feature::BlockCache);
            if marks && self.items > 0 {
                last_block(all).map(|block| block.shift_remove(CACHE));
            }
            messages::append(all, &items[self.items..], wire);
            if marks {
                last_block(all).map(|block| block.insert(CACHE.into(), cache_mark()));
            }
        }
        self.items = items.len();
    }
}
