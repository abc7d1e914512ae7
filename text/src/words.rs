//! Names, lists and durations as they appear in messages and commands.

use std::time::Duration;

use jiff::SignedDuration;

use crate::head_chars;

/// Names the first few of `items`, and counts the rest.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// `candidates`, each with the number of edits that make it `word`, nearest first.
pub fn by_likeness<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Vec<(usize, &'a str)> {
    let word = head_chars(word, 100).to_lowercase();
    let distance = |name: &'a str| (strsim::osa_distance(&word, &name.to_lowercase()), name);
    let mut all: Vec<_> = candidates.into_iter().map(distance).collect();
    all.sort_by_cached_key(|&(distance, _)| distance);
    all
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let &(distance, name) = by_likeness(word, candidates).first()?;
    (distance <= (head_chars(word, 100).chars().count() / 3).max(1)).then_some(name)
}

/// `text` as one word of a shell command, quoted only if it has to be.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./:@%+".contains(c));
    let quoted = || format!("'{}'", text.replace('\'', "'\\''"));
    if is_plain && !text.is_empty() { text.into() } else { quoted() }
}

/// Such as "1h 30m".
pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}
