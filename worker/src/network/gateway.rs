//! The gateway: an HTTP proxy, one for each program, and the only way out of its sandbox.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use deepcode_types::{Denial, Host, NetworkMode};
use rustix::net::SocketType;
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;

use super::proxy::{UserProxies, UserProxy};
use super::{Client, NoRoute, Reach, Refusals, Route};
use crate::ExecEnv;
use crate::environment::Environment;

const LONGEST_HEAD: u64 = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Each takes two of the parent's descriptors, which a task must not be able to use up.
const MOST_CONNECTIONS: usize = 256;

type Stream = BufReader<TcpStream>;

/// Serves the `sockets` that a supervisor has made in the program's network, until it is dropped.
///
/// The first is the proxy's. A datagram socket is the name server's. Any other stands for the same
/// port on this machine's loopback.
pub async fn serve(
    sockets: Vec<OwnedFd>,
    env: ExecEnv,
    own: Vec<Host>,
    variables: &Environment,
    supervisor: Option<u32>,
    refusals: Refusals,
) {
    let proxies = UserProxies::of(variables);
    let client = Arc::new(Client { env, own, proxies, supervisor, refusals });
    let mut servers = JoinSet::new();
    for (index, socket) in sockets.into_iter().enumerate() {
        let client = Arc::clone(&client);
        servers.spawn(async move {
            rustix::io::ioctl_fionbio(&socket, true)?;
            match rustix::net::sockopt::socket_type(&socket)? {
                SocketType::DGRAM => serve_names(UdpSocket::from_std(socket.into())?, client).await,
                _ => accept(TcpListener::from_std(socket.into())?, index == 0, client).await,
            }
        });
    }
    while let Some(Ok(Err::<(), io::Error>(error))) = servers.join_next().await {
        tracing::warn!(%error, "the gateway has lost a socket");
    }
}

async fn serve_names(socket: UdpSocket, client: Arc<Client>) -> io::Result<()> {
    let (socket, mut queries, mut buffer) = (Arc::new(socket), JoinSet::new(), [0; 1500]);
    loop {
        make_room(&mut queries).await;
        let (length, from) = socket.recv_from(&mut buffer).await?;
        let (socket, client, query) =
            (Arc::clone(&socket), Arc::clone(&client), buffer[..length].to_vec());
        queries
            .spawn(async move { socket.send_to(&client.answer(&query).await?, from).await.ok() });
    }
}

async fn accept(listener: TcpListener, is_proxy: bool, client: Arc<Client>) -> io::Result<()> {
    let (local, mut connections) = (listener.local_addr()?, JoinSet::new());
    loop {
        make_room(&mut connections).await;
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, which passes.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let client = Arc::clone(&client);
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            let stream = BufReader::new(stream);
            if is_proxy {
                return client.serve(stream).await;
            }
            let server = client.dial(&Host::at(local.ip(), local.port()), None).await;
            relay(stream, server.map_err(io::Error::other)?, async |_| true).await
        });
    }
}

async fn make_room<T: 'static>(tasks: &mut JoinSet<T>) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= MOST_CONNECTIONS {
        tasks.join_next().await;
    }
}

