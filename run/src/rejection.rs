//! Why a task's work was refused.

use std::fmt;

use deepcode_config::plan::TaskName;
use deepcode_merge::{Conflict, RepoPath};
use deepcode_text::{abridge, list};
use serde::{Deserialize, Serialize};

use crate::findings::{AgentReview, FoundToken, Weakening};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Rejection {
    /// It does not merge with what was accepted meanwhile.
    Conflict {
        conflicts: Vec<Conflict>,
    },
    /// A repair left these conflicts unresolved.
    Markers {
        conflicts: Vec<Conflict>,
    },
    Rule {
        rule: Rule,
        paths: Vec<RepoPath>,
    },
    Check {
        failure: CheckFailure,
        clash: Option<TaskName>,
    },
    /// Its answer does not fit its `output_schema`.
    Output {
        cause: String,
    },
    /// It passes only by its edits of the tests.
    Weakened {
        weakening: Weakening,
    },
    Tokens {
        found: Vec<FoundToken>,
    },
    /// Its reviewer asks for changes.
    Review {
        review: AgentReview,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    OutsidePaths,
    Protected,
    Submodule,
    DeletedEverything,
    TooLarge,
    /// Folders of dependencies, or of a build's output.
    Generated,
}

/// A command that judges work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Setup,
    PreCommit,
    PrepareCommitMsg,
    CommitMsg,
    TaskCheck,
    RunCheck,
}

impl Gate {
    pub fn label(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::PreCommit | Self::PrepareCommitMsg | Self::CommitMsg => "hook",
            Self::TaskCheck | Self::RunCheck => "check",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckFailure {
    pub gate: Gate,
    pub command: String,
    /// Such as "exit code 1" or "timed out after 1h".
    pub ending: String,
    /// The shell could not run it: exit code 126 or 127.
    pub unrunnable: bool,
    /// The start and the end of what it printed.
    pub output: String,
}

impl CheckFailure {
    /// What failed, and the end of what it printed.
    pub fn with_output(&self, context: &str) -> String {
        deepcode_text::with_last_lines(&format!("{self}{context}"), &self.output)
    }
}

impl From<CheckFailure> for Rejection {
    fn from(failure: CheckFailure) -> Self {
        Self::Check { failure, clash: None }
    }
}

impl Rejection {
    pub fn conflicts(&self) -> &[Conflict] {
        match self {
            Self::Conflict { conflicts } | Self::Markers { conflicts } => conflicts,
            _ => &[],
        }
    }

    /// The failure of a command that shows what is wrong.
    pub fn failure(&self) -> Option<&CheckFailure> {
        match self {
            Self::Check { failure, .. } => Some(failure),
            Self::Weakened { weakening } => weakening.failure.as_ref(),
            _ => None,
        }
    }

    /// No agent could put edits to another repository right from here.
    pub(crate) fn is_repairable(&self) -> bool {
        !matches!(self, Self::Rule { rule: Rule::Submodule, .. })
    }

    /// Whether only the commit message was refused.
    pub fn is_about_message(&self) -> bool {
        let Self::Check { failure, .. } = self else { return false };
        matches!(failure.gate, Gate::PrepareCommitMsg | Gate::CommitMsg)
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conflicted = || list(self.conflicts().iter().map(|conflict| &conflict.path));
        match self {
            Self::Conflict { .. } => {
                write!(f, "conflicts with work that landed first, in {}", conflicted())
            }
            Self::Markers { .. } => write!(f, "left the conflict in {} unresolved", conflicted()),
            Self::Rule { rule, paths } => {
                let paths = list(paths);
                match rule {
                    Rule::OutsidePaths => write!(f, "changed {paths}, outside its `paths`"),
                    Rule::Protected => write!(f, "changed {paths}, which `protect` forbids"),
                    Rule::Submodule => write!(
                        f,
                        "edited the submodule {paths}; its files are saved, but can only be \
                         committed in that repository"
                    ),
                    Rule::DeletedEverything => f.write_str("deleted every file"),
                    Rule::TooLarge => write!(f, "added {paths}, larger than `max_file_size`"),
                    Rule::Generated => {
                        write!(f, "added {paths}, which a build or a package manager fills")
                    }
                }
            }
            Self::Output { cause } => {
                write!(f, "gave an answer that does not fit its `output_schema`: {cause}")
            }
            Self::Weakened { weakening } => weakening.fmt(f),
            Self::Tokens { found } => write!(f, "added {}", list(found)),
            Self::Review { review } => {
                write!(f, "was sent back by its reviewer: {}", abridge(&review.comments, 200))
            }
            Self::Check { failure, clash: None } => failure.fmt(f),
            Self::Check { failure, clash: Some(sibling) } => {
                write!(f, "{failure} together with {sibling}")
            }
        }
    }
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let command = abridge(&self.command, 60);
        match self.gate {
            Gate::Setup => write!(f, "setup `{command}`"),
            Gate::PreCommit | Gate::PrepareCommitMsg | Gate::CommitMsg => {
                write!(f, "the {command} hook")
            }
            Gate::TaskCheck => write!(f, "its own check `{command}`"),
            Gate::RunCheck => write!(f, "the check `{command}`"),
        }?;
        write!(f, " failed ({})", self.ending)
    }
}
