//! Keeping a check from passing on what an earlier tree built.
//!
//! Build tools redo what is out of date, but few remove an output whose source or rule is gone.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::area::Area;
use crate::{Change, Oid, RepoPath, Result, disk};

/// Installed packages, and caches that their tools key by content.
const NO_OUTPUTS: &str = "node_modules .venv venv .tox .nox deps Pods vendor .gradle .dart_tool";
/// What Cargo keeps for itself, and links the programs and libraries from.
const CARGO_OWN: &str =
    ".fingerprint deps build incremental .cargo-lock .rustc_info.json CACHEDIR.TAG";

/// Removes the outputs among the `warm` folders, if going from the `last` tree to `tree` could leave
/// some of them stale. With no last tree, nothing is known of where they came from.
pub(super) fn remove_stale(
    area: &Area,
    warm: &mut Vec<RepoPath>,
    last: Option<Oid>,
    tree: Oid,
) -> Result<()> {
    let outputs: Vec<_> = warm.iter().filter(|folder| holds_outputs(folder)).cloned().collect();
    if outputs.is_empty() {
        return Ok(());
    }
    // The last tree may have been pruned.
    let changes = last.and_then(|last| area.repo.changes(last, tree).ok());
    if changes.as_ref().is_some_and(|changes| !changes.iter().any(may_orphan)) {
        return Ok(());
    }
    let is_build_script = |it: &Change| it.before.is_some() && it.path.file_name() == b"build.rs";
    let keeps_generated = changes.is_some_and(|changes| !changes.iter().any(is_build_script));
    for folder in outputs {
        let dir = area.root.join(&folder);
        if dir.join(".rustc_info.json").exists() {
            keep_cargos_own(&dir, keeps_generated)?;
        } else {
            disk::remove_all(&dir)?;
            warm.retain(|kept| *kept != folder);
        }
    }
    Ok(())
}

fn holds_outputs(folder: &RepoPath) -> bool {
    let name = folder.file_name();
    !name.ends_with(b"cache") && !NO_OUTPUTS.split(' ').any(|it| it.as_bytes() == name)
}

/// Whether it deletes a file, or edits one that says what to build.
fn may_orphan(Change { path, before, after }: &Change) -> bool {
    let name = String::from_utf8_lossy(path.file_name()).to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_rule = ["make", "build", "justfile", "gen"].iter().any(|part| stem.contains(part))
        || ["mk", "cmake", "sh", "toml", "xml", "exs", "ninja", "cabal"].contains(&extension)
        || ["dune", "package"].contains(&stem);
    before.is_some() && (after.is_none() || is_rule)
}

/// Cargo puts the rest back at no cost, if it still builds it.
fn keep_cargos_own(dir: &Path, keeps_generated: bool) -> Result<()> {
    for entry in disk::entries(dir) {
        let (path, name) = (entry.path(), entry.file_name());
        if name == "build" && !keeps_generated && entry.file_type().is_ok_and(|it| it.is_dir()) {
            remove_generated(&path)?;
        }
        if CARGO_OWN.split(' ').any(|own| name == own) {
            continue;
        }
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => keep_cargos_own(&path, keeps_generated)?,
            false => disk::remove_all(&path)?,
        }
    }
    Ok(())
}

/// Removes what the project's own build scripts have written. Cargo names their sources by relative
/// paths, and those of dependencies by absolute ones.
fn remove_generated(build: &Path) -> Result<()> {
    let package =
        |folder: &Path| Some(folder.file_name()?.to_str()?.rsplit_once('-')?.0.to_owned());
    let is_own = |folder: &&PathBuf| {
        let files = disk::entries(folder).map(|entry| entry.path());
        files.filter(|file| file.extension().is_some_and(|it| it == "d") && file.is_file()).any(
            |file| {
                let sources = fs::read_to_string(file).unwrap_or_default();
                sources.split_once(": ").is_none_or(|(_, sources)| !sources.starts_with('/'))
            },
        )
    };
    let folders: Vec<_> = disk::entries(build).map(|entry| entry.path()).collect();
    let own: HashSet<_> = folders.iter().filter(is_own).map(|folder| package(folder)).collect();
    folders.iter().filter(|it| own.contains(&package(it))).try_for_each(|it| disk::remove_all(it))
}
