//! Asking the person about a call, and remembering what is allowed for the conversation.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use deepcode_orchestrator::session::{Approval, Approver, BoxFuture, Question};
use deepcode_report::text::{block, line};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, oneshot};

use crate::diff;
use crate::state::Shared;

const LARGEST_FILE: u64 = 1 << 20;

/// A call that waits for an [`Answer`].
pub struct Asking {
    /// An answer names it, so that it is never taken for the next question's.
    pub id: u64,
    pub title: String,
    /// Why it is asked.
    pub reason: String,
    /// All that would be done.
    pub text: String,
    /// Whether `text` is as that of [`Entry::Diff`](crate::Entry::Diff).
    pub is_diff: bool,
    /// What [`Answer::Always`] would allow, such as "edits".
    pub scope: &'static str,
    pub(crate) answer: oneshot::Sender<Answer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Once,
    /// Until the conversation is closed.
    Always,
    /// With what the agent is to do instead, or nothing.
    No(String),
}

pub(crate) struct Approvals {
    pub shared: Arc<Shared>,
    pub checkout: PathBuf,
    /// Holding it keeps to one question at a time. A job's question about a host can come at any.
    pub allowed: Mutex<HashSet<[String; 2]>>,
}

impl Approver for Approvals {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Approval> {
        Box::pin(async move {
            let Question { tool, arguments, reason } = question;
            let (scope, subject) = match tool.as_str() {
                "write_file" | "edit_file" => ("edits", "edits".into()),
                "bash" => (
                    "this command",
                    format!("bash {} {}", arguments["command"], arguments["background"] == true),
                ),
                "network" => ("this host", format!("network {arguments}")),
                _ => ("this tool", tool.clone()),
            };
            // A rule that asks is not answered by a yes to the mode's question.
            let key = [subject, reason.clone()];
            let mut allowed = self.allowed.lock().await;
            if allowed.contains(&key) {
                return Approval::AllowedOnce;
            }
            let path = arguments["file_path"].as_str();
            let file = path.map(|path| self.checkout.join(path));
            let file =
                deepcode_orchestrator::spawn_blocking(|| file.map_or(Ok(String::new()), read))
                    .await;
            let diff = diff::for_approval(tool, arguments, file.unwrap_or(Err(0)));
            let (answer, answered) = oneshot::channel();
            self.shared.change(|state| {
                state.asking = Some(Asking {
                    id: state.version,
                    title: line([tool.as_str()].into_iter().chain(path).join(" ")),
                    reason: line(reason),
                    is_diff: diff.is_some(),
                    text: diff.unwrap_or_else(|| in_full(question)),
                    scope,
                    answer,
                });
            });
            match answered.await {
                Ok(Answer::Once) => Approval::AllowedOnce,
                Ok(Answer::Always) => {
                    allowed.insert(key);
                    Approval::AllowedOnce
                }
                Ok(Answer::No(why)) => {
                    Approval::Rejected(Some(why).filter(|it| !it.trim().is_empty()))
                }
                Err(_) => Approval::Cancelled,
            }
        })
    }
}

/// Empty if there is no such file. The error is the size of one that cannot be shown.
fn read(file: PathBuf) -> Result<String, u64> {
    let Ok(found) = file.metadata() else { return Ok(String::new()) };
    let bytes =
        (found.is_file() && found.len() <= LARGEST_FILE).then(|| fs::read(file).ok()).flatten();
    Ok(String::from_utf8_lossy(&bytes.ok_or(found.len())?).into())
}

/// Every argument, since that is what is approved.
fn in_full(Question { arguments, .. }: &Question) -> String {
    let mut rows = arguments.as_object().into_iter().flatten().map(|(name, value)| {
        let value = value.as_str().map_or(value.to_string(), String::from);
        if name == "command" { value } else { format!("{name}: {value}") }
    });
    block(&rows.join("\n"))
}
