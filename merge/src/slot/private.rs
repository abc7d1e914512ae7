//! The task's own git folder: made anew for each task, and asked only through the sandbox.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::area::Area;
use super::{Inspector, ask};
use crate::error::Context;
use crate::{Branch, Oid, Repo, Result, clean_message, disk, squash_messages};

const FOLDERS: [&str; 6] =
    ["refs/heads", "refs/tags", "objects/pack", "objects/info", "info", "hooks"];

/// Leaves nothing in `dir` but the empty folders that every git folder has.
pub(super) fn clear(dir: &Path) -> Result<()> {
    disk::empty(dir, &|found| keep_if_usual(dir, found))
}

fn keep_if_usual(dir: &Path, found: &Path) -> Result<bool> {
    let is_usual = FOLDERS.iter().any(|folder| dir.join(folder).starts_with(found));
    if is_usual {
        disk::empty(found, &|inner| keep_if_usual(dir, inner))?;
    }
    Ok(is_usual)
}

/// Makes `dir` a git folder for `area`, detached at `head`, that borrows the repository's objects.
///
/// The git folders of submodules, if it has any, stay.
pub(super) fn create(
    area: &Area,
    dir: &Path,
    head: Oid,
    target: Option<(&Branch, Oid)>,
) -> Result<()> {
    let repo = area.repo;
    disk::empty(dir, &|found| Ok(found.ends_with("modules") || keep_if_usual(dir, found)?))?;
    for folder in FOLDERS {
        fs::create_dir_all(dir.join(folder)).to("create", dir)?;
    }
    let files = [
        ("HEAD", format!("{head}\n").into_bytes()),
        ("config", repo.config()?.for_private_folder(repo.programs_dir()).into_bytes()),
        ("packed-refs", packed_refs(repo, target)?),
        ("objects/info/alternates", line("", &repo.objects_dir)),
    ];
    for (name, contents) in files {
        fs::write(dir.join(name), contents).to("write", dir.join(name))?;
    }
    for name in ["shallow", "info/exclude", "info/attributes"] {
        if let Ok(contents) = fs::read(repo.common_dir.join(name)) {
            disk::write(&dir.join(name), contents)?;
        }
    }
    // git-crypt looks for its key in the git folder that calls it.
    let keys = repo.common_dir.join("git-crypt");
    if keys.is_dir() {
        symlink(keys, dir.join("git-crypt")).to("write to", dir)?;
    }
    if let Some(patterns) = repo.sparse_patterns()? {
        disk::write(&dir.join("info/sparse-checkout"), patterns)?;
    }
    seal_index(area, &dir.join("index")).to("copy", &area.index)?;
    link(&area.root, dir)
}

/// Copies our index, with the checksum that libgit2 insists on. Its time is how git knows the
/// entries that it must not trust.
fn seal_index(area: &Area, copy: &Path) -> io::Result<()> {
    let written = fs::metadata(&area.index)?.modified()?;
    let mut bytes = fs::read(&area.index)?;
    bytes.truncate(bytes.len().saturating_sub(area.repo.hash.len_in_bytes()));
    let mut hasher = gix::hash::hasher(area.repo.hash);
    hasher.update(&bytes);
    let checksum = hasher.try_finalize().map_err(|error| io::Error::other(error.to_string()))?;
    bytes.extend(checksum.as_bytes());
    let mut file = fs::File::create(copy)?;
    file.write_all(&bytes)?;
    file.set_modified(written)
}

fn link(root: &Path, dir: &Path) -> Result<()> {
    let link = root.join(".git");
    disk::remove_all(&link)?;
    disk::write(&link, line("gitdir: ", dir))
}

/// Where the `.git` file `link` leads.
pub(super) fn linked_dir(link: &Path) -> Option<PathBuf> {
    let text = fs::read(link).ok()?;
    Some(link.parent()?.join(OsStr::from_bytes(text.trim_ascii_end().strip_prefix(b"gitdir: ")?)))
}

