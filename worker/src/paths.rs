//! Finding programs, and paths as the kernel sees them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;

#[cfg(target_os = "linux")]
const AS_FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const AS_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// The absolute path of the executable that `name` means on this process's `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    find_on(&search, name.as_ref(), &std::env::current_dir().unwrap_or_default())
}

pub(crate) fn find_on(search: &OsStr, name: &OsStr, dir: &Path) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(dir.join(name)).filter(runs);
    }
    // A relative entry would find another program in each slot.
    let folders = std::env::split_paths(search).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(name)).find(runs)
}

/// Resolves the symlinks in as much of `path` as exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| resolve_parent(path))
}

/// Where `path` itself is, even if it is a symlink.
pub(crate) fn resolve_parent(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    }
}

/// `Path::starts_with` for tidy paths, at a fraction of its cost.
pub(crate) fn is_within(path: &Path, root: &Path) -> bool {
    let (path, root) = (path.as_os_str().as_encoded_bytes(), root.as_os_str().as_encoded_bytes());
    path.strip_prefix(root)
        .is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/') || root.ends_with(b"/"))
}

/// Opens the folder `path` beneath `root`, and creates what is missing of it.
///
/// Tasks can write beneath `root` and this runs outside the sandbox, so it follows no symlink.
pub(crate) fn folder_beneath(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let mut at = root.as_fd().try_clone_to_owned()?;
    for name in path {
        if name == ".." || name == "/" {
            return Err(Errno::INVAL.into());
        }
        let open = || rustix::fs::openat(&at, name, AS_FOLDER | OFlags::NOFOLLOW, Mode::empty());
        at = match open() {
            Err(Errno::NOENT) => match rustix::fs::mkdirat(&at, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => open()?,
                Err(error) => return Err(error.into()),
            },
            opened => opened?,
        };
    }
    Ok(at)
}

fn parent_beneath<'a>(root: &Path, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((folder_beneath(rustix::fs::open(root, AS_FOLDER, Mode::empty())?, folder)?, name))
}

/// Makes `path` beneath `root` a symlink, unless something other than an empty folder is there.
pub(crate) fn link_beneath(root: &Path, path: &Path, target: &Path) -> io::Result<()> {
    let (at, name) = parent_beneath(root, path)?;
    // A run at the `full` level leaves its mount points.
    let _ = rustix::fs::unlinkat(&at, name, rustix::fs::AtFlags::REMOVEDIR);
    Ok(rustix::fs::symlinkat(target, at, name)?)
}

/// Creates the file `path` beneath `root` unless it exists, and returns its folder.
pub(crate) fn create_beneath(root: &Path, path: &Path, text: &str) -> io::Result<PathBuf> {
    let (at, name) = parent_beneath(root, path)?;
    let as_new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    match rustix::fs::openat(&at, name, as_new, Mode::from_raw_mode(0o666)) {
        Ok(file) => File::from(file).write_all(text.as_bytes()).inspect_err(|_| {
            // Left there, a partial file would pass for a whole one next time.
            let _ = rustix::fs::unlinkat(&at, name, rustix::fs::AtFlags::empty());
        })?,
        Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(root.join(path.parent().unwrap_or(path)))
}

/// Serialises a path as its bytes. Serde's own way refuses one that is not UTF-8.
pub(crate) mod raw {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}

/// Like [`raw`], for a list.
pub(crate) mod raw_list {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<OsString>::deserialize(from)?.into_iter().map(PathBuf::from).collect())
    }
}
