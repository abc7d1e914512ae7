//! The report as one page, with no script and nothing to fetch.

use std::collections::HashMap;

use deepcode_orchestrator::FileDiff;
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{RunStatus, TaskReport};
use maud::{Markup, PreEscaped, html};

use super::charts::Charts;
use super::markup::{self, STYLE, badge, class, facts, pre, prose, remark};
use super::page::{Concern, Page, particulars};
use super::timeline::Tone;
use crate::summary::{counts, figures};

const MOST_TASKS: usize = 1000;
/// The text of all tasks together, and of any one.
const ALL_TEXT: usize = 3 << 20;
const TASK_TEXT: usize = 200 << 10;
/// Up to this many tasks start unfolded.
const UNFOLDED: usize = 3;

pub fn render(page: &Page) -> String {
    let (tasks, left_out) = page.tasks(MOST_TASKS);
    let anchors = tasks.iter().map(|task| &task.name).zip(1..).collect();
    Html { page, tasks, left_out, anchors }.document().into_string()
}

struct Html<'a> {
    page: &'a Page<'a>,
    tasks: Vec<&'a TaskReport>,
    left_out: usize,
    anchors: HashMap<&'a TaskName, usize>,
}

impl Html<'_> {
    fn document(&self) -> Markup {
        let (page, report) = (self.page, &self.page.report);
        let href = |task: &TaskName| self.href(Some(task));
        let charts = Charts { page, href: &href, has_inline_styles: true };
        let share = (ALL_TEXT / self.tasks.len().max(1)).min(TASK_TEXT);
        html! {
            (PreEscaped("<!doctype html>"))
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (page.headline()) " · deepcode " (report.run) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header {
                        p.soft { "deepcode run " code { (report.run) } " · " (report.state) }
                        h1 { (page.headline()) }
                        p.tally { @for (state, number) in counts(report) { span.badge.(class(state)) { (number) " " (state) } " " } }
                        (facts(&page.facts()))
                    }
                    main {
                        (self.attention()) (charts.timeline()) (charts.graph())
                        h2 { "Tasks" }
                        div.card.list { @for task in &self.tasks { (self.task(task, share)) } }
                        (remark((self.left_out > 0).then(|| page.left_out(self.left_out, "task"))))
                    }
                }
            }
        }
    }

    /// The link to a task, if it is on the page.
    fn href(&self, task: Option<&TaskName>) -> Option<String> {
        Some(format!("#task-{}", self.anchors.get(task?)?))
    }

    fn attention(&self) -> Markup {
        let (notes, (concerns, more)) = (self.page.notes(), self.page.concerns(1500));
        if notes.is_empty() && concerns.is_empty() {
            let so_far = if self.page.report.state == RunStatus::Running { " so far" } else { "" };
            return html! { p.card.edge.good { "Nothing needs you" (so_far) "." } };
        }
        html! {
            h2 { "Needs you" }
            @for Concern { task, others, cause, output, commands } in &concerns {
                section.card.edge.(class(Tone::from(task.state).max(Tone::Warn))) {
                    h3 {
                        (badge(task.state)) " " a href=[self.href(Some(&task.name))] { (self.page.line(&task.name)) }
                        @if !others.is_empty() { " and " (others.len()) " more" }
                    }
                    p { (prose(cause)) }
                    (pre("output", output))
                    @for command in commands { code.command { (command) } " " }
                }
            }
            (remark(more))
            @if !notes.is_empty() {
                section.card.edge.warn {
                    (markup::notes(&notes))
                }
            }
        }
    }

    fn task(&self, task: &TaskReport, share: usize) -> Markup {
        let (page, entry) = (self.page, self.page.entry(task, share));
        let figures = [page.worker(task)].into_iter().chain(figures(task));
        let figures: Vec<_> = figures.filter(|figure| !figure.is_empty()).collect();
        let answer = if task.agent.is_some() { ("Answer", "words") } else { ("Output", "output") };
        html! { details open[self.tasks.len() <= UNFOLDED] {
            summary { (badge(task.state)) b { (page.line(&task.name)) } span.soft { (figures.join(" · ")) } }
            // The anchor is inside, so that following a link unfolds the task.
            div.task id={ "task-" (self.anchors[&task.name]) } {
                (facts(&particulars(page, task)))
                @for ((title, class), text) in [(("Prompt", "words"), &entry.prompt), (answer, &entry.answer)] {
                    @if !text.is_empty() { h4 { (title) } (pre(class, text)) }
                }
                @for (title, output) in &entry.faults { h4 { (prose(title)) } (pre("output", output)) }
                @for file in &entry.files { (diff(file)) }
                (remark(entry.diff_note))
            }
        } }
    }
}

fn diff(FileDiff { name, counts, text }: &FileDiff) -> Markup {
    html! { details.file open[text.lines().count() <= 80] {
        summary { code { (name) } span {
            @if let Some((added, removed)) = counts { ins { "+" (added) } " " del { "−" (removed) } }
            @else { "binary or very large" }
        } }
        pre.diff { @for line in text.lines() { (markup::diff_line(line)) } }
    } }
}
