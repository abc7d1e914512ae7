//! What the dashboard knows, and what its user has chosen.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::{Change, Error, Request, RunView, Workspace};
use deepcode_run::{RunState, Task, TaskId};

use super::pane::{Pane, Row};
use super::transcript::Transcript;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Transcript,
    Diff,
    /// The output of the run's checks, whichever task is selected.
    Check,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    All,
    Active,
    Troubled,
}

impl Filter {
    fn takes(self, status: Status) -> bool {
        use Status::{Checking, Conflict, Failed, Held, Rejected, Running, Stopped};
        match self {
            Self::All => true,
            Self::Active => matches!(status, Running | Checking),
            Self::Troubled => matches!(status, Held | Conflict | Rejected | Failed | Stopped),
        }
    }
}

/// What keys go to. A dialogue names its task, so that no change of selection can redirect it.
pub enum Mode {
    Browsing,
    Help,
    Writing { to: TaskName, text: String },
    Confirming { question: String, request: Box<Request> },
}

pub struct Board {
    pub view: RunView,
    /// The other runs that are at work.
    pub others: VecDeque<RunView>,
    /// The state of a run that has no parent, checked against git. Its log may say "running".
    at_rest: Option<RunState>,
    selected: Option<TaskId>,
    /// Until the user chooses a task, the selection moves on to one that is at work.
    pub is_chosen: bool,
    pub filter: Filter,
    /// The first row of the list that is in view.
    pub first_row: usize,
    pub tab: Tab,
    /// Whether there was room for both tabs.
    pub is_wide: bool,
    pub mode: Mode,
    pub notice: Option<Result<String, String>>,
    /// A message that the run refused, to be offered again.
    pub unsent: String,
    pub transcript: Transcript,
    pub diff: Pane,
    pub check: Transcript,
    /// Whose transcript and diff those are. A race takes on those of its winner.
    loaded: Option<(TaskId, Option<TaskId>)>,
    followed: Option<Change>,
    differ: Sender<Option<Change>>,
}

impl Board {
    pub fn new(
        view: RunView,
        task: Option<&TaskName>,
        differ: Sender<Option<Change>>,
    ) -> Result<Self, Error> {
        let selected = task.and_then(|name| view.state().find(name)).map(|task| task.id);
        Ok(Self {
            at_rest: (!view.is_live()).then(|| view.verified()).transpose()?,
            view,
            others: VecDeque::new(),
            selected,
            is_chosen: selected.is_some(),
            filter: Filter::All,
            first_row: 0,
            tab: Tab::Transcript,
            is_wide: false,
            mode: Mode::Browsing,
            notice: None,
            unsent: String::new(),
            transcript: Transcript::default(),
            diff: Pane::from_top(),
            check: Transcript::of_checks(),
            loaded: None,
            followed: None,
            differ,
        })
    }

    pub fn state(&self) -> &RunState {
        self.at_rest.as_ref().unwrap_or(self.view.state())
    }

    pub fn status(&self, task: &Task) -> Status {
        self.state().status(task, self.view.is_live())
    }

    pub fn selected(&self) -> Option<&Task> {
        self.selected.map(|id| self.state().task(id))
    }

    /// The tasks that the filter takes, and the selected one, in the plan's order.
    pub fn listed(&self) -> Vec<&Task> {
        let is_listed =
            |task: &&Task| self.filter.takes(self.status(task)) || Some(task.id) == self.selected;
        self.state().tasks().iter().filter(is_listed).collect()
    }

