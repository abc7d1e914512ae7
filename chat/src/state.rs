//! All that there is to draw of a conversation.

use deepcode_orchestrator::Usage;
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_report::text::{line, spending};
use parking_lot::{Mutex, MutexGuard};

use crate::Asking;

/// One thing that has happened. It never changes.
#[derive(Clone, Debug)]
pub enum Entry {
    User(String),
    /// Markdown.
    Said(String),
    Call {
        tool: String,
        summary: String,
        result: String,
        has_failed: bool,
    },
    /// Lines that start with `+`, `-` or a space. Any other is a heading.
    Diff(String),
    /// A task's result, or with no `state`, its message.
    Task {
        name: String,
        state: Option<Status>,
        text: String,
    },
    /// From deepcode itself. Backticks mark code.
    Note(String),
    Error(String),
}

pub struct TaskRow {
    pub report: TaskReport,
    /// What it did last, or why it has not landed.
    pub detail: String,
}

#[derive(Default)]
pub struct State {
    /// It only grows.
    pub entries: Vec<Entry>,
    /// The reply that is coming. It ends as an [`Entry::Said`] that starts with this.
    pub streaming: String,
    /// During a turn, what the agent is doing.
    pub doing: Option<String>,
    /// What was typed during the turn, and has not reached the agent yet.
    pub unread: Vec<String>,
    pub asking: Option<Asking>,
    pub tasks: Vec<TaskRow>,
    /// Whether the log has anything to go on from.
    pub is_resumable: bool,
    /// How many have been logged since it was opened.
    pub(crate) prompts: usize,
    pub(crate) model: String,
    pub(crate) mode: String,
    /// The tokens of the last request and its reply.
    pub(crate) tokens: u64,
    pub(crate) window: Option<u64>,
    /// The agent's own.
    pub(crate) spent: Usage,
    /// Grows with each change.
    pub version: u64,
}

impl State {
    /// The mode, the context used, the cost with that of the tasks, and the model.
    pub fn figures(&self) -> Vec<String> {
        let mut spent = self.spent;
        self.tasks.iter().for_each(|task| spent += task.report.usage);
        let context = self
            .window
            .map(|window| format!("{}% of context", (self.tokens * 100).div_ceil(window.max(1))));
        let all =
            [self.mode.clone(), context.unwrap_or_default(), spending(spent), line(&self.model)];
        all.into_iter().filter(|it| !it.is_empty()).collect()
    }
}

/// The state, and whom to tell of a change.
pub(crate) struct Shared {
    state: Mutex<State>,
    changed: Box<dyn Fn() + Send + Sync>,
}

impl Shared {
    pub fn new(changed: Box<dyn Fn() + Send + Sync>) -> Self {
        Self { state: Mutex::default(), changed }
    }

    pub fn read(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.version += 1;
        let outcome = change(&mut state);
        drop(state);
        (self.changed)();
        outcome
    }

    pub fn add(&self, entry: Entry) {
        self.change(|state| state.entries.push(entry));
    }
}
