//! Turning a slot's files into a tree, once nothing is running in it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::area::Area;
use super::private::{self, Stamp};
use super::staged::{self, Staged};
use super::status::Untracked;
use super::{Inspector, RecentScan, Slot, ask_in};
use crate::git::Git;
use crate::{Entry, Error, Oid, RepoPath, Result, disk, secrets};

/// A file that git would not take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsaved {
    pub path: RepoPath,
    pub cause: String,
}

pub(super) struct Captured {
    pub tree: Oid,
    /// New secret files, which are neither in the tree nor in the object database.
    pub secrets: Vec<RepoPath>,
    pub unsaved: Vec<Unsaved>,
    /// What else is there and not in the tree.
    pub passed_over: Vec<RepoPath>,
}

/// The untracked files, sorted into what is captured and what stays behind.
#[derive(Default)]
struct Sorted {
    files: Vec<RepoPath>,
    leftovers: Vec<Untracked>,
    closed: Vec<RepoPath>,
}

impl Slot<'_> {
    /// Whether the task has run git commands that write.
    pub(super) fn used_git(&self) -> bool {
        self.private_stamp != Some(Stamp::of(&self.private_git_dir()))
    }

    pub(super) fn capture(&mut self, inspector: &dyn Inspector) -> Result<Captured> {
        let area = self.area()?;
        // Without this, a slot deleted by hand would read as a task that deleted every file.
        if !self.is_intact() {
            return Err(Error::SlotDeleted(self.dir.clone()));
        }
        disk::remove_all(&area.index.with_extension("lock"))?;
        let given = self.given()?;
        let staged = if self.dir.join(".git").is_dir() {
            Staged::ask_new_repository(inspector)
        } else if self.used_git() {
            Staged::ask(inspector, given.parent)
        } else {
            Staged::default()
        };
        staged.make_executable(&area, given.tree)?;
        let mut status = area.status()?;
        // Missing files may leave folders that no scan has seen empty, or be hidden and not deleted.
        let mut settled = status.deleted.is_empty() && status.gitlinks.is_empty();
        if self.used_git() && !status.deleted.is_empty() {
            let left_out = staged::left_out(inspector);
            status.deleted.retain(|path| !left_out.contains(path));
        }
        if self.used_git() && self.manifest.sparsity.is_some() {
            status.deleted.extend(staged.deleted_outside_patterns(&area, inspector)?);
        }
        let untracked = staged.untracked_on_purpose(&area);
        let mut sorted = sort_untracked(&area, status.untracked, &staged.added)?;
        let (found, worktrees) = (sorted.files.len(), self.own_worktrees(&sorted.leftovers));
        sorted.files.retain(|path| {
            !worktrees.iter().any(|worktree| path.is_within(worktree))
                && (staged.added.contains(path) || !given.ignored.covers(&area.root, path))
        });
        settled &= sorted.files.len() == found && untracked.is_empty();
        let excluded: HashSet<_> = given.excluded.iter().collect();
        let stays_out = |path: &_| excluded.contains(path) || is_withheld(&area, inspector, path);
        let (withheld, mut to_add): (Vec<_>, Vec<_>) =
            sorted.files.into_iter().partition(stays_out);
        let moved = self.moved_secrets(&area, &withheld, &status.deleted)?;
        let (secrets, unsaved) = (Vec::new(), edited_worktrees(worktrees, inspector));
        let passed_over = sorted.leftovers.iter().map(|untracked| untracked.path.clone()).collect();
        let mut captured = Captured { tree: given.tree, secrets, unsaved, passed_over };
        for path in withheld {
            if moved.contains(&path) {
                to_add.push(path);
                continue;
            }
            sorted.leftovers.extend(untracked_at(&area, &path));
            captured.secrets.extend((!excluded.contains(&path)).then_some(path));
        }
        for (path, entry) in status.modified {
            // Git calls a file modified if it was committed against today's attributes, with CRLF say.
            if !area.holds(&path, entry)? {
                to_add.extend((!untracked.contains(&path)).then_some(path));
            }
        }

        let mut removals: Vec<_> =
            status.deleted.into_iter().chain(untracked).map(|path| (path, None)).collect();
        // Emptying an entry makes git convert the file afresh.
        for (path, mode) in staged.renormalised(&area, given, &to_add)? {
            removals.push((path.clone(), Some(Entry { mode, id: self.repo.empty_blob() })));
            to_add.push(path);
        }
        if !removals.is_empty() {
            area.stage(&removals)?;
        }
        for file in to_add.iter().map(|path| area.root.join(path)) {
            file.symlink_metadata().map(|found| disk::undo_backdating(&file, &found)).ok();
        }
        add(&area.git, &to_add, &mut captured.unsaved)?;
        let indexed = match self.indexed {
            Some(indexed) if removals.is_empty() && to_add.is_empty() => indexed,
            _ => area.git.call("write-tree --missing-ok").holding(&self.lock).oid()?,
        };
        let edits = self.submodule_edits(&area, &status.gitlinks, inspector, &mut captured)?;
        captured.tree = self.repo.edit_tree(indexed, &edits)?;
        let closed = status.closed.into_iter().chain(sorted.closed);
        captured.unsaved.extend(closed.map(|path| Unsaved { path, cause: "unreadable".into() }));
        settled &= captured.unsaved.is_empty();
        (self.indexed, self.unmerged) = (Some(indexed), staged.unmerged);
        self.recent_scan =
            settled.then(|| RecentScan { at: Instant::now(), leftovers: sorted.leftovers });
        Ok(captured)
    }

    /// The folders that `git worktree add` made here. They are copies of the project, not new files.
    fn own_worktrees(&self, leftovers: &[Untracked]) -> Vec<RepoPath> {
        let registered = self.private_git_dir().join("worktrees");
        let is_link = |untracked: &&Untracked| {
            untracked.kind.is_file()
                && untracked.path.file_name() == b".git"
                && private::linked_dir(&self.dir.join(&untracked.path))
                    .is_some_and(|dir| dir.starts_with(&registered))
        };
        let links = leftovers.iter().filter(is_link);
        links.filter_map(|link| link.path.parents().last().map(RepoPath::new)).collect()
    }

    /// Those of `secrets` that the repository already had under a name that is now deleted.
    fn moved_secrets(
        &self,
        area: &Area,
        secrets: &[RepoPath],
        deleted: &[RepoPath],
    ) -> Result<HashSet<RepoPath>> {
        if secrets.is_empty() || deleted.is_empty() {
            return Ok(HashSet::new());
        }
        let mut known = HashSet::new();
        for path in deleted {
            known.extend(self.repo.entry(self.given()?.tree, path)?.map(|entry| entry.id));
        }
        let hash = |path: &RepoPath| area.git.call("hash-object --").arg(path.as_path()).oid();
        let moved = secrets.iter().filter(|path| hash(path).is_ok_and(|id| known.contains(&id)));
        Ok(moved.cloned().collect())
    }
}

