//! A work tree with an index of our own, a slot's or a submodule's: checking out and cleaning.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::status::Untracked;
use crate::git::{Git, fields};
use crate::objects::Edit;
use crate::{Change, Lock, Oid, Repo, RepoPath, Result, disk};

const CONFIG: &[&str] = &[
    // Whatever the user prefers, no edit may hide behind a file's old time.
    "core.checkStat=default",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "sparse.expectFilesOutsideOfPatterns=false",
    // The task gets a copy of this index, and its tools may read it with libgit2.
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "index.sparse=false",
    // Only that copy needs a checksum, and each command would work one out.
    "index.skipHash=true",
    // Saving must not refuse a file over its line endings.
    "core.safecrlf=false",
    "core.logAllRefUpdates=false",
    "checkout.workers=0",
];

/// A slot's work tree, or a submodule's inside it.
pub(super) struct Area<'a> {
    pub repo: &'a Repo,
    pub root: PathBuf,
    pub index: PathBuf,
    pub git: Git,
    is_sparse: bool,
    /// A task is at work here, so even permissions are left alone.
    pub in_use: bool,
}

impl<'a> Area<'a> {
    pub fn new(
        repo: &'a Repo,
        git_dir: &Path,
        root: PathBuf,
        index: PathBuf,
        sparse: bool,
    ) -> Result<Self> {
        let config = repo.config()?;
        // The user's `core.fileMode` describes the checkout's file system, not the slot's.
        let has_modes =
            root.with_file_name("").metadata().is_ok_and(|pool| pool.mode() & 0o077 == 0);
        let git = repo
            .git
            .at(git_dir, &root)
            .config(has_modes.then_some("core.fileMode=true"))
            .env("GIT_INDEX_FILE", &index)
            .config(CONFIG.iter().copied())
            .config([
                format!("core.sparseCheckout={sparse}"),
                format!("core.sparseCheckoutCone={}", config.is_on("core.sparsecheckoutcone")),
            ]);
        let git = config.programs_from(repo.programs_dir(), git);
        Ok(Self { repo, root, index, git, is_sparse: sparse, in_use: false })
    }

    /// Makes the tracked files those of `tree`, whatever state they are in. Files that are already
    /// right keep their times.
    pub fn reset(&self, tree: Oid, lock: &Lock) -> Result<()> {
        disk::open_path(&self.root);
        let reset = || self.git.call("read-tree --reset -u").args([tree]).holding(lock).run();
        if !self.root.symlink_metadata().is_ok_and(|found| found.is_dir()) || reset().is_err() {
            self.wipe()?;
            reset()?;
        }
        Ok(())
    }

    /// The commit that the registered git folder is pinned to.
    pub fn head(&self) -> Result<Oid> {
        self.git.call("rev-parse --verify HEAD").oid()
    }

    /// Makes a new index of `tree`, so that files are judged by their content and not by their times.
    pub fn rebuild_index(&self, tree: Oid) -> Result<()> {
        disk::remove_all(&self.index)?;
        disk::remove_all(&self.index.with_extension("lock"))?;
        self.git.call("read-tree").args([tree]).run()?;
        if self.is_sparse {
            let absent = self.git.call("ls-files -z --deleted").path_list()?;
            self.git.call("update-index --skip-worktree -z --stdin").paths(&absent).run()?;
        }
        self.git.call("update-index -q --refresh").output().map(drop)
    }

    /// When the file at `path` was last changed.
    pub fn changed_at(&self, path: &RepoPath) -> Option<SystemTime> {
        Some(disk::changed_at(&self.root.join(path).symlink_metadata().ok()?))
    }

    /// The files and links beneath `folder`, outside git's own folders.
    pub fn files_beneath(&self, folder: &RepoPath) -> Vec<RepoPath> {
        let (mut files, mut pending) = (Vec::new(), vec![folder.clone()]);
        while let Some(folder) = pending.pop() {
            for child in self.children(&folder).unwrap_or_default() {
                match child.kind {
                    _ if child.path.file_name() == b".git" => {}
                    kind if kind.is_dir() => pending.push(child.path),
                    kind if kind.is_file() || kind.is_symlink() => files.push(child.path),
                    _ => {}
                }
            }
        }
        files
    }

