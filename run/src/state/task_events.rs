//! What each event about one task does to it.

use deepcode_config::plan::TaskSpec;
use deepcode_config::settings::AgentName;
use deepcode_types::Usage;

use super::speculation::Speculation;
use super::{Brief, Phase, Progress, RunState, SlotSession, Task, TaskId, agent_of};
use crate::event::{Ending, StopReason, TaskEvent};
use crate::mail::{Delivery, MailEntry, MailId, Sender};
use crate::rejection::Rejection;

impl RunState {
    pub(super) fn apply_to_task(&mut self, id: TaskId, event: &TaskEvent) {
        let task = &mut self.tasks[id.0];
        let was_unsaved = task.thread.session.unsaved;
        task.thread.apply(event, task.agent.is_some());
        match event {
            TaskEvent::Started => self.transition(id, Task::start),
            TaskEvent::Speculated { on } => self.speculate(id, on),
            TaskEvent::Postponed { outcome } => self.transition(id, |task| {
                task.thread.leave_slot();
                task.speculation.outcome = Some((**outcome).clone());
                task.waiting_phase()
            }),
            TaskEvent::Withdrawn => self.discard(id),
            TaskEvent::Resolved { files } => task.landing.resolved = files.clone(),
            TaskEvent::Prepared { .. } => task.timing.ready_at = Some(self.clock),
            TaskEvent::Spent { usage } => {
                task.spending.strikes = 0;
                task.spending.usage += *usage;
                task.speculation.usage += *usage;
                task.spending.since_retry += *usage;
                self.usage += *usage;
            }
            TaskEvent::Conversed { .. }
            | TaskEvent::Equipped { .. }
            | TaskEvent::Placed { .. }
            | TaskEvent::Briefed
            | TaskEvent::Answered { .. }
            | TaskEvent::Audited { .. }
            | TaskEvent::Reviewed { .. }
            | TaskEvent::Worked => {}
            TaskEvent::Questioned => self.transition(id, |task| task.waiting_phase()),
            TaskEvent::Mailed { mail } => {
                let entry =
                    MailEntry { mail: mail.clone(), delivery: Delivery::Queued, has_woken: false };
                task.mailbox.entries.push(entry);
                self.last_mail = mail.id.0;
                self.with_mail.insert(id);
                if let Sender::Task(name) = &mail.from
                    && let Some(sender) = self.find(name).map(|sender| sender.id)
                {
                    self.tasks[sender.0].mailbox.sent += 1;
                }
            }
            TaskEvent::Delivered { id: mail } => self.settle_mail(id, *mail, Delivery::Delivered),
            TaskEvent::Undeliverable { id: mail, cause } => {
                self.settle_mail(id, *mail, Delivery::Undeliverable { cause: cause.clone() });
            }
            TaskEvent::Woken => self.transition(id, Task::wake),
            TaskEvent::Interrupted => task.mailbox.interrupted = true,
            TaskEvent::Redirected => task.mailbox.interrupted = false,
            TaskEvent::Overlapped { with, files } => {
                task.mailbox.overlaps.extend(files.iter().map(|file| (with.clone(), file.clone())));
            }
            TaskEvent::Saved { .. } => {
                // What came of this mail is now safe, so it never has to be given again.
                let mail =
                    task.mailbox.entries.iter_mut().filter(|it| it.delivery == Delivery::Delivered);
                mail.for_each(|entry| entry.mail.text = "".into());
            }
            TaskEvent::SavedInDoubt { .. } | TaskEvent::WorkerLost if !was_unsaved => {}
            TaskEvent::SavedInDoubt { .. } | TaskEvent::WorkerLost => {
                for entry in &mut task.mailbox.entries {
                    if entry.delivery == Delivery::Delivered && !entry.mail.text.is_empty() {
                        entry.delivery = Delivery::Queued;
                        self.with_mail.insert(id);
                    }
                }
            }
            TaskEvent::WorkLost { name } => {
                task.thread.side.retain(|side| side != name);
                task.thread.saved.take_if(|saved| saved.name == *name);
                if task.thread.work.take_if(|work| work.saved.name == *name).is_some() {
                    task.thread.progress = task.thread.progress.min(Progress::Briefed);
                    let reason = format!(
                        "git no longer has its saved work; `git gc --prune=now` removes work that is \
                         being saved, so {name} was deleted"
                    );
                    self.transition(id, |_| Phase::Ended(Ending::Failed { reason, cause: None }));
                }
            }
            TaskEvent::Approved { change } => {
                task.review.approved = Some(*change);
                if task.is_resumable() || task.review.duplicate {
                    self.transition(id, |task| task.waiting_phase());
                } else if matches!(task.phase, Phase::Accepted(_)) {
                    self.hold = None;
                }
            }
            TaskEvent::HeldBack { reason } => {
                (task.review.withdrawn, task.review.held_back) =
                    (task.review.approved.take(), Some(reason.clone()));
            }
            TaskEvent::Offered { message } => self.transition(id, |task| {
                (task.thread.progress, task.landing.message) = (Progress::Offered, message.clone());
                task.thread.work.iter_mut().for_each(|work| work.marked.clear());
                task.waiting_phase()
            }),
            TaskEvent::Refused { fault } => {
                let repair = fault.is_repairable() && task.may_repair(&self.settings);
                self.transition(id, |task| task.refuse(fault, repair));
            }
            TaskEvent::Deferred => self.transition(id, |task| {
                task.thread.leave_slot();
                task.spending.strikes += 1;
                task.waiting_phase()
            }),
            TaskEvent::Displaced => self.transition(id, |task| {
                task.thread.leave_worker();
                task.waiting_phase()
            }),
            TaskEvent::HandedOver { agent } => self.transition(id, |task| {
                task.hand_to(agent.clone());
                task.waiting_phase()
            }),
            TaskEvent::Ended { ending } => self.transition(id, |task| {
                task.thread.leave_slot();
                match ending {
                    Ending::Unchanged if std::mem::take(&mut task.landing.undoing) => Phase::Undone,
                    Ending::Unchanged if !task.landing.commits.is_empty() => {
                        // Thanks from a reviewer must not use up the repairs.
                        task.spending.revisions -= u32::from(task.thread.revision.take().is_some());
                        Phase::Landed
                    }
                    _ => Phase::Ended(ending.clone()),
                }
            }),
            TaskEvent::Duplicated => {
                task.review.duplicate = task.phase == Phase::Ended(Ending::Unchanged);
                self.duplicates.push(id);
            }
            TaskEvent::Retried { agent: None, .. } if task.is_racing() => {
                let entrants = task.race.entrants.clone();
                self.transition(id, |task| task.waiting_phase());
                entrants.into_iter().for_each(|entrant| self.apply_to_task(entrant, event));
            }
            TaskEvent::Retried { agent, extra, spec } => {
                if task.is_racing() {
                    task.race.winner = Some(id);
                }
                let mut agent = agent.clone();
                if let Some(spec) = spec {
                    agent = agent_of(spec, &self.settings);
                    self.tasks[id.0].start_afresh((**spec).clone(), agent.clone());
                    self.link_needs(id);
                }
                self.transition(id, |task| task.retry(agent, extra, spec.is_some()));
            }
            TaskEvent::UndoRequested => self.transition(id, |task| {
                (task.landing.undoing, task.landing.remark) = (true, None);
                task.thread.side.extend(task.thread.work.take().map(|work| work.saved.name));
                Phase::Offered
            }),
            TaskEvent::TakenByHand => self.transition(id, |task| {
                task.retry(None, &None, false);
                // Its agent may have said that it was blocked.
                (task.thread.answer, task.thread.reworded) = (None, None);
                task.thread.forget_repairs();
                task.start()
            }),
            TaskEvent::HandedIn => self.transition(id, |task| {
                task.thread.progress = Progress::Worked;
                // A command's repair would start again without what the person wrote.
                if task.agent.is_none() {
                    task.spending.repairs_used = u32::MAX;
                }
                task.waiting_phase()
            }),
            TaskEvent::KeptApart { name } => task.thread.side.push(name.clone()),
            TaskEvent::Revised { feedback, sources } => self.transition(id, |task| {
                task.mailbox.feedback.extend(sources.iter().cloned());
                task.spending.revisions += 1;
                task.wake();
                task.begin(Brief::Wake);
                let earlier = task.thread.revision.take().map(|earlier| earlier + "\n\n");
                task.thread.revision = Some(earlier.unwrap_or_default() + feedback);
                task.waiting_phase()
            }),
            TaskEvent::Branched { branch } => self.transition(id, |task| {
                task.landing.branch = Some(branch.clone());
                task.land(branch.tip, branch.tip, branch.checked)
            }),
            TaskEvent::Discarded => self.transition(id, |task| {
                task.thread.forget_work();
                task.thread.side.clear();
                if !task.is_resumable() && !task.is_on_its_way() {
                    return task.phase.clone();
                }
                Phase::Ended(Ending::Stopped { reason: StopReason::Discarded, resumable: false })
            }),
            TaskEvent::Relocated { commit: None, .. } => {
                let branch = task.landing.branch.as_ref().map_or(&self.spec.target, |it| &it.name);
                let remark = match self.settings.branches.uncommitted {
                    true => "its edits are no longer in your files".into(),
                    false => format!("its commit is no longer on {branch}"),
                };
                self.transition(id, |task| {
                    (task.landing.commits, task.landing.holder) = (Vec::new(), None);
                    // One that has been woken since goes on with its further work.
                    if !std::mem::take(&mut task.landing.undoing) && task.phase != Phase::Landed {
                        return task.phase.clone();
                    }
                    task.landing.remark = Some(remark);
                    Phase::Undone
                });
            }
            TaskEvent::Relocated { commit, shared } => {
                (task.landing.holder, task.landing.shares_holder) = (*commit, *shared);
                self.relocated = true;
            }
            TaskEvent::LandedByHand { commit, shared } => {
                self.transition(id, |task| {
                    // The commit on the run branch is about to lose its ref, and the saved one is not.
                    let phase = task.land(task.change().unwrap_or(*commit), *commit, false);
                    task.landing.shares_holder = *shared;
                    phase
                });
                (self.relocated, self.branch_outdated) = (true, true);
                if !self.holds_work() {
                    (self.tip, self.hold) = (self.onto, None);
                    self.note_all_landed();
                }
            }
        }
    }

