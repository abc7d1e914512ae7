//! One module for each screen, and the pieces that they share.

mod chat;
mod check;
mod findings;
mod home;
mod needs;
mod new;
mod pieces;
mod plan;
mod queue;
mod review;
mod run;
mod schedules;
mod task;
mod waiting;

use deepcode_orchestrator::Seq;
use deepcode_report::markup::prose;
use maud::{Markup, html};

pub use self::pieces::{id_of, title_of};
pub use self::plan::PlannedTask;
use crate::address::{Address, View};
use crate::app::App;
use crate::conversation::Conversation;
use crate::error::{Problem, Result};
use crate::live::{Followed, Screen};

/// `cursor` is where a conversation goes on from.
pub fn open(app: &App, address: &Address, cursor: Option<Seq>) -> Result<Box<dyn Screen>> {
    let Some(id) = &address.run else {
        return Ok(match address.view {
            Some(view @ (View::Chat | View::Conversations)) => {
                Box::new(chat::ChatScreen::new(view == View::Conversations))
            }
            Some(View::New) => Box::new(new::New::default()),
            Some(View::Schedules) => Box::new(schedules::Schedules::default()),
            Some(View::Waiting) => Box::new(waiting::Waiting::default()),
            _ => Box::new(home::Home::new(address.runs)),
        });
    };
    let run = Followed::new(app, id)?;
    let conversation = |task| Conversation::new(id, task, address.check, cursor);
    Ok(match (&address.task, address.check, address.view) {
        (Some(task), _, Some(View::Review)) => Box::new(review::Review::new(run, task, address)),
        (Some(task), ..) => Box::new(task::TaskScreen::new(run, task, conversation(Some(task)))),
        (None, Some(number), _) => Box::new(check::Check::new(run, number, conversation(None))),
        (None, None, Some(View::Plan)) => Box::new(plan::Plan::new(run)),
        (None, None, _) => Box::new(run::Run::new(run, address.state)),
    })
}

/// Stands in for a screen that cannot be shown.
pub fn problem(Problem { message, hint }: &Problem) -> Markup {
    html! { div.narrow { div.empty role="alert" {
        h1 { "This cannot be shown" }
        p { (prose(message)) }
        @if let Some(hint) = hint { p.soft { (prose(hint)) } }
        a.button href="#" { "Go to all runs" }
    } } }
}
