//! A checkout's `index.lock`, and a copy of its index to work on.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use crate::checkout::Checkout;
use crate::error::Context;
use crate::flush::flush;
use crate::git::{Git, LOCK_TIMEOUT};
use crate::{Obstacle, Repo, Result, crash_point, disk};

pub(crate) struct HeldIndex {
    pub git: Git,
    git_dir: PathBuf,
}

impl HeldIndex {
    /// Tells a lock of ours from one of git's.
    const MARK: &[u8] =
        b"deepcode is landing work here. If it was killed, run `deepcode resume`.\n";
    const COPY: &str = "deepcode-index";

    pub fn take(repo: &Repo, checkout: &Checkout) -> Result<Result<Self, Obstacle>> {
        let git_dir = checkout.git_dir.clone();
        let (index, lock) = (git_dir.join("index"), git_dir.join("index.lock"));
        let mut mark =
            tempfile::NamedTempFile::with_prefix_in("deepcode-", &git_dir).to("lock", &index)?;
        mark.write_all(Self::MARK).and_then(|()| mark.as_file().sync_data()).to("lock", &index)?;
        let started = Instant::now();
        while let Err(failure) = mark.persist_noclobber(&lock) {
            if failure.error.kind() != ErrorKind::AlreadyExists {
                return Err(failure.error).to("create", lock);
            } else if started.elapsed() > LOCK_TIMEOUT {
                let cause = format!("another git command holds {}", lock.display());
                return Ok(Err(Obstacle::Refused { cause }));
            }
            mark = failure.file;
            thread::sleep(Duration::from_millis(10));
        }
        let copy = git_dir.join(Self::COPY);
        let git = checkout.git(repo).env("GIT_INDEX_FILE", &copy);
        // That covers the shared part of a split index. A lazy fetch writes objects too.
        let git = git.config(["core.fsync=objects,reference,index"]);
        let held = Self { git, git_dir };
        disk::remove_all(&copy.with_extension("lock"))?;
        if index.exists() {
            disk::copy_index(&index, &copy)?
        } else {
            disk::remove_all(&copy)?
        }
        Ok(Ok(held))
    }

    pub fn release_stale(checkout: &Checkout) -> Result<()> {
        let lock = checkout.git_dir.join("index.lock");
        if fs::read(&lock).is_ok_and(|text| text == Self::MARK) {
            disk::remove_all(&lock)?;
        }
        disk::remove_all(&checkout.git_dir.join(Self::COPY))
    }

    pub fn publish(self) -> Result<()> {
        let (index, copy) = (self.git_dir.join("index"), self.git_dir.join(Self::COPY));
        // If git found nothing to change, it has not flushed the copy.
        flush(&[&copy])?;
        fs::rename(copy, &index).to("replace", index)?;
        crash_point();
        Ok(())
    }
}

impl Drop for HeldIndex {
    fn drop(&mut self) {
        fs::remove_file(self.git_dir.join(Self::COPY)).ok();
        fs::remove_file(self.git_dir.join("index.lock")).ok();
        // Otherwise a power cut could bring the lock back after the run has ended.
        flush(&[&self.git_dir]).ok();
    }
}
