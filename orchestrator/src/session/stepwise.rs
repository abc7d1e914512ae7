//! A session one turn at a time, for a person who acts between the turns.

use deepcode_harness::{Event, Mode, Thread};
use deepcode_types::Usage;
use deepcode_worker::{Activity, MailId, Stop};

use super::error::Result;
use super::{ConversationId, Session, SessionReport, Undone, validate_model};
use crate::report::TaskReport;

/// What a turn is for.
pub enum Step {
    /// With an empty prompt, it takes in the mail that waits.
    Prompt(String),
    /// It only summarises the conversation so far.
    Compact,
}

impl Session {
    /// Names its conversation.
    pub fn id(&self) -> &ConversationId {
        &self.id
    }

    /// All that its conversation has recorded. Ask between turns.
    pub fn events(&self) -> Result<Vec<Event>> {
        let dir = self.next.lock().as_ref().map(|turn| turn.state_dir.clone());
        let thread = dir.map(|dir| Thread::open(&dir)).transpose()?.flatten();
        Ok(thread.iter().flat_map(Thread::events).cloned().collect())
    }

    /// Does `work`, while the results and messages of the agent's tasks become its mail.
    pub fn watching<T>(&self, work: impl FnOnce() -> T) -> T {
        self.children.watched(work)
    }

    /// Takes one turn. [`Self::listen`] takes as many as the agent's tasks call for.
    pub fn step(
        &self,
        step: Step,
        stop: &Stop,
        show: &mut (dyn FnMut(Activity) + Send),
    ) -> Result<SessionReport> {
        let mut agent = self.agent.lock().clone();
        self.with_next(|turn| {
            match step {
                Step::Prompt(prompt) => turn.input = prompt,
                Step::Compact => agent.host.only_compacts = true,
            }
            self.take_turn(&agent, turn, &stop.child(), show)
        })
    }

    /// Gives the agent `text` at its next step, in this turn or in a later one.
    pub fn steer(&self, text: &str) {
        self.children.post(text);
    }

    /// The newest mail that the agent has not taken in.
    pub fn newest_mail(&self) -> Option<MailId> {
        self.children.newest_mail()
    }

    /// How the tasks that it has started or woken stand now.
    pub fn tasks(&self) -> Result<Vec<TaskReport>> {
        Ok(self.children.reports()?)
    }

    /// Its own spending since it was opened.
    pub fn spent(&self) -> Usage {
        *self.spent.lock()
    }

    /// Its model, and that model's window in tokens.
    pub fn model(&self) -> (String, Option<u64>) {
        let agent = self.agent.lock();
        let window = agent
            .composition
            .context
            .window
            .or_else(|| agent.providers.window(agent.model.as_deref()));
        (agent.model.clone().unwrap_or_default(), window)
    }

    /// For its later turns. Tasks keep the model that the session was opened with.
    pub fn set_model(&self, model: &str) -> Result<()> {
        let mut agent = self.agent.lock();
        let mut changed = agent.clone();
        changed.model = Some(model.into());
        validate_model(&changed, &self.settings).map(|()| *agent = changed)
    }

    /// What it may do unasked.
    pub fn mode(&self) -> Mode {
        self.agent.lock().permissions.mode
    }

    /// For its later turns.
    pub fn set_mode(&self, mode: Mode) {
        self.agent.lock().permissions.mode = mode;
    }

    /// Takes back the last turn of edits in the checkout, and keeps all others. Ask between turns.
    pub fn undo(&self) -> Result<Undone> {
        self.edits.undo()
    }

    /// How the checkout's files differ from HEAD, new ones included.
    pub fn uncommitted(&self) -> Result<Vec<u8>> {
        self.edits.uncommitted()
    }
}
