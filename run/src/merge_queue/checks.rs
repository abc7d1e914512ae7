//! Sharing the machine's capacity among the checks that would tell us something.

use std::collections::HashSet;

use deepcode_merge::Oid;

use super::{Action, Check};
use crate::event::Millis;
use crate::state::{RunState, RunningCheck, TaskId};

/// A failure among so few changes is found in one more step.
const SHORT_STRETCH: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub commit: Oid,
    pub tree: Oid,
    pub adds: Adds,
}

/// Whose work a check judges.
#[derive(Clone, Copy)]
pub(super) enum Adds {
    Nothing,
    Task(TaskId),
    /// The first so many of the line, or of the run branch.
    Line(usize),
    Branch(usize),
}

/// The checks whose verdicts matter. Any other is cancelled.
#[derive(Default)]
pub(super) struct Wanted {
    /// Each of these is needed, the most urgent first.
    pub needed: Vec<Candidate>,
    /// Each has the untried trees between a pass and a failure, in order.
    pub searches: Vec<Vec<Candidate>>,
    /// The untried trees beyond the last pass, where none has failed.
    pub ahead: Vec<Candidate>,
    /// From this one of them on, two passes are needed.
    pub last_in_doubt: Option<usize>,
    pub is_more_to_come: bool,
    /// These are run only on capacity that would be idle.
    pub spare: Vec<Candidate>,
}

impl Wanted {
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    fn all(&self) -> impl Iterator<Item = &Candidate> {
        let searched = self.searches.iter().flatten();
        self.needed.iter().chain(searched).chain(&self.ahead).chain(&self.spare)
    }

    /// The checks to cancel and to start.
    pub fn actions(&self, state: &RunState, now: Millis) -> Vec<Action> {
        let trees: HashSet<_> = self.all().map(|candidate| candidate.tree).collect();
        let (running, idle): (Vec<_>, Vec<_>) =
            state.checking.iter().partition(|check| trees.contains(&check.tree));
        let free = state.capacity.jobs.saturating_sub(running.len());
        let mut plan = Plan { state, now, running, starting: Vec::new(), free };
        self.needed.iter().for_each(|candidate| plan.start(candidate));
        // Each search gets one before any gets more.
        for (at, search) in self.searches.iter().enumerate() {
            let others = self.searches.len() - at - 1 + usize::from(!self.ahead.is_empty());
            let has_one = search.iter().any(|it| plan.has(it));
            plan.split(search, plan.free.saturating_sub(others).max(usize::from(!has_one)));
        }
        plan.go_ahead(&self.ahead, self.is_more_to_come);
        self.last_in_doubt.into_iter().for_each(|at| plan.run_twice(&self.ahead[at..]));
        self.spare.iter().for_each(|candidate| plan.start(candidate));

        let cancelled = idle.iter().map(|check| Action::Cancel(check.number));
        let numbered = plan.starting.iter().zip(state.checks_begun + 1..);
        let started = numbered.map(|(it, number)| {
            let tasks = it.adds.tasks(state).into_iter().map(|id| state.task(id).name().clone());
            Action::Check(Check {
                number,
                commit: it.commit,
                tree: it.tree,
                tasks: tasks.collect(),
            })
        });
        cancelled.chain(started).collect()
    }
}

impl Adds {
    fn tasks(self, state: &RunState) -> Vec<TaskId> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Task(id) => vec![id],
            Self::Line(count) => {
                state.merged().iter().take(count).map(|it| it.offer.task).collect()
            }
            Self::Branch(count) => state.accepted().take(count).map(|(it, _)| it.id).collect(),
        }
    }
}

struct Plan<'a> {
    state: &'a RunState,
    now: Millis,
    running: Vec<&'a RunningCheck>,
    starting: Vec<Candidate>,
    free: usize,
}

impl Plan<'_> {
    /// How long its check has been running.
    fn age(&self, candidate: &Candidate) -> Option<Millis> {
        let running = self.running.iter().find(|check| check.tree == candidate.tree);
        let is_starting = self.starting.iter().any(|it| it.tree == candidate.tree);
        running.map(|check| (self.now - check.since).max(0)).or(is_starting.then_some(0))
    }

    fn has(&self, candidate: &Candidate) -> bool {
        self.age(candidate).is_some()
    }

    fn start(&mut self, candidate: &Candidate) {
        if self.free > 0 && !self.has(candidate) {
            self.free -= 1;
            self.starting.push(*candidate);
        }
    }

    /// If just one check of `trees` has only just begun, starts a second of the same tree.
    fn run_twice(&mut self, trees: &[Candidate]) {
        let all =
            self.running.iter().map(|it| it.tree).chain(self.starting.iter().map(|it| it.tree));
        let count = all.filter(|tree| trees.iter().any(|it| it.tree == *tree)).count();
        let only = self.starting.iter().find(|it| trees.iter().any(|other| other.tree == it.tree));
        if let Some(&only) = only.filter(|_| count == 1 && self.free > 0) {
            self.free -= 1;
            self.starting.push(only);
        }
    }

    /// Starts up to `count` more of `trees`, so that the stretches between checks are shortest.
    fn split(&mut self, trees: &[Candidate], count: usize) {
        // A verdict that is about to come will say where to look.
        let usual = self.state.capacity.duration;
        if trees
            .iter()
            .filter_map(|it| self.age(it))
            .any(|age| (usual / 2..usual * 2).contains(&age))
        {
            return;
        }
        let mut stretches: Vec<_> = trees.split(|it| self.has(it)).map(|it| (it, 0)).collect();
        for _ in 0..count.min(self.free) {
            let open = stretches.iter_mut().rev().filter(|(trees, cuts)| *cuts < trees.len());
            if let Some((_, cuts)) =
                open.max_by_key(|(trees, cuts)| 60 * (trees.len() + 1) / (cuts + 1))
            {
                *cuts += 1;
            }
        }
        for (trees, cuts) in stretches {
            (1..=cuts).for_each(|cut| self.start(&trees[(trees.len() + 1) * cut / (cuts + 1) - 1]));
        }
    }

    /// Checks the end of the line, and where there is room, trees on the way there.
    fn go_ahead(&mut self, trees: &[Candidate], is_more_to_come: bool) {
        let Some((tip, before)) = trees.split_last() else { return };
        let (jobs, usual) = (self.state.capacity.jobs, self.state.capacity.duration);
        // Spaced evenly, they are never all under way when the last work arrives.
        let newest = trees.iter().filter_map(|it| self.age(it)).min();
        if !self.has(tip)
            && is_more_to_come
            && newest.is_some_and(|age| age < usual / jobs as Millis)
        {
            return;
        }
        self.start(tip);
        let stretch = before.rsplit(|it| self.has(it)).next().unwrap_or_default();
        let room = self.free.saturating_sub(is_more_to_come.into());
        match self.state.round.has_failure {
            true => self.split(before, room),
            false if self.age(tip) == Some(0) && newest != Some(0) => {
                self.split(stretch, room.min(stretch.len() / SHORT_STRETCH));
            }
            false => {}
        }
    }
}
