//! Reading a traced thread's system call, while it is stopped.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, PathBuf};

use libc::{AT_FDCWD, c_long, pid_t};

use super::misses::Miss;
use super::needs::{Action, Need};

const REFUSALS: [i32; 4] = [libc::ENOENT, libc::EACCES, libc::EROFS, libc::EPERM];
const OPENS: &[c_long] = &[
    libc::SYS_openat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
];

pub struct Call {
    pub pid: pid_t,
    pub number: c_long,
    pub arguments: [u64; 6],
}

impl Call {
    /// What counts whatever the result, which may never come.
    pub fn at_entry(&self) -> Vec<Action> {
        let listed = || {
            let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
            Some(Action::Listed { folder: self.link(self.arguments[0])?, program })
        };
        match self.number {
            libc::SYS_getdents64 => Vec::from_iter(listed()),
            libc::SYS_execve => Vec::from_iter(self.file().map(|it| Action::Started(it.path))),
            _ => self.peers().into_iter().map(Action::Needed).collect(),
        }
    }

    pub fn at_exit(&self, result: i64) -> Option<Action> {
        if let Some(name) = (result < 0).then(|| self.abstract_socket()).flatten() {
            return Some(Action::Needed(Need::AbstractSocket(name)));
        } else if self.number == libc::SYS_connect && result == -i64::from(libc::EACCES) {
            return self.file().map(|miss| Action::Needed(Need::Socket(miss.path)));
        } else if REFUSALS.iter().any(|errno| result == -i64::from(*errno)) {
            return self.file().map(|miss| Action::Needed(Need::File(miss)));
        }
        let file = (OPENS.contains(&self.number) && result >= 0).then(|| self.file())??;
        (!file.is_write).then_some(Action::Opened(file.path))
    }

    /// Fewer bytes where its memory ends.
    pub(super) fn read(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most as usize];
        let memory = File::open(format!("/proc/{}/mem", self.pid)).ok()?;
        let count = memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(count);
        Some(bytes)
    }

    pub(super) fn words(&self, address: u64) -> Option<[u64; 2]> {
        let bytes = self.read(address, 16)?;
        Some(
            [bytes.first_chunk()?, bytes.get(8..)?.first_chunk()?]
                .map(|it| u64::from_ne_bytes(*it)),
        )
    }

    pub(super) fn link(&self, descriptor: u64) -> Option<PathBuf> {
        fs::read_link(self.descriptor(descriptor)).ok()
    }

    pub(super) fn descriptor(&self, number: u64) -> String {
        format!("/proc/{}/fd/{}", self.pid, number as i32)
    }

    /// The path that it names, with `..` taken by its letters.
    fn file(&self) -> Option<Miss> {
        let ([a, b, c, ..], here) = (self.arguments, AT_FDCWD as u64);
        let writes = |flags: u64| flags as i32 & (libc::O_WRONLY | libc::O_RDWR) != 0;
        let text = |address| self.read(address, libc::PATH_MAX as u64);
        let (folder, bytes, is_write) = match self.number {
            libc::SYS_openat => (a, text(b)?, writes(c)),
            libc::SYS_mkdirat => (a, text(b)?, true),
            libc::SYS_openat2
            | libc::SYS_newfstatat
            | libc::SYS_statx
            | libc::SYS_faccessat
            | libc::SYS_faccessat2
            | libc::SYS_readlinkat => (a, text(b)?, false),
            libc::SYS_execve | libc::SYS_chdir => (here, text(a)?, false),
            libc::SYS_connect => (here, [self.unix_address()?, vec![0]].concat(), false),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => (here, text(a)?, writes(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => (here, text(a)?, true),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_stat | libc::SYS_lstat | libc::SYS_access | libc::SYS_readlink => {
                (here, text(a)?, false)
            }
            _ => return None,
        };
        let name = OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes());
        let start = match folder as i32 {
            _ if name.as_bytes().first()? == &b'/' => PathBuf::new(),
            AT_FDCWD => fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()?,
            _ => self.link(folder)?,
        };
        let mut path = PathBuf::new();
        for part in start.join(name).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                _ => path.push(part),
            }
        }
        let is_file = !path.starts_with("/proc") && !path.starts_with("/dev");
        is_file.then_some(Miss { path, is_write })
    }
}
