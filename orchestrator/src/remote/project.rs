//! What a worker is told of the user's checkout, besides its commits.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use deepcode_merge::{Repo, RepoPath};
use deepcode_worker::{Guard, GuardPlaces};

use super::RemoteError;
use super::bundle::Bundle;
use crate::executor::AttemptSpec;
use crate::{Result, layout};

/// Adds these files of the checkout to `bundle`.
pub(super) fn add_included(bundle: &mut Bundle, checkout: &Path, paths: &[RepoPath]) -> Result<()> {
    for path in paths {
        if let Some(file) = open(&checkout.join(path)) {
            bundle.add(path.as_path(), file, checkout)?;
        }
    }
    Ok(())
}

/// Changes when the user edits an `included` file or git's own lists, or adds a tag.
pub(super) fn stamp(repo: &Repo, included: &[RepoPath]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let own = ["info/exclude", "info/attributes", "refs/tags"].map(|it| repo.common_dir().join(it));
    let included = included.iter().filter_map(|path| Some(repo.checkout()?.join(path)));
    for path in own.into_iter().chain(included) {
        let found =
            path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        (path, found).hash(&mut hasher);
    }
    hasher.finish()
}

/// The user's own links are followed, as they would lead nowhere on a worker.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// The rules of the user's and the checkout's settings that would bind the attempt here.
pub(super) fn guards(spec: &AttemptSpec) -> Result<Vec<Guard>> {
    let has_agent = spec.agent.is_some() || spec.reviewer.is_some();
    let Some(home) = std::env::home_dir().filter(|_| has_agent) else { return Ok(Vec::new()) };
    let (checkout, subfolder) = (spec.checkout.as_deref(), spec.task.dir.as_ref().map(Path::new));
    let places = GuardPlaces { home: &home, checkout, subfolder };
    Ok(places.all(layout::claude_dir().as_deref()).map_err(RemoteError::Guards)?)
}
