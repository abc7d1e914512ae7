//! The file that says whose a slot is, and whose unsaved work it holds.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::mount::Mount;
use super::{Slot, SlotId};
use crate::{Oid, RefName, Repo, RepoPath, Result, disk};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub id: SlotId,
    /// The common git folder of the repository that owns the slot.
    pub repository: PathBuf,
    /// The mounting of its file system under which the slot was last opened.
    pub mount: Option<Mount>,
    /// The name of the slot's registered git folder.
    pub registered: Option<PathBuf>,
    /// Identifies the sparse-checkout patterns that the files follow.
    pub sparsity: Option<String>,
    pub given: Option<Given>,
    /// The object folders of submodules that are not in the repository's own git folder.
    #[serde(default)]
    pub borrowed: Vec<PathBuf>,
    /// Set from before a task starts until its work is under a ref.
    #[serde(rename = "tenant")]
    pub owner: Option<SlotOwner>,
}

/// What a task found in the slot, against which its change is measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Given {
    /// The commit that the change builds on.
    pub parent: Oid,
    /// The files, after `setup` and with any earlier work merged in.
    pub tree: Oid,
    /// The trees before and after `setup`, if it changed anything.
    pub setup: Option<(Oid, Oid)>,
    /// Files that we or `setup` put there and that must never be committed.
    pub excluded: Vec<RepoPath>,
    #[serde(default)]
    pub ignored: Ignored,
}

impl Given {
    pub fn plain(parent: Oid, tree: Oid) -> Self {
        Self { parent, tree, setup: None, excluded: Vec::new(), ignored: Ignored::default() }
    }

    /// `tree` with what `setup` changed taken out again.
    pub fn without_setup(&self, repo: &Repo, tree: Oid) -> Result<Oid> {
        let Some((before, after)) = self.setup else { return Ok(tree) };
        repo.merge_preferring_theirs(after, before, tree)
    }
}

/// Warm folders and `setup`'s ignored files, which stay out even if the task drops their rule.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ignored {
    paths: BTreeSet<RepoPath>,
    /// What has changed in them since this time is the task's own.
    at: Option<SystemTime>,
}

impl Ignored {
    pub fn now(paths: impl IntoIterator<Item = RepoPath>) -> Self {
        Self { paths: paths.into_iter().collect(), at: Some(SystemTime::now()) }
    }

    /// Whether the file at `path` beneath `root` is one of them, as it was.
    pub fn covers(&self, root: &Path, path: &RepoPath) -> bool {
        let is_old = |found: Metadata| Some(disk::changed_at(&found)) <= self.at;
        path.parents().chain([path.as_bytes()]).any(|path| self.paths.contains(path))
            && root.join(path).symlink_metadata().is_ok_and(is_old)
    }
}

/// All that any process needs to save the work of the task in a slot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlotOwner {
    pub run: String,
    pub saved: RefName,
    /// The message for the work, unless the task commits with one of its own.
    pub message: String,
    /// Where new secret files are kept.
    pub withheld_dir: PathBuf,
    /// Where another process that saves this work leaves word of it.
    pub receipt: PathBuf,
    /// The run's `allow_secrets`.
    pub allow_secrets: Vec<String>,
}

const FILE: &str = "manifest.json";

impl Manifest {
    pub fn read(home: &Path) -> Result<Option<Self>> {
        disk::read_json(&home.join(FILE))
    }

    /// Whether the slot is that of `repo`, which may have been moved. A copy is another repository.
    pub fn belongs_to(&self, repo: &Repo) -> bool {
        self.repository == repo.common_dir || !self.repository.join("HEAD").exists()
    }

    /// Points the owner's folders into `repo`, if that has been moved.
    pub fn follow_move(&mut self, repo: &Repo) {
        if self.belongs_to(repo) {
            let old = std::mem::replace(&mut self.repository, repo.common_dir.clone());
            let owner = self.owner.iter_mut();
            for path in owner.flat_map(|owner| [&mut owner.withheld_dir, &mut owner.receipt]) {
                if let Ok(inside) = path.strip_prefix(&old) {
                    *path = repo.common_dir.join(inside);
                }
            }
        }
    }
}

impl Slot<'_> {
    /// Folders that git reads here, beside the repository's git folder.
    pub fn borrowed_objects(&self) -> &[PathBuf] {
        &self.manifest.borrowed
    }

    /// The task whose work here has not been saved.
    pub fn owner(&self) -> Option<&SlotOwner> {
        self.manifest.owner.as_ref()
    }

    /// Records that `owner` is about to work here. Until it is saved, the slot cannot be prepared.
    pub fn occupy(&mut self, owner: SlotOwner) -> Result<()> {
        self.manifest.owner = Some(owner);
        self.write_manifest()
    }

    pub(super) fn manifest_time(&self) -> Option<SystemTime> {
        disk::modified(&self.home.join(FILE))
    }

    pub(super) fn write_manifest(&self) -> Result<()> {
        disk::write_json(&self.home.join(FILE), &self.manifest)?;
        crate::crash_point();
        Ok(())
    }
}
