//! Reading one version of a task's work, commenting on it, and landing or dropping it.

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_orchestrator::{Commits, Oid};
use deepcode_report::markup::badge;
use deepcode_report::page::Page;
use deepcode_report::text::line;
use deepcode_run::Task;
use maud::{Markup, html};

use super::findings;
use super::pieces::{about, find, id_of, needs_rework, part, trail};
use crate::action::RunAction;
use crate::address::{Address, Layout};
use crate::app::App;
use crate::diff::Shown;
use crate::error::Result;
use crate::live::{Followed, Frame, News, Screen};

pub struct Review {
    run: Followed,
    name: TaskName,
    /// Its `at` is set once the task has a change, and the diff never changes after that.
    address: Address,
    /// The commits on the screen.
    shown: Option<Vec<Oid>>,
}

impl Review {
    pub fn new(run: Followed, name: &TaskName, address: &Address) -> Self {
        Self { run, name: name.clone(), address: address.clone(), shown: None }
    }

    /// Whether `commit` makes the very change that is on the screen, if one is.
    fn is_same_work(&self, commit: Oid) -> bool {
        let content =
            |id| self.run.workspace.repo().commit(id).ok().map(|it| (it.tree, it.parents));
        self.address.at.is_none_or(|at| content(at) == content(commit))
    }

    fn draw_diff(&self, task: &Task, commits: &[Oid], frame: &mut Frame) -> Result<()> {
        let commented =
            self.run.view.commented_on(task)?.zip(self.address.at).filter(|(on, at)| on != at);
        let earlier =
            commented.map(|(on, at)| self.run.view.carried_over(on, at)).transpose()?.flatten();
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
            @if commented.is_some() && earlier.is_none() {
                p.flag.warn { "This is the whole change, as the version that you commented on conflicts with what has landed since." }
            }
            (shown.files(&self.run, layout, tests)?)
            @if shown.is_empty() { p.card.calm { @if since.is_some() { "Nothing has changed since your comments." } @else { "No file has changed." } } }
        });
        Ok(())
    }

    fn heading(
        &self,
        page: &Page,
        (task, report): (&Task, &TaskReport),
        is_current: bool,
    ) -> Result<Markup> {
        let newest = Address { at: None, whole: None, ..self.address.clone() };
        let is_working = !report.state.is_at_rest();
        Ok(html! {
            (trail(page, Some(&self.name)))
            header.title {
                h1 { (about(task).map_or(line(&self.name), |it| deepcode_text::shorten(&page.line(it), 100))) } (badge(report.state))
                div.actions { a.button href=(Address::of_task(&report.run, &self.name).href()) { "Conversation" } }
            }
            @if !is_current || is_working { p.flag.warn #outdated role="alert" {
                @if is_working { "This task is still at work, and this is how it stood when you opened it. " }
                @else if report.state == Status::Landed { "This task has landed. " } @else { "This task has changed since you opened it. " }
                a href=(newest.href()) { "Show its newest version" }
            } }
            @if is_current { (findings::render(page, task, report)?) }
        })
    }

    fn verdict(&self, page: &Page, task: &Task, report: &TaskReport, commits: &[Oid]) -> Markup {
        let (run, name) = (&report.run, || self.name.clone());
        let landable =
            self.address.at.filter(|&at| report.change == Some(at) && report.state == Status::Held);
        let drop = format!(
            "Drop {}? It will not land, and nor will a task that needs it. Its work stays saved.",
            line(name())
        );
        html! { form.actions #remarks {
            @if let Some(&on) = commits.last().filter(|_| task.agent.is_some()) {
                div #drafts data-key="drafts" {}
                textarea name="text" rows="1" aria-label="Comment on the whole change" placeholder="Comment on the whole change, or click a line's number" {}
                button.primary.plain-button #send data-action=(RunAction::Comment(name(), on).on(run)) data-sends-drafts { "Send to the agent" }
            } @else { span.fill {} }
            @if let Some(at) = landable {
                @if needs_rework(page, report) { button #retry data-action=(RunAction::Retry(vec![name()]).on(run)) { "Retry" } }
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
        let mut newest = Commits::default();
        match report.change.filter(|_| report.state != Status::Running) {
            Some(change) => newest.ids.push(change),
            // A slot is read only once, since its files are always another version.
            None if self.shown.as_ref().is_some_and(|it| !it.is_empty())
                && report.state == Status::Running => {}
            None => drop(page.view.change(task).find(&mut newest)?),
        }
        if let &[one] = &newest.ids[..]
            && self.address.at != Some(one)
            && self.is_same_work(one)
        {
            self.address.at = Some(one);
            frame.address = Some(self.address.href());
        }
        let commits = self.address.at.map_or(newest.ids.clone(), |at| vec![at]);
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
        frame.part("heading", self.heading(&page, (task, &report), commits == newest.ids)?);
        frame.part("verdict", self.verdict(&page, task, &report, &commits));
        if self.shown.as_ref() != Some(&commits) {
            self.draw_diff(task, &commits, frame)?;
            self.shown = Some(commits);
        }
        Ok(())
    }
}
