//! The conversation that the model is shown, built by applying a log's events in order.

use std::collections::{BTreeMap, HashMap, HashSet};

use deepcode_worker::{Mail, MailId};

use super::{Event, Item, Purpose, Source, Told, ToolResult};
use crate::{Call, Frame, Request};

const CLEARED: &str = "[This result was cleared to make room. Make the call again if you need it.]";

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub frame: Option<Frame>,
    pub items: Vec<Item>,
    /// The newest text under each key of [`Source::Context`] among the items.
    pub context: BTreeMap<String, String>,
    /// Over all of the thread's conversations.
    pub requests: usize,
    /// Counts the changes that were more than an addition at the end.
    edition: u64,
    item_bytes: usize,
    /// The tokens that the server last counted, and the bytes that they stood for.
    measured: Option<(u64, usize)>,
    /// Whether the last item is one that no request has held.
    unsent: bool,
    call_ids: HashSet<String>,
    mail: HashMap<MailId, String>,
}

impl History {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Began { inherited } => {
                *self = Self { requests: self.requests, edition: self.edition, ..Self::default() };
                self.replace(inherited);
            }
            Event::Framed { frame } => {
                (self.frame, self.measured) = (Some(frame), None);
                self.edition += 1;
            }
            Event::Told { source, text } => {
                if let Source::Mail(id) = source {
                    self.mail.insert(id, text.clone());
                }
                let opens = !std::mem::replace(&mut self.unsent, true);
                self.push(Item::Told(Told { source, text, opens }));
            }
            Event::Requested { purpose } => {
                self.requests += 1;
                self.unsent &= purpose != Purpose::Step;
            }
            Event::Replied { reply } => {
                let tokens = reply.usage.input_tokens.saturating_add(reply.usage.output_tokens);
                self.push(Item::Reply(reply));
                self.measured = Some((tokens, self.bytes()));
            }
            Event::Resulted { result } => self.push(Item::Result(result)),
            Event::Pruned { upto } => self.edit(|index, item| match item {
                Item::Result(result) if index < upto && Self::prunable(result) > 0 => {
                    (result.text, result.images) = (CLEARED.into(), Vec::new());
                }
                _ => {}
            }),
            Event::Summarised { upto, kept, text, .. } => self.summarise(upto, &kept, text),
            Event::ReasoningDropped => self.edit(|_, item| {
                if let Item::Reply(reply) = item {
                    reply.thoughts.clear();
                }
            }),
            Event::TurnStarted { .. }
            | Event::Rewritten { .. }
            | Event::Asked { .. }
            | Event::InnerCalled { .. }
            | Event::InnerResulted { .. }
            | Event::Checked { .. }
            | Event::Decided { .. }
            | Event::TurnEnded { .. } => {}
        }
    }

    /// The request for the next step. `frame` is this history's.
    pub fn request<'a>(&'a self, frame: &'a Frame) -> Request<'a> {
        Request { frame, items: &self.items, edition: Some(self.edition) }
    }

    fn summarise(&mut self, upto: usize, kept: &[usize], text: String) {
        let mut span = std::mem::take(&mut self.items);
        let rest = span.split_off(upto.min(span.len()));
        let kept = span.into_iter().enumerate().filter(|(index, _)| kept.contains(index));
        let summary = Item::Told(Told { source: Source::Summary, text, opens: false });
        let mut items: Vec<_> = kept.map(|(_, item)| item).chain([summary]).chain(rest).collect();
        // The prefix is new anyway, so they can all be one message.
        for item in &mut items {
            let Item::Told(told) = item else { break };
            told.opens = false;
        }
        self.unsent = true;
        self.replace(items);
    }

    fn push(&mut self, item: Item) {
        match &item {
            Item::Told(Told { source: Source::Context(key), text, .. }) => {
                self.context.insert(key.clone(), text.clone());
            }
            Item::Reply(reply) => {
                self.call_ids.extend(reply.calls.iter().map(|call| call.id.clone()))
            }
            _ => {}
        }
        self.item_bytes += item.size();
        self.items.push(item);
    }

    fn edit(&mut self, mut change: impl FnMut(usize, &mut Item)) {
        let mut items = std::mem::take(&mut self.items);
        items.iter_mut().enumerate().for_each(|(index, item)| change(index, item));
        self.replace(items);
    }

    fn replace(&mut self, items: Vec<Item>) {
        (self.items, self.item_bytes) = (Vec::with_capacity(items.len()), 0);
        self.context.clear();
        self.edition += 1;
        items.into_iter().for_each(|item| self.push(item));
    }

    /// The bytes that clearing this result would save.
    pub fn prunable(result: &ToolResult) -> usize {
        let size = result.text.len() + super::event::IMAGE * result.images.len();
        if size > 4 * CLEARED.len() { size - CLEARED.len() } else { 0 }
    }

    pub fn bytes(&self) -> usize {
        self.item_bytes + self.frame.as_ref().map_or(0, Frame::size)
    }

    /// An estimate of the next request's size, from the server's last count.
    pub fn tokens(&self) -> u64 {
        let bytes = self.bytes() as u64;
        let counted =
            self.measured.map_or(0, |(tokens, then)| match bytes.checked_sub(then as u64) {
                Some(added) => tokens.saturating_add(added / 3),
                None => tokens.saturating_mul(bytes) / then as u64,
            });
        counted.max(bytes / 4)
    }

    /// The last reply's place, and those of its calls that have no result.
    pub fn unanswered(&self) -> Option<(usize, &[Call])> {
        let at = self.items.iter().rposition(|item| !matches!(item, Item::Result(_)))?;
        let Item::Reply(reply) = &self.items[at] else { return None };
        let calls = reply.calls.get(self.items.len() - at - 1..)?;
        (!calls.is_empty()).then_some((at, calls))
    }

    /// Gives new ids to calls whose own are missing or taken, as some local servers' are.
    pub fn name_calls(&self, calls: &mut [Call]) {
        let mut fresh = HashSet::new();
        for (index, call) in calls.iter_mut().enumerate() {
            if call.id.is_empty()
                || self.call_ids.contains(&call.id)
                || !fresh.insert(call.id.clone())
            {
                call.id = format!("call_{}_{index}_{:04x}", self.requests, fastrand::u16(..));
            }
        }
    }

    /// Whether `mail` is in the conversation already: its sender may have died before noting that.
    pub fn has_mail(&self, mail: &Mail) -> bool {
        self.mail.get(&mail.id) == Some(&mail.text)
    }

    pub fn has_reasoning(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Reply(it) if !it.thoughts.is_empty()))
    }
}
