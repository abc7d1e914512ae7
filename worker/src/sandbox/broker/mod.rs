//! The seccomp broker, which makes the file changes that a policy allows and Landlock cannot.
//!
//! Landlock cannot let a program add to a folder and keep it from something that is there: a log
//! beside Claude Code's settings, or a file beside a checkout's `.git`. So a thread of the
//! supervisor is shown each call that changes a file, and makes those that its [`BrokerPolicy`]
//! allows. Any other goes on to Landlock, so a call that is misread gains nothing.

mod call;
mod listener;
mod policy;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use self::call::{Call, Caller};
use self::listener::{Answer, Listener};
pub use self::policy::BrokerPolicy;
use super::records::Kind;
use crate::supervisor::wire;

/// `command` must be confined already. Where the kernel gives no listener, Landlock alone decides.
pub fn spawn(mut command: Command, policy: BrokerPolicy) -> io::Result<Child> {
    let (ours, theirs) = UnixStream::pair()?;
    let hand_over = move || match Listener::install(call::WATCHED) {
        Some(listener) => wire::send_files(&theirs, &[listener.0.as_fd()]),
        None => Ok(()),
    };
    // SAFETY: the supervisor has one thread, so the forked child is not limited in what it calls.
    let child = unsafe { command.pre_exec(hand_over) }.spawn()?;
    drop(command);
    if let Some(listener) = wire::receive_files(&ours).ok().and_then(|mut files| files.pop()) {
        std::thread::Builder::new().spawn(move || serve(&Listener(listener), &policy))?;
    }
    Ok(child)
}

fn serve(listener: &Listener, policy: &BrokerPolicy) {
    while let Some(notice) = listener.next() {
        let caller = Some(Caller::of(&notice)).filter(|caller| policy.serves(caller));
        let call = caller.and_then(|caller| Call::read(&notice, &caller));
        // While the caller waits, what was read under its pid was its own.
        let call = call.filter(|_| listener.is_waiting(&notice));
        let answer = call.and_then(|call| make(&call, policy));
        let answer = answer.unwrap_or(Ok(Answer::Continue));
        listener.answer(&notice, answer.unwrap_or_else(Answer::Fail));
    }
}

/// `None` leaves the call to Landlock.
fn make(call: &Call, policy: &BrokerPolicy) -> Option<Result<Answer, Errno>> {
    let has = |path: &Path, kind| policy.is_work(path) || policy.is_record(path, kind);
    let done = |()| Answer::Done;
    Some(match call {
        Call::Open { path, flags, mode } if has(path, Kind::File) && !is_special(path) => {
            let mode =
                if policy.is_work(path) { *mode } else { *mode & Mode::from_raw_mode(0o666) };
            let ours = *flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = at(path, |folder, name| rustix::fs::openat(folder, name, ours, mode));
            file.map(|file| Answer::File(file, *flags & OFlags::CLOEXEC))
        }
        Call::MakeFolder { path, mode } if has(path, Kind::Folder) => {
            at(path, |folder, name| rustix::fs::mkdirat(folder, name, *mode)).map(done)
        }
        Call::Remove { path, kind } if has(path, *kind) => {
            let flags = if *kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            at(path, |folder, name| rustix::fs::unlinkat(folder, name, flags)).map(done)
        }
        Call::Symlink { path, target } if policy.is_work(path) => {
            at(path, |folder, name| rustix::fs::symlinkat(target, folder, name)).map(done)
        }
        Call::Link { from, to } if policy.may_move(from, to) => at(from, |old, old_name| {
            at(to, |new, name| rustix::fs::linkat(old, old_name, new, name, AtFlags::empty()))
        })
        .map(done),
        Call::Rename { from, to, flags } if policy.may_move(from, to) => {
            at(from, |old, old_name| {
                at(to, |new, name| rustix::fs::renameat_with(old, old_name, new, name, *flags))
            })
            .map(done)
        }
        // `mv` and its kin then copy the content.
        Call::Link { to, .. } | Call::Rename { to, .. } if has(to, Kind::File) => Err(Errno::XDEV),
        _ => return None,
    })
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
