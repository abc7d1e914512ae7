//! Plans with a heading for each task. The boxes beneath a heading are its steps.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use deepcode_text::lines_from;
use itertools::Itertools;
use regex::Regex;

use super::blocks::{Blocks, Heading, ListItem, covers};
use super::depends::Numbers;
use super::label::{Checkbox, Kind, Label, Ticked, is_task_heading, number_of, without_parallel};
use super::{Stages, regex, sections};
use crate::document::Fault;
use crate::plan::outline::{Item, Outline, Role, State};

/// What authors add to a heading, as opposed to words of its title such as "auto-complete".
static DONE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^[^`]*✅|^[✓✔☑]|(?:[✓✔☑]|\[[xX]\])\W*$|^(?:\S+ ){0,2}\[[xX]\]|[(\[](?i:done|completed?)[)\]]| [—–-] \**(?i:done|completed?)\**$",
    )
});

static STATUS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^[\s*#>-]*(?:Implementation )?(?:Status|STATUS)(?i)[*:\s]+(?:(?<done>✅|\[x\]|\W*(?:done|completed?)(?-u:\b))|\W*(?<dropped>skipped|cancell?ed)|\W*(?<postponed>deferred|blocked))",
    )
});

static STEP: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:[-*] \[.\] )?\*\*Step [0-9]"));

/// The headings that are tasks. None are, where the boxes have ids of their own.
pub(super) fn tasks(blocks: &Blocks, labels: &[Label]) -> Vec<usize> {
    let outermost = |is_task: &dyn Fn(usize) -> bool| -> Vec<usize> {
        let is_inside = |at: usize| blocks.upwards(blocks.headings[at].parent).any(is_task);
        (0..labels.len()).filter(|&at| is_task(at) && !is_inside(at)).collect()
    };
    let is_title = |at: usize| {
        at == 0
            && blocks.headings[0].level == 1
            && blocks.headings[1..].iter().all(|it| it.level > 1)
    };
    let named = outermost(&|at| labels[at].names_task() && !is_title(at));
    // A box before a phase's name only sums up the boxes beneath it.
    let is_boxed = |at: usize| {
        labels[at].kind != Kind::Phase && checkbox(blocks, &blocks.headings[at]).is_some()
    };
    let mut named = if named.is_empty() { outermost(&is_boxed) } else { named };
    // One heading such as `## T5 models` makes no pattern.
    if matches!(named[..], [only] if labels[only].kind != Kind::Task) {
        named.clear();
    }
    let boxes = blocks.items.iter().filter(|item| item.checkbox.is_some());
    // Criteria are not the work. Once all are ticked, though, they say that it is done.
    let is_open =
        |item: &ListItem| item.checkbox.as_ref().is_some_and(|it| it.ticked != Ticked::Yes);
    let has_only_criteria = boxes.clone().any(is_open)
        && boxes.clone().all(|item| sections::is_criteria(blocks, item.heading));
    if (boxes.clone().next().is_none() || has_only_criteria) && named.is_empty() {
        let phases = outermost(&|at| labels[at].kind == Kind::Phase && !is_title(at));
        return if phases.len() > 1 { phases } else { Vec::new() };
    }
    let has_id =
        |item: &&_| matches!(Label::of(blocks.line_of(item)).kind, Kind::Code | Kind::Dotted);
    let (mut inside, mut outside) = (0, 0);
    for item in boxes.clone().filter(|_| !named.is_empty()).filter(has_id) {
        let is_inside = blocks.upwards(item.heading).any(|at| named.binary_search(&at).is_ok());
        *(if is_inside { &mut inside } else { &mut outside }) += 1;
    }
    if inside.max(outside) >= named.len() {
        return Vec::new();
    }
    // A phase with boxes in place of tasks is a task itself.
    let holders: HashSet<_> = named.iter().flat_map(|&at| blocks.upwards(Some(at))).collect();
    let with_boxes: HashSet<_> = boxes.filter_map(|item| item.heading).collect();
    let is_phase =
        |at: usize| labels[at].is_phase() && with_boxes.contains(&at) && !holders.contains(&at);
    outermost(&|at| named.binary_search(&at).is_ok() || is_phase(at))
}

/// Returns the text that belongs to each task too.
pub(super) fn outline(
    blocks: &Blocks,
    labels: &[Label],
    tasks: &[usize],
) -> (Outline, Vec<Range<usize>>) {
    let nexts = tasks.iter().skip(1).copied().chain([labels.len()]);
    let ranges: Vec<_> =
        tasks.iter().zip(nexts).map(|(&at, next)| extent(blocks, at, next)).collect();
    let mut outline = Outline {
        reading: "a plan with a heading for each task, in order".into(),
        problem: swallowed(blocks, labels, tasks),
        ..Outline::default()
    };
    sections::describe(&mut outline, blocks, &ranges);
    let mut stages = Stages::default();
    for (&at, range) in tasks.iter().zip(&ranges) {
        let (heading, label) = (&blocks.headings[at], &labels[at]);
        let mut item = task(blocks, heading, label, range);
        item.stage = Some(stages.next(label.is_parallel.then_some((heading.parent, None))));
        outline.items.push(item);
    }
    let numbers = Numbers::of(&outline.items);
    for (index, (item, range)) in outline.items.iter_mut().zip(&ranges).enumerate() {
        blocks.prose(range.clone()).for_each(|line| numbers.read(item, index, line));
    }
    add_steps(&mut outline, blocks, &ranges);
    let has_open = outline.items.iter().any(|item| item.state == State::Open);
    if has_open && outline.items.iter().all(|item| item.marks.is_empty()) {
        outline.problem = outline.problem.or_else(|| said_to_be_finished(blocks, ranges[0].start));
    }
    (outline, ranges)
}

