//! What became of a run's delivery.

use deepcode_orchestrator::report::{Delivery, Report};
use itertools::Itertools;

use crate::text::{self, line};

/// The lines for the end of a run's summary.
pub fn delivery_notes(report: &Report) -> Vec<String> {
    let Some(Delivery { commit, pushed_to, pull_request, error, .. }) = &report.delivery else {
        return for_each_task(report);
    };
    let (commit, target) = (commit.short(), line(&report.target));
    let pushed =
        pushed_to.iter().map(|remote| format!("Pushed {commit} to {target} on {}.", line(remote)));
    let opened = pull_request.iter().map(|url| format!("Pull request: {}", line(url)));
    let failed = error.iter().map(|error| failure(report, "", error, &target));
    pushed.chain(opened).chain(failed).collect()
}

fn for_each_task(report: &Report) -> Vec<String> {
    let delivered =
        || report.tasks.iter().filter_map(|task| Some((&task.name, task.delivery.as_ref()?)));
    let opened = delivered()
        .filter_map(|(name, it)| Some([format!("  {name}"), line(it.pull_request.as_ref()?)]));
    let rows = text::table(&opened.collect::<Vec<_>>());
    let mut notes =
        Vec::from_iter((!rows.is_empty()).then(|| format!("Pull requests:\n{}", rows.join("\n"))));
    let failed = delivered().filter_map(|(name, it)| Some((it.error.as_ref()?, name)));
    for (error, names) in
        failed.into_group_map().into_iter().sorted_by_cached_key(|(error, _)| *error)
    {
        let whom = format!(" for {}", deepcode_text::list(names));
        notes.push(failure(report, &whom, error, "the tasks' own branches"));
    }
    notes
}

fn failure(report: &Report, whom: &str, error: &str, place: &str) -> String {
    format!(
        "Delivery failed{whom}: {}\nThe work is safe on {place}. Try again with `deepcode deliver {}`.",
        text::program_output(error),
        report.run
    )
}
