//! Making entries of a conversation's events, as they happen and when it is resumed.

use std::sync::Arc;

use deepcode_orchestrator::session::{
    Call, Event, GO_ON, NEWS, Observer, Purpose, Seen, Source, ToolResult,
};
use deepcode_report::text::{block, line, program_output, short_line};
use deepcode_text::clip;
use parking_lot::Mutex;
use serde_json::Value;

use crate::diff;
use crate::state::{Entry, Shared, State};

/// The arguments that say most of a call, the best first.
const TELLING: [&str; 8] =
    ["name", "command", "pattern", "file_path", "url", "path", "prompt", "id"];
const LONGEST_RESULT: usize = 16 << 10;

pub(crate) struct Listener {
    shared: Arc<Shared>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Those of the last reply.
    calls: Vec<Call>,
    is_summarising: bool,
}

impl Listener {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, progress: Mutex::default() }
    }

    /// A turn's own prompt is shown as it is typed, so that is taken only from an earlier turn's events.
    pub fn replay(&self, events: &[Event]) {
        self.shared.change(|state| {
            state.is_resumable = !events.is_empty();
            for event in events {
                match event {
                    Event::Told { source: Source::Prompt, text } if text != GO_ON => {
                        state.entries.push(Entry::User(block(text)))
                    }
                    event => self.note(state, event),
                }
            }
        });
    }

    fn note(&self, state: &mut State, event: &Event) {
        let mut progress = self.progress.lock();
        match event {
            Event::Told { source: Source::Mail(_), text } => match text.strip_prefix(NEWS) {
                Some(news) => {
                    state.entries.extend(of_tasks(&serde_json::from_str(news).unwrap_or_default()))
                }
                None => {
                    state.unread.drain(..state.unread.len().min(1));
                    state.entries.push(Entry::User(block(text)));
                }
            },
            Event::Told { source: Source::Prompt, .. } => {
                (state.prompts, state.is_resumable) = (state.prompts + 1, true)
            }
            Event::Requested { purpose } => {
                progress.is_summarising = *purpose != Purpose::Step;
                set_doing(
                    state,
                    if progress.is_summarising { "Compacting" } else { "Thinking" }.into(),
                );
            }
            Event::Replied { reply } => {
                state.streaming.clear();
                state.entries.extend(
                    (!reply.text.trim().is_empty()).then(|| Entry::Said(block(&reply.text))),
                );
                state.tokens = reply.usage.input_tokens + reply.usage.output_tokens;
                progress.calls.clone_from(&reply.calls);
            }
            Event::Resulted { result: ToolResult { id, text, failed, .. } } => {
                let Some(call) = progress.calls.iter().find(|call| call.id == *id) else { return };
                let result = program_output(&clip(text, LONGEST_RESULT));
                state.entries.push(Entry::Call {
                    tool: line(&call.tool),
                    summary: summary(call),
                    result,
                    has_failed: *failed,
                });
                state.entries.extend(
                    diff::of_call(&call.tool, &call.arguments, None)
                        .filter(|_| !failed)
                        .map(Entry::Diff),
                );
                if call.tool == "wait_agent" {
                    state.entries.extend(of_tasks(&serde_json::from_str(text).unwrap_or_default()));
                }
            }
            // The next reply tells how much is left.
            Event::Summarised { usage, .. } => state.tokens = usage.output_tokens,
            _ => {}
        }
    }
}

fn set_doing(state: &mut State, doing: String) {
    state.doing = state.doing.as_ref().map(|_| doing);
}

fn summary(Call { arguments, .. }: &Call) -> String {
    let telling = TELLING.iter().find_map(|name| arguments[name].as_str());
    let is_bare = arguments.as_object().is_some_and(|it| it.is_empty());
    short_line(
        telling.map_or_else(
            || if is_bare { String::new() } else { arguments.to_string() },
            String::from,
        ),
        300,
    )
}

fn of_tasks(news: &Value) -> Vec<Entry> {
    let list = |key: &str| news[key].as_array().into_iter().flatten();
    let text = |value: &Value| program_output(value.as_str().unwrap_or_default().trim());
    let results = list("tasks").map(|task| Entry::Task {
        name: text(&task["name"]),
        state: serde_json::from_value(task["state"].clone()).ok(),
        text: text(task.get("reason").unwrap_or(&task["answer"])),
    });
    let mail = list("mail").map(|mail| Entry::Task {
        name: text(&mail["from"]),
        state: None,
        text: text(&mail["text"]),
    });
    mail.chain(results).collect()
}

impl Observer for Listener {
    fn see(&self, seen: Seen<'_>) {
        match seen {
            Seen::Text(text) if !self.progress.lock().is_summarising => {
                self.shared.change(|state| state.streaming += &block(text));
            }
            // What a person has seen stays, though the agent will not remember it.
            Seen::StreamEnded(Some(_)) | Seen::TurnEnded(_) => self.shared.change(|state| {
                let text = std::mem::take(&mut state.streaming);
                state.entries.extend((!text.trim().is_empty()).then_some(Entry::Said(text)));
            }),
            Seen::ToolCall(call) => {
                self.shared.change(|state| {
                    set_doing(state, format!("{} {}", line(&call.tool), summary(call)))
                });
            }
            // The question may have been withdrawn.
            Seen::ToolResult(..) => {
                self.shared.change(|state| drop(state.asking.take_if(|it| it.answer.is_closed())))
            }
            Seen::Recorded(event) => self.shared.change(|state| self.note(state, event)),
            _ => {}
        }
    }
}
