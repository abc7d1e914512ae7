//! How a task reaches its run's coordinator. Every agent does so through a [`ParentLink`].
//!
//! From another process, a call is one JSON line each way over a socket. The caller never says who
//! it is: the server takes its process id from the socket.

mod client;
pub(crate) mod server;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use deepcode_run::mail::{LONGEST, MailId, Mode, Receipt};
use deepcode_run::request::Refusal;
use deepcode_worker::Stop;
use serde::{Deserialize, Serialize};

pub(crate) use self::client::ring;
use crate::{Error, Result};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub(crate) enum Call {
    Send {
        to: String,
        mode: Mode,
        text: String,
    },
    /// What has the parent written to the caller since it sent this?
    Answered {
        question: MailId,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Sent(Receipt),
    Answered(Option<Arc<str>>),
    Refused(Refusal),
}

/// The channel from one task to the parent of its run, and to its siblings.
#[derive(Clone)]
pub struct ParentLink(pub(crate) Arc<dyn Fn(Call) -> Result<Answer> + Send + Sync>);

impl ParentLink {
    /// Sends `text` to `parent`, or to the sibling task of that name.
    pub fn send(&self, to: &str, mode: Mode, text: &str) -> Result<Receipt> {
        if text.len() > LONGEST {
            return Err(Refusal::TooLong { bytes: text.len() }.into());
        }
        match self.0(Call::Send { to: to.into(), mode, text: text.into() })? {
            Answer::Sent(receipt) => Ok(receipt),
            Answer::Refused(refusal) => Err(refusal.into()),
            Answer::Answered(_) => Err(Error::Stopped),
        }
    }

    /// Sends `text` to the parent, and returns the first thing that it writes back within `timeout`.
    /// The reply also reaches the agent as mail, now or later.
    pub fn ask(&self, text: &str, timeout: Duration, stop: &Stop) -> Result<Option<Arc<str>>> {
        let (question, asked) = (self.send("parent", Mode::Steer, text)?.id, Instant::now());
        while asked.elapsed() < timeout && !stop.is_requested() {
            thread::sleep(Duration::from_millis(50));
            if let Answer::Answered(Some(reply)) = self.0(Call::Answered { question })? {
                return Ok(Some(reply));
            }
        }
        Ok(None)
    }
}

const SOCKET: &str = "socket";

pub(crate) fn socket(run_dir: &Path) -> std::path::PathBuf {
    run_dir.join(SOCKET)
}

/// On macOS. Linux allows four bytes more.
const LONGEST_PATH: usize = 103;

/// A repository's path may be too long for a socket's. A short link then leads to its folder for
/// the moment of the call.
fn with_socket_path<T>(
    run_dir: &Path,
    using: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let fits = |folder: &Path| socket(folder).as_os_str().len() <= LONGEST_PATH;
    if fits(run_dir) {
        return using(&socket(run_dir));
    }
    let link_in = |folder: &Path| {
        tempfile::Builder::new().make_in(folder, |link| match fits(link) {
            true => symlink(run_dir, link),
            false => Err(io::ErrorKind::InvalidFilename.into()),
        })
    };
    // A task has either a short `TMPDIR` or a `/tmp` of its own.
    let link = link_in(&std::env::temp_dir()).or_else(|_| link_in("/tmp".as_ref()))?;
    using(&socket(link.path()))
}
