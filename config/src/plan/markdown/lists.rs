//! Plans whose tasks are list items: those with a box, or in a file with no box, those at the top level.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::blocks::{Blocks, ListItem, gaps};
use super::depends::Numbers;
use super::label::{Kind, Label, Ticked, number_of, without_parallel};
use super::{Stages, regex, sections};
use crate::document::Fault;
use crate::plan::outline::{Item, Outline, Role, Section, State};

/// Headings whose items are not tasks, in a file with no boxes to say which are.
static NOTES: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)^\W*(?:notes?|context|background|constraints|references|risks|non-goals|out of scope)\W*$",
    )
});

/// What orders the tasks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// Each has an id, and follows the one above it.
    Ids,
    /// Each follows the one above it.
    Lines,
    None,
}

struct Reader<'a> {
    blocks: &'a Blocks<'a>,
    headings: &'a [Label],
    /// For each item of the outline, its position among the list items, and its label.
    entries: Vec<(usize, Label)>,
    order: Order,
    has_codes: bool,
    outline: Outline,
}

/// Returns the text of the tasks that are to run too. `is_ordered`: the file's place says so.
pub(super) fn outline(
    blocks: &Blocks,
    headings: &[Label],
    is_ordered: bool,
) -> (Outline, Vec<Range<usize>>) {
    let has_boxes = blocks.items.iter().any(|item| item.checkbox.is_some());
    let is_note =
        |item: &ListItem| item.heading.is_some_and(|at| NOTES.is_match(blocks.headings[at].title));
    let has_other = !blocks.items.iter().all(is_note);
    let is_entry = |item: &ListItem| match has_boxes {
        true => item.checkbox.is_some(),
        false => {
            item.parent.is_none() && item.words < item.range.end && !(has_other && is_note(item))
        }
    };
    let entry = |at: usize| (at, Label::of(blocks.line_of(&blocks.items[at])));
    let entries = blocks.items.iter().positions(is_entry).map(entry).collect();
    let mut reader = Reader {
        blocks,
        headings,
        entries,
        order: Order::None,
        has_codes: false,
        outline: Outline::default(),
    };
    let nesting = reader.nesting();
    reader.choose_order(&nesting, is_ordered);
    reader.add_items(&nesting);
    let ranges = reader.add_texts();
    reader.add_order();
    reader.explain(has_boxes);
    (reader.outline, ranges)
}

