//! Leasing, listing and removing a repository's slots.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;

use super::manifest::Manifest;
use super::mount::{Mount, boot_time};
use super::private::{self, FileStamp, stamp};
use super::registration::worktree_of;
use super::{RecentScan, Slot, SlotId, SlotKind, SlotOwner};
use crate::error::Context;
use crate::flush::flush_all;
use crate::{Branch, Oid, Repo, RepoPath, Result, disk};

/// How long a slot that we have just scanned is taken to be as we left it.
const SCAN_LIFETIME: Duration = Duration::from_secs(5);
/// How long to wait for a slot before making more than should be needed.
const RELEASE_TIME: Duration = Duration::from_secs(2);

pub struct PoolOptions {
    /// The folder that holds every repository's slots.
    pub root: PathBuf,
    /// Which ignored folders stay between tasks.
    pub warm: Box<dyn Fn(&RepoPath) -> bool + Send + Sync>,
    /// In a slot this branch names the slot's commit, so that checking it out loses nothing.
    pub target: Option<Branch>,
}

/// A repository's slots. Their locks are shared with every other process.
pub struct Pool {
    pub(super) repo: Arc<Repo>,
    pub(super) options: PoolOptions,
    dir: PathBuf,
    pub(super) included: OnceLock<Vec<RepoPath>>,
    /// Where those are, if not in the checkout.
    pub(super) included_from: Option<PathBuf>,
    pub(super) warm_in_checkout: OnceLock<Vec<RepoPath>>,
    /// Slots that we released; the index's stamp shows whether another process has had one since.
    released: Mutex<HashMap<SlotId, (Oid, RecentScan, FileStamp)>>,
}

/// A slot as seen without its lease.
pub struct Listed {
    pub id: SlotId,
    pub dir: PathBuf,
    pub owner: Option<SlotOwner>,
}

impl Listed {
    pub fn size(&self) -> u64 {
        disk::size_of_all(&self.dir) + disk::size_of_all(&home_of(&self.dir))
    }
}

impl Pool {
    pub fn new(repo: Arc<Repo>, options: PoolOptions) -> Self {
        let name = repo.short_name();
        let hash = disk::fingerprint(repo.common_dir().as_os_str().as_bytes());
        let dir = options.root.join(format!("{name}-{hash}"));
        let (included, warm_in_checkout, released) = Default::default();
        Self { repo, options, dir, included, included_from: None, warm_in_checkout, released }
    }

    /// The folder that holds this repository's slots.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where slots that could not be saved whole are kept.
    pub fn aside_dir(&self) -> PathBuf {
        self.dir.join("aside")
    }

