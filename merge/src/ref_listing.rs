//! The repository's branches and tags, which every task's git folder gets a copy of.
//!
//! Git reads a file for each loose ref, so its listing is used again while no ref has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Branch, Repo, Result, disk};

pub(crate) const KINDS: [&str; 3] = ["refs/heads", "refs/remotes", "refs/tags"];
/// A ref that moves twice may get its first inode back.
const LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct RefListing(Mutex<Option<Known>>);

struct Known {
    stamp: u64,
    at: Instant,
    listing: Arc<[u8]>,
}

impl Repo {
    /// In the form of `packed-refs`. The commit of `target` may be an earlier one.
    pub(crate) fn ref_listing(&self, target: Option<&Branch>) -> Result<Arc<[u8]>> {
        let (stamp, mut known) = (self.stamp_of_refs(target), self.ref_listing.0.lock());
        if let Some(Known { listing, .. }) =
            known.as_ref().filter(|it| it.stamp == stamp && it.at.elapsed() < LIFETIME)
        {
            return Ok(Arc::clone(listing));
        }
        let call = self.git.call("for-each-ref").arg("--format=%(objectname) %(refname)");
        let listing: Arc<[u8]> = call.args(KINDS).run()?.into();
        *known = Some(Known { stamp, at: Instant::now(), listing: Arc::clone(&listing) });
        Ok(listing)
    }

    /// Git writes a ref as a new file, and a folder's listing has the inode of each.
    fn stamp_of_refs(&self, target: Option<&Branch>) -> u64 {
        let mut hasher = DefaultHasher::new();
        for file in ["packed-refs", "reftable/tables.list"] {
            let found = self.common_dir.join(file).metadata().ok();
            found.map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec())).hash(&mut hasher);
        }
        let target = target.map(|it| self.common_dir.join(it.to_ref().as_str()));
        let mut folders = Vec::from(KINDS.map(|kind| self.common_dir.join(kind)));
        while let Some(folder) = folders.pop() {
            let own = target
                .as_ref()
                .filter(|it| it.parent() == Some(&folder))
                .and_then(|it| it.file_name());
            for entry in disk::entries(&folder) {
                let name = entry.file_name();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                } else if !name.as_encoded_bytes().ends_with(b".lock") {
                    (&name, (own != Some(&name)).then(|| entry.ino())).hash(&mut hasher);
                }
            }
        }
        hasher.finish()
    }
}
