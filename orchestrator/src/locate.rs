//! Finding tasks' work in history that the user may have amended, rebased, squashed or reset.
//!
//! A task's commit is the one in the log. History is searched only once the target no longer has
//! that, and a commit that is marked as another task's is never taken for this one's.

use std::collections::{HashMap, HashSet};

use deepcode_config::plan::TaskName;
use deepcode_mailbox::RunId;
use deepcode_merge::{Commit, Oid, Repo};
use deepcode_run::{Event, Phase, RunState, Task, TaskEvent};

use crate::{Result, uncommitted};

pub(crate) const RUN_TRAILER: &str = "Deepcode-Run";
pub(crate) const RESOLVED_TRAILER: &str = "Deepcode-Resolved";
pub(crate) const TASK_TRAILER: &str = "Deepcode-Task";
pub(crate) const UNDO_TRAILER: &str = "Deepcode-Undo";

/// How many of the newest commits are searched for one that the user made from a task's work.
const SEARCHED: usize = 1000;

/// A commit that has a task's work.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub commit: Oid,
    /// It only has the work in its tree, and may be another task's.
    pub shared: bool,
}

/// One task's work.
pub(crate) struct Wanted {
    pub task: TaskName,
    /// Where the log last had it.
    pub commit: Oid,
    /// A commit with this work and no other, if git still has one.
    change: Oid,
    /// The trailer that marks its commits.
    label: String,
    /// How many commits of the task's earlier work may have that trailer too.
    earlier: usize,
}

/// Work of one run's tasks to look for.
pub(crate) struct Search {
    run: String,
    base: Oid,
    pub wanted: Vec<Wanted>,
}

impl Search {
    fn landed(repo: &Repo, state: &RunState, tasks: &[&Task]) -> Self {
        let landed = tasks.iter().filter(|task| task.phase != Phase::Undone);
        let wanted = landed.filter_map(|task| {
            let (commit, label) = (task.landing.holder?, label(TASK_TRAILER, task));
            let change = own_changes(repo, &state.id, task).pop().unwrap_or(commit);
            let earlier = task.landing.count.saturating_sub(1);
            Some(Wanted { task: task.name().clone(), commit, change, label, earlier })
        });
        Self::of(state, wanted)
    }

    pub fn accepted(state: &RunState) -> Self {
        let wanted = state.accepted().map(|(task, commit)| {
            let label = label(if task.landing.undoing { UNDO_TRAILER } else { TASK_TRAILER }, task);
            let earlier = task.landing.count.saturating_sub(task.landing.undoing.into());
            Wanted { task: task.name().clone(), commit, change: commit, label, earlier }
        });
        Self::of(state, wanted)
    }

    fn of(state: &RunState, wanted: impl Iterator<Item = Wanted>) -> Self {
        Self { run: state.id.to_string(), base: state.spec.target_tip, wanted: wanted.collect() }
    }

    /// For each commit that is not itself in `tip`, the one that holds its work there, if any.
    pub fn moved(&self, repo: &Repo, tip: Oid) -> Result<Vec<(TaskName, Option<Holder>)>> {
        let commits: Vec<_> = self.wanted.iter().map(|wanted| wanted.commit).collect();
        let missing = if commits.is_empty() { commits } else { repo.missing_from(tip, &commits)? };
        let missing: HashSet<_> = missing.into_iter().collect();
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let mut by_label: HashMap<_, Vec<_>> = HashMap::new();
        let mention = format!("{RUN_TRAILER}: {}", self.run);
        for id in repo.commits_mentioning(self.base, tip, &mention)?.into_iter().rev() {
            for label in labels(&repo.commit(id)?) {
                by_label.entry(label.to_owned()).or_default().push(id);
            }
        }
        let mut unmarked = repo.commits_since(&[self.base], tip)?;
        unmarked.drain(..unmarked.len().saturating_sub(SEARCHED));
        unmarked.retain(|&id| repo.commit(id).is_ok_and(|commit| labels(&commit).next().is_none()));

        let find = |Wanted { change, label, earlier, .. }: &Wanted| {
            let marked = by_label.get(label).map_or(&[][..], Vec::as_slice);
            if let Some(&commit) = marked.last().filter(|_| marked.len() > *earlier) {
                return Some(Holder { commit, shared: false });
            }
            has_work(repo, tip, *change).then(|| {
                let mut candidates = marked.iter().rev().chain(&unmarked).copied();
                let own = candidates.find(|&id| brings_in(repo, id, *change));
                Holder { commit: own.unwrap_or(tip), shared: own.is_none() }
            })
        };
        let lost = self.wanted.iter().filter(|wanted| missing.contains(&wanted.commit));
        Ok(lost.map(|wanted| (wanted.task.clone(), find(wanted))).collect())
    }
}

/// The events that bring `state` up to date with what the user has done to the target: landed work
/// that they rewrote or dropped, and held work that they brought over by hand.
pub(crate) fn reconcile(repo: &Repo, state: &RunState) -> Result<Vec<Event>> {
    let mut events = reconcile_history(repo, state)?;
    for task in state.tasks().iter().filter(|task| task.phase != Phase::Undone) {
        if let Some(branch) = &task.landing.branch
            && let Some(tip) = repo.tip(&branch.name)?
            && task.landing.holder.is_some_and(|holder| holder != tip)
        {
            events.extend(relocations(repo, state, &[task], tip)?);
        }
    }
    if state.settings.branches.uncommitted {
        events.extend(uncommitted::taken_back(repo, state)?);
    }
    Ok(events)
}

