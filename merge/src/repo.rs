//! Finding a repository, and facts about it.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::config::Config;
use crate::error::Context;
use crate::git::{Git, fields};
use crate::programs::CONFIG_HOOKS;
use crate::recent::Recent;
use crate::ref_listing::RefListing;
use crate::{Error, Oid, RepoPath, Result, disk};

/// A repository, seen from one of its checkouts.
pub struct Repo {
    pub(crate) common_dir: PathBuf,
    /// The checkout's own git folder.
    pub(crate) git_dir: PathBuf,
    pub(crate) objects_dir: PathBuf,
    checkout: Option<PathBuf>,
    prefix: PathBuf,
    pub(crate) version: (u32, u32),
    pub(crate) hash: gix::hash::Kind,
    /// Runs in the checkout, or in the git folder of a bare repository.
    pub(crate) git: Git,
    pub(crate) odb: OnceLock<Arc<gix::odb::Store>>,
    pub(crate) recent: Recent,
    pub(crate) file_mergers: crate::three_way::FileMergers,
    pub(crate) ref_listing: RefListing,
    /// Commits whose whole history is known to be on disk.
    pub(crate) flushed: Mutex<HashSet<Oid>>,
    config: OnceLock<Config>,
    hooks_dir: OnceLock<PathBuf>,
}

/// The major and minor version of git, if it is new enough.
pub fn git_version() -> Result<(u32, u32)> {
    let found = Git::discovering("/").call("version").text()?;
    let mut numbers = found.split(' ').nth(2).unwrap_or_default().split('.').map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (2, 38) => Ok((major, minor)),
        _ => Err(Error::OldGit { found }),
    }
}

/// Makes `dir` a repository with its files committed on `main`, whatever the user's config says.
pub fn create_repository(dir: &Path, message: &str) -> Result<()> {
    git_version()?;
    let git = Git::discovering(dir);
    git.call("init -q --template= --initial-branch=main").run()?;
    let settings = [
        ["user.name", "deepcode demo"],
        ["user.email", "demo@deepcode.invalid"],
        ["commit.gpgsign", "false"],
        ["core.autocrlf", "false"],
        ["core.hooksPath", ".git/hooks"],
    ];
    for setting in settings {
        git.call("config").args(setting).run()?;
    }
    let git = Repo::discover(dir)?.git;
    git.call("add --all --force").run()?;
    git.call("commit -q -m").arg(message).run().map(drop)
}

impl Repo {
    /// Finds the repository that `dir` is in. Creates nothing.
    pub fn discover(dir: &Path) -> Result<Self> {
        Self::discover_with(dir, |dir| Git::discovering(dir))
    }

    pub(crate) fn discover_with(dir: &Path, git_in: fn(&Path) -> Git) -> Result<Self> {
        let version = git_version()?;
        let dir = dir.canonicalize().to("enter", dir)?;
        // Where there is no work tree, only the last question fails.
        let output = git_in(&dir)
            .call("rev-parse --path-format=absolute --show-object-format --git-common-dir")
            .args(["--git-dir", "--show-toplevel"])
            .output()?;
        let mut lines = output.stdout.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let format = lines.next();
        let mut paths = lines.map(|line| PathBuf::from(OsStr::from_bytes(line)));
        let (Some(common_dir), Some(git_dir)) = (paths.next(), paths.next()) else {
            let cause = String::from_utf8_lossy(&output.stderr);
            let cause = cause.trim().trim_start_matches("fatal: ").into();
            return Err(Error::NotARepository { dir, cause });
        };
        let checkout = paths.next();
        // Git's own files, and ours, name these folders in lines of text.
        if paths.next().is_some() || str::from_utf8(&output.stdout).is_err() {
            let cause = "its path has a line break or is not UTF-8; rename that folder".into();
            return Err(Error::NotARepository { dir, cause });
        }
        let prefix = checkout.as_ref().and_then(|root| dir.strip_prefix(root).ok());
        let mut repo = Self {
            git: git_in(checkout.as_ref().unwrap_or(&git_dir)),
            prefix: prefix.map(Path::to_owned).unwrap_or_default(),
            hash: match format {
                Some(b"sha256") => gix::hash::Kind::Sha256,
                _ => gix::hash::Kind::Sha1,
            },
            objects_dir: common_dir.join("objects"),
            common_dir,
            git_dir,
            checkout,
            version,
            odb: OnceLock::new(),
            recent: Recent::default(),
            file_mergers: Default::default(),
            ref_listing: RefListing::default(),
            flushed: Mutex::default(),
            config: OnceLock::new(),
            hooks_dir: OnceLock::new(),
        };
        if version >= CONFIG_HOOKS {
            repo.git = repo.config()?.without_hooks(repo.git.clone());
        }
        Ok(repo)
    }