    fn settle_mail(&mut self, task: TaskId, mail: MailId, delivery: Delivery) {
        let reader = &mut self.tasks[task.0];
        if let Some(entry) = reader.mailbox.entries.iter_mut().rfind(|entry| entry.mail.id == mail)
        {
            if !reader.thread.session.unsaved || delivery != Delivery::Delivered {
                entry.mail.text = "".into();
            }
            entry.delivery = delivery;
        }
        if reader.waiting_mail().next().is_none() {
            self.with_mail.remove(&task);
        }
    }
}

impl Task {
    fn start(&mut self) -> Phase {
        let thread = &mut self.thread;
        if thread.progress < Progress::Worked {
            self.speculation = Speculation::default();
        }
        // An agent goes on with its attempt; a command can only start again.
        let restarts = self.agent.is_none() && thread.progress < Progress::Worked;
        let first_of_attempt = thread.progress == Progress::NotStarted;
        if first_of_attempt || restarts {
            (thread.attempts, self.timing.attempt_time) = (thread.attempts + 1, 0);
        }
        thread.progress = thread.progress.max(Progress::Started);
        let number = thread.session.number + 1;
        thread.session = SlotSession { number, first_of_attempt, ..SlotSession::default() };
        self.mailbox.interrupted = false;
        Phase::Running
    }

