//! The thread that waits in a system call, as seen through `/proc`.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, c_long, seccomp_notif};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

pub struct Caller {
    pub notice: seccomp_notif,
    folder: PathBuf,
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// A path by which we can reach what `file` is, whatever has been renamed since.
pub fn path_to(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn until_nul(bytes: &[u8]) -> Option<PathBuf> {
    Some(OsStr::from_bytes(CStr::from_bytes_until_nul(bytes).ok()?.to_bytes()).into())
}

impl Caller {
    pub fn of(notice: seccomp_notif) -> Self {
        Self { notice, folder: format!("/proc/{}", notice.pid).into() }
    }

    pub fn call(&self) -> (c_long, [u64; 6]) {
        (self.notice.data.nr.into(), self.notice.data.args)
    }

    /// The call, with an older one as the newest of its kind.
    pub fn modern_call(&self) -> (c_long, [u64; 5]) {
        let [a, b, c, d, e, _] = self.notice.data.args;
        #[cfg(target_arch = "x86_64")]
        let here = AT_FDCWD as u64;
        match c_long::from(self.notice.data.nr) {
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

    pub fn entry(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn descriptor(&self, number: u64) -> PathBuf {
        self.entry(&format!("fd/{}", number as i32))
    }

    /// The value of a line in one of its files, such as `status`.
    pub fn field(&self, file: &str, name: &str) -> Option<String> {
        let text = fs::read(self.entry(file)).ok()?;
        let text = String::from_utf8_lossy(&text);
        text.lines()
            .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        let memory = File::open(self.entry("mem")).map_err(errno)?;
        memory.read_exact_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let memory = File::options().write(true).open(self.entry("mem")).map_err(errno)?;
        memory.write_all_at(bytes, address).map_err(|_| Errno::FAULT)
    }

    pub fn name(&self, address: u64) -> Result<PathBuf, Errno> {
        if let Some(name) = self.short_name(address) {
            return Ok(name);
        }
        let mut bytes = [0; libc::PATH_MAX as usize];
        let memory = File::open(self.entry("mem")).map_err(errno)?;
        let count = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        until_nul(&bytes[..count]).ok_or(Errno::NAMETOOLONG)
    }

    /// Every open waits for this, so it takes one call. Some containers refuse that call.
    fn short_name(&self, address: u64) -> Option<PathBuf> {
        let mut bytes = [0u8; 512];
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: it writes only to `bytes`, within its length. The kernel checks the other address.
        let count =
            unsafe { libc::process_vm_readv(self.notice.pid as i32, &ours, 1, &theirs, 1, 0) };
        until_nul(bytes.get(..usize::try_from(count).ok()?)?)
    }

    /// What `name` means to the caller, relative to its descriptor `folder`. An empty one is `folder`.
    pub fn find(&self, folder: u64, name: &Path, follows: bool) -> Result<OwnedFd, Errno> {
        let start =
            if folder as i32 == AT_FDCWD { self.entry("cwd") } else { self.descriptor(folder) };
        let is_empty = name.as_os_str().is_empty();
        let path = match (name.strip_prefix("/proc/self"), name.strip_prefix("/dev/fd")) {
            _ if is_empty => start,
            (Ok(rest), _) => self.folder.join(rest),
            (_, Ok(rest)) => self.folder.join("fd").join(rest),
            _ => start.join(name),
        };
        let last = if follows || is_empty { OFlags::empty() } else { OFlags::NOFOLLOW };
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC | last, Mode::empty())
    }

    /// Its very descriptor. Docker's default profile refuses this.
    pub fn borrow(&self, number: u64) -> Result<OwnedFd, Errno> {
        let open = |id: Option<i32>| {
            rustix::process::pidfd_open(
                id.and_then(Pid::from_raw).ok_or(Errno::SRCH)?,
                PidfdFlags::empty(),
            )
        };
        let process = open(Some(self.notice.pid as i32))
            .or_else(|_| open(self.field("status", "Tgid").and_then(|id| id.parse().ok())))?;
        rustix::process::pidfd_getfd(process, number as i32, PidfdGetfdFlags::empty())
    }
}
