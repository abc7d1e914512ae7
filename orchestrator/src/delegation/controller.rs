//! The tools of a controller: a model that spawns tasks and steers them.

use std::path::PathBuf;

use deepcode_config::plan::{TaskName, TaskSpec};
use deepcode_config::settings::Layer;
use deepcode_harness::Seed;
use deepcode_run::mail::Mode;
use deepcode_run::request::Decision;
use deepcode_worker::Stop;
use serde_json::{Map, Value, json};

use super::catalog;
use super::reply::{self, PAGE, ROWS, tidy};
use crate::tools::{
    Arguments, DEFAULT_WAIT, MESSAGE, Tool, ToolError, ToolResult, Toolbox, receipt,
};
use crate::{Error, ParentLink, Request, Spawned, Wait, Waited, Workspace};

/// How many of the tasks that end one wait are given in full.
const IN_FULL: usize = 8;
const IDLE: &str = "Nothing is running, so there is nothing to wait for.";

type Reply = ToolResult<Value>;
/// The reply to a wait, and the tasks whose results are in it.
type News = (Value, Vec<TaskName>);

/// Spawns, watches and steers tasks on one repository.
pub struct ControllerTools {
    dir: PathBuf,
    program: PathBuf,
    flags: Layer,
}

impl ControllerTools {
    /// `program` is the `deepcode` binary, and `flags` are the user's own settings for every run.
    /// `dir` need not be in a repository until a tool is called.
    pub fn new(dir: PathBuf, program: PathBuf, flags: Layer) -> Self {
        Self { dir, program, flags }
    }

    fn workspace(&self) -> Result<Workspace, Error> {
        // Agents inherit their user's MCP servers, and must not even take the controller's mail.
        if ParentLink::of_task_in(&self.dir).is_some() {
            return Err(Error::Nested);
        }
        Workspace::open(&self.dir, self.program.clone())
    }

    /// `spawn_agent`. With a `seed`, the agent starts from part of the caller's conversation.
    pub(crate) fn spawn(
        &self,
        mut arguments: Arguments,
        seed: Option<Seed>,
        cancel: &Stop,
    ) -> ToolResult<Spawned> {
        let mut flags = self.flags.clone();
        flags.uncommitted = arguments.flag("uncommitted")?.then_some(true).or(flags.uncommitted);
        let task = TaskSpec { seed, by_controller: true, ..arguments.into_spec()? };
        Ok(self.workspace()?.spawn_until(task, flags, cancel)?)
    }

    pub(crate) fn describe_spawned(spawned: &Spawned) -> Value {
        let edits = &spawned.unseen_edits;
        let warning = (!edits.is_empty()).then_some(match spawned.is_uncommitted {
            true => "The task does not see the `unseen_edits`, which are secret, too large or not for git.",
            false => {
                "The checkout has uncommitted edits, which this task does not see. If it needs them, \
                 interrupt it and spawn it again with `uncommitted`. If it changes the same files, its \
                 work is held until you commit yours."
            }
        });
        tidy(json!({
            "name": spawned.task.name, "run": spawned.run, "state": spawned.task.state,
            "agent": spawned.task.agent, "warning": warning, "unseen_edits": reply::some(edits, 1000),
            "next": "It runs in the background. Spawn more or do other work, then call wait_agent.",
        }))
    }

    /// `wait_agent`.
    pub(crate) fn wait(&self, mut arguments: Arguments, cancel: &Stop) -> ToolResult<News> {
        let tasks = arguments.tasks()?;
        let any = arguments.flag("any")? || tasks.is_empty();
        let wait = Wait { tasks, any, mail: true, timeout: Some(arguments.timeout()?) };
        arguments.finish()?;
        self.wait_for(&wait, cancel)
    }

