//! Text for a terminal: whatever a user or an agent wrote stays text.

use std::fmt::Display;

use console::{Alignment, Style, measure_text_width, pad_str};
use deepcode_orchestrator::Usage;
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_run::{RunState, Task};
use itertools::Itertools;

/// Keeps lines and tabs, and shows every other control character as an escape.
pub fn block(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    escape(&text, |c| matches!(c, '\n' | '\t'))
}

/// A program's output, without the colours and the redrawing that it meant for a terminal.
pub fn program_output(text: &str) -> String {
    block(&console::strip_ansi_codes(text).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Shows every control character as an escape, so that the text takes one line.
pub fn line(text: impl Display) -> String {
    escape(&text.to_string(), |_| false)
}

/// [`line()`], cut to `width` columns.
pub fn short_line(text: impl Display, width: usize) -> String {
    console::truncate_str(&line(text), width, "…").into_owned()
}

fn escape(text: &str, keep: impl Fn(char) -> bool) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() || reorders(c)) && !keep(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
    }
    safe
}

/// `word` as a shell would need it in a command that we suggest.
pub fn quoted(word: impl Display) -> String {
    deepcode_text::shell_word(&line(word))
}

/// The pieces of a text in which backticks mark code: each is plain text, and the code that follows it.
pub(crate) fn code_spans(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let Some((plain, code, after)) = text.splitn(3, '`').collect_tuple() else {
            return Some((text, None));
        };
        rest = Some(after);
        Some((plain, Some(code)))
    })
}

pub fn indented(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}{line}")).join("\n")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        ..10 => format!("{seconds:.1}s"),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// Dollars where they are known, else tokens.
pub fn spending(usage: Usage) -> String {
    match (usage.cost_usd, usage.input_tokens + usage.output_tokens) {
        (Some(cost), _) if cost < 0.01 => format!("${cost:.4}"),
        (Some(cost), _) => format!("${cost:.2}"),
        (None, 0) => String::new(),
        (None, tokens) => format!("{} tokens", scaled(tokens, ["", "k", "M", "G"])),
    }
}

/// A whole run's spending, with what its cost leaves out.
pub fn total_spending(usage: Usage, unpriced_tokens: u64) -> String {
    let rest = Usage { input_tokens: unpriced_tokens, ..Usage::default() };
    match usage.cost_usd {
        Some(_) if unpriced_tokens > 0 => format!("{} + {}", spending(usage), spending(rest)),
        _ => spending(usage),
    }
}

/// Who does a task's work, and where if not here: "claude (opus) on build-2", or "command".
pub fn worker(state: &RunState, task: &Task) -> String {
    let who = match (&task.agent, task.model(&state.settings)) {
        (None, _) => "command".into(),
        _ if task.is_racing() => "race".into(),
        (Some(agent), model) => line(format!("{agent} ({})", model.unwrap_or("default model"))),
    };
    [who]
        .into_iter()
        .chain(task.thread.session.worker.iter().map(|it| format!("on {it}")))
        .join(" ")
}

/// Such as "claude on build-2". Either part may be missing.
pub fn agent_and_worker(task: &TaskReport) -> String {
    let worker = task.worker.iter().map(|worker| format!("on {worker}"));
    task.agent.iter().map(ToString::to_string).chain(worker).join(" ")
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, [" B", " kB", " MB", " GB"])
}

fn scaled(number: u64, units: [&str; 4]) -> String {
    match number.max(1).ilog10().min(11) / 3 {
        0 => format!("{number}{}", units[0]),
        power => {
            format!("{:.1}{}", number as f64 / 1000f64.powi(power as i32), units[power as usize])
        }
    }
}

pub fn status_style(status: Status) -> Style {
    match status {
        Status::Landed => Style::new().green(),
        Status::Running | Status::Checking => Style::new().cyan(),
        Status::Held | Status::Stopped => Style::new().yellow(),
        Status::Conflict | Status::Rejected | Status::Failed => Style::new().red(),
        Status::Queued | Status::Unchanged | Status::Skipped | Status::Undone => Style::new().dim(),
    }
}

/// Lines up `rows` of safe text, leaving out columns that are empty throughout. A very long cell
/// pushes only its own row along.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    table_within(rows, 32)
}

/// [`table()`], in which only a cell of more than `widest` columns pushes its row along.
pub fn table_within<const N: usize>(rows: &[[String; N]], widest: usize) -> Vec<String> {
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| measure_text_width(&row[at]).min(widest)).max().unwrap_or(0)
    });
    let lay_out = |row: &[String; N]| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        let mut cells = cells.map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(lay_out).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reaches_the_terminal_as_a_command() {
        assert_eq!(
            line("a\x1b]0;x\x07\n\u{9b}\u{202e}é"),
            "a\\u{1b}]0;x\\u{7}\\n\\u{9b}\\u{202e}é"
        );
        assert_eq!(program_output("\x1b[31mred\x1b[0m\r\n1%\r2%\x08"), "red\n1%\n2%\\u{8}");
        assert_eq!(quoted("it's $(x)"), "'it'\\''s $(x)'");
        assert_eq!(quoted("run/文档"), "run/文档");
    }

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let rows = [["文档", "", "a"], ["x", "", "b"]].map(|row| row.map(String::from));
        assert_eq!(table(&rows), ["文档  a", "x     b"]);
    }
}
