//! A home, a repository and a folder for signals, all temporary, with a cleared environment.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Ran, Running, eventually};

/// `signal NAME` and `await NAME` let a task and a test wait for each other.
/// `pause` is the pair of them that [`World::meanwhile`] uses.
const SIGNALS: [(&str, &str); 3] = [
    ("pause", "#!/bin/sh\nsignal paused; await unpaused\n"),
    ("signal", "#!/bin/sh\necho \"$DEEPCODE_TASK\" >>\"$SIGNALS/$1\"\n"),
    (
        "await",
        "#!/bin/sh\nuntil [ -e \"$SIGNALS/$1\" ]; do [ -d \"$SIGNALS\" ] || exit 9; sleep 0.02; done\n",
    ),
];

pub struct World {
    _dir: TempDir,
    pub root: PathBuf,
    /// Where commands run. It starts as the checkout.
    pub repo: PathBuf,
    pub env: Vec<(OsString, OsString)>,
    program: PathBuf,
    /// Whom commands run as, if not ourselves.
    user: Option<u32>,
    /// The system calls that this machine refuses.
    #[cfg(target_os = "linux")]
    pub refused_calls: Vec<libc::c_long>,
}

/// A `command` task, for [`World::plan`].
pub fn task(name: &str, command: &str) -> Value {
    json!({"name": name, "command": command})
}

impl World {
    /// A repository on `main`, with `README` committed.
    pub fn new() -> Self {
        let world = Self::empty();
        world
            .sh("git init -q -b main . && echo hello >README && git add . && git commit -qm first");
        world
    }

    /// A user whose folder is not a repository yet.
    pub fn empty() -> Self {
        let dir = tempfile::Builder::new().prefix("dc").tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        for folder in ["home/.config/deepcode", "repo", "signals", "bin"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        let mut path = OsString::from(root.join("bin"));
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap());
        let env = [
            ("HOME", root.join("home").into()),
            ("SIGNALS", root.join("signals").into()),
            ("PATH", path),
        ];
        let mut env: Vec<_> = env.into_iter().map(|(name, value)| (name.into(), value)).collect();
        env.push(("GIT_CONFIG_NOSYSTEM".into(), "1".into()));
        env.extend(
            cfg!(target_os = "macos").then(|| ("DEEPCODE_UNWATCHED_GUARDS".into(), "1".into())),
        );
        let program = env!("CARGO_BIN_EXE_deepcode").into();
        let world = Self {
            _dir: dir,
            repo: root.join("repo"),
            root,
            env,
            program,
            user: None,
            #[cfg(target_os = "linux")]
            refused_calls: Vec::new(),
        };
        // Git's maintenance after a commit would otherwise go on beside the test's next step.
        let git_config = "[user]\nname = Test\nemail = test@example.com\n\
            [protocol \"file\"]\nallow = always\n[maintenance]\nautoDetach = false\n";
        fs::write(world.root.join("home/.gitconfig"), git_config).unwrap();
        world.configure("");
        for (name, script) in SIGNALS {
            world.install(name, script);
        }
        world.sh(&format!("ln -s '{}' ../bin/deepcode", env!("CARGO_BIN_EXE_deepcode")));
        world
    }

