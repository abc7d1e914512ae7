//! The commands that change a run after its start: `resume`, `land`, `drop`, `stop` and `undo`.

use std::thread;

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::{Handled, Request, RunId, RunView};
use deepcode_run::{Amendment, Phase, Task};

use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
use crate::follow::{Followed, POLL, follow};
use crate::output::tell;

impl Invocation {
    pub(super) fn go_on(&self, run: Option<&str>, request: Request) -> Outcome {
        let (run, _) = self.workspace.find(run)?;
        let handled = self.workspace.request(&run, &request)?;
        if matches!(handled, Handled::Elsewhere) {
            tell(format!(
                "Run {run} is still going in another process; following it. Ctrl-C leaves it running."
            ));
        }
        let before = self.workspace.view(&run)?;
        let state = before.state();
        if !state.is_busy()
            && !state.tasks().iter().any(|task| matches!(task.phase, Phase::Accepted(_)))
        {
            let verb = if matches!(request, Request::Land { .. }) { "land" } else { "resume" };
            tell(format!("Run {run} has nothing left to {verb}."));
        }
        self.conclude(follow(&self.workspace, &run, handled, |_| false)?)
    }

    pub(super) fn land(&self, what: &[String], amendment: Amendment) -> Outcome {
        let first = what.first().map(String::as_str);
        if what.len() < 2 && self.workspace.find(first)?.1.is_none() {
            return self.go_on(first, Request::Land { tasks: Vec::new(), seen: None, amendment });
        }
        let (run, tasks) = self.find_tasks(what, "land")?;
        let handled = self
            .workspace
            .request(&run, &Request::Land { tasks: tasks.clone(), seen: None, amendment })?;
        let Followed { report, interrupted } =
            follow(&self.workspace, &run, handled, |view| are_at_rest(view, &tasks))?;
        let mut report = if interrupted { report } else { self.delivered(report)? };
        self.show(&report)?;
        // The tasks that were left out on purpose do not count.
        report.tasks.retain(|task| tasks.contains(&task.name));
        Ok(Exit::of(&report, interrupted))
    }

    pub(super) fn drop(&self, what: &[String]) -> Outcome {
        let (run, tasks) = self.find_tasks(what, "drop")?;
        let handled = self.workspace.request(&run, &Request::Drop { tasks })?;
        let is_settled =
            |view: &RunView| view.state().tasks().iter().all(|task| task.phase != Phase::Offered);
        let followed = follow(&self.workspace, &run, handled, is_settled)?;
        let interrupted = followed.interrupted;
        self.conclude(followed)?;
        Ok(if interrupted { Exit::Interrupted } else { Exit::Success })
    }

    /// Looks up the tasks called `names`, which must all be of one run.
    pub(super) fn find_tasks(
        &self,
        names: &[String],
        verb: &str,
    ) -> Result<(RunId, Vec<TaskName>), Failure> {
        let found = names.iter().map(|task| self.workspace.find_task(task));
        let (mut runs, tasks): (Vec<_>, Vec<_>) = found.collect::<Result<_, _>>()?;
        runs.dedup();
        match runs.as_slice() {
            [run] => Ok((run.clone(), tasks)),
            [run, other, ..] => {
                let message = format!("these tasks belong to different runs, {run} and {other}");
                Err(Failure::usage(message).hint(format!("{verb} one run's tasks at a time")))
            }
            [] => Err(Failure::usage(format!("there is no task to {verb}"))),
        }
    }

    pub(super) fn stop(&self, what: Option<&str>) -> Outcome {
        let (run, task) = self.workspace.find(what)?;
        if let Handled::Here(_) =
            self.workspace.request(&run, &Request::Stop { task: task.clone() })?
            && task.is_none()
        {
            tell(format!("Run {run} was not running."));
            for other in self.workspace.running_beside(&run)?.into_iter().map(|report| report.run) {
                tell(format!("Run {other} is; stop it with `deepcode stop {other}`."));
            }
        }
        // Returning means that the processes are gone and the work is saved.
        let mut view = self.workspace.view(&run)?;
        while view.is_live()
            && task.as_ref().is_none_or(|task| !are_at_rest(&view, std::slice::from_ref(task)))
        {
            thread::sleep(POLL);
            view.refresh(|_, _| {})?;
        }
        self.show(&view.report()?)?;
        Ok(Exit::Success)
    }

    pub(super) fn undo(&self, what: Option<&str>, amendment: Amendment) -> Outcome {
        let (run, task) = self.workspace.find(what)?;
        let before = self.workspace.view(&run)?;
        let is_meant = |seen: &&Task| match &task {
            Some(task) => seen.name() == task,
            None => seen.can_be_undone(),
        };
        let tasks = before.state().tasks().iter();
        let meant: Vec<_> = tasks.filter(is_meant).map(|task| task.name().clone()).collect();
        let handled = self.workspace.request(&run, &Request::Undo { task, amendment })?;
        let followed = follow(&self.workspace, &run, handled, |view| are_at_rest(view, &meant))?;
        let mut shown = followed.report;
        shown.tasks.retain(|task| self.json || meant.contains(&task.name));
        self.show(&shown)?;
        let asked = shown.tasks.iter().filter(|task| meant.contains(&task.name));
        let left = asked.filter(|task| task.state != Status::Undone);
        Ok(match left.map(|task| task.undo_held).min() {
            None => Exit::Success,
            Some(_) if followed.interrupted => Exit::Interrupted,
            Some(true) => Exit::Held,
            Some(false) => Exit::Incomplete,
        })
    }
}

pub(super) fn are_at_rest(view: &RunView, tasks: &[TaskName]) -> bool {
    let state = view.state();
    tasks
        .iter()
        .filter_map(|name| state.find(name))
        .flat_map(|task| state.entrants(task).chain([task]))
        .all(|task| state.status(task, true).is_at_rest())
}
