//! Cutting a text down to a size.

/// At most `bytes` from the start.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most `count` characters from the start.
pub fn head_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// At most `bytes` from the end.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// At most `bytes` from the start, and an ellipsis if there was more.
pub fn shorten(text: &str, bytes: usize) -> String {
    [head(text, bytes), if text.len() > bytes { "…" } else { "" }].concat()
}

/// The first line, in at most `width` characters.
pub fn abridge(text: &str, width: usize) -> String {
    let line = text.trim().lines().next().unwrap_or_default().trim_end();
    let fits = head_chars(line, width) == line;
    if fits { line.into() } else { shorten(line, head_chars(line, width - 1).len()) }
}

/// Cuts the middle out of a text longer than `bytes`, as its start and its end say the most.
pub fn clip(text: &str, bytes: usize) -> String {
    const GAP: &str = " […] ";
    let half = bytes.saturating_sub(GAP.len()) / 2;
    if text.len() <= bytes {
        text.into()
    } else {
        [head(text, half), GAP, tail(text, half)].concat()
    }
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
}
