//! A run: its tasks, its merge queue, its timeline and its spending.

use std::time::Instant;

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{RunStatus, Status, TaskReport};
use deepcode_report::charts::Charts;
use deepcode_report::live::{limit, warnings};
use deepcode_report::markup::{self, badge, class, facts, prose};
use deepcode_report::page::Page;
use deepcode_report::summary::{counts, figures, has_failed};
use deepcode_report::text::{count, line, short_line};
use deepcode_report::waiting::Kind;
use deepcode_run::Task;
use deepcode_text::list;
use itertools::Itertools;
use maud::{Markup, html};

use super::pieces::{about, dotted, id_of, meter, part, title_of, trail, undone_by};
use super::{needs, queue};
use crate::action::RunAction;
use crate::address::{Address, View};
use crate::app::App;
use crate::error::Result;
use crate::live::{Followed, Frame, News, Screen, TICK};

/// An event sends only the part that its task is in.
const PER_PART: usize = 50;
const MOST_LISTED: usize = 2000;
/// The charts of a larger run are drawn once in a [`TICK`].
const SMALL: usize = 50;

pub struct Run {
    run: Followed,
    filter: Option<Status>,
    charted: Option<Instant>,
}

impl Run {
    pub fn new(run: Followed, filter: Option<Status>) -> Self {
        Self { run, filter, charted: None }
    }

    fn draw(&mut self, frame: &mut Frame) -> Result<()> {
        let page = Page::gather(&self.run.view)?;
        let (report, id) = (&page.report, &page.report.run);
        let all = report.tasks.iter().flat_map(|task| [task].into_iter().chain(&task.race));
        let tasks = all.filter(|task| self.filter.is_none_or(|it| it == task.state)).collect_vec();
        let parts = tasks[..tasks.len().min(MOST_LISTED)].chunks(PER_PART).zip(0..).collect_vec();
        frame.title = Some(title_of(&page));
        frame.part("screen", html! { div.wide {
            (part("heading")) (part("needs")) (part("at-work"))
            div.split {
                section {
                    h2 { "Tasks" }
                    div.card.list {
                        @for (tasks, at) in &parts { div.tasks id={ "tasks-" (at) } data-part data-style={ "--rows:" (tasks.len()) } {} }
                        @if tasks.is_empty() { p.row.soft { "No task is in that state now. " a href=(Address::of_run(id).href()) { "Show all" } } }
                        @if let Some(more @ 1..) = tasks.len().checked_sub(MOST_LISTED) {
                            p.row.soft { "Not shown: " (count(more, "more task")) ". Choose a state above to see those in it." }
                        }
                    }
                }
                (part("queue"))
            }
            (part("charts")) (part("notes"))
        } });
        frame.part("heading", self.heading(&page));
        frame.part("needs", html! {
            // The heading has the button for a stopped run.
            (needs::of_run(&self.run, &page, |item| !matches!(item.kind, Kind::Stopped))?)
            @for (label, text) in warnings(&page.state) { p.flag.warn { b { (label) } " " (prose(&page.line(text))) } }
        });
        for (tasks, at) in parts {
            frame.part(format!("tasks-{at}"), html! { @for task in tasks { (row(&page, task)) } });
        }
        frame.part("queue", queue::render(&page));
        let notes = page.notes();
        frame.part(
            "notes",
            html! { @if !notes.is_empty() { h2 { "Notes" } div.card { (markup::notes(&notes)) } } },
        );
        if report.tasks.len() <= SMALL
            || !page.is_live()
            || self.charted.is_none_or(|at| at.elapsed() > TICK)
        {
            let href = |task: &TaskName| Some(Address::of_task(id, task).href());
            let charts = Charts { page: &page, href: &href, has_inline_styles: false };
            frame.part("charts", html! { (charts.timeline()) (charts.graph()) });
            self.charted = Some(Instant::now());
        }
        Ok(())
    }

    fn heading(&self, page: &Page) -> Markup {
        let (report, id) = (&page.report, &page.report.run);
        let counts = counts(report).collect_vec();
        let failed = report
            .tasks
            .iter()
            .filter(|it| has_failed(it.state))
            .map(|it| it.name.clone())
            .collect_vec();
        let landed = page.state.tasks().iter().filter(|task| task.can_be_undone()).count();
        let undo = format!("Take back the work of {}, {}?", count(landed, "task"), undone_by(page));
        let mut about = page.facts();
        about.extend(limit(&page.state).map(|limit| ("Limit", limit)));
        let tone = match report.state {
            RunStatus::Running => "busy",
            RunStatus::Stopped => "warn",
            RunStatus::Finished => "plain",
        };
        html! {
            (trail(page, None))
            header.title {
                h1 { (title_of(page)) } span.badge.(tone) { (report.state) }
                div.actions {
                    @if failed.len() > 1 { button data-action=(RunAction::Retry(failed).on(id)) { "Retry failed" } }
                    @match report.state {
                        RunStatus::Running => button #stop data-action=(RunAction::Stop(None).on(id))
                            data-confirm="Stop every task? Their work is saved, and the run can be resumed." { "Stop" },
                        RunStatus::Stopped => button.primary #resume data-action=(RunAction::Resume.on(id)) { "Resume" },
                        RunStatus::Finished => {}
                    }
                    @if landed > 0 && report.state != RunStatus::Running {
                        button #undo data-action=(RunAction::Undo(None).on(id)) data-confirm=(undo) { "Undo" }
                    }
                }
            }
            div.card.standing {
                div {
                    b { (page.headline()) }
                    span.chips { @for &(state, number) in &counts {
                        @let is_on = self.filter == Some(state);
                        a.badge.(class(state)) aria-current=[is_on.then_some("true")]
                            href=(Address { state: (!is_on).then_some(state), ..Address::of_run(id) }.href()) { (number) " " (state) }
                    } }
                }
                (meter(&counts))
                (facts(&about))
            }
        }
    }

    /// What each agent did last, which changes with no event.
    fn at_work(&self) -> Result<Markup> {
        let view = &self.run.view;
        let tasks: Vec<&Task> = view.state().running().filter(|_| view.is_live()).collect();
        Ok(html! { @if !tasks.is_empty() { h2 { "At work" } div.at-work { @for task in tasks {
            a.card id=(id_of("working", task.name())) href=(Address::of_task(&view.state().id, task.name()).href()) {
                b { (line(task.name())) }
                code { (short_line(view.last_action(task)?.unwrap_or("Starting…".into()), 140)) }
            }
        } } } })
    }
}

impl Screen for Run {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        let news = self.run.poll(app)?;
        if news == News::State {
            self.draw(frame)?;
        }
        if news != News::None {
            frame.part("at-work", self.at_work()?);
        }
        Ok(())
    }
}

fn row(page: &Page, report: &TaskReport) -> Markup {
    let task = page.task(&report.name);
    let view = (report.state == Status::Held).then_some(View::Review);
    let needs = task
        .map(|it| list(&it.spec.needs))
        .filter(|it| !it.is_empty())
        .map(|it| format!("after {it}"));
    let reason = report.reason.as_deref().and_then(|reason| reason.trim().lines().next());
    let words = reason.or(task.and_then(about)).map(|it| short_line(page.line(it), 160));
    html! { a.row.task-row data-item href=(Address { view, ..Address::of_task(&report.run, &report.name) }.href()) {
        (badge(report.state))
        div { b { (line(&report.name)) } span.soft { (prose(&dotted(needs.map(line).into_iter().chain(words)))) } }
        span.soft { (dotted(report.agent.iter().map(line).chain(figures(report)))) }
    } }
}
