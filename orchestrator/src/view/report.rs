//! A run as users and scripts see it.

use std::path::PathBuf;

use deepcode_config::plan::TaskName;
use deepcode_config::settings::{AgentName, Settings};
use deepcode_mailbox::RunId;
use deepcode_merge::slot::{SavedEdits, SlotOwner};
use deepcode_merge::{Branch, Oid, RefName, RepoPath};
pub use deepcode_run::Status;
use deepcode_run::mail::Receipt;
use deepcode_run::{
    AgentReview, BaseTests, CheckFailure, Discarded, Ending, FailureKind, Hold, Limit, Millis,
    Phase, Resolution, RunState, Task, TestChange, Toolset, approval, scheduler,
};
use deepcode_types::{Denial, Label};
use deepcode_worker::Usage;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RunView;
use crate::Result;
use crate::clock::now;
use crate::layout::SessionId;

/// A run's state, in the words of the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunStatus {
    /// A coordinator is at work on it.
    Running,
    /// Nothing is at work, but it has tasks that `resume` would go on with.
    Stopped,
    /// Every task is at rest, and none can be resumed.
    Finished,
}

/// How a set of tasks came out, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Every task landed, or had nothing to change.
    Success,
    /// The only thing amiss is held work.
    Held,
    /// Some work did not land.
    Incomplete,
}

/// How far to take a run's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    /// Push the target.
    Push,
    /// Also open a pull request for it.
    PullRequest,
}

impl Reach {
    /// What the two settings ask for.
    pub fn of(push: bool, pull_request: bool) -> Option<Self> {
        pull_request.then_some(Self::PullRequest).or(push.then_some(Self::Push))
    }

    /// What a run with these settings is to do when it ends.
    pub fn asked_by(settings: &Settings) -> Option<Self> {
        Self::of(settings.branches.push, settings.branches.pr || settings.branches.pr_per_task)
    }
}

/// How the latest try at delivering a run came out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// How far it was to go.
    pub asked: Reach,
    /// The last one that the run landed.
    pub commit: Oid,
    /// The remote whose branch, named as the target is, now contains `commit`.
    pub pushed_to: Option<String>,
    /// Its address.
    pub pull_request: Option<String>,
    /// Why it did not go all the way.
    pub error: Option<String>,
}

/// The document that `--json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Of this format.
    pub version: u32,
    /// Its id.
    pub run: RunId,
    /// Whether it is going on.
    pub state: RunStatus,
    /// The branch that work lands on.
    pub target: Branch,
    /// The commit that it started from.
    pub base: Oid,
    /// The base with every accepted task on it.
    pub tip: Oid,
    /// The run branch, while it holds work that has not landed.
    pub branch: Option<Branch>,
    /// Why the work on that branch has not landed.
    pub hold: Option<Hold>,
    /// The command that merged work must pass.
    pub check: Option<String>,
    /// The command that readies a slot.
    pub setup: Option<String>,
    /// How often the check has run.
    pub check_runs: u32,
    /// Failures of the check that did not come back on the same tree.
    pub flaky_checks: u32,
    /// What was spent on attempts that started on work which was then not accepted.
    pub discarded: Discarded,
    /// The checks that are under way and have printed nothing for a long time.
    pub silent_checks: Vec<SilentCheck>,
    /// How the check failed before any task's work was merged.
    pub red_base: Option<CheckFailure>,
    /// HEAD was detached, so the target is a branch made for this run.
    pub detached: bool,
    /// Work lands in the checkout's files, and not on `target`.
    pub uncommitted: bool,
    /// The ref that has those files as they were before work last landed in them.
    pub before: Option<RefName>,
    /// Each task lands on a branch of its own, and not on `target`.
    pub pr_per_task: bool,
    /// When it was created.
    pub started: Timestamp,
    /// How long it has been at work, less the time without a coordinator.
    pub seconds: f64,
    /// What all its agents have spent.
    pub usage: Usage,
    /// The tokens that `usage.cost_usd` leaves out, because their agent has no price.
    pub unpriced_tokens: u64,
    /// The limit that the run has reached: `max_cost` or `max_tokens`.
    pub spent: Option<&'static str>,
    /// The latest try at pushing its work.
    pub delivery: Option<Delivery>,
    /// How the latest call of its `notify` failed.
    pub notify_error: Option<String>,
    /// Why the repository's hooks, MCP servers and plugins are not run.
    pub left_out: Option<String>,
    /// Edits that it found in slots that no task was in.
    pub saved_edits: Vec<SavedEdits>,
    /// What the sandbox refused to its tasks and checks.
    pub refused: Vec<Refused>,
    /// In the order of the plan.
    pub tasks: Vec<TaskReport>,
}

