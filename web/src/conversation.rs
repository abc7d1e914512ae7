//! A transcript as blocks, which the page orders by `data-order` and replaces by id.

use std::collections::HashMap;

use deepcode_orchestrator::mail::{Delivery, Sender};
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::{Activity, Line, Message, Record, RunId, RunView, Seq, Transcript};
use deepcode_report::text::{count, program_output, short_line};
use deepcode_run::{Millis, Task};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use crate::address::query;
use crate::app::App;
use crate::error::Result;
use crate::live::Frame;
use crate::markdown;

/// About how many bytes, and at most how many entries, are sent at first and at each step back.
const PAGE_BYTES: usize = 128 << 10;
const PAGE_ENTRIES: usize = 200;
/// A block is sent again whenever it grows, so it must stay small.
const BLOCK_BYTES: usize = 16 << 10;

/// Whose transcript it is, and the positions between which the page lacks it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Earlier {
    run: RunId,
    task: Option<TaskName>,
    check: Option<u32>,
    after: Seq,
    before: Seq,
}

impl Earlier {
    pub fn blocks(&self, app: &App) -> Result<Vec<String>> {
        let (entries, more) = self.read(&app.view(&self.run)?)?;
        Ok(more
            .into_iter()
            .chain(blocks(&entries).map(|it| self.render(it)))
            .map(Markup::into_string)
            .collect())
    }

    /// The newest page, oldest first, and the button for the one before it.
    fn read(&self, view: &RunView) -> Result<(Vec<Record<Line>>, Option<Markup>)> {
        let of = match (self.task.as_ref().and_then(|name| view.state().find(name)), self.check) {
            (Some(task), _) => Transcript::Task(task),
            (None, number) => Transcript::Check(number.unwrap_or_default()),
        };
        let (mut entries, mut bytes) = (Vec::<Record<Line>>::new(), 0);
        loop {
            let before = entries.last().map_or(self.before, |entry| entry.seq);
            let older = view.transcript_between(of, (self.after, before), 16)?;
            if older.is_empty() {
                entries.reverse();
                return Ok((entries, None));
            }
            for entry in older {
                // A result stays with its call.
                let is_result =
                    |it: &Record<Line>| matches!(it.body.activity, Activity::ToolResult { .. });
                let is_full = bytes > PAGE_BYTES || entries.len() >= PAGE_ENTRIES;
                if let Some(first) = entries.last().filter(|first| is_full && !is_result(first)) {
                    let more = self.button(first);
                    entries.reverse();
                    return Ok((entries, Some(more)));
                }
                bytes += weight(&entry);
                entries.push(entry);
            }
        }
    }

    fn button(&self, first: &Record<Line>) -> Markup {
        let earlier = query(&Self { before: first.seq, ..self.clone() });
        html! { button.earlier id={ "before-" (first.seq.0) } data-order=(order(first.at, 2 * first.seq.0 - 1)) data-earlier=(earlier) {
            "Show earlier"
        } }
    }

    fn render(&self, block: &[Record<Line>]) -> Markup {
        let Some(first) = block.first() else { return html! {} };
        let activities = || block.iter().map(|entry| &entry.body.activity);
        let mut results = activities().filter_map(|activity| match activity {
            Activity::ToolResult { text, failed } => Some((text.as_str(), *failed)),
            _ => None,
        });
        let attempt = self.task.as_ref().map(|_| first.body.attempt);
        html! { div.block id={ "entry-" (first.seq.0) } data-order=(order(first.at, 2 * first.seq.0)) data-attempt=[attempt] {
            @match &first.body.activity {
                Activity::Said { text } => (markdown::render(text)),
                Activity::Notice { text } => p.notice { (deepcode_report::markup::prose(&program_output(text))) },
                Activity::Output { .. } => {
                    @let text: String = activities().map(text_of).collect();
                    // HTML drops a newline that comes first.
                    pre.stream { "\n" (program_output(&last_drawn(&text))) }
                }
                Activity::ToolCall { .. } | Activity::ToolResult { .. } => {
                    // Results carry no id, and come in the order of their calls.
                    @for activity in activities() { @if let Activity::ToolCall { tool, summary } = activity {
                        (call(tool, summary, results.next()))
                    } }
                    @for result in results { (call("result", "", Some(result))) }
                }
            }
        } }
    }
}

fn order(at: Millis, position: i64) -> String {
    format!("{at:015}.{position:015}")
}

fn text_of(activity: &Activity) -> &str {
    match activity {
        Activity::ToolCall { summary: text, .. }
        | Activity::Said { text }
        | Activity::ToolResult { text, .. }
        | Activity::Output { text }
        | Activity::Notice { text } => text,
    }
}

fn weight(entry: &Record<Line>) -> usize {
    text_of(&entry.body.activity).len()
}

/// As on a terminal, a carriage return starts its line again.
fn last_drawn(text: &str) -> String {
    let lines = text.split_inclusive('\n');
    lines
        .map(|line| &line[line.trim_end_matches(['\r', '\n']).rfind('\r').map_or(0, |at| at + 1)..])
        .collect()
}

