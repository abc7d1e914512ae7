//! Starting a process that outlives this one.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, thread};

/// Starts `command` in a session of its own, so that no signal from the terminal reaches it.
pub fn start_detached(command: &mut Command) -> io::Result<()> {
    // SAFETY: `setsid` is one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let mut child = command.spawn()?;
    // A caller that lives long, such as the MCP server, must not collect zombies.
    thread::spawn(move || child.wait());
    Ok(())
}
