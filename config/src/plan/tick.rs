//! Marking tasks as done in a plan's file, and merging versions of it that differ in those marks.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Work;
use super::draft::Draft;
use super::format::Format;
use super::origin::Origin;
use super::outline::{Item, Mark, Outline, Role, State, ancestors};
use crate::document::{Editable, Fault, Source};

/// Where a task is marked as done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    origin: Origin,
    key: Key,
}

/// Finds an item again after the file has been edited.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Key {
    id: String,
    title: String,
    /// How many items before it have that id and title.
    twins: usize,
}

pub(super) fn keys(items: &[Item]) -> Vec<Key> {
    let mut counts = HashMap::new();
    let key = |item: &Item| {
        // Steps have the same words in task after task.
        let id = match item.parent.filter(|_| item.role == Role::Step && item.id.is_empty()) {
            Some(parent) => items[parent].id.clone(),
            None => item.id.clone(),
        };
        let title = deepcode_text::head(&item.title, 200).to_owned();
        let count = counts.entry((id.clone(), title.clone())).or_insert(0);
        *count += 1;
        Key { id, title, twins: *count - 1 }
    };
    items.iter().map(key).collect()
}

/// Gives each draft of a plan its [`Tick`], and returns a note that says so.
pub(super) fn assign(drafts: &mut [Draft], origin: &Origin) -> Result<String, Fault> {
    let refuse = |cause: &str, hint: &str| {
        Fault::new(format!("cannot tick the plan: {cause}"))
            .hint(format!("{hint}, or leave out `--tick`"))
    };
    let Some(file) = &origin.file else {
        return Err(refuse(
            "it is not a file in this checkout",
            "save it in the repository and commit it",
        ));
    };
    if drafts.iter().all(|draft| draft.key.is_none()) {
        let hint =
            "use Markdown with a `- [ ]` for each task, or a file of Task Master, Ralph or Beads";
        return Err(refuse("it has no boxes or statuses that say what is done", hint));
    }
    for draft in drafts.iter_mut().filter(|draft| matches!(draft.spec.work, Work::Prompt(_))) {
        let Some(key) = draft.key.take() else {
            return Err(refuse("this task has no box or status", "give it one").at(draft.at));
        };
        draft.spec.tick = Some(Tick { origin: origin.clone(), key });
    }
    Ok(format!(
        "Each task's commit marks it as done in {file}. One that changes nothing stays open."
    ))
}

type Edit = (Range<usize>, String);

/// One version of the file.
struct Version {
    file: Editable,
    outline: Outline,
    keys: Vec<Key>,
    positions: HashMap<Key, usize>,
}

impl Version {
    /// The item that `key` was made for, even if it has been renumbered, or reworded a little.
    fn find(&self, key: &Key) -> Option<usize> {
        let only = |is_it: &dyn Fn(&Item) -> bool| {
            let items = self.outline.items.iter();
            items.positions(|item| item.role != Role::Step && is_it(item)).exactly_one().ok()
        };
        let has_id = !key.id.is_empty();
        (self.positions.get(key).copied())
            .or_else(|| {
                only(&|item| item.id == key.id && has_id && are_alike(&item.title, &key.title))
            })
            .or_else(|| only(&|item| item.title == key.title && has_id))
            .or_else(|| {
                only(&|item| !has_id && key.twins == 0 && has_remark(&item.title, &key.title))
            })
    }

    /// The text of each mark of the item with exactly that key.
    fn marks(&self, key: &Key) -> Option<Vec<&str>> {
        let marks = &self.outline.items[*self.positions.get(key)?].marks;
        Some(marks.iter().map(|mark| &self.file.text[mark.span.clone()]).collect())
    }

    /// The file, in which each item has the marks that `choose` gives for it, if any.
    fn with_marks<'a>(&self, choose: impl Fn(usize, &Key) -> Option<Vec<&'a str>>) -> Vec<u8> {
        let mut edits: Vec<Edit> = Vec::new();
        for (at, (item, key)) in self.outline.items.iter().zip(&self.keys).enumerate() {
            let chosen = choose(at, key).filter(|chosen| chosen.len() == item.marks.len());
            let pairs = item.marks.iter().zip(chosen.unwrap_or_default());
            edits.extend(pairs.map(|(mark, text)| (mark.span.clone(), text.into())));
        }
        self.file.edited(edits)
    }

    /// `index` and its steps.
    fn with_steps(&self, index: usize) -> HashSet<usize> {
        let items = &self.outline.items;
        let steps = items.iter().positions(|it| it.role == Role::Step && it.parent == Some(index));
        steps.chain([index]).collect()
    }
}

/// Whether `now` starts with `was`, or they share at least half of the words of the shorter.
fn are_alike(now: &str, was: &str) -> bool {
    let words = |text: &str| -> HashSet<_> {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect()
    };
    let (a, b) = (words(now), words(was));
    now.starts_with(was) || a.intersection(&b).count() * 2 >= a.len().min(b.len())
}

