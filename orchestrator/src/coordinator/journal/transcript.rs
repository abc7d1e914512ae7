//! What a task said and did, kept to a bounded size however much it prints.

use std::collections::VecDeque;
use std::sync::Arc;

use deepcode_mailbox::Entry;
use deepcode_worker::Activity;
use parking_lot::Mutex;

use super::Journal;
use crate::clock::now;
use crate::view::Line;

/// The bytes of a turn or a command that are kept from its start, and from its end.
const HEAD: usize = 2 << 20;
const TAIL: usize = 256 << 10;

/// Writes one turn or command as it comes. Past its start, newer output replaces older.
pub(crate) struct Recorder<'a> {
    journal: &'a Journal,
    written: usize,
    tail: Arc<Tail>,
}

/// The end of a transcript that has grown too long.
pub(super) struct Tail {
    thread: String,
    attempt: u32,
    check: Option<u32>,
    rows: Mutex<Rows>,
}

#[derive(Default)]
struct Rows {
    /// The weights of the rows in the store that are to stay.
    stored: VecDeque<usize>,
    /// How many rows before those are to go, the mark of an earlier cut included.
    stale: u32,
    unwritten: VecDeque<Activity>,
    weight: usize,
    /// The bytes that have been cut in all, and whether some of those were never written.
    omitted: usize,
    has_gap: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(journal: &'a Journal, thread: String, attempt: u32) -> Self {
        Self::of_check(journal, thread, attempt, None)
    }

    pub fn of_check(
        journal: &'a Journal,
        thread: String,
        attempt: u32,
        check: Option<u32>,
    ) -> Self {
        let tail = Arc::new(Tail { thread, attempt, check, rows: Mutex::default() });
        Self { journal, written: 0, tail }
    }

    pub fn push(&mut self, activity: Activity) {
        if self.written >= HEAD {
            return self.tail.rows.lock().push(activity);
        }
        self.written += weight(&activity);
        self.journal.writer.append(self.tail.entry(activity).into_iter().collect());
        if self.written >= HEAD {
            self.journal.tails.lock().push(Arc::downgrade(&self.tail));
        }
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.tail.write(self.journal);
    }
}

impl Rows {
    fn push(&mut self, activity: Activity) {
        self.weight += weight(&activity);
        self.unwritten.push_back(activity);
        while self.weight > TAIL {
            let stored = self.stored.pop_front();
            self.stale += u32::from(stored.is_some());
            self.has_gap |= stored.is_none();
            let Some(oldest) = stored.or_else(|| self.unwritten.pop_front().as_ref().map(weight))
            else {
                break;
            };
            self.weight -= oldest;
            self.omitted += oldest - ROW;
        }
    }
}

impl Tail {
    pub fn write(&self, journal: &Journal) {
        let mut rows = self.rows.lock();
        if rows.unwritten.is_empty() && !rows.has_gap {
            return;
        }
        let text = format!("{} bytes of output were left out up to here", rows.omitted);
        let mark = Activity::Notice { text };
        let new = std::mem::take(&mut rows.unwritten);
        rows.stored.extend(new.iter().map(weight));
        // A reader that is up to date has missed output only where there is a gap. There the mark
        // is a new row, and otherwise it takes the place of the rows that go.
        let has_gap = std::mem::take(&mut rows.has_gap);
        let new = has_gap.then(|| mark.clone()).into_iter().chain(new);
        let mut entries: Vec<_> = new.filter_map(|activity| self.entry(activity)).collect();
        let mark = (!has_gap).then_some(self.line(mark));
        let kept = rows.stored.len() as u32 + u32::from(has_gap);
        entries.extend(Entry::cut(&self.thread, self.attempt, kept, rows.stale, mark.as_ref()));
        rows.stale = u32::from(has_gap || rows.stale > 0);
        journal.writer.append(entries);
    }

    fn entry(&self, activity: Activity) -> Option<Entry> {
        Entry::transcript(&self.thread, now(), &self.line(activity)).ok()
    }

    fn line(&self, activity: Activity) -> Line {
        Line { attempt: self.attempt, check: self.check, activity }
    }
}

/// What a row costs besides its text, so that many tiny writes are bounded too.
const ROW: usize = 100;

fn weight(activity: &Activity) -> usize {
    ROW + match activity {
        Activity::ToolCall { tool, summary } => tool.len() + summary.len(),
        Activity::Said { text }
        | Activity::ToolResult { text, .. }
        | Activity::Output { text }
        | Activity::Notice { text } => text.len(),
    }
}