/// Those of `worktrees` that hold more than their commits, which are saved as side work.
fn edited_worktrees(worktrees: Vec<RepoPath>, inspector: &dyn Inspector) -> Vec<Unsaved> {
    let is_edited = |path: &RepoPath| {
        let listing = ask_in(inspector, path.as_path(), "status --porcelain -unormal");
        listing.is_none_or(|listing| !listing.is_empty())
    };
    let unsaved = |path| Unsaved { path, cause: "a worktree with uncommitted edits".into() };
    worktrees.into_iter().filter(is_edited).map(unsaved).collect()
}

/// Finds the files among `untracked_files` that are not ignored, or that the task added all the same.
/// Nested repositories count as ordinary folders.
fn sort_untracked(
    area: &Area,
    untracked_files: Vec<Untracked>,
    forced: &HashSet<RepoPath>,
) -> Result<Sorted> {
    let above_forced: HashSet<&[u8]> = forced.iter().flat_map(RepoPath::parents).collect();
    let mut sorted = Sorted::default();
    let (mut level, mut folders) = (untracked_files, Vec::new());
    while !level.is_empty() {
        let (git_dirs, rest): (Vec<_>, Vec<_>) =
            level.into_iter().partition(|untracked| untracked.path.file_name() == b".git");
        sorted.leftovers.extend(git_dirs);
        let ignored = area.ignored(rest.iter().map(|untracked| &untracked.path))?;
        level = Vec::new();
        for untracked in rest {
            let Untracked { path, kind } = &untracked;
            let wanted = !ignored.contains(path)
                || forced.contains(path)
                || above_forced.contains(path.as_bytes());
            if wanted && kind.is_dir() {
                match area.children(path) {
                    Some(children) => level.extend(children),
                    None => sorted.closed.push(path.clone()),
                }
                folders.push(untracked);
            } else if wanted && (kind.is_file() || kind.is_symlink()) {
                sorted.files.push(untracked.path);
            } else {
                sorted.leftovers.push(untracked);
            }
        }
    }
    let filled: BTreeSet<&[u8]> = sorted.files.iter().flat_map(RepoPath::parents).collect();
    folders.retain(|folder| !filled.contains(folder.path.as_bytes()));
    sorted.leftovers.extend(folders);
    Ok(sorted)
}

