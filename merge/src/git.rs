//! The one way that the `git` program is run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, setsid};

use crate::error::Context;
use crate::{Entry, Error, Lock, Oid, RepoPath, Result, crash_point};

/// Variables that would aim git at another repository or change how it reads our arguments.
const UNSET: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_ATTR_SOURCE",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_EXTERNAL_DIFF",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_INDEX_FILE",
    "GIT_INDEX_VERSION",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NAMESPACE",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
];

const ENV: [(&str, &str); 4] = [
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    // Otherwise a read takes the index lock, and the user's own commands fail now and then.
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("LC_ALL", "C"),
];

const CONFIG: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=objects,reference",
    "core.fsyncMethod=batch",
    "gc.auto=0",
    "i18n.commitEncoding=UTF-8",
    "maintenance.auto=false",
    "submodule.recurse=false",
];

/// How long to wait out a lock that the user's editor or shell holds.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// Where, and with what settings, git runs.
#[derive(Clone, Debug)]
pub(crate) struct Git {
    dir: PathBuf,
    env: Vec<(&'static str, OsString)>,
    config: Vec<String>,
    /// Settings whose keys come from the user's config, and so may hold any character.
    overrides: Vec<(String, String)>,
}

/// The folders of `PATH`. A relative one, such as `.`, must not come to mean a folder of a slot.
pub(crate) fn search_path() -> Vec<PathBuf> {
    let (path, here) = (env::var_os("PATH").unwrap_or_default(), env::current_dir().ok());
    let absolute = |folder: PathBuf| match folder.is_absolute() {
        true => Some(folder),
        false => Some(here.as_ref()?.join(folder)),
    };
    env::split_paths(&path).filter_map(absolute).collect()
}

impl Git {
    /// Finds the repository from `dir`, as the user's own commands do. Never for a slot.
    pub fn discovering(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), env: Vec::new(), config: Vec::new(), overrides: Vec::new() }
    }

    /// Uses exactly `git_dir`, whatever `work_tree/.git` says.
    pub fn at(&self, git_dir: &Path, work_tree: &Path) -> Self {
        let moved = Self { dir: work_tree.into(), ..self.clone() };
        moved.env("GIT_DIR", git_dir).env("GIT_WORK_TREE", work_tree)
    }

    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.overrides.push((key.into(), value.into()));
        self
    }

    pub fn env(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name, value.as_ref().into()));
        self
    }

    pub fn config(mut self, settings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.config.extend(settings.into_iter().map(Into::into));
        self
    }

    /// The entries of the index.
    pub fn index_entries(&self) -> Result<Vec<(RepoPath, Entry)>> {
        let listing = self.call("ls-files -z --stage").run()?;
        let lines = fields(&listing).filter_map(|line| split_once(line, b'\t'));
        let parse = |(staged, path)| Some((RepoPath::new(path), Entry::parse_staged(staged)?.0));
        Ok(lines.filter_map(parse).collect())
    }

    /// Starts a command line from fixed `words`. Anything else goes through [`Call::arg`].
    pub fn call(&self, words: &'static str) -> Call {
        // Found once, which spares each command a failed start for every folder before it.
        static GIT: LazyLock<PathBuf> = LazyLock::new(|| {
            let runs = |file: &PathBuf| {
                file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
            };
            search_path()
                .into_iter()
                .map(|folder| folder.join("git"))
                .find(runs)
                .unwrap_or("git".into())
        });
        let mut command = Command::new(&*GIT);
        command.current_dir(&self.dir);
        for name in UNSET {
            command.env_remove(name);
        }
        command.envs(ENV).envs(self.env.iter().map(|(name, value)| (name, value)));
        for setting in CONFIG.iter().copied().chain(self.config.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        for (number, (key, value)) in self.overrides.iter().enumerate() {
            let variable = format!("DEEPCODE_GIT_SETTING_{number}");
            command.arg(format!("--config-env={key}={variable}")).env(variable, value);
        }
        // Only where it differs: with `PATH` set, a process is started the slow way.
        static PATH: LazyLock<Option<OsString>> = LazyLock::new(|| {
            let (given, absolute) = (env::var_os("PATH")?, env::join_paths(search_path()).ok()?);
            (absolute != given).then_some(absolute)
        });
        command.envs(PATH.iter().map(|path| ("PATH", path)));
        command.args(words.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C must not cut git short, and the ssh of a fetch must not wait on the terminal. A
        // session of its own does both but costs a fork, so with no terminal a group will do.
        static HAS_TERMINAL: LazyLock<bool> = LazyLock::new(|| File::open("/dev/tty").is_ok());
        if *HAS_TERMINAL {
            // SAFETY: `setsid` is one system call, which is safe between fork and exec.
            unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        } else {
            command.process_group(0);
        }
        Call { command, words, input: Vec::new(), source: None, lock: None, limit: None }
    }
}

pub(crate) struct Call {
    command: Command,
    words: &'static str,
    input: Vec<u8>,
    source: Option<File>,
    lock: Option<Lock>,
    limit: Option<Duration>,
}

impl Call {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.command.args(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Feeds the rest of `file`.
    pub fn reading(mut self, file: File) -> Self {
        self.source = Some(file);
        self
    }

    /// Has stdout go to `file`.
    pub fn writing(mut self, file: File) -> Self {
        self.command.stdout(file);
        self
    }

    /// Feeds `paths`, each ended by a NUL.
    pub fn paths<'a>(self, paths: impl IntoIterator<Item = &'a RepoPath>) -> Self {
        let ended = paths.into_iter().flat_map(|path| [path.as_bytes(), b"\0"]);
        self.input(ended.collect::<Vec<_>>().concat())
    }

    /// Lets git hold `lock` too, as its stdin, so that it stays held if we are killed first.
    pub fn holding(mut self, lock: &Lock) -> Self {
        self.lock = Some(lock.clone());
        self
    }

    /// Kills git, and whatever it started, after `limit`.
    pub fn within(mut self, limit: Duration) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Runs git and returns whatever happened, once no other program's lock is in its way.
    pub fn output(&mut self) -> Result<Output> {
        let started = Instant::now();
        loop {
            let output = self.once()?;
            tracing::info!(target: "git", git = self.words, status = %output.status, took = ?started.elapsed());
            crash_point();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let locked =
                stderr.contains(".lock': File exists") || stderr.contains("cannot lock references");
            if output.status.success() || !locked || started.elapsed() > LOCK_TIMEOUT {
                return Ok(output);
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Stdout, if git succeeds.
    pub fn run(mut self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    /// Stdout, or `None` for exit code 1, which is how git says no.
    pub fn ask(mut self) -> Result<Option<Vec<u8>>> {
        let output = self.output()?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(1) => Ok(None),
            _ => Err(self.failure(&output)),
        }
    }

    /// The first `bytes` of stdout. If there is more, git is ended by its closed pipe.
    pub fn head(mut self, bytes: u64) -> Result<Vec<u8>> {
        let mut child = self.command.stdin(Stdio::null()).spawn().map_err(Error::NoGit)?;
        let (stdout, mut head) = (child.stdout.take(), Vec::new());
        let (read, output) = thread::scope(|scope| {
            let read = scope.spawn(|| stdout.map(|it| it.take(bytes).read_to_end(&mut head)));
            let output = child.wait_with_output();
            (read.join().ok().flatten(), output)
        });
        let output = read.transpose().and(output).map_err(Error::NoGit)?;
        let is_fine = output.status.success() || head.len() as u64 == bytes;
        if is_fine { Ok(head) } else { Err(self.failure(&output)) }
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.run()?.trim_ascii_end()).into_owned())
    }

    pub fn oid(self) -> Result<Oid> {
        let command = self.name();
        let text = self.text()?;
        Oid::from_hex(&text).ok_or(Error::Git { command, cause: format!("it printed `{text}`") })
    }

    /// The NUL-ended paths on stdout.
    pub fn path_list(self) -> Result<Vec<RepoPath>> {
        Ok(fields(&self.run()?).map(RepoPath::new).collect())
    }

    pub fn failure(&self, output: &Output) -> Error {
        let cause = match (String::from_utf8_lossy(&output.stderr).trim(), output.status.code()) {
            ("", Some(code)) => format!("exit code {code}"),
            ("", None) => output.status.to_string(),
            (text, _) => text.into(),
        };
        Error::Git { command: self.name(), cause }
    }

    fn name(&self) -> String {
        self.words.split(' ').next().unwrap_or_default().into()
    }

    fn once(&mut self) -> Result<Output> {
        let lock = self.lock.as_ref().map(Lock::file);
        let stdin = match lock.as_deref().or(self.source.as_ref()) {
            Some(file) => file.try_clone().to("share", "a file with git")?.into(),
            None if self.input.is_empty() => Stdio::null(),
            None => Stdio::piped(),
        };
        let mut child = self.command.stdin(stdin).spawn().map_err(|error| {
            match self.command.get_current_dir().filter(|dir| !dir.is_dir()) {
                Some(dir) => Error::Io { action: "enter", path: dir.into(), cause: error },
                None => Error::NoGit(error),
            }
        })?;
        thread::scope(|scope| {
            if let Some(mut stdin) = child.stdin.take() {
                // If git stops reading, its exit status says why.
                scope.spawn(|| stdin.write_all(&self.input).map(|()| drop(stdin)));
            }
            self.wait(child)
        })
    }

    fn wait(&self, child: Child) -> Result<Output> {
        let Some(limit) = self.limit else { return child.wait_with_output().map_err(Error::NoGit) };
        let group = Pid::from_child(&child);
        let (done, finished) = mpsc::channel();
        // Not joined: a daemon that git started may keep its pipes open.
        thread::spawn(move || done.send(child.wait_with_output()));
        let Ok(output) = finished.recv_timeout(limit) else {
            kill_process_group(group, Signal::KILL).ok();
            let cause = format!("timed out after {} s", limit.as_secs());
            return Err(Error::Git { command: self.name(), cause });
        };
        output.map_err(Error::NoGit)
    }
}

/// The non-empty fields of `-z` output.
pub(crate) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|field| !field.is_empty())
}

/// Splits `bytes` at the first `separator`.
pub(crate) fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..at], &bytes[at + 1..]))
}
