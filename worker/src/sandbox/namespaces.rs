//! The namespaces of the `full` level, and finding out whether this machine allows them.

use std::ffi::CStr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{CapabilitySet, UnshareFlags};

/// What a process does to get namespaces of its own. Doing it allocates nothing.
struct Plan {
    flags: UnshareFlags,
    files: Vec<(&'static CStr, String)>,
}

impl Plan {
    fn new() -> io::Result<Self> {
        let flags = UnshareFlags::NEWNS
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWPID
            | UnshareFlags::NEWIPC;
        // In a user namespace, root could no longer act as other users, which test suites do.
        if rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN) {
            return Ok(Self { flags, files: Vec::new() });
        }
        let (user, group) =
            (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let files = vec![
            (c"/proc/self/setgroups", "deny".into()),
            (c"/proc/self/uid_map", format!("{user} {user} 1")),
            (c"/proc/self/gid_map", format!("{group} {group} 1")),
        ];
        Ok(Self { flags: flags | UnshareFlags::NEWUSER, files })
    }

    fn carry_out(&self) -> io::Result<()> {
        // SAFETY: the table of open files is not among the flags.
        unsafe { rustix::thread::unshare_unsafe(self.flags) }?;
        for (path, text) in &self.files {
            let file = rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        // Our mounts must not spread to the machine, and its unmounts must reach us.
        Ok(rustix::mount::mount_change(
            c"/",
            MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
        )?)
    }
}

/// The caller, which has one thread, enters new namespaces. Its next child is their process 1.
pub fn unshare() -> io::Result<()> {
    Plan::new()?.carry_out()
}

pub fn start_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: it holds only numbers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    (request.ifr_name[0], request.ifr_name[1]) = (b'l' as _, b'o' as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as _;
    // SAFETY: the request takes this type.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Tries each step that some machines refuse. Ubuntu allows the namespaces and refuses the mounts,
/// and containers refuse a new `/proc`.
pub fn probe() -> io::Result<()> {
    let plan = Plan::new()?;
    let try_mounts = || {
        start_loopback()?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        rustix::mount::mount(c"proc", c"/proc", c"proc", flags, None)?;
        super::mounts::restrict(CWD, c"/proc", libc::MOUNT_ATTR_RDONLY, false)
    };
    in_child(|| plan.carry_out().and_then(|()| in_child(try_mounts)))
}

/// `work` may only make system calls, since other threads may hold any lock at the fork.
fn in_child(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: the child makes system calls and exits.
    let forked = unsafe { libc::fork() };
    if forked < 0 {
        return Err(io::Error::last_os_error());
    }
    let Some(child) = Pid::from_raw(forked) else {
        let code = work().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EPERM), |()| 0);
        // SAFETY: it ends the process and runs nothing of ours.
        unsafe { libc::_exit(code) }
    };
    let ended =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EPERM))),
    }
}

/// What would make [`probe`] pass.
pub fn to_unlock() -> String {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_ok_and(|it| it.trim() == value)
    };
    let is_container =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|it| Path::new(it).exists());
    let step = if is("user.max_user_namespaces", "0") {
        "run `sudo sysctl user.max_user_namespaces=15000`".into()
    } else if is_container {
        "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`"
            .into()
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        let program = std::env::current_exe().unwrap_or_default();
        format!(
            "put `abi <abi/4.0>, profile deepcode \"{}\" flags=(unconfined) {{ userns, }}` in \
             /etc/apparmor.d/deepcode, and run `sudo apparmor_parser -r /etc/apparmor.d/deepcode`",
            program.display()
        )
    } else if is("kernel.unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`".into()
    } else {
        "run where user namespaces are allowed, on Linux 5.12 or later".to_owned()
    };
    format!("for the full level, {step}")
}
