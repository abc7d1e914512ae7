//! The path rules of the `basic` level.
//!
//! Landlock can only allow. An area with exceptions is therefore granted entry by entry, down the
//! folders that lead to them, and those folders themselves take no new entries.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Policy;
use super::policy::Right;

/// Before this, no file could be moved to another folder.
const OLDEST_ABI: i64 = 2;
/// Before this, seccomp has to judge truncation.
pub const TRUNCATION_ABI: i64 = 3;
const SIGNAL_SCOPE_ABI: i64 = 6;

/// The kernel's version of Landlock, if that works.
pub fn probe() -> Result<i64, String> {
    let abi = abi()?;
    let rules = ruleset(writing(abi), abi).map_err(|error| error.to_string())?;
    // Landlock binds one thread, so a spare one can try it out.
    match std::thread::spawn(move || enforce(rules)).join() {
        Ok(Ok(())) => Ok(abi),
        _ => Err("the kernel has Landlock but did not enforce its rules".to_owned()),
    }
}

fn abi() -> Result<i64, String> {
    const ASK_VERSION: libc::c_uint = 1;
    let no_attributes = std::ptr::null::<libc::c_void>();
    // SAFETY: with this flag the call reads no memory and creates nothing.
    let answer = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, no_attributes, 0usize, ASK_VERSION)
    };
    judge(if answer < 0 { Err(io::Error::last_os_error()) } else { Ok(answer as _) })
}

fn judge(abi: io::Result<i64>) -> Result<i64, String> {
    match abi {
        Ok(abi) if abi >= OLDEST_ABI => Ok(abi),
        Ok(abi) => Err(format!(
            "this kernel's Landlock (ABI {abi}) cannot let files move between folders, \
             which takes ABI {OLDEST_ABI}, as in Linux 5.19"
        )),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            Err("Landlock is turned off in this kernel's `lsm=` boot parameter".to_owned())
        }
        Err(error) => Err(format!("this kernel or container has no Landlock ({error})")),
    }
}

fn writing(abi: i64) -> BitFlags<AccessFs> {
    AccessFs::from_write(if abi < TRUNCATION_ABI { ABI::V2 } else { ABI::V3 })
}

fn ruleset(handled: BitFlags<AccessFs>, abi: i64) -> Result<RulesetCreated, Box<dyn Error>> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = strict.handle_access(handled)?;
    if abi >= SIGNAL_SCOPE_ABI {
        ruleset = ruleset.scope(Scope::Signal)?;
    }
    Ok(ruleset.create()?)
}

pub fn build(policy: &Policy, abi: i64) -> Result<RulesetCreated, Box<dyn Error>> {
    let (read, write) = (BitFlags::from(AccessFs::ReadFile), writing(abi));
    // Programs list the folders above their own, which only the broker can allow without all the rest.
    let list = if policy.machine.has_broker { AccessFs::ReadDir.into() } else { BitFlags::empty() };
    let mut rules = ruleset(read | write | list, abi)?;
    let write = write & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    for (right, access) in [(Right::Read, read), (Right::Write, write)] {
        for area in policy.areas(right) {
            let holes = area.except.iter().filter_map(|hole| hole.strip_prefix(area.root).ok());
            if let Some(root) = open(CWD, area.root.as_os_str())? {
                grant(&mut rules, root, &holes.collect::<Vec<_>>(), access)?;
            }
        }
    }
    // With no exceptions, since `grep -r` and its kin could not even open a folder above one.
    for area in policy.areas(Right::Read).iter().filter(|_| !list.is_empty()) {
        if let Some(root) = open(CWD, area.root.as_os_str())?.filter(|_| area.root.is_dir()) {
            grant(&mut rules, root, &[], list)?;
        }
    }
    Ok(rules)
}

/// Grants `access` to what is at `place`, but for `holes`, which are relative to it.
fn grant(
    rules: &mut RulesetCreated,
    place: OwnedFd,
    holes: &[&Path],
    access: BitFlags<AccessFs>,
) -> Result<(), Box<dyn Error>> {
    if holes.iter().any(|hole| hole.as_os_str().is_empty()) {
        return Ok(());
    }
    let access = match FileType::from_raw_mode(rustix::fs::fstat(&place)?.st_mode) {
        // What a link leads to is judged where it is.
        FileType::Symlink => return Ok(()),
        FileType::Directory if !holes.is_empty() => {
            return grant_entries(rules, place, holes, access);
        }
        FileType::Directory => access,
        _ => access & AccessFs::from_file(ABI::V3),
    };
    match rules.add_rule(PathBeneath::new(place, access)) {
        // A mounted namespace file takes no rule, and needs none.
        Err(error) if is_internal_file(&error) => Ok(()),
        added => Ok(added.map(drop)?),
    }
}

fn is_internal_file(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.any(|cause| cause.downcast_ref().and_then(io::Error::raw_os_error) == Some(libc::EBADFD))
}

fn grant_entries(
    rules: &mut RulesetCreated,
    folder: OwnedFd,
    holes: &[&Path],
    access: BitFlags<AccessFs>,
) -> Result<(), Box<dyn Error>> {
    let mut ways: BTreeMap<&OsStr, Vec<&Path>> = BTreeMap::new();
    for hole in holes {
        let mut parts = hole.iter();
        if let Some(first) = parts.next() {
            ways.entry(first).or_default().push(parts.as_path());
        }
    }
    let listing =
        rustix::fs::openat(&folder, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    for entry in listing.and_then(Dir::new).into_iter().flatten().map_while(Result::ok) {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "."
            && name != ".."
            && !ways.contains_key(name)
            && let Some(place) = open(&folder, name)?
        {
            grant(rules, place, &[], access)?;
        }
    }
    // By name, since a folder such as `/home` may allow passing through but not listing.
    for (name, holes) in ways {
        if let Some(place) = open(&folder, name)? {
            grant(rules, place, &holes, access)?;
        }
    }
    Ok(())
}

/// `None` for what is gone or out of reach, which then stays denied.
fn open(at: impl AsFd, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::openat(at, name, flags, Mode::empty()) {
        Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(error.into()),
        opened => Ok(opened.ok()),
    }
}

pub fn enforce(rules: RulesetCreated) -> io::Result<()> {
    match rules.restrict_self().map_err(io::Error::other)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_cannot_keep_the_promise_are_refused() {
        assert!(judge(Ok(1)).unwrap_err().contains("Linux 5.19"));
        assert!(judge(Err(Errno::NOSYS.into())).unwrap_err().contains("no Landlock"));
        assert!(judge(Err(Errno::OPNOTSUPP.into())).unwrap_err().contains("lsm="));
        assert_eq!(judge(Ok(2)), Ok(2));
    }
}
