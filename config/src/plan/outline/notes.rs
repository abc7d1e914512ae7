//! Telling the user how an outline was read, and what was left out.

use std::collections::BTreeMap;

use deepcode_text::list;

use super::{Outline, Role, State};

impl Outline {
    pub(super) fn done(&self) -> usize {
        self.items.iter().filter(|it| it.role == Role::Task && it.state == State::Done).count()
    }

    /// A line for each reason.
    pub(super) fn left_out(&self) -> Vec<String> {
        let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in self.items.iter().filter(|item| item.role == Role::Task) {
            if let State::Dropped(reason) | State::Postponed(reason) = &item.state {
                by_reason.entry(reason).or_default().push(item.label());
            }
        }
        let line = |(reason, labels)| format!("Left out as {reason}: {}.", list(labels));
        by_reason.into_iter().take(20).map(line).collect()
    }

    pub(super) fn describe(&self, name: &str) -> Vec<String> {
        let (done, left_out) = (self.done(), self.left_out());
        if self.reading.is_empty() && done == 0 && left_out.is_empty() && self.notes.is_empty() {
            return Vec::new();
        }
        let reading =
            if self.reading.is_empty() { "a to-do list, in no order" } else { &self.reading };
        let done = match done {
            0 => String::new(),
            1 => " 1 task is done already.".into(),
            _ => format!(" {done} tasks are done already."),
        };
        let opening = format!("Read {name} as {reading}.{done}");
        [opening].into_iter().chain(left_out).chain(self.notes.iter().cloned()).collect()
    }
}
