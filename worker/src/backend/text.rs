//! Bounds on the text that is taken from a program.

/// The most that one log entry or answer holds.
pub(super) const ENTRY: usize = 64 * 1024;
/// The most that a failure's reason holds.
pub(super) const REASON: usize = 2 * 1024;

/// Cuts the middle out of a text longer than `limit`; its start and its end say the most.
pub fn clip(text: &str, limit: usize) -> String {
    const GAP: &str = " […] ";
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(GAP.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    [head, GAP, tail].concat()
}

/// `failure`, and the end of `output`. The cause of a failure is seldom on the very last line.
pub fn with_last_lines(failure: &str, output: &str) -> String {
    const LINES: usize = 12;
    let lines = output.rsplit(['\n', '\r']).map(str::trim_end).filter(|line| !line.is_empty());
    let mut last: Vec<_> = lines.take(LINES).map(|line| clip(line, 200)).collect();
    last.reverse();
    match last.as_slice() {
        [] => failure.into(),
        [line] => format!("{failure}: {}", line.trim()),
        lines => format!("{failure}:\n  | {}", lines.join("\n  | ")),
    }
}

/// The last bytes of a stream of text.
pub(super) struct Tail {
    text: String,
    limit: usize,
}

impl Tail {
    pub(super) fn new(limit: usize) -> Self {
        Self { text: String::new(), limit }
    }

    pub(super) fn push(&mut self, more: &str) {
        self.text.push_str(more);
        let excess = self.text.len().saturating_sub(self.limit);
        self.text.drain(..self.text.ceil_char_boundary(excess));
    }

    /// What is held, trimmed, unless that is nothing.
    pub(super) fn text(&self) -> Option<&str> {
        Some(self.text.trim()).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_both_ends_and_whole_characters() {
        let text = format!("start{}end", "é日".repeat(100));
        for limit in 20..40 {
            let clipped = clip(&text, limit);
            assert!(clipped.len() <= limit, "{clipped}");
            assert!(clipped.starts_with("start") && clipped.ends_with("end"), "{clipped}");
        }
        assert_eq!(clip(&text, text.len()), text);
    }

    #[test]
    fn a_tail_keeps_whole_characters() {
        let mut tail = Tail::new(8);
        tail.push(" \n");
        assert_eq!(tail.text(), None);
        tail.push("日本語");
        tail.push("!\n");
        assert_eq!(tail.text(), Some("本語!"));
    }
}