impl Reader<'_> {
    fn source(&self, index: usize) -> &ListItem {
        &self.blocks.items[self.entries[index].0]
    }

    /// For each entry, the one that it is indented beneath.
    fn nesting(&self) -> Vec<Option<usize>> {
        let mut nearest: Vec<Option<usize>> = Vec::new();
        let (mut nesting, mut entries) = (Vec::new(), self.entries.iter().peekable());
        for (at, item) in self.blocks.items.iter().enumerate() {
            let above = item.parent.and_then(|parent| nearest[parent]);
            let own = entries.next_if(|entry| entry.0 == at).map(|_| nesting.len());
            nesting.extend(own.map(|_| above));
            nearest.push(own.or(above));
        }
        nesting
    }

    fn has_id(&self, index: usize) -> bool {
        let label = &self.entries[index].1;
        if self.has_codes { label.names_task() } else { label.kind != Kind::None }
    }

    fn is_optional(&self, index: usize) -> bool {
        let source = self.source(index);
        source.checkbox.as_ref().is_some_and(|it| it.is_optional)
            || self.entries[index].1.is_optional
            || self.order != Order::None && sections::is_optional(self.blocks, source.heading)
    }

    /// The offset of the phase that the entry is in: a heading, or an item with no box.
    fn phase(&self, index: usize) -> Option<usize> {
        let (blocks, source) = (self.blocks, self.source(index));
        let parent = source.parent.map(|at| &blocks.items[at]).filter(|it| it.checkbox.is_none());
        let is_phase = |item: &&ListItem| {
            blocks.is_numbered(item) || Label::of(blocks.line_of(item)).names_phase()
        };
        let heading = blocks.upwards(source.heading).find(|&at| self.headings[at].names_phase());
        parent
            .filter(is_phase)
            .map(|it| it.range.start)
            .or(heading.map(|at| blocks.headings[at].at))
    }

    fn choose_order(&mut self, nesting: &[Option<usize>], is_ordered: bool) {
        let all = || 0..self.entries.len();
        let codes = self.entries.iter().filter(|(_, label)| label.kind == Kind::Code).count();
        let top = nesting.iter().filter(|above| above.is_none()).count();
        self.has_codes = codes > 1 || codes == top && codes > 0;
        let ids = all()
            .filter(|&at| {
                self.has_id(at)
                    && (nesting[at].is_none() || self.entries[at].1.kind == Kind::Dotted)
            })
            .count();
        self.order = if self.has_codes || ids > 1 && ids * 3 >= top {
            Order::Ids
        } else if is_ordered
            || self.entries.iter().any(|(_, label)| label.is_parallel)
            || all().filter_map(|at| self.phase(at)).dedup().nth(1).is_some()
        {
            Order::Lines
        } else {
            Order::None
        };
        self.outline.is_plain = self.order == Order::None;
    }

    /// For each entry, whether it is in a list of criteria, or stands apart from the tasks with ids.
    fn checklists(&self, nesting: &[Option<usize>]) -> Vec<bool> {
        let with_ids = || (0..self.entries.len()).filter(|&at| self.has_id(at));
        let lists: HashSet<_> = with_ids()
            .flat_map(|at| [Some(at), nesting[at]])
            .flatten()
            .map(|at| self.source(at).list)
            .collect();
        let headings: HashSet<_> = with_ids().map(|at| self.source(at).heading).collect();
        let is_in_checklist = |index| {
            let ListItem { heading, list, .. } = self.source(index);
            let is_criterion = sections::is_criteria(self.blocks, *heading);
            let is_own_phase = heading.is_some_and(|at| self.headings[at].names_phase())
                && !headings.contains(heading);
            match self.order {
                Order::Ids => !lists.contains(list) && (is_criterion || !is_own_phase),
                Order::Lines => is_criterion,
                Order::None => false,
            }
        };
        (0..self.entries.len()).map(is_in_checklist).collect()
    }

    fn add_items(&mut self, nesting: &[Option<usize>]) {
        let has_kiros_signs =
            ["_Requirements", "- [ ]* "].iter().any(|it| self.blocks.text.contains(it));
        let is_kiro = self.order == Order::Ids && !self.has_codes && has_kiros_signs;
        for (index, is_in_checklist) in self.checklists(nesting).into_iter().enumerate() {
            let (source, label) = (self.source(index), &self.entries[index].1);
            let (id, title) = match self.order == Order::Ids && self.has_id(index) {
                true => (label.id.clone(), label.title.clone()),
                false => (String::new(), self.blocks.line_of(source).into()),
            };
            let (role, parent) = self.place(index, nesting[index], &id);
            let (at, section) = (source.range.start, source.heading);
            let mut item = Item { id, title, at, role, parent, section, ..Item::default() };
            item.marks.extend(source.checkbox.iter().map(|it| it.mark()));
            item.state = self.state(index, &item, is_in_checklist);
            let ticked = source.checkbox.as_ref().map(|it| it.ticked);
            if ticked == Some(Ticked::Other) || ticked == Some(Ticked::Started) && !is_kiro {
                let fault = Fault::new("this box is neither ticked nor unticked").at(at);
                item.problem = Some(fault.hint("write `[ ]` to run the task, or `[x]` to skip it"));
            }
            self.outline.items.push(item);
        }
    }

    fn state(&self, index: usize, item: &Item, is_in_checklist: bool) -> State {
        let parent = item.parent.map(|at| &self.outline.items[at].state);
        let reason = match (&self.source(index).checkbox, parent) {
            (Some(checkbox), _) if checkbox.ticked == Ticked::Yes => return State::Done,
            (None, _) if item.title.starts_with('✅') => return State::Done,
            _ if self.is_optional(index) => "optional",
            _ if self.entries[index].1.is_struck_out => "struck out",
            (_, Some(State::Dropped(reason))) if !item.id.is_empty() => reason,
            _ if !is_in_checklist || item.role == Role::Step => return State::Open,
            (_, Some(_)) => "part of a ticked task",
            (_, None) => "a checklist, not tasks",
        };
        State::Dropped(reason.into())
    }

    /// The role and the parent of the next item, which is indented beneath `above`.
    fn place(&self, index: usize, above: Option<usize>, id: &str) -> (Role, Option<usize>) {
        let items = &self.outline.items;
        let task_of =
            |at: usize| items[at].parent.filter(|_| items[at].role == Role::Step).unwrap_or(at);
        let number = number_of(id);
        let is_part_of = |at: &usize| {
            number.rsplit_once('.').is_some_and(|(whole, _)| whole == number_of(&items[*at].id))
        };
        let Some(above) = above.map(task_of) else {
            // Kiro often leaves `2.1` unindented beneath `2.`.
            let earlier = std::iter::successors(index.checked_sub(1), |&at| items[at].parent);
            return (
                Role::Task,
                earlier.take(8).filter(|&at| items[at].role != Role::Step).find(is_part_of),
            );
        };
        let is_own =
            !id.is_empty() && (self.has_codes || self.entries[index].1.kind == Kind::Dotted);
        let is_ticked =
            self.source(index).checkbox.as_ref().is_some_and(|it| it.ticked == Ticked::Yes);
        match items[above].state == State::Done && !is_ticked || is_own {
            true => (Role::Task, Some(above)),
            false => (Role::Step, Some(above)),
        }
    }

    /// Tells groups from tasks, and gives each its text. Returns the text of those that are to run.
    fn add_texts(&mut self) -> Vec<Range<usize>> {
        let (blocks, children) = (self.blocks, self.outline.children());
        let is_checklist = |at: usize| {
            self.outline.items[at].id.is_empty()
                && self.order == Order::Ids
                && children[at].is_empty()
                && matches!(self.outline.items[at].state, State::Dropped(_))
        };
        let taken = (0..self.entries.len())
            .filter(|&at| !is_checklist(at))
            .map(|at| self.source(at).range.clone());
        let mut details = self.details();
        let taken =
            taken.chain(details.values().cloned()).sorted_by_cached_key(|range| range.start);
        let taken: Vec<_> =
            taken.coalesce(|a, b| if b.start < a.end { Ok(a) } else { Err((a, b)) }).collect();
        sections::describe(&mut self.outline, blocks, &taken);
        let numbers = Numbers::of(&self.outline.items);
        let optional: Vec<_> = (0..self.entries.len()).map(|at| self.is_optional(at)).collect();
        let mut running = Vec::new();
        for (index, children) in children.iter().enumerate() {
            let Outline { items, sections, is_plain, .. } = &mut self.outline;
            let source = |at: usize| &blocks.items[self.entries[at].0];
            let parts: Vec<_> =
                children.iter().copied().filter(|&at| items[at].role != Role::Step).collect();
            if items[index].role == Role::Step
                || items[index].state != State::Open && parts.is_empty()
            {
                continue;
            }
            let others: Vec<_> = parts.iter().map(|&at| source(at).range.clone()).collect();
            let text = blocks.text_of(source(index), &others);
            let text = if *is_plain { text } else { without_parallel(&text).trim_start().into() };
            let is_required = |at: &usize| source(*at).checkbox.is_some() && !optional[*at];
            let is_detail = |line: &str| {
                line.starts_with(['-', '*']) && !line[1..].trim_start().starts_with(['_', '*'])
            };
            // Kiro gives a parent details of its own when its children only test it.
            let has_work = self.has_codes
                && !items[index].id.is_empty()
                && parts.iter().all(|&at| !number_of(&items[at].id).contains('.'))
                || text.lines().skip(1).any(is_detail)
                || !parts.iter().any(is_required);
            if !has_work && parts.iter().any(|&at| !items[at].id.is_empty()) {
                items[index].role = Role::Group;
            }
            if !parts.is_empty() && !*is_plain {
                sections.push(Section { text: text.clone(), parent: items[index].section });
                parts.iter().for_each(|&at| items[at].section = Some(sections.len() - 1));
            }
            let later = parts
                .iter()
                .map(|&at| format!("\n- {} {}", items[at].id, items[at].title))
                .join("");
            let item = &mut items[index];
            item.text = if later.is_empty() {
                text
            } else {
                format!("{text}\n\nThese parts of it are separate tasks:{later}")
            };
            if let Some(detail) = details.remove(&number_of(&item.id)) {
                item.text.extend(["\n\n", blocks.text[detail].trim_end()]);
            }
            if item.state == State::Open {
                let own = gaps(source(index).range.clone(), &others);
                let lines = own
                    .iter()
                    .filter(|_| self.order == Order::Ids)
                    .flat_map(|it| blocks.prose(it.clone()));
                lines.for_each(|line| numbers.read(item, index, line));
                running.extend(own);
            }
        }
        running.sort_by_cached_key(|range| range.start);
        running
    }

    fn add_order(&mut self) {
        let (mut stages, mut last) = (Stages::default(), None::<usize>);
        for index in 0..self.entries.len() {
            let (source, item) = (self.source(index), &self.outline.items[index]);
            if item.role == Role::Step {
                continue;
            }
            let company =
                self.entries[index].1.is_parallel.then_some((source.heading, item.parent));
            let stage = (self.order != Order::None).then(|| stages.next(company));
            if item.role == Role::Task && item.state == State::Open {
                let before = last.filter(|&at| {
                    self.blocks.is_numbered(source)
                        && self.source(at).list == source.list
                        && !self.entries[index].1.is_parallel
                });
                let item = &mut self.outline.items[index];
                item.stage = stage;
                item.needs.extend(before.map(|at| at..at + 1));
                last = Some(index);
            }
        }
    }

    fn explain(&mut self, has_boxes: bool) {
        let has_parallel = self.entries.iter().any(|(_, label)| label.is_parallel);
        let but = if has_parallel { ", with neighbours marked [P] side by side" } else { "" };
        self.outline.reading = match self.order {
            Order::Ids if self.has_codes => {
                format!("tasks with ids, as spec-kit writes them: in order{but}")
            }
            Order::Ids => format!("numbered tasks, as Kiro and OpenSpec write them: in order{but}"),
            Order::Lines => format!("a list of tasks in order{but}"),
            Order::None if self.outline.items.iter().all(|item| item.needs.is_empty()) => {
                String::new()
            }
            Order::None => "a to-do list, whose numbered items run in order".into(),
        };
        let top = self.blocks.items.iter().positions(|item| item.parent.is_none());
        let others =
            top.filter(|at| self.entries.binary_search_by_key(at, |it| it.0).is_err()).count();
        if others > 0 {
            let which = if has_boxes {
                "have no box"
            } else {
                "are empty, or beneath a heading such as Notes"
            };
            let note = format!("List items that {which} are not tasks ({others}).");
            self.outline.notes.push(note.clone());
            self.outline.if_finished = self.outline.is_plain.then_some(note);
        }
        if !has_boxes {
            self.outline.problem = self.as_document();
        }
    }

    /// Refuses several lists among prose, as nothing says which of them are work.
    fn as_document(&self) -> Option<Fault> {
        let (blocks, all) = (self.blocks, 0..self.entries.len());
        let firsts: Vec<_> =
            all.map(|at| self.source(at)).dedup_by(|a, b| a.heading == b.heading).collect();
        let second = firsts.get(1)?;
        // A list in two parts may well have an introduction.
        let below_title = blocks.headings.get(1).map_or(usize::MAX, |it| it.at);
        let start =
            if firsts.len() > 2 { blocks.start } else { below_title.min(firsts[0].range.start) };
        let lists: Vec<_> = blocks
            .items
            .iter()
            .filter(|it| it.parent.is_none())
            .map(|it| it.range.clone())
            .collect();
        let lines =
            gaps(start..blocks.text.len(), &lists).into_iter().flat_map(|gap| blocks.prose(gap));
        lines
            .filter(|(_, line)| !line.starts_with('#') && line.contains(char::is_alphabetic))
            .nth(4)?;
        let fault =
            Fault::new("this is prose with several lists, and nothing says which items are tasks");
        let hint = "put `[ ]` before each task, or give each a heading such as `## Task 1`; \
            for the whole file as one task, use `-p`";
        Some(fault.at(second.range.start).hint(hint))
    }

    /// The sections that say more about one task each, such as `### T004: …`, by that task's number.
    fn details(&self) -> HashMap<String, Range<usize>> {
        let (blocks, headings) = (self.blocks, &self.blocks.headings);
        let with_ids = (0..self.entries.len()).filter(|&at| self.has_id(at));
        let holders: HashSet<_> =
            with_ids.flat_map(|at| blocks.upwards(self.source(at).heading)).collect();
        let is_detail = |at: &usize| {
            self.has_codes && self.headings[*at].kind == Kind::Code && !holders.contains(at)
        };
        let detail = |at: usize| {
            let next = headings[at + 1..].iter().find(|next| next.level <= headings[at].level);
            (
                number_of(&self.headings[at].id),
                headings[at].at..next.map_or(blocks.text.len(), |it| it.at),
            )
        };
        let numbers: HashSet<_> =
            self.outline.items.iter().map(|item| number_of(&item.id)).collect();
        (0..headings.len())
            .filter(is_detail)
            .map(detail)
            .filter(|it| numbers.contains(&it.0))
            .collect()
    }
}
