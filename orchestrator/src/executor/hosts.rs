//! What the network's policy asks of a repository and its user.

use std::fs::{self, File};
use std::io::Write;
use std::sync::{Arc, OnceLock};

use deepcode_config::settings::Settings;
use deepcode_merge::{Oid, Repo, RepoPath};
use deepcode_worker::{Authority, BoxFuture, Host, is_lock_file};

use crate::{ReservedPort, layout};

/// Asks a person whether tasks may reach a host. The question is withdrawn by dropping the future.
pub type Asker = Box<dyn Fn(Host) -> BoxFuture<'static, bool> + Send + Sync>;

/// In the repository's state folder: the hosts that were learned, one a line.
const LEARNED: &str = "hosts";
const MOST_LOCK_FILES: usize = 200;

pub(super) struct RepoHosts {
    repo: Arc<Repo>,
    /// Lock files are read there, and not where a task could have edited them.
    base: Option<Oid>,
    /// That of `remote`, if it is on loopback. A task could pose as a worker there.
    server_port: Option<u16>,
    pub asker: OnceLock<Asker>,
}

impl RepoHosts {
    pub fn new(repo: &Arc<Repo>, settings: &Settings, base: Option<Oid>) -> Arc<Self> {
        let server = settings.machines.remote.as_ref().filter(|url| url.is_loopback());
        let (repo, server_port) = (Arc::clone(repo), server.map(|url| url.port()));
        Arc::new(Self { repo, base, server_port, asker: OnceLock::new() })
    }
}

impl Authority for RepoHosts {
    fn allowed(&self) -> Vec<Host> {
        layout::allowed(&self.repo).network
    }

    fn lock_files(&self) -> Vec<String> {
        let Some(tree) = self.base.and_then(|base| self.repo.tree_of(base).ok()) else {
            return Vec::new();
        };
        let is_wanted = |path: &RepoPath| {
            path.as_path().file_name().is_some_and(|it| is_lock_file(&it.to_string_lossy()))
        };
        let text = |path: RepoPath| {
            let bytes =
                self.repo.file_up_to(self.repo.entry(tree, &path).ok()??, 64 << 20).ok()??;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let paths = self.repo.files(tree).unwrap_or_default().into_iter();
        paths.filter(is_wanted).take(MOST_LOCK_FILES).filter_map(text).collect()
    }

    fn learned(&self) -> Vec<Host> {
        let text = fs::read_to_string(self.repo.state_dir().join(LEARNED)).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    fn remember(&self, host: &Host) {
        if self.learned().contains(host) {
            return;
        }
        let append = || {
            let file = self.repo.create_state_dir().map_err(std::io::Error::other)?.join(LEARNED);
            let mut file = File::options().append(true).create(true).open(file)?;
            // The base's pass is durable, and with it the base is not checked again.
            file.write_all(format!("{host}\n").as_bytes()).and_then(|()| file.sync_data())
        };
        if let Err(error) = append() {
            tracing::warn!(%host, %error, "cannot remember a host");
        }
    }

    fn is_reserved(&self, port: u16) -> bool {
        self.server_port == Some(port) || ReservedPort::is_held(port)
    }

    fn ask<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, bool> {
        self.asker.get().map_or(Box::pin(async { false }), |ask| ask(host.clone()))
    }
}