    /// Leases `preferred` if it exists and is free, and otherwise the lowest free slot of its kind.
    ///
    /// `enough` slots serve all who may be at work. A child process holds its parent's locks until
    /// it has started its program, so if they all seem taken, one is about to be free.
    pub fn lease(
        &self,
        kind: SlotKind,
        preferred: Option<SlotId>,
        enough: usize,
    ) -> Result<Slot<'_>> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir).to("create", &self.dir)?;
        let (dir, since) = (|id: SlotId| self.dir.join(id.to_string()), Instant::now());
        let exists = |id: &SlotId| dir(*id).exists();
        loop {
            let is_wanted = |id: &SlotId| {
                usize::from(id.number) <= enough || exists(id) || since.elapsed() > RELEASE_TIME
            };
            let all = (1..).map(|number| SlotId { kind, number }).take_while(is_wanted);
            for id in preferred.filter(exists).into_iter().chain(all) {
                if let Some(slot) = self.try_lease(id, &dir(id))? {
                    return Ok(slot);
                }
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Leases a slot that [`Self::list`] found, unless it is in use.
    pub fn try_lease(&self, id: SlotId, dir: &Path) -> Result<Option<Slot<'_>>> {
        let Some(lock) = self.repo.try_lock(&id.to_string())? else { return Ok(None) };
        let home = home_of(dir);
        let mut manifest = Manifest::read(&home).ok().flatten().unwrap_or_else(|| Manifest {
            id,
            mount: Mount::of_slot(dir),
            repository: self.repo.common_dir.clone(),
            registered: None,
            sparsity: None,
            given: None,
            borrowed: Vec::new(),
            owner: None,
        });
        manifest.follow_move(&self.repo);
        let mut slot = Slot {
            repo: &self.repo,
            id,
            dir: dir.into(),
            home,
            lock,
            manifest,
            private_stamp: None,
            indexed: None,
            target_tip: None,
            unmerged: Vec::new(),
            recent_scan: None,
            was_discarded: false,
        };
        // Format 1 did not record it.
        if slot.manifest.mount.is_none()
            && boot_time().is_some_and(|at| Some(at) < slot.manifest_time())
        {
            slot.manifest.mount = Mount::of_slot(dir);
        }
        let released = self.released.lock().remove(&id);
        if let Some((tree, recent_scan, index)) = released
            && recent_scan.at.elapsed() < SCAN_LIFETIME
            && stamp(&slot.index()) == Some(index)
        {
            (slot.indexed, slot.recent_scan) = (Some(tree), Some(recent_scan));
        }
        Ok(Some(slot))
    }

    /// Closes a slot, remembering what is in it. Dropping one is as safe, only slower.
    pub fn release(&self, mut slot: Slot<'_>) {
        slot.close();
        if let (Some(tree), Some(index), Some(recent_scan)) =
            (slot.indexed, stamp(&slot.index()), slot.recent_scan.take())
        {
            self.released.lock().insert(slot.id, (tree, recent_scan, index));
        }
    }

    /// Every slot that is provably this repository's, also under another root or from before the
    /// repository was moved. A copy of a repository does not own the original's slots.
    pub fn list(&self) -> Vec<Listed> {
        let registered = self.repo.registered_dirs().filter_map(|dir| worktree_of(&dir));
        let pooled = disk::entries(&self.dir).map(|entry| entry.path().with_extension(""));
        let listed = registered.chain(pooled).sorted_unstable().dedup().filter_map(|dir| {
            let manifest = Manifest::read(&home_of(&dir)).ok()??;
            let ours = manifest.belongs_to(&self.repo);
            ours.then_some(Listed { id: manifest.id, dir, owner: manifest.owner })
        });
        listed.collect()
    }
}

impl Slot<'_> {
    /// Moves the files and the private git folder to where nothing will reuse or delete them.
    pub fn set_aside(&mut self) -> Result<PathBuf> {
        let root = self.dir.with_file_name("aside");
        let owner = self.owner().map_or("unknown", |owner| &owner.run);
        fs::create_dir_all(&root).to("create", &root)?;
        let place = tempfile::TempDir::with_prefix_in(format!("{owner}-"), &root);
        let place = place.to("create", &root)?.keep();
        let files = place.join("files");
        disk::open_path(&self.dir);
        fs::rename(&self.dir, &files).to("move", &self.dir)?;
        if fs::rename(self.private_git_dir(), place.join("git")).is_ok() {
            // Left as they were, these links would lead to the next task's git folder.
            private::relink(&files, &self.private_git_dir(), &place.join("git"));
        }
        flush_all(&place)?;
        (self.manifest.owner, self.recent_scan) = (None, None);
        self.write_manifest()?;
        Ok(files)
    }

    /// Vacates a slot that cannot be saved because part of it was deleted. Any files that are left
    /// are set aside, and their new place is returned.
    pub fn give_up(&mut self) -> Result<Option<PathBuf>> {
        if self.dir.exists() { self.set_aside().map(Some) } else { self.vacate().map(|()| None) }
    }

    /// Deletes the slot and its registration. Refuses, returning false, if it holds unsaved work.
    pub fn remove(self) -> Result<bool> {
        if self.owner().is_some() {
            return Ok(false);
        }
        disk::remove_all(&self.dir)?;
        if let Some(registered) = self.registered_dir() {
            let _lock = self.repo.base_lock()?;
            disk::remove_all(&registered)?;
        }
        disk::remove_all(&self.home)?;
        // After the last slot, only the links to the checkout's siblings may be left.
        let left: Vec<_> =
            self.dir.parent().into_iter().flat_map(disk::entries).map(|it| it.path()).collect();
        if left.iter().all(|entry| entry.is_symlink()) {
            left.iter().for_each(|link| drop(fs::remove_file(link)));
        }
        self.dir.parent().map(fs::remove_dir);
        Ok(true)
    }
}

impl Repo {
    /// Whether this was found from inside a slot, and so is only a task's private git folder.
    pub fn is_slot(&self) -> bool {
        self.checkout()
            .map(home_of)
            .is_some_and(|home| home.join("git") == self.common_dir && home.join("notes").exists())
    }
}

pub(super) fn home_of(dir: &Path) -> PathBuf {
    dir.with_added_extension("d")
}
