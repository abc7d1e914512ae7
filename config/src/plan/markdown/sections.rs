//! The text around a Markdown plan's tasks.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::blocks::{Blocks, gaps};
use super::regex;
use crate::plan::outline::{Outline, Section};

/// Sections on how to read and schedule the plan, which is done by the time that an agent starts.
static SCHEDULING: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)^\W*(?:format:|parallel (?:example|execution|opportunit)|implementation strategy|(?:task )?dependency graph|execution (?:order|handoff)|dependencies (?:&|and) execution)",
    )
});

static CRITERIA: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(?:acceptance|success|exit|completion) (?:criteria|metrics)|definition of done|out of scope|non-goals|^\W*(?:final )?review gate",
    )
});

/// The whole heading, as "Optional arguments" names a feature. "Backlog" alone may be all the work.
static OPTIONAL: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)^\W*(?:optional|future|nice.to.have)(?:\W+(?:optional|future|backlog|work|tasks|enhancements|improvements))*\W*$",
    )
});

/// Whether the boxes beneath `heading` say when the work is good, not what it is.
pub(super) fn is_criteria(blocks: &Blocks, heading: Option<usize>) -> bool {
    heading.is_some_and(|at| CRITERIA.is_match(blocks.headings[at].title))
}

/// Whether the plan can be finished without the tasks beneath `heading`. A title does not say so.
pub(super) fn is_optional(blocks: &Blocks, heading: Option<usize>) -> bool {
    heading.is_some_and(|at| at > 0 && OPTIONAL.is_match(blocks.headings[at].title))
}

/// Gives `outline` a section for each heading, at the same position, and its context. `tasks` are in order.
pub(super) fn describe(outline: &mut Outline, blocks: &Blocks, tasks: &[Range<usize>]) {
    let headings = &blocks.headings;
    let mut has_tasks = vec![false; headings.len()];
    for task in tasks {
        let above = headings.partition_point(|heading| heading.at <= task.start).checked_sub(1);
        blocks.upwards(above).for_each(|at| has_tasks[at] = true);
    }
    let text = |range: Range<usize>| {
        let pieces = gaps(range, tasks).into_iter().flat_map(|piece| gaps(piece, &blocks.comments));
        // One tool tells its agent there to carry out the whole plan.
        let is_kept = |line: &&str| line.trim() != "---" && !line.contains("REQUIRED SUB-SKILL");
        let lines = pieces.flat_map(|piece| blocks.text[piece].lines()).filter(is_kept);
        let lines = lines.map(str::trim_end).dedup_by(|a, b| a.is_empty() && b.is_empty());
        lines.collect::<Vec<_>>().join("\n").trim().to_owned()
    };
    let top = headings.iter().filter(|heading| heading.parent.is_none());
    let has_title = top.count() == 1 && headings[0].level == 1;
    let mut shared =
        vec![text(blocks.start..headings.first().map_or(blocks.text.len(), |it| it.at))];
    for (index, heading) in headings.iter().enumerate() {
        let mut own = text(heading.at..blocks.end_of(index));
        let holder =
            blocks.upwards(Some(index)).find(|&at| has_tasks[at] && !(has_title && at == 0));
        let is_scheduling =
            blocks.upwards(Some(index)).any(|at| SCHEDULING.is_match(headings[at].title));
        match holder {
            Some(at) if at == index => {}
            _ if own.is_empty() || is_scheduling => own.clear(),
            Some(at) => outline.sections[at].text.extend(["\n\n", &std::mem::take(&mut own)]),
            None => shared.push(std::mem::take(&mut own)),
        }
        outline.sections.push(Section { text: own, parent: heading.parent });
    }
    shared.retain(|text| !text.is_empty());
    outline.context = shared.join("\n\n");
    // A title alone says nothing about the items of a to-do list.
    let context = &outline.context;
    let is_title = !context.contains('\n') && (context.starts_with('#') || context.ends_with(':'));
    if outline.is_plain && (is_title || !context.contains(char::is_alphanumeric)) {
        outline.context.clear();
    }
}
