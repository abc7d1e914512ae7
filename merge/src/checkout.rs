//! The user's checkouts: which one has a branch, and what stands in the way of moving it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use deepcode_text::list;
use derive_more::Display;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use crate::git::{Git, fields};
use crate::{Branch, Change, Repo, RepoPath, Result, disk};

/// Why a branch was left where it is.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Obstacle {
    /// Edited, untracked or ignored files lie where the change goes.
    #[display("local changes to {} in {} are in the way", list(paths), checkout.display())]
    LocalFiles { checkout: PathBuf, paths: Vec<RepoPath> },
    #[display("a {name} is in progress")]
    Operation { name: &'static str },
    /// Git refused, for a reason of its own.
    #[display("{cause}")]
    Refused { cause: String },
}

/// A work tree of the user's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkout {
    pub root: PathBuf,
    pub git_dir: PathBuf,
}

/// What `git worktree list` says of one work tree.
struct Listed {
    root: PathBuf,
    branch: Option<Vec<u8>>,
}

impl Repo {
    fn list_worktrees(&self) -> Result<Vec<Listed>> {
        let mut listed: Vec<Listed> = Vec::new();
        for field in fields(&self.git.call("worktree list --porcelain -z").run()?) {
            if let Some(root) = field.strip_prefix(b"worktree ") {
                listed.push(Listed { root: OsStr::from_bytes(root).into(), branch: None });
            } else if let (Some(name), Some(last)) =
                (field.strip_prefix(b"branch "), listed.last_mut())
            {
                last.branch = Some(name.into());
            }
        }
        // Git lists a separate git folder in place of its work tree, and a moved one where it was.
        let own = match fs::read(self.git_dir.join("gitdir")) {
            _ if self.git_dir == self.common_dir => listed.first_mut(),
            link => listed.iter_mut().find(|listed| {
                let expected = listed.root.join(".git");
                link.as_ref()
                    .is_ok_and(|link| link.trim_ascii_end() == expected.as_os_str().as_bytes())
            }),
        };
        if let (Some(own), Some(root)) = (own, self.checkout()) {
            own.root = root.into();
        }
        Ok(listed)
    }

    /// The git folders of the linked worktrees.
    pub(crate) fn registered_dirs(&self) -> impl Iterator<Item = PathBuf> {
        disk::entries(&self.common_dir.join("worktrees")).map(|entry| entry.path())
    }

    /// The roots of all the repository's work trees, slots included.
    pub fn worktree_roots(&self) -> Result<Vec<PathBuf>> {
        Ok(self.list_worktrees()?.into_iter().map(|listed| listed.root).collect())
    }

    /// The work trees that have `branch` checked out. For one that is not where git thinks it is,
    /// that place.
    pub(crate) fn checkouts_of(&self, branch: &Branch) -> Result<Vec<Result<Checkout, PathBuf>>> {
        let name = branch.to_ref();
        let locate = |root: PathBuf| {
            if self.checkout() == Some(&root) {
                return Ok(Checkout { root, git_dir: self.git_dir.clone() });
            }
            let other = Repo::discover(&root).ok().filter(|it| it.common_dir == self.common_dir);
            let found = other.and_then(|other| {
                Some(Checkout { root: other.checkout()?.into(), git_dir: other.git_dir })
            });
            // A folder that is now part of something else is not the one to update.
            found
                .filter(|found| root.canonicalize().is_ok_and(|root| root == found.root))
                .ok_or(root)
        };
        let listed = self.list_worktrees()?.into_iter();
        let on_branch = listed.filter(|it| it.branch.as_deref() == Some(name.as_str().as_bytes()));
        let mut found: Vec<_> = on_branch.map(|listed| locate(listed.root)).collect();
        // With `extensions.worktreeConfig`, git takes a bare repository's HEAD for a checkout.
        let is_bare = || {
            let git = Git::discovering(&self.common_dir).env("GIT_DIR", &self.common_dir);
            git.call("config --type=bool core.bare").text().is_ok_and(|bare| bare == "true")
        };
        found.retain(|it| !matches!(it, Err(at) if self.common_dir.starts_with(at) && is_bare()));
        Ok(found)
    }

    /// A rebase or bisect of `branch`. These detach HEAD, and will come back to the branch.
    pub(crate) fn operation_away_from(&self, branch: &Branch) -> Option<Obstacle> {
        let name = branch.to_ref();
        self.registered_dirs().chain([self.common_dir.clone()]).find_map(|git_dir| {
            let marks = [
                ("rebase-merge/head-name", name.as_str(), "rebase"),
                ("rebase-merge/update-refs", name.as_str(), "rebase"),
                ("rebase-apply/head-name", name.as_str(), "rebase"),
                ("BISECT_START", branch.as_str(), "bisect"),
            ];
            let (.., name) = marks.into_iter().find(|(file, wanted, _)| {
                let text = fs::read_to_string(git_dir.join(file)).unwrap_or_default();
                text.lines().any(|line| line == *wanted)
            })?;
            Some(Obstacle::Operation { name })
        })
    }
}

impl Checkout {
    pub fn git(&self, repo: &Repo) -> Git {
        repo.git.at(&self.git_dir, &self.root)
    }

