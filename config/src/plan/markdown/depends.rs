//! Dependencies that a task states in words, such as "depends on T001-T004".

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::label::{TASK_WORDS, number_of};
use super::regex;
use crate::plan::outline::{Item, Role};
use crate::plan::trackers::missing;

/// `firm` words always state a dependency. The others are common in prose.
static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(?<firm>(?:depends?|dependent|depending) on|blocked by|(?:depends|dependenc(?:y|ies)|deps|prerequisites?)[*_]*:|依赖于?|依存)|(?-u:\b)(?:after|requires|needs)",
    )
});

static ID: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"^[\s*_`:：#\[]*(?<id>(?<word>(?:T|TASK|US)[-_]?|(?i:{TASK_WORDS})s? *#?[A-Z]?)?[0-9]+(?:\.[0-9]+)*[a-z]?)[*_`\]]*(?: ?\([^()]{{0,80}}\))?"
    ))
});

static JOINER: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^ *(?:(?<range>-|–|~|\.\.+|through |to )|(?:, *)?(?:and |&|\+)|[,、，/])")
});

/// Ends of the text before such words that make them speak of something else.
static OTHERWISE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(?:(?-u:\b)(?:not|no|no longer|never)|n't|(?-u:\b)(?<subject>(?:T|task )[0-9][0-9.]*[a-z]?))[ *`]+$",
    )
});

/// The items by their numbers.
pub(super) struct Numbers(HashMap<String, Vec<usize>>);

impl Numbers {
    pub(super) fn of(items: &[Item]) -> Self {
        let mut numbers: HashMap<_, Vec<_>> = HashMap::new();
        for (index, item) in items.iter().enumerate().filter(|(_, item)| item.role != Role::Step) {
            // "Task 2" does not mean "Phase 2".
            if !item.id.to_lowercase().starts_with("phase") {
                numbers.entry(number_of(&item.id)).or_default().push(index);
            }
        }
        Self(numbers)
    }

    /// Of several with that number, the nearest above `from`.
    fn find(&self, id: &str, from: usize) -> Option<usize> {
        let all = self.0.get(&number_of(id))?;
        all.get(all.partition_point(|&at| at < from).saturating_sub(1)).copied()
    }

    /// Gives the item at `index` the needs that one of its lines states.
    pub(super) fn read(&self, item: &mut Item, index: usize, (at, line): (usize, &str)) {
        for words in WORDS.captures_iter(line) {
            let (whole, is_firm) = (words.get_match(), words.name("firm").is_some());
            let ids = ids(&line[whole.end()..], is_firm, |id| self.find(id, index).is_some());
            let is_about_this = || {
                OTHERWISE.captures(deepcode_text::tail(&line[..whole.start()], 40)).is_none_or(
                    |it| {
                        it.name("subject")
                            .is_some_and(|it| number_of(it.as_str()) == number_of(&item.id))
                    },
                )
            };
            if ids.is_empty() || !is_about_this() {
                continue;
            }
            for (first, last) in ids {
                match [first, last].map(|id| self.find(id, index).ok_or(id)) {
                    [Ok(first), Ok(last)] if is_firm || first.max(last) < index => {
                        item.needs.push(run(first, last));
                    }
                    // A bare number that no task has may be a version or a requirement.
                    [Err(id), _] | [_, Err(id)]
                        if is_firm
                            && (!is_bare(id)
                                || whole.as_str().ends_with(':') && is_bare(&item.id)) =>
                    {
                        item.problem = Some(missing(item, id, at + whole.start()));
                    }
                    _ => {}
                }
            }
        }
    }
}

fn run(a: usize, b: usize) -> Range<usize> {
    a.min(b)..a.max(b) + 1
}

fn is_bare(id: &str) -> bool {
    id.starts_with(|c: char| c.is_ascii_digit())
}

/// The first and the last id of each range that `text` starts with. One id is both.
fn ids(mut text: &str, may_be_bare: bool, exists: impl Fn(&str) -> bool) -> Vec<(&str, &str)> {
    let (mut ids, mut is_range): (Vec<(&str, &str)>, _) = (Vec::new(), false);
    while let Some(found) = ID.captures(deepcode_text::head(text, 200)) {
        let Some(short) = found.name("id") else { break };
        // `T2-001` is one id if a task has it, and otherwise a range.
        let rest = deepcode_text::head(&text[short.end()..], 20);
        let more = rest
            .split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
            .next()
            .unwrap_or_default();
        let long = &text[short.start()..short.end() + more.trim_end_matches(['-', '_']).len()];
        let id = if exists(long) { long } else { short.as_str() };
        text = &text[found.get_match().end().max(short.start() + id.len())..];
        let joiner = JOINER.captures(text);
        // "depends on 2 services" counts something.
        let counts = joiner.is_none()
            && text.trim_start().starts_with(char::is_alphabetic)
            && !id.contains('.');
        if text.starts_with(|c: char| c.is_ascii_alphanumeric())
            || is_bare(id) && ids.is_empty() && (counts || !may_be_bare)
            || is_bare(id)
                && counts
                && !is_range
                && ids.first().is_some_and(|it| !it.0.contains("s "))
        {
            break;
        }
        match ids.last_mut().filter(|_| is_range) {
            Some(last) => last.1 = id,
            None => ids.push((id, id)),
        }
        let Some(joiner) = joiner else { break };
        (text, is_range) = (&text[joiner.get_match().end()..], joiner.name("range").is_some());
    }
    ids
}
