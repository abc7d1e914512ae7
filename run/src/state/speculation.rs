//! What is known of an attempt that started on merges which had no verdict yet.

use std::collections::BTreeSet;

use deepcode_config::plan::TaskName;
use deepcode_types::Usage;
use serde::Serialize;

use super::{Brief, Carried, Phase, Progress, RunState, Task, TaskId};
use crate::event::{Ending, Millis, TaskEvent};
use crate::mail::{Delivery, MailEntry, Sender};

#[derive(Clone, Debug, Default)]
pub(crate) struct Speculation {
    /// The tasks whose work it has in its slot, and that are still to be accepted.
    pub on: BTreeSet<TaskId>,
    /// Some of that work will not be accepted as it was.
    pub is_stale: bool,
    /// How the attempt ended, if that was not with an offer. It counts once `on` is empty.
    pub outcome: Option<TaskEvent>,
    pub usage: Usage,
    /// The task's time worked when it began.
    began: Millis,
    /// For the repair of a conflict: its work before that, and how much mail it had had.
    unresolved: Option<(Carried, usize)>,
}

impl Speculation {
    pub fn is_active(&self) -> bool {
        !self.on.is_empty() || self.is_stale || self.outcome.is_some()
    }
}

/// What was spent on attempts that started ahead of a verdict, and were thrown away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Discarded {
    pub attempts: u32,
    pub seconds: f64,
    pub usage: Usage,
}

impl Task {
    /// A conflict that was resolved with work that is then refused has lines of that work. Going back
    /// to before keeps them from landing, but must not undo what mail has asked for since.
    pub(super) fn forget_stale_resolution(&mut self) {
        if let Some((work, mail)) = self.speculation.unresolved.take()
            && self.speculation.is_stale
            && mail == self.given_mail()
        {
            self.thread.work = Some(work);
        }
    }

    fn given_mail(&self) -> usize {
        let is_given = |it: &&MailEntry| {
            it.delivery == Delivery::Delivered && it.mail.from != Sender::Deepcode
        };
        self.mailbox.entries.iter().filter(is_given).count()
    }
}

impl RunState {
    /// The tasks that have started on work with no verdict, and have none of their own.
    pub(crate) fn speculating(&self) -> impl Iterator<Item = &Task> {
        self.speculating.iter().map(|&id| self.task(id))
    }

    pub(super) fn speculate(&mut self, id: TaskId, on: &[TaskName]) {
        let on = on.iter().filter_map(|name| Some(self.find(name)?.id)).collect();
        let task = &mut self.tasks[id.0];
        let work = task.thread.work.clone().filter(|_| !task.thread.repairing().is_empty());
        let (began, unresolved) =
            (task.time_worked(self.clock), work.map(|it| (it, task.given_mail())));
        task.speculation = Speculation { on, began, unresolved, ..Speculation::default() };
        self.speculating.insert(id);
    }

    /// Brings speculation up to date with the task's new phase.
    pub(super) fn follow_phase(&mut self, id: TaskId) {
        let task = &mut self.tasks[id.0];
        let is_accepted = matches!(
            task.phase,
            Phase::Accepted(_) | Phase::Landed | Phase::Ended(Ending::Unchanged)
        );
        let goes_on = task.is_on_its_way() || task.is_resumable();
        let is_undecided = goes_on && task.thread.progress == Progress::Offered;
        if !goes_on && task.phase != Phase::Skipped {
            task.speculation = Speculation::default();
        }
        let tasks = &mut self.tasks;
        self.speculating.retain(|other| {
            let Task { speculation, spending, .. } = &mut tasks[other.0];
            if !is_undecided && speculation.on.remove(&id) && !is_accepted && !speculation.is_stale
            {
                speculation.is_stale = true;
                // The conflict was with work that will not land.
                let refund = u32::from(speculation.unresolved.is_some());
                spending.repairs_used = spending.repairs_used.saturating_sub(refund);
            }
            speculation.is_active()
        });
    }

    /// Throws the attempt away. The next one costs no repair.
    pub(super) fn discard(&mut self, id: TaskId) {
        let task = self.task(id);
        let time = task.time_worked(self.clock) - task.speculation.began;
        self.discarded.usage += self.tasks[id.0].speculation.usage;
        self.discarded.attempts += 1;
        self.discarded.seconds += time as f64 / 1000.0;
        self.transition(id, |task| {
            task.thread.leave_slot();
            let mut brief = task.thread.brief.clone();
            task.forget_stale_resolution();
            if task.agent.is_none() {
                task.thread.work = None;
            } else if task.thread.progress >= Progress::Briefed
                && !matches!(brief, Brief::Repair(_))
            {
                let reason = Some("it started from other work, which has changed since".into());
                brief = Brief::Retry { reason, fault: None, extra: None };
            }
            task.begin(brief);
            task.waiting_phase()
        });
    }
}
