//! The merges that may not be accepted, whatever the check would say.

use std::collections::{BTreeMap, BTreeSet};

use deepcode_config::plan::Globs;
use deepcode_merge::{Change, RepoPath};
use deepcode_text::list;

use super::steering;
use crate::event::TaskEvent;
use crate::rejection::{Rejection, Rule};
use crate::state::{RunState, Task};

/// What becomes of a task whose merge makes `changes`, if it may not be accepted. This is judged
/// after the merge, as a rename that landed meanwhile can carry an edit to another path.
///
/// `programs` are the files that the user's git config has git run or read.
pub fn objection(
    state: &RunState,
    task: &Task,
    changes: &[Change],
    programs: BTreeSet<RepoPath>,
) -> Option<TaskEvent> {
    let paths = protected(&state.settings.checks.protect, changes);
    if !paths.is_empty() {
        let fault = Rejection::Rule { rule: Rule::Protected, paths };
        return Some(TaskEvent::Refused { fault });
    }
    let mut by_purpose: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Change { path, .. } in changes {
        let named = "which your git config has git run or read outside the sandbox";
        let purpose = if programs.contains(path) { Some(named) } else { steering::purpose(path) };
        if let Some(purpose) = purpose.filter(|_| !task.spec.claims.contains(&path.to_string())) {
            by_purpose.entry(purpose).or_default().push(path);
        }
    }
    let parts =
        by_purpose.into_iter().map(|(purpose, paths)| format!("{}, {purpose}", list(paths)));
    let parts: Vec<_> = parts.collect();
    let reason = format!("it changes {}", parts.join(", and "));
    let is_known = task.review.held_back.is_some() || task.review.approved == task.change();
    (!is_known && !parts.is_empty()).then_some(TaskEvent::HeldBack { reason })
}

/// The paths of those `changes` that `protect` forbids.
pub fn protected(protect: &Globs, changes: &[Change]) -> Vec<RepoPath> {
    let paths = changes.iter().map(|change| &change.path);
    paths.filter(|path| protect.matches(path.as_path())).cloned().collect()
}
