//! The rules that a change must keep, whoever made it and wherever.

use deepcode_merge::{Change, Oid, Repo};
use deepcode_run::merge_queue::protected;
use deepcode_run::{Rejection, Rule};

use crate::Result;
use crate::executor::AttemptSpec;

/// The first fault of the `changes` that lead from `parent` to `tree`.
pub(crate) fn broken_rule(
    repo: &Repo,
    spec: &AttemptSpec,
    (parent, tree): (Oid, Oid),
    changes: &[Change],
) -> Result<Option<Rejection>> {
    let (allowed, checks) = (&spec.task.paths, &spec.settings.checks);
    let outside =
        changes.iter().filter(|c| !allowed.is_empty() && !allowed.matches(c.path.as_path()));
    let emptied = changes.iter().filter(|_| tree == repo.empty_tree() && changes.len() > 1);
    let broken = [
        (Rule::Submodule, repo.edited_submodules(parent, tree, changes)?),
        (Rule::Protected, protected(&checks.protect, changes)),
        (Rule::OutsidePaths, outside.map(|change| change.path.clone()).collect()),
        (Rule::DeletedEverything, emptied.map(|change| change.path.clone()).collect()),
    ];
    match broken.into_iter().find(|(_, paths)| !paths.is_empty()) {
        Some((rule, paths)) => Ok(Some(Rejection::Rule { rule, paths })),
        None => Ok(deepcode_audit::unfit(repo, parent, changes, checks, &spec.task.claims)?),
    }
}
