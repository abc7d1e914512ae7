//! The exact bytes of a request.
//!
//! genai does not show the body that it makes, so the request is sent as ever, to a socket of our own.

use std::io;
use std::sync::Arc;

use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixListener;

use super::{Request, client};

/// The body that a provider is sent for `request`. Nothing leaves this process.
pub(crate) async fn exact_body(request: Request<'_>) -> io::Result<String> {
    // A socket's path must be short, and `TMPDIR` need not be.
    let folder = tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir())?;
    let socket = folder.path().join("s");
    let listener = UnixListener::bind(&socket)?;
    let http = client::http("http").no_proxy().unix_socket(socket).build();
    let genai = genai::Client::builder().with_reqwest(http.map_err(io::Error::other)?).build();
    let genai = genai.map_err(io::Error::other)?;
    let (url, overlay) = ("http://localhost/", &mut Default::default());
    let opened = client::open(&genai, url, Vec::new(), request, overlay, Arc::default());
    let stream = opened.await.map_err(io::Error::other)?;
    tokio::select! {
        sent = receive(&listener) => sent,
        () = stream.for_each(|_| async {}) => Err(io::Error::other("it was not sent")),
    }
}

async fn receive(listener: &UnixListener) -> io::Result<String> {
    let mut lines = BufReader::new(listener.accept().await?.0).lines();
    let mut length = 0;
    while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
        if let Some(value) = line.strip_prefix("content-length: ") {
            length = value.parse().map_err(io::Error::other)?;
        }
    }
    let mut body = vec![0; length];
    lines.into_inner().read_exact(&mut body).await?;
    String::from_utf8(body).map_err(io::Error::other)
}
