//! Breaking styled text into rows, between words.

use console::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub type Span = (Style, String);

/// `margins` go before the first row and before the others. Both are as wide as `indent`.
pub fn rows(spans: &[Span], margins: [&str; 2], indent: usize, width: usize) -> Vec<String> {
    let room = width.saturating_sub(indent).max(4);
    let (mut rows, mut row, mut used) = (Vec::new(), margins[0].to_owned(), 0);
    for (style, text) in spans {
        let styled =
            |text: String| if text.is_empty() { text } else { style.apply_to(text).to_string() };
        let mut run = String::new();
        for mut word in text.replace('\t', "    ").split_inclusive(' ') {
            let needs = word.trim_end().width();
            let mut is_full = used + needs > room && needs <= room;
            while !word.is_empty() {
                if is_full {
                    rows.push(
                        std::mem::replace(&mut row, margins[1].into())
                            + &styled(std::mem::take(&mut run)),
                    );
                    used = 0;
                }
                let (piece, rest) = word.split_at(fitting(word, room.saturating_sub(used)).len());
                run += piece;
                (word, used, is_full) = (rest.trim_start(), used + piece.width(), true);
            }
        }
        row += &styled(run);
    }
    rows.push(row);
    rows
}

/// The longest start of `text` that takes at most `columns`.
pub fn fitting(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let end = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > columns
    });
    &text[..end.map_or(text.len(), |(at, _)| at)]
}

/// Each line of `text` in one style, after `mark` or as many spaces.
pub fn marked(mark: &str, text: &str, style: &Style, width: usize) -> Vec<String> {
    let indent = console::measure_text_width(mark);
    let blank = " ".repeat(indent);
    let lines = text.trim_end().split('\n').enumerate();
    let wrap = |(at, line): (usize, &str)| {
        rows(
            &[(style.clone(), line.into())],
            [if at == 0 { mark } else { &blank }, &blank],
            indent,
            width,
        )
    };
    lines.flat_map(wrap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_is_too_wide_and_no_letter_is_lost() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let text: String = (0..random.usize(..80))
                .map(|_| ["a", "bb", " ", "漢", "é"][random.usize(..5)])
                .collect();
            let width = random.usize(6..30);
            let rows = marked("> ", &text, &Style::new(), width);
            assert!(rows.iter().all(|row| row.width() <= width), "{rows:?} in {width}");
            assert_eq!(rows.concat().replace([' ', '>'], ""), text.replace(' ', ""));
        }
        assert_eq!(marked("> ", "one two three", &Style::new(), 10), ["> one two ", "  three"]);
    }
}
