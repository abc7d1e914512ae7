//! How the built-in agent in a task asks for approval: by mail to its parent.

use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deepcode_harness::{Approval, Approver, Question};
use deepcode_worker::{BoxFuture, Stop};

use crate::ipc::ParentLink;
use crate::notify::APPROVAL_REQUEST;

/// How long an approval is waited for.
const TIMEOUT: Duration = Duration::from_mins(10);

pub(super) struct AskParent {
    parent: ParentLink,
    /// Cleared by a question that nobody answers.
    is_attended: AtomicBool,
}

impl AskParent {
    pub fn new(parent: ParentLink, is_shared: bool) -> Self {
        Self { parent, is_attended: AtomicBool::new(is_shared || stderr().is_terminal()) }
    }
}

impl Approver for AskParent {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Approval> {
        Box::pin(async move {
            if !self.is_attended.load(Ordering::Relaxed) {
                return Approval::Unavailable;
            }
            let Question { tool, arguments, reason } = question;
            let text = format!(
                "{APPROVAL_REQUEST} ({reason}). Send me `allow` to let this call run once, or `deny` \
                 and a reason.\n{tool} {arguments}"
            );
            let (parent, waiting) = (self.parent.clone(), Withdrawn(Stop::new()));
            let stop = waiting.0.clone();
            match deepcode_worker::spawn_blocking(move || parent.ask(&text, TIMEOUT, &stop)).await {
                Ok(Ok(Some(reply))) => read_reply(&reply),
                Ok(Ok(None)) => {
                    self.is_attended.store(false, Ordering::Relaxed);
                    Approval::Unavailable
                }
                // A call too long to be shown whole, or a full mailbox.
                _ => Approval::Unavailable,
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
