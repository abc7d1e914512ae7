//! Choosing which of a program's failed opens to name as refused.
//!
//! Tools try many files that they do not need, so the more routine a path is, the more must have
//! gone wrong before it is named.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use deepcode_types::Denial;

use super::toolchains::CACHES;
use super::{Level, Policy, guarded, system};
use crate::environment::Environment;
use crate::paths::is_within;

/// For each failure, of the routine paths.
const MOST_ROUTINE: usize = 5;

/// What shells and line editors read at each start, and the folders of scratch files.
const STARTUP_AND_SCRATCH: &[&str] = &[
    "~/.bash_logout",
    "~/.zlogin",
    "~/.zlogout",
    "~/.inputrc",
    "~/.terminfo",
    "~/.curlrc",
    "~/.wgetrc",
    "~/.npm",
    "$XDG_CACHE_HOME",
    "$XDG_STATE_HOME",
    "$PLATFORM_CACHE",
];

/// An open that the sandbox may have made fail. The path is the one that the program sees.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Miss {
    pub path: PathBuf,
    pub is_write: bool,
}

impl Miss {
    /// It begins with a NUL, so a reader finds the next one after any loss.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn encode(&self) -> Vec<u8> {
        [&[0, if self.is_write { b'w' } else { b'r' }], self.path.as_os_str().as_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (kind, path) = bytes.split_first()?;
        Some(Self { path: OsStr::from_bytes(path).into(), is_write: *kind == b'w' })
    }
}

/// What has to exist for `path` to be opened.
pub fn needed(path: &Path, is_write: bool) -> &Path {
    path.parent().filter(|_| is_write).unwrap_or(path)
}

/// How the work went during which the files were missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Succeeded,
    /// A check, a hook or one of an agent's commands failed. The task may yet succeed.
    StepFailed,
    TaskFailed,
}

/// The parent's end of the pipe in which the broker keeps a program's latest misses.
pub struct Misses(PipeReader);

impl Misses {
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        Ok((Self(reader), writer))
    }

    pub fn reader(&self) -> &PipeReader {
        &self.0
    }

    /// Takes those since the last call, and returns what `judge` makes of the ones worth naming.
    pub fn take(
        &self,
        outcome: Outcome,
        (policy, dir): (&Policy, &Path),
        judge: impl Fn(&Miss) -> Option<Denial>,
    ) -> Vec<Denial> {
        let mut bytes = vec![0; rustix::io::ioctl_fionread(&self.0).unwrap_or_default() as usize];
        let count = (&self.0).read(&mut bytes).unwrap_or_default();
        let records = bytes[..count].split(|byte| *byte == 0).skip(1);
        let all: Vec<_> = records.filter_map(Miss::decode).collect();
        let (mut named, mut routine) = (Vec::new(), Vec::new());
        for miss in &all {
            let needs = if is_searched_for(miss, &all, dir) {
                Some(Outcome::TaskFailed)
            } else {
                // At `basic` a search sees what exists, and opens only that. `~` leads elsewhere.
                let is_above = policy.machine.level == Level::Basic
                    && miss.path.parent().is_some_and(|folder| is_within(dir, folder));
                let least = if is_above { Outcome::StepFailed } else { Outcome::Succeeded };
                threshold(&policy.as_users(&miss.path), policy).map(|needs| needs.max(least))
            };
            match needs {
                Some(Outcome::Succeeded) => named.push(miss),
                Some(needs) if needs <= outcome => routine.push(miss),
                _ => {}
            }
        }
        // It has made a file of its own since, as a tool does with its cache.
        let is_made = |miss: &Miss| {
            let own = policy.outside(needed(&miss.path, miss.is_write));
            own.exists() && policy.may_write(&own)
        };
        let judge = |miss: &Miss| judge(miss).filter(|_| !is_made(miss));
        let latest = routine.into_iter().rev().filter_map(judge).take(MOST_ROUTINE);
        named.into_iter().filter_map(judge).chain(latest).collect()
    }
}

/// Whether a tool looked for that name in each folder above `dir`, as for `package.json`.
fn is_searched_for(miss: &Miss, all: &[Miss], dir: &Path) -> bool {
    let mut above = dir.ancestors().skip(1).filter(|folder| is_within(&miss.path, folder));
    let name = above.next().and_then(|folder| miss.path.strip_prefix(folder).ok());
    let nearest = dir.parent().zip(name).map(|(folder, name)| folder.join(name));
    let is_nearest = |it: &Miss| nearest.as_deref().map(Path::as_os_str) == Some(it.path.as_ref());
    !is_nearest(miss) && all.iter().any(is_nearest)
}

/// The least that must go wrong for `path` to be named. `None`: a package cache, which never is.
fn threshold(path: &Path, policy: &Policy) -> Option<Outcome> {
    fn in_home(lists: &[&[&str]]) -> Vec<PathBuf> {
        let env = Environment::from_iter([("HOME".into(), "/".into())]);
        let paths = lists.iter().copied().flatten().filter_map(|pattern| env.expand(pattern));
        paths.map(|path| path.iter().skip(1).collect()).collect()
    }
    static CACHED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| in_home(&[CACHES]));
    static ALWAYS_TRIED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        in_home(&[guarded::CREDENTIALS, guarded::PROGRAMS_AND_SETTINGS, STARTUP_AND_SCRATCH])
    });

    // A dot above the home folder says nothing about the file.
    let shared = path.iter().zip(&policy.home).take_while(|(ours, its)| ours == its).count();
    let rest: PathBuf = path.iter().skip(shared).collect();
    let is_in = |list: &[PathBuf]| list.iter().any(|it| is_within(&rest, it));
    let is_under = |list: &[&str]| shared < 2 && list.iter().any(|it| is_within(path, it.as_ref()));
    let is_in_home = is_within(path, &policy.home);
    if is_in_home && is_in(&CACHED) || rest.iter().any(|name| name == "__pycache__") {
        None
    } else if is_in_home && is_in(&ALWAYS_TRIED) || is_under(&["/tmp", "/var/tmp", "/run", "/sys"])
    {
        Some(Outcome::TaskFailed)
    } else if rest.iter().any(|name| name.as_bytes().starts_with(b"."))
        || is_under(system::FOLDERS)
        || is_under(&["/var"])
        || policy.protected.iter().any(|ours| is_within(path, ours))
    {
        Some(Outcome::StepFailed)
    } else {
        Some(Outcome::Succeeded)
    }
}
