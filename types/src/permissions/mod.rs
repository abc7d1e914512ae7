//! What the built-in agent may do without asking.

mod rule;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::rule::{InvalidRule, Rule, RuleSubject, path_glob};

/// What happens to a call that no rule matches. Narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Writes are denied, whatever the rules.
    Plan,
    /// Writes ask.
    Default,
    /// Only rules stand in the way.
    FullAuto,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Default => "default",
            Self::FullAuto => "full-auto",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown permission mode {0:?}; use plan, default or full-auto")]
pub struct UnknownMode(String);

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, UnknownMode> {
        let found = [Self::Plan, Self::Default, Self::FullAuto]
            .into_iter()
            .find(|mode| mode.as_str() == text);
        found.ok_or_else(|| UnknownMode(text.into()))
    }
}

/// Mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}
