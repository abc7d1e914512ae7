//! Giving a new slot the checkout's warm folders, where the file system can clone them for free.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use super::area::Area;
use super::{Pool, Slot};
use crate::error::Context;
use crate::{RepoPath, Result, disk};

/// A folder with one of these remembers where it was made, and would build or import the
/// checkout's code: virtualenvs, and the build folders of CMake, Ninja and autoconf.
const ROOTED: &[&str] =
    &["pyvenv.cfg", "conda-meta", "CMakeCache.txt", "build.ninja", "config.status"];

impl Slot<'_> {
    /// The time now by the file system's clock, which is coarser than the system's.
    pub(super) fn file_clock(&self) -> Result<SystemTime> {
        tempfile::tempfile_in(&self.home)
            .and_then(|file| file.metadata()?.modified())
            .to("write to", &self.home)
    }

    /// Clones each warm folder whole or not at all, and returns those that it cloned. `since` is
    /// when the slot's files were written.
    ///
    /// Clones keep their times, all older than that, so a build tool redoes whatever came from the
    /// project's own sources and keeps only its dependencies.
    pub(super) fn seed(
        &self,
        area: &Area,
        pool: &Pool,
        since: SystemTime,
    ) -> Result<Vec<RepoPath>> {
        let mut seeded = Vec::new();
        let Some(checkout) = self.repo.checkout() else { return Ok(seeded) };
        let staging = self.home.join("seed");
        disk::remove_all(&staging)?;
        if !can_clone(checkout, &staging) {
            return Ok(seeded);
        }
        let listing =
            self.repo.git.call("ls-files -z --others --ignored --exclude-standard --directory");
        let copy = Copy { checkout, slot: &self.dir, since };
        for folder in listing.path_list()? {
            let Some(folder) = folder.as_bytes().strip_suffix(b"/").map(RepoPath::new) else {
                continue;
            };
            let to = self.dir.join(&folder);
            // The commit may lack the folder's parent, or have a link there.
            let is_real = |above: &Path| above.canonicalize().is_ok_and(|real| real == above);
            let has_place = to.parent().is_some_and(is_real);
            if !(pool.options.warm)(&folder) || !has_place || to.symlink_metadata().is_ok() {
                continue;
            }
            let copied = copy.tree(&checkout.join(&folder), &staging);
            match copied.and_then(|()| fs::rename(&staging, &to)) {
                // Were it not ignored here too, it would become part of a task's change.
                Ok(()) if area.ignored_folders([&folder])?.is_empty() => disk::remove_all(&to)?,
                Ok(()) => seeded.push(folder),
                Err(error) => {
                    tracing::debug!(%folder, %error, "a warm folder starts cold");
                    disk::remove_all(&staging)?;
                }
            }
        }
        Ok(seeded)
    }
}

fn can_clone(checkout: &Path, to: &Path) -> bool {
    let sample =
        disk::entries(checkout).find(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    sample.is_none_or(|file| {
        reflink_copy::reflink(file.path(), to).is_ok() && fs::remove_file(to).is_ok()
    })
}

struct Copy<'a> {
    checkout: &'a Path,
    slot: &'a Path,
    since: SystemTime,
}

impl Copy<'_> {
    fn tree(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut pending = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            let found = from.symlink_metadata()?;
            if ROOTED.iter().any(|name| from.ends_with(name)) && self.is_rooted(&from) {
                let cause = format!("{} ties it to the checkout", from.display());
                return Err(io::Error::other(cause));
            } else if found.is_dir() {
                fs::create_dir(&to)?;
                for entry in fs::read_dir(&from)? {
                    let name = entry?.file_name();
                    pending.push((from.join(&name), to.join(&name)));
                }
            } else if found.is_symlink() {
                let target = fs::read_link(&from)?;
                let moved = target.strip_prefix(self.checkout).map(|inside| self.slot.join(inside));
                symlink(moved.unwrap_or(target), to)?;
            } else if found.is_file() {
                self.file(&from, &to, &found)?;
            }
        }
        Ok(())
    }

    /// Deep inside a dependency's own build, such a file is about that dependency.
    fn is_rooted(&self, mark: &Path) -> bool {
        mark.ancestors().take(4).any(|above| above == self.checkout) || mark.ends_with("pyvenv.cfg")
    }

    fn file(&self, from: &Path, to: &Path, found: &Metadata) -> io::Result<()> {
        reflink_copy::reflink(from, to)?;
        // Looked at after the clone, to catch a build that is running in the checkout.
        let written = from.metadata()?.modified()?;
        if written >= self.since {
            let cause = "it is newer than the slot's files, and could pass for their build";
            return Err(io::Error::other(cause));
        }
        File::open(to)?.set_modified(written)?;
        fs::set_permissions(to, found.permissions())
    }
}
