//! Files that travel outside git.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use deepcode_merge::{RepoPath, remove_all, walk};
use rustix::fs::{Mode, OFlags, openat};
use serde::{Deserialize, Serialize};

use super::RemoteError;
use super::error::unexpected;
use crate::{Error, Result};

/// It is held in memory.
const LARGEST: u64 = 256 << 20;

/// Plain files only, so that unpacking it can reach nothing outside its folder.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bundle {
    files: Vec<Entry>,
    size: u64,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: Vec<u8>,
    is_program: bool,
    contents: Vec<u8>,
}

impl Bundle {
    /// The plain files of `paths` beneath `root`. A task may be writing there, so no link is followed.
    pub fn of_tasks(root: &Path, paths: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut bundle = Self::default();
        for path in paths {
            if let Ok(file) = open_beneath(root, &path) {
                bundle.add(&path, file, root)?;
            }
        }
        Ok(bundle)
    }

    /// Adds `file` from `folder` as `path`, if it is a plain file, and returns its contents.
    pub fn add(&mut self, path: &Path, file: File, folder: &Path) -> Result<&[u8]> {
        let found = file.metadata().map_err(Error::io("read", folder))?;
        if !found.is_file() {
            return Ok(&[]);
        }
        self.size += found.len();
        if self.size > LARGEST {
            return Err(RemoteError::TooLarge(folder.into(), LARGEST).into());
        }
        let mut contents = Vec::new();
        file.take(found.len()).read_to_end(&mut contents).map_err(Error::io("read", folder))?;
        let (path, is_program) =
            (path.as_os_str().as_encoded_bytes().into(), found.permissions().mode() & 0o100 != 0);
        self.files.push(Entry { path, is_program, contents });
        Ok(self.files.last().map_or(&[], |entry| &entry.contents))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// `None` if it is empty.
    pub fn to_file(&self) -> Result<Option<File>> {
        let write = || {
            let mut file = tempfile::tempfile()?;
            file.write_all(&postcard::to_stdvec(self).map_err(io::Error::other)?)?;
            file.rewind().map(|()| file)
        };
        let written = (!self.files.is_empty()).then(write).transpose();
        written.map_err(Error::io("write to", std::env::temp_dir()))
    }

    pub fn from_file(file: Option<File>) -> Result<Self> {
        let (Some(file), mut bytes) = (file, Vec::new()) else { return Ok(Self::default()) };
        file.take(2 * LARGEST).read_to_end(&mut bytes).map_err(unexpected)?;
        let bundle: Self = postcard::from_bytes(&bytes).map_err(unexpected)?;
        let stray = bundle.paths().find(|path| !path.is_plain());
        stray.map_or(Ok(bundle), |path| Err(unexpected(format!("a file called {path}"))))
    }

    pub fn paths(&self) -> impl Iterator<Item = RepoPath> {
        self.files.iter().map(|entry| RepoPath::new(&*entry.path))
    }

    /// Writes its files beneath `root`, which has no link in it. One that is there already is written
    /// in place, and only if it differs, as a job may be reading it.
    pub fn unpack(&self, root: &Path) -> Result<()> {
        for (path, entry) in self.paths().map(|path| root.join(path)).zip(&self.files) {
            let write = || {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mode = if entry.is_program { 0o700 } else { 0o600 };
                if fs::read(&path).ok().as_ref() != Some(&entry.contents) {
                    let mut options = File::options();
                    options.write(true).create(true).truncate(true).mode(mode);
                    options.open(&path)?.write_all(&entry.contents)?;
                }
                fs::set_permissions(&path, Permissions::from_mode(mode))
            };
            write().map_err(Error::io("write", &path))?;
        }
        Ok(())
    }

    /// Like [`Self::unpack`], and removes the other files there.
    pub fn replace(&self, root: &Path) -> Result<()> {
        let own: HashSet<_> = self.paths().collect();
        for path in files_in(root, root) {
            if !own.contains(&RepoPath::new(path.as_os_str().as_encoded_bytes())) {
                let path = root.join(path);
                remove_all(&path)?;
                // A file may now have the name of its folder.
                let folders = path.ancestors().skip(1).take_while(|it| *it != root);
                folders.map(fs::remove_dir).take_while(Result::is_ok).for_each(drop);
            }
        }
        self.unpack(root)
    }
}

/// The paths from `root` of all but the folders in `folder`.
pub(super) fn files_in(root: &Path, folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    walk(folder, &mut |path, found| {
        paths.extend(path.strip_prefix(root).ok().filter(|_| !found.is_dir()).map(Path::to_owned));
    });
    paths
}

fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = |folder: File, name| Ok(openat(folder, name, flags, Mode::empty())?.into());
    path.iter().try_fold(File::open(root)?, open)
}
