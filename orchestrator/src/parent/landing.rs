//! A round of the merge queue: catch up with the target, merge, and land, under the target's lease.

use std::collections::HashMap;

use deepcode_merge::{Advance, Error as GitError, Oid, Replay};
use deepcode_worker::Stop;

use super::checks::{Abort, Round};
use super::{Context, wait_for};
use crate::event::{Ending, Event, Hold, RunEvent, TaskEvent};
use crate::fault::{CheckFailure, Rejection};
use crate::locate::{Search, reconcile};
use crate::plan::TaskName;
use crate::queue::Evidence;
use crate::state::{RunState, Task};
use crate::{Error, Result, review};

/// How often the target may move under us before we leave it to the user.
const RACES: usize = 3;

/// Where the target is, with the run branch built on it; `None` if it is yet to be created.
type Caught = Result<Option<Oid>, Hold>;

impl Context {
    pub(super) fn round(&self, stop: &Stop) -> Round<()> {
        let target = self.journal.read(|state| state.spec.target.clone());
        let _turn =
            wait_for(stop, || Ok(self.repo.try_target_lease(&target)?))?.ok_or(Abort::Stopped)?;
        let mut outcome = self.merge_and_land(stop);
        // Merges have no ref until they are accepted, so `git gc --prune=now` may have removed some.
        if let Err(Abort::Failed(Error::Git(GitError::Git { .. } | GitError::Object { .. }))) =
            outcome
        {
            self.repo.recover()?;
            self.write_off_lost_work()?;
            outcome = self.merge_and_land(stop);
        }
        self.keep_branch()?;
        let hold = outcome?;
        Ok(self.journal.decide(|state| {
            let is_news =
                |hold: &Hold| state.hold.as_ref() != Some(hold) && !state.accepted.is_empty();
            (
                hold.filter(is_news)
                    .map(|hold| RunEvent::Held { hold }.into())
                    .into_iter()
                    .collect(),
                Vec::new(),
            )
        })?)
    }

    fn merge_and_land(&self, stop: &Stop) -> Round<Option<Hold>> {
        self.adopt_branch()?;
        for race in 0..RACES {
            let mut caught = self.catch_up()?;
            if race == 0 && self.make_way(&caught)? {
                caught = self.catch_up()?;
            }
            if race == 0 {
                self.merge_batch(stop)?;
            }
            let from = match caught {
                Ok(from) => from,
                Err(hold) => return Ok(Some(hold)),
            };
            match self.land(from, stop)? {
                Ok(Advance::Moved) => return Ok(None),
                Ok(Advance::Raced) => {}
                Ok(Advance::Blocked(obstacle)) => {
                    return Ok(Some(Hold::Blocked { cause: obstacle.to_string() }));
                }
                Err(hold) => return Ok(Some(hold)),
            }
        }
        let target = self.journal.read(|state| state.spec.target.clone());
        Ok(Some(Hold::Blocked {
            cause: format!("{target} kept moving while the work was checked"),
        }))
    }

    /// Takes the work that waits for approval off the run branch, if it keeps other work from landing.
    fn make_way(&self, caught: &Caught) -> Result<bool> {
        let is_in_the_way = self.journal.read(|state| {
            let is_mixed = (1..state.accepted.len()).contains(&review::landable(state));
            review::is_out_of_order(state)
                || state.branch_outdated
                || (is_mixed && matches!(caught, Err(Hold::Diverged { .. })))
        });
        let requeues = is_in_the_way && !self.branch_edited()?;
        self.journal.record(requeues.then_some(RunEvent::Requeued)).map(|()| requeues)
    }

