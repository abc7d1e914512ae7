//! seccomp's user notification: a program's calls wait until another process has answered them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::seccomp_notif;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;

pub enum Answer {
    /// The kernel makes the call as if nobody had looked.
    Continue,
    Done,
    Number(i32),
    Fail(Errno),
    /// The call returns this file, with these flags on its descriptor.
    File(OwnedFd, OFlags),
}

pub struct Listener(pub OwnedFd);

impl Listener {
    /// Has the kernel switch straight between a caller and us, where it can. That halves the wait.
    pub fn prefer_quick_wakes(&self) {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        // SAFETY: this request takes a number, and reads no memory.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SET_FLAGS, 1 as libc::c_ulong) };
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
            Answer::Number(number) => (number.into(), 0, 0),
            Answer::Fail(errno) => (0, -errno.raw_os_error(), 0),
            // Ours is closed before the caller goes on: a file that is open for writing cannot be run.
            Answer::File(file, flags) => match self.give(notice, file.as_fd(), None, flags) {
                Ok(number) => (number.into(), 0, 0),
                Err(errno) => (0, -errno.raw_os_error(), 0),
            },
        };
        let mut response = libc::seccomp_notif_resp { id: notice.id, val, error, flags };
        // SAFETY: the request takes this type. It fails if the caller has died.
        let _ = unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Gives the caller `file`, in place of its descriptor `replacing` or as a new one.
    pub fn give(
        &self,
        notice: &seccomp_notif,
        file: BorrowedFd,
        replacing: Option<i32>,
        flags: OFlags,
    ) -> Result<i32, Errno> {
        let mut request = libc::seccomp_notif_addfd {
            id: notice.id,
            flags: replacing.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd() as u32,
            newfd: replacing.unwrap_or_default() as u32,
            newfd_flags: (flags & OFlags::CLOEXEC).bits(),
        };
        // SAFETY: the request takes this type.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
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
