//! Reading a traced thread's system call, while it is stopped.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, PathBuf};

use deepcode_types::Host;
use libc::{AT_FDCWD, c_long, pid_t};

use super::misses::Miss;
use super::needs::Action;

const REFUSALS: [i32; 4] = [libc::ENOENT, libc::EACCES, libc::EROFS, libc::EPERM];
const OPENS: &[c_long] = &[
    libc::SYS_openat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
];
/// Enough for a request's method and the longest host.
const REQUEST_START: u64 = 512;

pub struct Call {
    pub pid: pid_t,
    pub number: c_long,
    pub arguments: [u64; 3],
}

impl Call {
    /// What counts whatever the result, which may never come.
    pub fn at_entry(&self) -> Option<Action> {
        let [a, b, c] = self.arguments;
        match self.number {
            libc::SYS_connect => self.address().map(Action::Asked),
            libc::SYS_write | libc::SYS_sendto => self.request(b, c),
            libc::SYS_writev => self.request_in_parts(b),
            libc::SYS_sendmsg => self.request_in_parts(self.words(b.checked_add(16)?)?[0]),
            libc::SYS_getdents64 => self.link(a).map(Action::Listed),
            libc::SYS_execve => self.file().map(|it| Action::Opened(it.path)),
            _ => None,
        }
    }

    pub fn at_exit(&self, result: i64) -> Option<Action> {
        if REFUSALS.iter().any(|errno| result == -i64::from(*errno)) {
            return self.file().map(Action::Missed);
        }
        let file = (OPENS.contains(&self.number) && result >= 0).then(|| self.file())??;
        (!file.is_write).then_some(Action::Opened(file.path))
    }

    /// Fewer bytes where its memory ends.
    fn read(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most as usize];
        let memory = File::open(format!("/proc/{}/mem", self.pid)).ok()?;
        let count = memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(count);
        Some(bytes)
    }

    fn words(&self, address: u64) -> Option<[u64; 2]> {
        let bytes = self.read(address, 16)?;
        Some(
            [bytes.first_chunk()?, bytes.get(8..)?.first_chunk()?]
                .map(|it| u64::from_ne_bytes(*it)),
        )
    }

    fn link(&self, descriptor: u64) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/fd/{}", self.pid, descriptor as i32)).ok()
    }

    /// The family of the address that it connects to, and the rest of that.
    fn socket_address(&self) -> Option<(i32, Vec<u8>)> {
        let [_, address, length] = self.arguments;
        let bytes = self.read(address, u64::from(length as u32).min(128))?;
        let (family, rest) = bytes.split_first_chunk()?;
        Some((u16::from_ne_bytes(*family).into(), rest.into()))
    }

    fn address(&self) -> Option<Host> {
        let (family, rest) = self.socket_address()?;
        let address = match family {
            libc::AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
            _ => return None,
        };
        let port = u16::from_be_bytes(*rest.first_chunk()?);
        // As the broker words it for the gateway.
        SocketAddr::new(address.to_canonical(), port).to_string().parse().ok()
    }

    fn request_in_parts(&self, parts: u64) -> Option<Action> {
        let [address, length] = self.words(parts)?;
        self.request(address, length)
    }

    /// The host that it names, if it sends a request to a proxy.
    fn request(&self, address: u64, length: u64) -> Option<Action> {
        self.link(self.arguments[0]).filter(|it| it.to_string_lossy().starts_with("socket:"))?;
        let bytes = self.read(address, length.min(REQUEST_START))?;
        let start = String::from_utf8_lossy(&bytes);
        let (method, rest) = start.split_once(' ')?;
        let target = rest.split(' ').next()?;
        let host = match method {
            "CONNECT" => target.parse().ok(),
            "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" => {
                Host::of_url(target)
            }
            _ => None,
        };
        host.map(Action::Asked)
    }

    /// The path that it names, with `..` taken by its letters.
    fn file(&self) -> Option<Miss> {
        let ([a, b, c], here) = (self.arguments, AT_FDCWD as u64);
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
            libc::SYS_connect => {
                let (_, path) = self.socket_address().filter(|(it, _)| *it == libc::AF_UNIX)?;
                (here, [path, vec![0]].concat(), false)
            }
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