/// Whether `now` is `was` with something such as "(soon)" after it.
fn has_remark(now: &str, was: &str) -> bool {
    now.strip_prefix(was).is_some_and(|rest| !rest.trim_start().starts_with(char::is_alphanumeric))
}

impl Tick {
    /// The plan's path from the repository's root.
    pub fn file(&self) -> &str {
        self.origin.file.as_deref().unwrap_or_default()
    }

    /// Whether the file at `path` has the text of `committed`. Git may have changed its line ends.
    pub fn has_same_text(path: &Path, committed: &[u8]) -> bool {
        let texts = Source::open(path).ok().zip(Source::read(String::new(), committed).ok());
        texts.is_some_and(|(own, committed)| own.text == committed.text)
    }

    fn open(&self, bytes: &[u8]) -> Option<Version> {
        let file = Editable::new(bytes)?;
        let format =
            Format::of_path(self.file().as_ref()).unwrap_or_else(|| Format::of_text(&file.text));
        let outline = format.outline(&file.text, &self.origin)?;
        let keys = keys(&outline.items);
        let positions = keys.iter().cloned().zip(0..).collect();
        Some(Version { file, outline, keys, positions })
    }

    /// `plan` with this task done, and each group that it completes. `None` if the task is not in it.
    /// `time` is in milliseconds since 1970, for a format that records it.
    pub fn done(&self, plan: &[u8], time: i64) -> Option<Vec<u8>> {
        let plan = self.open(plan)?;
        let (index, items) = (plan.find(&self.key)?, &plan.outline.items);
        let mut done = plan.with_steps(index);
        done.retain(|&at| {
            items[at].state == State::Open || (at == index && items[at].state != State::Done)
        });
        let children = plan.outline.children();
        for parent in ancestors(items, index) {
            let is_done = |at: &usize| {
                done.contains(at) || items[*at].is_settled() || items[*at].role == Role::Step
            };
            if items[parent].role != Role::Group
                || items[parent].state != State::Open
                || !children[parent].iter().all(is_done)
            {
                break;
            }
            done.insert(parent);
        }
        let time = jiff::Timestamp::from_second(time / 1000 + 1).ok()?.to_string();
        let marks = done.iter().flat_map(|&at| &items[at].marks);
        let edits =
            marks.map(|mark| (mark.span.clone(), mark.when_done.replace(Mark::TIME, &time)));
        Some(plan.file.edited(edits.collect()))
    }

    /// `plan` with this task, and the groups that it is in, marked as they were `before` it was done.
    pub fn undone(&self, plan: &[u8], before: &[u8]) -> Option<Vec<u8>> {
        let (plan, before) = (self.open(plan)?, self.open(before)?);
        let (index, items) = (plan.find(&self.key)?, &plan.outline.items);
        let mut undone = plan.with_steps(index);
        undone.extend(ancestors(items, index).filter(|&at| items[at].role == Role::Group));
        let earlier = &before.keys[before.find(&self.key)?];
        Some(plan.with_marks(|at, key| {
            undone.contains(&at).then(|| before.marks(if at == index { earlier } else { key }))?
        }))
    }

    /// `plan` with every mark as `other` has it.
    pub fn with_marks_of(&self, plan: &[u8], other: &[u8]) -> Option<Vec<u8>> {
        let other = self.open(other)?;
        Some(self.open(plan)?.with_marks(|_, key| other.marks(key)))
    }

    /// Merges the marks item by item, and the rest line by line. `None` if the rest conflicts.
    pub fn merge(&self, base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
        let [old, ours, theirs] = [self.open(base)?, self.open(ours)?, self.open(theirs)?];
        let [our_text, their_text] =
            [&ours, &theirs].map(|side| side.with_marks(|_, key| old.marks(key)));
        let merged = match (our_text == base, their_text == base) {
            (true, _) => their_text,
            (_, true) => our_text,
            _ => diffy::merge_bytes(base, &our_text, &their_text).ok()?,
        };
        let merged = self.open(&merged)?;
        // An item whose line one side has reworded still takes the other side's mark.
        let lost = old.keys.iter().filter(|key| !merged.positions.contains_key(key)).take(100);
        let reworded: HashMap<_, _> =
            lost.filter_map(|key| Some((merged.find(key)?, key))).collect();
        Some(merged.with_marks(|at, key| {
            let key =
                reworded.get(&at).filter(|_| !old.positions.contains_key(key)).map_or(key, |it| it);
            let was = old.marks(key)?;
            [&theirs, &ours]
                .into_iter()
                .filter_map(|side| side.marks(key))
                .find(|marks| *marks != was)
        }))
    }
}
