//! What never belongs in a commit: tokens, very large files, and folders that tools fill.

use std::collections::{BTreeSet, HashSet};

use deepcode_config::settings::Checks;
use deepcode_merge::{Change, Oid, Repo, RepoPath, Result};
use deepcode_run::{FoundToken, Rejection, Rule};

use crate::role::Role;

/// A larger file is not searched for tokens.
const SEARCHED: u64 = 64 << 20;

/// Why the `changes` to `parent` may not be committed, if there is a reason. `claims` are the
/// files that the task was told to write.
pub fn unfit(
    repo: &Repo,
    parent: Oid,
    changes: &[Change],
    checks: &Checks,
    claims: &[String],
) -> Result<Option<Rejection>> {
    let paths = generated_folders(repo, parent, changes, claims)?;
    if !paths.is_empty() {
        return Ok(Some(Rejection::Rule { rule: Rule::Generated, paths }));
    }
    let (mut large, mut found) = (Vec::new(), Vec::new());
    let limit = checks.max_file_size;
    for change in changes {
        let Some(entry) = change.after.filter(|entry| entry.is_file()) else { continue };
        // A file in LFS is only a short pointer here.
        let size_before = change.before.map(|old| repo.size(old)).transpose()?;
        if repo.size(entry)? > limit && size_before.is_none_or(|size| size <= limit) {
            large.push(change.path.clone());
        } else if !checks.allow_secrets.matches(change.path.as_path()) {
            found.extend(new_tokens(repo, parent, change)?);
        }
    }
    Ok(match (large.is_empty(), found.is_empty()) {
        (_, false) => Some(Rejection::Tokens { found }),
        (false, _) => Some(Rejection::Rule { rule: Rule::TooLarge, paths: large }),
        (true, true) => None,
    })
}

fn new_tokens(repo: &Repo, parent: Oid, change: &Change) -> Result<Vec<FoundToken>> {
    /// Each costs a search of the parent, and a few are enough to say what is wrong.
    const MOST: usize = 10;
    let text = |entry| Result::<_>::Ok(repo.file_up_to(entry, SEARCHED)?.unwrap_or_default());
    let new = change.after.map(text).transpose()?.unwrap_or_default();
    // Without its zero bytes, ASCII in UTF-16 is ASCII.
    let new = String::from_utf8_lossy(&new).replace('\0', "");
    let mut tokens = deepcode_secrets::tokens(&new).peekable();
    let old = change
        .before
        .filter(|_| tokens.peek().is_some())
        .map(text)
        .transpose()?
        .unwrap_or_default();
    let old = String::from_utf8_lossy(&old).replace('\0', "");
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for (kind, range) in tokens {
        let token = &new[range.clone()];
        // One that the repository has already was only moved or copied.
        if found.len() < MOST
            && seen.insert(token)
            && !old.contains(token)
            && !has_token(repo, parent, token)?
        {
            let line = new[..range.start].matches('\n').count() + 1;
            found.push(FoundToken { file: change.path.clone(), line, kind: kind.into() });
        }
    }
    Ok(found)
}

fn has_token(repo: &Repo, commit: Oid, token: &str) -> Result<bool> {
    let longest_line = token.lines().max_by_key(|line| line.len()).unwrap_or(token);
    Ok(!repo.files_with_words(commit, &[longest_line])?.is_empty())
}

/// The new folders among `changes` that hold dependencies or the output of a build.
fn generated_folders(
    repo: &Repo,
    parent: Oid,
    changes: &[Change],
    claims: &[String],
) -> Result<Vec<RepoPath>> {
    let by_name = regex!(
        r"(?x)^((?:.*?/)??(?:
            node_modules | bower_components | __pycache__ | \.(?:pytest|mypy|ruff|parcel|zig)[_-]cache
          | \.tox | \.nox | \.gradle | \.next | \.nuxt | \.svelte-kit | \.turbo | \.terraform
          | \.dart_tool | \.stack-work | dist-newstyle | \.pnpm-store | [^/]+\.egg-info
          | htmlcov | \.nyc_output
        ))(?:/|$)"
    );
    let by_content = regex!(
        r"(?x)^(.+?)/(?:pyvenv\.cfg | CACHEDIR\.TAG | CMakeCache\.txt | \.rustc_info\.json | conda-meta/history)$
        | ^((?:.*/)?(?:target|build|_build|out|obj|bin))/.*\.(?:class|o|obj|rlib|beam|pdb|pyc)$
        | ^(build)/lib/.*\.py$
        | ^((?:.*/)?dist)/(?:assets/)?[^/]*\.(?:whl|tar\.gz|js|mjs|cjs|map)$
        | ^((?:.*/)?coverage)/(?:lcov\.info|lcov-report/.*|coverage-final\.json)$
        | ^((?:.*/)?vendor)/autoload\.php$"
    );
    let mut folders = BTreeSet::new();
    for change in changes.iter().filter(|change| change.before.is_none()) {
        let name = change.path.as_path().to_string_lossy();
        let found = by_name.captures(&name).or_else(|| by_content.captures(&name));
        let is_fixture = || {
            Role::of(&name) == Role::Data
                && regex!("fixtures?/|testdata/").is_match(&name)
                && !name.contains("__pycache__")
        };
        if let Some(found) = found.filter(|_| !is_fixture() && !claims.iter().any(|it| *it == name))
        {
            folders.extend(found.iter().skip(1).flatten().map(|it| RepoPath::new(it.as_str())));
        }
    }
    let mut new = Vec::new();
    for folder in folders {
        if !repo.is_folder(parent, &folder)?
            && new.last().is_none_or(|last| !folder.is_within(last))
        {
            new.push(folder);
        }
    }
    Ok(new)
}