    pub fn is_on(&self, repo: &Repo, branch: &Branch) -> Result<bool> {
        // Git finds a branch that is in a reftable, or goes by another name.
        let plain = format!("ref: {}\n", branch.to_ref());
        if fs::read(self.git_dir.join("HEAD")).is_ok_and(|head| head == plain.as_bytes()) {
            return Ok(true);
        }
        let head = self.git(repo).call("symbolic-ref -q HEAD").ask()?.unwrap_or_default();
        Ok(head.trim_ascii_end() == branch.to_ref().as_str().as_bytes())
    }

    pub fn operation(&self, repo: &Repo) -> Result<Option<Obstacle>> {
        let marks = [
            ("MERGE_HEAD", "merge"),
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase or `git am`"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
            ("sequencer", "cherry-pick or revert"),
            ("BISECT_LOG", "bisect"),
        ];
        let reftable = self.git_dir.join("reftable").exists();
        for (mark, name) in marks {
            let in_reftable = || self.git(repo).call("show-ref --exists").arg(mark).output();
            if self.git_dir.join(mark).exists()
                || (reftable && mark.ends_with("_HEAD") && in_reftable()?.status.success())
            {
                return Ok(Some(Obstacle::Operation { name }));
            }
        }
        Ok(None)
    }

    /// What `git read-tree` would replace without a word: ignored files, and local deletions.
    pub fn silently_replaced(&self, git: &Git, changes: &[Change]) -> Result<Vec<RepoPath>> {
        let leaving: HashMap<&[u8], _> = changes
            .iter()
            .filter(|change| change.after.is_none())
            .map(|change| (change.path.as_bytes(), self.stat(change.path.as_bytes())))
            .collect();
        // On a file system that ignores case, a renamed file is in the way of itself.
        let inodes: HashSet<_> = leaving.values().flatten().map(MetadataExt::ino).collect();
        let names: HashSet<_> = leaving.keys().map(|path| RepoPath::new(*path).folded()).collect();
        // Some give it another inode number under each name.
        let is_leaving = |path: &RepoPath, found: &fs::Metadata| {
            inodes.contains(&found.ino())
                || (names.contains(&path.folded()) && !self.is_spelled(path))
        };
        let mut replaced = Vec::new();
        let mut missing = HashSet::new();
        for Change { path, before, after } in changes.iter().filter(|change| change.after.is_some())
        {
            if let Some(parent) = self.file_above(path) {
                replaced.extend((!leaving.contains_key(parent)).then(|| RepoPath::new(parent)));
            } else if before.is_some_and(|entry| !entry.is_gitlink()) {
                missing.extend(self.stat(path.as_bytes()).is_none().then_some(path));
            } else if after.is_some_and(|entry| !entry.is_gitlink()) {
                disk::walk(&self.root.join(path), &mut |file, metadata| {
                    let path = self.relative(file);
                    if !metadata.is_dir() && !is_leaving(&path, metadata) {
                        replaced.push(path);
                    }
                });
            }
        }
        if !missing.is_empty() {
            // Only git knows which of them a sparse checkout leaves out.
            let deleted = git.call("ls-files -z --deleted").path_list()?;
            replaced.extend(deleted.into_iter().filter(|path| missing.contains(path)));
        }
        replaced.dedup();
        Ok(replaced)
    }

    /// A folder that `changes` go into and that we may not write to.
    pub fn closed_folder(&self, changes: &[Change]) -> Option<PathBuf> {
        let nearest = |change: &Change| {
            let folders = change.path.parents().map(|dir| self.root.join(OsStr::from_bytes(dir)));
            folders.take_while(|dir| dir.is_dir()).last().unwrap_or_else(|| self.root.clone())
        };
        let folders: BTreeSet<_> = changes.iter().map(nearest).collect();
        folders.into_iter().find(|dir| access(dir, Access::WRITE_OK | Access::EXEC_OK).is_err())
    }

    /// The files that `changes` have written, and their folders.
    pub fn to_flush(&self, changes: &[Change]) -> Vec<PathBuf> {
        let written = changes.iter().flat_map(|change| change.path.as_path().ancestors().take(2));
        let existing = |path: &Path| {
            let mut path = self.root.join(path);
            // A deletion may have taken its folders with it.
            while path.symlink_metadata().is_err() && path.pop() {}
            path
        };
        BTreeSet::from_iter(BTreeSet::from_iter(written).into_iter().map(existing))
            .into_iter()
            .collect()
    }

    /// The file or link that stands where `path` needs a folder.
    pub fn file_above<'a>(&self, path: &'a RepoPath) -> Option<&'a [u8]> {
        path.parents().find(|parent| self.stat(parent).is_some_and(|found| !found.is_dir()))
    }

    pub fn stat(&self, path: &[u8]) -> Option<fs::Metadata> {
        self.root.join(OsStr::from_bytes(path)).symlink_metadata().ok()
    }

    /// Whether each part of `path` has exactly that name on disk.
    fn is_spelled(&self, path: &RepoPath) -> bool {
        let mut parts = path.as_path().ancestors().filter_map(|it| it.parent().zip(it.file_name()));
        parts.all(|(folder, name)| {
            disk::entries(&self.root.join(folder)).any(|entry| entry.file_name() == name)
        })
    }

    fn relative(&self, file: &Path) -> RepoPath {
        RepoPath::new(file.strip_prefix(&self.root).unwrap_or(file).as_os_str().as_bytes())
    }
}
