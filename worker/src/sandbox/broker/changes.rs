//! Changes to a working folder that has something closed in it, such as a checkout with its `.git`.
//!
//! Landlock cannot let a program add to a folder and keep it from something that is there, so at the
//! `basic` level these changes are made for it. At `full`, a mount cannot close a file that does not
//! exist yet, so the calls that would create it are refused.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use libc::{AT_FDCWD, c_long};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;

use super::caller::Caller;
use super::filter::{Filter, When};
use super::listener::{Answer, Listener};
use crate::paths::{resolve, resolve_parent};
use crate::sandbox::policy::Right;
use crate::sandbox::{Level, Policy};

const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT;

pub fn watch(filter: &mut Filter) {
    let writing = |index| When::HasAny(index, WRITING);
    WATCHED
        .iter()
        .for_each(|(call, flags)| filter.hold(*call, flags.map_or(When::Always, writing)));
}

pub struct WorkFolder {
    root: PathBuf,
    closed: Vec<PathBuf>,
}

impl WorkFolder {
    /// `None` if the kernel can do all that is needed.
    pub fn of(policy: &Policy, dir: &Path) -> Option<Self> {
        let root = resolve(dir);
        let area = policy.areas(Right::Write).into_iter().find(|area| area.root == root)?;
        let needs_us = |hole: &&Path| policy.machine.level == Level::Basic || !hole.exists();
        let closed: Vec<_> = area.except.into_iter().filter(needs_us).map(PathBuf::from).collect();
        (!closed.is_empty()).then_some(Self { root, closed })
    }

    /// Whether `path` is in the folder, and neither in nor on the way to what is closed.
    fn has(&self, path: &Path) -> bool {
        // Some file systems take `.GIT` for `.git`.
        let meets = |hole: &PathBuf| hole.iter().zip(path).all(|(a, b)| a.eq_ignore_ascii_case(b));
        path.starts_with(&self.root) && !self.closed.iter().any(meets)
    }

    /// `None` leaves the call to the kernel.
    pub fn change(
        &self,
        caller: &Caller,
        listener: &Listener,
        policy: &Policy,
    ) -> Option<Result<Answer, Errno>> {
        // While the caller waits, what was read under its pid was its own.
        let call = Call::read(caller).filter(|_| listener.is_waiting(&caller.notice))?;
        if policy.machine.level == Level::Full {
            let (Call::Open { path, .. }
            | Call::MakeFolder { path, .. }
            | Call::Remove { path, .. }
            | Call::Symlink { path, .. }
            | Call::Link { to: path, .. }
            | Call::Rename { to: path, .. }) = &call;
            return self.closed.contains(path).then_some(Err(Errno::ACCESS));
        }
        let is_granted = |path: &Path| {
            let areas = policy.areas(Right::Write);
            areas
                .iter()
                .any(|it| it.except.is_empty() && path.starts_with(it.root) && path != it.root)
        };
        let may_move = |ends: [&PathBuf; 2]| {
            ends.iter().any(|end| self.has(end))
                && ends.iter().all(|end| self.has(end) || is_granted(end))
        };
        let done = |()| Answer::Done;
        Some(match &call {
            Call::Open { path, flags, mode } if self.has(path) && !is_special(path) => {
                let ours = *flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let file = at(path, |folder, name| rustix::fs::openat(folder, name, ours, *mode));
                file.map(|file| Answer::File(file, *flags))
            }
            Call::MakeFolder { path, mode } if self.has(path) => {
                at(path, |folder, name| rustix::fs::mkdirat(folder, name, *mode)).map(done)
            }
            Call::Remove { path, kind } if self.has(path) => {
                let flags =
                    if *kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                at(path, |folder, name| rustix::fs::unlinkat(folder, name, flags)).map(done)
            }
            Call::Symlink { path, target } if self.has(path) => {
                at(path, |folder, name| rustix::fs::symlinkat(target, folder, name)).map(done)
            }
            Call::Link { from, to } if may_move([from, to]) => at(from, |old, old_name| {
                at(to, |new, name| rustix::fs::linkat(old, old_name, new, name, AtFlags::empty()))
            })
            .map(done),
            Call::Rename { from, to, flags } if may_move([from, to]) => {
                at(from, |old, old_name| {
                    at(to, |new, name| rustix::fs::renameat_with(old, old_name, new, name, *flags))
                })
                .map(done)
            }
            // `mv` and its kin then copy the content.
            Call::Link { to, .. } | Call::Rename { to, .. } if self.has(to) => Err(Errno::XDEV),
            _ => return None,
        })
    }
}

/// Opening a pipe would hold up every other call.
fn is_special(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// Acts in the very folder that was judged.
fn at<T>(path: &Path, act: impl FnOnce(&OwnedFd, &OsStr) -> Result<T, Errno>) -> Result<T, Errno> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::ACCESS)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    act(&rustix::fs::openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?, name)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    File,
    Folder,
}

