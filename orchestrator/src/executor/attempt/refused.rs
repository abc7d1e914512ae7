//! Finding the hidden files that the run's check failed on in silence, before the work is repaired.

use deepcode_run::{Brief, Gate, Progress, Rejection};
use deepcode_worker::{Program, Rerun};

use super::Attempt;
use crate::Result;
use crate::executor::Verdict;

impl Attempt<'_> {
    /// Runs the check on the rejected work, and adds what it is refused to the failure that the
    /// agent will be shown. The slot has to be prepared again afterwards.
    pub(super) fn explain_rejection(&mut self) -> Result<()> {
        let (thread, sandboxed) = (&mut self.spec.thread, &mut self.sandboxed);
        let (Brief::Repair(fault) | Brief::Retry { fault: Some(fault), .. }) = &mut thread.brief
        else {
            return Ok(());
        };
        // With a clash, the work has passed by itself.
        let (Rejection::Check { failure, clash: None }, Some(work)) = (fault, &thread.work) else {
            return Ok(());
        };
        let is_news = thread.progress < Progress::Briefed;
        if failure.gate != Gate::RunCheck || !is_news || !sandboxed.can_watch() {
            return Ok(());
        }
        let (repo, commit) = (&self.executor.repo, work.saved.commit);
        sandboxed.prepare(repo.parent_of(commit)?, repo.tree_of(commit)?)?;
        if let Verdict::Passed = sandboxed.setup()? {
            let (env, check) = (sandboxed.build_env(), Program::shell(&failure.command));
            for denial in sandboxed.rerun(&env, check, Rerun::RejectedBuild) {
                let line = format!("[{}]\n", denial.explained());
                if !failure.output.contains(&line) {
                    failure.output += &line;
                }
            }
        }
        Ok(())
    }
}
