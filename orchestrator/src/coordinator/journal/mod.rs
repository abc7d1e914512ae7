//! The coordinator's copy of a run's state, which changes by appending to the run's log.

mod transcript;

use std::sync::Weak;

use crossbeam_channel::{Receiver, Sender};
use deepcode_mailbox::{Entry, Receipt, RunLease, Writer};
use deepcode_merge::crash_point;
use deepcode_run::{Event, Fact, Inbox, RunEvent, RunState, TaskEvent, TaskId};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(super) use self::transcript::Recorder;
use self::transcript::Tail;
use crate::Result;
use crate::clock::now;

pub(crate) struct Journal {
    state: Mutex<RunState>,
    writer: Writer,
    changed: (Sender<()>, Receiver<()>),
    inboxes: Mutex<Vec<(TaskId, watch::Sender<Inbox>)>>,
    /// What [`Self::write_tails`] writes, for as long as it lives.
    tails: Mutex<Vec<Weak<Tail>>>,
}

impl Journal {
    pub fn new(state: RunState, lease: RunLease) -> Result<Self> {
        let (state, writer) = (Mutex::new(state), Writer::start(lease)?);
        let changed = crossbeam_channel::bounded(1);
        Ok(Self { state, writer, changed, inboxes: Mutex::default(), tails: Mutex::default() })
    }

    pub fn lease(&self) -> &RunLease {
        self.writer.lease()
    }

    /// Gets a message after each change, or one for several.
    pub fn changes(&self) -> &Receiver<()> {
        &self.changed.1
    }

    /// Has the same effect on the dispatcher as a change.
    pub fn waker(&self) -> Sender<()> {
        self.changed.0.clone()
    }

    /// The inbox of `task`, which follows every event from now on.
    pub fn inbox(&self, task: TaskId) -> watch::Receiver<Inbox> {
        let state = self.state.lock();
        let (sender, receiver) = watch::channel(Inbox::of(&state, state.task(task)));
        self.inboxes.lock().push((task, sender));
        receiver
    }

    /// Tells the merge queue what came of an action. This alone is not logged.
    pub fn learn(&self, fact: Fact) {
        self.state.lock().learn(fact);
        self.changed.0.try_send(()).ok();
    }

    /// Looks at the state. Others wait meanwhile, so `look` does no I/O.
    pub fn read<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&self.state.lock())
    }

    /// Appends `events`, all or none, and waits until they are on disk.
    ///
    /// Whatever is done outside the log on the strength of an event comes after this.
    pub fn record(&self, events: impl IntoIterator<Item = impl Into<Event>>) -> Result<()> {
        let events = events.into_iter().map(Into::into).collect();
        self.decide(|_| events)
    }

    /// Like [`Self::record`], for events that hold only for the state as it is.
    pub fn decide(&self, decide: impl FnOnce(&RunState) -> Vec<Event>) -> Result<()> {
        self.decide_with(|state| (decide(state), Vec::new()))
    }

    /// Like [`Self::decide`], with other entries for the same transaction.
    pub fn decide_with(
        &self,
        decide: impl FnOnce(&RunState) -> (Vec<Event>, Vec<Entry>),
    ) -> Result<()> {
        if let Some(receipt) = self.append(decide)? {
            receipt.wait()?;
            crash_point();
        }
        Ok(())
    }

    /// Waits until all that was noted is on disk.
    pub fn flush(&self) -> Result<()> {
        self.confirm_lease().map(|()| crash_point())
    }

    /// Fails if this process can no longer write to the log.
    pub fn confirm_lease(&self) -> Result<()> {
        Ok(self.writer.append(Vec::new()).wait()?)
    }

    /// Appends without waiting. If the write fails, so does every later one that is waited for.
    pub fn note(&self, event: impl Into<Event>) {
        self.append(|_| (vec![event.into()], Vec::new())).ok();
    }

    /// Like [`Self::note`], for events that hold only for the state as it is.
    pub fn note_decided(&self, decide: impl FnOnce(&RunState) -> Vec<Event>) {
        self.append(|state| (decide(state), Vec::new())).ok();
    }

    /// Writes the newest output of whatever has printed too much for all of it to be kept.
    pub fn write_tails(&self) {
        let mut tails = self.tails.lock();
        tails.retain(|tail| tail.upgrade().inspect(|tail| tail.write(self)).is_some());
    }

    fn append(
        &self,
        decide: impl FnOnce(&RunState) -> (Vec<Event>, Vec<Entry>),
    ) -> Result<Option<Receipt>> {
        let mut state = self.state.lock();
        let (events, entries) = decide(&state);
        self.append_to(&mut state, events, entries)
    }

    fn append_to(
        &self,
        state: &mut RunState,
        events: Vec<Event>,
        mut entries: Vec<Entry>,
    ) -> Result<Option<Receipt>> {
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
                _ => {}
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        for event in &events {
            state.apply(at, event);
        }
        self.inboxes.lock().retain(|(task, inbox)| {
            let now = Inbox::of(state, state.task(*task));
            inbox.send_if_modified(|known| std::mem::replace(known, now) != *known);
            !inbox.is_closed()
        });
        self.changed.0.try_send(()).ok();
        // Still under the lock, so that the log has events in the order in which they were applied.
        Ok(Some(self.writer.append(entries)))
    }
}