    /// Catches up with the log, and says whether there was anything new.
    pub fn refresh(&mut self) -> Result<bool, Error> {
        let (was_live, mut changed) = (self.view.is_live(), false);
        self.view.refresh(|_, _| changed = true)?;
        changed |= was_live != self.view.is_live();
        if changed {
            self.at_rest = (!self.view.is_live()).then(|| self.view.verified()).transpose()?;
        }
        if self.selected.is_none() || (changed && !self.is_chosen) {
            self.select_for_user();
        }
        if self.tab == Tab::Check {
            for record in self.view.check_transcript(self.check.seen)? {
                self.check.add(record);
                changed = true;
            }
        }
        let Some(id) = self.selected else { return Ok(changed) };
        let task = self.at_rest.as_ref().unwrap_or(self.view.state()).task(id);
        if self.loaded.replace((id, task.race.winner)) != Some((id, task.race.winner)) {
            (self.transcript, self.diff) = (Transcript::default(), Pane::from_top());
            if self.followed.take().is_some() {
                self.differ.send(None).ok();
            }
            changed = true;
        }
        for record in self.view.transcript(task, self.transcript.seen)? {
            self.transcript.add(record);
            changed = true;
        }
        Ok(changed)
    }

    /// Catches up with the other runs, and says whether there was anything new.
    pub fn refresh_others(&mut self, workspace: &Workspace) -> Result<bool, Error> {
        let (live, before) = (workspace.live_runs()?, self.others.len());
        self.others.retain(|other| live.contains(&other.state().id));
        let mut changed = self.others.len() < before;
        for other in &mut self.others {
            other.refresh(|_, _| changed = true)?;
        }
        for run in live {
            if self.others.iter().chain([&self.view]).all(|known| known.state().id != run) {
                self.others.push_back(workspace.view(&run)?);
                changed = true;
            }
        }
        Ok(changed)
    }

    pub fn show_next_run(&mut self) -> Result<(), Error> {
        let Some(next) = self.others.pop_front() else {
            self.notice = Some(Err("no other run is at work".into()));
            return Ok(());
        };
        self.differ.send(None).ok();
        let left = std::mem::replace(self, Self::new(next, None, self.differ.clone())?);
        self.others = left.others;
        self.others.extend(Some(left.view).filter(RunView::is_live));
        Ok(())
    }

    fn select_for_user(&mut self) {
        if self.selected().is_none_or(|task| !Filter::Active.takes(self.status(task))) {
            let found = self.first(Filter::Active).or_else(|| self.first(Filter::Troubled));
            self.selected = found.or(self.selected).or_else(|| self.first(Filter::All));
        }
    }

    fn first(&self, filter: Filter) -> Option<TaskId> {
        self.state().tasks().iter().find(|task| filter.takes(self.status(task))).map(|task| task.id)
    }

    pub fn select_by(&mut self, rows: isize) {
        let listed = self.listed();
        let at = listed.iter().position(|task| Some(task.id) == self.selected).unwrap_or_default();
        self.selected =
            listed.get(at.saturating_add_signed(rows)).or(listed.last()).map(|task| task.id);
    }

    pub fn next_filter(&mut self) {
        self.filter = match self.filter {
            Filter::All => Filter::Active,
            Filter::Active => Filter::Troubled,
            Filter::Troubled => Filter::All,
        };
        if self.selected().is_some_and(|task| !self.filter.takes(self.status(task))) {
            self.selected = self.first(self.filter).or(self.selected);
        }
    }

    pub fn pane(&mut self) -> &mut Pane {
        match self.tab {
            Tab::Transcript => &mut self.transcript.pane,
            Tab::Diff => &mut self.diff,
            Tab::Check => &mut self.check.pane,
        }
    }

    /// Has the selected task's diff kept up to date, for as long as it is in view.
    pub fn follow_diff(&mut self) {
        let task = self.selected().filter(|_| self.is_wide || self.tab == Tab::Diff);
        let wanted = task.map(|task| self.view.change(task));
        if wanted != self.followed {
            self.differ.send(wanted.clone()).ok();
            self.followed = wanted;
        }
    }

    pub fn show_diff(&mut self, change: &Change, rows: Vec<Row>) {
        if self.followed.as_ref() == Some(change) {
            self.diff.replace(rows);
        }
    }
}
