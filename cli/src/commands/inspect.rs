//! The commands that only read: `status`, `runs` and `diff`.

use std::io::{IsTerminal, stdout};

use console::style;
use deepcode_report::summary::tally;
use deepcode_report::text::{self, line};
use itertools::Itertools;
use jiff::tz::TimeZone;
use serde_json::json;

use super::{Invocation, Outcome};
use crate::failure::Exit;
use crate::output::{print, print_bytes, print_json, tell};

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
                    line(report.destination()),
                    text::duration(report.seconds),
                    text::spending(report.usage),
                    tally(report),
                ]
            });
            print(text::table(&rows.collect::<Vec<_>>()).join("\n"));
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
