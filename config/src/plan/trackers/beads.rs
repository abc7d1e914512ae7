//! Beads' `issues.jsonl`, or the list that `bd list --json` prints.

use std::collections::HashMap;

use deepcode_text::lines_from;
use itertools::Itertools;

use super::{field, has_keys, item, list, mark, positions, priority, span};
use crate::document::{Fault, Node, Syntax, quoted};
use crate::plan::outline::{Item, Mark, Outline, Role, Section, State, ancestors};

const TEXTS: [&str; 4] = ["description", "design", "acceptance_criteria", "notes"];
const GROUPS: [&str; 3] = ["epic", "milestone", "molecule"];
const NOT_WORK: &str = "message gate event decision agent role rig convoy merge-request slot";

struct Issue {
    item: Item,
    priority: i64,
    /// The kind of each link, and the id at its other end.
    links: Vec<(String, String)>,
}

/// Whether the first line is an issue.
pub(in crate::plan) fn is_lines(text: &str) -> bool {
    let first = text.trim_start().lines().next().unwrap_or_default();
    let is_issue = |node: Node| has_keys(&node, &["id", "title"]) || node.get("_type").is_some();
    first.starts_with('{') && Syntax::Json.parse(first, 0).is_ok_and(is_issue)
}

pub(in crate::plan) fn of_lines(text: &str) -> Result<Outline, Fault> {
    crate::document::within_values(text.lines().count())?;
    let mut issues = Vec::new();
    for (at, line) in lines_from(text, 0).filter(|(_, line)| !line.trim().is_empty()) {
        issues.extend(issue(&Syntax::Json.parse(line.trim_end(), at)?, text)?);
    }
    Ok(outline(issues))
}

pub(super) fn of_document(root: &Node, text: &str) -> Option<Result<Outline, Fault>> {
    let issues = root.items().iter().filter_map(|node| issue(node, text).transpose());
    let is_theirs = has_keys(root.items().first()?, &["id", "title", "issue_type"]);
    is_theirs.then(|| issues.collect::<Result<_, _>>().map(outline))
}

/// `None` for a record of another kind.
fn issue(node: &Node, text: &str) -> Result<Option<Issue>, Fault> {
    if !matches!(field(node, "_type"), "" | "issue") {
        return Ok(None);
    } else if field(node, "id").is_empty() {
        let fault = Fault::new("this is not a Beads issue: it has no `id`").at(node.at);
        return Err(fault.hint("remove it; tasks of your own go in one JSON list"));
    }
    let mut item = item(node, field(node, "id").into(), |key| TEXTS.contains(&key));
    for comment in list(node, "comments") {
        item.text.extend(["\n\nComment: ", field(comment, "text")]);
    }
    if GROUPS.contains(&field(node, "issue_type")) {
        item.role = Role::Group;
    }
    item.state = state(node);
    item.marks = marks(node, text).unwrap_or_default();
    let link = |link| {
        let either =
            |keys: [&str; 2]| keys.iter().map(|key| field(link, key)).find(|it| !it.is_empty());
        let kind = either(["type", "dependency_type"]).unwrap_or("blocks");
        Some((kind.to_owned(), either(["depends_on_id", "id"])?.to_owned()))
    };
    let links = list(node, "dependencies").iter().filter_map(link).collect();
    Ok(Some(Issue { item, priority: priority(node), links }))
}

fn state(node: &Node) -> State {
    let kind = field(node, "issue_type");
    let is_set = |key| field(node, key) == "true";
    let until = field(node, "defer_until").parse::<jiff::Timestamp>();
    match field(node, "status") {
        "closed" => State::Done,
        "tombstone" => State::Dropped("deleted".into()),
        status
            if status == "pinned"
                || ["pinned", "is_template", "ephemeral"].into_iter().any(is_set) =>
        {
            State::Dropped("pinned, a template or ephemeral".into())
        }
        _ if NOT_WORK.split(' ').contains(&kind) => State::Postponed(format!("a {kind}, not work")),
        _ if until.is_ok_and(|until| until > jiff::Timestamp::now()) => {
            State::Postponed("deferred".into())
        }
        "open" | "" => State::Open,
        // That only says that some of its children have been started.
        "in_progress" if GROUPS.contains(&kind) => State::Open,
        "in_progress" | "hooked" => State::Postponed("in progress elsewhere".into()),
        known @ ("blocked" | "deferred") => State::Postponed(known.into()),
        other => State::Postponed(format!("its status is {}", quoted(other))),
    }
}

