//! Slots: pooled, detached, linked worktrees.
//!
//! A slot has two git folders. The registered one, in the repository, is ours: with it and an index
//! of our own we move and capture files. The slot's `.git` points to a private one, which is the
//! task's to use or to wreck. We never trust it, and ask it nothing except through the sandbox.

mod area;
mod capture;
mod copy;
mod include;
mod manifest;
mod mount;
mod outputs;
mod pool;
mod prepare;
mod private;
mod reader;
mod registration;
mod reopen;
mod save;
mod seed;
mod side;
mod spelling;
mod staged;
mod status;
mod submodule;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

pub use capture::Unsaved;
pub(crate) use capture::add as add_files;
pub use manifest::SlotOwner;
pub use pool::{Listed, Pool, PoolOptions};
pub use reader::{SlotReader, SlotScan};
pub use reopen::SavedEdits;
pub use save::Saved;
use serde::{Deserialize, Serialize};

use self::manifest::Manifest;
use crate::{Lock, Oid, Repo, RepoPath};

/// Agents' slots and checks' slots are never exchanged, so no task can tamper with a check's build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotKind {
    Task,
    Check,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlotId {
    pub kind: SlotKind,
    /// From 1.
    pub number: u16,
}

impl fmt::Display for SlotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            SlotKind::Task => write!(f, "slot-{}", self.number),
            SlotKind::Check => write!(f, "check-{}", self.number),
        }
    }
}

/// What capturing a slot needs from the caller.
pub trait Inspector {
    /// Runs git in the slot, inside the task's sandbox, and gives its stdout if it succeeds.
    fn git(&self, args: &[OsString], input: &[u8]) -> Option<Vec<u8>>;

    /// Whether a new secret file at `path` may be committed all the same.
    fn allows_secret(&self, path: &RepoPath) -> bool;
}

/// Runs fixed `words`, then `more`, through the inspector.
fn ask(inspector: &dyn Inspector, words: &str, more: &[Oid]) -> Option<Vec<u8>> {
    let more = more.iter().map(|id| id.to_string().into());
    inspector.git(&words.split(' ').map(OsString::from).chain(more).collect::<Vec<_>>(), &[])
}

/// Runs `words` through the inspector, in `dir`.
fn ask_in(inspector: &dyn Inspector, dir: &Path, words: &str) -> Option<Vec<u8>> {
    let args = ["-C".into(), dir.into()].into_iter().chain(words.split(' ').map(OsString::from));
    inspector.git(&args.collect::<Vec<_>>(), &[])
}

/// In a slot's home: code that is not the user's own has run there.
const USED: &str = "used";

/// A leased slot.
pub struct Slot<'a> {
    repo: &'a Repo,
    id: SlotId,
    dir: PathBuf,
    /// Beside `dir`: the manifest, our index, the private git folder and temporary files.
    home: PathBuf,
    lock: Lock,
    manifest: Manifest,
    /// The private git folder as we left it, to tell whether the task has used it.
    private_stamp: Option<private::Stamp>,
    /// The tree that our index holds.
    indexed: Option<Oid>,
    /// What the target is in the private git folder, if not the slot's own commit.
    target_tip: Option<Oid>,
    /// What the task's index had in conflict at the last capture.
    unmerged: Vec<RepoPath>,
    /// Set from a capture until anything runs here again.
    recent_scan: Option<RecentScan>,
    /// It is to have nothing that another slot has built.
    was_discarded: bool,
}

/// What the last capture saw besides the index, which spares the next task a second scan.
struct RecentScan {
    at: Instant,
    leftovers: Vec<status::Untracked>,
}

impl Slot<'_> {
    pub fn id(&self) -> SlotId {
        self.id
    }

    /// The work tree.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The task's own git folder.
    pub fn private_git_dir(&self) -> PathBuf {
        self.home.join("git")
    }

    /// Ours. It is never flushed, so it is kept where the user's git does not read it.
    fn index(&self) -> PathBuf {
        self.home.join("index")
    }

    /// The task's `TMPDIR`.
    pub fn tmp_dir(&self) -> PathBuf {
        self.home.join("tmp")
    }

    /// Takes what tasks write to the home folder. After a power cut it goes with the warm folders.
    pub fn layer_dir(&self) -> PathBuf {
        self.home.join("layer")
    }

    /// For files that the task may read and not write.
    pub fn notes_dir(&self) -> PathBuf {
        self.home.join("notes")
    }

    /// Has the target stand at `tip` in the private git folder, so that a check which tests only
    /// what differs from the target finds the work that is being merged.
    pub fn keep_target_at(&mut self, tip: Oid) {
        self.target_tip = Some(tip);
    }

    /// To be called before anything runs here that may change the files.
    pub fn mark_used(&mut self) {
        self.recent_scan = None;
    }

    /// Like [`Self::mark_used`], for code that is not the user's own. The slot remembers that.
    pub fn mark_used_by_task(&mut self) {
        self.mark_used();
        if !self.was_used_by_task()
            && let Err(error) = crate::disk::write(&self.home.join(USED), "")
        {
            tracing::warn!(%error, "cannot mark a slot as used");
        }
    }

    /// Whether its warm folders and its layer may hold what a task put there.
    pub fn was_used_by_task(&self) -> bool {
        self.home.join(USED).exists()
    }

    /// Removes the work tree with its warm folders, and the layer. It must hold no unsaved work.
    pub fn discard_files(&mut self) -> crate::Result<()> {
        (self.recent_scan, self.indexed, self.was_discarded) = (None, None, true);
        let all = [
            self.dir.clone(),
            self.index(),
            self.home.join("indexes"),
            self.layer_dir(),
            self.home.join(USED),
            self.home.join(seed::WARM),
        ];
        all.iter().try_for_each(|path| crate::disk::remove_all(path))
    }

    /// Whether its folder and its registration are still there.
    pub fn is_intact(&self) -> bool {
        self.registered_dir().is_some()
            && self.index().exists()
            && self.dir.symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    /// The slot's lease, for supervisors to hold.
    pub fn lock(&self) -> &Lock {
        &self.lock
    }
}
