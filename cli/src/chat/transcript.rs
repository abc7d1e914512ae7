//! The lines that go into the scrollback, each once.

use console::{Style, style, truncate_str};
use deepcode_chat::{Asking, Entry, State};
use deepcode_report::text::{count, status_style};

use super::markdown::Markdown;
use super::wrap::marked;

/// Of a prompt, a task's words or an edit. `/diff` and a question show all.
const MOST_LINES: usize = 24;
/// Of a resumed conversation.
const MOST_REPLAYED: usize = 200;

#[derive(Default)]
pub struct Transcript {
    /// How many entries have been printed. `None` before the heading.
    printed: Option<usize>,
    /// The whole lines of the coming reply that have been printed.
    streamed: String,
    markdown: Markdown,
    /// The id of the last question that was printed.
    asked: Option<u64>,
    /// Whether its diff was the last thing printed, so that the edit need not show it again.
    has_shown_edit: bool,
    is_after_call: bool,
}

impl Transcript {
    pub fn news(&mut self, state: &State, width: usize) -> Vec<String> {
        let mut rows = Vec::new();
        let first = self.printed.unwrap_or_else(|| {
            let skipped = state.entries.len().saturating_sub(MOST_REPLAYED);
            let kind = if state.entries.is_empty() { "a new conversation" } else { "resumed" };
            rows.push(format!(
                "{} {}",
                style("deepcode").bold(),
                style(format!("· {kind} · /help lists the commands")).dim()
            ));
            rows.extend((skipped > 0).then(|| {
                style(format!("({} not shown)", count(skipped, "earlier step"))).dim().to_string()
            }));
            skipped
        });
        for entry in &state.entries[first..] {
            rows.extend(self.entry(entry, width));
        }
        self.printed = Some(state.entries.len());
        let whole = &state.streaming[..state.streaming.rfind('\n').map_or(0, |at| at + 1)];
        if whole.len() > self.streamed.len() && !whole.trim().is_empty() {
            rows.extend(self.said(whole, width));
            self.streamed = whole.into();
        }
        if let Some(asking) =
            state.asking.as_ref().filter(|it| self.asked.replace(it.id) != Some(it.id))
        {
            rows.extend(question(asking, width));
            self.has_shown_edit = asking.is_diff;
        }
        rows
    }

    /// The line of the coming reply that is not whole yet.
    pub fn partial(&self, state: &State, width: usize) -> Vec<String> {
        let rest =
            state.streaming.get(self.streamed.len()..).unwrap_or_default().trim_start_matches('\n');
        let mut markdown = self.markdown.clone();
        let mut rows = if rest.is_empty() {
            Vec::new()
        } else {
            markdown.line(deepcode_text::tail(rest, 4000), width)
        };
        rows.extend(markdown.finish_table(width));
        rows
    }

    /// The rows of `text` that are not printed yet.
    fn said(&mut self, text: &str, width: usize) -> Vec<String> {
        let rest = text.strip_prefix(&self.streamed).filter(|_| !self.streamed.is_empty());
        let gap = rest.is_none().then(String::new);
        let lines = rest.unwrap_or(text.trim_start_matches('\n')).lines();
        gap.into_iter().chain(lines.flat_map(|line| self.markdown.line(line, width))).collect()
    }

    fn entry(&mut self, entry: &Entry, width: usize) -> Vec<String> {
        let was_after_call =
            std::mem::replace(&mut self.is_after_call, matches!(entry, Entry::Call { .. }));
        let gap = |rows: Vec<String>| [String::new()].into_iter().chain(rows).collect();
        match entry {
            Entry::User(text) => gap(cut(marked(
                &style("> ").cyan().bold().to_string(),
                text,
                &Style::new().bold(),
                width,
            ))),
            Entry::Said(text) => {
                let mut rows = self.said(text, width);
                rows.extend(std::mem::take(&mut self.markdown).finish_table(width));
                self.streamed.clear();
                rows
            }
            Entry::Call { tool, summary, result, has_failed } => {
                let mark = if *has_failed { style("✗").red() } else { style("•").green() };
                let row = format!("{mark} {} {}", style(tool).bold(), style(summary).dim());
                let mut rows = vec![truncate_str(&row, width, "…").into_owned()];
                let shown = if *has_failed || tool == "bash" { 3 } else { 0 };
                let lines =
                    result.lines().filter(|it| !it.trim().is_empty() && *it != "[no output]");
                let last: Vec<_> = lines.rev().take(shown).collect();
                rows.extend(last.iter().rev().map(|it| {
                    style(format!("  {}", truncate_str(&it.replace('\t', " "), width - 2, "…")))
                        .dim()
                        .to_string()
                }));
                self.has_shown_edit &= !has_failed;
                if was_after_call { rows } else { gap(rows) }
            }
            Entry::Diff(_) if was_after_call && std::mem::take(&mut self.has_shown_edit) => {
                Vec::new()
            }
            Entry::Diff(text) if was_after_call => cut(diff(text)),
            Entry::Diff(text) => diff(text),
            Entry::Task { name, state, text } => {
                let word = state.map_or(style("writes".into()).cyan(), |it| {
                    status_style(it).apply_to(it.to_string())
                });
                let words = if text.is_empty() {
                    Vec::new()
                } else {
                    cut(marked("  ", text, &Style::new(), width))
                };
                gap([format!("◆ {} {word}", style(name).bold())].into_iter().chain(words).collect())
            }
            Entry::Note(text) => marked("  ", text, &Style::new().dim(), width),
            Entry::Error(text) => error(text, width),
        }
    }
}

pub fn error(text: &str, width: usize) -> Vec<String> {
    marked(&style("error: ").red().bold().to_string(), text, &Style::new(), width)
}

fn question(Asking { title, reason, text, is_diff, .. }: &Asking, width: usize) -> Vec<String> {
    let heading = format!(
        "{} {} {}",
        style("?").yellow().bold(),
        style(title).bold(),
        style(format!("({reason})")).dim()
    );
    let body = if *is_diff { diff(text) } else { marked("  ", text, &Style::new(), width) };
    [String::new(), heading].into_iter().chain(body).collect()
}

fn diff(text: &str) -> Vec<String> {
    let row = |line: &str| {
        let colour = match line.as_bytes().first() {
            Some(b'+') => Style::new().green(),
            Some(b'-') => Style::new().red(),
            Some(b' ' | b'@') | None => Style::new().dim(),
            Some(_) => Style::new().bold(),
        };
        format!("  {}", colour.apply_to(line))
    };
    text.lines().map(row).collect()
}

fn cut(mut rows: Vec<String>) -> Vec<String> {
    if rows.len() > MOST_LINES {
        let more = rows.drain(MOST_LINES / 2..).count();
        rows.push(style(format!("  … {}", count(more, "more line"))).dim().to_string());
    }
    rows
}