    /// Replays what has not landed onto whatever the target has become.
    fn catch_up(&self) -> Result<Caught> {
        let (target, onto, tip, unborn) = self.journal.read(|state| {
            let spec = &state.spec;
            (
                spec.target.clone(),
                state.onto,
                state.tip,
                (spec.detached || spec.unborn) && state.onto == spec.target_tip,
            )
        });
        let now = match self.target_tip()? {
            Some(now) if now == onto => return Ok(Ok(Some(now))),
            Some(now) => now,
            None if unborn => return Ok(Ok(None)),
            None => {
                return Ok(Err(Hold::Blocked {
                    cause: format!("the branch {target} no longer exists"),
                }));
            }
        };
        if tip != onto || !self.repo.contains(now, onto)? {
            self.notice_rewrites()?;
        }
        let (onto, tip, accepted) =
            self.journal.read(|state| (state.onto, state.tip, Search::accepted(state)));
        let (tip, rewritten) = match self.repo.replay(onto, tip, now)? {
            Replay::Done { tip, rewritten } => (tip, follow(&accepted, rewritten)),
            Replay::Conflicted(conflicts) => {
                let conflicts = conflicts.into_iter().map(|conflict| conflict.path).collect();
                return Ok(Err(Hold::Diverged { conflicts }));
            }
        };
        let (kept, mut emptied): (Vec<_>, Vec<_>) =
            rewritten.into_iter().partition(|it| it.1.is_some());
        // The user's own commits on the run branch land only along with a task.
        if emptied.len() == accepted.wanted.len() && tip != now {
            emptied.clear();
        }
        let commits = kept.into_iter().filter_map(|(task, new)| Some((task, new?))).collect();
        let unchanged = emptied.into_iter().map(|(task, _)| Event::Task {
            task,
            event: TaskEvent::Ended { ending: Ending::Unchanged },
        });
        let gathered = RunEvent::Gathered { onto: now, tip, commits };
        self.journal.record([gathered.into()].into_iter().chain(unchanged))?;
        Ok(Ok(Some(now)))
    }

    /// Lands the start of the run branch, as far as it waits for nobody, and says what holds the rest.
    fn land(&self, from: Option<Oid>, stop: &Stop) -> Round<Result<Advance, Hold>> {
        if let Some((last, tasks)) = self.journal.read(landable) {
            if let Some(failure) = self.failure_on(last, &tasks, stop)? {
                let withdrawn: Vec<_> = self.journal.read(|state| {
                    let fault = Rejection::Check { failure: failure.clone(), clash: None };
                    let withdraw =
                        |task: &Task| Some(task.event(review::withdraw(state, task, &fault)?));
                    tasks.iter().filter_map(|name| withdraw(state.find(name)?)).collect()
                });
                if withdrawn.is_empty() {
                    return Ok(Err(Hold::Red { failure }));
                }
                self.journal.record(withdrawn)?;
                return self.land(from, stop);
            }
            match self.move_target(from, last)? {
                Ok(Advance::Moved) => {}
                other => return Ok(other),
            }
        }
        let (tip, held): (_, Vec<_>) = self.journal.read(|state| {
            (state.tip, state.accepted().map(|(task, _)| task.name().clone()).collect())
        });
        if held.is_empty() {
            return Ok(Ok(Advance::Moved));
        }
        let failure = self.failure_on(tip, &held, stop)?;
        Ok(Err(failure.map_or(Hold::Review, |failure| Hold::Red { failure })))
    }

    /// How the check fails on a commit of the run branch that has the work of `tasks`, if it does.
    fn failure_on(
        &self,
        commit: Oid,
        tasks: &[TaskName],
        stop: &Stop,
    ) -> Round<Option<CheckFailure>> {
        let (onto, red_base) = self.journal.read(|state| (state.onto, state.red_base.is_some()));
        if commit == onto {
            return Ok(None);
        }
        if !self.passes(commit, tasks.into(), stop)?
            && !red_base
            && self.evidence(commit)? == Evidence::FailedOnce
        {
            self.check(commit, tasks.into(), stop)?;
        }
        let tree = self.repo.tree_of(commit)?;
        Ok(self.journal.read(|state| state.failure_on(tree).cloned()))
    }

