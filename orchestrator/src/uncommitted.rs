//! Runs that start from the checkout's files, and land in them.

use deepcode_config::settings::Settings;
use deepcode_merge::{Change, Oid, Repo, RepoPath, Snapshot, SnapshotFilter, Uncommitted};
use deepcode_run::{Event, Hold, Phase, RunSpec, RunState, TaskEvent};
use deepcode_types::RunId;

use crate::{Error, Request, Result};

/// The files that a run lands in, if it is such a run.
pub(crate) fn target<'a>(
    repo: &'a Repo,
    run: &'a RunId,
    spec: &'a RunSpec,
) -> Option<Uncommitted<'a>> {
    spec.settings.branches.uncommitted.then(|| Uncommitted {
        repo,
        run: run.as_str(),
        filter: filter(&spec.settings),
        branch: spec.source.as_ref(),
        head: spec.own_base(),
    })
}

/// Where a run's target is, whichever kind that is.
pub(crate) fn target_tip(repo: &Repo, run: &RunId, spec: &RunSpec) -> Result<Option<Oid>> {
    Ok(target(repo, run, spec).map_or_else(|| repo.tip(&spec.target), |files| files.tip())?)
}

pub(crate) fn filter(settings: &Settings) -> SnapshotFilter {
    let allowed = settings.checks.allow_secrets.clone();
    let allows_secret = Box::new(move |path: &RepoPath| allowed.matches(path.as_path()));
    SnapshotFilter { largest: settings.checks.max_file_size, allows_secret }
}

/// The commit that a new run starts from, and the snapshot that it has.
pub(crate) fn base(repo: &Repo, settings: &Settings) -> Result<(Oid, Snapshot)> {
    let branches = &settings.branches;
    let others = [
        ("base", branches.base.is_some()),
        ("into", branches.into.is_some()),
        ("push", branches.push),
        ("pr", branches.pr),
        ("pr_per_task", branches.pr_per_task),
    ];
    Error::unless_alone("uncommitted", others)?;
    repo.identity()?;
    let snapshot = repo.snapshot(&filter(settings), None)?;
    let base = match snapshot.tree == repo.tree_of(snapshot.head)? {
        true => snapshot.head,
        false => repo.write_commit(snapshot.tree, &[snapshot.head], Uncommitted::MESSAGE)?,
    };
    Ok((base, snapshot))
}

/// Has the work that `request` asks for start from the files as they are now.
pub(crate) fn refresh_for(
    repo: &Repo,
    state: &RunState,
    request: &Request,
    is_live: bool,
) -> Result<()> {
    let is_wanted = match request {
        Request::HandIn(_)
        | Request::Spawn { .. }
        | Request::Retry { .. }
        | Request::Undo { .. } => true,
        Request::Send { .. } => request.may_wake(state),
        // The user may have fixed what the check failed on.
        Request::Land { .. } | Request::Decide { .. } | Request::Resume { .. } => {
            !is_live
                && (matches!(state.hold, Some(Hold::Red { .. }))
                    || state.red_base.is_some() && !state.holds_work())
        }
        _ => false,
    };
    if is_wanted { refresh(repo, state, is_live) } else { Ok(()) }
}

/// Has new work start from the files as they are now.
pub(crate) fn refresh(repo: &Repo, state: &RunState, is_live: bool) -> Result<()> {
    // A landing that was cut short has written some of its files, which are not the user's edits.
    let is_cut = !is_live && state.holds_work() && state.hold.is_none();
    let files = target(repo, &state.id, &state.spec).filter(|_| !is_cut);
    Ok(files.map_or(Ok(()), |files| files.refresh(state.onto))?)
}

/// `request` as such a run takes it. The files that `undo` goes back to need not have passed the check.
pub(crate) fn adjusted(state: &RunState, request: &Request) -> Request {
    let mut request = request.clone();
    if let (true, Request::Undo { amendment, .. }) =
        (state.settings.branches.uncommitted, &mut request)
    {
        amendment.check.get_or_insert_default();
    }
    request
}

/// The events for landed tasks whose files the user has all put back, as with `git restore`.
pub(crate) fn taken_back(repo: &Repo, state: &RunState) -> Result<Vec<Event>> {
    if state.spec.checkout.as_deref() != repo.checkout()
        || state.spec.source != repo.current_branch()?
    {
        return Ok(Vec::new());
    }
    let mut landed = Vec::new();
    for task in state.tasks().iter().filter(|task| task.phase == Phase::Landed) {
        if let Some(&commit) = task.landing.commits.first()
            && let Ok(changes) = repo.parent_of(commit).and_then(|it| repo.changes(it, commit))
        {
            landed.push((task, changes));
        }
    }
    let all = landed.iter().flat_map(|(_, changes)| changes);
    let found = repo.entries_on_disk(&Vec::from_iter(all.map(|it| (it.path.clone(), it.after))))?;
    let is_as_before = |change: &Change| {
        let now = found.get(&change.path).copied();
        let mut starts = state.spec.head.into_iter().chain([state.spec.base]);
        now != change.after
            && (now == change.before
                || starts.any(|it| repo.entry(it, &change.path).is_ok_and(|was| was == now)))
    };
    landed.retain(|(task, changes)| {
        task.landing.commits.len() == 1 && changes.iter().all(is_as_before)
    });
    let gone = TaskEvent::Relocated { commit: None, shared: false };
    Ok(landed.into_iter().map(|(task, _)| task.event(gone.clone())).collect())
}
