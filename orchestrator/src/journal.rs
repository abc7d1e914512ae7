//! The parent's hold on a run: its state, which changes only by appending to its log.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crossbeam_channel::{Receiver, Sender};
use deepcode_mailbox::{Entry, Receipt, RunLease, Writer};
use deepcode_merge::crash_point;
use tokio::sync::watch;

use crate::Result;
use crate::event::{Event, RunEvent, TaskEvent, now};
use crate::state::RunState;
use crate::transcript::Tail;

pub(crate) struct Journal {
    state: Mutex<RunState>,
    writer: Writer,
    changed: (Sender<()>, Receiver<()>),
    turn_news: watch::Sender<()>,
    tails: Mutex<Vec<Weak<Tail>>>,
}

impl Journal {
    pub fn new(state: RunState, lease: RunLease) -> Result<Self> {
        let changed = crossbeam_channel::bounded(1);
        Ok(Self {
            state: Mutex::new(state),
            writer: Writer::start(lease)?,
            changed,
            turn_news: watch::Sender::new(()),
            tails: Mutex::default(),
        })
    }

    pub fn lease(&self) -> &RunLease {
        self.writer.lease()
    }

    /// Gets a message after each change, or one for several.
    pub fn changes(&self) -> &Receiver<()> {
        &self.changed.1
    }

    /// Has the same effect on the dispatcher as a change.
    pub fn doorbell(&self) -> Sender<()> {
        self.changed.0.clone()
    }

    /// Changes when a task is sent mail, is interrupted or has spent more.
    pub fn turn_news(&self) -> watch::Receiver<()> {
        self.turn_news.subscribe()
    }

    /// Looks at the state. Others wait meanwhile, so `look` does no I/O.
    pub fn read<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&self.lock())
    }

    /// Appends `events`, all or none, and waits until they are on disk.
    ///
    /// Whatever is done outside the log on the strength of an event comes after this.
    pub fn record(&self, events: impl IntoIterator<Item = impl Into<Event>>) -> Result<()> {
        let events = events.into_iter().map(Into::into).collect();
        self.decide(|_| (events, Vec::new()))
    }

    /// Like [`Self::record`], for events (and other entries) that hold only for the state as it is.
    pub fn decide(&self, decide: impl FnOnce(&RunState) -> (Vec<Event>, Vec<Entry>)) -> Result<()> {
        if let Some(receipt) = self.append(decide)? {
            receipt.wait()?;
            crash_point();
        }
        Ok(())
    }

    /// Fails if this process can no longer write to the log.
    pub fn confirm_lease(&self) -> Result<()> {
        Ok(self.writer.append(Vec::new()).wait()?)
    }

    /// Appends without waiting. If the write fails, so does every later one that is waited for.
    pub fn note(&self, event: impl Into<Event>) {
        self.append(|_| (vec![event.into()], Vec::new())).ok();
    }

    /// Appends to a transcript, without waiting.
    pub fn transcribe(&self, entries: Vec<Entry>) {
        self.writer.append(entries);
    }

    /// Has [`Self::write_tails`] write `tail` for as long as it lives.
    pub fn follow(&self, tail: &Arc<Tail>) {
        self.tails.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(tail));
    }

    /// Writes the newest output of whatever has printed too much for all of it to be kept.
    pub fn write_tails(&self) {
        let mut tails = self.tails.lock().unwrap_or_else(PoisonError::into_inner);
        tails.retain(|tail| tail.upgrade().inspect(|tail| tail.write(self)).is_some());
    }

    fn append(
        &self,
        decide: impl FnOnce(&RunState) -> (Vec<Event>, Vec<Entry>),
    ) -> Result<Option<Receipt>> {
        let mut state = self.lock();
        let (events, mut entries) = decide(&state);
        let at = now();
        for event in &events {
            entries.push(Entry::event(at, event)?);
            match event {
                Event::Run(RunEvent::TasksAdded { tasks }) => {
                    let names = tasks.iter().flat_map(|task| {
                        task.entrants().map(|(name, _)| name).chain([task.name.clone()])
                    });
                    entries.extend(names.map(|name| Entry::thread(&name.folded())));
                }
                Event::Task { task, event: TaskEvent::Retried { spec: Some(_), .. } } => {
                    entries.push(Entry::thread(&task.folded()));
                }
                Event::Task {
                    event:
                        TaskEvent::Mailed { .. } | TaskEvent::Interrupted | TaskEvent::Spent { .. },
                    ..
                } => {
                    self.turn_news.send_replace(());
                }
                _ => {}
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        for event in &events {
            state.apply(at, event);
        }
        self.changed.0.try_send(()).ok();
        // Still under the lock, so that the log has events in the order in which they were applied.
        Ok(Some(self.writer.append(entries)))
    }

    fn lock(&self) -> MutexGuard<'_, RunState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