    pub(crate) fn wait_for(&self, wait: &Wait, cancel: &Stop) -> ToolResult<News> {
        let workspace = self.workspace()?;
        let Waited { report, ready, mail, timed_out } = match workspace.wait(wait, cancel) {
            Err(Error::NoRuns) if wait.tasks.is_empty() => {
                return Ok((json!({"tasks": [], "timed_out": false, "next": IDLE}), Vec::new()));
            }
            waited => waited?,
        };
        let (mut done, rest): (Vec<_>, Vec<_>) = report
            .tasks
            .iter()
            .partition(|task| task.state.is_at_rest() && ready.contains(&task.name));
        // What went wrong must not be what is cut.
        if done.len() > IN_FULL {
            done.sort_by_cached_key(|task| task.state.is_success());
        }
        let room = PAGE / 2 / done.len().clamp(2, IN_FULL);
        let mut shown = Vec::new();
        for (index, task) in done.iter().enumerate().take(ROWS) {
            shown.push(match index {
                IN_FULL.. => json!({"name": task.name, "state": task.state}),
                _ if task.run == report.run => reply::result(task, &report, 0, room)?,
                _ => reply::result(task, &workspace.view(&task.run)?.report()?, 0, room)?,
            });
        }
        let notes = mail.iter().map(|note| reply::note(note, 0, PAGE / 2 / mail.len().min(64)));
        let running: Vec<_> = rest.iter().filter(|task| !task.state.is_at_rest()).collect();
        let mut next = Vec::new();
        next.extend(
            (!mail.is_empty()).then_some("If `mail` asks you something, answer with send_message."),
        );
        next.extend((done.len() > IN_FULL).then_some("list_agents and get_result have the rest."));
        next.push(match running.is_empty() {
            false => "Call wait_agent again for those in `running`.",
            true if !wait.tasks.is_empty() => "All that you named are at rest.",
            true => IDLE,
        });
        let reply = tidy(json!({
            "tasks": shown, "tasks_not_shown": done.len().checked_sub(ROWS).filter(|&more| more > 0),
            "mail": notes.collect::<Result<Vec<_>, _>>()?,
            "running": running.iter().take(ROWS).map(|task| &task.name).collect::<Vec<_>>(),
            "timed_out": timed_out, "next": next.join(" "),
        }));
        Ok((reply, done.iter().take(ROWS).map(|task| task.name.clone()).collect()))
    }

    fn send(&self, mut arguments: Arguments, cancel: &Stop) -> Reply {
        let (task, text, mode) =
            (arguments.task()?, arguments.text("message", MESSAGE)?, arguments.mode()?);
        arguments.finish()?;
        let mut receipt = receipt(&self.workspace()?.send_until(&task, mode, &text, cancel)?);
        receipt["next"] = match mode {
            Mode::Inject => "The agent reads it if and when it takes another step.",
            Mode::Steer | Mode::Followup => "Call wait_agent for the outcome.",
        }
        .into();
        Ok(receipt)
    }

    fn interrupt(&self, mut arguments: Arguments, cancel: &Stop) -> Reply {
        let name = arguments.task()?;
        arguments.finish()?;
        let workspace = self.workspace()?;
        let task = workspace.interrupt_until(&name, cancel)?;
        reply::result(&task, &workspace.view(&task.run)?.report()?, 0, PAGE / 4)
    }

    /// `land_task` and `drop_task`.
    fn decide(&self, mut arguments: Arguments, decision: Decision, cancel: &Stop) -> Reply {
        let spelled = arguments.task()?;
        arguments.finish()?;
        let workspace = self.workspace()?;
        let (run, task) = workspace.find_task(&spelled)?;
        workspace.request_until(&run, &Request::Decide { task: task.clone(), decision }, cancel)?;
        let tasks = vec![format!("{run}/{task}")];
        let wait = Wait { tasks, any: false, mail: false, timeout: Some(DEFAULT_WAIT) };
        Ok(self.wait_for(&wait, cancel)?.0)
    }

