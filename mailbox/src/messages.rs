//! Messages to a run's parent, each of which lasts only as long as its sender waits for it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lease::open_lock;
use crate::store::RUN;
use crate::{MessageId, Result, RunId, Store, StoreError};

/// A message that is waiting. Dropping this, or dying, withdraws it.
pub struct PendingRequest<'a> {
    store: &'a Store,
    id: MessageId,
    lock: (PathBuf, File),
}

impl PendingRequest<'_> {
    pub fn reply<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let sql = "SELECT id, 0, reply FROM messages WHERE id = ?1 AND reply IS NOT NULL";
        Ok(self.store.records(sql, [self.id.0])?.pop().map(|record| record.body))
    }
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        // With its lock gone, whoever next reads the run's messages deletes it.
        fs::remove_file(&self.lock.0).ok();
    }
}

impl Store {
    /// Leaves a message for whoever holds, or next takes, the run's lease.
    pub fn post(&self, run: &RunId, body: &impl Serialize) -> Result<PendingRequest<'_>> {
        static POSTED: AtomicU64 = AtomicU64::new(0);
        let moment = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let count = POSTED.fetch_add(1, Ordering::Relaxed);
        let name = format!("messages/{moment}-{}-{count}", std::process::id());
        let lock = open_lock(&self.dir, &name)?;
        lock.lock().map_err(StoreError::io(&self.dir))?;
        let sql =
            "INSERT INTO messages (run, body, lock) SELECT number, ?2, ?3 FROM runs WHERE id = ?1
                   RETURNING id";
        let values = [run.as_str(), &serde_json::to_string(body)?, &name];
        let id = MessageId(self.db.query_row(sql, values, |row| row.get(0))?);
        Ok(PendingRequest { store: self, id, lock: (self.dir.join("locks").join(name), lock) })
    }

    /// The run's messages whose senders still wait for a reply, in the order posted.
    pub fn unanswered<T: DeserializeOwned>(&self, run: &RunId) -> Result<Vec<(MessageId, T)>> {
        let sql = format!(
            "SELECT id, lock, iif(reply IS NULL, body, NULL) FROM messages WHERE {RUN} ORDER BY id"
        );
        let mut query = self.db.prepare_cached(&sql)?;
        let rows = query.query_map([run.as_str()], |row| row.try_into())?;
        let mut waiting = Vec::new();
        for (id, lock, body) in rows.collect::<Result<Vec<(i64, String, Option<String>)>, _>>()? {
            let lock = self.dir.join("locks").join(lock);
            if !File::open(&lock).is_ok_and(|lock| lock.try_lock_shared().is_err()) {
                self.db.execute("DELETE FROM messages WHERE id = ?1", [id])?;
                fs::remove_file(lock).ok();
            } else if let Some(body) = body {
                waiting.push((MessageId(id), serde_json::from_str(&body)?));
            }
        }
        Ok(waiting)
    }
}
