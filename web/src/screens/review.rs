//! Reading one version of a task's work, commenting on it, and landing or dropping it.

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_orchestrator::{CheckOutcome, Commits, Oid};
use deepcode_report::markup::{badge, pre, prose};
use deepcode_report::page::Page;
use deepcode_report::summary::test_changes;
use deepcode_report::text::line;
use deepcode_run::{ReviewVerdict, Task};
use maud::{Markup, html};

use super::pieces::{about, find, id_of, part, trail};
use super::queue;
use crate::action::RunAction;
use crate::address::{Address, Layout, View};
use crate::app::App;
use crate::diff::Shown;
use crate::error::Result;
use crate::live::{Followed, Frame, News, Screen};
use crate::markdown;

pub struct Review {
    run: Followed,
    name: TaskName,
    /// Its `at` is set once the task has work to offer, and the diff never changes after that.
    address: Address,
    /// The commits on the screen.
    shown: Option<Vec<Oid>>,
}

impl Review {
    pub fn new(run: Followed, name: &TaskName, address: &Address) -> Self {
        Self { run, name: name.clone(), address: address.clone(), shown: None }
    }

    fn draw_diff(&self, task: &Task, commits: &[Oid], frame: &mut Frame) -> Result<()> {
        let earlier = self
            .run
            .view
            .commented_on(task)?
            .filter(|&it| self.address.at.is_some_and(|at| at != it));
        let since = earlier.filter(|_| self.address.whole != Some(true));
        let (shown, layout) =
            (Shown::of(&self.run, commits, since)?, self.address.layout.unwrap_or_default());
        let tab = |label: &str, is_on: bool, address: Address| {
            html! {
                a href=(address.href()) aria-current=[is_on.then_some("true")] { (label) }
            }
        };
        let (tests, this) = (&task.thread.tests.changes, || self.address.clone());
        frame.part("toolbar", html! {
            b.fill { (shown.size()) }
            @if earlier.is_some() { span.tabs {
                (tab("Since your comments", since.is_some(), Address { whole: None, ..this() }))
                (tab("Whole change", since.is_none(), Address { whole: Some(true), ..this() }))
            } }
            span.tabs {
                (tab("Unified", layout == Layout::Unified, Address { layout: None, ..this() }))
                (tab("Split", layout == Layout::Split, Address { layout: Some(Layout::Split), ..this() }))
            }
        });
        frame.part("tree", shown.tree(tests));
        frame.part("files", html! {
            (shown.files(&self.run, layout, tests)?)
            @if shown.is_empty() { p.card.calm { @if since.is_some() { "Nothing has changed since your comments." } @else { "No file has changed." } } }
        });
        Ok(())
    }

    fn heading(&self, page: &Page, task: &Task, report: &TaskReport) -> Result<Markup> {
        let newest = Address { at: None, whole: None, ..self.address.clone() };
        let is_current = self.address.at.is_none_or(|at| report.change == Some(at));
        Ok(html! {
            (trail(page, Some(&self.name)))
            header.title {
                h1 { (about(task).map_or(line(&self.name), |it| deepcode_text::shorten(&page.line(it), 100))) } (badge(report.state))
                div.actions { a.button href=(Address::of_task(&report.run, &self.name).href()) { "Conversation" } }
            }
            @if !is_current { p.flag.warn #outdated role="alert" {
                @if report.state == Status::Landed { "This task has landed. " } @else { "This task has changed since you opened it. " }
                a href=(newest.href()) { "Show its newest version" }
            } } @else if !report.state.is_at_rest() { p.flag.busy { "The task is still at work, so this may change." } }
            @if is_current { (findings(page, task, report)?) }
        })
    }

    fn verdict(&self, task: &Task, report: &TaskReport, commits: &[Oid]) -> Markup {
        let (run, name) = (&report.run, || self.name.clone());
        let landable =
            self.address.at.filter(|&at| report.change == Some(at) && report.state == Status::Held);
        let drop = format!("Drop {}? It will not land. Its work stays saved.", line(name()));
        html! { form.actions {
            @if let Some(&on) = commits.last().filter(|_| task.agent.is_some()) {
                div #drafts data-key="drafts" {}
                textarea name="text" rows="1" aria-label="Comment on the whole change" placeholder="Comment on the whole change, or click a line's number" {}
                button.primary.plain-button #send data-action=(RunAction::Comment(name(), on).on(run)) data-sends-drafts { "Send to the agent" }
            } @else { span.fill {} }
            @if let Some(at) = landable {
                button #drop data-action=(RunAction::Drop(name()).on(run)) data-confirm=(drop) { "Drop" }
                button.accent #land data-action=(RunAction::Land(name(), at).on(run)) data-leaves-drafts title={ "Approves " (at.short()) ", and no later version" } { "Land" }
            }
        } }
    }
}

