//! `{{item}}` in a task's text.

pub(crate) const PLACEHOLDER: &str = "{{item}}";

/// A text cut at each `{{item}}` or `{{ item }}`.
pub(super) struct Template<'a>(Vec<&'a str>);

impl<'a> Template<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let (mut parts, mut start) = (Vec::new(), 0);
        for (at, word) in text.match_indices("item") {
            let before = text[start..at].trim_end_matches(' ').strip_suffix("{{");
            let after = text[at + word.len()..].trim_start_matches(' ').strip_prefix("}}");
            if let (Some(before), Some(after)) = (before, after) {
                parts.push(before);
                start = text.len() - after.len();
            }
        }
        parts.push(&text[start..]);
        Self(parts)
    }

    pub(super) fn holes(&self) -> usize {
        self.0.len() - 1
    }

    pub(super) fn starts_with_hole(&self) -> bool {
        self.holes() > 0 && self.0[0].is_empty()
    }

    /// An item that itself holds `{{item}}` is not filled again.
    pub(super) fn fill(&self, item: &str) -> String {
        self.0.join(item)
    }
}
