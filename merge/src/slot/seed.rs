//! Giving a new slot the warm folders of the checkout, or else of a slot in which a check has passed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use itertools::Itertools;

use super::area::Area;
use super::copy::Copy;
use super::manifest::Manifest;
use super::mount::Mount;
use super::pool::home_of;
use super::{Pool, Slot, SlotKind, USED};
use crate::error::Context;
use crate::git::Git;
use crate::{RepoPath, Result, disk};

/// In a slot's home: its warm folders have been filled.
pub(super) const WARM: &str = "warm";

impl Slot<'_> {
    /// The time now by the file system's clock, which is coarser than the system's.
    pub(super) fn file_clock(&self) -> Result<SystemTime> {
        tempfile::tempfile_in(&self.home)
            .and_then(|file| file.metadata()?.modified())
            .to("write to", &self.home)
    }

    /// Lets new slots start with copies of this one's warm folders.
    pub fn mark_warm(&self) {
        // Without the mark they only start cold.
        disk::write(&self.home.join(WARM), "").ok();
    }

    /// Copies each warm folder whole or not at all, and returns those that it copied. `since` is
    /// when the slot's files were written.
    ///
    /// Copies keep their times, all older than that, so a build tool redoes whatever came from the
    /// project's own sources and keeps only its dependencies.
    pub(super) fn seed(
        &mut self,
        area: &Area,
        pool: &Pool,
        since: SystemTime,
    ) -> Result<Vec<RepoPath>> {
        let mut seeded = Vec::new();
        if let Some(checkout) = self.repo.checkout() {
            let folders = pool.warm_in_checkout.get_or_init(|| warm_folders(&self.repo.git, pool));
            seeded = self.copy_from(area, checkout, folders, since)?;
        }
        if let Some(source) = warm_slot(pool).filter(|_| !self.was_discarded) {
            let git = self.repo.git.at(&self.require_registered()?, &source);
            let folders = warm_folders(&git.env("GIT_INDEX_FILE", &area.index), pool);
            let copied = self.copy_from(area, &source, &folders, since)?;
            if !copied.is_empty() && home_of(&source).join(USED).exists() {
                self.mark_used_by_task();
            }
            seeded.extend(copied);
        }
        Ok(seeded)
    }

    fn copy_from(
        &self,
        area: &Area,
        source: &Path,
        folders: &[RepoPath],
        since: SystemTime,
    ) -> Result<Vec<RepoPath>> {
        let (mut copied, staging) = (Vec::new(), self.home.join("seed"));
        for folder in folders {
            let to = self.dir.join(folder);
            // The commit may lack the folder's parent, or have a link there.
            let is_real = |above: &Path| above.canonicalize().is_ok_and(|real| real == above);
            if !to.parent().is_some_and(is_real) || to.symlink_metadata().is_ok() {
                continue;
            }
            disk::remove_all(&staging)?;
            let copy = Copy { source, slot: &self.dir, since };
            match copy.folder(folder.as_path(), &staging).and_then(|()| fs::rename(&staging, &to)) {
                // Were it not ignored here too, it would become part of a task's change.
                Ok(()) if area.ignored_folders([folder])?.is_empty() => disk::remove_all(&to)?,
                Ok(()) => copied.push(folder.clone()),
                Err(error) => {
                    tracing::info!(%folder, %error, "a warm folder starts cold");
                    disk::remove_all(&staging)?;
                }
            }
        }
        Ok(copied)
    }
}

fn warm_folders(git: &Git, pool: &Pool) -> Vec<RepoPath> {
    let listing = git.call("ls-files -z --others --ignored --exclude-standard --directory");
    let paths = listing.path_list().unwrap_or_default();
    let folders =
        paths.iter().filter_map(|path| path.as_bytes().strip_suffix(b"/").map(RepoPath::new));
    folders.filter(|folder| (pool.options.warm)(folder)).collect()
}

/// Only a check's, since an agent may have done anything to its own.
fn warm_slot(pool: &Pool) -> Option<PathBuf> {
    let homes = disk::entries(pool.dir()).map(|entry| entry.path());
    let mut dirs = homes
        .filter(|home| home.join(WARM).exists())
        .map(|it| it.with_extension(""))
        .sorted_unstable();
    dirs.find(|dir| {
        let manifest = Manifest::read(&home_of(dir)).ok().flatten();
        // After a power cut its files are in doubt.
        manifest.is_some_and(|it| it.id.kind == SlotKind::Check && it.mount == Mount::of_slot(dir))
    })
}
