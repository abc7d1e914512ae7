//! Reading a run from its log, whichever process drives it.

mod censor;
mod change;
mod history;
mod marks;
pub mod report;
mod runs;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use deepcode_mailbox::{Record, RunId, Seq, Store};
use deepcode_merge::Repo;
use deepcode_run::mail::{MailId, Receipt};
use deepcode_run::{Event, RunEvent, RunSpec, RunState, Task, TaskId};
use deepcode_worker::Activity;
use serde::{Deserialize, Serialize};

pub use self::censor::Censor;
pub use self::change::{Change, Commits, Look};
use self::history::Replay;
pub use self::history::{CheckOutcome, CheckRun, History, Message, SlotSpan};
use self::report::{Delivery, SilentCheck};
pub use self::runs::Runs;
use crate::clock::now;
use crate::layout::Layout;
use crate::locate::reconcile;
use crate::receipt::{read_receipt, workers_lost};
use crate::{Error, Result};

/// One entry of a transcript. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    /// The attempt or the check that it is part of, from 1.
    pub attempt: u32,
    /// For a check of the merge queue, the `number` that its events have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<u32>,
    /// What was said or done.
    #[serde(flatten)]
    pub activity: Activity,
}

impl Line {
    /// The `tool` of the entry that has a turn's prompt. No result follows it.
    pub const PROMPT: &str = "prompt";
}

/// The store's mark for how far the parent has read its mail. No task has a name with a slash.
pub(crate) const INBOX: &str = "/inbox";

/// The store's name for the transcript of a run's checks.
pub(crate) const CHECKS: &str = "/checks";
/// A check that prints nothing for this long is pointed out, or sooner at a shorter `idle_timeout`.
const LONG_SILENCE: Duration = Duration::from_mins(2);

/// A run, as of the last [`refresh`](Self::refresh).
pub struct RunView {
    repo: Arc<Repo>,
    pub(crate) layout: Layout,
    store: Store,
    state: RunState,
    seen: Seq,
    live: bool,
    /// Kept up to date once its history has been asked for.
    replay: RefCell<Option<Replay>>,
}

/// Which transcript to read.
#[derive(Clone, Copy)]
pub enum Transcript<'a> {
    /// That of all its attempts.
    Task(&'a Task),
    /// That of one run of the run's check.
    Check(u32),
}

/// The state that a run's log leads to, and the position of its last event.
pub(crate) fn load(store: &Store, run: &RunId) -> Result<(RunState, Seq)> {
    let records = store.events::<Event>(run, Seq::default())?;
    let mut state = match records.first() {
        Some(Record { at, body: Event::Run(RunEvent::RunStarted { spec }), .. }) => {
            RunState::new(run.clone(), (**spec).clone(), *at)
        }
        Some(_) => return Err(Error::DamagedLog(run.clone())),
        None => return Err(Error::UnknownRun { name: run.to_string() }),
    };
    for record in &records {
        state.apply(record.at, &record.body);
    }
    Ok((state, records.last().map(|record| record.seq).unwrap_or_default()))
}

/// What a run was started with, without reading the rest of its log.
pub(crate) fn spec(store: &Store, run: &RunId) -> Result<Option<Box<RunSpec>>> {
    Ok(match store.first_event(run)? {
        Some(RunEvent::RunStarted { spec }) => Some(spec),
        _ => None,
    })
}

impl RunView {
    pub(crate) fn open(repo: Arc<Repo>, store: Store, run: &RunId) -> Result<Self> {
        // Asked first, so that a run found to have no coordinator is also seen whole.
        let live = store.is_leased(run)?;
        let (state, seen) = load(&store, run)?;
        let (layout, replay) = (Layout::new(&repo.state_dir()), RefCell::default());
        Ok(Self { layout, repo, store, state, seen, live, replay })
    }

    /// Catches up with the log, calling `each` for every new event with the state just after it.
    pub fn refresh(&mut self, mut each: impl FnMut(&RunState, &Record<Event>)) -> Result<()> {
        self.live = self.store.is_leased(&self.state.id)?;
        for record in self.store.events(&self.state.id, self.seen)? {
            self.state.apply(record.at, &record.body);
            self.seen = record.seq;
            self.replay.get_mut().iter_mut().for_each(|it| it.note(&self.state, &record.body));
            each(&self.state, &record);
        }
        Ok(())
    }

    /// The run as its log has it. [`Self::verified`] also asks git.
    pub fn state(&self) -> &RunState {
        &self.state
    }

    /// Whether a coordinator is driving the run.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// That of the run's target, or of a task's own branch.
    pub(crate) fn delivery(&self, task: Option<TaskId>) -> Result<Option<Delivery>> {
        Ok(deepcode_merge::read_json(&self.layout.delivery(&self.state.id, task))?)
    }

