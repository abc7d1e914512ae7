//! The small pieces that several screens have.

use std::hash::{DefaultHasher, Hash, Hasher};

use deepcode_orchestrator::plan::{TaskName, Work};
use deepcode_orchestrator::planner::Planner;
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_report::markup::class;
use deepcode_report::page::Page;
use deepcode_report::text::{line, short_line};
use deepcode_run::{Hold, Task};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use crate::address::Address;
use crate::error::{Error, Result};

/// An element's id, for something whose name may hold anything.
pub fn id_of(prefix: &str, thing: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    thing.hash(&mut hasher);
    format!("{prefix}-{:x}", hasher.finish())
}

/// Where the content of the part `id` goes.
pub fn part(id: &str) -> Markup {
    html! { div id=(id) data-part {} }
}

/// What a person knows a run by.
pub fn title_of(page: &Page) -> String {
    let title = match (Planner::goal(&page.state), page.state.tasks()) {
        (Some(goal), _) => format!("Plan: {}", first_line(goal)),
        (None, tasks) => {
            tasks.first().map_or("", |it| about(it).unwrap_or(it.name().as_str())).into()
        }
    };
    let title = short_line(page.line(title), 70);
    match page.report.tasks.len() {
        ..2 => title,
        all => format!("{title}, and {} more", all - 1),
    }
}

/// What a task is for, in one line. A command is left out, as it may hold a secret.
pub fn about(task: &Task) -> Option<&str> {
    let prompt = match &task.spec.work {
        Work::Prompt(prompt) => Some(prompt),
        Work::Command(_) => None,
    };
    task.spec.message.as_ref().or(prompt).map(|text| first_line(text))
}

fn first_line(text: &str) -> &str {
    text.trim().lines().next().unwrap_or_default()
}

/// A race's entrants are found too.
pub fn find<'a>(page: &'a Page, name: &TaskName) -> Result<(&'a Task, TaskReport)> {
    let unknown = || Error::Input(format!("run {} has no task called {name}", page.report.run));
    let task = page.task(name).ok_or_else(unknown)?;
    let planned = page.report.tasks.iter().find(|it| it.name == *name).cloned();
    Ok((task, planned.unwrap_or_else(|| page.view.glance(task))))
}

/// Whether it is held for something that an approval does not mend, but another attempt may.
pub fn needs_rework(page: &Page, task: &TaskReport) -> bool {
    let hold = task.hold.as_ref().or(page.report.hold.as_ref());
    task.state == Status::Held && matches!(hold, Some(Hold::Diverged { .. } | Hold::Red { .. }))
}

/// How an undo is made, for its question.
pub fn undone_by(page: &Page) -> String {
    match page.report.uncommitted {
        true => "in your files".into(),
        false => format!("with new commits on {}", page.line(page.report.destination())),
    }
}

/// The way back from a screen of a run, or of its `task`.
pub fn trail(page: &Page, task: Option<&TaskName>) -> Markup {
    let run = &page.report.run;
    html! { nav.trail aria-label="Path" {
        a href="#" { "Runs" }
        a href=(Address::of_run(run).href()) { (run) }
        @if let Some(task) = task { a href=(Address::of_task(run, task).href()) { (line(task)) } }
    } }
}

/// The share of tasks in each state.
pub fn meter(counts: &[(Status, usize)]) -> Markup {
    html! { span.meter aria-hidden="true" { @for &(state, number) in counts {
        span class=(class(state)) data-style={ "flex-grow:" (number) } {}
    } } }
}

pub fn ago(time: Timestamp) -> Markup {
    let local = time.to_zoned_datetime(TimeZone::system());
    html! { time datetime=(time) title=(local.strftime("%Y-%m-%d %H:%M %Z")) {
        @match Timestamp::now().duration_since(time).as_secs() / 60 {
            ..1 => "just now",
            minutes @ 1..60 => { (minutes) " min ago" }
            minutes @ 60..1440 => { (minutes / 60) " h ago" }
            _ => (local.strftime("%Y-%m-%d")),
        }
    } }
}

/// Joins those that are not empty.
pub fn dotted(words: impl IntoIterator<Item = String>) -> String {
    itertools::join(words.into_iter().filter(|it| !it.is_empty()), " · ")
}
