//! A window into a slot that another process holds.

use std::fs;

use super::manifest::Manifest;
use super::pool::home_of;
use super::registration::worktree_of;
use super::{SlotReader, SlotScan};
use crate::{RefName, Repo, RepoPath};

impl SlotReader {
    /// Looks into the slot whose work will be saved as `saved`, if there is one. It takes no lease,
    /// so what it shows is that task's only if the slot can still be found afterwards.
    pub fn of_owner(repo: &Repo, saved: &RefName) -> Option<Self> {
        fs::read_dir(repo.common_dir.join("worktrees")).ok()?.flatten().find_map(|entry| {
            let registered = entry.path();
            let dir = worktree_of(&registered)?;
            let manifest = Manifest::read(&home_of(&dir)).ok()??;
            let is_meant = manifest.repository == repo.common_dir
                && manifest.owner.is_some_and(|owner| owner.saved == *saved);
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
}
