//! What happens in a run. The log of these events is the run's only state.
//!
//! This is a stored format: see `SCHEMA_VERSION` in `deepcode-mailbox` before changing it.

mod amendment;
mod failure_kind;
mod stop_reason;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use deepcode_config::plan::{TaskName, TaskSpec};
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::slot::{SavedEdits, SlotId};
use deepcode_merge::{Branch, Conflict, Lines, Oid, RefName, RepoPath};
use deepcode_types::{Conversation, Label, Usage};
use serde::{Deserialize, Serialize};

pub use self::amendment::Amendment;
pub use self::failure_kind::FailureKind;
pub use self::stop_reason::StopReason;
use crate::findings::{AgentReview, TestFindings};
use crate::mail::{Mail, MailId};
use crate::rejection::{CheckFailure, Rejection};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::From)]
#[serde(untagged)]
pub enum Event {
    Task {
        task: TaskName,
        #[serde(flatten)]
        event: TaskEvent,
    },
    #[from]
    Run(RunEvent),
}

/// What is frozen when a run starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub settings: Settings,
    /// The work tree that the run was started in.
    pub checkout: Option<PathBuf>,
    pub base: Oid,
    pub target: Branch,
    /// Where the target was at the start. It differs from `base` only if the user named one.
    pub target_tip: Oid,
    /// Holds accepted work until it lands.
    pub branch: Branch,
    /// HEAD was detached, so the target is a branch made for this run.
    pub detached: bool,
    /// The checkout had uncommitted edits, which no task sees.
    pub local_edits: bool,
    /// Spawns may join it.
    pub shared: bool,
    /// The target is created only when work lands on it.
    #[serde(default)]
    pub unborn: bool,
    /// The branch that it started from, and that a pull request is made against.
    #[serde(default)]
    pub source: Option<Branch>,
    #[serde(default)]
    pub standing: TrustState,
    /// No check was set, so the run has the one that was found in the project, if any.
    #[serde(default)]
    pub has_default_check: bool,
    /// With `uncommitted`, the commit that was checked out. `base` is a snapshot on top of it.
    #[serde(default)]
    pub head: Option<Oid>,
}

impl RunSpec {
    /// The commit that the sandbox learns hosts from. An agent may have written uncommitted edits.
    pub fn own_base(&self) -> Oid {
        self.head.unwrap_or(self.base)
    }

    /// Where work lands, in words.
    pub fn destination(&self) -> String {
        let branches = &self.settings.branches;
        destination(&self.target, branches.uncommitted, branches.pr_per_task)
    }
}

