//! Plays streams that were recorded from the real CLIs through a [`Protocol`].

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::protocol::{Effect, Effects, Protocol};
use super::{Activity, Conversation, Mail, MailId, Turn, TurnEnd, TurnEvent, Usage};

pub(super) fn turn(input: &str, conversation: Option<Conversation>) -> Turn {
    Turn { input: input.into(), conversation, ..Turn::default() }
}

pub(super) fn mail(id: u64, text: &str, wakes: bool) -> Mail {
    Mail { id: MailId(id), text: text.into(), wakes }
}

/// A recorded stdout, by its name in `fixtures/streams`.
pub(super) fn recorded(name: &str) -> Vec<Value> {
    let text = fixture(&format!("{name}.jsonl"));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub(super) fn fixture(name: &str) -> String {
    let streams = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/streams");
    fs::read_to_string(streams.join(name)).unwrap()
}

#[derive(Debug, Default)]
pub(super) struct Replay {
    pub(super) sent: Vec<Value>,
    pub(super) activities: Vec<Activity>,
    pub(super) usage: Usage,
    pub(super) conversation: Option<Conversation>,
    pub(super) delivered: Vec<MailId>,
    pub(super) closed: bool,
    pub(super) renewals: usize,
    pub(super) end: Option<TurnEnd>,
}

impl Replay {
    /// Plays `stream`, and calls `after` once the protocol has seen each message.
    pub(super) fn of<P: Protocol>(
        mut protocol: P,
        stream: &[Value],
        mut after: impl FnMut(&mut P, &Value, &mut Effects),
    ) -> Self {
        let mut out = Effects::default();
        protocol.open(&mut out);
        for message in stream {
            protocol.message(message, &mut out);
            after(&mut protocol, message, &mut out);
        }
        let mut replay = Self { end: protocol.end(), ..Self::default() };
        for effect in out.0 {
            match effect {
                Effect::Send(message) => replay.sent.push(message),
                Effect::Event(TurnEvent::Activity(activity)) => replay.activities.push(activity),
                Effect::Event(TurnEvent::Usage(usage)) => replay.usage += usage,
                Effect::Event(TurnEvent::Conversation(id)) => replay.conversation = Some(id),
                Effect::Event(TurnEvent::Delivered(id)) => replay.delivered.push(id),
                Effect::Close => replay.closed = true,
                Effect::RenewLogin => replay.renewals += 1,
                Effect::Event(TurnEvent::Alive) | Effect::WindDown => {}
                Effect::GuardRan { .. }
                | Effect::GuardTimedOut { .. }
                | Effect::GuardNeedsCopy(_) => {}
            }
        }
        replay
    }

    #[track_caller]
    pub(super) fn assert_answer(&self, answer: &str) {
        assert_eq!(self.end, Some(TurnEnd::Done { answer: Some(answer.into()) }));
        assert!(self.closed);
    }

    /// Each response of the scripted model has 1,000 tokens in, 400 of them cached, and 50 out.
    #[track_caller]
    pub(super) fn assert_responses(&self, count: u64) {
        let Usage { input_tokens, cached_tokens, output_tokens, .. } = self.usage;
        assert_eq!(
            [input_tokens, cached_tokens, output_tokens],
            [1000, 400, 50].map(|n| n * count)
        );
    }
}
