//! How the built-in agent writes to its parent and its siblings, and asks for approval.
//!
//! It has no process to be known by, so it posts requests as any other caller would, under its
//! task's name.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use deepcode_harness::{Approval, Approver, Question};
use deepcode_worker::{BoxFuture, Stop};
use serde_json::{Map, Value, json};

use super::blocking;
use crate::delegation::{TaskTools, Tool, ToolError, Toolbox};
use crate::mail::{Mode, Receipt, Sender};
use crate::plan::TaskName;
use crate::{Error, Refusal, Request, Result, RunId, Workspace};

/// How long an approval is waited for.
const TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(super) struct Mailbox {
    workspace: Workspace,
    run: RunId,
    task: TaskName,
    /// Cleared by a question that nobody answers.
    is_attended: Arc<AtomicBool>,
}

impl Mailbox {
    pub fn new(workspace: Workspace, run: RunId, task: TaskName, is_shared: bool) -> Self {
        let is_attended = Arc::new(AtomicBool::new(is_shared || stderr().is_terminal()));
        Self { workspace, run, task, is_attended }
    }

    fn send(&self, to: &str, text: &str, stop: &Stop) -> Result<Receipt> {
        let Ok(to) = (to != "parent").then(|| to.parse()).transpose() else {
            return Err(Refusal::no_such_task(self.workspace.view(&self.run)?.state(), to).into());
        };
        let request = Request::Send {
            from: Sender::Task(self.task.clone()),
            to,
            mode: Mode::Steer,
            text: text.into(),
        };
        self.workspace
            .request_until(&self.run, &request, stop)?
            .ok_or_else(|| Error::DamagedLog(self.run.clone()))
    }

    /// Writes to the parent, and returns the first thing that it writes back in time.
    fn converse(&self, text: &str, timeout: Duration, stop: &Stop) -> Result<Option<Arc<str>>> {
        let (question, asked) = (self.send("parent", text, stop)?.id, Instant::now());
        let mut view = self.workspace.view(&self.run)?;
        loop {
            let mut all_mail = view
                .state()
                .find(&self.task)
                .into_iter()
                .flat_map(|task| &task.mail)
                .map(|posted| &posted.mail);
            let reply = all_mail
                .find(|mail| mail.id > question && mail.from == Sender::Parent)
                .map(|mail| Arc::clone(&mail.text));
            if reply.is_some() || asked.elapsed() >= timeout || stop.is_requested() {
                return Ok(reply);
            }
            thread::sleep(Duration::from_millis(20));
            view.refresh(|_, _| {})?;
        }
    }
}

impl Toolbox for Mailbox {
    fn instructions(&self) -> &'static str {
        TaskTools.instructions()
    }

    fn tools(&self) -> Vec<Tool> {
        TaskTools.tools()
    }

    fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        cancel: &Stop,
    ) -> Result<String, ToolError> {
        let arguments = Value::from(arguments);
        let text = |name: &str| arguments[name].as_str().unwrap_or_default();
        match tool {
            "report_progress" => {
                Ok(json!(self.send("parent", text("message"), cancel)?).to_string())
            }
            "send_message" => {
                Ok(json!(self.send(text("name"), text("message"), cancel)?).to_string())
            }
            "ask_parent" => {
                let seconds =
                    arguments["timeout"].as_f64().unwrap_or(50.0).clamp(0.0, TIMEOUT.as_secs_f64());
                let reply =
                    self.converse(text("question"), Duration::from_secs_f64(seconds), cancel)?;
                let said = match reply {
                    Some(_) => "The parent has replied. Its message follows.",
                    None => {
                        "No reply yet. Use your judgement, and say in your answer what you assumed."
                    }
                };
                Ok(said.into())
            }
            name => Err(ToolError::UnknownTool { name: name.into() }),
        }
    }
}

impl Approver for Mailbox {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Approval> {
        Box::pin(async move {
            if !self.is_attended.load(Ordering::Relaxed) {
                return Approval::Unavailable;
            }
            let Question { tool, arguments, reason } = question;
            let text = format!(
                "Approval needed ({reason}). Send me `allow` to let this call run once, or `deny` \
                 and a reason.\n{tool} {arguments}"
            );
            let (this, waiting) = (self.clone(), Withdrawn(Stop::new()));
            let stop = waiting.0.clone();
            match blocking(move || this.converse(&text, TIMEOUT, &stop)).await {
                Ok(Some(reply)) => read_reply(&reply),
                Ok(None) => {
                    self.is_attended.store(false, Ordering::Relaxed);
                    Approval::Unavailable
                }
                // A call too long to be shown whole, or a full mailbox.
                Err(_) => Approval::Unavailable,
            }
        })
    }
}

/// Ends the wait for an answer when the turn drops its question.
struct Withdrawn(Stop);

impl Drop for Withdrawn {
    fn drop(&mut self) {
        self.0.terminate();
    }
}

/// Only the bare word allows: "yes, but not that file" is no approval of the call as it stands.
fn read_reply(reply: &str) -> Approval {
    let reply = reply.trim().trim_matches(['`', '.', '!']);
    let (word, rest) = reply.split_once(|c: char| !c.is_alphabetic()).unwrap_or((reply, ""));
    let why = Some(rest.trim().to_owned()).filter(|why| !why.is_empty());
    match (word.to_lowercase().as_str(), why) {
        ("allow" | "yes", None) => Approval::AllowedOnce,
        ("deny" | "no", why) => Approval::Rejected(why),
        _ => Approval::Cancelled,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_allows() {
        assert_eq!(read_reply(" Allow.\n"), Approval::AllowedOnce);
        assert_eq!(read_reply("deny: use git mv"), Approval::Rejected(Some("use git mv".into())));
        for reply in ["allow, but only in src", "allowed?", "also fix the docs"] {
            assert_eq!(read_reply(reply), Approval::Cancelled, "{reply}");
        }
    }
}
