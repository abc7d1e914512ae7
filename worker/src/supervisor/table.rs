//! The system's table of processes: `/proc` on Linux, `ps` elsewhere.

use rustix::process::Pid;

#[cfg(target_os = "linux")]
pub use self::procfs::{command_line, list, operand, parent, signal};
#[cfg(not(target_os = "linux"))]
pub use self::ps::{command_line, list, operand, parent, signal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    /// Tells apart processes that had the same pid; 0 where unknown.
    pub started: u64,
    pub zombie: bool,
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.trim().parse().ok().filter(|number| *number > 0)?)
}

#[cfg(target_os = "linux")]
mod procfs {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;
    use std::{fs, io};

    use rustix::io::Errno;
    use rustix::process::{Pid, PidfdFlags, Signal};

    use super::{Entry, parse_pid};

    pub fn list() -> io::Result<Vec<Entry>> {
        let names = fs::read_dir("/proc")?.flatten();
        Ok(names.filter_map(|name| read(parse_pid(name.file_name().to_str()?)?)).collect())
    }

    pub fn parent(pid: Pid) -> Option<Pid> {
        read(pid)?.parent
    }

    pub fn command_line(pid: Pid) -> Option<String> {
        let line = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).ok()?;
        Some(String::from_utf8_lossy(&line).replace('\0', " "))
    }

    /// The second argument of a process whose first is `argument`.
    pub fn operand(pid: Pid, argument: &str) -> Option<PathBuf> {
        let line = fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).ok()?;
        let mut words = line.split(|byte| *byte == 0).skip(1).map(OsStr::from_bytes);
        words.next().filter(|first| *first == argument).and(words.next()).map(PathBuf::from)
    }

    /// Signals the process that was listed, and never a later one with its pid.
    pub fn signal(entry: &Entry, signal: Signal) -> Result<(), Errno> {
        let handle = rustix::process::pidfd_open(entry.pid, PidfdFlags::empty());
        if read(entry.pid).is_none_or(|now| now.started != entry.started) {
            return Err(Errno::SRCH);
        }
        match handle {
            Ok(handle) => rustix::process::pidfd_send_signal(handle, signal),
            Err(Errno::SRCH) => Err(Errno::SRCH),
            // Old kernels and some containers have no pidfds.
            Err(_) => rustix::process::kill_process(entry.pid, signal),
        }
    }

    fn read(pid: Pid) -> Option<Entry> {
        parse(pid, &fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?)
    }

    fn parse(pid: Pid, stat: &[u8]) -> Option<Entry> {
        // The name comes first, in brackets, and may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut fields = after_name.split_ascii_whitespace();
        Some(Entry {
            pid,
            zombie: fields.next()? == "Z",
            parent: parse_pid(fields.next()?),
            group: parse_pid(fields.next()?),
            session: parse_pid(fields.next()?),
            started: fields.nth(15)?.parse().ok()?,
        })
    }

    #[test]
    fn a_name_cannot_forge_the_fields() {
        let stat = b"7 (\xff) Z 1 1 1) S 4 5 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 0 0\n";
        let entry = parse(Pid::from_raw(7).unwrap(), stat).unwrap();
        assert_eq!((entry.parent, entry.started, entry.zombie), (Pid::from_raw(4), 999, false));
    }
}

// Compiled on Linux too, so that it cannot rot unseen.
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod ps {
    use std::io;
    use std::path::PathBuf;
    use std::process::{Command, Stdio};

    use rustix::io::Errno;
    use rustix::process::{Pid, Signal};

    use super::{Entry, parse_pid};

    pub fn list() -> io::Result<Vec<Entry>> {
        let (lister, text) =
            ps(&["-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat="])?;
        let others = text.lines().filter_map(parse).filter(|entry| entry.pid != lister);
        Ok(others.map(|entry| Entry { session: session(entry.pid), ..entry }).collect())
    }

    pub fn parent(pid: Pid) -> Option<Pid> {
        parse_pid(&field(pid, "ppid=")?)
    }

    pub fn command_line(pid: Pid) -> Option<String> {
        field(pid, "args=")
    }

    pub fn operand(pid: Pid, argument: &str) -> Option<PathBuf> {
        let line = command_line(pid)?;
        Some(line.trim_end_matches('\n').split_once(&format!(" {argument} "))?.1.into())
    }

    pub fn signal(entry: &Entry, signal: Signal) -> Result<(), Errno> {
        if session(entry.pid) != entry.session {
            return Err(Errno::SRCH);
        }
        rustix::process::kill_process(entry.pid, signal)
    }

    fn session(pid: Pid) -> Option<Pid> {
        // SAFETY: it takes and returns a plain number. rustix's wrapper cannot return session 0.
        Pid::from_raw(unsafe { libc::getsid(pid.as_raw_pid()) }.max(0))
    }

    fn field(pid: Pid, name: &str) -> Option<String> {
        Some(ps(&["-ww", "-o", name, "-p", &pid.as_raw_pid().to_string()]).ok()?.1)
    }

    fn ps(arguments: &[&str]) -> io::Result<(Pid, String)> {
        let mut command = Command::new("/bin/ps");
        let child = command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let pid = Pid::from_child(&child);
        Ok((pid, String::from_utf8_lossy(&child.wait_with_output()?.stdout).into_owned()))
    }

    fn parse(line: &str) -> Option<Entry> {
        let mut fields = line.split_ascii_whitespace();
        Some(Entry {
            pid: parse_pid(fields.next()?)?,
            parent: parse_pid(fields.next()?),
            group: parse_pid(fields.next()?),
            zombie: fields.next()?.starts_with('Z'),
            session: None,
            started: 0,
        })
    }

    #[test]
    fn a_line_of_ps_is_read() {
        let entry = parse("  412     1   400 Z+").unwrap();
        assert_eq!((entry.parent, entry.group), (Pid::from_raw(1), Pid::from_raw(400)));
        assert!(entry.zombie);
    }
}
