//! The report as one page, with no script and nothing to fetch.

use std::collections::HashMap;

use console::{measure_text_width, truncate_str};
use deepcode_orchestrator::FileDiff;
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{RunStatus, Status, TaskReport};
use maud::{Markup, PreEscaped, html};

use super::graph::{Cell, Figure, Graph};
use super::page::{Concern, Page, particulars};
use super::timeline::{Timeline, Tone};
use crate::summary::{counts, figures};
use crate::text::{count, duration};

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
        let share = (ALL_TEXT / self.tasks.len().max(1)).min(TASK_TEXT);
        html! {
            (PreEscaped("<!doctype html>"))
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (page.headline()) " · deepcode " (report.run) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header {
                        p.soft { "deepcode run " code { (report.run) } " · " (report.state) }
                        h1 { (page.headline()) }
                        p.tally { @for (state, number) in counts(report) { span.badge.(class(state)) { (number) " " (state) } " " } }
                        (facts(&page.facts()))
                    }
                    main {
                        (self.attention()) (self.timeline()) (self.graph())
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
                        @if *others > 0 { " and " (others) " more" }
                    }
                    p { (prose(cause)) }
                    (pre("output", output))
                    @for command in commands { code.command { (command) } " " }
                }
            }
            (remark(more))
            @if !notes.is_empty() {
                section.card.edge.warn {
                    @for note in &notes {
                        @if let Some(output) = note.strip_prefix("  | ") { (pre("output", &output.replace("\n  | ", "\n"))) }
                        @else { p { (prose(note)) } }
                    }
                }
            }
        }
    }

    fn timeline(&self) -> Markup {
        const KEY: [(&str, &str); 3] = [
            ("good", "landed or passed"),
            ("warn", "sent back, held or stopped"),
            ("bad", "failed"),
        ];
        let Timeline { lanes, seconds, left_out } = Timeline::of(self.page);
        let place = |span: &std::ops::Range<f64>| {
            format!("left:{:.2}%;width:{:.2}%", span.start * 100.0, (span.end - span.start) * 100.0)
        };
        html! { @if !lanes.is_empty() {
            h2 { "Timeline" }
            div.card.timeline {
                @for (name, bars) in &lanes {
                    span { (name) }
                    div.lane { @for bar in bars {
                        a.(class(bar.tone)) href=[self.href(bar.task)] style=(place(&bar.span)) title=(bar.detail) { span { (bar.label) } }
                    } }
                }
                div.axis { span { "0" } @for quarter in 1..=4 { span { (duration(seconds * f64::from(quarter) / 4.0)) } } }
                p.key { @for (class, meaning) in KEY { span.(class) { (meaning) } " " } }
            }
            (remark((left_out > 0).then(|| format!("Left out: the last {}.", count(left_out, "bar")))))
        } }
    }

    fn graph(&self) -> Markup {
        let Graph { figures, independent, left_out } = Graph::of(self.page);
        html! { @if !figures.is_empty() || left_out > 0 {
            h2 { "Dependencies" }
            div.card.graph {
                @for figure in &figures { div { (self.figure(figure)) } }
                p.key {
                    "Each task starts from the work of those to its left."
                    @if independent > 0 { " Not shown: " (count(independent, "task")) " with no dependencies." }
                    @if left_out > 0 { " Left out, as too many to draw: " (count(left_out, "task")) "." }
                }
            }
        } }
    }

    fn figure(&self, Figure { columns }: &Figure) -> Markup {
        const ROW: usize = 34;
        const GAP: usize = 44;
        let label = |cell: &Cell| match cell.tasks[..] {
            [] => String::new(),
            [task] => truncate_str(&self.page.line(&task.name), 26, "…").into_owned(),
            ref tasks => count(tasks.len(), "task"),
        };
        let mut right = 1;
        let place = |column: &Vec<Cell>| {
            let widest = column.iter().map(|cell| measure_text_width(&label(cell))).max();
            let width = widest.unwrap_or_default() * 15 / 2 + 22;
            right += width + GAP;
            (right - width - GAP, width)
        };
        let places: Vec<_> = columns.iter().map(place).collect();
        let (whole, height) =
            (right - GAP + 1, columns.iter().map(Vec::len).max().unwrap_or_default() * ROW);
        let middle =
            |column: usize, row| (height - columns[column].len() * ROW + ROW) / 2 + row * ROW;
        html! { svg width=(whole) height=(height) viewBox={ "0 0 " (whole) " " (height) } style={ "min-width:" (whole * 3 / 4) "px" } {
            @for (at, (column, (x, width))) in columns.iter().zip(places).enumerate() {
                @for (row, cell) in column.iter().enumerate() {
                    @let y = middle(at, row);
                    @for from in cell.from.iter().map(|&from| middle(at - 1, from)) {
                        path d=(format!("M{} {from}C{bend} {from} {bend} {y} {x} {y}", x - GAP, bend = x - GAP / 2)) {}
                    }
                    @if let Some(task) = cell.tasks.first() {
                        a.(class(task.state)) href=[self.href(Some(&task.name))] {
                            title { (self.page.line(&task.name)) @if cell.tasks.len() > 1 { " and others" } ": " (task.state) }
                            rect x=(x) y=(y - 13) width=(width) height="26" rx="6" {}
                            text x=(x + width / 2) y=(y + 4) { (label(cell)) }
                        }
                    } @else { path d=(format!("M{x} {y}h{width}")) {} }
                }
            }
        } }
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

fn class(tone: impl Into<Tone>) -> &'static str {
    Into::<Tone>::into(tone).into()
}

fn badge(state: Status) -> Markup {
    html! { span.badge.(class(state)) { (state) } }
}

/// Text in which backticks mark code.
fn prose(text: &str) -> Markup {
    html! { @for (plain, code) in crate::text::code_spans(text) { (plain) @if let Some(code) = code { code { (code) } } } }
}

fn facts(facts: &[(&str, String)]) -> Markup {
    html! { dl { @for (label, value) in facts { div { dt { (label) } dd { (prose(value)) } } } } }
}

fn remark(text: Option<String>) -> Markup {
    html! { @if let Some(text) = text { p.soft { (prose(&text)) } } }
}

fn pre(class: &str, text: &str) -> Markup {
    html! { @if !text.is_empty() { pre.(class) { (text) } } }
}

fn diff(FileDiff { name, counts, text }: &FileDiff) -> Markup {
    html! { details.file open[text.lines().count() <= 80] {
        summary { code { (name) } span {
            @if let Some((added, removed)) = counts { ins { "+" (added) } " " del { "−" (removed) } }
            @else { "binary or very large" }
        } }
        pre.diff { @for line in text.lines() { @match line.as_bytes().first() {
            Some(b'+') => ins { (line) "\n" },
            Some(b'-') => del { (line) "\n" },
            Some(b' ') | None => span { (line) "\n" },
            Some(_) => i { (line) "\n" },
        } } }
    } }
}