    /// The state that [`report`](Self::report) describes.
    pub fn verified(&self) -> Result<RunState> {
        let (repo, mut state) = (&*self.repo, self.state.clone());
        if self.live {
            return Ok(state);
        }
        let mut events = workers_lost(repo, &state)?;
        for task in state.running() {
            events.extend(read_receipt(repo, &state, task)?.map(|(_, event)| event));
        }
        events.push(state.cut_off());
        events.extend(reconcile(repo, &state)?);
        for event in &events {
            state.apply(state.changed_at, event);
        }
        Ok(state)
    }

    /// The run's events past `after`.
    pub fn events(&self, after: Seq) -> Result<Vec<Record<Event>>> {
        Ok(self.store.events(&self.state.id, after)?)
    }

    /// What a task said and did past `after`.
    pub fn transcript(&self, task: &Task, after: Seq) -> Result<Vec<Record<Line>>> {
        Ok(self.store.transcript(&self.state.id, &task.thread_of.1.folded(), after)?)
    }

    /// What the run's checks printed past `after`.
    pub fn check_transcript(&self, after: Seq) -> Result<Vec<Record<Line>>> {
        Ok(self.store.transcript(&self.state.id, CHECKS, after)?)
    }

    /// The last `count` entries of a transcript between two positions, newest first.
    pub fn transcript_between(
        &self,
        of: Transcript,
        span: (Seq, Seq),
        count: u32,
    ) -> Result<Vec<Record<Line>>> {
        let (thread, check) = match of {
            Transcript::Task(task) => (task.thread_of.1.folded(), None),
            Transcript::Check(number) => (CHECKS.into(), Some(number)),
        };
        Ok(self.store.transcript_between(&self.state.id, (&thread, check), span, count)?)
    }

    /// The position of the last event that it has read.
    pub fn seen(&self) -> Seq {
        self.seen
    }

    /// Differs from its last value if anything was written for any run since. It is cheap to ask.
    pub fn revision(&self) -> Result<i64> {
        Ok(self.store.revision()?)
    }

    /// The checks that are under way and have printed nothing for a long time.
    pub fn silent_checks(&self) -> Result<Vec<SilentCheck>> {
        let state = &self.state;
        let own = state.running().filter(|task| !task.is_in_turn()).map(Some);
        let checks =
            state.checking.first().map(|_| None).into_iter().chain(own).filter(|_| self.live);
        let mut silent = Vec::new();
        for task in checks {
            let thread = task.map_or(CHECKS.into(), |task| task.thread_of.1.folded());
            let mut tail = self.store.transcript_tail::<Line>(&state.id, &thread, 1)?;
            // Anything else ends a step, so the next is still waiting for its turn.
            let is_open = |it: &mut Record<Line>| {
                matches!(it.body.activity, Activity::Output { .. } | Activity::ToolCall { .. })
            };
            let Some(last) = tail.pop_if(is_open) else { continue };
            let began =
                task.map_or(last.at, |task| state.changed_at - task.time_in_phase(state.clock));
            let time = Duration::from_millis((now() - last.at.max(began)).max(0).unsigned_abs());
            if time >= LONG_SILENCE.min(state.settings.limits.idle_timeout) {
                silent.push(SilentCheck {
                    task: task.map(|it| it.name().clone()),
                    seconds: time.as_secs(),
                });
            }
        }
        Ok(silent)
    }

    /// The last thing that a task did, in one line.
    pub fn last_action(&self, task: &Task) -> Result<Option<String>> {
        let tail =
            self.store.transcript_tail::<Line>(&self.state.id, &task.thread_of.1.folded(), 4)?;
        let current = tail.into_iter().filter(|line| line.body.attempt == task.thread.attempts);
        Ok(current.map(|line| line.body.activity).find_map(|activity| match activity {
            Activity::ToolCall { tool, summary } => {
                Some(format!("{tool}: {}", summary.lines().next()?))
            }
            Activity::Said { text } | Activity::Notice { text } => {
                text.lines().next().map(String::from)
            }
            Activity::Output { text } => {
                text.trim_end().rsplit(['\n', '\r']).next().map(String::from)
            }
            Activity::ToolResult { .. } => None,
        }))
    }
}

/// What has become of each message to `task`.
pub(crate) fn receipts(task: &Task) -> impl Iterator<Item = Receipt> {
    task.mailbox.entries.iter().map(|entry| entry.receipt(task.name()))
}

/// The last message to the parent that has been read.
pub(crate) fn read_up_to(store: &Store, run: &RunId) -> Result<Option<MailId>> {
    Ok(store.marks(run)?.get(INBOX).copied().map(MailId))
}
