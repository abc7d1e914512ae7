//! Servers that an agent runs in the background, which its other commands may reach.
//!
//! Each program has a loopback of its own, or reaches only its own servers. So the gateway asks the
//! server's supervisor, which connects only to what its program listens on, and hands the connection back.

use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::supervisor::wire;

/// The socket to one supervisor. It takes one question at a time.
pub(crate) type Link = Mutex<UnixStream>;

/// Clones know the same servers.
#[derive(Clone, Default)]
pub struct SharedPorts(Arc<Mutex<Vec<Weak<Link>>>>);

impl SharedPorts {
    /// For as long as the result is kept.
    pub(crate) fn add(&self, supervisor: UnixStream) -> Arc<Link> {
        let (link, mut all) = (Arc::new(Mutex::new(supervisor)), self.0.lock());
        all.retain(|link| link.strong_count() > 0);
        all.push(Arc::downgrade(&link));
        link
    }

    pub(super) async fn connect(&self, port: u16) -> Option<tokio::net::TcpStream> {
        let links: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        let ask = move |link: &Arc<Link>| -> io::Result<_> {
            let mut socket = link.lock();
            socket.write_all(&port.to_be_bytes())?;
            let stream = TcpStream::from(
                wire::receive_files(&*socket)?.pop().ok_or(io::ErrorKind::NotFound)?,
            );
            stream.set_nodelay(true).and(stream.set_nonblocking(true)).map(|()| stream)
        };
        let links = Some(links).filter(|links| !links.is_empty())?;
        let found = crate::spawn_blocking(move || links.iter().find_map(|link| ask(link).ok()));
        tokio::net::TcpStream::from_std(found.await.ok()??).ok()
    }
}
