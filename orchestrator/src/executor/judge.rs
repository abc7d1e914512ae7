//! Running a command that judges work. Set-up, hooks, checks and the built-in agent's goal all do so here.

use std::sync::Arc;
use std::time::Duration;

use deepcode_harness::Goal;
use deepcode_merge::Repo;
use deepcode_merge::slot::SlotReader;
use deepcode_run::{CheckFailure, Gate};
use deepcode_text::{Excerpt, format_duration};
use deepcode_worker::{BoxFuture, Ended, ExecEnv, Exit, Program, Rerun, Stop};

use crate::Result;

/// What came of a command that judges work.
#[must_use]
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) enum Verdict {
    Passed,
    Failed(CheckFailure),
    Stopped,
}

/// A command, as the user knows it, and how long it may take.
pub(crate) struct Judge {
    pub gate: Gate,
    pub command: String,
    pub timeout: Duration,
    /// How it runs again after a failure, to name the files that it was refused.
    pub rerun: Option<Rerun>,
}

impl Judge {
    pub async fn run(
        &self,
        env: &ExecEnv,
        program: Program,
        stop: &Stop,
        mut show: impl FnMut(&str) + Send,
    ) -> Result<Verdict> {
        let (own, mut excerpt) = (stop.child(), Excerpt::new(4 << 10, 16 << 10));
        let mut output = |text: &str| {
            excerpt.push(text);
            show(text);
        };
        let running = env.run(program.clone(), &own, &mut output);
        let (ended, timed_out) = own.after(self.timeout, running).await;
        let (ending, unrunnable) = match ended? {
            _ if timed_out => (format!("timed out after {}", format_duration(self.timeout)), false),
            Ended::Exited(exit) if exit.success() => {
                env.note_pass(&program);
                return Ok(Verdict::Passed);
            }
            Ended::Exited(exit) if !stop.is_requested() => {
                if let Some(rerun) = self.rerun {
                    env.explain_failure(program, rerun, stop).await;
                }
                (exit.to_string(), matches!(exit, Exit::Code(126 | 127)))
            }
            _ => return Ok(Verdict::Stopped),
        };
        let (command, output) =
            (self.command.clone(), excerpt.finish(|_| "\n[…]\n".into()) + &env.denials.explained());
        Ok(Verdict::Failed(CheckFailure { gate: self.gate, command, ending, unrunnable, output }))
    }
}

/// A task's own check, as the built-in agent's goal.
pub(super) struct TaskCheck {
    pub judge: Judge,
    pub repo: Arc<Repo>,
    pub env: ExecEnv,
    /// `None` in the checkout, which the check cannot write to.
    pub reader: Option<SlotReader>,
}

impl Goal for TaskCheck {
    fn objective(&self) -> String {
        format!("Do the task so that this command passes:\n{}", self.judge.command.trim())
    }

    fn check<'a>(&'a self, stop: &'a Stop) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async {
            match self.run_without_trace(stop).await {
                Ok(Verdict::Passed) => Ok(()),
                Ok(Verdict::Failed(it)) => {
                    Err(format!("{}\n[{}]", it.output.trim_end(), it.ending))
                }
                Ok(Verdict::Stopped) => Err("[interrupted]".into()),
                Err(error) => Err(format!("It could not be run: {error}")),
            }
        })
    }
}

impl TaskCheck {
    /// What a check writes must not become part of the task's change.
    async fn run_without_trace(&self, stop: &Stop) -> Result<Verdict> {
        let run = self.judge.run(&self.env, Program::shell(&self.judge.command), stop, |_| {});
        let Some(reader) = &self.reader else { return run.await };
        let (first, repo) = (reader.clone(), Arc::clone(&self.repo));
        let before = blocking(move || first.files(&repo)).await?;
        let verdict = run.await;
        let (reader, repo) = (reader.clone(), Arc::clone(&self.repo));
        blocking(move || reader.put_back(&repo, before)).await?;
        verdict
    }
}

/// Does work that blocks, off the runtime's threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = deepcode_worker::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
