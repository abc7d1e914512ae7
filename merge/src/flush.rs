//! Making what was written survive a power cut. docs/architecture.md gives the order.

use std::fs::File;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::{Branch, Oid, RefName, Repo, Result, disk};

/// Flushing a whole file system also waits for other programs' writes, so it pays only past this.
#[cfg(target_os = "linux")]
const MOST_ONE_BY_ONE: usize = 512;
/// Flushes that overlap share one commit of the file system's journal.
const THREADS: usize = 8;

/// Returns once these files and folders, all on one file system, are on disk. For a folder that
/// means its entries. Links and what is missing are passed over: their folder records them.
pub(crate) fn flush(paths: &[impl AsRef<Path>]) -> Result<()> {
    flush_paths(&Vec::from_iter(paths.iter().map(AsRef::as_ref)))
}

fn flush_paths(paths: &[&Path]) -> Result<()> {
    let any = || paths.iter().find_map(|path| Some((open(path)?, *path)));
    #[cfg(target_os = "linux")]
    if paths.len() > MOST_ONE_BY_ONE {
        return any().map_or(Ok(()), |(file, path)| rustix::fs::syncfs(file).to("flush", path));
    }
    let each = |paths: &[&Path]| paths.iter().copied().try_for_each(flush_one);
    let mut shares = paths.chunks(paths.len().div_ceil(THREADS).max(1));
    thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || each(share))).collect();
        each(own)?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|it| resume_unwind(it)))
    })?;
    // There `fsync` stops at the drive's cache, which one `sync_all` empties.
    match cfg!(target_os = "macos").then(any).flatten() {
        Some((file, path)) => file.sync_all().to("flush", path),
        None => Ok(()),
    }
}

/// Flushes `root`, everything beneath it, and its own entry.
pub fn flush_all(root: &Path) -> Result<()> {
    let mut paths = disk::all_paths(root);
    paths.extend(root.parent().filter(|_| !paths.is_empty()).map(Path::to_owned));
    flush(&paths)
}

fn open(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
}

fn flush_one(path: &Path) -> Result<()> {
    match open(path).map(rustix::fs::fsync) {
        // Pipes have nothing to flush, and some shared folders cannot.
        None | Some(Ok(()) | Err(Errno::INVAL | Errno::NOTSUP)) => Ok(()),
        Some(Err(error)) => Err(error).to("flush", path),
    }
}

impl Repo {
    /// Git flushes a ref's content, and not the rename that puts it in place.
    pub(crate) fn flush_ref(&self, name: &RefName) -> Result<()> {
        let loose = self.common_dir.join(name.as_str());
        let reftable = self.common_dir.join("reftable");
        let folder = loose.ancestors().skip(1).find(|folder| folder.is_dir());
        flush(&[folder.filter(|_| !reftable.is_dir()).unwrap_or(&reftable)])
    }

    /// Flushes `branch` and the history of its `tip`, before anything is built on them. By default
    /// the user's own git flushes neither refs nor loose objects.
    pub fn flush_history(&self, branch: &Branch, tip: Oid) -> Result<()> {
        /// Any kernel has written out what is older.
        const LONG_AGO: Duration = Duration::from_hours(1);
        /// File times may be this coarse.
        const TICK: Duration = Duration::from_secs(2);

        let mut flushed = self.flushed.lock();
        if flushed.contains(&tip) {
            return Ok(());
        }
        let (mark, now) = (self.create_state_dir()?.join("flushed"), SystemTime::now());
        let last = disk::modified(&mark).filter(|&last| last <= now);
        let since = last.max(Some(now - LONG_AGO)).map(|last| last - TICK);
        let recent_in = |folder: &Path| {
            let paths = disk::entries(folder).map(|entry| entry.path());
            paths.filter(move |path| disk::modified(path) >= since)
        };
        let folders: Vec<_> = recent_in(&self.objects_dir).collect();
        let mut paths: Vec<_> = folders.iter().flat_map(|folder| recent_in(folder)).collect();
        paths.extend(recent_in(&self.common_dir.join("reftable")));
        paths.push(self.common_dir.join(branch.to_ref().as_str()));
        paths.extend(["HEAD", "index"].map(|name| self.git_dir.join(name)));
        flush(&paths)?;
        self.flush_ref(&branch.to_ref())?;
        File::create(&mark).and_then(|file| file.set_modified(now)).to("write", mark)?;
        flushed.insert(tip);
        Ok(())
    }

    /// Flushes the Git LFS files that `to` adds to `from`, which Git LFS does not.
    pub(crate) fn flush_large_files(&self, from: Oid, to: Oid) -> Result<()> {
        let storage = self.config()?.get("lfs.storage").unwrap_or("lfs");
        let store = self.common_dir.join(storage).join("objects");
        if !store.is_dir() {
            return Ok(());
        }
        let mut paths = Vec::new();
        for entry in self.changes(from, to)?.into_iter().filter_map(|change| change.after) {
            if let Some(text) = self.file_up_to(entry, 1024)?
                && let Some(file) = large_file(&String::from_utf8_lossy(&text))
            {
                paths.push(store.join(file));
            }
        }
        flush(&paths)
    }
}

/// Where in its store the file of a Git LFS pointer is.
fn large_file(pointer: &str) -> Option<PathBuf> {
    let id = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| [&id[..2], &id[2..4], id].iter().collect())
}
