//! Turns an agent's pieces of text and of tool calls into whole log entries.

use std::collections::HashMap;

use deepcode_text::clip;
use itertools::Itertools;
use serde_json::Value;

use crate::backend::limits::ENTRY;
use crate::backend::protocol::{Effects, Loose};

/// What is known of a tool call that has not finished. Updates carry only what changed.
#[derive(Default)]
struct Call {
    kind: String,
    title: String,
    output: String,
    logged: bool,
}

#[derive(Default)]
pub(super) struct Transcript {
    saying: String,
    message_id: Value,
    /// The last thing said since a tool was called.
    pub(super) answer: Option<String>,
    calls: HashMap<String, Call>,
}

impl Transcript {
    pub(super) fn tools_are_running(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(super) fn chunk(&mut self, update: &Value, out: &mut Effects) {
        // Gemini CLI marks a response that starts over.
        if update["_meta"]["reset"] == true {
            self.saying.clear();
        }
        if update["messageId"] != self.message_id {
            self.flush(out);
            self.message_id = update["messageId"].clone();
        }
        self.saying.push_str(update["content"]["text"].text());
        if self.saying.len() > 2 * ENTRY {
            self.saying = clip(&self.saying, ENTRY);
        }
    }

    /// Takes a tool call or news of one, and says whether that was the last one to finish.
    pub(super) fn tool(&mut self, update: &Value, out: &mut Effects) -> bool {
        let id = update["toolCallId"].text();
        let finished = matches!(update["status"].text(), "completed" | "failed");
        if !self.calls.contains_key(id) {
            if update["sessionUpdate"] == "tool_call_update" && !finished {
                return false;
            }
            self.flush(out);
            self.answer = None;
        }
        let call = self.calls.entry(id.to_owned()).or_default();
        for (field, name) in [(&mut call.kind, "kind"), (&mut call.title, "title")] {
            if let Some(value) = update[name].as_str() {
                *field = clip(value, ENTRY);
            }
        }
        if let Some(parts) = update["content"].as_array() {
            let mut texts = parts.iter().filter_map(|part| part["content"]["text"].as_str());
            call.output = clip(&texts.join("\n"), ENTRY);
        }
        // While a call is pending, the model may still be writing its arguments.
        if !call.logged && (finished || update["status"] == "in_progress") {
            call.logged = true;
            out.tool_call(if call.kind.is_empty() { "other" } else { &call.kind }, &call.title);
        }
        if finished {
            out.tool_result(&call.output, update["status"] == "failed");
            self.calls.remove(id);
        }
        finished && self.calls.is_empty()
    }

    fn flush(&mut self, out: &mut Effects) {
        let said = std::mem::take(&mut self.saying);
        if !said.trim().is_empty() {
            out.said(&said);
            self.answer = Some(clip(said.trim(), ENTRY));
        }
    }

    /// The agent has come to rest.
    pub(super) fn close(&mut self, out: &mut Effects) {
        self.flush(out);
        self.calls.clear();
    }
}
