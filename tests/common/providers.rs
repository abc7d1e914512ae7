//! The rules for which real providers answer 400, so that the scripted models do too.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::http::{self, Request, Response};

type Verdict = Result<(), String>;

/// Fails the test when it is dropped, if a request has broken a rule.
#[derive(Default)]
pub struct Referee(Mutex<Vec<String>>);

impl Referee {
    /// The refusal of a request of the built-in agent's. Other agents' requests are not ours to mend.
    pub fn refusal(&self, request: &Request) -> Option<Response> {
        // Codex goes by its client's name, and adds `originator`.
        let is_codex = request.headers.contains_key("originator");
        request.headers.get("user-agent").filter(|it| it.starts_with("deepcode/") && !is_codex)?;
        let fault = verdict(&request.path, &request.json()).err()?;
        self.0.lock().unwrap().push(fault.clone());
        Some(http::document(
            400,
            "",
            &json!({"error": {"type": "invalid_request_error", "message": fault}}),
        ))
    }

    pub fn assert_none_broken(&self) {
        if !std::thread::panicking() {
            assert_eq!(
                *self.0.lock().unwrap(),
                [""; 0],
                "a real provider would have refused these"
            );
        }
    }
}

pub fn verdict(path: &str, body: &Value) -> Verdict {
    match path.rsplit('/').next() {
        Some("messages") => anthropic(body),
        Some("completions") => chat(body),
        Some("responses") => responses(body),
        _ => Ok(()),
    }
}

fn rule(holds: bool, words: &str) -> Verdict {
    holds.then_some(()).ok_or(words.into())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn is_name(name: &Value, others: &str, longest: usize) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
    name.as_str().is_some_and(|it| (1..=longest).contains(&it.len()) && it.chars().all(is_plain))
}

fn tools<'a>(tools: impl Iterator<Item = (&'a Value, &'a Value)>, checks_keys: bool) -> Verdict {
    fn has_bare_array(schema: &Value) -> bool {
        let parts = schema.as_object().into_iter().flat_map(|it| it.values()).chain(list(schema));
        (schema["type"] == "array" && schema["items"].is_null())
            || parts.into_iter().any(has_bare_array)
    }
    let mut names = HashSet::new();
    for (name, schema) in tools {
        rule(
            is_name(name, "_-", 64) && names.insert(name.as_str()),
            "a tool's name is plain, short and unique",
        )?;
        rule(schema["type"] == "object", "a tool's schema is an object")?;
        rule(
            ["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|it| schema[it].is_null()),
            "no union at the top of a schema",
        )?;
        let mut keys = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
        rule(
            !checks_keys || keys.all(|key| is_name(&json!(key), "_.-", 64)),
            "an argument's name is plain",
        )?;
        rule(checks_keys || !has_bare_array(schema), "an array's schema has items")?;
    }
    Ok(())
}

fn anthropic(body: &Value) -> Verdict {
    tools(list(&body["tools"]).iter().map(|it| (&it["name"], &it["input_schema"])), true)?;
    let messages = list(&body["messages"]);
    rule(body["max_tokens"].is_u64(), "max_tokens is required")?;
    rule(messages.last().is_some_and(|it| it["role"] == "user"), "the last message is the user's")?;
    let (mut open, mut ids, mut marks) = (Vec::new(), HashSet::new(), 0);
    for message in messages {
        let blocks = list(&message["content"]);
        rule(
            !blocks.is_empty()
                || message["content"].as_str().is_some_and(|it| !it.trim().is_empty()),
            "no message is empty",
        )?;
        let results =
            blocks.iter().take_while(|it| it["type"] == "tool_result").map(|it| &it["tool_use_id"]);
        rule(
            results.eq(open.drain(..)),
            "each tool_use has its tool_result at the start of the next message",
        )?;
        for block in blocks {
            marks += usize::from(block["cache_control"].is_object());
            match block["type"].as_str() {
                Some("text") => rule(
                    block["text"].as_str().is_some_and(|it| !it.trim().is_empty()),
                    "no text is blank",
                )?,
                Some("thinking") => rule(
                    block["signature"].as_str().is_some_and(|it| !it.is_empty()),
                    "thinking is signed",
                )?,
                Some("tool_result") if block["is_error"] == true => {
                    rule(
                        list(&block["content"]).iter().all(|it| it["type"] == "text"),
                        "an error has only text",
                    )?;
                }
                Some("tool_use") => {
                    rule(
                        is_name(&block["id"], "_-", usize::MAX) && ids.insert(block["id"].as_str()),
                        "a tool_use id is plain and unique",
                    )?;
                    rule(block["input"].is_object(), "a tool's input is an object")?;
                    open.push(&block["id"]);
                }
                _ => {}
            }
        }
        rule(
            blocks.last().is_none_or(|it| it["type"] != "thinking"),
            "a message does not end with thinking",
        )?;
    }
    rule(marks <= 4, "at most four blocks have cache_control")
}

fn chat(body: &Value) -> Verdict {
    tools(
        list(&body["tools"])
            .iter()
            .map(|it| (&it["function"]["name"], &it["function"]["parameters"])),
        false,
    )?;
    let is_from = |family: &str| body["model"].as_str().is_some_and(|it| it.starts_with(family));
    let mut open = Vec::<&Value>::new();
    for message in list(&body["messages"]) {
        if message["role"] == "tool" {
            let answered = open.iter().position(|id| **id == message["tool_call_id"]);
            open.remove(answered.ok_or("a tool's message answers a call just before it")?);
            rule(
                !message["content"].to_string().contains("\"image_url\""),
                "only the user's messages have images",
            )?;
            continue;
        }
        rule(open.is_empty(), "each call is answered before the next message")?;
        let calls = list(&message["tool_calls"]);
        for call in calls {
            rule(
                call["id"].as_str().is_some_and(|it| (1..=40).contains(&it.len())),
                "a call's id has 1 to 40 characters",
            )?;
            rule(is_name(&call["function"]["name"], "_-", 64), "a call's name is plain")?;
            let arguments = serde_json::from_str::<Value>(
                call["function"]["arguments"].as_str().unwrap_or_default(),
            );
            rule(
                arguments.is_ok_and(|it| it.is_object()),
                "a call's arguments are an object in JSON",
            )?;
            open.push(&call["id"]);
        }
        if let Some(first) = calls.first() {
            rule(
                !is_from("gemini")
                    || first["extra_content"]["google"]["thought_signature"].is_string(),
                "a step's first call is signed",
            )?;
            rule(
                !is_from("deepseek") || message["reasoning_content"].is_string(),
                "a call comes with its reasoning_content",
            )?;
        }
    }
    rule(open.is_empty(), "each call is answered")
}

fn responses(body: &Value) -> Verdict {
    tools(list(&body["tools"]).iter().map(|it| (&it["name"], &it["parameters"])), false)?;
    let ids = |kind: &'static str| {
        list(&body["input"]).iter().filter(move |it| it["type"] == kind).map(|it| &it["call_id"])
    };
    rule(ids("function_call").eq(ids("function_call_output")), "each call has its output")?;
    rule(
        ids("function_call").all(|id| id.as_str().is_some_and(|it| (1..=64).contains(&it.len()))),
        "a call_id has 1 to 64 characters",
    )
}
