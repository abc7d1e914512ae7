//! A conversation's messages in each API's own form.
//!
//! genai would encode all of them again at each step, and has no place for some of their fields.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Api, Call, Feature, Part, Reply, Thought, Wire};
use crate::thread::{Image, Item, ToolResult};

/// What Gemini takes for the signature of a call that it did not sign.
const UNSIGNED: &str = "skip_thought_signature_validator";

/// Adds the messages for `items`, which must start one.
pub(super) fn append(messages: &mut Vec<Value>, items: &[Item], wire: &Wire) {
    // Some chat templates insist that user and assistant take turns.
    let together = |first: &Item, next: &Item| match (first, next) {
        (Item::Told(_), Item::Told(told)) => !told.opens,
        (Item::Result(_), Item::Result(_)) => true,
        _ => false,
    };
    for run in items.chunk_by(together) {
        let results = run.iter().filter_map(result);
        match (&run[0], wire.api) {
            (Item::Told(_), _) => {
                messages.push(message("user", run.iter().filter_map(told).join("\n\n").into()));
            }
            (Item::Reply(reply), Api::Anthropic) => messages.push(anthropic_reply(reply, wire)),
            (Item::Reply(reply), Api::Responses) => messages.extend(responses_reply(reply, wire)),
            (Item::Reply(reply), _) => messages.push(chat_reply(reply, wire)),
            (Item::Result(_), Api::Anthropic) => {
                messages
                    .push(message("user", results.map(|it| anthropic_result(it, wire)).collect()));
            }
            (Item::Result(_), Api::Responses) => {
                messages.extend(results.map(|it| responses_result(it, wire)))
            }
            (Item::Result(_), _) => messages.extend(chat_results(results.collect(), wire)),
        }
    }
}

fn result(item: &Item) -> Option<&ToolResult> {
    if let Item::Result(result) = item { Some(result) } else { None }
}

/// A result's text, and those of its images that the model takes.
fn shown<'a>(result: &'a ToolResult, wire: &Wire) -> (String, &'a [Image]) {
    match wire.sends(Feature::Images) || result.images.is_empty() {
        true => (result.text.clone(), &result.images),
        false => (format!("{}\n[This model cannot be shown images.]", result.text), &[]),
    }
}

fn data_url(Image { media_type, base64 }: &Image) -> String {
    format!("data:{media_type};base64,{base64}")
}

/// A tool's message takes only text, so the images follow as the user's.
fn chat_results(results: Vec<&ToolResult>, wire: &Wire) -> Vec<Value> {
    let (mut messages, mut parts) = (Vec::new(), Vec::new());
    for result in results {
        let (text, images) = shown(result, wire);
        messages.push(json!({ "role": "tool", "content": text, "tool_call_id": result.id }));
        for image in images {
            parts.push(
                json!({ "type": "text", "text": format!("From the result of {}:", result.id) }),
            );
            parts.push(json!({ "type": "image_url", "image_url": { "url": data_url(image) } }));
        }
    }
    messages.extend((!parts.is_empty()).then(|| message("user", parts.into())));
    messages
}

fn responses_result(result: &ToolResult, wire: &Wire) -> Value {
    let output: Value = match shown(result, wire) {
        (text, []) => text.into(),
        (text, images) => {
            let images =
                images.iter().map(|it| json!({ "type": "input_image", "image_url": data_url(it) }));
            [json!({ "type": "input_text", "text": text })].into_iter().chain(images).collect()
        }
    };
    json!({ "type": "function_call_output", "call_id": result.id, "output": output })
}

fn message(role: &str, content: Value) -> Value {
    Value::from_iter([("role", role.into()), ("content", content)])
}

fn told(item: &Item) -> Option<&str> {
    if let Item::Told(told) = item { Some(&told.text) } else { None }
}

fn chat_reply(reply: &Reply, wire: &Wire) -> Value {
    let mut message = message("assistant", text(reply).unwrap_or_default().into());
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().map(|call| {
            let function =
                json!({ "name": plain(&call.tool), "arguments": arguments(call).to_string() });
            json!({ "type": "function", "id": call.id, "function": function })
        });
        message["tool_calls"] = calls.collect();
    }
    // DeepSeek refuses a message without the field, even one that another model wrote.
    if wire.api == Api::Deepseek {
        message["reasoning_content"] = "".into();
    }
    let mut details = Vec::new();
    for thought in thoughts(reply, wire) {
        match thought {
            Thought::Plain { text } if wire.api == Api::Ollama => {
                message["reasoning"] = json!(text)
            }
            Thought::Plain { text } => message["reasoning_content"] = json!(text),
            Thought::Opaque { block } => details.push(block.clone()),
            Thought::OfCall { call, content } if *call < reply.calls.len() => {
                message["tool_calls"][call]["extra_content"] = content.clone();
            }
            _ => {}
        }
    }
    if wire.api == Api::Gemini
        && !reply.calls.is_empty()
        && message["tool_calls"][0]["extra_content"].is_null()
    {
        message["tool_calls"][0]["extra_content"] =
            json!({ "google": { "thought_signature": UNSIGNED } });
    }
    if !details.is_empty() {
        message["reasoning_details"] = details.into();
    }
    message
}

