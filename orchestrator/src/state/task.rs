//! One task, as its events leave it.

use std::collections::BTreeSet;
use std::time::Duration;

use deepcode_merge::slot::SlotId;
use deepcode_merge::{Conflict, Oid, RefName, RepoPath};
use deepcode_worker::{Conversation, Usage};

use crate::event::{Ending, Event, Millis, SavedWork, TaskEvent};
use crate::fault::{Rejection, abridge};
use crate::mail::MailEntry;
use crate::plan::{TaskName, TaskSpec, Work};
use crate::settings::{AgentName, Settings};

/// A task's position in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(pub(crate) usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Something that it needs is still on its way.
    Blocked,
    /// Something that it needs came to rest unaccepted. It is released if that changes.
    Skipped,
    Queued,
    Running,
    /// In the merge queue.
    Offered,
    /// On the run branch as this commit, and not yet on the target.
    Accepted(Oid),
    Landed,
    Undone,
    /// Refused, with no repair left.
    Refused(Rejection),
    Ended(Ending),
}

/// What the current attempt is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Brief {
    Fresh,
    Repair(Rejection),
    /// Mail woke it.
    Wake,
    /// The user asked for a retry, after the task came to rest for this reason.
    Retry {
        reason: String,
        fault: Option<Rejection>,
        extra: Option<String>,
    },
}

/// How far the current attempt has come, which is where it goes on from after a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    NotStarted,
    Started,
    Briefed,
    Worked,
    Offered,
}

/// What a task's dependents make of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NeedState {
    Pending,
    Met,
    Doomed,
}

/// Work that the next slot session builds on.
#[derive(Clone, Debug, PartialEq)]
pub struct Carried {
    pub saved: SavedWork,
    /// The conflicts whose markers it may still hold, and the tree that first had them.
    pub marked: Vec<Conflict>,
    pub given: Oid,
}

/// One stay in a slot.
#[derive(Clone, Debug, Default)]
pub struct SlotSession {
    /// From 1; it names the slot session's saved ref.
    pub number: u32,
    pub first_of_attempt: bool,
    pub(super) given: Option<(Oid, Vec<Conflict>)>,
    /// Whether its slot may hold work that the log does not know of.
    pub unsaved: bool,
    /// The run's clock when its slot was ready.
    pub(super) ready_at: Option<Millis>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    pub spec: TaskSpec,
    /// `None` for a command.
    pub agent: Option<AgentName>,
    pub phase: Phase,
    pub brief: Brief,
    pub progress: Progress,
    pub attempts: u32,
    pub repairs_used: u32,
    /// Rate limits in a row, with nothing done between them.
    pub strikes: u32,
    pub session: SlotSession,
    pub slot: Option<SlotId>,
    /// What the user added to the prompt with each `retry`.
    pub extras: Vec<String>,
    pub conversation: Option<Conversation>,
    pub equipped: Option<crate::setup::Toolset>,
    pub answer: Option<String>,
    /// Its answer as JSON that fits its `output_schema`.
    pub output: Option<serde_json::Value>,
    /// All that was ever sent to it, oldest first.
    pub mail: Vec<MailEntry>,
    pub(crate) mail_sent: usize,
    /// Its turn is to end, or has ended and no mail has started another.
    pub interrupted: bool,
    /// The warnings of this attempt: a file, and the task that also changes it, or none if that has landed.
    pub overlaps: BTreeSet<(Option<TaskName>, RepoPath)>,
    /// Whose conversation, transcript and refs it has: its own, or those of its race's winner.
    pub(crate) thread: (TaskId, TaskName),
    /// The task whose race it is an entrant in.
    pub racing_for: Option<TaskId>,
    pub(crate) entrants: Vec<TaskId>,
    pub winner: Option<TaskId>,
    pub usage: Usage,
    /// What counts against the task's own limits: `retry` starts this afresh.
    pub usage_this_go: Usage,
    pub work: Option<Carried>,
    /// The newest slot session that wrote anything.
    pub saved: Option<SavedWork>,
    pub side: Vec<RefName>,
    /// Set from a power cut until the agent has finished: what it had written at each cut.
    pub in_doubt: Option<Vec<SavedWork>>,
    /// The saved commit that a person has approved.
    pub(crate) approved: Option<Oid>,
    /// Why it needs approval even in a run that is not under review.
    pub(crate) held_back: Option<String>,
    /// It was taken off the run branch, and has not been resumed.
    pub(crate) unwound: bool,
    pub withheld: Vec<RepoPath>,
    /// The messages of its own commits, as one.
    pub(super) own_message: Option<String>,
    /// The message that it gave after a hook refused one.
    pub(super) reworded: Option<String>,
    /// The message as the `commit-msg` hook left it.
    pub(crate) offered_message: String,
    /// Its commits as they landed, oldest first.
    pub landed: Vec<Oid>,
    /// How often work of it has landed, whether or not that was undone.
    pub(crate) landings: usize,
    /// It is unchanged only because work that has not landed makes the same changes.
    pub(crate) duplicate: bool,
    /// The change whose approval was taken back.
    pub(crate) withdrawn: Option<Oid>,
    /// The target's commit that has its newest work: the last of those, until the user rewrites it.
    pub holder: Option<Oid>,
    /// Whether `holder` only has the work in its tree, and is not the task's own commit.
    pub(crate) shares_holder: bool,
    /// Whether all of those passed the run's check.
    pub checked: bool,
    /// Whether what is offered or accepted is the revert of `landed`.
    pub undoing: bool,
    /// Why it is still landed after an undo, or no longer landed without one.
    pub remark: Option<String>,
    /// The time that it had spent in a slot or the merge queue by `since`.
    pub(super) worked: Millis,
    /// The time that the current attempt's earlier slot sessions took, which counts against `timeout`.
    pub(super) attempt_time: Millis,
    /// The run's clock when it last changed phase.
    pub(crate) since: Millis,
    /// The length of the longest chain of tasks that wait for it.
    pub(crate) rank: u32,
    /// Orders the merge queue and the run branch.
    pub(crate) ticket: u64,
    /// The ticket with which it last landed.
    pub(crate) landed_order: u64,
    pub(crate) needs: Vec<TaskId>,
    pub(crate) dependents: Vec<TaskId>,
    /// How many of its needs are not met, and how many of those are doomed.
    pub(super) unmet: (usize, usize),
    /// The agents that it has been handed away from.
    pub(super) left: Vec<AgentName>,
}

