//! Jobs and their firings in words, for the terminal and the page.

use deepcode_report::summary::tally_of;
use deepcode_report::text::{self, line, program_output, quoted};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Firing, Listing, Schedules};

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

/// A warning, if nothing starts the jobs when they are due.
pub fn no_timer(schedules: &Schedules) -> Option<String> {
    let since = match schedules.last_tick() {
        Some(last) if Timestamp::now().duration_since(last).as_mins() < 5 => return None,
        Some(last) => format!("since {}", time(last, TimeZone::system())),
        None => "yet".into(),
    };
    Some(format!(
        "No timer has looked at the jobs {since}. `deepcode schedule install` sets one up."
    ))
}

/// Why a job will not run, or not as its plan now says.
pub fn warnings(job: &Listing) -> Vec<String> {
    let changed = job.plan.as_ref().filter(|_| job.plan_changed).map(|plan| {
        format!(
            "{} has changed, and the job runs it as it was; add it again with `--replace`",
            quoted(plan.display())
        )
    });
    job.problem.iter().map(line).chain(changed).collect()
}

/// Such as "3 landed, 1 conflict (12m04s, $1.20)".
pub fn tally(firing: &Firing) -> Option<String> {
    let ended = firing.ended.filter(|_| !firing.tasks.is_empty())?;
    let tally = tally_of(firing.tasks.clone(), firing.ready_for_review);
    let took = text::duration(ended.duration_since(firing.started).as_secs_f64());
    let cost = firing.cost_usd.map(|cost| format!(", ${cost:.2}")).unwrap_or_default();
    Some(format!("{tally} ({took}{cost})"))
}

pub fn problems(firing: &Firing) -> impl Iterator<Item = String> {
    firing.problems.iter().map(|problem| program_output(problem))
}

/// Where its work is, each place with its label.
pub fn places(firing: &Firing) -> Vec<(&'static str, String)> {
    let all = [
        ("branch", firing.branch.as_ref().map(line)),
        ("pull request", firing.pull_request.as_ref().map(line)),
        ("report", firing.report.as_ref().map(|file| line(file.display()))),
    ];
    all.into_iter().filter_map(|(label, place)| Some((label, place?))).collect()
}
