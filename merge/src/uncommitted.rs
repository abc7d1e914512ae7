//! Landing work in the checkout's files, as uncommitted edits.
//!
//! A ref of ours stands in for the target branch: it has the snapshots that tasks start from, and the
//! work that has been written to the files. The files are written first, each in one step, and then
//! the ref moves. A landing that is cut short is simply made again, as what it has written merges
//! with itself.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::checkout::Checkout;
use crate::error::Context;
use crate::flush::flush;
use crate::{
    Advance, Branch, Change, Entry, Obstacle, Oid, RefName, Repo, RepoPath, Result, SnapshotFilter,
    crash_point, disk, flush_all,
};

/// The checkout's files as one run's target.
pub struct Uncommitted<'a> {
    pub repo: &'a Repo,
    pub run: &'a str,
    pub filter: SnapshotFilter,
    /// What was checked out when the run began. The edits are meant for no other branch.
    pub branch: Option<&'a Branch>,
    pub head: Oid,
}

impl Uncommitted<'_> {
    /// The message of a snapshot's commit.
    pub const MESSAGE: &'static str = "Uncommitted edits in the checkout";

    /// The prefix of its refs.
    pub fn refs(&self) -> RefName {
        RefName::saved(&["uncommitted", self.run])
    }

    /// The files as they were before the latest landing. Its history has those before earlier ones.
    pub fn before(&self) -> RefName {
        RefName::saved(&["uncommitted", self.run, "before"])
    }

    pub fn last_before(&self) -> Result<Option<Oid>> {
        self.read(&self.before())
    }

    fn tip_ref(&self) -> RefName {
        RefName::saved(&["uncommitted", self.run, "tip"])
    }

    pub fn tip(&self) -> Result<Option<Oid>> {
        self.read(&self.tip_ref())
    }

    pub fn create(&self, base: Oid) -> Result<()> {
        self.repo.save_ref(&self.tip_ref(), base)
    }

    /// Moves the tip to the files as they are now. If `gc` has removed it, it was at `last`.
    pub fn refresh(&self, last: Oid) -> Result<()> {
        let _lock = self.repo.base_lock()?;
        let tip = match self.tip()? {
            Some(tip) => tip,
            None => {
                let is_kept = self.repo.is_whole(last)?;
                let tip = if is_kept { last } else { self.repo.resolve("HEAD")? };
                self.create(tip).map(|()| tip)?
            }
        };
        if self.obstacle(&self.repo.own_checkout()?)?.is_some() {
            return Ok(());
        }
        let tree = self.files(tip)?;
        if tree == self.repo.tree_of(tip)? {
            return Ok(());
        }
        self.repo.save_ref(&self.tip_ref(), self.repo.write_commit(tree, &[tip], Self::MESSAGE)?)
    }

    /// Merges what `to` adds to `from` into the files, and moves the tip between them. The inner
    /// error has the paths that conflict with what the user has written since.
    pub fn advance(&self, from: Oid, to: Oid) -> Result<Result<Advance, Vec<RepoPath>>> {
        let (repo, checkout) = (self.repo, self.repo.own_checkout()?);
        let _lock = repo.base_lock()?;
        if self.tip()? != Some(from) {
            return Ok(Ok(Advance::Raced));
        } else if let Some(obstacle) = self.obstacle(&checkout)? {
            return Ok(Ok(Advance::Blocked(obstacle)));
        }
        let earlier = self.last_before()?.unwrap_or(from);
        let now = repo.write_commit(self.files(from)?, &[earlier], Self::MESSAGE)?;
        let merged = repo.merge(from, now, to)?;
        if !merged.conflicts.is_empty() {
            return Ok(Err(merged.conflicts.into_iter().map(|it| it.path).collect()));
        }
        let changes = repo.changes(now, merged.tree)?;
        let scratch = repo.scratch_dir()?;
        let written = changes.iter().filter(|it| it.after.is_some_and(|it| !it.is_gitlink()));
        let written: Vec<_> = written.map(|it| (it.path.clone(), it.after)).collect();
        repo.write_files(&written, scratch.path())?;
        flush_all(scratch.path())?;
        repo.save_ref(&self.before(), now)?;

        let stamps: Vec<_> = changes.iter().map(|it| stamp(&checkout, &it.path)).collect();
        if let Some(obstacle) = self.in_the_way(&checkout, &changes)? {
            // A file that the user has only just saved can still be merged.
            let is_newer = self.files(from)? != repo.tree_of(now)?;
            return Ok(Ok(if is_newer { Advance::Raced } else { Advance::Blocked(obstacle) }));
        }
        let mut steps: Vec<_> = changes.iter().zip(stamps).collect();
        // A file may take the place of a folder, and a folder that of a file.
        steps.sort_by_cached_key(|(change, _)| change.after.is_some());
        for (change, seen) in steps {
            let seen = seen.filter(|_| change.before.is_some());
            if stamp(&checkout, &change.path) != seen || checkout.file_above(&change.path).is_some()
            {
                return Ok(Ok(Advance::Raced));
            }
            write(&checkout.root, change, scratch.path())?;
            crash_point();
        }
        flush(&checkout.to_flush(&changes))?;
        repo.save_ref(&self.tip_ref(), to).map(|()| Ok(Advance::Moved))
    }

    fn files(&self, tip: Oid) -> Result<Oid> {
        Ok(self.repo.snapshot(&self.filter, Some(tip))?.tree)
    }

    fn read(&self, name: &RefName) -> Result<Option<Oid>> {
        Ok(self.repo.refs_under(name)?.pop().map(|(_, id)| id))
    }

    /// Why the files are not those that the run is about.
    fn obstacle(&self, checkout: &Checkout) -> Result<Option<Obstacle>> {
        if let Some(operation) = checkout.operation(self.repo)? {
            return Ok(Some(operation));
        }
        let repo = self.repo;
        let (place, is_there) = match self.branch {
            Some(branch) => (branch.to_string(), checkout.is_on(repo, branch)?),
            None => (
                format!("a detached HEAD at {}", self.head.short()),
                repo.current_branch()?.is_none()
                    && repo.contains(repo.resolve("HEAD")?, self.head)?,
            ),
        };
        let cause = format!("the edits are meant for {place}, which is not checked out any more");
        Ok((!is_there).then_some(Obstacle::Refused { cause }))
    }

    /// What the snapshot does not show: ignored files, those that it left out, and edits that the
    /// index is told to overlook.
    fn in_the_way(&self, checkout: &Checkout, changes: &[Change]) -> Result<Option<Obstacle>> {
        let refused = |cause| Ok(Some(Obstacle::Refused { cause }));
        let is_submodule =
            |it: &&Change| it.before.into_iter().chain(it.after).any(Entry::is_gitlink);
        if let Some(Change { path, .. }) = changes.iter().find(is_submodule) {
            return refused(format!("it changes the submodule {path}, which takes a commit"));
        } else if let Some(folder) = checkout.closed_folder(changes) {
            return refused(format!("{} is not writable", folder.display()));
        }
        let mut expected: Vec<_> = changes.iter().map(|it| (it.path.clone(), it.before)).collect();
        expected.retain(|(_, entry)| entry.is_some());
        let found = self.repo.entries_on_disk(&expected)?;
        expected.retain(|(path, entry)| found.get(path) != entry.as_ref());
        let mut paths = checkout.silently_replaced(&checkout.git(self.repo), changes)?;
        paths.extend(expected.into_iter().map(|(path, _)| path));
        paths.sort_unstable();
        paths.dedup();
        let checkout = checkout.root.clone();
        Ok((!paths.is_empty()).then_some(Obstacle::LocalFiles { checkout, paths }))
    }
}