    /// Puts right what a crash or a power cut has left half done, whichever run it belonged to.
    pub fn recover(&self) -> Result<()> {
        self.repair_registrations()?;
        self.finish_cut_landing()
    }

    /// This repository, with any new objects going to `dir` instead.
    pub(crate) fn quarantined(&self, dir: &Path) -> Result<Self> {
        disk::write(&dir.join("info/alternates"), self.objects_dir.as_os_str().as_bytes())?;
        Ok(Self {
            common_dir: self.common_dir.clone(),
            git_dir: self.git_dir.clone(),
            objects_dir: dir.into(),
            checkout: self.checkout.clone(),
            prefix: self.prefix.clone(),
            git: self.git.clone().env("GIT_OBJECT_DIRECTORY", dir),
            odb: OnceLock::new(),
            recent: Recent::default(),
            file_mergers: Default::default(),
            ref_listing: RefListing::default(),
            flushed: Mutex::default(),
            config: OnceLock::new(),
            hooks_dir: self.hooks_dir.clone(),
            ..*self
        })
    }

    /// The root of the work tree that we were started in; `None` in a bare repository.
    pub fn checkout(&self) -> Option<&Path> {
        self.checkout.as_deref()
    }

    /// The folder that we were started in, relative to the checkout.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// The git folder that all worktrees share.
    pub fn common_dir(&self) -> &Path {
        &self.common_dir
    }

    /// Its name in the names of folders. Build tools stumble over spaces and colons in a path.
    pub(crate) fn short_name(&self) -> String {
        let common = self.common_dir();
        let named = if common.ends_with(".git") { common.parent() } else { Some(common) };
        let name = named.and_then(Path::file_stem).unwrap_or_default().to_string_lossy();
        name.chars().filter(char::is_ascii_alphanumeric).take(16).collect()
    }

    /// Where deepcode keeps what it knows about this repository.
    pub fn state_dir(&self) -> PathBuf {
        self.common_dir.join("deepcode")
    }

