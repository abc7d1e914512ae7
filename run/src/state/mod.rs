//! A run's state: a pure fold over its events, with the indexes that keep each decision cheap.

mod line;
mod race;
mod round;
mod run_events;
mod speculation;
mod tally;
mod task;
mod task_events;
mod thread;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use deepcode_config::plan::TaskName;
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::Oid;
use deepcode_merge::slot::SavedEdits;
use deepcode_types::{RunId, Usage};

pub use self::line::{Line, Merge, Offer};
pub(crate) use self::line::{Outcome, PassedOver};
pub(crate) use self::round::Round;
pub use self::round::{Capacity, Fact, Stacked};
pub use self::speculation::Discarded;
pub(crate) use self::tally::Tally;
pub use self::tally::{Evidence, RunningCheck};
use self::task::NeedState;
pub(crate) use self::task::agent_of;
pub use self::task::{Landing, Mailbox, Phase, Race, Spending, Task, TaskId};
pub use self::thread::{Brief, Carried, Progress, SlotSession, Thread};
use crate::event::{Event, Hold, Millis, RunEvent, RunSpec, StopReason};
use crate::mail::{MailId, ParentMail, Sender};
use crate::rejection::CheckFailure;

/// Repairs go first, then the tasks with the longest chain of dependents, then the plan's order.
pub(crate) type Priority = (Reverse<bool>, Reverse<u32>, TaskId);

/// Gives a task's new phase. It is boxed so that what follows a change is compiled once.
type Change<'a> = Box<dyn FnOnce(&mut Task) -> Phase + 'a>;

/// Why an agent takes no tasks.
#[derive(Clone, Debug, PartialEq)]
pub struct Bar {
    pub reason: String,
    pub out_of_quota: bool,
}

#[derive(Clone, Debug)]
pub struct RunState {
    pub id: RunId,
    pub spec: RunSpec,
    /// The frozen settings, with any amendment that lasts only as long as this coordinator.
    pub settings: Settings,
    pub started_at: Millis,
    pub changed_at: Millis,
    /// How long the run has had a coordinator, up to `changed_at`.
    pub clock: Millis,
    /// The target's commit that the run branch builds on.
    pub onto: Oid,
    /// The run branch's commit. It is `onto` when all that was accepted has landed.
    pub tip: Oid,
    /// Where we last put the run branch's ref, which exists only while work waits on it.
    pub branch_at: Option<Oid>,
    /// Whether the user has made the run branch their own.
    pub branch_edited: bool,
    /// Whether the run branch still has the commit of a task that was landed by hand.
    pub(crate) branch_outdated: bool,
    /// Whether any task's work was found in a commit of the user's, which `onto` may not contain.
    pub relocated: bool,
    /// The tasks that are unchanged only as long as the work on the run branch stays there.
    duplicates: Vec<TaskId>,
    pub hold: Option<Hold>,
    pub saved_edits: Vec<SavedEdits>,
    /// What the sandbox has refused, and to which task.
    pub denials: Vec<(Option<TaskName>, deepcode_types::Denial)>,
    pub usage: Usage,
    /// How many times the run's check has run, and how many failures did not come back.
    pub checks: u32,
    pub flaky: u32,
    /// Oldest first.
    pub checking: Vec<RunningCheck>,
    /// How many have begun, whether or not they gave a verdict.
    pub checks_begun: u32,
    /// How many have failed under this coordinator.
    pub(crate) failed_checks: u32,
    /// Whether the check fails with no new work merged, and has passed on nothing since.
    pub(crate) is_red: bool,
    pub discarded: Discarded,
    /// How the run's check failed on the base.
    pub red_base: Option<CheckFailure>,
    pub paused: BTreeMap<AgentName, Millis>,
    pub barred: BTreeMap<AgentName, Bar>,
    /// By tree.
    verdicts: HashMap<Oid, Tally>,
    tasks: Vec<Task>,
    by_name: HashMap<String, TaskId>,
    /// Queued tasks by agent, so that a paused agent's tasks cost nothing to pass over.
    pub(crate) queued: BTreeMap<Option<AgentName>, BTreeSet<Priority>>,
    pub(crate) running: BTreeSet<TaskId>,
    pub(crate) offered: BTreeSet<(u64, TaskId)>,
    pub(crate) accepted: BTreeSet<(u64, TaskId)>,
    /// Finished tasks that wait for a need.
    offered_ahead: BTreeSet<TaskId>,
    speculating: BTreeSet<TaskId>,
    tickets: u64,
    /// Why the last coordinator gave up, if it could say.
    failure: Option<String>,
    notes: Vec<ParentMail>,
    last_mail: u64,
    /// The tasks that have mail waiting.
    with_mail: BTreeSet<TaskId>,
    /// The races that the event being applied has touched.
    changed_races: BTreeSet<TaskId>,
    pub(crate) round: Round,
    /// Like the round, these two are not stored.
    pub(crate) untried_base: Option<(Oid, Oid)>,
    pub(crate) capacity: Capacity,
}

