//! Putting a task's work under a ref.

use std::fs;

use serde::{Deserialize, Serialize};

use super::{Inspector, Slot, SlotOwner, Unsaved, private};
use crate::error::Context;
use crate::{Conflict, Error, Oid, RefName, RepoPath, Result, disk, flush_all};

/// What was found in a slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The commit under the owner's ref, whose parent is the commit that the task started from.
    /// `None` if the task left the files as it found them.
    pub commit: Option<Oid>,
    /// The parent's tree with the task's change, and nothing of `setup`'s.
    pub tree: Oid,
    /// The messages of the task's own commits as one, if it made any.
    pub message: Option<String>,
    /// New secret files, copied to the owner's folder for them.
    pub withheld: Vec<RepoPath>,
    /// Refs to what the task left in a stash or on another branch.
    pub side: Vec<RefName>,
    /// Conflicts from the task's own merge, rebase or stash whose markers are still in `tree`.
    pub conflicts: Vec<Conflict>,
    /// If there are any, the slot must be set aside rather than vacated.
    pub unsaved: Vec<Unsaved>,
    /// A power cut may have damaged it, so it is under a ref of its own and must not land.
    #[serde(default)]
    pub in_doubt: bool,
}

impl Saved {
    /// Just `commit`, whose tree is `tree`.
    pub fn of(commit: Oid, tree: Oid) -> Self {
        let (message, withheld, side, conflicts, unsaved, in_doubt) = Default::default();
        Self { commit: Some(commit), tree, message, withheld, side, conflicts, unsaved, in_doubt }
    }
}

impl Slot<'_> {
    /// Saves what has been written since the slot was prepared or last saved.
    ///
    /// The slot stays occupied, so that if the caller dies before it has recorded the result,
    /// whoever takes the slot next saves it again.
    pub fn save(&mut self, owner: &SlotOwner, inspector: &dyn Inspector) -> Result<Saved> {
        self.repo.create_state_dir()?;
        let given = self.given()?.tree;
        match self.save_once(owner, inspector) {
            Ok(saved) if saved.commit.map_or(Ok(true), |id| self.repo.is_whole(id))? => {
                return Ok(saved);
            }
            Ok(_) | Err(Error::Git { .. } | Error::Object { .. }) => {}
            Err(error) => return Err(error),
        }
        // `git gc --prune=now` removes objects that have no ref yet. The files are still here.
        self.repo.delete_broken_refs(&owner.saved)?;
        self.area()?.rebuild_index(given)?;
        (self.given_mut()?.tree, self.indexed) = (given, None);
        self.save_once(owner, inspector)
    }

    /// Saves the work of an owner whose process is gone.
    pub fn salvage(&mut self, owner: &SlotOwner, inspector: &dyn Inspector) -> Result<Saved> {
        match self.is_in_doubt() {
            true => self.save_apart(owner, inspector),
            false => self.save(owner, inspector),
        }
    }

    fn save_once(&mut self, owner: &SlotOwner, inspector: &dyn Inspector) -> Result<Saved> {
        let repo = self.repo;
        private::reconnect(repo, &self.dir, &self.private_git_dir());
        let has_history = private::Stamp::of(&self.private_git_dir()).has_history;
        let captured = self.capture(inspector)?;
        for path in &captured.secrets {
            let copy = owner.withheld_dir.join(path);
            disk::create_parent(&copy)?;
            disk::remove_all(&copy)?;
            fs::copy(self.dir.join(path), &copy).to("write", &copy)?;
        }
        let given = self.given()?;
        let tree = given.without_setup(repo, captured.tree)?;
        let mut saved = Saved {
            commit: None,
            tree,
            message: match has_history {
                true => private::own_message(repo, inspector, given.parent)?,
                false => None,
            },
            withheld: captured.secrets,
            side: Vec::new(),
            conflicts: self.own_conflicts(tree)?,
            unsaved: captured.unsaved,
            in_doubt: false,
        };
        if captured.tree != given.tree {
            let message = saved.message.as_ref().unwrap_or(&owner.message);
            let commit = repo.write_commit(tree, &[given.parent], message)?;
            repo.flush_large_files(given.parent, tree)?;
            repo.save_ref(&owner.saved, commit)?;
            saved.commit = Some(commit);
        }
        if has_history {
            self.save_side_work(owner, inspector, &mut saved)?;
        }
        if !saved.withheld.is_empty() {
            flush_all(&owner.withheld_dir)?;
        }
        self.given_mut()?.tree = captured.tree;
        Ok(saved)
    }

    /// Records that the slot holds nothing that is not saved.
    pub fn vacate(&mut self) -> Result<()> {
        self.manifest.owner.take().map_or(Ok(()), |_| self.write_manifest())
    }
}
