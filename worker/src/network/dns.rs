//! The name server of the sandbox, which lets programs that know of no proxy work.
//!
//! It gives each name an address of its own that leads nowhere. When a program connects to that
//! address, the gateway knows which name is meant, and judges it.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use deepcode_types::Host;
use parking_lot::Mutex;

use super::Client;

/// Where it listens at the `full` level.
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 53), 53);

/// A range that is set aside for benchmarks.
const PREFIX: [u8; 2] = [198, 19];
const HEADER: usize = 12;
pub(super) const HOSTS: &str = "/etc/hosts";

/// The names that were looked up. The position of each, from 1, ends its address.
#[derive(Default)]
pub struct Names(Mutex<Vec<Host>>);

impl Names {
    fn address_of(&self, host: &Host) -> Option<Ipv4Addr> {
        let mut names = self.0.lock();
        let index = names.iter().position(|known| known == host).unwrap_or(names.len());
        let [high, low] = u16::try_from(index + 1).ok()?.to_be_bytes();
        if index == names.len() {
            names.push(host.clone());
        }
        Some(Ipv4Addr::new(PREFIX[0], PREFIX[1], high, low))
    }

    /// The name that an address stands for, here or in `/etc/hosts`. Any other host is itself.
    pub async fn behind(&self, host: &Host) -> Host {
        let table = match host.name().parse::<IpAddr>() {
            Ok(_) => tokio::fs::read_to_string(HOSTS).await.unwrap_or_default(),
            Err(_) => String::new(),
        };
        self.behind_in(host, &table)
    }

    /// `table` is the text of `/etc/hosts`.
    pub fn behind_in(&self, host: &Host, table: &str) -> Host {
        let named = match host.name().parse() {
            Ok(IpAddr::V4(address)) if address.octets()[..2] == PREFIX => {
                let index = usize::from(address.to_bits() as u16).checked_sub(1);
                index.and_then(|index| self.0.lock().get(index).cloned())
            }
            Ok(_) => {
                let mut rows = table.lines().map(str::split_whitespace);
                rows.find_map(|mut row| {
                    row.next().filter(|it| *it == host.name()).and(row.next())?.parse().ok()
                })
            }
            Err(_) => None,
        };
        named.as_ref().unwrap_or(host).with_port(host.port())
    }
}

impl Client {
    /// The reply to one query. `None` if it is not one.
    pub(super) async fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut at) = (Vec::new(), HEADER);
        while let length @ 1..64 = usize::from(*query.get(at)?) {
            labels.push(String::from_utf8_lossy(query.get(at + 1..at + 1 + length)?));
            at += 1 + length;
        }
        let (question, wants_address) =
            (query.get(HEADER..at + 5)?, query.get(at + 1..at + 3)? == [0, 1]);
        let address = match labels.join(".").parse::<Host>() {
            Ok(host) if host.port().is_none() && !host.is_wildcard() => {
                self.address_for(&host).await
            }
            _ => None,
        };
        let record = address.filter(|_| wants_address);
        let no_such_name = if address.is_none() { 3 } else { 0 };
        let counts = [0, 1, 0, u8::from(record.is_some()), 0, 0, 0, 0];
        let mut reply = [query.get(..2)?, &[0x81, 0x80 | no_such_name], &counts, question].concat();
        if let Some(address) = record {
            // The question's name, type A, class IN, one minute to live, four bytes.
            reply.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            reply.extend(address.octets());
        }
        Some(reply)
    }

    async fn address_for(&self, host: &Host) -> Option<Ipv4Addr> {
        if host.is_local()
            || rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .eq_ignore_ascii_case(host.name())
        {
            return Some(Ipv4Addr::LOCALHOST);
        } else if host.name().ends_with(".arpa") {
            return None;
        }
        // Tests count on some names not to exist, and must find the same after a merge as on the base.
        let may_resolve =
            self.network().reach_to_learn().is_some() || self.known_reach(host).await.is_some();
        if may_resolve
            && self.proxies.for_host(host, true).is_none()
            && self.network().shared.resolver.resolve(host).await.is_err()
        {
            if self.network().reach_to_learn().is_some() {
                self.network().learn(host).await;
            }
            return None;
        }
        self.network().shared.names.address_of(host)
    }
}
