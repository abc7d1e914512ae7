//! A run's merge queue, and its checks.

use deepcode_orchestrator::{CheckOutcome, CheckRun};
use deepcode_report::markup::prose;
use deepcode_report::page::Page;
use deepcode_report::summary::silent_check;
use deepcode_report::text::{count, duration};
use deepcode_run::Phase;
use deepcode_text::list;
use itertools::Itertools;
use maud::{Markup, html};

use crate::address::Address;

const MOST_CHECKS: usize = 12;

/// The class and the word for how a check stands.
pub fn verdict(page: &Page, check: &CheckRun) -> (&'static str, &'static str) {
    let is_open = page.is_live() && page.state.checking.iter().any(|it| it.number == check.number);
    match check.verdict {
        CheckOutcome::Passed => ("good", "passed"),
        CheckOutcome::Failed(_) => ("bad", "failed"),
        CheckOutcome::Cancelled => ("plain", "not needed"),
        CheckOutcome::Unfinished if is_open => ("busy", "running"),
        CheckOutcome::Unfinished => ("warn", "cut short"),
    }
}

/// What a check judges.
pub fn subject(page: &Page, check: &CheckRun) -> String {
    if check.tasks.is_empty() { "no new work".into() } else { page.line(list(&check.tasks)) }
}

pub fn took(check: &CheckRun) -> String {
    duration((check.time.end - check.time.start) as f64 / 1000.0)
}

pub fn link(page: &Page, check: &CheckRun) -> String {
    Address { check: Some(check.number), ..Address::of_run(&page.report.run) }.href()
}

pub fn render(page: &Page) -> Markup {
    let state = &page.state;
    let is_checked =
        |name| page.is_live() && state.checking.iter().any(|it| it.tasks.contains(name));
    let named = |wanted: fn(&Phase) -> bool| {
        let tasks = state.tasks().iter().filter(|task| wanted(&task.phase));
        page.line(list(tasks.map(|task| task.name()).filter(|name| !is_checked(name))))
    };
    let is_held = state.hold.is_some() || !page.is_live();
    let waiting = [
        ("Waiting", named(|phase| *phase == Phase::Offered)),
        (
            if is_held { "Held" } else { "Landing" },
            named(|phase| matches!(phase, Phase::Accepted(_))),
        ),
    ];
    let checks = &page.history.checks;
    // Besides the newest, those that failed are worth reading.
    let is_shown = |(age, check): &(usize, &CheckRun)| {
        *age < MOST_CHECKS || matches!(check.verdict, CheckOutcome::Failed(_))
    };
    let shown =
        checks.iter().rev().enumerate().filter(is_shown).take(2 * MOST_CHECKS).collect_vec();
    html! {
        h2 { "Merge queue" }
        div.card.list.queue {
            @for (label, names) in waiting.iter().filter(|it| !it.1.is_empty()) { p.row { b { (label) } span { (names) } } }
            @for (_, check) in &shown { a.row id={ "check-" (check.number) } href=(link(page, check)) {
                @let (class, word) = verdict(page, check);
                span.badge.(class) { (word) } span.fill { (subject(page, check)) } span.soft { (took(check)) }
            } }
            @if let more @ 1.. = checks.len() - shown.len() { p.row.soft { "Before those: " (count(more, "more check")) } }
            @if page.report.check.is_none() { p.row.soft { "This run has no check, so work lands once it has merged." } }
            @else if checks.is_empty() { p.row.soft { "Finished work is merged and checked here before it lands." } }
        }
        @for check in &page.report.silent_checks { p.flag.warn { (prose(&silent_check(check))) } }
    }
}