    /// Moves the target to `last`, a commit of the run branch that has passed the check.
    fn move_target(&self, from: Option<Oid>, mut last: Oid) -> Result<Result<Advance, Hold>> {
        let (target, onto, tip, accepted, is_ours) = self.journal.read(|state| {
            let target = state.spec.target.clone();
            (target, state.onto, state.tip, Search::accepted(state), !state.branch_edited)
        });
        if last != onto {
            let commits: Vec<_> = accepted.wanted.iter().map(|it| it.commit).collect();
            if is_ours && !self.are_whole(&commits)? {
                return Err(GitError::Object { id: last, cause: "git has pruned it".into() }.into());
            }
            let mut signed = match self.repo.sign(onto, last) {
                Err(error @ GitError::Signing(_)) => {
                    return Ok(Err(Hold::Blocked { cause: error.to_string() }));
                }
                signed => signed?,
            };
            if let Some(&(_, new)) = signed.last() {
                let Replay::Done { tip, rewritten } = self.repo.replay(last, tip, new)? else {
                    return Ok(Ok(Advance::Raced));
                };
                signed.extend(rewritten.into_iter().filter_map(|(old, new)| Some((old, new?))));
                let commits = follow(&accepted, signed);
                self.journal.record([RunEvent::Gathered { onto, tip, commits }])?;
                last = new;
            }
            self.journal.confirm_lease()?;
            match self.repo.advance(&target, from, last, true)? {
                Advance::Moved => {}
                other => return Ok(Ok(other)),
            }
        }
        let tree = self.repo.tree_of(last)?;
        let checked = self.journal.read(|state| {
            state.settings.check.is_some() && state.evidence(tree) == Evidence::Passed
        });
        self.journal.record([RunEvent::Landed { tip: last, checked }])?;
        Ok(Ok(Advance::Moved))
    }

    /// Where the target is now. What is built on that must not outlast it in a power cut.
    pub(super) fn target_tip(&self) -> Result<Option<Oid>> {
        let (target, base) =
            self.journal.read(|state| (state.spec.target.clone(), state.spec.base));
        let tip = self.repo.tip(&target)?;
        self.repo.flush_history(&target, tip.unwrap_or(base))?;
        Ok(tip)
    }

    /// Where new work starts: the run branch as it would be if it caught up with the target now, and
    /// for a `task` that goes ahead of held work, without that.
    pub(super) fn start_point(&self, task: Option<&Task>) -> Result<Oid> {
        let (onto, tip) = self.journal.read(|state| match task {
            Some(task) if review::goes_ahead(state, task) => {
                (state.onto, landable(state).map_or(state.onto, |(last, _)| last))
            }
            _ => (state.onto, state.tip),
        });
        Ok(match self.target_tip()? {
            Some(now) if tip == onto => now,
            Some(now) => match self.repo.replay(onto, tip, now)? {
                Replay::Done { tip, .. } => tip,
                Replay::Conflicted(_) => tip,
            },
            None => tip,
        })
    }

    /// Records what the user has done to the target.
    pub(super) fn notice_rewrites(&self) -> Result<()> {
        self.journal.record(reconcile(&self.repo, &self.journal.read(RunState::clone))?)
    }
}

/// The last commit of the run branch that is free to land, and the tasks up to there.
fn landable(state: &RunState) -> Option<(Oid, Vec<TaskName>)> {
    let free: Vec<_> = state.accepted().take(review::landable(state)).collect();
    let last = if free.len() == state.accepted.len() { state.tip } else { free.last()?.1 };
    let tasks: Vec<_> = free.into_iter().map(|(task, _)| task.name().clone()).collect();
    (!tasks.is_empty()).then_some((last, tasks))
}

/// The accepted tasks whose commits were `rewritten`, each with what became of its own.
fn follow<T: Copy>(accepted: &Search, rewritten: Vec<(Oid, T)>) -> Vec<(TaskName, T)> {
    let new: HashMap<_, _> = rewritten.into_iter().collect();
    accepted.wanted.iter().filter_map(|it| Some((it.task.clone(), *new.get(&it.commit)?))).collect()
}
