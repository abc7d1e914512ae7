//! One slot session of an attempt: prepare a slot, let the agent work, save, and verify.

mod answer;
mod base_tests;
mod by_hand;
pub(super) mod commit_hooks;
mod limits;
mod prompt;
mod refused;
mod review;
mod rules;
mod turn;
mod verify;

use std::sync::Arc;

use deepcode_merge::slot::{Saved, SlotKind, SlotOwner, SlotReader};
use deepcode_merge::{Conflict, Error as GitError, Oid, RefName, Repo};
use deepcode_run::{Brief, Carried, Ending, FailureKind, Progress, TaskEvent};
use deepcode_worker::Stop;
use serde::{Deserialize, Serialize};

pub use self::by_hand::OpenTask;
pub(crate) use self::by_hand::Written;
pub(super) use self::by_hand::run as run_by_hand;
pub(crate) use self::rules::broken_rule;
use super::Executor;
use super::judge::Verdict;
use super::slot::SandboxedSlot;
use super::spec::{AttemptSpec, Channel, Events, Finish};
use crate::receipt::{not_saved_whole, saved_event};
use crate::{Error, Result};

/// What the slot holds when the session starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptBase {
    pub parent: Oid,
    /// The parent's tree, with the task's earlier work merged in.
    pub tree: Oid,
    pub conflicts: Vec<Conflict>,
    /// The tree that first had those conflicts' markers.
    pub marked_in: Oid,
    /// What the earlier work was made against.
    pub earlier_parent: Option<Oid>,
}

struct Attempt<'a> {
    executor: &'a Executor,
    events: &'a dyn Events,
    channel: Channel<'a>,
    spec: AttemptSpec,
    sandboxed: SandboxedSlot<'a>,
    base: AttemptBase,
}

pub(super) fn run(
    executor: &Executor,
    spec: AttemptSpec,
    events: &dyn Events,
    channel: Channel,
    stop: &Stop,
) -> Result<Finish> {
    let mut attempt = match Attempt::open(executor, spec, events, channel, stop) {
        Ok(attempt) => attempt,
        Err(error @ Error::Store(_)) => return Err(error),
        Err(error) => return Ok(Finish::trouble(error)),
    };
    let finish = match attempt.work() {
        Err(Error::Git(error @ GitError::SlotDeleted(_))) => {
            let left = attempt.sandboxed.slot.give_up()?;
            let left = left.map(|files| format!("; what was left is in {}", files.display()));
            Finish::trouble(format!("{error}{}", left.unwrap_or_default()))
        }
        Err(error @ Error::Store(_)) => return Err(error),
        Err(error) if attempt.sandboxed.slot.owner().is_some() => return Err(error),
        Err(error) => Finish::trouble(error),
        Ok(Finish::With(TaskEvent::Ended { ending: Ending::Failed { reason, .. } }))
            if executor.is_disk_full() =>
        {
            Finish::trouble(format!("the disk is full: {reason}"))
        }
        Ok(finish) => finish,
    };
    attempt.sandboxed.close();
    Ok(finish)
}

impl<'a> Attempt<'a> {
    fn open(
        executor: &'a Executor,
        spec: AttemptSpec,
        events: &'a dyn Events,
        channel: Channel<'a>,
        stop: &'a Stop,
    ) -> Result<Self> {
        let (settings, slot) = (spec.settings.clone(), spec.thread.slot);
        let mut sandboxed =
            SandboxedSlot::open(executor, settings, events, SlotKind::Task, slot, stop)?;
        (sandboxed.timeout, sandboxed.task_dir) = (spec.timeout.0, spec.task.dir.clone());
        sandboxed.run_as(spec.id.task);
        channel.leases.iter().for_each(|lease| sandboxed.hold(Arc::clone(lease)));
        channel.on_worker.iter().for_each(|it| sandboxed.add_guards(&it.guards));
        sandboxed.set("DEEPCODE_TASK", spec.known_as.as_str());
        sandboxed.set("DEEPCODE_ATTEMPT", spec.thread.attempts.to_string());
        if let Some(item) = &spec.task.item {
            sandboxed.set("DEEPCODE_ITEM", item);
        }
        let base = spec.base.clone().map_or_else(|| base(&executor.repo, &spec), Ok)?;
        Ok(Self { base, executor, events, channel, spec, sandboxed })
    }

    fn work(&mut self) -> Result<Finish> {
        if self.spec.thread.progress >= Progress::Worked && self.spec.thread.work.is_none() {
            return self.answered();
        } else if let Some(checkout) =
            self.executor.repo.checkout().filter(|_| !self.spec.task.isolate)
        {
            self.sandboxed.look_at(checkout)?;
            return self.take_turns()?.map_or_else(|| self.answered(), Ok);
        }
        self.explain_rejection()?;
        match self.prepare()? {
            Verdict::Passed => {}
            Verdict::Stopped => return Ok(Finish::Stopped),
            Verdict::Failed(failure) => {
                return Ok(Finish::With(FailureKind::Setup.because(failure.with_output(""))));
            }
        }
        self.record(self.prepared())?;
        let mut tree = self.base.tree;
        if self.spec.thread.progress < Progress::Worked {
            let owner = self.owner(self.spec.id.saved_ref());
            self.sandboxed.slot.occupy(owner.clone())?;
            self.show_slot(Some(self.sandboxed.slot.reader()?));
            let cut_short = self.take_turns()?;
            self.show_slot(None);
            self.events.record(Vec::new())?;
            tree = match self.save(&owner)? {
                Ok(saved) => saved.tree,
                Err(finish) => return Ok(finish),
            };
            if let Some(finish) = cut_short {
                return Ok(finish);
            }
        }
        self.verify(tree)
    }

