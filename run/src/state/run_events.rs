//! What each event about the whole run does to its state.

use deepcode_config::plan::TaskSpec;
use deepcode_merge::Oid;

use super::race::entrants_of;
use super::{Bar, Evidence, Phase, Progress, RunState, RunningCheck, Task, TaskId, weight};
use crate::event::{Ending, RunEvent, StopReason};
use crate::mail::ParentMail;
use crate::rejection::CheckFailure;

impl RunState {
    pub(super) fn apply_to_run(&mut self, event: &RunEvent) {
        match event {
            RunEvent::RunStarted { .. } => {}
            RunEvent::TasksAdded { tasks } => self.add(tasks),
            RunEvent::TakenOver => {
                if self.settings != self.spec.settings {
                    self.settings = self.spec.settings.clone();
                    self.verdicts.clear();
                }
                self.verdicts.retain(|_, tally| tally.evidence() == Evidence::Passed);
                (self.failure, self.failed_checks, self.is_red) = (None, 0, false);
                self.checking.clear();
                self.barred.clear();
            }
            RunEvent::Amended { amendment } => {
                amendment.apply(&mut self.settings);
                if amendment.lasting {
                    amendment.apply(&mut self.spec.settings);
                }
                if amendment.changes_commands() {
                    self.verdicts.clear();
                    (self.red_base, self.failed_checks, self.is_red) = (None, 0, false);
                }
            }
            RunEvent::Halted { reason } => {
                self.checking.clear();
                // Dependents first, so that they stop rather than count as skipped.
                let mut unfinished = self.ids(Task::is_on_its_way);
                unfinished.sort_by_cached_key(|&id| self.task(id).phase != Phase::Blocked);
                for id in unfinished {
                    self.transition(id, |task| stop(task, reason));
                }
            }
            RunEvent::Resumed { finished_only } => {
                self.barred.clear();
                let wanted =
                    |task: &Task| !finished_only || task.thread.progress == Progress::Offered;
                let mut stopped = self.ids(|task| task.is_resumable() && wanted(task));
                stopped.sort_by_cached_key(|&id| self.task(id).queueing.ticket);
                for id in stopped {
                    self.transition(id, |task| task.waiting_phase());
                }
            }
            RunEvent::Paused { agent, until } => {
                let paused = self.paused.entry(agent.clone()).or_default();
                *paused = (*until).max(*paused);
            }
            RunEvent::Barred { agent, reason, out_of_quota } => {
                let bar = Bar { reason: reason.clone(), out_of_quota: *out_of_quota };
                self.barred.insert(agent.clone(), bar);
            }
            RunEvent::CheckStarted { number, tree, tasks } => {
                let (number, tree, tasks, since) = (*number, *tree, tasks.clone(), self.changed_at);
                self.checking.retain(|check| check.number != number);
                self.checking.push(RunningCheck { number, tree, tasks, since });
                self.checks_begun += 1;
            }
            RunEvent::Checked { number, tree, failure } => {
                self.note_verdict(*number, *tree, failure.as_ref());
            }
            RunEvent::CheckCancelled { number } => self.checking.retain(|it| it.number != *number),
            RunEvent::Gathered { onto, tip, commits } => {
                self.is_red &= *onto == self.onto;
                (self.onto, self.tip, self.hold) = (*onto, *tip, None);
                self.branch_edited &= onto != tip;
                for (name, commit) in commits {
                    if let Some(id) = self.find(name).map(|task| task.id) {
                        self.transition(id, |_| Phase::Accepted(*commit));
                    }
                }
            }
            RunEvent::BranchMoved { tip } => self.branch_at = *tip,
            RunEvent::BranchEdited => self.branch_edited = true,
            RunEvent::Unwound => self.take_off_branch(|task| {
                task.review.unwound = true;
                stop(task, &StopReason::Unwound)
            }),
            RunEvent::Requeued => self.take_off_branch(|task| match task.landing.undoing {
                true => Phase::Offered,
                false => task.waiting_phase(),
            }),
            RunEvent::Landed { tip, checked } => {
                let mut landed: Vec<_> =
                    self.accepted().map(|(task, commit)| (task.id, commit)).collect();
                match landed.iter().position(|(_, commit)| commit == tip) {
                    Some(last) if *tip != self.tip => landed.truncate(last + 1),
                    _ => (self.tip, self.branch_edited) = (*tip, false),
                }
                (self.onto, self.hold) = (*tip, None);
                for (id, commit) in landed {
                    self.transition(id, |task| task.land(commit, commit, *checked));
                }
                if !self.holds_work() {
                    self.note_all_landed();
                }
            }
            RunEvent::Denied { by, denial } => self.denials.push((by.clone(), denial.clone())),
            RunEvent::EditsSaved { edits } => self.saved_edits.push(edits.clone()),
            RunEvent::Held { hold } => self.hold = Some(hold.clone()),
            RunEvent::Released => self.hold = None,
            RunEvent::ParentMailed { id, from, text, informs } => {
                self.last_mail = id.0;
                let (from, text, informs) = (from.clone(), text.clone(), *informs);
                self.notes.push(ParentMail { id: *id, from, text, at: self.changed_at, informs });
            }
            RunEvent::Failed { cause } => self.failure = Some(cause.clone()),
        }
    }

