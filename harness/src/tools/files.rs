//! The only way in which this process touches a task's files.
//!
//! It runs outside the sandbox, so a path is resolved, judged by the sandbox's own policy, and then
//! opened one folder at a time without following links. A link planted in between is an error.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use deepcode_worker::{Access, Denial, ExecEnv};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::spill::kept_file;
use crate::policy::{Argument, sensitive};

/// The largest file that is read whole.
const LARGEST: u64 = 16 << 20;
/// What these hold depends on who looks, and this process has the keys in its environment.
const NOT_FILES: [&str; 2] = ["/proc", "/dev/fd"];
/// How many dangling links are followed in one path.
const LINKS: u8 = 8;

#[cfg(target_os = "linux")]
const AS_FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
const AS_FOLDER: OFlags = OFlags::DIRECTORY;
/// Opening a pipe must not wait for its other end.
const ALWAYS: OFlags =
    OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("denied, because it may hold credentials")]
    Sensitive,
    #[error("the sandbox does not allow reading it")]
    Unreadable,
    #[error("the sandbox does not allow writing there")]
    Unwritable,
    #[error("{}", .0.explained())]
    Denied(Denial),
    #[error("it is a folder")]
    Folder,
    #[error("it is not a regular file")]
    Special,
    #[error("it is larger than {} MB; use bash to take what you need from it", LARGEST >> 20)]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for Cause {
    fn from(error: Errno) -> Self {
        Self::Io(error.into())
    }
}

impl From<FileError> for String {
    fn from(error: FileError) -> Self {
        error.to_string()
    }
}

/// An environment's files, as its programs may use them, less the sensitive ones. Every method blocks.
#[derive(Clone)]
pub struct Files {
    dir: PathBuf,
    cwd: PathBuf,
    home: Option<PathBuf>,
    logins: Vec<PathBuf>,
    /// The thread's folder, which has the results that were too large for the conversation.
    state_dir: PathBuf,
    access: Access,
}

impl Files {
    pub(crate) fn new(env: &ExecEnv, state_dir: &Path) -> Result<Self, String> {
        let real = |path: PathBuf| resolve(&path, LINKS).unwrap_or(path);
        let home = env.var("HOME").map(PathBuf::from).or_else(std::env::home_dir).map(real);
        let logins = home.iter().flat_map(|home| sensitive::logins(home)).map(real).collect();
        let access = env.access().map_err(|error| error.to_string())?;
        let (dir, cwd) = (real(env.dir.clone()), real(env.cwd()));
        Ok(Self { dir, cwd, home, logins, state_dir: state_dir.into(), access })
    }

    /// The root of the work.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What relative paths start from.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The real path that `name` means, which need not exist.
    pub fn locate(&self, name: &str) -> Result<PathBuf, FileError> {
        let written = match Path::new(name).strip_prefix("~") {
            Ok(rest) => self.access.home().join(rest),
            Err(_) => kept_file(&self.state_dir, name).unwrap_or_else(|| self.cwd.join(name)),
        };
        // What the sandbox hides is named, rather than said not to exist.
        let outside = self.access.outside(&written);
        let is_hidden = !outside.exists() && written.is_file();
        let cause = match resolve(if is_hidden { &written } else { &outside }, LINKS) {
            _ if self.is_sensitive(&written) => Cause::Sensitive,
            Ok(real) if self.is_sensitive(&real) => Cause::Sensitive,
            Ok(real) => return Ok(real),
            Err(error) => Cause::Io(error),
        };
        Err(FileError { path: name.into(), cause })
    }

    /// Reads the file at a path from [`Self::locate`].
    pub fn read(&self, real: &Path) -> Result<Vec<u8>, FileError> {
        self.try_read(real).map_err(|cause| FileError { path: self.show(real).into(), cause })
    }

    /// Replaces or creates the file at a path from [`Self::locate`], all at once.
    pub fn write(&self, real: &Path, content: &[u8]) -> Result<(), FileError> {
        self.try_write(real, content)
            .map_err(|cause| FileError { path: self.show(real).into(), cause })
    }

