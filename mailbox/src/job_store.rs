//! The user's scheduled jobs, across repositories, and each time that one fired.

use std::fs::File;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::lease::{acquired, open_lock};
use crate::{Result, StoreError, schema};

const FILE: &str = "schedules.sqlite";

/// As for a repository's store: released steps never change.
const STEPS: [&str; 1] = ["
    CREATE TABLE jobs (
        name    TEXT PRIMARY KEY COLLATE NOCASE,
        paused  INTEGER NOT NULL,
        settled INTEGER NOT NULL,
        timing  TEXT NOT NULL,
        body    TEXT NOT NULL
    ) STRICT;
    CREATE TABLE firings (
        id   INTEGER PRIMARY KEY AUTOINCREMENT,
        job  TEXT NOT NULL COLLATE NOCASE,
        open INTEGER NOT NULL,
        body TEXT NOT NULL
    ) STRICT;
    CREATE INDEX firings_by_job ON firings (job, id);
"];

/// One connection to the user's jobs. Every call blocks.
pub struct JobStore {
    db: Connection,
    dir: PathBuf,
}

/// What it takes to tell whether a job is due.
#[derive(Clone, Debug, PartialEq)]
pub struct JobEntry<T> {
    pub name: String,
    pub paused: bool,
    /// Every due time up to this one has been dealt with. Milliseconds since the Unix epoch.
    pub settled: i64,
    pub timing: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FiringId(pub i64);

/// The right to run one job. It ends with its holder.
pub struct JobLease(File);

impl Drop for JobLease {
    /// Closing is not enough while a child that another thread has forked still has the file.
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

impl JobStore {
    /// Opens the job store in the existing folder `dir`, creating it if need be.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { db: schema::connect_to(dir, FILE, &STEPS)?, dir: dir.into() })
    }

    pub fn open_existing(dir: &Path) -> Result<Option<Self>> {
        dir.join(FILE).exists().then(|| Self::open(dir)).transpose()
    }

    /// Runs `step` while no other process can, and keeps its changes only if it succeeds.
    pub fn exclusively<T, E: From<StoreError>>(
        &self,
        step: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let turn = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)
            .map_err(StoreError::from)?;
        let outcome = step()?;
        turn.commit().map_err(StoreError::from)?;
        Ok(outcome)
    }

    /// Takes a job's lease, unless it is running. Call it [`exclusively`](Self::exclusively), so
    /// that a process that only looks is never taken for one that runs the job.
    pub fn try_lease(&self, name: &str) -> Result<Option<JobLease>> {
        let lock = open_lock(&self.dir, &format!("jobs/{name}"))?;
        Ok(acquired(lock.try_lock(), &self.dir)?.then(|| JobLease(lock)))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let mut query = self.db.prepare_cached("SELECT name FROM jobs ORDER BY name")?;
        Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn job_entry<T: DeserializeOwned>(&self, name: &str) -> Result<Option<JobEntry<T>>> {
        let sql = "SELECT name, paused, settled, timing FROM jobs WHERE name = ?1";
        let row: Option<(_, _, _, String)> =
            self.db.query_row(sql, [name], |row| row.try_into()).optional()?;
        let Some((name, paused, settled, timing)) = row else { return Ok(None) };
        Ok(Some(JobEntry { name, paused, settled, timing: serde_json::from_str(&timing)? }))
    }

    /// The job itself, which may be large.
    pub fn job<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let sql = "SELECT body FROM jobs WHERE name = ?1";
        let body: String = self.db.query_row(sql, [name], |row| row.get(0))?;
        Ok(serde_json::from_str(&body)?)
    }

    /// Adds a job, or replaces the one of that name and keeps its firings.
    pub fn put(&self, entry: &JobEntry<impl Serialize>, job: &impl Serialize) -> Result<()> {
        let JobEntry { name, paused, settled, timing } = entry;
        let (timing, job) = (serde_json::to_string(timing)?, serde_json::to_string(job)?);
        let sql = "REPLACE INTO jobs VALUES (?1, ?2, ?3, ?4, ?5)";
        self.db.execute(sql, params![name, paused, settled, timing, job])?;
        Ok(())
    }

    pub fn settle(&self, name: &str, paused: bool, settled: i64) -> Result<()> {
        let sql = "UPDATE jobs SET paused = ?2, settled = ?3 WHERE name = ?1";
        self.db.execute(sql, params![name, paused, settled])?;
        Ok(())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.db.execute("DELETE FROM firings WHERE job = ?1", [name])?;
        self.db.execute("DELETE FROM jobs WHERE name = ?1", [name])?;
        Ok(())
    }

    /// Records a firing, which is `open` until it has come to an end.
    pub fn add_firing(&self, name: &str, open: bool, firing: &impl Serialize) -> Result<FiringId> {
        let sql = "INSERT INTO firings (job, open, body) VALUES (?1, ?2, ?3)";
        self.db.execute(sql, params![name, open, serde_json::to_string(firing)?])?;
        Ok(FiringId(self.db.last_insert_rowid()))
    }

    pub fn update_firing(&self, id: FiringId, open: bool, firing: &impl Serialize) -> Result<()> {
        let sql = "UPDATE firings SET open = ?2, body = ?3 WHERE id = ?1";
        self.db.execute(sql, params![id.0, open, serde_json::to_string(firing)?])?;
        Ok(())
    }

    pub fn open_firing<T: DeserializeOwned>(&self, name: &str) -> Result<Option<(FiringId, T)>> {
        let sql = "SELECT id, body FROM firings WHERE job = ?1 AND open LIMIT ?2";
        Ok(self.select(sql, name, 1)?.pop())
    }

    /// Up to `limit` of a job's firings, newest first.
    pub fn firings<T: DeserializeOwned>(
        &self,
        name: &str,
        limit: u32,
    ) -> Result<Vec<(FiringId, T)>> {
        let sql = "SELECT id, body FROM firings WHERE job = ?1 ORDER BY id DESC LIMIT ?2";
        self.select(sql, name, limit)
    }

    /// Forgets the firings that have ended, but for the newest `keep`, and returns them.
    pub fn prune<T: DeserializeOwned>(&self, name: &str, keep: u32) -> Result<Vec<(FiringId, T)>> {
        let sql = "DELETE FROM firings WHERE id IN (
                       SELECT id FROM firings WHERE job = ?1 AND NOT open
                       ORDER BY id DESC LIMIT -1 OFFSET ?2
                   ) RETURNING id, body";
        self.select(sql, name, keep)
    }

    fn select<T: DeserializeOwned>(
        &self,
        sql: &str,
        name: &str,
        number: u32,
    ) -> Result<Vec<(FiringId, T)>> {
        let mut query = self.db.prepare_cached(sql)?;
        let rows = query.query_and_then(params![name, number], |row| {
            Ok((FiringId(row.get(0)?), serde_json::from_str(&row.get::<_, String>(1)?)?))
        })?;
        rows.collect()
    }
}
