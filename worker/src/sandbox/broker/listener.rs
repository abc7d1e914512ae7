//! seccomp's user notification: a program's calls wait until another process has answered them.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data,
    seccomp_notif, sock_filter,
};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;

/// The kernel's name for our numbering of calls. Both are little-endian.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};
const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT) as u32;

pub enum Answer {
    /// The kernel makes the call as if nobody had looked.
    Continue,
    Done,
    Fail(Errno),
    /// The call returns this file, with these flags on its descriptor.
    File(OwnedFd, OFlags),
}

pub struct Listener(pub OwnedFd);

impl Listener {
    /// Watches this thread and all that it starts. `None` if something else does so already.
    pub fn install(calls: &[(c_long, Option<u32>)]) -> Option<Self> {
        let mut filter = filter(ARCHITECTURE?, calls);
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // The second keeps a signal from restarting a call that has been made.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel copies the program, which outlives the call.
        let number = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        };
        // SAFETY: the descriptor is new, so nothing else owns it.
        (number >= 0).then(|| Self(unsafe { OwnedFd::from_raw_fd(number as i32) }))
    }

    /// `None` once every watched process is dead.
    pub fn next(&self) -> Option<seccomp_notif> {
        loop {
            let mut ready = [PollFd::new(&self.0, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).ok()?;
            if !ready[0].revents().contains(PollFlags::IN) {
                return None;
            }
            // SAFETY: it holds only numbers, which the kernel wants to be zero.
            let mut notice: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request takes this type.
            if unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) }.is_ok() {
                return Some(notice);
            }
        }
    }

    pub fn is_waiting(&self, notice: &seccomp_notif) -> bool {
        // SAFETY: the request takes this type.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { notice.id }) }.is_ok()
    }

    pub fn answer(&self, notice: &seccomp_notif, answer: Answer) {
        let (val, error, flags) = match answer {
            Answer::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done => (0, 0, 0),
            Answer::Fail(errno) => (0, -errno.raw_os_error(), 0),
            // Ours is closed before the caller goes on: a file that is open for writing cannot be run.
            Answer::File(file, flags) => {
                let mut request = libc::seccomp_notif_addfd {
                    id: notice.id,
                    flags: 0,
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: flags.bits(),
                };
                // SAFETY: the request takes this type.
                match unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) } {
                    Ok(number) => (number.into(), 0, 0),
                    Err(errno) => (0, -errno.raw_os_error(), 0),
                }
            }
        };
        let mut response = libc::seccomp_notif_resp { id: notice.id, val, error, flags };
        // SAFETY: the request takes this type. It fails if the caller has died.
        let _ = unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// # Safety
    /// `T` must be the type that `request` takes.
    unsafe fn ask<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        rustix::io::retry_on_intr(|| {
            // SAFETY: the caller has matched the type, and the reference is valid.
            match unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) } {
                number @ 0.. => Ok(number),
                _ => {
                    Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
                }
            }
        })
    }
}

/// A BPF program that holds up `calls`, but for the opens that only read.
fn filter(architecture: u32, calls: &[(c_long, Option<u32>)]) -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let unless = |test: u32, k, skipped: usize| step(BPF_JMP | test, k, 0, skipped as u8);
    let [pass, hold] =
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|it| step(BPF_RET, it, 0, 0));

    let mut ours = vec![load(offset_of!(seccomp_data, nr))];
    for &(number, flags) in calls {
        let verdict = match flags {
            Some(index) => {
                let flags = offset_of!(seccomp_data, args) + index as usize * size_of::<u64>();
                vec![load(flags), unless(BPF_JSET, WRITING, 1), hold, pass]
            }
            None => vec![hold],
        };
        ours.push(unless(BPF_JEQ, number as u32, verdict.len()));
        ours.extend(verdict);
    }
    let check = [load(offset_of!(seccomp_data, arch)), unless(BPF_JEQ, architecture, ours.len())];
    [&check[..], &ours, &[pass]].concat()
}
