//! Settling a conflict line by line, above all in a list, such as a changelog, to which both sides
//! have only added entries.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

use crate::{Conflict, Entry, Oid, Repo, RepoPath, Result};

const STEMS: &str = "changelog change_log change-log changes history news releases release_notes \
    release-notes releasenotes whatsnew authors contributors credits thanks";
const EXTENSIONS: [&str; 7] = ["", "md", "markdown", "rst", "txt", "adoc", "org"];
const NAMES: &str = ".gitignore .dockerignore .mailmap .git-blame-ignore-revs go.sum go.work.sum";

fn is_list(path: &RepoPath) -> bool {
    let name = String::from_utf8_lossy(path.file_name()).to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    NAMES.split(' ').any(|it| it == name)
        || STEMS.split(' ').any(|it| it == stem) && EXTENSIONS.contains(&extension)
}

/// The three versions of a text file that both sides have changed.
pub struct Versions {
    /// Empty if both added it.
    pub base: Vec<u8>,
    pub ours: Vec<u8>,
    pub theirs: Vec<u8>,
    mode: Entry,
}

impl Versions {
    /// Our version, with those of their changes that meet none of ours.
    pub fn preferring_ours(&self) -> Vec<u8> {
        let base = lines(&self.base);
        let mut all = hunks(&base, &lines(&self.ours));
        let mut theirs = hunks(&base, &lines(&self.theirs));
        theirs.retain(|(new, _)| {
            all.iter().all(|(old, _)| old.end < new.start || new.end < old.start)
        });
        all.extend(theirs);
        all.sort_by_cached_key(|(old, _)| old.start);
        apply(&base, all, &self.ours)
    }
}

impl Repo {
    /// `None` unless the conflict is about nothing but the lines of a text file.
    pub fn versions(&self, base: Oid, conflict: &Conflict) -> Result<Option<Versions>> {
        let Some((ours, theirs)) = conflict.ours.zip(conflict.theirs) else { return Ok(None) };
        let earlier = self.entry(base, &conflict.path)?;
        let texts = [self.text(earlier)?, self.text(Some(ours))?, self.text(Some(theirs))?];
        let [Some(base), Some(our_text), Some(their_text)] = texts else { return Ok(None) };
        // With a rename, the base's version is somewhere else.
        let has_base = earlier.is_some() || conflict.cause.contains("(add/add)");
        let is_pointer = our_text.starts_with(b"version https://git-lfs");
        let versions = Versions { base, ours: our_text, theirs: their_text, mode: ours };
        Ok((has_base && ours.mode == theirs.mode && !is_pointer).then_some(versions))
    }

    /// `tree`, with `text` in the place of the conflicted file.
    pub fn settle(&self, tree: Oid, path: &RepoPath, of: &Versions, text: Vec<u8>) -> Result<Oid> {
        let entry = Entry { id: self.write_blob(text)?, ..of.mode };
        self.edit_tree(tree, &[(path.clone(), Some(entry))])
    }

    /// Keeps both sides' entries in each list that allows it. Returns those files, which `merged`
    /// then has no conflict in.
    pub fn join_lists(&self, base: Oid, merged: &mut crate::Merged) -> Result<Vec<RepoPath>> {
        let mut joined = Vec::new();
        for conflict in merged.conflicts.iter().filter(|conflict| is_list(&conflict.path)) {
            if let Some(versions) = self.versions(base, conflict)?
                // A script may have such a name.
                && !versions.ours.starts_with(b"#!")
                && versions.mode.mode == Entry::FILE
                && let Some(text) = join(&versions.base, &versions.ours, &versions.theirs)
            {
                merged.tree = self.settle(merged.tree, &conflict.path, &versions, text)?;
                joined.push(conflict.path.clone());
            }
        }
        merged.conflicts.retain(|conflict| !joined.contains(&conflict.path));
        Ok(joined)
    }
}

/// Lines of the base, and those that take their place.
type Hunk<'a> = (Range<usize>, Vec<&'a [u8]>);

/// Without their endings, so that a last line with none equals the same line with one.
fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
        .map(|it| it.strip_suffix(b"\n").unwrap_or(it))
        .collect()
}

