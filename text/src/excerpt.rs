//! The start and the end of a stream of any length, in bounded memory.

use crate::{head, tail};

/// Keeps the first and the last bytes of what it is given.
pub struct Excerpt {
    head: String,
    tail: String,
    limits: (usize, usize),
    seen: usize,
}

impl Excerpt {
    /// Keeps `head` bytes from the start and `tail` bytes from the end.
    pub fn new(head: usize, tail: usize) -> Self {
        Self { head: String::new(), tail: String::new(), limits: (head, tail), seen: 0 }
    }

    /// Adds the next piece of the stream.
    pub fn push(&mut self, text: &str) {
        let room = if self.tail.is_empty() { self.limits.0 - self.head.len() } else { 0 };
        let start = head(text, room);
        self.head.push_str(start);
        self.tail.push_str(&text[start.len()..]);
        self.seen += text.len();
        if self.tail.len() > 2 * self.limits.1 {
            self.tail = tail(&self.tail, self.limits.1).into();
        }
    }

    /// The end, trimmed, unless that is nothing.
    pub fn end(&self) -> Option<&str> {
        Some(tail(&self.tail, self.limits.1).trim()).filter(|text| !text.is_empty())
    }

    /// Both ends. If bytes were left out between them, `gap` words that.
    pub fn finish(self, gap: impl FnOnce(usize) -> String) -> String {
        let end = tail(&self.tail, self.limits.1);
        let lost = self.seen - self.head.len() - end.len();
        self.head + &if lost > 0 { gap(lost) } else { String::new() } + end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_are_kept_and_no_character_is_split() {
        let excerpt = |pieces: &[&str]| {
            let mut excerpt = Excerpt::new(4, 8);
            pieces.iter().for_each(|text| excerpt.push(text));
            (excerpt.end().map(String::from), excerpt.finish(|lost| format!("[{lost}]")))
        };
        assert_eq!(excerpt(&["a", "é", "b", " \n"]), (None, "aéb \n".into()));
        let long = excerpt(&["abcé", &"日".repeat(20), "本語!\n"]);
        assert_eq!(long, (Some("本語!".into()), "abc[62]本語!\n".into()));
    }
}
