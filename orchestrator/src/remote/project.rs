//! What a worker is told of the user's checkout, besides its commits.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use deepcode_config::settings::Settings;
use deepcode_merge::{Hooks, Oid, Repo, RepoPath};
use deepcode_types::Decision;
use deepcode_worker::GuardPlaces;
use itertools::Itertools;

use super::RemoteError;
use super::bundle::Bundle;
use super::protocol::Guards;
use crate::executor::AttemptSpec;
use crate::{Result, layout};

/// The two folders of a project's bundle.
pub(super) const HOOKS: &str = "hooks";
pub(super) const INCLUDED: &str = "included";

/// Adds the commit hooks to `bundle`, if they are to run.
pub(super) fn add_hooks(
    bundle: &mut Bundle,
    repo: &Repo,
    base: Oid,
    settings: &Settings,
) -> Result<()> {
    if settings.checks.no_verify {
        return Ok(());
    }
    let found @ Hooks { root, .. } = &repo.hooks()?;
    for path in repo.hook_files(found, base)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_wanted = !name.ends_with(".sample") && !deepcode_secrets::is_secret_name(&name);
        if let Some(file) = is_wanted.then(|| open(&root.join(&path))).flatten() {
            let contents = bundle.add(&Path::new(HOOKS).join(&path), file, root)?;
            if deepcode_secrets::tokens(&String::from_utf8_lossy(contents)).next().is_some() {
                return Err(RemoteError::SecretInHook(root.join(path)).into());
            }
        }
    }
    Ok(())
}

/// Adds these files of the checkout to `bundle`.
pub(super) fn add_included(bundle: &mut Bundle, checkout: &Path, paths: &[RepoPath]) -> Result<()> {
    for path in paths {
        if let Some(file) = open(&checkout.join(path)) {
            bundle.add(&Path::new(INCLUDED).join(path), file, checkout)?;
        }
    }
    Ok(())
}

/// Changes when the user edits a hook, an `included` file or git's own lists, or adds a tag.
pub(super) fn stamp(repo: &Repo, included: &[RepoPath]) -> Result<u64> {
    let (hooks, mut hasher) = (repo.hooks()?, DefaultHasher::new());
    let folders = [hooks.folder(), hooks.root].into_iter().dedup();
    let hooks = folders.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let own = ["info/exclude", "info/attributes", "refs/tags"].map(|it| repo.common_dir().join(it));
    let included = included.iter().filter_map(|path| Some(repo.checkout()?.join(path)));
    for path in hooks.filter(|path| path.is_file()).chain(own).chain(included) {
        let found =
            path.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        (path, found).hash(&mut hasher);
    }
    Ok(hasher.finish())
}

/// The user's own links are followed, as they would lead nowhere on a worker.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// The rules of the user's and the checkout's settings that would bind the attempt here.
pub(super) fn guards(spec: &AttemptSpec) -> Result<Guards> {
    let (mut guards, has_agent) =
        (Guards::default(), spec.agent.is_some() || spec.reviewer.is_some());
    let Some(home) = std::env::home_dir().filter(|_| has_agent) else { return Ok(guards) };

    let (checkout, subfolder) = (spec.checkout.as_deref(), spec.task.dir.as_ref().map(Path::new));
    let found =
        GuardPlaces { home: &home, checkout, subfolder }.all(layout::claude_dir().as_deref());
    for guard in found.map_err(RemoteError::Guards)? {
        let list =
            if guard.decision == Decision::Deny { &mut guards.deny } else { &mut guards.ask };
        list.push(guard.to_string());
    }
    Ok(guards)
}
