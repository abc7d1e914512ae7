//! Ralph's `prd.json`: stories that are done one at a time, in order of priority.

use itertools::Itertools;

use super::{field, has_keys, item, mark, missing, positions, priority, prose};
use crate::document::{Fault, Node, Value, quoted};
use crate::plan::outline::{Outline, State};

const DEPENDENCIES: [&str; 4] = ["dependsOn", "depends_on", "dependencies", "blockedBy"];

pub(super) fn outline(root: &Node, text: &str) -> Option<Result<Outline, Fault>> {
    let are_stories = |node: &Node| matches!(&node.value, Value::List(all) if all.iter().any(|it| has_keys(it, &["passes"])));
    if are_stories(root) {
        return Some(read(root, "", root.items(), text));
    }
    let entries = root.entries("a plan").ok()?.iter();
    let mut lists = entries.filter(|it| &*it.key == "userStories" || are_stories(&it.node));
    let stories = lists.next()?;
    if let Some(second) = lists.next() {
        let (first, other) = (quoted(&stories.key), quoted(&second.key));
        let fault = Fault::new(format!("both {first} and {other} hold stories")).at(second.at);
        return Some(Err(fault.hint("move those that are to run into one list")));
    }
    Some(read(root, &stories.key, stories.node.items(), text))
}

fn read(root: &Node, key: &str, stories: &[Node], text: &str) -> Result<Outline, Fault> {
    let rank = |story: &&Node| story.get("priority").map_or(i64::MAX, |_| priority(story));
    let stories: Vec<_> = stories.iter().sorted_by_cached_key(rank).collect();
    fn dependencies(story: &Node) -> Option<&Node> {
        DEPENDENCIES.iter().find_map(|key| story.get(key))
    }
    let has_graph = stories.iter().all(|story| dependencies(story).is_some())
        && stories.iter().filter_map(|story| dependencies(story)).any(|it| !it.items().is_empty());
    let order = if has_graph { "their dependencies" } else { "priority, one at a time" };
    let mut outline = Outline {
        reading: format!("Ralph's stories, in order of {order}"),
        context: prose(root, |other| other != key && other != "branchName"),
        ..Outline::default()
    };
    for (index, story) in stories.iter().enumerate() {
        story.entries("a story")?;
        let is_text = |key: &str| {
            !["priority", "passes", "status"].contains(&key) && !DEPENDENCIES.contains(&key)
        };
        let mut item = item(story, field(story, "id").into(), is_text);
        item.state = match field(story, "passes") {
            "true" => State::Done,
            "false" | "" if field(story, "blocked") == "true" => State::Postponed("blocked".into()),
            "false" | "" => State::Open,
            other => State::Postponed(format!("its `passes` is {}", quoted(other))),
        };
        item.marks.extend(mark(story, "passes", text, "true"));
        item.stage = (!has_graph).then_some(index);
        outline.items.push(item);
    }
    let positions = positions(&mut outline);
    for (item, story) in outline.items.iter_mut().zip(stories) {
        for need in dependencies(story).map_or(&[][..], Node::items) {
            let id = need.scalar("a story's id")?;
            match positions.get(id) {
                Some(&at) => item.needs.push(at..at + 1),
                None => item.problem = Some(missing(item, id, need.at)),
            }
        }
    }
    if let branch = field(root, "branchName")
        && !branch.is_empty()
    {
        let flag = format!("--into {}", deepcode_text::shell_word(branch));
        outline
            .notes
            .push(format!("Its `branchName` is not used; for that branch, give `{flag}`."));
    }
    Ok(outline)
}
