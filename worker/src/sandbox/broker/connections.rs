//! Where a program's connections lead.
//!
//! One to a server of the program's own is made as it was asked for. Any other TCP connection is
//! made to the gateway, which judges it. Another program's Unix socket is refused unless it is listed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use super::caller::{Caller, errno, path_to};
use super::listener::{Answer, Listener};
use super::sockets::unable_to_send;
use crate::network::listeners;
use crate::paths::is_within;
use crate::sandbox::policy::Right;
use crate::sandbox::routine::is_optional_socket;
use crate::sandbox::{Level, Policy, system};
use crate::supervisor::wire::{self, Report, Reporter};

pub struct Connections {
    gateway: u16,
    reporter: Reporter,
    started: SystemTime,
    /// The inodes of the program's listening sockets.
    servers: Mutex<HashSet<u64>>,
    /// The file names and abstract names to which it has bound Unix sockets.
    names: Mutex<HashSet<Vec<u8>>>,
    refused: Mutex<HashSet<PathBuf>>,
}

enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    /// With its leading zero.
    Abstract(Vec<u8>),
    /// Netlink, or none at all, which disconnects.
    Other,
}

impl Address {
    fn parse(bytes: &[u8]) -> Result<Self, Errno> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let internet = |address: Option<IpAddr>| {
            let (address, port) = address.zip(rest.first_chunk()).ok_or(Errno::INVAL)?;
            Ok(Self::Internet((address.to_canonical(), u16::from_be_bytes(*port)).into()))
        };
        match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => {
                internet(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|it| (*it).into()))
            }
            libc::AF_INET6 => {
                internet(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|it| (*it).into()))
            }
            libc::AF_UNIX if rest.first() == Some(&0) => Ok(Self::Abstract(rest.into())),
            libc::AF_UNIX => {
                let name = rest.split(|byte| *byte == 0).next().unwrap_or_default();
                Ok(Self::Path(OsStr::from_bytes(name).into()))
            }
            _ => Ok(Self::Other),
        }
    }
}

fn address_bytes(caller: &Caller) -> Result<Vec<u8>, Errno> {
    let [_, address, length, ..] = caller.call().1;
    if length as u32 as usize > size_of::<libc::sockaddr_storage>() {
        return Err(Errno::INVAL);
    }
    caller.read(address, length as u32 as usize)
}

impl Connections {
    pub fn new(gateway: u16, reporter: Reporter) -> Self {
        // Files are stamped by a clock that lags by up to one tick.
        let started = SystemTime::now() - Duration::from_millis(20);
        let (servers, names, refused) = Default::default();
        Self { gateway, reporter, started, servers, names, refused }
    }

    pub fn bind(&self, caller: &Caller, policy: &Policy) -> Answer {
        let name = match address_bytes(caller).and_then(|bytes| Address::parse(&bytes)) {
            Ok(Address::Path(path)) => {
                // Landlock will refuse it, and programs seldom print a socket's path.
                let is_refused = policy.machine.level == Level::Basic
                    && path.is_absolute()
                    && !policy.may_write(&crate::paths::resolve(&path));
                if is_refused && self.refused.lock().insert(path.clone()) {
                    self.reporter.send(&Report::WriteRefused(path.to_string_lossy().into()));
                }
                path.file_name().map(|name| name.as_bytes().to_vec())
            }
            Ok(Address::Abstract(name)) => {
                let listed = String::from_utf8_lossy(&name).replace('\0', "@");
                (!system::bound_sockets().contains(&listed)).then_some(name)
            }
            _ => None,
        };
        self.names.lock().extend(name);
        Answer::Continue
    }

    /// A server of the program's takes connections from this machine only.
    pub fn listen(&self, caller: &Caller) -> Result<Answer, Errno> {
        let [number, backlog, ..] = caller.call().1;
        let found = fs::metadata(caller.descriptor(number)).map_err(|_| Errno::BADF)?;
        self.servers.lock().extend(found.file_type().is_socket().then(|| found.ino()));
        // Only a container refuses this, and it has a network of its own.
        let Ok(socket) = caller.borrow(number) else { return Ok(Answer::Continue) };
        if sockopt::socket_domain(&socket)? != AddressFamily::UNIX {
            // SAFETY: the kernel reads two bytes of the name.
            unsafe {
                libc::setsockopt(
                    socket.as_raw_fd(),
                    libc::SOL_SOCKET,
                    libc::SO_BINDTODEVICE,
                    c"lo".as_ptr().cast(),
                    2,
                )
            };
        }
        rustix::net::listen(socket, backlog as i32).map(|()| Answer::Done)
    }

