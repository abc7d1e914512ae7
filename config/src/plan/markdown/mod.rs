//! Markdown plans: tasks are list items or headings, and front matter holds the settings.

mod blocks;
mod depends;
mod front;
mod headings;
mod label;
mod lists;
mod mask;
mod sections;

use std::ops::Range;
use std::sync::LazyLock;

use deepcode_text::FrontMatter;
use regex::Regex;

use self::blocks::{Blocks, covers};
use self::label::{Checkbox, Label, Ticked, after_marker};
pub(super) use self::label::{is_checkbox_item, is_task_heading};
use super::draft::Contents;
use super::origin::Origin;
use super::outline::Outline;
use crate::document::{Fault, UNFENCE, assignment};
use crate::settings;

static TESTS_FIRST: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i:must|should|they|tests|and) FAIL(?-u:\b)|Tests First"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

pub(super) fn read(text: &str, name: &str, origin: &Origin) -> Result<Contents, Fault> {
    let mut outline = outline(text, origin)?;
    let (settings, notes) = front::settings(text, outline.is_plain)?;
    outline.notes.extend(notes);
    Ok(Contents { settings, ..outline.into_contents(name, origin)? })
}

pub(super) fn outline(text: &str, origin: &Origin) -> Result<Outline, Fault> {
    let front = FrontMatter::find(text);
    let blocks = Blocks::scan(text, front.as_ref().map_or(0, |front| front.end))?;
    let labels: Vec<_> = blocks.headings.iter().map(|heading| Label::of(heading.title)).collect();
    let (mut outline, tasks) = match &headings::tasks(&blocks, &labels)[..] {
        [] => {
            let (mut outline, tasks) = lists::outline(&blocks, &labels, origin.is_ordered);
            warn_of_failing_tests(&mut outline, text);
            (outline, tasks)
        }
        tasks => headings::outline(&blocks, &labels, tasks),
    };
    let is_empty = outline.items.is_empty() && front.is_none() && !text.trim().is_empty();
    outline.problem = (outline.problem.take())
        .or_else(|| ignored_line(&blocks, &tasks, outline.is_plain))
        .or_else(|| is_empty.then(|| no_tasks(text)));
    Ok(outline)
}

/// spec-kit makes tests that fail a task of their own, and such work would never pass the check.
fn warn_of_failing_tests(outline: &mut Outline, text: &str) {
    if !outline.is_plain && TESTS_FIRST.is_match(text) {
        let advice = "Each task must pass the project's tests by itself. Mark a new test that cannot \
            pass before a later task as an expected failure, and remove such a mark once your work \
            makes its test pass.\n\n";
        outline.context.insert_str(0, advice);
        let note = "It wants tests that fail at first. Agents are told to mark those as expected failures.";
        outline.notes.push(note.into());
    }
}

fn no_tasks(text: &str) -> Fault {
    if text.trim_start().starts_with("```") {
        return Fault::new("the plan is inside a code block").hint(UNFENCE);
    }
    Fault::new("the plan has no tasks: it is read as Markdown, and has no list items")
        .hint("start each task with `- ` or a heading such as `## Task 1`; for one prompt, use `-p PROMPT`")
}

/// Refuses a line outside `tasks` that looks like a task or a setting, but that Markdown makes neither.
fn ignored_line(blocks: &Blocks, tasks: &[Range<usize>], is_plain: bool) -> Option<Fault> {
    let has_boxes = blocks.items.iter().any(|item| item.checkbox.is_some());
    blocks.prose(blocks.start..blocks.text.len()).find_map(|(start, line)| {
        let (at, end) = (start + line.len() - line.trim_start().len(), start + line.trim_end().len());
        let has_odd_space = after_marker(line).is_some_and(|rest| rest.starts_with('\u{a0}'));
        // Markdown would make such a box a part of the task above it.
        let is_pasted_box = has_odd_space && is_checkbox_item(line);
        if line.trim().is_empty() || (covers(tasks, at) || covers(tasks, end - 1)) && !is_pasted_box {
            return None;
        }
        let bare = line.trim_start_matches(|c: char| {
            c.is_whitespace() || c.is_ascii_digit() || ">-*+.)•".contains(c)
        });
        let next = blocks.items.get(blocks.items.partition_point(|item| item.range.start < start));
        let is_item = next.is_some_and(|item| item.range.start < end);
        let is_unticked = Checkbox::at(bare, 0).is_some_and(|it| it.ticked == Ticked::No);
        let is_pasted_item = (line.starts_with('•') || has_odd_space) && is_plain && !has_boxes;
        let keys = if is_plain { settings::KEYS } else { &front::UNMISTAKABLE };
        let fault = if is_unticked && !is_item && !is_pasted_box {
            Fault::new("this unticked box is not an item of the plan's list, so it would not be run")
                .hint("start the line with `- [ ] ` after a blank line, outside any quote or unclosed code block; or tick it")
        } else if is_pasted_item || is_pasted_box {
            Fault::new("this line is not a Markdown list item, so it would not be run")
                .hint("start it with `-` and a plain space, not `•` or a no-break space")
        } else {
            let (key, _) = assignment(line).filter(|(key, _)| keys.contains(key))?;
            Fault::new(format!("the setting `{key}` is outside the front matter, so it would be ignored"))
                .hint("put settings between two `---` lines at the very top of the file")
        };
        Some(fault.at(at))
    })
}

/// Numbers the stages of tasks that come in order.
#[derive(Default)]
struct Stages {
    count: usize,
    last: Option<Company>,
}

/// A heading and a parent task. Neighbours that have both in common may share a stage.
type Company = (Option<usize>, Option<usize>);

impl Stages {
    /// With `None`, the task has a stage to itself.
    fn next(&mut self, company: Option<Company>) -> usize {
        self.count += usize::from(company.is_none() || company != self.last);
        self.last = company;
        self.count
    }
}
