//! A task's thread: its conversation and its work so far. An attempt is given a copy, and keeps
//! that up to date with its own events.

use deepcode_config::plan::{TaskSpec, Work};
use deepcode_merge::slot::SlotId;
use deepcode_merge::{Conflict, Oid, RefName, RepoPath, squash_messages};
use deepcode_text::abridge;
use deepcode_types::{Conversation, Label};
use serde::{Deserialize, Serialize};

use crate::event::{SavedWork, TaskEvent, Toolset};
use crate::findings::{AgentReview, ReviewVerdict, TestFindings};
use crate::rejection::Rejection;

/// What the current attempt is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Brief {
    #[default]
    Fresh,
    Repair(Rejection),
    /// Mail woke it.
    Wake,
    /// The user asked for a retry, after the task came to rest for this reason.
    Retry {
        reason: Option<String>,
        fault: Option<Rejection>,
        extra: Option<String>,
    },
}

/// How far the current attempt has come, which is where it goes on from after a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
pub enum Progress {
    #[default]
    NotStarted,
    Started,
    Briefed,
    Worked,
    Offered,
}

/// Work that the next slot session builds on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carried {
    pub saved: SavedWork,
    /// The conflicts whose markers it may still hold, and the tree that first had them.
    pub marked: Vec<Conflict>,
    pub given: Oid,
}

/// One occupancy of a slot. An attempt that is stopped and continued has several.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SlotSession {
    /// From 1; it names the session's saved ref.
    pub number: u32,
    /// Whether its attempt began with it.
    pub first_of_attempt: bool,
    pub(super) given: Option<(Oid, Vec<Conflict>)>,
    /// Whether its slot may hold work that the log does not know of.
    pub unsaved: bool,
    /// `None` on the machine that has the checkout.
    pub worker: Option<Label>,
}

/// What a task's attempts have said and written. A race takes over the thread of its winner.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    /// What the current attempt is for.
    pub brief: Brief,
    /// How far that has come.
    pub progress: Progress,
    /// How many have begun.
    pub attempts: u32,
    /// The current or last one.
    pub session: SlotSession,
    /// The slot that it last had.
    pub slot: Option<SlotId>,
    /// What the user added to the prompt with each `retry`.
    pub extras: Vec<String>,
    /// The feedback on its pull request that it is acting on.
    pub revision: Option<String>,
    /// The conversation to continue.
    pub conversation: Option<Conversation>,
    /// What the built-in agent last worked with.
    pub equipped: Option<Toolset>,
    /// The agent's last words, or the end of the command's output.
    pub answer: Option<String>,
    /// Its answer as JSON that fits its `output_schema`.
    pub output: Option<serde_json::Value>,
    /// The saved work that has not landed.
    pub work: Option<Carried>,
    /// From the newest session that wrote anything.
    pub saved: Option<SavedWork>,
    /// Refs to its other work: stashes, branches and what a power cut left.
    pub side: Vec<RefName>,
    /// Set from a power cut until the agent has finished: what it had written at each cut.
    pub in_doubt: Option<Vec<SavedWork>>,
    /// Set from the loss of a worker until the agent has finished.
    pub may_lack_edits: bool,
    /// The files that were kept out of its commits as secrets.
    pub withheld: Vec<RepoPath>,
    /// What the agent had answered when it was asked why it changed nothing, in this attempt.
    pub questioned: Option<String>,
    /// What its newest work does to the tests that it found.
    pub tests: TestFindings,
    /// Of its newest work.
    pub review: Option<AgentReview>,
    /// Its work as it was first sent back, since the user last gave it instructions.
    pub before_repairs: Option<Oid>,
    /// Whether it has since been sent back for weakening the tests.
    pub has_weakened: bool,
    /// From its own commits.
    pub(super) own_message: Option<String>,
    /// What it wrote in place of a message that a hook refused.
    pub(super) reworded: Option<String>,
}

