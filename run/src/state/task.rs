//! One task: its phase, and the parts that its events change.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use deepcode_config::plan::{TaskName, TaskSpec, Work};
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::{Oid, RepoPath};
use deepcode_types::{RunsOn, Usage};
use serde::{Deserialize, Serialize};

use super::Priority;
use super::speculation::Speculation;
use super::thread::{Brief, Progress, Thread};
use crate::event::{Ending, Event, Hold, Millis, Resolution, StopReason, TaskBranch, TaskEvent};
use crate::mail::{Delivery, Mail, MailEntry};
use crate::rejection::Rejection;

/// A task's position in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId(pub usize);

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

/// What a task's dependents make of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NeedState {
    Pending,
    Met,
    Doomed,
}

/// One task, as its events leave it.
#[derive(Clone, Debug)]
pub struct Task {
    /// Its position in the run.
    pub id: TaskId,
    /// What the plan says.
    pub spec: TaskSpec,
    /// `None` for a command.
    pub agent: Option<AgentName>,
    /// Where it is on its way to the target.
    pub phase: Phase,
    /// Its conversation and its work.
    pub thread: Thread,
    /// Whose thread that is, and so whose transcript and refs it has: its own, or its race's winner's.
    pub thread_of: (TaskId, TaskName),
    /// What it has been told.
    pub mailbox: Mailbox,
    /// Its part in a race.
    pub race: Race,
    /// What of it has landed.
    pub landing: Landing,
    /// What it has used up.
    pub spending: Spending,
    /// The tasks that it needs.
    pub needs: Vec<TaskId>,
    pub(crate) review: Review,
    pub(crate) queueing: Queueing,
    pub(crate) speculation: Speculation,
    pub(crate) timing: Timing,
}

/// A task's messages and warnings.
#[derive(Clone, Debug, Default)]
pub struct Mailbox {
    /// All that was ever sent to it, oldest first.
    pub entries: Vec<MailEntry>,
    /// How many messages it has sent to siblings.
    pub(crate) sent: usize,
    /// The CI failures and review comments that it has been given.
    pub feedback: BTreeSet<String>,
    /// Its turn is to end, or has ended and no mail has started another.
    pub interrupted: bool,
    /// The warnings of this attempt: a file, and the task that also changes it, or none if that has landed.
    pub overlaps: BTreeSet<(Option<TaskName>, RepoPath)>,
}

impl Mailbox {
    fn waiting(&self) -> impl Iterator<Item = &MailEntry> {
        self.entries.iter().filter(|entry| entry.delivery == Delivery::Queued)
    }
}

/// A race is one task that several agents try, each as an entrant.
#[derive(Clone, Debug, Default)]
pub struct Race {
    /// The task whose race it is an entrant in.
    pub racing_for: Option<TaskId>,
    pub(crate) entrants: Vec<TaskId>,
    /// The entrant whose work it has taken over.
    pub winner: Option<TaskId>,
}

/// A task's work on the target.
#[derive(Clone, Debug, Default)]
pub struct Landing {
    /// The message of its offer, as the `commit-msg` hook left it.
    pub message: String,
    /// Its commits as they landed, oldest first.
    pub commits: Vec<Oid>,
    /// The conflicts that tools settled when its work was last merged.
    pub resolved: Vec<Resolution>,
    /// How often work of it has landed, whether or not that was undone.
    pub count: usize,
    /// The target's commit that has its newest work: the last of those, until the user rewrites it.
    pub holder: Option<Oid>,
    /// Whether `holder` only has the work in its tree, and is not the task's own commit.
    pub(crate) shares_holder: bool,
    /// Whether any of its commits landed without passing the run's check.
    pub unchecked: bool,
    /// Whether what is offered or accepted is the revert of `commits`.
    pub undoing: bool,
    /// Why it is still landed after an undo, or no longer landed without one.
    pub(crate) remark: Option<String>,
    /// With `pr_per_task`, where its work is.
    pub branch: Option<TaskBranch>,
    /// The ticket with which it last landed.
    pub order: u64,
}

