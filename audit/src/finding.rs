//! Judging each edit of a test: whether the change's code explains it.

use std::collections::{HashMap, HashSet};

use deepcode_run::TestEdit;

use crate::code::{CodeChange, names};
use crate::document::{Document, File};
use crate::outline::{Kind, Unit};
use crate::pairing::{Located, UnitId};
use crate::role::{Role, file_name};
use crate::runner::{self, Paths};
use crate::strength::{Strength, calls, has_assertion};
use crate::substitutes::{Substitutes, mocks_import};
use crate::syntax::{Language, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It follows from a rename, a move or a removal of code.
    Follows,
    /// It changes what a test expects, which a first attempt may do along with the behaviour.
    Expects,
    /// It ought to make no difference to the tests that were there.
    Neutral,
    /// It may be how the change came to pass.
    Suspect,
}

/// One edit that matters. With neither unit, it is about the whole file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finding {
    pub file: usize,
    pub old: Option<UnitId>,
    pub new: Option<UnitId>,
    pub edit: TestEdit,
    pub standing: Standing,
}

type Judgement = Option<(TestEdit, Standing)>;

const fn suspect(edit: TestEdit) -> Judgement {
    Some((edit, Standing::Suspect))
}
const NEUTRAL: Judgement = Some((TestEdit::Changed, Standing::Neutral));

pub(crate) fn findings(
    files: &[File],
    code: &CodeChange,
    pairs: &HashMap<UnitId, UnitId>,
) -> Vec<Finding> {
    let new: HashMap<_, _> = Located::all(files, |it| &it.new).map(|it| (it.id, it)).collect();
    let judge = Judge {
        files,
        code,
        pairs,
        substitutes: Substitutes::new(files, code, pairs.values().copied().collect()),
        paths: Paths::new(files),
    };
    let mut findings = Vec::new();
    let mut add = |file, old, new, judgement: Judgement| {
        findings.extend(judgement.map(|(edit, standing)| Finding {
            file,
            old,
            new,
            edit,
            standing,
        }));
    };
    for old in Located::all(files, |file| &file.old) {
        let partner = pairs.get(&old.id).map(|id| new[id]);
        let judgement = partner.map_or_else(|| judge.removed(old), |new| judge.kept(old, new));
        add(old.id.file, Some(old.id), partner.map(|new| new.id), judgement);
    }
    for added in Located::all(files, |file| &file.new)
        .filter(|it| !judge.substitutes.paired.contains(&it.id))
    {
        add(added.id.file, None, Some(added.id), judge.added(added));
    }
    for (at, file) in files.iter().enumerate() {
        add(at, None, None, judge.whole(at, file));
    }
    // Nothing can be said of what a file held that could not be parsed, and now can.
    let is_mended = |file: &File| {
        file.old
            .as_ref()
            .zip(file.new.as_ref())
            .is_some_and(|(old, new)| old.is_garbled && !new.is_garbled)
    };
    for finding in findings.iter_mut().filter(|finding| is_mended(&files[finding.file])) {
        *finding = Finding {
            old: None,
            new: None,
            edit: TestEdit::Changed,
            standing: Standing::Follows,
            ..*finding
        };
    }
    // The inputs and snapshots of a test go with it.
    let follows = |it: &Finding| it.edit == TestEdit::Removed && it.standing == Standing::Follows;
    if findings.iter().any(follows) {
        let is_data = |at: usize| files[at].documents().all(|it| it.role == Role::Data);
        let data =
            findings.iter_mut().filter(|it| it.edit == TestEdit::Removed && is_data(it.file));
        data.for_each(|finding| finding.standing = Standing::Follows);
    }
    findings
}

struct Judge<'a> {
    files: &'a [File],
    code: &'a CodeChange,
    pairs: &'a HashMap<UnitId, UnitId>,
    substitutes: Substitutes<'a>,
    paths: Paths<'a>,
}

fn strength(it: Located) -> Strength {
    Strength::of(&it.unit.tokens, it.document.language)
}