/// Calls with their results, runs of output, and each other entry alone.
fn blocks(entries: &[Record<Line>]) -> impl Iterator<Item = &[Record<Line>]> {
    let mut bytes = 0;
    entries.chunk_by(move |last, next| {
        bytes += weight(last);
        let goes_on = last.body.attempt == next.body.attempt
            && match (&last.body.activity, &next.body.activity) {
                (Activity::Output { text }, Activity::Output { .. }) => {
                    bytes < if text.ends_with('\n') { BLOCK_BYTES } else { 4 * BLOCK_BYTES }
                }
                (Activity::ToolCall { tool, .. }, _) | (_, Activity::ToolCall { tool, .. })
                    if tool == Line::PROMPT =>
                {
                    false
                }
                (Activity::ToolCall { .. }, Activity::ToolCall { .. }) => bytes < BLOCK_BYTES,
                (
                    Activity::ToolCall { .. } | Activity::ToolResult { .. },
                    Activity::ToolResult { .. },
                ) => true,
                _ => false,
            };
        bytes *= usize::from(goes_on);
        goes_on
    })
}

pub fn call(tool: &str, summary: &str, result: Option<(&str, bool)>) -> Markup {
    let (text, has_failed) = result.unwrap_or_default();
    let first = summary.trim().lines().next().unwrap_or_default();
    html! { details.tool.failed[has_failed] {
        summary {
            b { (short_line(tool.trim_start_matches("mcp__").replace("__", " "), 40)) } code { (short_line(first, 200)) }
            @if has_failed { span.bad { "failed" } }
            @else if !text.trim().is_empty() { span { (count(text.trim().lines().count(), "line")) } }
        }
        @for text in [summary, text] { (deepcode_report::markup::pre("output", &program_output(text.trim_end()))) }
    } }
}

/// Sends a transcript as it grows.
pub struct Conversation {
    of: Earlier,
    /// The entries of the last block, which may yet grow.
    open: Vec<Record<Line>>,
    /// The messages as they were last sent, by id.
    messages: HashMap<usize, String>,
}

impl Conversation {
    /// `cursor` is that of the last frame that the page had.
    pub fn new(
        run: &RunId,
        task: Option<&TaskName>,
        check: Option<u32>,
        cursor: Option<Seq>,
    ) -> Self {
        let after = cursor.unwrap_or_default();
        let of = Earlier { run: run.clone(), task: task.cloned(), check, after, before: Seq::END };
        Self { of, open: Vec::new(), messages: HashMap::new() }
    }

    /// The element that the blocks go in. It says `empty` while it has none.
    pub fn container(empty: &str) -> Markup {
        html! { div #blocks data-key="blocks" data-empty=(empty) role="log" {} }
    }

    /// Says whether there was anything new.
    pub fn update(&mut self, view: &RunView, frame: &mut Frame) -> Result<bool> {
        let (new, more) = self.of.read(view)?;
        let Some(last) = new.last() else { return Ok(false) };
        let seen = std::mem::replace(&mut self.of.after, last.seq);
        // After a flood, the rest is behind the button.
        if more.is_some() {
            // So is the block that was open when the connection was lost.
            frame.gone = self.open.is_empty().then(|| format!("entry-{}", seen.0 + 1));
            self.open.clear();
        }
        self.open.extend(new);
        let all: Vec<_> = blocks(&self.open).collect();
        frame.blocks.extend(
            more.into_iter()
                .chain(all.iter().map(|it| self.of.render(it)))
                .map(Markup::into_string),
        );
        let closed = self.open.len() - all.last().map_or(0, |block| block.len());
        self.open.drain(..closed);
        frame.cursor = self.open.first().map(|entry| Seq(entry.seq.0 - 1));
        Ok(true)
    }

    /// Adds the task's mail, which is in the run's log and not in its transcript.
    pub fn update_mail(&mut self, view: &RunView, task: &Task, frame: &mut Frame) -> Result<()> {
        let history = view.history()?;
        for (index, (at, message)) in
            history.messages.get(&task.id).into_iter().flatten().enumerate()
        {
            let (from, text, delivery) = match message {
                Message::Added(text) => ("You, with a retry".into(), text, None),
                Message::Sent(text) => ("To you".into(), text, None),
                Message::Received(id, text) => {
                    let Some(entry) = task.mailbox.entries.iter().find(|it| it.mail.id == *id)
                    else {
                        continue;
                    };
                    let from = match &entry.mail.from {
                        Sender::Parent => "You".into(),
                        other => format!("From {other}"),
                    };
                    (from, text, Some(&entry.delivery))
                }
            };
            let block = html! { div.block.mail.mine[from.starts_with("You")] id={ "mail-" (index) } data-order=(order(*at, index as i64)) {
                small { (from) @match delivery {
                    Some(Delivery::Queued) => " · not read yet",
                    Some(Delivery::Undeliverable { cause }) => { " · not delivered: " (short_line(cause, 200)) }
                    _ => {}
                } }
                @if from.starts_with("You") { pre.words { (deepcode_report::text::block(text)) } } @else { (markdown::render(text)) }
            } };
            if self.messages.insert(index, block.0.clone()).as_ref() != Some(&block.0) {
                frame.blocks.push(block.into_string());
            }
        }
        Ok(())
    }
}