/// A task's tokens, repairs and agents.
#[derive(Clone, Debug, Default)]
pub struct Spending {
    /// Of all its attempts.
    pub usage: Usage,
    /// What counts against the task's own limits.
    pub(crate) since_retry: Usage,
    pub(crate) repairs_used: u32,
    /// How often feedback on its pull request has sent it back to work.
    pub(crate) revisions: u32,
    /// Rate limits in a row, with nothing done between them.
    pub(crate) strikes: u32,
    /// The agents that it has been handed away from.
    pub(super) left: Vec<AgentName>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Review {
    /// The saved commit that a person has approved.
    pub approved: Option<Oid>,
    /// The one whose approval was taken back.
    pub withdrawn: Option<Oid>,
    /// Why it needs an approval even in a run that is not under review.
    pub held_back: Option<String>,
    /// It is unchanged only because work that has not landed makes the same changes.
    pub duplicate: bool,
    /// It is stopped only because the run branch was taken apart.
    pub unwound: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Queueing {
    pub dependents: Vec<TaskId>,
    /// How many of its needs are not met, and how many of those are doomed.
    pub unmet: (usize, usize),
    /// The length of the longest chain of tasks that wait for it.
    pub rank: u32,
    /// Orders the merge queue and the run branch.
    pub ticket: u64,
}

/// All by the run's clock.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    /// When it last changed phase.
    pub since: Millis,
    /// The time that it had spent in a slot or the merge queue by then.
    pub worked: Millis,
    /// The time that the current attempt's earlier sessions took, which counts against `timeout`.
    pub attempt_time: Millis,
    /// When its slot was ready.
    pub ready_at: Option<Millis>,
}

impl Task {
    pub(super) fn new(id: TaskId, spec: TaskSpec, settings: &Settings) -> Self {
        let (thread, mailbox, race, landing, spending, needs, review, queueing, timing) =
            Default::default();
        let (agent, thread_of, phase) =
            (agent_of(&spec, settings), (id, spec.name.clone()), Phase::Blocked);
        Self {
            id,
            spec,
            agent,
            phase,
            thread,
            thread_of,
            mailbox,
            race,
            landing,
            spending,
            needs,
            review,
            queueing,
            speculation: Speculation::default(),
            timing,
        }
    }

    pub fn name(&self) -> &TaskName {
        &self.spec.name
    }

    pub fn event(&self, event: TaskEvent) -> Event {
        Event::Task { task: self.name().clone(), event }
    }

    pub fn stopped(&self, reason: StopReason, resumable: bool) -> Event {
        self.event(TaskEvent::Ended { ending: Ending::Stopped { reason, resumable } })
    }

    /// Whether a coordinator still has something to do for it, landing aside.
    pub fn is_on_its_way(&self) -> bool {
        matches!(self.phase, Phase::Blocked | Phase::Queued | Phase::Running | Phase::Offered)
    }

    /// Whether it is in a slot, and its agent or command has not finished.
    pub fn is_in_turn(&self) -> bool {
        self.phase == Phase::Running && self.thread.progress < Progress::Worked
    }

    /// Whether its agent can be sent mail.
    pub fn takes_mail(&self, settings: &Settings) -> bool {
        self.agent.as_ref().is_some_and(|agent| settings.takes_mail(agent))
    }

    /// Whether it has landed work, and is not at work on more.
    pub fn can_be_undone(&self) -> bool {
        let is_at_rest =
            !self.is_on_its_way() && !matches!(self.phase, Phase::Accepted(_) | Phase::Undone);
        self.landing.undoing || (is_at_rest && !self.landing.commits.is_empty())
    }

