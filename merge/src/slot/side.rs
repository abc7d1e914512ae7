//! Saving what a task left in a stash or on another branch, where its files no longer show it.

use std::ffi::OsString;

use super::{Inspector, Saved, Slot, SlotOwner, Unsaved, ask};
use crate::{Entry, Oid, Repo, RepoPath, Result, disk, secrets};

const PACK: &str = "pack-objects -q --revs --local --stdout";

impl Slot<'_> {
    /// Gives each such commit a ref of its own, flattened so that no secret hides in its history.
    pub(super) fn save_side_work(
        &self,
        owner: &SlotOwner,
        inspector: &dyn Inspector,
        saved: &mut Saved,
    ) -> Result<()> {
        let parent = self.given()?.parent;
        let tips = self.side_tips(inspector, saved.commit.is_none())?;
        if tips.is_empty() {
            return Ok(());
        }
        // The pack is only data: git checks each object as it takes it in. It may hold secrets,
        // so only the flattened commits go on into the repository.
        let scratch = self.repo.scratch_dir()?;
        let repo = self.repo.quarantined(scratch.path())?;
        let wanted: String = tips.iter().map(|tip| format!("{tip}\n")).collect();
        let question: Vec<_> = PACK.split(' ').map(OsString::from).collect();
        let pack = inspector.git(&question, format!("{wanted}^{parent}\n").as_bytes());
        let unpack = |into: &Repo, pack| into.git.call("unpack-objects -q").input(pack).run();
        if pack.is_none_or(|pack| unpack(&repo, pack).is_err()) {
            let cause = "its stashes and branches could not be read".into();
            saved.unsaved.push(Unsaved { path: RepoPath::new(".git"), cause });
            return Ok(());
        }
        for tip in tips {
            let commit = repo.commit(tip)?;
            let mut changes = repo.changes(parent, tip)?;
            // A stash keeps untracked files in a third parent.
            if let Some(&untracked) = commit.parents.get(2) {
                changes.extend(repo.changes(repo.empty_tree(), untracked)?);
            }
            let mut edits = Vec::new();
            for change in changes {
                let new = change.after.filter(|_| change.before.is_none());
                let contents = new.map(|entry| repo.small_file(entry)).transpose()?.flatten();
                let secret = contents.filter(|contents| {
                    let start = &contents[..contents.len().min(secrets::SCANNED)];
                    secrets::is_secret(&change.path, start)
                        && !inspector.allows_secret(&change.path)
                });
                if self.given()?.excluded.contains(&change.path) || !change.path.is_plain() {
                    continue;
                }
                match secret {
                    Some(_) if saved.withheld.contains(&change.path) => {}
                    Some(contents) => {
                        self.repo.create_state_dir()?;
                        disk::write(&owner.withheld_dir.join(&change.path), contents)?;
                        saved.withheld.push(change.path);
                    }
                    None => {
                        self.keep_large_file(&repo, change.after, inspector)?;
                        edits.push((change.path, change.after));
                    }
                }
            }
            let tree = repo.edit_tree(parent, &edits)?;
            if tree != saved.tree && tree != self.repo.tree_of(parent)? {
                let name = owner.saved.with_suffix(&format!("side-{}", saved.side.len() + 1));
                let message = crate::clean_message(&commit.message);
                let flat = repo.write_commit(tree, &[parent], &message)?;
                let pack = repo.git.call(PACK).input(format!("{flat}\n^{parent}\n")).run()?;
                unpack(self.repo, pack)?;
                self.repo.flush_large_files(parent, flat)?;
                self.repo.save_ref(&name, flat)?;
                saved.side.push(name);
            }
        }
        Ok(())
    }

    /// If `entry` is a Git LFS pointer, brings its file over from the task's own store.
    fn keep_large_file(
        &self,
        repo: &Repo,
        entry: Option<Entry>,
        inspector: &dyn Inspector,
    ) -> Result<()> {
        if let Some(entry) = entry.filter(|_| self.private_git_dir().join("lfs").exists())
            && let Some(pointer) = repo.small_file(entry)?
            && pointer.starts_with(b"version https://git-lfs.")
            && let Some(file) = inspector.git(&["lfs".into(), "smudge".into()], &pointer)
        {
            self.repo.git.call("lfs clean").input(file).run()?;
        }
        Ok(())
    }

    /// The task's own commits that its HEAD does not hold.
    fn side_tips(&self, inspector: &dyn Inspector, wrote_nothing: bool) -> Result<Vec<Oid>> {
        let ids = |question: &str, more: &[Oid]| -> Vec<Oid> {
            let answer = ask(inspector, question, more).unwrap_or_default();
            answer.split(|&byte| byte == b'\n').filter_map(Oid::from_hex).collect()
        };
        let mut candidates = ids("rev-parse --branches", &[]);
        if self.private_git_dir().join("logs/refs/stash").exists() {
            candidates.extend(ids("rev-list --walk-reflogs refs/stash --", &[]));
        }
        if self.private_git_dir().join("worktrees").exists() {
            candidates.extend(ids("rev-list --no-walk --all", &[]));
        }
        // A slot's HEAD is detached, so a checkout leaves commits behind with no branch.
        let moves =
            ask(inspector, "log -g --no-show-signature --encoding=UTF-8 --format=%gs HEAD --", &[]);
        candidates.extend(String::from_utf8_lossy(&moves.unwrap_or_default()).lines().filter_map(
            |line| Oid::from_hex(line.strip_prefix("checkout: moving from ")?.split(' ').next()?),
        ));
        // A task that seems to have done nothing may have committed and then reset.
        if wrote_nothing {
            candidates.extend(ids("rev-list --walk-reflogs -n 100 HEAD --", &[]));
        }
        let mut own = Vec::new();
        for id in candidates {
            if !own.contains(&id) && !self.repo.has_object(id)? {
                own.push(id);
            }
        }
        if own.is_empty() {
            return Ok(own);
        }
        let question = if wrote_nothing { "" } else { " HEAD" };
        let independent = ids(&format!("merge-base --independent{question}"), &own);
        let head = if wrote_nothing { Vec::new() } else { ids("rev-parse HEAD", &[]) };
        own.retain(|id| !head.contains(id) && (independent.is_empty() || independent.contains(id)));
        Ok(own)
    }
}