/// Each call, and for one that opens, which argument holds its flags.
const WATCHED: &[(c_long, Option<usize>)] = &[
    (libc::SYS_openat, Some(2)),
    (libc::SYS_mkdirat, None),
    (libc::SYS_unlinkat, None),
    (libc::SYS_renameat2, None),
    (libc::SYS_symlinkat, None),
    (libc::SYS_linkat, None),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    (libc::SYS_renameat, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Some(1)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, None),
];

/// Paths are absolute, and resolved as far as the call would follow links.
enum Call {
    Open { path: PathBuf, flags: OFlags, mode: Mode },
    MakeFolder { path: PathBuf, mode: Mode },
    Remove { path: PathBuf, kind: Kind },
    Rename { from: PathBuf, to: PathBuf, flags: RenameFlags },
    Link { from: PathBuf, to: PathBuf },
    Symlink { path: PathBuf, target: PathBuf },
}

impl Call {
    /// `None` also for a name such as `file/`, which the kernel refuses best.
    fn read(caller: &Caller) -> Option<Self> {
        let (number, [a, b, c, d, e]) = caller.modern_call();
        let file = |folder, address| caller.path(folder, address, Kind::File);
        let folder = |folder, address| caller.path(folder, address, Kind::Folder);
        Some(match number {
            // It was held for another reason, and Landlock can judge it.
            libc::SYS_openat if c as i32 & WRITING == 0 || c as i32 & libc::O_PATH != 0 => {
                return None;
            }
            libc::SYS_openat => {
                let (path, flags) =
                    (file(a, b).or_else(|| caller.stream(b))?, OFlags::from_bits_retain(c as u32));
                let follows = !flags.intersects(OFlags::NOFOLLOW | OFlags::EXCL);
                let path = if follows { resolve(&path) } else { path };
                Self::Open { path, flags, mode: caller.mode(d)? }
            }
            libc::SYS_mkdirat => Self::MakeFolder { path: folder(a, b)?, mode: caller.mode(c)? },
            libc::SYS_unlinkat if c as i32 == libc::AT_REMOVEDIR => {
                Self::Remove { path: folder(a, b)?, kind: Kind::Folder }
            }
            libc::SYS_unlinkat => Self::Remove { path: file(a, b)?, kind: Kind::File },
            libc::SYS_renameat2 => {
                let is_folder = folder(a, b)?.symlink_metadata().is_ok_and(|it| it.is_dir());
                let kind = if is_folder { Kind::Folder } else { Kind::File };
                let flags = RenameFlags::from_bits(e as u32)
                    .filter(|it| RenameFlags::NOREPLACE.contains(*it))?;
                Self::Rename { from: caller.path(a, b, kind)?, to: caller.path(c, d, kind)?, flags }
            }
            libc::SYS_linkat => {
                let (from, follows) = (file(a, b)?, e as i32 & libc::AT_SYMLINK_FOLLOW != 0);
                Self::Link { from: if follows { resolve(&from) } else { from }, to: file(c, d)? }
            }
            libc::SYS_symlinkat => {
                Self::Symlink { path: file(b, c)?, target: caller.name(a).ok()? }
            }
            _ => return None,
        })
    }
}

impl Caller {
    fn path(&self, folder: u64, address: u64, kind: Kind) -> Option<PathBuf> {
        let name = self.name(address).ok().filter(|it| !it.as_os_str().is_empty())?;
        let last = name.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next()?;
        if last == b"." || last == b".." || last.is_empty() && kind == Kind::File {
            return None;
        }
        let path = match folder as i32 {
            _ if name.is_absolute() => name,
            AT_FDCWD => fs::read_link(self.entry("cwd")).ok()?.join(name),
            number => fs::read_link(self.descriptor(number as u64)).ok()?.join(name),
        };
        // Here `/dev/fd` and `/proc/self` would lead to the supervisor's own files.
        let is_own =
            path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc");
        let path = Some(path).filter(|_| !is_own).map(|path| resolve_parent(&path))?;
        path.components().all(|part| part != Component::ParentDir).then_some(path)
    }

    /// The file behind a name such as `/dev/stderr`.
    fn stream(&self, address: u64) -> Option<PathBuf> {
        let number: u32 = match self.name(address).ok()?.to_str()? {
            "/dev/stdout" => 1,
            "/dev/stderr" => 2,
            name => name.strip_prefix("/dev/fd/")?.parse().ok()?,
        };
        fs::read_link(self.descriptor(number as u64))
            .ok()
            .filter(|file| file.is_absolute() && file.is_file())
    }

    fn mode(&self, asked: u64) -> Option<Mode> {
        let mask = self.field("status", "Umask")?;
        Some(Mode::from_raw_mode(asked as u32 & 0o777 & !u32::from_str_radix(mask.trim(), 8).ok()?))
    }
}
