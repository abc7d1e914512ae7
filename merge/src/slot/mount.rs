//! Telling whether a file system may have lost what was written to it and not flushed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// One mounting of a file system. For as long as it lasts, whatever was written can be read back,
/// whichever processes die.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mount {
    boot: String,
    device: u64,
    /// Differs each time that the device is mounted during one boot.
    serial: Option<u64>,
}

impl Mount {
    /// The one that holds the slot at `dir`, which need not exist yet.
    pub fn of_slot(dir: &Path) -> Option<Self> {
        let path = dir.parent()?;
        let device = path.metadata().ok()?.dev();
        Some(Self { boot: boot_id(), device, serial: serial(path, device) })
    }
}

/// When this machine was started, if that is known.
pub(super) fn boot_time() -> Option<SystemTime> {
    let counters = fs::read_to_string("/proc/stat").ok()?;
    let seconds = counters.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())?;
    Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

#[cfg(target_os = "linux")]
fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

#[cfg(not(target_os = "linux"))]
fn boot_id() -> String {
    static ID: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let mut sysctl = std::process::Command::new("/usr/sbin/sysctl");
        let printed = sysctl.args(["-n", "kern.bootsessionuuid"]).output();
        String::from_utf8_lossy(&printed.map(|output| output.stdout).unwrap_or_default()).into()
    });
    ID.trim().into()
}

/// ext4 and XFS make a folder in sysfs at each mounting, whose inode number is the same in every
/// container and namespace. The mount's own id is not, so it causes more doubt than is needed.
#[cfg(target_os = "linux")]
fn serial(path: &Path, device: u64) -> Option<u64> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, major, minor, statx};

    /// `STATX_MNT_ID_UNIQUE`. Kernels before 6.8 answer with an id that they reuse.
    const UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);
    let in_sysfs = || {
        let link = format!("/sys/dev/block/{}:{}", major(device), minor(device));
        let name = fs::read_link(link).ok()?.file_name()?.to_owned();
        let folder = |kind| Path::new("/sys/fs").join(kind).join(&name).metadata().ok();
        ["ext4", "xfs"].into_iter().find_map(folder).map(|found| found.ino())
    };
    let mount_id = || statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID | UNIQUE).ok();
    in_sysfs().or_else(|| Some(mount_id()?.stx_mnt_id))
}

#[cfg(not(target_os = "linux"))]
fn serial(_: &Path, _: u64) -> Option<u64> {
    None
}
