//! Reading whom a traced thread's system call connects or sends to.

use std::net::{IpAddr, SocketAddr};

use deepcode_types::Host;

use super::calls::Call;
use super::needs::Need;
use crate::network::listeners;

/// Enough for a request's method and the longest host.
const REQUEST_START: u64 = 512;
const NAME_SERVICE: u16 = 53;

impl Call {
    pub(super) fn peers(&self) -> Vec<Need> {
        let [_, b, c, _, e, f] = self.arguments;

        // A message begins with its address, and then has its parts.
        let sent = match self.number {
            libc::SYS_connect => return self.connection().unwrap_or_default(),
            libc::SYS_write => self.sent(|| Some([b, c]), || None),
            libc::SYS_sendto => self.sent(|| Some([b, c]), || Some([e, f])),
            libc::SYS_writev => self.sent(|| self.words(b), || None),
            libc::SYS_sendmsg | libc::SYS_sendmmsg => {
                self.sent(|| self.words(self.words(b.checked_add(16)?)?[0]), || self.words(b))
            }
            _ => None,
        };
        Vec::from_iter(sent)
    }

    /// The path or the abstract name that it connects to.
    pub(super) fn unix_address(&self) -> Option<Vec<u8>> {
        let [_, address, length, ..] = self.arguments;
        let (family, name) = self.socket_address([address, length])?;
        (family == libc::AF_UNIX).then_some(name)
    }

    /// As `/proc/net/unix` shows it.
    pub(super) fn abstract_socket(&self) -> Option<String> {
        let name = (self.number == libc::SYS_connect).then(|| self.unix_address())??;
        name.starts_with(&[0]).then(|| String::from_utf8_lossy(&name).replace('\0', "@"))
    }

    fn connection(&self) -> Option<Vec<Need>> {
        let to = self.internet_address([self.arguments[1], self.arguments[2]])?;
        let is_served =
            to.port() == NAME_SERVICE || to.ip().is_loopback() && !listeners::is_closed(to.port());
        let outside = (!is_served && !self.is_udp()).then_some(Need::Outside(host(to)?));
        Some([Need::Host(host(to)?)].into_iter().chain(outside).collect())
    }

    /// Each of `data` and `address` gives a place in its memory and a length.
    fn sent(
        &self,
        data: impl Fn() -> Option<[u64; 2]>,
        address: impl Fn() -> Option<[u64; 2]>,
    ) -> Option<Need> {
        let link = self.link(self.arguments[0])?;
        let inode = link.to_str()?.strip_prefix("socket:[")?.trim_end_matches(']');
        if !self.is_udp() {
            return self.request(data()?).map(Need::Host);
        }
        let to = address().and_then(|it| self.internet_address(it)).or_else(|| self.peer(inode))?;
        (to.port() != NAME_SERVICE).then_some(Need::Datagram(host(to)?))
    }

    fn is_udp(&self) -> bool {
        let (socket, mut name) = (self.descriptor(self.arguments[0]), [0; 16]);
        rustix::fs::getxattr(socket, "system.sockprotoname", &mut name).is_ok()
            && name.starts_with(b"UDP")
    }

    /// Where the UDP socket with that inode is connected to.
    fn peer(&self, inode: &str) -> Option<SocketAddr> {
        let table = |name| std::fs::read_to_string(format!("/proc/{}/net/{name}", self.pid));
        let tables = ["udp", "udp6"].map(|name| table(name).unwrap_or_default()).concat();
        let row = tables.lines().find(|row| row.split_whitespace().nth(9) == Some(inode))?;
        let (address, port) = row.split_whitespace().nth(2)?.split_once(':')?;
        // It is printed as numbers of four bytes, in the machine's order.
        let number = |at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok();
        let bytes = Vec::from_iter((0..32).step_by(8).map_while(number).flat_map(u32::to_ne_bytes));
        let long = bytes.first_chunk::<16>().map(|it| IpAddr::from(*it));
        let address = long.or(bytes.first_chunk::<4>().map(|it| IpAddr::from(*it)))?;
        Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    }

    /// Its family, and the rest of it.
    fn socket_address(&self, [address, length]: [u64; 2]) -> Option<(i32, Vec<u8>)> {
        let bytes = self.read(address, u64::from(length as u32).min(128))?;
        let (family, rest) = bytes.split_first_chunk()?;
        Some((u16::from_ne_bytes(*family).into(), rest.into()))
    }

    fn internet_address(&self, place: [u64; 2]) -> Option<SocketAddr> {
        let (family, rest) = self.socket_address(place)?;
        let address = match family {
            libc::AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some(SocketAddr::new(address.to_canonical(), u16::from_be_bytes(*rest.first_chunk()?)))
    }

    /// The host that the data names, if it is a request to a proxy.
    fn request(&self, [address, length]: [u64; 2]) -> Option<Host> {
        let bytes = self.read(address, length.min(REQUEST_START))?;
        let start = String::from_utf8_lossy(&bytes);
        let (method, rest) = start.split_once(' ')?;
        let target = rest.split(' ').next()?;
        match method {
            "CONNECT" => target.parse().ok(),
            "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" => {
                Host::of_url(target)
            }
            _ => None,
        }
    }
}

/// As the broker words it for the gateway.
fn host(address: SocketAddr) -> Option<Host> {
    address.to_string().parse().ok()
}