    /// A real path as the model knows it: relative, where it is beneath the working folder.
    pub fn show<'a>(&self, real: &'a Path) -> &'a Path {
        let rest = real.strip_prefix(&self.cwd).ok();
        rest.filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(real)
    }

    pub(crate) fn argument<'a>(&'a self, real: &'a Path) -> Argument<'a> {
        Argument::Path { real, dir: &self.dir, home: self.home.as_deref() }
    }

    /// Whether the names in a folder may be shown.
    pub(crate) fn may_list(&self, real: &Path) -> bool {
        self.access.may_read(real)
    }

    pub(crate) fn is_sensitive(&self, path: &Path) -> bool {
        let is_virtualenv = || path.ends_with(".env") && path.is_dir();
        sensitive::by_name(path.strip_prefix(&self.dir).unwrap_or(path)) && !is_virtualenv()
            || self.access.is_credential(path)
            || self.logins.iter().any(|login| path == login)
            || NOT_FILES.iter().any(|folder| path.starts_with(folder))
    }

    fn try_read(&self, real: &Path) -> Result<Vec<u8>, Cause> {
        if self.is_sensitive(real) {
            return Err(Cause::Sensitive);
        }
        if !self.access.may_read(real) {
            return Err(self
                .access
                .note_failure(real, false)
                .map_or(Cause::Unreadable, Cause::Denied));
        }
        let (folder, name) = self.open_parent(real, false)?;
        let (file, about) = regular(&folder, name, OFlags::RDONLY)?;
        if about.len() > LARGEST {
            return Err(Cause::TooLarge);
        }
        let mut content = Vec::with_capacity(about.len() as usize + 1);
        // An edit must never be made to just the start of a file that is growing.
        match file.take(LARGEST + 1).read_to_end(&mut content)? as u64 {
            read if read > LARGEST => Err(Cause::TooLarge),
            _ if sensitive::by_content(&content) || sensitive::by_both(real, &content) => {
                Err(Cause::Sensitive)
            }
            _ => Ok(content),
        }
    }

    fn try_write(&self, real: &Path, content: &[u8]) -> Result<(), Cause> {
        if matches!(self.try_read(real), Err(Cause::Sensitive)) {
            return Err(Cause::Sensitive);
        }
        if !self.access.may_write(real) {
            return Err(self
                .access
                .note_failure(real, true)
                .map_or(Cause::Unwritable, Cause::Denied));
        }
        let (folder, name) = self.open_parent(real, true)?;
        // Opened for writing, so that a read-only file refuses as it would refuse a command.
        let old = match regular(&folder, name, OFlags::WRONLY) {
            Err(Cause::Io(error)) if error.kind() == ErrorKind::NotFound => None,
            old => Some(old?),
        };
        let spare = format!(".deepcode-{:016x}.tmp", fastrand::u64(..));
        if !self.access.may_write(&real.with_file_name(&spare)) {
            // The file is writable and its folder is not.
            let (mut file, _) = old.ok_or(Cause::Unwritable)?;
            return Ok(file.set_len(0).and_then(|()| file.write_all(content))?);
        }
        let as_new = ALWAYS | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file =
            File::from(rustix::fs::openat(&folder, &spare, as_new, Mode::from_raw_mode(0o666))?);
        let written = old
            .map_or(Ok(()), |(_, about)| file.set_permissions(about.permissions()))
            .and_then(|()| file.write_all(content))
            .and_then(|()| Ok(rustix::fs::renameat(&folder, &spare, &folder, name)?));
        if written.is_err() {
            rustix::fs::unlinkat(&folder, &spare, AtFlags::empty()).ok();
        }
        Ok(written?)
    }

    fn open_parent<'a>(&self, real: &'a Path, create: bool) -> Result<(OwnedFd, &'a OsStr), Cause> {
        let (parent, name) = real.parent().zip(real.file_name()).ok_or(Cause::Folder)?;
        if real.is_relative() || real.iter().any(|step| step == "..") {
            return Err(Errno::INVAL.into());
        }
        let mut at = rustix::fs::open("/", AS_FOLDER | ALWAYS, Mode::empty())?;
        let mut path = PathBuf::from("/");
        for step in parent.iter().skip(1) {
            path.push(step);
            let open = || rustix::fs::openat(&at, step, AS_FOLDER | ALWAYS, Mode::empty());
            at = match open() {
                Err(Errno::NOENT) if create && !self.access.may_write(&path) => {
                    return Err(Cause::Unwritable);
                }
                Err(Errno::NOENT) if create => {
                    match rustix::fs::mkdirat(&at, step, Mode::from_raw_mode(0o777)) {
                        Ok(()) | Err(Errno::EXIST) => open()?,
                        Err(error) => return Err(error.into()),
                    }
                }
                opened => opened?,
            };
        }
        Ok((at, name))
    }
}

fn regular(folder: &OwnedFd, name: &OsStr, purpose: OFlags) -> Result<(File, fs::Metadata), Cause> {
    let file = File::from(rustix::fs::openat(folder, name, purpose | ALWAYS, Mode::empty())?);
    match file.metadata()? {
        about if about.is_file() => Ok((file, about)),
        about if about.is_dir() => Err(Cause::Folder),
        _ => Err(Cause::Special),
    }
}

/// Resolves `..` and every link, also one whose target does not exist yet.
fn resolve(path: &Path, links: u8) -> io::Result<PathBuf> {
    let missing = match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound && path.iter().count() < 100 => error,
        found => return found,
    };
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(missing)?;
    let parent = resolve(parent, links)?;
    match fs::read_link(parent.join(name)) {
        Ok(target) => resolve(&parent.join(target), links.checked_sub(1).ok_or(Errno::LOOP)?),
        Err(_) => Ok(parent.join(name)),
    }
}
