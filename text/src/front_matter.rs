//! Finding the front matter at the top of a Markdown file.

use std::ops::Range;

/// YAML between `---` lines, or TOML between `+++` lines.
pub struct FrontMatter {
    /// Otherwise it is YAML.
    pub is_toml: bool,
    /// Where its text is.
    pub inside: Range<usize>,
    /// Where the rest of the file begins.
    pub end: usize,
}

impl FrontMatter {
    /// `None` if the file has none, or has one that is not closed.
    pub fn find(text: &str) -> Option<Self> {
        let mut lines = lines_from(text, 0).skip_while(|(_, line)| line.trim().is_empty());
        let (at, opening) = lines.next()?;
        let (is_toml, closings): (_, &[&str]) = match opening.trim() {
            "---" => (false, &["---", "..."]),
            "+++" => (true, &["+++"]),
            _ => return None,
        };
        let (end, closing) = lines.find(|(_, line)| closings.contains(&line.trim_end()))?;
        Some(Self { is_toml, inside: at + opening.len()..end, end: end + closing.len() })
    }
}

/// The lines from `start` on, each with its offset and its line end.
pub fn lines_from(text: &str, start: usize) -> impl Iterator<Item = (usize, &str)> {
    text[start..]
        .split_inclusive('\n')
        .scan(start, |next, line| Some((std::mem::replace(next, *next + line.len()), line)))
}
