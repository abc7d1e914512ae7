//! Lists of path patterns, read the way people write them in `.gitignore`.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use globset::{Candidate, ErrorKind, Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::document::quoted;

// Within these limits a glob that parses also compiles.
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_BRACES: usize = 32;

/// Patterns over repository-relative paths. A pattern covers what it names and all beneath it, and the
/// last pattern that covers a path decides. Cheap to clone.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Globs(Arc<Inner>);

#[derive(Default)]
struct Inner {
    patterns: Vec<String>,
    /// One for each pattern. Compiled on first use, which for most of a large plan is much later.
    matchers: OnceLock<Vec<Matcher>>,
    literals: OnceLock<Vec<String>>,
}

/// Names the first pattern of a list that cannot be used, and says why.
#[derive(Debug, thiserror::Error)]
#[error("{} is not a valid glob: {cause}", quoted(pattern))]
pub struct GlobError {
    /// Where the pattern stands in its list.
    pub(crate) index: usize,
    pattern: String,
    cause: String,
}

impl Globs {
    /// Refuses a pattern that is malformed, too large, or could match nothing in a repository.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self, GlobError> {
        let patterns: Vec<String> = patterns.into_iter().map(Into::into).collect();
        for (index, pattern) in patterns.iter().enumerate() {
            if let Err(cause) = translate(pattern) {
                return Err(GlobError { index, pattern: pattern.clone(), cause });
            }
        }
        Ok(Self(Arc::new(Inner { patterns, ..Inner::default() })))
    }

    /// Whether there are no patterns, in which case no path is covered.
    pub fn is_empty(&self) -> bool {
        self.0.patterns.is_empty()
    }

    /// As they were written, in order of rising precedence.
    pub fn patterns(&self) -> &[String] {
        &self.0.patterns
    }

    /// The patterns that name one path, with no wildcard, negation or trailing slash, as paths from the
    /// repository root. One that a later `!` pattern takes back is left out.
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        let literals = self.0.literals.get_or_init(|| {
            let negates = self.patterns().iter().any(|pattern| pattern.starts_with('!'));
            let paths = self.patterns().iter().filter_map(|pattern| literal(pattern));
            paths.filter(|path| !negates || self.matches(Path::new(path))).collect()
        });
        literals.iter().map(String::as_str)
    }

    /// Whether `path`, a file or a folder relative to the repository root, is covered.
    pub fn matches(&self, path: &Path) -> bool {
        let matchers = self.0.matchers.get_or_init(|| {
            let globs = self.patterns().iter().map(|pattern| translate(pattern));
            globs.map(|it| Matcher::compile(it.expect("`new` validates every pattern"))).collect()
        });
        // Going by components drops the trailing slash with which git lists folders.
        let ancestors = path.components().as_path().ancestors();
        let candidates: Vec<_> =
            ancestors.filter(|part| !part.as_os_str().is_empty()).map(Candidate::new).collect();
        let covers = |set: &Matcher| candidates.iter().any(|path| set.0.is_match_candidate(path));
        matchers
            .iter()
            .rposition(covers)
            .is_some_and(|last| !self.patterns()[last].starts_with('!'))
    }

    /// Adds patterns that take precedence over the present ones.
    pub fn append(&mut self, later: Self) {
        let patterns = [self.patterns(), later.patterns()].concat();
        self.0 = Arc::new(Inner { patterns, ..Inner::default() });
    }

    /// Exactly these files.
    pub fn of_files<'a>(files: impl Iterator<Item = &'a std::path::PathBuf>) -> Self {
        let patterns = files.map(|file| format!("/{}", escape(&file.to_string_lossy()))).collect();
        Self(Arc::new(Inner { patterns, ..Inner::default() }))
    }
}

/// One shell-like glob over whole paths.
pub(super) struct Matcher(GlobSet);

impl Matcher {
    pub(super) fn new(pattern: &str) -> Result<Self, String> {
        whole_path(pattern).map(Self::compile)
    }

    fn compile(readings: Vec<Glob>) -> Self {
        Self(GlobSet::new(readings).expect("a glob within the limits compiles"))
    }

    pub(super) fn is_match(&self, path: &Path) -> bool {
        self.0.is_match(path)
    }
}

/// A pattern that matches `path` and nothing else.
pub(super) fn escape(path: &str) -> String {
    let mut pattern = String::with_capacity(path.len());
    for character in path.chars() {
        pattern.extend(r"\*?[]{},!".contains(character).then_some('\\'));
        pattern.push(character);
    }
    pattern
}

/// The path that `pattern` spells out. Brackets count as themselves, as in `app/[id]/page.tsx`.
fn literal(pattern: &str) -> Option<String> {
    if pattern.starts_with('!') || pattern.ends_with('/') {
        return None;
    }
    let (mut path, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        path.push(match character {
            '*' | '?' | '{' => return None,
            '\\' => characters.next()?,
            _ => character,
        });
    }
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    (!parts.is_empty()).then(|| parts.join("/"))
}

