//! The JSON files of other tools: Task Master, Ralph and Beads.

pub(super) mod beads;
mod ralph;
mod task_master;

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use super::origin::Origin;
use super::outline::{Item, Mark, Outline};
use crate::document::{Fault, Node, Value, quoted};

/// `None` if `root`, which was parsed from `text`, is in none of their shapes.
pub(super) fn outline(root: &Node, text: &str, origin: &Origin) -> Option<Result<Outline, Fault>> {
    (ralph::outline(root, text))
        .or_else(|| beads::of_document(root, text))
        .or_else(|| task_master::outline(root, text, origin.tag.as_deref()))
}

/// Whether `node` is a table with all of `keys`, and not a task of ours.
fn has_keys(node: &Node, keys: &[&str]) -> bool {
    keys.iter().all(|key| node.get(key).is_some())
        && ["prompt", "command"].iter().all(|key| node.get(key).is_none())
}

fn field<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(|value| value.scalar("text").ok()).unwrap_or_default()
}

fn list<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    node.get(key).map_or(&[], Node::items)
}

/// Lower is sooner.
fn priority(node: &Node) -> i64 {
    let written = field(node, "priority").to_lowercase();
    let number = written.trim_start_matches('p').parse::<f64>().ok();
    let rank = ["critical", "high", "medium", "low"].iter().position(|word| *word == written);
    let number = number.or(rank.map(|rank| rank as f64)).unwrap_or(2.0);
    (number * 1000.0) as i64
}

/// Where a string, a number or a boolean is written.
fn span(node: &Node, text: &str) -> Range<usize> {
    node.at..node.at + crate::document::json_token_length(&text[node.at..])
}

/// The mark for the value of `key`, if it has one.
fn mark(node: &Node, key: &str, text: &str, when_done: &'static str) -> Option<Mark> {
    let value = node.get(key).filter(|value| value.scalar("text").is_ok())?;
    Some(Mark { span: span(value, text), when_done })
}

/// An item whose text is its id, its title and each field that is `wanted`.
fn item(node: &Node, id: String, wanted: impl Fn(&str) -> bool) -> Item {
    let keys = ["title", "name", "description"];
    let key = keys.into_iter().find(|key| !field(node, key).is_empty()).unwrap_or_default();
    let title = field(node, key).to_owned();
    let heading = [&id, &title].into_iter().filter(|it| !it.is_empty()).join(": ");
    let text = format!(
        "{heading}\n\n{}",
        prose(node, |other| other != key && other != "id" && wanted(other))
    );
    let problem = title.is_empty().then(|| {
        Fault::new("this task has no `title`").at(node.at).hint("give it one, or remove it")
    });
    Item { id, title, text: text.trim_end().into(), at: node.at, problem, ..Item::default() }
}

/// The `wanted` fields of a table, as an agent is given them.
fn prose(node: &Node, wanted: impl Fn(&str) -> bool) -> String {
    let entries = node.entries("a table").unwrap_or_default().iter();
    let parts = entries.filter(|entry| wanted(&entry.key)).filter_map(|entry| {
        let value = match &entry.node.value {
            Value::List(items) => items.iter().map(|it| format!("- {}", inline(it))).join("\n"),
            _ => inline(&entry.node),
        };
        let gap = if value.contains('\n') || value.starts_with("- ") { '\n' } else { ' ' };
        (!value.is_empty()).then(|| match &*entry.key {
            "description" => value,
            key => format!("{}:{gap}{value}", in_words(key)),
        })
    });
    parts.collect::<Vec<_>>().join("\n\n")
}

fn inline(node: &Node) -> String {
    match node.scalar("text") {
        Ok(text) => text.replace('\0', ""),
        Err(_) if matches!(node.value, Value::Null) => String::new(),
        Err(_) => node.to_json().to_string(),
    }
}

/// `testStrategy` and `test_strategy` become "Test strategy".
fn in_words(key: &str) -> String {
    let mut words = String::new();
    for character in key.chars() {
        match character {
            _ if words.is_empty() => words.extend(character.to_uppercase()),
            '_' => words.push(' '),
            _ if character.is_uppercase() => words.extend([' ', character.to_ascii_lowercase()]),
            _ => words.push(character),
        }
    }
    words
}

/// The position of each id. One that is used twice would make dependencies and ticks ambiguous.
fn positions(outline: &mut Outline) -> HashMap<String, usize> {
    let mut positions = HashMap::new();
    for (index, item) in outline.items.iter().enumerate().filter(|(_, it)| !it.id.is_empty()) {
        let earlier = positions.insert(item.id.clone(), index);
        if earlier.is_some_and(|it| !item.is_settled() || !outline.items[it].is_settled())
            && item.parent.is_none()
        {
            let fault = Fault::new(format!("two tasks have the id {}", quoted(&item.id)));
            outline.problem.get_or_insert(fault.at(item.at).hint("give one of them another"));
        }
    }
    positions
}

/// For a dependency on something that the plan does not have.
pub(super) fn missing(item: &Item, need: &str, at: usize) -> Fault {
    let cause = format!("{} depends on {}, which is not in the plan", item.label(), quoted(need));
    Fault::new(cause).at(at).hint("correct the dependency, or remove it")
}
