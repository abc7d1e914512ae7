//! The conversation as JSON lines in Claude Code's shape, for hooks that read `transcript_path`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::dialect;
use crate::{Event, TurnContext};

/// Lines wait in memory until a hook runs, or until they are this many bytes.
const MOST_WAITING: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Transcript {
    waiting: Mutex<String>,
    /// Calls that run side by side must not append out of order.
    writing: tokio::sync::Mutex<()>,
}

impl Transcript {
    pub fn path(turn: &TurnContext) -> PathBuf {
        turn.state_dir().join("transcript.jsonl")
    }

    pub fn add(&self, event: &Event) {
        if let Some(message) = message(event) {
            let at = Timestamp::now().to_string();
            let line = json!({ "type": message["role"], "message": message, "timestamp": at });
            self.waiting.lock().push_str(&format!("{line}\n"));
        }
    }

    pub fn is_due(&self) -> bool {
        self.waiting.lock().len() > MOST_WAITING
    }

    pub async fn write(&self, turn: &TurnContext) {
        let _alone = self.writing.lock().await;
        let (path, lines) = (Self::path(turn), std::mem::take(&mut *self.waiting.lock()));
        let append = move || {
            File::options().create(true).append(true).open(path)?.write_all(lines.as_bytes())
        };
        let written = deepcode_worker::spawn_blocking(append).await.map_err(io::Error::other);
        if let Err(error) = written.flatten() {
            turn.notice(&format!("cannot write the transcript for hooks: {error}"));
        }
    }
}

fn message(event: &Event) -> Option<Value> {
    Some(match event {
        Event::Told { text, .. } => json!({ "role": "user", "content": text }),
        Event::Resulted { result } => json!({ "role": "user", "content": [{
            "type": "tool_result", "tool_use_id": result.id, "content": result.text,
            "is_error": result.failed,
        }] }),
        Event::Replied { reply } => {
            let text =
                (!reply.text.is_empty()).then(|| json!({ "type": "text", "text": reply.text }));
            let calls = reply.calls.iter().map(|call| {
                let name = dialect::their_name(&call.tool);
                json!({ "type": "tool_use", "id": call.id, "name": name, "input": call.arguments })
            });
            let content: Vec<_> = text.into_iter().chain(calls).collect();
            let usage = json!({
                "input_tokens": reply.usage.input_tokens, "output_tokens": reply.usage.output_tokens,
            });
            json!({ "role": "assistant", "model": reply.model, "content": content, "usage": usage })
        }
        _ => return None,
    })
}
