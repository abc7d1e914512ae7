//! What a turn asks of its thread: a persona, MCP servers and fewer tools.

use serde_json::{Map, Value, json};

use crate::backend::protocol::Loose;
use crate::backend::{McpServer, Turn, tools};

/// Tools with no name in a task's list, so any list switches them off.
const EXTRAS: [&str; 5] = ["apps", "plugins", "image_generation", "browser_use", "computer_use"];
/// A day: the caller has its own timers.
const SERVER_TIMEOUT: u32 = 24 * 60 * 60;

/// The tools of a list, unless Codex could not work as the list means it to.
pub(super) fn validate(names: &[String]) -> Result<Vec<&'static str>, String> {
    let tools = tools::parse(names)?;
    let reader = tools.iter().find(|tool| matches!(**tool, "Read" | "Glob" | "Grep"));
    match reader {
        Some(reader) if !tools.contains(&"Bash") => Err(format!(
            "Codex reads and searches only through its shell, so it cannot have {reader} without \
             Bash; add Bash (a read-only sandbox keeps it from writing), or use claude"
        )),
        _ => Ok(tools),
    }
}

#[derive(Default)]
pub(super) struct ThreadOptions {
    persona: Option<String>,
    tools: Option<Vec<&'static str>>,
    servers: Vec<McpServer>,
}

impl ThreadOptions {
    pub(super) fn of(turn: &Turn) -> Result<Self, String> {
        let tools = turn.tools.as_deref().map(validate).transpose()?;
        Ok(Self { persona: turn.persona.clone(), tools, servers: turn.servers.clone() })
    }

    /// Whether [`Self::apply`] has to know the settings that are in force.
    pub(super) fn need_settings(&self) -> bool {
        self.persona.is_some() || self.tools.is_some()
    }

    fn allow(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.contains(&tool))
    }

    /// No setting removes the patch tool, so Codex is made to ask, and each patch is declined.
    pub(super) fn forbid_patches(&self) -> bool {
        !self.allow("Edit") && !self.allow("Write")
    }

    /// Adds to the parameters that start or resume a thread.
    pub(super) fn apply(&self, params: &mut Value, settings: &Value) {
        if let Some(persona) = &self.persona {
            // This parameter takes the place of the user's own instructions.
            let both = [settings["developer_instructions"].text(), persona].join("\n\n");
            params["developerInstructions"] = both.trim_start().into();
        }
        let (mut config, mut servers) = (Map::new(), Map::new());
        if self.tools.is_some() {
            let needs = [("shell_tool", "Bash"), ("view_image", "Read")];
            let unlisted = needs.iter().filter(|(_, tool)| !self.allow(tool));
            for feature in unlisted.map(|(feature, _)| feature).chain(&EXTRAS) {
                config.insert(format!("features.{feature}"), false.into());
            }
            if !self.allow("WebSearch") {
                config.insert("web_search".to_owned(), "disabled".into());
            }
            for name in settings["mcp_servers"].as_object().into_iter().flat_map(Map::keys) {
                servers.insert(name.clone(), json!({ "enabled": false }));
            }
        }
        if self.forbid_patches() {
            params["approvalPolicy"] = "untrusted".into();
            params["approvalsReviewer"] = "user".into();
        }
        for server in &self.servers {
            let mut entry = server.to_json();
            entry["enabled"] = true.into();
            // Otherwise the first request may leave before the server has listed its tools.
            entry["required"] = true.into();
            entry["default_tools_approval_mode"] = "approve".into();
            entry["tool_timeout_sec"] = SERVER_TIMEOUT.into();
            servers.insert(server.name.clone(), entry);
        }
        if !servers.is_empty() {
            config.insert("mcp_servers".to_owned(), servers.into());
        }
        params["config"] = config.into();
    }
}
