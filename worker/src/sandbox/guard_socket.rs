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
use tokio::task::JoinSet;

use super::OutputScanner;

/// Names the socket's folder to the watcher.
pub const GUARD_FOLDER: &str = "DEEPCODE_GUARD_FOLDER";
const NAME: &str = "socket";
const LONGEST_QUESTION: u64 = 4 << 20;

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

    pub(crate) async fn serve(self: Arc<Self>, scanner: OutputScanner) -> io::Result<()> {
        let listener = tokio::net::UnixListener::from_std(self.listener.try_clone()?)?;
        let (scanner, mut answers) = (Arc::new(scanner), JoinSet::new());
        loop {
            let ((mut stream, _), scanner) = (listener.accept().await?, Arc::clone(&scanner));
            while answers.try_join_next().is_some() {}
            answers.spawn(async move {
                let mut misses = String::new();
                (&mut stream).take(LONGEST_QUESTION).read_to_string(&mut misses).await?;
                let judge = move || scanner.broke_guard(&misses, Some(0));
                let reason = tokio::task::spawn_blocking(judge).await?;
                stream.write_all(reason.unwrap_or_default().as_bytes()).await
            });
        }
    }
}

/// Why the guard must not pass, if one of its encoded `misses` was a file of the user's.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub fn ask_parent(folder: &Path, misses: &str) -> io::Result<Option<String>> {
    let (mut stream, mut reason) = (by_short_path(folder, UnixStream::connect)?, String::new());
    stream.write_all(misses.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_string(&mut reason)?;
    Ok(Some(reason).filter(|it| !it.is_empty()))
}
