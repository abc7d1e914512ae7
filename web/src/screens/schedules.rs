//! The user's scheduled jobs, in all repositories.

use deepcode_report::markup::{facts, pre, prose};
use deepcode_report::text::line;
use deepcode_schedules::{FiringOutcome, Listing, words};
use maud::{Markup, html};

use super::pieces::{ago, id_of};
use crate::action::Action;
use crate::address::Address;
use crate::app::App;
use crate::error::{Error, Result};
use crate::live::{Frame, Screen};

#[derive(Default)]
pub struct Schedules {
    drawn: u64,
}

impl Screen for Schedules {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        let mut overview = app.overview.lock();
        overview.refresh(app, 0)?;
        if let Some(error) = &overview.jobs_error {
            return Err(Error::Input(error.clone()));
        } else if std::mem::replace(&mut self.drawn, overview.version) == overview.version {
            return Ok(());
        }
        frame.title = Some("Schedules".into());
        frame.part("screen", html! { div.narrow {
            @if overview.jobs.is_empty() { div.empty {
                h1 { "No scheduled jobs" }
                p { "A job runs a plan at set times, such as every night. Add one in a terminal:" }
                p { code.command { "deepcode schedule add nightly plan.toml --cron \"0 2 * * *\"" } }
            } } @else {
                h1 { "Schedules" }
                @if let Some(warning) = words::no_timer(&app.schedules) { p.flag.warn { (prose(&warning)) } }
                @for job in &overview.jobs { (card(job)) }
            }
        } });
        Ok(())
    }
}

fn card(job: &Listing) -> Markup {
    let is_running = job.last.as_ref().is_some_and(|last| last.outcome == FiringOutcome::Running);
    let about = [
        ("When", line(&job.timing)),
        ("Next", words::next(job)),
        ("In", line(job.repository.display())),
    ];
    html! { section.card.job id=(id_of("job", job.name.to_string())) {
        header {
            h3 { (job.name) @if job.paused { " " span.badge.warn { "paused" } } }
            div.actions {
                button data-action=(Action::pause(job, !job.paused)) { @if job.paused { "Resume" } @else { "Pause" } }
                button data-item disabled[is_running] data-action=(Action::run_job(job)) { "Run now" }
            }
        }
        (facts(&about))
        @for warning in words::warnings(job) { p.flag.warn { (prose(&warning)) } }
        footer { @if let Some(last) = &job.last {
            p {
                span.badge.(tone(last.outcome)) { (last.outcome) } " "
                (words::tally(last).unwrap_or_default()) " " span.soft { (ago(last.started)) }
                @if let Some(run) = &last.run { " · " a href=(Address::of_run(run).href()) { "Open the run" } }
            }
            @for problem in words::problems(last) { (pre("output", &problem)) }
            (facts(&words::places(last)))
        } @else { p.soft { "It has not run yet." } } }
    } }
}

fn tone(outcome: FiringOutcome) -> &'static str {
    match outcome {
        FiringOutcome::Succeeded => "good",
        FiringOutcome::Running => "busy",
        FiringOutcome::NothingToDo | FiringOutcome::Skipped => "plain",
        FiringOutcome::Held | FiringOutcome::CutOff => "warn",
        FiringOutcome::Incomplete | FiringOutcome::TimedOut | FiringOutcome::Failed => "bad",
    }
}
