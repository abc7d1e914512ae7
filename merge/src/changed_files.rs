//! The files of a change, with renames, for a reader who compares their contents itself.

use crate::{Entry, Oid, Repo, RepoPath, Result};

/// One file that differs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangedFile {
    pub path: RepoPath,
    /// Its earlier path, if it was moved.
    pub moved_from: Option<RepoPath>,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// Lines added and removed; `None` if git takes it for binary.
    pub counts: Option<(u64, u64)>,
}

impl Repo {
    /// Between two commits or trees, in git's order.
    pub fn changed_files(&self, from: Oid, to: Oid) -> Result<Vec<ChangedFile>> {
        let git = self.git.clone().config(["core.bigFileThreshold=16m"]);
        let call = git.call("diff-tree -r -M -z --raw --numstat --ignore-submodules=none");
        let output = call.args([from, to]).run()?;
        let mut fields = output.split(|byte| *byte == 0).peekable();
        let mut files = Vec::new();
        while let Some(head) = fields.next_if(|field| field.starts_with(b":")) {
            let head = String::from_utf8_lossy(&head[1..]);
            let words: Vec<_> = head.split(' ').collect();
            let entry = |side: usize| {
                let mode = u32::from_str_radix(words.get(side)?, 8).ok().filter(|it| *it != 0)?;
                Some(Entry { mode, id: Oid::from_hex(words.get(side + 2)?)? })
            };
            let mut path = || RepoPath::new(fields.next().unwrap_or_default());
            let moved_from = words.last().is_some_and(|it| it.starts_with('R')).then(&mut path);
            let (path, before, after) = (path(), entry(0), entry(1));
            files.push(ChangedFile { path, moved_from, before, after, counts: None });
        }
        for file in &mut files {
            let line = String::from_utf8_lossy(fields.next().unwrap_or_default());
            let mut numbers = line.split('\t').map(|number| number.parse().ok());
            file.counts = numbers.next().flatten().zip(numbers.next().flatten());
            if file.moved_from.is_some() {
                fields.nth(1);
            }
        }
        Ok(files)
    }

    /// What a person reads of an entry: a file's text, a link's target or a submodule's commit.
    /// `None` if it is binary or very large, whatever the attributes say.
    pub fn readable(&self, entry: Option<Entry>) -> Result<Option<Vec<u8>>> {
        match entry {
            Some(entry) if entry.is_gitlink() => Ok(Some(format!("{}\n", entry.id).into())),
            entry => self.text(entry.map(|entry| Entry { mode: Entry::FILE, ..entry })),
        }
    }
}
