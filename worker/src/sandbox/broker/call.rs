//! The system calls that change a file by its name, read out of the program that waits in one.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, PathBuf};

use libc::{AT_FDCWD, c_long, seccomp_notif};
use rustix::fs::{Mode, OFlags, RenameFlags};

use crate::paths::{resolve, resolve_parent};
use crate::sandbox::records::Kind;

/// Each call, and for one that opens, which argument holds its flags.
pub const WATCHED: &[(c_long, Option<u32>)] = &[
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
pub enum Call {
    Open { path: PathBuf, flags: OFlags, mode: Mode },
    MakeFolder { path: PathBuf, mode: Mode },
    Remove { path: PathBuf, kind: Kind },
    Rename { from: PathBuf, to: PathBuf, flags: RenameFlags },
    Link { from: PathBuf, to: PathBuf },
    Symlink { path: PathBuf, target: PathBuf },
}

impl Call {
    /// `None` also for a name such as `file/`, which the kernel refuses best.
    pub fn read(notice: &seccomp_notif, caller: &Caller) -> Option<Self> {
        let (number, [a, b, c, d, e]) = modern(notice);
        let file = |folder, address| caller.path(folder, address, Kind::File);
        let folder = |folder, address| caller.path(folder, address, Kind::Folder);
        Some(match number {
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
            libc::SYS_symlinkat => Self::Symlink { path: file(b, c)?, target: caller.name(a)? },
            _ => return None,
        })
    }
}

/// An older call as the newest of its kind.
fn modern(notice: &seccomp_notif) -> (c_long, [u64; 5]) {
    let [a, b, c, d, e, _] = notice.data.args;
    #[cfg(target_arch = "x86_64")]
    let here = AT_FDCWD as u64;
    match c_long::from(notice.data.nr) {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => (libc::SYS_openat, [here, a, b, c, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, b, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_unlink => (libc::SYS_unlinkat, [here, a, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rmdir => (libc::SYS_unlinkat, [here, a, libc::AT_REMOVEDIR as u64, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => (libc::SYS_renameat2, [here, a, here, b, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => (
            libc::SYS_openat,
            [here, a, (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64, b, 0],
        ),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_symlink => (libc::SYS_symlinkat, [a, here, b, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => (libc::SYS_linkat, [here, a, here, b, 0]),
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        libc::SYS_renameat => (libc::SYS_renameat2, [a, b, c, d, 0]),
        number => (number, [a, b, c, d, e]),
    }
}

/// Its folder in `/proc`.
pub struct Caller(PathBuf);

impl Caller {
    pub fn of(notice: &seccomp_notif) -> Self {
        Self(format!("/proc/{}", notice.pid).into())
    }

    pub fn has_variable(&self, name: &str) -> bool {
        let variables = fs::read(self.0.join("environ")).unwrap_or_default();
        let start = format!("{name}=");
        variables.split(|byte| *byte == 0).any(|it| it.starts_with(start.as_bytes()))
    }

    fn name(&self, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let count = File::open(self.0.join("mem")).ok()?.read_at(&mut bytes, address).ok()?;
        let name = CStr::from_bytes_until_nul(&bytes[..count]).ok().filter(|it| !it.is_empty())?;
        Some(OsStr::from_bytes(name.to_bytes()).into())
    }

    fn path(&self, folder: u64, address: u64, kind: Kind) -> Option<PathBuf> {
        let name = self.name(address)?;
        let last = name.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next()?;
        if last == b"." || last == b".." || last.is_empty() && kind == Kind::File {
            return None;
        }
        let path = match folder as i32 {
            _ if name.is_absolute() => name,
            AT_FDCWD => fs::read_link(self.0.join("cwd")).ok()?.join(name),
            number => fs::read_link(self.0.join(format!("fd/{number}"))).ok()?.join(name),
        };
        // Here `/dev/fd` and `/proc/self` would lead to the supervisor's own files.
        let is_own =
            path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc");
        let path = Some(path).filter(|_| !is_own).map(|path| resolve_parent(&path))?;
        path.components().all(|part| part != Component::ParentDir).then_some(path)
    }

    /// The file behind a name such as `/dev/stderr`.
    fn stream(&self, address: u64) -> Option<PathBuf> {
        let number: u32 = match self.name(address)?.to_str()? {
            "/dev/stdout" => 1,
            "/dev/stderr" => 2,
            name => name.strip_prefix("/dev/fd/")?.parse().ok()?,
        };
        fs::read_link(self.0.join(format!("fd/{number}")))
            .ok()
            .filter(|file| file.is_absolute() && file.is_file())
    }

    fn mode(&self, asked: u64) -> Option<Mode> {
        let status = fs::read(self.0.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let mask = status.lines().find_map(|line| line.strip_prefix("Umask:"))?;
        Some(Mode::from_raw_mode(asked as u32 & 0o777 & !u32::from_str_radix(mask.trim(), 8).ok()?))
    }
}