impl Screen for Review {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        if self.run.poll(app)? != News::State {
            return Ok(());
        }
        let page = Page::gather(&self.run.view)?;
        let (task, report) = find(&page, &self.name)?;
        if self.address.at.is_none() && report.change.is_some() {
            self.address = Address { at: report.change, ..self.address.clone() }.view(View::Review);
            frame.address = Some(self.address.href());
        }
        let commits = match self.address.at {
            Some(at) => vec![at],
            None => {
                let mut commits = Commits::default();
                page.view.change(task).find(&mut commits)?;
                commits.ids
            }
        };
        let drafts = task.agent.as_ref().map(|_| id_of("comments", (&report.run, &self.name)));
        frame.title = Some(format!("Review {}", line(&self.name)));
        frame.part(
            "screen",
            html! { div.review data-comments=[drafts] {
                (part("heading"))
                div.toolbar #toolbar data-part {}
                div.change { nav.tree #tree aria-label="Files" data-part {} (part("files")) }
                (part("verdict"))
            } },
        );
        frame.part("heading", self.heading(&page, task, &report)?);
        frame.part("verdict", self.verdict(task, &report, &commits));
        if self.shown.as_ref() != Some(&commits) {
            self.draw_diff(task, &commits, frame)?;
            self.shown = Some(commits);
        }
        Ok(())
    }
}

/// What is known of the work besides its diff.
fn findings(page: &Page, task: &Task, report: &TaskReport) -> Result<Markup> {
    let mut checks = page.history.checks.iter().filter(|check| check.tasks.contains(&report.name));
    let passed = checks.rfind(|check| matches!(check.verdict, CheckOutcome::Passed));
    let finding = |tone: &str, title: &str, body: Markup| html! { div.finding.(tone) { b { (title) } div { (body) } } };
    let check = html! { code { (page.line(page.report.check.as_deref().unwrap_or_default())) } };
    Ok(html! { div.card.list.findings {
        @if page.view.has_passed_merged(&page.state, task)? {
            (finding("good", "The merged tree passed", html! { (check) @if let Some(it) = passed { " " a href=(queue::link(page, it)) { "Output" } } }))
        } @else if page.report.check.is_none() {
            (finding("warn", "Not checked", html! { "This run has no check." }))
        } @else if report.state == Status::Landed {
            (finding("warn", "Not checked", html! { "It landed without a passing check." }))
        } @else {
            (finding("plain", "Not passed yet", html! { "It lands only once the merged tree passes " (check) }))
        }
        @if let Some(reason) = &report.reason {
            @let title = if report.state == Status::Held { "Why it is held" } else { "Why it has not landed" };
            (finding("warn", title, html! {
                (prose(&page.line(reason.trim().lines().next().unwrap_or_default())))
                @if let Some(failure) = &report.failure { (pre("output", &page.block(&failure.output, 3000))) }
            }))
        }
        @if let Some(tests) = test_changes(report, 12) { (finding("warn", "It changes tests", prose(&page.line(tests)))) }
        @if let Some(review) = &report.review {
            @let tone = if review.verdict == ReviewVerdict::Approve { "good" } else { "warn" };
            (finding(tone, &line(format!("Reviewer {}: {}", review.agent, review.verdict)), markdown::render(&page.block(&review.comments, 8000))))
        }
        @if let Some(answer) = report.answer.as_ref().filter(|it| report.agent.is_some() && !it.trim().is_empty()) {
            (finding("plain", "The agent says", markdown::render(&page.block(answer, 8000))))
        }
    } })
}