    /// Like [`Self::new`], for a user whom file modes bind, even if the tests run as root.
    pub fn unprivileged() -> Self {
        const NOBODY: u32 = 65534;
        let mut world = Self::new();
        if rustix::process::geteuid().is_root() {
            // A copy, as that user may not reach the build folder.
            world.sh(&format!(
                "rm ../bin/deepcode; cp '{}' ../bin/deepcode; chown -R {NOBODY}:{NOBODY} ..",
                world.program.display()
            ));
            (world.program, world.user) = (world.root.join("bin/deepcode"), Some(NOBODY));
        }
        world
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    /// Sets the user's config. The folder for signals stays writable.
    pub fn configure(&self, toml: &str) {
        let writable = format!("writable = [{:?}]\n{toml}", self.root.join("signals"));
        fs::write(self.root.join("home/.config/deepcode/config.toml"), writable).unwrap();
    }

    /// Puts a script on `PATH`. A shell writes it, as a file that this process has had open for
    /// writing may be busy in another test's child.
    pub fn install(&self, name: &str, script: &str) {
        let mut write = self.command("sh");
        write.args(["-c", "printf %s \"$1\" >\"$0\" && chmod +x \"$0\""]);
        assert!(
            write.arg(self.root.join("bin").join(name)).arg(script).status().unwrap().success()
        );
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(&self.repo)
            .stdin(Stdio::null());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        // Tests that run in the background or under `nohup` inherit these as ignored.
        let heed_signals = || {
            for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGTERM] {
                // SAFETY: restoring the default installs no code.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `signal` is async-signal-safe.
        unsafe { command.pre_exec(heed_signals) };
        #[cfg(target_os = "linux")]
        if !self.refused_calls.is_empty() {
            super::seccomp::refuse(&mut command, &self.refused_calls);
        }
        command
    }

    /// Runs a script as the user, and returns its stdout without the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success(),
            "`{script}` failed: {stdout}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        stdout.trim_end_matches('\n').into()
    }

    /// Runs a script as the user, and commits everything.
    #[track_caller]
    pub fn commit(&self, script: &str) {
        self.sh(&format!("{script}\ngit add -A && git commit -qm 'by the user'"));
    }

    /// Writes a plan outside the repository, and returns its path.
    pub fn plan(&self, plan: &Value) -> String {
        let file = tempfile::Builder::new().suffix(".json").tempfile_in(&self.root).unwrap();
        fs::write(&file, plan.to_string()).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        file.keep().unwrap().1.to_str().unwrap().into()
    }

    /// Starts `deepcode ARGS`.
    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(&self.program).args(args), &self.root)
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.start(args).wait()
    }

    /// Runs `deepcode ARGS --json`.
    pub fn json(&self, args: &[&str]) -> Ran {
        self.run(&[args, &["--json"]].concat())
    }

    pub fn start_swarm(&self, plan: Value) -> Running {
        self.start(&["swarm", "--json", &self.plan(&plan)])
    }

    pub fn swarm(&self, plan: Value) -> Ran {
        self.start_swarm(plan).wait()
    }

    /// Runs `command` as the one task, `a`.
    pub fn solo(&self, command: &str) -> Ran {
        self.swarm(json!([task("a", command)]))
    }

    /// Runs `plan`, and the user's `script` while something in it is at `pause`.
    #[track_caller]
    pub fn meanwhile(&self, plan: Value, script: &str) -> Ran {
        self.sh("rm -f $SIGNALS/paused $SIGNALS/unpaused");
        let swarm = self.start_swarm(plan);
        self.await_signals("paused", 1);
        self.sh(script);
        self.signal("unpaused");
        swarm.wait()
    }

    /// Runs `job` from a copy of deepcode that is removed first, as an upgrade may do.
    #[track_caller]
    #[allow(dead_code, reason = "only the tests of agents use it")]
    pub fn swarm_while_removed(&mut self, mut job: Value) -> Ran {
        self.sh(&format!("cp '{}' ../bin/old", self.program.display()));
        let usual = std::mem::replace(&mut self.program, self.root.join("bin/old"));
        job["needs"] = json!(["first"]);
        let ran = self.meanwhile(json!([task("first", "pause"), job]), "rm ../bin/old");
        self.program = usual;
        ran
    }

    /// Runs `plan`, letting none of its `count` tasks past `pause` until all have started.
    #[track_caller]
    pub fn side_by_side(&self, count: usize, plan: Value) -> Ran {
        self.meanwhile(
            plan,
            &format!("until [ $(wc -l <$SIGNALS/paused) -ge {count} ]; do sleep 0.02; done"),
        )
    }

    pub fn signal(&self, name: &str) {
        self.sh(&format!("signal {name}"));
    }

    /// Who has given the signal `name`, in order: a task's name, or nothing for the run's check.
    pub fn signals(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.root.join("signals").join(name)).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn await_signals(&self, name: &str, count: usize) {
        eventually(&format!("`{name}` is signalled {count} times"), || {
            self.signals(name).len() >= count
        });
    }

    #[track_caller]
    pub fn await_state(&self, task: &str, state: &str) {
        eventually(&format!("{task} is {state}"), || {
            let status = self.json(&["status"]);
            status.code == 0 && status.states().contains(&(task.into(), state.into()))
        });
    }

    /// A file at a revision, read by libgit2 rather than by the git that wrote it.
    pub fn file(&self, revision: &str, path: impl AsRef<Path>) -> Option<String> {
        let repo = git2::Repository::discover(&self.repo).unwrap();
        let tree = repo.revparse_single(revision).unwrap().peel_to_tree().unwrap();
        let blob = repo.find_blob(tree.get_path(path.as_ref()).ok()?.id()).unwrap();
        Some(String::from_utf8_lossy(blob.content()).trim_end_matches('\n').into())
    }

    /// The tasks that have a commit on `branch`, oldest first.
    pub fn landed(&self, branch: &str) -> Vec<String> {
        let log = self.sh(&format!(
            "git log --reverse --format='%(trailers:key=Deepcode-Task,valueonly)' {branch} --"
        ));
        log.lines().filter(|line| !line.is_empty()).map(String::from).collect()
    }

    /// The processes that have this world's environment, which is all that were started in it.
    pub fn running(&self) -> Vec<(Pid, String)> {
        super::processes::with_variable(&format!("SIGNALS={}", self.root.join("signals").display()))
    }

    /// Their command lines.
    pub fn processes(&self) -> Vec<String> {
        self.running().into_iter().map(|(_, line)| line).collect()
    }

    /// The checkout matches its HEAD, the repository is sound, and nothing is left running.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.sh("git status --porcelain"), "");
        assert_eq!(self.sh("git fsck --no-dangling --no-progress 2>&1"), "");
        eventually("no process is left", || self.processes().is_empty());
    }
}
