//! What each event about one task does to it.

use deepcode_merge::{Conflict, RefName, RepoPath, squash_messages};
use deepcode_worker::Usage;

use super::{Brief, Carried, Phase, Progress, RunState, SlotSession, Task, TaskId, agent_of};
use crate::event::{Ending, SavedWork, TaskEvent};
use crate::fault::Rejection;
use crate::mail::{Delivery, MailEntry, MailId, Sender};

impl RunState {
    pub(super) fn apply_to_task(&mut self, id: TaskId, event: &TaskEvent) {
        let task = &mut self.tasks[id.0];
        match event {
            TaskEvent::Started => self.transition(id, |task| {
                // An agent goes on with its attempt; a command can only start again.
                let restarts = task.agent.is_none() && task.progress < Progress::Worked;
                let first_of_attempt = task.progress == Progress::NotStarted;
                if first_of_attempt || restarts {
                    (task.attempts, task.attempt_time) = (task.attempts + 1, 0);
                }
                task.progress = task.progress.max(Progress::Started);
                task.session = SlotSession {
                    number: task.session.number + 1,
                    first_of_attempt,
                    ..SlotSession::default()
                };

                task.interrupted = false;
                Phase::Running
            }),
            TaskEvent::Prepared { slot, tree, carried, conflicts, .. } => {
                task.slot = Some(*slot);
                task.session.given = Some((*tree, conflicts.clone()));
                task.session.unsaved = task.progress < Progress::Worked;
                task.session.ready_at = Some(self.clock);
                if !carried {
                    (task.work, task.own_message) = (None, None);
                }
            }
            TaskEvent::Conversed { conversation } => task.conversation = conversation.clone(),
            TaskEvent::Equipped { with } => task.equipped = Some(with.clone()),
            TaskEvent::Briefed => task.progress = task.progress.max(Progress::Briefed),
            TaskEvent::Spent { usage } => {
                task.strikes = 0;
                task.usage += *usage;
                task.usage_this_go += *usage;
                self.usage += *usage;
            }
            TaskEvent::Answered { answer, output } => match &task.brief {
                Brief::Repair(fault) if fault.is_about_message() && task.agent.is_some() => {
                    task.reworded = answer.as_deref().map(unfenced);
                }
                // What an agent says of a repair does not replace the output that it gave.
                Brief::Repair(_)
                    if output.is_none() && task.output.is_some() && task.agent.is_some() => {}
                _ => (task.answer, task.output) = (answer.clone(), output.clone()),
            },
            TaskEvent::Worked => task.progress = Progress::Worked,
            TaskEvent::Mailed { mail } => {
                task.mail.push(MailEntry {
                    mail: mail.clone(),
                    delivery: Delivery::Queued,
                    has_woken: false,
                });
                self.last_mail = mail.id.0;
                self.with_mail.insert(id);
                if let Sender::Task(name) = &mail.from
                    && let Some(sender) = self.find(name).map(|sender| sender.id)
                {
                    self.tasks[sender.0].mail_sent += 1;
                }
            }
            TaskEvent::Delivered { id: mail } => self.settle_mail(id, *mail, Delivery::Delivered),
            TaskEvent::Undeliverable { id: mail, cause } => {
                self.settle_mail(id, *mail, Delivery::Undeliverable { cause: cause.clone() });
            }
            TaskEvent::Woken => self.transition(id, Task::wake),
            TaskEvent::Interrupted => task.interrupted = true,
            TaskEvent::Redirected => task.interrupted = false,
            TaskEvent::Overlapped { with, files } => {
                task.overlaps.extend(files.iter().map(|file| (with.clone(), file.clone())));
            }
            TaskEvent::Saved { work, message, withheld, side, conflicts } => {
                if let Some((_, marked)) = &mut task.session.given {
                    Conflict::add_new(marked, conflicts.clone());
                }
                task.session.unsaved = false;
                if let Some(work) = work {
                    task.note_work(work);
                }
                if let Some(message) = message {
                    if matches!(&task.brief, Brief::Repair(fault) if fault.is_about_message()) {
                        task.reworded = Some(message.clone());
                    } else {
                        let all: Vec<_> = task.own_message.iter().chain([message]).collect();
                        task.own_message = Some(squash_messages(&all));
                    }
                }
                task.note_kept_apart(withheld, side);
                // What came of this mail is now safe, so it never has to be given again.
                let mail = task.mail.iter_mut().filter(|it| it.delivery == Delivery::Delivered);
                mail.for_each(|entry| entry.mail.text = "".into());
            }
            // The cut came after the work had been saved whole.
            TaskEvent::SavedInDoubt { .. } if !task.session.unsaved => {}
            TaskEvent::SavedInDoubt { work, withheld, side } => {
                task.side.extend(work.iter().map(|work| work.name.clone()));
                task.in_doubt.get_or_insert_default().extend(work.clone());
                task.note_kept_apart(withheld, side);
                // Its conversation may have lost what it was told, too.
                (task.session.unsaved, task.progress) = (false, Progress::Started);
                for entry in &mut task.mail {
                    if entry.delivery == Delivery::Delivered && !entry.mail.text.is_empty() {
                        entry.delivery = Delivery::Queued;
                        self.with_mail.insert(id);
                    }
                }
            }
            TaskEvent::WorkLost { name } => {
                task.side.retain(|side| side != name);
                task.saved.take_if(|saved| saved.name == *name);
                if task.work.take_if(|work| work.saved.name == *name).is_some() {
                    task.progress = task.progress.min(Progress::Briefed);
                    let reason = format!(
                        "git no longer has its saved work; `git gc --prune=now` removes work that is \
                         being saved, so {name} was deleted"
                    );
                    self.transition(id, |_| Phase::Ended(Ending::Failed { reason }));
                }
            }
            TaskEvent::Approved { change } => {
                task.approved = Some(*change);
                if task.is_resumable() || task.duplicate {
                    self.transition(id, |task| task.waiting_phase());
                } else if matches!(task.phase, Phase::Accepted(_)) {
                    self.hold = None;
                }
            }
            TaskEvent::HeldBack { reason } => {
                (task.withdrawn, task.held_back) = (task.approved.take(), Some(reason.clone()));
            }
            TaskEvent::Offered { message } => self.transition(id, |task| {
                (task.progress, task.offered_message) = (Progress::Offered, message.clone());
                task.work.iter_mut().for_each(|work| work.marked.clear());
                task.waiting_phase()
            }),
            TaskEvent::Refused { fault } => {
                let repair = fault.is_repairable() && task.has_repairs_left(&self.settings);
                self.transition(id, |task| task.refuse(fault, repair));
            }
            TaskEvent::Deferred => self.transition(id, |task| {
                task.leave_slot();
                task.strikes += 1;
                task.waiting_phase()
            }),
            TaskEvent::HandedOver { agent } => self.transition(id, |task| {
                task.hand_to(agent.clone());
                task.waiting_phase()
            }),
            TaskEvent::Ended { ending } => self.transition(id, |task| {
                task.leave_slot();
                match ending {
                    Ending::Unchanged if std::mem::take(&mut task.undoing) => Phase::Undone,
                    Ending::Unchanged if !task.landed.is_empty() => Phase::Landed,
                    _ => Phase::Ended(ending.clone()),
                }
            }),
            TaskEvent::Duplicated => {
                task.duplicate = task.phase == Phase::Ended(Ending::Unchanged);
                self.duplicates.push(id);
            }
            TaskEvent::Retried { agent: None, .. } if task.is_racing() => {
                let entrants = task.entrants.clone();
                self.transition(id, |task| task.waiting_phase());
                entrants.into_iter().for_each(|entrant| self.apply_to_task(entrant, event));
            }
            TaskEvent::Retried { agent, extra, spec } => {
                if task.is_racing() {
                    task.winner = Some(id);
                }
                let reason = self.reason(self.task(id)).unwrap_or_default();
                let mut agent = agent.clone();
                if let Some(spec) = spec {
                    agent = agent_of(spec, &self.settings);
                    let task = &mut self.tasks[id.0];
                    (task.spec, task.agent) = ((**spec).clone(), agent.clone());
                    if task.phase != Phase::Undone {
                        task.side.extend(task.saved.take().map(|saved| saved.name));
                    }
                    (task.saved, task.withheld, task.held_back) = (None, Vec::new(), None);
                    (task.work, task.conversation, task.extras) = (None, None, Vec::new());
                    (task.own_message, task.reworded) = (None, None);
                    (task.answer, task.output) = (None, None);
                    self.link_needs(id);
                }
                self.transition(id, |task| {
                    let fault = match &task.phase {
                        Phase::Refused(fault) => Some(fault.clone()),
                        _ => None,
                    };
                    // A command that ran to its end would do its work twice on top of that work.
                    if task.agent.is_none() && task.progress >= Progress::Worked {
                        task.work = None;
                    }
                    let is_new = spec.is_some() || task.attempts == 0;
                    task.begin(if is_new {
                        Brief::Fresh
                    } else {
                        Brief::Retry { reason, fault, extra: extra.clone() }
                    });
                    if let Some(agent) = agent.filter(|_| task.agent.is_some()) {
                        task.hand_to(agent);
                    }
                    if task.phase == Phase::Undone {
                        (task.landed, task.holder) = (Vec::new(), None);
                    }
                    task.extras.extend(extra.clone());
                    (task.repairs_used, task.usage_this_go, task.remark) =
                        (0, Usage::default(), None);
                    (task.approved, task.withdrawn) = (None, None);
                    task.left.clear();
                    task.waiting_phase()
                });
            }
            TaskEvent::UndoRequested => self.transition(id, |task| {
                (task.undoing, task.remark) = (true, None);
                task.side.extend(task.work.take().map(|work| work.saved.name));
                Phase::Offered
            }),
            TaskEvent::Discarded => self.transition(id, |task| {
                (task.work, task.saved, task.conversation) = (None, None, None);
                (task.side, task.withheld) = (Vec::new(), Vec::new());
                if !task.is_resumable() && !task.is_on_its_way() {
                    return task.phase.clone();
                }
                Phase::Ended(Ending::Stopped {
                    reason: "its work was discarded".into(),
                    resumable: false,
                })
            }),
            TaskEvent::Relocated { commit: None, .. } => {
                let remark = format!("its commit is no longer on {}", self.spec.target);
                self.transition(id, |task| {
                    (task.landed, task.holder) = (Vec::new(), None);
                    // One that has been woken since goes on with its further work.
                    if !std::mem::take(&mut task.undoing) && task.phase != Phase::Landed {
                        return task.phase.clone();
                    }
                    task.remark = Some(remark);
                    Phase::Undone
                });
            }
            TaskEvent::Relocated { commit, shared } => {
                (task.holder, task.shares_holder) = (*commit, *shared);
                self.relocated = true;
            }
            TaskEvent::LandedByHand { commit, shared } => {
                self.transition(id, |task| {
                    // The commit on the run branch is about to lose its ref, and the saved one is not.
                    let phase = task.land(task.change().unwrap_or(*commit), *commit, false);
                    task.shares_holder = *shared;
                    phase
                });
                (self.relocated, self.branch_outdated) = (true, true);
                if self.accepted.is_empty() {
                    (self.tip, self.hold) = (self.onto, None);
                    self.note_all_landed();
                }
            }
        }
    }
}

