//! One slot session of a task: prepare a slot, let the agent work, save, and verify.

use std::path::Path;
use std::sync::Arc;

use deepcode_merge::slot::{Saved, SlotKind, SlotOwner};
use deepcode_merge::{Conflict, Error as GitError, Lock, Oid, RefName, Repo};
use deepcode_worker::Stop;

use super::sandboxed::{SandboxedSlot, Verdict};
use super::{Context, wait_for};
use crate::event::{Ending, SavedWork, TaskEvent};
use crate::fault::list;
use crate::layout::{self, session_ref};
use crate::schedule::Throttle;
use crate::state::{Brief, Carried, Progress, Task, TaskId};
use crate::transcript::Recorder;
use crate::{Error, Result};

/// How a slot session ended. The dispatcher records it, once the slot and the place are free.
pub(super) enum Finish {
    With(TaskEvent),
    Throttled(Throttle),
    LoginFailed(String),
    /// The dispatcher asked for that, and knows why.
    Stopped,
}

impl Finish {
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::With(TaskEvent::Ended { ending: Ending::Failed { reason: reason.into() } })
    }

    /// For trouble that is the machine's, and no fault of the task's.
    fn interrupted(reason: impl ToString) -> Self {
        let ending = Ending::Stopped { reason: reason.to_string(), resumable: true };
        Self::With(TaskEvent::Ended { ending })
    }
}

/// What a slot session's slot starts with.
pub(super) struct AttemptBase {
    pub parent: Oid,
    /// The parent's tree, with the task's earlier work merged in.
    pub tree: Oid,
    pub conflicts: Vec<Conflict>,
    /// The tree that first had those conflicts' markers.
    pub marked_in: Oid,
    /// What the earlier work was made against.
    pub earlier_parent: Option<Oid>,
}

pub(super) struct Attempt<'a> {
    pub cx: &'a Context,
    /// As of the start of the slot session, or of the last [`Self::record`].
    pub task: Task,
    pub sandboxed: SandboxedSlot<'a>,
    pub base: AttemptBase,
}

/// Runs a slot session. An error means that the run cannot go on; the slot is then left to be salvaged.
pub(super) fn run(cx: &Context, id: TaskId, permit: &Lock, stop: &Stop) -> Result<Finish> {
    let task = cx.task(id);
    let Some(thread) = wait_for(stop, || Ok(cx.journal.lease().try_thread(task.thread.0.0)?))?
    else {
        return Ok(Finish::Stopped);
    };
    let mut attempt = match Attempt::open(cx, task, stop) {
        Ok(attempt) => attempt,
        Err(error @ Error::Store(_)) => return Err(error),
        Err(error) => return Ok(Finish::interrupted(error)),
    };
    attempt.sandboxed.hold(permit.file());
    attempt.sandboxed.hold(Arc::new(thread));
    let finish = match attempt.work() {
        Err(Error::Git(error @ GitError::SlotDeleted(_))) => {
            match attempt.sandboxed.slot.give_up()? {
                Some(files) => {
                    Finish::interrupted(format!("{error}; what was left is in {}", files.display()))
                }
                None => Finish::interrupted(error),
            }
        }
        Err(error)
            if matches!(error, Error::Store(_)) || attempt.sandboxed.slot.owner().is_some() =>
        {
            return Err(error);
        }
        Err(error) => Finish::interrupted(error),
        Ok(Finish::With(TaskEvent::Ended { ending: Ending::Failed { reason } }))
            if layout::free_space(cx.pool.dir()).is_some_and(|free| free < 4 << 20) =>
        {
            Finish::interrupted(format!("the disk is full: {reason}"))
        }
        Ok(finish) => finish,
    };
    attempt.sandboxed.close();
    Ok(finish)
}

impl<'a> Attempt<'a> {
    fn open(cx: &'a Context, task: Task, stop: &'a Stop) -> Result<Self> {
        let mut sandboxed = SandboxedSlot::open(cx, SlotKind::Task, task.slot, stop)?;
        sandboxed.timeout = task.timeout(&sandboxed.settings);
        sandboxed.run_as(task.id);
        let name =
            cx.journal.read(|state| state.task(task.racing_for.unwrap_or(task.id)).name().clone());
        sandboxed.set("DEEPCODE_TASK", name.as_str());
        sandboxed.set("DEEPCODE_ATTEMPT", task.attempts.to_string());
        if let Some(item) = &task.spec.item {
            sandboxed.set("DEEPCODE_ITEM", item);
        }
        let base = base(cx, &task)?;
        Ok(Self { cx, task, sandboxed, base })
    }

