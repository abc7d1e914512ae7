//! The card for each thing that waits for a person, with its actions.

use deepcode_orchestrator::RunId;
use deepcode_orchestrator::mail::Mode;
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::Status;
use deepcode_report::markup::{pre, prose};
use deepcode_report::page::Page;
use deepcode_report::text::line;
use deepcode_report::waiting::{self, Held, Item, Kind};
use maud::{Markup, html};

use super::pieces::id_of;
use crate::action::RunAction;
use crate::address::{Address, View};
use crate::error::Result;
use crate::live::Followed;
use crate::markdown;

/// The cards of one run, for which `is_wanted` holds.
pub fn of_run(run: &Followed, page: &Page, is_wanted: impl Fn(&Item) -> bool) -> Result<Markup> {
    let items = waiting::items(page, &run.workspace.allowed().unwrap_or_default())?;
    Ok(
        html! { @for item in items.iter().filter(|it| is_wanted(it)) { (card(&page.report.run, item, html! {})) } },
    )
}

/// `origin` says which run it is of.
pub fn card(run: &RunId, item: &Item, origin: Markup) -> Markup {
    let tone = match item.kind {
        Kind::Approval(_) | Kind::Question(_) | Kind::Blocked | Kind::Plan => "busy",
        Kind::Failed(_) | Kind::Undelivered => "bad",
        _ => "warn",
    };
    let is_asking = matches!(item.kind, Kind::Approval(_) | Kind::Question(_));
    html! { form.card.edge.need.(tone) id=(id_of("need", (run, &item.key))) {
        header {
            h3 {
                @if let Some(task) = &item.task { a data-item href=(Address::of_task(run, task).href()) { (line(task)) } " " }
                (item.title)
            }
            (origin)
            @if !is_asking {
                button.quiet title="Dismiss" aria-label="Dismiss" data-action=(RunAction::Dismiss(item.key.clone()).on(run)) { "✕" }
            }
        }
        @if matches!(item.kind, Kind::Question(_)) { (markdown::render(&item.words)) }
        @else if !item.words.is_empty() { p.words { (prose(&item.words)) } }
        (pre("output", &item.output))
        @if let Kind::Held(tasks, all) = &item.kind { (held(run, tasks, *all)) }
        div.actions { (actions(run, item)) }
    } }
}

fn held(run: &RunId, tasks: &[Held], all: usize) -> Markup {
    html! { div.held {
        @for Held { task, reason, size } in tasks {
            a data-item href=(Address::of_task(run, task).view(View::Review).href()) {
                b { (line(task)) } span.soft { (prose(reason)) } span.soft { (size) } span.button.primary { "Review" }
            }
        }
        @if all > tasks.len() {
            a href=(Address { state: Some(Status::Held), ..Address::of_run(run) }.href()) { "See all " (all) }
        }
    } }
}

fn actions(run: &RunId, item: &Item) -> Markup {
    let answer = |action: RunAction| {
        html! {
            textarea name="text" rows="1" required aria-label="Your answer" placeholder="Your answer" {}
            button.primary data-action=(action.on(run)) { "Answer" }
        }
    };
    let open =
        |task: &TaskName| html! { a.button href=(Address::of_task(run, task).href()) { "Open" } };
    html! { @match (&item.kind, item.task.clone()) {
        (Kind::Approval(id), Some(task)) => {
            // Not the primary button, so that Enter in the reason's box allows nothing.
            button.accent data-action=(RunAction::Approve(task.clone(), *id, true).on(run)) { "Allow once" }
            button data-action=(RunAction::Approve(task, *id, false).on(run)) { "Deny" }
            textarea name="text" rows="1" aria-label="Why not" placeholder="Why not (optional)" {}
        }
        (Kind::Question(id), Some(task)) => (answer(RunAction::Answer(task, *id))),
        (Kind::Blocked, Some(task)) => (answer(RunAction::Send(task, Mode::Steer))),
        (Kind::Plan, _) => a.button.primary data-item href=(Address::of_run(run).view(View::Plan).href()) { "Read the plan" },
        (Kind::UndoHeld, task) => button data-action=(RunAction::Undo(task).on(run)) { "Try the undo again" },
        (Kind::Refused(denial), _) => {
            @let question = format!("Allow {} for every task in this repository, from now on?", line(denial));
            button data-action=(RunAction::Allow(denial.clone()).on(run)) data-confirm=(question) { "Allow" }
        }
        (Kind::Failed(tasks), Some(task)) => {
            button data-action=(RunAction::Retry(tasks.clone()).on(run)) { "Retry" @if tasks.len() > 1 { " all " (tasks.len()) } }
            (open(&task))
        }
        (Kind::Withheld, Some(task)) => (open(&task)),
        (Kind::Stopped, _) => button data-action=(RunAction::Resume.on(run)) { "Resume" },
        _ => {}
    } }
}
