//! Task Master's `tasks.json`: lists of tasks by tag, or in older files one list.

use std::collections::HashMap;

use itertools::Itertools;

use super::{field, has_keys, item, list, mark, missing, positions, priority, prose};
use crate::document::{Fault, Node, quoted};
use crate::plan::outline::{Item, Outline, Role, State};

/// The fields that are of no use to an agent.
const BOOKKEEPING: &str = "status previousStatus dependencies priority subtasks parentId parentTaskId \
    createdAt updatedAt complexity recommendedSubtasks expansionPrompt";

pub(super) fn outline(
    root: &Node,
    text: &str,
    current: Option<&str>,
) -> Option<Result<Outline, Fault>> {
    let has_tasks = |tag: &Node| {
        let is_theirs = |task| {
            has_keys(task, &["id", "title", "status"])
                || has_keys(task, &["id", "title", "dependencies"])
        };
        list(tag, "tasks").iter().any(is_theirs)
    };
    let entries = root.entries("a plan").ok()?;
    if !entries.iter().any(|entry| has_tasks(&entry.node)) {
        return has_tasks(root).then(|| read(root, None, text));
    }
    let tags: Vec<_> = entries.iter().filter(|it| it.node.get("tasks").is_some()).collect();
    let named = |name| tags.iter().find(|tag| &*tag.key == name);
    let is_open = |tag: &Node| list(tag, "tasks").iter().any(|task| state(task) == State::Open);
    let open: Vec<_> = tags.iter().filter(|tag| is_open(&tag.node)).collect();
    let tag = match (current.and_then(named).or_else(|| named("master")), &open[..]) {
        (Some(tag), _) | (None, &[tag]) => tag,
        (None, []) => tags.first()?,
        (None, _) => {
            let names = deepcode_text::list(open.iter().map(|tag| quoted(&tag.key)));
            let fault = Fault::new(format!(
                "several tags have open tasks, and none is the current one: {names}"
            ));
            return Some(Err(fault.hint("choose one with `task-master use-tag NAME`")));
        }
    };
    Some(read(&tag.node, Some(&tag.key), text).map(|mut outline| {
        let others = open.iter().filter(|other| other.key != tag.key);
        let others = deepcode_text::list(others.map(|other| quoted(&other.key)));
        if !others.is_empty() {
            outline.notes.push(format!(
                "Other tags have open tasks: {others}. `task-master use-tag NAME` chooses one."
            ));
            outline.if_finished = outline.notes.last().cloned();
        }
        outline
    }))
}

fn state(task: &Node) -> State {
    match &*field(task, "status").to_lowercase().replace(['_', ' '], "-") {
        "" | "pending" | "todo" | "in-progress" => State::Open,
        "done" | "completed" => State::Done,
        "cancelled" | "canceled" => State::Dropped("cancelled".into()),
        "review" => State::Postponed("in review".into()),
        known @ ("deferred" | "blocked") => State::Postponed(known.into()),
        other => State::Postponed(format!("its status is {}", quoted(other))),
    }
}

fn read(tag: &Node, name: Option<&str>, text: &str) -> Result<Outline, Fault> {
    let of_tag = name.map(|name| format!(" with the tag {}", quoted(name))).unwrap_or_default();
    let about = tag.get("metadata").or(tag.get("meta"));
    let is_context = |key: &str| ["projectName", "description"].contains(&key);
    let mut outline = Outline {
        reading: format!("Task Master's tasks{of_tag}, in order of their dependencies"),
        tag: name.map(String::from),
        context: about.map(|about| prose(about, is_context)).unwrap_or_default(),
        ..Outline::default()
    };
    let entry = |node: &Node, id: String| {
        let mut item = item(node, id, |key| !BOOKKEEPING.split(' ').contains(&key));
        item.state = state(node);
        item.marks.extend(mark(node, "status", text, "\"done\""));
        item
    };
    let mut tasks = Vec::new();
    for node in list(tag, "tasks").iter().sorted_by_cached_key(|task| priority(task)) {
        node.entries("a task")?;
        let (index, mut task) = (outline.items.len(), entry(node, field(node, "id").into()));
        task.text.insert_str(0, "Task ");
        let mut steps = Vec::new();
        for subtask in list(node, "subtasks") {
            let own = field(subtask, "id");
            let id = if own.contains('.') { own.into() } else { format!("{}.{own}", task.id) };
            let step = Item { role: Role::Step, parent: Some(index), ..entry(subtask, id) };
            let Item { id, title, .. } = &step;
            task.text += &match &step.state {
                State::Open => format!("\n\nSubtask {}", step.text),
                State::Done => format!("\n\nSubtask {id} is done already: {title}"),
                _ => format!("\n\nSubtask {id} is not to be done now: {title}"),
            };
            steps.push(step);
        }
        // The parent's mark alone says whether it is done, so its subtasks cannot stand in.
        if task.marks.is_empty() {
            steps.iter_mut().for_each(|step| step.marks.clear());
        }
        outline.items.extend([task].into_iter().chain(steps));
        tasks.push((index, node));
    }
    let positions = positions(&mut outline);
    for (index, node) in tasks {
        link(&mut outline.items, index, node, &positions)?;
    }
    Ok(outline)
}

fn link(
    items: &mut [Item],
    index: usize,
    task: &Node,
    positions: &HashMap<String, usize>,
) -> Result<(), Fault> {
    let number = |item: &Item| item.id.parse::<u64>().ok();
    for need in list(task, "dependencies") {
        let id = need.scalar("a task's id")?;
        match positions.get(id) {
            Some(&at) if items[at].is_settled() => {}
            Some(&at) => {
                let at = items[at].parent.unwrap_or(at);
                items[index].needs.push(at..at + 1);
            }
            None => items[index].problem = Some(missing(&items[index], id, need.at)),
        }
    }
    // Subtasks of two tasks may depend on each other both ways, so only one way is followed.
    let open = list(task, "subtasks").iter().filter(|subtask| state(subtask) == State::Open);
    for need in open.flat_map(|subtask| list(subtask, "dependencies")) {
        if let Some(&step) = need.scalar("an id").ok().and_then(|id| positions.get(id))
            && let Some(at) = items[step].parent.filter(|_| !items[step].is_settled())
            && number(&items[at]) < number(&items[index])
        {
            items[index].needs.push(at..at + 1);
        }
    }
    Ok(())
}
