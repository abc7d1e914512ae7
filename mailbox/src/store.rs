//! A connection to a repository's store, and its queries. Appends to the log go through `writer`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::de::DeserializeOwned;

use crate::{Result, RunId, Seq, schema};

/// One connection to a repository's store. Every call blocks.
pub struct Store {
    pub(crate) db: Connection,
    pub(crate) dir: PathBuf,
}

/// An entry of an event log or a transcript.
#[derive(Clone, Debug, PartialEq)]
pub struct Record<T> {
    pub seq: Seq,
    /// Milliseconds since the Unix epoch.
    pub at: i64,
    pub body: T,
}

pub(crate) const RUN: &str = "run = (SELECT number FROM runs WHERE id = ?1)";

impl Store {
    /// Opens the store in the existing folder `dir`, creating it if need be.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { db: schema::connect(dir)?, dir: dir.into() })
    }

    /// Opens the store in `dir` if there is one.
    pub fn open_existing(dir: &Path) -> Result<Option<Self>> {
        dir.join(schema::FILE).exists().then(|| Self::open(dir)).transpose()
    }

    /// Up to `limit` runs, first the one that last got a thread. One with none was never started.
    pub fn runs(&self, limit: usize) -> Result<Vec<RunId>> {
        let sql = "SELECT id FROM runs WHERE added NOT NULL ORDER BY added DESC LIMIT ?1";
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let mut query = self.db.prepare(sql)?;
        Ok(query.query_map([limit], run_id)?.collect::<Result<_, _>>()?)
    }

    pub fn has_run(&self, run: &RunId) -> Result<bool> {
        let sql = "SELECT 1 FROM runs WHERE id = ?1 AND added NOT NULL";
        Ok(self.db.prepare_cached(sql)?.exists([run.as_str()])?)
    }

    /// The run in which a thread of this name was last started.
    pub fn newest_with_thread(&self, name: &str) -> Result<Option<RunId>> {
        let sql = "SELECT id FROM threads JOIN runs ON run = number WHERE name = ?1
                   ORDER BY seq DESC LIMIT 1";
        Ok(self.db.query_row(sql, [name], run_id).optional()?)
    }

    /// A run's events past `after`, oldest first.
    pub fn events<T: DeserializeOwned>(&self, run: &RunId, after: Seq) -> Result<Vec<Record<T>>> {
        let sql = format!("SELECT seq, at, body FROM events WHERE {RUN} AND seq > ?2 ORDER BY seq");
        self.records(&sql, params![run.as_str(), after.0])
    }

    pub fn first_event<T: DeserializeOwned>(&self, run: &RunId) -> Result<Option<T>> {
        let sql = format!("SELECT seq, at, body FROM events WHERE {RUN} ORDER BY seq LIMIT 1");
        Ok(self.records(&sql, [run.as_str()])?.pop().map(|record| record.body))
    }

    /// A run's marks: how far its readers have got, by whatever they name that.
    pub fn marks(&self, run: &RunId) -> Result<HashMap<String, u64>> {
        let mut query =
            self.db.prepare_cached(&format!("SELECT name, value FROM marks WHERE {RUN}"))?;
        let rows = query.query_map([run.as_str()], |row| {
            Ok((row.get(0)?, row.get::<_, i64>(1)?.cast_unsigned()))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Sets marks. Unlike the log, they need no lease.
    pub fn mark(&self, run: &RunId, marks: impl IntoIterator<Item = (String, u64)>) -> Result<()> {
        let marks: HashMap<_, _> = marks.into_iter().collect();
        let sql = "INSERT OR REPLACE INTO marks (run, name, value)
                   SELECT number, key, value FROM runs, json_each(?2) WHERE runs.id = ?1";
        if !marks.is_empty() {
            self.db.execute(sql, [run.as_str(), &serde_json::to_string(&marks)?])?;
        }
        Ok(())
    }

    /// What a thread said and did past `after`, oldest first.
    pub fn transcript<T: DeserializeOwned>(
        &self,
        run: &RunId,
        thread: &str,
        after: Seq,
    ) -> Result<Vec<Record<T>>> {
        let sql = format!(
            "SELECT seq, at, body FROM transcripts WHERE {RUN} AND thread = ?2 AND seq > ?3
             ORDER BY seq"
        );
        self.records(&sql, params![run.as_str(), thread, after.0])
    }

    /// The last `count` entries of a thread's transcript, newest first.
    pub fn transcript_tail<T: DeserializeOwned>(
        &self,
        run: &RunId,
        thread: &str,
        count: u32,
    ) -> Result<Vec<Record<T>>> {
        self.transcript_between(run, (thread, None), (Seq::default(), Seq::END), count)
    }

    /// Up to `count` entries of a thread's transcript between two positions, newest first. With
    /// `check`, only those of that check.
    pub fn transcript_between<T: DeserializeOwned>(
        &self,
        run: &RunId,
        (thread, check): (&str, Option<u32>),
        (after, before): (Seq, Seq),
        count: u32,
    ) -> Result<Vec<Record<T>>> {
        let sql = format!(
            "SELECT seq, at, body FROM transcripts WHERE {RUN} AND thread = ?2
             AND seq > ?3 AND seq < ?4 AND (?5 ISNULL OR json_extract(body, '$.check') = ?5)
             ORDER BY seq DESC LIMIT ?6"
        );
        self.records(&sql, params![run.as_str(), thread, after.0, before.0, check, count])
    }

    /// Differs from its last value if another connection has written since.
    pub fn revision(&self) -> Result<i64> {
        Ok(self.db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
    }

    /// Every run with the position of its last event, in the order of [`Self::runs`].
    pub fn last_events(&self) -> Result<Vec<(RunId, Seq)>> {
        let sql = "SELECT id, (SELECT coalesce(max(seq), 0) FROM events WHERE run = number)
                   FROM runs WHERE added NOT NULL ORDER BY added DESC";
        let mut query = self.db.prepare_cached(sql)?;
        let rows = query.query_map([], |row| Ok((run_id(row)?, Seq(row.get(1)?))))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Whether `what` is among the things that any run has lately seen pass.
    pub fn has_passed(&self, what: &str) -> Result<bool> {
        Ok(self.db.prepare("SELECT 1 FROM passes WHERE what = ?1")?.exists([what])?)
    }

    /// The bytes that a run's transcripts take.
    pub fn transcript_size(&self, run: &RunId) -> Result<u64> {
        let sql =
            format!("SELECT coalesce(sum(octet_length(body)), 0) FROM transcripts WHERE {RUN}");
        Ok(self.db.query_row(&sql, [run.as_str()], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    /// Deletes a run's transcripts and gives their space back. Its events stay.
    pub fn delete_transcripts(&self, run: &RunId) -> Result<()> {
        self.db.execute(&format!("DELETE FROM transcripts WHERE {RUN}"), [run.as_str()])?;
        Ok(self.db.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
    }

    pub(crate) fn records<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<Record<T>>> {
        let mut query = self.db.prepare_cached(sql)?;
        let rows = query.query_and_then(params, |row| {
            let body = serde_json::from_str(&row.get::<_, String>(2)?)?;
            Ok(Record { seq: Seq(row.get(0)?), at: row.get(1)?, body })
        })?;
        rows.collect()
    }
}

fn run_id(row: &rusqlite::Row) -> rusqlite::Result<RunId> {
    Ok(row.get_ref(0)?.as_str()?.parse().map_err(rusqlite::types::FromSqlError::other)?)
}
