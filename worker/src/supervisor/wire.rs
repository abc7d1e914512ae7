//! What a parent and its supervisor say over their socket.
//!
//! The parent sends open files, a [`Launch`], and then [`Order`]s; the supervisor answers with
//! [`Report`]s, one a line. The files are the program's stdin, a socket over which the gateway's
//! sockets come back, and the leases.
//!
//! Nothing travels in the supervisor's arguments or environment, which
//! other programs can see.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::FdFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::sandbox::Policy;
use crate::{Ended, Used};

/// Raise this with any change here: where a running binary cannot start its own image, an upgrade
/// pairs an old parent with a new supervisor.
const VERSION: u8 = 8;
const MOST_FILES: usize = 64;

/// A program, ready to start.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    #[serde(with = "crate::paths::raw")]
    pub dir: PathBuf,
    /// `dir`, or a folder beneath it.
    #[serde(with = "crate::paths::raw")]
    pub cwd: PathBuf,
    pub argv: Vec<OsString>,
    pub env: Environment,
    pub policy: Option<Policy>,
    /// The ports of this machine's loopback that it may reach.
    pub open_ports: Vec<u16>,
    pub opening: Opening,
    pub uses_java: bool,
    /// The parent will send ports over the gateway's socket, and wants a connection to each.
    pub shares_ports: bool,
}

/// What the user has opened besides single ports, for a sandbox that has no broker to ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    Nothing,
    Loopback,
    Everything,
}

/// Closing the socket counts as `Terminate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    Terminate = 1,
    Kill = 2,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Started,
    NotFound,
    CannotExecute(String),
    NoSandbox(String),
    Failed(String),
    /// A descendant that may not be signalled. The supervisor stays, with the leases, until it dies.
    Survivor(i32),
    SocketRefused(String),
    WriteRefused(String),
    Used(Used),
    Ended(Ended),
}

impl Report {
    pub fn not_started(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            _ => Self::CannotExecute(error.to_string()),
        }
    }
}

/// The supervisor's end of the socket, for any of its threads.
#[derive(Clone)]
pub struct Reporter(pub Arc<UnixStream>);

impl Reporter {
    pub fn send(&self, report: &Report) {
        if let Ok(line) = serde_json::to_string(report) {
            // A dead parent needs no report, and the tree must be ended all the same.
            let _ = (&*self.0).write_all((line + "\n").as_bytes());
        }
    }
}

/// A lock stays held while its file is in flight.
pub fn send_files(socket: &UnixStream, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if files.len() > MOST_FILES || !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(io::Error::other("too many open files to pass on"));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(&[VERSION])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn receive_files(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut version = [0];
    let data = &mut [IoSliceMut::new(&mut version)];
    rustix::net::recvmsg(socket, data, &mut control, RecvFlags::empty())?;
    if version != [VERSION] {
        return Err(io::Error::other("deepcode was replaced by another version; start it again"));
    }
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            files.extend(received);
        }
    }
    for file in &files {
        rustix::io::fcntl_setfd(file, FdFlags::CLOEXEC)?;
    }
    Ok(files)
}

impl Launch {
    /// Its length, and then itself.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        Ok([&bytes.len().to_ne_bytes()[..], &bytes].concat())
    }

    /// Reads one launch, and not a byte of the orders behind it.
    pub fn decode(source: &mut dyn Read) -> io::Result<Self> {
        let mut length = [0; size_of::<usize>()];
        source.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        source.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    #[test]
    fn a_launch_survives_the_trip_and_leaves_orders_unread() {
        let odd = OsString::from_vec(b"/a \xff\n".to_vec());
        let policy = Policy { private: vec![odd.clone().into()], ..Policy::of(&[]) };
        let launch = Launch {
            cwd: "/a/b".into(),
            dir: odd.clone().into(),
            argv: vec!["".into(), odd.clone()],
            env: [("A".into(), odd)].into_iter().collect(),
            policy: Some(policy),
            open_ports: vec![1],
            opening: Opening::Nothing,
            uses_java: false,
            shares_ports: false,
        };
        let bytes = [launch.encode().unwrap(), vec![Order::Kill as u8]].concat();
        let mut source = bytes.as_slice();
        assert_eq!(Launch::decode(&mut source).unwrap(), launch);
        assert_eq!(source, [Order::Kill as u8]);
    }
}
