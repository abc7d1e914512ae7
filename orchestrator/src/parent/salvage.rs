//! Saving the work that a dead process left in its slots, and recovering that process's run.

use deepcode_merge::slot::{Inspector, Saved, SavedEdits, Slot};
use deepcode_merge::{Error as GitError, Repo, read_json, remove_all, write_json};
use deepcode_worker::Stop;

use super::attempt::{not_saved_whole, saved_event};
use super::{Context, ExecEnvs, wait_for};
use crate::Result;
use crate::event::{Ending, Event, RunEvent, TaskEvent};
use crate::layout::{Layout, session_ref};
use crate::plan::Globs;
use crate::state::{RunState, Task};

/// Stops the unfinished tasks of a run that has no parent.
pub(crate) fn cut_off(state: &RunState) -> Event {
    let reason =
        state.failure.clone().unwrap_or_else(|| "the process that drove the run is gone".into());
    RunEvent::Halted { reason }.into()
}

/// Saves whatever a slot that has just been leased still holds. Returns where a person's edits went.
pub(crate) fn salvage(exec_envs: &ExecEnvs, slot: &mut Slot) -> Result<Option<SavedEdits>> {
    let allowed = slot.owner().and_then(|owner| Globs::new(&owner.allow_secrets).ok());
    let inspector = exec_envs.inspector(exec_envs.in_slot(slot), allowed.unwrap_or_default());
    if slot.dir().exists() {
        std::fs::create_dir_all(slot.tmp_dir()).ok();
    }
    save_for_owner(slot, &inspector)?;
    Ok(slot.reopen(&inspector)?)
}

/// What was saved from the slot of a task whose parent is gone, and the event for that.
pub(crate) fn read_receipt(
    repo: &Repo,
    state: &RunState,
    task: &Task,
) -> Result<Option<(Saved, Event)>> {
    let receipt = Layout::new(&repo.state_dir()).receipt(&state.id, task);
    let Some(saved) = read_json::<Saved>(&receipt)? else { return Ok(None) };
    if !saved.commit.map_or(Ok(true), |commit| repo.is_whole(commit))? {
        return Ok(None);
    }
    let event = saved_event(repo, &session_ref(&state.id, task), &saved)?;
    Ok(Some((saved, task.event(event))))
}

/// If `slot` holds a task's unsaved work, saves it, and leaves a receipt for that task's run.
fn save_for_owner(slot: &mut Slot, inspector: &dyn Inspector) -> Result<()> {
    let Some(owner) = slot.owner().cloned() else { return Ok(()) };
    let saved = match slot.salvage(&owner, inspector) {
        Err(error @ GitError::Moved(_)) => return Err(error.into()),
        Ok(saved) => saved,
        Err(GitError::SlotDeleted(_)) => return Ok(slot.give_up().map(drop)?),
        // A full disk passes, and then the work can still reach its ref.
        Err(error)
            if crate::layout::free_space(&owner.receipt).is_some_and(|free| free < 64 << 20) =>
        {
            return Err(error.into());
        }
        Err(error) => {
            let files = slot.set_aside()?;
            tracing::warn!(%error, files = %files.display(), "cannot save an abandoned slot");
            return Ok(());
        }
    };
    write_json(&owner.receipt, &saved)?;
    if saved.unsaved.is_empty() {
        slot.vacate()?
    } else {
        slot.set_aside().map(drop)?
    }
    Ok(())
}

impl Context {
    /// The events that close whatever the run's last parent left open.
    pub(super) fn recover(&self) -> Result<Vec<Event>> {
        let (state, mut events) = (self.journal.read(RunState::clone), Vec::new());
        // A dead parent's supervisors hold their slots until the last process in them has ended.
        wait_for(&Stop::new(), || {
            let mut all_saved = true;
            for listed in self.pool.list() {
                if listed.owner.is_some_and(|owner| owner.run == self.run.as_str()) {
                    match self.pool.try_lease(listed.id, &listed.dir)? {
                        Some(mut slot) => {
                            let edits = salvage(&self.exec_envs, &mut slot)?;
                            events.extend(edits.map(|edits| RunEvent::EditsSaved { edits }.into()));
                            self.pool.release(slot);
                        }
                        None => all_saved = false,
                    }
                }
            }
            Ok(all_saved.then_some(()))
        })?;
        for task in state.running() {
            let Some((saved, event)) = read_receipt(&self.repo, &state, task)? else { continue };
            events.push(event);
            if !saved.unsaved.is_empty() && !saved.in_doubt {
                let reason = not_saved_whole(&saved, &self.pool.aside_dir());
                events.push(task.event(TaskEvent::Ended { ending: Ending::Failed { reason } }));
            }
        }
        events.extend(state.is_busy().then(|| cut_off(&state)));
        Ok(events)
    }

    /// Removes what only a live parent needs.
    pub(super) fn tidy(&self) {
        self.journal.lease().tidy();
        remove_all(&self.layout.run(&self.run).join("salvaged")).ok();
        self.close_switchboard();
        std::fs::remove_dir(self.layout.run(&self.run)).ok();
    }
}
