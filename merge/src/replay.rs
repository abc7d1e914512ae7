//! Moving a line of commits onto another, and signing it.

use crate::{Conflict, Oid, Repo, Result};

/// The outcome of a replay. No ref has moved.
#[derive(Debug)]
pub enum Replay {
    /// Each old commit with its new one; `None` if its change was already there.
    Done {
        tip: Oid,
        rewritten: Vec<(Oid, Option<Oid>)>,
    },
    Conflicted(Vec<Conflict>),
}

impl Repo {
    /// Puts on `onto` what `tip` adds to `base`, and nothing that `base` has and `onto` dropped.
    pub fn replay(&self, base: Oid, tip: Oid, onto: Oid) -> Result<Replay> {
        let mut rewritten = Vec::new();
        if base == onto || (self.contains(onto, base)? && self.contains(tip, onto)?) {
            return Ok(Replay::Done { tip, rewritten });
        }
        let mut head = onto;
        for old in self.commits_since(&[base, onto], tip)? {
            let (commit, parent) = (self.commit(old)?, self.parent_of(old)?);
            if parent == head {
                head = old;
                continue;
            }
            let merged = self.merge(parent, head, old)?;
            if !merged.conflicts.is_empty() {
                return Ok(Replay::Conflicted(merged.conflicts));
            }
            let adds = merged.tree != self.tree_of(head)?;
            if adds {
                head = self.rewrite_commit(&commit, merged.tree, &[head], false)?;
            }
            rewritten.push((old, adds.then_some(head)));
        }
        Ok(Replay::Done { tip: head, rewritten })
    }

    /// Signs the commits from `base` to `tip` if `commit.gpgsign` asks for it. No tree changes, so
    /// a check's verdict still holds. Returns each old commit with its new one, oldest first.
    pub fn sign(&self, base: Oid, tip: Oid) -> Result<Vec<(Oid, Oid)>> {
        let mut rewritten: Vec<(Oid, Oid)> = Vec::new();
        if !self.config()?.is_on("commit.gpgsign") {
            return Ok(rewritten);
        }
        for old in self.commits_since(&[base], tip)? {
            let commit = self.commit(old)?;
            let mut parents = commit.parents.clone();
            match (rewritten.last(), parents.first_mut()) {
                (Some(&(_, new)), Some(first)) => *first = new,
                _ if commit.signed => continue,
                _ => {}
            }
            rewritten.push((old, self.rewrite_commit(&commit, commit.tree, &parents, true)?));
        }
        Ok(rewritten)
    }
}
