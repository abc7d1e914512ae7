//! The lines about the whole run: its heading, the merge queue and warnings.

use std::collections::BTreeMap;

use deepcode_orchestrator::RunView;
use deepcode_orchestrator::report::Status;
use deepcode_report::live;
use deepcode_report::text::{self, line};
use deepcode_run::{Phase, Task};
use itertools::Itertools;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::board::Board;

pub fn style(status: Status) -> Style {
    match status {
        Status::Landed => Style::new().green(),
        Status::Running | Status::Checking => Style::new().cyan(),
        Status::Held | Status::Stopped => Style::new().yellow(),
        Status::Conflict | Status::Rejected | Status::Failed => Style::new().red(),
        Status::Queued | Status::Unchanged | Status::Skipped | Status::Undone => Style::new().dim(),
    }
}

pub fn heading(board: &Board) -> Line<'static> {
    let state = board.state();
    let word = match board.view.is_live() {
        true => "running".cyan(),
        false if state.tasks().iter().any(Task::is_resumable) => "stopped".yellow(),
        false => "finished".into(),
    };
    let target = line(state.spec.destination());
    Line::from(vec![" deepcode ".bold(), word.bold(), format!("  {} → {target}", state.id).into()])
}

/// The run's time, and its spending against its limit.
pub fn totals(board: &Board, with_limit: bool) -> String {
    let state = board.state();
    let since = if board.view.is_live() { (now() - state.changed_at).max(0) } else { 0 };
    let limit = live::limit(state).filter(|_| with_limit);
    let limit = limit.map(|limit| format!("(limit {limit})")).unwrap_or_default();
    let time = text::duration((state.clock + since) as f64 / 1000.0);
    let parts = [time, text::total_spending(state.usage, state.unpriced_tokens()), limit];
    parts.iter().filter(|part| !part.is_empty()).map(|part| format!(" {part} ")).collect()
}

pub fn tally(board: &Board) -> Line<'static> {
    let mut counts: BTreeMap<Status, usize> = BTreeMap::new();
    board.state().planned().for_each(|task| *counts.entry(board.status(task)).or_default() += 1);
    let span =
        |(status, count)| Span::styled(format!(" {count} {status} "), style(status).not_dim());
    counts.into_iter().map(span).collect()
}

pub fn merge_queue(board: &Board) -> Line<'static> {
    let state = board.state();
    let checked: Vec<_> = state.checking.iter().flat_map(|check| &check.tasks).unique().collect();
    let checking = Some(&checked).filter(|_| board.view.is_live() && !state.checking.is_empty());
    let named = |wanted: fn(&Phase) -> bool| {
        let tasks = state.tasks().iter().filter(|task| wanted(&task.phase)).map(Task::name);
        few(tasks.filter(|name| checking.is_none_or(|checked| !checked.contains(name))))
    };
    let is_held = state.hold.is_some() || !board.view.is_live();
    let parts = [
        (
            "checking".cyan(),
            checking.map(|tasks| few(tasks.iter().copied()).unwrap_or("the base".into())),
        ),
        ("waiting".into(), named(|phase| *phase == Phase::Offered)),
        (
            if is_held { "held".yellow() } else { "landing".green() },
            named(|phase| matches!(phase, Phase::Accepted(_))),
        ),
    ];
    let parts =
        parts.into_iter().filter_map(|(verb, names)| Some([verb, format!(" {}  ", names?).into()]));
    let mut spans: Vec<_> = parts.flatten().collect();
    spans.extend(checking.map(|_| "c shows its output".dim()));
    if spans.is_empty() {
        let unchecked = state.settings.checks.check.is_none();
        spans.push(if unchecked { "empty; this run has no check" } else { "empty" }.dim());
    }
    labelled("merge queue".dim(), spans)
}

/// The most pressing first.
pub fn warnings(board: &Board) -> Vec<Line<'static>> {
    let state = board.state();
    let mut found: Vec<(&str, String)> = Vec::new();
    let others = board.others.iter().map(RunView::state).map(|other| {
        let tasks = other.planned().filter(|task| !other.status(task, true).is_at_rest());
        format!("{} in {}", few(tasks.map(Task::name)).unwrap_or("nothing".into()), other.id)
    });
    found.extend(few(others).map(|others| ("also at work", format!("{others}; n goes there"))));
    for check in board.view.silent_checks().unwrap_or_default() {
        let time = text::duration(check.seconds as f64);
        found.push((
            "silent check",
            match check.task {
                Some(task) => format!("that of {task} has printed nothing for {time}"),
                None => format!("it has printed nothing for {time}; c shows its output"),
            },
        ));
    }
    let held = state.tasks().iter().find(|task| board.status(task) == Status::Held);
    found.extend(held.and_then(|task| state.reason(task)).map(|reason| ("held", reason)));
    found.extend(live::warnings(state));
    if let Some(note) = state.notes_after(None).last() {
        let start = deepcode_text::head(&note.text, 400);
        found.push(("last mail", format!("{}: {}", note.from, start.replace('\n', " "))));
    }
    found
        .into_iter()
        .map(|(label, text)| labelled(label.yellow(), vec![line(text).into()]))
        .collect()
}

fn labelled(label: Span<'static>, rest: Vec<Span<'static>>) -> Line<'static> {
    [Span::styled(format!(" {:12} ", label.content), label.style)].into_iter().chain(rest).collect()
}

/// Names the first of `items`, and counts the rest.
fn few(items: impl IntoIterator<Item = impl std::fmt::Display>) -> Option<String> {
    let mut items = items.into_iter();
    let named = items.by_ref().take(3).map(line).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => Some(named).filter(|named| !named.is_empty()),
        more => Some(format!("{named} +{more}")),
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
