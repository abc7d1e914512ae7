//! Which tasks did not land for one cause, and so share an entry.

use std::collections::HashMap;

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::{Status, TaskReport};
use itertools::Itertools;

/// Held and resumable tasks have their cause below the table, so a few of them keep their own rows.
const MOST_APART: usize = 5;

/// `tasks` in groups, each in the place of its first. `details` is what is said of a task.
pub(crate) fn groups<'a>(
    tasks: impl IntoIterator<Item = &'a TaskReport>,
    details: impl Fn(&TaskReport) -> Vec<String>,
) -> Vec<Vec<&'a TaskReport>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for task in tasks {
        let place = match cause(task, &details) {
            Some(cause) => *places.entry(cause).or_insert(groups.len()),
            None => groups.len(),
        };
        match groups.get_mut(place) {
            Some(group) => group.push(task),
            None => groups.push(vec![task]),
        }
    }
    let apart = |group: Vec<&'a TaskReport>| {
        let waits = group.iter().any(|task| task.resumable || task.state == Status::Held);
        match waits && group.len() <= MOST_APART {
            true => group.into_iter().map(|task| vec![task]).collect(),
            false => vec![group],
        }
    };
    groups.into_iter().flat_map(apart).collect()
}

/// Equal for tasks with one cause. `None` for a task that always has its own entry.
fn cause(task: &TaskReport, details: impl Fn(&TaskReport) -> Vec<String>) -> Option<String> {
    let reason = match task.state {
        // Whatever each needs, it follows when that is retried.
        Status::Skipped => return Some(task.state.to_string()),
        // Each of these is to be read.
        Status::Held if task.needs_approval => return None,
        Status::Held | Status::Conflict | Status::Rejected | Status::Failed | Status::Stopped => {
            task.reason.as_deref().unwrap_or_default()
        }
        _ => return None,
    };
    let said = steady(&task.name, &format!("{reason}\n{}", details(task).join("\n")));
    Some(format!("{} {} {} {said}", task.state, task.resumable, task.takes_mail))
}

/// `text`, less what differs between tasks that fail alike: their names, times, ids and slots.
pub fn steady(task: &TaskName, text: &str) -> String {
    let word = |word: &str| {
        let bare = word.trim_matches(|c: char| !c.is_alphanumeric());
        let unit = bare.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_time = unit.len() < bare.len()
            && (matches!(unit, "s" | "ms") || bare.contains('.') || unit.starts_with([':', '-']));
        let is_id = bare.len() >= 7 && bare.chars().all(|c| c.is_ascii_hexdigit());
        // A task that `foreach` made is named for its file.
        let is_item = task.as_str().contains('.') && bare.contains(task.as_str());
        if is_item || bare.rsplit('/').next() == Some(task.as_str()) {
            "TASK".into()
        } else if is_time || is_id {
            "#".into()
        } else if word.trim_start_matches(['(', '\'', '"', '`']).starts_with('/') {
            // A file's own name says which failure it is, unless it is that of a log.
            let end = word.rfind('/').filter(|_| !bare.ends_with(".log")).unwrap_or(word.len());
            word[..end].replace(|c: char| c.is_ascii_digit(), "") + &word[end..]
        } else {
            word.to_owned()
        }
    };
    text.split_whitespace().map(word).join(" ")
}

#[cfg(test)]
mod tests {
    #![allow(clippy::unwrap_used)]
    use super::*;

    #[test]
    fn names_times_and_slots_make_no_difference_and_the_rest_does() {
        let are_alike = |(first, second)| {
            steady(&"a.js".parse().unwrap(), first) == steady(&"b.js".parse().unwrap(), second)
        };
        for pair in [
            ("cannot read src/a.js.bak: gone", "cannot read lib/b.js.bak: gone"),
            ("1 failing (12ms) at 10:01:02", "1 failing (3.5s) at 10:01:07"),
            ("at (/slots/1/lib/x.js:4:2)", "at (/slots/2/lib/x.js:4:2)"),
            ("see /logs/01T10_082Z.log", "see /logs/01T10_103Z.log"),
        ] {
            assert!(are_alike(pair), "{pair:?}");
        }
        for pair in [
            ("exit code 1", "exit code 2"),
            ("FAILED test_1", "FAILED test_2"),
            ("at /slots/1/x1.js", "at /slots/1/x2.js"),
        ] {
            assert!(!are_alike(pair), "{pair:?}");
        }
    }
}
