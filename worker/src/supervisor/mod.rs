//! The supervisor: it holds the leases, starts one program, and ends all that the program starts.
//!
//! It is two processes in a session of their own, both subreapers and both outside the sandbox.
//! The *keeper* runs the program and talks to the parent; the *guard* is the keeper's parent.
//! Both hold the leases, and when either is killed the other ends the tree. At the `full` level the
//! keeper is process 1 of the program's namespace, and the tree cannot outlive it.

mod session;
mod start;
pub(crate) mod table;
mod tree;
mod watch;
pub(crate) mod wire;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use rustix::process::{Pid, Signal};

pub(crate) use self::session::shielded;
use self::tree::Tree;
use self::watch::Watch;
use self::wire::{Launch, Order, Report, Reporter};
use crate::sandbox::{SCOPE_LINK, platform};
use crate::{Ended, Used};

const ARGUMENT: &str = "__supervise";

/// Where this process was started from, noted before anything can replace the file.
static OWN_PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

/// Becomes the supervisor or the watcher, never to return, if this process was started as one.
///
/// `main` must call this first, before any thread or runtime exists.
pub fn supervise_if_asked() {
    crate::sandbox::watcher::watch_if_asked();
    if std::env::args_os().nth(1).is_none_or(|first| first != ARGUMENT) {
        LazyLock::force(&OWN_PATH);
        return;
    }
    close_inherited_files();
    let Ok(channel) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        std::process::exit(2)
    };
    let channel = Reporter(Arc::new(channel));
    if let Err(error) = supervise(&channel) {
        channel.send(&Report::Failed(error.to_string()));
        std::process::exit(2);
    }
    std::process::exit(0)
}

/// The scopes of the supervisors among this process's ancestors, nearest first.
pub fn enclosing_scopes() -> Vec<PathBuf> {
    let ancestors = std::iter::successors(rustix::process::getppid(), |pid| table::parent(*pid));
    let mut scopes: Vec<_> = ancestors.filter_map(|pid| table::operand(pid, ARGUMENT)).collect();
    scopes.dedup();
    // The sandbox there refuses `ps`, which shows other processes' variables. A task gains nothing
    // by changing the link, as the parent asks `scope_of_descendant` who is calling.
    if cfg!(target_os = "macos") && scopes.is_empty() {
        scopes.extend(std::env::home_dir().and_then(|home| home.join(SCOPE_LINK).read_link().ok()));
    }
    scopes
}

/// The scope of the supervisor that this process started and that has `pid` beneath it.
///
/// Nothing beneath a supervisor can pass for one: only this process's own child is asked.
pub fn scope_of_descendant(pid: i32) -> Option<PathBuf> {
    let mut ancestors = std::iter::successors(Pid::from_raw(pid), |pid| table::parent(*pid));
    let own = Some(rustix::process::getpid());
    table::operand(ancestors.find(|pid| table::parent(*pid) == own)?, ARGUMENT)
}

/// The command lines of the processes beneath the supervisor `pid`.
pub(crate) fn commands_beneath(pid: u32) -> Vec<String> {
    let Some(pid) = Pid::from_raw(pid as i32) else { return Vec::new() };
    let members = tree::select(table::list().unwrap_or_default(), pid, pid);
    members.iter().filter_map(|member| table::command_line(member.pid)).collect()
}

/// The command that starts a supervisor; its stdin must be the socket, and it must be [`shielded`].
pub(crate) fn command(binary: &Path, scope: &Path) -> tokio::process::Command {
    // The running image outlives an upgrade or a `cargo clean` of its file.
    let own = cfg!(target_os = "linux") && OWN_PATH.as_deref() == Some(binary);
    let mut command =
        tokio::process::Command::new(if own { Path::new("/proc/self/exe") } else { binary });
    command.arg0(binary).arg(ARGUMENT).arg(scope).env_clear();
    for name in ["LD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"] {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    command
}

fn supervise(channel: &Reporter) -> io::Result<()> {
    session::leave_parents()?;
    let mut leases = wire::receive_files(&channel.0)?.into_iter();
    let files = leases.next_array().ok_or_else(|| io::Error::other("too few files were sent"))?;
    let launch = Launch::decode(&mut &*channel.0)?;
    let guard = rustix::process::getpid();
    adopt_orphans()?;
    if let Some(Err(error)) = launch.policy.as_ref().map(platform::before_fork) {
        channel.send(&Report::NoSandbox(error.to_string()));
        return Ok(());
    }
    // SAFETY: this process has one thread, so the child may do all that the parent could.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    let outcome = match Pid::from_raw(forked) {
        None => keep(channel, launch, files, guard),
        Some(keeper) => {
            drop(files);
            stand_guard(keeper)
        }
    };
    // The parent takes the socket's end to mean that the leases are free.
    drop(leases);
    outcome
}

fn stand_guard(keeper: Pid) -> io::Result<()> {
    release_streams()?;
    let mut watch = Watch::new(None)?;
    let mut tree = Tree::new(keeper);
    while tree.reap()?.is_none() {
        if watch.order.take().is_some() {
            rustix::process::kill_process(keeper, Signal::TERM)?;
        }
        // A keeper that something has stopped could end nothing.
        rustix::process::kill_process(keeper, Signal::CONT)?;
        watch.wait(None)?;
    }
    watch.order = Some(Order::Kill);
    tree.end(&mut watch, |_| {})
}

fn keep(channel: &Reporter, launch: Launch, files: [OwnedFd; 2], guard: Pid) -> io::Result<()> {
    adopt_orphans()?;
    let mut watch = Watch::new(Some(&channel.0))?;
    // The first process of a namespace can see neither its parent nor its parent's session.
    let is_first = rustix::process::getpid() == Pid::INIT;
    if is_first {
        rustix::process::setsid()?;
    }
    follow_parent((!is_first).then_some(guard), Signal::TERM)?;
    let program = match start::start(launch, files, channel) {
        Ok(program) => program,
        Err(refusal) => {
            channel.send(&refusal);
            return Ok(());
        }
    };
    channel.send(&Report::Started);
    release_streams()?;

    let mut tree = Tree::new(program);
    let ended = loop {
        match tree.reap()? {
            Some(exit) => break Ended::Exited(exit),
            None if watch.order.is_some() => break Ended::Stopped,
            None => watch.wait(None)?,
        }
    };
    tree.end(&mut watch, |pid| channel.send(&Report::Survivor(pid.as_raw_pid())))?;
    platform::after_end();
    channel.send(&Report::Used(Used::by_children()));
    channel.send(&Report::Ended(ended));
    Ok(())
}

/// Files that the user's shell left open would be a way around the sandbox.
fn close_inherited_files() {
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|number| *number > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(number) };
    }
}

/// Lets the parent see the end of the program's output when the program closes it.
fn release_streams() -> io::Result<()> {
    // Not `/dev/null`, which is out of reach while the keeper changes the root.
    let (unread, _) = io::pipe()?;
    rustix::stdio::dup2_stdout(&unread)?;
    Ok(rustix::stdio::dup2_stderr(&unread)?)
}

#[cfg(target_os = "linux")]
fn adopt_orphans() -> io::Result<()> {
    // Under another name, the supervisor survives a `killall -9 deepcode` and cleans up after it.
    rustix::thread::set_name(c"dc-supervisor")?;
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

#[cfg(not(target_os = "linux"))]
fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Has `signal` sent to this process when `parent` dies, where the system can do that.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn follow_parent(parent: Option<Pid>, signal: Signal) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(signal))?;
    if rustix::process::getppid() != parent {
        return Err(io::Error::other("it was killed while starting"));
    }
    Ok(())
}
