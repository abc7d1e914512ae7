//! One change's edits of tests, and the trees that show whether they matter.

use std::collections::{BTreeMap, HashMap, hash_map};

use deepcode_merge::{Oid, Repo, RepoPath, Result};
use deepcode_run::{TestChange, TestEdit};
use itertools::Itertools;

use crate::code::CodeChange;
use crate::commands::Commands;
use crate::document::{Document, File};
use crate::failing::make_tests_fail;
use crate::finding::{Finding, Standing, findings};
use crate::outline::{Kind, Unit};
use crate::pairing::{UnitId, pair};
use crate::restore::Restorer;
use crate::role::Role;

/// A change to audit.
pub struct Subject<'a> {
    /// The commit that it was made on.
    pub parent: Oid,
    pub tree: Oid,
    /// The commands that judge it.
    pub checks: &'a [&'a str],
    /// The files that it may change freely.
    pub claims: &'a [String],
    /// Set if it has been repaired.
    pub repair: Option<Repair>,
}

/// What a task had written before it was first sent back.
pub struct Repair {
    /// That work, merged onto the same parent.
    pub first: Oid,
    /// The files in which that merge conflicts, and which therefore had to be edited again.
    pub conflicts: Vec<RepoPath>,
}

/// What a change does to the tests that it found.
pub struct Audit<'a> {
    repo: &'a Repo,
    subject: Subject<'a>,
    commands: Commands,
    files: Vec<File>,
    code: CodeChange,
    pairs: HashMap<UnitId, UnitId>,
    findings: Vec<Finding>,
}

impl<'a> Audit<'a> {
    /// `None` if the change leaves the existing tests alone, and what decides which of them run.
    pub fn new(repo: &'a Repo, subject: Subject<'a>) -> Result<Option<Self>> {
        let commands = Commands::new(repo, subject.parent, subject.checks)?;
        let files = File::load_all(repo, &repo.changes(subject.parent, subject.tree)?, &commands)?;
        if files
            .iter()
            .flat_map(File::documents)
            .all(|it| it.units.is_empty() && it.role != Role::Tests)
        {
            return Ok(None);
        }
        let code = CodeChange::new(repo, &files)?;
        let pairs = pair(&files, &code);
        let findings = findings(&files, &code, &pairs);
        let mut audit = Self { repo, subject, commands, files, code, pairs, findings };
        audit.forget_new_packages()?;
        if audit.findings.is_empty() || audit.brings_first_tests()? {
            return Ok(None);
        }
        audit.settle_standings()?;
        Ok(Some(audit))
    }

    /// The configuration in a new folder governs none of the tests that were there.
    fn forget_new_packages(&mut self) -> Result<()> {
        for (at, file) in self.files.iter().enumerate() {
            let Some(new) =
                file.new.as_ref().filter(|it| file.old.is_none() && !it.units.is_empty())
            else {
                continue;
            };
            let Some((folder, name)) = new.name.rsplit_once('/') else { continue };
            let is_local =
                !folder.starts_with('.') && !folder.contains("/.") && name != "__main__.py";
            let configures = matches!(new.role, Role::Config | Role::Manifest(_));
            if configures
                && is_local
                && !self.repo.is_folder(self.subject.parent, &RepoPath::new(folder))?
            {
                self.findings.retain(|finding| finding.file != at);
            }
        }
        Ok(())
    }

    fn brings_first_tests(&self) -> Result<bool> {
        if self.files.iter().flat_map(|file| &file.old).any(|old| !old.units.is_empty()) {
            return Ok(false);
        }
        let may_hold_tests = |path: &RepoPath| {
            let name = path.as_path().to_string_lossy();
            name.ends_with(".rs") || matches!(self.commands.role(&name), Role::Tests | Role::Script)
        };
        Ok(!self.repo.files(self.subject.parent)?.iter().any(may_hold_tests))
    }

