//! The files of the `full` level: a new root that holds only what the policy shows.
//!
//! Each mount is placed relative to the one above it and through no symlink, because some of the
//! folders on the way belong to the task.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};

use super::policy::{Policy, Right, Rule};
use super::system::DEVICES;
use crate::network::RESOLVER;
use crate::paths::{create_beneath, folder_beneath, is_within, resolve};

const READ_ONLY: u64 = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID;

/// Root can change the machine through these with no capability.
const KERNEL_SETTINGS: [&str; 7] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"];

/// Builds the root and moves this process into it.
pub fn enter(policy: &Policy) -> io::Result<()> {
    let mut root = Root { policy, placed: Vec::new(), to_seal: Vec::new(), home: None };
    for (index, rule) in policy.rules.iter().enumerate() {
        let at = |error: io::Error| {
            io::Error::other(format!("cannot show {}: {error}", rule.path.display()))
        };
        match root.apply(rule) {
            // It has gone since the policy was made.
            Err(_) if !rule.source.exists() => {}
            applied => applied.map_err(at)?,
        }
        if index == 0 {
            root.add_devices_and_processes()?;
        }
    }
    root.add_links();
    root.add_resolver()?;
    root.close_sockets();
    for mount in &root.to_seal {
        restrict(mount, c"", READ_ONLY, false)?;
    }
    rustix::process::fchdir(&root.placed[0].1)?;
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

struct Root<'a> {
    policy: &'a Policy,
    /// Each mount, by the path at which the program sees it.
    placed: Vec<(PathBuf, OwnedFd)>,
    /// The empty file systems, which become read-only once the mounts in them are made.
    to_seal: Vec<OwnedFd>,
    /// The overlay of the whole home folder, once it has been tried.
    home: Option<Option<PathBuf>>,
}