/// Turns a `.gitignore` pattern into globs over whole paths.
fn translate(pattern: &str) -> Result<Vec<Glob>, String> {
    let pattern = pattern.strip_prefix('!').unwrap_or(pattern);
    if pattern.is_empty() {
        return Err("it is empty".into());
    }
    let mut parts: Vec<&str> =
        pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") {
        return Err("it cannot hold `..`; write it from the repository root".into());
    }
    if !pattern.trim_end_matches('/').contains('/') {
        parts.insert(0, "**");
    }
    // `target/**` is meant to cover the folder itself too.
    if let [.., folder, "**"] = parts[..]
        && !folder.contains(['*', '?'])
    {
        parts.pop();
    }
    whole_path(&if parts.is_empty() { "**".into() } else { parts.join("/") })
}

/// The readings of a shell-like glob. Brackets are a character class, and also themselves, since web
/// frameworks name folders `[id]`.
fn whole_path(pattern: &str) -> Result<Vec<Glob>, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    if pattern.matches('{').count() > MAX_BRACES {
        return Err(format!("it has more than {MAX_BRACES} `{{`"));
    }
    let mut literal = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some(next) if !next.is_alphanumeric() => literal.extend(['\\', next]),
                _ => return Err("folders are separated by `/`, not `\\`".into()),
            },
            '[' | ']' => literal.extend(['\\', character]),
            _ => literal.push(character),
        }
    }
    let build = |text| {
        GlobBuilder::new(text)
            .literal_separator(true)
            .backslash_escape(true)
            .empty_alternates(true)
            .build()
    };
    let mut readings = match build(pattern) {
        Ok(glob) if literal == pattern => return Ok(vec![glob]),
        Ok(glob) => vec![glob],
        Err(error) if matches!(error.kind(), ErrorKind::InvalidRange(..)) => Vec::new(),
        Err(error) => return Err(error.kind().to_string()),
    };
    match build(&literal) {
        Ok(glob) => readings.push(glob),
        Err(error) if readings.is_empty() => return Err(error.kind().to_string()),
        Err(_) => {}
    }
    Ok(readings)
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns() == other.patterns()
    }
}

impl fmt::Debug for Globs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.patterns().fmt(f)
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = GlobError;

    fn try_from(patterns: Vec<String>) -> Result<Self, GlobError> {
        Self::new(patterns)
    }
}

impl From<Globs> for Vec<String> {
    fn from(globs: Globs) -> Self {
        globs.patterns().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_cover_what_people_mean() {
        let cases: &[(&[&str], &[&str], &[&str])] = &[
            (&["src/api"], &["src/api", "src/api/a/b.rs"], &["src/api2", "x/src/api/a", "src"]),
            (&["src/api/"], &["src/api", "src/api/", "src/api/a"], &["src/api.rs"]),
            (&["./src"], &["src/a"], &["x/src/a"]),
            (&["/x"], &["x", "x/y"], &["a/x"]),
            (&["*.lock"], &["Cargo.lock", "a/b/.hidden.lock", "a\nb/c.lock"], &["lock"]),
            (&["target/"], &["target", "a/target/debug/x"], &["targets"]),
            (&["src/*.rs"], &["src/a.rs"], &["src/a/b.rs"]),
            (&["src/**"], &["src", "src/a/b"], &["x/src/a"]),
            (&["*/**"], &["a/b"], &["a"]),
            (&["src/**/*.{ts,tsx}"], &["src/a.ts", "src/a/b.tsx"], &["src/a.js"]),
            (&["src", "!src/gen", "src/gen/keep"], &["src/a", "src/gen/keep"], &["src/gen/a"]),
            (&["app/[id]/**"], &["app/[id]/page.tsx", "app/i/x"], &["app/x/y"]),
            (&["app/[post-id]"], &["app/[post-id]/page.tsx"], &["app/p"]),
            (&["."], &["a", "a/b"], &[]),
            (&["./"], &["a", "a/b"], &[]),
            (&["**"], &["a", "a/b"], &[]),
            (&[], &[], &["a"]),
        ];
        for (patterns, covered, others) in cases {
            let globs = Globs::new(patterns.iter().copied()).unwrap();
            for path in *covered {
                assert!(globs.matches(Path::new(path)), "{patterns:?} should cover {path:?}");
            }
            for path in *others {
                assert!(!globs.matches(Path::new(path)), "{patterns:?} should not cover {path:?}");
            }
        }
    }

    #[test]
    fn literals_are_the_paths_spelled_out() {
        let patterns = r"./a//b.rs /c app/[id]/p.tsx x\*y src/ *.rs a? {a,b} . gone !gone";
        let globs = Globs::new(patterns.split(' ')).unwrap();
        assert_eq!(globs.literals().collect::<Vec<_>>(), ["a/b.rs", "c", "app/[id]/p.tsx", "x*y"]);
    }

    #[test]
    fn the_largest_patterns_compile() {
        let nested = format!("{}a{}", "{b*,x/**/".repeat(MAX_BRACES), "}".repeat(MAX_BRACES));
        for pattern in
            [nested, "?".repeat(4000), "*a".repeat(2000), "[!é]".repeat(500), "a/**/".repeat(800)]
        {
            assert!(!Globs::new([pattern]).unwrap().matches(Path::new("z")));
        }
    }

    #[test]
    fn patterns_that_cannot_match_are_refused() {
        let nested = format!("{}a{}", "{b,".repeat(900), "}".repeat(900));
        for pattern in ["", "!", "src/[", "{a,b", "../x", "src\\api", &nested] {
            assert!(Globs::new([pattern]).is_err(), "{pattern}");
        }
        assert_eq!(Globs::new(["a", "b/["]).unwrap_err().index, 1);
    }
}
