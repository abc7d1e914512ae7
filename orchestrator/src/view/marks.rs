//! What a person has read of a run, or set aside. None of it changes what the run does.

use std::collections::HashSet;

use deepcode_merge::Oid;
use deepcode_run::Task;

use super::RunView;
use crate::Result;
use crate::clock::now;

// No task has a name with a slash, so these differ from the marks of `wait`.
const DISMISSED: &str = "/dismissed ";
const AWAITED: &str = "/awaited";

fn commented(task: &Task) -> String {
    format!("/commented {} ", task.id.0)
}

impl RunView {
    /// Notes that whatever `key` stands for no longer needs a person.
    pub fn dismiss(&self, key: &str) -> Result<()> {
        self.mark(format!("{DISMISSED}{key}"), 1)
    }

    /// The keys that were dismissed.
    pub fn dismissed(&self) -> Result<HashSet<String>> {
        Ok(self.marks(DISMISSED)?.map(|(key, _)| key).collect())
    }

    /// Notes whether a person will come back for the plan that this run makes.
    pub fn set_awaited(&self, is_awaited: bool) -> Result<()> {
        self.mark(AWAITED.into(), is_awaited.into())
    }

    /// See [`Self::set_awaited`].
    pub fn is_awaited(&self) -> Result<bool> {
        Ok(self.marks(AWAITED)?.any(|(_, value)| value != 0))
    }

    pub(crate) fn note_comments(&self, task: &Task, on: Oid) -> Result<()> {
        self.mark(format!("{}{on}", commented(task)), now().unsigned_abs())
    }

    /// The version of the task's work that a person last commented on, if git still has it.
    pub fn commented_on(&self, task: &Task) -> Result<Option<Oid>> {
        let latest = self.marks(&commented(task))?.max_by_key(|(_, at)| *at);
        let commit = latest.and_then(|(id, _)| Oid::from_hex(id));
        Ok(commit.filter(|&id| self.repo.commit(id).is_ok()))
    }

    fn mark(&self, name: String, value: u64) -> Result<()> {
        Ok(self.store.mark(&self.state.id, [(name, value)])?)
    }

    fn marks(&self, prefix: &str) -> Result<impl Iterator<Item = (String, u64)>> {
        let all = self.store.marks(&self.state.id)?.into_iter();
        Ok(all.filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?.into(), value))))
    }
}
