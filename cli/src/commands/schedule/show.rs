//! Jobs and their firings, in words.

use console::Style;
use deepcode_report::text::{self, line};
use deepcode_schedules::words::{self, next, time};
use deepcode_schedules::{Firing, FiringOutcome, JobName, Listing};
use itertools::Itertools;
use jiff::tz::TimeZone;

pub fn added(job: &Listing) -> String {
    let target = job.into.as_ref().map_or(format!("a new branch deepcode/{}/…", job.name), line);
    let start = line(job.into.as_ref().unwrap_or(&job.start));
    let mut lines = vec![
        format!("Added `{}`: {}. Next run: {}.", job.name, line(&job.timing), next(job)),
        format!("Each run starts from {start} and lands on {target}."),
        "The plan and the settings are frozen as they are now; `--replace` takes up a change."
            .into(),
    ];
    let scripts = job.scripts.iter().map(|script| line(script.display()));
    lines.extend(scripts.map(|script| format!("So is {script}, which runs outside the sandbox.")));
    lines.push(format!("Try it with `deepcode schedule run {}`.", job.name));
    lines.join("\n")
}

pub fn job(job: &Listing) -> String {
    let mut details = vec![format!("next  {}", next(job))];
    match &job.last {
        Some(last) => {
            let started = time(last.started, job.timing.zone());
            details.push(format!("last  {started}  {}", outcome(last)));
            details.extend(results(last).iter().map(|result| text::indented(result, "      ")));
        }
        None => details.push("last  never".into()),
    }
    details.extend(words::warnings(job));
    let heading =
        format!("{}  {}  {}", job.name, line(&job.timing), line(job.repository.display()));
    format!("{heading}\n{}", text::indented(&details.join("\n"), "  "))
}

pub fn firing(name: &JobName, firing: &Firing) -> String {
    let heading =
        format!("{}  {name}  {}", time(firing.started, TimeZone::system()), outcome(firing));
    let results = results(firing).into_iter().map(|result| text::indented(&result, "    "));
    [heading].into_iter().chain(results).join("\n")
}

/// Such as "incomplete: 3 landed, 1 conflict (12m04s, $1.20), run 250101-abcdef".
fn outcome(firing: &Firing) -> String {
    let style = match firing.outcome {
        FiringOutcome::Succeeded => Style::new().green(),
        FiringOutcome::Running => Style::new().cyan(),
        FiringOutcome::NothingToDo | FiringOutcome::Skipped => Style::new().dim(),
        FiringOutcome::Held | FiringOutcome::CutOff => Style::new().yellow(),
        FiringOutcome::Incomplete | FiringOutcome::TimedOut | FiringOutcome::Failed => {
            Style::new().red()
        }
    };
    let mut text = style.apply_to(firing.outcome).to_string();
    text.extend(words::tally(firing).map(|tally| format!(": {tally}")));
    text.extend(firing.run.iter().map(|run| format!(", run {run}")));
    text
}

/// What went wrong, and where the work is.
fn results(firing: &Firing) -> Vec<String> {
    let places = words::places(firing).into_iter().map(|(label, it)| format!("{label}  {it}"));
    words::problems(firing).chain(places).collect()
}
