//! Bringing a slot to a commit, ready for the next task or check.

use std::path::{Path, PathBuf};

use super::area::Area;
use super::manifest::{Given, Ignored};
use super::{Inspector, Pool, Slot, SlotKind, outputs, private};
use crate::{Change, Entry, Error, Oid, RepoPath, Result, disk};

impl<'a> Slot<'a> {
    /// Leaves exactly the files of `tree`, the warm folders and what `.worktreeinclude` names,
    /// with a new private git folder whose HEAD is `parent`.
    pub fn prepare(&mut self, pool: &Pool, parent: Oid, tree: Oid) -> Result<()> {
        if self.owner().is_some() {
            // The caller saves an abandoned slot first. If it has not, the work is still kept.
            self.set_aside()?;
        }
        let registered = self.register(parent)?;
        self.follow_sparsity(&registered)?;
        let area = self.area()?;
        let is_new = (!area.index.exists()).then(|| self.file_clock()).transpose()?;
        // The slot's lease outlives any git of ours that was using this index.
        disk::remove_all(&area.index.with_extension("lock"))?;
        disk::remove_all(&registered.join("HEAD.lock"))?;
        self.empty_scratch()?;
        let mut warm = match self.move_by_paths(&area, pool, tree)? {
            Some(warm) => warm,
            None => {
                self.manifest.borrowed.clear();
                self.lay_out(&area, pool, tree, &self.private_git_dir())?
            }
        };
        if self.manifest.sparsity.is_some() {
            // A task must see its own earlier work, even outside the patterns.
            let changes = self.repo.changes(parent, tree)?;
            area.check_out(changes.iter().filter(|c| c.after.is_some()).map(|c| &c.path))?;
        }
        if let Some(since) = is_new {
            warm.extend(self.seed(&area, pool, since)?);
        }
        if self.id.kind == SlotKind::Check {
            let last = self.manifest.given.as_ref().filter(|_| is_new.is_none());
            outputs::remove_stale(&area, &mut warm, last.map(|given| given.tree), tree)?;
        }
        self.pin(parent, [tree])?;
        let excluded = pool.copy_included(&self.dir)?;
        self.indexed = Some(tree);
        let ignored = Ignored::now(warm);
        self.manifest.given = Some(Given { excluded, ignored, ..Given::plain(parent, tree) });
        self.renew_private(pool)
    }

    /// Readies only the temporary folders, for a task that works somewhere else.
    pub fn prepare_scratch(&mut self) -> Result<()> {
        self.write_manifest()?;
        self.empty_scratch()
    }

    fn empty_scratch(&self) -> Result<()> {
        private::clear(&self.private_git_dir())?;
        disk::empty(&self.tmp_dir(), &|_| Ok(false))?;
        disk::empty(&self.notes_dir(), &|_| Ok(false))
    }

    /// Notes what `setup` has just changed, so that it becomes no part of the task's change.
    pub fn discount_setup(&mut self, inspector: &dyn Inspector) -> Result<()> {
        let captured = self.capture(inspector)?;
        let given = self.given_mut()?;
        given.ignored = Ignored::now(captured.passed_over);
        given.excluded.extend(captured.secrets);
        given.excluded.extend(captured.unsaved.into_iter().map(|unsaved| unsaved.path));
        if captured.tree != given.tree {
            let (parent, before) = (given.parent, given.tree);
            (given.setup, given.tree) = (Some((before, captured.tree)), captured.tree);
            self.pin(parent, [before, captured.tree].into_iter().chain(self.indexed))?;
        }
        Ok(())
    }

    /// Points our HEAD at `parent` and `trees`, which keeps them from the user's `git gc`.
    fn pin(&self, parent: Oid, trees: impl IntoIterator<Item = Oid>) -> Result<()> {
        let (mut head, mut held) = (parent, vec![self.repo.tree_of(parent)?]);
        for tree in trees {
            if !held.contains(&tree) {
                head = self.repo.write_commit(tree, &[head], "deepcode: files given to a task")?;
                held.push(tree);
            }
        }
        let git = self.area()?.git;
        git.call("update-ref --no-deref HEAD").args([head]).holding(&self.lock).run().map(drop)
    }

    /// Changes a prepared slot's files to those of `tree`, keeping what `setup` did.
    ///
    /// For work with conflict markers, which `setup` could not have read.
    pub fn overlay(&mut self, pool: &Pool, tree: Oid) -> Result<()> {
        let given = self.given()?;
        self.apply(pool, given.setup.map_or(given.tree, |(before, _)| before), tree)
    }

    /// Makes the change from `before` to `tree` in a slot that has nothing unsaved, and no other.
    pub fn apply(&mut self, pool: &Pool, before: Oid, tree: Oid) -> Result<()> {
        let (repo, area, given) = (self.repo, self.area()?, self.given()?);
        let after = repo.merge_preferring_theirs(before, given.tree, tree)?;
        let indexed = self.indexed.unwrap_or(before);
        let files = repo.merge_preferring_theirs(before, indexed, tree)?;
        area.apply(repo.changes(indexed, files)?)?;
        let setup = given.setup.into_iter().flat_map(<[Oid; 2]>::from);
        self.pin(given.parent, setup.chain([before, given.tree, tree, after, files]))?;
        self.given_mut()?.tree = after;
        (self.indexed, self.recent_scan) = (Some(files), None);
        self.renew_private(pool)
    }

