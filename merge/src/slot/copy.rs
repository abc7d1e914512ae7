//! Copying a warm folder, with clones where the file system has them.
//!
//! A task's code may be running in the source, so each entry is opened relative to its folder and
//! no symlink is followed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

/// Past this, copying takes longer than it saves.
const MOST_BYTES: u64 = 4 << 30;
/// A repository has up to ten slots, which must not fill the disk.
const SHARE_OF_FREE_SPACE: u64 = 20;
const DEEPEST: usize = 100;

/// A folder with one of these remembers where it was made, and would build or import the source's
/// code: Python's environments, pnpm's packages, and the build folders of CMake, Ninja and autoconf.
const ROOTED: [&str; 6] =
    ["pyvenv.cfg", "conda-meta", ".modules.yaml", "CMakeCache.txt", "build.ninja", "config.status"];

pub(super) struct Copy<'a> {
    /// The two work trees.
    pub source: &'a Path,
    pub slot: &'a Path,
    /// A file that is newer than this could pass for a build of the slot's files.
    pub since: SystemTime,
}

/// Is given an entry's folder, its name and kind, and its path beneath the warm folder.
type Visit<'a> = dyn FnMut(&File, &OsStr, FileType, &Path) -> io::Result<()> + 'a;

impl Copy<'_> {
    /// Copies the source's `folder` to `to`, which does not exist.
    pub fn folder(&self, folder: &Path, to: &Path) -> io::Result<()> {
        let root = folder.iter().try_fold(File::open(self.source)?, |at, name| open(&at, name))?;
        let is_cargos = rustix::fs::statat(&root, ".rustc_info.json", AtFlags::empty()).is_ok();
        fs::create_dir(to)?;
        let free = rustix::fs::statvfs(to).map(|disk| disk.f_bavail * disk.f_frsize)?;
        let (mut room, mut clones) = (MOST_BYTES.min(free / SHARE_OF_FREE_SPACE), None);
        walk(&root, Path::new(""), is_cargos, &mut |at, name, kind, path| {
            // Deep inside a dependency's own build, such a file is about that dependency.
            let is_about_us = folder.iter().chain(path).count() < 4 || name == ROOTED[0];
            if is_about_us && ROOTED.iter().any(|mark| name == *mark) {
                return Err(io::Error::other(format!("{} ties it to its place", path.display())));
            } else if kind.is_file() && !*clones.get_or_insert_with(|| can_clone(at, name, to)) {
                let size = rustix::fs::statat(at, name, AtFlags::SYMLINK_NOFOLLOW)?.st_size;
                room = room.checked_sub(size as u64).ok_or(io::ErrorKind::FileTooLarge)?;
            }
            Ok(())
        })?;
        walk(&root, Path::new(""), is_cargos, &mut |at, name, kind, path| match kind {
            FileType::Directory => fs::create_dir(to.join(path)),
            FileType::RegularFile => {
                self.file(&open(at, name)?, &to.join(path), clones == Some(true))
            }
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(at, name, Vec::new())?;
                let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                let moved = target.strip_prefix(self.source).map(|inside| self.slot.join(inside));
                symlink(moved.as_deref().unwrap_or(target), to.join(path))
            }
            _ => Ok(()),
        })
    }

    fn file(&self, mut from: &File, to: &Path, clones: bool) -> io::Result<()> {
        let copy = if clones { clone(from, to)? } else { File::create_new(to)? };
        if !clones && from.metadata()?.is_file() {
            io::copy(&mut from, &mut &copy)?;
        }
        // Looked at afterwards, to catch a build that is running in the source.
        let found = from.metadata()?;
        if found.modified()? >= self.since {
            return Err(io::Error::other("it has a file that is newer than the slot's own"));
        }
        copy.set_modified(found.modified()?)?;
        copy.set_permissions(found.permissions())
    }
}

fn open(at: &File, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(at, name, flags, Mode::empty())?.into())
}

fn walk(folder: &File, path: &Path, is_cargos: bool, visit: &mut Visit) -> io::Result<()> {
    if path.iter().count() > DEEPEST {
        return Err(io::Error::other("it is nested too deeply"));
    }
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let path = path.join(name);
        let kind = match entry.file_type() {
            FileType::Unknown => {
                let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
                FileType::from_raw_mode(found.st_mode)
            }
            kind => kind,
        };
        if name == "." || name == ".." || is_cargos && is_rebuilt_by_cargo(&path, kind) {
            continue;
        }
        visit(folder, name, kind, &path)?;
        if kind.is_dir() {
            walk(&open(folder, name)?, &path, is_cargos, visit)?;
        }
    }
    Ok(())
}

/// Most of a Cargo build folder is the project's own programs and their incremental state.
fn is_rebuilt_by_cargo(path: &Path, kind: FileType) -> bool {
    let parts: Vec<_> = path.iter().map(OsStr::as_bytes).collect();
    let is_program = kind.is_file() && path.extension().is_none_or(|it| it == "o" || it == "dwo");
    match parts[..] {
        [b"doc" | b"tmp" | b"package"] => true,
        [_, b"incremental" | b"examples"] | [_, _, b"incremental" | b"examples"] => true,
        [b"debug" | b"release", _] | [_, b"deps", _] | [_, _, b"deps", _] => is_program,
        _ => false,
    }
}

fn can_clone(at: &File, name: &OsStr, folder: &Path) -> bool {
    let trial = folder.join("trial");
    let works = open(at, name).and_then(|file| clone(&file, &trial)).is_ok();
    fs::remove_file(trial).is_ok() && works
}

#[cfg(target_os = "linux")]
fn clone(from: &File, to: &Path) -> io::Result<File> {
    let copy = File::create_new(to)?;
    rustix::fs::ioctl_ficlone(&copy, from)?;
    Ok(copy)
}

#[cfg(not(target_os = "linux"))]
fn clone(from: &File, to: &Path) -> io::Result<File> {
    rustix::fs::fclonefileat(from, rustix::fs::CWD, to, rustix::fs::CloneFlags::empty())?;
    File::open(to)
}
