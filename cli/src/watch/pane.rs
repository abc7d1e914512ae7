//! Text that wraps and scrolls. Drawing costs only what is new, however long the text is.

use deepcode_report::text;
use deepcode_text::shorten;
use ratatui::style::Style;
use ratatui::text::Line;
use unicode_width::UnicodeWidthChar;

pub const MOST_ROWS: usize = 20_000;
/// The bytes of one line that are shown.
pub const WIDEST: usize = 4000;

/// A line that is safe to draw.
pub struct Row {
    style: Style,
    text: String,
}

impl Row {
    pub fn new(style: Style, text: &str) -> Self {
        Self { style, text: text::line(shorten(text, WIDEST).replace('\t', "    ")) }
    }
}

#[derive(Default)]
pub struct Pane {
    rows: Vec<Row>,
    /// Each line on screen, as a row and a range of its bytes. It may not reach the last row yet.
    lines: Vec<(usize, usize, usize)>,
    width: usize,
    height: usize,
    /// The first line shown; `None` stays at the end.
    top: Option<usize>,
}

impl Pane {
    /// Starts at the top rather than at the end.
    pub fn from_top() -> Self {
        Self { top: Some(0), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn push(&mut self, row: Row) {
        self.rows.push(row);
        if self.rows.len() > MOST_ROWS {
            let dropped = MOST_ROWS / 4;
            let lines = self.lines.partition_point(|&(row, ..)| row < dropped);
            self.rows.drain(..dropped);
            self.rows[0] =
                Row::new(Style::new().dim(), "… earlier lines are in `deepcode logs TASK`");
            self.top = self.top.map(|top| top.saturating_sub(lines));
            self.lines.clear();
        }
    }

    pub fn pop(&mut self) {
        self.rows.pop();
        self.lines.truncate(self.lines.partition_point(|&(row, ..)| row < self.rows.len()));
    }

    /// Keeps the place that was being read.
    pub fn replace(&mut self, rows: Vec<Row>) {
        (self.rows, self.lines) = (rows, Vec::new());
    }

    pub fn scroll(&mut self, lines: isize) {
        let top = self.first().saturating_add_signed(lines);
        self.top = (lines < 0 || top < self.last_top()).then_some(top);
    }

    pub fn page(&self) -> isize {
        self.height.saturating_sub(1).max(1) as isize
    }

    /// Such as "21-40/95", unless everything is in view.
    pub fn position(&self) -> Option<String> {
        let (first, all) = (self.first(), self.lines.len());
        (all > self.height).then(|| format!("{}-{}/{all}", first + 1, first + self.height))
    }

    pub fn fit(&mut self, width: usize, height: usize) {
        if std::mem::replace(&mut self.width, width) != width {
            self.lines.clear();
        }
        self.height = height;
        for at in self.lines.last().map_or(0, |&(row, ..)| row + 1)..self.rows.len() {
            let (text, mut start) = (&self.rows[at].text, 0);
            loop {
                let end =
                    start + first_line(&text[start..], width.saturating_sub(indent(start).len()));
                self.lines.push((at, start, end));
                start = end;
                if end == text.len() {
                    break;
                }
            }
        }
    }

    pub fn in_view(&self) -> impl Iterator<Item = Line<'_>> {
        let lines = self.lines.iter().skip(self.first()).take(self.height);
        lines.map(|&(at, start, end)| {
            Line::from_iter([indent(start), &self.rows[at].text[start..end]])
                .style(self.rows[at].style)
        })
    }

    fn first(&self) -> usize {
        self.top.unwrap_or(usize::MAX).min(self.last_top())
    }

    fn last_top(&self) -> usize {
        self.lines.len().saturating_sub(self.height)
    }
}

/// Sets the rest of a wrapped row in, so that it does not read as a line of its own.
fn indent(start: usize) -> &'static str {
    if start > 0 { "  " } else { "" }
}

/// How many bytes of `text` go on one line: up to a space if one is near, and at least a character.
fn first_line(text: &str, width: usize) -> usize {
    let (mut used, mut space) = (0, None);
    for (at, c) in text.char_indices() {
        used += c.width().unwrap_or(0);
        if used > width && at > 0 {
            return if c == ' ' { at + 1 } else { space.unwrap_or(at) };
        } else if c == ' ' && used > width / 2 {
            space = Some(at + 1);
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(pane: &mut Pane, width: usize, height: usize) -> Vec<String> {
        pane.fit(width, height);
        pane.in_view().map(|line| line.to_string()).collect()
    }

    #[test]
    fn lines_wrap_by_their_width_on_screen_and_lose_nothing() {
        let mut pane = Pane::default();
        for text in ["one two three", "", "文档文档文档", "\t\x1b"] {
            pane.push(Row::new(Style::new(), text));
        }
        assert_eq!(
            shown(&mut pane, 10, 9),
            ["one two ", "  three", "", "文档文档文", "  档", "    \\u{1b}"]
        );
        assert_eq!(
            shown(&mut pane, 0, 99).concat().replace(' ', ""),
            "onetwothree文档文档文档\\u{1b}"
        );
    }

    #[test]
    fn a_reader_keeps_their_place_while_text_comes_and_old_text_goes() {
        let mut pane = Pane::default();
        let add = |pane: &mut Pane, rows: std::ops::Range<usize>| {
            rows.for_each(|n| pane.push(Row::new(Style::new(), &n.to_string())));
            shown(pane, 80, 1).concat()
        };
        assert_eq!(add(&mut pane, 0..MOST_ROWS), "19999");
        pane.scroll(-9);
        assert_eq!(add(&mut pane, MOST_ROWS..MOST_ROWS + 10), "19990");
        pane.scroll(isize::MAX);
        assert_eq!(add(&mut pane, 7..8), "7");
        assert!(pane.rows.len() < MOST_ROWS);
    }
}
