//! The tables, and opening a database of any released version.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};

use crate::lease::open_lock;
use crate::{Result, StoreError};

/// Step `n` takes a database from version `n` to `n + 1`. Released steps never change.
///
/// A new kind of event needs a step too, if only an empty one, so that older programs refuse the
/// store instead of misreading it.
const STEPS: [&str; 2] = [
    "
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY,
        id     TEXT NOT NULL UNIQUE,
        epoch  INTEGER NOT NULL DEFAULT 0,
        added  INTEGER
    ) STRICT;
    CREATE INDEX runs_by_added ON runs (added);
    CREATE TABLE events (
        seq  INTEGER PRIMARY KEY,
        run  INTEGER NOT NULL REFERENCES runs,
        at   INTEGER NOT NULL,
        body TEXT NOT NULL
    ) STRICT;
    CREATE INDEX events_by_run ON events (run, seq);
    CREATE TABLE threads (
        name TEXT NOT NULL,
        run  INTEGER NOT NULL REFERENCES runs,
        seq  INTEGER NOT NULL,
        PRIMARY KEY (name, run)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE transcripts (
        seq    INTEGER PRIMARY KEY,
        run    INTEGER NOT NULL REFERENCES runs,
        thread TEXT NOT NULL,
        at     INTEGER NOT NULL,
        body   TEXT NOT NULL
    ) STRICT;
    CREATE INDEX transcripts_by_thread ON transcripts (run, thread, seq);
    CREATE TABLE messages (
        id    INTEGER PRIMARY KEY AUTOINCREMENT,
        run   INTEGER NOT NULL REFERENCES runs,
        body  TEXT NOT NULL,
        reply TEXT,
        lock  TEXT NOT NULL
    ) STRICT;
    CREATE TABLE passes (
        number INTEGER PRIMARY KEY,
        what   TEXT NOT NULL
    ) STRICT;
    CREATE TABLE marks (
        run   INTEGER NOT NULL REFERENCES runs,
        name  TEXT NOT NULL,
        value INTEGER NOT NULL,
        PRIMARY KEY (run, name)
    ) STRICT, WITHOUT ROWID;
",
    "",
];

/// The version of the format that this program writes.
pub const SCHEMA_VERSION: u32 = STEPS.len() as u32;

pub(crate) const FILE: &str = "store.sqlite";

/// Opens the database in `dir`, creating or upgrading it. A newer one is refused untouched.
pub(crate) fn connect(dir: &Path) -> Result<Connection> {
    connect_to(dir, FILE, &STEPS)
}

/// Likewise for any database `file`, whose versions are the results of its `steps`.
pub(crate) fn connect_to(dir: &Path, file: &str, steps: &[&str]) -> Result<Connection> {
    let (path, newest) = (dir.join(file), steps.len() as u32);
    let mut db = Connection::open(&path)?;
    db.busy_timeout(Duration::from_secs(60))?;
    db.pragma_update(None, "synchronous", "FULL")?;
    // On macOS, a plain `fsync` stops at the drive's cache.
    db.pragma_update(None, "fullfsync", true)?;
    if supported_version(&db, &path, newest)? == newest {
        return Ok(db);
    }
    // SQLite does not wait its turn to change the journal mode, so first openers queue here.
    let turn = open_lock(dir, "schema")?;
    turn.lock().map_err(StoreError::io(dir))?;
    let version = supported_version(&db, &path, newest)?;
    if version == 0 {
        db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        db.pragma_update(None, "journal_mode", "WAL")?;
    }
    let upgrade = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for step in steps.iter().skip(version as usize) {
        upgrade.execute_batch(step)?;
    }
    upgrade.pragma_update(None, "user_version", newest)?;
    upgrade.commit()?;
    Ok(db)
}

fn supported_version(db: &Connection, path: &Path, newest: u32) -> Result<u32> {
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found if found > newest => Err(StoreError::TooNew { path: path.into(), found, newest }),
        found => Ok(found),
    }
}
