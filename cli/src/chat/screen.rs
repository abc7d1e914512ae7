//! Printing into the scrollback, above a footer that is drawn again in place.

use std::io::{self, stdout};

use console::{measure_text_width, truncate_str};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::{execute, terminal};

use super::footer::Footer;
use crate::output::print_bytes;

pub struct Screen {
    shown: Footer,
    /// The terminal's size when that was drawn.
    size: (usize, usize),
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self { shown: Footer::default(), size: (0, 0) };
        execute!(stdout(), EnableBracketedPaste)?;
        Ok(screen)
    }

    /// The columns that can be used, and the rows. A row that reached the last column would wrap.
    pub fn size(&self) -> (usize, usize) {
        let (columns, rows) = terminal::size().ok().filter(|size| size.0 > 0).unwrap_or((80, 24));
        (usize::from(columns).max(12) - 1, rows.into())
    }

    pub fn draw(&mut self, lines: Vec<String>, footer: &Footer) {
        let size = self.size();
        let rows = footer.rows.iter().map(|row| truncate_str(row, size.0, "…").into_owned());
        let footer = Footer { rows: rows.collect(), cursor: footer.cursor };
        if lines.is_empty() && footer == self.shown && size == self.size {
            return;
        }
        // A terminal that has been narrowed has wrapped the old rows.
        let (row, column) = self.shown.cursor;
        let heights = self
            .shown
            .rows
            .iter()
            .take(row)
            .map(|it| measure_text_width(it).div_ceil(size.0 + 1).max(1));
        let mut text =
            format!("\x1b[?2026h\r{}", up(heights.sum::<usize>() + column / (size.0 + 1)));
        // tmux takes a clearing from the top left corner for a new page, and copies the screen to its history.
        text += "\x1b[K \x1b[J\r";
        lines.iter().for_each(|line| text.extend([line, "\r\n"]));
        text += &footer.rows.join("\r\n");
        let (row, column) = footer.cursor;
        text += &format!(
            "{}\x1b[{}G\x1b[?2026l",
            up(footer.rows.len().saturating_sub(row + 1)),
            column + 1
        );
        print_bytes(text.as_bytes());
        (self.shown, self.size) = (footer, size);
    }
}

fn up(rows: usize) -> String {
    if rows == 0 { String::new() } else { format!("\x1b[{rows}A") }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.draw(Vec::new(), &Footer::default());
        execute!(stdout(), DisableBracketedPaste).ok();
        terminal::disable_raw_mode().ok();
    }
}