fn anthropic_reply(reply: &Reply, wire: &Wire) -> Value {
    let mut thinking = thoughts(reply, wire).filter_map(|thought| match thought {
        Thought::Signed { text, signature } => {
            Some(json!({ "type": "thinking", "thinking": text, "signature": signature }))
        }
        Thought::Opaque { block } => Some(block.clone()),
        _ => None,
    });
    let block = |text: &str| json!({ "type": "text", "text": text });
    let mut calls = reply.calls.iter().map(|call| {
        let (id, name) = (plain(&call.id), plain(&call.tool));
        json!({ "type": "tool_use", "id": id, "name": name, "input": arguments(call) })
    });
    if reply.order.is_empty() || thoughts(reply, wire).len() == 0 {
        return message("assistant", thinking.chain(text(reply).map(block)).chain(calls).collect());
    }
    let mut rest = reply.text.as_str();
    let blocks = reply.order.iter().filter_map(|part| match *part {
        Part::Thought => thinking.next(),
        Part::Call => calls.next(),
        Part::Text(bytes) => {
            let (text, after) = rest.split_at_checked(bytes)?;
            rest = after;
            (!text.trim().is_empty()).then(|| block(text))
        }
    });
    message("assistant", blocks.collect())
}

fn anthropic_result(result: &ToolResult, wire: &Wire) -> Value {
    let content: Value = match shown(result, wire) {
        (text, []) => text.into(),
        (text, images) => {
            let images = images.iter().map(|Image { media_type, base64 }| {
                json!({ "type": "image", "source": { "type": "base64", "media_type": media_type, "data": base64 } })
            });
            [json!({ "type": "text", "text": text })].into_iter().chain(images).collect()
        }
    };
    let mut block =
        json!({ "type": "tool_result", "content": content, "tool_use_id": plain(&result.id) });
    // Anthropic takes only text in an error.
    if result.failed && block["content"].is_string() {
        block["is_error"] = true.into();
    }
    block
}

fn responses_reply<'a>(reply: &'a Reply, wire: &Wire) -> impl Iterator<Item = Value> + use<'a> {
    let reasoning = thoughts(reply, wire).filter_map(|thought| match thought {
        Thought::Encrypted { content } => {
            Some(json!({ "type": "reasoning", "encrypted_content": content, "summary": [] }))
        }
        _ => None,
    });
    let text = text(reply).map(|text| {
        let content = json!([{ "type": "output_text", "text": text }]);
        let mut message = json!({ "type": "message", "role": "assistant", "content": content });
        if let Some(phase) = reply.phase.as_deref().filter(|_| reply.model == wire.model) {
            message["phase"] = phase.into();
        }
        message
    });
    let calls = reply.calls.iter().map(|call| {
        let (name, arguments) = (plain(&call.tool), arguments(call).to_string());
        json!({ "type": "function_call", "call_id": call.id, "name": name, "arguments": arguments })
    });
    reasoning.chain(text).chain(calls)
}

/// Only the model that had them is given them back.
fn thoughts<'a>(reply: &'a Reply, wire: &Wire) -> std::slice::Iter<'a, Thought> {
    if reply.model == wire.model { reply.thoughts.iter() } else { [].iter() }
}

/// Anthropic refuses a blank text, and a message with nothing in it.
fn text(reply: &Reply) -> Option<&str> {
    match reply.text.trim() {
        "" => reply.calls.is_empty().then_some("(no reply)"),
        _ => Some(&reply.text),
    }
}

/// Servers check earlier calls too, so one malformed call would otherwise spoil every later request.
fn arguments(call: &Call) -> Value {
    match &call.arguments {
        arguments @ Value::Object(_) => arguments.clone(),
        other => json!({ "malformed": other }),
    }
}

/// What providers accept as a name.
fn plain(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    match name {
        "" => "_".into(),
        _ => name.chars().take(64).map(|c| if is_plain(c) { c } else { '_' }).collect(),
    }
}