/// A task's text. Headings before its last step are its own, as those of a quoted document are.
fn extent(blocks: &Blocks, task: usize, next: usize) -> Range<usize> {
    let Heading { at, level, .. } = blocks.headings[task];
    let limit = blocks.end_of(next - 1);
    let steps = lines_from(&blocks.text[..limit], at).filter(|(_, line)| STEP.is_match(line));
    let last_step = steps.last().map_or(at, |(at, _)| at);
    let mut later = blocks.headings[task + 1..next].iter();
    at..later.find(|it| it.level <= level && it.at > last_step).map_or(limit, |it| it.at)
}

fn checkbox(blocks: &Blocks, heading: &Heading) -> Option<Checkbox> {
    let bare = heading.title.trim_start_matches(['-', ' ']);
    Checkbox::at(blocks.text, heading.title_at + heading.title.len() - bare.len())
}

fn task(blocks: &Blocks, heading: &Heading, label: &Label, range: &Range<usize>) -> Item {
    let checkbox = checkbox(blocks, heading);
    let start = checkbox.as_ref().map_or(heading.title_at, |it| it.end);
    let text = blocks.text[start..range.end].trim();
    let text = text.strip_suffix("\n---").unwrap_or(text).trim_end();
    let status = blocks.prose(range.clone()).take(12).find_map(|(_, line)| STATUS.captures(line));
    let said =
        |name| status.as_ref().and_then(|it| it.name(name)).map(|it| it.as_str().to_lowercase());
    let state = if DONE.is_match(heading.title) || said("done").is_some() {
        State::Done
    } else if let Some(reason) =
        said("dropped").or(label.is_struck_out.then(|| "struck out".into()))
    {
        State::Dropped(reason)
    } else {
        said("postponed").map_or(State::Open, State::Postponed)
    };
    Item {
        id: label.id.clone(),
        title: label.title.clone(),
        text: without_parallel(text),
        at: heading.at,
        state,
        section: heading.parent,
        marks: checkbox.iter().map(Checkbox::mark).collect(),
        ..Item::default()
    }
}

/// A box is a step of the task that it is in, or whose id it has. A task is done if all of them are.
fn add_steps(outline: &mut Outline, blocks: &Blocks, ranges: &[Range<usize>]) {
    let by_number: HashMap<_, _> =
        outline.items.iter().map(|it| number_of(&it.id)).zip(0..).collect();
    let (mut all_ticked, mut others) = (vec![None; ranges.len()], 0);
    for item in &blocks.items {
        let Some(checkbox) = &item.checkbox else { continue };
        let (at, line) = (item.range.start, blocks.line_of(item));
        let parent = match covers(ranges, at) {
            true => Some(ranges.partition_point(|range| range.end <= at)),
            false => Some(Label::of(line))
                .filter(Label::names_task)
                .and_then(|it| by_number.get(&number_of(&it.id)).copied()),
        };
        let is_ticked = checkbox.ticked == Ticked::Yes;
        let Some(task) = parent else {
            others += usize::from(!is_ticked);
            continue;
        };
        if is_ticked && !covers(ranges, at) {
            outline.items[task].state = State::Done;
        }
        *all_ticked[task].get_or_insert(true) &= is_ticked;
        let state = if is_ticked { State::Done } else { State::Open };
        let marks = vec![checkbox.mark()];
        outline.items.push(Item {
            title: line.into(),
            at,
            role: Role::Step,
            state,
            parent,
            marks,
            ..Item::default()
        });
    }
    for task in all_ticked.iter().positions(|all| *all == Some(true)) {
        if outline.items[task].marks.is_empty() {
            outline.items[task].state = State::Done;
        }
    }
    if others > 0 {
        outline.notes.push(format!("Open boxes outside the tasks are not run: {others}."));
    }
}

/// With no boxes, a status above the tasks is all that tells a finished plan from a new one.
fn said_to_be_finished(blocks: &Blocks, first_task: usize) -> Option<Fault> {
    let is_done = |line| STATUS.captures(line).is_some_and(|status| status.name("done").is_some());
    let (at, _) = blocks.prose(blocks.start..first_task).find(|(_, line)| is_done(line))?;
    let fault =
        Fault::new("the plan says that it is complete, but its tasks are not marked as done");
    Some(fault.at(at).hint("to run them, remove this line"))
}

/// Refuses a task that fills a gap in the numbers, but that a stray fence has made code.
fn swallowed(blocks: &Blocks, labels: &[Label], tasks: &[usize]) -> Option<Fault> {
    let number = |label: &Label| number_of(&label.id).parse::<u64>().ok();
    let mut lines = lines_from(blocks.text, blocks.start).filter(|(_, line)| is_task_heading(line));
    let (at, _) = lines.find(|&(at, line)| {
        let above = tasks.partition_point(|&task| blocks.headings[task].at <= at);
        let Some(&before) = tasks[..above].last() else { return false };
        let (own, after) =
            (number(&Label::of(line)), tasks.get(above).and_then(|&it| number(&labels[it])));
        let level = line.len() - line.trim_start_matches('#').len();
        level == blocks.headings[before].level
            && !covers(&blocks.comments, at)
            && own.is_some_and(|own| {
                own.checked_sub(1) == number(&labels[before]) && after != Some(own)
            })
    })?;
    let fault = Fault::new("this task is inside a code block, so it would not be run").at(at);
    Some(fault.hint(
        "close the block above it; one that holds other blocks needs a longer fence, such as ````",
    ))
}
