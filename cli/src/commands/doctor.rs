//! `deepcode doctor`.

use std::path::Path;

use console::style;
use deepcode_orchestrator::{Comparison, Finding, Health, Workspace, doctor};
use deepcode_report::summary::failure_output;
use deepcode_report::{sandbox, text};
use serde::Serialize;
use serde_json::json;

use super::{Outcome, this_program};
use crate::failure::{Exit, Failure};
use crate::flags::server_url;
use crate::output::{print, print_json, tell};
use crate::signals;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Grade {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Check {
    name: String,
    state: Grade,
    detail: String,
    remedy: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    /// Also run the project's check in the checkout and in a slot, and explain any difference
    #[arg(long)]
    pub check: bool,
    /// Also try this NATS server, in place of the one in your config
    #[arg(long, value_name = "URL")]
    pub remote: Option<String>,
}

pub(super) fn run(args: Args, json: bool) -> Outcome {
    let check = |Finding { subject: name, health }| {
        let (state, Failure { message, hint, .. }) = match health {
            Health::Good(detail) => (Grade::Ok, Failure::usage(detail)),
            Health::Doubtful(error) => (Grade::Warning, error.into()),
            Health::Bad(error) => (Grade::Problem, error.into()),
        };
        Check { name, state, detail: message, remedy: hint }
    };
    let findings = doctor(Path::new("."), server_url(args.remote)?, this_program()?);
    let mut checks: Vec<_> = findings.into_iter().map(check).collect();
    let mut output = Vec::new();
    if args.check {
        let (workspace, stop) =
            (Workspace::open(Path::new("."), this_program()?)?, signals::catch()?);
        let begin = |check: &str, in_slot| {
            tell(format!(
                "Running `{}` in {}.",
                text::line(check),
                if in_slot { "a slot" } else { "the checkout" }
            ));
        };
        match workspace.compare_check(&stop, begin)? {
            None if stop.is_requested() => return Ok(Exit::Interrupted),
            None => {
                return Err(Failure::usage("this project has no check to run")
                    .hint("set `check` in deepcode.toml"));
            }
            Some(comparison) => {
                checks.extend(compared(&comparison));
                output.extend(comparison.in_slot.failure.and_then(|it| failure_output(&it, 20)));
            }
        }
    }
    let healthy = checks.iter().all(|check| check.state != Grade::Problem);
    if json {
        print_json(&json!({"version": 1, "ok": healthy, "checks": checks}));
    } else {
        let rows = checks.into_iter().flat_map(|Check { name, state, detail, remedy }| {
            let grade = match state {
                Grade::Ok => style("ok").green(),
                Grade::Warning => style("warning").yellow(),
                Grade::Problem => style("problem").red(),
            };
            let remedy = remedy.map(|remedy| [String::new(), String::new(), format!("→ {remedy}")]);
            [[grade.to_string(), name, text::line(detail)]].into_iter().chain(remedy)
        });
        print([text::table(&rows.collect::<Vec<_>>()), output].concat().join("\n"));
    }
    Ok(if healthy { Exit::Success } else { Exit::Refused })
}

fn compared(comparison: &Comparison) -> Vec<Check> {
    let Comparison { plain, in_slot, causes, .. } = comparison;
    let row =
        |name: &str, state, (detail, remedy)| Check { name: name.into(), state, detail, remedy };
    let here = if plain.failure.is_some() { Grade::Warning } else { Grade::Ok };
    let there = match (&in_slot.failure, &plain.failure) {
        (None, None) if !comparison.is_same() => Grade::Problem,
        (None, _) => Grade::Ok,
        (Some(_), _) => Grade::Problem,
    };
    let unexplained = !comparison.is_same() && causes.is_empty();
    let advice =
        "a slot has only committed files and what `setup` makes; the tests may also vary by chance";
    let mut rows = vec![
        row("checkout", here, (sandbox::trial(plain), None)),
        row("slot", there, (sandbox::trial(in_slot), unexplained.then(|| advice.into()))),
    ];
    rows.extend(
        causes.iter().map(|cause| row("difference", Grade::Warning, sandbox::cause(cause))),
    );
    rows
}
