//! Waiting for tasks, and the mail between them and whoever drives them.

use std::thread;
use std::time::{Duration, Instant};

use deepcode_config::plan::TaskName;
use deepcode_mailbox::{RunId, Store};
use deepcode_run::mail::{Mode, ParentMail, Receipt, Sender};
use deepcode_run::{Phase, Task};
use deepcode_worker::Stop;
use serde::Serialize;

use super::Workspace;
use super::spawn::RECENT;
use crate::view::report::{Outcome, Report, TaskReport};
use crate::view::{INBOX, read_up_to};
use crate::{Error, Request, Result, RunView, view};

const POLL: Duration = Duration::from_millis(10);

/// What to wait for.
#[derive(Clone, Debug, Default)]
pub struct Wait {
    /// Tasks or runs, as a user names them. With none, the [current runs](Workspace::current_runs).
    pub tasks: Vec<String>,
    /// Return when one task is at rest. Unless tasks are named, one that an earlier wait has
    /// already returned does not count again.
    pub any: bool,
    /// Also return when there is unread mail, and take it.
    pub mail: bool,
    /// `None` waits for as long as it takes.
    pub timeout: Option<Duration>,
}

/// The run's document, with only the tasks that were waited for.
#[derive(Debug, Serialize)]
pub struct Waited {
    /// How they stand now.
    #[serde(flatten)]
    pub report: Report,
    /// The tasks whose coming to rest ended the wait.
    pub ready: Vec<TaskName>,
    /// What tasks sent, if that was asked for.
    pub mail: Vec<ParentMail>,
    /// Whether the wait ended before what it waited for.
    pub timed_out: bool,
}

impl Waited {
    /// How the tasks in `ready` came out.
    pub fn outcome(&self) -> Outcome {
        let ready = self.report.tasks.iter().filter(|task| self.ready.contains(&task.name));
        ready.map(TaskReport::outcome).max().unwrap_or(Outcome::Success)
    }
}

/// One run, and the tasks in it that are waited for; `None` for all, even those yet to be spawned.
struct Watch {
    view: RunView,
    names: Option<Vec<TaskName>>,
}

impl Watch {
    fn tasks(&self) -> impl Iterator<Item = &Task> {
        let is_named = |task: &&Task| match &self.names {
            Some(names) => names.contains(task.name()),
            None => task.race.racing_for.is_none(),
        };
        self.view.state().tasks().iter().filter(is_named)
    }

    fn is_at_rest(&self, task: &Task) -> bool {
        !self.view.is_live()
            || (self.view.state().status(task, true).is_at_rest() && !task.will_wake())
    }

    /// The tasks at rest, less those that an earlier wait returned if only `new` ones count.
    fn ready(&self, store: &Store, new: bool) -> Result<Vec<&Task>> {
        let marks = store.marks(&self.view.state().id)?;
        let is_old = |task: &Task| {
            new && self.names.is_none()
                && marks.get(&task.name().folded()) == Some(&rest_mark(task))
        };
        Ok(self.tasks().filter(|task| self.is_at_rest(task) && !is_old(task)).collect())
    }
}

/// Differs between one time that a task comes to rest and the next.
fn rest_mark(task: &Task) -> u64 {
    u64::from(task.thread.session.number) * 4
        + match task.phase {
            Phase::Landed => 1,
            Phase::Accepted(_) => 2,
            Phase::Undone => 3,
            _ => 0,
        }
}

impl Workspace {
    /// The runs that a bare `wait` or `inbox` means: the newest and, if spawns share it, the others
    /// that they have opened beside it and that are not done with.
    pub fn current_runs(&self) -> Result<Vec<RunId>> {
        let store = self.store()?;
        let mut runs = store.runs(RECENT)?.into_iter();
        let mut current = vec![runs.next().ok_or(Error::NoRuns)?];
        let is_shared =
            |run: &RunId| Ok::<_, Error>(view::spec(&store, run)?.is_some_and(|spec| spec.shared));
        if !is_shared(&current[0])? {
            return Ok(current);
        }
        let opened = self.view(&current[0])?.state().started_at;
        for run in runs {
            if is_shared(&run)? {
                let (view, marks) = (self.view(&run)?, store.marks(&run)?);
                let state = view.state();
                let is_uncollected =
                    |task: &Task| marks.get(&task.name().folded()) != Some(&rest_mark(task));
                // A quick task may have ended before the next spawn opened the newest run.
                let is_contemporary = state.changed_at > opened - 60_000;
                if view.is_live() || (is_contemporary && state.planned().any(is_uncollected)) {
                    current.push(run);
                }
            }
        }
        Ok(current)
    }