/// Differs from an earlier one if the file has been written since. A folder has none.
fn stamp(checkout: &Checkout, path: &RepoPath) -> Option<(u64, u64, i64, i64)> {
    let found = checkout.stat(path.as_bytes()).filter(|found| !found.is_dir())?;
    Some((found.ino(), found.size(), found.ctime(), found.ctime_nsec()))
}

/// Carries out one change, with its new file from `staged`.
fn write(root: &Path, Change { path, after, .. }: &Change, staged: &Path) -> Result<()> {
    let file = root.join(path);
    if after.is_none() {
        fs::remove_file(&file).to("remove", &file)?;
        let emptied = file.ancestors().skip(1).take_while(|dir| *dir != root);
        emptied.map(fs::remove_dir).take_while(Result::is_ok).for_each(drop);
        return Ok(());
    }
    disk::create_parent(&file)?;
    if file.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        disk::all_paths(&file).iter().rev().try_for_each(fs::remove_dir).to("replace", &file)?;
    }
    keep_permissions(&file, &staged.join(path)).to("write", &file)?;
    match fs::rename(staged.join(path), &file) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => copy(&staged.join(path), &file),
        moved => moved,
    }
    .to("write", &file)
}

/// Git knows only whether a file is executable. One that only its owner can read must stay so.
fn keep_permissions(old: &Path, new: &Path) -> io::Result<()> {
    let mode = |file: &Path| Some(file.symlink_metadata().ok().filter(|it| it.is_file())?.mode());
    let (Some(was), Some(wanted)) = (mode(old), mode(new)) else { return Ok(()) };
    let executable = match (was & 0o100 != 0, wanted & 0o100 != 0) {
        (true, true) => was & 0o111,
        (false, true) => (was & 0o444) >> 2,
        (_, false) => 0,
    };
    fs::set_permissions(new, fs::Permissions::from_mode(was & 0o666 | executable))
}

/// Replaces `file` in one step, from another file system.
fn copy(source: &Path, file: &Path) -> io::Result<()> {
    let beside = tempfile::tempdir_in(file.parent().unwrap_or(file))?;
    let copy = beside.path().join("copy");
    match fs::read_link(source) {
        Ok(target) => std::os::unix::fs::symlink(target, &copy)?,
        Err(_) => fs::copy(source, &copy).and_then(|_| fs::File::open(&copy)?.sync_data())?,
    }
    fs::rename(copy, file)
}