    /// Gives the task a new private git folder in which `work` is staged, as before a commit.
    /// Returns the file in it that holds `message`.
    ///
    /// With `on_target`, HEAD names the target, for hooks that put the branch in the message.
    pub fn stage_for_commit(
        &mut self,
        pool: &Pool,
        work: Oid,
        message: &str,
        on_target: bool,
    ) -> Result<PathBuf> {
        self.renew_private(pool)?;
        let private = self.private_git_dir();
        if self.indexed != Some(work) {
            let git = self.area()?.git.env("GIT_INDEX_FILE", private.join("index"));
            git.config(["index.skipHash=false"]).call("read-tree --reset").args([work]).run()?;
            self.private_stamp = Some(private::Stamp::of(&private));
        }
        if let Some(target) = pool.options.target.as_ref().filter(|_| on_target) {
            let name = target.to_ref();
            disk::write(&private.join(name.as_str()), format!("{}\n", self.given()?.parent))?;
            disk::write(&private.join("HEAD"), format!("ref: {name}\n"))?;
        }
        let file = private.join("COMMIT_EDITMSG");
        disk::write(&file, format!("{message}\n"))?;
        Ok(file)
    }

    pub(super) fn area(&self) -> Result<Area<'a>> {
        let (index, sparse) = (self.index(), self.manifest.sparsity.is_some());
        Area::new(self.repo, &self.require_registered()?, self.dir.clone(), index, sparse)
    }

    pub(super) fn given(&self) -> Result<&Given> {
        self.manifest.given.as_ref().ok_or_else(|| Error::SlotDeleted(self.dir.clone()))
    }

    pub(super) fn given_mut(&mut self) -> Result<&mut Given> {
        self.manifest.given.as_mut().ok_or_else(|| Error::SlotDeleted(self.dir.clone()))
    }

    fn renew_private(&mut self, pool: &Pool) -> Result<()> {
        let (private, head) = (self.private_git_dir(), self.given()?.parent);
        let target = pool.options.target.as_ref().zip(self.target_tip.or(Some(head)));
        private::create(&self.area()?, &private, head, target)?;
        self.private_stamp = Some(private::Stamp::of(&private));
        Ok(())
    }

    /// The short way, for a slot that we have just scanned. If it applies, returns the warm folders.
    fn move_by_paths(
        &mut self,
        area: &Area,
        pool: &Pool,
        tree: Oid,
    ) -> Result<Option<Vec<RepoPath>>> {
        let Some((indexed, scan)) = self.indexed.zip(self.recent_scan.take()) else {
            return Ok(None);
        };
        // What the index holds may have been pruned.
        let Ok(changes) = self.repo.changes(indexed, tree) else { return Ok(None) };
        let is_plain = |Change { path, before, after }: &Change| {
            !matches!(path.file_name(), b".gitignore" | b".gitattributes")
                && ![before, after].into_iter().flatten().copied().any(Entry::is_gitlink)
                && !scan.leftovers.iter().any(|untracked| path.is_within(&untracked.path))
        };
        if self.manifest.sparsity.is_some() || !self.dir.is_dir() || !changes.iter().all(is_plain) {
            return Ok(None);
        }
        // A folder that the change empties takes its warm folders with it.
        let deletes = changes.iter().any(|change| change.after.is_none());
        if deletes
            && scan.leftovers.iter().any(|untracked| untracked.path.parents().next().is_some())
        {
            return Ok(None);
        }
        // The long way fetches what a partial clone lacks all at once.
        for entry in changes.iter().filter_map(|change| change.after) {
            if !self.repo.has_object(entry.id)? {
                return Ok(None);
            }
        }
        let warm = area.clean(&scan.leftovers, &pool.options.warm)?;
        area.apply(changes)?;
        Ok(Some(warm))
    }

    /// Resets and cleans `area`, and populates its submodules beneath `private`. Returns the warm
    /// folders.
    pub(super) fn lay_out(
        &mut self,
        area: &Area,
        pool: &Pool,
        tree: Oid,
        private: &Path,
    ) -> Result<Vec<RepoPath>> {
        area.reset(tree, &self.lock)?;
        let status = area.status()?;
        let warm = area.clean(&status.untracked, &pool.options.warm)?;
        // Where case is ignored, an untracked file may have been a tracked one, spelled otherwise.
        if !status.untracked.is_empty() && area.repo.config()?.is_on("core.ignorecase") {
            area.reset(tree, &self.lock)?;
        }
        for (path, commit) in &status.gitlinks {
            self.populate(area, pool, path, *commit, private)?;
        }
        Ok(warm)
    }

    /// Gives the slot the checkout's sparse patterns, starting its files afresh if they changed.
    fn follow_sparsity(&mut self, registered: &Path) -> Result<()> {
        let patterns = self.repo.sparse_patterns()?;
        let sparsity = patterns.as_deref().map(disk::fingerprint);
        if let Some(patterns) = patterns {
            disk::write(&registered.join("info/sparse-checkout"), patterns)?;
        }
        if sparsity != self.manifest.sparsity {
            self.area()?.wipe()?;
            (self.manifest.sparsity, self.recent_scan) = (sparsity, None);
            self.write_manifest()?;
        }
        Ok(())
    }
}