impl Root<'_> {
    fn apply(&mut self, rule: &Rule) -> io::Result<()> {
        let above = rule.path.parent().and_then(|parent| self.policy.rule(parent));
        let mount = match rule.right {
            Right::Hidden
                if above.is_some_and(|it| it.right == Right::Write && !it.shows_itself()) =>
            {
                // Nothing is there to hide. But a write to the checkout must not seem to succeed.
                let mut others = self.policy.rules.iter().filter(|it| it.path != rule.path);
                if !others.any(|other| is_within(&other.path, &rule.path)) {
                    return Ok(());
                }
                self.empty()?
            }
            // The rule for where it leads decides.
            _ if rule.source.is_symlink() => return Ok(()),
            Right::Hidden if rule.path.is_dir() => self.empty()?,
            // Mounting on a file that is missing would create it.
            _ if rule.path.symlink_metadata().is_err() && rule.source == rule.path => return Ok(()),
            Right::Hidden => closed_file()?,
            Right::Read => bind(&rule.source, READ_ONLY)?,
            Right::Layered => self.layered(rule)?,
            Right::Write => bind(&rule.source, MOUNT_ATTR_NOSUID)?,
        };
        self.place(&rule.path, mount)
    }

    fn empty(&mut self) -> io::Result<OwnedFd> {
        let mount = new_file_system(c"tmpfs", &[(c"mode", c"755")])?;
        self.to_seal.push(mount.try_clone()?);
        Ok(mount)
    }

    /// One overlay serves all that is in the home folder, unless the kernel refuses that, as it does
    /// if something is mounted there. Where it has no overlays at all, a toolchain is read-only.
    fn layered(&mut self, rule: &Rule) -> io::Result<OwnedFd> {
        let outside: PathBuf =
            Path::new("outside").iter().chain(rule.path.iter().skip(1)).collect();
        let within = rule.path.strip_prefix(&self.policy.home).unwrap_or(&outside);
        if rule.source == rule.path && within != outside {
            if self.home.is_none() {
                self.home = Some(self.overlay(&self.policy.home, Path::new("")).ok());
            }
            if let Some(Ok(mount)) = self
                .home
                .iter()
                .flatten()
                .map(|it| bind(&it.join(within), MOUNT_ATTR_NOSUID))
                .next()
            {
                return Ok(mount);
            }
        }
        match self.overlay(&rule.source, within) {
            Ok(overlay) => bind(&overlay, MOUNT_ATTR_NOSUID),
            Err(_) => {
                let own = self.policy.own_home();
                let is_cache = super::lifetime_in_layer(&Path::new(super::home::HOME).join(within))
                    == super::Lifetime::Slot;
                if !is_cache || !rule.source.is_dir() {
                    return bind(&rule.source, READ_ONLY);
                }
                folder_beneath(open(&own)?, within)?;
                bind(&own.join(within), MOUNT_ATTR_NOSUID)
            }
        }
    }

    /// Mounts an overlay of `lower` outside the new root, and returns where.
    fn overlay(&self, lower: &Path, within: &Path) -> io::Result<PathBuf> {
        let work = self
            .policy
            .scratch
            .join(self.placed.len().to_string() + if within == "" { "-home" } else { "" });
        fs::create_dir_all(&work)?;
        let upper =
            folder_beneath(open(&self.policy.layer)?, &Path::new(super::home::UPPER).join(within))?;
        let folders = [open(lower)?, upper, open(&work)?];
        let [lower, upper, workdir] =
            folders.each_ref().map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
        // Without `volatile`, the end of every command would flush the whole disk.
        let options = format!(
            "lowerdir={lower},upperdir={upper},workdir={workdir},userxattr,volatile,index=off"
        );
        rustix::mount::mount(
            c"overlay",
            &work,
            c"overlay",
            MountFlags::NOSUID,
            &*CString::new(options)?,
        )?;
        // The kernel makes these with no permissions, and the user could not remove them.
        for made in ["work", "work/incompat", "work/incompat/volatile"] {
            rustix::fs::chmodat(&folders[2], made, Mode::RWXU, rustix::fs::AtFlags::empty()).ok();
        }
        Ok(work)
    }

    /// The folder that `path` is in, as the program will see it.
    fn parent(&self, path: &Path) -> io::Result<OwnedFd> {
        let folder = path.parent().unwrap_or(path);
        let above = self.placed.iter().filter(|(place, _)| is_within(folder, place));
        let (place, mount) = above
            .max_by_key(|(place, _)| place.as_os_str().len())
            .ok_or(io::ErrorKind::NotFound)?;
        folder_beneath(mount, folder.strip_prefix(place).unwrap_or(folder))
    }

    fn place(&mut self, path: &Path, mount: OwnedFd) -> io::Result<()> {
        let target = match path.file_name() {
            None => open(path)?,
            Some(name) if FileType::from_raw_mode(rustix::fs::fstat(&mount)?.st_mode).is_dir() => {
                folder_beneath(self.parent(path)?, name.as_ref())?
            }
            Some(name) => {
                let folder = self.parent(path)?;
                // It fails if the file is there, and then needs no making.
                rustix::fs::mknodat(
                    &folder,
                    name,
                    FileType::RegularFile,
                    Mode::from_raw_mode(0o644),
                    0,
                )
                .ok();
                rustix::fs::openat(
                    folder,
                    name,
                    OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )?
            }
        };
        let by_descriptors =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        rustix::mount::move_mount(&mount, c"", target, c"", by_descriptors)?;
        self.placed.push((path.into(), mount));
        Ok(())
    }

    fn add_devices_and_processes(&mut self) -> io::Result<()> {
        let devices = new_file_system(c"tmpfs", &[(c"mode", c"755")])?;
        let links = [
            ("fd", "/proc/self/fd"),
            ("stdin", "fd/0"),
            ("stdout", "fd/1"),
            ("stderr", "fd/2"),
            ("ptmx", "pts/ptmx"),
        ];
        for (name, target) in links {
            rustix::fs::symlinkat(target, &devices, name)?;
        }
        rustix::fs::mkdirat(&devices, "shm", Mode::empty())?;
        rustix::fs::chmodat(
            &devices,
            "shm",
            Mode::from_raw_mode(0o1777),
            rustix::fs::AtFlags::empty(),
        )?;
        self.place("/dev".as_ref(), devices)?;
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            self.place(device, bind(device, READ_ONLY)?)?;
        }
        self.place(
            "/dev/pts".as_ref(),
            new_file_system(c"devpts", &[(c"ptmxmode", c"666"), (c"mode", c"620")])?,
        )?;
        let processes = new_file_system(c"proc", &[])?;
        self.place("/proc".as_ref(), processes.try_clone()?)?;
        for name in KERNEL_SETTINGS.into_iter().filter(|_| rustix::process::geteuid().is_root()) {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            match rustix::mount::open_tree(&processes, name, flags) {
                Err(rustix::io::Errno::NOENT) => {}
                mount => {
                    let mount = mount?;
                    restrict(&mount, c"", READ_ONLY, false)?;
                    self.place(&Path::new("/proc").join(name), mount)?;
                }
            }
        }
        Ok(())
    }

    /// One that cannot be made is there already, or the task has put something in its way.
    fn add_links(&self) {
        for link in &self.policy.links {
            let is_there = self.policy.rule(&link.path).is_some_and(Rule::shows_itself);
            if !is_there
                && let (Ok(folder), Some(name)) = (self.parent(&link.path), link.path.file_name())
            {
                rustix::fs::symlinkat(&link.target, folder, name).ok();
            }
        }
    }

    fn add_resolver(&mut self) -> io::Result<()> {
        let file = resolve("/etc/resolv.conf".as_ref());
        if !file.is_file() {
            return Ok(());
        }
        create_beneath(
            &self.policy.layer,
            "resolv.conf".as_ref(),
            &format!("nameserver {}\n", RESOLVER.ip()),
        )?;
        self.place(&file, bind(&self.policy.layer.join("resolv.conf"), READ_ONLY)?)
    }

    /// A read-only mount does not close a socket in it. The broker refuses connections; this also
    /// stops datagrams, and holds where there is no broker.
    fn close_sockets(&mut self) {
        for socket in self.policy.closed_sockets.clone() {
            if socket.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
                closed_file().and_then(|mount| self.place(&socket, mount)).ok();
            }
        }
    }
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A copy of the mounts at and beneath `source`, not yet placed.
fn bind(source: &Path, restrictions: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let mount = rustix::mount::open_tree(open(source)?, c"", flags)?;
    restrict(&mount, c"", restrictions, true)?;
    Ok(mount)
}

/// A file that not even root can open.
fn closed_file() -> io::Result<OwnedFd> {
    bind("/dev/null".as_ref(), READ_ONLY | MOUNT_ATTR_NODEV)
}

fn new_file_system(kind: &CStr, options: &[(&CStr, &CStr)]) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        rustix::mount::fsconfig_set_string(&context, *key, *value)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(
        context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::MOUNT_ATTR_NOSUID,
    )?)
}

pub fn restrict(at: impl AsFd, path: &CStr, restrictions: u64, recursive: bool) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: restrictions, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (at, size) = (at.as_fd().as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the kernel only reads the path and the attributes, which outlive the call.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, at, path.as_ptr(), flags, &attributes, size)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
