//! What the built-in agent may do without asking.

mod rule;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

pub use self::rule::{InvalidRule, Rule, RuleSubject, path_glob};

/// What happens to a call that no rule matches. Narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, EnumString)]
#[strum(serialize_all = "kebab-case", parse_err_ty = UnknownMode, parse_err_fn = unknown)]
pub enum Mode {
    /// Writes are denied, whatever the rules.
    Plan,
    /// Writes ask.
    Default,
    /// Only rules stand in the way.
    FullAuto,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown permission mode {0:?}; use plan, default or full-auto")]
pub struct UnknownMode(String);

fn unknown(text: &str) -> UnknownMode {
    UnknownMode(text.to_owned())
}

/// Mildest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, Serialize, Deserialize,
)]
#[strum(serialize_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}
