//! The thread that appends to one run's log, committing whatever is waiting in one transaction.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};
use rusqlite::{Connection, ToSql, TransactionBehavior, params};
use serde::Serialize;
use tokio::sync::oneshot;

use crate::{MessageId, Result, RunLease, StoreError, schema};

/// Something to append, already encoded.
pub struct Entry(Row);

enum Row {
    Event { at: i64, body: String },
    Thread { name: String },
    Pass { what: String },
    Transcript { thread: String, at: i64, body: String },
    Cut { thread: String, attempt: u32, kept: u32, count: u32, mark: Option<String> },
    Reply { to: MessageId, body: String },
}

impl Entry {
    pub fn event(at: i64, body: &impl Serialize) -> Result<Self> {
        Ok(Self(Row::Event { at, body: serde_json::to_string(body)? }))
    }

    /// Makes the run findable by the name of the thread that the event before this starts.
    pub fn thread(name: &str) -> Self {
        Self(Row::Thread { name: name.into() })
    }

    /// Lets later runs know, for a while, that `what` has passed.
    pub fn pass(what: String) -> Self {
        Self(Row::Pass { what })
    }

    pub fn transcript(thread: &str, at: i64, body: &impl Serialize) -> Result<Self> {
        Ok(Self(Row::Transcript { thread: thread.into(), at, body: serde_json::to_string(body)? }))
    }

    /// Deletes `count` entries of one `attempt` in a transcript, from just before its last `kept`. If there is a
    /// `mark`, that takes the place of the newest of them.
    pub fn cut(
        thread: &str,
        attempt: u32,
        kept: u32,
        count: u32,
        mark: Option<&impl Serialize>,
    ) -> Result<Self> {
        let mark = mark.map(serde_json::to_string).transpose()?;
        Ok(Self(Row::Cut { thread: thread.into(), attempt, kept, count, mark }))
    }

    /// Answers a message. Appended together with the events it caused, it is acted on exactly once.
    pub fn reply(to: MessageId, body: &impl Serialize) -> Result<Self> {
        Ok(Self(Row::Reply { to, body: serde_json::to_string(body)? }))
    }
}

struct Append {
    entries: Vec<Entry>,
    done: oneshot::Sender<Result<()>>,
}

/// Says when an append, and every one before it, is on disk.
pub struct Receipt(oneshot::Receiver<Result<()>>);

impl Receipt {
    pub async fn durable(self) -> Result<()> {
        self.0.await.unwrap_or(Err(StoreError::Closed))
    }

    /// For threads outside the async runtime.
    pub fn wait(self) -> Result<()> {
        self.0.blocking_recv().unwrap_or(Err(StoreError::Closed))
    }
}

/// Appends to the log of a leased run, in the order of the calls.
///
/// After one failure every later append fails too, so the log never has a gap.
pub struct Writer {
    lease: Arc<RunLease>,
    appends: Option<Sender<Append>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(lease: RunLease) -> Result<Self> {
        let db = schema::connect(&lease.dir)?;
        let lease = Arc::new(lease);
        let (appends, queue) = crossbeam_channel::unbounded();
        let held = Arc::clone(&lease);
        let thread = thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(db, &held, &queue))
            .map_err(StoreError::io(&lease.dir))?;
        Ok(Self { lease, appends: Some(appends), thread: Some(thread) })
    }

    pub fn lease(&self) -> &RunLease {
        &self.lease
    }

    /// Queues `entries`, to be written all or not at all. Never blocks.
    pub fn append(&self, entries: Vec<Entry>) -> Receipt {
        let (done, receipt) = oneshot::channel();
        if let Some(appends) = &self.appends {
            // If the thread is gone, the dropped sender tells the receipt.
            appends.send(Append { entries, done }).ok();
        }
        Receipt(receipt)
    }
}

impl Drop for Writer {
    /// The lease must outlast the last write.
    fn drop(&mut self) {
        self.appends = None;
        self.thread.take().map(JoinHandle::join);
    }
}

fn serve(mut db: Connection, lease: &RunLease, queue: &Receiver<Append>) {
    let mut outcome = Ok(());
    while let Ok(first) = queue.recv() {
        let batch: Vec<_> = [first].into_iter().chain(queue.try_iter().take(1024)).collect();
        outcome = outcome.and_then(|()| commit(&mut db, lease, &batch));
        for append in batch {
            append.done.send(outcome.clone()).ok();
        }
    }
}

fn commit(db: &mut Connection, lease: &RunLease, batch: &[Append]) -> Result<()> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let run = lease.number;
    let epoch: i64 = db
        .prepare_cached("SELECT epoch FROM runs WHERE number = ?1")?
        .query_row([run], |row| row.get(0))?;
    if epoch != lease.epoch {
        return Err(StoreError::Fenced(lease.run.clone()));
    }
    let execute = |sql: &str, values: &[&dyn ToSql]| db.prepare_cached(sql)?.execute(values);
    for Entry(row) in batch.iter().flat_map(|append| &append.entries) {
        match row {
            Row::Event { at, body } => {
                let sql = "INSERT INTO events (run, at, body) VALUES (?1, ?2, ?3)";
                execute(sql, params![run, at, body])
            }
            Row::Thread { name } => {
                let sql = "UPDATE runs SET added = (SELECT max(seq) FROM events) WHERE number = ?1";
                execute(sql, params![run])?;
                let sql = "INSERT OR REPLACE INTO threads SELECT ?1, number, added FROM runs WHERE number = ?2";
                execute(sql, params![name, run])
            }
            Row::Pass { what } => {
                execute("INSERT INTO passes (what) VALUES (?1)", params![what])?;
                execute("DELETE FROM passes WHERE number <= last_insert_rowid() - 256", params![])
            }
            Row::Transcript { thread, at, body } => {
                let sql = "INSERT INTO transcripts (run, thread, at, body) VALUES (?1, ?2, ?3, ?4)";
                execute(sql, params![run, thread, at, body])
            }
            Row::Cut { thread, attempt, kept, count, mark } => {
                const ROWS: &str =
                    "seq IN (SELECT seq FROM transcripts WHERE run = ?1 AND thread = ?2
                                    AND body ->> 'attempt' = ?5 ORDER BY seq DESC LIMIT ?3 OFFSET ?4)";
                let marked = u32::from(mark.is_some()).min(*count);
                let sql = format!("UPDATE transcripts SET body = ?6 WHERE {ROWS}");
                execute(&sql, params![run, thread, marked, kept, attempt, mark])?;
                let sql = format!("DELETE FROM transcripts WHERE {ROWS}");
                execute(&sql, params![run, thread, count - marked, kept + marked, attempt])
            }
            Row::Reply { to, body } => {
                execute("UPDATE messages SET reply = ?2 WHERE id = ?1", params![to.0, body])
            }
        }?;
    }
    Ok(db.commit()?)
}