/// Something that the sandbox refused.
#[derive(Clone, Debug, Serialize)]
pub struct Refused {
    /// Its `kind` and `target`.
    #[serde(flatten)]
    pub denial: Denial,
    /// The command that allows it, if one does.
    pub allow: Option<String>,
}

impl Refused {
    pub(crate) fn all<'a>(denials: impl IntoIterator<Item = &'a Denial>) -> Vec<Self> {
        let each = itertools::Itertools::unique(denials.into_iter());
        each.map(|denial| Self { denial: denial.clone(), allow: denial.remedy() }).collect()
    }
}

/// One task of a [`Report`].
#[derive(Clone, Debug, Serialize)]
pub struct TaskReport {
    /// Unique in its run.
    pub name: TaskName,
    /// Only where one document covers several runs does this differ from the document's.
    #[serde(rename = "in_run")]
    pub run: RunId,
    /// How far it has come.
    pub state: Status,
    /// `None` for a command.
    pub agent: Option<AgentName>,
    /// The built-in agent's model, preset and tools.
    pub equipped: Option<Toolset>,
    /// How many have begun.
    pub attempts: u32,
    /// Its commit on the target, or on the run branch while it is held.
    pub commit: Option<Oid>,
    /// With `pr_per_task`, its own branch, once its work is there.
    pub branch: Option<Branch>,
    /// With `pr_per_task`, why its work is not there.
    pub hold: Option<Hold>,
    /// The latest try at pushing that branch.
    pub delivery: Option<Delivery>,
    /// The worktree that its agent, its command or a person is working in.
    pub worktree: Option<PathBuf>,
    /// The worker that has or last had it. `None` on this machine.
    pub worker: Option<Label>,
    /// The saved commit that has not landed, and that an approval names.
    pub change: Option<Oid>,
    /// Whether that lands only once a person approves it.
    pub needs_approval: bool,
    /// Whether it landed in a tree that passed the run's check.
    pub checked: bool,
    /// The ref that holds its newest work.
    pub saved: Option<RefName>,
    /// Refs to what it left in a stash or on another branch, had written when the power was cut, or
    /// sent late from a worker.
    pub also_saved: Vec<RefName>,
    /// The first of the `file_count` files that it changed.
    pub files: Vec<String>,
    /// How many files it changed.
    pub file_count: usize,
    /// How many lines it added. Runs stored in format 1 did not count them.
    pub lines_added: Option<u64>,
    /// How many lines it removed.
    pub lines_removed: Option<u64>,
    /// The first of the `test_change_count` edits that it made to existing tests, or to what runs them.
    pub test_changes: Vec<TestChange>,
    /// How many such edits it made.
    pub test_change_count: usize,
    /// What came of running the tests as they were on its code, if that was done.
    pub base_tests: Option<BaseTests>,
    /// What its reviewer made of its newest work.
    pub review: Option<AgentReview>,
    /// What the sandbox refused it.
    pub refused: Vec<Refused>,
    /// The files that keep it from merging.
    pub conflicts: Vec<String>,
    /// The conflicts that tools settled when it was merged.
    pub resolved: Vec<Resolution>,
    /// New files that were kept out of its commit as secrets.
    pub withheld: Vec<String>,
    /// The folder that the withheld files are in.
    pub withheld_in: Option<PathBuf>,
    /// Why it is in this state, if that needs saying.
    pub reason: Option<String>,
    /// What kind of failure that is, if it calls for more than a plain retry.
    pub cause: Option<FailureKind>,
    /// The check or hook that rejected it, or how the check fails without the edits that it is held for.
    pub failure: Option<CheckFailure>,
    /// Whether `resume` goes on with it.
    pub resumable: bool,
    /// Whether the commit that takes it back waits on the run branch.
    pub undo_held: bool,
    /// Whether `send` can give its agent an answer.
    pub takes_mail: bool,
    /// The agent's last words, or the end of the command's output.
    pub answer: Option<String>,
    /// Its answer as JSON, if it has an `output_schema`.
    pub output: Option<serde_json::Value>,
    /// What has become of each message to it.
    pub mail: Vec<Receipt>,
    /// The conflicts that it was warned of while it worked.
    pub overlaps: Vec<Overlap>,
    /// The entrants of its race, other than the winner.
    pub race: Vec<TaskReport>,
    /// Its time in a slot and in the merge queue.
    pub seconds: Option<f64>,
    /// What it and the entrants of its race have spent.
    pub usage: Usage,
}