/// Where the work of a run with this target and these settings lands, in words.
pub fn destination(target: &Branch, uncommitted: bool, pr_per_task: bool) -> String {
    match (uncommitted, pr_per_task) {
        (true, _) => "your files".into(),
        (_, true) => "a branch for each task".into(),
        _ => target.to_string(),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum RunEvent {
    RunStarted {
        spec: Box<RunSpec>,
    },
    TasksAdded {
        tasks: Vec<TaskSpec>,
    },
    /// A new coordinator drives the run. It trusts no failure that an earlier one saw.
    TakenOver,
    Amended {
        amendment: Amendment,
    },
    /// Nothing is running any more. Unfinished tasks stop, to go on at `resume`.
    Halted {
        reason: StopReason,
    },
    /// Stopped tasks go on; with `finished_only`, just those that only wait to be merged.
    Resumed {
        finished_only: bool,
    },
    /// No task on this agent starts before `until`.
    Paused {
        agent: AgentName,
        until: Millis,
    },
    /// No task on this agent starts until the run is resumed.
    Barred {
        agent: AgentName,
        reason: String,
        out_of_quota: bool,
    },
    /// The sandbox refused something to a task or, with none, to the run's check.
    Denied {
        by: Option<TaskName>,
        denial: deepcode_types::Denial,
    },
    CheckStarted {
        /// From 1. Format 1 had one check at a time, and no number.
        #[serde(default)]
        number: u32,
        tree: Oid,
        tasks: Vec<TaskName>,
    },
    /// The run's check gave its verdict on `tree`.
    Checked {
        #[serde(default)]
        number: u32,
        tree: Oid,
        failure: Option<CheckFailure>,
    },
    /// Its verdict no longer matters.
    CheckCancelled {
        number: u32,
    },
    /// The run branch is now `tip`, built on the target's `onto`, with these tasks' commits.
    Gathered {
        onto: Oid,
        tip: Oid,
        commits: Vec<(TaskName, Oid)>,
    },
    /// The run branch's ref was written, or deleted.
    BranchMoved {
        tip: Option<Oid>,
    },
    /// The run branch has commits that the user made or rewrote, so it cannot be built afresh.
    BranchEdited,
    /// The accepted tasks were taken off the run branch, and stop until they are resumed.
    Unwound,
    /// The accepted tasks were taken off the run branch, and go back into the merge queue.
    Requeued,
    /// The target now contains the run branch, as far as `tip`.
    Landed {
        tip: Oid,
        checked: bool,
    },
    Held {
        hold: Hold,
    },
    /// What held the run branch may be gone, so the merge queue looks again.
    Released,
    /// A slot had been edited while no task was in it.
    EditsSaved {
        edits: SavedEdits,
    },
    /// A task has written to the parent.
    ParentMailed {
        id: MailId,
        from: TaskName,
        text: Arc<str>,
        /// It only informs, and waits for no answer.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        informs: bool,
    },
    /// The coordinator is giving up, and leaves what is unfinished to the next.
    Failed {
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum TaskEvent {
    /// The task has a permit. Each start is a new slot session; a continued attempt has several.
    Started,
    /// A worker has taken the slot session.
    Placed {
        worker: Label,
    },
    /// That worker is gone. The last work that it sent follows, and may lack the newest edits.
    WorkerLost,
    /// Its worker is gone or has handed it back. The attempt goes on elsewhere.
    Displaced,
    /// It starts on the merged work of these tasks, which has no verdict yet.
    Speculated {
        on: Vec<TaskName>,
    },
    /// Its attempt has ended with this event, which holds only if that work is accepted.
    Postponed {
        outcome: Box<TaskEvent>,
    },
    /// That work was not accepted, so this attempt does not count. What it wrote stays saved.
    Withdrawn,
    /// Tools have settled these conflicts in the merge that is being accepted.
    Resolved {
        files: Vec<Resolution>,
    },
    /// Its slot holds `tree`, on top of `parent`.
    Prepared {
        slot: SlotId,
        parent: Oid,
        tree: Oid,
        /// Whether `tree` has the task's earlier work in it.
        carried: bool,
        conflicts: Vec<Conflict>,
    },
    /// The conversation to continue; `None` when the agent has lost it.
    Conversed {
        conversation: Option<Conversation>,
    },
    /// What the built-in agent had for the turn that has just ended.
    Equipped {
        with: Toolset,
    },
    /// The agent has taken in what this attempt asks of it.
    Briefed,
    Spent {
        usage: Usage,
    },
    /// A turn has ended. `output` is the answer as JSON, if it fits the task's schema.
    Answered {
        answer: Option<String>,
        output: Option<serde_json::Value>,
    },
    /// The agent or command has finished, and must not be run again for this attempt.
    Worked,
    /// The agent has changed nothing. Its attempt goes on, to ask it why.
    Questioned,
    /// What its work does to the tests that it found.
    Audited {
        tests: TestFindings,
    },
    Reviewed {
        review: AgentReview,
    },
    Mailed {
        #[serde(rename = "letter")]
        mail: Mail,
    },
    Delivered {
        id: MailId,
    },
    Undeliverable {
        id: MailId,
        cause: String,
    },
    /// Mail sends a task at rest back to work.
    Woken,
    /// Its turn is to end.
    Interrupted,
    /// An interrupted turn has ended, and mail starts the next.
    Redirected,
    /// What it has written so far conflicts with another task's, or with what has landed.
    Overlapped {
        with: Option<TaskName>,
        files: Vec<RepoPath>,
    },
    Saved {
        /// `None` if the slot session wrote nothing.
        work: Option<SavedWork>,
        message: Option<String>,
        withheld: Vec<RepoPath>,
        side: Vec<RefName>,
        /// Those of its own making, whose markers it left.
        conflicts: Vec<Conflict>,
    },
    /// A power cut has ended the slot session. What it wrote is saved apart, and has to be written again.
    SavedInDoubt {
        work: Option<SavedWork>,
        withheld: Vec<RepoPath>,
        side: Vec<RefName>,
    },
    /// Git no longer has the work that was saved as this ref.
    WorkLost {
        name: RefName,
    },
    /// A person has approved the saved commit `change`. The approval covers no other.
    Approved {
        change: Oid,
    },
    /// Its work lands only once a person has approved it anew.
    HeldBack {
        reason: String,
    },
    /// The work has passed the task's own rules, hooks and check, and waits to be merged.
    Offered {
        message: String,
    },
    /// The task goes back for repair, or comes to rest if it has none left.
    Refused {
        fault: Rejection,
    },
    /// The agent was rate limited. The attempt goes on later.
    Deferred,
    HandedOver {
        agent: AgentName,
    },
    Ended {
        ending: Ending,
    },
    /// It ended unchanged because work on the run branch makes the same changes. If that work is
    /// taken off the branch, this task is merged again.
    Duplicated,
    Retried {
        agent: Option<AgentName>,
        extra: Option<String>,
        spec: Option<Box<TaskSpec>>,
    },
    UndoRequested,
    /// A person's slot session begins. Its events follow at once.
    TakenByHand,
    /// What they wrote goes on to be checked.
    HandedIn,
    /// The task had moved on while a person or a lost worker worked, so that work is only saved.
    KeptApart {
        name: RefName,
    },
    /// CI or a reviewer of its pull request sends it back to work.
    Revised {
        feedback: String,
        /// What identifies each failure and comment in that.
        sources: Vec<String>,
    },
    /// With `pr_per_task`, its work or its undo has landed.
    Branched {
        branch: TaskBranch,
    },
    /// The user had its saved work deleted.
    Discarded,
    /// The user rewrote the target: this commit now holds the task's work, or none does.
    Relocated {
        commit: Option<Oid>,
        /// The commit only has the work in its tree, and may be another task's.
        #[serde(default)]
        shared: bool,
    },
    /// The user has brought its held work over to the target, in `commit`.
    LandedByHand {
        commit: Oid,
        shared: bool,
    },
}

impl TaskEvent {
    /// The end of a task that failed.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Ended { ending: Ending::Failed { reason: reason.into(), cause: None } }
    }
}

/// A change under a saved ref. Its parent commit is what it was made against.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedWork {
    pub name: RefName,
    pub commit: Oid,
    pub file_count: usize,
    /// The first of the changed paths.
    pub files: Vec<RepoPath>,
    /// `None` in format 1.
    #[serde(default)]
    pub lines: Option<Lines>,
}

impl SavedWork {
    /// Whether `files` lacks some of its paths.
    pub(crate) fn is_cut(&self) -> bool {
        self.file_count > self.files.len()
    }
}

/// A branch that has one task's work, on top of its needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskBranch {
    pub name: Branch,
    /// The last commit that the run put there.
    pub tip: Oid,
    /// Whether that passed the run's check.
    pub checked: bool,
    /// The task whose branch it was built on.
    pub stacked_on: Option<TaskName>,
}

/// A conflict that no agent had to repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolution {
    pub file: RepoPath,
    #[serde(flatten)]
    pub by: Resolver,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Resolver {
    /// Both sides had only added entries to a list.
    KeepingBoth,
    /// A lock file was written anew.
    Regenerating {
        command: String,
    },
    Mergiraf,
}

impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.by {
            Resolver::KeepingBoth => write!(f, "{} (both sides' entries kept)", self.file),
            Resolver::Regenerating { command } => write!(f, "{} (by `{command}`)", self.file),
            Resolver::Mergiraf => write!(f, "{} (by mergiraf)", self.file),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    Unchanged,
    Failed {
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<FailureKind>,
    },
    /// `resume` goes on with a task that is `resumable`; others need `retry`.
    Stopped {
        reason: StopReason,
        resumable: bool,
    },
    /// With `pr_per_task`, where finished work waits, as there is no run branch.
    Held {
        hold: Hold,
    },
}

impl Ending {
    /// Why it did not succeed.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Unchanged | Self::Held { .. } => None,
            Self::Failed { reason, .. } => Some(reason.clone()),
            Self::Stopped { reason, .. } => Some(reason.to_string()),
        }
    }
}

/// Why accepted work has not landed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Hold {
    /// The run's check fails on the run branch.
    Red { failure: CheckFailure },
    /// The run branch conflicts with what the target has become.
    Diverged { conflicts: Vec<RepoPath> },
    /// The checkout, a signer or git itself is in the way.
    Blocked { cause: String },
    /// Nothing is in the way, but a person has to approve the work first.
    Review,
}

/// What the built-in agent worked with in one turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolset {
    pub model: String,
    pub preset: String,
    /// Also those that it could call only from code.
    pub tools: Vec<String>,
}

/// How the checkout's hooks, servers and plugins stood when a run started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrustState {
    /// It has none.
    #[default]
    Plain,
    Trusted {
        digest: String,
    },
    LeftOut {
        reason: String,
        /// Whether that matters to other agents than the built-in one.
        for_every_agent: bool,
    },
}

impl TrustState {
    /// What to tell the user, if something is left out that matters to this kind of agent.
    pub fn note(&self, is_native: bool) -> Option<String> {
        match self {
            Self::LeftOut { reason, for_every_agent } if is_native || *for_every_agent => {
                Some(format!(
                    "deepcode leaves out this repository's hooks, MCP servers and plugins: {reason}."
                ))
            }
            _ => None,
        }
    }
}
