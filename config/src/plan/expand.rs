//! From drafts to tasks: one copy for each `foreach` item, and a name for each.

use std::rc::Rc;

use itertools::Itertools;

use super::draft::Draft;
use super::foreach::Items;
use super::graph::{self, Group};
use super::name::{self, Names};
use super::{Globs, MAX_TASKS, Room, TaskName, TaskSpec, Work, too_many_tasks};
use crate::document::{Fault, MAX_BYTES};
use crate::globs;
use crate::template::{PLACEHOLDER, Template};

const VARIABLE: &str = "DEEPCODE_ITEM";

pub(super) fn tasks(
    drafts: Vec<Draft>,
    flag: Option<&str>,
    items: Items,
) -> Result<Vec<TaskSpec>, Fault> {
    let repeats = repeats(&drafts, flag, items)?;
    let mut names = Names::default();
    for draft in &drafts {
        if let Some(name) = draft.name.as_ref().filter(|name| !names.reserve(name)) {
            return Err(Fault::new(format!("duplicate task name `{name}`"))
                .at(draft.place("name"))
                .hint("rename one of the two; names that differ only in case count as the same"));
        }
    }
    let several = repeats.iter().flatten().count() > 1;
    let mut room = Room(MAX_BYTES);
    let (mut tasks, mut groups) = (Vec::new(), Vec::new());
    for (draft, items) in drafts.iter().zip(repeats) {
        let first = tasks.len();
        if let Some(items) = items {
            let stem = match &draft.name {
                Some(name) => name.to_string(),
                None if several => name::summary(draft.spec.work.text(), 2),
                None => String::new(),
            };
            for (item, label) in items.iter().zip(labels(&items)) {
                let copy = copy(draft, item, &mut room)
                    .map_err(|fault| fault.at(draft.place("foreach")))?;
                tasks.push(TaskSpec { name: names.derive(&name::of_copy(&stem, label)), ..copy });
            }
        } else {
            room.take(bytes(&draft.spec)).map_err(|fault| fault.at(draft.at))?;
            let name = name_of(draft, &mut names);
            tasks.push(TaskSpec { name, ..draft.spec.clone() });
        }
        for task in &mut tasks[first..] {
            if let Work::Prompt(prompt) = &mut task.work {
                room.take(draft.context.len()).map_err(|fault| fault.at(draft.at))?;
                prompt.push_str(&draft.context);
            }
        }
        groups.push(Group { draft, tasks: first..tasks.len() });
    }
    for group in &groups {
        for task in &tasks[group.tasks.clone()] {
            if let Some((name, _)) = task.entrants().find(|(name, _)| !names.reserve(name)) {
                let cause = format!("this race needs the name `{name}`, which is taken");
                let fault = Fault::new(cause).at(group.draft.place("race"));
                return Err(fault.hint("rename the other task"));
            }
        }
    }
    graph::link(&mut tasks, &groups, &mut room)?;
    Ok(tasks)
}

/// A draft that stands alone, with no `foreach`. Its `needs` are left out.
pub(super) fn single(draft: Draft) -> Result<TaskSpec, Fault> {
    validate(&draft, false)?;
    Room(MAX_BYTES).take(bytes(&draft.spec))?;
    Ok(TaskSpec { name: name_of(&draft, &mut Names::default()), ..draft.spec })
}

fn name_of(draft: &Draft, names: &mut Names) -> TaskName {
    let stem = || draft.stem.clone().unwrap_or_else(|| name::summary(draft.spec.work.text(), 4));
    draft.name.clone().unwrap_or_else(|| names.derive(&stem()))
}

/// Validates each draft, and finds the items of those that are repeated.
fn repeats(
    drafts: &[Draft],
    flag: Option<&str>,
    mut items: Items,
) -> Result<Vec<Option<Rc<[String]>>>, Fault> {
    let (mut repeats, mut count, mut flag_used) = (Vec::new(), 0, false);
    for draft in drafts {
        let by_flag = flag
            .filter(|_| !draft.is_literal)
            .filter(|_| draft.at.is_none() || texts(&draft.spec).any(|(_, text)| uses_item(text)));
        validate(draft, draft.foreach.is_some() || by_flag.is_some())?;
        let found = match (&draft.foreach, by_flag) {
            (Some(glob), _) => {
                let blame = |fault: Fault| fault.under("foreach").at(draft.place("foreach"));
                Some(items.matching(glob).map_err(blame)?)
            }
            (None, Some(glob)) => {
                flag_used = true;
                Some(items.matching(glob).map_err(|fault| fault.under("--foreach"))?)
            }
            (None, None) => None,
        };
        count += found.as_ref().map_or(1, |items| items.len());
        if count > MAX_TASKS {
            let fault = too_many_tasks().at(draft.place("foreach"));
            let hint = "narrow the `foreach` glob";
            return Err(if found.is_some() { fault.hint(hint) } else { fault });
        }
        if found.is_some() && draft.spec.tick.is_some() {
            let fault =
                Fault::new("cannot tick the plan: `--foreach` makes many tasks of this box");
            return Err(fault.at(draft.at).hint("leave out `--tick`"));
        }
        repeats.push(found);
    }
    if flag.is_some() && !flag_used {
        return Err(Fault::new("`--foreach` has no task to repeat")
            .hint(format!("write `{PLACEHOLDER}` in a prompt, or \"${VARIABLE}\" in a command")));
    }
    Ok(repeats)
}