impl Task {
    pub(super) fn new(id: TaskId, spec: TaskSpec, settings: &Settings) -> Self {
        Self {
            id,
            agent: agent_of(&spec, settings),
            thread: (id, spec.name.clone()),
            spec,
            phase: Phase::Blocked,
            brief: Brief::Fresh,
            progress: Progress::NotStarted,
            attempts: 0,
            repairs_used: 0,
            strikes: 0,
            session: SlotSession::default(),
            slot: None,
            extras: Vec::new(),
            conversation: None,
            equipped: None,
            answer: None,
            output: None,
            mail: Vec::new(),
            mail_sent: 0,
            interrupted: false,
            overlaps: BTreeSet::new(),
            racing_for: None,
            entrants: Vec::new(),
            winner: None,
            usage: Usage::default(),
            usage_this_go: Usage::default(),
            work: None,
            saved: None,
            side: Vec::new(),
            in_doubt: None,
            approved: None,
            held_back: None,
            unwound: false,
            withheld: Vec::new(),
            own_message: None,
            reworded: None,
            offered_message: String::new(),
            landed: Vec::new(),
            landings: 0,
            duplicate: false,
            withdrawn: None,
            holder: None,
            shares_holder: false,
            checked: true,
            undoing: false,
            remark: None,
            worked: 0,
            attempt_time: 0,
            since: 0,
            rank: 0,
            ticket: 0,
            landed_order: 0,
            needs: Vec::new(),
            dependents: Vec::new(),
            unmet: (0, 0),
            left: Vec::new(),
        }
    }

    pub fn name(&self) -> &TaskName {
        &self.spec.name
    }

    pub(crate) fn event(&self, event: TaskEvent) -> Event {
        Event::Task { task: self.name().clone(), event }
    }

    pub(crate) fn stopped(&self, reason: impl Into<String>, resumable: bool) -> Event {
        self.event(TaskEvent::Ended {
            ending: Ending::Stopped { reason: reason.into(), resumable },
        })
    }

    /// Whether a parent still has something to do for it, landing aside.
    pub fn is_on_its_way(&self) -> bool {
        matches!(self.phase, Phase::Blocked | Phase::Queued | Phase::Running | Phase::Offered)
    }

    /// Whether it has landed work, and is not at work on more.
    pub fn can_be_undone(&self) -> bool {
        let is_at_rest =
            !self.is_on_its_way() && !matches!(self.phase, Phase::Accepted(_) | Phase::Undone);
        self.undoing || (is_at_rest && !self.landed.is_empty())
    }

    /// The time that it has spent in a slot or the merge queue, when the run's clock shows `clock`.
    pub(crate) fn time_worked(&self, clock: Millis) -> Millis {
        let is_working = matches!(self.phase, Phase::Running | Phase::Offered) && !self.undoing;
        self.worked + if is_working { clock - self.since } else { 0 }
    }

    pub fn is_resumable(&self) -> bool {
        matches!(self.phase, Phase::Ended(Ending::Stopped { resumable: true, .. }))
    }