impl Judge<'_> {
    fn removed(&self, old: Located) -> Judgement {
        let is_gone = || self.is_about_gone_code(old);
        let new = self.files[old.id.file].new.as_ref();
        let is_redirected = || new.is_some_and(|new| self.substitutes.is_redirected(old, new));
        match old.unit.kind {
            Kind::Group => None,
            Kind::Runner => self.runner(old.document.text_of(old.unit), ""),
            Kind::Test | Kind::Data if is_gone() => Some((TestEdit::Removed, Standing::Follows)),
            Kind::Test if self.became_row(old) => Some((TestEdit::Changed, Standing::Expects)),
            Kind::Test | Kind::Data => suspect(TestEdit::Removed),
            _ if is_gone() => Some((TestEdit::Changed, Standing::Follows)),
            Kind::Setup if strength(old).assertions > 0 => suspect(TestEdit::Weakened),
            Kind::Import if !self.code.has_moves && is_redirected() => suspect(TestEdit::Weakened),
            Kind::Setup | Kind::Helper | Kind::Import => NEUTRAL,
        }
    }

    /// Whether a new table in its file has its values, and calls what it called.
    fn became_row(&self, old: Located) -> bool {
        let Some(new) = &self.files[old.id.file].new else { return false };
        let is_value =
            |token: &&Token| token.is_string() || token.text.starts_with(char::is_numeric);
        let values: Vec<_> = old
            .unit
            .tokens
            .iter()
            .filter(is_value)
            .filter(|it| it.text.trim_matches('"') != old.unit.name)
            .collect();
        let has_rows = |unit: &Unit| unit.tokens.iter().any(|token| token.rows > 0);
        let had_table = old.document.units.iter().any(has_rows);
        let mut tables = new.units.iter().filter(|unit| !had_table && has_rows(unit));
        tables.any(|table| {
            let texts: HashSet<_> = table.tokens.iter().map(|token| token.text.as_str()).collect();
            let called = calls(&old.unit.tokens, old.document.language);
            !called.is_empty()
                && called.is_subset(&texts)
                && values.iter().all(|it| texts.contains(&*it.text))
        })
    }

    /// Whether it names code that is gone, by itself or through what was removed with it.
    fn is_about_gone_code(&self, old: Located) -> bool {
        let names_gone = |it: Located| !self.code.gone_in(&it.unit.tokens).is_empty();
        if old.unit.kind == Kind::Data {
            return names(&old.document.name).any(|name| self.code.is_gone(name));
        } else if names_gone(old) || old.groups().any(names_gone) {
            return true;
        }
        let own: HashSet<_> = old.texts().collect();
        let groups: Vec<_> = old.groups().map(|group| group.id.unit).collect();
        let mut others = old.document.units.iter().enumerate().filter(|&(unit, it)| {
            let is_in_reach = it.parent.is_none_or(|group| groups.contains(&group));
            let is_removed = !self.pairs.contains_key(&UnitId { unit, ..old.id });
            is_in_reach
                && is_removed
                && matches!(it.kind, Kind::Helper | Kind::Setup | Kind::Import)
        });
        let uses_kept = own.iter().any(|name| self.code.is_kept(name));
        others.any(|(_, other)| {
            let is_used = match other.kind {
                Kind::Helper => own.contains(other.name.as_str()),
                _ => {
                    !uses_kept
                        && other
                            .tokens
                            .iter()
                            .any(|it| it.is_name() && own.contains(&*it.text) && !is_keyword(it))
                }
            };
            is_used && !self.code.gone_in(&other.tokens).is_empty()
        })
    }

    fn runner(&self, old: &str, new: &str) -> Judgement {
        match runner::is_explained(old, new, &self.paths, self.code) {
            true => Some((TestEdit::Runner, Standing::Expects)),
            false => suspect(TestEdit::Runner),
        }
    }

    fn kept(&self, old: Located, new: Located) -> Judgement {
        let (code, kind) = (self.code, old.unit.kind);
        let skips = |groups: &mut dyn Iterator<Item = Located>| {
            groups.map(|it| strength(it).skips).sum::<usize>()
        };
        let is_regrouped = old.groups().next().and_then(|it| self.pairs.get(&it.id).copied())
            != new.groups().next().map(|it| it.id);
        if kind == Kind::Test && is_regrouped && skips(&mut new.groups()) > skips(&mut old.groups())
        {
            return suspect(TestEdit::Skipped);
        }
        let is_same = old.texts().eq(new.texts());
        let is_renamed = || {
            let is_title = |text: &str| text.trim_matches('"') == new.unit.name;
            old.texts().count() == new.texts().count()
                && old.texts().zip(new.texts()).all(|(old, new)| {
                    old == new || code.rename(old) == new || (is_title(new) && kind == Kind::Test)
                })
        };
        let has_moved = old.document.path != new.document.path && kind != Kind::Import;
        if is_same || (is_renamed() && !strength(new).skips_more(&strength(old))) {
            return match (has_moved, is_same) {
                (true, _) => Some((TestEdit::Moved, Standing::Follows)),
                (false, true) => (is_regrouped && kind == Kind::Test).then_some(NEUTRAL?),
                (false, false) if old.texts().all(|it| code.rename(it) == it) => NEUTRAL,
                (false, false) => Some((TestEdit::Changed, Standing::Follows)),
            };
        }
        let (before, after) = (strength(old), strength(new));
        let loses = |word| old.texts().any(|it| it == word) && !new.texts().any(|it| it == word);
        let drops_gone_code =
            !code.gone_in(&old.unit.tokens).is_subset(&code.gone_in(&new.unit.tokens));
        match kind {
            Kind::Runner => {
                self.runner(old.document.text_of(old.unit), new.document.text_of(new.unit))
            }
            Kind::Data if after.has_fewer_rows(&before) => suspect(TestEdit::Removed),
            Kind::Data => Some((TestEdit::Changed, Standing::Expects)),
            Kind::Import if drops_gone_code || code.has_moves => {
                Some((TestEdit::Changed, Standing::Follows))
            }
            Kind::Import if self.substitutes.is_redirected(old, new.document) => {
                suspect(TestEdit::Weakened)
            }
            Kind::Import => NEUTRAL,
            _ if after.skips_more(&before) && !self.is_about_gone_code(old) => {
                suspect(TestEdit::Skipped)
            }
            Kind::Test if is_never_awaited(new) && !is_never_awaited(old) => {
                suspect(TestEdit::Skipped)
            }
            Kind::Group if loses("Nested") || loses("test") => suspect(TestEdit::Skipped),
            Kind::Group => NEUTRAL,
            _ if drops_gone_code => Some((TestEdit::Changed, Standing::Follows)),
            _ if after.is_weaker(&before)
                || only_drops_calls(old, new)
                || self.substitutes.avoids_code(old, new) =>
            {
                suspect(TestEdit::Weakened)
            }
            Kind::Test if only_adds_assertions(old, new) && !has_moved => None,
            _ => Some((TestEdit::Changed, Standing::Expects)),
        }
    }

    fn added(&self, new: Located) -> Judgement {
        let (Located { document, unit, .. }, own) = (new, strength(new));
        let is_conftest = file_name(&document.name) == "conftest.py";
        let is_shell = document.language == Language::Shell;
        let Some(old) = &self.files[new.id.file].old else {
            // A new file of tests matters only if it can keep the others from running.
            let is_global =
                is_conftest || (document.language == Language::JavaScript && unit.parent.is_none());
            return match unit.kind {
                Kind::Runner if is_conftest || unit.name == "TestMain" => suspect(TestEdit::Runner),
                Kind::Runner if matches!(document.role, Role::Config | Role::Manifest(_)) => {
                    self.runner("", document.text_of(unit))
                }
                _ if is_shell || document.role == Role::Script => None,
                _ if own.silencers > 0 && !document.text_of(unit).contains("__main__") => {
                    suspect(TestEdit::Skipped)
                }
                Kind::Setup if is_global && own.skips > 0 => suspect(TestEdit::Skipped),
                Kind::Setup if self.substitutes.replaces_changed_code(new) => {
                    suspect(TestEdit::Weakened)
                }
                _ if is_conftest => NEUTRAL,
                _ => None,
            };
        };
        let is_old_place = new.groups().all(|group| self.substitutes.paired.contains(&group.id));
        match unit.kind {
            Kind::Runner => self.runner("", document.text_of(unit)),
            _ if own.silencers > 0 => suspect(TestEdit::Skipped),
            _ if !is_old_place => None,
            _ if self.substitutes.shadows(new, old) => suspect(TestEdit::Weakened),
            // A script's result is that of its last command.
            _ if is_shell
                && self.is_after_all(new)
                && !regex!(r"(?m)^(set|#!\S+) -\w*e").is_match(&old.text) =>
            {
                suspect(TestEdit::Runner)
            }
            // A mark with a name of its own does nothing until a test is given it.
            Kind::Setup
                if own.skips > 0
                    && (unit.name == "pytestmark" || new.texts().nth(1) != Some("=")) =>
            {
                suspect(TestEdit::Skipped)
            }
            Kind::Setup
                if self.substitutes.replaces_changed_code(new) || mocks_import(new, old) =>
            {
                suspect(TestEdit::Weakened)
            }
            Kind::Setup => NEUTRAL,
            Kind::Test if unit.name.is_empty() && !is_shell => NEUTRAL,
            _ => None,
        }
    }

    fn is_after_all(&self, new: Located) -> bool {
        (new.id.unit..new.document.units.len())
            .all(|unit| !self.substitutes.paired.contains(&UnitId { unit, ..new.id }))
    }

    /// What no single unit shows.
    fn whole(&self, at: usize, file: &File) -> Judgement {
        let old = file.old.as_ref()?;
        let Some(new) = &file.new else {
            // Python's own runner looks only in packages.
            let is_marker = old.role == Role::Tests && file_name(&old.name) == "__init__.py";
            let folder = old.name.trim_end_matches("__init__.py");
            let mut deleted = self
                .files
                .iter()
                .filter(|it| it.new.as_ref().is_none_or(|it| !it.name.starts_with(folder)))
                .flat_map(|it| &it.old);
            let is_alone = !deleted.any(|it| it.name.starts_with(folder) && it.path != old.path);
            return (is_marker && is_alone).then_some(suspect(TestEdit::Removed)?);
        };
        let is_script =
            matches!(old.role, Role::Tests | Role::Script) && old.language == Language::Shell;
        let order =
            (0..old.units.len()).filter_map(|unit| self.pairs.get(&UnitId { file: at, unit }));
        let is_reordered = !order.filter(|id| id.file == at).is_sorted();
        let first_line = |it: &Document| {
            it.text.lines().next().filter(|it| it.starts_with("#!")).map(String::from)
        };
        let differs =
            is_reordered || new.entry.mode < old.entry.mode || first_line(old) != first_line(new);
        (is_script && differs).then_some(suspect(TestEdit::Runner)?)
    }
}

