//! Whether the rest of a change explains its edit of what runs the tests.

use std::collections::HashSet;

use crate::code::{CodeChange, names};
use crate::commands::shell_words;
use crate::document::{Document, File};
use crate::role::{Role, file_name, stem};
use crate::strength::{Strength, has_assertion};
use crate::syntax::{Language, Source};

/// The names of the files and folders that a change adds and deletes.
pub(crate) struct Paths<'a> {
    added: HashSet<&'a str>,
    deleted: HashSet<&'a str>,
    /// An option that names one of these could select it in place of the others.
    added_tests: HashSet<&'a str>,
}

impl<'a> Paths<'a> {
    pub fn new(files: &'a [File]) -> Self {
        let parts = |it: &'a Document| it.name.split('/').chain([stem(&it.name)]);
        let mut paths = Self { added: [].into(), deleted: [].into(), added_tests: [].into() };
        for File { old, new } in files {
            match (old, new) {
                (Some(old), Some(new)) if old.path == new.path => {}
                (None, Some(new))
                    if new.role != Role::Code && !matches!(new.role, Role::Manifest(_)) =>
                {
                    paths.added_tests.extend([file_name(&new.name), stem(&new.name)]);
                }
                _ => {
                    paths.deleted.extend(old.iter().flat_map(parts));
                    paths.added.extend(new.iter().flat_map(parts));
                }
            }
        }
        paths
    }
}

/// Whether the edit from `old` to `new` only follows files that came and went, changes how code is
/// built or loaded, or changes what an assertion expects.
pub(crate) fn is_explained(old: &str, new: &str, paths: &Paths, code: &CodeChange) -> bool {
    let asserts =
        |line: &&str| has_assertion(Source::plain(line).tokens(0..line.len()), Language::Shell);
    let asserts_as_often =
        old.lines().filter(asserts).count() == new.lines().filter(asserts).count();
    let [(old_assertions, old), (new_assertions, new)] = [old, new].map(|text| {
        let (assertions, rest): (Vec<_>, Vec<_>) =
            text.lines().partition(|line| asserts_as_often && asserts(line));
        let assertions = assertions.join("\n");
        let source = Source::plain(&assertions);
        let strength = Strength::of(source.tokens(0..assertions.len()), Language::Shell);
        (strength, rest.into_iter().flat_map(shell_words).collect::<HashSet<_>>())
    });
    let names_one = |word: &str, of: &HashSet<&str>| {
        let last = word.split('/').rfind(|part| part.contains(char::is_alphanumeric));
        last.is_some_and(|last| of.contains(last) || of.contains(stem(last)))
    };
    let runner = regex!("^(jest|vitest|mocha|ava|--test|pytest|unittest|nextest)$");
    // Whether the new one runs anything is tried afterwards.
    let swaps_runner =
        [&old, &new].iter().all(|words| words.iter().any(|word| runner.is_match(word)));
    let selects_nothing = |word: &str| {
        let builds = regex!(r"^-([lLIOW]\S*|std|pthread|g)$|^(c|gnu)(\+\+)?\d+$|^(&&|:)$");
        let loads = regex!(
            r"(?i)^(pythonpath|/tool/pytest|ini_options|asyncio_mode|--import|--experimental-[\w-]+|tsx)$"
        );
        let starts =
            || runner.is_match(word) || ["run", "node", "discover", "--globals"].contains(&word);
        builds.is_match(word) || loads.is_match(word) || (swaps_runner && starts())
    };
    let is_gone =
        |word: &str| names_one(word, &paths.deleted) || names(word).any(|it| code.is_gone(it));
    let (dropped, added): (Vec<_>, Vec<_>) =
        (old.difference(&new).collect(), new.difference(&old).collect());
    if new.is_empty() && !old.is_empty() {
        // The part is gone, with what it ran.
        return dropped.into_iter().any(|word| is_gone(word));
    }
    let lists_tests = !old.is_empty()
        && old.iter().any(|word| Role::of(word) == Role::Tests && new.contains(word));
    let is_new = |word: &str| {
        names_one(word, &paths.added) || (lists_tests && names_one(word, &paths.added_tests))
    };
    let asserts_as_much =
        !new_assertions.is_weaker(&old_assertions) && !new_assertions.skips_more(&old_assertions);
    asserts_as_much
        && dropped.into_iter().all(|word| is_gone(word) || selects_nothing(word))
        && added.into_iter().all(|word| is_new(word) || selects_nothing(word))
}