    /// The time that it has spent in a slot or the merge queue, when the run's clock shows `clock`.
    pub fn time_worked(&self, clock: Millis) -> Millis {
        let is_working =
            matches!(self.phase, Phase::Running | Phase::Offered) && !self.landing.undoing;
        self.timing.worked + if is_working { clock - self.timing.since } else { 0 }
    }

    /// How long it has been in its phase, when the run's clock shows `clock`.
    pub fn time_in_phase(&self, clock: Millis) -> Millis {
        clock - self.timing.since
    }

    /// The messages that it has not taken in.
    pub(crate) fn waiting_mail(&self) -> impl Iterator<Item = &Mail> {
        self.mailbox.waiting().map(|entry| &entry.mail)
    }

    /// Whether mail is about to send it back to work.
    pub fn will_wake(&self) -> bool {
        let may = match &self.phase {
            Phase::Ended(Ending::Stopped { .. }) => self.mailbox.interrupted,
            Phase::Skipped => false,
            _ => self.race.racing_for.is_none() && !self.landing.undoing && !self.is_on_its_way(),
        };
        may && self.mailbox.waiting().any(|entry| entry.mail.wakes() && !entry.has_woken)
    }

    pub fn is_resumable(&self) -> bool {
        matches!(
            self.phase,
            Phase::Ended(Ending::Stopped { resumable: true, .. } | Ending::Held { .. })
        )
    }

    /// What holds its work, if that waits apart from the run branch.
    pub fn own_hold(&self) -> Option<&Hold> {
        match &self.phase {
            Phase::Ended(Ending::Held { hold }) => Some(hold),
            _ => None,
        }
    }

    /// Whether feedback on its pull request may send it back to work once more.
    pub fn has_revisions_left(&self, settings: &Settings) -> bool {
        self.spending.revisions < self.spec.repairs.unwrap_or(settings.limits.repairs)
    }

    /// A model is named for one agent, and means nothing to another.
    pub fn model<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        let is_own = self.agent == agent_of(&self.spec, settings);
        let usual = self.agent.as_ref().and_then(|agent| settings.model_of(agent));
        self.spec.model.as_deref().filter(|_| is_own).or(usual)
    }

    /// The agent that reads its work before that may land.
    pub fn reviewer<'a>(&'a self, settings: &'a Settings) -> Option<&'a AgentName> {
        let named = self.spec.reviewer.as_ref().or(settings.workers.reviewer.as_ref());
        named.filter(|_| self.spec.isolate)
    }

    /// Where its attempts run. Only this machine has the checkout, or a conversation to fork.
    pub fn runs_on(&self, settings: &Settings) -> RunsOn {
        match self.spec.isolate && self.spec.seed.is_none() {
            true => settings.machines.place(self.spec.runs_on.as_ref()),
            false => RunsOn::Local,
        }
    }

    pub fn timeout(&self, settings: &Settings) -> Duration {
        self.spec.timeout.unwrap_or(settings.limits.timeout)
    }

    /// What is left of the attempt's `timeout` for the current slot session.
    pub fn time_left(&self, settings: &Settings) -> Duration {
        self.timeout(settings)
            .saturating_sub(Duration::from_millis(self.timing.attempt_time.unsigned_abs()))
    }

    /// The saved commit that it offers, or would.
    pub fn change(&self) -> Option<Oid> {
        self.thread.work.as_ref().map(|work| work.saved.commit)
    }

    /// Its own commit on the target, if it has one.
    pub fn commit(&self) -> Option<Oid> {
        self.landing.holder.filter(|_| !self.landing.shares_holder)
    }

    pub fn has_repairs_left(&self, settings: &Settings) -> bool {
        self.spending.repairs_used < self.spec.repairs.unwrap_or(settings.limits.repairs)
    }

    /// A repair is free if what the work was built on has changed since.
    pub(crate) fn may_repair(&self, settings: &Settings) -> bool {
        self.speculation.is_stale || self.has_repairs_left(settings)
    }