impl Thread {
    /// Takes in an event of the task's own attempt. Other events change nothing here.
    pub fn apply(&mut self, event: &TaskEvent, is_agent: bool) {
        let is_rewording = matches!(&self.brief, Brief::Repair(cause) if cause.is_about_message());
        match event {
            TaskEvent::Prepared { slot, tree, carried, conflicts, .. } => {
                self.slot = Some(*slot);
                self.session.given = Some((*tree, conflicts.clone()));
                self.session.unsaved = self.progress < Progress::Worked;
                if !carried {
                    (self.work, self.own_message) = (None, None);
                }
            }
            TaskEvent::Conversed { conversation } => self.conversation = conversation.clone(),
            TaskEvent::Equipped { with } => self.equipped = Some(with.clone()),
            TaskEvent::Briefed => self.progress = self.progress.max(Progress::Briefed),
            TaskEvent::Answered { answer, .. } if is_rewording && is_agent => {
                self.reworded = answer.as_deref().map(unfenced);
            }
            // What an agent says of a repair does not replace the output that it gave.
            TaskEvent::Answered { output: None, .. } if is_agent && !self.wants_output() => {}
            TaskEvent::Answered { answer, output } => {
                (self.answer, self.output) = (answer.clone(), output.clone());
            }
            TaskEvent::Worked => (self.progress, self.may_lack_edits) = (Progress::Worked, false),
            TaskEvent::Placed { worker } => self.session.worker = Some(worker.clone()),
            // Its conversation may lack what it was told, too.
            TaskEvent::WorkerLost if self.session.unsaved => {
                (self.may_lack_edits, self.progress) = (true, Progress::Started);
            }
            TaskEvent::Questioned => {
                self.questioned = Some(self.answer.clone().unwrap_or_default());
                self.progress = Progress::Briefed;
            }
            TaskEvent::Audited { tests } => (self.tests, self.review) = (tests.clone(), None),
            TaskEvent::Reviewed { review } => self.review = Some(review.clone()),
            TaskEvent::Refused { fault } => {
                let work = self.work.as_ref().map(|work| work.saved.commit);
                self.before_repairs = self.before_repairs.or(work);
                self.has_weakened |= matches!(fault, Rejection::Weakened { .. });
            }
            TaskEvent::Saved { work, message, withheld, side, conflicts } => {
                if let Some((_, marked)) = &mut self.session.given {
                    Conflict::add_new(marked, conflicts.clone());
                }
                self.session.unsaved = false;
                work.iter().for_each(|work| self.note_work(work));
                match message {
                    Some(_) if is_rewording => self.reworded = message.clone(),
                    Some(message) => {
                        let all: Vec<_> = self.own_message.iter().chain([message]).collect();
                        self.own_message = Some(squash_messages(&all));
                    }
                    None => {}
                }
                self.note_kept_apart(withheld, side);
            }
            // Otherwise the cut came after the work had been saved whole.
            TaskEvent::SavedInDoubt { work, withheld, side } if self.session.unsaved => {
                self.side.extend(work.iter().map(|work| work.name.clone()));
                self.in_doubt.get_or_insert_default().extend(work.clone());
                self.note_kept_apart(withheld, side);
                // Its conversation may have lost what it was told, too.
                (self.session.unsaved, self.progress) = (false, Progress::Started);
            }
            _ => {}
        }
    }

    /// A repair of its files need not repeat the output that a task has given.
    pub fn wants_output(&self) -> bool {
        self.output.is_none() || !matches!(self.brief, Brief::Repair(_))
    }

    /// The message for its commit. A command's arguments are never used: they may hold a secret.
    pub fn message(&self, spec: &TaskSpec) -> String {
        let for_revision = || "Address feedback on the pull request".to_owned();
        let revised =
            self.revision.as_ref().map(|_| self.own_message.clone().unwrap_or_else(for_revision));
        let given = [&self.reworded, &revised, &spec.message, &self.own_message];
        let mut messages = given.into_iter().flatten().cloned().chain(match &spec.work {
            Work::Prompt(prompt) => Some(abridge(prompt, 72)),
            Work::Command(_) => {
                let (saved, mut files) = (self.saved.as_ref(), Vec::new());
                files.extend(saved.iter().flat_map(|it| &it.files).map(ToString::to_string));
                spec.subject(&files, saved.map_or(0, |saved| saved.file_count))
            }
        });
        let usable = messages.find(|message| !deepcode_merge::clean_message(message).is_empty());
        deepcode_merge::clean_message(&usable.unwrap_or_else(|| spec.name.to_string()))
    }

    /// Why its work waits for a person, as far as its tests and its reviewer go.
    pub(crate) fn hold(&self) -> Option<String> {
        let weakened = self.tests.weakening.as_ref().map(|weakening| format!("it {weakening}"));
        let Some(AgentReview { agent, verdict, comments }) = &self.review else { return weakened };
        let opinion = format!("its reviewer, {agent}, did not approve it: {comments}");
        let reasons: Vec<_> = weakened.into_iter().chain([opinion]).collect();
        (*verdict != ReviewVerdict::Approve).then(|| reasons.join("; "))
    }

    /// Takes what it writes next for a first attempt, as the user has asked for something new.
    pub(super) fn forget_repairs(&mut self) {
        (self.before_repairs, self.has_weakened) = (None, false);
    }

    /// The conflicts that the current attempt is to repair.
    pub(crate) fn repairing(&self) -> &[Conflict] {
        match &self.brief {
            Brief::Repair(fault) => fault.conflicts(),
            Brief::Fresh | Brief::Wake | Brief::Retry { .. } => &[],
        }
    }

    /// A finished turn whose files were never saved has to be done again.
    pub(super) fn leave_slot(&mut self) {
        if std::mem::take(&mut self.session.unsaved) {
            self.progress = self.progress.min(Progress::Briefed);
        }
    }

    /// An attempt that never had a slot ready has not begun.
    pub(super) fn leave_worker(&mut self) {
        self.leave_slot();
        if self.session.given.is_none() && std::mem::take(&mut self.session.first_of_attempt) {
            (self.attempts, self.progress) = (self.attempts - 1, Progress::NotStarted);
        }
    }

    /// Forgets its saved work, and the conversation about it.
    pub(super) fn forget_work(&mut self) {
        (self.work, self.saved, self.conversation, self.withheld) = (None, None, None, Vec::new());
        (self.tests, self.review) = Default::default();
        self.forget_repairs();
    }

    fn note_kept_apart(&mut self, withheld: &[RepoPath], side: &[RefName]) {
        self.withheld.extend(withheld.iter().cloned());
        self.withheld.sort_unstable();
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
}

/// An answer without the code fence that models put around a commit message.
fn unfenced(answer: &str) -> String {
    let fenced = answer.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.and_then(|body| body.split_once('\n')).map_or(answer, |(_, body)| body).trim().into()
}
