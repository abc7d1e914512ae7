//! Races: one task run on several agents, each as a task of its own.
//!
//! The task itself waits. When an entrant's work passes its check, the task takes that entrant's
//! thread and work as its own, and goes on to the merge queue like any other.

use deepcode_config::plan::TaskSpec;

use super::task::{Spending, Timing};
use super::{Phase, RunState, Task, TaskId};
use crate::event::{Ending, StopReason};

/// The specs of the entrants of a race, if `spec` has one.
pub(super) fn entrants_of(spec: &TaskSpec) -> impl Iterator<Item = TaskSpec> {
    spec.entrants().map(|(name, agent)| TaskSpec {
        name,
        agent: Some(agent.clone()),
        race: Vec::new(),
        fallback: Some(Vec::new()),
        ..spec.clone()
    })
}

impl Task {
    /// Whether it has a race that is not decided.
    pub fn is_racing(&self) -> bool {
        !self.race.entrants.is_empty() && self.race.winner.is_none()
    }

    /// Whether both are entrants in one race, so that their work never merges.
    pub fn is_rival_of(&self, other: &Task) -> bool {
        self.race.racing_for.is_some() && self.race.racing_for == other.race.racing_for
    }
}

impl RunState {
    pub fn entrants<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        task.race.entrants.iter().map(|&id| self.task(id))
    }

    /// Why an entrant has no more reason to go on.
    pub fn race_is_over(&self, entrant: &Task) -> Option<StopReason> {
        let race = self.task(entrant.race.racing_for?);
        match (race.race.winner, &race.phase) {
            (Some(winner), _) => self.task(winner).agent.clone().map(StopReason::RaceLost),
            (None, Phase::Ended(Ending::Stopped { resumable: false, reason })) => {
                Some(reason.clone())
            }
            (None, _) => None,
        }
    }

    /// Brings a race up to date with its entrants.
    pub(super) fn settle_race(&mut self, id: TaskId) {
        let race = self.task(id);
        if race.is_racing() && race.phase == Phase::Blocked {
            // Doing nothing wins only where an answer is all that was asked for.
            let wants_answer = !race.spec.isolate || race.spec.output_schema.is_some();
            let is_unchanged = |entrant: &Task| entrant.phase == Phase::Ended(Ending::Unchanged);
            let entrants = || self.entrants(race);
            let passed = entrants().find(|entrant| {
                entrant.phase == Phase::Offered || (wants_answer && is_unchanged(entrant))
            });
            let undecided = entrants()
                .any(|entrant| entrant.is_on_its_way() || entrant.phase == Phase::Skipped);
            // With no winner, the race ends as the entrant that got furthest did.
            let furthest =
                entrants().min_by_key(|it| (it.thread.saved.is_none(), is_unchanged(it)));
            let stopped = entrants().find(|it| it.is_resumable()).map(|it| it.phase.clone());
            let last_resort = furthest.filter(|_| !undecided && stopped.is_none());
            if let Some(winner) = passed.or(last_resort).map(|winner| winner.id) {
                self.adopt(id, winner);
            } else if let Some(stopped) = stopped.filter(|_| !undecided) {
                self.transition(id, |_| stopped);
            }
        }
        for entrant in self.task(id).race.entrants.clone() {
            let task = self.task(entrant);
            // One that is running is the dispatcher's to stop, so that its work is saved first.
            let is_waiting =
                (task.is_on_its_way() && task.phase != Phase::Running) || task.is_resumable();
            if let Some(reason) = self.race_is_over(task).filter(|_| is_waiting) {
                self.transition(entrant, |_| {
                    Phase::Ended(Ending::Stopped { reason, resumable: false })
                });
            }
        }
    }

    fn adopt(&mut self, id: TaskId, winner: TaskId) {
        let (entrant, clock) = (self.task(winner).clone(), self.clock);
        self.tasks[winner.0].mailbox.entries.clear();
        if self.with_mail.remove(&winner) {
            self.with_mail.insert(id);
        }
        if entrant.phase == Phase::Offered {
            self.transition(winner, |_| Phase::Ended(Ending::Unchanged));
        }
        self.transition(id, |race| {
            let (phase, worked) = (entrant.phase.clone(), entrant.time_worked(clock));
            let earlier_mail = std::mem::take(&mut race.mailbox.entries);
            (race.agent, race.race.winner) = (entrant.agent, Some(winner));
            (race.thread, race.thread_of) = (entrant.thread, entrant.thread_of);
            (race.mailbox, race.landing, race.review) =
                (entrant.mailbox, entrant.landing, entrant.review);
            race.mailbox.entries.splice(..0, earlier_mail);
            race.spending = Spending { usage: race.spending.usage, ..entrant.spending };
            race.timing = Timing { worked, ..entrant.timing };
            phase
        });
    }
}
