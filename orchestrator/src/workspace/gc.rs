//! Showing what deepcode keeps on disk, and freeing what nobody needs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use deepcode_config::plan::TaskName;
use deepcode_config::settings::Layer;
use deepcode_mailbox::{RunId, Store};
use deepcode_merge::slot::SavedEdits;
use deepcode_merge::{Branch, Oid, RefName, remove_all, size_of_all};
use deepcode_run::{Ending, Millis, Phase, RunEvent, RunState, Task, TaskEvent};
use serde::Serialize;

use super::Workspace;
use crate::clock::now;
use crate::executor::{self, ExecEnvs, salvage};
use crate::layout::{self, SessionId};
use crate::{Refusal, Result, uncommitted};

/// What `gc` is asked to free.
pub struct GcOptions {
    /// Only say what would be freed.
    pub dry_run: bool,
    /// The logs of runs that have been at rest for longer than this are deleted.
    pub older_than: Duration,
    /// Runs, or tasks, whose unlanded work is to be deleted too.
    pub discard: Vec<(RunId, Option<TaskName>)>,
}

/// A kind of thing that deepcode keeps on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Garbage {
    /// A worktree for tasks or checks.
    Slot,
    /// Transcripts and conversations.
    Logs,
    /// A ref to a task's work.
    SavedRef,
    /// A run branch.
    Branch,
    /// Secret files that were kept out of a commit.
    Withheld,
    /// The files of a slot that git could not save whole.
    SetAside,
    /// The event log.
    Store,
}

/// One thing that takes space, and what became of it.
#[derive(Clone, Debug, Serialize)]
pub struct Sweep {
    /// What it is.
    pub kind: Garbage,
    /// Which one.
    pub name: String,
    /// Zero for refs, whose objects are git's to free.
    pub bytes: u64,
    /// Why it stays; `None` if it was freed, or would be.
    pub kept: Option<&'static str>,
}

impl Sweep {
    fn new(kind: Garbage, name: impl ToString, bytes: u64, kept: Kept) -> Self {
        Self { kind, name: name.to_string(), bytes, kept }
    }
}

/// Why something stays, if it does.
type Kept = Option<&'static str>;

const SECRET: &str = "holds secret files that are nowhere else";
const UNCOMMITTED: &str = "holds edits that are not committed";
const UNLANDED: &str = "holds work that has not landed";

impl Workspace {
    /// Frees what nobody needs, and lists all that was freed or kept.
    pub fn gc(&self, options: &GcOptions) -> Result<Vec<Sweep>> {
        self.refuse_nesting()?;
        let Some(store) = Store::open_existing(&self.repo.state_dir())? else {
            return self.sweep_execs(options);
        };
        for (run, _) in &options.discard {
            if store.is_leased(run)? {
                return Err(Refusal::Busy { run: run.to_string() }.into());
            }
        }
        if !options.dry_run {
            self.repo.recover()?;
            self.repo.delete_broken_refs(&RefName::saved(&[]))?;
        }
        // Slots come first: saving an abandoned one writes refs.
        let mut swept = self.sweep_slots(options)?;
        for (name, _) in self.repo.refs_under(&SavedEdits::prefix())? {
            let kept = Some("edits made in a slot; `git update-ref -d` deletes them");
            swept.push(Sweep::new(Garbage::SavedRef, name, 0, kept));
        }
        swept.extend(self.sweep_branches(options.dry_run)?);
        for run in store.runs(usize::MAX)? {
            swept.extend(self.sweep_run(&store, &run, options)?);
        }
        swept.extend(self.sweep_execs(options)?);
        let dir = self.repo.state_dir();
        let bytes =
            size_of_all(&dir.join("store.sqlite")) + size_of_all(&dir.join("store.sqlite-wal"));
        let kept = Some("the record of every run");
        swept.push(Sweep::new(Garbage::Store, dir.display(), bytes, kept));
        Ok(swept)
    }

    fn sweep_execs(&self, options: &GcOptions) -> Result<Vec<Sweep>> {
        let sweep = |dir: PathBuf| {
            let kept = super::reason_to_keep(&dir, options.older_than);
            if kept.is_none()
                && !options.dry_run
                && let Err(error) = self.forget_edits(&dir)
            {
                return Some(Err(error));
            }
            sweep_dir(Garbage::Logs, &dir, kept, options).transpose()
        };
        self.all_execs().into_iter().filter_map(sweep).collect()
    }

