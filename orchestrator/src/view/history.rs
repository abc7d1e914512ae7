//! When each slot was in use, when the check ran, and what was refused on the way.

use std::collections::BTreeMap;
use std::ops::Range;

use deepcode_config::plan::TaskName;
use deepcode_mailbox::Seq;
use deepcode_run::{
    CheckFailure, Event, Millis, Phase, Rejection, RunEvent, RunState, TaskEvent, TaskId,
};

use super::RunView;
use crate::Result;
use crate::clock::now;

/// A run's timeline. Its clock starts at zero, and stands still while the run has no coordinator.
#[derive(Debug, Default)]
pub struct History {
    /// In the order of their starts.
    pub sessions: Vec<SlotSpan>,
    /// In the order in which they began.
    pub checks: Vec<CheckRun>,
    /// Each fault that was found with a task's work, and in which attempt.
    pub faults: BTreeMap<TaskId, Vec<(u32, Rejection)>>,
    /// When the run ended, or the present.
    pub end: Millis,
}

/// One slot session of a task.
#[derive(Debug)]
pub struct SlotSpan {
    /// Who had the slot.
    pub task: TaskId,
    /// From 1.
    pub attempt: u32,
    /// `None` if it read the checkout, or never got as far as a slot.
    pub slot: Option<u16>,
    /// From when to when.
    pub time: Range<Millis>,
}

/// One run of the run's check.
#[derive(Debug)]
pub struct CheckRun {
    /// The tasks whose merge it judged; none for the tree beneath them.
    pub tasks: Vec<TaskName>,
    /// From when to when.
    pub time: Range<Millis>,
    /// How it ended.
    pub verdict: CheckOutcome,
}

/// How a check ended.
#[derive(Debug)]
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
        let mut replay = Replay::default();
        let mut state =
            RunState::new(self.state.id.clone(), self.state.spec.clone(), self.state.started_at);
        for record in self.events(Seq::default())?.iter().take_while(|it| it.seq <= self.seen) {
            state.apply(record.at, &record.body);
            replay.note(&state, &record.body);
        }
        replay.advance(state.clock + if self.live { (now() - state.changed_at).max(0) } else { 0 });
        Ok(replay.history)
    }
}

#[derive(Default)]
struct Replay {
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
    fn note(&mut self, state: &RunState, event: &Event) {
        self.advance(state.clock);
        let (time, History { sessions, checks, faults, .. }) =
            (state.clock..state.clock, &mut self.history);
        match event {
            Event::Task { task, event } => match (state.find(task), event) {
                (Some(task), TaskEvent::Started) => {
                    self.working.insert(task.id, sessions.len());
                    let attempt = task.thread.attempts;
                    sessions.push(SlotSpan { task: task.id, attempt, slot: None, time });
                }
                (Some(task), TaskEvent::Prepared { slot, .. }) => {
                    if let Some(&at) = self.working.get(&task.id) {
                        sessions[at].slot = Some(slot.number);
                    }
                }
                (Some(task), TaskEvent::Refused { fault }) => {
                    faults.entry(task.id).or_default().push((task.thread.attempts, fault.clone()));
                }
                _ => {}
            },
            Event::Run(RunEvent::CheckStarted { number, tasks, .. }) => {
                self.checking.retain(|(open, _)| open != number);
                self.checking.push((*number, checks.len()));
                let verdict = CheckOutcome::Unfinished;
                checks.push(CheckRun { tasks: tasks.clone(), time, verdict });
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
