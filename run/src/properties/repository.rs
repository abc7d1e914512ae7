//! A toy repository. A tree is a set of changes, and a commit is known by its tree.

use std::collections::BTreeSet;

use deepcode_merge::Oid;

use crate::state::TaskId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quality {
    Sound,
    Broken,
    /// Passes the check, unless the tree has another like it.
    Clashing,
    /// Makes up for a red base.
    Fixes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    /// `None` for the user.
    pub task: Option<TaskId>,
    pub serial: usize,
    pub file: Option<u8>,
    pub quality: Quality,
}

pub type Tree = BTreeSet<Change>;

pub struct Repository {
    trees: Vec<Tree>,
    pub target: Oid,
    pub red_base: bool,
}

fn oid(number: usize) -> Oid {
    Oid::from_hex(format!("{number:040}")).unwrap()
}

impl Repository {
    pub fn new(red_base: bool) -> Self {
        Self { trees: vec![Tree::new()], target: oid(0), red_base }
    }

    pub fn ids(&self) -> impl Iterator<Item = Oid> {
        (0..self.trees.len()).map(oid)
    }

    pub fn tree(&self, id: Oid) -> &Tree {
        &self.trees[id.to_string().parse::<usize>().unwrap()]
    }

    pub fn edit(&mut self, id: Oid, edit: impl FnOnce(&mut Tree)) -> Oid {
        let mut tree = self.tree(id).clone();
        edit(&mut tree);
        oid(self.trees.iter().position(|known| *known == tree).unwrap_or_else(|| {
            self.trees.push(tree);
            self.trees.len() - 1
        }))
    }

    /// Applies the difference between `base` and `theirs` to `ours`.
    pub fn merge(&mut self, base: Oid, ours: Oid, theirs: Oid) -> Oid {
        let (base, theirs) = (self.tree(base).clone(), self.tree(theirs).clone());
        self.edit(ours, |tree| {
            tree.retain(|change| theirs.contains(change) || !base.contains(change));
            tree.extend(theirs.difference(&base));
        })
    }

    pub fn holds(&self, id: Oid, task: TaskId) -> bool {
        self.tree(id).iter().any(|change| change.task == Some(task))
    }

    /// What the check says when it is not flaky.
    pub fn is_green(&self, id: Oid) -> bool {
        let count = |quality| self.tree(id).iter().filter(|c| c.quality == quality).count();
        let is_fixed = !self.red_base || count(Quality::Fixes) > 0;
        is_fixed && count(Quality::Broken) == 0 && count(Quality::Clashing) < 2
    }
}
