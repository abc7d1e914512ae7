//! Starting the program, in its sandbox if it has one.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal};

use super::follow_parent;
use super::wire::{self, Launch, Report, Reporter};
use crate::network::{PROXY_VARIABLES, RESOLVER, lead_to_gateway};
use crate::sandbox::{Level, Policy, platform};

pub fn start(
    mut launch: Launch,
    [stdin, to_gateway]: [OwnedFd; 2],
    reporter: &Reporter,
) -> Result<Pid, Report> {
    let policy = launch.policy.take();
    let (mut gateway, to_gateway) = (0, UnixStream::from(to_gateway));
    if let Some(policy) = &policy {
        let entered = platform::after_fork(policy)
            .and_then(|()| open_gateway(policy, &mut launch, &to_gateway));
        gateway = entered.map_err(|error| Report::NoSandbox(error.to_string()))?;
    }
    let (program, arguments) = launch.argv.split_first().ok_or(Report::NotFound)?;
    let mut command = match &policy {
        Some(policy) => platform::command(program, policy, &launch, gateway)?,
        None => Command::new(program),
    };
    command.args(arguments).current_dir(&launch.cwd).env_clear().envs(&launch.env.0).stdin(stdin);
    let keeper = rustix::process::getpid();
    // In a group of its own, a script's `kill 0` does not reach the supervisor.
    command.process_group(0);
    // SAFETY: the supervisor has one thread, so the forked child is not limited in what it calls.
    unsafe { command.pre_exec(move || follow_parent(Some(keeper), Signal::KILL)) };
    let child = match policy {
        Some(policy) => {
            platform::spawn(command, policy, &launch, (gateway, to_gateway), reporter.clone())?
        }
        None => command.spawn().map_err(|error| Report::not_started(&error))?,
    };
    Ok(Pid::from_child(&child))
}

/// Makes the gateway's sockets in the program's network, and hands them to the parent. Returns the
/// proxy's port.
fn open_gateway(policy: &Policy, launch: &mut Launch, to_gateway: &UnixStream) -> io::Result<u16> {
    let (is_full, has_broker) = (policy.machine.level == Level::Full, policy.machine.has_broker);
    let mut sockets = Vec::new();
    if is_full {
        sockets.push(OwnedFd::from(UdpSocket::bind(RESOLVER)?));
    } else {
        // No datagram can be sent, so the C library must look names up over TCP.
        launch.env.set("RES_OPTIONS", "use-vc ndots:0");
    }
    for port in launch.open_ports.iter().filter(|_| is_full && !has_broker) {
        sockets.push(TcpListener::bind((Ipv4Addr::LOCALHOST, *port))?.into());
    }
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = proxy.local_addr()?.port();
    sockets.insert(0, proxy.into());
    wire::send_files(to_gateway, &Vec::from_iter(sockets.iter().map(AsFd::as_fd)))?;
    // Proxy variables change what mocked HTTP clients do, so they are left out where they can be.
    if !is_full || !has_broker || PROXY_VARIABLES.iter().any(|name| launch.env.get(name).is_some())
    {
        lead_to_gateway(&mut launch.env, port, launch.uses_java && !has_broker);
    }
    Ok(port)
}