/// Makes each `.git` file beneath `root` that leads into `old` lead into `new`.
pub(super) fn relink(root: &Path, old: &Path, new: &Path) {
    disk::walk(root, &mut |file, found| {
        if file.ends_with(".git")
            && found.is_file()
            && let (Some(dir), Some(folder)) = (linked_dir(file), file.parent())
            && let Ok(within) = dir.strip_prefix(old)
        {
            link(folder, &new.join(within)).ok();
        }
    });
}

fn line(before: &str, path: &Path) -> Vec<u8> {
    [before.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()
}

/// Lets git find `dir` from `root` again, if the task has closed it or deleted the link to it, or
/// if the repository has moved.
pub(super) fn reconnect(repo: &Repo, root: &Path, dir: &Path) {
    disk::open_path(root);
    disk::open_path(dir);
    if root.is_dir() && root.join(".git").symlink_metadata().is_err() {
        link(root, dir).ok();
    }
    // The task could have made any part of this path a link.
    let (file, wanted) = (dir.join("objects/info/alternates"), line("", &repo.objects_dir));
    let is_plain = dir.canonicalize().is_ok_and(|dir| {
        file.canonicalize().is_ok_and(|found| found == dir.join("objects/info/alternates"))
    });
    if is_plain && file.is_file() && fs::read(&file).is_ok_and(|found| found != wanted) {
        fs::remove_file(&file).and_then(|()| fs::write(&file, wanted)).ok();
    }
}

fn packed_refs(repo: &Repo, target: Option<(&Branch, Oid)>) -> Result<Vec<u8>> {
    let listing = repo.ref_listing(target.map(|(target, _)| target))?;
    let ending = target.map(|(target, tip)| (tip, format!(" {}\n", target.to_ref())));
    let mut packed = Vec::with_capacity(listing.len());
    for line in listing.split_inclusive(|&byte| byte == b'\n') {
        match &ending {
            Some((tip, ending)) if line.ends_with(ending.as_bytes()) => {
                packed.extend(format!("{tip}{ending}").bytes());
            }
            _ => packed.extend(line),
        }
    }
    Ok(packed)
}

pub(super) type FileStamp = (u64, u64, i64, i64);

pub(super) fn stamp(file: &Path) -> Option<FileStamp> {
    let found = file.symlink_metadata().ok()?;
    Some((found.ino(), found.size(), found.ctime(), found.ctime_nsec()))
}

/// Differs from an earlier one if the task has staged or committed anything since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    index: Option<FileStamp>,
    /// Git starts a reflog with the first ref that moves, in each worktree.
    pub has_history: bool,
}

impl Stamp {
    pub fn of(dir: &Path) -> Self {
        let has_history = ["logs", "worktrees"].iter().any(|name| dir.join(name).exists());
        Self { index: stamp(&dir.join("index")), has_history }
    }
}

/// The messages of the commits that the task made on `parent`, as one.
pub(super) fn own_message(
    repo: &Repo,
    inspector: &dyn Inspector,
    parent: Oid,
) -> Result<Option<String>> {
    const LONGEST: usize = 64 << 10;
    let question = format!(
        "rev-list -n 200 --first-parent --ignore-missing --no-commit-header --encoding=UTF-8 \
         --format=%H%n%B%x00 HEAD ^{parent} --"
    );
    let answer = ask(inspector, &question, &[]).unwrap_or_default();
    let (mut messages, mut room) = (Vec::new(), LONGEST);
    for entry in String::from_utf8_lossy(&answer).split('\0').rev() {
        if let Some((id, message)) = entry.trim_start().split_once('\n')
            && let Some(id) = Oid::from_hex(id)
            && !repo.has_object(id)?
        {
            let message = clean_message(deepcode_text::head(message, room));
            room -= message.len().min(room);
            messages.push(message);
        }
    }
    Ok(Some(squash_messages(&messages)).filter(|message| !message.is_empty()))
}