    pub fn connect(
        &self,
        caller: &Caller,
        listener: &Listener,
        policy: &Policy,
    ) -> Result<Answer, Errno> {
        let (number, bytes) = (caller.call().1[0], address_bytes(caller)?);
        let address = Address::parse(&bytes)?;
        let (socket, replaces) = match caller.borrow(number) {
            Ok(socket) => (socket, None),
            Err(Errno::BADF) => return Err(Errno::BADF),
            Err(_) if matches!(address, Address::Other) => return Ok(Answer::Done),
            Err(_) => {
                remake(caller, number, policy).map(|(socket, flags)| (socket, Some(flags)))?
            }
        };
        // While the caller waits, what was read under its pid was its own.
        if !listener.is_waiting(&caller.notice) {
            return Err(Errno::SRCH);
        }
        let is_full = policy.machine.level == Level::Full;
        let outcome = match address {
            Address::Internet(to) if is_tcp(&socket) && !self.is_own(to, is_full) => {
                self.tunnel(&socket, to)
            }
            Address::Path(path) => {
                // It may be missing only in here, which the parent can tell.
                let file = caller
                    .find(libc::AT_FDCWD as u64, &path, true)
                    .inspect_err(|_| self.report(&path))?;
                self.connect_by_path(&socket, &file, policy)
            }
            Address::Abstract(name) if !is_full && !self.names.lock().contains(&name) => {
                Err(Errno::CONNREFUSED)
            }
            // SAFETY: the kernel reads no more than the length that it is given.
            _ => match unsafe {
                libc::connect(socket.as_raw_fd(), bytes.as_ptr().cast(), bytes.len() as _)
            } {
                0 => Ok(()),
                _ => Err(errno(std::io::Error::last_os_error())),
            },
        };
        if let (Some(flags), Ok(()) | Err(Errno::INPROGRESS)) = (replaces, outcome) {
            listener.give(&caller.notice, socket.as_fd(), Some(number as i32), flags)?;
        }
        outcome.map(|()| Answer::Done)
    }

    /// Connects the parent to the program's own servers, for each port that it sends.
    pub fn share(&self, mut parent: UnixStream, policy: &Policy) -> std::io::Result<()> {
        let (mut port, is_full) = ([0; 2], policy.machine.level == Level::Full);
        loop {
            parent.read_exact(&mut port)?;
            let port = u16::from_be_bytes(port);
            let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
            let own = addresses.into_iter().map(|it| SocketAddr::new(it, port));
            let mut own = own.filter(|&to| port != self.gateway && self.is_own(to, is_full));
            let stream =
                own.find_map(|to| TcpStream::connect_timeout(&to, Duration::from_secs(5)).ok());
            wire::send_files(&parent, stream.as_ref().map(AsFd::as_fd).as_slice())?;
        }
    }

    fn is_own(&self, to: SocketAddr, is_full: bool) -> bool {
        let is_here = to.ip().is_loopback() || to.ip().is_unspecified();
        if is_here && to.port() == self.gateway && to.is_ipv4() && to.ip() == Ipv4Addr::LOCALHOST {
            return true;
        } else if !is_here && (is_full || UdpSocket::bind((to.ip(), 0)).is_err()) {
            return false;
        }
        let found = listeners::on(to.port());
        !found.is_empty() && (is_full || found.iter().all(|it| self.servers.lock().contains(it)))
    }

