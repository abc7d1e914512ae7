//! A task: its conversation as it streams, its diff as it grows, and a box to steer it.

use deepcode_orchestrator::Oid;
use deepcode_orchestrator::mail::Mode;
use deepcode_orchestrator::plan::{TaskName, Work};
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_report::markup::{badge, facts, prose};
use deepcode_report::page::{Page, particulars};
use deepcode_report::summary::{figures, has_failed, overlap};
use deepcode_report::text::{block, line};
use deepcode_report::waiting::Kind;
use deepcode_run::Task;
use maud::{Markup, html};

use super::needs;
use super::pieces::{dotted, find, needs_rework, part, trail, undone_by};
use crate::action::RunAction;
use crate::address::{Address, Layout, View};
use crate::app::App;
use crate::conversation::Conversation;
use crate::diff::{Pane, Shown};
use crate::error::Result;
use crate::live::{Followed, Frame, News, Screen};

pub struct TaskScreen {
    run: Followed,
    name: TaskName,
    conversation: Conversation,
    pane: Pane,
    shown: Option<(Vec<Oid>, usize)>,
    /// The diff can take a while, so it follows the first frame.
    is_state_unseen: bool,
}

impl TaskScreen {
    pub fn new(run: Followed, name: &TaskName, conversation: Conversation) -> Self {
        Self {
            run,
            name: name.clone(),
            conversation,
            pane: Pane::new(),
            shown: None,
            is_state_unseen: false,
        }
    }

    fn draw(&mut self, frame: &mut Frame) -> Result<()> {
        let page = Page::without_history(&self.run.view)?;
        let (task, report) = find(&page, &self.name)?;
        frame.title = Some(format!("{} · {}", line(&self.name), report.state));
        frame.part("screen", html! { div.full {
            (part("heading"))
            div.panes {
                section.card.pane aria-label="Conversation" {
                    div.scroller data-follow tabindex="0" { (part("prompt")) (Conversation::container("Nothing has been said or printed yet.")) }
                    (part("needs")) (part("composer"))
                }
                section.card.pane #changes aria-label="Changes" data-part { p.calm { "Reading the change…" } }
            }
        } });
        frame.part("heading", heading(&page, task, &report));
        frame.part("prompt", html! { @if let Work::Prompt(text) = &task.spec.work {
            div.block.mail.mine { small { "Task" } pre.words tabindex="0" { (block(text.trim())) } }
        } });
        // The heading and the box below say the rest.
        let is_wanted =
            |kind: &Kind| matches!(kind, Kind::Approval(_) | Kind::Question(_) | Kind::Refused(_));
        let needs = needs::of_run(&self.run, &page, |it| {
            it.task.as_ref() == Some(&self.name) && is_wanted(&it.kind)
        })?;
        frame.part("needs", needs);
        frame.part("composer", composer(task, &report));
        self.conversation.update_mail(&self.run.view, task, frame)
    }

    fn draw_changes(&mut self, frame: &mut Frame) -> Result<()> {
        let Some(task) = self.run.view.state().find(&self.name) else { return Ok(()) };
        let may_differ =
            self.pane.update(&self.run, task, std::mem::take(&mut self.is_state_unseen))?;
        let commits = &self.pane.commits;
        let key = (commits.ids.clone(), commits.large.len());
        if !may_differ || self.shown.replace(key.clone()) == Some(key) {
            return Ok(());
        }
        let shown = Shown::of(&self.run, &commits.ids, None)?.and_large(commits);
        frame.part("changes", html! { @if shown.is_empty() { p.calm { "No file has changed." } } @else {
            header { b { "Changes" } span.soft { (shown.size()) } }
            div.scroller tabindex="0" { (shown.files(&self.run, Layout::Unified, &task.thread.tests.changes)?) }
        } });
        Ok(())
    }
}

impl Screen for TaskScreen {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        let news = self.run.poll(app)?;
        if news == News::State {
            self.draw(frame)?;
        }
        if news != News::None && self.conversation.update(&self.run.view, frame)? {
            self.pane.look_soon();
        }
        if news == News::State && !std::mem::replace(&mut self.is_state_unseen, true) {
            return Ok(());
        }
        if let Err(error) = self.draw_changes(frame) {
            // Git may have pruned an old run's commits. The conversation is still worth reading.
            frame.part(
                "changes",
                html! { p.calm { "No diff: " (prose(&(app.explain)(error).message)) } },
            );
        }
        Ok(())
    }
}

fn heading(page: &Page, task: &Task, report: &TaskReport) -> Markup {
    let (run, name, state) = (&report.run, || report.name.clone(), report.state);
    let mut known = particulars(page, report);
    known.retain(|(label, _)| !matches!(*label, "Reason" | "Tools" | "Saved as"));
    let undo = format!("Take back the work of {}, {}?", line(name()), undone_by(page));
    html! {
        (trail(page, None))
        header.title {
            h1 { (line(name())) } (badge(state))
            span.soft { (dotted([page.worker(report)].into_iter().chain(figures(report)))) }
            div.actions {
                @if !state.is_at_rest() { button #stop data-action=(RunAction::Stop(Some(name())).on(run)) data-confirm="Stop this task? Its work is saved." { "Stop" } }
                @if has_failed(state) || needs_rework(page, report) || matches!(state, Status::Stopped | Status::Undone) { button #retry data-action=(RunAction::Retry(vec![name()]).on(run)) { "Retry" } }
                @if task.can_be_undone() { button #undo data-action=(RunAction::Undo(Some(name())).on(run)) data-confirm=(undo) { "Undo" } }
                @if report.file_count > 0 {
                    a.button.primary[state == Status::Held] href=(Address::of_task(run, &name()).view(View::Review).href()) { "Review" }
                }
            }
        }
        (facts(&known))
        @if let Some(reason) = report.reason.as_deref().and_then(|it| it.trim().lines().next()) {
            p.flag.(if has_failed(state) { "bad" } else { "warn" }) { (prose(&page.line(reason))) }
        }
        @for it in report.overlaps.iter().filter(|_| !state.is_at_rest()) { p.flag.warn { "It " (overlap(it.with.as_ref(), &it.files)) "." } }
    }
}

fn composer(task: &Task, report: &TaskReport) -> Markup {
    let send = |mode| RunAction::Send(report.name.clone(), mode).on(&report.run);
    let is_working = !report.state.is_at_rest();
    html! {
        @if task.agent.is_some() && (report.takes_mail || !is_working) { form.composer #steer {
            textarea name="text" rows="2" required aria-label="Message"
                placeholder=(if is_working { "Steer the agent" } else { "Send the agent back to work" }) {}
            div.actions {
                span.soft.fill { "Ctrl+Enter sends" }
                @if is_working && task.is_in_turn() {
                    button #interrupt formnovalidate data-action=(RunAction::Interrupt(report.name.clone()).on(&report.run)) title="End its turn and its commands" { "Interrupt" }
                }
                @if is_working { button #follow-up data-action=(send(Mode::Followup)) title="It reads this after its turn" { "Follow up" } }
                button.primary #send data-action=(send(Mode::Steer)) title="It reads this at its next step" { @if is_working { "Steer" } @else { "Send" } }
            }
        } }
    }
}
