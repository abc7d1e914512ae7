//! What a program may read and write, whatever enforces it.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Records, caches, guarded};
use crate::environment::Environment;
use crate::paths::{resolve, resolve_parent};
use crate::{ExecEnv, Program, SandboxMode};

const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

/// A file, or a folder and all beneath it but the exceptions. Symlinks are resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Area {
    #[serde(with = "crate::paths::raw")]
    pub root: PathBuf,
    /// Each lies strictly beneath `root`.
    #[serde(with = "crate::paths::raw_list")]
    pub except: Vec<PathBuf>,
}

impl Area {
    fn new(root: PathBuf, holes: &[&[PathBuf]]) -> Self {
        let holes = holes.iter().copied().flatten();
        let except =
            holes.filter(|hole| is_within(hole, &root) && **hole != root).cloned().collect();
        Self { root, except }
    }

    fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.root) && !self.except.iter().any(|hole| path.starts_with(hole))
    }
}

/// All that is allowed. What may be written may be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub read: Vec<Area>,
    pub write: Vec<Area>,
    pub records: Option<Records>,
}

impl Policy {
    /// `None` when there is no sandbox. Creates the caches that are missing, and adds to `env`
    /// what tools need to work within the policy.
    pub fn new(exec_env: &ExecEnv, program: &Program, env: &mut Environment) -> Option<Self> {
        let builds = match exec_env.mode {
            SandboxMode::DangerFullAccess => return None,
            mode => mode == SandboxMode::WorkspaceWrite,
        };
        // A symlink is protected both where it is and where it leads.
        let both = |path: &PathBuf| [resolve_parent(path), resolve(path)];
        let mut protected: Vec<_> = exec_env.protected.iter().flat_map(both).collect();
        protected.dedup();
        let steady = |path: &Path| !may_be_planted(path, &exec_env.writable);
        let listed: Vec<_> =
            exec_env.writable.iter().filter(|p| steady(p)).map(|p| resolve(p)).collect();
        let hidden = guarded::credentials(exec_env, env, &listed);
        let is_open = |root: &PathBuf| !protected.iter().any(|path| is_within(root, path));

        let mut own = vec![&exec_env.tmp];
        own.extend(&program.state);
        let mut shared = vec![resolve("/dev/shm".as_ref())];
        let mut programs = Vec::new();
        if builds {
            own.extend([&exec_env.dir].into_iter().chain(&exec_env.own));
            programs = guarded::programs_and_settings(exec_env, env);
            for folder in listed.iter().filter(|folder| is_open(folder)) {
                // A file of that name is granted as it is, and an impossible path is no loss.
                let _ = fs::create_dir_all(folder);
                shared.push(folder.clone());
            }
            let allowed = |root: &PathBuf| {
                is_open(root)
                    && !programs.contains(root)
                    && !hidden.iter().any(|h| is_within(root, h))
            };
            shared.extend(caches::provide(&exec_env.dir, env, &steady, &allowed));
            caches::redirect_tools(exec_env, env);
        }

        let own = own.into_iter().map(|root| Area::new(resolve(root), &[&protected]));
        let shared = shared.into_iter().filter(is_open);
        let shared = shared.map(|root| Area::new(root, &[&protected, &hidden, &programs]));
        let devices = DEVICES.map(|device| Area::new(device.into(), &[]));
        let write = own.chain(shared).chain(devices).collect();

        // The others matter where a folder on the way to a credential cannot be listed.
        let known = protected.iter().chain(&listed).cloned();
        let known = known
            .filter(|root| listed.contains(root) || !hidden.iter().any(|h| is_within(root, h)));
        let read = ["/".into()].into_iter().chain(known).map(|root| Area::new(root, &[&hidden]));
        let records = program.records.map(|keepers| {
            Records::new(keepers, &program.scripts, exec_env, env, &[&protected, &hidden])
        });
        Some(Self { read: read.collect(), write, records })
    }

    pub fn may_read(&self, path: &Path) -> bool {
        self.read.iter().chain(&self.write).any(|area| area.covers(path))
    }

    pub fn may_write(&self, path: &Path) -> bool {
        self.write.iter().any(|area| area.covers(path))
    }
}

/// Whether `path` goes through a symlink beneath a writable folder. A task could have put it there,
/// to have its target granted next time.
fn may_be_planted(path: &Path, writable: &[PathBuf]) -> bool {
    let is_writable = |link: &Path| {
        let link = resolve_parent(link);
        writable.iter().any(|folder| link.parent().is_some_and(|p| is_within(p, &resolve(folder))))
    };
    !writable.is_empty() && path.ancestors().any(|step| step.is_symlink() && is_writable(step))
}

/// `Path::starts_with` for tidy paths, at a fraction of its cost: every pair of paths is compared.
fn is_within(path: &Path, root: &Path) -> bool {
    let (path, root) = (path.as_os_str().as_encoded_bytes(), root.as_os_str().as_encoded_bytes());
    path.strip_prefix(root)
        .is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/') || root.ends_with(b"/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_keeps_only_the_holes_beneath_it() {
        let holes = ["/a", "/a/b", "/a/b/c", "/a/bc", "/d"].map(PathBuf::from);
        assert_eq!(Area::new("/a/b".into(), &[&holes]).except, [Path::new("/a/b/c")]);
        assert_eq!(Area::new("/".into(), &[&holes]).except, holes);
    }
}
