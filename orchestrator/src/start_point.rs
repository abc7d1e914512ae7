//! The commit that a task's work starts from.

use std::collections::HashSet;

use deepcode_config::plan::TaskName;
use deepcode_merge::{Advance, Branch, Oid, Replay, Repo};
use deepcode_run::{RunState, Task};

use crate::{Error, Result};

/// `tip`, a commit of a run branch that builds on `onto`, as it would be on the target now.
pub(crate) fn on_target(repo: &Repo, (onto, tip): (Oid, Oid), target: Option<Oid>) -> Result<Oid> {
    Ok(match target {
        Some(now) if tip == onto => now,
        Some(now) => match repo.replay(onto, tip, now)? {
            Replay::Done { tip, .. } => tip,
            Replay::Conflicted(_) => tip,
        },
        None => tip,
    })
}

/// With `pr_per_task`, what one task's branch is made of.
pub(crate) struct Stack {
    pub branch: Branch,
    base: Oid,
    /// Where the task's work last landed.
    landed: Option<Oid>,
    /// The tips of the branches that it needs.
    needs: Vec<(TaskName, Oid)>,
}

/// What a task's next commit goes on.
pub(crate) struct StackHead {
    pub commit: Oid,
    /// Where its branch is, if it exists.
    pub from: Option<Oid>,
    /// The need whose branch that builds on.
    pub on: Option<TaskName>,
}

impl Stack {
    pub fn of(state: &RunState, task: &Task) -> Option<Self> {
        if !state.settings.branches.pr_per_task {
            return None;
        }
        let (mut pending, mut seen, mut needs) = (task.needs.clone(), HashSet::new(), Vec::new());
        while let Some(id) = pending.pop() {
            let need = state.task(id);
            match &need.landing.branch {
                _ if !seen.insert(id) => {}
                Some(branch) => needs.push((need.name().clone(), branch.tip)),
                // It changed nothing, but what it needs may have.
                None => pending.extend(&need.needs),
            }
        }
        needs.reverse();
        let name = state.task(task.race.racing_for.unwrap_or(task.id)).name();
        let (branch, landed) =
            (state.spec.target.child(name.as_str()), task.landing.branch.as_ref().map(|it| it.tip));
        Some(Self { branch, base: state.spec.base, landed, needs })
    }

    /// Brings the branch back if it was deleted, as further work builds on what has landed there.
    pub fn head(&self, repo: &Repo) -> Result<StackHead> {
        if let Some(landed) = self.landed
            && repo.tip(&self.branch)?.is_none()
            && (!repo.is_whole(landed)?
                || matches!(repo.advance(&self.branch, None, landed, true)?, Advance::Blocked(_)))
        {
            return Err(Error::BranchGone(self.branch.clone()));
        }
        if let Some(tip) = repo.tip(&self.branch)? {
            repo.flush_history(&self.branch, tip)?;
            return Ok(StackHead { commit: tip, from: Some(tip), on: None });
        }
        self.on_needs(repo)
    }

    /// The head that its branch begins with.
    pub fn on_needs(&self, repo: &Repo) -> Result<StackHead> {
        let (mut commit, mut on) = (self.base, None::<&TaskName>);
        for (need, tip) in &self.needs {
            let shared = repo.merge_base(commit, *tip)?;
            if shared == commit {
                (commit, on) = (*tip, Some(need));
            } else if shared != *tip {
                let merged = repo.merge(shared, commit, *tip)?;
                if !merged.conflicts.is_empty() {
                    let paths = deepcode_text::list(merged.conflicts.iter().map(|it| &it.path));
                    return Err(Error::NeedsConflict { need: need.clone(), paths });
                }
                commit =
                    repo.write_commit(merged.tree, &[commit, *tip], &format!("Merge {need}"))?;
            }
        }
        Ok(StackHead { commit, from: None, on: on.cloned() })
    }
}
