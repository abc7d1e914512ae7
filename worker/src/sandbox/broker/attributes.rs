//! Changes to a file's mode, owner, times and extended attributes, which Landlock does not judge.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use libc::{AT_FDCWD, c_long};
use rustix::fs::{AtFlags, CWD, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use super::caller::{Caller, errno, path_to};
use super::filter::{Filter, When};
use super::listener::Answer;
use crate::sandbox::Policy;

const FCHMODAT2: c_long = 452;
/// `setxattrat`, `removexattrat` and `file_setattr`. Programs fall back on the older calls.
const NEWEST: [c_long; 3] = [463, 466, 469];

/// How a call's first arguments name the file.
#[derive(Clone, Copy)]
enum Naming {
    Descriptor,
    Path,
    /// A path, and not what it leads to if it is a symlink.
    Link,
    /// A folder and a path, with the index of the flags if there are any.
    At(Option<usize>),
}

/// What its next arguments change.
#[derive(Clone, Copy)]
enum Change {
    Mode,
    Owner,
    /// With the nanoseconds in a unit of its fractions, or 0 if it has none.
    Times(i64),
    SetAttribute,
    RemoveAttribute,
}

const CALLS: &[(c_long, Naming, Change)] = &[
    (libc::SYS_fchmod, Naming::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Naming::At(None), Change::Mode),
    (FCHMODAT2, Naming::At(Some(3)), Change::Mode),
    (libc::SYS_fchown, Naming::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Naming::At(Some(4)), Change::Owner),
    (libc::SYS_utimensat, Naming::At(Some(3)), Change::Times(1)),
    (libc::SYS_setxattr, Naming::Path, Change::SetAttribute),
    (libc::SYS_lsetxattr, Naming::Link, Change::SetAttribute),
    (libc::SYS_fsetxattr, Naming::Descriptor, Change::SetAttribute),
    (libc::SYS_removexattr, Naming::Path, Change::RemoveAttribute),
    (libc::SYS_lremovexattr, Naming::Link, Change::RemoveAttribute),
    (libc::SYS_fremovexattr, Naming::Descriptor, Change::RemoveAttribute),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Naming::Path, Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Naming::Path, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Naming::Link, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Naming::Path, Change::Times(0)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Naming::Path, Change::Times(1000)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Naming::At(None), Change::Times(1000)),
];

pub fn watch(filter: &mut Filter) {
    CALLS.iter().for_each(|(call, ..)| filter.hold(*call, When::Always));
    NEWEST.into_iter().for_each(|call| filter.answer(call, When::Always, libc::ENOSYS));
}

/// `None` if the call is not one of these.
pub fn change(caller: &Caller, policy: &Policy) -> Option<Result<Answer, Errno>> {
    let &(_, naming, change) = CALLS.iter().find(|(call, ..)| *call == caller.call().0)?;
    let make = || {
        let (file, rest) = find(caller, naming)?;
        let path = fs::read_link(path_to(&file)).map_err(errno)?;
        let has_no_path = path.is_relative() || path.to_string_lossy().starts_with("/memfd:");
        let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if !has_no_path && (is_device || !policy.may_write(&path)) {
            // `touch /dev/null` is common, and means nothing.
            let is_idle = is_device && matches!(change, Change::Times(_));
            return if is_idle { Ok(()) } else { Err(Errno::PERM) };
        }
        apply(caller, &file, change, rest)
    };
    Some(make().map(|()| Answer::Done))
}

/// The file, and the arguments that follow its name.
fn find(caller: &Caller, naming: Naming) -> Result<(OwnedFd, [u64; 4]), Errno> {
    let arguments @ [a, b, c, d, e, f] = caller.call().1;
    let named = |folder, address, flags: i32| match caller.name(address)? {
        name if name.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH == 0 => {
            Err(Errno::NOENT)
        }
        name => caller.find(folder, &name, flags & libc::AT_SYMLINK_NOFOLLOW == 0),
    };
    let open = || caller.find(a, Path::new(""), true).map_err(|_| Errno::BADF);
    Ok(match naming {
        Naming::Descriptor => (open()?, [b, c, d, e]),
        Naming::Path => (named(AT_FDCWD as u64, a, 0)?, [b, c, d, e]),
        Naming::Link => (named(AT_FDCWD as u64, a, libc::AT_SYMLINK_NOFOLLOW)?, [b, c, d, e]),
        Naming::At(_) if b == 0 => (open()?, [c, d, e, f]),
        Naming::At(flags) => {
            (named(a, b, flags.map_or(0, |at| arguments[at] as i32))?, [c, d, e, f])
        }
    })
}

fn apply(
    caller: &Caller,
    file: &OwnedFd,
    change: Change,
    [a, b, c, d]: [u64; 4],
) -> Result<(), Errno> {
    let path = path_to(file);
    // The others take capabilities that the supervisor may have and the program has not.
    let attribute = || match caller.name(a)? {
        name if ["user.", "system.posix_acl_"]
            .iter()
            .any(|it| name.to_string_lossy().starts_with(it)) =>
        {
            Ok(name)
        }
        _ => Err(Errno::OPNOTSUPP),
    };
    match change {
        Change::Mode => rustix::fs::chmod(path, Mode::from_raw_mode(a as u32 & 0o7777)),
        Change::Owner => {
            let [user, group] = [a, b].map(|id| Some(id as u32).filter(|id| *id != u32::MAX));
            rustix::fs::chownat(
                file,
                "",
                user.map(Uid::from_raw),
                group.map(Gid::from_raw),
                AtFlags::EMPTY_PATH,
            )
        }
        Change::Times(unit) => {
            rustix::fs::utimensat(CWD, path, &times(caller, a, unit)?, AtFlags::empty())
        }
        Change::SetAttribute if c > 1 << 16 => Err(Errno::TOOBIG),
        Change::SetAttribute => rustix::fs::setxattr(
            path,
            attribute()?,
            &caller.read(b, c as usize)?,
            XattrFlags::from_bits_retain(d as u32),
        ),
        Change::RemoveAttribute => rustix::fs::removexattr(path, attribute()?),
    }
}

fn times(caller: &Caller, address: u64, unit: i64) -> Result<Timestamps, Errno> {
    let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
    let bytes = if address == 0 {
        Vec::new()
    } else {
        caller.read(address, if unit == 0 { 16 } else { 32 })?
    };
    let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|it| i64::from_ne_bytes(*it)).collect();
    let time = |tv_sec, fraction: i64| Timespec { tv_sec, tv_nsec: fraction.saturating_mul(unit) };
    let (last_access, last_modification) = match numbers[..] {
        [access, change] => (time(access, 0), time(change, 0)),
        [access, a, change, b] => (time(access, a), time(change, b)),
        _ => (now, now),
    };
    Ok(Timestamps { last_access, last_modification })
}
