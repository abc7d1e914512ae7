//! The parent's end of the socket through which tasks write back.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use super::Context;
use crate::mail::LONGEST;
use crate::state::TaskId;
use crate::uplink::{Answer, Call, SOCKET, with_socket_path};

/// A call, and the process that made it.
pub(super) struct Incoming {
    pub pid: i32,
    pub call: Call,
    pub answer: oneshot::Sender<Answer>,
}

impl Context {
    /// Starts taking calls, and puts `deepcode` where tasks will find it.
    pub(super) fn open_switchboard(&self) -> io::Result<Receiver<Incoming>> {
        let (dir, programs) = (self.layout.run(&self.run), self.layout.programs(&self.run));
        self.close_switchboard();
        self.repo.create_state_dir().map_err(io::Error::other)?;
        fs::create_dir_all(&programs)?;
        symlink(self.exec_envs.program(), programs.join("deepcode"))?;
        let _inside = self.runtime().enter();
        let listener = with_socket_path(&dir, |path| UnixListener::bind(path))?;
        let (calls, incoming) = crossbeam_channel::unbounded();
        let doorbell = self.journal.doorbell();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        // Whoever leaves a request in the store connects, only to say so.
                        doorbell.try_send(()).ok();
                        let serving = tokio::time::timeout(
                            Duration::from_secs(60),
                            serve(stream, calls.clone()),
                        );
                        tokio::spawn(serving);
                    }
                    // Out of descriptors, which passes.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(incoming)
    }

    pub(super) fn close_switchboard(&self) {
        fs::remove_file(self.layout.run(&self.run).join(SOCKET)).ok();
        fs::remove_dir_all(self.layout.programs(&self.run)).ok();
    }

    /// The task whose supervisor, started by this process, has `pid` beneath it.
    pub(super) fn caller(&self, pid: i32) -> Option<TaskId> {
        let scope = deepcode_worker::scope_of_descendant(pid)?;
        let number: usize =
            scope.strip_prefix(self.layout.run(&self.run)).ok()?.to_str()?.parse().ok()?;
        self.journal.read(|state| state.running().map(|task| task.id).find(|id| id.0 == number))
    }
}

async fn serve(mut stream: UnixStream, calls: Sender<Incoming>) -> Option<()> {
    let pid = stream.peer_cred().ok()?.pid()?;
    let mut line = String::new();
    // JSON spells a control character with six bytes.
    BufReader::new((&mut stream).take(7 * LONGEST as u64)).read_line(&mut line).await.ok()?;
    let (answer, answered) = oneshot::channel();
    calls.send(Incoming { pid, call: serde_json::from_str(&line).ok()?, answer }).ok()?;
    let answer = serde_json::to_string(&answered.await.ok()?).ok()? + "\n";
    stream.write_all(answer.as_bytes()).await.ok()
}
