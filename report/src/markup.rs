//! The small templates of the report and of the live page.

use deepcode_orchestrator::report::Status;
use maud::{Markup, html};

pub use crate::timeline::Tone;

/// The style sheet for these templates and for the charts.
pub const STYLE: &str = include_str!("page.css");

pub fn class(tone: impl Into<Tone>) -> &'static str {
    Into::<Tone>::into(tone).into()
}

pub fn badge(state: Status) -> Markup {
    html! { span.badge.(class(state)) { (state) } }
}

/// Text in which backticks mark code.
pub fn prose(text: &str) -> Markup {
    html! { @for (plain, code) in crate::text::code_spans(text) { (plain) @if let Some(code) = code { code { (code) } } } }
}

pub fn facts(facts: &[(&str, String)]) -> Markup {
    html! { dl { @for (label, value) in facts { div { dt { (label) } dd { (prose(value)) } } } } }
}

pub fn remark(text: Option<String>) -> Markup {
    html! { @if let Some(text) = text { p.soft { (prose(&text)) } } }
}

pub fn pre(class: &str, text: &str) -> Markup {
    html! { @if !text.is_empty() { pre.(class) { (text) } } }
}

/// Those of [`Page::notes`](crate::page::Page::notes).
pub fn notes(notes: &[String]) -> Markup {
    html! { @for note in notes {
        @if let Some(output) = note.strip_prefix("  | ") { (pre("output", &output.replace("\n  | ", "\n"))) }
        @else { p { (prose(note)) } }
    } }
}

/// One line of a `pre.diff`.
pub fn diff_line(line: &str) -> Markup {
    html! { @match line.as_bytes().first() {
        Some(b'+') => ins { (line) "\n" },
        Some(b'-') => del { (line) "\n" },
        Some(b' ') | None => span { (line) "\n" },
        Some(_) => i { (line) "\n" },
    } }
}
