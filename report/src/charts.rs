//! The timeline and the graph of dependencies, as HTML.

use console::{measure_text_width, truncate_str};
use deepcode_orchestrator::plan::TaskName;
use maud::{Markup, html};

use crate::graph::{Cell, Figure, Graph};
use crate::markup::{class, remark};
use crate::page::Page;
use crate::text::{count, duration};
use crate::timeline::Timeline;

pub struct Charts<'a> {
    pub page: &'a Page<'a>,
    /// Where a task's bar or box leads.
    pub href: &'a dyn Fn(&TaskName) -> Option<String>,
    /// Where a content policy forbids `style`, it is given as `data-style`, for a script to apply.
    pub has_inline_styles: bool,
}

impl Charts<'_> {
    pub fn timeline(&self) -> Markup {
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
                        @let [style, later] = self.style(place(&bar.span));
                        a.(class(bar.tone)) href=[bar.task.and_then(self.href)] style=[style] data-style=[later] title=(bar.detail) { span { (bar.label) } }
                    } }
                }
                div.axis { span { "0" } @for quarter in 1..=4 { span { (duration(seconds * f64::from(quarter) / 4.0)) } } }
                p.key { @for (class, meaning) in KEY { span.(class) { (meaning) } " " } }
            }
            (remark((left_out > 0).then(|| format!("Left out: the last {}.", count(left_out, "bar")))))
        } }
    }

    pub fn graph(&self) -> Markup {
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
        let [style, later] = self.style(format!("min-width:{}px", whole * 3 / 4));
        html! { svg width=(whole) height=(height) viewBox={ "0 0 " (whole) " " (height) } style=[style] data-style=[later] {
            @for (at, (column, (x, width))) in columns.iter().zip(places).enumerate() {
                @for (row, cell) in column.iter().enumerate() {
                    @let y = middle(at, row);
                    @for from in cell.from.iter().map(|&from| middle(at - 1, from)) {
                        path d=(format!("M{} {from}C{bend} {from} {bend} {y} {x} {y}", x - GAP, bend = x - GAP / 2)) {}
                    }
                    @if let Some(task) = cell.tasks.first() {
                        a.(class(task.state)) href=[(self.href)(&task.name)] {
                            title { (self.page.line(&task.name)) @if cell.tasks.len() > 1 { " and others" } ": " (task.state) }
                            rect x=(x) y=(y - 13) width=(width) height="26" rx="6" {}
                            text x=(x + width / 2) y=(y + 4) { (label(cell)) }
                        }
                    } @else { path d=(format!("M{x} {y}h{width}")) {} }
                }
            }
        } }
    }

    fn style(&self, text: String) -> [Option<String>; 2] {
        if self.has_inline_styles { [Some(text), None] } else { [None, Some(text)] }
    }
}
