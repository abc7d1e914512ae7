//! Leases on runs and threads: OS file locks, which end with their holder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use crate::{Result, RunId, Store, StoreError};

/// The right to append to one run's log.
///
/// Taking it raises the run's epoch, and every append checks the epoch. So a holder whose lock
/// file was deleted under it can write nothing once another process has taken over.
#[derive(Debug)]
pub struct RunLease {
    pub(crate) run: RunId,
    pub(crate) number: i64,
    pub(crate) epoch: i64,
    pub(crate) dir: PathBuf,
    lock: File,
}

impl RunLease {
    /// Takes a thread's lease, or returns `None` while processes of an earlier holder still live.
    pub fn try_thread(&self, thread: usize) -> Result<Option<File>> {
        let lock = open_lock(&self.dir, &format!("threads/{}/{thread}", self.run))?;
        Ok(acquired(lock.try_lock(), &self.dir)?.then_some(lock))
    }

    /// The lock, to be the stdin of a process that will [inherit](Store::inherit_lease) the lease.
    pub fn share(&self) -> io::Result<File> {
        self.lock.try_clone()
    }

    /// Removes the lock files of the threads that nothing holds.
    pub fn tidy(&self) {
        let threads = self.dir.join("locks/threads").join(self.run.as_str());
        for entry in fs::read_dir(&threads).into_iter().flatten().flatten() {
            if File::open(entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
                fs::remove_file(entry.path()).ok();
            }
        }
        fs::remove_dir(threads).ok();
    }
}

impl Store {
    /// Takes the lease on `run`, or returns `None` if a live process holds it.
    pub fn try_lease(&self, run: &RunId) -> Result<Option<RunLease>> {
        let lock = open_lock(&self.dir, &format!("runs/{run}"))?;
        while !acquired(lock.try_lock(), &self.dir)? {
            if self.is_leased(run)? {
                return Ok(None);
            }
            // Only another process's `is_leased` stood in the way.
            thread::sleep(Duration::from_millis(1));
        }
        self.begin_epoch(run, lock).map(Some)
    }

    /// Takes over the lease whose lock this process was given as its stdin.
    pub fn inherit_lease(&self, run: &RunId) -> Result<RunLease> {
        let expected = open_lock(&self.dir, &format!("runs/{run}"))?;
        let inherit = || {
            let lock = File::from(io::stdin().as_fd().try_clone_to_owned()?);
            let is_expected = lock.metadata()?.ino() == expected.metadata()?.ino();
            Ok((is_expected && lock.try_lock().is_ok()).then_some(lock))
        };
        let lock = inherit().map_err(StoreError::io(&self.dir))?;
        self.begin_epoch(run, lock.ok_or_else(|| StoreError::Fenced(run.clone()))?)
    }

    fn begin_epoch(&self, run: &RunId, lock: File) -> Result<RunLease> {
        // Until `tidy`, this folder marks the run as one that may be leased.
        let threads = self.dir.join("locks/threads").join(run.as_str());
        fs::create_dir_all(&threads).map_err(StoreError::io(threads))?;
        let (number, epoch) = self.db.query_row(
            "INSERT INTO runs (id, epoch) VALUES (?1, 1)
             ON CONFLICT (id) DO UPDATE SET epoch = epoch + 1 RETURNING number, epoch",
            [run.as_str()],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )?;
        Ok(RunLease { run: run.clone(), number, epoch, dir: self.dir.clone(), lock })
    }

    /// The runs whose lease a live process holds, newest first.
    pub fn leased_runs(&self) -> Result<Vec<RunId>> {
        let mut leased = Vec::new();
        for entry in fs::read_dir(self.dir.join("locks/threads")).into_iter().flatten().flatten() {
            let Ok(run) = entry.file_name().to_string_lossy().parse() else { continue };
            leased.extend(self.is_leased(&run)?.then_some(run));
        }
        let mut runs = if leased.is_empty() { Vec::new() } else { self.runs(usize::MAX)? };
        runs.retain(|run| leased.contains(run));
        Ok(runs)
    }

    /// Whether a live process holds the lease on `run`.
    pub fn is_leased(&self, run: &RunId) -> Result<bool> {
        let path = self.dir.join("locks/runs").join(run.as_str());
        match File::open(&path) {
            Ok(lock) => Ok(!acquired(lock.try_lock_shared(), &path)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(StoreError::io(path)(error)),
        }
    }
}

pub(crate) fn open_lock(dir: &Path, name: &str) -> Result<File> {
    let path = dir.join("locks").join(name);
    // `dir` itself is never made: it may be in a repository that has been moved.
    fs::metadata(dir)
        .and_then(|_| path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| File::options().append(true).create(true).open(&path))
        .map_err(StoreError::io(path))
}

pub(crate) fn acquired(attempt: Result<(), TryLockError>, path: &Path) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(StoreError::io(path)(error)),
    }
}
