//! A task's own check, as the built-in agent's goal.

use std::sync::Arc;
use std::time::Duration;

use deepcode_harness::Goal;
use deepcode_merge::Repo;
use deepcode_merge::slot::SlotReader;
use deepcode_worker::{BoxFuture, Ended, ExecEnv, Program, SandboxMode, Stop};

use super::blocking;
use crate::Result;
use crate::parent::{format_duration, within};
use crate::transcript::Excerpt;

pub(super) struct TaskCheck {
    pub command: String,
    pub repo: Arc<Repo>,
    pub exec_env: ExecEnv,
    /// `None` in the checkout, which the check cannot write to.
    pub reader: Option<SlotReader>,
    pub timeout: Duration,
}

impl Goal for TaskCheck {
    fn objective(&self) -> String {
        format!("Do the task so that this command passes:\n{}", self.command.trim())
    }

    fn check<'a>(&'a self, stop: &'a Stop) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async {
            self.run_without_trace(stop)
                .await
                .map_err(|error| format!("It could not be run: {error}"))?
        })
    }
}

impl TaskCheck {
    /// What a check writes must not become part of the task's change.
    async fn run_without_trace(&self, stop: &Stop) -> Result<Result<(), String>> {
        let Some(reader) = &self.reader else { return self.run(&self.exec_env, stop).await };
        let (first, repo) = (reader.clone(), Arc::clone(&self.repo));
        let before = blocking(move || first.files(&repo)).await?;
        // Even beside read-only agents, a build has to write to its slot.
        let exec_env = ExecEnv {
            mode: self.exec_env.mode.max(SandboxMode::WorkspaceWrite),
            ..self.exec_env.clone()
        };
        let verdict = self.run(&exec_env, stop).await;
        let (reader, repo) = (reader.clone(), Arc::clone(&self.repo));
        blocking(move || reader.put_back(&repo, before)).await?;
        verdict
    }

    async fn run(&self, exec_env: &ExecEnv, stop: &Stop) -> Result<Result<(), String>> {
        let (stop, mut excerpt) = (stop.child(), Excerpt::default());
        let mut keep = |text: &str| excerpt.push(text);
        let running = exec_env.run(Program::shell(&self.command), &stop, &mut keep);
        let (ended, timed_out) = within(self.timeout, &stop, running).await;
        let ending = match ended? {
            _ if timed_out => format!("timed out after {}", format_duration(self.timeout)),
            Ended::Exited(exit) if exit.success() => return Ok(Ok(())),
            Ended::Exited(exit) => exit.to_string(),
            Ended::Stopped => "interrupted".into(),
        };
        Ok(Err(format!("{}\n[{ending}]", excerpt.finish().trim_end())))
    }
}