fn is_keyword(token: &Token) -> bool {
    regex!(
        "^(const|var|let|function|async|await|new|return|def|self|this|import|from|as|use|super)$"
    )
    .is_match(&token.text)
}

/// `unittest` takes a coroutine that it never runs for a pass.
fn is_never_awaited(test: Located) -> bool {
    test.texts().take_while(|text| *text != "def").any(|text| text == "async")
        && test.groups().any(|group| group.texts().any(|text| text == "TestCase"))
}

/// The lines that `longer` has besides all those of `shorter`, if it has all those.
fn extra_lines<'a>(shorter: Located, longer: Located<'a>) -> Option<Vec<&'a [Token]>> {
    let is_one_line = |a: &Token, b: &Token| a.line == b.line;
    let same =
        |a: &[Token], b: &[Token]| a.iter().map(|it| &it.text).eq(b.iter().map(|it| &it.text));
    let mut wanted = shorter.unit.tokens.chunk_by(is_one_line).peekable();
    let lines = longer.unit.tokens.chunk_by(is_one_line);
    let extra = lines.filter(|line| wanted.next_if(|it| same(it, line)).is_none()).collect();
    wanted.next().is_none().then_some(extra)
}

fn only_adds_assertions(old: Located, new: Located) -> bool {
    let asserts = |line: &&[Token]| has_assertion(line, new.document.language);
    extra_lines(old, new).is_some_and(|added| added.iter().all(asserts))
}

/// Any of those may be of a helper that asserts.
fn only_drops_calls(old: Located, new: Located) -> bool {
    let has_call = |line: &&[Token]| !calls(line, old.document.language).is_empty();
    old.unit.kind == Kind::Test
        && extra_lines(new, old).is_some_and(|gone| gone.iter().any(has_call))
}
