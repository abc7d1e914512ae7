//! What the dashboard and the live page both say of a run that is going.

use std::collections::{BTreeMap, BTreeSet};

use deepcode_run::RunState;
use deepcode_text::list;

use crate::text::{duration, line};

/// Such as "$20.00" or "5000 tokens".
pub fn limit(state: &RunState) -> Option<String> {
    let limits = &state.settings.limits;
    let tokens = limits.max_tokens.map(|tokens| format!("{tokens} tokens"));
    limits.max_cost.map(|cost| format!("${cost:.2}")).or(tokens)
}

/// Each with its label, the most pressing first.
pub fn warnings(state: &RunState) -> Vec<(&'static str, String)> {
    let now = jiff::Timestamp::now().as_millisecond();
    let mut found = Vec::new();
    if let Some(failure) = &state.red_base {
        found.push(("red base", format!("{failure} before any work was merged")));
    }
    found.extend(
        state.barred.iter().map(|(agent, bar)| ("barred", format!("{agent}: {}", bar.reason))),
    );
    for (agent, until) in state.paused.iter().filter(|(_, until)| **until > now) {
        let wait = duration((until - now) as f64 / 1000.0);
        found.push(("paused", format!("{agent} is rate limited for another {wait}")));
    }
    // Both sides are warned, and one line is enough for the two.
    let mut overlaps: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for task in state.tasks().iter().filter(|task| task.is_on_its_way()) {
        for (with, file) in &task.mailbox.overlaps {
            let (this, with) = (Some(task.name()), with.as_ref());
            let pair = if with.is_some() && with < this { (with, this) } else { (this, with) };
            overlaps.entry(pair).or_default().insert(file);
        }
    }
    for ((one, other), files) in overlaps {
        let [one, other] =
            [one, other].map(|name| name.map_or("landed work", |name| name.as_str()));
        found.push(("overlap", format!("{one} and {other}, in {}", list(files))));
    }
    found.into_iter().map(|(label, text)| (label, line(text))).collect()
}
