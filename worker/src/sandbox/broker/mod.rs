//! The seccomp broker: a thread of the supervisor that decides the system calls which neither mounts
//! nor Landlock can judge.
//!
//! A program could change a call's arguments after they were read. So wherever the kernel would
//! otherwise allow too much, the broker makes the call itself, with its own copy of them.

mod attributes;
mod caller;
mod changes;
mod connections;
mod filter;
mod ipc;
mod listener;
mod memory;
mod opens;
mod signals;
mod sockets;
mod truncation;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit};

use self::caller::Caller;
use self::changes::WorkFolder;
use self::connections::Connections;
use self::filter::{Filter, When};
pub use self::ipc::remove_all as remove_ipc_objects;
use self::listener::{Answer, Listener};
use self::memory::Memory;
use self::opens::Opens;
use super::landlock::TRUNCATION_ABI;
use super::{Level, Policy};
use crate::supervisor::wire::Reporter;

/// They act without the system calls that are judged here, or reach the user's stored keys.
const ABSENT: [libc::c_long; 4] =
    [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];

/// Whether this process can have a listener.
pub fn probe() -> bool {
    let mut filter = Filter::default();
    filter.hold(libc::SYS_connect, When::Always);
    // A filter binds one thread, so a spare one can try it out.
    let attempt =
        move || rustix::thread::set_no_new_privs(true).is_ok() && filter.install().is_ok();
    std::thread::spawn(attempt).join().unwrap_or_default()
}

pub struct Broker {
    policy: Policy,
    connections: Connections,
    work: Option<WorkFolder>,
    opens: Opens,
    /// `None` if the program has a real `/dev/shm`.
    memory: Option<Memory>,
}

impl Broker {
    pub fn new(policy: Policy, dir: &Path, gateway: u16, reporter: Reporter) -> Self {
        let (work, connections) =
            (WorkFolder::of(&policy, dir), Connections::new(gateway, reporter));
        let lacks_memory =
            policy.machine.level == Level::Basic && !policy.may_write(memory::FOLDER.as_ref());
        let memory = lacks_memory.then(Memory::default);
        Self { policy, connections, work, opens: Opens::default(), memory }
    }

    pub fn filter(&self) -> Filter {
        let mut filter = Filter::default();
        ABSENT.into_iter().for_each(|call| filter.answer(call, When::Always, libc::ENOSYS));
        // It leads to a virtual machine's host, whatever the network namespace.
        filter.answer(libc::SYS_socket, When::Is(0, libc::AF_VSOCK), libc::EAFNOSUPPORT);
        if self.policy.machine.landlock.is_some_and(|abi| abi < TRUNCATION_ABI) {
            truncation::watch(&mut filter, self.policy.machine.has_broker);
        }
        if !self.policy.machine.has_broker {
            return filter;
        }
        filter.hold(libc::SYS_connect, When::Always);
        filter.hold(libc::SYS_bind, When::Always);
        if self.work.is_some() {
            changes::watch(&mut filter);
        }
        if self.policy.machine.level == Level::Basic {
            // We could no longer read the calls of a process that had done this.
            filter.answer(libc::SYS_prctl, When::Is(0, libc::PR_SET_DUMPABLE), 0);
            filter.hold(libc::SYS_listen, When::Always);
            sockets::watch(&mut filter);
            attributes::watch(&mut filter);
            opens::watch(&mut filter, &self.policy);
            ipc::watch(&mut filter);
            signals::watch(&mut filter);
        }
        if self.memory.is_some() {
            memory::watch(&mut filter);
        }
        filter
    }

    /// Answers calls until the program's last process is dead.
    /// With `parent`, it also connects that to the program's servers.
    pub fn start(self, listener: OwnedFd, parent: Option<UnixStream>) -> io::Result<()> {
        // Each file of its shared memory is one of ours. The program has its own limit by now.
        let files = rustix::process::getrlimit(Resource::Nofile);
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
            .ok();
        let shared = Arc::new((self, Listener(listener)));
        if let Some(parent) = parent {
            let shared = Arc::clone(&shared);
            let share = move || shared.0.connections.share(parent, &shared.0.policy);
            std::thread::Builder::new().spawn(share)?;
        }
        let serve = move || {
            let (broker, listener) = &*shared;
            listener.prefer_quick_wakes();
            while let Some(notice) = listener.next() {
                if libc::c_long::from(notice.data.nr) != libc::SYS_connect {
                    broker.answer(notice, listener);
                    continue;
                }
                // A connection may take long, or wait for a person.
                let shared = Arc::clone(&shared);
                if std::thread::Builder::new()
                    .spawn(move || shared.0.answer(notice, &shared.1))
                    .is_err()
                {
                    listener.answer(&notice, Answer::Fail(rustix::io::Errno::AGAIN));
                }
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop)
    }

    fn answer(&self, notice: libc::seccomp_notif, listener: &Listener) {
        let (caller, policy) = (&Caller::of(notice), &self.policy);
        let answer = match caller.call().0 {
            libc::SYS_connect => self.connections.connect(caller, listener, policy),
            libc::SYS_bind => Ok(self.connections.bind(caller, policy)),
            libc::SYS_listen => self.connections.listen(caller),
            libc::SYS_socket => sockets::create(caller),
            libc::SYS_socketpair => sockets::create_pair(caller, listener),
            libc::SYS_truncate => truncation::truncate(caller, policy),
            // What none of these makes goes on to Landlock, so a call that is misread gains nothing.
            _ => attributes::change(caller, policy)
                .or_else(|| ipc::answer(caller))
                .or_else(|| signals::answer(caller))
                .or_else(|| self.memory.as_ref()?.answer(caller))
                .or_else(|| self.opens.open(caller, policy))
                .or_else(|| self.work.as_ref()?.change(caller, listener, policy))
                .unwrap_or(Ok(Answer::Continue)),
        };
        listener.answer(&notice, answer.unwrap_or_else(Answer::Fail));
    }
}
