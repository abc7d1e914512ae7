//! Putting conflicts before an agent, and telling whether it has resolved them.

use std::collections::HashSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::objects::Edit;
use crate::{Entry, Oid, Repo, RepoPath, Result};

/// A path that a merge could not settle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    pub path: RepoPath,
    /// The version on the branch; `None` if it has none.
    pub ours: Option<Entry>,
    /// The task's version; `None` if it has none.
    pub theirs: Option<Entry>,
    /// What git said.
    pub cause: String,
}

impl Conflict {
    /// Adds those of `more` whose path is not in `known`. The earlier has the sides with no markers.
    pub fn add_new(known: &mut Vec<Self>, mut more: Vec<Self>) {
        let paths: HashSet<_> = known.iter().map(|conflict| &conflict.path).collect();
        more.retain(|conflict| !paths.contains(&conflict.path));
        known.append(&mut more);
    }

    pub(crate) fn at(path: &[u8]) -> Self {
        Self { path: RepoPath::new(path), ours: None, theirs: None, cause: String::new() }
    }
}

const PLACEHOLDER: &str = "<<<<<<< deepcode: this file could not be merged\n";

impl Repo {
    /// How the two sides of the first few conflicts differ, as far as that fits in a message.
    pub fn describe_hunks(&self, conflicts: &[Conflict]) -> Result<String> {
        const ROOM: usize = 16 << 10;
        let mut text = String::new();
        for conflict in conflicts.iter().take(10) {
            let hunks = self.conflict_hunks(conflict)?;
            if let Some(hunks) = hunks.filter(|hunks| text.len() + hunks.len() < ROOM) {
                let (path, hunks) = (&conflict.path, hunks.trim_end());
                text.push_str(&format!("\n\nHow the two versions of {path} differ:\n{hunks}"));
            }
        }
        Ok(text)
    }

    /// Makes every conflict in `tree` show as markers.
    ///
    /// Where git wrote none (binary files, modify/delete), a placeholder takes the file's place and
    /// names both versions, which are written under `versions`. Doing nothing then picks no side.
    pub fn mark_conflicts(
        &self,
        tree: Oid,
        conflicts: &[Conflict],
        versions: &Path,
    ) -> Result<Oid> {
        let mut edits = Vec::new();
        for conflict in conflicts {
            let merged = self.text_at(tree, &conflict.path)?;
            let sides = [("landed", conflict.ours), ("yours", conflict.theirs)];
            let marked = !merged.starts_with(PLACEHOLDER.as_bytes())
                && self.has_markers(&merged, conflict)?;
            if marked || sides.iter().all(|(_, entry)| entry.is_none_or(Entry::is_gitlink)) {
                continue;
            }
            let describe = |(whose, entry): (&str, Option<Entry>)| -> Result<String> {
                if entry.is_none() {
                    return Ok("there is no file at this path".into());
                }
                let dir = versions.join(whose);
                self.write_files(&[(conflict.path.clone(), entry)], &dir)?;
                Ok(dir.join(&conflict.path).display().to_string())
            };
            let (landed, yours) = (describe(sides[0])?, describe(sides[1])?);
            let text = format!(
                "{PLACEHOLDER}{}\nThe version that landed: {landed}\n=======\nYour version: {yours}\n\
                 >>>>>>> Replace this file with the version to keep, or delete it.\n",
                conflict.cause
            );
            let id = self.write_blob(text.into())?;
            edits.push((conflict.path.clone(), Some(Entry { mode: Entry::FILE, id })));
        }
        self.edit_tree(tree, &edits)
    }

    /// Checks `files` out under `dir`, through their filters, with their modes.
    pub(crate) fn write_files(&self, files: &[Edit], dir: &Path) -> Result<()> {
        let scratch = self.scratch_dir()?;
        let git = match self.checkout() {
            Some(_) => self.git.clone(),
            None => self.git.at(&self.git_dir, scratch.path()),
        };
        let git = git.env("GIT_INDEX_FILE", scratch.path().join("index"));
        let git = git.config(["core.splitIndex=false", "core.sparseCheckout=false"]);
        git.call("update-index -z --index-info").input(self.index_info(files)).run()?;
        std::fs::create_dir_all(dir).to("create", dir)?;
        git.call("checkout-index -f -a --prefix").arg(dir.join("")).run().map(drop)
    }

    /// The paths of `work` that still hold markers from `conflicts`, wherever they were moved.
    ///
    /// `given` is the tree that the agent started from, with the markers in it.
    pub fn unresolved(
        &self,
        conflicts: &[Conflict],
        given: Oid,
        work: Oid,
    ) -> Result<Vec<Conflict>> {
        let mut left = Vec::new();
        if conflicts.is_empty() {
            return Ok(left);
        }
        for conflict in conflicts {
            if self.has_markers(&self.text_at(work, &conflict.path)?, conflict)? {
                left.push(conflict.clone());
            }
        }
        for change in self.changes(given, work)? {
            let (before, after) = (self.text_of(change.before)?, self.text_of(change.after)?);
            if count_brackets(&after) > count_brackets(&before)
                && conflicts.iter().all(|conflict| conflict.path != change.path)
            {
                let cause = "conflict markers were copied into this file".into();
                left.push(Conflict { path: change.path, ours: change.before, theirs: None, cause });
            }
        }
        Ok(left)
    }

    /// A unified diff from the branch's version of a conflicted text file to the task's.
    fn conflict_hunks(&self, conflict: &Conflict) -> Result<Option<String>> {
        let texts = [self.text_of(conflict.ours)?, self.text_of(conflict.theirs)?];
        let [Ok(ours), Ok(theirs)] = texts.map(String::from_utf8) else { return Ok(None) };
        // A diff's cost grows faster than its input, and nobody reads a long one in a message.
        let readable = |text: &String| !text.is_empty() && text.len() < 256 << 10;
        Ok((readable(&ours) && readable(&theirs)).then(|| {
            let mut options = diffy::DiffOptions::new();
            options.set_original_filename("other").set_modified_filename("yours");
            options.set_context_len(2).create_patch(&ours, &theirs).to_string()
        }))
    }

    /// Whether `text` has more markers than both sides together. Lines that only look like
    /// markers, such as a heading's underline, come from a side.
    fn has_markers(&self, text: &[u8], conflict: &Conflict) -> Result<bool> {
        let (ours, theirs) = (self.text_of(conflict.ours)?, self.text_of(conflict.theirs)?);
        let in_excess = |count: fn(&[u8]) -> usize| count(text) > count(&ours) + count(&theirs);
        Ok(in_excess(count_brackets) || in_excess(count_dividers))
    }

    fn text_at(&self, root: Oid, path: &RepoPath) -> Result<Vec<u8>> {
        self.text_of(self.entry(root, path)?)
    }

    fn text_of(&self, entry: Option<Entry>) -> Result<Vec<u8>> {
        Ok(entry.map(|entry| self.small_file(entry)).transpose()?.flatten().unwrap_or_default())
    }
}

/// The lines that open or close a conflict, of any `conflict-marker-size`.
fn count_brackets(text: &[u8]) -> usize {
    let is_bracket = |line: &&[u8]| {
        let run = line.iter().take_while(|&byte| Some(byte) == line.first()).count();
        run >= 7 && b"<>|".contains(&line[0]) && line.get(run).is_none_or(u8::is_ascii_whitespace)
    };
    text.split(|&byte| byte == b'\n').filter(is_bracket).count()
}

fn count_dividers(text: &[u8]) -> usize {
    text.split(|&byte| byte == b'\n').filter(|line| line.trim_ascii_end() == b"=======").count()
}
