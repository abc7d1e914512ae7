//! The seccomp filter: which system calls wait for the broker, and which are refused outright.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long,
    seccomp_data, sock_filter,
};

use super::listener::Listener;

/// The kernel's name for our numbering of calls. Both are little-endian.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};

/// A test of one argument, by its index.
#[derive(Clone, Copy)]
pub enum When {
    Always,
    HasAny(usize, i32),
    Is(usize, i32),
    /// With only the first bits kept, it equals the second.
    Masked(usize, i32, i32),
}

/// Rules are tried in the order in which they were added.
#[derive(Default)]
pub struct Filter {
    steps: Vec<sock_filter>,
    holds_calls: bool,
}

fn step(code: u32, k: u32, skipped: usize) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skipped as u8, k }
}

fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0)
}

impl Filter {
    /// The call waits for the broker.
    pub fn hold(&mut self, call: c_long, when: When) {
        self.holds_calls = true;
        self.add(call, when, libc::SECCOMP_RET_USER_NOTIF);
    }

    /// The call fails with `errno`, or if that is 0, succeeds and does nothing.
    pub fn answer(&mut self, call: c_long, when: When, errno: i32) {
        self.add(call, when, libc::SECCOMP_RET_ERRNO | errno as u32);
    }

    fn add(&mut self, call: c_long, when: When, action: u32) {
        let argument =
            |index: usize| load(offset_of!(seccomp_data, args) + index * size_of::<u64>());
        let mut rest = match when {
            When::Always => Vec::new(),
            When::HasAny(index, bits) => {
                vec![argument(index), step(BPF_JMP | BPF_JSET, bits as u32, 1)]
            }
            When::Is(index, value) => {
                vec![argument(index), step(BPF_JMP | BPF_JEQ, value as u32, 1)]
            }
            When::Masked(index, mask, value) => vec![
                argument(index),
                step(BPF_ALU | BPF_AND, mask as u32, 0),
                step(BPF_JMP | BPF_JEQ, value as u32, 1),
            ],
        };
        rest.push(step(BPF_RET, action, 0));
        self.steps.extend([
            load(offset_of!(seccomp_data, nr)),
            step(BPF_JMP | BPF_JEQ, call as u32, rest.len()),
        ]);
        self.steps.extend(rest);
    }

    /// Binds this thread and all that it starts. There is a listener if any call is held.
    pub fn install(&self) -> io::Result<Option<Listener>> {
        let Some(architecture) = ARCHITECTURE else {
            return if self.holds_calls {
                Err(io::ErrorKind::Unsupported.into())
            } else {
                Ok(None)
            };
        };
        // The 32-bit interfaces number their calls differently, and would pass every rule.
        let other_interfaces = [
            load(offset_of!(seccomp_data, arch)),
            step(BPF_JMP | BPF_JEQ, architecture, 2),
            load(offset_of!(seccomp_data, nr)),
            step(BPF_JMP | BPF_JGE, 0x4000_0000, 1),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        ];
        let mut steps =
            [&other_interfaces[..], &self.steps, &[step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0)]]
                .concat();
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            // Older kernels would otherwise slow all code down to guard against speculation.
            let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: the kernel copies the program, which outlives the call.
            match unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            } {
                number @ 0.. => Ok(number as i32),
                _ => Err(io::Error::last_os_error()),
            }
        };
        if !self.holds_calls {
            return install(0).map(|_| None);
        }
        // From Linux 5.19, a signal can be kept from restarting a call that has been made.
        let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let number = install(listening | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
            .or_else(|_| install(listening))?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Some(Listener(unsafe { OwnedFd::from_raw_fd(number) })))
    }
}
