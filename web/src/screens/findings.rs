//! What is known of a task's work besides its diff.

use deepcode_orchestrator::CheckOutcome;
use deepcode_orchestrator::report::{Status, TaskReport};
use deepcode_report::markup::{pre, prose};
use deepcode_report::page::Page;
use deepcode_report::summary::test_changes;
use deepcode_report::text::line;
use deepcode_run::{Hold, Phase, ReviewVerdict, Task};
use deepcode_text::list;
use maud::{Markup, html};

use super::queue;
use crate::error::Result;
use crate::markdown;

fn finding(tone: &str, title: &str, body: Markup) -> Markup {
    html! { div.finding.(tone) { b { (title) } div { (body) } } }
}

pub fn render(page: &Page, task: &Task, report: &TaskReport) -> Result<Markup> {
    Ok(html! { div.card.list.findings {
        (of_check(page, task, report)?)
        @if let Some(reason) = &report.reason {
            (finding("warn", &format!("Why it is {}", report.state), html! {
                (prose(&page.line(reason.trim().lines().next().unwrap_or_default())))
                @if let Some(failure) = &report.failure { (pre("output", &page.block(&failure.output, 3000))) }
            }))
        }
        @if let Some(tests) = test_changes(report, 12) { (finding("warn", "It changes tests", prose(&page.line(tests)))) }
        @if let Some(review) = &report.review {
            @let tone = if review.verdict == ReviewVerdict::Approve { "good" } else { "warn" };
            (finding(tone, &line(format!("Reviewer {}: {}", review.agent, review.verdict)), markdown::render(&page.block(&review.comments, 8000))))
        }
        @if let Some(answer) = report.answer.as_ref().filter(|it| report.agent.is_some() && !it.trim().is_empty()) {
            (finding("plain", "The agent says", markdown::render(&page.block(answer, 8000))))
        }
    } })
}

fn of_check(page: &Page, task: &Task, report: &TaskReport) -> Result<Markup> {
    let (state, history) = (&page.state, &page.history);
    let Some(check) = &page.report.check else {
        return Ok(finding("warn", "Not checked", html! { "This run has no check." }));
    };
    let check = html! { code { (page.line(check)) } };
    let began =
        history.sessions.iter().rfind(|it| it.task == task.id).map_or(0, |it| it.time.start);
    let own = || {
        history
            .checks
            .iter()
            .rev()
            .filter(|it| it.tasks.contains(&report.name) && it.time.start >= began)
    };
    let passed = own().find(|it| matches!(it.verdict, CheckOutcome::Passed));
    let failed = own().find(|it| matches!(it.verdict, CheckOutcome::Failed(_)));
    let output =
        |of| html! { @if let Some(it) = of { " · " a href=(queue::link(page, it)) { "Output" } } };
    let is_red =
        matches!(report.hold.as_ref().or(page.report.hold.as_ref()), Some(Hold::Red { .. }));
    Ok(match task.phase {
        Phase::Landed if report.checked => {
            finding("good", "The merged tree passed", html! { (check) (output(passed)) })
        }
        Phase::Landed => {
            finding("warn", "Not checked", html! { "It landed without a passing check." })
        }
        Phase::Accepted(_) if page.view.has_branch_passed(state)? => {
            let others =
                list(state.accepted().map(|(it, _)| it.name()).filter(|it| **it != report.name));
            let target = page.line(page.report.destination());
            let body = html! {
                (check) " on " (target) " at " code { (state.onto.short()) }
                @if !others.is_empty() { ", together with " (page.line(others)) }
                (output(passed))
            };
            match page.view.has_target_moved(state)? {
                true => finding(
                    "warn",
                    "It passed earlier",
                    html! { (body) ". " (target) " has moved since, so it is checked again before it lands." },
                ),
                false => finding("good", "The merged tree passed", body),
            }
        }
        _ if report.state == Status::Rejected && failed.is_some()
            || report.state == Status::Held && is_red =>
        {
            finding("bad", "The merged tree failed", html! { (check) (output(failed)) })
        }
        _ if report.state == Status::Held && page.report.pr_per_task && passed.is_some() => {
            finding("good", "It passed alone", html! { (check) (output(passed)) })
        }
        _ if report.state == Status::Held || !report.state.is_at_rest() => finding(
            "plain",
            "Still to be checked",
            html! { "It lands only once the merged tree passes " (check) },
        ),
        _ => html! {},
    })
}
