//! Where the watcher of a CLI's guard asks whether the sandbox withheld any of its needs, which only
//! the parent can see. The guard waits for the answer, so the call that it let through is never made.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

use super::OutputScanner;

/// Names the socket's folder to the watcher.
pub const GUARD_FOLDER: &str = "DEEPCODE_GUARD_FOLDER";
const NAME: &str = "socket";
const LONGEST_QUESTION: u64 = 4 << 20;
/// The only answer that lets a guard pass, so that no answer at all does not.
const PASS: &str = "pass";
/// Ends the progress of a guard that has been judged.
const FINISHED: &[u8] = b"\0finished";

/// Which needs the watcher asks about. It is sent as the first byte.
#[derive(Clone, Copy)]
pub enum Question {
    /// A withheld one fails the task.
    Own,
    /// The judged call names them, so a hidden one blocks only that call.
    Operands,
    /// Each as it is found. They are judged only if the guard times out.
    Progress,
}

pub struct GuardSocket {
    pub(super) path: PathBuf,
    listener: UnixListener,
    /// The encoded needs of each guard that has not finished, by its connection's number.
    unfinished: Mutex<BTreeMap<u64, Vec<u8>>>,
}

/// The folder's own path may be too long for a socket's.
fn by_short_path<T>(folder: &Path, using: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    using(format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()))
}

impl GuardSocket {
    pub(crate) fn bind(folder: &Path) -> io::Result<Self> {
        let listener = by_short_path(folder, UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        Ok(Self { path: folder.join(NAME), listener, unfinished: Mutex::default() })
    }

    /// What the guards have needed so far that are still running, or were killed.
    pub(crate) fn unfinished_needs(&self) -> String {
        self.unfinished.lock().values().map(|it| String::from_utf8_lossy(it)).collect()
    }

    async fn record(&self, number: u64, stream: tokio::net::UnixStream) -> io::Result<()> {
        let (mut stream, mut buffer) = (stream.take(LONGEST_QUESTION), vec![0; 16 << 10]);
        while let count @ 1.. = stream.read(&mut buffer).await? {
            let mut unfinished = self.unfinished.lock();
            let needs = unfinished.entry(number).or_default();
            needs.extend(&buffer[..count]);
            if needs.ends_with(FINISHED) {
                unfinished.remove(&number);
            }
        }
        Ok(())
    }

    /// `broken` gets each reason to fail the task, before the watcher gets its answer.
    pub(crate) async fn serve(
        self: Arc<Self>,
        scanner: OutputScanner,
        broken: UnboundedSender<String>,
    ) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        let (scanner, mut answers) = (Arc::new(scanner), JoinSet::new());
        let mut number = 0;
        loop {
            let ((mut stream, _), scanner) = (listener.accept().await?, Arc::clone(&scanner));
            while answers.try_join_next().is_some() {}
            let (socket, broken) = (Arc::clone(&self), broken.clone());
            number += 1;
            answers.spawn(async move {
                let question = stream.read_u8().await?;
                if question == Question::Progress as u8 {
                    return socket.record(number, stream).await;
                }
                let (fails_task, mut needs) = (question == Question::Own as u8, String::new());
                (&mut stream).take(LONGEST_QUESTION).read_to_string(&mut needs).await?;
                let judge = move || scanner.broke_guard(&needs, Some(0));
                let reason = crate::spawn_blocking(judge).await?;
                if let Some(reason) = reason.clone().filter(|_| fails_task) {
                    // Nobody listens once the turn is over.
                    let _ = broken.send(reason);
                }
                stream.write_all(reason.as_deref().unwrap_or(PASS).as_bytes()).await
            });
        }
    }
}

/// The watcher's end of [`Question::Progress`]. If the parent is gone, the last question fails too.
pub struct Progress(UnixStream);

impl Progress {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mut stream = by_short_path(folder, UnixStream::connect)?;
        stream.write_all(&[Question::Progress as u8])?;
        Ok(Self(stream))
    }

    pub fn add(&mut self, need: &str) {
        let _ = self.0.write_all(need.as_bytes());
    }

    pub fn finish(mut self) {
        let _ = self.0.write_all(FINISHED);
    }
}

/// Why the guard must not pass, if the sandbox withheld one of its encoded `needs`.
pub fn ask_parent(folder: &Path, question: Question, needs: &str) -> io::Result<Option<String>> {
    if needs.is_empty() {
        return Ok(None);
    }
    let (mut stream, mut answer) = (by_short_path(folder, UnixStream::connect)?, String::new());
    stream.write_all(&[&[question as u8], needs.as_bytes()].concat())?;
    stream.shutdown(Shutdown::Write)?;
    match stream.read_to_string(&mut answer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(Some(answer).filter(|it| it != PASS)),
    }
}
