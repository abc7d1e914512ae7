//! Copying the untracked files that `.worktreeinclude` names from the checkout into a slot.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Pool, Slot};
use crate::error::Context;
use crate::{RepoPath, Result, disk};

impl Pool {
    /// Has a mirror's slots get these files of `folder`, as it has no checkout to take them from.
    pub fn include(&mut self, folder: PathBuf, mut paths: Vec<RepoPath>) {
        paths.sort_unstable();
        (self.included_from, self.included) = (Some(folder), paths.into());
    }

    /// Copies them into `dir`, and returns those that are not the commit's own files.
    pub(super) fn copy_included(&self, dir: &Path) -> Result<Vec<RepoPath>> {
        let source = self.included_from.as_deref().or(self.repo.checkout());
        let Some(checkout) = source else { return Ok(Vec::new()) };
        let (mut copied, mut created) = (Vec::new(), Vec::new());
        for path in self.included(checkout)? {
            let (from, to) = (checkout.join(path), dir.join(path));

            if is_diverted(dir, path) || to.symlink_metadata().is_ok() {
                continue;
            }
            let parents = path.parents().map(|parent| dir.join(RepoPath::new(parent)));
            created.extend(parents.filter(|folder| !folder.exists()));
            disk::create_parent(&to)?;
            match fs::read_link(&from) {
                // A link within the checkout, as in `node_modules/.bin`, works within the slot.
                Ok(link) if link.is_relative() && leads_to_included(&from, checkout, self) => {
                    std::os::unix::fs::symlink(link, &to).to("copy", &from)?;
                }
                _ if from.is_file() => {
                    fs::copy(&from, &to).and_then(|_| backdate(&to)).to("copy", &from)?;
                }
                _ => continue,
            }
            copied.push(path.clone());
        }
        created.iter().try_for_each(|folder| backdate(folder).to("create", folder))?;
        Ok(copied)
    }

    /// Sorted. Listed once a run, as it takes a walk of the whole checkout.
    pub fn included(&self, checkout: &Path) -> Result<&[RepoPath]> {
        if let Some(paths) = self.included.get() {
            return Ok(paths);
        }
        let patterns = checkout.join(".worktreeinclude");
        let mut paths = Vec::new();
        if patterns.is_file() {
            let call = self.repo.git.call("ls-files -z --others --ignored --exclude-from");
            paths = call.arg(patterns).path_list()?;
            paths.sort_unstable();
        }
        Ok(self.included.get_or_init(|| paths))
    }
}

impl Slot<'_> {
    /// Removes the copies that it was given of `included`, which is sorted.
    pub fn remove_copies(&self, included: &[RepoPath]) -> Result<()> {
        let copies = self.manifest.given.iter().flat_map(|given| &given.excluded);
        let mut own =
            copies.filter(|it| included.binary_search(it).is_ok() && !is_diverted(&self.dir, it));
        own.try_for_each(|path| disk::remove_all(&self.dir.join(path)))
    }
}

/// A link that a task has made must not lead us out of the slot.
fn is_diverted(dir: &Path, path: &RepoPath) -> bool {
    path.parents().any(|parent| {
        let found = dir.join(RepoPath::new(parent)).symlink_metadata();
        found.is_ok_and(|found| !found.is_dir())
    })
}

/// Makes a copy older than any source, so that no tool takes the user's build for this tree's.
fn backdate(path: &Path) -> io::Result<()> {
    // The year 2000. Zip files cannot hold a time before 1980.
    File::open(path)?.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800))
}

fn leads_to_included(link: &Path, checkout: &Path, pool: &Pool) -> bool {
    let Ok(target) = link.canonicalize() else { return false };
    let Some(inside) = RepoPath::beneath(checkout, &target) else { return false };
    target.is_dir() || pool.included.get().is_some_and(|paths| paths.binary_search(&inside).is_ok())
}
