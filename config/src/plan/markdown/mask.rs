//! A copy of the text, of the same length, from which the parser gets only the blocks.
//!
//! Parsing inline markup takes fifty times its size in memory, and nothing here needs it.

use std::sync::LazyLock;

use regex::Regex;

use crate::document::Fault;

/// Each takes most of a kilobyte to read, so they are counted first.
const MOST_BLOCKS: usize = 200_000;

static CONTAINERS: LazyLock<Regex> =
    LazyLock::new(|| super::regex(r"^(?:[ \t>]|(?:[-*+]|[0-9]{1,9}[.)])(?:[ \t\n]|$))*"));

struct Fence<'a> {
    marker: &'a str,
    /// Authors put code blocks in a block of Markdown without making its own fence longer.
    is_markdown: bool,
    inner: usize,
}

pub(super) fn blocks_only(text: &str) -> Result<String, Fault> {
    let mut blocks = 0;
    let (mut masked, mut open) = (String::with_capacity(text.len()), None::<Fence>);
    for line in text.split_inclusive('\n') {
        let (containers, rest) = line.split_at(CONTAINERS.find(line).map_or(0, |it| it.end()));
        if open.is_none() {
            blocks += containers.matches(['-', '*', '+', '.', ')', '>']).count()
                + usize::from(rest.starts_with('#'));
        }
        if blocks > MOST_BLOCKS {
            let fault =
                Fault::new("it has more than 200,000 list items, headings and quoted lines");
            return Err(fault.hint("split it into several runs"));
        }
        let is_kept = match (fence(rest), &mut open) {
            (Some((marker, info)), None) => {
                open = Some(Fence {
                    marker,
                    is_markdown: matches!(info, "md" | "markdown"),
                    inner: 0,
                });
                true
            }
            (Some((marker, info)), Some(outer)) if marker.starts_with(outer.marker) => {
                let is_inner = outer.is_markdown && (outer.inner > 0 || !info.is_empty());
                if is_inner {
                    outer.inner = if info.is_empty() { outer.inner - 1 } else { outer.inner + 1 };
                } else if info.is_empty() {
                    open = None;
                }
                !is_inner
            }
            (Some(_), Some(_)) => true,
            (None, _) => {
                ['*', '_'].iter().any(|&rule| rest.trim_matches([rule, ' ', '\n']).is_empty())
            }
        };
        masked.push_str(if is_kept { line } else { containers });
        let mut tags = 0;
        masked.extend(rest.char_indices().filter(|_| !is_kept).map(|(at, character)| {
            tags += usize::from(character == '<');
            let is_spare_tag = character == '<' && tags > 4 && !rest[at..].starts_with("<!--");
            if is_spare_tag || "*_`~[]&\\".contains(character) { 'x' } else { character }
        }));
    }
    Ok(masked)
}

/// The backticks or tildes that `line` starts with, and what follows them.
fn fence(line: &str) -> Option<(&str, &str)> {
    let character = line.chars().next().filter(|it| matches!(it, '`' | '~'))?;
    let (marker, info) = line.split_at(line.len() - line.trim_start_matches(character).len());
    (marker.len() >= 3 && !info.contains('`')).then_some((marker, info.trim()))
}
