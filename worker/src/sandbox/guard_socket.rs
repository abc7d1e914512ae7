//! Where the watcher of a CLI's guard asks whether its misses were files of the user's, which only the
//! parent can see. The guard waits for the answer, so the call that it let through is never made.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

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

/// Which misses the watcher asks about. It is sent as the first byte.
#[derive(Clone, Copy)]
pub enum Question {
    /// A hidden one fails the task.
    OwnFiles,
    /// The judged call names them, so a hidden one blocks only that call.
    Operands,
}

pub struct GuardSocket {
    pub(super) path: PathBuf,
    listener: UnixListener,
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
        Ok(Self { path: folder.join(NAME), listener })
    }

    /// `broken` gets each reason to fail the task, before the watcher gets its answer.
    pub(crate) async fn serve(
        self: Arc<Self>,
        scanner: OutputScanner,
        broken: UnboundedSender<String>,
    ) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        let (scanner, mut answers) = (Arc::new(scanner), JoinSet::new());
        loop {
            let ((mut stream, _), scanner) = (listener.accept().await?, Arc::clone(&scanner));
            while answers.try_join_next().is_some() {}
            let broken = broken.clone();
            answers.spawn(async move {
                let fails_task = stream.read_u8().await? == Question::OwnFiles as u8;
                let mut misses = String::new();
                (&mut stream).take(LONGEST_QUESTION).read_to_string(&mut misses).await?;
                let judge = move || scanner.broke_guard(&misses, Some(0));
                let reason = tokio::task::spawn_blocking(judge).await?;
                if let Some(reason) = reason.clone().filter(|_| fails_task) {
                    // Nobody listens once the turn is over.
                    let _ = broken.send(reason);
                }
                stream.write_all(reason.as_deref().unwrap_or(PASS).as_bytes()).await
            });
        }
    }
}

/// Why the guard must not pass, if one of its encoded `misses` was a file of the user's.
pub fn ask_parent(folder: &Path, question: Question, misses: &str) -> io::Result<Option<String>> {
    if misses.is_empty() {
        return Ok(None);
    }
    let (mut stream, mut answer) = (by_short_path(folder, UnixStream::connect)?, String::new());
    stream.write_all(&[&[question as u8], misses.as_bytes()].concat())?;
    stream.shutdown(Shutdown::Write)?;
    match stream.read_to_string(&mut answer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(Some(answer).filter(|it| it != PASS)),
    }
}
