//! A planner's answer, to be edited and then run.

use deepcode_orchestrator::mail::Mode;
use deepcode_orchestrator::planner::Planner;
use deepcode_report::markup::{pre, prose};
use deepcode_report::page::Page;
use deepcode_report::text::{block, line};
use deepcode_report::waiting::Kind;
use itertools::Itertools;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::needs;
use super::pieces::{id_of, trail};
use crate::action::RunAction;
use crate::address::Address;
use crate::app::App;
use crate::error::{Error, Result};
use crate::live::{Followed, Frame, News, Screen};

/// A task as its card has it. Lists have an entry on each line.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PlannedTask {
    name: String,
    prompt: String,
    command: String,
    check: String,
    needs: String,
    paths: String,
    /// The planner's other keys, as JSON.
    rest: String,
}

impl PlannedTask {
    fn of(task: &Value) -> Self {
        let mut rest = task.as_object().cloned().unwrap_or_default();
        let mut take = |key: &str| match rest.remove(key) {
            Some(Value::String(text)) => text,
            Some(Value::Array(list)) => list.iter().filter_map(Value::as_str).join("\n"),
            _ => String::new(),
        };
        let [name, prompt, command, check, needs, paths] =
            ["name", "prompt", "command", "check", "needs", "paths"].map(&mut take);
        let rest = if rest.is_empty() { String::new() } else { Value::from(rest).to_string() };
        Self { name, prompt, command, check, needs, paths, rest }
    }

    pub fn into_json(self) -> Result<Value> {
        let mut task = match self.rest.trim() {
            "" => Map::new(),
            rest => serde_json::from_str(rest).map_err(|error| {
                Error::Input(format!(
                    "the other keys of `{}` are not a JSON object: {error}",
                    self.name
                ))
            })?,
        };
        for (key, text) in [
            ("name", self.name),
            ("prompt", self.prompt),
            ("command", self.command),
            ("check", self.check),
        ] {
            task.extend((!text.trim().is_empty()).then(|| (key.into(), text.trim().into())));
        }
        for (key, text) in [("needs", self.needs), ("paths", self.paths)] {
            let list = text.lines().map(str::trim).filter(|it| !it.is_empty()).collect_vec();
            task.extend((!list.is_empty()).then(|| (key.into(), list.into())));
        }
        Ok(task.into())
    }

    fn card(&self) -> Markup {
        let field = |label, name: &str, text: &str| html! { label hidden[text.is_empty() && matches!(name, "command" | "rest")] { (label) textarea name=(name) rows="1" { (block(text)) } } };
        html! { fieldset.card.planned data-list="tasks" {
            header {
                input name="name" value=(line(&self.name)) aria-label="Name" placeholder="name";
                button.quiet data-remove aria-label="Remove this task" { "✕" }
            }
            @if self.command.is_empty() || !self.prompt.is_empty() { (field("Prompt", "prompt", &self.prompt)) }
            (field("Shell command", "command", &self.command))
            div.columns {
                (field("Starts after (a task on each line)", "needs", &self.needs))
                (field("May change (a path on each line)", "paths", &self.paths))
                (field("Its own check", "check", &self.check))
            }
            (field("Other keys, as JSON", "rest", &self.rest))
        } }
    }
}

pub struct Plan {
    run: Followed,
}

impl Plan {
    pub fn new(run: Followed) -> Self {
        Self { run }
    }
}

impl Screen for Plan {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        if self.run.poll(app)? == News::None {
            return Ok(());
        }
        let page = Page::without_history(&self.run.view)?;
        let run = &page.report.run;
        let (Some(goal), [task], [planner]) =
            (Planner::goal(&page.state), page.state.tasks(), &page.report.tasks[..])
        else {
            return Err(Error::Input(format!("run {run} has made no plan")));
        };
        let answer = planner.output.as_ref().filter(|_| planner.state.is_success());
        let conversation = html! { a.button href=(Address::of_task(run, &planner.name).href()) { "See the conversation" } };
        frame.title = Some("Plan".into());
        frame.part("screen", html! { div.narrow {
            (trail(&page, None))
            h1 { "Plan" }
            (pre("words goal", &block(goal)))
            (needs::of_run(&self.run, &page, |item| item.task.is_some() && !matches!(item.kind, Kind::Failed(_)))?)
            @if let Some(tasks) = answer.and_then(|it| it["tasks"].as_array()) {
                @if !page.view.is_awaited()? { p.flag.warn { "This plan has been run or set aside. It can be run again." } }
                // The person's edits stay until the planner answers anew.
                form.editor id=(id_of("plan", planner.attempts)) data-key=(id_of("plan", answer.map(Value::to_string))) {
                    div.entries { @for task in tasks { (PlannedTask::of(task).card()) } }
                    template { (PlannedTask::default().card()) }
                    div.actions {
                        button.quiet data-add { "+ Add a task" } span.fill {}
                        (conversation)
                        button.primary data-action=(RunAction::RunPlan.on(run)) { "Run this plan" }
                    }
                }
                form.card #changes { div.actions {
                    textarea name="text" rows="1" required aria-label="Ask for changes" placeholder="Or tell the planner what to change" {}
                    button.primary.plain-button data-action=(RunAction::Send(planner.name.clone(), Mode::Steer).on(run)) { "Send" }
                } }
            } @else if planner.state.is_at_rest() { div.card #status {
                p { "There is no plan: " (prose(&page.line(planner.reason.as_deref().unwrap_or("none was given")))) }
                div.actions { button data-action=(RunAction::Retry(vec![planner.name.clone()]).on(run)) { "Retry" } (conversation) }
            } } @else { div.card.edge.busy #status {
                h3 { "The agent is reading the repository" }
                p.soft { (page.line(page.view.last_action(task)?.unwrap_or("Starting…".into()))) }
                p { "You can leave this page. The plan will wait under “Needs you”." }
                div.actions { (conversation) button data-action=(RunAction::Stop(None).on(run)) { "Stop" } }
            } }
        } });
        Ok(())
    }
}