    pub fn wipe(&self) -> Result<()> {
        disk::remove_all(&self.root)?;
        disk::remove_all(&self.index)?;
        disk::create_parent(&self.index)?;
        disk::create_parent(&self.root.join(".git"))
    }

    /// Applies `changes` to files that are known to match the index, touching no other path.
    pub fn apply(&self, changes: Vec<Change>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        for Change { path, .. } in changes.iter().filter(|change| change.after.is_none()) {
            disk::remove_all(&self.root.join(path))?;
            let folders: Vec<_> = path.parents().map(RepoPath::new).collect();
            let removed = folders.iter().rev().map(|folder| fs::remove_dir(self.root.join(folder)));
            removed.take_while(Result::is_ok).for_each(drop);
        }
        let edits: Vec<_> = changes.into_iter().map(|change| (change.path, change.after)).collect();
        self.stage(&edits)?;
        self.check_out(edits.iter().filter(|(_, entry)| entry.is_some()).map(|(path, _)| path))
    }

    /// Sets or removes index entries, and touches no file.
    pub fn stage(&self, edits: &[Edit]) -> Result<()> {
        let info = self.repo.index_info(edits);
        self.git.call("update-index --replace -z --index-info").input(info).run().map(drop)
    }

    /// Writes files from the index, even those that a sparse checkout leaves out.
    pub fn check_out<'p>(&self, paths: impl IntoIterator<Item = &'p RepoPath>) -> Result<()> {
        let call = self.git.call("checkout-index -f -u --ignore-skip-worktree-bits -z --stdin");
        call.paths(paths).run().map(drop)
    }

    /// Those of `paths` that the ignore rules now in the files cover.
    pub fn ignored<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p RepoPath>,
    ) -> Result<HashSet<RepoPath>> {
        // The prefix keeps a leading colon from being read as pathspec magic.
        let dot = RepoPath::new(".");
        let paths: Vec<_> = paths.into_iter().map(|path| dot.join(path.as_bytes())).collect();
        if paths.is_empty() {
            return Ok(HashSet::new());
        }
        let output = self.git.call("check-ignore --no-index -z --stdin").paths(&paths).ask()?;
        let output = output.unwrap_or_default();
        Ok(fields(&output).filter_map(|path| path.get(2..)).map(RepoPath::new).collect())
    }

    /// As [`Self::ignored`], and also the folders that ignore all that is in them, as virtualenvs do.
    pub fn ignored_folders<'p>(
        &self,
        folders: impl IntoIterator<Item = &'p RepoPath>,
    ) -> Result<HashSet<RepoPath>> {
        let (own, rest): (Vec<_>, Vec<_>) = folders.into_iter().partition(|folder| {
            let file = self.root.join(folder).join(".gitignore");
            file.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() < 1024)
                && fs::read_to_string(file).is_ok_and(|text| {
                    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).eq(["*"])
                })
        });
        Ok(self.ignored(rest)?.into_iter().chain(own.into_iter().cloned()).collect())
    }

    /// Removes `untracked`, except for ignored folders that are `warm`, which it returns.
    pub fn clean(
        &self,
        untracked: &[Untracked],
        warm: &dyn Fn(&RepoPath) -> bool,
    ) -> Result<Vec<RepoPath>> {
        let candidates = untracked.iter().filter(|it| it.kind.is_dir() && warm(&it.path));
        let kept = self.ignored_folders(candidates.map(|it| &it.path))?;
        let is_within =
            |path: &RepoPath| path.parents().any(|it| kept.contains(&RepoPath::new(it)));
        let mut unwanted =
            untracked.iter().filter(|it| !kept.contains(&it.path) && !is_within(&it.path));
        unwanted.try_for_each(|it| disk::remove_all(&self.root.join(&it.path)))?;
        Ok(kept.into_iter().collect())
    }
}
