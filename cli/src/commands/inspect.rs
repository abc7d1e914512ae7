//! The commands that only read: `status`, `runs`, `logs` and `diff`.

use std::io::{IsTerminal, stdout};
use std::thread;

use console::style;
use deepcode_orchestrator::{Activity, Line, Record, Seq};
use deepcode_report::summary::tally;
use deepcode_report::text::{self, line};
use itertools::Itertools;
use jiff::tz::TimeZone;
use serde_json::json;

use super::{Invocation, Outcome};
use crate::failure::Exit;
use crate::follow::POLL;
use crate::output::{print, print_bytes, print_json, print_json_line, tell};

impl Invocation {
    pub(super) fn status(&self, run: Option<&str>) -> Outcome {
        if run.is_some() {
            self.show(&self.workspace.view(&self.workspace.find(run)?.0)?.report()?)?;
        } else if self.json {
            print_json(&self.workspace.overview()?.joined());
        } else {
            let overview = self.workspace.overview()?;
            self.show(&overview.newest)?;
            for other in &overview.also_running {
                print("");
                self.show(other)?;
            }
        }
        Ok(Exit::Success)
    }

    pub(super) fn runs(&self, limit: usize) -> Outcome {
        let runs = self.workspace.runs(limit)?;
        let reports: Vec<_> =
            runs.iter().map(|run| self.workspace.view(run)?.report()).try_collect()?;
        if self.json {
            print_json(&reports);
        } else if reports.is_empty() {
            tell("This repository has no runs yet. Start one with `deepcode swarm`.");
        } else {
            let rows = reports.iter().map(|report| {
                let started = report.started.to_zoned_datetime(TimeZone::system());
                [
                    report.run.to_string(),
                    started.strftime("%Y-%m-%d %H:%M").to_string(),
                    report.state.to_string(),
                    line(&report.target),
                    text::duration(report.seconds),
                    text::spending(report.usage),
                    tally(report),
                ]
            });
            print(text::table(&rows.collect::<Vec<_>>()).join("\n"));
        }
        Ok(Exit::Success)
    }

    pub(super) fn logs(&self, task: &str, follow: bool) -> Outcome {
        let (run, name) = self.workspace.find_task(task)?;
        let mut view = self.workspace.view(&run)?;
        let (mut seen, mut page) = (Seq::default(), Page::default());
        while let Some(task) = view.state().find(&name) {
            for record in view.transcript(task, seen)? {
                seen = record.seq;
                let Record { seq, at, body } = record;
                let is_read = match self.json {
                    true => print_json_line(&Stamped { seq, at, line: body }),
                    false => print_bytes(page.render(body).as_bytes()),
                };
                if !is_read {
                    return Ok(Exit::Success);
                }
            }
            if !follow || !view.is_live() || view.glance(task).state.is_at_rest() {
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

    pub(super) fn diff(&self, task: &str, stat: bool) -> Outcome {
        let (run, name) = self.workspace.find_task(task)?;
        let patch = self.workspace.view(&run)?.diff(&name, stat)?;
        match &patch {
            _ if self.json => {
                let diff = patch.as_deref().map(String::from_utf8_lossy);
                print_json(&json!({"version": 1, "run": run, "task": name, "diff": diff}));
            }
            None => tell(format!("`{name}` has no change to show.")),
            // Exact bytes, so that `git apply` can take them.
            Some(patch) if !stdout().is_terminal() => _ = print_bytes(patch),
            Some(patch) => {
                _ = text::block(&String::from_utf8_lossy(patch)).lines().map(colour).all(print)
            }
        }
        Ok(Exit::Success)
    }
}

fn colour(line: &str) -> console::StyledObject<&str> {
    match line.as_bytes() {
        [b'd', b'i', b'f', b'f', b' ', ..] => style(line).bold(),
        [b'+', ..] => style(line).green(),
        [b'-', ..] => style(line).red(),
        [b'@', ..] => style(line).cyan(),
        _ => style(line),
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
#[derive(Default)]
struct Page {
    attempt: u32,
    in_mid_line: bool,
}

impl Page {
    fn render(&mut self, Line { attempt, activity }: Line) -> String {
        let mut shown = String::new();
        if std::mem::replace(&mut self.attempt, attempt) != attempt {
            shown =
                format!("{}{}\n", self.end_line(), style(format!("── attempt {attempt}")).bold());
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
