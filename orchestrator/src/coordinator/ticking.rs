//! Marking a task as done in its plan's file, in the tree that is then checked and landed.

use deepcode_config::plan::Tick;
use deepcode_merge::{Entry, Oid, RepoPath};
use deepcode_run::Task;
use deepcode_worker::Activity;

use super::Context;
use super::journal::Recorder;
use crate::Result;
use crate::locate::own_changes;

impl Context {
    /// Keeps ticks on neighbouring lines from conflicting, in every later merge of this process.
    pub(super) fn merge_ticks(&self) {
        let tick = self.journal.read(|state| {
            let mut tasks = state.tasks().iter().take_while(|_| state.settings.branches.tick);
            tasks.find_map(|task| task.spec.tick.clone())
        });
        if let Some(tick) = tick {
            let path = RepoPath::new(tick.file());
            self.repo.set_file_merger(path, move |it| tick.merge(&it.base, &it.ours, &it.theirs));
        }
    }

    /// `tree` with the marks of `head`, as an agent's own ticks say nothing of what has landed.
    pub(super) fn without_own_ticks(&self, task: &Task, head: Oid, tree: Oid) -> Result<Oid> {
        let Some(tick) = &task.spec.tick else { return Ok(tree) };
        let Some((_, before)) = self.plan_in(tick, head)? else { return Ok(tree) };
        let restore = |plan: &[u8]| (plan != before).then(|| tick.with_marks_of(plan, &before))?;
        Ok(self.edit_plan(tick, tree, restore)?.unwrap_or(tree))
    }

    pub(super) fn ticked(&self, task: &Task, tree: Oid) -> Result<Oid> {
        let Some(tick) = &task.spec.tick else { return Ok(tree) };
        // The same merge must give the same tree, or its verdict would be lost.
        let time = self.journal.read(|state| state.started_at);
        let ticked = self.edit_plan(tick, tree, |plan| tick.done(plan, time))?;
        if ticked.is_none() {
            let text = format!("not ticked: {} no longer has this task", tick.file());
            Recorder::new(&self.journal, task.thread_of.1.folded(), task.thread.attempts)
                .push(Activity::Notice { text });
        }
        Ok(ticked.unwrap_or(tree))
    }

    /// A revert alone would leave a group ticked that a later task completed.
    pub(super) fn unticked(&self, task: &Task, tree: Oid) -> Result<Oid> {
        let Some(tick) = &task.spec.tick else { return Ok(tree) };
        let first = own_changes(&self.repo, &self.run, task).into_iter().next();
        let Some(first) = first else { return Ok(tree) };
        let Some((_, before)) = self.plan_in(tick, self.repo.parent_of(first)?)? else {
            return Ok(tree);
        };
        Ok(self.edit_plan(tick, tree, |plan| tick.undone(plan, &before))?.unwrap_or(tree))
    }

    fn plan_in(&self, tick: &Tick, root: Oid) -> Result<Option<(Entry, Vec<u8>)>> {
        let Some(entry) = self.repo.entry(root, &RepoPath::new(tick.file()))? else {
            return Ok(None);
        };
        Ok(self.repo.file_up_to(entry, 32 << 20)?.map(|plan| (entry, plan)))
    }

    /// `None` if the tree has no plan, or `edit` makes nothing of it.
    fn edit_plan(
        &self,
        tick: &Tick,
        tree: Oid,
        edit: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<Option<Oid>> {
        let Some((entry, plan)) = self.plan_in(tick, tree)? else { return Ok(None) };
        Ok(match edit(&plan) {
            Some(edited) if edited != plan => {
                let entry = Entry { id: self.repo.write_blob(edited)?, ..entry };
                Some(self.repo.edit_tree(tree, &[(RepoPath::new(tick.file()), Some(entry))])?)
            }
            edited => edited.map(|_| tree),
        })
    }
}
