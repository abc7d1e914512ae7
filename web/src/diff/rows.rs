//! One file's rows as HTML, a few hundred at a time.

use std::collections::HashMap;
use std::ops::Range;

use deepcode_orchestrator::{ChangedFile, Entry, Oid, RunId, Workspace};
use deepcode_report::text::{count, size};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::lines::{self, Row};
use crate::address::{Layout, query};
use crate::error::Result;
use crate::highlight::{self, Language, Spans};

/// The rows of one answer. The page asks for the others as they come into view.
const CHUNK: usize = 200;
/// So many lines above the rows are parsed too, as a comment or a string may begin there.
const LOOK_BACK: usize = 600;
/// Once those are used up, for each hunk.
const LOOK_BACK_LATER: usize = 10;

/// Rows of the diff between two objects. It names no task, so its answer never changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct RowsRequest {
    pub run: RunId,
    path: String,
    old: Option<Oid>,
    old_mode: Option<u32>,
    new: Option<Oid>,
    new_mode: Option<u32>,
    layout: Layout,
    from: usize,
    to: Option<usize>,
    unfolded: bool,
}

impl RowsRequest {
    pub fn whole_file(run: &RunId, file: &ChangedFile, layout: Layout) -> Self {
        let [(old, old_mode), (new, new_mode)] =
            [file.before, file.after].map(|entry| entry.map(|it| (it.id, it.mode)).unzip());
        let (run, path) = (run.clone(), file.path.to_string());
        Self { run, path, old, old_mode, new, new_mode, layout, from: 0, to: None, unfolded: false }
    }

    /// Stands in for about `rows` rows, until it comes into view.
    pub fn placeholder(&self, rows: usize) -> Markup {
        html! { div.pending data-rows=(query(self)) data-style={ "height:" (rows * 20) "px" } {} }
    }

    pub fn render(&self, workspace: &Workspace) -> Result<Markup> {
        let repo = workspace.repo();
        let entries = [self.old.zip(self.old_mode), self.new.zip(self.new_mode)]
            .map(|side| side.map(|(id, mode)| Entry { id, mode }));
        let (Some(old), Some(new)) = (repo.readable(entries[0])?, repo.readable(entries[1])?)
        else {
            let [old, new] = entries
                .map(|it| it.and_then(|it| repo.size(it).ok()).map_or("nothing".into(), size));
            return Ok(html! { p.remark { "Binary or very large: from " (old) " to " (new) "." } });
        };
        let texts = [&old, &new].map(|bytes| String::from_utf8_lossy(bytes));
        let sides = texts.each_ref().map(|text| Vec::from_iter(text.split_inclusive('\n')));
        let all = lines::rows([&sides[0], &sides[1]], self.layout);
        if !all.iter().any(|row| row.is_changed) {
            let remark = if old == new {
                "Its content has not changed."
            } else {
                "It differs only in bytes that are not UTF-8."
            };
            return Ok(
                html! { p.remark { (if all.is_empty() { "It is empty." } else { remark }) } },
            );
        }
        let is_folded = |row: &Row| row.is_folded && !self.unfolded;
        let wanted = self.from.min(all.len())..self.to.unwrap_or(usize::MAX).min(all.len());
        let mut chunks = chunks(&all, wanted, is_folded).into_iter();
        let Some((first, _)) = chunks.next() else { return Ok(html! {}) };
        let shown: Vec<_> = all[first.clone()].iter().filter(|row| !is_folded(row)).collect();
        let language =
            Language::of_file(&self.path, sides[1].iter().chain(&sides[0]).next().unwrap_or(&""));
        let spans = [0, 1].map(|side| {
            // An unchanged line has the colours of the new side.
            let rows = shown.iter().filter(|row| side == 1 || row.is_changed);
            colour(language, &sides[side], rows.filter_map(|row| row.lines[side]))
        });
        let has_crlf = texts.each_ref().map(|text| text.contains("\r\n"));
        let shows_ends = entries.iter().all(Option::is_some) && has_crlf[0] != has_crlf[1];
        let file = File { sides, spans, shows_ends };
        let part = |rows: Range<usize>, unfolded| Self {
            from: rows.start,
            to: Some(rows.end),
            unfolded,
            ..self.clone()
        };
        let mut at = first.start;
        let runs = all[first].chunk_by(|a, b| is_folded(a) == is_folded(b)).map(|run| {
            at += run.len();
            (run, at - run.len()..at)
        });
        Ok(html! {
            div.chunk { @for (run, range) in runs {
                @if run.first().is_some_and(is_folded) {
                    button.fold data-rows=(query(&part(range, true))) { "Show " (count(run.len(), "unchanged line")) }
                } @else { @for row in run { (file.row(row, self.layout)) } }
            } }
            @for (range, rows) in chunks { (part(range, self.unfolded).placeholder(rows)) }
        })
    }
}

