//! Claude Code's `deny` and `ask` rules, as rules of ours.

use deepcode_types::{Decision, InvalidRule, Rule};
use deepcode_worker::Guard;

use crate::hooks::our_name;

pub(crate) fn rules(guard: &Guard) -> Result<Vec<Rule>, InvalidRule> {
    let word = if guard.decision == Decision::Deny { "deny" } else { "ask" };
    let tool = our_name(if guard.tool == "Task" { "Agent" } else { &guard.tool });
    let rules = match guard.pattern.as_deref() {
        // A server's name stands for all of its tools.
        None if tool.starts_with("mcp__") => vec![tool.into(), format!("{tool}__*")],
        None => vec![tool.into()],
        Some(pattern) => {
            let pattern = match (tool, pattern.strip_suffix(":*")) {
                ("bash" | "skill", Some(start)) => format!("{start} *"),
                // The call's text is the skill's name, and then a resource.
                ("skill", None) if !pattern.ends_with('*') => format!("{pattern} *"),
                ("web_fetch", _) => pattern.to_lowercase(),
                _ if pattern.starts_with("//") => pattern[1..].into(),
                _ => pattern.into(),
            };
            vec![format!("{tool}({pattern})")]
        }
    };
    rules.iter().map(|rule| format!("{word} {rule}").parse()).collect()
}

/// What a `domain:` pattern is matched against.
pub(super) fn domain(url: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok()?;
    Some(format!("domain:{}", url.host_str()?.trim_end_matches('.')))
}
