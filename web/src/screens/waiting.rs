//! What the tab's title counts, and what a notification says.

use super::pieces::id_of;
use crate::app::App;
use crate::error::Result;
use crate::live::{Frame, Screen};

#[derive(Default)]
pub struct Waiting {
    drawn: (u64, Option<u64>),
    sent: Option<Vec<(String, String)>>,
}

impl Screen for Waiting {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        let mut overview = app.overview.lock();
        overview.refresh(app, 0)?;
        // What is found while old runs are still being read is no news.
        let (question, version) = (app.chat_question(), overview.version);
        let now = (version, question.as_ref().map(|it| it.0));
        if overview.is_partial || std::mem::replace(&mut self.drawn, now) == now {
            return Ok(());
        }
        let items = overview.waiting().into_iter().map(|(run, item)| {
            let task = item.task.as_ref().map(|task| format!("{task} ")).unwrap_or_default();
            (id_of("need", (&run.report.run, &item.key)), task + &item.title)
        });
        let jobs = overview.failed_jobs().map(|job| {
            let started = job.last.as_ref().map(|last| last.started);
            (
                id_of("job", (job.name.to_string(), started)),
                format!("The job {} could not run", job.name),
            )
        });
        let question = question
            .map(|(id, title)| (id_of("question", id), format!("The chat asks to allow {title}")));
        let all: Vec<_> = question.into_iter().chain(items).chain(jobs).collect();
        frame.waiting =
            Some(all).filter(|all| self.sent.replace(all.clone()).as_ref() != Some(all));
        Ok(())
    }
}
