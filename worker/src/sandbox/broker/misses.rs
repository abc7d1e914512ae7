//! Telling the parent of the opens that the sandbox may make fail. It decides no call.
//!
//! Only opens are watched. A signal can interrupt a call while it waits for the broker, and
//! most programs retry an `open`, but take a failed `stat` or `opendir` for a missing file.

use std::collections::HashSet;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use libc::AT_FDCWD;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::caller::Caller;
use super::filter::{Filter, When};
use crate::paths::{is_within, resolve};
use crate::sandbox::misses::{Miss, needed};
use crate::sandbox::policy::Right;
use crate::sandbox::{Level, Policy};

const UNWATCHED: i32 = libc::O_DIRECTORY | libc::O_PATH;
const MOST_REMEMBERED: usize = 4096;

/// It must come last, as it lets the other opens pass.
pub fn watch(filter: &mut Filter) {
    filter.pass(libc::SYS_openat, When::HasAny(2, UNWATCHED));
    filter.hold(libc::SYS_openat, When::Is(0, AT_FDCWD));
    #[cfg(target_arch = "x86_64")]
    {
        filter.pass(libc::SYS_open, When::HasAny(1, UNWATCHED));
        filter.hold(libc::SYS_open, When::Always);
    }
}

pub struct MissRecorder {
    /// Both ends of the pipe that the parent reads. Neither blocks.
    pipe: [OwnedFd; 2],
    /// What was written since the parent last emptied the pipe.
    written: Mutex<HashSet<Miss>>,
    own_home: PathBuf,
}

impl MissRecorder {
    pub fn new(pipe: [OwnedFd; 2], policy: &Policy) -> Self {
        Self { pipe, written: Mutex::default(), own_home: policy.own_home() }
    }

    pub fn observe(&self, caller: &Caller, policy: &Policy) {
        let Some(miss) = opened(caller) else { return };
        let is_missed = match policy.rule(&miss.path) {
            _ if ["/proc", "/dev"].iter().any(|it| is_within(&miss.path, it.as_ref())) => false,
            // A link such as `/lib` has no rule of its own.
            Some(rule) if rule.right == Right::Hidden => {
                self.is_missed(&resolve(&miss.path), miss.is_write, policy)
            }
            _ => self.is_missed(&miss.path, miss.is_write, policy),
        };
        if is_missed {
            self.record(miss);
        }
    }

    fn is_missed(&self, path: &Path, is_write: bool, policy: &Policy) -> bool {
        policy.rule(path).is_some_and(|rule| match rule.right {
            Right::Hidden => true,
            Right::Read => is_write,
            Right::Layered => is_write && policy.machine.level == Level::Basic,
            // Its own home and `/tmp` stand in for the user's, which may have the file.
            Right::Write => {
                let stands_in = !rule.shows_itself() || is_within(path, &self.own_home);
                stands_in && !needed(path, is_write).exists()
            }
        })
    }

    fn record(&self, miss: Miss) {
        let ([reader, writer], mut written) = (&self.pipe, self.written.lock());
        if written.len() >= MOST_REMEMBERED || rustix::io::ioctl_fionread(reader) == Ok(0) {
            written.clear();
        }
        let bytes = miss.encode();
        // A longer write could be cut short.
        if bytes.len() <= libc::PIPE_BUF
            && written.insert(miss)
            && rustix::io::write(writer, &bytes) == Err(Errno::AGAIN)
        {
            // The oldest are the least likely to explain a failure.
            let _ = rustix::io::read(reader, &mut [0; 2 * libc::PIPE_BUF]);
            let _ = rustix::io::write(writer, &bytes);
        }
    }
}

/// What the call opens, with `..` taken by its letters.
fn opened(caller: &Caller) -> Option<Miss> {
    let (libc::SYS_openat, [folder, address, flags, ..]) = caller.modern_call() else {
        return None;
    };
    if folder as i32 != AT_FDCWD || flags as i32 & UNWATCHED != 0 {
        return None;
    }
    let name = caller.name(address).ok()?;
    let mut path = if name.is_absolute() {
        PathBuf::new()
    } else {
        fs::read_link(caller.entry("cwd")).ok()?
    };
    for part in name.components() {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            _ => path.push(part),
        }
    }
    Some(Miss { path, is_write: flags as i32 & (libc::O_WRONLY | libc::O_RDWR) != 0 })
}