impl RunState {
    pub fn new(id: RunId, spec: RunSpec, at: Millis) -> Self {
        Self {
            id,
            settings: spec.settings.clone(),
            started_at: at,
            changed_at: at,
            clock: 0,
            onto: spec.target_tip,
            tip: spec.target_tip,
            spec,
            branch_at: None,
            branch_edited: false,
            branch_outdated: false,
            relocated: false,
            duplicates: Vec::new(),
            hold: None,
            saved_edits: Vec::new(),
            denials: Vec::new(),
            usage: Usage::default(),
            checks: 0,
            flaky: 0,
            checking: Vec::new(),
            checks_begun: 0,
            failed_checks: 0,
            is_red: false,
            discarded: Discarded::default(),
            offered_ahead: BTreeSet::new(),
            speculating: BTreeSet::new(),
            untried_base: None,
            capacity: Capacity::default(),
            red_base: None,
            paused: BTreeMap::new(),
            barred: BTreeMap::new(),
            verdicts: HashMap::new(),
            tasks: Vec::new(),
            by_name: HashMap::new(),
            queued: BTreeMap::new(),
            running: BTreeSet::new(),
            offered: BTreeSet::new(),
            accepted: BTreeSet::new(),
            tickets: 0,
            failure: None,
            notes: Vec::new(),
            last_mail: 0,
            with_mail: BTreeSet::new(),
            changed_races: BTreeSet::new(),
            round: Round::default(),
        }
    }

    pub fn apply(&mut self, at: Millis, event: &Event) {
        if !matches!(event, Event::Run(RunEvent::TakenOver)) {
            self.clock += (at - self.changed_at).max(0);
        }
        self.changed_at = at;
        match event {
            Event::Run(event) => self.apply_to_run(event),
            Event::Task { task, event } => {
                if let Some(id) = self.find(task).map(|task| task.id) {
                    self.apply_to_task(id, event);
                }
            }
        }
        while let Some(race) = self.changed_races.pop_first() {
            self.settle_race(race);
        }
    }

