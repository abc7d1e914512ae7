//! Three-way merges in the object database.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::git::split_once;
use crate::{Conflict, Entry, Oid, Repo, RepoPath, Result, Versions, disk};

/// The outcome of a merge. Where there are conflicts, `tree` holds their markers.
#[derive(Clone, Debug)]
pub struct Merged {
    pub tree: Oid,
    pub conflicts: Vec<Conflict>,
}

type FileMerger = dyn Fn(&Versions) -> Option<Vec<u8>> + Send + Sync;
pub(crate) type FileMergers = Mutex<BTreeMap<RepoPath, Arc<FileMerger>>>;

impl Repo {
    /// From now on, `merge` is asked for the file at `path` whenever git finds a conflict in its lines.
    pub fn set_file_merger(
        &self,
        path: RepoPath,
        merge: impl Fn(&Versions) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) {
        self.file_mergers.lock().insert(path, Arc::new(merge));
    }

    fn apply_file_mergers(&self, base: Oid, merged: Merged) -> Result<Merged> {
        let (mut conflicts, mut edits) = (Vec::new(), Vec::new());
        for conflict in merged.conflicts {
            let merger = self.file_mergers.lock().get(&conflict.path).cloned();
            if let Some((merger, ours)) = merger.zip(conflict.ours)
                && let Some(text) = self.versions(base, &conflict)?.and_then(|it| merger(&it))
            {
                edits.push((conflict.path, Some(Entry { id: self.write_blob(text)?, ..ours })));
            } else {
                conflicts.push(conflict);
            }
        }
        Ok(Merged { tree: self.edit_tree(merged.tree, &edits)?, conflicts })
    }

    /// Applies the change from `base` to `theirs` to `ours`. All three are commits.
    ///
    /// The base is given rather than found, so that nothing but that change can come along.
    pub fn merge(&self, base: Oid, ours: Oid, theirs: Oid) -> Result<Merged> {
        let [base_tree, our_tree, their_tree] =
            [self.tree_of(base)?, self.tree_of(ours)?, self.tree_of(theirs)?];
        if base_tree == our_tree {
            return Ok(Merged { tree: their_tree, conflicts: Vec::new() });
        }
        let attributes = self.scratch_dir()?;
        self.lay_out_attributes(attributes.path(), base, ours, theirs)?;
        let call = self.git.at(&self.git_dir, attributes.path()).call("merge-tree --write-tree -z");
        let mut call = if self.version >= (2, 40) {
            call.arg(format!("--merge-base={base}")).args([ours, theirs])
        } else {
            let root = self.write_commit(base_tree, &[], "base")?;
            let ours = self.write_commit(our_tree, &[root], "ours")?;
            call.args([ours, self.write_commit(their_tree, &[root], "theirs")?])
        };
        let output = call.output()?;
        match (output.status.code(), parse(&output.stdout)) {
            (Some(0), Some(merged)) => Ok(merged),
            (Some(1), Some(merged)) if !merged.conflicts.is_empty() => {
                self.apply_file_mergers(base, merged)
            }
            _ => Err(call.failure(&output)),
        }
    }

    /// Applies the change between the trees `base` and `theirs` to the tree `ours`, and takes their
    /// version of any file where that conflicts.
    pub(crate) fn merge_preferring_theirs(&self, base: Oid, ours: Oid, theirs: Oid) -> Result<Oid> {
        if base == ours || base == theirs {
            return Ok(if base == ours { theirs } else { ours });
        }
        let commit = |tree| self.write_commit(tree, &[], "scratch");
        let merged = self.merge(commit(base)?, commit(ours)?, commit(theirs)?)?;
        let mut edits = Vec::new();
        for Conflict { path, .. } in merged.conflicts {
            let entry = self.entry(theirs, &path)?;
            edits.push((path, entry));
        }
        self.edit_tree(merged.tree, &edits)
    }

    /// Fills `dir` with the `.gitattributes` of `ours` that could bear on this merge, because
    /// `merge-tree` reads those of the folder that it runs in.
    fn lay_out_attributes(&self, dir: &Path, base: Oid, ours: Oid, theirs: Oid) -> Result<()> {
        let changes = [self.changes(base, ours)?, self.changes(base, theirs)?].concat();
        let folders: BTreeSet<_> =
            changes.iter().flat_map(|change| change.path.parents()).chain([&b""[..]]).collect();
        let mut laid_out = vec![RepoPath::default()];
        for folder in folders {
            let path = RepoPath::new(folder).join(b".gitattributes");
            if let Some(entry) = self.entry(ours, &path)?
                && let Some(contents) = self.small_file(entry)?
            {
                disk::write(&dir.join(&path), contents)?;
                laid_out.extend(path.parents().map(RepoPath::new));
            }
        }
        // A driver such as `./tools/merge.sh` is the user's copy, never one that a task wrote.
        if let Some(checkout) = self.checkout()
            && self.config()?.has_merge_drivers()
        {
            for folder in laid_out {
                for entry in disk::entries(&checkout.join(&folder)) {
                    if entry.file_name() != ".gitattributes" && entry.file_name() != ".git" {
                        // Fails only for the folders made above, which get links of their own.
                        symlink(entry.path(), dir.join(&folder).join(entry.file_name())).ok();
                    }
                }
            }
        }
        Ok(())
    }
}

/// Reads `merge-tree -z`: the tree, the conflicted entries, an empty field, then messages.
fn parse(output: &[u8]) -> Option<Merged> {
    let mut fields = output.split(|&byte| byte == 0);
    let tree = Oid::from_hex(fields.next()?)?;
    let mut conflicts = BTreeMap::new();
    for field in fields.by_ref().take_while(|field| !field.is_empty()) {
        let (staged, path) = split_once(field, b'\t')?;
        let conflict = conflicts.entry(path).or_insert_with(|| Conflict::at(path));
        match Entry::parse_staged(staged)? {
            (entry, 2) => conflict.ours = Some(entry),
            (entry, 3) => conflict.theirs = Some(entry),
            _ => {}
        }
    }
    while let Some(count) = fields.next().and_then(|n| str::from_utf8(n).ok()?.parse().ok()) {
        let paths: Vec<_> = fields.by_ref().take(count).collect();
        let (kind, message) = (fields.next()?, fields.next()?);
        if kind.starts_with(b"CONFLICT") {
            // Some conflicts over renamed folders leave no entries, only this message.
            let path = paths.iter().find(|path| conflicts.contains_key(*path)).or(paths.first())?;
            let conflict = conflicts.entry(path).or_insert_with(|| Conflict::at(path));
            conflict.cause = String::from_utf8_lossy(message).trim().into();
        }
    }
    Some(Merged { tree, conflicts: conflicts.into_values().collect() })
}
