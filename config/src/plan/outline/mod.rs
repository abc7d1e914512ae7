//! A plan that keeps track of what is done, as Markdown and other tools' files do.
//!
//! Each reader makes an [`Outline`]. `order` turns that into tasks, and `tick` edits its marks.

mod context;
mod notes;
mod order;

use std::ops::Range;

use crate::document::Fault;

#[derive(Default)]
pub(super) struct Outline {
    /// Those that are to start first come first.
    pub(super) items: Vec<Item>,
    pub(super) sections: Vec<Section>,
    /// What the plan says to every task.
    pub(super) context: String,
    /// Ends the sentence "Read FILE as". Empty for a plain list, which needs no explaining.
    pub(super) reading: String,
    pub(super) notes: Vec<String>,
    /// Which of Task Master's lists this is.
    pub(super) tag: Option<String>,
    /// What else to say if no task is left.
    pub(super) if_finished: Option<String>,
    /// A to-do list of the user's own, in which `{{item}}` has its meaning.
    pub(super) is_plain: bool,
    /// Why it cannot be run. It can still be ticked.
    pub(super) problem: Option<Fault>,
}

/// Text that the tasks beneath a heading, or of one epic, share.
pub(super) struct Section {
    pub(super) text: String,
    pub(super) parent: Option<usize>,
}

#[derive(Default)]
pub(super) struct Item {
    /// As it is written. It may be empty, and need not be unique.
    pub(super) id: String,
    pub(super) title: String,
    /// Its own part of the prompt.
    pub(super) text: String,
    pub(super) at: usize,
    pub(super) role: Role,
    pub(super) state: State,
    pub(super) parent: Option<usize>,
    pub(super) section: Option<usize>,
    /// Neighbours with one stage run side by side, after those of the stage before.
    pub(super) stage: Option<usize>,
    /// Runs of items that it depends on.
    pub(super) needs: Vec<Range<usize>>,
    /// The same number for every item of its kind, whatever its state.
    pub(super) marks: Vec<Mark>,
    /// Why it cannot be run, which matters only if it would be.
    pub(super) problem: Option<Fault>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Task,
    /// Stands for its children, and is done when they are.
    Group,
    /// A part of its parent, and done along with it.
    Step,
}

/// The reasons follow "left out as".
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Open,
    Done,
    /// Nothing waits for it.
    Dropped(String),
    /// What depends on it is left out too.
    Postponed(String),
}

/// A piece of the file that changes when its item is done.
pub(super) struct Mark {
    pub(super) span: Range<usize>,
    /// May hold [`Mark::TIME`].
    pub(super) when_done: &'static str,
}

impl Mark {
    pub(super) const TIME: &str = "TIME";
}

impl Item {
    /// What messages call it.
    pub(super) fn label(&self) -> String {
        match self.id.is_empty() {
            true => format!("\"{}\"", deepcode_text::abridge(&self.title, 32)),
            false => self.id.clone(),
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        matches!(self.state, State::Done | State::Dropped(_))
    }
}

impl Outline {
    /// The children of each item.
    pub(super) fn children(&self) -> Vec<Vec<usize>> {
        let mut children = vec![Vec::new(); self.items.len()];
        for (index, item) in self.items.iter().enumerate() {
            if let Some(parent) = item.parent {
                children[parent].push(index);
            }
        }
        children
    }
}

/// The parent of `index`, its parent, and so on. The limit ends a loop of parents.
pub(super) fn ancestors(items: &[Item], index: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(items[index].parent, |&at| items[at].parent).take(32)
}
