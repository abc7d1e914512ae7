//! What a task is told of the plan around it.

use deepcode_text::head;

use super::{Item, Outline};
use crate::document::MAX_BYTES;
use crate::plan::origin::Origin;

/// For one task. More would crowd the task itself out of the agent's attention.
const MOST_BYTES: usize = 24 << 10;

pub(super) struct Context<'a> {
    outline: &'a Outline,
    instructions: String,
    bytes: usize,
    pub(super) was_cut: bool,
}

impl<'a> Context<'a> {
    pub(super) fn new(outline: &'a Outline, tasks: &[usize], origin: &Origin) -> Self {
        let file = origin.file.as_ref();
        let plan = file.map_or("a plan".into(), |file| format!("the plan in `{file}`"));
        let mut instructions = format!(
            "That is your task, from {plan}. Do only that: the other tasks are run separately. \
             You need not edit the plan or mark anything as done."
        );
        if file.is_some() && !origin.companions.is_empty() {
            let names = origin.companions.join(", ");
            instructions += &format!(" First read what bears on it in the plan's folder: {names}.");
        }
        let own = tasks.iter().map(|&at| outline.items[at].text.len() + instructions.len());
        // The other half is left for `needs`.
        let bytes = MAX_BYTES.saturating_sub(own.sum()) / 2 / tasks.len().max(1);
        Self { outline, instructions, bytes: bytes.min(MOST_BYTES), was_cut: false }
    }

    /// The text that follows the item's own.
    pub(super) fn of(&mut self, item: &Item) -> String {
        let Outline { sections, context, is_plain, .. } = self.outline;
        let around = std::iter::successors(item.section, |&at| sections[at].parent).take(32);
        let mut room = self.bytes;
        let mut fit = |text: &str| {
            let kept = head(text, room);
            room -= kept.len();
            self.was_cut |= kept.len() < text.len();
            [kept, if kept.len() < text.len() && !kept.is_empty() { " […]" } else { "" }].concat()
        };
        // What is nearest to the task is the last to be cut.
        let mut own: Vec<_> = around.map(|at| fit(&sections[at].text)).collect();
        own.retain(|text| !text.is_empty());
        own.reverse();
        let (own, shared) = (own.join("\n\n"), fit(context));
        if *is_plain && own.is_empty() && shared.is_empty() {
            return String::new();
        }
        let mut text = format!("\n\n{}", self.instructions);
        for (about, part) in [("Its place in the plan", own), ("About the whole plan", shared)] {
            if !part.is_empty() {
                text.extend(["\n\n", about, ", for context:\n\n", &part]);
            }
        }
        text
    }
}
