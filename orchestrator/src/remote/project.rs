//! What a worker is told of the user's checkout, besides its commits.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use deepcode_config::settings::Settings;
use deepcode_merge::{HookFiles, Oid, Repo, RepoPath};

use deepcode_worker::{Guard, GuardPlaces};
use itertools::Itertools;

use super::RemoteError;
use super::bundle::{Bundle, Link};

use crate::executor::AttemptSpec;
use crate::{Result, layout};

/// The folders of a project's bundle.
pub(super) const HOOKS: &str = "hooks";
/// The part of the checkout that hooks are links to.
const LINKED: &str = "linked";
pub(super) const INCLUDED: &str = "included";

/// Adds the commit hooks to `bundle`, if they are to run. Returns those that are links.
pub(super) fn add_hooks(
    bundle: &mut Bundle,
    repo: &Repo,
    base: Oid,
    settings: &Settings,
) -> Result<Vec<Link>> {
    if settings.checks.no_verify {
        return Ok(Vec::new());
    }
    let (hooks, checkout) = (repo.hooks()?, repo.checkout().unwrap_or(repo.common_dir()));
    let HookFiles { own, links, linked } = repo.hook_files(&hooks, base)?;
    for (folder, root, paths) in [(HOOKS, &*hooks.root, own), (LINKED, checkout, linked)] {
        for path in paths {
            let (name, file) = (String::from_utf8_lossy(path.file_name()), root.join(&path));
            let is_wanted = !name.ends_with(".sample") && !deepcode_secrets::is_secret_name(&name);
            let Some(opened) = is_wanted.then(|| open(&file)).flatten() else { continue };
            let contents = bundle.add(&Path::new(folder).join(&path), opened, root)?;
            // What is committed travels in any case.
            let is_committed = |path| repo.has_content(base, &path, contents).unwrap_or(false);
            if deepcode_secrets::tokens(&String::from_utf8_lossy(contents)).next().is_some()
                && !RepoPath::beneath(checkout, &file).is_some_and(is_committed)
            {
                return Err(RemoteError::SecretInHook(file).into());
            }
        }
    }
    let beneath = |folder: &str, path: &RepoPath| {
        RepoPath::new([folder.as_bytes(), path.as_bytes()].join(&b'/'))
    };
    Ok(links.iter().map(|(path, target)| (beneath(HOOKS, path), beneath(LINKED, target))).collect())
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
    let linked = hooks.real_paths().filter_map(|hook| Some(hook.parent()?.to_owned()));
    let linked = linked
        .filter(|folder| repo.checkout().is_some_and(|it| folder.starts_with(it) && folder != it));
    let folders = linked.chain([hooks.folder(), hooks.root.clone()]).unique();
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
pub(super) fn guards(spec: &AttemptSpec) -> Result<Vec<Guard>> {
    let has_agent = spec.agent.is_some() || spec.reviewer.is_some();
    let Some(home) = std::env::home_dir().filter(|_| has_agent) else { return Ok(Vec::new()) };
    let (checkout, subfolder) = (spec.checkout.as_deref(), spec.task.dir.as_ref().map(Path::new));
    let places = GuardPlaces { home: &home, checkout, subfolder };
    Ok(places.all(layout::claude_dir().as_deref()).map_err(RemoteError::Guards)?)
}
