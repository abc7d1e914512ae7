//! Looking at a slot while its task works, without touching its files or either of its indexes.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::area::Area;
use super::capture::{add, is_withheld, new_files};
use super::manifest::{Given, Manifest, SlotOwner};
use super::pool::home_of;
use super::private::{FileStamp, stamp};
use super::registration::worktree_of;
use super::{Inspector, Slot};
use crate::{Oid, RefName, Repo, RepoPath, Result, disk};

/// A view into an occupied slot, for another thread.
#[derive(Clone)]
pub struct SlotReader {
    dir: PathBuf,
    registered: PathBuf,
    sparse: bool,
    given: Given,
}

/// The paths that a task has changed so far. It differs from an earlier one if any was written since.
#[derive(Debug, PartialEq, Eq)]
pub struct SlotScan {
    /// `None` for a path that is gone.
    written: BTreeMap<RepoPath, Option<FileStamp>>,
    /// Changed by the earlier work that the task was given.
    carried: Vec<RepoPath>,
    /// The snapshot that stands for a slot on another machine.
    commit: Option<Oid>,
}

impl SlotScan {
    /// What `commit` changes.
    pub fn of_commit(repo: &Repo, commit: Oid) -> Result<Self> {
        let changes = repo.changes(repo.parent_of(commit)?, commit)?;
        let carried = changes.into_iter().map(|change| change.path).collect();
        Ok(Self { written: BTreeMap::new(), carried, commit: Some(commit) })
    }

    /// Whether the task has written anything in this slot.
    pub fn has_writes(&self) -> bool {
        !self.written.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &RepoPath> {
        self.written.keys().chain(&self.carried)
    }

    pub fn touches(&self, path: &RepoPath) -> bool {
        self.written.contains_key(path) || self.carried.binary_search(path).is_ok()
    }
}

impl Slot<'_> {
    pub fn reader(&self) -> Result<SlotReader> {
        Ok(SlotReader {
            dir: self.dir.clone(),
            registered: self.require_registered()?,
            sparse: self.manifest.sparsity.is_some(),
            given: self.given()?.clone(),
        })
    }
}

impl Repo {
    /// The work trees of the slots that hold work which is not saved yet, with whose that is.
    pub fn occupied_slots(&self) -> Vec<(SlotOwner, PathBuf)> {
        self.manifests().filter_map(|(_, dir, manifest)| Some((manifest.owner?, dir))).collect()
    }

    /// Each slot's registered folder, work tree and manifest.
    fn manifests(&self) -> impl Iterator<Item = (PathBuf, PathBuf, Manifest)> {
        self.registered_dirs().filter_map(|registered| {
            let dir = worktree_of(&registered)?;
            let manifest = Manifest::read(&home_of(&dir)).ok()??;
            (manifest.repository == self.common_dir).then_some((registered, dir, manifest))
        })
    }
}

impl SlotReader {
    /// Looks into the slot whose work will be saved as `saved`, if there is one. It takes no lease,
    /// so what it shows is that task's only if the slot can still be found afterwards.
    pub fn of_owner(repo: &Repo, saved: &RefName) -> Option<Self> {
        repo.manifests().find_map(|(registered, dir, manifest)| {
            let is_meant = manifest.owner.is_some_and(|owner| owner.saved == *saved);
            let given = manifest.given.filter(|_| is_meant)?;
            Some(Self { dir, registered, sparse: manifest.sparsity.is_some(), given })
        })
    }

    /// Takes the files of more than `bytes` out of `scan`, and names them. Each snapshot of a
    /// file that keeps growing would leave another copy in the repository.
    pub fn leave_out_large(&self, scan: &mut SlotScan, bytes: u64) -> Vec<RepoPath> {
        let is_large = |path: &RepoPath| {
            self.dir.join(path).symlink_metadata().is_ok_and(|file| file.len() > bytes)
        };
        scan.written.extract_if(.., |path, _| is_large(path)).map(|(path, _)| path).collect()
    }

    /// The commit that the task started from.
    pub fn parent(&self) -> Oid {
        self.given.parent
    }

    pub fn scan(&self, repo: &Repo) -> Result<SlotScan> {
        let area = self.area(repo, self.index())?;
        let status = area.status()?;
        let modified = status.modified.into_iter().map(|(path, _)| path);
        let present = modified
            .chain(new_files(&area, status.untracked)?)
            .filter(|path| !self.given.ignored.covers(&self.dir, path))
            .map(|path| (path.clone(), stamp(&self.dir.join(path))));
        let earlier =
            repo.changes(self.given.parent, self.given.without_setup(repo, self.given.tree)?)?;
        Ok(SlotScan {
            written: present.chain(status.deleted.into_iter().map(|path| (path, None))).collect(),
            carried: earlier.into_iter().map(|change| change.path).collect(),
            commit: None,
        })
    }

    /// A commit of what `scan` saw, under no ref. New secret files are left out.
    pub fn snapshot(&self, repo: &Repo, scan: &SlotScan) -> Result<Oid> {
        let scratch = repo.scratch_dir()?;
        let (_, tree) = self.stage(repo, scan, scratch.path())?;
        repo.write_commit(self.given.without_setup(repo, tree)?, &[self.given.parent], "trial")
    }

    /// The tree of the slot's files, for [`Self::put_back`].
    pub fn files(&self, repo: &Repo) -> Result<Oid> {
        Ok(self.stage(repo, &self.scan(repo)?, repo.scratch_dir()?.path())?.1)
    }

    /// Undoes what was written since [`Self::files`] gave `tree`. Nothing may be running in the slot.
    pub fn put_back(&self, repo: &Repo, tree: Oid) -> Result<()> {
        let scratch = repo.scratch_dir()?;
        let (area, now) = self.stage(repo, &self.scan(repo)?, scratch.path())?;
        area.apply(repo.changes(now, tree)?)
    }

    /// Stages what `scan` saw in a new index in `scratch`, and returns its tree.
    fn stage<'a>(
        &self,
        repo: &'a Repo,
        scan: &SlotScan,
        scratch: &Path,
    ) -> Result<(Area<'a>, Oid)> {
        let area = self.area(repo, scratch.join("index"))?;
        disk::copy_index(&self.index(), &area.index)?;
        let excluded: HashSet<_> = self.given.excluded.iter().collect();
        let (mut gone, mut present) = (Vec::new(), Vec::new());
        for (path, stamp) in scan.written.iter().filter(|(path, _)| !excluded.contains(path)) {
            match stamp {
                None => gone.push((path.clone(), None)),
                Some(_) if is_withheld(&area, &NoSecrets, path) => {}
                Some(_) => present.push(path.clone()),
            }
        }
        area.stage(&gone)?;
        add(&area.git, &present, &mut Vec::new())?;
        let tree = area.git.call("write-tree --missing-ok").oid()?;
        repo.flush_large_files(self.given.tree, tree)?;
        Ok((area, tree))
    }

    fn index(&self) -> PathBuf {
        home_of(&self.dir).join("index")
    }

    fn area<'a>(&self, repo: &'a Repo, index: PathBuf) -> Result<Area<'a>> {
        let mut area = Area::new(repo, &self.registered, self.dir.clone(), index, self.sparse)?;
        area.in_use = true;
        Ok(area)
    }
}

struct NoSecrets;

impl Inspector for NoSecrets {
    fn git(&self, _: &[OsString], _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn allows_secret(&self, _: &RepoPath) -> bool {
        false
    }
}
