//! `deepcode retry`, of the tasks that are named or of all that failed.

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::{Amendment, Refusal, Request, RunId};
use deepcode_report::summary::has_failed;
use deepcode_report::text::count;
use deepcode_run::RunState;
use deepcode_run::request::{RequestContext, decide};
use deepcode_text::list;

use super::request::are_at_rest;
use super::{Invocation, Outcome};
use crate::args::Retry;
use crate::failure::{Exit, Failure};
use crate::follow::follow;
use crate::output::tell;

impl Invocation {
    pub(super) fn retry(&self, args: Retry) -> Outcome {
        if !args.failed {
            let (run, tasks) = self.find_tasks(&args.tasks, "retry")?;
            return self.retry_tasks(&run, tasks, Vec::new(), args);
        }
        let run = match self.workspace.find(args.tasks.first().map(String::as_str))? {
            (run, None) if args.tasks.len() < 2 => run,
            _ => {
                return Err(Failure::usage("`--failed` takes one run, and no task")
                    .hint("to retry only some tasks, name them without `--failed`"));
            }
        };
        let view = self.workspace.view(&run)?;
        let state = view.verified()?;
        let in_state = |meant: fn(Status) -> bool| -> Vec<_> {
            let tasks = state.planned().filter(|task| meant(state.status(task, view.is_live())));
            tasks.map(|task| task.name().clone()).collect()
        };
        let failed = in_state(has_failed);
        let tasks = retriable(&state, failed.clone(), &args);
        if tasks.is_empty() {
            let which = if failed.is_empty() { "" } else { " that can be retried so" };
            tell(format!("Run {run} has no failed task{which}."));
            let report = view.report()?;
            self.show(&report)?;
            return Ok(Exit::of(&report, false));
        }
        tell(format!("Run {run}: retrying {}: {}", count(tasks.len(), "task"), list(&tasks)));
        self.retry_tasks(&run, tasks, in_state(|status| status == Status::Skipped), args)
    }

    /// Retries `tasks`, and also waits for those of `skipped` that this releases.
    fn retry_tasks(
        &self,
        run: &RunId,
        tasks: Vec<TaskName>,
        skipped: Vec<TaskName>,
        args: Retry,
    ) -> Outcome {
        let awaited = [tasks.clone(), skipped].concat();
        let (agent, extra, amendment) = (args.agent, args.prompt, args.overrides.into());
        let request = Request::Retry { tasks, agent, extra, amendment };
        let handled = self.workspace.request(run, &request)?;
        let mut followed =
            follow(&self.workspace, run, handled, |view| are_at_rest(view, &awaited))?;
        // The rest of a run that is still going is its own parent's to report.
        if followed.report.tasks.iter().any(|task| !task.state.is_at_rest()) {
            followed.report.tasks.retain(|task| awaited.contains(&task.name));
        }
        self.conclude(followed)
    }
}

/// `tasks`, less those for which the whole request would be refused. The user is told which.
fn retriable(state: &RunState, mut tasks: Vec<TaskName>, args: &Retry) -> Vec<TaskName> {
    if args.agent.is_some() || args.prompt.is_some() {
        let is_command =
            |name: &mut TaskName| state.find(name).is_some_and(|it| it.agent.is_none());
        let commands: Vec<_> = tasks.extract_if(.., is_command).collect();
        if !commands.is_empty() {
            tell(format!(
                "Left out, as a command takes no agent and no prompt: {}",
                list(commands)
            ));
        }
    }
    loop {
        let amendment = Amendment::default();
        let request = Request::Retry { tasks: tasks.clone(), agent: None, extra: None, amendment };
        let Err(refusal) = decide(state, &request, RequestContext::default()) else { return tasks };
        let (Refusal::NeedNotMet { task, .. } | Refusal::WrongState { task, .. }) = &refusal else {
            return tasks;
        };
        tell(format!("Left out: {refusal}."));
        tasks.retain(|name| name != task);
    }
}
