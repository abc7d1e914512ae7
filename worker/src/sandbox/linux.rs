//! Starting a confined program on Linux, at either level.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::thread::CapabilitySet;

use super::broker::{self, Broker};
use super::{Level, Machine, Policy, landlock, mounts, namespaces};
use crate::supervisor::wire::{self, Launch, Report, Reporter};

/// The errno with which a forked child says that it could not confine itself; `exec` never gives it.
const NOT_ENFORCED: i32 = libc::ENOTRECOVERABLE;

pub fn probe() -> Result<Machine, String> {
    let has_broker = broker::probe();
    let forbidden = match namespaces::probe() {
        Ok(()) => {
            let mechanism = match has_broker {
                true => "namespaces and seccomp".into(),
                false => {
                    "namespaces; seccomp has no listener free, so programs need a proxy".into()
                }
            };
            return Ok(Machine {
                level: Level::Full,
                mechanism,
                to_unlock: None,
                has_broker,
                landlock: None,
            });
        }
        Err(error) => error,
    };
    let to_unlock = namespaces::to_unlock();
    let neither =
        |cause: &str| format!("namespaces are refused ({forbidden}), and {cause}; {to_unlock}");
    let abi = landlock::probe().map_err(|cause| neither(&cause))?;
    // Inside another task, that one's broker sees these connections too.
    if !has_broker && crate::enclosing_scopes().is_empty() {
        return Err(neither(
            "seccomp has no listener free (WSL holds the only one unless .wslconfig has \
             `networkingMode=nat`)",
        ));
    }
    let mechanism = format!("Landlock ABI {abi} and seccomp");
    Ok(Machine {
        level: Level::Basic,
        mechanism,
        to_unlock: Some(to_unlock),
        has_broker,
        landlock: Some(abi),
    })
}

/// Done by the supervisor before it forks.
pub fn before_fork(policy: &Policy) -> io::Result<()> {
    if policy.machine.level == Level::Full { namespaces::unshare() } else { Ok(()) }
}

/// Done by the supervisor's child, which goes on to start the program.
pub fn after_fork(policy: &Policy) -> io::Result<()> {
    if policy.machine.level == Level::Full {
        namespaces::start_loopback()?;
        mounts::enter(policy)?;
    }
    Ok(())
}

/// Done by that child once the program's last process is dead.
pub fn after_end() {
    broker::remove_ipc_objects();
}

pub fn command(program: &OsStr, _: &Policy, _: &Launch, _gateway: u16) -> Result<Command, Report> {
    Ok(Command::new(program))
}

/// The supervisor must not fork afterwards.
pub fn spawn(
    mut command: Command,
    policy: Policy,
    launch: &Launch,
    (gateway, to_gateway): (u16, UnixStream),
    reporter: Reporter,
) -> Result<Child, Report> {
    let failed = |error: &dyn std::error::Error| Report::NoSandbox(error.to_string());
    let rules = policy.machine.landlock.map(|abi| landlock::build(&policy, abi));
    let mut rules = rules.transpose().map_err(|error| failed(&*error))?;
    let broker = Broker::new(policy, &launch.dir, gateway, reporter);
    let filter = broker.filter();
    let (ours, theirs) = UnixStream::pair().map_err(|error| failed(&error))?;
    let mut confine = move || {
        rustix::thread::set_no_new_privs(true)?;
        rules.take().map(landlock::enforce).transpose()?;
        drop_capabilities()?;
        match filter.install()? {
            Some(listener) => wire::send_files(&theirs, &[listener.0.as_fd()]),
            None => Ok(()),
        }
    };
    let confine = move || confine().map_err(|_| io::Error::from_raw_os_error(NOT_ENFORCED));
    // SAFETY: the supervisor has one thread, so the forked child is not limited in what it calls.
    let child = unsafe { command.pre_exec(confine) }.spawn().map_err(|error| {
        match error.raw_os_error() {
            Some(NOT_ENFORCED) => {
                Report::NoSandbox("the kernel did not enforce the rules".to_owned())
            }
            _ => Report::not_started(&error),
        }
    })?;
    drop(command);
    if let Some(listener) = wire::receive_files(&ours).ok().and_then(|mut files| files.pop()) {
        broker
            .start(listener, launch.shares_ports.then_some(to_gateway))
            .map_err(|error| failed(&error))?;
    }
    Ok(child)
}

/// Root's other powers reach around the sandbox: one unmounts, another loads kernel modules. With no
/// new privileges, `exec` does not bring them back.
fn drop_capabilities() -> io::Result<()> {
    let harmless = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID
        | CapabilitySet::KILL
        | CapabilitySet::SETGID
        | CapabilitySet::SETUID
        | CapabilitySet::SETFCAP
        | CapabilitySet::NET_BIND_SERVICE
        | CapabilitySet::SYS_CHROOT;
    let mut sets = rustix::thread::capabilities(None)?;
    if !harmless.contains(sets.permitted) {
        sets.effective &= harmless;
        sets.permitted &= harmless;
        sets.inheritable &= harmless;
        rustix::thread::set_capabilities(None, sets)?;
    }
    Ok(())
}
