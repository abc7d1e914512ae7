//! What a person can do on the page. Nothing here names a setting, so nothing widens the sandbox
//! but `Allow`, which only answers a refusal.

use deepcode_orchestrator::mail::{Delivery, MailId, Mode, Receipt};
use deepcode_orchestrator::plan::{PlanRequest, TaskName, Work};
use deepcode_orchestrator::planner::Planner;
use deepcode_orchestrator::settings::{AgentName, Layer};
use deepcode_orchestrator::{
    Amendment, Denial, LineComment, Oid, Prepared, Request, RunId, Workspace,
};
use deepcode_report::text::count;
use deepcode_schedules::Listing;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::address::{Address, View};
use crate::app::App;
use crate::chat::ChatAction;
use crate::error::{Error, Result};
use crate::screens::PlannedTask;

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Action {
    Start {
        prompts: Vec<Prompt>,
        #[serde(flatten)]
        choices: Choices,
    },
    Plan {
        goal: String,
        #[serde(flatten)]
        choices: Choices,
    },
    Pause {
        job: String,
        paused: bool,
    },
    RunJob {
        job: String,
    },
    OnChat {
        action: ChatAction,
        #[serde(default)]
        text: String,
    },
    OnRun {
        run: RunId,
        action: RunAction,
        #[serde(flatten)]
        fields: Fields,
    },
}

#[derive(Deserialize)]
pub struct Prompt {
    prompt: String,
}

#[derive(Deserialize)]
pub struct Choices {
    agent: AgentName,
    review: bool,
}

/// What a button says. The form around it adds [`Fields`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunAction {
    Stop(Option<TaskName>),
    Resume,
    Retry(Vec<TaskName>),
    Undo(Option<TaskName>),
    Land(TaskName, Oid),
    Drop(TaskName),
    Interrupt(TaskName),
    Send(TaskName, Mode),
    Answer(TaskName, MailId),
    /// Whether the call may run.
    Approve(TaskName, MailId, bool),
    Comment(TaskName, Oid),
    Allow(Denial),
    Dismiss(String),
    RunPlan,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    text: String,
    comments: Vec<LineComment>,
    tasks: Vec<PlannedTask>,
}

/// What the page says next, and where it goes.
#[derive(Serialize)]
pub struct Done {
    message: String,
    go: Option<String>,
}

pub fn done(message: impl Into<String>, go: Option<Address>) -> Result<Done> {
    Ok(Done { message: message.into(), go: go.map(|it| it.href()) })
}

impl Action {
    /// The value of a button's `data-action`.
    pub fn pause(job: &Listing, paused: bool) -> String {
        json!({"do": "pause", "job": job.name, "paused": paused}).to_string()
    }

    /// The value of a button's `data-action`.
    pub fn run_job(job: &Listing) -> String {
        json!({"do": "run_job", "job": job.name}).to_string()
    }
}

impl RunAction {
    /// The value of a button's `data-action`.
    pub fn on(self, run: &RunId) -> String {
        json!({"do": "on_run", "run": run, "action": self}).to_string()
    }
}

impl Choices {
    fn flags(self) -> Layer {
        // An empty box must not switch off a review that the settings ask for.
        Layer { agent: Some(self.agent), review: self.review.then_some(true), ..Layer::default() }
    }
}

impl Action {
    pub fn carry_out(self, app: &App) -> Result<Done> {
        let workspace = &app.workspace;
        match self {
            Self::Start { prompts, choices } => {
                let given = prompts.into_iter().filter(|it| !it.prompt.trim().is_empty());
                let inline: Vec<_> = given.map(|it| Work::Prompt(it.prompt)).collect();
                if inline.is_empty() {
                    return Err(Error::Input("write what an agent is to do first".into()));
                }
                let request =
                    PlanRequest { inline, flags: choices.flags(), ..PlanRequest::default() };
                start(workspace, workspace.prepare(request)?)
            }
            Self::Plan { goal, choices } => {
                let planner = Planner::new(workspace, goal, choices.flags())?;
                let coordinator = workspace.start(planner.planning_run()?)?;
                let run = coordinator.run().clone();
                workspace.view(&run)?.set_awaited(true)?;
                coordinator.detach()?;
                done(
                    "The agent is reading the repository.",
                    Some(Address::of_run(&run).view(View::Plan)),
                )
            }
            Self::Pause { job, paused } => {
                app.schedules.set_paused(&job.parse()?, paused)?;
                done(format!("{} {job}.", if paused { "Paused" } else { "Resumed" }), None)
            }
            Self::RunJob { job } => {
                app.schedules.run_detached(&job.parse()?)?;
                done(format!("Starting {job}."), None)
            }
            Self::OnChat { action, text } => action.carry_out(app, text),
            Self::OnRun { run, action, fields } => {
                let outcome = action.carry_out(&app.workspace_of(&run)?, &run, fields);
                app.overview.lock().forget(&run);
                outcome
            }
        }
    }
}

