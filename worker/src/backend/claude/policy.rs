//! What a company's managed settings refuse of our command line.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

const MANAGED: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/ClaudeCode"
} else {
    "/etc/claude-code"
};
/// What device management installs on a Mac.
const PROFILE: &str = "/Library/Managed Preferences/com.anthropic.claudecode.plist";
const NO_FLAGS: &str = "disableSideloadFlags";

/// The files that may have a company's settings. `user` is the user's folder.
pub(super) fn company_files(user: &Path) -> Vec<PathBuf> {
    let parts = fs::read_dir(Path::new(MANAGED).join("managed-settings.d"));
    let parts = parts.into_iter().flatten().flatten().map(|entry| entry.path());
    let parts = parts.filter(|file| file.extension().is_some_and(|it| it == "json"));
    let whole =
        [Path::new(MANAGED).join("managed-settings.json"), user.join("remote-settings.json")];
    whole.into_iter().chain(parts).collect()
}

/// A policy under which Claude Code does not start with `--mcp-config`.
pub(super) struct ServerPolicy {
    file: PathBuf,
    /// Whether it names the only servers, which also refuses `--strict-mcp-config`.
    pub(super) is_exclusive: bool,
}

impl ServerPolicy {
    /// `user` is the user's folder, which has the settings that their company's account sent. It blocks.
    pub(super) fn find(user: &Path) -> Option<Self> {
        let file = Path::new(MANAGED).join("managed-mcp.json");
        if file.exists() {
            return Some(Self { file, is_exclusive: true });
        }
        let text =
            |file: &Path| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        let forbids = |file: &PathBuf| {
            serde_json::from_str::<Value>(&text(file)).is_ok_and(|it| it[NO_FLAGS] == true)
        };
        // A property list has its keys as plain text in either format, and this one is set to be on.
        let in_profile = || Some(PathBuf::from(PROFILE)).filter(|it| text(it).contains(NO_FLAGS));
        let file = company_files(user).into_iter().find(forbids).or_else(in_profile)?;
        Some(Self { file, is_exclusive: false })
    }

    pub(super) fn effect(&self) -> String {
        format!(
            "your company's {} refuses deepcode's MCP server, so Claude Code works without the \
             mail tools",
            self.file.display()
        )
    }
}
