//! Turning what was saved from a slot into an event.

use std::path::Path;

use deepcode_merge::slot::Saved;
use deepcode_merge::{RefName, Repo, read_json};
use deepcode_run::{Event, RunState, SavedWork, Task, TaskEvent, Thread};
use deepcode_text::list;

use crate::Result;
use crate::layout::{Layout, SessionId};

/// What was saved from the slot of a task whose coordinator is gone, and the event for that.
pub(crate) fn read_receipt(
    repo: &Repo,
    state: &RunState,
    task: &Task,
) -> Result<Option<(Saved, Event)>> {
    let id = SessionId::of(&state.id, task);
    let receipt = Layout::new(&repo.state_dir()).receipt(&id);
    let Some(saved) = read_json::<Saved>(&receipt)? else { return Ok(None) };
    if !saved.commit.map_or(Ok(true), |commit| repo.is_whole(commit))? {
        return Ok(None);
    }
    let event = saved_event(repo, &id.saved_ref(), &saved)?;
    Ok(Some((saved, task.event(event))))
}

/// The events for a slot session whose worker, if it had one, is out of reach. Its last checkpoint
/// is its work.
pub(crate) fn worker_lost(repo: &Repo, id: &SessionId, thread: &Thread) -> Result<Vec<TaskEvent>> {
    let mut events = Vec::from_iter(thread.session.worker.as_ref().map(|_| TaskEvent::WorkerLost));
    if !events.is_empty()
        && thread.session.unsaved
        && let Ok(commit) = repo.resolve(id.saved_ref().as_str())
        && repo.is_whole(commit)?
    {
        let saved = Saved::of(commit, repo.tree_of(commit)?);
        events.push(saved_event(repo, &id.saved_ref(), &saved)?);
    }
    Ok(events)
}

/// [`worker_lost`], for each task that is running when its coordinator is gone.
pub(crate) fn workers_lost(repo: &Repo, state: &RunState) -> Result<Vec<Event>> {
    let mut all = Vec::new();
    for task in state.running() {
        let events = worker_lost(repo, &SessionId::of(&state.id, task), &task.thread)?;
        all.extend(events.into_iter().map(|event| task.event(event)));
    }
    Ok(all)
}

/// The event for what a slot was found to hold. `name` is the ref that its commit is under.
pub(crate) fn saved_event(repo: &Repo, name: &RefName, saved: &Saved) -> Result<TaskEvent> {
    /// Enough for a report. A change of every file must not make every reading of the log slow.
    const LISTED: usize = 200;
    let work = saved.commit.map(|commit| {
        let changes = repo.changes(repo.parent_of(commit)?, commit)?;
        let (file_count, lines) = (changes.len(), repo.count_lines(&changes).ok());
        let files = changes.into_iter().take(LISTED).map(|change| change.path).collect();
        let name = if saved.in_doubt { name.in_doubt() } else { name.clone() };
        Result::<_>::Ok(SavedWork { name, commit, file_count, files, lines })
    });
    let Saved { message, withheld, side, conflicts, .. } = saved.clone();
    let work = work.transpose()?;
    Ok(match saved.in_doubt {
        true => TaskEvent::SavedInDoubt { work, withheld, side },
        false => TaskEvent::Saved { work, message, withheld, side, conflicts },
    })
}

pub(crate) fn not_saved_whole(saved: &Saved, kept_in: &Path) -> String {
    let paths =
        list(saved.unsaved.iter().map(|unsaved| format!("{} ({})", unsaved.path, unsaved.cause)));
    format!(
        "git could not take {paths}; the rest is saved, and every file is kept in {}",
        kept_in.display()
    )
}
