//! What a task has told git that its files alone do not show.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::area::Area;
use super::capture::untracked_at;
use super::manifest::Given;
use super::{Inspector, Slot, ask};
use crate::git::fields;
use crate::{Conflict, Entry, Oid, RepoPath, Result};

/// How the task's index differs from the commit that it started from.
#[derive(Default)]
pub(super) struct Staged {
    /// Added or changed, perhaps by force.
    pub added: HashSet<RepoPath>,
    /// In conflict, after a merge, rebase or `stash pop` of the task's own.
    pub unmerged: Vec<RepoPath>,
    removed: Vec<RepoPath>,
    made_executable: Vec<RepoPath>,
}

impl Staged {
    pub fn ask(inspector: &dyn Inspector, parent: Oid) -> Self {
        let answer = ask(inspector, "diff-index --cached -z --raw --no-renames", &[parent]);
        let answer = answer.unwrap_or_default();
        let (mut staged, mut fields) = (Self::default(), fields(&answer));
        while let (Some(summary), Some(path)) = (fields.next(), fields.next()) {
            let path = RepoPath::new(path);
            if summary.starts_with(b":100644 100755") || summary.starts_with(b":000000 100755") {
                staged.made_executable.push(path.clone());
            }
            match summary.last() {
                Some(b'D') => staged.removed.push(path),
                Some(b'U') => staged.unmerged.push(path),
                _ => drop(staged.added.insert(path)),
            }
        }
        staged
    }

    /// For a task that replaced `.git` with a repository that lacks our commits.
    pub fn ask_new_repository(inspector: &dyn Inspector) -> Self {
        let forced = ask(inspector, "ls-files -z --cached --ignored --exclude-standard", &[]);
        let added = fields(&forced.unwrap_or_default()).map(RepoPath::new).collect();
        Self { added, ..Self::default() }
    }

    /// Does to the files what `update-index --chmod=+x` did only to the index.
    pub fn make_executable(&self, area: &Area, given: Oid) -> Result<()> {
        for path in self.made_executable.iter().filter(|path| is_plain_file(area, path)) {
            let file = area.root.join(path);
            if let Ok(mode) = file.metadata().map(|found| found.mode())
                && mode & 0o100 == 0
                && area.repo.entry(given, path)?.is_none_or(|entry| entry.mode == Entry::FILE)
            {
                fs::set_permissions(file, Permissions::from_mode(mode | 0o111)).ok();
            }
        }
        Ok(())
    }

    /// Files that the task took out of git with `git rm --cached`, and that are now ignored.
    pub fn untracked_on_purpose(&self, area: &Area) -> HashSet<RepoPath> {
        let present = |path: &&_| untracked_at(area, path).is_some_and(|it| !it.kind.is_dir());
        let kept: Vec<_> = self.removed.iter().filter(present).collect();
        // An index that also lacks files that are not ignored is broken, and says nothing.
        let ignored = area.ignored(kept.iter().copied()).unwrap_or_default();
        if ignored.len() == kept.len() { ignored } else { HashSet::new() }
    }

    /// Files that a sparse slot left out, and that the task deleted all the same.
    pub fn deleted_outside_patterns(
        &self,
        area: &Area,
        inspector: &dyn Inspector,
    ) -> Result<Vec<RepoPath>> {
        let unstaged = ask(inspector, "ls-files -z --deleted", &[]).unwrap_or_default();
        let gone: HashSet<_> =
            fields(&unstaged).chain(self.removed.iter().map(RepoPath::as_bytes)).collect();
        if gone.is_empty() {
            return Ok(Vec::new());
        }
        let git = area.git.clone().config(["sparse.expectFilesOutsideOfPatterns=true"]);
        let outside = skipped(&git.call("ls-files -z -t").run()?);
        // An index that was rebuilt from the files lacks them all, and says nothing.
        if outside.iter().all(|path| gone.contains(path.as_bytes())) {
            return Ok(Vec::new());
        }
        let is_deleted =
            |path: &RepoPath| gone.contains(path.as_bytes()) && untracked_at(area, path).is_none();
        Ok(outside.into_iter().filter(is_deleted).collect())
    }

    /// The files, with their modes, that the task staged in a new form and did not edit, as
    /// `git add --renormalize` does.
    pub fn renormalised(
        &self,
        area: &Area,
        given: &Given,
        edited: &[RepoPath],
    ) -> Result<Vec<(RepoPath, u32)>> {
        let edited: HashSet<_> = edited.iter().collect();
        if self.added.iter().all(|path| edited.contains(path)) {
            return Ok(Vec::new());
        }
        let earlier = area.repo.changes(given.parent, given.tree)?;
        let earlier: HashSet<_> = earlier.iter().map(|change| &change.path).collect();
        let found = area.git.index_entries()?.into_iter().filter(|(path, entry)| {
            self.added.contains(path)
                && entry.is_file()
                && !edited.contains(path)
                && !earlier.contains(path)
                && is_plain_file(area, path)
        });
        Ok(found.map(|(path, entry)| (path, entry.mode)).collect())
    }
}

impl Slot<'_> {
    /// The conflicts that the task brought about with git itself, and whose markers are in `work`.
    pub(super) fn own_conflicts(&self, work: Oid) -> Result<Vec<Conflict>> {
        let mut conflicts = Vec::new();
        for path in &self.unmerged {
            let ours = self.repo.entry(self.given()?.parent, path)?;
            let cause = "a merge, rebase or stash of the task's own was left unfinished".into();
            conflicts.push(Conflict { path: path.clone(), ours, theirs: None, cause });
        }
        self.repo.unresolved(&conflicts, work, work)
    }
}

/// The files that the task's own sparse checkout leaves out, which it has not deleted.
pub(super) fn left_out(inspector: &dyn Inspector) -> HashSet<RepoPath> {
    skipped(&ask(inspector, "ls-files -z -t", &[]).unwrap_or_default())
}

fn skipped(listing: &[u8]) -> HashSet<RepoPath> {
    fields(listing).filter_map(|line| line.strip_prefix(b"S ")).map(RepoPath::new).collect()
}

/// Whether `path`, which the task named, is a file in the area, with no link on the way.
fn is_plain_file(area: &Area, path: &RepoPath) -> bool {
    let is_folder =
        |path| untracked_at(area, &RepoPath::new(path)).is_some_and(|it| it.kind.is_dir());
    path.is_plain()
        && path.parents().all(is_folder)
        && untracked_at(area, path).is_some_and(|it| it.kind.is_file())
}
