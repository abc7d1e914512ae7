//! Sending requests to the run in the order given, away from the screen's thread.

use std::sync::mpsc::{self, Sender};
use std::thread;

use deepcode_orchestrator::{Request, RunId, Workspace};
use deepcode_report::text::line;
use deepcode_run::mail::{Delivery, Receipt};

use super::News;
use crate::failure::Failure;

pub struct Requests {
    queue: Sender<(RunId, Request)>,
    /// How many have had no [`News::Answered`] yet.
    pub pending: usize,
}

impl Requests {
    /// A run that has no parent gets one in the background, which outlives the dashboard.
    pub fn start(workspace: Workspace, news: Sender<News>) -> Self {
        let (queue, waiting) = mpsc::channel();
        thread::spawn(move || {
            for (run, request) in waiting {
                let answer = workspace.request_detached(&run, &request).map_err(|error| {
                    let Failure { message, hint, .. } = error.into();
                    line(hint.map_or(message.clone(), |hint| format!("{message}; {hint}")))
                });
                let answer = answer.and_then(|receipt| taken(&request, receipt));
                if let (Err(_), Request::Send { text, .. }) = (&answer, request) {
                    news.send(News::Unsent(text)).ok();
                }
                news.send(News::Answered(answer)).ok();
            }
        });
        Self { queue, pending: 0 }
    }

    pub fn put(&mut self, run: &RunId, request: Request) {
        self.pending += usize::from(self.queue.send((run.clone(), request)).is_ok());
    }
}

fn taken(request: &Request, receipt: Option<Receipt>) -> Result<String, String> {
    Ok(line(match (request, receipt) {
        (_, Some(Receipt { to, delivery: Delivery::Undeliverable { cause }, .. })) => {
            return Err(line(format!("the message cannot reach {to}: {cause}")));
        }
        (_, Some(Receipt { to, .. })) => format!("The message is on its way to {to}."),
        (Request::Interrupt { task }, _) => format!("Interrupted {task}. A message wakes it."),
        (Request::Stop { task: Some(task) }, _) => {
            format!("Told {task} to stop. Its work is kept.")
        }
        (Request::Stop { task: None }, _) => "Told the run to stop. R resumes it.".into(),
        (Request::Retry { .. }, _) => "It is retried.".into(),
        _ => "The run goes on.".into(),
    }))
}
