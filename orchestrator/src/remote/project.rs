//! What a worker is told of the user's checkout, besides its commits.

use std::fs::File;
use std::path::{Path, PathBuf};

use deepcode_config::settings::Settings;
use deepcode_merge::{Hooks, Oid, Repo, RepoPath};
use deepcode_types::Decision;
use deepcode_worker::GuardPlaces;

use super::RemoteError;
use super::bundle::Bundle;
use super::protocol::Guards;
use crate::executor::AttemptSpec;
use crate::{Error, Result};

/// The two folders of a project's bundle.
pub(super) const HOOKS: &str = "hooks";
pub(super) const INCLUDED: &str = "included";

/// Adds the commit hooks to `bundle`, if they are to run.
pub(super) fn add_hooks(
    bundle: &mut Bundle,
    repo: &Repo,
    base: Oid,
    settings: &Settings,
) -> Result<Option<Hooks>> {
    let hooks = repo.commit_hooks()?.filter(|_| !settings.checks.no_verify);
    let Some(found @ Hooks { root, .. }) = &hooks else { return Ok(None) };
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
    Ok(hooks)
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

/// The user's own links are followed, as they would lead nowhere on a worker.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// The rules of the user's and the checkout's settings that would bind the attempt here.
pub(super) fn guards(spec: &AttemptSpec) -> Result<Guards> {
    let (mut guards, has_agent) =
        (Guards::default(), spec.agent.is_some() || spec.reviewer.is_some());
    let Some(home) = std::env::home_dir().filter(|_| has_agent) else { return Ok(guards) };
    let own = std::env::var_os("CLAUDE_CONFIG_DIR").filter(|it| !it.is_empty());
    let own = own.map_or_else(|| home.join(".claude"), PathBuf::from);
    let (checkout, subfolder) = (spec.checkout.as_deref(), spec.task.dir.as_ref().map(Path::new));
    let places = GuardPlaces { home: &home, checkout, subfolder };
    for found in [places.read(&own.join("settings.json"), &own), places.of_checkout()] {
        let found = found.map_err(|it| Error::io("read", &own)(std::io::Error::other(it)))?;
        for guard in found {
            let list =
                if guard.decision == Decision::Deny { &mut guards.deny } else { &mut guards.ask };
            list.push(guard.to_string());
        }
    }
    Ok(guards)
}