    fn take_off_branch(&mut self, change: impl Fn(&mut Task) -> Phase) {
        (self.tip, self.hold, self.branch_edited) = (self.onto, None, false);
        let mut taken: Vec<_> = self.accepted.iter().map(|&(_, id)| id).collect();
        taken.extend(self.duplicates.iter().filter(|&&id| self.task(id).review.duplicate));
        (self.duplicates, self.branch_outdated) = (Vec::new(), false);
        for id in taken {
            self.transition(id, &change);
        }
    }

    pub(super) fn note_all_landed(&mut self) {
        self.branch_outdated = false;
        self.duplicates.drain(..).for_each(|id| self.tasks[id.0].review.duplicate = false);
    }

    fn ids(&self, wanted: impl Fn(&Task) -> bool) -> Vec<TaskId> {
        self.tasks.iter().filter(|task| wanted(task)).map(|task| task.id).collect()
    }

    fn note_verdict(&mut self, number: u32, tree: Oid, failure: Option<&CheckFailure>) {
        self.checks += 1;
        let tally = self.verdicts.entry(tree).or_default();
        tally.add(failure);
        self.flaky += u32::from(tally.failures > 0 && tally.evidence() == Evidence::Passed);
        self.failed_checks += u32::from(failure.is_some());
        self.round.has_failure |= failure.is_some();
        let check = self.checking.extract_if(.., |check| check.number == number).next();
        let is_base = check.is_some_and(|check| check.tasks.is_empty());
        match tally.evidence() {
            Evidence::Passed => self.is_red = false,
            Evidence::Failed => self.is_red |= is_base,
            Evidence::Unknown | Evidence::FailedOnce => {}
        }
        if is_base && self.tip == self.onto {
            self.red_base = failure.cloned();
        }
    }

    fn add(&mut self, specs: &[TaskSpec]) {
        let first = self.tasks.len();
        for spec in specs {
            let id = self.push(spec.clone());
            for entrant in entrants_of(spec) {
                let entrant = self.push(entrant);
                self.tasks[entrant.0].race.racing_for = Some(id);
                self.tasks[id.0].race.entrants.push(entrant);
            }
        }
        let end = self.tasks.len();
        let added = || (first..end).map(TaskId);
        for id in added() {
            self.link_needs(id);
        }
        self.rank(first);
        for id in added() {
            let rank = self.task(self.task(id).race.racing_for.unwrap_or(id)).queueing.rank;
            self.transition(id, |task| {
                task.queueing.rank = rank;
                task.waiting_phase()
            });
        }
    }

    fn push(&mut self, spec: TaskSpec) -> TaskId {
        let id = TaskId(self.tasks.len());
        self.by_name.insert(spec.name.folded(), id);
        self.tasks.push(Task::new(id, spec, &self.settings));
        id
    }

    /// Connects a task to the needs that its spec names, in place of any that it had.
    pub(super) fn link_needs(&mut self, id: TaskId) {
        for need in std::mem::take(&mut self.tasks[id.0].needs) {
            self.tasks[need.0].queueing.dependents.retain(|&dependent| dependent != id);
        }
        let names = &self.task(id).spec.needs;
        let needs: Vec<_> = names.iter().filter_map(|name| Some(self.find(name)?.id)).collect();
        let mut unmet = (0, 0);
        for need in &needs {
            let weight = weight(self.task(*need).need_state());
            unmet = (unmet.0 + weight.0, unmet.1 + weight.1);
            self.tasks[need.0].queueing.dependents.push(id);
        }
        (self.tasks[id.0].needs, self.tasks[id.0].queueing.unmet) = (needs, unmet);
    }

    /// Gives the tasks from `first` on the length of their longest chain of dependents.
    fn rank(&mut self, first: usize) {
        let mut waiting: Vec<_> =
            self.tasks[first..].iter().map(|task| task.queueing.dependents.len()).collect();
        let mut ranked: Vec<_> =
            (first..self.tasks.len()).filter(|at| waiting[at - first] == 0).collect();
        while let Some(at) = ranked.pop() {
            let rank = self.tasks[at].queueing.rank + 1;
            for TaskId(need) in
                self.tasks[at].needs.clone().into_iter().filter(|need| need.0 >= first)
            {
                self.tasks[need].queueing.rank = self.tasks[need].queueing.rank.max(rank);
                waiting[need - first] -= 1;
                ranked.extend((waiting[need - first] == 0).then_some(need));
            }
        }
    }
}

/// An undo that is cut short leaves the task landed.
fn stop(task: &mut Task, reason: &StopReason) -> Phase {
    task.mailbox.interrupted = false;
    task.thread.leave_slot();
    if std::mem::take(&mut task.landing.undoing) {
        task.landing.remark = Some("its undo was cut short".into());
        return Phase::Landed;
    }
    Phase::Ended(Ending::Stopped { reason: reason.clone(), resumable: true })
}