fn start(workspace: &Workspace, prepared: Prepared) -> Result<Done> {
    let mut message = format!("Started {}.", count(prepared.state().planned().count(), "task"));
    if prepared.state().spec.local_edits {
        message.push_str(" They do not see your uncommitted edits.");
    }
    done(message, Some(Address::of_run(&workspace.detach(prepared)?)))
}

impl RunAction {
    fn carry_out(self, workspace: &Workspace, run: &RunId, fields: Fields) -> Result<Done> {
        let (Fields { text, comments, tasks }, amendment) = (fields, Amendment::default());
        let ask = |request: Request, message: &str, go| {
            workspace.request_detached(run, &request)?;
            done(message, go)
        };
        let back = Some(Address::of_run(run));
        match self {
            Self::Stop(task) => {
                ask(Request::Stop { task }, "Stopping. The work so far is saved.", None)
            }
            Self::Resume => ask(Request::Resume { amendment }, "The run goes on.", None),
            Self::Retry(tasks) => ask(
                Request::Retry { tasks, agent: None, extra: None, amendment },
                "Retrying.",
                None,
            ),
            Self::Undo(task) => {
                ask(Request::Undo { task, amendment }, "The undo is checked, and then lands.", None)
            }
            Self::Land(task, change) => {
                let message = format!("Approved {task}.");
                ask(
                    Request::Land { tasks: vec![task], seen: Some(vec![change]), amendment },
                    &message,
                    back,
                )
            }
            Self::Drop(task) => {
                let message = format!("Dropped {task}. Its work stays saved.");
                ask(Request::Drop { tasks: vec![task] }, &message, back)
            }
            Self::Interrupt(task) => {
                ask(Request::Interrupt { task }, "Interrupted. A message wakes it.", None)
            }
            Self::Send(task, mode) => sent(workspace.tell(run, &task, (mode, text))?, None),
            Self::Answer(task, id) => sent(workspace.answer(run, (&task, id), text)?, None),
            Self::Approve(task, id, is_allowed) => {
                let reply = if is_allowed { "allow".into() } else { format!("deny {text}") };
                sent(workspace.answer(run, (&task, id), reply)?, None)
            }
            Self::Comment(task, on) => {
                let receipt = workspace.comment(run, (&task, on), &text, &comments)?;
                sent(receipt, Some(Address::of_task(run, &task)))
            }
            Self::Allow(denial) => {
                workspace.allow_refused(run, &denial)?;
                done("Allowed for this repository. Retry a task that failed without it.", None)
            }
            Self::Dismiss(key) => {
                workspace.view(run)?.dismiss(&key)?;
                done("Dismissed.", None)
            }
            Self::RunPlan => {
                let (view, tasks) =
                    (workspace.view(run)?, tasks.into_iter().map(PlannedTask::into_json));
                if !Planner::is_planning(view.state()) {
                    return Err(Error::Input(format!("run {run} has made no plan")));
                }
                let prepared =
                    Planner::prepare_edited(workspace, view.state(), tasks.collect::<Result<_>>()?);
                let started = start(workspace, prepared.map_err(without_line)?)?;
                view.set_awaited(false)?;
                Ok(started)
            }
        }
    }
}

fn sent(receipt: Option<Receipt>, go: Option<Address>) -> Result<Done> {
    match receipt {
        Some(Receipt { to, delivery: Delivery::Undeliverable { cause }, .. }) => {
            Err(Error::Input(format!("the message cannot reach {to}: {cause}")))
        }
        _ => done("Sent.", go),
    }
}

/// The plan's editor has no lines to point at.
fn without_line(error: deepcode_orchestrator::Error) -> Error {
    let deepcode_orchestrator::Error::Input(input) = &error else { return error.into() };
    let message = input.to_string();
    let cause = message
        .strip_prefix("<plan>")
        .and_then(|it| it.split_once(": "))
        .map_or(&*message, |it| it.1);
    Error::Input(itertools::join([cause].into_iter().chain(input.hint()), "\n"))
}
