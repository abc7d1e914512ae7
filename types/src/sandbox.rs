//! How much of the machine a task may change.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// How much a task may change, narrowest first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, EnumString)]
#[strum(serialize_all = "kebab-case", parse_err_ty = UnknownSandboxMode, parse_err_fn = unknown)]
pub enum SandboxMode {
    ReadOnly,
    #[default]
    WorkspaceWrite,
    DangerFullAccess,
}

/// A word that names no [`SandboxMode`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown sandbox mode {0:?}; use read-only, workspace-write or danger-full-access")]
pub struct UnknownSandboxMode(String);

fn unknown(text: &str) -> UnknownSandboxMode {
    UnknownSandboxMode(text.to_owned())
}