fn hunks<'a>(base: &[&'a [u8]], side: &[&'a [u8]]) -> Vec<Hunk<'a>> {
    let mut input = InternedInput::default();
    input.update_before(base.iter().map(|line| line.trim_ascii_end()));
    input.update_after(side.iter().map(|line| line.trim_ascii_end()));
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_no_heuristic(&input);
    let range = |it: Range<u32>| it.start as usize..it.end as usize;
    diff.hunks().map(|hunk| (range(hunk.before), side[range(hunk.after)].to_vec())).collect()
}

/// `None` if the sides meet anywhere but where both have only added lines.
fn join(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let base = lines(base);
    let mut all = [hunks(&base, &lines(ours)), hunks(&base, &lines(theirs))].concat();
    all.sort_by_cached_key(|(old, _)| old.start);
    let mut merged: Vec<Hunk> = Vec::new();
    for (old, new) in all {
        match merged.last_mut() {
            Some((last, kept)) if old.is_empty() && *last == old => *kept = both(kept, &new),
            // An entry beside a changed line may have come under another heading, as in a release.
            Some((last, _)) if last.end >= old.start => return None,
            _ => merged.push((old, new)),
        }
    }
    Some(apply(&base, merged, ours))
}

/// `hunks` are in order and apart. Lines end as they do in `like`.
fn apply(base: &[&[u8]], hunks: Vec<Hunk>, like: &[u8]) -> Vec<u8> {
    let (mut text, mut next) = (Vec::new(), 0);
    for (old, new) in hunks {
        text.extend(base[next..old.start].iter().copied().chain(new));
        next = old.end;
    }
    text.extend(&base[next..]);
    let ending = if like.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
    let ended =
        |line: &'_ [u8]| [line.strip_suffix(b"\r").unwrap_or(line), ending.as_bytes()].concat();
    text.into_iter().flat_map(ended).collect()
}

/// Two additions at one place. What both begin with stands once, and no entry comes beneath a heading
/// that only the other side has added.
fn both<'a>(ours: &[&'a [u8]], theirs: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let is_same = |(a, b): &(&&[u8], &&[u8])| a.trim_ascii_end() == b.trim_ascii_end();
    let start = ours.iter().zip(theirs).take_while(is_same).count();
    let [(our_entries, our_sections), (their_entries, their_sections)] =
        [ours, theirs].map(|side| side[start..].split_at(first_heading(&side[start..])));
    // A paragraph needs a blank line before it, and an item of a list does not.
    let is_item = |line: &&[u8]| line.starts_with(b"- ") || line.starts_with(b"* ");
    let blank =
        |lines: &[&[u8]]| lines.iter().rev().take_while(|it| it.trim_ascii().is_empty()).count();
    let moved = if their_entries.first().is_some_and(is_item) { blank(our_entries) } else { 0 };
    let (our_entries, gap) = our_entries.split_at(our_entries.len() - moved);
    let gap = &gap[blank(their_entries).min(moved)..];
    [&ours[..start], our_entries, their_entries, gap, our_sections, their_sections].concat()
}

/// In Markdown, reStructuredText or AsciiDoc. With none, the number of lines.
fn first_heading(lines: &[&[u8]]) -> usize {
    let is_rule = |line: &&[u8]| {
        let line = line.trim_ascii_end();
        line.len() > 2 && b"=-~^".contains(&line[0]) && line.iter().all(|byte| *byte == line[0])
    };
    let is_heading = |at: &usize| {
        lines[*at].starts_with(b"#")
            || lines[*at].starts_with(b"=")
            || lines.get(at + 1).is_some_and(is_rule)
    };
    (0..lines.len()).find(is_heading).unwrap_or(lines.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(base: &str, ours: &str, theirs: &str) -> Option<String> {
        join(base.as_bytes(), ours.as_bytes(), theirs.as_bytes())
            .map(|it| String::from_utf8(it).unwrap())
    }

    #[test]
    fn entries_that_were_added_at_one_place_are_all_kept() {
        for (base, ours, theirs, wanted) in [
            ("# Log\n", "# Log\n- a\n", "# Log\n- b\n", "# Log\n- a\n- b\n"),
            ("- x", "- x\n- a", "- x\n- b", "- x\n- a\n- b\n"),
            ("- x\r\n", "- x\r\n- a\r\n", "- x\r\n- b\n", "- x\r\n- a\r\n- b\r\n"),
            ("", "# Log\n\n- a\n", "# Log\n\n- b\n", "# Log\n\n- a\n- b\n"),
            (
                "## 1\n",
                "## Next\n- a\n\n## 1\n",
                "## Next\n- b\n\n## 1\n",
                "## Next\n- a\n- b\n\n## 1\n",
            ),
            (
                "## 1\n",
                "### A\n- a\n\n## 1\n",
                "### B\n- b\n\n## 1\n",
                "### A\n- a\n\n### B\n- b\n\n## 1\n",
            ),
            (
                "- x\n",
                "- x\n- a\n\n### Fixed\n- f\n",
                "- x\n- b\n",
                "- x\n- a\n- b\n\n### Fixed\n- f\n",
            ),
            ("Next\n", "Next\n2.0\n---\n", "Next\n- b\n", "Next\n- b\n2.0\n---\n"),
            ("x\ny\nz\n", "X\ny\nz\na\n", "x\ny\nz\nb\n", "X\ny\nz\na\nb\n"),
        ] {
            assert_eq!(joined(base, ours, theirs).as_deref(), Some(wanted));
        }
    }

    #[test]
    fn a_line_that_was_changed_there_is_left_to_a_repair() {
        assert_eq!(joined("- x\n", "- y\n", "- z\n"), None);
        assert_eq!(joined("## Next\n", "## 2.0\n", "## Next\n- b\n"), None);
    }

    #[test]
    fn source_code_is_no_list() {
        let is = |path: &str| is_list(&RepoPath::new(path));
        assert!(
            is("CHANGELOG.md") && is("docs/History.rst") && is("AUTHORS") && is("a/.gitignore")
        );
        assert!(!is("history.py") && !is("changelog.rs") && !is("README.md"));
    }
}