    fn start_afresh(&mut self, spec: TaskSpec, agent: Option<AgentName>) {
        (self.spec, self.agent, self.review.held_back) = (spec, agent, None);
        let thread = &mut self.thread;
        if self.phase != Phase::Undone {
            thread.side.extend(thread.saved.take().map(|saved| saved.name));
        }
        thread.forget_work();
        (thread.own_message, thread.reworded, thread.revision) = (None, None, None);
        (thread.answer, thread.output, thread.extras) = (None, None, Vec::new());
    }

    fn retry(&mut self, agent: Option<AgentName>, extra: &Option<String>, afresh: bool) -> Phase {
        let (reason, fault) = match &self.phase {
            Phase::Refused(fault) => (None, Some(fault.clone())),
            Phase::Ended(ending) => (ending.reason(), None),
            _ => (self.landing.remark.clone(), None),
        };
        // A command that ran to its end would do its work twice on top of that work.
        if self.agent.is_none() && self.thread.progress >= Progress::Worked {
            self.thread.work = None;
        }
        let retry = Brief::Retry { reason, fault, extra: extra.clone() };
        self.begin(if afresh || self.thread.attempts == 0 { Brief::Fresh } else { retry });
        if let Some(agent) = agent.filter(|_| self.agent.is_some()) {
            self.hand_to(agent);
        }
        if self.phase == Phase::Undone {
            (self.landing.commits, self.landing.holder) = (Vec::new(), None);
        }
        if extra.is_some() {
            self.thread.forget_repairs();
        }
        self.thread.has_weakened = false;
        self.thread.extras.extend(extra.clone());
        (self.spending.repairs_used, self.spending.since_retry) = (0, Usage::default());
        (self.review.approved, self.review.withdrawn, self.landing.remark) = (None, None, None);
        self.spending.left.clear();
        self.waiting_phase()
    }

    fn wake(&mut self) -> Phase {
        self.mailbox.entries.iter_mut().for_each(|entry| entry.has_woken = true);
        self.speculation = Speculation::default();
        if self.phase == Phase::Undone {
            (self.landing.commits, self.landing.holder, self.thread.work) =
                (Vec::new(), None, None);
        }
        // An attempt that was cut short goes on. One that was over is followed by another.
        let is_cut_short = matches!(self.phase, Phase::Ended(Ending::Stopped { .. }))
            && self.thread.progress < Progress::Worked;
        if !is_cut_short && self.thread.attempts > 0 {
            self.begin(Brief::Wake);
            self.thread.forget_repairs();
            (self.spending.repairs_used, self.landing.remark) = (0, None);
        }
        self.waiting_phase()
    }

    fn refuse(&mut self, fault: &Rejection, repair: bool) -> Phase {
        if std::mem::take(&mut self.landing.undoing) {
            self.landing.remark = Some(match fault {
                Rejection::Conflict { conflicts } => {
                    let paths =
                        deepcode_text::list(conflicts.iter().map(|conflict| &conflict.path));
                    format!("not undone: later commits changed the same lines of {paths}")
                }
                fault if fault.is_about_message() => {
                    format!("not undone: {fault}; `undo --no-verify` skips the hooks")
                }
                fault => format!("not undone: without it, {fault}"),
            });
            return Phase::Landed;
        }
        if !repair {
            return Phase::Refused(fault.clone());
        }
        self.spending.repairs_used += u32::from(!self.speculation.is_stale);
        if !fault.conflicts().is_empty() {
            self.forget_stale_resolution();
        }
        self.begin(Brief::Repair(fault.clone()));
        self.waiting_phase()
    }
}