impl Client {
    async fn serve(&self, mut program: Stream) -> io::Result<()> {
        let head = read_head(&mut program).await?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&head).map_err(io::Error::other)?;
        let (is_tunnel, target) =
            (request.method == Some("CONNECT"), request.path.unwrap_or_default());
        let asked = match is_tunnel {
            true => target
                .parse()
                .ok()
                .filter(|host: &Host| host.port().is_some() && !host.is_wildcard()),
            false => Host::of_url(target).filter(|_| target.starts_with("http://")),
        };
        let Some(asked) = asked else { return reply(&mut program, "400 Bad Request", "").await };
        let is_address = Reach::of_listed(&asked) == Reach::Any;
        if is_address && is_tunnel && asked.port() == Some(53) {
            reply(&mut program, "200 OK", "").await?;
            return self.serve_names(program).await;
        }
        let host = match self.network().is_listed(&asked).await {
            true => asked,
            false => self.network().shared.names.behind(&asked).await,
        };
        // What connects by address has passed over any proxy, as a database's client does.
        let is_web = !is_tunnel || !is_address || host.port() == Some(443);
        let proxy = self.proxies.for_host(&host, is_tunnel).filter(|_| is_web);
        let mut server = match self.dial(&host, proxy.clone()).await {
            Ok(server) => server,
            Err(error) => {
                let status = if matches!(error, NoRoute::Denied(_)) {
                    "403 Forbidden"
                } else {
                    "502 Bad Gateway"
                };
                return reply(&mut program, status, &format!("{error}\n")).await;
            }
        };
        let http_proxy = proxy.as_ref().filter(|proxy| !proxy.is_socks());
        if !is_tunnel {
            server.write_all(&forwarded(&request, &host, http_proxy)).await?;
            return relay(program, server, async |_| true).await;
        }
        if let Some(proxy) = http_proxy {
            let request =
                format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{}\r\n", login_header(proxy));
            server.write_all(request.as_bytes()).await?;
            let answer = String::from_utf8_lossy(&read_head(&mut server).await?).into_owned();
            if answer.split(' ').nth(1).is_none_or(|status| !status.starts_with('2')) {
                let said =
                    format!("Your proxy answered: {}\n", answer.lines().next().unwrap_or_default());
                return reply(&mut program, "502 Bad Gateway", &said).await;
            }
        }
        reply(&mut program, "200 OK", "").await?;
        // One address often serves many sites, and the name in the TLS greeting chooses among them.
        let is_judged = self.network().shared.mode != NetworkMode::Open
            && Reach::of_listed(&host) != Reach::Any;
        let may_greet = async |site: Option<Host>| {
            let denial = match site.map(|it| it.with_port(host.port())) {
                Some(site) if is_judged && site != host => {
                    match self.route(&site, proxy.clone()).await {
                        Ok(_) => return true,
                        Err(NoRoute::Denied(denial)) => denial,
                        Err(_) => return false,
                    }
                }
                None if is_judged => Denial::Host(host.clone()),
                _ => return true,
            };
            self.refusals.set(&host, Some(denial));
            false
        };
        relay(program, server, may_greet).await
    }

    /// Connects to `host`, or to the user's proxy for it.
    async fn dial(&self, host: &Host, proxy: Option<UserProxy>) -> Result<Stream, NoRoute> {
        if let Some(port) = host.port().filter(|_| host.is_local())
            && let Some(server) = self.env.shared_ports.connect(port).await
        {
            return Ok(BufReader::new(server));
        }
        let proxy = match self.route(host, proxy).await? {
            Route::Direct(addresses) => return Ok(connect(addresses).await?),
            Route::Proxied(proxy) => proxy,
        };
        let mut stream =
            connect(self.network().shared.resolver.resolve(&proxy.host()?).await?).await?;
        if proxy.is_socks() {
            ask_socks(&mut stream, host).await?;
        }
        Ok(stream)
    }

    async fn serve_names(&self, mut program: Stream) -> io::Result<()> {
        loop {
            let mut query = vec![0; program.read_u16().await?.into()];
            program.read_exact(&mut query).await?;
            let answer = self.answer(&query).await.ok_or(io::ErrorKind::InvalidData)?;
            program
                .write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat())
                .await?;
        }
    }
}

async fn connect(addresses: Vec<SocketAddr>) -> io::Result<Stream> {
    // Each address gets a head start, since one that is dead would take the whole timeout.
    let (mut attempts, mut failure) = (JoinSet::new(), io::Error::from(io::ErrorKind::TimedOut));
    let mut addresses = addresses.into_iter();
    loop {
        let next = addresses.next().map(|address| attempts.spawn(TcpStream::connect(address)));
        let wait = if next.is_some() { Duration::from_millis(250) } else { CONNECT_TIMEOUT };
        match tokio::time::timeout(wait, attempts.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => {
                stream.set_nodelay(true)?;
                return Ok(BufReader::new(stream));
            }
            Ok(Some(Ok(Err(error)))) => failure = error,
            _ if next.is_none() => return Err(failure),
            _ => {}
        }
    }
}

