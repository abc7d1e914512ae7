//! When each slot was in use, when the check ran, and what was refused on the way.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use deepcode_config::plan::TaskName;
use deepcode_mailbox::Seq;
use deepcode_run::mail::MailId;
use deepcode_run::{
    CheckFailure, Event, Millis, Phase, Rejection, RunEvent, RunState, Task, TaskEvent, TaskId,
};

use super::RunView;
use crate::Result;
use crate::clock::now;

/// A run's timeline. Its clock starts at zero, and stands still while the run has no coordinator.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// In the order of their starts.
    pub sessions: Vec<SlotSpan>,
    /// In the order in which they began.
    pub checks: Vec<CheckRun>,
    /// Each fault that was found with a task's work, and in which attempt.
    pub faults: BTreeMap<TaskId, Vec<(u32, Rejection)>>,
    /// What each task was told, and what it wrote to the parent, oldest first.
    pub messages: BTreeMap<TaskId, Vec<(Millis, Message)>>,
    /// When the run ended, or the present.
    pub end: Millis,
}

/// What a task's transcript lacks of its conversation.
#[derive(Clone, Debug)]
pub enum Message {
    /// It is in the task's mailbox.
    Received(MailId, Arc<str>),
    /// To the parent.
    Sent(Arc<str>),
    /// The user added this to the prompt, with `retry`.
    Added(Arc<str>),
}

/// One slot session of a task.
#[derive(Clone, Debug)]
pub struct SlotSpan {
    /// Who had the slot.
    pub task: TaskId,
    /// From 1.
    pub attempt: u32,
    /// `None` if it read the checkout, or never got as far as a slot.
    pub slot: Option<u16>,
    /// Whose slot that is, if not this machine's.
    pub worker: Option<deepcode_types::Label>,
    /// From when to when.
    pub time: Range<Millis>,
}

/// One run of the run's check.
#[derive(Clone, Debug)]
pub struct CheckRun {
    /// From 1.
    pub number: u32,
    /// The tasks whose merge it judged; none for the tree beneath them.
    pub tasks: Vec<TaskName>,
    /// From when to when.
    pub time: Range<Millis>,
    /// How it ended.
    pub verdict: CheckOutcome,
}

/// How a check ended.
#[derive(Clone, Debug)]
pub enum CheckOutcome {
    /// It exited with 0.
    Passed,
    /// It did not, or it timed out.
    Failed(CheckFailure),
    /// It was stopped, as its verdict was no longer needed.
    Cancelled,
    /// It was cut short, or is still running.
    Unfinished,
}

impl RunView {
    /// The run's timeline, as of the last refresh.
    pub fn history(&self) -> Result<History> {
        let mut kept = self.replay.borrow_mut();
        let replay = kept.take().map_or_else(|| self.replay(), Ok)?;
        let (mut replay, state) = (kept.insert(replay).clone(), &self.state);
        replay.advance(if self.live { state.clock_at(now()) } else { state.clock });
        Ok(replay.history)
    }

    fn replay(&self) -> Result<Replay> {
        let mut replay = Replay::default();
        let mut state =
            RunState::new(self.state.id.clone(), self.state.spec.clone(), self.state.started_at);
        for record in self.events(Seq::default())?.iter().take_while(|it| it.seq <= self.seen) {
            state.apply(record.at, &record.body);
            replay.note(&state, &record.body);
        }
        Ok(replay)
    }
}

#[derive(Clone, Default)]
pub(super) struct Replay {
    history: History,
    /// What has not ended, with its position in the history.
    working: BTreeMap<TaskId, usize>,
    checking: Vec<(u32, usize)>,
}

impl Replay {
    fn advance(&mut self, clock: Millis) {
        let History { sessions, checks, end, .. } = &mut self.history;
        self.working.values().for_each(|&at| sessions[at].time.end = clock);
        self.checking.iter().for_each(|&(_, at)| checks[at].time.end = clock);
        *end = clock;
    }

    /// `state` is the state just after `event`.
    pub(super) fn note(&mut self, state: &RunState, event: &Event) {
        self.advance(state.clock);
        let (time, History { sessions, checks, faults, messages, .. }) =
            (state.clock..state.clock, &mut self.history);
        let mut tell = |task: &Task, message| {
            messages.entry(task.id).or_default().push((state.changed_at, message));
        };
        match event {
            Event::Task { task, event } => match (state.find(task), event) {
                (Some(task), TaskEvent::Started) => {
                    self.working.insert(task.id, sessions.len());
                    let attempt = task.thread.attempts;
                    sessions.push(SlotSpan {
                        task: task.id,
                        attempt,
                        slot: None,
                        worker: None,
                        time,
                    });
                }
                (Some(task), TaskEvent::Prepared { slot, .. }) => {
                    if let Some(&at) = self.working.get(&task.id) {
                        sessions[at].slot = Some(slot.number);
                        sessions[at].worker.clone_from(&task.thread.session.worker);
                    }
                }
                (Some(task), TaskEvent::Refused { fault }) => {
                    faults.entry(task.id).or_default().push((task.thread.attempts, fault.clone()));
                }
                (Some(task), TaskEvent::Mailed { mail }) => {
                    tell(task, Message::Received(mail.id, Arc::clone(&mail.text)))
                }
                (Some(task), TaskEvent::Retried { extra: Some(extra), .. }) => {
                    tell(task, Message::Added(extra.as_str().into()));
                }
                _ => {}
            },
            Event::Run(RunEvent::ParentMailed { from, text, .. }) => {
                state.find(from).into_iter().for_each(|it| tell(it, Message::Sent(text.clone())));
            }
            Event::Run(RunEvent::CheckStarted { number, tasks, .. }) => {
                self.checking.retain(|(open, _)| open != number);
                self.checking.push((*number, checks.len()));
                let verdict = CheckOutcome::Unfinished;
                // Format 1 had one check at a time, and no number.
                let number = if *number == 0 { checks.len() as u32 + 1 } else { *number };
                checks.push(CheckRun { number, tasks: tasks.clone(), time, verdict });
            }
            Event::Run(RunEvent::Checked { number, failure, .. }) => {
                for (_, at) in self.checking.extract_if(.., |(open, _)| open == number) {
                    checks[at].verdict =
                        failure.clone().map_or(CheckOutcome::Passed, CheckOutcome::Failed);
                }
            }
            Event::Run(RunEvent::CheckCancelled { number }) => {
                for (_, at) in self.checking.extract_if(.., |(open, _)| open == number) {
                    checks[at].verdict = CheckOutcome::Cancelled;
                }
            }
            Event::Run(RunEvent::Halted { .. } | RunEvent::TakenOver) => self.checking.clear(),
            Event::Run(_) => {}
        }
        self.working.retain(|&id, _| state.task(id).phase == Phase::Running);
    }
}
