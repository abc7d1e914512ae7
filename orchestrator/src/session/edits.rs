//! The checkout's files before and after each of the agent's writes, and taking a turn's writes back.
//!
//! They are commits on one ref. Saving around each write, and not each turn, keeps apart what the
//! user edits and what tasks land while the agent is at work.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use deepcode_config::settings::Settings;
use deepcode_harness::{Moment, Snapshots};
use deepcode_merge::{Advance, ChangedFile, Oid, RefName, Repo, Snapshot, Uncommitted};
use parking_lot::Mutex;

use super::error::{Result, SessionError};
use crate::clock::now;
use crate::uncommitted::filter;

/// The trailer of a commit that the agent wrote, and of one that took its turn back.
const WROTE: &str = "Deepcode-Turn";
const UNDID: &str = "Deepcode-Undid";

/// The ref of the conversation in `dir`.
pub(crate) fn ref_of(dir: &Path) -> RefName {
    RefName::saved(&["conversations", &dir.file_name().unwrap_or_default().to_string_lossy()])
}

pub(super) struct Edits {
    repo: Arc<Repo>,
    settings: Settings,
    pub name: RefName,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    turn: i64,
    /// While a write is under way, the HEAD and the commit from before it.
    before: Option<(Oid, Oid)>,
}

impl Edits {
    pub fn new(repo: Arc<Repo>, settings: Settings, dir: &Path) -> Self {
        Self { repo, settings, name: ref_of(dir), state: Mutex::default() }
    }

    pub fn begin_turn(&self) {
        let mut state = self.state.lock();
        state.turn = now().max(state.turn + 1);
    }

    pub fn tip(&self) -> Result<Option<Oid>> {
        Ok(self.repo.refs_under(&self.name)?.pop().map(|(_, id)| id))
    }

    fn snapshot(&self, earlier: Option<Oid>) -> Result<Snapshot> {
        Ok(self.repo.snapshot(&filter(&self.settings), earlier)?)
    }

    /// A commit with `tree` on top of `tip`, unless `tip` has that tree.
    fn add(&self, tip: Option<Oid>, tree: Oid, message: &str) -> Result<Oid> {
        match tip {
            Some(tip) if self.repo.tree_of(tip)? == tree => Ok(tip),
            _ => {
                let commit = self.repo.write_commit(tree, tip.as_slice(), message)?;
                self.repo.save_ref(&self.name, commit)?;
                Ok(commit)
            }
        }
    }

    /// Saves the files as they are, and gives HEAD and that commit.
    fn save_files(&self) -> Result<(Oid, Oid)> {
        let tip = self.tip()?;
        let Snapshot { head, tree, .. } = self.snapshot(tip)?;
        Ok((head, self.add(tip, tree, "The files in the checkout")?))
    }

    fn save(&self, moment: Moment) -> Result<()> {
        let mut state = self.state.lock();
        match (moment, state.before.take()) {
            (Moment::BeforeWrite, _) => state.before = Some(self.save_files()?),
            (Moment::AfterWrite, Some((head, mut before))) => {
                let after = self.snapshot(Some(before))?;
                if after.head != head {
                    let landed = self.repo.merge(head, before, after.head)?;
                    // In a conflict, nothing tells who wrote what.
                    let tree = if landed.conflicts.is_empty() { landed.tree } else { after.tree };
                    before = self.add(Some(before), tree, "What was committed meanwhile")?;
                }
                self.add(
                    Some(before),
                    after.tree,
                    &format!("An edit by the agent\n\n{WROTE}: {}", state.turn),
                )?;
            }
            (Moment::AfterWrite, None) => {}
        }
        Ok(())
    }

    /// The agent's commits that have not been taken back, newest first, each with its turn.
    fn writes(&self) -> Result<Vec<(String, Oid)>> {
        let (mut writes, mut undone, mut next) = (Vec::new(), HashSet::new(), self.tip()?);
        while let Some(id) = next {
            let commit = self.repo.commit(id)?;
            undone.extend(commit.trailer(UNDID).map(String::from));
            writes.extend(
                commit.trailer(WROTE).filter(|it| !undone.contains(*it)).map(|it| (it.into(), id)),
            );
            next = commit.parents.first().copied();
        }
        Ok(writes)
    }

    /// Takes back the writes of the last turn that has any, and gives the files that this changed.
    pub fn undo(&self) -> Result<Vec<ChangedFile>> {
        let (repo, writes) = (&*self.repo, self.writes()?);
        let (turn, _) = writes.first().ok_or(SessionError::NoEdits)?;
        let (head, now) = self.save_files()?;
        let conflict = |paths: Vec<_>| SessionError::EditedSince {
            paths: deepcode_text::list(paths),
            saved: self.name.clone(),
        };
        let mut undone = now;
        for &(_, write) in writes.iter().filter(|(its, _)| its == turn) {
            let merged = repo.merge(write, undone, repo.parent_of(write)?)?;
            if !merged.conflicts.is_empty() {
                return Err(conflict(merged.conflicts.into_iter().map(|it| it.path).collect()));
            }
            undone =
                repo.write_commit(merged.tree, &[now], &format!("Undo a turn\n\n{UNDID}: {turn}"))?;
        }
        let (run, branch) = (format!("undo-{turn}"), repo.current_branch()?);
        let files = Uncommitted {
            repo,
            run: &run,
            filter: filter(&self.settings),
            branch: branch.as_ref(),
            head,
        };
        files.create(now)?;
        let written = files.advance(now, undone);
        repo.delete_refs(&repo.refs_under(&files.refs())?)?;
        match written?.map_err(conflict)? {
            Advance::Moved => repo.save_ref(&self.name, undone)?,
            Advance::Raced => {
                return Err(SessionError::CannotUndo(
                    "a file was saved just now; try again".into(),
                ));
            }
            Advance::Blocked(obstacle) => {
                return Err(SessionError::CannotUndo(obstacle.to_string()));
            }
        }
        Ok(repo.changed_files(now, undone)?)
    }

    /// How the checkout's files differ from HEAD, as `git diff` would print it with the new files.
    pub fn uncommitted(&self) -> Result<Vec<u8>> {
        let Snapshot { head, tree, .. } = self.snapshot(None)?;
        Ok(self.repo.patch(head, tree, false)?)
    }
}

impl Snapshots for Edits {
    fn take(&self, moment: Moment) -> Result<(), String> {
        self.save(moment).map_err(|error| error.to_string())
    }
}
