//! Asking for approval at the terminal.

use std::io::stdin;
use std::sync::Arc;
use std::thread;

use console::style;
use deepcode_orchestrator::session::{Approval, Approver, BoxFuture, Question};
use deepcode_report::text::{self, line};
use tokio::sync::oneshot;

use crate::output::{can_ask, tell};

struct Terminal;

/// The user, if one is there to ask.
pub(super) fn user() -> Option<Arc<dyn Approver>> {
    can_ask().then(|| Arc::new(Terminal) as _)
}

impl Approver for Terminal {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Approval> {
        let (shown, (answer, answered)) = (render(question), oneshot::channel());
        Box::pin(async move {
            // Lets the line about this call come out first.
            tokio::task::yield_now().await;
            // Not the runtime's own, which would wait for the read at exit.
            thread::spawn(move || answer.send(ask(&shown)));
            answered.await.unwrap_or(Approval::Unavailable)
        })
    }
}

/// Every argument in full, since that is what is approved.
fn render(Question { tool, arguments, reason }: &Question) -> String {
    let mut shown = format!("{} ({})", style(line(tool)).bold().for_stderr(), line(reason));
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let value = text::block(&value.as_str().map_or(value.to_string(), String::from));
        shown += &format!("\n  {}:\n{}", line(name), text::indented(&value, "  | "));
    }
    shown
}

fn ask(shown: &str) -> Approval {
    // What was typed before the question is no answer to it.
    // SAFETY: the call takes no pointer, and on anything but a terminal it only fails.
    unsafe { libc::tcflush(libc::STDIN_FILENO, libc::TCIFLUSH) };
    crate::bell::ring("A tool call waits for your approval");
    tell(format!("{shown}\nAllow this once? [y/N, or say what to do instead]"));
    let mut typed = String::new();
    match (stdin().read_line(&mut typed), typed.trim().to_lowercase().as_str()) {
        (Ok(0) | Err(_), _) => Approval::Cancelled,
        (_, "y" | "yes" | "allow") => Approval::AllowedOnce,
        (_, "" | "n" | "no" | "deny") => Approval::Rejected(None),
        _ => Approval::Rejected(Some(typed.trim().into())),
    }
}
