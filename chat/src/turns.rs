//! The threads behind a chat: one takes the agent's turns, and one follows its tasks.

use std::collections::HashSet;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use deepcode_orchestrator::report::TaskReport;
use deepcode_orchestrator::session::{SessionEnd, Step};
use deepcode_orchestrator::{Activity, Stop};
use deepcode_report::sandbox::refusals;
use deepcode_report::text::{block, short_line};

use crate::chat::{Core, NextTurn};
use crate::state::{Entry, TaskRow};

/// How often mail and tasks are looked for.
const POLL: Duration = Duration::from_millis(100);
const TASKS_POLL: Duration = Duration::from_millis(400);

impl Core {
    /// Returns once `steps` is closed.
    pub(crate) fn take_turns(&self, steps: &Receiver<NextTurn>) {
        let (mut tried, mut told) = (None, HashSet::new());
        loop {
            let (step, stop) = match steps.recv_timeout(POLL) {
                Ok(step) => step,
                Err(RecvTimeoutError::Disconnected) => return,
                // Mail starts one turn, so that a turn which always fails does not start again and again.
                Err(RecvTimeoutError::Timeout) if self.session.newest_mail() <= tried => continue,
                Err(RecvTimeoutError::Timeout) => match self.begin_turn() {
                    Some(stop) => (Step::Prompt(String::new()), stop),
                    None => continue,
                },
            };
            if matches!(step, Step::Prompt(_)) {
                tried = tried.max(self.session.newest_mail());
            }
            let ending = self.take_turn(step, &stop, &mut told);
            let (model, window) = self.session.model();
            self.shared.change(|state| {
                state.entries.extend(ending);
                (state.doing, state.spent) = (None, self.session.spent());
                state.asking.take_if(|it| it.answer.is_closed());
                (state.model, state.window) = (model, window);
            });
        }
    }

    /// `told` has the notes that would otherwise come again at every turn.
    fn take_turn(&self, step: Step, stop: &Stop, told: &mut HashSet<String>) -> Vec<Entry> {
        let is_compacting = matches!(step, Step::Compact);
        let has_words = matches!(&step, Step::Prompt(prompt) if !prompt.is_empty());
        let prompts = self.shared.read().prompts;
        let mut show = |activity| match activity {
            Activity::Notice { text } if told.insert(text.clone()) => {
                self.shared.add(Entry::Note(block(&text)))
            }
            _ => self.shared.change(|state| state.spent = self.session.spent()),
        };
        let report = match self.session.step(step, stop, &mut show) {
            Ok(report) => report,
            Err(error) => return vec![self.error(error)],
        };
        let refused = refusals(&report.refused).into_iter().filter(|it| told.insert(it.clone()));
        let end = match (report.state, report.reason) {
            (SessionEnd::Done, _) => is_compacting.then(|| Entry::Note("Compacted.".into())),
            (_, Some(reason)) => Some(Entry::Error(block(&reason))),
            (_, None) => Some(Entry::Note("Interrupted.".into())),
        };
        let is_lost = has_words && self.shared.read().prompts == prompts;
        let lost = is_lost
            .then(|| Entry::Note("Your message did not reach the agent. Send it again.".into()));
        refused.map(Entry::Note).chain(end).chain(lost).collect()
    }

    /// Returns once `open` is closed.
    pub(crate) fn follow_tasks(&self, open: &Receiver<()>) {
        let (mut runs, mut seen) = (self.workspace.follow_runs(), None);
        loop {
            let revision = (runs.revision().ok().flatten(), self.shared.read().entries.len());
            let is_busy =
                self.shared.read().tasks.iter().any(|task| !task.report.state.is_at_rest());
            if (seen.replace(revision) != Some(revision) || is_busy)
                && let Ok(tasks) = self.session.tasks()
            {
                let rows: Vec<_> = tasks
                    .into_iter()
                    .map(|report| TaskRow { detail: self.detail(&report), report })
                    .collect();
                self.shared.change(|state| state.tasks = rows);
            }
            if open.recv_timeout(TASKS_POLL) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn detail(&self, task: &TaskReport) -> String {
        let last_action = || {
            let view = self.workspace.view(&task.run).ok()?;
            view.last_action(view.state().find(&task.name)?).ok()?
        };
        let detail =
            task.reason.clone().or_else(|| task.worktree.as_ref().and_then(|_| last_action()));
        short_line(detail.unwrap_or_default(), 200)
    }
}
