//! Saving the work that a dead process left in its slots.

use deepcode_config::plan::Globs;
use deepcode_merge::slot::{Inspector, SavedEdits, Slot};
use deepcode_merge::{Error as GitError, write_json};

use super::envs::ExecEnvs;
use crate::Result;

/// Saves whatever a slot that has just been leased still holds. Returns where a person's edits went.
pub(crate) fn salvage(envs: &ExecEnvs, slot: &mut Slot) -> Result<Option<SavedEdits>> {
    let allowed = slot.owner().and_then(|owner| Globs::new(&owner.allow_secrets).ok());
    let inspector = envs.inspector(envs.in_slot(slot), allowed.unwrap_or_default());
    if slot.dir().exists() {
        std::fs::create_dir_all(slot.tmp_dir()).ok();
    }
    save_for_owner(slot, &inspector)?;
    Ok(slot.reopen(&inspector)?)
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