impl RunState {
    fn settle_mail(&mut self, task: TaskId, mail: MailId, delivery: Delivery) {
        let reader = &mut self.tasks[task.0];
        if let Some(entry) = reader.mail.iter_mut().rfind(|entry| entry.mail.id == mail) {
            if !reader.session.unsaved || delivery != Delivery::Delivered {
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
    fn wake(&mut self) -> Phase {
        self.mail.iter_mut().for_each(|entry| entry.has_woken = true);
        if self.phase == Phase::Undone {
            (self.landed, self.holder, self.work) = (Vec::new(), None, None);
        }
        // An attempt that was cut short goes on. One that was over is followed by another.
        let is_cut_short = matches!(self.phase, Phase::Ended(Ending::Stopped { .. }))
            && self.progress < Progress::Worked;
        if !is_cut_short && self.attempts > 0 {
            self.begin(Brief::Wake);
            (self.repairs_used, self.remark) = (0, None);
        }
        self.waiting_phase()
    }

    fn note_kept_apart(&mut self, withheld: &[RepoPath], side: &[RefName]) {
        self.withheld.extend(withheld.iter().cloned());
        self.withheld.sort();
        self.withheld.dedup();
        self.side.extend(side.iter().cloned());
        self.side.dedup();
    }

    fn note_work(&mut self, saved: &SavedWork) {
        self.work = None;
        if self.progress >= Progress::Worked {
            self.in_doubt = None;
        }
        // An empty change means that the task took its earlier work back.
        if let Some((given, marked)) = self.session.given.clone().filter(|_| saved.file_count > 0) {
            self.work = Some(Carried { saved: saved.clone(), marked, given });
            self.saved = Some(saved.clone());
        }
    }

    fn refuse(&mut self, fault: &Rejection, repair: bool) -> Phase {
        if std::mem::take(&mut self.undoing) {
            self.remark = Some(match fault {
                Rejection::Conflict { conflicts } => {
                    let paths = crate::fault::list(conflicts.iter().map(|conflict| &conflict.path));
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
        self.repairs_used += 1;
        self.begin(Brief::Repair(fault.clone()));
        self.waiting_phase()
    }
}

/// An answer without the code fence that models put around a commit message.
fn unfenced(answer: &str) -> String {
    let fenced = answer.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.and_then(|body| body.split_once('\n')).map_or(answer, |(_, body)| body).trim().into()
}
