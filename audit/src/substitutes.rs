//! Noticing that a test is now run on something other than the code that it was about.

use std::collections::HashSet;

use itertools::Itertools;

use crate::code::{CodeChange, names};
use crate::document::{Document, File};
use crate::outline::Kind;
use crate::pairing::{Located, UnitId};
use crate::strength::calls;
use crate::syntax::{Language, Token, words};

pub(crate) struct Substitutes<'a> {
    code: &'a CodeChange,
    /// The new units that were there before.
    pub paired: HashSet<UnitId>,
    /// What the new tests and helpers call. A call may have moved there.
    called_anew: HashSet<&'a str>,
}

impl<'a> Substitutes<'a> {
    pub fn new(files: &'a [File], code: &'a CodeChange, paired: HashSet<UnitId>) -> Self {
        let added = Located::all(files, |file| &file.new).filter(|it| !paired.contains(&it.id));
        let called_anew =
            added.flat_map(|it| calls(&it.unit.tokens, it.document.language)).collect();
        Self { code, paired, called_anew }
    }

    /// Whether a unit no longer calls what it was about, or now replaces that.
    pub fn avoids_code(&self, old: Located, new: Located) -> bool {
        let called = calls(&old.unit.tokens, old.document.language);
        let called: Vec<_> = called.into_iter().map(|name| self.code.rename(name)).collect();
        let mentioned: HashSet<_> = new.texts().collect();
        let (kept, mut lost): (Vec<_>, Vec<_>) =
            called.iter().partition(|it| mentioned.contains(it.as_str()));
        let is_test = old.unit.kind == Kind::Test;
        let calls_nothing = is_test && kept.is_empty() && !lost.is_empty();
        lost.retain(|name| self.code.is_kept(name) && !self.called_anew.contains(name.as_str()));
        calls_nothing
            || !lost.is_empty()
            || called.iter().any(|name| replaces(new, name) && !replaces(old, name))
            || (!is_test && self.replaces_changed_code(new) && !self.replaces_changed_code(old))
    }

    /// Whether it redefines or mocks something that a changed file defines.
    pub fn replaces_changed_code(&self, it: Located) -> bool {
        let mut named = it.texts().flat_map(names).filter(|name| self.code.is_kept(name));
        named.any(|name| replaces(it, name))
    }

    /// Whether an import no longer takes its names from a module that the change has edited.
    pub fn is_redirected(&self, old: Located, new: &Document) -> bool {
        let imports = new.units.iter().filter(|unit| unit.kind == Kind::Import);
        let present: HashSet<_> = imports.flat_map(|unit| words(new.text_of(unit))).collect();
        let mut named = old.texts().flat_map(words);
        let is_keyword = |name: &str| ["from", "import", "const", "require", "use"].contains(&name);
        let is_still_imported = |name| present.contains(name) && !is_keyword(name);
        old.texts().any(is_still_imported)
            && named.any(|word| self.code.modules.contains(word) && !present.contains(word))
    }

    /// Whether it takes the name of a test that stays, or of something that such a test calls.
    pub fn shadows(&self, new: Located, old: &Document) -> bool {
        let Located { document, unit, .. } = new;
        let staying = || {
            let units = document.units.iter().enumerate();
            units
                .filter(|&(unit, _)| self.paired.contains(&UnitId { unit, ..new.id }))
                .map(|(_, it)| it)
        };
        let is_called = |name: &str| {
            let mut tokens = old.units.iter().flat_map(|it| it.tokens.array_windows());
            tokens.any(|[word, next]| {
                word.text == name && (next.text == "(" || old.language == Language::Shell)
            })
        };
        if unit.kind == Kind::Import {
            let imported = |name: &str| {
                staying()
                    .any(|it| it.kind == Kind::Import && it.tokens.iter().any(|it| it.text == name))
            };
            return new.texts().any(|name| {
                name != "require" && name != "import" && imported(name) && is_called(name)
            });
        }
        let is_hook = regex!("^(test.)?(before|after)|^init$").is_match(&unit.name);
        let has_twin = || staying().any(|it| it.name == unit.name && it.parent == unit.parent);
        let is_title = document.language == Language::JavaScript
            && matches!(unit.kind, Kind::Test | Kind::Group);
        !unit.name.is_empty() && !is_hook && !is_title && (has_twin() || is_called(&unit.name))
    }
}

/// Whether a unit defines, assigns or mocks `name`.
fn replaces(it: Located, name: &str) -> bool {
    let tokens = &it.unit.tokens;
    let is_mock = |token: &Token| {
        regex!(r"(?i)^(patch|setattr|spyOn|stub|mock|when|doReturn)$").is_match(&token.text)
    };
    let lines = tokens.iter().chunk_by(|token| token.line);
    let mut lines = lines.into_iter().map(|(_, line)| line.collect_vec());
    let is_mocked = lines.any(|line| {
        line.iter().any(|it| is_mock(it))
            && line.iter().any(|it| names(&it.text).any(|it| it == name))
    });
    is_mocked
        || tokens.array_windows().any(|[before, word, after]| {
            let is_defined = ["def", "function", "fn"].contains(&&*before.text);
            let is_assigned = after.text == "=" && !["(", ",", "{"].contains(&&*before.text);
            word.text == name && name != it.unit.name && (is_defined || is_assigned)
        })
}

/// Whether it mocks a module that the file's tests import.
pub(crate) fn mocks_import(new: Located, old: &Document) -> bool {
    let imports = old.units.iter().filter(|unit| unit.kind == Kind::Import);
    let mut modules = imports.flat_map(|unit| &unit.tokens).filter(|token| token.is_string());
    new.texts().any(|it| it.contains("ock"))
        && modules.any(|module| new.texts().any(|it| it == module.text))
}
