//! Keeping a repair from meeting the same trouble again, which would use up its task's repairs
//! through no fault of its own.

use std::collections::BTreeSet;

use deepcode_merge::RepoPath;

use crate::rejection::Rejection;
use crate::state::{Brief, RunState, Task};
use crate::{merge_queue, speculation};

/// Whether the work of `other` could send `repair` back again, unless that starts from it.
pub(crate) fn would_meet(state: &RunState, repair: &Task, other: &Task) -> bool {
    let is_repaired = |path: &RepoPath| other.thread.repairing().iter().any(|it| it.path == *path);
    let mut paths = repair.thread.repairing().iter().map(|conflict| &conflict.path);
    if repair.id == other.id || repair.landing.undoing || other.landing.undoing {
        false
    } else if has_clashed(repair) {
        // Clashes with one sibling, such as over a renamed function, can usually be repaired at once.
        let has_recurred = [repair, other].iter().any(|it| it.spending.repairs_used > 1);
        has_clashed(other) && has_recurred || is_same_series(repair, other)
    } else {
        paths.any(|path| state.may_change(other.id, path) || is_repaired(path))
    }
}

/// Whether the current attempt is one that [`would_meet`] can hold for.
pub(crate) fn is_contested(task: &Task) -> bool {
    !task.landing.undoing && (has_clashed(task) || !task.thread.repairing().is_empty())
}

/// Whether it was sent back for work that passes the check alone, and not with the rest.
fn has_clashed(task: &Task) -> bool {
    matches!(task.thread.brief, Brief::Repair(Rejection::Check { clash: Some(_), .. }))
}

fn is_same_series(a: &Task, b: &Task) -> bool {
    !series(a).is_disjoint(&series(b))
}

/// The folders in which its work has files that follow one another, such as migrations.
fn series(task: &Task) -> BTreeSet<&[u8]> {
    let is_numbered = |name: &[u8]| {
        name.strip_prefix(b"V").unwrap_or(name).first().is_some_and(u8::is_ascii_digit)
    };
    let mut folders = BTreeSet::new();
    for path in task.thread.saved.iter().flat_map(|saved| &saved.files) {
        let (path, mut start) = (path.as_bytes(), 0);
        for name in path.split(|byte| *byte == b'/') {
            let folder = &path[..start];
            if is_numbered(name) || folder.ends_with(b"migrations/") {
                folders.insert(folder);
                break;
            }
            start += name.len() + 1;
        }
    }
    folders
}

/// Whether a repair has to wait, as it cannot yet start from all the work that it would meet.
pub(crate) fn must_wait(state: &RunState, task: &Task) -> bool {
    if !is_contested(task) {
        return false;
    }
    let meets = |other: &Task| would_meet(state, task, other) && !other.is_rival_of(task);
    let merged = || state.merged().iter().map(|entry| state.task(entry.offer.task));
    // Work that did not take its turn may be about to be sent back too.
    let took_turns = |other: &Task| {
        has_clashed(other) && (other.spending.repairs_used > 1 || is_same_series(task, other))
    };
    let can_start_from =
        |other: &Task| speculation::is_on(state) && (!has_clashed(task) || took_turns(other));
    let is_merged = |other: &Task| merged().any(|it| it.id == other.id);
    let mut repairs = state.running().chain(state.offered()).filter(|it| is_contested(it));
    repairs.any(|other| meets(other) && !is_merged(other))
        || merged().any(|other| meets(other) && !can_start_from(other))
        || merge_queue::waiting(state).into_iter().any(meets)
}

/// Whether an offer has to wait for a repair that is under way.
pub(crate) fn holds_up(state: &RunState, offer: &Task) -> bool {
    state.running().any(|repair| would_meet(state, repair, offer))
}
