//! Paths on a file system that ignores case, where a file is found under names that it does not have.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use itertools::Itertools;

use crate::RepoPath;

/// The tracked files and folders that share a place on disk with another.
pub(super) struct Spellings<'a> {
    same_place: HashMap<String, Vec<&'a [u8]>>,
}

impl<'a> Spellings<'a> {
    /// `None` if the file system that holds the file `sample` tells cases apart.
    pub fn on_disk_of(sample: &Path, tracked: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let name = sample.file_name()?;
        let upper = Some(name.to_ascii_uppercase()).filter(|upper| upper != name)?;
        sample.with_file_name(upper).symlink_metadata().ok()?;
        let mut same_place = tracked.into_group_map_by(|path| RepoPath::new(*path).folded());
        same_place.retain(|_, paths| paths.len() > 1);
        Some(Self { same_place })
    }

    /// The tracked spellings of `path`, if it has several.
    pub fn of(&self, path: &RepoPath) -> impl Iterator<Item = RepoPath> {
        self.same_place.get(&path.folded()).into_iter().flatten().copied().map(RepoPath::new)
    }
}

/// Those of the `missing` paths that one of `untracked` has taken the place of, by a change of case.
pub(super) fn renamed<'p>(
    missing: impl Iterator<Item = &'p [u8]>,
    untracked: impl Iterator<Item = &'p RepoPath>,
) -> HashSet<RepoPath> {
    let untracked: HashSet<_> = untracked.map(|path| path.folded()).collect();
    let is_replaced = |path: &RepoPath| {
        path.parents()
            .chain([path.as_bytes()])
            .any(|path| untracked.contains(&RepoPath::new(path).folded()))
    };
    missing.map(RepoPath::new).filter(is_replaced).collect()
}