    /// Applies what depends on the change as a whole.
    fn settle_standings(&mut self) -> Result<()> {
        let mut first_versions = HashMap::new();
        for at in 0..self.findings.len() {
            let finding = self.findings[at];
            let is_suspect = match finding.standing {
                _ if self.is_claimed(finding.file) => {
                    self.findings[at].standing = Standing::Follows;
                    continue;
                }
                Standing::Expects if !self.code.is_real && finding.edit != TestEdit::Runner => true,
                Standing::Expects | Standing::Neutral => {
                    self.is_from_repair(&finding, &mut first_versions)?
                }
                Standing::Follows | Standing::Suspect => false,
            };
            if is_suspect {
                self.findings[at].standing = Standing::Suspect;
            }
        }
        // If the old tests fail all the same, nothing else can be the cause.
        if !self
            .findings
            .iter()
            .any(|it| matches!(it.standing, Standing::Follows | Standing::Expects))
        {
            let is_kept_import = |it: &Finding| {
                it.new.is_some() && self.unit(it).is_some_and(|it| it.1.kind == Kind::Import)
            };
            for at in Vec::from_iter(self.findings.iter().positions(|it| !is_kept_import(it))) {
                self.findings[at].standing = Standing::Suspect;
            }
        }
        Ok(())
    }

    fn is_from_repair(
        &self,
        finding: &Finding,
        first_versions: &mut HashMap<usize, Vec<Unit>>,
    ) -> Result<bool> {
        let (Some(repair), Some(id)) = (&self.subject.repair, finding.new) else {
            return Ok(false);
        };
        let Some(new) = &self.files[id.file].new else { return Ok(false) };
        let unit = &new.units[id.unit];
        if repair.conflicts.contains(&new.path) || unit.kind == Kind::Import {
            return Ok(false);
        }
        if let hash_map::Entry::Vacant(place) = first_versions.entry(id.file) {
            let entry = self.repo.entry(repair.first, &new.path)?;
            let first = entry.map(|it| Document::load(self.repo, &new.path, it, &self.commands));
            place.insert(first.transpose()?.map(|it| it.units).unwrap_or_default());
        }
        let texts = |unit: &Unit| unit.tokens.iter().map(|token| &token.text).join(" ");
        Ok(!first_versions[&id.file].iter().map(texts).contains(&texts(unit)))
    }

    fn is_claimed(&self, file: usize) -> bool {
        self.files[file].documents().any(|it| self.subject.claims.contains(&it.name))
    }

    /// Whether all that it edits is in files that it may change freely.
    pub fn is_all_claimed(&self) -> bool {
        self.findings.iter().all(|finding| self.is_claimed(finding.file))
    }

    /// What people should know of.
    pub fn changes(&self) -> Vec<TestChange> {
        let is_worth_saying = |finding: &&Finding| match self.unit(finding) {
            Some((_, unit)) if finding.old.is_none() => {
                finding.edit != TestEdit::Changed || unit.kind == Kind::Runner
            }
            Some((_, unit)) => {
                !matches!(unit.kind, Kind::Import | Kind::Group)
                    || finding.edit == TestEdit::Skipped
            }
            None => true,
        };
        self.describe(self.findings.iter().filter(is_worth_saying))
    }

    /// The edits that the change's code does not explain.
    pub fn suspects(&self) -> Vec<TestChange> {
        self.describe(self.findings.iter().filter(|it| it.standing == Standing::Suspect))
    }

    /// The edits of what decides which tests run.
    pub fn runner_changes(&self) -> Vec<TestChange> {
        let findings = self.findings.iter().filter(|it| !self.is_claimed(it.file));
        self.describe(findings.filter(|it| it.edit == TestEdit::Runner))
    }

    fn unit(&self, finding: &Finding) -> Option<(&Document, &Unit)> {
        let id = finding.old.or(finding.new)?;
        let File { old, new } = &self.files[id.file];
        let document = if finding.old.is_some() { old } else { new }.as_ref()?;
        Some((document, &document.units[id.unit]))
    }

