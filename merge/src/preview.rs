//! A diff for people to read: split by file, and bounded however large the change is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crate::{Entry, Oid, Repo, Result};

/// How much of git's output is read.
const READ: u64 = 2 << 20;
const HUGE: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preview {
    pub files: Vec<FileDiff>,
    /// Git had more to say than was read.
    pub cut: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileDiff {
    /// As git shows it: `old => new` for a rename, and quoted if it has control characters.
    pub name: String,
    /// Lines added and removed; `None` for a file that is binary or too large to compare.
    pub counts: Option<(u64, u64)>,
    /// Its hunks, and what git says of its mode. Empty past the cut.
    pub text: String,
}

impl Repo {
    pub fn preview(&self, from: Oid, to: Oid) -> Result<Preview> {
        // Git would read all of such a file, only to say that it differs.
        let is_huge = |entry: &Entry| self.size(*entry).is_ok_and(|size| size > HUGE);
        let changes = self.changes(from, to)?.into_iter();
        let huge: Vec<_> =
            changes.filter(|it| it.before.iter().chain(&it.after).any(is_huge)).take(100).collect();
        let left_out = huge
            .iter()
            .map(|it| OsString::from_vec([b":(top,exclude,literal)", it.path.as_bytes()].concat()));
        let git = self.git.clone().config(["core.quotePath=false", "core.bigFileThreshold=16m"]);
        let diff = git.call("diff-tree -r -M --no-color --no-ext-diff --numstat --patch");
        let mut output = left_out
            .fold(diff.args([from, to]).arg("--"), |diff, path| diff.arg(path))
            .head(READ)?;
        let cut = output.len() as u64 == READ;
        output.truncate(output.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        let mut files = split(&String::from_utf8_lossy(&output));
        files.extend(huge.iter().map(|it| FileDiff {
            name: it.path.to_string(),
            counts: None,
            text: String::new(),
        }));
        Ok(Preview { files, cut })
    }
}

fn split(output: &str) -> Vec<FileDiff> {
    let (counts, patch) = output.split_once("\n\n").unwrap_or((output, ""));
    let counted = counts.lines().filter_map(|line| {
        let (added, rest) = line.split_once('\t')?;
        let (removed, name) = rest.split_once('\t')?;
        let counts = added.parse().ok().zip(removed.parse().ok());
        Some(FileDiff { name: name.into(), counts, text: String::new() })
    });
    let mut files: Vec<_> = counted.collect();
    let mut rest = files.iter_mut();
    let (mut file, mut header, mut in_hunks) = (None, "", false);
    for line in patch.split_inclusive('\n') {
        if line.starts_with("diff --git ") {
            // A file that becomes a link has the same header twice.
            if std::mem::replace(&mut header, line) != line {
                file = rest.next();
            }
            in_hunks = false;
            continue;
        }
        in_hunks |= line.starts_with("@@");
        if let Some(file) = &mut file
            && (in_hunks || line.contains(" mode ") && !line.starts_with(['+', '-', 'r', 'B']))
        {
            file.text.push_str(line);
        }
    }
    files
}