/// Has a SOCKS5 proxy that needs no login connect to `host`.
async fn ask_socks(proxy: &mut Stream, host: &Host) -> io::Result<()> {
    let (name, port) = (host.name().as_bytes(), host.port().unwrap_or_default().to_be_bytes());
    proxy.write_all(&[5, 1, 0]).await?;
    if proxy.read_u16().await? != 0x0500 {
        return Err(io::Error::other(
            "your SOCKS proxy asks for a login; set HTTPS_PROXY to an http:// one",
        ));
    }
    proxy.write_all(&[&[5, 1, 0, 3, name.len() as u8], name, &port].concat()).await?;
    let address_length = match proxy.read_u32().await?.to_be_bytes() {
        [5, 0, _, 1] => 4,
        [5, 0, _, 4] => 16,
        [5, 0, _, 3] => proxy.read_u8().await?.into(),
        _ => return Err(io::Error::other("your SOCKS proxy could not connect")),
    };
    proxy.read_exact(&mut vec![0; address_length + port.len()]).await.map(drop)
}

async fn read_head(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let (mut head, mut limited) = (Vec::new(), stream.take(LONGEST_HEAD));
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if limited.read_until(b'\n', &mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

async fn reply(program: &mut Stream, status: &str, body: &str) -> io::Result<()> {
    let length = if status.starts_with('2') {
        String::new()
    } else {
        format!("Content-Length: {}\r\nConnection: close\r\n", body.len())
    };
    program.write_all(format!("HTTP/1.1 {status}\r\n{length}\r\n{body}").as_bytes()).await
}

fn login_header(proxy: &UserProxy) -> String {
    proxy.login.iter().map(|login| format!("Proxy-Authorization: {login}\r\n")).collect()
}

/// The head of a plain request, for the host that was judged and for no further request.
fn forwarded(request: &httparse::Request, host: &Host, proxy: Option<&UserProxy>) -> Vec<u8> {
    let rest = request.path.unwrap_or_default().trim_start_matches("http://");
    let path = rest.find('/').map_or("/", |at| &rest[at..]);
    let site = host.with_port(host.port().filter(|port| *port != 80));
    let origin = proxy.map(|_| format!("http://{site}")).unwrap_or_default();
    let (method, login) =
        (request.method.unwrap_or_default(), proxy.map(login_header).unwrap_or_default());
    let mut head =
        format!("{method} {origin}{path} HTTP/1.1\r\nHost: {site}\r\nConnection: close\r\n{login}")
            .into_bytes();
    let ours = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
    for header in request.headers.iter().filter(|it| !ours.contains(&&*it.name.to_lowercase())) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    head
}

/// Copies both ways. If the program begins with TLS, `may_greet` is asked about the site it names.
async fn relay(
    program: Stream,
    server: Stream,
    may_greet: impl AsyncFnOnce(Option<Host>) -> bool,
) -> io::Result<()> {
    let (from_program, mut to_program) = tokio::io::split(program);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let up = async {
        let mut from_program = BufReader::new(from_program);
        if from_program.fill_buf().await?.first() == Some(&0x16) {
            let (greeting, site) = read_greeting(&mut from_program).await?;
            if !may_greet(site).await {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            to_server.write_all(&greeting).await?;
        }
        tokio::io::copy_buf(&mut from_program, &mut to_server).await?;
        to_server.shutdown().await
    };
    let down = async {
        tokio::io::copy(&mut from_server, &mut to_program).await?;
        to_program.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}

/// The first TLS message, and the site that it names.
async fn read_greeting(
    program: &mut (impl AsyncReadExt + Unpin),
) -> io::Result<(Vec<u8>, Option<Host>)> {
    let (mut acceptor, mut greeting) = (Acceptor::default(), Vec::new());
    loop {
        let known = greeting.len();
        if program.read_buf(&mut greeting).await? == 0 {
            return Ok((greeting, None));
        }
        let mut new = &greeting[known..];
        while !new.is_empty() && acceptor.read_tls(&mut new)? > 0 {}
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(hello)) => {
                let site = hello.client_hello().server_name().and_then(|name| name.parse().ok());
                return Ok((greeting, site));
            }
            Err(_) => return Ok((greeting, None)),
        }
    }
}