/// The files among `untracked_files` that are not ignored.
pub(super) fn new_files(area: &Area, untracked_files: Vec<Untracked>) -> Result<Vec<RepoPath>> {
    Ok(sort_untracked(area, untracked_files, &HashSet::new())?.files)
}

pub(super) fn untracked_at(area: &Area, path: &RepoPath) -> Option<Untracked> {
    let kind = area.root.join(path).symlink_metadata().ok()?.file_type();
    Some(Untracked { path: path.clone(), kind })
}

pub(super) fn is_withheld(area: &Area, inspector: &dyn Inspector, path: &RepoPath) -> bool {
    let file = area.root.join(path);
    let Some(found) = file.symlink_metadata().ok().filter(fs::Metadata::is_file) else {
        return false;
    };
    if !area.in_use {
        disk::open_up(&file, &found);
    }
    secrets::is_secret_file(path, &file) && !inspector.allows_secret(path)
}

/// Adds `paths` to the index of `git`. One that git refuses goes to `unsaved`, and blocks no other.
pub(crate) fn add(git: &Git, paths: &[RepoPath], unsaved: &mut Vec<Unsaved>) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    // A batch has a temporary object folder to pay for.
    let unbatched = (paths.len() == 1).then_some("core.fsyncMethod=fsync");
    let mut call =
        git.clone().config(unbatched).call("update-index --add --replace -z --stdin").paths(paths);
    let output = call.output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    // Git passes over a name that it forbids, such as `.GIT`, and exits 0.
    if output.status.success() && !stderr.contains("Ignoring path") {
        return Ok(());
    }
    let general =
        ["No space left", "Out of diskspace", "quota exceeded", "new index file", ".lock'"];
    let no_path_is_to_blame =
        output.status.code().is_none() || general.iter().any(|sign| stderr.contains(sign));
    match paths {
        _ if no_path_is_to_blame => return Err(call.failure(&output)),
        [path] if output.status.success() => {
            unsaved.push(Unsaved { path: path.clone(), cause: "git forbids this name".into() });
        }
        [path] => {
            let cause = stderr.lines().next().unwrap_or_default().into();
            unsaved.push(Unsaved { path: path.clone(), cause });
        }
        _ => {
            let (first, second) = paths.split_at(paths.len() / 2);
            add(git, first, unsaved)?;
            add(git, second, unsaved)?;
        }
    }
    Ok(())
}
