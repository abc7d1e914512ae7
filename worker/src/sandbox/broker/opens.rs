//! Files that Landlock could grant only together with too much else: the folders above what is
//! shown, which programs list, a program's own pseudo-terminals, and the policy's copies.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::caller::{Caller, path_to};
use super::filter::{Filter, When};
use super::listener::Answer;
use crate::sandbox::policy::Right;
use crate::sandbox::{Level, Policy};

/// Opens the other end of a pseudo-terminal.
const TIOCGPTPEER: i32 = 0x5441;

pub fn watch(filter: &mut Filter, policy: &Policy) {
    let flags = libc::O_DIRECTORY | libc::O_RDWR;
    let when = |at| if policy.copies.is_empty() { When::HasAny(at, flags) } else { When::Always };
    filter.hold(libc::SYS_openat, when(2));
    #[cfg(target_arch = "x86_64")]
    filter.hold(libc::SYS_open, when(1));
    filter.hold(libc::SYS_ioctl, When::Is(1, TIOCGPTPEER));
}

#[derive(Default)]
pub struct Opens {
    /// The device and inode of each folder that may be listed.
    listable: OnceLock<HashSet<(u64, u64)>>,
}

impl Opens {
    /// `None` leaves the call to others.
    pub fn open(&self, caller: &Caller, policy: &Policy) -> Option<Result<Answer, Errno>> {
        let (folder, address, flags) = match caller.modern_call() {
            _ if policy.machine.level == Level::Full => return None,
            (libc::SYS_openat, [folder, address, flags, ..]) => (folder, address, flags),
            (libc::SYS_ioctl, [master, _, flags, ..]) => {
                let index = caller.field(&format!("fdinfo/{}", master as i32), "tty-index")?;
                return Some(terminal(&index, OFlags::from_bits_retain(flags as u32)));
            }
            _ => return None,
        };
        let (name, flags) = (caller.name(address).ok()?, OFlags::from_bits_retain(flags as u32));
        if !flags.contains(OFlags::DIRECTORY) {
            if let Some(copy) = copy_of(caller, policy, folder, &name)
                && !flags.intersects(OFlags::PATH | OFlags::RDWR | OFlags::WRONLY)
            {
                let file = rustix::fs::open(copy, OFlags::CLOEXEC, Mode::empty());
                return Some(file.map(|file| Answer::File(file, flags)));
            }
            let index = name.strip_prefix("/dev/pts").ok()?.to_str()?;
            return has_master(caller, index).then(|| terminal(index, flags));
        } else if flags.intersects(OFlags::PATH | OFlags::RDWR | OFlags::WRONLY) {
            return None;
        }
        let file = caller.find(folder, &name, !flags.contains(OFlags::NOFOLLOW)).ok()?;
        let found = fs::metadata(path_to(&file)).ok()?;
        self.listable.get_or_init(|| listable(policy)).get(&(found.dev(), found.ino()))?;
        let opened =
            rustix::fs::open(path_to(&file), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        Some(opened.map(|folder| Answer::File(folder, flags)))
    }
}

fn copy_of<'a>(caller: &Caller, policy: &'a Policy, folder: u64, name: &Path) -> Option<&'a Path> {
    policy.copies.iter().find(|copy| copy.path.file_name() == name.file_name())?;
    let real = fs::read_link(path_to(&caller.find(folder, name, true).ok()?)).ok()?;
    policy.copies.iter().find(|copy| copy.path == real).map(|copy| &*copy.target)
}

/// The folders above what is shown.
fn listable(policy: &Policy) -> HashSet<(u64, u64)> {
    let areas = policy.areas(Right::Read);
    let folders: HashSet<&Path> =
        areas.iter().flat_map(|area| area.root.ancestors().skip(1)).collect();
    folders.iter().filter_map(|it| it.metadata().ok()).map(|it| (it.dev(), it.ino())).collect()
}

/// Whether the caller or its parent has that terminal's other end.
fn has_master(caller: &Caller, index: &str) -> bool {
    let parent =
        caller.field("status", "PPid").map(|id| PathBuf::from(format!("/proc/{id}/fdinfo")));
    let folders = [caller.entry("fdinfo")].into_iter().chain(parent);
    let mut files = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let line = format!("\ntty-index:\t{index}\n");
    files.any(|file| fs::read_to_string(file.path()).is_ok_and(|text| text.contains(&line)))
}

fn terminal(index: &str, flags: OFlags) -> Result<Answer, Errno> {
    let ours = flags & (OFlags::RDWR | OFlags::WRONLY | OFlags::NONBLOCK)
        | OFlags::NOCTTY
        | OFlags::CLOEXEC;
    rustix::fs::open(format!("/dev/pts/{index}"), ours, Mode::empty())
        .map(|file| Answer::File(file, flags))
}
