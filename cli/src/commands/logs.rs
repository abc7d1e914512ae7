//! `deepcode logs`: the transcript of a task, or of a run's checks.

use std::thread;

use console::style;
use deepcode_orchestrator::{Activity, Line, Record, Seq};
use deepcode_report::text::{self, line};

use super::{Invocation, Outcome};
use crate::failure::Exit;
use crate::follow::POLL;
use crate::output::{print, print_bytes, print_json_line, tell};

impl Invocation {
    pub(super) fn logs(&self, task: &str, follow: bool) -> Outcome {
        let (run, name) = self.workspace.find_task(task)?;
        let mut view = self.workspace.view(&run)?;
        let mut page = Page::new("attempt", self.json);
        while let Some(task) = view.state().find(&name) {
            if !page.print(view.transcript(task, page.seen)?) {
                return Ok(Exit::Success);
            } else if !follow || !view.is_live() || view.glance(task).state.is_at_rest() {
                break;
            }
            thread::sleep(4 * POLL);
            view.refresh(|_, _| {})?;
        }
        let task = view.report()?.tasks.into_iter().find(|task| task.name == name);
        if let Some(task) = task.filter(|_| !self.json) {
            let state = text::status_style(task.state).apply_to(task.state);
            let reason = task.reason.map(|reason| format!(": {}", text::program_output(&reason)));
            print(format!("{}── {state}{}", page.end_line(), reason.unwrap_or_default()));
        }
        Ok(Exit::Success)
    }

    pub(super) fn check_logs(&self, run: Option<&str>, follow: bool) -> Outcome {
        let mut view = self.workspace.view(&self.workspace.find(run)?.0)?;
        let mut page = Page::new("check", self.json);
        while page.print(view.check_transcript(page.seen)?) && follow && view.is_live() {
            thread::sleep(4 * POLL);
            view.refresh(|_, _| {})?;
        }
        if page.seen == Seq::default() {
            tell(format!("Run {} has no output of a check.", view.state().id));
        }
        print_bytes(page.end_line().as_bytes());
        Ok(Exit::Success)
    }
}

#[derive(serde::Serialize)]
struct Stamped {
    seq: Seq,
    at: i64,
    #[serde(flatten)]
    line: Line,
}

/// Lays a transcript out for reading. Output comes in pieces that may end in mid-line.
struct Page {
    /// What its numbered parts are called.
    part: &'static str,
    is_json: bool,
    seen: Seq,
    attempt: u32,
    in_mid_line: bool,
}

impl Page {
    fn new(part: &'static str, is_json: bool) -> Self {
        Self { part, is_json, seen: Seq::default(), attempt: 0, in_mid_line: false }
    }

    /// Returns whether anyone is still reading.
    fn print(&mut self, mut records: Vec<Record<Line>>) -> bool {
        // Checks that run at once are read one after another.
        if !self.is_json {
            records.sort_by_cached_key(|record| record.body.attempt);
        }
        records.into_iter().all(|Record { seq, at, body }| {
            self.seen = self.seen.max(seq);
            match self.is_json {
                true => print_json_line(&Stamped { seq, at, line: body }),
                false => print_bytes(self.render(body).as_bytes()),
            }
        })
    }

    fn render(&mut self, Line { attempt, activity, .. }: Line) -> String {
        let mut shown = String::new();
        if std::mem::replace(&mut self.attempt, attempt) != attempt {
            let heading = style(format!("── {} {attempt}", self.part)).bold();
            shown = format!("{}{heading}\n", self.end_line());
        }
        let safe = |text: &str| text::program_output(text.trim_end());
        let entry = match activity {
            Activity::Output { text } => {
                self.in_mid_line = !text.ends_with(['\n', '\r']);
                return shown + &text::program_output(&text);
            }
            Activity::Said { text } => safe(&text),
            Activity::ToolCall { tool, summary } => {
                format!("{} {}", style(format!("{}>", line(tool))).cyan(), safe(&summary))
            }
            Activity::ToolResult { text, .. } if text.trim().is_empty() => return shown,
            Activity::ToolResult { text, failed } => {
                text::indented(&safe(&text), if failed { "  ! " } else { "  | " })
            }
            Activity::Notice { text } => style(format!("({})", safe(&text))).yellow().to_string(),
        };
        format!("{shown}{}{entry}\n", self.end_line())
    }

    fn end_line(&mut self) -> &'static str {
        if std::mem::take(&mut self.in_mid_line) { "\n" } else { "" }
    }
}
