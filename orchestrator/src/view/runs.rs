//! Following all the runs of a repository.

use std::sync::Arc;

use deepcode_mailbox::{RunId, Seq, Store};
use deepcode_merge::Repo;

use crate::{Result, Workspace};

/// A repository's runs, through one connection that stays open.
pub struct Runs {
    repo: Arc<Repo>,
    /// `None` until the first run.
    store: Option<Store>,
}

impl Workspace {
    /// For a caller that looks at the runs again and again.
    pub fn follow_runs(&self) -> Runs {
        Runs { repo: Arc::clone(&self.repo), store: None }
    }
}

impl Runs {
    /// Differs from its last value if anything was written for any run since. It is cheap to ask.
    pub fn revision(&mut self) -> Result<Option<i64>> {
        if self.store.is_none() {
            self.store = Store::open_existing(&self.repo.state_dir())?;
        }
        Ok(self.store.as_ref().map(Store::revision).transpose()?)
    }

    /// Each run with the position of its last event, newest first, as of the last revision or later.
    pub fn last_events(&self) -> Result<Vec<(RunId, Seq)>> {
        Ok(self.store.as_ref().map(Store::last_events).transpose()?.unwrap_or_default())
    }
}
