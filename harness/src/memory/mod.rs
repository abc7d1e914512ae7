//! The `memory` tool.

mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use deepcode_text::head_chars;
use deepcode_worker::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::store::LONGEST_NOTE;
pub use self::store::{Memory, MemoryAnswer, MemoryCall, MemoryError, MemoryLink};
use crate::tools::text;
use crate::{CallContext, Effect, Equipment, Mode, Output, Subject, Tool, ToolSpec};

pub(crate) const NAME: &str = "memory";
const LONGEST_SUMMARY: usize = 120;

/// The tool and the index. With `keeps_version`, the first change keeps the notes as they were. It blocks.
pub(crate) fn equip(memory: &MemoryLink, keeps_version: bool) -> Equipment {
    let session = Session { memory: memory.clone(), seen: HashMap::new(), keeps_version };
    let mut equipment = Equipment::default();
    equipment.tools.push(Arc::new(Notes(Arc::new(Mutex::new(session)))));
    match memory(MemoryCall::Notes) {
        Ok(notes) if notes.is_empty() => {}
        Ok(notes) => {
            let opening = "Notes from earlier work on this repository. They may be out of date.";
            equipment.context.push((NAME.into(), format!("{opening}\n{}", index(&notes))));
        }
        Err(error) => equipment.notices.push(error),
    }
    equipment
}

fn index(notes: &BTreeMap<String, String>) -> String {
    let line = |(name, text): (&String, &String)| {
        let summary = text.trim().lines().next().unwrap_or_default();
        format!("- {name}: {}", head_chars(summary, LONGEST_SUMMARY))
    };
    notes.iter().map(line).join("\n")
}

struct Notes(Arc<Mutex<Session>>);

struct Session {
    memory: MemoryLink,
    /// Each note as this agent last read or wrote it.
    seen: HashMap<String, String>,
    keeps_version: bool,
}

impl Tool for Notes {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            NAME,
            "Notes on this repository that outlast this conversation, shared with other agents. \
             Keep what was hard to find out and will stay true, and never a secret. A note's first \
             line is its summary. Read a note before you replace or delete it.",
            json!({
                "action": { "type": "string", "enum": ["list", "read", "write", "delete"] },
                "name": { "type": "string", "pattern": "^[a-z0-9][a-z0-9_-]{0,63}$" },
                "text": { "type": "string", "maxLength": LONGEST_NOTE },
            }),
            &["action"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Control
    }

    fn subject(&self, arguments: &Value) -> Subject {
        let subject = format!("{} {}", text(arguments, "action"), text(arguments, "name"));
        Subject::Text(subject.trim_end().into())
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        let [action, name, text] = ["action", "name", "text"].map(|key| text(arguments, key));
        let session = self.0.clone();
        Box::pin(cx.blocking(move |cx| {
            let mut session = session.lock();
            let done = match &*action {
                "list" => session.list(),
                _ if name.is_empty() => return Err("Give the note's `name`.".into()),
                "read" => session.read(&name),
                _ if cx.turn().permissions().strictest_mode() == Mode::Plan => {
                    return Err("Denied: nothing may be changed in plan mode.".into());
                }
                "delete" => session.put(&name, None),
                _ if text.trim().is_empty() => return Err("Give the note's `text`.".into()),
                _ => session.put(&name, Some(text)),
            };
            done.map_err(|error| format!("Not done: {error}."))
        }))
    }
}

impl Session {
    fn list(&self) -> Result<String, String> {
        let notes = (self.memory)(MemoryCall::Notes)?;
        Ok(if notes.is_empty() { "There are no notes.".into() } else { index(&notes) })
    }

    fn read(&mut self, name: &str) -> Result<String, String> {
        let Some(text) = (self.memory)(MemoryCall::Notes)?.remove(name) else {
            return Ok(format!("There is no note named `{name}`."));
        };
        self.seen.insert(name.into(), text.clone());
        Ok(text)
    }

    fn put(&mut self, name: &str, text: Option<String>) -> Result<String, String> {
        if self.keeps_version {
            (self.memory)(MemoryCall::KeepVersion)?;
            self.keeps_version = false;
        }
        let seen = self.seen.get(name).cloned();
        (self.memory)(MemoryCall::Put { name: name.into(), seen, text: text.clone() })?;
        let Some(text) = text else { return Ok("Deleted.".into()) };
        self.seen.insert(name.into(), text);
        Ok("Saved.".into())
    }
}
