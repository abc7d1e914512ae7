//! The text that is being typed, and its cursor.

use super::wrap::fitting;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

#[derive(Default)]
pub struct Editor {
    text: String,
    /// In bytes.
    cursor: usize,
}

#[derive(Clone, Copy)]
pub enum Place {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Gives what it had.
    pub fn replace(&mut self, text: String) -> String {
        self.cursor = text.len();
        std::mem::replace(&mut self.text, text)
    }

    pub fn insert(&mut self, text: &str) {
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    /// What has been typed of the word that ends at the cursor, and whether that is the first.
    pub fn word(&self) -> (&str, bool) {
        let word = self.text[..self.cursor].rsplit(char::is_whitespace).next().unwrap_or_default();
        (word, word.len() == self.cursor)
    }

    pub fn replace_word(&mut self, word: &str) {
        self.delete_to(self.cursor - self.word().0.len());
        self.insert(word);
    }

    fn find(&self, place: Place) -> usize {
        let (before, after) = self.text.split_at(self.cursor);
        // An accent goes with its letter.
        let is_mark = |c: char| c.width() == Some(0);
        let is_word = |c: char| c.is_alphanumeric() || is_mark(c);
        let rest = |rest: &str| self.text.len() - rest.len();
        match place {
            Place::Left => {
                before.trim_end_matches(is_mark).char_indices().next_back().map_or(0, |(at, _)| at)
            }
            Place::Right => {
                rest(after.strip_prefix(|_| true).unwrap_or(after).trim_start_matches(is_mark))
            }
            Place::WordLeft => {
                before.trim_end_matches(|c| !is_word(c)).trim_end_matches(is_word).len()
            }
            Place::WordRight => {
                rest(after.trim_start_matches(|c| !is_word(c)).trim_start_matches(is_word))
            }
            Place::LineStart => before.rfind('\n').map_or(0, |at| at + 1),
            Place::LineEnd => self.cursor + after.find('\n').unwrap_or(after.len()),
        }
    }

    pub fn go(&mut self, place: Place) {
        self.cursor = self.find(place);
    }

    pub fn delete(&mut self, place: Place) {
        self.delete_to(self.find(place));
    }

    fn delete_to(&mut self, at: usize) {
        self.text.drain(at.min(self.cursor)..at.max(self.cursor));
        self.cursor = at.min(self.cursor);
    }

    /// Goes to the line above or below. Says whether there is one.
    pub fn go_by_line(&mut self, is_up: bool) -> bool {
        let (start, end) = (self.find(Place::LineStart), self.find(Place::LineEnd));
        let column = self.text[start..self.cursor].width();
        let other = if is_up {
            start.checked_sub(1)
        } else {
            Some(end + 1).filter(|&at| at <= self.text.len())
        };
        let Some(other) = other else { return false };
        self.cursor = other;
        self.go(Place::LineStart);
        self.cursor += fitting(&self.text[self.cursor..self.find(Place::LineEnd)], column).len();
        true
    }

    /// Its rows, and the row and the column of the cursor.
    pub fn rows(&self, width: usize) -> (Vec<String>, (usize, usize)) {
        let (mut rows, mut used, mut cursor) = (vec![String::new()], 0, None);
        for (at, c) in self.text.char_indices().chain([(self.text.len(), '\n')]) {
            let c = if c == '\t' { ' ' } else { c };
            if used + c.width().unwrap_or(0) > width {
                rows.push(String::new());
                used = 0;
            }
            cursor = cursor.or((at == self.cursor).then_some((rows.len() - 1, used)));
            match (c, rows.last_mut()) {
                ('\n', _) | (_, None) => rows.push(String::new()),
                (_, Some(row)) => row.push(c),
            }
            used = if c == '\n' { 0 } else { used + c.width().unwrap_or(0) };
        }
        rows.pop();
        (rows, cursor.unwrap_or_default())
    }
}
