//! Hook events and plugins, as settings name them.

use std::path::PathBuf;

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// When a hook runs. The names and meanings are Claude Code's.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum HookEvent {
    SessionStart,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    PostToolUseFailure,
    PreCompact,
    PostCompact,
    SubagentStart,
    SubagentStop,
    Stop,
}

impl HookEvent {
    /// Whether it fires whichever agent does a task.
    pub fn is_for_every_agent(self) -> bool {
        matches!(self, Self::SubagentStart | Self::SubagentStop)
    }
}

/// What the user's config says of a plugin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PluginChoice {
    Folder(PathBuf),
    Disabled,
}
