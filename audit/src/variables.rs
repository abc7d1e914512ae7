//! Which variables a project's tests read.

use deepcode_merge::{Oid, Repo, RepoPath, Result};

use crate::commands::Commands;
use crate::document::read;
use crate::role::Role;
use crate::syntax::Language;

/// Those of `names` that the tests of `commit` read, each with a file that does so. `None` stands
/// for the `checks` themselves.
pub fn read_by_tests<'n>(
    repo: &Repo,
    commit: Oid,
    checks: &[&str],
    names: &[&'n str],
) -> Result<Vec<(&'n str, Option<RepoPath>)>> {
    let commands = Commands::new(repo, commit, checks)?;
    let mut found: Vec<_> = names
        .iter()
        .filter(|name| checks.iter().any(|it| reads(it, name)))
        .map(|name| (*name, None))
        .collect();
    for path in repo.files_with_words(commit, names)? {
        let name = path.as_path().to_string_lossy();
        let Some(entry) = repo.entry(commit, &path)? else { continue };
        let (role, text) = (commands.role(&name), read(repo, entry)?.unwrap_or_default());
        let is_test = match role {
            Role::Tests | Role::Script | Role::Config => true,
            Role::Code => name.ends_with(".rs") && text.contains("cfg(test)"),
            Role::Data | Role::Manifest(_) => false,
        };
        for &variable in names {
            // Tests usually learn of a database from the project's own settings.
            let is_service =
                regex!("(DATABASE|DB|POSTGRES|PG|MYSQL|MONGO|REDIS|AMQP)\\w*_(URL|URI|DSN)$")
                    .is_match(variable);
            let counts = is_test || (is_service && Language::of(&name).is_some());
            if counts && reads(&text, variable) && !found.iter().any(|(it, _)| *it == variable) {
                found.push((variable, Some(path.clone())));
            }
        }
    }
    Ok(found)
}

/// Whether `text` reads the variable, and does not give it a value of its own.
fn reads(text: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let uses = text.match_indices(name).map(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + name.len()..]);
        (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default())
    });
    let uses: Vec<_> = uses
        .filter(|(before, after)| !before.ends_with(is_word) && !after.starts_with(is_word))
        .collect();
    let sets = |(before, after): &(&str, &str)| {
        regex!(r#"(?i)(set|del|unset|stub|remove)_?(env|var)\W+$|(delete|unset|del) [\w.\['"]*$|\.pop\(\W*$"#).is_match(before)
            || regex!(r#"^['"]?\]?\s*=[^=]|^['"]\s*:"#).is_match(after)
    };
    let gets = |(before, after): &(&str, &str)| {
        regex!(r"(?i)\$\{?$|env\w*\W+(\w+\W+)?$").is_match(before)
            || regex!("(?i)env").is_match(after)
    };
    uses.iter().any(gets) && !uses.iter().any(sets)
}
