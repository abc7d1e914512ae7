//! A `/dev/shm` of the program's own at the `basic` level, where the real one is closed.
//!
//! Its files are anonymous ones that the broker keeps by name. That serves `shm_open`, `sem_open`
//! and Chromium, which only open, link and unlink.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::caller::{Caller, path_to};
use super::filter::{Filter, When};
use super::listener::Answer;

pub const FOLDER: &str = "/dev/shm";

/// Holding every open would slow builds down. To read only, `shm_open` has `O_NOFOLLOW` and
/// Chromium has no flag.
pub fn watch(filter: &mut Filter) {
    let mut hold_opens = |call, at| {
        filter.hold(call, When::HasAny(at, libc::O_RDWR | libc::O_NOFOLLOW));
        filter.hold(call, When::Is(at, 0));
    };
    hold_opens(libc::SYS_openat, 2);
    #[cfg(target_arch = "x86_64")]
    {
        hold_opens(libc::SYS_open, 1);
        filter.hold(libc::SYS_link, When::Always);
        filter.hold(libc::SYS_unlink, When::Always);
    }
    filter.hold(libc::SYS_linkat, When::Is(0, libc::AT_FDCWD));
    filter.hold(libc::SYS_unlinkat, When::Is(0, libc::AT_FDCWD));
}

#[derive(Default)]
pub struct Memory(Mutex<HashMap<OsString, Arc<OwnedFd>>>);

impl Memory {
    /// `None` if the call is not about such a file.
    pub fn answer(&self, caller: &Caller) -> Option<Result<Answer, Errno>> {
        let name = |address| {
            let path = caller.name(address).ok()?;
            path.file_name()
                .filter(|_| path.parent() == Some(Path::new(FOLDER)))
                .map(OsString::from)
        };
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Some(match caller.modern_call() {
            (libc::SYS_openat, [_, path, flags, ..]) => {
                open(&mut files, name(path)?, OFlags::from_bits_retain(flags as u32))
            }
            (libc::SYS_unlinkat, [_, path, ..]) => {
                files.remove(&name(path)?).map(|_| Answer::Done).ok_or(Errno::NOENT)
            }
            (libc::SYS_linkat, [_, from, _, to, _]) => {
                let (file, to) = (Arc::clone(files.get(&name(from)?)?), name(to)?);
                if files.contains_key(&to) {
                    return Some(Err(Errno::EXIST));
                }
                files.insert(to, file);
                Ok(Answer::Done)
            }
            _ => return None,
        })
    }
}

fn open(
    files: &mut HashMap<OsString, Arc<OwnedFd>>,
    name: OsString,
    flags: OFlags,
) -> Result<Answer, Errno> {
    let file = match files.get(&name) {
        Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
        Some(file) => file,
        None if flags.contains(OFlags::CREATE) => {
            let file = rustix::fs::memfd_create("shm", MemfdFlags::CLOEXEC)?;
            files.entry(name).or_insert(Arc::new(file))
        }
        None => return Err(Errno::NOENT),
    };
    let ours = flags & (OFlags::RDWR | OFlags::WRONLY | OFlags::TRUNC | OFlags::APPEND);
    let opened = rustix::fs::open(path_to(file), ours | OFlags::CLOEXEC, Mode::empty())?;
    Ok(Answer::File(opened, flags))
}
