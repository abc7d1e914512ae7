//! Following a program and its descendants with `ptrace`, to find what their calls ask for.
//!
//! The seccomp broker cannot do this. It does not learn a call's result, and a signal makes a call
//! that waits for it fail with `EINTR`.

use std::collections::HashMap;
use std::io::{self, Read};

use libc::{c_long, pid_t};

use super::calls::Call;
use super::needs::Action;

const SEIZE: c_long = 0x4206;
const LISTEN: c_long = 0x4208;
const GET_SYSCALL_INFO: c_long = 0x420e;
const EVENT_STOP: i32 = 128;
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;
const AT_CALL: i32 = libc::SIGTRAP | 0x80;

/// A child of this process.
pub struct Traced(pid_t);

impl Traced {
    /// Forks, so this process must have one thread. The child exits with what `exec` returns.
    /// Where the system forbids `ptrace`, nothing is run, and the error is `Unsupported`.
    pub fn start(exec: impl FnOnce() -> i32) -> io::Result<Self> {
        let (mut gate, opener) = io::pipe()?;
        // SAFETY: there is one thread, so the child may do all that the parent could.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                drop(opener);
                let _ = gate.read_to_end(&mut Vec::new());
                std::process::exit(exec())
            }
            child if order(SEIZE, child, OPTIONS) => Ok(Self(child)),
            child => {
                // SAFETY: it takes numbers, and the child is ours until we wait for it.
                unsafe { libc::kill(child, libc::SIGKILL) };
                Err(io::ErrorKind::Unsupported.into())
            }
        }
    }

    /// Waits for its exit code, as a shell would give it. `counted` gets the number of each call.
    pub fn follow(self, counted: impl Fn(usize), mut found: impl FnMut(Action)) -> io::Result<i32> {
        let (mut begun, mut calls) = (HashMap::new(), 0);
        loop {
            let mut status = 0;
            // SAFETY: it writes one number.
            let pid = unsafe { libc::waitpid(-1, &mut status, libc::__WALL) };
            if pid < 0 {
                return Err(io::Error::last_os_error());
            } else if !libc::WIFSTOPPED(status) {
                match pid == self.0 {
                    true if libc::WIFEXITED(status) => return Ok(libc::WEXITSTATUS(status)),
                    true => return Ok(128 + libc::WTERMSIG(status)),
                    false => continue,
                }
            }
            let (signal, event) = (libc::WSTOPSIG(status), status >> 16);
            match (signal == AT_CALL).then(|| stage(pid)).flatten() {
                Some(Stage::Entry(call)) => {
                    calls += 1;
                    counted(calls);
                    call.at_entry().into_iter().for_each(&mut found);
                    begun.insert(pid, call);
                }
                Some(Stage::Exit(result)) => {
                    let action = begun.remove(&pid).and_then(|call| call.at_exit(result));
                    action.into_iter().for_each(&mut found);
                }
                None => {}
            }
            let passed_on = if signal == AT_CALL || event != 0 { 0 } else { signal };
            if event == EVENT_STOP && signal != libc::SIGTRAP {
                // It was suspended, and must stay so.
                order(LISTEN, pid, 0);
            } else {
                order(libc::PTRACE_SYSCALL as c_long, pid, passed_on);
            }
        }
    }
}

/// Whether it worked. It also fails if the thread has been killed, which the next wait reports.
fn order(request: c_long, pid: pid_t, data: i32) -> bool {
    // SAFETY: these requests take numbers, and use none of our memory.
    unsafe { libc::syscall(libc::SYS_ptrace, request, pid, 0usize, c_long::from(data)) == 0 }
}

enum Stage {
    Entry(Call),
    Exit(i64),
}

fn stage(pid: pid_t) -> Option<Stage> {
    // The kernel's `ptrace_syscall_info`, which not every C library declares.
    let mut info = [0u64; 10];
    // SAFETY: it writes no more than the size that it is given.
    unsafe {
        libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, pid, size_of_val(&info), &raw mut info)
    };
    let [head, _, _, number, arguments @ ..] = info;
    match head.to_ne_bytes()[0] {
        1 => Some(Stage::Entry(Call { pid, number: number as c_long, arguments })),
        2 => Some(Stage::Exit(number as i64)),
        _ => None,
    }
}
