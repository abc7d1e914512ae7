//! What needs a person, what is running, and past runs.

use deepcode_orchestrator::report::RunStatus;
use deepcode_report::markup::{class, pre, prose};
use deepcode_report::summary::tally_of;
use deepcode_report::text::{duration, line, total_spending};
use deepcode_schedules::words;
use itertools::Itertools;
use maud::{Markup, html};

use super::needs;
use super::pieces::{ago, dotted, id_of, meter};
use crate::action::Action;
use crate::address::{Address, View};
use crate::app::{App, name_of};
use crate::error::Result;
use crate::live::{Frame, Screen};
use crate::overview::{Overview, Summary};

/// Of past runs, and of cards.
const AT_A_TIME: usize = 30;

pub struct Home {
    listed: usize,
    drawn: (u64, Option<u64>),
}

impl Home {
    pub fn new(listed: Option<usize>) -> Self {
        Self { listed: listed.unwrap_or(AT_A_TIME), drawn: (0, None) }
    }

    fn more(&self, is_cut: bool) -> Markup {
        let more =
            Address { runs: Some(self.listed.saturating_add(AT_A_TIME)), ..Address::default() };
        html! { @if is_cut { a.button.more href=(more.href()) { "Show more" } } }
    }

    fn needs(&self, overview: &Overview, question: Option<String>) -> Markup {
        let (items, jobs) = (overview.waiting(), overview.failed_jobs().collect_vec());
        html! {
            h2 { "Needs you" @if let number @ 1.. = items.len() + jobs.len() + question.iter().len() { span.count { (number) } } }
            @if let Some(title) = &question { div.card.edge.need.busy #question {
                h3 { "The " a data-item href=(Address::default().view(View::Chat).href()) { "chat" } " asks to allow " code { (title) } }
            } }
            @for (run, item) in items.iter().take(self.listed) { (needs::card(&run.report.run, item, origin(run))) }
            (self.more(items.len() > self.listed))
            @for job in &jobs { form.card.edge.need.bad id=(id_of("job", job.name.to_string())) {
                header { h3 { "The job " a data-item href=(Address::default().view(View::Schedules).href()) { (job.name) } " could not run" } }
                @for problem in job.last.iter().flat_map(words::problems) { (pre("output", &problem)) }
                @for warning in words::warnings(job) { p { (prose(&warning)) } }
                div.actions { button data-action=(Action::run_job(job)) { "Run now" } button.quiet data-action=(Action::pause(job, true)) { "Pause" } }
            } }
            @if items.is_empty() && jobs.is_empty() && question.is_none() {
                p.card.calm { @if overview.is_partial { "Reading older runs…" } @else { "Nothing needs you." } }
            }
        }
    }
}

impl Screen for Home {
    fn update(&mut self, app: &App, frame: &mut Frame) -> Result<()> {
        let mut overview = app.overview.lock();
        overview.refresh(app, self.listed)?;
        let question = app.chat_question();
        let now = (overview.version, question.as_ref().map(|it| it.0));
        if std::mem::replace(&mut self.drawn, now) == now {
            return Ok(());
        }
        let (running, past): (Vec<_>, Vec<_>) =
            overview.summaries().partition(|it| it.report.state == RunStatus::Running);
        let is_empty =
            running.is_empty() && past.is_empty() && overview.failed_jobs().next().is_none();
        frame.title = Some(name_of(&app.workspace));
        frame.part("screen", html! { div.narrow {
            @if is_empty && question.is_none() && !overview.is_partial { div.empty {
                h1 { "No runs in " (name_of(&app.workspace)) " yet" }
                p { "Each task gets its own agent and worktree. Its work lands once the merged tree has passed your tests." }
                a.button.primary href=(Address::default().view(View::New).href()) { "Start a run" }
                p.soft { "Runs from " code { "deepcode swarm" } " and from schedules appear here too." }
            } } @else {
                h1 { (name_of(&app.workspace)) }
                section #needs { (self.needs(&overview, question.map(|it| it.1))) }
                @if !running.is_empty() { section #running {
                    h2 { "Running" } div.card.list { @for run in &running { (row(run)) } }
                } }
                @if !past.is_empty() { section #past {
                    h2 { "Past runs" } div.card.list { @for run in past.iter().take(self.listed) { (row(run)) } }
                    (self.more(past.len() > self.listed))
                } }
            }
        } });
        Ok(())
    }
}

fn origin(run: &Summary) -> Markup {
    html! { a.origin href=(Address::of_run(&run.report.run).href()) {
        span { @if let Some(repository) = &run.elsewhere { (repository) ": " } (run.title) } (ago(run.report.started))
    } }
}

fn row(run: &Summary) -> Markup {
    let report = &run.report;
    let address =
        Address { view: run.is_planning.then_some(View::Plan), ..Address::of_run(&report.run) };
    let figures = [
        run.elsewhere.clone().unwrap_or_default(),
        report.run.to_string(),
        duration(report.seconds),
        total_spending(report.usage, report.unpriced_tokens),
    ];
    html! { a.row.run data-item id=(id_of("run", &report.run)) href=(address.href()) {
        div {
            b { (run.title) }
            span.soft { (ago(report.started)) " · " (dotted(figures)) }
            @if !run.at_work.is_empty() { span.chips { @for (task, state) in run.at_work.iter().take(8) {
                span.badge.(class(*state)) { (line(task)) }
            } } }
        }
        div { (meter(&run.counts)) span.soft { (tally_of(run.counts.iter().copied(), run.ready_for_review)) } }
    } }
}
