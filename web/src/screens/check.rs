//! One check of the merge queue, with its output as it comes.

use deepcode_orchestrator::CheckOutcome;
use deepcode_report::markup::{facts, prose};
use deepcode_report::page::Page;
use maud::html;

use super::pieces::{part, trail};
use super::queue::{subject, took, verdict};
use crate::app::App;
use crate::conversation::Conversation;
use crate::error::{Error, Result};
use crate::live::{Followed, Frame, News, Screen};

pub struct Check {
    run: Followed,
    number: u32,
    output: Conversation,
}

impl Check {
    pub fn new(run: Followed, number: u32, output: Conversation) -> Self {
        Self { run, number, output }
    }
}

impl Screen for Check {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        let news = self.run.poll(app)?;
        if news == News::State {
            let (page, number) = (Page::gather(&self.run.view)?, self.number);
            let unknown = || Error::Input(format!("run {} has no check {number}", page.report.run));
            let check =
                page.history.checks.iter().rfind(|it| it.number == number).ok_or_else(unknown)?;
            let (class, word) = verdict(&page, check);
            frame.title = Some(format!("Check {number} {word}"));
            frame.part("screen", html! { div.full {
                (part("heading"))
                div.card.pane { div.scroller data-follow tabindex="0" { (Conversation::container("Nothing has been printed.")) } }
            } });
            frame.part("heading", html! {
                (trail(&page, None))
                header.title { h1 { "Check " (number) } span.badge.(class) { (word) } }
                (facts(&[("Of the merged tree with", subject(&page, check)), ("Took", took(check))]))
                @if let CheckOutcome::Failed(failure) = &check.verdict { p.flag.bad { (prose(&page.line(failure))) } }
            });
        }
        if news != News::None {
            self.output.update(&self.run.view, frame)?;
        }
        Ok(())
    }
}
