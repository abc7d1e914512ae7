//! Work that the log names and git no longer has, after `git gc --prune=now` or a power cut.

use deepcode_merge::{Oid, RefName};
use deepcode_run::{Event, Phase, RunEvent, TaskEvent};

use super::Context;
use crate::Result;

impl Context {
    /// Fails each task whose saved work is gone, and has the run branch merged afresh if any of that
    /// is. No round may be under way in another thread.
    pub(super) fn write_off_lost_work(&self) -> Result<()> {
        let (saved, line, may_rebuild) = self.journal.read(|state| {
            let at_rest = state.tasks().iter().filter(|task| task.phase != Phase::Running);
            let saved: Vec<_> = at_rest
                .filter_map(|task| Some((task.id, task.thread.work.clone()?.saved)))
                .collect();
            let line: Vec<_> = state.accepted().map(|(_, commit)| commit).collect();
            (saved, line, !state.branch_edited)
        });
        let mut lost = Vec::new();
        for (id, work) in saved {
            lost.extend((!self.repo.is_whole(work.commit)?).then_some((id, work.name)));
        }
        let is_broken = may_rebuild && !self.are_whole(&line)?;
        if lost.is_empty() && !is_broken {
            return Ok(());
        }
        self.delete_broken_refs()?;
        self.journal.decide(|state| {
            let is_accepted = |id| matches!(state.task(id).phase, Phase::Accepted(_));
            // On a branch of the user's own, the work has a commit that is whole.
            lost.retain(|&(id, _)| may_rebuild || !is_accepted(id));
            let rebuilds = is_broken || lost.iter().any(|&(id, _)| is_accepted(id));
            let requeued = rebuilds.then(|| Event::from(RunEvent::Requeued));
            let lost = lost
                .into_iter()
                .map(|(id, name)| state.task(id).event(TaskEvent::WorkLost { name }));
            requeued.into_iter().chain(lost).collect()
        })
    }

    pub(super) fn delete_broken_refs(&self) -> Result<()> {
        Ok(self.repo.delete_broken_refs(&RefName::saved(&[self.run.as_str()]))?)
    }

    pub(super) fn are_whole(&self, commits: &[Oid]) -> Result<bool> {
        commits.iter().try_fold(true, |all, &commit| Ok(all && self.repo.is_whole(commit)?))
    }
}
