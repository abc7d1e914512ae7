//! How a process inside a task reaches its run's parent: one JSON line each way, over a socket.
//!
//! The caller never says who it is. The parent takes its process id from the socket, and finds the
//! task from the supervisor that it started above that process.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use deepcode_merge::Repo;
use serde::{Deserialize, Serialize};

use crate::mail::{MailId, Mode, Receipt};
use crate::{Error, Refusal, Result, Stop};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub(crate) enum Call {
    Send {
        to: String,
        mode: Mode,
        text: String,
    },
    /// Has the parent written to the caller since it sent this?
    Answered {
        question: MailId,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Sent(Receipt),
    Answered(bool),
    Refused(Refusal),
}

/// The line from inside a task to the parent of its run.
pub struct Uplink {
    run_dir: PathBuf,
}

impl Uplink {
    /// The line of the task that this process belongs to, if it belongs to one.
    pub fn of_this_task() -> Option<Self> {
        Self::from_scope(deepcode_worker::enclosing_scopes().first()?)
    }

    /// Like [`Self::of_this_task`], unless `dir` is in some other repository, as when a task's test
    /// suite runs deepcode on a scratch one.
    pub fn from(dir: &Path) -> Option<Self> {
        let scope = deepcode_worker::enclosing_scopes().into_iter().next()?;
        let is_other = Repo::discover(dir)
            .is_ok_and(|repo| !repo.is_slot() && !scope.starts_with(repo.state_dir()));
        Self::from_scope(&scope).filter(|_| !is_other)
    }

    fn from_scope(scope: &Path) -> Option<Self> {
        Some(Self { run_dir: scope.parent()?.into() })
    }

    /// Sends `text` to `parent`, or to the sibling task of that name.
    pub fn send(&self, to: &str, mode: Mode, text: &str) -> Result<Receipt> {
        if text.len() > crate::mail::LONGEST {
            return Err(Refusal::TooLong { bytes: text.len() }.into());
        }
        match self.call(&Call::Send { to: to.into(), mode, text: text.into() })? {
            Answer::Sent(receipt) => Ok(receipt),
            Answer::Refused(refusal) => Err(refusal.into()),
            Answer::Answered(_) => Err(self.broken(io::ErrorKind::InvalidData.into())),
        }
    }

    /// Sends `text` to the parent, and waits up to `timeout` for it to write back. Returns whether
    /// it has. The reply itself reaches the agent as mail, now or later.
    pub fn ask(&self, text: &str, timeout: Duration, stop: &Stop) -> Result<bool> {
        let (question, asked) = (self.send("parent", Mode::Steer, text)?.id, Instant::now());
        while asked.elapsed() < timeout && !stop.is_requested() {
            thread::sleep(Duration::from_millis(100));
            if matches!(self.call(&Call::Answered { question })?, Answer::Answered(true)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn call(&self, call: &Call) -> Result<Answer> {
        let exchange = || -> io::Result<Answer> {
            let mut stream = with_socket_path(&self.run_dir, |path| UnixStream::connect(path))?;
            stream.write_all((serde_json::to_string(call)? + "\n").as_bytes())?;
            let mut line = String::new();
            BufReader::new(stream).read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        exchange().map_err(|cause| self.broken(cause))
    }

    fn broken(&self, cause: io::Error) -> Error {
        Error::io("reach the run's parent through", self.run_dir.join(SOCKET))(cause)
    }
}

/// Tells a run's parent that a request is waiting. Without this it finds out a moment later.
pub(crate) fn ring(run_dir: &Path) {
    with_socket_path(run_dir, |path| UnixStream::connect(path)).ok();
}

pub(crate) const SOCKET: &str = "socket";

/// A socket's path may have about 100 bytes, and a repository's may have more. Linux can name a
/// folder by a descriptor instead.
pub(crate) fn with_socket_path<T>(
    run_dir: &Path,
    using: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    if !cfg!(target_os = "linux") {
        return using(&run_dir.join(SOCKET));
    }
    let dir = File::open(run_dir)?;
    using(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd())))
}
