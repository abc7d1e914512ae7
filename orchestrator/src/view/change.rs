//! What a task has changed: in its slot while it works, and in commits after that.

use std::sync::Arc;

use deepcode_config::plan::TaskName;
use deepcode_merge::slot::{SlotReader, SlotScan};
use deepcode_merge::{ChangedFile, Oid, Preview, RefName, Repo, RepoPath};
use deepcode_run::{Ending, Evidence, Phase, RunState, Task};

use super::RunView;
use crate::Result;
use crate::layout::SessionId;
use crate::locate::own_changes;

/// A larger file is left out of a preview until it is saved.
const LARGEST_LIVE_FILE: u64 = 1 << 20;

/// Where to find a task's change. Making one runs no git command, and another thread can read it.
#[derive(Clone)]
pub struct Change {
    repo: Arc<Repo>,
    locations: Locations,
}

#[derive(Clone, PartialEq)]
struct Locations {
    /// What the slot that it works in will be saved as.
    working: Option<RefName>,
    landed: Vec<Oid>,
    saved: Option<Oid>,
    side: Option<RefName>,
}

impl PartialEq for Change {
    fn eq(&self, other: &Self) -> bool {
        self.locations == other.locations
    }
}

/// One look at a change.
#[derive(Default)]
pub struct Look {
    /// The diff, by file.
    pub preview: Preview,
    /// What that is the diff of.
    pub commits: Commits,
}

/// The commits that hold a change at one moment.
#[derive(Default)]
pub struct Commits {
    /// Oldest first. For a slot, it is one snapshot that no ref names.
    pub ids: Vec<Oid>,
    /// Files in the slot that are too large to show before they are saved.
    pub large: Vec<RepoPath>,
    scan: Option<SlotScan>,
}

impl RunView {
    /// Where to find what `task` has changed.
    pub fn change(&self, task: &Task) -> Change {
        let is_working = task.phase == Phase::Running && task.thread.session.unsaved;
        let locations = Locations {
            working: is_working.then(|| SessionId::of(&self.state.id, task).saved_ref()),
            landed: match task.thread.work {
                Some(_) => Vec::new(),
                None => own_changes(&self.repo, &self.state.id, task),
            },
            // Otherwise it has taken its earlier work back.
            saved: (task.thread.saved.as_ref().map(|saved| saved.commit)).filter(|_| {
                task.phase != Phase::Ended(Ending::Unchanged) || task.thread.work.is_some()
            }),
            side: task.thread.side.last().cloned(),
        };
        Change { repo: Arc::clone(&self.repo), locations }
    }

    /// The tree of `earlier`, a version of the same work, on what `commit` is on. What differs from
    /// that leaves out what others have landed in between. `None` if the two conflict.
    pub fn carried_over(&self, earlier: Oid, commit: Oid) -> Result<Option<Oid>> {
        let repo = &*self.repo;
        let merged = repo.merge(repo.parent_of(earlier)?, repo.parent_of(commit)?, earlier)?;
        Ok(merged.conflicts.is_empty().then_some(merged.tree))
    }

    /// The files that `commit` changes, from its parent or else `from` that tree.
    pub fn changed_files(&self, commit: Oid, from: Option<Oid>) -> Result<Vec<ChangedFile>> {
        let from = from.map_or_else(|| self.repo.parent_of(commit), Ok)?;
        Ok(self.repo.changed_files(from, commit)?)
    }

    /// Whether the check has passed on the run branch, which has all accepted work on `state.onto`.
    pub fn has_branch_passed(&self, state: &RunState) -> Result<bool> {
        Ok(state.evidence(self.repo.tree_of(state.tip)?) == Evidence::Passed)
    }

    /// Whether the target has moved on from what the run branch is built on.
    pub fn has_target_moved(&self, state: &RunState) -> Result<bool> {
        let tip = crate::uncommitted::target_tip(&self.repo, &state.id, &state.spec)?;
        Ok(tip.is_some_and(|tip| tip != state.onto))
    }

    /// A task's change as `git diff` prints it, or `None` if it has written nothing.
    pub fn diff(&self, name: &TaskName, stat: bool) -> Result<Option<Vec<u8>>> {
        let state = self.verified()?;
        let Some(task) = state.find(name) else { return Ok(None) };
        let (change, repo) = (self.change(task), &*self.repo);
        let live = change.in_slot(|reader| Ok(reader.snapshot(repo, &reader.scan(repo)?)?))?;
        let commits = live.map_or_else(|| change.commits(), |commit| Ok(vec![commit]))?;
        let patch = |id| Ok(repo.patch(repo.parent_of(id)?, id, stat)?);
        let patch = commits.into_iter().map(patch).collect::<Result<Vec<_>>>()?.concat();
        Ok((!patch.is_empty()).then_some(patch))
    }
}

impl Change {
    /// Whether the task may be writing more.
    pub fn is_live(&self) -> bool {
        self.locations.working.is_some()
    }

    /// Reads the change as it is now.
    pub fn look(&self) -> Result<Look> {
        let mut look = Look::default();
        self.look_again(&mut look)?;
        Ok(look)
    }

    /// Brings an earlier look at this change up to date, and says whether it may differ.
    pub fn look_again(&self, look: &mut Look) -> Result<bool> {
        let may_differ = self.find(&mut look.commits)?;
        if may_differ {
            look.preview = self.preview(&look.commits.ids)?;
        }
        Ok(may_differ)
    }

    /// Brings `commits` up to date, and says whether they may differ.
    pub fn find(&self, commits: &mut Commits) -> Result<bool> {
        let repo = &*self.repo;
        let live = self.in_slot(|reader| {
            let mut scan = reader.scan(repo)?;
            let large = reader.leave_out_large(&mut scan, LARGEST_LIVE_FILE);
            if commits.scan.as_ref() == Some(&scan) && commits.large == large {
                return Ok(None);
            }
            let ids = vec![reader.snapshot(repo, &scan)?];
            Ok(Some(Commits { ids, large, scan: Some(scan) }))
        })?;
        *commits = match live {
            Some(None) => return Ok(false),
            Some(Some(seen)) => seen,
            None => Commits { ids: self.commits()?, ..Commits::default() },
        };
        Ok(true)
    }

    /// What `read` finds in the task's slot, unless the task left it before `read` was done.
    fn in_slot<T>(&self, read: impl FnOnce(&SlotReader) -> Result<T>) -> Result<Option<T>> {
        let find = || SlotReader::of_owner(&self.repo, self.locations.working.as_ref()?);
        let Some(found) = find().as_ref().map(read) else { return Ok(None) };
        find().map(|_| found).transpose()
    }

    fn commits(&self) -> Result<Vec<Oid>> {
        let (repo, Locations { working, landed, saved, side }) = (&*self.repo, &self.locations);
        // The slot may have been saved since the log was read.
        if let Some(commit) = working.as_ref().and_then(|name| repo.resolve(name.as_str()).ok()) {
            return Ok(vec![commit]);
        }
        Ok(match (saved, side) {
            _ if !landed.is_empty() => landed.clone(),
            (Some(saved), _) => vec![*saved],
            (None, Some(side)) => vec![repo.resolve(side.as_str())?],
            (None, None) => Vec::new(),
        })
    }

    fn preview(&self, commits: &[Oid]) -> Result<Preview> {
        let mut whole = Preview::default();
        for &commit in commits {
            let Preview { files, cut } = self.repo.preview(self.repo.parent_of(commit)?, commit)?;
            whole.files.extend(files);
            if cut {
                return Ok(Preview { cut, ..whole });
            }
        }
        Ok(whole)
    }
}
