//! What genai's decoders leave out of a stream, read from its raw frames.

use deepcode_worker::Usage;
use genai::chat::{ChatFrameSink, FrameCtx, RawFrameRef};
use parking_lot::Mutex;
use serde_json::Value;

use super::Part;

#[derive(Default)]
pub(super) struct Frames(Mutex<FrameExtras>);

#[derive(Default)]
pub(super) struct FrameExtras {
    pub bytes: usize,
    /// Anthropic says what the request cost before it replies.
    pub early_usage: Option<Usage>,
    pub cost: Option<f64>,
    /// DeepSeek's own count of cached tokens.
    pub cache_hits: Option<u64>,
    /// Servers that call the field `reasoning` may refuse to be sent `reasoning_content`.
    pub has_reasoning_content: bool,
    /// OpenRouter's `reasoning_details`, with their pieces joined.
    pub details: Vec<Value>,
    /// The `tool_calls` of Chat Completions, with their pieces joined. genai drops those with no `index`.
    pub calls: Vec<Value>,
    /// The blocks of a Messages stream.
    pub order: Vec<Part>,
    /// Gemini counts its reasoning only in this.
    pub total_tokens: Option<u64>,
    pub encrypted: Vec<String>,
    pub phase: Option<String>,
    /// By the model, or by a filter.
    pub is_refused: bool,
    /// The error of a Responses stream that failed.
    pub error: Option<Value>,
}

impl Frames {
    pub fn with<T>(&self, look: impl FnOnce(&mut FrameExtras) -> T) -> T {
        look(&mut self.0.lock())
    }
}

impl ChatFrameSink for Frames {
    fn on_frame(&self, _: &FrameCtx, frame: RawFrameRef<'_>) {
        let words = [
            "usage",
            "tool_calls",
            "content_block",
            "reasoning",
            "refusal",
            "phase",
            "response.failed",
            "response.incomplete",
        ];
        let is_of_use = words.iter().any(|word| frame.data.contains(word));
        let mut extras = self.0.lock();
        extras.bytes += frame.data.len();
        if is_of_use && let Some(frame) = frame.json() {
            extras.read(&frame);
        }
    }
}

impl FrameExtras {
    fn read(&mut self, frame: &Value) {
        match frame["type"].as_str() {
            Some("message_start") => {
                let count = |name: &str| frame["message"]["usage"][name].as_u64().unwrap_or(0);
                let cached_tokens = count("cache_read_input_tokens");
                let fresh =
                    count("input_tokens").saturating_add(count("cache_creation_input_tokens"));
                let input_tokens = fresh.saturating_add(cached_tokens);
                self.early_usage = Some(Usage { input_tokens, cached_tokens, ..Usage::default() });
            }
            Some("content_block_start") => {
                let block = &frame["content_block"];
                self.order.push(match block["type"].as_str() {
                    Some("text") => Part::Text(block["text"].as_str().map_or(0, str::len)),
                    Some("tool_use") => Part::Call,
                    _ => Part::Thought,
                });
            }
            Some("content_block_delta") => {
                if let Some(Part::Text(bytes)) = self.order.last_mut() {
                    *bytes += frame["delta"]["text"].as_str().map_or(0, str::len);
                }
            }
            Some("response.output_item.done") => {
                let field = |name: &str| frame["item"][name].as_str().map(String::from);
                self.encrypted.extend(field("encrypted_content"));
                self.phase = field("phase").or(self.phase.take());
            }
            Some("response.refusal.delta" | "response.refusal.done") => self.is_refused = true,
            Some("response.incomplete") => {
                self.is_refused |=
                    frame["response"]["incomplete_details"]["reason"] == "content_filter";
            }
            Some("response.failed") => self.error = Some(frame["response"]["error"].clone()),
            _ => {}
        }
        self.cost = frame["usage"]["cost"].as_f64().or(self.cost);
        self.cache_hits = frame["usage"]["prompt_cache_hit_tokens"].as_u64().or(self.cache_hits);
        self.total_tokens = frame["usage"]["total_tokens"].as_u64().or(self.total_tokens);
        let delta = &frame["choices"][0]["delta"];
        self.is_refused |= delta["refusal"].as_str().is_some_and(|it| !it.is_empty());
        self.has_reasoning_content |= delta["reasoning_content"].is_string();
        for piece in delta["reasoning_details"].as_array().into_iter().flatten() {
            self.add_detail(piece);
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            self.add_call(piece);
        }
    }

    /// Servers number calls from 0, from 1, all alike or not at all.
    fn add_call(&mut self, piece: &Value) {
        let given = |value: &Value| value.as_str().is_some_and(|it| !it.is_empty());
        let is_another = |known: &Value| {
            let is_named_anew =
                given(&piece["function"]["name"]) && given(&known["function"]["name"]);
            is_named_anew
                && (piece["index"].is_null() || given(&piece["id"]) && piece["id"] != known["id"])
        };
        let known = self.calls.iter_mut().rfind(|it| it["index"] == piece["index"]);
        let Some(known) = known.filter(|it| !is_another(it)) else {
            return self.calls.extend(piece["function"].is_object().then(|| piece.clone()));
        };
        match (&mut known["function"]["arguments"], &piece["function"]["arguments"]) {
            (Value::String(text), Value::String(more)) => text.push_str(more),
            (old, new) if !new.is_null() => *old = new.clone(),
            _ => {}
        }
        if given(&piece["function"]["name"]) {
            known["function"]["name"] = piece["function"]["name"].clone();
        }
        for key in ["id", "extra_content"]
            .into_iter()
            .filter(|key| given(&piece[key]) || piece[key].is_object())
        {
            known[key] = piece[key].clone();
        }
    }

    /// A text comes a few words at a time, and then its signature, which covers the whole.
    fn add_detail(&mut self, piece: &Value) {
        let Some(fields) = piece.as_object() else { return };
        let continues = |last: &&mut Value| {
            piece["type"] != "reasoning.encrypted"
                && last["type"] == piece["type"]
                && last["index"] == piece["index"]
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            return self.details.push(piece.clone());
        };
        for (key, value) in fields {
            match (&mut last[key], value) {
                (Value::String(text), Value::String(more)) if key == "text" || key == "summary" => {
                    text.push_str(more);
                }
                (old, new) if !new.is_null() && new != "" => *old = new.clone(),
                _ => {}
            }
        }
    }
}
