//! `deepcode doctor`.

use std::path::Path;

use console::style;
use deepcode_orchestrator::{Finding, Health, doctor};
use deepcode_report::text;
use serde::Serialize;
use serde_json::json;

use super::{Outcome, this_program};
use crate::failure::{Exit, Failure};
use crate::output::{print, print_json};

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

pub(super) fn run(json: bool) -> Outcome {
    let check = |Finding { subject: name, health }| {
        let (state, Failure { message, hint, .. }) = match health {
            Health::Good(detail) => (Grade::Ok, Failure::usage(detail)),
            Health::Doubtful(error) => (Grade::Warning, error.into()),
            Health::Bad(error) => (Grade::Problem, error.into()),
        };
        Check { name, state, detail: message, remedy: hint }
    };
    let checks: Vec<_> = doctor(Path::new("."), this_program()?).into_iter().map(check).collect();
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
        print(text::table(&rows.collect::<Vec<_>>()).join("\n"));
    }
    Ok(if healthy { Exit::Success } else { Exit::Refused })
}