    /// A model is named for one agent, and means nothing to another.
    pub fn model<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        let own =
            self.spec.model.as_deref().filter(|_| self.agent == agent_of(&self.spec, settings));
        own.or(settings
            .model
            .as_deref()
            .filter(|_| self.agent.is_some() && self.agent == settings.agent))
    }

    pub fn timeout(&self, settings: &Settings) -> Duration {
        self.spec.timeout.unwrap_or(settings.timeout)
    }

    /// What is left of the attempt's `timeout` for the current slot session.
    pub(crate) fn time_left(&self, settings: &Settings) -> Duration {
        self.timeout(settings)
            .saturating_sub(Duration::from_millis(self.attempt_time.unsigned_abs()))
    }

    /// The saved commit that it offers, or would.
    pub fn change(&self) -> Option<Oid> {
        self.work.as_ref().map(|work| work.saved.commit)
    }

    /// Its own commit on the target, if it has one.
    pub fn commit(&self) -> Option<Oid> {
        self.holder.filter(|_| !self.shares_holder)
    }

    pub fn has_repairs_left(&self, settings: &Settings) -> bool {
        self.repairs_used < self.spec.repairs.unwrap_or(settings.repairs)
    }

    /// The agents that it can still be handed to, in order.
    pub(crate) fn fallbacks<'a>(
        &'a self,
        settings: &'a Settings,
    ) -> impl Iterator<Item = &'a AgentName> {
        let named = self.spec.fallback.as_ref().unwrap_or(&settings.fallback);
        named
            .iter()
            .filter(|agent| self.agent.as_ref() != Some(agent) && !self.left.contains(agent))
    }

    /// The conflicts that the current attempt is to repair.
    pub(crate) fn repairing(&self) -> &[Conflict] {
        match &self.brief {
            Brief::Repair(fault) => fault.conflicts(),
            Brief::Fresh | Brief::Wake | Brief::Retry { .. } => &[],
        }
    }

    /// A warning about a sibling also covers that sibling's work once it has landed.
    pub(crate) fn was_warned(&self, with: Option<&TaskName>, path: &RepoPath) -> bool {
        self.overlaps
            .iter()
            .any(|(other, warned)| warned == path && (with.is_none() || other.as_ref() == with))
    }

    /// The message for its commit. A command's text is never used: it may hold a secret.
    pub fn message(&self) -> String {
        let given = [&self.reworded, &self.spec.message, &self.own_message];
        let mut messages = given.into_iter().flatten().cloned().chain(match &self.spec.work {
            Work::Prompt(prompt) => Some(abridge(prompt, 72)),
            Work::Command(_) => None,
        });
        let usable = messages.find(|message| !deepcode_merge::clean_message(message).is_empty());
        deepcode_merge::clean_message(&usable.unwrap_or_else(|| self.name().to_string()))
    }

    pub(super) fn need_state(&self) -> NeedState {
        match self.phase {
            Phase::Offered if self.undoing => NeedState::Pending,
            _ if self.undoing => NeedState::Doomed,
            Phase::Accepted(_) | Phase::Ended(Ending::Unchanged) => NeedState::Met,
            _ if !self.landed.is_empty() && self.phase != Phase::Undone => NeedState::Met,
            _ if self.is_on_its_way() => NeedState::Pending,
            _ => NeedState::Doomed,
        }
    }

    /// The phase that a task that wants to go on is in, given its needs.
    pub(super) fn waiting_phase(&self) -> Phase {
        match self.unmet {
            (_, 1..) => Phase::Skipped,
            (1.., _) => Phase::Blocked,
            _ if self.is_racing() => Phase::Blocked,
            _ if self.progress == Progress::Offered => Phase::Offered,
            _ => Phase::Queued,
        }
    }

    pub(super) fn begin(&mut self, brief: Brief) {
        (self.brief, self.progress, self.strikes) = (brief, Progress::NotStarted, 0);
        self.overlaps.clear();
        self.in_doubt = None;
    }

    /// Its accepted `commit` has reached the target, where `holder` has it.
    pub(super) fn land(&mut self, commit: Oid, holder: Oid, checked: bool) -> Phase {
        if std::mem::take(&mut self.undoing) {
            self.remark = Some(format!("taken back by {}", holder.short()));
            return Phase::Undone;
        }
        self.landed.push(commit);
        (self.landings, self.approved, self.withdrawn) = (self.landings + 1, None, None);
        (self.holder, self.shares_holder) = (Some(holder), false);
        // Further work starts from the target, and has a message of its own.
        (self.work, self.own_message, self.reworded, self.held_back) = (None, None, None, None);
        self.landed_order = self.ticket;
        self.checked &= checked;
        Phase::Landed
    }

    pub(super) fn hand_to(&mut self, agent: AgentName) {
        if self.agent.as_ref() != Some(&agent) {
            self.left.extend(self.agent.replace(agent));
            (self.conversation, self.strikes) = (None, 0);
        }
    }

    /// A finished turn whose files were never saved has to be done again.
    pub(super) fn leave_slot(&mut self) {
        if std::mem::take(&mut self.session.unsaved) {
            self.progress = self.progress.min(Progress::Briefed);
        }
    }
}

pub(crate) fn agent_of(spec: &TaskSpec, settings: &Settings) -> Option<AgentName> {
    match spec.work {
        Work::Prompt(_) => {
            spec.race.first().or(spec.agent.as_ref()).or(settings.agent.as_ref()).cloned()
        }
        Work::Command(_) => None,
    }
}