/// Cuts `wanted` into ranges, each with how many rows it shows.
fn chunks(
    all: &[Row],
    wanted: Range<usize>,
    is_folded: impl Fn(&Row) -> bool,
) -> Vec<(Range<usize>, usize)> {
    let mut chunks: Vec<(Range<usize>, usize)> = Vec::new();
    for at in wanted {
        let shown = usize::from(!is_folded(&all[at]));
        match chunks.last_mut().filter(|(_, rows)| rows + shown <= CHUNK) {
            Some((range, rows)) => (range.end, *rows) = (at + 1, *rows + shown),
            None => chunks.push((at..at + 1, shown)),
        }
    }
    chunks
}

/// The spans of the `wanted` lines, which are in order.
fn colour(
    language: Option<Language>,
    lines: &[&str],
    wanted: impl Iterator<Item = usize>,
) -> HashMap<usize, Spans> {
    let Some(language) = language else { return HashMap::new() };
    let (mut parse, mut next, mut spare) = (language.parser(), 0, LOOK_BACK);
    let spans = wanted.map(|at| {
        if let Some(left) = spare.checked_sub(at - next) {
            spare = left;
        } else {
            let start = at.saturating_sub(spare.max(LOOK_BACK_LATER)).max(next);
            // A line that is not indented and follows an empty one seldom lies within anything.
            let is_top = |&it: &usize| {
                it > 0
                    && lines[it - 1].trim().is_empty()
                    && lines[it].starts_with(|c: char| !c.is_whitespace())
            };
            (parse, next) = (language.parser(), (start..=at).rfind(is_top).unwrap_or(at));
            spare = spare.saturating_sub(at - next);
        }
        lines[next..at].iter().for_each(|line| drop(parse(line)));
        next = at + 1;
        (at, parse(lines[at]))
    });
    spans.collect()
}

struct File<'a> {
    sides: [Vec<&'a str>; 2],
    spans: [HashMap<usize, Spans>; 2],
    /// Whether the change is also one of line endings.
    shows_ends: bool,
}

impl File<'_> {
    fn row(&self, row: &Row, layout: Layout) -> Markup {
        let pair = row.pair.map(|at| [0, 1].map(|side| self.sides[side][at[side]]));
        let changed = pair.map(lines::changed_words).unwrap_or_default();
        let has_new_end =
            pair.is_some_and(|[old, new]| old.ends_with("\r\n") != new.ends_with("\r\n"));
        let cell = |side: usize, numbers: &[usize]| {
            let source = if row.is_changed { side } else { 1 };
            let Some(at) = row.lines[source] else { return html! { div.line.none {} } };
            let (text, none) = (self.sides[source][at], Spans::new());
            html! { div.line.del[row.is_changed && side == 0].add[row.is_changed && side == 1] data-line=(at + 1) {
                @for &side in numbers { i { @if let Some(at) = row.lines[side] { (at + 1) } } }
                code {
                    (highlight::line(text, self.spans[source].get(&at).unwrap_or(&none), &changed[side]))
                    @if row.is_changed && !text.ends_with('\n') { small { "no newline at end" } }
                    @else if row.is_changed && (self.shows_ends || has_new_end) && text.ends_with("\r\n") { small { "CRLF" } }
                }
            } }
        };
        match layout {
            Layout::Unified => cell(usize::from(row.lines[1].is_some()), &[0, 1]),
            Layout::Split => html! { div.pair { (cell(0, &[0])) (cell(1, &[1])) } },
        }
    }
}
