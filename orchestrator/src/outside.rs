//! Running the user's own programs: with no sandbox and all their variables, but supervised and timed.

use std::path::Path;
use std::time::Duration;

use deepcode_worker::{Ended, ExecEnv, Program, SandboxMode, Stop};
use jiff::SignedDuration;

/// How much of a failed program's complaint is kept, in characters.
const COMPLAINT: usize = 2000;

/// Tells these programs' supervisors from those of tasks, whose scope is in a repository.
pub(crate) const SCOPE: &str = "outside";

pub(crate) struct HostCommand<'a> {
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
        let cannot = |error: &dyn std::error::Error| format!("failed: {error}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| cannot(&error))?;
        let tmp = tempfile::tempdir().map_err(|error| cannot(&error))?;
        let exec_env = ExecEnv {
            mode: SandboxMode::DangerFullAccess,
            pass_env: vec!["*".into()],
            ..ExecEnv::new(self.supervisor, SCOPE, self.dir, tmp.path())
        };
        let stop = self.stop.child();
        runtime.spawn({
            let (stop, timeout) = (stop.clone(), self.timeout);
            async move {
                tokio::time::sleep(timeout).await;
                stop.terminate();
            }
        });
        let captured = runtime.block_on(exec_env.capture(program, input, self.most_bytes, &stop));
        let captured = captured.map_err(|error| cannot(&error))?;
        let how = match captured.ended {
            Ended::Exited(exit) if exit.success() => return Ok(captured.stdout),
            Ended::Exited(exit) => format!("failed with {exit}"),
            Ended::Stopped if self.stop.is_requested() => "was stopped".into(),
            Ended::Stopped => {
                format!(
                    "timed out after {:#}",
                    SignedDuration::try_from(self.timeout).unwrap_or_default()
                )
            }
        };
        let said = captured.stderr.trim();
        let from = said.char_indices().rev().nth(COMPLAINT).map_or(0, |(at, _)| at);
        Err(if said.is_empty() { how } else { format!("{how}: {}", &said[from..]) })
    }
}