    fn work(&mut self) -> Result<Finish> {
        if self.task.progress >= Progress::Worked && self.task.work.is_none() {
            return Ok(self.answered());
        } else if let Some(checkout) = self.cx.repo.checkout().filter(|_| !self.task.spec.isolate) {
            self.sandboxed.slot.prepare_scratch()?;
            self.sandboxed.look_at(checkout);
            return Ok(self.take_turns()?.unwrap_or_else(|| self.answered()));
        }
        match self.prepare()? {
            Verdict::Passed => {}
            Verdict::Stopped => return Ok(Finish::Stopped),
            Verdict::Failed(failure) => return Ok(Finish::failed(failure.with_output(""))),
        }
        let AttemptBase { parent, marked_in, ref conflicts, earlier_parent, .. } = self.base;
        let (slot, carried, conflicts) =
            (self.sandboxed.slot.id(), earlier_parent.is_some(), conflicts.clone());
        self.record(TaskEvent::Prepared { slot, parent, tree: marked_in, carried, conflicts })?;
        let mut tree = self.base.tree;
        if self.task.progress < Progress::Worked {
            let owner = self.owner(session_ref(&self.cx.run, &self.task));
            self.sandboxed.slot.occupy(owner.clone())?;
            let watched = self
                .cx
                .watch((self.task.id, self.task.session.number), self.sandboxed.slot.reader()?);
            let cut_short = self.take_turns()?;
            drop(watched);
            self.cx.journal.confirm_lease()?;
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

    /// Brings the slot to the footing, and runs `setup`.
    fn prepare(&mut self) -> Result<Verdict> {
        let AttemptBase { parent, tree, .. } = self.base;
        let (cx, bare) = (self.cx, self.cx.repo.tree_of(parent)?);
        // `setup` should see the task's own work, such as a new dependency, unless that breaks it.
        if self.base.conflicts.is_empty() {
            match self.set_up(tree)? {
                Verdict::Failed(_) if tree != bare => {}
                verdict => return Ok(verdict),
            }
        }
        let verdict = self.set_up(bare)?;
        if matches!(verdict, Verdict::Passed) {
            if self.task.progress < Progress::Worked {
                let versions = self.sandboxed.slot.notes_dir();
                self.base.tree = cx.repo.mark_conflicts(tree, &self.base.conflicts, &versions)?;
                self.base.marked_in = self.base.tree;
            }
            self.sandboxed.slot.overlay(&cx.pool, self.base.tree)?;
        }
        Ok(verdict)
    }

    fn set_up(&mut self, tree: Oid) -> Result<Verdict> {
        self.sandboxed.slot.prepare(&self.cx.pool, self.base.parent, tree)?;
        let verdict =
            self.sandboxed.setup(Some(&mut Recorder::new(&self.cx.journal, &self.task)))?;
        if self.sandboxed.settings.setup.is_some() && matches!(verdict, Verdict::Passed) {
            let inspector = self.sandboxed.inspector();
            self.sandboxed.slot.discount_setup(&inspector)?;
        }
        Ok(verdict)
    }

    pub fn owner(&self, saved: RefName) -> SlotOwner {
        let Context { run, layout, .. } = self.cx;
        SlotOwner {
            run: run.to_string(),
            saved,
            message: self.task.message(),
            withheld_dir: layout.withheld(run, &self.task),
            receipt: layout.receipt(run, &self.task),
            allow_secrets: self.sandboxed.settings.allow_secrets.patterns().into(),
        }
    }

    /// Saves the slot and records that. If some of it could not be saved, the task has failed.
    pub fn save(&mut self, owner: &SlotOwner) -> Result<Result<Saved, Finish>> {
        let inspector = self.sandboxed.inspector();
        let saved = self.sandboxed.slot.save(owner, &inspector)?;
        let event = saved_event(&self.cx.repo, &owner.saved, &saved)?;
        Conflict::add_new(&mut self.base.conflicts, saved.conflicts.clone());
        if saved.unsaved.is_empty() {
            self.record(event)?;
            self.sandboxed.slot.vacate()?;
            return Ok(Ok(saved));
        }
        // One transaction, so that no `resume` takes the part that was saved for the whole.
        let reason = not_saved_whole(&saved, &self.cx.pool.aside_dir());
        let failed = TaskEvent::Ended { ending: Ending::Failed { reason } };
        self.cx.journal.record([self.task.event(event), self.task.event(failed)])?;
        let files = self.sandboxed.slot.set_aside()?;
        Ok(Err(Finish::failed(not_saved_whole(&saved, &files))))
    }

    pub fn record(&mut self, event: TaskEvent) -> Result<()> {
        self.cx.journal.record([self.task.event(event)])?;
        self.task = self.cx.task(self.task.id);
        Ok(())
    }
}

fn base(cx: &Context, task: &Task) -> Result<AttemptBase> {
    let repo = &cx.repo;
    let bare = |parent| -> Result<_> {
        let tree = repo.tree_of(parent)?;
        Ok(AttemptBase {
            parent,
            tree,
            conflicts: Vec::new(),
            marked_in: tree,
            earlier_parent: None,
        })
    };
    let Some(Carried { saved, marked, given }) = &task.work else { return bare(start(cx, task)?) };
    let made_on = repo.parent_of(saved.commit)?;
    let earlier_parent = Some(made_on);
    if task.progress >= Progress::Worked {
        let (tree, conflicts) = (repo.tree_of(saved.commit)?, marked.clone());
        return Ok(AttemptBase {
            parent: made_on,
            tree,
            conflicts,
            marked_in: *given,
            earlier_parent,
        });
    }
    let parent = start(cx, task)?;
    // A command starts again, unless the user has just asked for a retry from its work.
    let is_command = task.agent.is_none();
    if is_command && !matches!(task.brief, Brief::Retry { .. } if task.session.first_of_attempt) {
        return bare(parent);
    }
    let merged = repo.merge(made_on, parent, saved.commit)?;
    let mut conflicts = repo.unresolved(marked, *given, saved.commit)?;
    Conflict::add_new(&mut conflicts, merged.conflicts);
    if is_command && !conflicts.is_empty() {
        return bare(parent);
    }
    Ok(AttemptBase { parent, tree: merged.tree, conflicts, marked_in: merged.tree, earlier_parent })
}

fn start(cx: &Context, task: &Task) -> Result<Oid> {
    let (base, first_tip) = cx.journal.read(|state| (state.spec.base, state.spec.target_tip));
    let starts_at_base = base != first_tip && task.needs.is_empty() && task.brief == Brief::Fresh;
    if starts_at_base { cx.target_tip().map(|_| base) } else { cx.start_point(Some(task)) }
}

/// The event for what a slot was found to hold. `name` is the ref that its commit is under.
pub(super) fn saved_event(repo: &Repo, name: &RefName, saved: &Saved) -> Result<TaskEvent> {
    /// Enough for a report. A change of every file must not make every reading of the log slow.
    const LISTED: usize = 200;
    let work = saved.commit.map(|commit| {
        let changes = repo.changes(repo.parent_of(commit)?, commit)?;
        let file_count = changes.len();
        let files = changes.into_iter().take(LISTED).map(|change| change.path).collect();
        let name = if saved.in_doubt { name.in_doubt() } else { name.clone() };
        Result::<_>::Ok(SavedWork { name, commit, file_count, files })
    });
    let Saved { message, withheld, side, conflicts, .. } = saved.clone();
    let work = work.transpose()?;
    Ok(match saved.in_doubt {
        true => TaskEvent::SavedInDoubt { work, withheld, side },
        false => TaskEvent::Saved { work, message, withheld, side, conflicts },
    })
}

pub(super) fn not_saved_whole(saved: &Saved, kept_in: &Path) -> String {
    let paths =
        list(saved.unsaved.iter().map(|unsaved| format!("{} ({})", unsaved.path, unsaved.cause)));
    format!(
        "git could not take {paths}; the rest is saved, and every file is kept in {}",
        kept_in.display()
    )
}
