//! Asking the user a yes-or-no question at the terminal, while other things go on.

use std::io::stdin;
use std::time::{Duration, Instant};

use crate::output::{can_ask, tell};

/// Whether someone can answer. A job in the background would be stopped if it read the terminal.
pub fn is_anyone_there() -> bool {
    // SAFETY: neither call takes a pointer.
    can_ask() && unsafe { libc::tcgetpgrp(libc::STDIN_FILENO) == libc::getpgrp() }
}

/// `None` if there is no answer within `patience`, or once `is_moot` holds.
pub fn ask(question: &str, patience: Duration, is_moot: impl Fn() -> bool) -> Option<bool> {
    // What was typed before the question is no answer to it.
    // SAFETY: the call takes no pointer.
    unsafe { libc::tcflush(libc::STDIN_FILENO, libc::TCIFLUSH) };
    tell(format!("{question} [y/N]"));
    let asked = Instant::now();
    while asked.elapsed() < patience && !is_moot() && is_anyone_there() {
        let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
        // SAFETY: it is given one entry, which outlives the call.
        if unsafe { libc::poll(&mut input, 1, 100) } > 0 {
            let mut typed = String::new();
            stdin().read_line(&mut typed).ok()?;
            return Some(matches!(typed.trim().to_lowercase().as_str(), "y" | "yes"));
        }
    }
    None
}