    /// In the order in which they were added.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    pub fn task(&self, id: TaskId) -> &Task {
        &self.tasks[id.0]
    }

    /// The task of this name, whatever its case.
    pub fn find(&self, name: &TaskName) -> Option<&Task> {
        self.by_name.get(&name.folded()).map(|&id| self.task(id))
    }

    /// The tasks that the user asked for, which leaves out the entrants of races.
    pub fn planned(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.race.racing_for.is_none())
    }

    /// What tasks have sent to the parent since the message `read`.
    pub fn notes_after(&self, read: Option<MailId>) -> &[ParentMail] {
        &self.notes[self.notes.partition_point(|note| Some(note.id) <= read)..]
    }

    /// The last question of each task that is in a turn, unless the parent has written to it since.
    pub fn questions(&self) -> impl Iterator<Item = &ParentMail> {
        self.running().filter(|task| task.is_in_turn()).filter_map(|task| {
            let began = self.changed_at - task.time_in_phase(self.clock);
            let mut recent = self.notes.iter().rev().take_while(|note| note.at >= began);
            let asked = recent.find(|note| note.from == *task.name() && !note.informs)?;
            let mut mail = task.mailbox.entries.iter().map(|entry| &entry.mail);
            (!mail.any(|mail| mail.id > asked.id && mail.from == Sender::Parent)).then_some(asked)
        })
    }

    pub fn with_mail(&self) -> impl Iterator<Item = &Task> {
        self.with_mail.iter().map(|&id| self.task(id))
    }

    /// The id of the next message, or of one `later` than that.
    pub fn next_mail(&self, later: usize) -> MailId {
        MailId(self.last_mail + 1 + later as u64)
    }

    /// Whether the settings were changed for this coordinator only.
    pub fn is_amended(&self) -> bool {
        self.settings != self.spec.settings
    }

    /// The tasks that are in a slot.
    pub fn running(&self) -> impl Iterator<Item = &Task> {
        self.running.iter().map(|&id| self.task(id))
    }

    /// Whether any task is queued, running or in the merge queue. A blocked one waits for such a task.
    pub fn is_busy(&self) -> bool {
        let is_postponed =
            |task: &Task| task.phase == Phase::Blocked && task.speculation.outcome.is_some();
        self.is_working() || !self.offered.is_empty() || self.speculating().any(is_postponed)
    }

    /// The event that stops the unfinished tasks of a run whose coordinator is gone.
    pub fn cut_off(&self) -> Event {
        let reason = self.failure.clone().map_or(StopReason::CoordinatorGone, StopReason::Trouble);
        RunEvent::Halted { reason }.into()
    }

    /// The event for a target that has come to `tip`, a commit of the run branch with this `tree`.
    pub fn landed(&self, tip: Oid, tree: Oid) -> Event {
        let checked =
            self.settings.checks.check.is_some() && self.evidence(tree) == Evidence::Passed;
        RunEvent::Landed { tip, checked }.into()
    }

    /// Whether work waits on the run branch.
    pub fn holds_work(&self) -> bool {
        !self.accepted.is_empty()
    }

    /// Whether any task is in a slot, or could be.
    pub fn is_working(&self) -> bool {
        !(self.queued.is_empty() && self.running.is_empty())
    }

    /// The tasks in the merge queue, in its order.
    pub(crate) fn offered(&self) -> impl Iterator<Item = &Task> {
        self.offered.iter().map(|&(_, id)| self.task(id))
    }

    /// Those, and the tasks that will join them once their needs are accepted.
    pub(crate) fn offers(&self) -> impl Iterator<Item = &Task> {
        self.offered().chain(self.offered_ahead.iter().map(|&id| self.task(id)))
    }

    /// The tasks on the run branch, in its order, with their commits.
    pub fn accepted(&self) -> impl Iterator<Item = (&Task, Oid)> {
        self.accepted.iter().map(|&(_, id)| self.task(id)).filter_map(|task| match task.phase {
            Phase::Accepted(commit) => Some((task, commit)),
            _ => None,
        })
    }

    /// What is known of the run's check on `tree`. With no check, every tree will do.
    pub fn evidence(&self, tree: Oid) -> Evidence {
        match self.verdicts.get(&tree) {
            _ if self.settings.checks.check.is_none() => Evidence::Passed,
            None => Evidence::Unknown,
            Some(tally) => tally.evidence(),
        }
    }

    /// How often the check has passed on `tree`, if that outweighs its failures.
    pub(crate) fn passes(&self, tree: Oid) -> u32 {
        let tally = self.verdicts.get(&tree).filter(|it| it.evidence() == Evidence::Passed);
        tally.map_or(0, |it| it.passes)
    }

    pub(crate) fn failure_on(&self, tree: Oid) -> Option<&CheckFailure> {
        self.verdicts.get(&tree)?.failure()
    }

    /// Changes a task through `change`, which gives its new phase. The indexes and its dependents
    /// follow, without recursion, as a chain may be thousands long.
    fn transition(&mut self, id: TaskId, change: impl FnOnce(&mut Task) -> Phase) {
        self.transition_boxed(id, Box::new(change));
    }

    fn transition_boxed(&mut self, id: TaskId, change: Change<'_>) {
        let mut pending = self.change_phase(id, change);
        while let Some(id) = pending.pop() {
            let task = self.task(id);
            let waits = matches!(
                task.phase,
                Phase::Blocked | Phase::Skipped | Phase::Queued | Phase::Offered
            );
            if waits && !task.landing.undoing && task.phase != task.waiting_phase() {
                pending.extend(self.change_phase(id, Box::new(|task| task.waiting_phase())));
            }
        }
    }

    /// Returns the dependents whose needs now stand differently.
    fn change_phase(&mut self, id: TaskId, change: Change<'_>) -> Vec<TaskId> {
        self.index(id, false);
        let task = &mut self.tasks[id.0];
        let before = task.need_state();
        self.changed_races
            .extend(task.race.racing_for.or((!task.race.entrants.is_empty()).then_some(id)));
        task.timing.worked = task.time_worked(self.clock);
        task.timing.attempt_time += task.timing.ready_at.take().map_or(0, |at| self.clock - at);
        (task.review.unwound, task.review.duplicate) = (false, false);
        let phase = change(task);
        // A commit that is rewritten keeps its place on the run branch.
        if !matches!(task.phase, Phase::Accepted(_)) {
            self.tickets += 1;
            task.queueing.ticket = self.tickets;
        }
        (task.phase, task.timing.since) = (phase, self.clock);
        let after = task.need_state();
        let dependents =
            if before == after { Vec::new() } else { task.queueing.dependents.clone() };
        self.index(id, true);
        self.follow_phase(id);
        let (before, after) = (weight(before), weight(after));
        for dependent in &dependents {
            let unmet = &mut self.tasks[dependent.0].queueing.unmet;
            *unmet = (unmet.0 + after.0 - before.0, unmet.1 + after.1 - before.1);
        }
        dependents
    }

    /// Adds a task to the index of its phase, or takes it out.
    fn index(&mut self, id: TaskId, present: bool) {
        fn set<T: Ord>(set: &mut BTreeSet<T>, key: T, present: bool) {
            _ = if present { set.insert(key) } else { set.remove(&key) };
        }
        let task = &self.tasks[id.0];
        match task.phase {
            Phase::Queued => {
                let lane = self.queued.entry(task.agent.clone()).or_default();
                set(lane, task.priority(), present);
                if lane.is_empty() {
                    self.queued.remove(&task.agent);
                }
            }
            Phase::Blocked => set(&mut self.offered_ahead, id, present && task.is_offered_ahead()),
            Phase::Running => set(&mut self.running, id, present),
            Phase::Offered => set(&mut self.offered, (task.queueing.ticket, id), present),
            Phase::Accepted(_) => set(&mut self.accepted, (task.queueing.ticket, id), present),
            _ => {}
        }
    }
}

/// What one need adds to a task's counts of unmet and doomed needs.
fn weight(need_state: NeedState) -> (usize, usize) {
    (usize::from(need_state != NeedState::Met), usize::from(need_state == NeedState::Doomed))
}
