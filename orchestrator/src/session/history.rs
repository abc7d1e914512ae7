//! What the built-in agent's logs are good for afterwards: `replay`, `fork` and `export`.

use deepcode_config::plan::{Plan, TaskName, TaskSpec, Work};
use deepcode_config::settings::{AgentName, Layer};
use deepcode_harness::{Event as Step, Thread, TurnRecord};
use deepcode_merge::{Branch, Oid};
use deepcode_run::{Event, Rejection, Task, TaskEvent};
use deepcode_worker::{TurnEnd, Usage};
use serde::Serialize;

use super::error::{Result, SessionError};
use crate::agents::native::Label;
use crate::layout::{self, SessionId};
use crate::view::report::TaskReport;
use crate::{Error, Prepared, Record, RunId, RunView, Seq, Workspace};

/// The name of the newest `exec` conversation. No task can have it.
const PARENT: &str = "parent";

impl Label {
    fn of(turn: &TurnRecord) -> Option<Self> {
        serde_json::from_str(turn.label?).ok()
    }
}

/// Where a fork starts, and what is different about it.
#[derive(Default)]
pub struct Fork {
    /// From 1. By default the last.
    pub turn: Option<usize>,
    /// By default, to carry on.
    pub prompt: Option<String>,
    /// By default the one that it last used.
    pub model: Option<String>,
    /// A branch that does not exist yet.
    pub into: Option<String>,
}

/// One task's conversation, and what its checks made of the work.
#[derive(Serialize)]
pub struct Trajectory {
    version: u32,
    task: String,
    result: Option<TaskReport>,
    turns: Vec<Turn>,
}

#[derive(Serialize)]
struct Turn {
    turn: usize,
    end: Option<TurnEnd>,
    usage: Usage,
    /// On the files as this turn left them, in order.
    verdicts: Vec<TurnOutcome>,
    events: Vec<Step>,
}

#[derive(Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
enum TurnOutcome {
    /// The task's own rules, hooks and check. The run's check may still refuse it.
    Passed,
    Refused {
        fault: Rejection,
    },
}

pub(super) fn model_of(thread: &Thread) -> Option<String> {
    thread.events().rev().find_map(|event| match event {
        Step::Framed { frame } => Some(frame.wire.model.clone()),
        _ => None,
    })
}

