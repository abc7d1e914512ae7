//! File operations that must hold up against crashes and against what a task leaves behind.

use std::fs::{self, DirEntry, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Result};

/// Replaces a JSON file in one step, and returns once that would survive a power cut.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    create_parent(path)?;
    let write = || -> io::Result<()> {
        let next = path.with_extension("next");
        let mut file = File::create(&next)?;
        file.write_all(&serde_json::to_vec_pretty(value)?)?;
        file.sync_data()?;
        fs::rename(next, path)?;
        path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
    };
    write().to("write", path)
}

/// Reads a JSON file, if there is one.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes).to("read", path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).to("read", path),
    }
}

/// Writes a file, and the folders above it.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    create_parent(path)?;
    fs::write(path, contents).to("write", path)
}

pub(crate) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |dir| fs::create_dir_all(dir).to("create", dir))
}

/// Copies an index with its time, which is how git knows the entries that it must not trust.
pub(crate) fn copy_index(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let written = fs::metadata(from)?.modified()?;
        fs::copy(from, to)?;
        File::open(to)?.set_modified(written)
    };
    copy().to("copy", from)
}

/// Removes a file or folder, read-only folders included, following no link. Absence is success.
pub fn remove_all(path: &Path) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    if !metadata.is_dir() {
        return fs::remove_file(path).to("remove", path);
    }
    fs::remove_dir_all(path)
        .or_else(|_| {
            walk(path, &mut |path, found| _ = found.is_dir() && open_up(path, found));
            fs::remove_dir_all(path)
        })
        .to("remove", path)
}

/// Leaves `dir` a folder with nothing in it but what `spare` accepts, which is given real folders.
///
/// Making and deleting folders is among the slowest things that a task's preparation does.
pub(crate) fn empty(dir: &Path, spare: &dyn Fn(&Path) -> Result<bool>) -> Result<()> {
    if !dir.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        remove_all(dir)?;
        return fs::create_dir_all(dir).to("create", dir);
    }
    // Whatever its last user made of it.
    fs::set_permissions(dir, Permissions::from_mode(0o700)).to("open", dir)?;
    // Listed first: some file systems skip entries of a folder that is changing.
    let entries: Vec<_> = fs::read_dir(dir).and_then(Iterator::collect).to("read", dir)?;
    for entry in entries {
        if !(entry.file_type().is_ok_and(|kind| kind.is_dir()) && spare(&entry.path())?) {
            remove_all(&entry.path())?;
        }
    }
    Ok(())
}

/// When the content at `path` was last written, by its own account.
pub(crate) fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().and_then(|found| found.modified()).ok()
}

/// When a file was last changed in any way. No program can set this time.
pub(crate) fn changed_at(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32)
}

/// Whether `content` is what a power cut leaves of a file that never reached the disk.
pub(crate) fn is_blank(content: &[u8]) -> bool {
    content.iter().all(|&byte| byte == 0)
}

/// The disk space that a file or folder takes.
pub fn size_of_all(path: &Path) -> u64 {
    let mut size = 0;
    walk(path, &mut |_, metadata| size += metadata.blocks() * 512);
    size
}

/// What can be read of `dir`: nothing, if it is missing.
pub(crate) fn entries(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// Visits `root` and everything beneath it, each folder before it is read, following no link.
pub fn walk(root: &Path, visit: &mut dyn FnMut(&Path, &Metadata)) {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        visit(&path, &metadata);
        if metadata.is_dir() {
            pending.extend(entries(&path).map(|entry| entry.path()));
        }
    }
}

/// The paths that [`walk`] visits, in its order.
pub(crate) fn all_paths(root: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    walk(root, &mut |path, _| paths.push(path.to_owned()));
    paths
}

/// Gives the owner back the use of a file or folder, which git does not record. Returns whether
/// that was needed.
pub(crate) fn open_up(path: &Path, metadata: &Metadata) -> bool {
    let needed = if metadata.is_dir() { 0o700 } else { 0o600 };
    let closed = !metadata.is_symlink() && metadata.mode() & needed != needed;
    if closed {
        // Whatever needed this reports its own failure.
        fs::set_permissions(path, Permissions::from_mode(metadata.mode() | needed)).ok();
    }
    closed
}

/// [`open_up`], for whatever is at `path`.
pub(crate) fn open_path(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| open_up(path, &found))
}

/// Gives a file the present time, if it was made to look older than it is.
///
/// Git and build tools would not notice a later edit that kept the size and the same old time.
pub(crate) fn undo_backdating(path: &Path, metadata: &Metadata) {
    if metadata.is_file() && metadata.mtime() < metadata.ctime() {
        File::open(path).and_then(|file| file.set_modified(SystemTime::now())).ok();
    }
}

/// Eight hex digits that stay the same across releases (FNV-1a).
pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{:08x}", bytes.iter().fold(0x811c_9dc5, step))
}
