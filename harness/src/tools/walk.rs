//! Listing the files that a search may see.
//!
//! Ignore files are the task's to write, so they too are read through [`Files`].

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::files::Files;
use crate::TurnContext;

type Visit<'a> = &'a mut dyn FnMut(&Path) -> ControlFlow<()>;

/// Visits the files at or beneath `root` in order, but for links and what git ignores.
pub(super) fn walk(turn: &TurnContext, root: &Path, visit: Visit<'_>) {
    let files = turn.files();
    let above = root.ancestors().skip(1).take_while(|folder| folder.starts_with(files.dir()));
    let mut rules: Vec<_> = above.map(|folder| ignore_rules(files, folder)).collect();
    rules.reverse();
    let _ = if root.is_file() { visit(root) } else { descend(turn, root, &mut rules, visit) };
}

fn descend(
    turn: &TurnContext,
    folder: &Path,
    rules: &mut Vec<Gitignore>,
    visit: Visit<'_>,
) -> ControlFlow<()> {
    let entries = fs::read_dir(folder).ok().filter(|_| turn.files().may_list(folder));
    let entries = entries.into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect();
    entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    rules.push(ignore_rules(turn.files(), folder));
    for (path, kind) in entries {
        if turn.stop().is_requested() {
            return ControlFlow::Break(());
        }
        let mut verdicts = rules.iter().rev().map(|rules| rules.matched(&path, kind.is_dir()));
        let is_ignored = verdicts.find(|it| !it.is_none()).is_some_and(|it| it.is_ignore());
        if is_ignored || path.ends_with(".git") || turn.files().is_sensitive(&path) {
            continue;
        }
        if kind.is_dir() {
            descend(turn, &path, rules, visit)?;
        } else if kind.is_file() && !turn.hides(&path) {
            visit(&path)?;
        }
    }
    rules.pop();
    ControlFlow::Continue(())
}

fn ignore_rules(files: &Files, folder: &Path) -> Gitignore {
    let Ok(content) = files.read(&folder.join(".gitignore")) else { return Gitignore::empty() };
    let mut builder = GitignoreBuilder::new(folder);
    for line in String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').lines() {
        // Git passes over a line that it cannot read.
        builder.add_line(None, line).ok();
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