/// A check that may be hanging.
#[derive(Clone, Debug, Serialize)]
pub struct SilentCheck {
    /// The task whose work it judges before the merge. `None` in the merge queue.
    pub task: Option<TaskName>,
    /// Since its last output.
    pub seconds: u64,
}

/// Files in which a running task's changes conflict with another's.
#[derive(Clone, Debug, Serialize)]
pub struct Overlap {
    /// `None` for work that has landed.
    pub with: Option<TaskName>,
    /// Those in conflict.
    pub files: Vec<String>,
}

impl Report {
    /// Where work lands, in words.
    pub fn destination(&self) -> String {
        deepcode_run::destination(&self.target, self.uncommitted, self.pr_per_task)
    }

    /// Whether the latest try at delivering any of its branches failed.
    pub fn is_undelivered(&self) -> bool {
        let own = self.tasks.iter().filter_map(|task| task.delivery.as_ref());
        own.chain(&self.delivery).any(|delivery| delivery.error.is_some())
    }

    /// The worst of its tasks and its delivery.
    pub fn outcome(&self) -> Outcome {
        if self.is_undelivered() {
            return Outcome::Incomplete;
        }
        // These go on as soon as the held work that they need has landed.
        let waits = self.tasks.iter().any(|task| task.hold.is_some());
        let tasks = self.tasks.iter().filter(|task| !(waits && task.state == Status::Skipped));
        tasks.map(TaskReport::outcome).max().unwrap_or(Outcome::Success)
    }
}

impl TaskReport {
    /// What it adds to the exit code.
    pub fn outcome(&self) -> Outcome {
        match self.state {
            _ if !self.withheld.is_empty() => Outcome::Incomplete,
            _ if self.delivery.as_ref().is_some_and(|it| it.error.is_some()) => Outcome::Incomplete,
            Status::Held => Outcome::Held,
            Status::Landed if self.undo_held => Outcome::Held,
            state if state.is_success() => Outcome::Success,
            _ => Outcome::Incomplete,
        }
    }
}

type Occupied = [(SlotOwner, PathBuf)];

impl RunView {
    /// The run as it truly stands: with no coordinator nothing is running, and a task is `landed` only
    /// while the target contains it.
    pub fn report(&self) -> Result<Report> {
        self.report_of(&self.verified()?)
    }

