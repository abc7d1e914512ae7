//! A summary of every run and job, kept up to date for all open pages together.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::planner::Planner;
use deepcode_orchestrator::report::{Reach, Report, RunStatus, Status};
use deepcode_orchestrator::settings::Allowed;
use deepcode_orchestrator::{Oid, RunId, RunView, Runs, Seq, Workspace};
use deepcode_report::page::Page;
use deepcode_report::summary::{counts, ready_for_review};
use deepcode_report::waiting::{self, Item};
use deepcode_schedules::{FiringOutcome, Listing};
use itertools::Itertools;
use jiff::Timestamp;

use crate::app::{App, name_of};
use crate::error::Result;
use crate::live::{LEASE_POLL, TICK};

/// Past this, the older runs are left for the next call, so that the first screen comes soon.
const BUDGET: Duration = Duration::from_millis(150);
/// Reading the jobs asks git about each one's last run.
const JOBS_TICK: Duration = Duration::from_secs(20);
/// A job that was told to run now takes a moment to say so.
const AFTER_ACTION: Duration = Duration::from_secs(5);

pub struct Summary {
    /// Without its tasks.
    pub report: Report,
    pub title: String,
    pub counts: Vec<(Status, usize)>,
    pub ready_for_review: usize,
    pub at_work: Vec<(TaskName, Status)>,
    pub waiting: Vec<Item>,
    /// For a job's run in another repository, the name of that.
    pub elsewhere: Option<String>,
    pub is_planning: bool,
}

struct Entry {
    workspace: Workspace,
    /// `None` if its log cannot be read.
    summary: Option<Summary>,
    /// Only while it has a coordinator.
    view: Option<RunView>,
    seen: Seq,
    /// Where its target was, as what the user does there changes what has landed.
    tip: Option<Oid>,
    /// Its delivery is no event, so it is read at each tick.
    may_be_delivered: bool,
    is_stale: bool,
}

pub struct Overview {
    runs: Runs,
    entries: HashMap<RunId, Entry>,
    /// Newest first.
    order: Vec<RunId>,
    pub jobs: Vec<Listing>,
    /// Why the jobs cannot be read.
    pub jobs_error: Option<String>,
    /// Grows with each change.
    pub version: u64,
    /// Whether some runs have yet to be read.
    pub is_partial: bool,
    allowed: Allowed,
    seen: Option<(Option<i64>, u64)>,
    acted: Option<Instant>,
    refreshed: Instant,
    ticked: Instant,
    listed: Option<Instant>,
}

impl Overview {
    pub fn new(workspace: &Workspace) -> Self {
        Self {
            runs: workspace.follow_runs(),
            entries: HashMap::new(),
            order: Vec::new(),
            jobs: Vec::new(),
            jobs_error: None,
            version: 1,
            is_partial: false,
            allowed: Allowed::default(),
            seen: None,
            acted: None,
            refreshed: Instant::now(),
            ticked: Instant::now(),
            listed: None,
        }
    }

