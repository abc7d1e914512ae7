//! Codex's tool calls as log entries, and its requests to approve them.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::backend::protocol::{Effects, Loose, method_not_found};

/// The command as the model wrote it, unless Codex has taken it apart.
pub(super) fn command(item: &Value) -> &str {
    match item["commandActions"].items() {
        [only] if only["type"] == "unknown" => only["command"].text(),
        _ => item["command"].text(),
    }
}

pub(super) fn completed(item: &Value, out: &mut Effects) {
    let failed = item["status"] != "completed";
    match item["type"].text() {
        "commandExecution" => out.tool_result(item["aggregatedOutput"].text(), failed),
        "fileChange" => out.tool_result(item["status"].text(), failed),
        "mcpToolCall" => match item["error"]["message"].as_str() {
            Some(error) => out.tool_result(error, true),
            None => out.tool_result(&item["result"]["content"].prose(), failed),
        },
        // The query is not known when the search starts.
        "webSearch" => out.tool_call("web_search", item["query"].text()),
        "contextCompaction" => out.notice("the conversation was summarised to make room"),
        _ => {}
    }
}

pub(super) fn started(item: &Value, out: &mut Effects) {
    match item["type"].text() {
        "commandExecution" => out.tool_call("shell", command(item)),
        "fileChange" => {
            let mut paths = item["changes"].items().iter().map(|change| change["path"].text());
            out.tool_call("edit", &paths.join(", "));
        }
        "mcpToolCall" => {
            let tool = format!("mcp__{}__{}", item["server"].text(), item["tool"].text());
            out.tool_call(&tool, &item["arguments"].to_string());
        }
        "imageView" => out.tool_call("view_image", item["path"].text()),
        _ => {}
    }
}

/// Answers every request, since Codex would wait for ever.
///
/// With approvals off, it asks only where a rule or a server insists on a person.
pub(super) fn decline(method: &str, id: &Value, out: &mut Effects) {
    out.notice(&format!("declined {method}: nobody is there to answer"));
    let result = match method {
        "item/commandExecution/requestApproval" | "item/fileChange/requestApproval" => {
            json!({ "decision": "decline" })
        }
        "item/permissions/requestApproval" => json!({ "permissions": {} }),
        "item/tool/requestUserInput" => json!({ "answers": {} }),
        "mcpServer/elicitation/request" => json!({ "action": "decline" }),
        _ => return out.send(json!({ "id": id, "error": method_not_found() })),
    };
    out.send(json!({ "id": id, "result": result }));
}
