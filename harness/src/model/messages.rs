//! A conversation's messages in each API's own form.
//!
//! genai would encode all of them again at each step, and has no place for some of their fields.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Api, Call, Reply, Thought, Wire};
use crate::thread::{Item, ToolResult};

/// Adds the messages for `items`, which must start one.
pub(super) fn append(messages: &mut Vec<Value>, items: &[Item], wire: &Wire) {
    // Some chat templates insist that user and assistant take turns.
    let together = |first: &Item, next: &Item| match (first, next) {
        (Item::Told(_), Item::Told(told)) => !told.opens,
        (Item::Result(_), Item::Result(_)) => wire.api == Api::Anthropic,
        _ => false,
    };
    for run in items.chunk_by(together) {
        match (&run[0], wire.api) {
            (Item::Told(_), _) => {
                messages.push(message("user", run.iter().filter_map(told).join("\n\n").into()));
            }
            (Item::Reply(reply), Api::Anthropic) => messages.push(anthropic_reply(reply, wire)),
            (Item::Reply(reply), Api::Responses) => messages.extend(responses_reply(reply, wire)),
            (Item::Reply(reply), _) => messages.push(chat_reply(reply, wire)),
            (Item::Result(_), Api::Anthropic) => {
                let blocks = run.iter().filter_map(anthropic_result).collect();
                messages.push(message("user", Value::Array(blocks)));
            }
            (Item::Result(ToolResult { id, text, .. }), Api::Responses) => {
                messages
                    .push(json!({ "type": "function_call_output", "call_id": id, "output": text }));
            }
            (Item::Result(ToolResult { id, text, .. }), _) => {
                messages.push(json!({ "role": "tool", "content": text, "tool_call_id": id }));
            }
        }
    }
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
            Thought::Signed { .. } | Thought::Encrypted { .. } => {}
        }
    }
    if !details.is_empty() {
        message["reasoning_details"] = details.into();
    }
    message
}

fn anthropic_reply(reply: &Reply, wire: &Wire) -> Value {
    let thinking = thoughts(reply, wire).filter_map(|thought| match thought {
        Thought::Signed { text, signature } => {
            Some(json!({ "type": "thinking", "thinking": text, "signature": signature }))
        }
        Thought::Opaque { block } => Some(block.clone()),
        Thought::Plain { .. } | Thought::Encrypted { .. } => None,
    });
    let text = text(reply).map(|text| json!({ "type": "text", "text": text }));
    let calls = reply.calls.iter().map(|call| {
        let (id, name) = (plain(&call.id), plain(&call.tool));
        json!({ "type": "tool_use", "id": id, "name": name, "input": arguments(call) })
    });
    message("assistant", thinking.chain(text).chain(calls).collect())
}

fn anthropic_result(item: &Item) -> Option<Value> {
    let Item::Result(ToolResult { id, text, failed }) = item else { return None };
    let mut block = json!({ "type": "tool_result", "content": text, "tool_use_id": plain(id) });
    if *failed {
        block["is_error"] = true.into();
    }
    Some(block)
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