    /// Newest first.
    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.order.iter().filter_map(|run| self.entries.get(run)?.summary.as_ref())
    }

    /// The most pressing first, and then the newest.
    pub fn waiting(&self) -> Vec<(&Summary, &Item)> {
        let items =
            self.summaries().flat_map(|run| run.waiting.iter().map(move |item| (run, item)));
        items.sorted_by_cached_key(|(_, item)| item.kind.rank()).collect()
    }

    /// Those that cannot come due, or whose last firing broke off. Other trouble shows in their runs.
    pub fn failed_jobs(&self) -> impl Iterator<Item = &Listing> {
        let has_failed =
            |job: &Listing| job.last.as_ref().is_some_and(|it| it.outcome == FiringOutcome::Failed);
        self.jobs
            .iter()
            .filter(move |job| !job.paused && (job.problem.is_some() || has_failed(job)))
    }

    /// Has `run` read again, after something that wrote no event.
    pub fn forget(&mut self, run: &RunId) {
        self.entries.get_mut(run).into_iter().for_each(|entry| entry.is_stale = true);
    }

    /// `listed` is how many of the newest runs are on the screen.
    pub fn refresh(&mut self, app: &App, listed: usize) -> Result<()> {
        let now = (self.runs.revision()?, app.actions.load(Ordering::Relaxed));
        let before = self.seen.replace(now);
        let has_acted = before.is_some_and(|it| it.1 != now.1);
        if has_acted {
            self.acted = Some(Instant::now());
        }
        let is_tick = before.is_none() || has_acted || self.ticked.elapsed() > TICK;
        let has_new_jobs = self.refresh_jobs(app, has_acted);
        let is_live = || self.entries.values().any(|entry| entry.view.is_some());
        let is_due = self.refreshed.elapsed() > LEASE_POLL && is_live();
        if !(before != Some(now) || is_tick || is_due || has_new_jobs || self.is_partial) {
            return Ok(());
        }
        self.refreshed = Instant::now();
        if is_tick {
            self.ticked = Instant::now();
            self.notice_outside_changes(app, listed);
        }
        self.read_runs(app, has_new_jobs)
    }

    fn refresh_jobs(&mut self, app: &App, has_acted: bool) -> bool {
        let is_running = |job: &Listing| job.last.as_ref().is_some_and(|it| it.ended.is_none());
        let period = match self.acted {
            Some(at) if at.elapsed() < AFTER_ACTION => LEASE_POLL,
            _ if self.jobs.iter().any(is_running) => TICK / 2,
            _ if self.jobs.is_empty() => TICK,
            _ => JOBS_TICK,
        };
        if !has_acted && self.listed.is_some_and(|at| at.elapsed() < period) {
            return false;
        }
        let (jobs, error) = match app.schedules.list() {
            Ok(jobs) => (jobs, None),
            Err(error) => (Vec::new(), Some((app.explain)(error.into()).message)),
        };
        let has_changed = self.jobs != jobs || self.jobs_error != error;
        (self.jobs, self.jobs_error, self.listed) = (jobs, error, Some(Instant::now()));
        self.version += u64::from(has_changed);
        has_changed
    }

    fn notice_outside_changes(&mut self, app: &App, listed: usize) {
        let allowed = app.workspace.allowed().unwrap_or_default();
        let has_new_grants = std::mem::replace(&mut self.allowed, allowed) != self.allowed;
        let mut tips = HashMap::new();
        for (at, run) in self.order.iter().enumerate() {
            let Some(entry) = self.entries.get_mut(run) else { continue };
            let Some(summary) = &entry.summary else { continue };
            if at < listed || !summary.waiting.is_empty() || entry.view.is_some() {
                let target = &summary.report.target;
                let read = || entry.workspace.repo().tip(target).unwrap_or_default();
                let tip =
                    *tips.entry((summary.elsewhere.clone(), target.clone())).or_insert_with(read);
                entry.is_stale |= tip != entry.tip
                    || entry.view.is_some()
                    || entry.may_be_delivered
                    || (has_new_grants && !summary.report.refused.is_empty());
            }
        }
        // Times are told from the present.
        self.version += 1;
    }

    fn read_runs(&mut self, app: &App, has_new_jobs: bool) -> Result<()> {
        let own = self.runs.last_events()?;
        let others =
            self.jobs.iter().filter_map(|job| Some((job.last.as_ref()?.run.clone()?, job)));
        let others = others.filter(|(run, _)| own.iter().all(|(own, _)| own != run));
        let others =
            others.map(|(run, job)| (run, None, Some(job.repository.clone()))).collect_vec();
        let all = others.into_iter().chain(own.into_iter().map(|(run, at)| (run, Some(at), None)));
        let (began, was_partial) = (Instant::now(), std::mem::take(&mut self.is_partial));
        let mut order = Vec::new();
        for (run, last, repository) in all {
            order.push(run.clone());
            let mut entry = self.entries.get_mut(&run);
            if let Some(Entry { view: Some(view), is_stale, .. }) = &mut entry {
                *is_stale |= view.refresh(|_, _| {}).is_err() || !view.is_live();
            }
            let is_current = entry.is_some_and(|entry| {
                let seen = entry.view.as_ref().map(RunView::seen).max(last);
                let has_news = seen.map_or(has_new_jobs, |seen| seen > entry.seen);
                !entry.is_stale && !has_news
            });
            if is_current {
                continue;
            } else if began.elapsed() > BUDGET {
                self.is_partial = true;
                continue;
            }
            let (workspace, view) = match (self.entries.remove(&run), &repository) {
                (Some(entry), _) => (entry.workspace, entry.view),
                (None, None) => (app.workspace.clone(), None),
                (None, Some(repository)) => match app.open(repository) {
                    Ok(workspace) => (workspace, None),
                    Err(_) => continue,
                },
            };
            let mut entry = Entry::new(workspace, last.unwrap_or_default());
            if let Err(error) = entry.read(&run, view, repository.is_some()) {
                tracing::warn!(%run, %error, "cannot read a run");
            }
            self.entries.insert(run, entry);
            self.version += 1;
        }
        let started =
            |run: &RunId| self.entries.get(run)?.summary.as_ref().map(|it| it.report.started);
        order.sort_by_cached_key(|run| std::cmp::Reverse(started(run)));
        self.version += u64::from(order != self.order || was_partial != self.is_partial);
        self.order = order;
        Ok(())
    }
}

impl Entry {
    fn new(workspace: Workspace, seen: Seq) -> Self {
        let (summary, view, tip, may_be_delivered, is_stale) = Default::default();
        Self { workspace, summary, view, seen, tip, may_be_delivered, is_stale }
    }

    fn read(&mut self, run: &RunId, view: Option<RunView>, is_elsewhere: bool) -> Result<()> {
        let view = view.map_or_else(|| self.workspace.view(run), Ok)?;
        self.seen = view.seen();
        self.tip = self.workspace.repo().tip(&view.state().spec.target)?;
        let page = Page::without_history(&view)?;
        let waiting = waiting::items(&page, &self.workspace.allowed().unwrap_or_default())?;
        let is_recent = Timestamp::now().as_millisecond() - page.state.changed_at < 10 * 60_000;
        self.may_be_delivered = Reach::asked_by(&page.state.settings).is_some() && is_recent;
        let (title, counts) = (crate::screens::title_of(&page), counts(&page.report).collect());
        let ready_for_review = ready_for_review(&page.report);
        let (is_planning, mut report) = (Planner::is_planning(&page.state), page.report);
        let is_running = report.state == RunStatus::Running;
        let at_work = std::mem::take(&mut report.tasks)
            .into_iter()
            .filter(|task| is_running && matches!(task.state, Status::Running | Status::Checking))
            .map(|task| (task.name, task.state))
            .collect();
        let elsewhere = is_elsewhere.then(|| name_of(&self.workspace));
        self.summary = Some(Summary {
            report,
            title,
            counts,
            ready_for_review,
            at_work,
            waiting,
            elsewhere,
            is_planning,
        });
        self.view = Some(view).filter(RunView::is_live);
        Ok(())
    }
}