    fn prepared(&self) -> TaskEvent {
        let AttemptBase { parent, marked_in, ref conflicts, earlier_parent, .. } = self.base;
        let (slot, carried) = (self.sandboxed.slot.id(), earlier_parent.is_some());
        TaskEvent::Prepared { slot, parent, tree: marked_in, carried, conflicts: conflicts.clone() }
    }

    /// Brings the slot to the base, and runs `setup`.
    fn prepare(&mut self) -> Result<Verdict> {
        let AttemptBase { parent, tree, .. } = self.base;
        let (executor, bare) = (self.executor, self.executor.repo.tree_of(parent)?);
        // `setup` should see the task's own work, such as a new dependency, unless that breaks it.
        if self.base.conflicts.is_empty() {
            match self.set_up(tree)? {
                Verdict::Failed(_) if tree != bare => {}
                verdict => return Ok(verdict),
            }
        }
        let verdict = self.set_up(bare)?;
        if matches!(verdict, Verdict::Passed) {
            if self.spec.thread.progress < Progress::Worked {
                let versions = self.sandboxed.slot.notes_dir();
                self.base.tree =
                    executor.repo.mark_conflicts(tree, &self.base.conflicts, &versions)?;
                self.base.marked_in = self.base.tree;
            }
            self.sandboxed.slot.overlay(&executor.pool, self.base.tree)?;
        }
        Ok(verdict)
    }

    fn set_up(&mut self, tree: Oid) -> Result<Verdict> {
        self.sandboxed.prepare(self.base.parent, tree)?;
        let verdict = self.sandboxed.setup()?;
        if self.sandboxed.settings.checks.setup.is_some() && matches!(verdict, Verdict::Passed) {
            let inspector = self.sandboxed.inspector();
            self.sandboxed.slot.discount_setup(&inspector)?;
        }
        Ok(verdict)
    }

    fn show_slot(&self, reader: Option<SlotReader>) {
        let mut attempts = self.executor.attempts.lock();
        attempts.entry(self.spec.id.task).and_modify(|live| live.reader = reader);
    }

    fn owner(&self, saved: RefName) -> SlotOwner {
        let (layout, id) = (&self.executor.layout, &self.spec.id);
        SlotOwner {
            run: id.run.to_string(),
            saved,
            message: self.spec.message(),
            withheld_dir: layout.withheld(id),
            receipt: layout.receipt(id),
            allow_secrets: self.sandboxed.settings.checks.allow_secrets.patterns().into(),
        }
    }

    /// Saves the slot and records that. If some of it could not be saved, the task has failed.
    fn save(&mut self, owner: &SlotOwner) -> Result<Result<Saved, Finish>> {
        let inspector = self.sandboxed.inspector();
        let saved = self.sandboxed.slot.save(owner, &inspector)?;
        let event = saved_event(&self.executor.repo, &owner.saved, &saved)?;
        Conflict::add_new(&mut self.base.conflicts, saved.conflicts.clone());
        if saved.unsaved.is_empty() {
            self.record(event)?;
            self.sandboxed.slot.vacate()?;
            return Ok(Ok(saved));
        }
        // One transaction, so that no `resume` takes the part that was saved for the whole.
        let failed = TaskEvent::failed(not_saved_whole(&saved, &self.executor.aside_dir()));
        self.events.record(vec![self.spec.apply(event), self.spec.apply(failed)])?;
        let files = self.sandboxed.slot.set_aside()?;
        Ok(Err(Finish::failed(not_saved_whole(&saved, &files))))
    }

    fn record(&mut self, event: TaskEvent) -> Result<()> {
        self.events.record(vec![self.spec.apply(event)])
    }
}

pub(crate) fn base(repo: &Repo, spec: &AttemptSpec) -> Result<AttemptBase> {
    let thread = &spec.thread;
    let clean = |parent, tree, earlier_parent| AttemptBase {
        parent,
        tree,
        conflicts: Vec::new(),
        marked_in: tree,
        earlier_parent,
    };
    let bare = || Ok(clean(spec.start, repo.tree_of(spec.start)?, None));
    let Some(Carried { saved, marked, given }) = &thread.work else { return bare() };
    let made_on = repo.parent_of(saved.commit)?;
    if thread.progress >= Progress::Worked {
        let base = clean(made_on, repo.tree_of(saved.commit)?, Some(made_on));
        return Ok(AttemptBase { conflicts: marked.clone(), marked_in: *given, ..base });
    }
    // A command starts again, unless the user has just asked for a retry from its work.
    let is_command = spec.agent.is_none() && !spec.is_by_hand;
    let is_retry = matches!(thread.brief, Brief::Retry { .. }) && thread.session.first_of_attempt;
    if is_command && !is_retry {
        return bare();
    }
    let mut merged = repo.merge(made_on, spec.start, saved.commit)?;
    if spec.settings.checks.check.is_some() {
        repo.join_lists(made_on, &mut merged)?;
    }
    let mut conflicts = repo.unresolved(marked, *given, saved.commit)?;
    Conflict::add_new(&mut conflicts, merged.conflicts);
    if is_command && !conflicts.is_empty() {
        return bare();
    }
    Ok(AttemptBase { conflicts, ..clean(spec.start, merged.tree, Some(made_on)) })
}