    /// [`Self::report`], for a caller that has the [`verified`](Self::verified) state.
    pub fn report_of(&self, state: &RunState) -> Result<Report> {
        let (delivery, live, now) = (self.delivery(None)?, self.live, now());
        let clock = state.last_change().filter(|_| !live).unwrap_or_else(|| state.clock_at(now));
        let occupied = self.repo.occupied_slots();
        Ok(Report {
            version: 1,
            run: state.id.clone(),
            state: match live {
                // A coordinator with nothing left to do is only on its way out.
                true if state.is_busy() || (state.hold.is_none() && state.holds_work()) => {
                    RunStatus::Running
                }
                _ if state.tasks().iter().any(is_stopped) => RunStatus::Stopped,
                _ => RunStatus::Finished,
            },
            target: state.spec.target.clone(),
            base: state.spec.base,
            tip: state.tip,
            branch: state.branch_at.map(|_| state.spec.branch.clone()),
            hold: state.hold.clone().filter(|_| state.holds_work()),
            check: state.settings.checks.check.clone(),
            setup: state.settings.checks.setup.clone(),
            check_runs: state.checks,
            flaky_checks: state.flaky,
            discarded: state.discarded,
            silent_checks: self.silent_checks()?,
            red_base: state.red_base.clone(),
            detached: state.spec.detached,
            uncommitted: state.settings.branches.uncommitted,
            before: crate::uncommitted::target(&self.repo, &state.id, &state.spec)
                .filter(|_| state.tasks().iter().any(|task| task.landing.count > 0))
                .filter(|files| files.last_before().is_ok_and(|it| it.is_some()))
                .map(|files| files.before()),
            pr_per_task: state.settings.branches.pr_per_task,
            started: Timestamp::from_millisecond(state.started_at).unwrap_or_default(),
            seconds: seconds(clock),
            usage: state.usage,
            unpriced_tokens: state.unpriced_tokens(),
            notify_error: crate::notify::error_of(&self.repo, &state.id),
            left_out: state.left_out(),
            saved_edits: state.saved_edits.clone(),
            refused: Refused::all(state.denials.iter().map(|(_, denial)| denial)),
            spent: scheduler::run_limit(state).map(Limit::setting),
            delivery,
            tasks: state
                .planned()
                .map(|task| self.task_report(state, task, (now, &occupied)))
                .collect(),
        })
    }

    /// One task as the log has it, without asking git.
    pub fn glance(&self, task: &Task) -> TaskReport {
        self.task_report(&self.state, task, (now(), &[]))
    }

    fn worktree(&self, state: &RunState, task: &Task, occupied: &Occupied) -> Option<PathBuf> {
        let is_running = task.phase == Phase::Running;
        if is_running && !task.spec.isolate {
            return state.spec.checkout.clone();
        }
        let id = (!occupied.is_empty()).then(|| SessionId::of(&state.id, task))?;
        let is_own = |owner: &SlotOwner| match is_running {
            true => owner.saved == id.saved_ref(),
            false => owner.run == id.owner_by_hand(),
        };
        occupied.iter().find(|(owner, _)| is_own(owner)).map(|(_, dir)| dir.clone())
    }

