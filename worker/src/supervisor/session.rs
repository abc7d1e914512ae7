//! Giving a supervisor a session of its own, out of reach of the terminal's signals.
//!
//! The supervisor leaves the parent's session by itself. Doing that between `fork` and `exec` would
//! take a real `fork`, which copies the parent's page tables. So it starts with these signals blocked.

use std::io;
use std::ptr::null_mut;

const FROM_THE_TERMINAL: [libc::c_int; 4] =
    [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTSTP];

/// Changes this thread's mask, and returns the one that it had.
fn mask(how: libc::c_int) -> libc::sigset_t {
    // SAFETY: a set holds only numbers, and both outlive the calls.
    unsafe {
        let (mut set, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigemptyset(&mut set);
        for signal in FROM_THE_TERMINAL {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, &mut old);
        old
    }
}

/// For the parent: what `spawn` starts has the terminal's signals blocked.
pub fn shielded<T>(spawn: impl FnOnce() -> T) -> T {
    let old = mask(libc::SIG_BLOCK);
    let spawned = spawn();
    // SAFETY: the set outlives the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &old, null_mut()) };
    spawned
}

/// For the supervisor, first of all.
pub fn leave_parents() -> io::Result<()> {
    rustix::process::setsid()?;
    for signal in FROM_THE_TERMINAL {
        // SAFETY: it puts back the disposition that was inherited, which is no code. Ignoring a
        // signal discards one that is waiting.
        unsafe { libc::signal(signal, libc::signal(signal, libc::SIG_IGN)) };
    }
    mask(libc::SIG_UNBLOCK);
    Ok(())
}