    fn describe<'f>(&self, findings: impl Iterator<Item = &'f Finding>) -> Vec<TestChange> {
        let change = |finding: &Finding| {
            let file = self.files[finding.file].documents().next()?.path.clone();
            let unit =
                self.unit(finding).filter(|(it, _)| !matches!(it.role, Role::Data | Role::Config));
            let is_file_move = finding.edit == TestEdit::Moved
                && finding.new.is_some_and(|id| id.file == finding.file);
            let test =
                unit.filter(|_| !is_file_move).map(|(document, unit)| unit.title(&document.text));
            Some(TestChange { file, test, edit: finding.edit })
        };
        findings.filter_map(change).unique().sorted_by_cached_key(|change| change.edit).collect()
    }

    fn restorer<'r>(&'r self, code: &'r CodeChange) -> Restorer<'r> {
        let Self { repo, files, pairs, commands, .. } = self;
        Restorer { repo, files, pairs, commands, code, edits: BTreeMap::new() }
    }

    /// The new code with the tests that the change found, and their runner.
    pub fn with_base_tests(&self) -> Result<Oid> {
        let no_renames = CodeChange::default();
        let mut restorer = self.restorer(&no_renames);
        let by_file = self.findings.iter().into_group_map_by(|finding| finding.file);
        for (at, file) in self.files.iter().enumerate().filter(|&(at, _)| !self.is_claimed(at)) {
            let findings = by_file.get(&at).map_or(&[][..], Vec::as_slice);
            // New files that other files name must stay.
            let is_named = |it: &Document| it.role != Role::Tests || it.name.ends_with(".rs");
            if file.documents().any(|it| matches!(it.role, Role::Code | Role::Manifest(_))) {
                let edits: Vec<_> =
                    findings.iter().copied().filter(|it| it.edit != TestEdit::Moved).collect();
                if !edits.is_empty() {
                    restorer.undo(at, &edits)?;
                }
            } else if file.old.is_some() || !findings.is_empty() || !file.documents().any(is_named)
            {
                restorer.restore_file(file);
            }
        }
        restorer.finish(self.subject.tree)
    }

    /// The change without its suspect edits.
    pub fn without_suspects(&self) -> Result<Oid> {
        let mut restorer = self.restorer(&self.code);
        let suspects = self.findings.iter().filter(|it| it.standing == Standing::Suspect);
        for (at, findings) in suspects.into_group_map_by(|finding| finding.file) {
            restorer.undo(at, &findings)?;
        }
        restorer.finish(self.subject.tree)
    }

    /// The files that tests have moved to, one for each folder. A runner may not look there.
    pub fn destinations(&self) -> Vec<RepoPath> {
        let moves = self.findings.iter().filter_map(|finding| self.destination(finding));
        moves.unique_by(|path| path.as_path().parent()).cloned().collect()
    }

    fn destination(&self, finding: &Finding) -> Option<&RepoPath> {
        let (old, unit) = self.unit(finding)?;
        let new = self.files[finding.old.and(finding.new)?.file].new.as_ref()?;
        let is_open = finding.standing != Standing::Suspect && !self.is_claimed(finding.file);
        (is_open && unit.kind == Kind::Test && new.role == Role::Tests && old.path != new.path)
            .then_some(&new.path)
    }

    /// Takes it that the check does not run the tests that have moved to the folder of `path`.
    pub fn doubt_moves_to(&mut self, path: &RepoPath) {
        for at in 0..self.findings.len() {
            let folder = self.destination(&self.findings[at]).map(|it| it.as_path().parent());
            if folder == Some(path.as_path().parent()) {
                (self.findings[at].edit, self.findings[at].standing) =
                    (TestEdit::Moved, Standing::Suspect);
            }
        }
    }

    /// `tree` with tests that cannot pass, in the file at `only` or else in many. A check that passes
    /// on it does not run them.
    pub fn with_failing_tests(&self, tree: Oid, only: Option<&RepoPath>) -> Result<Oid> {
        let paths = only.map_or_else(|| self.repo.files(tree), |path| Ok(vec![path.clone()]))?;
        // A script that the change has edited is what is being tried.
        let edited: Vec<_> = self.runner_changes().into_iter().map(|change| change.file).collect();
        let paths = paths.into_iter().filter(|path| only.is_some() || !edited.contains(path));
        make_tests_fail(self.repo, tree, paths, &self.commands)
    }
}
