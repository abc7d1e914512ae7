//! A second request, from a caller that may have become the run's coordinator with its first.

use deepcode_mailbox::RunId;

use super::{Handled, Workspace};
use crate::{Request, Result};

impl Workspace {
    /// Like [`Self::request`], after an earlier request was `handled`.
    pub fn request_next(
        &self,
        run: &RunId,
        handled: Handled,
        request: &Request,
    ) -> Result<Handled> {
        let Handled::Here(mut coordinator) = handled else { return self.request(run, request) };
        coordinator.accept(request, |state| self.validate_to_go_on(&self.repo_of(state), state))?;
        Ok(Handled::Here(coordinator))
    }
}