/// Each text of a task that may speak of the item, with its key.
fn texts(task: &TaskSpec) -> impl Iterator<Item = (&'static str, &str)> {
    let work = match &task.work {
        Work::Prompt(text) => ("prompt", &**text),
        Work::Command(text) => ("command", &**text),
    };
    std::iter::once(work)
        .chain(task.check.as_deref().map(|text| ("check", text)))
        .chain(task.message.as_deref().map(|text| ("message", text)))
        .chain(task.dir.as_deref().map(|text| ("dir", text)))
        .chain(task.paths.patterns().iter().map(|text| ("paths", &**text)))
}

fn bytes(task: &TaskSpec) -> usize {
    texts(task).map(|(_, text)| text.len()).sum::<usize>()
        + task.persona.as_ref().map_or(0, String::len)
        + task.tools.iter().flatten().map(String::len).sum::<usize>()
        + task.output_schema.as_ref().map_or(0, |schema| schema.to_string().len())
}

fn uses_item(text: &str) -> bool {
    text.contains(VARIABLE) || Template::new(text).holes() > 0
}

fn validate(draft: &Draft, repeated: bool) -> Result<(), Fault> {
    let starts_in_item = draft.spec.dir.as_deref().is_some_and(uses_item);
    for (key, text) in texts(&draft.spec) {
        // With spaces and without `foreach`, it is some template language that the task is about.
        let placeholder =
            if repeated { Template::new(text).holes() > 0 } else { text.contains(PLACEHOLDER) };
        let fault = if text.trim().is_empty() {
            Fault::new(format!("the {key} is empty"))
                .hint("say what the task is to do, or remove it")
        } else if text.contains('\0') {
            Fault::new(format!("the {key} holds a NUL character")).hint("remove it")
        } else if placeholder && matches!(key, "command" | "check") {
            Fault::new(format!("`{PLACEHOLDER}` is not filled in a {key}, where a file's name could run as shell code"))
                .hint(format!("write \"${VARIABLE}\" instead"))
        } else if placeholder && !repeated && !draft.is_literal {
            Fault::new(format!("`{PLACEHOLDER}` has no value without `foreach`"))
                .hint("give `--foreach GLOB`, or `foreach` on the task; for the text itself, write `{{ item }}`")
        } else if repeated && key == "prompt" && !uses_item(text) && !starts_in_item {
            Fault::new("the prompt does not mention the item, so `foreach` would give every agent the same work")
                .hint(format!("write `{PLACEHOLDER}` where the file's path belongs"))
        } else {
            continue;
        };
        return Err(fault.at(draft.place(key)));
    }
    Ok(())
}

fn copy(draft: &Draft, path: &str, room: &mut Room) -> Result<TaskSpec, Fault> {
    // Otherwise `cat "$DEEPCODE_ITEM"` would take it for a flag.
    let item = if path.starts_with('-') { format!("./{path}") } else { path.to_owned() };
    let holes: usize = texts(&draft.spec).map(|(_, text)| Template::new(text).holes()).sum();
    room.take(bytes(&draft.spec) + holes * item.len())?;
    let mut task = draft.spec.clone();
    if let Work::Prompt(prompt) = &mut task.work {
        *prompt = Template::new(prompt).fill(&item);
    }
    task.dir = task.dir.map(|dir| Template::new(&dir).fill(path.trim_end_matches('/')));
    task.message = task.message.map(|message| Template::new(&message).fill(&item));
    if task.paths.patterns().iter().any(|pattern| uses_item(pattern)) {
        let literal = globs::escape(path);
        let patterns = task.paths.patterns().iter().map(|pattern| {
            let (except, body) = pattern.split_at(usize::from(pattern.starts_with('!')));
            let template = Template::new(body);
            // An item at the root must not cover its namesakes in other folders.
            let anchor = if template.starts_with_hole() && !path.contains('/') { "/" } else { "" };
            format!("{except}{anchor}{}", template.fill(&literal))
        });
        task.paths = Globs::new(patterns)
            .map_err(|error| Fault::new(error).under("paths").at(draft.place("paths")))?;
    }
    Ok(TaskSpec { item: Some(item), ..task })
}

/// For each path, its last part if no other path ends in that, else all of it beneath their common folder.
fn labels(paths: &[String]) -> impl Iterator<Item = &str> {
    fn last(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    let uses = paths.iter().map(|path| last(path)).counts();
    let mut common = paths.first().map_or("", |path| &path[..path.len() - last(path).len()]);
    for path in paths {
        while !path.starts_with(common) {
            common = &common[..common.trim_end_matches('/').rfind('/').map_or(0, |at| at + 1)];
        }
    }
    paths
        .iter()
        .map(move |path| if uses[last(path)] == 1 { last(path) } else { &path[common.len()..] })
}