    /// Creates the state folder, private to the user: it holds prompts and withheld secrets.
    ///
    /// To be called before anything is made beneath it, or a repository that has been moved would
    /// get its old path back.
    pub fn create_state_dir(&self) -> Result<PathBuf> {
        let dir = self.state_dir();
        match DirBuilder::new().mode(0o700).create(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Error::Moved(self.checkout().unwrap_or(&self.common_dir).into()))
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).to("create", dir),
            _ => Ok(dir),
        }
    }

    /// Where the programs that the config names by a relative path are.
    pub(crate) fn programs_dir(&self) -> &Path {
        self.checkout().unwrap_or(&self.git_dir)
    }

    pub(crate) fn config(&self) -> Result<&Config> {
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let config = Config::read(&self.git)?;
        Ok(self.config.get_or_init(|| config))
    }

    /// The `Name <email>` that commits will carry. One that git would guess does not count.
    pub fn identity(&self) -> Result<String> {
        let config = self.config()?;
        let find = |role: &str, part: &str, key: &'static str| {
            env::var(format!("GIT_{role}_{part}").to_uppercase())
                .ok()
                .or_else(|| Some(config.get(&format!("{role}.{part}")).or(config.get(key))?.into()))
                .or_else(|| env::var("EMAIL").ok().filter(|_| part == "email"))
                .filter(|value| !value.trim().is_empty())
                .ok_or(Error::NoIdentity { key })
        };
        let of = |role| {
            let name = find(role, "name", "user.name")?;
            Ok(format!("{name} <{}>", find(role, "email", "user.email")?))
        };
        of("committer").and(of("author"))
    }

    /// The folder that holds the checkout's hooks.
    pub fn hooks_dir(&self) -> Result<PathBuf> {
        if let Some(known) = self.hooks_dir.get() {
            return Ok(known.clone());
        } else if self.config()?.get("core.hookspath").is_none() {
            return Ok(self.common_dir.join("hooks"));
        }
        // The last value is our own override.
        let values = self.git.call("config -z --type=path --get-all core.hooksPath").path_list()?;
        let dir = values.into_iter().rev().nth(1).unwrap_or_default();
        Ok(self.hooks_dir.get_or_init(|| self.programs_dir().join(dir)).clone())
    }

    /// The checkout's sparse-checkout patterns, if it is sparse.
    pub(crate) fn sparse_patterns(&self) -> Result<Option<Vec<u8>>> {
        let sparse = self.config()?.is_on("core.sparsecheckout");
        Ok(sparse.then(|| std::fs::read(self.git_dir.join("info/sparse-checkout")).ok()).flatten())
    }

    /// The checkout's edits and new files that no commit holds.
    pub fn local_edits(&self) -> Result<Vec<RepoPath>> {
        let status = self.git.call("status --porcelain -z --no-renames --ignore-submodules=dirty");
        let listing = if self.checkout.is_some() { status.run()? } else { Vec::new() };
        Ok(fields(&listing).filter_map(|line| line.get(3..)).map(RepoPath::new).collect())
    }

    /// The checkout's files that are tracked or could be. A bare repository has none.
    pub fn unignored_files(&self) -> Result<Vec<RepoPath>> {
        let Some(_) = self.checkout() else { return Ok(Vec::new()) };
        self.git.call("ls-files -z -co --exclude-standard").path_list()
    }

    /// Those of `paths` that git would ignore in the checkout. A folder's path ends with a slash.
    pub fn ignored(&self, paths: &[RepoPath]) -> Result<Vec<RepoPath>> {
        let Some(_) = self.checkout() else { return Ok(Vec::new()) };
        let call = self.git.call("check-ignore -z --stdin --no-index");
        Ok(fields(&call.paths(paths).ask()?.unwrap_or_default()).map(RepoPath::new).collect())
    }

    /// The id that a file's bytes have, as they are on disk.
    pub fn hash_file(&self, path: &Path) -> Result<Oid> {
        self.git.call("hash-object --no-filters --").arg(path).oid()
    }

    /// Every file of `commit`.
    pub fn files(&self, commit: Oid) -> Result<Vec<RepoPath>> {
        self.git.call("ls-tree -r -z --name-only --full-tree").args([commit]).path_list()
    }

    /// The text files of `commit` that have one of `words`. These are not put on a command line,
    /// where other users could read them.
    pub fn files_with_words(&self, commit: Oid, words: &[&str]) -> Result<Vec<RepoPath>> {
        let call = self.git.call("grep -z -l -I -F --no-color --no-recurse-submodules -f -");
        let found = call.args([commit]).input(words.join("\n")).ask()?.unwrap_or_default();
        let prefix = format!("{commit}:");
        let paths = fields(&found).filter_map(|line| line.strip_prefix(prefix.as_bytes()));
        Ok(paths.map(RepoPath::new).collect())
    }

    /// What `git diff` prints for two commits, with no colour and none of the user's programs.
    pub fn patch(&self, from: Oid, to: Oid, stat: bool) -> Result<Vec<u8>> {
        let git = self.git.clone().config(["core.quotePath=false"]);
        let form = if stat { ["--stat", "--summary"] } else { ["--patch", "--binary"] };
        git.call("diff-tree -r -M --no-color --no-ext-diff").args(form).args([from, to]).run()
    }
}
