//! The end of the socket that is outside the sandbox.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use deepcode_run::mail::LONGEST;
use deepcode_run::request::Refusal;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::{Answer, ParentLink, SOCKET, with_socket_path};

type LinkOfProcess = Arc<dyn Fn(i32) -> Option<ParentLink> + Send + Sync>;

/// Takes calls in the current runtime. `connected` is given the id of each process that connects,
/// and gives the link of the task that it belongs to.
pub(crate) fn listen(run_dir: &Path, connected: LinkOfProcess) -> io::Result<()> {
    let listener = with_socket_path(run_dir, |path| UnixListener::bind(path))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let serving = serve(stream, connected.clone());
                    tokio::spawn(tokio::time::timeout(Duration::from_secs(60), serving));
                }
                // Out of descriptors, which passes.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

pub(crate) fn remove_socket(run_dir: &Path) {
    fs::remove_file(run_dir.join(SOCKET)).ok();
}

async fn serve(mut stream: UnixStream, connected: LinkOfProcess) -> Option<()> {
    // A process that has hung up may have no id, and still has to be heard of.
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or_default();
    let link = deepcode_worker::spawn_blocking(move || connected(pid)).await.ok()?;
    let mut line = String::new();
    // JSON spells a control character with six bytes.
    BufReader::new((&mut stream).take(7 * LONGEST as u64)).read_line(&mut line).await.ok()?;
    let call = serde_json::from_str(&line).ok()?;
    let answer = move || link.map_or(Ok(Answer::Refused(Refusal::Stranger)), |link| link.0(call));
    let answer = deepcode_worker::spawn_blocking(answer).await.ok()?.ok()?;
    stream.write_all((serde_json::to_string(&answer).ok()? + "\n").as_bytes()).await.ok()
}