    /// The agents that it can still be handed to, in order.
    pub fn fallbacks<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = &'a AgentName> {
        let named = self.spec.fallback.as_ref().unwrap_or(&settings.workers.fallback);
        named.iter().filter(|agent| {
            self.agent.as_ref() != Some(agent) && !self.spending.left.contains(agent)
        })
    }

    /// A warning about a sibling also covers that sibling's work once it has landed.
    pub fn was_warned(&self, with: Option<&TaskName>, path: &RepoPath) -> bool {
        let mut warnings = self.mailbox.overlaps.iter();
        warnings.any(|(other, file)| file == path && (with.is_none() || other.as_ref() == with))
    }

    pub(crate) fn priority(&self) -> Priority {
        (Reverse(self.thread.attempts > 0), Reverse(self.queueing.rank), self.id)
    }

    /// Whether the tasks that need it may go on.
    pub(crate) fn is_met(&self) -> bool {
        self.need_state() == NeedState::Met
    }

    pub(super) fn need_state(&self) -> NeedState {
        match self.phase {
            Phase::Offered if self.landing.undoing => NeedState::Pending,
            _ if self.landing.undoing => NeedState::Doomed,
            Phase::Accepted(_) | Phase::Ended(Ending::Unchanged) => NeedState::Met,
            _ if !self.landing.commits.is_empty() && self.phase != Phase::Undone => NeedState::Met,
            _ if self.is_on_its_way() => NeedState::Pending,
            _ => NeedState::Doomed,
        }
    }

    /// The phase that a task that wants to go on is in, given its needs.
    pub(super) fn waiting_phase(&self) -> Phase {
        match self.queueing.unmet {
            (_, 1..) => Phase::Skipped,
            (1.., _) => Phase::Blocked,
            _ if self.is_racing() || self.speculation.outcome.is_some() => Phase::Blocked,
            _ if self.thread.progress == Progress::Offered => Phase::Offered,
            _ => Phase::Queued,
        }
    }

    pub(super) fn begin(&mut self, brief: Brief) {
        (self.thread.brief, self.thread.progress) = (brief, Progress::NotStarted);
        (self.thread.in_doubt, self.thread.questioned, self.spending.strikes) = (None, None, 0);
        self.thread.may_lack_edits = false;
        self.mailbox.overlaps.clear();
        self.speculation = Speculation::default();
    }

    /// Its accepted `commit` has reached the target, where `holder` has it.
    pub(super) fn land(&mut self, commit: Oid, holder: Oid, checked: bool) -> Phase {
        if std::mem::take(&mut self.landing.undoing) {
            self.landing.remark = Some(format!("taken back by {}", holder.short()));
            return Phase::Undone;
        }
        let Self { landing, review, thread, .. } = self;
        landing.commits.push(commit);
        (landing.count, landing.order) = (landing.count + 1, self.queueing.ticket);
        (landing.holder, landing.shares_holder) = (Some(holder), false);
        landing.unchecked |= !checked;
        (review.approved, review.withdrawn, review.held_back) = (None, None, None);
        // Further work starts from the target, and has a message of its own.
        (thread.work, thread.own_message, thread.reworded) = (None, None, None);
        thread.revision = None;
        thread.forget_repairs();
        Phase::Landed
    }

    pub(super) fn hand_to(&mut self, agent: AgentName) {
        if self.agent.as_ref() != Some(&agent) {
            self.spending.left.extend(self.agent.replace(agent));
            (self.thread.conversation, self.spending.strikes) = (None, 0);
        }
    }
}

pub(crate) fn agent_of(spec: &TaskSpec, settings: &Settings) -> Option<AgentName> {
    match spec.work {
        Work::Prompt(_) => {
            spec.race.first().or(spec.agent.as_ref()).or(settings.workers.agent.as_ref()).cloned()
        }
        Work::Command(_) => None,
    }
}
