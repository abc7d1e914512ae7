//! Bringing in what others have added to a pull request's branch, such as a reviewer's suggestion.
//! A fix that lacked it could not be pushed.

use deepcode_merge::{Advance, Upstream};
use deepcode_run::TaskId;

use super::{DeliveryError, Outgoing, Result};
use crate::view::report::Reach;
use crate::workspace::remote_for;
use crate::{RunView, Workspace};

/// How the remote's branch stands to ours.
pub(super) enum Standing {
    /// Ours has all of it.
    CaughtUp,
    /// Each has commits that the other lacks.
    Diverged,
    /// It no longer has what was pushed.
    Rewritten,
}

impl Workspace {
    /// Catches up with the pull request that has a task's work, if there is one.
    pub(crate) fn take_pushed_commits(&self, view: &RunView, task: TaskId) -> Result<()> {
        for outgoing in Outgoing::all(view)?.iter().filter(|it| it.task.is_none_or(|it| it == task))
        {
            if view.delivery(outgoing.task)?.is_some_and(|it| it.pull_request.is_some()) {
                self.catch_up(view, outgoing)?;
            }
        }
        Ok(())
    }

    pub(super) fn catch_up(&self, view: &RunView, outgoing: &Outgoing) -> Result<Standing> {
        let (repo, state, branch) = (&self.repo, view.state(), &outgoing.branch);
        let remote = remote_for(repo, &state.spec, Reach::PullRequest)?;
        let theirs = repo.fetch(&Upstream { remote, branch: branch.clone() }, state.id.as_str())?;
        let local = repo.tip(branch)?;
        let ours = local.unwrap_or(outgoing.commit);
        let tip = if repo.contains(ours, theirs)? {
            ours
        } else if repo.contains(theirs, ours)? {
            theirs
        } else if outgoing.is_delivered(view)? && !repo.contains(theirs, outgoing.commit)? {
            return Ok(Standing::Rewritten);
        } else {
            return Ok(Standing::Diverged);
        };
        if local != Some(tip)
            && let Advance::Blocked(obstacle) = repo.advance(branch, local, tip, true)?
        {
            let (branch, cause) = (branch.clone(), obstacle.to_string());
            return Err(DeliveryError::CannotCatchUp { branch, cause });
        }
        Ok(Standing::CaughtUp)
    }
}