    fn task_report(
        &self,
        state: &RunState,
        task: &Task,
        (now, occupied): (Millis, &Occupied),
    ) -> TaskReport {
        let names = |paths: &[RepoPath]| paths.iter().map(RepoPath::to_string).collect();
        let (status, thread) = (state.status(task, self.live), &task.thread);
        let conflicts = match (&task.phase, &state.hold) {
            (Phase::Refused(fault), _) => {
                fault.conflicts().iter().map(|c| c.path.to_string()).collect()
            }
            (Phase::Accepted(_), Some(Hold::Diverged { conflicts })) => names(conflicts),
            _ => Vec::new(),
        };
        let cut_short =
            || (status == Status::Held).then(|| "the run ended before it could land".into());
        let clock = if self.live { state.clock_at(now) } else { state.clock };
        let mut usage = task.spending.usage;
        state.entrants(task).for_each(|entrant| usage += entrant.spending.usage);
        let by_task = task.mailbox.overlaps.iter().chunk_by(|(with, _)| with.clone());
        let overlaps = by_task.into_iter().map(|(with, files)| Overlap {
            with,
            files: files.map(|(_, file)| file.to_string()).collect(),
        });
        let is_native = task.agent.as_ref().is_some_and(AgentName::is_native);
        let losers = state.entrants(task).filter(|entrant| Some(entrant.id) != task.race.winner);
        let change = thread.saved.as_ref().filter(|_| status != Status::Unchanged);
        let (lines, tests) = (change.and_then(|saved| saved.lines), change.map(|_| &thread.tests));
        TaskReport {
            name: task.name().clone(),
            run: state.id.clone(),
            state: status,
            refused: Refused::all(
                state
                    .denials
                    .iter()
                    .filter(|(by, _)| by.as_ref() == Some(task.name()))
                    .map(|it| &it.1),
            ),
            agent: task.agent.clone().filter(|_| !task.is_racing()),
            equipped: thread.equipped.clone().filter(|_| is_native),
            attempts: thread.attempts,
            commit: match task.phase {
                Phase::Accepted(commit) if !task.landing.undoing => Some(commit),
                _ => task.commit(),
            },
            branch: task.landing.branch.as_ref().map(|own| own.name.clone()),
            delivery: task
                .landing
                .branch
                .as_ref()
                .and_then(|_| self.delivery(Some(task.id)).ok()?),
            hold: task.own_hold().cloned(),
            worktree: self.worktree(state, task, occupied),
            worker: thread.session.worker.clone(),
            change: task.change(),
            needs_approval: status == Status::Held && approval::needs_approval(state, task),
            checked: !task.landing.unchecked && !task.landing.commits.is_empty(),
            saved: thread.saved.as_ref().map(|saved| &saved.name).or(thread.side.last()).cloned(),
            also_saved: thread.side.clone(),
            files: change.map(|saved| names(&saved.files)).unwrap_or_default(),
            file_count: change.map_or(0, |saved| saved.file_count),
            lines_added: lines.map(|lines| lines.added),
            lines_removed: lines.map(|lines| lines.removed),
            test_changes: tests.map(|tests| tests.changes.clone()).unwrap_or_default(),
            test_change_count: tests.map_or(0, |tests| tests.count),
            base_tests: tests.and_then(|tests| tests.base_tests),
            review: thread.review.clone(),
            conflicts,
            resolved: task.landing.resolved.clone(),
            withheld: names(&thread.withheld),
            withheld_in: (!thread.withheld.is_empty())
                .then(|| self.layout.withheld(&SessionId::of(&state.id, task))),
            reason: state.reason(task).or_else(cut_short),
            cause: FailureKind::of(&task.phase),
            failure: match &task.phase {
                Phase::Refused(fault) => fault.failure().cloned(),
                Phase::Ended(Ending::Held { hold: Hold::Red { failure } }) => Some(failure.clone()),
                Phase::Accepted(_) | Phase::Ended(Ending::Held { .. })
                    if approval::needs_approval(state, task) =>
                {
                    thread.tests.weakening.as_ref().and_then(|weakening| weakening.failure.clone())
                }
                _ => None,
            },
            resumable: is_stopped(task),
            undo_held: task.landing.undoing && status == Status::Landed,
            takes_mail: task.takes_mail(&state.settings),
            answer: thread.answer.clone(),
            seconds: (thread.attempts > 0).then(|| seconds(task.time_worked(clock))),
            usage,
            output: thread.output.clone(),
            mail: super::receipts(task).collect(),
            overlaps: overlaps.collect(),
            race: losers.map(|entrant| self.task_report(state, entrant, (now, occupied))).collect(),
        }
    }
}

/// Whether `resume` would have it do anything.
fn is_stopped(task: &Task) -> bool {
    task.is_resumable() && task.own_hold().is_none()
}

fn seconds(time: Millis) -> f64 {
    time as f64 / 1000.0
}
