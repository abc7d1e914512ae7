//! Compaction: clearing old results, then summarising. The log keeps the originals.

use deepcode_text::clip;
use deepcode_worker::TurnEnd;

use super::{Loop, failed};
use crate::thread::History;
use crate::{Event, FailureKind, Item, Point, Purpose, Source};

impl Loop {
    pub(super) fn is_nearly_full(&self) -> bool {
        self.history.tokens() > self.turn.window().saturating_mul(self.turn.policy.compact_at) / 100
    }

    /// So many percent of the window, in bytes of this conversation.
    fn share(&self, percent: u64) -> usize {
        let bytes_per_token = self.history.bytes() as f64 / self.history.tokens().max(1) as f64;
        (self.turn.window() as f64 * bytes_per_token * percent as f64 / 100.0) as usize
    }

    /// Says whether it made any room. Unless it `must`, it leaves the prefix alone for a small gain.
    pub(super) async fn compact(&mut self, must: bool) -> Result<bool, TurnEnd> {
        let (items, policy) = (&self.history.items, &self.turn.policy);
        let (recent, enough) = (self.share(policy.keep), self.share(policy.compact_at * 3 / 4));
        let worthwhile = if must { 1 } else { self.share(10).max(1) };
        let cut = cut(items, recent);
        // The model has not seen the last step's results yet.
        let last_reply = items.iter().rposition(|item| matches!(item, Item::Reply(_))).unwrap_or(0);
        let old = cut.min(last_reply);
        let prunable =
            |item: &Item| if let Item::Result(it) = item { History::prunable(it) } else { 0 };
        let cleared: usize = items[..old].iter().map(prunable).sum();
        // They are summarised unseen only where they could not be sent at all.
        let span = match Span::of(items, old, recent) {
            span if self.history.bytes() - span.gain > self.share(95) => {
                Span::of(items, cut, recent)
            }
            span => span,
        };
        let summarises =
            self.history.bytes() - cleared > enough && span.gain - cleared >= worthwhile;
        if !summarises && cleared < worthwhile {
            return Ok(false);
        }

        let (turn, before) = (self.turn.clone(), self.history.tokens());
        turn.consult(Point::BeforeCompaction).await;
        if cleared > 0 {
            self.record(Event::Pruned { upto: old });
        }
        let summary = if summarises { Some(self.summarise(span).await?) } else { None };
        turn.consult(Point::AfterCompaction(summary.as_deref())).await;
        let after = self.history.tokens();
        turn.notice(&format!("compacted the conversation from about {before} tokens to {after}"));
        Ok(true)
    }

    /// Replaces all of the conversation that can be, as a person has asked.
    pub(super) async fn compact_all(&mut self) -> Result<(), TurnEnd> {
        let items = &self.history.items;
        let (span, turn) =
            (Span::of(items, items.len(), self.share(self.turn.policy.keep)), self.turn.clone());
        turn.consult(Point::BeforeCompaction).await;
        let summary = self.summarise(span).await?;
        turn.consult(Point::AfterCompaction(Some(&summary))).await;
        Ok(())
    }

    async fn summarise(&mut self, Span { upto, kept, .. }: Span) -> Result<String, TurnEnd> {
        let (mut room, longest) = (self.share(60), self.share(15).max(1000));
        let mut tries = 0..3;
        let reply = loop {
            match self.request(Purpose::Summary { upto, room }).await? {
                Ok(reply) if !reply.text.trim().is_empty() => break reply,
                Ok(_) if tries.next().is_some() => {}
                Ok(_) => return Err(failed("the window is full, and the model gave no summary")),
                Err(it) if it.kind == FailureKind::TooLong && tries.next().is_some() => room /= 2,
                Err(failure) => return Err(failure.into()),
            }
        };
        let summary = clip(reply.text.trim(), longest);
        let text =
            format!("<summary>\nThese notes replace your earlier steps.\n\n{summary}\n</summary>");
        self.record(Event::Summarised { upto, kept, text, usage: reply.usage });
        Ok(summary)
    }
}

/// The earliest place that leaves at most `recent` bytes after it and parts no call from its result.
fn cut(items: &[Item], recent: usize) -> usize {
    let (mut cut, mut bytes) = (items.len(), 0);
    for (index, item) in items.iter().enumerate().rev() {
        bytes += item.size();
        if bytes > recent {
            break;
        }
        if !matches!(item, Item::Result(_)) {
            cut = index;
        }
    }
    cut
}

/// The items that a summary would replace.
struct Span {
    upto: usize,
    /// What stays word for word: standing facts, and what the user said.
    kept: Vec<usize>,
    /// The bytes of the others.
    gain: usize,
}

impl Span {
    /// The first and the latest prompt always stay. Other messages do, newest first, within `room`.
    fn of(items: &[Item], upto: usize, mut room: usize) -> Self {
        let ends =
            [items.iter().position(Item::is_prompt), items.iter().rposition(Item::is_prompt)];
        let (mut span, mut keys) = (Self { upto, kept: Vec::new(), gain: 0 }, Vec::new());
        for (index, item) in items.iter().enumerate().rev() {
            let source = if let Item::Told(told) = item { Some(&told.source) } else { None };
            let stays = match source {
                Some(Source::Context(key)) if !keys.contains(&key) => {
                    keys.push(key);
                    true
                }
                _ if index >= upto || ends.contains(&Some(index)) => true,
                Some(Source::Prompt | Source::Mail(_)) if item.size() <= room => {
                    room -= item.size();
                    true
                }
                _ => false,
            };
            if !stays {
                span.gain += item.size();
            } else if index < upto {
                span.kept.push(index);
            }
        }
        span.kept.reverse();
        span
    }
}