impl Workspace {
    /// The body of one request of a task, or of `parent`, exactly as it was sent. By default the last.
    pub fn replay(&self, task: &str, step: Option<usize>) -> Result<String> {
        let thread =
            if task == PARENT { self.parents_thread()? } else { self.find_thread(task)?.2 };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::io("start threads for", self.repo().common_dir()))?;
        Ok(runtime.block_on(thread.request(step.unwrap_or(thread.steps())))?)
    }

    /// A run of one task, which goes on from the end of a turn on a new branch that has its files.
    pub fn fork(&self, spelled: &str, fork: Fork) -> Result<Prepared> {
        self.refuse_nesting()?;
        let (view, task, thread) = self.find_thread(spelled)?;
        let turns = thread.turns();
        let number = fork.turn.unwrap_or(turns.len());
        let seed = thread.seed_after(number)?;
        let (mut settings, name) = (view.state().settings.clone(), fork_name(task.name()));
        let own = layout::settings(Layer::default(), None)?;
        settings.native.providers = own.native.providers;
        settings.job.notify = own.job.notify;
        if task.spec.isolate {
            let base = self
                .files_after(&view, &task, &turns[number - 1..])?
                .ok_or(SessionError::NoFiles(number))?;
            let into = match fork.into {
                Some(into) => into,
                None => self.free_branch(&view.state().id, &task)?,
            };
            if self.repo().tip(&Branch::new(&into)?)?.is_some() {
                return Err(SessionError::BranchExists(into));
            }
            (settings.branches.base, settings.branches.into) = (Some(base.to_string()), Some(into));
        }
        let spec = TaskSpec {
            name,
            work: Work::Prompt(fork.prompt.unwrap_or("Carry on with the task from here.".into())),
            agent: Some(AgentName::native()),
            model: fork.model.or_else(|| model_of(&thread)),
            seed: Some(seed),
            needs: Vec::new(),
            race: Vec::new(),
            fallback: Some(Vec::new()),
            message: None,
            ..task.spec
        };
        Ok(self.prepare_plan(Plan::new(settings, vec![spec]))?)
    }

    /// Calls `each` with the trajectory of `parent`, of one task, or of a run's, while it says to go on.
    pub fn export(
        &self,
        what: Option<&str>,
        mut each: impl FnMut(Trajectory) -> bool,
    ) -> Result<()> {
        if what == Some(PARENT) {
            each(trajectory(PARENT, None, &self.parents_thread()?, &[]));
            return Ok(());
        }
        let (run, only) = self.find(what)?;
        let (view, mut found) = (self.view(&run)?, false);
        let (report, events) = (view.report()?, view.events(Seq::default())?);
        for task in view.state().tasks() {
            // A race is on record under its entrants' names too.
            let is_wanted =
                only.as_ref().map_or(task.spec.race.is_empty(), |name| name == task.name());
            let Some(thread) = is_wanted.then(|| thread_of(&view, task)).transpose()?.flatten()
            else {
                continue;
            };
            let result = report.tasks.iter().find(|it| it.name == *task.name()).cloned();
            let result = result.unwrap_or_else(|| view.glance(task));
            found = true;
            let events = by_session(&events, task);
            if !each(trajectory(task.name().as_str(), Some(result), &thread, &events)) {
                break;
            }
        }
        found.then_some(()).ok_or_else(|| SessionError::NoLog(what.unwrap_or(run.as_str()).into()))
    }

    fn parents_thread(&self) -> Result<Thread> {
        let thread = self.last_exec()?.map(|dir| Thread::open(&dir)).transpose()?.flatten();
        thread.ok_or_else(|| SessionError::NoLog(PARENT.into()))
    }

    fn find_thread(&self, spelled: &str) -> Result<(RunView, Task, Thread)> {
        let (run, name) = self.find_task(spelled)?;
        let view = self.view(&run)?;
        let task =
            view.state().find(&name).cloned().ok_or_else(|| Error::DamagedLog(run.clone()))?;
        let thread = thread_of(&view, &task)?.ok_or_else(|| SessionError::NoLog(spelled.into()))?;
        Ok((view, task, thread))
    }

    /// A commit of the files as the first of `turns` left them.
    fn files_after(
        &self,
        view: &RunView,
        task: &Task,
        turns: &[TurnRecord],
    ) -> Result<Option<Oid>> {
        let (repo, Some(Label { session, .. })) = (self.repo(), Label::of(&turns[0])) else {
            return Ok(None);
        };
        let events = view.events(Seq::default())?;
        let (mut given, mut left) = (None, None);
        for (_, event) in by_session(&events, task).into_iter().filter(|(it, _)| *it == session) {
            match event {
                TaskEvent::Prepared { parent, tree, .. } => given = Some((*parent, *tree)),
                // A later one holds the edits of commit hooks.
                TaskEvent::Saved { work, .. } if left.is_none() => {
                    left = work.as_ref().map(|work| work.commit).or(given.map(|(_, tree)| tree));
                }
                _ => {}
            }
        }
        let left = turns.get(1).and_then(Label::of).and_then(|next| next.before).or(left);
        let Some(((parent, _), left)) = given.zip(left) else { return Ok(None) };
        Ok(Some(match repo.tree_of(left)? {
            tree if tree == repo.tree_of(parent)? => parent,
            tree => repo.write_commit(tree, &[parent], &task.thread.message(&task.spec))?,
        }))
    }

    fn free_branch(&self, run: &RunId, task: &Task) -> Result<String> {
        let stem = SessionId::of(run, task).ref_safe_name();
        let mut number = 1;
        loop {
            let name = format!("{stem}-fork-{number}");
            if self.repo().tip(&Branch::new(&name)?)?.is_none() {
                return Ok(name);
            }
            number += 1;
        }
    }
}

fn thread_of(view: &RunView, task: &Task) -> Result<Option<Thread>> {
    Ok(Thread::open(&view.layout.thread(&SessionId::of(&view.state().id, task)))?)
}

fn fork_name(name: &TaskName) -> TaskName {
    let stem: String = name.as_str().chars().take(56).collect();
    format!("{stem}-fork").parse().unwrap_or_else(|_| name.clone())
}

/// A task's events, each with the number of the slot session that it came in or after.
fn by_session<'a>(events: &'a [Record<Event>], of: &Task) -> Vec<(u32, &'a TaskEvent)> {
    let own = events.iter().filter_map(|record| match &record.body {
        Event::Task { task, event } if *task == of.thread_of.1 => Some(event),
        _ => None,
    });
    own.scan(0, |session, event| {
        *session += u32::from(matches!(event, TaskEvent::Started));
        Some((*session, event))
    })
    .collect()
}

fn trajectory(
    task: &str,
    result: Option<TaskReport>,
    thread: &Thread,
    events: &[(u32, &TaskEvent)],
) -> Trajectory {
    let records = thread.turns();
    let session_of =
        |index: usize| records.get(index).and_then(Label::of).map(|label| label.session);
    let turns = records.iter().enumerate().map(|(index, record)| {
        let sessions =
            session_of(index).unwrap_or(u32::MAX)..session_of(index + 1).unwrap_or(u32::MAX);
        let verdicts = events.iter().filter(|(session, _)| sessions.contains(session)).filter_map(
            |(_, event)| match event {
                TaskEvent::Offered { .. } => Some(TurnOutcome::Passed),
                TaskEvent::Refused { fault } => Some(TurnOutcome::Refused { fault: fault.clone() }),
                _ => None,
            },
        );
        Turn {
            turn: index + 1,
            end: record.end.cloned(),
            usage: record.usage,
            verdicts: verdicts.collect(),
            events: record.records.iter().map(|record| record.body.clone()).collect(),
        }
    });
    Trajectory { version: 1, task: task.into(), result, turns: turns.collect() }
}