    fn sweep_slots(&self, options: &GcOptions) -> Result<Vec<Sweep>> {
        let settings = layout::settings(Layer::default(), self.repo.checkout())?;
        let pool = executor::pool(&self.repo, &settings, None)?;
        let envs = ExecEnvs::new(&self.repo, self.program.clone(), &settings, None)?;
        let (mut swept, mut aside_dirs) = (Vec::new(), HashSet::from([pool.aside_dir()]));
        for listed in pool.list() {
            let (name, bytes) = (listed.dir.display().to_string(), listed.size());
            aside_dirs.insert(listed.dir.with_file_name("aside"));
            let kept = match pool.try_lease(listed.id, &listed.dir)? {
                None => Some("in use"),
                Some(_) if options.dry_run => None,
                Some(mut slot) => {
                    let folders = salvage(&envs, &mut slot)?.into_iter().flat_map(|it| it.folders);
                    for folder in folders.filter(|it| it.starts_with(self.repo.state_dir())) {
                        swept.extend(sweep_dir(Garbage::Withheld, &folder, Some(SECRET), options)?);
                    }
                    (!slot.remove()?).then_some(UNLANDED)
                }
            };
            swept.push(Sweep { kind: Garbage::Slot, name, bytes, kept });
        }
        for entry in aside_dirs.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            let owned_by =
                |run: &RunId| entry.file_name().to_string_lossy().starts_with(&format!("{run}-"));
            let named = options.discard.iter().any(|(run, task)| task.is_none() && owned_by(run));
            let kept = (!named).then_some(UNLANDED);
            swept.extend(sweep_dir(Garbage::SetAside, &entry.path(), kept, options)?);
        }
        Ok(swept)
    }

    /// Deletes the branches of ended runs that some other branch holds all of.
    pub(super) fn sweep_branches(&self, dry_run: bool) -> Result<Vec<Sweep>> {
        let (repo, store) = (&self.repo, self.store()?);
        let mut swept = Vec::new();
        for (branch, tip) in repo.branches_matching(&["deepcode/*", "deepcode-*"])? {
            let Some(run) = run_of(&branch).filter(|run| store.has_run(run).unwrap_or(false))
            else {
                continue;
            };
            let kept = if store.is_leased(&run)? {
                Some("in use")
            } else if !repo.branches_containing(tip)?.iter().any(|other| run_of(other).is_none()) {
                Some("no other branch holds its work")
            } else {
                (!dry_run && !repo.delete_branch(&branch, tip)?).then_some("checked out")
            };
            swept.push(Sweep::new(Garbage::Branch, branch, 0, kept));
        }
        Ok(swept)
    }

    fn sweep_run(&self, store: &Store, run: &RunId, options: &GcOptions) -> Result<Vec<Sweep>> {
        let view = self.view(run)?;
        let (state, layout) = (view.verified()?, &view.layout);
        // Held until the end, so that no `retry` starts from a ref that is being deleted.
        let lease = if options.dry_run { None } else { store.try_lease(run)? };
        let busy = view.is_live() || (lease.is_none() && !options.dry_run);
        let is_discarded = |name: Option<&TaskName>| {
            options.discard.iter().any(|(of, task)| of == run && task.as_ref() == name)
        };
        let whole_run = is_discarded(None);

        let prefix = RefName::saved(&[run.as_str()]);
        let refs = self.repo.refs_under(&prefix)?;
        let (mut swept, mut doomed, mut discarded) = (Vec::new(), Vec::new(), Vec::new());
        let files = uncommitted::target(&self.repo, run, &state.spec);
        let target_exists = !refs.is_empty() && self.repo.tip(&state.spec.target)?.is_some();
        // A race has taken over the refs of its winner.
        let is_winner = |task: &Task| {
            task.race.racing_for.is_some_and(|race| state.task(race).race.winner == Some(task.id))
        };
        for task in state.tasks().iter().filter(|task| !is_winner(task)) {
            let session = SessionId::of(run, task);
            let own = format!("{}/", session.refs());
            let first = refs.partition_point(|(name, _)| name.as_str() < own.as_str());
            let own: Vec<_> = refs[first..]
                .iter()
                .take_while(|(name, _)| name.as_str().starts_with(&own))
                .collect();
            let race = task.race.racing_for.map(|race| state.task(race).name());
            let named = whole_run || is_discarded(Some(task.name())) || is_discarded(race);
            let landed = !own.is_empty()
                && match files {
                    Some(_) => self.is_committed(&state, task.landing.holder)?,
                    None => self.is_held_by_a_branch(task, target_exists)?,
                };
            let is_abandoned = !own.is_empty() && layout.receipt_by_hand(&session).exists();
            for (name, id) in own {
                let may_go = named || (landed && !task.thread.side.contains(name) && !is_abandoned);
                let kept = if busy { Some("in use") } else { (!may_go).then_some(UNLANDED) };
                doomed.extend(kept.is_none().then(|| (name.clone(), *id)));
                swept.push(Sweep::new(Garbage::SavedRef, name, 0, kept));
            }
            let kept = (!named).then_some(SECRET);
            swept.extend(sweep_dir(Garbage::Withheld, &layout.withheld(&session), kept, options)?);
            if named && !landed {
                discarded.push(task.event(TaskEvent::Discarded));
            }
        }
        let snapshots = files.map(|files| self.repo.refs_under(&files.refs())).transpose()?;
        let snapshots = snapshots.unwrap_or_default();
        let is_needed = !snapshots.is_empty()
            && (state.planned().any(may_go_on) || !self.are_all_committed(&state, &snapshots)?);
        for (name, id) in snapshots {
            let kept = if busy {
                Some("in use")
            } else {
                (is_needed && !whole_run).then_some(UNCOMMITTED)
            };
            doomed.extend(kept.is_none().then(|| (name.clone(), id)));
            swept.push(Sweep::new(Garbage::SavedRef, name, 0, kept));
        }
        if whole_run && let Some(tip) = self.repo.tip(&state.spec.branch)? {
            let kept = (!options.dry_run && !self.repo.delete_branch(&state.spec.branch, tip)?)
                .then_some("checked out");
            swept.push(Sweep::new(Garbage::Branch, &state.spec.branch, 0, kept));
            discarded.insert(0, RunEvent::Unwound.into());
        }

        let bytes = store.transcript_size(run)? + size_of_all(&layout.threads(run));
        let is_recent = now() - state.changed_at < options.older_than.as_millis() as Millis;
        let kept = match () {
            () if busy => Some("in use"),
            () if whole_run => None,
            () if state.planned().any(may_go_on) => Some("its tasks may yet go on"),
            () => is_recent.then_some("recent"),
        };
        swept.extend((bytes > 0).then(|| Sweep::new(Garbage::Logs, run, bytes, kept)));
        if let Some(lease) = lease.filter(|_| !busy) {
            let journal = crate::coordinator::Journal::new(view.state().clone(), lease)?;
            if !discarded.is_empty() {
                journal.record([RunEvent::TakenOver.into()].into_iter().chain(discarded))?;
            }
            if !doomed.is_empty() {
                self.repo.delete_refs(&doomed)?;
                self.repo.prune_ref_folders(&prefix);
            }
            if kept.is_none() && bytes > 0 {
                store.delete_transcripts(run)?;
                remove_all(&layout.threads(run))?;
            }
        }
        Ok(swept)
    }

    /// Whether the user has committed all that `commit`, of a run on uncommitted edits, adds to its start.
    fn is_committed(&self, state: &RunState, commit: Option<Oid>) -> Result<bool> {
        let (repo, branch) = (&self.repo, self.repo.tip(&state.spec.target)?);
        let (Some(head), Some(tip), Some(commit)) = (state.spec.head, branch, commit) else {
            return Ok(false);
        };
        let tree = repo.tree_of(tip)?;
        Ok(repo.merge(head, tip, commit).is_ok_and(|it| it.conflicts.is_empty() && it.tree == tree))
    }

    /// An earlier snapshot may have the only copy of an edit that a task has overwritten.
    fn are_all_committed(&self, state: &RunState, snapshots: &[(RefName, Oid)]) -> Result<bool> {
        for (_, last) in snapshots {
            for id in self.repo.commits_since(&[state.spec.own_base()], *last)? {
                if !self.is_committed(state, Some(id))? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The verified state has already looked at the target. If that is gone, any branch will do.
    fn is_held_by_a_branch(&self, task: &Task, target_exists: bool) -> Result<bool> {
        Ok(match task.landing.holder.filter(|_| task.phase == Phase::Landed) {
            Some(commit) if !target_exists => !self.repo.branches_containing(commit)?.is_empty(),
            holder => holder.is_some(),
        })
    }
}

/// Whether `resume` or `retry` would continue the task's conversation.
fn may_go_on(task: &Task) -> bool {
    !matches!(task.phase, Phase::Landed | Phase::Undone | Phase::Ended(Ending::Unchanged))
        && (task.thread.saved.is_some() || task.is_resumable())
}

fn run_of(branch: &Branch) -> Option<RunId> {
    let rest = branch.as_str().strip_prefix("deepcode")?.strip_prefix(['/', '-'])?;
    rest.strip_suffix("-held").unwrap_or(rest).parse().ok()
}

fn sweep_dir(kind: Garbage, dir: &Path, kept: Kept, options: &GcOptions) -> Result<Option<Sweep>> {
    if !dir.exists() {
        return Ok(None);
    }
    let sweep = Sweep::new(kind, dir.display(), size_of_all(dir), kept);
    if kept.is_none() && !options.dry_run {
        remove_all(dir)?;
    }
    Ok(Some(sweep))
}
