//! What the merge queue did by itself, in words.

use std::collections::BTreeMap;

use deepcode_orchestrator::report::Report;
use deepcode_text::list;

use crate::text::{count, duration, line, spending};

/// One sentence for each way in which a file's conflicts were settled.
pub fn resolutions(report: &Report) -> Vec<String> {
    let mut tasks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for task in &report.tasks {
        task.resolved
            .iter()
            .for_each(|how| tasks.entry(how.to_string()).or_default().push(&task.name));
    }
    let say = |(how, tasks)| {
        line(format!("Conflicts in {how} were settled with no agent, for {}.", list(tasks)))
    };
    tasks.into_iter().map(say).collect()
}

pub fn discarded(report: &Report) -> Option<String> {
    let discarded = Some(report.discarded).filter(|it| it.attempts > 0)?;
    let spent = format!("{} {}", duration(discarded.seconds), spending(discarded.usage));
    Some(format!(
        "Thrown away: {} ({}) that started on work which was then not accepted. `speculate = false` waits instead.",
        count(discarded.attempts as usize, "attempt"),
        spent.trim_end(),
    ))
}
