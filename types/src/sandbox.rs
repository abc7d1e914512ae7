//! How much of the machine a task may change, and what it was refused.

use std::fmt;

use deepcode_text::shell_word;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{Host, Label};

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

/// Something that the sandbox refused. Paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", content = "target", rename_all = "snake_case")]
pub enum Denial {
    Host(Host),
    Socket(String),
    Read(String),
    Write(String),
    /// A write to the checkout, another slot or deepcode's own files, which nothing allows.
    Protected(String),
    /// A host, while `network` is off.
    Offline(Host),
    /// The server of `deepcode web` or of `remote`, which nothing allows.
    Reserved(Host),
    /// A worker's sandbox refused it, so only that worker's user can allow it.
    OnWorker {
        worker: Label,
        /// The worker's copy of the repository.
        mirror: String,
        denial: Box<Denial>,
    },
}

impl Denial {
    /// The command that allows it.
    pub fn remedy(&self) -> Option<String> {
        let target = match self {
            Self::Host(host) => &host.to_string(),
            Self::Socket(path) | Self::Read(path) | Self::Write(path) => path,
            Self::Protected(_) | Self::Offline(_) | Self::Reserved(_) => return None,
            Self::OnWorker { mirror, denial, .. } => {
                return Some(format!("{} -C {}", denial.remedy()?, shell_word(mirror)));
            }
        };
        let flag = if matches!(self, Self::Write(_)) { " --write" } else { "" };
        Some(format!("deepcode allow {}{flag}", shell_word(target)))
    }

    /// A sentence for whoever reads a program's output, an agent included.
    pub fn explained(&self) -> String {
        match self.remedy() {
            Some(remedy) => {
                format!("The sandbox refused {self}. The user can allow it with `{remedy}`.")
            }
            None => format!("The sandbox refused {self}."),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(out, "a connection to {host}"),
            Self::Offline(host) => write!(out, "a connection to {host}, as `network` is off"),
            Self::Reserved(host) => write!(out, "a connection to {host}, which controls runs"),
            Self::OnWorker { worker, denial, .. } => {
                write!(out, "{denial}, on the worker {worker}")
            }
            Self::Socket(path) => write!(out, "the socket {path}"),
            Self::Read(path) => write!(out, "reading {path}"),
            Self::Write(path) => write!(out, "writing to {path}"),
            Self::Protected(path) => write!(out, "writing to {path}, which no task may change"),
        }
    }
}
