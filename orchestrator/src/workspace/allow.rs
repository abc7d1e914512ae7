//! `deepcode allow`: giving one repository's tasks a host or a path, in the user's own config.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use deepcode_config::settings::{Allowed, Grant};
use deepcode_worker::{Denial, Host};

use super::Workspace;
use crate::{Error, Result, RunId, layout, view};

/// How many runs are searched for a refused write.
const RECENT_RUNS: usize = 20;

impl Workspace {
    /// What the user has allowed this repository's tasks.
    pub fn allowed(&self) -> Result<Allowed> {
        let config = layout::user_config().ok_or(Error::NoHome)?;
        Ok(Allowed::read(&config, layout::repository_key(&self.repo))?)
    }

    /// What a person means by `target`. A path is for reading, unless it is a socket, `write` is
    /// set, or the sandbox has lately refused writing it and not reading it.
    pub fn grant_for(&self, target: &str, write: bool) -> Result<Grant> {
        let refuse =
            |cause: &str| Error::CannotAllow { target: target.into(), cause: cause.into() };
        let is_path =
            target.starts_with(['/', '.', '~']) || target.contains('/') && !target.contains("://");
        if !is_path {
            let site =
                Host::of_url(target).map(|it| it.with_port(it.port().filter(|port| *port != 443)));
            return match site.or_else(|| target.parse().ok()) {
                Some(_) if write => {
                    Err(refuse("`--write` is for a path; start that with `/` or `./`"))
                }
                Some(_) if Path::new(target).exists() => {
                    Err(refuse("it is also a file; write ./NAME, or HOST:PORT"))
                }
                Some(host) => Ok(Grant::Network(host)),
                None => Err(refuse(
                    "write a host as example.com, *.example.com or localhost:5432, and start a path with `/` or `./`",
                )),
            };
        }
        let path = match Path::new(target).strip_prefix("~") {
            Ok(rest) => std::env::home_dir().ok_or(Error::NoHome)?.join(rest),
            Err(_) => std::path::absolute(target).map_err(Error::io("find", target))?,
        };
        let name = layout::normalised(&path).into_os_string().into_string();
        let name =
            name.map_err(|_| refuse("a config file cannot hold a path that is not UTF-8"))?;
        let is_socket = path.metadata().is_ok_and(|found| found.file_type().is_socket());
        let real = Path::new(&name).canonicalize().unwrap_or_else(|_| name.clone().into());
        if is_socket {
            Ok(Grant::Writable(name))
        } else if write || self.was_only_written(&real.to_string_lossy())? {
            let mut closed =
                self.repo.worktree_roots()?.into_iter().chain([self.repo.common_dir().into()]);
            match closed.any(|root| real.starts_with(root)) {
                true => Err(refuse("no task may write to the checkout or its git folder")),
                false => Ok(Grant::Writable(name)),
            }
        } else if path.exists() {
            Ok(Grant::Readable(name))
        } else {
            Err(refuse("it does not exist; with `--write`, it is made as a folder"))
        }
    }

    /// Allows exactly what the sandbox has refused to `run`, and nothing that it has not.
    pub fn allow_refused(&self, run: &RunId, denial: &Denial) -> Result<PathBuf> {
        let was_refused = self.view(run)?.state().denials.iter().any(|(_, it)| it == denial);
        let grant = match (was_refused, denial) {
            (true, Denial::Host(host)) => Grant::Network(host.clone()),
            (true, Denial::Read(path)) => Grant::Readable(path.clone()),
            (true, Denial::Write(path) | Denial::Socket(path)) => self.grant_for(path, true)?,
            _ => {
                let cause = format!("run {run} has no such refusal that can be allowed");
                return Err(Error::CannotAllow { target: denial.to_string(), cause });
            }
        };
        self.allow(&[grant])
    }

    fn was_only_written(&self, path: &str) -> Result<bool> {
        let mut denials = Vec::new();
        for run in self.runs(RECENT_RUNS)? {
            denials.extend(view::load(&self.store()?, &run)?.0.denials.into_iter().map(|it| it.1));
        }
        Ok(denials.contains(&Denial::Write(path.into()))
            && !denials.contains(&Denial::Read(path.into())))
    }

    /// Adds `grants` to the user's config, and returns its path. Tasks that are at work get a host
    /// at once, and a path at their next attempt.
    pub fn allow(&self, grants: &[Grant]) -> Result<PathBuf> {
        self.refuse_nesting()?;
        for grant in grants {
            if let Grant::Writable(path) = grant
                && !Path::new(path).exists()
            {
                fs::create_dir_all(path).map_err(Error::io("create", path))?;
            }
        }
        let named = layout::user_config().ok_or(Error::NoHome)?;
        // It is often a link into a folder of dotfiles.
        let config = named.canonicalize().unwrap_or_else(|_| named.clone());
        let folder = config.parent().ok_or(Error::NoHome)?;
        let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder));
        let _lock =
            lock.and_then(|it| it.lock().map(|()| it)).map_err(Error::io("lock", folder))?;
        let text = Allowed::add(&config, layout::repository_key(&self.repo), grants)?;
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(text.as_bytes())?;
            if let Ok(old) = config.metadata() {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.as_file().sync_all()?;
            draft.persist(&config).map_err(|error| error.error)
        };
        write().map_err(Error::io("write", &config))?;
        Ok(named)
    }
}
