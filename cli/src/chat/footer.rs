//! The rows that stay at the bottom: what is coming, the input, the tasks and the figures.

use console::style;
use deepcode_chat::State;
use deepcode_report::summary::tally_of;
use deepcode_report::text::{self, count, line, short_line, status_style};
use itertools::Itertools;

use super::input::Input;
use super::transcript::Transcript;

const MOST_TASKS: usize = 5;
const MOST_INPUT: usize = 8;
const SPINNER: [char; 4] = ['◐', '◓', '◑', '◒'];

#[derive(Default, PartialEq)]
pub struct Footer {
    pub rows: Vec<String>,
    /// Its row and column.
    pub cursor: (usize, usize),
}

pub fn of(
    state: &State,
    transcript: &Transcript,
    input: &mut Input,
    (width, height): (usize, usize),
) -> Footer {
    input.follow(state.asking.as_ref().map(|it| it.id));
    let mut rows = transcript.partial(state, width);
    rows.drain(..rows.len().saturating_sub(height / 3));
    rows.push(String::new());
    rows.extend(state.unread.iter().rev().take(2).rev().map(|it| {
        style(format!("> {} (not read yet)", short_line(it, width / 2))).dim().to_string()
    }));
    rows.extend(status(state, input));

    let (typed, (row, column)) = input.editor.rows(width - 2);
    let first = (row + 1).saturating_sub(MOST_INPUT.min(height / 3).max(1));
    let shown =
        typed.iter().enumerate().skip(first).take(MOST_INPUT.min(height / 3).max(1)).collect_vec();
    let size = (shown.len() < typed.len())
        .then(|| format!(" {} ", count(input.editor.text().lines().count(), "line")));
    rows.push(
        style(format!("{:─<width$}", format!("──{}", size.unwrap_or_default()))).dim().to_string(),
    );
    let cursor = (rows.len() + row - first, column + 2);
    rows.extend(shown.into_iter().map(|(at, text)| {
        format!("{} {text}", style(if at == 0 { ">" } else { " " }).cyan().bold())
    }));
    rows.push(style("─".repeat(width)).dim().to_string());

    rows.extend(if input.offers.is_empty() { tasks(state) } else { offers(input) });
    rows.push(match input.is_about_to_leave() {
        true => style("  Press Ctrl-C again to leave.").yellow().to_string(),
        false => style(format!("  {}", state.figures().join(" · "))).dim().to_string(),
    });
    // Rows that scrolled off the screen could not be drawn again.
    let above = rows.len().saturating_sub(height.max(1)).min(cursor.0);
    Footer {
        rows: rows.into_iter().skip(above).take(height.max(1)).collect(),
        cursor: (cursor.0 - above, cursor.1),
    }
}

fn status(state: &State, input: &Input) -> Vec<String> {
    if state.asking.is_some() && input.question.is_none() {
        return vec![
            style("A question waits. Send or clear what you are typing to answer it.")
                .yellow()
                .to_string(),
        ];
    } else if let Some(asking) = &state.asking {
        let key = |key| style(key).bold();
        let choices = format!(
            "{} once, {} {} from now on, or {}",
            key("y"),
            key("a"),
            asking.scope,
            key("n")
        );
        return vec![
            format!("{} {choices}", style("Allow it?").yellow().bold()),
            style("Type one and Enter, or say what to do instead.").dim().to_string(),
        ];
    }
    let frame = SPINNER[(jiff::Timestamp::now().as_millisecond() / 200).rem_euclid(4) as usize];
    let row = |doing| {
        format!(
            "{} {} {}",
            style(frame).cyan(),
            short_line(doing, 48),
            style("· Esc interrupts").dim()
        )
    };
    state.doing.iter().map(row).collect()
}

fn offers(input: &Input) -> Vec<String> {
    let rows = input.offers.iter().map(|(word, about)| [word.clone(), about.clone()]).collect_vec();
    let mark = |(at, row): (usize, String)| match at == input.chosen {
        true => style(format!("› {row}")).cyan().to_string(),
        false => style(format!("  {row}")).dim().to_string(),
    };
    text::table(&rows).into_iter().enumerate().map(mark).collect()
}

/// Those at work first.
fn tasks(state: &State) -> Vec<String> {
    let mut all = state
        .tasks
        .iter()
        .sorted_by_cached_key(|task| (task.report.state.is_success(), task.report.state));
    let rows = all.by_ref().take(MOST_TASKS).map(|task| {
        let (report, time) = (&task.report, task.report.seconds.map(text::duration));
        let state = status_style(report.state).apply_to(report.state).to_string();
        [
            format!("  {}", line(&report.name)),
            state,
            time.unwrap_or_default(),
            style(&task.detail).dim().to_string(),
        ]
    });
    let mut rows = text::table(&rows.collect_vec());
    let rest = tally_of(
        all.map(|task| task.report.state).dedup_with_count().map(|(number, state)| (state, number)),
        0,
    );
    rows.extend((!rest.is_empty()).then(|| style(format!("  and {rest}")).dim().to_string()));
    rows
}
