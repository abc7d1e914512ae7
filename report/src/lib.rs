//! What a person sees of a run, and its wording. Nothing here prints.
//!
//! [`summary`] is the closing table in a terminal. For [`html()`] and [`markdown()`], `page` gathers what
//! there is to say, safe and within bounds, and the formats only lay it out.

pub mod alike;
pub mod charts;
mod delivery;
mod graph;
mod html;
pub mod live;
mod markdown;
pub mod markup;
pub mod notice;
pub mod page;
mod queue;
pub mod sandbox;
pub mod summary;
pub mod text;
mod timeline;
pub mod waiting;

use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::{Error, RunView};

pub use self::delivery::delivery_notes;
use self::page::Page;

/// One page that needs no script and no network.
pub fn html(view: &RunView) -> Result<String, Error> {
    Ok(html::render(&Page::gather(view)?))
}

/// Short enough for the body of an issue.
pub fn markdown(view: &RunView) -> Result<String, Error> {
    Ok(markdown::render(&Page::gather(view)?))
}

/// Markdown without diffs: a pull request shows what landed, and must not publish what did not.
/// With a `task`, it is about that alone.
pub fn for_pull_request(view: &RunView, task: Option<&TaskName>) -> Result<String, Error> {
    let mut page = Page::gather(view)?;
    (page.shows_diffs, page.report.delivery) = (false, None);
    let own = page.report.tasks.iter().find(|it| Some(&it.name) == task);
    Ok(own.map_or_else(|| markdown::render(&page), |task| markdown::render_task(&page, task)))
}
