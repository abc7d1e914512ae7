//! `deepcode retry`, of the tasks that are named or of all that failed.

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::{Amendment, Handled, Refusal, Request, RunId};
use deepcode_report::summary::has_failed;
use deepcode_report::text::count;
use deepcode_run::request::{RequestContext, decide};
use deepcode_run::{Ending, Phase, Progress, RunEvent, RunState, StopReason, Task};
use deepcode_text::list;

use super::request::are_at_rest;
use super::{Invocation, Outcome};
use crate::args::Retry;
use crate::failure::{Exit, Failure};
use crate::follow::follow;
use crate::output::tell;

impl Invocation {
    pub(super) fn retry(&self, args: Retry) -> Outcome {
        if args.failed {
            return self.retry_failed(args);
        }
        let (run, tasks) = self.find_tasks(&args.tasks, "retry")?;
        let (agent, extra, amendment) = (args.agent, args.prompt, args.overrides.into());
        let request = Request::Retry { tasks: tasks.clone(), agent, extra, amendment };
        self.see_through(&run, self.workspace.request(&run, &request)?, &tasks)
    }

    fn retry_failed(&self, args: Retry) -> Outcome {
        let run = match self.workspace.find(args.tasks.first().map(String::as_str))? {
            (run, None) if args.tasks.len() < 2 => run,
            _ => {
                return Err(Failure::usage("`--failed` takes one run, and no task")
                    .hint("to retry only some tasks, name them without `--failed`"));
            }
        };
        let view = self.workspace.view(&run)?;
        let mut state = view.verified()?;
        let names = |meant: &dyn Fn(&Task) -> bool| -> Vec<_> {
            state.planned().filter(|task| meant(task)).map(|task| task.name().clone()).collect()
        };
        // What a failure has stopped only has to go on, unless there is something new for its agent.
        let is_for_agents = args.agent.is_some() || args.prompt.is_some();
        let resumed = names(&|task| !is_for_agents && is_stopped_by_failure(task));
        let skipped = names(&|task| task.phase == Phase::Skipped);
        let failed = names(&|task| {
            let is_unfinished = task.thread.progress < Progress::Worked;
            has_failed(state.status(task, view.is_live()))
                || (is_for_agents && is_unfinished && is_stopped_by_failure(task))
        });
        if !resumed.is_empty() {
            state.apply(state.changed_at, &RunEvent::Resumed { finished_only: false }.into());
        }
        let tasks = retriable(&state, failed.clone(), is_for_agents);
        let all = [&tasks[..], &resumed].concat();
        if all.is_empty() {
            let which = if failed.is_empty() { "" } else { " that can be retried in this way" };
            tell(format!("Run {run} has no failed task{which}."));
            let report = view.report()?;
            self.show(&report)?;
            return Ok(Exit::of(&report, false));
        }
        let (agent, extra, amendment) = (args.agent, args.prompt, args.overrides.into());
        let retry = |amendment| Request::Retry { tasks: tasks.clone(), agent, extra, amendment };
        let handled = if resumed.is_empty() {
            self.workspace.request(&run, &retry(amendment))?
        } else {
            match self.workspace.request(&run, &Request::Resume { amendment })? {
                handled if tasks.is_empty() => handled,
                handled => {
                    self.workspace.request_next(&run, handled, &retry(Amendment::default()))?
                }
            }
        };
        tell(format!("Run {run}: retrying {}: {}", count(all.len(), "task"), list(&all)));
        self.see_through(&run, handled, &[all, skipped].concat())
    }

    fn see_through(&self, run: &RunId, handled: Handled, tasks: &[TaskName]) -> Outcome {
        let mut followed = follow(&self.workspace, run, handled, |view| are_at_rest(view, tasks))?;
        // The rest of a run that is still going is its own parent's to report.
        if followed.report.tasks.iter().any(|task| !task.state.is_at_rest()) {
            followed.report.tasks.retain(|task| tasks.contains(&task.name));
        }
        self.conclude(followed)
    }
}

/// Such as by a failed login, or a `setup` that fails on the base.
fn is_stopped_by_failure(task: &Task) -> bool {
    matches!(
        task.phase,
        Phase::Ended(Ending::Stopped { reason: StopReason::Trouble(_), resumable: true })
    )
}

/// `tasks`, less those for which the whole request would be refused. The user is told which.
fn retriable(state: &RunState, mut tasks: Vec<TaskName>, is_for_agents: bool) -> Vec<TaskName> {
    if is_for_agents {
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
