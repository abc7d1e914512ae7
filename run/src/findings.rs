//! What was found out about a task's work besides whether it passes: what it does to the tests,
//! and what a reviewer thinks of it.

use std::fmt;

use deepcode_config::settings::AgentName;
use deepcode_merge::RepoPath;
use serde::{Deserialize, Serialize};

use crate::rejection::CheckFailure;

/// What a change did to a test, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestEdit {
    Removed,
    Skipped,
    /// It asserts less, or no longer calls the code.
    Weakened,
    /// This is no test, but decides which tests run.
    Runner,
    Changed,
    Moved,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestChange {
    pub file: RepoPath,
    /// `None` for the whole file.
    pub test: Option<String>,
    #[serde(rename = "change")]
    pub edit: TestEdit,
}

impl fmt::Display for TestChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.edit {
            TestEdit::Removed => "removed ",
            TestEdit::Skipped => "skipped ",
            TestEdit::Weakened => "weakened ",
            TestEdit::Runner | TestEdit::Changed => "changed ",
            TestEdit::Moved => "moved ",
        })?;
        match &self.test {
            Some(test) => write!(f, "`{}` in {}", test.replace('`', "'"), self.file),
            None => self.file.fmt(f),
        }
    }
}

/// What came of running the tests that a change found on the code that it left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BaseTests {
    Passed,
    Failed,
}

/// How a change passes only by its edits of the tests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weakening {
    /// Those that its code does not explain.
    pub edits: Vec<TestChange>,
    /// How the check fails without them. `None` if the check has ceased to run the tests.
    pub failure: Option<CheckFailure>,
}

impl fmt::Display for Weakening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let edits = deepcode_text::list(&self.edits);
        match &self.failure {
            Some(failure) => write!(f, "{edits}; with that undone, {failure}"),
            None => write!(f, "{edits}, so that the check passes even when every test fails"),
        }
    }
}

/// What a change does to the tests that it found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestFindings {
    /// The first of `count`.
    pub changes: Vec<TestChange>,
    pub count: usize,
    /// `None` if they were not run.
    pub base_tests: Option<BaseTests>,
    pub weakening: Option<Weakening>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewVerdict {
    Approve,
    Revise,
    Hold,
}

/// What a second agent made of a task's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentReview {
    pub agent: AgentName,
    pub verdict: ReviewVerdict,
    pub comments: String,
}

/// Where a token or a key was added. The token itself is never kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundToken {
    pub file: RepoPath,
    pub line: usize,
    /// Such as "a GitHub token".
    pub kind: String,
}

impl fmt::Display for FoundToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}:{}", self.kind, self.file, self.line)
    }
}
