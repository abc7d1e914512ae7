//! Which sockets a program gets at the `basic` level.
//!
//! A datagram names its own destination, in memory that a filter cannot read. So a datagram socket
//! is handed over unable to send. Programs still need one to ask about network interfaces.

use std::os::fd::{AsFd, OwnedFd};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType};

use super::caller::Caller;
use super::filter::{Filter, When};
use super::listener::{Answer, Listener};

const TYPE: i32 = 0xf;

pub fn watch(filter: &mut Filter) {
    filter.hold(libc::SYS_socket, When::Always);
    filter.hold(libc::SYS_socketpair, When::HasAny(1, SOCK_DGRAM));
    // With this flag, sending also connects.
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        filter.answer(call, When::HasAny(flags, libc::MSG_FASTOPEN), libc::EOPNOTSUPP);
    }
}

/// Its arguments are in registers, which cannot change, so the kernel may make the call.
pub fn create(caller: &Caller) -> Result<Answer, Errno> {
    let [family, kind, protocol, ..] = caller.call().1.map(|argument| argument as i32);
    match (family, kind & TYPE, protocol) {
        (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, _)
        | (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP)
        | (
            AF_NETLINK,
            _,
            libc::NETLINK_ROUTE | libc::NETLINK_KOBJECT_UEVENT | libc::NETLINK_SOCK_DIAG,
        ) => Ok(Answer::Continue),
        (AF_UNIX | AF_INET | AF_INET6, SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
            let socket = unable_to_send(AddressFamily::from_raw(family as _), flags(kind))?;
            Ok(Answer::File(socket, OFlags::from_bits_retain(kind as u32)))
        }
        _ => Err(Errno::PROTONOSUPPORT),
    }
}

pub fn unable_to_send(family: AddressFamily, flags: SocketFlags) -> Result<OwnedFd, Errno> {
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
    // It takes effect, for good, although it reports that the socket is not connected.
    match rustix::net::shutdown(&socket, Shutdown::Write) {
        Ok(()) | Err(Errno::NOTCONN) => Ok(socket),
        Err(error) => Err(error),
    }
}

/// In place of two datagram sockets, two that keep messages apart too and reach only each other.
pub fn create_pair(caller: &Caller, listener: &Listener) -> Result<Answer, Errno> {
    let [_, kind, _, address, ..] = caller.call().1;
    let (a, b) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags(kind as i32),
        None,
    )?;
    let give = |end: OwnedFd| {
        listener.give(&caller.notice, end.as_fd(), None, OFlags::from_bits_retain(kind as u32))
    };
    caller.write(address, &[give(a)?.to_ne_bytes(), give(b)?.to_ne_bytes()].concat())?;
    Ok(Answer::Done)
}

fn flags(kind: i32) -> SocketFlags {
    SocketFlags::from_bits_retain((kind & libc::SOCK_NONBLOCK) as u32) | SocketFlags::CLOEXEC
}
