//! Reading a thread back: its requests, its turns, and the points from which another can go on.

use std::io;
use std::path::{Path, PathBuf};

use deepcode_mailbox::{Record, Seq, Store, StoreError};
use deepcode_types::Seed;
use deepcode_worker::{TurnEnd, Usage};
use itertools::Itertools;

use super::{Event, History, Item, Purpose, SideRequest, log};
use crate::model::exact_body;

#[derive(Debug, thiserror::Error)]
pub enum ThreadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("another process is using this conversation")]
    Busy,
    #[error("the conversation to start from is gone from {}", .0.display())]
    Gone(PathBuf),
    #[error("there is no {what} {asked}; the last is {what} {count}")]
    OutOfRange { what: &'static str, asked: usize, count: usize },
    #[error("cannot rebuild the request: {0}")]
    Rebuild(io::Error),
}

/// A thread's log, as it was when it was read.
pub struct Thread {
    state_dir: PathBuf,
    records: Vec<Record<Event>>,
}

/// One turn of a thread.
pub struct TurnRecord<'a> {
    pub label: Option<&'a str>,
    pub records: &'a [Record<Event>],
    /// `None` while it runs, and after a crash.
    pub end: Option<&'a TurnEnd>,
    pub usage: Usage,
}

impl Thread {
    /// Reads the log in a turn's `state_dir`, if the built-in agent has worked there. It blocks.
    pub fn open(state_dir: &Path) -> Result<Option<Self>, ThreadError> {
        let Some(store) = Store::open_existing(&log::folder(state_dir))? else { return Ok(None) };
        let records = store.events(&log::name(), Seq::default())?;
        Ok((!records.is_empty()).then(|| Self { state_dir: state_dir.into(), records }))
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.records.iter().map(|record| &record.body)
    }

    /// How many requests were made, those for summaries included.
    pub fn steps(&self) -> usize {
        self.events().filter(|event| matches!(event, Event::Requested { .. })).count()
    }

    /// The body of request number `step`, from 1, exactly as it was sent.
    pub async fn request(&self, step: usize) -> Result<String, ThreadError> {
        let mut history = History::default();
        for event in self.events() {
            history.apply(event.clone());
            let (Event::Requested { purpose }, Some(frame)) = (event, &history.frame) else {
                continue;
            };
            if history.requests == step {
                let body = match *purpose {
                    Purpose::Step => exact_body(history.request(frame)).await,
                    Purpose::Summary { upto, room } => {
                        let span = history.items.get(..upto).unwrap_or_default();
                        exact_body(SideRequest::summary(frame, span, room).request()).await
                    }
                };
                return body.map_err(ThreadError::Rebuild);
            }
        }
        Err(ThreadError::OutOfRange { what: "step", asked: step, count: self.steps() })
    }

    /// Those in a row that have the same label count as one.
    pub fn turns(&self) -> Vec<TurnRecord<'_>> {
        let (mut bounds, mut current) = (Vec::new(), None);
        for (at, record) in self.records.iter().enumerate() {
            if let Event::TurnStarted { label } = &record.body
                && (label.is_none() || label.as_ref() != current)
            {
                bounds.push(at);
                current = label.as_ref();
            }
        }
        bounds.push(self.records.len());
        let turns = bounds.windows(2).map(|pair| &self.records[pair[0]..pair[1]]);
        let turns = turns.map(|records| {
            let mut turn = TurnRecord { label: None, records, end: None, usage: Usage::default() };
            for record in records {
                match &record.body {
                    Event::TurnStarted { label } => {
                        (turn.label, turn.end) = (label.as_deref(), None)
                    }
                    Event::Replied { reply } => turn.usage += reply.usage,
                    Event::Summarised { usage, .. } => turn.usage += *usage,
                    Event::TurnEnded { end } => turn.end = Some(end),
                    _ => {}
                }
            }
            turn
        });
        turns.collect()
    }

    /// The end of turn number `turn`, from 1.
    pub fn seed_after(&self, turn: usize) -> Result<Seed, ThreadError> {
        let turns = self.turns();
        let past = turns.get(..turn).filter(|past| !past.is_empty());
        let past =
            past.ok_or(ThreadError::OutOfRange { what: "turn", asked: turn, count: turns.len() })?;
        let events = past.iter().map(|turn| turn.records.len()).sum();
        Ok(Seed { state_dir: self.state_dir.clone(), events, turns: None })
    }

    /// The present, with the last so many `turns` or all of them.
    pub fn seed(&self, turns: Option<usize>) -> Seed {
        Seed { state_dir: self.state_dir.clone(), events: self.records.len(), turns }
    }
}

/// The conversation at `seed`, without a step that was still under way. It blocks.
pub(crate) fn items_at(seed: &Seed) -> Result<Vec<Item>, ThreadError> {
    let thread =
        Thread::open(&seed.state_dir)?.ok_or_else(|| ThreadError::Gone(seed.state_dir.clone()))?;
    let mut history = History::default();
    thread.records.into_iter().take(seed.events).for_each(|record| history.apply(record.body));
    if let Some((at, _)) = history.unanswered() {
        history.items.truncate(at);
    }
    let mut starts = history.items.iter().positions(Item::is_prompt).rev();
    let from = match seed.turns {
        Some(0) => history.items.len(),
        Some(turns) => starts.nth(turns - 1).unwrap_or(0),
        None => 0,
    };
    Ok(history.items.split_off(from))
}
