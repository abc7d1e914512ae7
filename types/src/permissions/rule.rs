//! One rule, such as `deny bash(git push *)`.

use std::path::Path;
use std::str::FromStr;

use derive_more::Display;
use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::Decision;

/// A decision for the calls of some tools, or for those whose argument matches a pattern.
#[derive(Clone, Debug, Display, Serialize, Deserialize)]
#[display("{text}")]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    text: String,
    /// What happens to a call that matches.
    pub decision: Decision,
    tool: String,
    pattern: Option<String>,
    /// The pattern, if it can be read as a path.
    glob: Option<GlobMatcher>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rule:?} is not a rule: {cause}")]
pub struct InvalidRule {
    rule: String,
    cause: String,
}

/// What a rule's pattern is matched against.
#[derive(Clone, Copy)]
pub enum RuleSubject<'a> {
    /// A file with every symlink resolved, the working folder, and the home folder.
    Path(&'a Path, &'a Path, Option<&'a Path>),
    /// One part of a command, or an address.
    Text(&'a str),
}

const WRITERS: [&str; 2] = ["write_file", "edit_file"];
const FILE_TOOLS: [&str; 5] = ["read_file", "write_file", "edit_file", "glob", "grep"];

impl FromStr for Rule {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let invalid = |cause: &str| InvalidRule { rule: text.into(), cause: cause.into() };
        let shape =
            || invalid("write allow, ask or deny and a tool, as in `deny bash(git push *)`");
        let (word, rest) = text.trim().split_once(char::is_whitespace).ok_or_else(shape)?;
        let decision = word.parse().map_err(|_| shape())?;
        let (tool, pattern) = match rest.split_once('(') {
            Some((tool, rest)) => {
                (tool.trim(), Some(rest.strip_suffix(')').ok_or_else(shape)?.trim()))
            }
            None => (rest.trim(), None),
        };
        let is_name = tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-.*".contains(c));
        // Other agents write `git push:*`, which would match nothing here.
        let is_foreign = tool == "bash" && pattern.is_some_and(|pattern| pattern.ends_with(":*"));
        if tool.is_empty() || !is_name || pattern == Some("") || is_foreign {
            return Err(shape());
        }
        let glob = match pattern.map(path_glob).transpose() {
            Err(error) if FILE_TOOLS.contains(&tool) => {
                return Err(invalid(&error.kind().to_string()));
            }
            glob => glob.ok().flatten(),
        };
        let pattern = pattern.map(String::from);
        Ok(Self { text: text.trim().into(), decision, tool: tool.into(), pattern, glob })
    }
}

impl Rule {
    /// The tool's name, in which `*` stands for anything.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    pub fn allows(&self) -> bool {
        self.decision == Decision::Allow
    }

    pub fn denies(&self) -> bool {
        self.decision == Decision::Deny
    }

    /// Whether it is about `tool`. Either way of writing a file can do the other's work.
    pub fn names(&self, tool: &str) -> bool {
        wildcard(&self.tool, tool)
            || WRITERS.contains(&tool) && WRITERS.contains(&self.tool.as_str())
    }

    /// Whether it applies to a call of `tool` on `argument`.
    pub fn matches(&self, tool: &str, argument: RuleSubject<'_>) -> bool {
        if !self.names(tool) {
            return false;
        }
        let Some(pattern) = &self.pattern else { return true };
        match argument {
            RuleSubject::Text(text) => {
                wildcard(pattern, text)
                    || pattern.strip_suffix(" *").is_some_and(|bare| wildcard(bare, text))
            }
            RuleSubject::Path(real, dir, home) => {
                let as_written = if pattern.starts_with('/') {
                    Some(real.to_owned())
                } else if pattern.starts_with("~/") {
                    let rest = home.and_then(|home| real.strip_prefix(home).ok());
                    rest.map(|rest| Path::new("~").join(rest))
                } else {
                    // A rule that restricts also holds for that name outside the working folder.
                    let outside = (!self.allows()).then_some(real);
                    real.strip_prefix(dir).ok().or(outside).map(Path::to_owned)
                };
                let pair = self.glob.as_ref().zip(as_written);
                pair.is_some_and(|(glob, path)| path.ancestors().any(|it| glob.is_match(it)))
            }
        }
    }
}

/// As in `.gitignore`, a name without a slash matches at any depth.
pub fn path_glob(pattern: &str) -> Result<GlobMatcher, globset::Error> {
    let pattern = pattern.trim_end_matches('/');
    let pattern = match pattern.strip_prefix("./") {
        Some(anchored) => anchored.to_owned(),
        None if pattern.contains('/') => pattern.to_owned(),
        None => format!("**/{pattern}"),
    };
    Ok(GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher())
}

/// Whether `text` is `pattern`, with anything in place of each `*`.
fn wildcard(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl TryFrom<String> for Rule {
    type Error = InvalidRule;

    fn try_from(text: String) -> Result<Self, InvalidRule> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_that_would_never_match_is_refused() {
        for text in [
            "",
            "deny",
            "forbid bash",
            "deny bash(rm",
            "deny bash rm",
            "deny bash(rm:*)",
            "deny grep([)",
            "ask bash()",
        ] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
        assert!("deny bash([ *)".parse::<Rule>().is_ok());
    }
}
