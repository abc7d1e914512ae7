//! A slot's entry among the repository's worktrees. One that is damaged breaks the user's own git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Slot;
use super::manifest::Manifest;
use super::pool::home_of;
use crate::error::Context;
use crate::flush::{flush, flush_all};
use crate::{Error, Oid, Repo, Result, disk};

impl Slot<'_> {
    /// The slot's registered git folder, if it still is the slot's.
    pub(super) fn registered_dir(&self) -> Option<PathBuf> {
        let dir = self.repo.common_dir.join("worktrees").join(self.manifest.registered.as_ref()?);
        (worktree_of(&dir)? == self.dir && dir.join("HEAD").exists()).then_some(dir)
    }

    pub(super) fn require_registered(&self) -> Result<PathBuf> {
        self.registered_dir().ok_or_else(|| Error::SlotDeleted(self.dir.clone()))
    }

    /// Makes the slot a registered worktree with no files, if it is not one.
    pub(super) fn register(&mut self, commit: Oid) -> Result<PathBuf> {
        if let Some(dir) = self.registered_dir() {
            return Ok(dir);
        }
        if Manifest::read(&self.home).is_ok_and(|manifest| manifest.is_some()) {
            disk::remove_all(&self.dir)?;
        } else if self.dir.exists() {
            // Without a manifest, nothing proves that these files are ours to delete.
            self.set_aside()?;
        }
        disk::remove_all(&self.index())?;
        self.write_manifest()?;
        let lock = self.repo.base_lock()?;
        // A reflog would go on naming this commit, which may be a merge that never lands.
        let git = self.repo.git.clone().config(["core.logAllRefUpdates=false"]);
        // Forced twice to take over a registration whose folder is gone, even a half-made one.
        let add = git.call("worktree add -q -f -f --detach --no-checkout");
        add.arg(&self.dir).args([commit]).holding(&lock).run()?;
        drop(lock);
        let link = self.dir.join(".git");
        let text = fs::read(&link).to("read", link)?;
        let name =
            Path::new(OsStr::from_bytes(text.trim_ascii_end())).file_name().unwrap_or_default();
        let registered = self.repo.common_dir.join("worktrees").join(name);
        flush_all(&registered)?;
        self.manifest.registered = Some(name.into());
        self.write_manifest()?;
        Ok(registered)
    }
}

impl Repo {
    /// Rewrites the registrations of slots that a power cut has damaged, keeping the slots' files.
    pub(crate) fn repair_registrations(&self) -> Result<()> {
        for registered in self.registered_dirs().filter(|dir| is_slots(dir)) {
            // Under the lock, none is half made.
            if !self.is_sound(&registered)
                && let _lock = self.base_lock()?
                && !self.is_sound(&registered)
            {
                self.repair(&registered)?;
            }
            // A worktree's index is read by `git fsck` and `git gc`, and format 1 kept ours there.
            if let index = registered.join("index")
                && index.exists()
                && let Some(home) = worktree_of(&registered).as_deref().map(home_of)
                && let Ok(Some(manifest)) = Manifest::read(&home)
                && manifest.belongs_to(self)
                && let Some(_lease) = self.try_lock(&manifest.id.to_string())?
            {
                if !home.join("index").exists() {
                    disk::copy_index(&index, &home.join("index"))?;
                }
                disk::remove_all(&index)?;
            }
        }
        Ok(())
    }

    fn is_sound(&self, registered: &Path) -> bool {
        let read = |name| fs::read(registered.join(name)).unwrap_or_default();
        let head = read("HEAD");
        let is_commit = |id| self.has_object(id).unwrap_or(true);
        (head.starts_with(b"ref: ") || Oid::from_hex(head).is_some_and(is_commit))
            && ["commondir", "gitdir"].into_iter().all(|name| !disk::is_blank(&read(name)))
    }

    fn repair(&self, registered: &Path) -> Result<()> {
        let Some(dir) = worktree_of(registered) else {
            // It leads nowhere, so `git worktree prune` would remove it too.
            return disk::remove_all(registered);
        };
        let Ok(Some(manifest)) = Manifest::read(&home_of(&dir)) else { return Ok(()) };
        let parent = manifest.given.map(|given| given.parent);
        let head = match parent.filter(|&parent| self.has_object(parent).unwrap_or(false)) {
            _ if registered.join("reftable").is_dir() => "ref: refs/heads/.invalid".into(),
            Some(parent) => parent.to_string(),
            None => self.resolve("HEAD")?.to_string(),
        };
        let files = [registered.join("HEAD"), registered.join("commondir")];
        disk::write(&files[0], head + "\n")?;
        disk::write(&files[1], "../..\n")?;
        flush(&files)
    }
}

/// Whether git named this registration after a slot's folder. It adds digits to make names unique.
fn is_slots(registered: &Path) -> bool {
    let name = registered.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.split_once('-').is_some_and(|(kind, number)| {
        ["slot", "check"].contains(&kind) && number.parse::<u32>().is_ok()
    })
}

/// The work tree that a registered git folder belongs to.
pub(super) fn worktree_of(registered: &Path) -> Option<PathBuf> {
    let link = fs::read(registered.join("gitdir")).ok().filter(|link| !disk::is_blank(link))?;
    let dir = registered.join(OsStr::from_bytes(link.trim_ascii_end())).parent()?.to_owned();
    // The path may be relative, and the work tree itself may be gone.
    let above = dir.parent()?;
    Some(above.canonicalize().unwrap_or_else(|_| above.into()).join(dir.file_name()?))
}
