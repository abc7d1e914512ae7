//! Running the user's own programs: with no sandbox and all their variables, but supervised and timed.

use std::path::Path;
use std::time::Duration;

use deepcode_text::{format_duration, tail};

use crate::{Ended, ExecEnv, Program, SandboxMode, Stop};

/// How much of a failed program's stderr is kept, in bytes.
const STDERR_TAIL: usize = 2000;

/// Tells these programs' supervisors from those of tasks, whose scope is in a repository.
pub const HOST_SCOPE: &str = "outside";

/// A program of the user's own, such as `gh` or a job's `notify`.
pub struct HostCommand<'a> {
    /// The `deepcode` binary.
    pub supervisor: &'a Path,
    pub dir: &'a Path,
    pub timeout: Duration,
    /// More than this on stdout is a failure.
    pub most_bytes: usize,
    pub stop: &'a Stop,
}

impl HostCommand<'_> {
    /// What `program` printed, or a phrase that says how it failed.
    pub fn run(&self, program: Program, input: &[u8]) -> Result<Vec<u8>, String> {
        let (printed, failure) = self.try_run(program, input)?;
        failure.map_or(Ok(printed), Err)
    }

    /// Like [`Self::run`], with what it printed even if it failed.
    pub fn try_run(
        &self,
        program: Program,
        input: &[u8],
    ) -> Result<(Vec<u8>, Option<String>), String> {
        let cannot = |error: &dyn std::error::Error| format!("failed: {error}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| cannot(&error))?;
        let tmp = tempfile::tempdir().map_err(|error| cannot(&error))?;
        let env = ExecEnv {
            mode: SandboxMode::DangerFullAccess,
            pass_env: vec!["*".into()],
            ..ExecEnv::new(self.supervisor, HOST_SCOPE, self.dir, tmp.path())
        };
        let stop = self.stop.child();
        let capture = env.capture(program, input, self.most_bytes, &stop);
        let (captured, _) = runtime.block_on(stop.after(self.timeout, capture));
        let captured = captured.map_err(|error| cannot(&error))?;
        let how = match captured.ended {
            Ended::Exited(exit) if exit.success() => return Ok((captured.stdout, None)),
            Ended::Exited(exit) => format!("failed with {exit}"),
            Ended::Stopped if self.stop.is_requested() => "was stopped".into(),
            Ended::Stopped => format!("timed out after {}", format_duration(self.timeout)),
        };
        let said = tail(captured.stderr.trim(), STDERR_TAIL);
        let failure = if said.is_empty() { how } else { format!("{how}: {said}") };
        Ok((captured.stdout, Some(failure)))
    }
}
