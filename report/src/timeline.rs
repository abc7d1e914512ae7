//! The run's history as lanes of bars.

use std::collections::BTreeMap;
use std::ops::Range;

use deepcode_orchestrator::CheckOutcome;
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::remote::Label;
use deepcode_orchestrator::report::Status;
use deepcode_text::shorten;

use super::page::Page;
use crate::text::{count, duration};

/// More would be thinner than a pixel.
const MOST_BARS: usize = 3000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Plain,
    Good,
    Busy,
    Warn,
    Bad,
}

impl From<Status> for Tone {
    fn from(status: Status) -> Self {
        match status {
            Status::Landed => Self::Good,
            Status::Running | Status::Checking => Self::Busy,
            Status::Held | Status::Stopped => Self::Warn,
            Status::Conflict | Status::Rejected | Status::Failed => Self::Bad,
            Status::Queued | Status::Unchanged | Status::Skipped | Status::Undone => Self::Plain,
        }
    }
}

pub struct Bar<'a> {
    /// As fractions of the whole run.
    pub span: Range<f64>,
    pub tone: Tone,
    pub task: Option<&'a TaskName>,
    pub label: String,
    pub detail: String,
}

pub struct Timeline<'a> {
    pub lanes: Vec<(String, Vec<Bar<'a>>)>,
    pub seconds: f64,
    /// How many of the latest bars there was no room for.
    pub left_out: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Slot(Option<Label>, u16),
    NoSlot(usize),
    Checks(usize),
}

impl<'a> Timeline<'a> {
    pub fn of(page: &'a Page) -> Self {
        let (history, state) = (&page.history, &page.state);
        let end = history.end.max(1) as f64;
        let span = |time: &Range<i64>| time.start as f64 / end..time.end as f64 / end;
        let took = |time: &Range<i64>| duration((time.end - time.start) as f64 / 1000.0);
        let mut lanes: BTreeMap<Lane, Vec<Bar>> = BTreeMap::new();
        let free = |lanes: &BTreeMap<Lane, Vec<Bar>>, lane: fn(usize) -> Lane, from: f64| {
            let last = |at| lanes.get(&lane(at)).and_then(|bars| bars.last());
            let is_free = |at: &usize| last(*at).is_none_or(|bar| bar.span.end <= from);
            lane((0..).find(is_free).unwrap_or_default())
        };
        for session in history.sessions.iter().take(MOST_BARS) {
            let task = state.task(session.task);
            let mut faults = history.faults.get(&session.task).into_iter().flatten();
            let status = state.status(task, page.is_live());
            let is_last = session.attempt == task.thread.attempts;
            let (tone, outcome) = match faults.find(|(attempt, _)| *attempt == session.attempt) {
                Some((_, fault)) if !(is_last && status.is_at_rest()) => {
                    (Tone::Warn, shorten(&page.line(fault), 120))
                }
                _ if is_last => (status.into(), status.to_string()),
                _ => (Tone::Plain, "another attempt followed".into()),
            };
            let (label, span) = (page.line(task.name()), span(&session.time));
            let detail =
                format!("{label}, attempt {}, {}: {outcome}", session.attempt, took(&session.time));
            let slot = session.slot.map(|number| Lane::Slot(session.worker.clone(), number));
            let lane = slot.unwrap_or_else(|| free(&lanes, Lane::NoSlot, span.start));
            let task = Some(task.name());
            lanes.entry(lane).or_default().push(Bar { span, tone, task, label, detail });
        }
        for check in history.checks.iter().take(MOST_BARS) {
            let (tone, outcome) = match &check.verdict {
                CheckOutcome::Passed => (Tone::Good, "passed".into()),
                CheckOutcome::Failed(failure) => {
                    (Tone::Bad, format!("failed ({})", failure.ending))
                }
                CheckOutcome::Cancelled => (Tone::Plain, "cancelled".into()),
                CheckOutcome::Unfinished => (Tone::Plain, "did not finish".into()),
            };
            let label = match &check.tasks[..] {
                [] => "base".into(),
                [task] => page.line(task),
                tasks => count(tasks.len(), "task"),
            };
            let detail = page.line(format!("check of {label}, {}: {outcome}", took(&check.time)));
            let span = span(&check.time);
            let lane = free(&lanes, Lane::Checks, span.start);
            lanes.entry(lane).or_default().push(Bar { span, tone, task: None, label, detail });
        }
        let name = |lane| match lane {
            Lane::Slot(None, number) => format!("slot {number}"),
            Lane::Slot(Some(worker), number) => format!("{worker} {number}"),
            Lane::NoSlot(_) => "no slot".into(),
            Lane::Checks(_) => "checks".into(),
        };
        let beyond = |bars: usize| bars.saturating_sub(MOST_BARS);
        Self {
            lanes: lanes.into_iter().map(|(lane, bars)| (name(lane), bars)).collect(),
            seconds: end / 1000.0,
            left_out: beyond(history.sessions.len()) + beyond(history.checks.len()),
        }
    }
}
