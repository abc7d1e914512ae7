//! A person's replies to a task: answers, and comments on its work.

use std::fmt::Write;

use deepcode_config::plan::TaskName;
use deepcode_mailbox::RunId;
use deepcode_merge::Oid;
use deepcode_run::mail::{MailId, Mode, Receipt, Sender};
use serde::Deserialize;

use super::Workspace;
use crate::{Amendment, Refusal, Request, Result};

/// A comment on one line of a change.
#[derive(Debug, Deserialize)]
pub struct LineComment {
    /// From the repository's root.
    pub path: String,
    /// From 1.
    pub line: u32,
    /// Whether the change removes that line, so that the number is of the file as it was.
    pub removed: bool,
    /// What the line says, since its number may be another by the time the agent looks.
    pub code: String,
    /// The person's words.
    pub text: String,
}

impl Workspace {
    /// Gives `text` to a task's agent: as mail, or with a retry if it takes none and is at rest.
    pub fn tell(
        &self,
        run: &RunId,
        task: &TaskName,
        (mode, text): (Mode, String),
    ) -> Result<Option<Receipt>> {
        let view = self.view(run)?;
        let (state, task) = (view.verified()?, task.clone());
        let needs_retry = state.find(&task).is_some_and(|task| {
            !task.takes_mail(&state.settings) && !task.is_on_its_way() && !text.trim().is_empty()
        });
        let request = match needs_retry {
            true => {
                let amendment = Amendment::default();
                Request::Retry { tasks: vec![task], agent: None, extra: Some(text), amendment }
            }
            false => Request::Send { from: Sender::Parent, to: Some(task), mode, text },
        };
        self.request_detached(run, &request)
    }

    /// Answers the question `id`. It is refused once that is closed, as the task would take the
    /// text for the answer to its next.
    pub fn answer(
        &self,
        run: &RunId,
        (task, id): (&TaskName, MailId),
        text: String,
    ) -> Result<Option<Receipt>> {
        if !self.view(run)?.verified()?.questions().any(|it| it.id == id && it.from == *task) {
            return Err(Refusal::Answered { task: task.clone() }.into());
        }
        self.tell(run, task, (Mode::Steer, text))
    }

    /// Sends a review of the commit `on` to the task's agent, as one message.
    pub fn comment(
        &self,
        run: &RunId,
        (task, on): (&TaskName, Oid),
        summary: &str,
        comments: &[LineComment],
    ) -> Result<Option<Receipt>> {
        if summary.trim().is_empty() && comments.is_empty() {
            return Err(Refusal::EmptyMessage.into());
        }
        let mut text = "I have reviewed your change. Please act on these comments.".to_owned();
        if !summary.trim().is_empty() {
            write!(text, "\n\n{}", summary.trim()).ok();
        }
        for LineComment { path, line, removed, code, text: comment } in comments {
            let side = if *removed { " (a line that you removed)" } else { "" };
            let code = deepcode_text::shorten(code.trim(), 200);
            write!(text, "\n\n{path}:{line}{side}\n> {code}\n\n{}", comment.trim()).ok();
        }
        let receipt = self.tell(run, task, (Mode::Steer, text))?;
        let view = self.view(run)?;
        view.state().find(task).map(|task| view.note_comments(task, on)).transpose()?;
        Ok(receipt)
    }
}
