//! Signals at the `basic` level, which Landlock confines only from Linux 6.12. As at `full`, other
//! programs' processes seem not to exist.

use libc::c_long;
use rustix::io::Errno;
use rustix::process::Pid;

use super::caller::Caller;
use super::filter::{Filter, When};
use super::listener::Answer;
use crate::supervisor::table;

const SET_OWNER_EX: i32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`.
const SET_OWNER_REQUESTS: [i32; 2] = [0x8901, 0x8902];

/// Each takes a process, a thread or a negated group first.
const CALLS: [c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

pub fn watch(filter: &mut Filter) {
    CALLS.into_iter().for_each(|call| filter.hold(call, When::Always));
    // A file's owner is sent signals about it.
    filter.hold(libc::SYS_fcntl, When::Is(1, libc::F_SETOWN));
    // These name their target in a way that could change after we looked. Programs fall back on `kill`.
    filter.answer(libc::SYS_pidfd_send_signal, When::Always, libc::ENOSYS);
    filter.answer(libc::SYS_fcntl, When::Is(1, SET_OWNER_EX), libc::EINVAL);
    for request in SET_OWNER_REQUESTS {
        filter.answer(libc::SYS_ioctl, When::Is(1, request), libc::EINVAL);
    }
}

/// `None` if the call is not one of these.
pub fn answer(caller: &Caller) -> Option<Result<Answer, Errno>> {
    let target = match caller.call() {
        (libc::SYS_fcntl, [_, _, owner, ..]) => owner as i32,
        (call, [target, ..]) if CALLS.contains(&call) => target as i32,
        _ => return None,
    };
    let is_own = match target {
        0 => true,
        -1 => false,
        1.. => Pid::from_raw(target).is_some_and(is_descendant),
        // A group lies within one session, and the program shares none with others.
        _ => table::list().unwrap_or_default().iter().any(|entry| {
            entry.group.is_some_and(|it| -it.as_raw_pid() == target) && is_descendant(entry.pid)
        }),
    };
    Some(if is_own { Ok(Answer::Continue) } else { Err(Errno::SRCH) })
}

fn is_descendant(pid: Pid) -> bool {
    let keeper = rustix::process::getpid();
    std::iter::successors(table::parent(pid), |pid| table::parent(*pid)).any(|it| it == keeper)
}