/// Beads refuses a closed issue with no `closed_at`, and imports only what has a newer `updated_at`.
fn marks(node: &Node, text: &str) -> Option<Vec<Mark>> {
    let status = mark(node, "status", text, "\"closed\"")?;
    let end = status.span.end;
    let entry = node.entries("an issue").ok()?.iter().find(|entry| &*entry.key == "closed_at");
    let closed = match entry {
        Some(entry) => {
            text[..entry.at].trim_end().strip_suffix(',')?.len()..span(&entry.node, text).end
        }
        None => end..end,
    };
    let closed = Mark { span: closed, when_done: ",\"closed_at\":\"TIME\"" };
    Some([status, closed].into_iter().chain(mark(node, "updated_at", text, "\"TIME\"")).collect())
}

fn outline(issues: Vec<Issue>) -> Outline {
    // A merge of the file can leave an issue in it twice.
    let newest: Vec<_> = issues.into_iter().rev().unique_by(|it| it.item.id.clone()).collect();
    let sorted = newest.into_iter().rev().sorted_by_cached_key(|issue| issue.priority);
    let (items, links): (_, Vec<_>) = sorted.map(|issue| (issue.item, issue.links)).unzip();
    let reading = "Beads issues, in order of their blocking links".into();
    let mut outline = Outline { items, reading, ..Outline::default() };
    let positions = positions(&mut outline);
    let unknown = link(&mut outline.items, &links, &positions);
    if !unknown.is_empty() {
        let unknown = deepcode_text::list(unknown.into_iter().unique());
        outline.notes.push(format!("Not in the file, so nothing waits for them: {unknown}."));
    }
    inherit(&mut outline);
    outline
}

/// Returns the blockers of open issues that the file does not have.
fn link<'a>(
    items: &mut [Item],
    links: &'a [Vec<(String, String)>],
    positions: &HashMap<String, usize>,
) -> Vec<&'a str> {
    let mut unknown = Vec::new();
    for (item, links) in items.iter_mut().zip(links) {
        let is_open = item.state == State::Open;
        for (kind, id) in links {
            match (kind.as_str(), positions.get(id)) {
                ("parent-child", Some(&at)) => item.parent = item.parent.or(Some(at)),
                ("blocks" | "waits-for", Some(&at)) => item.needs.push(at..at + 1),
                ("blocks" | "waits-for", None) if is_open => unknown.push(id.as_str()),
                ("conditional-blocks", _) if is_open => {
                    item.state = State::Postponed("only for when another issue fails".into());
                }
                _ => {}
            }
        }
        // An id such as `app-7.2` names its parent, with or without a link.
        let by_id = item.id.rsplit_once('.').and_then(|(parent, _)| positions.get(parent));
        item.parent = item.parent.or(by_id.copied());
    }
    unknown
}

/// A child is given its parent's text and waits for what that waits for. A parent comes after its children.
fn inherit(outline: &mut Outline) {
    let children = outline.children();
    let Outline { items, sections, .. } = outline;
    let section = |(item, children): (&Item, &Vec<_>)| Section {
        text: if children.is_empty() { String::new() } else { item.text.clone() },
        parent: item.parent,
    };
    *sections = items.iter().zip(&children).map(section).collect();
    let inherited = |index: usize| {
        let (mut needs, mut state) = (Vec::new(), items[index].state.clone());
        let unsettled = ancestors(items, index).filter(|&at| !items[at].is_settled());
        for at in unsettled.filter(|_| items[index].state == State::Open) {
            // An epic is often blocked by its own children.
            let is_outside = |need: &usize| !ancestors(items, *need).contains(&at);
            needs.extend(items[at].needs.iter().filter(|it| is_outside(&it.start)).cloned());
            if matches!(&items[at].state, State::Postponed(why) if why == "deferred" || why == "blocked")
            {
                state = State::Postponed(format!("waiting for {}", items[at].id));
            }
        }
        (needs, state)
    };
    let inherited: Vec<_> = (0..items.len()).map(inherited).collect();
    for ((item, (needs, state)), children) in items.iter_mut().zip(inherited).zip(children) {
        (item.state, item.section) = (state, item.parent);
        item.needs.extend(needs.into_iter().chain(children.iter().map(|&at| at..at + 1)));
        if item.role == Role::Group && children.is_empty() && item.state == State::Open {
            (item.role, item.state) =
                (Role::Task, State::Postponed("an epic with no issues".into()));
        }
    }
}
