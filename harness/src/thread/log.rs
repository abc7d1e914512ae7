//! Appending to a thread's log.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_mailbox::{Entry, Receipt, RunId, Seq, Store, StoreError, Writer};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Event, History, ThreadError};

/// The harness's part of a thread's folder, which other agents may have used too.
pub(super) fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("native")
}

/// A thread has a store to itself, so that agents never wait for each other's writes.
pub(super) fn name() -> RunId {
    "thread".parse().expect("a valid id")
}

pub(crate) struct Log {
    pub dir: PathBuf,
    writer: Mutex<Option<Writer>>,
}

impl Log {
    /// Takes the thread's lease and folds what it holds. It blocks.
    pub fn open(state_dir: &Path) -> Result<(Self, History), ThreadError> {
        let dir = folder(state_dir);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.map_err(|cause| ThreadError::Io { path: dir.clone(), cause })?;
        let store = Store::open(&dir)?;
        // A process that is being started shares the last turn's lock for an instant.
        let mut tries = 0..100;
        let lease = loop {
            match store.try_lease(&name())? {
                Some(lease) => break lease,
                None if tries.next().is_some() => std::thread::sleep(Duration::from_millis(10)),
                None => return Err(ThreadError::Busy),
            }
        };
        let mut history = History::default();
        for record in store.events(&name(), Seq::default())? {
            history.apply(record.body);
        }
        Ok((Self { dir, writer: Mutex::new(Some(Writer::start(lease)?)) }, history))
    }

    /// Queues an event. If it cannot be written, the next [`Self::sync`] says so.
    pub fn append(&self, event: &Event) {
        let entry = Entry::event(Timestamp::now().as_millisecond(), event);
        self.send(vec![entry.expect("events are plain JSON")]);
    }

    /// Waits until every event so far is on disk.
    pub async fn sync(&self) -> Result<(), StoreError> {
        self.send(Vec::new()).ok_or(StoreError::Closed)?.durable().await
    }

    /// Gives up the lease.
    pub async fn close(&self) {
        let writer = self.writer.lock().take();
        deepcode_worker::spawn_blocking(move || drop(writer)).await.ok();
    }

    fn send(&self, entries: Vec<Entry>) -> Option<Receipt> {
        self.writer.lock().as_ref().map(|writer| writer.append(entries))
    }
}
