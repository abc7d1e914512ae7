//! An agent's wire protocol as a state machine: messages in, effects out, and no I/O.
//!
//! Messages are read as loose JSON, because the CLIs add and reshape fields from one week to the
//! next, and one unexpected field must not hide the end of a turn.

use std::time::{Duration, SystemTime};

use deepcode_text::clip;
use serde_json::Value;

use super::limits::ENTRY;
use super::{Activity, Mail, TurnEnd, TurnEvent, Usage};

pub(super) trait Protocol: Send {
    /// The program has started.
    fn open(&mut self, out: &mut Effects);

    /// It wrote a JSON object to stdout.
    fn message(&mut self, message: &Value, out: &mut Effects);

    /// It wrote a line to stderr.
    fn log(&mut self, line: &str, out: &mut Effects) {
        out.output(line);
    }

    /// The caller has a message for the agent. This may come before [`Self::open`].
    fn mail(&mut self, _mail: Mail, _out: &mut Effects) {}

    /// Whether the model's newest response may be its final answer. What that cost is reported only
    /// with the turn's end, so that no budget cuts off work that is finished and paid for.
    fn may_be_answering(&self) -> bool {
        false
    }

    /// The caller wants the turn to end.
    fn stop(&mut self, out: &mut Effects);

    /// The renewal asked for by [`Effect::RenewLogin`] is over, whether or not it worked.
    ///
    /// `credential` is the new login, for a program that does not read it by itself.
    fn login_renewed(&mut self, _credential: Option<Value>, _out: &mut Effects) {}

    /// How the turn ended, once both streams have. `None` if the program never said.
    fn end(&mut self) -> Option<TurnEnd>;
}

#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    Event(TurnEvent),
    Send(Value),
    /// The turn was interrupted: the program has a moment left to report what it spent.
    WindDown,
    /// Nothing more will be sent, and the program should exit.
    Close,
    RenewLogin,
    /// A hook that could have blocked the agent has ended with these words, and the agent goes on.
    /// With no `exit_code`, the words are the CLI's own and do not say why.
    GuardRan {
        words: String,
        exit_code: Option<i64>,
    },
    /// Such a hook has timed out, and the agent goes on.
    GuardTimedOut {
        /// Whether the watcher had slowed it.
        is_slowed: bool,
    },
    /// Such a hook, with this description, has begun. It is watched only if the agent was given copies.
    GuardNeedsCopy(String),
}

#[derive(Default)]
pub(super) struct Effects(pub(super) Vec<Effect>);

impl Effects {
    pub(super) fn push(&mut self, effect: Effect) {
        self.0.push(effect);
    }

    pub(super) fn send(&mut self, message: Value) {
        self.push(Effect::Send(message));
    }

    pub(super) fn event(&mut self, event: TurnEvent) {
        self.push(Effect::Event(event));
    }

    pub(super) fn usage(&mut self, usage: Usage) {
        let tokens = usage.input_tokens | usage.cached_tokens | usage.output_tokens;
        if tokens != 0 || usage.cost_usd.is_some_and(|cost| cost > 0.0) {
            self.event(TurnEvent::Usage(usage));
        }
    }

    pub(super) fn said(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.activity(Activity::Said { text: clip(text, ENTRY) });
        }
    }

    pub(super) fn tool_call(&mut self, tool: &str, summary: &str) {
        self.activity(Activity::ToolCall { tool: clip(tool, 256), summary: clip(summary, ENTRY) });
    }

    pub(super) fn tool_result(&mut self, text: &str, failed: bool) {
        self.activity(Activity::ToolResult { text: clip(text, ENTRY), failed });
    }

    pub(super) fn output(&mut self, line: &str) {
        self.activity(Activity::Output { text: clip(line, ENTRY - 1) + "\n" });
    }

    pub(super) fn notice(&mut self, text: &str) {
        self.activity(Activity::Notice { text: clip(text, ENTRY) });
    }

    fn activity(&mut self, activity: Activity) {
        self.event(TurnEvent::Activity(activity));
    }
}

/// Reading a field that may be missing, or of another type.
pub(super) trait Loose {
    fn text(&self) -> &str;
    fn count(&self) -> u64;
    fn items(&self) -> &[Value];

    /// The text of a string, or of a list of content blocks.
    fn prose(&self) -> String {
        let blocks = self.items().iter().filter_map(|block| block["text"].as_str());
        let parts: Vec<&str> = blocks.collect();
        if parts.is_empty() { self.text().to_owned() } else { parts.join("\n") }
    }
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// JSON-RPC's error for a request that is not supported.
pub(super) fn method_not_found() -> Value {
    serde_json::json!({ "code": -32601, "message": "Method not found" })
}

/// Keeps a text from being run as a slash command or a shell command, by putting `heading` first.
pub(super) fn as_text(heading: &str, text: String) -> String {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if start.starts_with(['/', '!', '$']) { format!("{heading}:\n\n{text}") } else { text }
}

/// The wait that a service asked for, given the one that a CLI announced.
///
/// Where the service named none, the CLIs announce their own back-off, a fraction of a second.
pub(super) fn asked_wait(announced: Duration) -> Option<Duration> {
    (announced >= Duration::from_millis(900))
        .then(|| Duration::from_secs(announced.as_secs_f64().ceil() as u64))
}

/// The time left until a Unix timestamp, unless it has passed.
pub(super) fn time_until(seconds: u64) -> Option<Duration> {
    Duration::from_secs(seconds).checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)
}
