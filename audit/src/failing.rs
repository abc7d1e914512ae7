//! Making tests fail, to learn whether a check runs them. They still compile and load.

use deepcode_merge::{Entry, Oid, Repo, RepoPath, Result};

use crate::commands::Commands;
use crate::document::Document;
use crate::outline::{Kind, Unit};
use crate::role::Role;
use crate::syntax::Language;

/// This many files are tried, spread over all that there are.
const MOST_FILES: usize = 40;

/// `tree`, in which the tests in some of `paths` cannot pass.
pub(crate) fn make_tests_fail(
    repo: &Repo,
    tree: Oid,
    paths: impl Iterator<Item = RepoPath>,
    commands: &Commands,
) -> Result<Oid> {
    let may_hold_tests = |path: &RepoPath| {
        let name = path.as_path().to_string_lossy();
        Role::of(&name) == Role::Tests || name.ends_with(".rs")
    };
    let paths: Vec<_> = paths.filter(may_hold_tests).collect();
    let (mut others, mut scripts) = (Vec::new(), Vec::new());
    for path in paths.iter().step_by(paths.len() / MOST_FILES + 1) {
        let Some(entry) = repo.entry(tree, path)? else { continue };
        let document = Document::load(repo, path, entry, commands)?;
        if let Some(text) = failing(&document) {
            let edit = (path.clone(), Some(Entry { id: repo.write_blob(text.into())?, ..entry }));
            if document.language == Language::Shell { &mut scripts } else { &mut others }
                .push(edit);
        }
    }
    // Beside tests in another language, a script is more likely there to run those.
    repo.edit_tree(tree, if others.is_empty() { &scripts } else { &others })
}

fn failing(document: &Document) -> Option<String> {
    let mut tests = document.units.iter().filter(|unit| unit.kind == Kind::Test).peekable();
    tests.peek()?;
    if matches!(document.language, Language::Shell | Language::Other) {
        // A shell runs this, and any other language refuses it.
        return Some("exit 1\n".into());
    }
    let mut insertions: Vec<_> = tests.filter_map(|test| insertion(document, test)).collect();
    insertions.sort_unstable();
    let mut text = document.text.clone();
    insertions.iter().rev().for_each(|(at, statement)| text.insert_str(*at, statement));
    (!insertions.is_empty()).then_some(text)
}

/// A last statement for `test`, and where that goes.
fn insertion(document: &Document, test: &Unit) -> Option<(usize, String)> {
    let text = document.text_of(test);
    let statement = match document.language {
        _ if text.starts_with("//") => return None,
        Language::Python => {
            let body = regex!(r"(?s)\bdef .*?:[ \t]*\n+([ \t]+)").captures(text);
            let indent = body.as_ref().map_or("", |body| &body[1]);
            return Some((test.range.end, format!("\n{indent}assert False")));
        }
        Language::JavaScript if test.name.is_empty() => {
            return Some((test.range.end, "\n;throw new Error()\n".into()));
        }
        Language::JavaScript => "\n;throw new Error()\n",
        Language::Go => "\npanic(0)\n",
        Language::Rust => "\n;panic!()\n",
        Language::Java | Language::Shell | Language::Other => "\nif (true) throw new Error();\n",
    };
    let end = test.tokens.iter().rfind(|token| token.text == "}")?;
    Some((end.at, statement.into()))
}
