//! The transcript of a task or of the run's checks, laid out as it comes.

use console::strip_ansi_codes;
use deepcode_orchestrator::{Activity, Line, Record, Seq};
use deepcode_report::text::count;
use ratatui::style::Style;

use super::pane::{Pane, Row, WIDEST};

/// The lines of a tool's result that are shown. `deepcode logs` has the rest.
const RESULT_LINES: usize = 8;

#[derive(Default)]
pub struct Transcript {
    pub pane: Pane,
    pub seen: Seq,
    attempt: u32,
    is_of_checks: bool,
    /// The last row, if it is output whose line has not ended.
    open: Option<String>,
}

impl Transcript {
    pub fn of_checks() -> Self {
        Self { is_of_checks: true, ..Self::default() }
    }

    pub fn add(&mut self, Record { seq, body: Line { attempt, activity, .. }, .. }: Record<Line>) {
        self.seen = seq;
        let plain = Style::new();
        if std::mem::replace(&mut self.attempt, attempt) != attempt && attempt > 1 {
            let part = if self.is_of_checks { "check" } else { "attempt" };
            self.say(plain.bold(), "", &format!("── {part} {attempt}"));
        }
        match activity {
            Activity::Output { text } => self.output(&text),
            Activity::Said { text } => self.say(plain, "", &text),
            Activity::Notice { text } => self.say(plain.yellow(), "", &text),
            Activity::ToolCall { tool, summary } => {
                self.say(plain.cyan(), "", &format!("{tool}> {summary}"));
            }
            Activity::ToolResult { text, failed } => {
                let (style, mark) =
                    if failed { (plain.red(), "  ! ") } else { (plain.dim(), "  │ ") };
                let mut lines = text.trim_end().lines();
                lines.by_ref().take(RESULT_LINES).for_each(|line| self.say(style, mark, line));
                if let more @ 1.. = lines.count() {
                    self.say(style, mark, &format!("… {}", count(more, "more line")));
                }
            }
        }
    }

    fn say(&mut self, style: Style, mark: &str, text: &str) {
        self.open = None;
        for mut line in strip_ansi_codes(text.trim_end()).lines() {
            // A long paragraph is worth reading whole.
            loop {
                let (start, rest) = line.split_at(line.floor_char_boundary(WIDEST - mark.len()));
                self.pane.push(Row::new(style, &format!("{mark}{start}")));
                line = rest;
                if line.is_empty() {
                    break;
                }
            }
        }
    }

    /// As on a terminal, a carriage return starts its line again.
    fn output(&mut self, text: &str) {
        for piece in text.split_inclusive('\n') {
            let mut line =
                self.open.take().inspect(|_| self.pane.pop()).unwrap_or_default() + piece;
            let restart = line.trim_end_matches(['\r', '\n']).rfind('\r').map_or(0, |at| at + 1);
            line.drain(..restart);
            line.truncate(line.ceil_char_boundary(2 * WIDEST));
            let shown = strip_ansi_codes(line.trim_end_matches(['\r', '\n']));
            self.pane.push(Row::new(Style::new(), &shown));
            self.open = (!piece.ends_with('\n')).then_some(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_reads_the_same_however_it_was_split() {
        let text = "a\r\n1%\r2%\r\x1b[32mdone\x1b[0m\n\nlast";
        for at in 0..text.len() {
            let mut transcript = Transcript::default();
            for piece in [&text[..at], &text[at..]] {
                transcript.output(piece);
                transcript.pane.fit(80, 24);
            }
            let shown: Vec<_> = transcript.pane.in_view().map(|line| line.to_string()).collect();
            assert_eq!(shown, ["a", "done", "", "last"], "split at {at}");
        }
    }
}
