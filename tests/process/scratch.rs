//! A scratch home, checkout and slot.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use deepcode_worker::{Ended, ExecEnv, Exit, Program, Stop};
use tempfile::TempDir;

pub const SUCCESS: Ended = Ended::Exited(Exit::Code(0));

pub struct Scratch {
    pub exec_env: ExecEnv,
    root: PathBuf,
    _folder: TempDir,
}

impl Scratch {
    /// Scripts find the scratch folder in `$ROOT`.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in
            ["home", "checkout/.git", "slots/1/tree", "slots/1/tmp", "slots/1/git", "slots/2"]
        {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        let (dir, tmp) = (root.join("slots/1/tree"), root.join("slots/1/tmp"));
        let scope = root.join("checkout/.git/deepcode");
        let mut exec_env = ExecEnv::new(env!("CARGO_BIN_EXE_deepcode"), scope, dir, tmp);
        exec_env.layer = Some(root.join("slots/1/layer"));
        exec_env.own = vec![root.join("slots/1/git")];
        exec_env.protected = vec![root.join("checkout"), root.join("slots")];
        exec_env.foreign = exec_env.protected.clone();
        exec_env.checkout = Some(root.join("checkout"));
        exec_env.inherited.retain(|(name, _)| name == "PATH");
        exec_env.inherited.push(("HOME".into(), root.join("home").into()));
        exec_env.env.push(("ROOT".into(), root.clone().into()));
        Self { exec_env, root, _folder: folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Writes an executable file, and the folders above it.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn link(&self, name: &str, target: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.path(target), self.path(name)).unwrap();
    }

    /// Adds to the inherited environment, with `$ROOT` in `value` expanded.
    pub fn inherit(&mut self, name: &str, value: &str) {
        self.exec_env.inherited.push((name.into(), self.expand(value)));
    }

    pub fn expand(&self, text: &str) -> OsString {
        text.replace("$ROOT", self.root.to_str().unwrap()).into()
    }

    pub async fn run(&self, program: Program) -> (Ended, String) {
        let mut output = String::new();
        let ended = self.exec_env.run(program, &Stop::new(), &mut |text| output += text).await;
        (ended.unwrap(), output)
    }

    /// The output of a script in which every command must succeed.
    pub async fn sh(&self, script: &str) -> String {
        let (ended, output) = self.run(Program::shell(&format!("set -e\n{script}"))).await;
        assert_eq!(ended, SUCCESS, "{script}\n{output}");
        output
    }

    /// Asserts that each command fails because of the sandbox, and not for another reason.
    pub async fn refuses(&self, commands: &[&str]) {
        let causes = [
            "Permission denied",
            "Operation not permitted",
            "cross-device link",
            // At the full level, what is closed is a mount or is not there.
            "Read-only file system",
            "resource busy",
            "No such",
            "Directory nonexistent",
        ];
        for command in commands {
            let (ended, output) = self.run(Program::shell(command)).await;
            let denied = causes.iter().any(|cause| output.contains(cause));
            assert!(ended != SUCCESS && denied, "`{command}` gave {ended:?}: {output}");
        }
    }
}
