//! Jobs and their firings, in words.

use console::Style;
use deepcode_report::summary::tally_of;
use deepcode_report::text::{self, line, program_output, quoted};
use deepcode_schedules::{Firing, FiringOutcome, JobName, Listing};
use itertools::Itertools;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// In the job's zone, which is the one that its cron line speaks of.
pub fn next(job: &Listing) -> String {
    match job.next {
        _ if job.paused => "paused".into(),
        Some(next) if next <= Timestamp::now() => "due now".into(),
        Some(next) => time(next, job.timing.zone()),
        None => "never".into(),
    }
}

pub fn time(time: Timestamp, zone: TimeZone) -> String {
    time.to_zoned_datetime(zone).strftime("%a %Y-%m-%d %H:%M %Z").to_string()
}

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
    details.extend(job.problem.iter().map(line));
    if let Some(plan) = job.plan.as_ref().filter(|_| job.plan_changed) {
        details.push(format!(
            "{} has changed, and the job runs it as it was; add it again with `--replace`",
            quoted(plan.display())
        ));
    }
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
    if let Some(ended) = firing.ended.filter(|_| !firing.tasks.is_empty()) {
        let tally = tally_of(firing.tasks.clone(), firing.ready_for_review);
        let took = text::duration(ended.duration_since(firing.started).as_secs_f64());
        let cost = firing.cost_usd.map(|cost| format!(", ${cost:.2}")).unwrap_or_default();
        text.push_str(&format!(": {tally} ({took}{cost})"));
    }
    text.extend(firing.run.iter().map(|run| format!(", run {run}")));
    text
}

/// What went wrong, and where the work is.
fn results(firing: &Firing) -> Vec<String> {
    let mut results: Vec<_> =
        firing.problems.iter().map(|problem| program_output(problem)).collect();
    results.extend(firing.branch.iter().map(|branch| format!("branch  {}", line(branch))));
    results.extend(firing.pull_request.iter().map(|url| format!("pull request  {}", line(url))));
    results.extend(firing.report.iter().map(|file| format!("report  {}", line(file.display()))));
    results
}