fn reconcile_history(repo: &Repo, state: &RunState) -> Result<Vec<Event>> {
    // A target that was deleted, as after a merged pull request, says nothing either way.
    let tip = uncommitted::target_tip(repo, &state.id, &state.spec)?;
    let tip = tip.filter(|&tip| tip != state.onto || state.relocated);
    let Some(tip) = tip else { return Ok(Vec::new()) };
    let mut events = relocations(repo, state, &Vec::from_iter(state.tasks()), tip)?;
    if !state.holds_work() {
        return Ok(events);
    }

    // Our own commits are there after a merge of the run branch, or a landing that was cut short.
    let mut search = Search::accepted(state);
    let line: Vec<_> = search.wanted.iter().map(|it| it.commit).chain([state.tip]).collect();
    let missing: HashSet<_> = repo.missing_from(tip, &line)?.into_iter().collect();
    let count = match missing.contains(&state.tip) {
        true => line.iter().take_while(|commit| !missing.contains(commit)).count(),
        false => line.len(),
    };
    if let Some(&last) = line[..count].last() {
        events.push(state.landed(last, repo.tree_of(last)?));
    }
    search.wanted.drain(..count.min(search.wanted.len()));
    // A run branch with the user's own commits cannot be built afresh without a task.
    if has_foreign_commits(repo, &state.id, state.onto, state.tip)? {
        return Ok(events);
    }

    // Most often the user has only committed something else, which takes no merge to see.
    if let Ok(changes) = repo.changes(state.onto, tip) {
        let touched: HashSet<_> = changes.into_iter().map(|change| change.path).collect();
        search.wanted.retain(|wanted| {
            let own = repo.parent_of(wanted.change).and_then(|it| repo.changes(it, wanted.change));
            own.is_ok_and(|own| own.iter().any(|change| touched.contains(&change.path)))
        });
    }
    let found = search.moved(repo, tip)?.into_iter().filter_map(|(task, found)| {
        let Holder { commit, shared } = found?;
        Some(Event::Task { task, event: TaskEvent::LandedByHand { commit, shared } })
    });
    events.extend(found);
    Ok(events)
}

/// The events for those of `tasks` whose landed commits are not themselves in `tip`.
fn relocations(repo: &Repo, state: &RunState, tasks: &[&Task], tip: Oid) -> Result<Vec<Event>> {
    let moved = Search::landed(repo, state, tasks).moved(repo, tip)?.into_iter();
    let event = |(task, found): (_, Option<Holder>)| {
        let (commit, shared) = (found.map(|it| it.commit), found.is_some_and(|it| it.shared));
        Event::Task { task, event: TaskEvent::Relocated { commit, shared } }
    };
    Ok(moved.map(event).collect())
}

/// Whether any commit from `onto` to `tip` is not one that `run` made.
pub(crate) fn has_foreign_commits(repo: &Repo, run: &RunId, onto: Oid, tip: Oid) -> Result<bool> {
    for id in if onto == tip { Vec::new() } else { repo.commits_since(&[onto], tip)? } {
        if repo.commit(id)?.trailer(RUN_TRAILER) != Some(run.as_str()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Commits that hold what `task` landed and nothing else, oldest first.
///
/// Its saved work stands in for one that git has pruned, or that is not marked as this task's.
pub(crate) fn own_changes(repo: &Repo, run: &RunId, task: &Task) -> Vec<Oid> {
    let is_own = |id: Oid| {
        repo.commit(id).is_ok_and(|commit| {
            let trailers = [RUN_TRAILER, TASK_TRAILER].map(|key| commit.trailer(key));
            trailers == [Some(run.as_str()), Some(task.name().as_str())]
        })
    };
    let saved =
        task.thread.saved.as_ref().filter(|_| task.thread.work.is_none()).map(|saved| saved.commit);
    let newest = task.landing.commits.last().copied();
    let own = |&id: &Oid| match is_own(id) {
        true => Some(id),
        false if Some(id) == newest && saved.is_some() => saved,
        false => repo.commit(id).is_ok_and(|it| labels(&it).next().is_none()).then_some(id),
    };
    task.landing.commits.iter().filter_map(own).collect()
}

fn label(trailer: &str, task: &Task) -> String {
    format!("{trailer}: {}", task.name())
}

/// The trailers that say whose work a commit is. A squashed commit has several.
fn labels(commit: &Commit) -> impl Iterator<Item = &str> {
    let lines = commit.message.lines().map(str::trim);
    lines.filter(|line| line.starts_with(TASK_TRAILER) || line.starts_with(UNDO_TRAILER))
}

/// Whether `change` would add nothing to `commit`.
fn has_work(repo: &Repo, commit: Oid, change: Oid) -> bool {
    let adds_nothing = || {
        let merged = repo.merge(repo.parent_of(change)?, commit, change)?;
        Result::<_>::Ok(merged.conflicts.is_empty() && merged.tree == repo.tree_of(commit)?)
    };
    adds_nothing().unwrap_or(false)
}

/// Whether `commit` has the work of `change`, and its parent does not.
fn brings_in(repo: &Repo, commit: Oid, change: Oid) -> bool {
    let changes = |id| repo.changes(repo.parent_of(id)?, id);
    let (Ok(own), Ok(theirs)) = (changes(change), changes(commit)) else { return false };
    let overlaps = own.iter().any(|it| theirs.binary_search_by(|to| to.path.cmp(&it.path)).is_ok());
    overlaps
        && has_work(repo, commit, change)
        && repo.parent_of(commit).is_ok_and(|parent| !has_work(repo, parent, change))
}
