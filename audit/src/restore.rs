//! Undoing some of a change's edits of tests, and leaving the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use deepcode_merge::{Entry, Oid, Repo, RepoPath, Result};
use deepcode_run::TestEdit;
use itertools::Itertools;

use crate::code::CodeChange;
use crate::commands::Commands;
use crate::document::{Document, File, read};
use crate::finding::Finding;
use crate::outline::{EXAMPLE, Kind, Unit};
use crate::pairing::UnitId;
use crate::role::Role;
use crate::strength::calls;
use crate::syntax::{Language, words};

/// A tree that is being edited.
pub(crate) struct Restorer<'a> {
    pub repo: &'a Repo,
    pub files: &'a [File],
    pub pairs: &'a HashMap<UnitId, UnitId>,
    pub commands: &'a Commands,
    /// What comes back is given the new names of this code.
    pub code: &'a CodeChange,
    pub edits: BTreeMap<RepoPath, Option<Entry>>,
}

/// A piece of text, and what takes its place.
type Splice = (Range<usize>, String);

impl Restorer<'_> {
    pub fn finish(self, tree: Oid) -> Result<Oid> {
        self.repo.edit_tree(tree, &Vec::from_iter(self.edits))
    }

    /// Makes a file what it was, where it was.
    pub fn restore_file(&mut self, File { old, new }: &File) {
        if let Some(new) = new {
            self.edits.entry(new.path.clone()).or_insert(None);
        }
        self.edits.extend(old.iter().map(|old| (old.path.clone(), Some(old.entry))));
    }

    /// Undoes `findings`, which are all of one file.
    pub fn undo(&mut self, at: usize, findings: &[&Finding]) -> Result<()> {
        let file = &self.files[at];
        let is_whole = |it: &&Finding| {
            let is_move =
                it.edit == TestEdit::Moved && file.documents().all(|it| it.role != Role::Code);
            it.old.or(it.new).is_none() || is_move
        };
        // A part of a build file has no neighbour to show where it belongs.
        let loses_part =
            file.documents().any(|it| matches!(it.role, Role::Manifest(it) if !it.is_structured()))
                && findings.iter().any(|finding| finding.new.is_none());
        if findings.iter().any(is_whole)
            || loses_part
            || !file.documents().all(Document::is_divisible)
        {
            self.restore_file(file);
            return Ok(());
        }
        let wanted: HashSet<_> = findings.iter().filter_map(|it| Some(it.old?.unit)).collect();
        match (&file.old, &file.new) {
            (Some(old), None) if old.role == Role::Code => self.move_inline_tests(old, &wanted),
            (Some(old), None) if matches!(old.role, Role::Manifest(_)) => {
                self.restore_file(file);
                Ok(())
            }
            (Some(old), None) => self.write(old, self.pruned(old, None, &wanted)),
            (old, Some(new)) => {
                let added = findings.iter().filter(|it| it.old.is_none()).filter_map(|it| it.new);
                let blank = if new.language == Language::Python { "pass" } else { "" };
                let removal = |id: UnitId| (new.units[id.unit].range.clone(), blank.to_owned());
                let mut splices: Vec<_> = added.map(removal).collect();
                splices
                    .extend(old.iter().flat_map(|old| self.put_back(at, old, new, wanted.clone())));
                self.write(new, spliced(&new.text, 0..new.text.len(), splices))
            }
            (None, None) => Ok(()),
        }
    }

    /// The splices that give `new` the `wanted` units of `old`, and what they rely on.
    fn put_back(
        &self,
        file: usize,
        old: &Document,
        new: &Document,
        mut wanted: HashSet<usize>,
    ) -> Vec<Splice> {
        let present: HashSet<_> = words(&new.text).collect();
        let used = wanted.iter().flat_map(|&at| old.groups(&old.units[at]).chain([at]));
        let used =
            used.flat_map(|at| words(old.text.get(head(&old.units[at])).unwrap_or_default()));
        let missing: HashSet<_> = used.filter(|word| !present.contains(word)).collect();
        wanted.extend(old.units.iter().positions(|unit| {
            let defines = match unit.kind {
                Kind::Import => words(old.text_of(unit)).any(|word| missing.contains(word)),
                Kind::Helper | Kind::Setup => missing.contains(unit.name.as_str()),
                _ => false,
            };
            defines && self.code.gone_in(&unit.tokens).is_empty()
        }));
        // The new version of a unit, if that is in the same place.
        let partner = |unit: usize| {
            let partner =
                |unit| self.pairs.get(&UnitId { file, unit }).filter(|id| id.file == file);
            let found = &new.units[partner(unit)?.unit];
            let group = old.units[unit].parent.map(|group| partner(group).map(|id| id.unit));
            (group == found.parent.map(Some) || group.or(found.parent.map(Some)).is_none())
                .then_some(found)
        };
        let (mut splices, mut inserted) = (Vec::new(), HashSet::new());
        for &at in wanted.iter().sorted_unstable() {
            let unit = &old.units[at];
            if let Some(found) = partner(at) {
                splices.push((head(found), self.code.rename(&old.text[head(unit)])));
                continue;
            }
            if unit.name.starts_with(EXAMPLE) {
                let text = self.code.rename(&old.text_of(unit).replace("//!", "///"));
                let item = format!("\n{text}\n#[allow(dead_code)]\nfn example_{at}() {{}}\n");
                splices.push((new.text.len()..new.text.len(), item));
                continue;
            }
            // The outermost of its groups that is gone comes back around it.
            let top =
                old.groups(unit).take_while(|&group| partner(group).is_none()).last().unwrap_or(at);
            if !inserted.insert(top) {
                continue;
            }
            let (unit, text) = (&old.units[top], self.pruned(old, Some(top), &wanted));
            let line = old.text[..unit.range.start].rsplit('\n').next().unwrap_or_default();
            let indent = &line[..line.len() - line.trim_start().len()];
            let before =
                (0..top).rev().filter(|&it| old.units[it].parent == unit.parent).find_map(partner);
            let group = unit.parent.and_then(partner).and_then(|group| group.body.clone());
            let (place, text) = match (before, group) {
                (Some(before), _) => (before.range.end, format!("\n{indent}{text}\n")),
                (None, Some(body)) if new.language == Language::Python => {
                    (body.start, format!("{text}\n{indent}"))
                }
                (None, Some(body)) => (body.start + 1, format!("\n{text}\n")),
                (None, None) => match new.units.first().filter(|_| new.role != Role::Code) {
                    Some(first) => (first.range.start, format!("{text}\n")),
                    None => (new.text.len(), format!("\n{text}\n")),
                },
            };
            splices.push((place..place, text));
        }
        splices
    }

    /// The text of the unit `top` of `old`, or of all of it, with only the `wanted` tests.
    fn pruned(&self, old: &Document, top: Option<usize>, wanted: &HashSet<usize>) -> String {
        let range = top.map_or(0..old.text.len(), |at| old.units[at].range.clone());
        let blank = if old.language == Language::Python { "pass" } else { "" };
        let unwanted = old.units.iter().enumerate().filter(|&(at, unit)| {
            let is_needless = unit.kind == Kind::Test
                || (unit.kind == Kind::Helper && !self.code.gone_in(&unit.tokens).is_empty());
            is_needless && !wanted.contains(&at)
        });
        let splices = unwanted.map(|(_, unit)| (unit.range.clone(), blank.into())).collect();
        self.code.rename(&spliced(&old.text, range, splices))
    }

    /// Puts the tests of a deleted Rust file where the code that they call has gone.
    fn move_inline_tests(&mut self, old: &Document, wanted: &HashSet<usize>) -> Result<()> {
        let called: HashSet<_> =
            wanted.iter().flat_map(|&at| calls(&old.units[at].tokens, old.language)).collect();
        let mut homes = self.files.iter().filter_map(|file| file.new.as_ref());
        let defines =
            |it: &&Document| called.iter().any(|name| it.text.contains(&format!("fn {name}(")));
        let Some(home) = homes.find(defines) else { return Ok(()) };
        let tops =
            wanted.iter().map(|&at| old.groups(&old.units[at]).last().unwrap_or(at)).unique();
        let tests = tops.map(|top| self.pruned(old, Some(top), wanted)).join("\n");
        let name = format!("tests_{}", old.entry.id.short());
        self.write(
            home,
            format!("{}\n#[cfg(test)]\nmod {name} {{\nuse super::*;\n{tests}\n}}\n", home.text),
        )
    }

    fn write(&mut self, document: &Document, mut text: String) -> Result<()> {
        if let Role::Manifest(manifest) = document.role {
            let file = read(self.repo, document.entry)?.unwrap_or_default();
            text = manifest.with_parts(&file, text, self.commands);
        }
        let entry = Entry { id: self.repo.write_blob(text.into_bytes())?, ..document.entry };
        self.edits.insert(document.path.clone(), Some(entry));
        Ok(())
    }
}

/// All of a unit, or of a group what comes before its members.
fn head(unit: &Unit) -> Range<usize> {
    unit.range.start..unit.body.as_ref().map_or(unit.range.end, |body| body.start)
}

/// `range` of `text`, with those `splices` that lie in it and in no earlier one.
fn spliced(text: &str, range: Range<usize>, splices: Vec<Splice>) -> String {
    let (mut result, mut done) = (String::new(), range.start);
    for (place, replacement) in
        splices.into_iter().sorted_by_cached_key(|(it, _)| (it.start, it.end))
    {
        if place.start >= done && place.end <= range.end {
            result.extend([&text[done..place.start], &replacement]);
            done = place.end;
        }
    }
    result + &text[done..range.end]
}