    /// Connects `socket` to the gateway and asks that for `to`, before the program sends anything.
    fn tunnel(&self, socket: &OwnedFd, to: SocketAddr) -> Result<(), Errno> {
        let mut gateway = IpAddr::from(Ipv4Addr::LOCALHOST);
        if sockopt::socket_domain(socket)? == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(socket, false).ok();
            gateway = Ipv4Addr::LOCALHOST.to_ipv6_mapped().into();
        }
        let wait = |what| {
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut [PollFd::new(socket, what)], None)
            })
        };
        match rustix::net::connect(socket, &SocketAddr::new(gateway, self.gateway)) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => wait(PollFlags::OUT)?,
            Err(error) => return Err(error),
        };
        let request = format!("CONNECT {to} HTTP/1.1\r\n\r\n");
        rustix::net::send(socket, request.as_bytes(), SendFlags::NOSIGNAL)
            .map_err(|_| Errno::CONNREFUSED)?;
        // Byte by byte, as what follows the reply is the program's.
        let (mut reply, mut byte) = (Vec::new(), [0]);
        while !reply.ends_with(b"\r\n\r\n") {
            match rustix::net::recv(socket, &mut byte, RecvFlags::DONTWAIT) {
                Ok((1, _)) => reply.extend(byte),
                Err(Errno::AGAIN | Errno::INTR) => drop(wait(PollFlags::IN)?),
                _ => break,
            }
        }
        if reply.starts_with(b"HTTP/1.1 200") {
            return Ok(());
        }
        rustix::net::connect_unspec(socket).ok();
        // Disconnecting leaves an error behind, which the next attempt would get.
        sockopt::socket_error(socket).ok();
        Err(Errno::CONNREFUSED)
    }

    fn connect_by_path(
        &self,
        socket: &OwnedFd,
        file: &OwnedFd,
        policy: &Policy,
    ) -> Result<(), Errno> {
        let (path, found) = (
            fs::read_link(path_to(file)).map_err(errno)?,
            fs::metadata(path_to(file)).map_err(errno)?,
        );
        if !found.file_type().is_socket() && !policy.closed_sockets.contains(&path) {
            return Err(Errno::CONNREFUSED);
        }
        // One that was there before, or that the program did not name, may be another's that lies
        // in a shared folder or was moved out of it.
        let is_new = found.created().or(found.modified()).is_ok_and(|time| time >= self.started);
        let is_named =
            path.file_name().is_some_and(|name| self.names.lock().contains(name.as_bytes()));
        let rule = policy.rule(&path).filter(|rule| rule.right >= Right::Layered);
        let is_private = rule
            .is_some_and(|rule| rule.right == Right::Layered || !rule.shows_itself())
            || policy.private.iter().any(|private| is_within(&path, private));
        let is_own =
            is_new && (is_private || is_named && (rule.is_some() || path.starts_with("/dev/shm")));
        if is_own || policy.sockets.contains(&path) {
            return rustix::net::connect(socket, &SocketAddrUnix::new(path_to(file))?);
        }
        self.report(&path);
        Err(Errno::ACCESS)
    }

    fn report(&self, socket: &Path) {
        let mut refused = self.refused.lock();
        if !is_optional_socket(socket)
            && socket.is_absolute()
            && refused.len() < 200
            && refused.insert(socket.into())
        {
            self.reporter.send(&Report::SocketRefused(socket.to_string_lossy().into()));
        }
    }
}

fn is_tcp(socket: &OwnedFd) -> bool {
    sockopt::socket_type(socket) == Ok(SocketType::STREAM)
}

/// A socket like the caller's, to take its place where we cannot have that one. Options are lost.
fn remake(caller: &Caller, number: u64, policy: &Policy) -> Result<(OwnedFd, OFlags), Errno> {
    let mut name = [0; 32];
    let length =
        rustix::fs::getxattr(caller.descriptor(number), "system.sockprotoname", &mut name[..]);
    let name = &name[..length.map_err(|_| Errno::NOTSOCK)?.saturating_sub(1)];
    let flags = caller.field(&format!("fdinfo/{}", number as i32), "flags").ok_or(Errno::BADF)?;
    let flags = OFlags::from_bits_retain(u32::from_str_radix(&flags, 8).map_err(|_| Errno::BADF)?);
    let ours =
        SocketFlags::from_bits_retain((flags & OFlags::NONBLOCK).bits()) | SocketFlags::CLOEXEC;
    let (family, kind) = match name {
        b"TCP" => (AddressFamily::INET, SocketType::STREAM),
        b"TCPv6" => (AddressFamily::INET6, SocketType::STREAM),
        b"UDP" => (AddressFamily::INET, SocketType::DGRAM),
        b"UDPv6" => (AddressFamily::INET6, SocketType::DGRAM),
        b"UNIX-STREAM" => (AddressFamily::UNIX, SocketType::STREAM),
        b"UNIX" => (AddressFamily::UNIX, SocketType::SEQPACKET),
        _ => return Err(Errno::PROTONOSUPPORT),
    };
    let socket = match kind {
        SocketType::DGRAM if policy.machine.level == Level::Basic => unable_to_send(family, ours)?,
        _ => rustix::net::socket_with(family, kind, ours, None)?,
    };
    // It is the one option that most programs set first.
    sockopt::set_tcp_nodelay(&socket, true).ok();
    Ok((socket, flags))
}
