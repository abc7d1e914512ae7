//! Readying what a slot has outside its worktree: its layer, and links to the checkout's siblings.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use deepcode_worker::{Lifetime, lifetime_in_layer};

use crate::Result;

/// Removes all that the last task wrote to its home folder, but for the caches.
pub(super) fn clear(layer: &Path) -> Result<()> {
    // The task may have closed a folder on the way to a cache.
    clear_but_for_caches(layer).or_else(|_| Ok(deepcode_merge::remove_all(layer)?))
}

fn clear_but_for_caches(layer: &Path) -> Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(layer.join(&folder)).into_iter().flatten().flatten() {
            let (path, is_folder) =
                (folder.join(entry.file_name()), entry.file_type().is_ok_and(|it| it.is_dir()));
            match lifetime_in_layer(&path) {
                Lifetime::Slot if is_folder => {}
                Lifetime::Mixed if is_folder && fs::read_dir(entry.path()).is_ok() => {
                    folders.push(path)
                }
                _ => deepcode_merge::remove_all(&entry.path())?,
            }
        }
    }
    Ok(())
}

/// Makes `../NAME` lead from `slot` where it leads from `checkout`, for what is `given` there.
/// Returns the given paths as they are reached from the slot.
pub(super) fn link_siblings(slot: &Path, checkout: &Path, given: &[PathBuf]) -> Vec<PathBuf> {
    let Some((pool, parent)) = slot.parent().zip(checkout.parent()) else { return Vec::new() };
    let mut found = Vec::new();
    for rest in given.iter().filter_map(|path| path.strip_prefix(parent).ok()) {
        let all =
            || fs::read_dir(parent).into_iter().flatten().flatten().map(|it| it.file_name().into());
        let paths: Vec<PathBuf> =
            if rest.as_os_str().is_empty() { all().collect() } else { vec![rest.into()] };
        for path in paths.into_iter().filter(|path| !parent.join(path).starts_with(checkout)) {
            let Some(name) = path.iter().next() else { continue };
            let is_ours = ["slot-", "check-", ".", "aside"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it));
            let (link, target) = (pool.join(name), parent.join(name));
            if !is_ours
                && (symlink(&target, &link).is_ok()
                    || fs::read_link(&link).is_ok_and(|it| it == target))
            {
                found.push(pool.join(path));
            }
        }
    }
    found
}
