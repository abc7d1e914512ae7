//! Work that a worker sends after its task has gone on without it. It is saved, and never lands.

use crossbeam_channel::Receiver;
use deepcode_merge::{Oid, RefName};
use deepcode_run::{Task, TaskEvent};

use super::Context;
use crate::Result;
use crate::layout::SessionId;

impl Context {
    /// Takes it in until `ended` is closed.
    pub(super) fn take_late_work(&self, ended: &Receiver<()>) {
        self.remote.answer_calls(&|name, commit| self.keep_late(name, commit), ended);
    }

    /// Says whether the repository now has that work.
    fn keep_late(&self, name: &RefName, commit: Oid) -> Result<bool> {
        let is_owner = |task: &&Task| {
            let rest = name.after(&SessionId::of(&self.run, task).refs());
            rest.is_some_and(|rest| rest.starts_with('/'))
        };
        let owner = self.journal.read(|state| state.tasks().iter().find(is_owner).map(|it| it.id));
        let (repo, late) = (&self.repo, name.late());
        let Some(owner) = owner.filter(|_| repo.is_whole(commit).unwrap_or(false)) else {
            return Ok(false);
        };
        let known = repo.resolve(name.as_str()).and_then(|known| repo.tree_of(known));
        if known.ok() != Some(repo.tree_of(commit)?) {
            repo.save_ref(&late, commit)?;
            self.journal.decide(|state| {
                let task = state.task(owner);
                let is_new = !task.thread.side.contains(&late);
                Vec::from_iter(is_new.then(|| task.event(TaskEvent::KeptApart { name: late })))
            })?;
        }
        Ok(true)
    }
}
