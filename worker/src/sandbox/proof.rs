//! Trying the sandbox on the disks that tasks will use. A kernel can accept rules and not apply them,
//! as Landlock is reported to do on folders that are shared with a virtual machine's host.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_text::tail;
use tempfile::TempDir;

use super::SandboxError;
use crate::{Ended, ExecEnv, Program, Stop};

const TIMEOUT: Duration = Duration::from_secs(60);
const PREFIX: &str = ".deepcode-probe-";
/// Only the shell's own commands, so that it starts no other program.
const SCRIPT: &str = r#"for file do echo written >>"$file"; done; exit 0"#;

/// The real places that the sandbox is tried on. All must exist.
pub struct Proof<'a> {
    /// The `deepcode` binary.
    pub supervisor: &'a Path,
    /// The folder of the slots, or the nearest one above it.
    pub slots: &'a Path,
    /// The repository's git folder, and its checkout.
    pub repository: Option<(&'a Path, Option<&'a Path>)>,
}

impl Proof<'_> {
    /// Has a confined shell write where a task may and may not, and looks at the files from outside.
    /// It blocks, and leaves nothing behind.
    pub fn run(&self) -> Result<(), SandboxError> {
        self.try_writes().map_err(SandboxError::new)
    }

    /// Names the running kernel's build. A pass says nothing about another.
    pub fn kernel() -> String {
        let names = rustix::system::uname();
        [names.release(), names.version()].map(|it| it.to_string_lossy()).join(" ")
    }

    fn try_writes(&self) -> Result<(), String> {
        let slot = scratch_in(self.slots)?;
        let [tree, tmp, layer, shown] =
            ["tree", "tmp", "layer", "shown"].map(|name| slot.path().join(name));
        for folder in [&tree, &tmp, &shown] {
            fs::create_dir(folder).map_err(|cause| cannot_write(self.slots, &cause))?;
        }
        let name = format!("{PREFIX}{:016x}", fastrand::u64(..));
        let mut env = ExecEnv {
            layer: Some(layer),
            readable: vec![shown.clone()],
            protected: vec![slot.path().into()],
            ..ExecEnv::new(self.supervisor, slot.path(), &tree, tmp)
        };
        // Each file, with the folder that a message names for it.
        let mut allowed = vec![(tree.join(&name), self.slots)];
        let mut forbidden =
            vec![(shown.join(&name), self.slots), (slot.path().join(&name), self.slots)];
        // An agent's conversation is kept beneath the git folder.
        let state = self.repository.map(|(git_dir, _)| scratch_in(git_dir)).transpose()?;
        if let Some(((git_dir, checkout), state)) = self.repository.zip(state.as_ref()) {
            env.own.push(state.path().into());
            allowed.push((state.path().join(&name), git_dir));
            for folder in checkout.into_iter().chain([git_dir]) {
                env.protected.push(folder.into());
                forbidden.push((folder.join(&name), folder));
            }
        }

        let said = write_confined(&env, forbidden.iter().chain(&allowed).map(|(file, _)| file));
        forbidden.retain(|(file, _)| fs::remove_file(file).is_ok());
        if let Some((_, folder)) = forbidden.last() {
            return Err(format!(
                "in a trial, the sandbox let a forbidden write to {} through",
                folder.display()
            ));
        }
        let said = said?;
        match allowed.iter().find(|(file, _)| fs::read(file).unwrap_or_default() != b"written\n") {
            None => Ok(()),
            Some((_, folder)) => Err(format!(
                "in a trial, the sandbox refused an allowed write beneath {} ({said}); if that \
                 folder is shared with another system, keep the repository and `worktree_root` on \
                 this system's own disk",
                folder.display()
            )),
        }
    }
}

fn cannot_write(folder: &Path, cause: &std::io::Error) -> String {
    format!("cannot try the sandbox in {}: {cause}", folder.display())
}

fn scratch_in(folder: &Path) -> Result<TempDir, String> {
    let made = tempfile::Builder::new().prefix(PREFIX).tempdir_in(folder);
    made.map_err(|cause| cannot_write(folder, &cause))
}

/// Returns the shell's last complaint.
fn write_confined<'a>(
    env: &ExecEnv,
    files: impl Iterator<Item = &'a PathBuf>,
) -> Result<String, String> {
    let failed = |cause: &dyn std::fmt::Display| {
        format!("in a trial, a shell did not run in the sandbox ({cause})")
    };
    let mut program = Program::new(["/bin/sh", "-c", SCRIPT, "sh"]);
    program.argv.extend(files.map(Into::into));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (runtime, stop) = (runtime.map_err(|error| failed(&error))?, Stop::new());
    let (captured, _) =
        runtime.block_on(stop.after(TIMEOUT, env.capture(program, &[], 1024, &stop)));
    let captured = captured.map_err(|error| match error {
        crate::ProcessError::Sandbox(error) => failed(&error.cause),
        error => failed(&error),
    })?;
    let said = tail(captured.stderr.lines().last().unwrap_or_default(), 300).to_string();
    match captured.ended {
        Ended::Exited(exit) if exit.success() => Ok(said),
        Ended::Exited(exit) => Err(failed(&format!("{exit}: {said}"))),
        Ended::Stopped => Err(failed(&"it timed out")),
    }
}