    fn list(&self, mut arguments: Arguments) -> Reply {
        let offset = arguments.offset()?;
        arguments.finish()?;
        let workspace = self.workspace()?;
        let runs = match workspace.current_runs() {
            Err(Error::NoRuns) => Vec::new(),
            runs => runs?,
        };
        let (mut rows, mut total) = (Vec::new(), 0);
        for run in &runs {
            let view = workspace.view(run)?;
            let tasks = view.report()?.tasks;
            for task in tasks.iter().skip(offset.saturating_sub(total)).take(ROWS - rows.len()) {
                let at_work = view.state().find(&task.name).filter(|_| !task.state.is_at_rest());
                let doing = at_work.map(|task| view.last_action(task)).transpose()?.flatten();
                rows.push(reply::row(task, doing.as_deref()));
            }
            total += tasks.len();
        }
        let next = match offset.saturating_add(rows.len()) {
            _ if total == 0 => "There are no tasks; spawn_agent starts one.".into(),
            end if end < total => format!("For more, call list_agents with offset {end}."),
            _ => "get_result has one task's details.".into(),
        };
        Ok(json!({"tasks": rows, "total": total, "next": next}))
    }

    fn result(&self, mut arguments: Arguments) -> Reply {
        let (spelled, offset) = (arguments.task()?, arguments.offset()?);
        let mail: Option<u64> = arguments.parsed("mail", "a message's id")?.filter(|&id| id > 0);
        arguments.finish()?;
        let workspace = self.workspace()?;
        let (run, name) = workspace.find_task(&spelled)?;
        let view = workspace.view(&run)?;
        if let Some(id) = mail {
            let mut notes = view.state().notes_after(None).iter();
            let Some(note) = notes.find(|note| note.id.0 == id && note.from == name) else {
                let cause = format!("`{name}` sent no message {id}");
                return Err(ToolError::arguments(cause, "leave `mail` out"));
            };
            return reply::note(note, offset, PAGE);
        }
        let report = view.report()?;
        // The winner of a race is reported only under the task's own name.
        let glance = || view.state().find(&name).map(|task| view.glance(task));
        let mut listed = report.tasks.iter().flat_map(|task| task.race.iter().chain([task]));
        let task = listed
            .find(|task| task.name == name)
            .cloned()
            .or_else(glance)
            .ok_or(Error::DamagedLog(run))?;
        reply::result(&task, &report, offset, PAGE)
    }

    fn diff(&self, mut arguments: Arguments) -> ToolResult {
        let (spelled, stat, offset) =
            (arguments.task()?, arguments.flag("stat")?, arguments.offset()?);
        arguments.finish()?;
        let workspace = self.workspace()?;
        let (run, name) = workspace.find_task(&spelled)?;
        let patch = workspace.view(&run)?.diff(&name, stat)?.unwrap_or_default();
        if patch.is_empty() {
            return Ok(format!(
                "`{name}` has no saved change. Work is saved when an attempt ends."
            ));
        }
        let patch = String::from_utf8_lossy(&patch);
        Ok(match reply::page(&patch, offset, PAGE)? {
            (page, None) => page.into(),
            (page, Some(end)) => format!(
                "{page}\n[Cut at byte {end} of {}. For more, call get_diff with offset {end}.]",
                patch.len()
            ),
        })
    }
}

impl Toolbox for ControllerTools {
    fn instructions(&self) -> &'static str {
        catalog::CONTROLLER
    }

    fn tools(&self) -> Vec<Tool> {
        catalog::controller()
    }

    fn call(&self, tool: &str, arguments: Map<String, Value>, cancel: &Stop) -> ToolResult {
        let arguments = Arguments::new(arguments);
        let reply = match tool {
            "spawn_agent" => Self::describe_spawned(&self.spawn(arguments, None, cancel)?),
            "wait_agent" => self.wait(arguments, cancel)?.0,
            "send_message" => self.send(arguments, cancel)?,
            "interrupt_agent" => self.interrupt(arguments, cancel)?,
            "land_task" => self.decide(arguments, Decision::Land, cancel)?,
            "drop_task" => self.decide(arguments, Decision::Drop, cancel)?,
            "list_agents" => self.list(arguments)?,
            "get_result" => self.result(arguments)?,
            "get_diff" => return self.diff(arguments),
            name => return Err(ToolError::UnknownTool { name: name.into() }),
        };
        Ok(reply.to_string())
    }
}