    /// Blocks until what `wait` asks for has happened, its time is up, or `stop` is requested.
    pub fn wait(&self, wait: &Wait, stop: &Stop) -> Result<Waited> {
        let (store, started) = (self.store()?, Instant::now());
        let mut watches = self.watches(&wait.tasks)?;
        let mut news = true;
        let timed_out = loop {
            if news && is_over(wait, &watches, &store)? {
                break false;
            } else if stop.is_requested()
                || wait.timeout.is_some_and(|limit| started.elapsed() >= limit)
            {
                break true;
            }
            thread::sleep(POLL);
            news = false;
            for Watch { view, .. } in &mut watches {
                view.refresh(|_, _| news = true)?;
                news |= !view.is_live();
            }
        };

        let report = watches[0].view.report()?;
        let mut waited = Waited { report, ready: Vec::new(), mail: Vec::new(), timed_out };
        let mut first = Some(std::mem::take(&mut waited.report.tasks));
        for watch in &watches {
            let state = watch.view.state();
            let mut tasks =
                first.take().map_or_else(|| watch.view.report().map(|report| report.tasks), Ok)?;
            if let Some(names) = &watch.names {
                let entrants: Vec<_> = tasks.iter().flat_map(|task| task.race.clone()).collect();
                tasks.extend(entrants);
                tasks.retain(|task| names.contains(&task.name));
            }
            waited.report.tasks.extend(tasks);
            let ready = watch.ready(&store, wait.any)?;
            waited.ready.extend(ready.iter().map(|task| task.name().clone()));
            // A caller that has gone away has not been told.
            if !stop.is_requested() {
                let marks = ready.iter().map(|task| (task.name().folded(), rest_mark(task)));
                store.mark(&state.id, marks)?;
                if wait.mail {
                    waited.mail.extend(self.inbox(&state.id, false)?);
                }
            }
        }
        Ok(waited)
    }

    fn watches(&self, spelled: &[String]) -> Result<Vec<Watch>> {
        let mut wanted =
            spelled.iter().map(|spelled| self.find(Some(spelled))).collect::<Result<Vec<_>>>()?;
        if wanted.is_empty() {
            wanted.extend(self.current_runs()?.into_iter().map(|run| (run, None)));
        }
        let mut watches: Vec<Watch> = Vec::new();
        for (run, name) in wanted {
            let names = name.map(|name| vec![name]);
            match watches.iter_mut().find(|watch| watch.view.state().id == run) {
                Some(watch) => {
                    watch.names = watch.names.take().zip(names).map(|(a, b)| [a, b].concat());
                }
                None => watches.push(Watch { view: self.view(&run)?, names }),
            }
        }
        Ok(watches)
    }

    /// Sends `text` to a task, waking it in the background if `mode` says so.
    pub fn send(&self, task: &str, mode: Mode, text: &str) -> Result<Receipt> {
        self.send_until(task, mode, text, &Stop::new())
    }

    pub(crate) fn send_until(
        &self,
        task: &str,
        mode: Mode,
        text: &str,
        stop: &Stop,
    ) -> Result<Receipt> {
        let (run, task) = self.find_task(task)?;
        let request =
            Request::Send { from: Sender::Parent, to: Some(task), mode, text: text.into() };
        self.request_until(&run, &request, stop)?.ok_or(Error::DamagedLog(run))
    }

    /// Ends a task's turn and its commands, keeping its conversation and its work. Returns once
    /// that has happened. Mail that is waiting starts the next turn; otherwise the task stops.
    pub fn interrupt(&self, task: &str) -> Result<TaskReport> {
        self.interrupt_until(task, &Stop::new())
    }

    pub(crate) fn interrupt_until(&self, task: &str, stop: &Stop) -> Result<TaskReport> {
        let (run, name) = self.find_task(task)?;
        self.request_until(&run, &Request::Interrupt { task: name.clone() }, stop)?;
        let mut view = self.view(&run)?;
        loop {
            let state = view.state();
            let task = state.find(&name).ok_or_else(|| Error::DamagedLog(run.clone()))?;
            let is_ending = |task: &Task| task.mailbox.interrupted && task.phase == Phase::Running;
            if stop.is_requested()
                || !view.is_live()
                || !state.entrants(task).chain([task]).any(is_ending)
            {
                return Ok(view.glance(task));
            }
            thread::sleep(POLL);
            view.refresh(|_, _| {})?;
        }
    }

    /// What tasks have sent to the parent and it has not read, or `all` of it. It then counts as read.
    pub fn inbox(&self, run: &RunId, all: bool) -> Result<Vec<ParentMail>> {
        let (store, view) = (self.store()?, self.view(run)?);
        let notes = view.state().notes_after(if all { None } else { read_up_to(&store, run)? });
        store.mark(run, notes.last().map(|note| (INBOX.into(), note.id.0)))?;
        Ok(notes.into())
    }

    /// The receipt of every message of a run, oldest first.
    pub fn receipts(&self, run: &RunId) -> Result<Vec<Receipt>> {
        let (view, read) = (self.view(run)?, read_up_to(&self.store()?, run)?);
        let tasks = view.state().tasks().iter();
        let mut receipts: Vec<_> = tasks.flat_map(view::receipts).collect();
        receipts.extend(view.state().notes_after(None).iter().map(|note| note.receipt(read)));
        receipts.sort_by_cached_key(|receipt| receipt.id);
        Ok(receipts)
    }
}

fn is_over(wait: &Wait, watches: &[Watch], store: &Store) -> Result<bool> {
    for watch in watches {
        let state = watch.view.state();
        let has_mail = wait.mail && !state.notes_after(read_up_to(store, &state.id)?).is_empty();
        if has_mail || (wait.any && !watch.ready(store, true)?.is_empty()) {
            return Ok(true);
        }
    }
    Ok(watches.iter().all(|watch| watch.tasks().all(|task| watch.is_at_rest(task))))
}
