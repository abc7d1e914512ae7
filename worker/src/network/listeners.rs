//! Which TCP ports have a server, in the calling thread's network namespace.

/// Whether it is known that nothing listens on `port`. Refusing it then refuses nothing.
pub fn is_closed(port: u16) -> bool {
    find(port).is_ok_and(|found| found.is_empty())
}

/// The inodes of the sockets that listen on `port`, at any address.
#[cfg(target_os = "linux")]
pub fn on(port: u16) -> Vec<u64> {
    find(port).or_else(|_| from_tables(port)).unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
fn find(_: u16) -> std::io::Result<Vec<u64>> {
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Asks `sock_diag`. Reading `/proc/net/tcp` takes a hundred times as long, and this is done for
/// every connection.
#[cfg(target_os = "linux")]
fn find(port: u16) -> std::io::Result<Vec<u64>> {
    use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

    const BY_FAMILY: u16 = 20;
    const LISTENING: u32 = 1 << 10;
    let (kind, flags) = (SocketType::RAW, SocketFlags::CLOEXEC);
    let socket =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, flags, Some(netlink::SOCK_DIAG))?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        // A `nlmsghdr`, and an `inet_diag_req_v2` up to its source port.
        let mut request = [
            &72_u32.to_ne_bytes()[..],
            &BY_FAMILY.to_ne_bytes(),
            &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
            &[0; 8],
            &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
            &LISTENING.to_ne_bytes(),
            &port.to_be_bytes(),
        ]
        .concat();
        request.resize(72, 0);
        rustix::net::send(&socket, &request, SendFlags::empty())?;
        'replies: loop {
            let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let number = |at: usize| Some(u32::from_ne_bytes(*rest.get(at..)?.first_chunk()?));
                // The type is in the low half of the second word. An `inet_diag_msg` ends in the inode.
                match (number(0), number(4).map(|word| word as u16), number(16), number(84)) {
                    (Some(length @ 88..), Some(BY_FAMILY), _, Some(inode)) => {
                        found.push(inode.into());
                        rest = rest.get(length.next_multiple_of(4) as usize..).unwrap_or_default();
                    }
                    (_, _, Some(0), _) => break 'replies,
                    _ => return Err(std::io::ErrorKind::Unsupported.into()),
                }
            }
        }
    }
    Ok(found)
}

/// For a kernel without `sock_diag`.
#[cfg(target_os = "linux")]
fn from_tables(port: u16) -> std::io::Result<Vec<u64>> {
    let read = std::fs::read_to_string;
    let tables = read("/proc/net/tcp")? + &read("/proc/net/tcp6").unwrap_or_default();
    let inode = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", _, _, _, _, _, inode, ..]
            if local.ends_with(&format!(":{port:04X}")) =>
        {
            inode.parse().ok()
        }
        _ => None,
    };
    Ok(tables.lines().filter_map(inode).collect())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_server_by_its_inode() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, inode) =
            (server.local_addr().unwrap().port(), rustix::fs::fstat(&server).unwrap().st_ino);
        assert_eq!((on(port), from_tables(port).unwrap()), (vec![inode], vec![inode]));
        assert!(!is_closed(port));
    }
}
