//! Closing a slot, and dealing with what has happened to it by the time that it is opened again: a
//! person may have edited it, and a power cut may have damaged it.

use std::fs;
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::area::Area;
use super::capture::new_files;
use super::manifest::Given;
use super::mount::Mount;
use super::status::WorktreeStatus;
use super::{Inspector, RecentScan, Saved, Slot, SlotKind, SlotOwner};
use crate::flush::flush;
use crate::objects::SMALL_FILE;
use crate::{RefName, RepoPath, Result, disk};

/// Edits that were made in a slot while no task had it, and where they are now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedEdits {
    pub slot: PathBuf,
    pub refs: Vec<RefName>,
    /// Folders with what is under no ref: secret files, or the whole slot.
    pub folders: Vec<PathBuf>,
}

impl SavedEdits {
    /// The prefix of their refs.
    pub fn prefix() -> RefName {
        RefName::saved(&[EDITS])
    }
}

const EDITS: &str = "edits";

impl Slot<'_> {
    /// Written last and never flushed. Kernels write files out oldest first, so if its content has
    /// outlasted a restart, so have the warm folders. Its time tells later edits from earlier ones.
    fn closed_mark(&self) -> PathBuf {
        self.home.join("closed.json")
    }

    /// Records that nothing more will be written here.
    pub(super) fn close(&self) {
        if let (None, Ok(given)) = (self.owner(), serde_json::to_vec(&self.manifest.given)) {
            // Without the mark, the next opening only has more to check.
            fs::write(self.closed_mark(), given).ok();
        }
    }

    /// Whether the file system may have lost writes since the slot was last opened. If so, a file
    /// may have its right size and time and still not its content.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.manifest.mount != Mount::of_slot(&self.dir)
    }

    /// Saves what the owner seems to have written to a slot that is in doubt, under a ref of its
    /// own. Nothing there may land: any file may be empty, cut short or out of date.
    pub(super) fn save_apart(
        &mut self,
        owner: &SlotOwner,
        inspector: &dyn Inspector,
    ) -> Result<Saved> {
        self.repo.forget_lock(&owner.saved);
        // The manifest was last written when the owner came, so older files are ours.
        let (area, occupied) = (self.area()?, self.manifest_time());
        area.rebuild_index(self.given()?.tree)?;
        let modified = area.status()?.modified.into_iter().map(|(path, _)| path);
        let ours: Vec<_> = modified.filter(|path| area.changed_at(path) < occupied).collect();
        area.check_out(&ours)?;
        let apart = SlotOwner { saved: owner.saved.in_doubt(), ..owner.clone() };
        Ok(Saved { in_doubt: true, ..self.save(&apart, inspector)? })
    }

    /// Readies a slot that has no owner to be prepared or removed. Edits that it has had since it
    /// was closed are saved first.
    pub fn reopen(&mut self, inspector: &dyn Inspector) -> Result<Option<SavedEdits>> {
        let (mark, in_doubt) = (self.closed_mark(), self.is_in_doubt());
        let closed_at = disk::modified(&mark);
        let closed = disk::read_json::<Option<Given>>(&mark).ok().flatten();
        let was_closed = closed.is_some();
        if let Some(given) = closed {
            self.manifest.given = given;
        }
        let since = closed_at.or(self.manifest_time());
        let mut edits = None;
        if self.recent_scan.is_none() && since.is_some() && self.dir.is_dir() {
            let found = self.find_edits(since, was_closed, in_doubt);
            if found.unwrap_or_else(|_| self.has_file_newer_than(since)) {
                edits = self.save_edits(inspector)?;
            }
        }
        if in_doubt && !was_closed {
            // Nothing can tell whether its warm folders are whole.
            self.discard_files()?;
        }
        if in_doubt {
            disk::remove_all(&self.home.join("indexes"))?;
        }
        if closed_at.is_some() {
            disk::remove_all(&mark)?;
            flush(&[&self.home])?;
        }
        if in_doubt {
            self.manifest.mount = Mount::of_slot(&self.dir);
            self.write_manifest()?;
        }
        Ok(edits)
    }

    /// Whether anything was written here after `since`. A slot that nothing has touched is noted as
    /// scanned, which spares its preparation the long way.
    fn find_edits(
        &mut self,
        since: Option<SystemTime>,
        was_closed: bool,
        in_doubt: bool,
    ) -> Result<bool> {
        let area = self.area()?;
        let status = match (!in_doubt).then(|| area.status().ok()).flatten() {
            Some(status) => status,
            None => {
                area.rebuild_index(area.head()?)?;
                area.status()?
            }
        };
        let WorktreeStatus { pristine, modified, deleted, untracked, closed, gitlinks, .. } =
            status;
        if let Some(tree) = pristine.filter(|_| closed.is_empty() && gitlinks.is_empty()) {
            self.indexed = Some(tree);
            self.recent_scan =
                Some(RecentScan { at: Instant::now(), leftovers: untracked.clone() });
        }
        let mut written: Vec<_> =
            modified.into_iter().map(|(path, _)| path).chain(deleted).collect();
        // A check that was killed has left files of its own, which nothing tells from a person's.
        if was_closed || self.id.kind == SlotKind::Task {
            written.extend(new_files(&area, untracked)?);
        }
        written.extend(gitlinks.iter().flat_map(|(path, _)| area.files_beneath(path)));
        let is_moved = |path: &RepoPath| was_closed && !in_doubt && was_moved(&area, path, since);
        written.retain(|path| area.changed_at(path) > since || is_moved(path));
        let has_committed = ["logs/HEAD", "logs/refs/stash"]
            .iter()
            .any(|log| disk::modified(&self.private_git_dir().join(log)) > since);
        Ok(has_committed || written.iter().any(|path| was_closed || is_unique(&area, path)))
    }

    fn has_file_newer_than(&self, since: Option<SystemTime>) -> bool {
        let mut found = false;
        disk::walk(&self.dir, &mut |path, metadata| {
            let is_file = !metadata.is_dir() && !path.ends_with(".git");
            found |= is_file && Some(disk::changed_at(metadata)) > since;
        });
        found
    }

    fn save_edits(&mut self, inspector: &dyn Inspector) -> Result<Option<SavedEdits>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{}-{}", self.id, now.as_millis());
        let owner = SlotOwner {
            run: EDITS.into(),
            saved: RefName::saved(&[EDITS, &name]),
            message: format!("Edits found in {}", self.id),
            withheld_dir: self.repo.state_dir().join(EDITS).join(name),
            receipt: PathBuf::new(),
            allow_secrets: Vec::new(),
        };
        let (mut refs, mut folders) = (Vec::new(), Vec::new());
        // If the pinned commit is all that is known, the edits are measured against that.
        let saved = self.area().and_then(|area| area.head()).and_then(|head| {
            let tree = self.repo.tree_of(head)?;
            self.manifest.given.get_or_insert_with(|| Given::plain(head, tree));
            self.save(&owner, inspector)
        });
        if let Ok(saved) = &saved {
            refs.extend(saved.commit.map(|_| owner.saved));
            refs.extend(saved.side.iter().cloned());
            folders.extend((!saved.withheld.is_empty()).then_some(owner.withheld_dir));
        }
        if !saved.is_ok_and(|saved| saved.unsaved.is_empty()) {
            folders.push(self.set_aside()?);
        }
        let found = !refs.is_empty() || !folders.is_empty();
        Ok(found.then(|| SavedEdits { slot: self.dir.clone(), refs, folders }))
    }
}

/// Whether a file was deleted after `since`, or a folder above it renamed. A rename changes a
/// folder's change time and leaves its modification time.
fn was_moved(area: &Area, path: &RepoPath, since: Option<SystemTime>) -> bool {
    let file = area.root.join(path);
    let above = file.ancestors().skip(1).take_while(|folder| folder.starts_with(&area.root));
    let mut folders = above.filter_map(|folder| folder.metadata().ok());
    let is_newer = |folder: &fs::Metadata| Some(disk::changed_at(folder)) > since;
    match file.symlink_metadata() {
        Ok(_) => folders.any(|folder| is_newer(&folder) && folder.modified().ok() <= since),
        Err(_) => folders.next().is_some_and(|folder| is_newer(&folder)),
    }
}

/// Whether a file holds anything that the repository does not. One that we were cut off from
/// checking out holds nothing.
fn is_unique(area: &Area, path: &RepoPath) -> bool {
    let file = area.root.join(path);
    if !file.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= SMALL_FILE) {
        return true;
    }
    !fs::read(file).is_ok_and(|content| disk::is_blank(&content) || area.repo.has_blob(&content))
}
