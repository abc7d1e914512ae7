//! Translating tool calls and their results to and from the form that Claude Code gives hooks.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::policy::{Argument, shell};
use crate::{Call, Decision, Effect, Mode, Output, Permissions, Subject, TurnContext, skills};

const NAMES: [(&str, &str); 9] = [
    ("bash", "Bash"),
    ("read_file", "Read"),
    ("write_file", "Write"),
    ("edit_file", "Edit"),
    ("glob", "Glob"),
    ("grep", "Grep"),
    ("web_fetch", "WebFetch"),
    ("skill", "Skill"),
    ("spawn_agent", "Agent"),
];

pub(super) fn their_name(tool: &str) -> &str {
    NAMES.iter().find(|(ours, _)| *ours == tool).map_or(tool, |(_, theirs)| theirs)
}

pub(crate) fn our_name(tool: &str) -> &str {
    NAMES.iter().find(|(_, theirs)| *theirs == tool).map_or(tool, |(ours, _)| ours)
}

pub(super) fn mode(mode: Mode) -> &'static str {
    match mode {
        Mode::Plan => "plan",
        Mode::Default => "default",
        Mode::FullAuto => "bypassPermissions",
    }
}

fn takes_file(call: &Call) -> bool {
    matches!(&*call.tool, "read_file" | "write_file" | "edit_file")
}

/// Scripts expect an absolute path. It is the real one, so that `a/../b` gets past no guard.
pub(super) async fn input(call: &Call, turn: &TurnContext) -> Value {
    let mut input = call.arguments.clone();
    if let Some(name) = input["file_path"].as_str().filter(|_| takes_file(call)) {
        let (files, name) = (turn.files().clone(), name.to_owned());
        if let Ok(Ok(real)) = deepcode_worker::spawn_blocking(move || files.locate(&name)).await {
            input["file_path"] = real.to_string_lossy().into();
        }
    }
    if let Some(fields) = input.as_object_mut().filter(|_| call.tool == "bash")
        && let Some(seconds) = fields.remove("timeout_seconds").and_then(|it| it.as_f64())
    {
        fields.insert("timeout".into(), (seconds as u64 * 1000).into());
    }
    // The model gives a skill's id, and hooks know its name.
    if call.tool == skills::NAME
        && let Some(Subject::Text(text)) = turn.subject(call)
    {
        let resource = call.arguments["resource"].as_str().unwrap_or_default();
        input["skill"] = text.trim_end_matches(resource.trim_end()).trim_end().into();
    }
    input
}

/// The way back, for `updatedInput`.
pub(super) fn arguments(call: &Call, mut input: Value) -> Value {
    if let Some(fields) = input.as_object_mut().filter(|_| call.tool == "bash") {
        fields.remove("run_in_background");
        if let Some(millis) = fields.remove("timeout").and_then(|it| it.as_f64()) {
            fields.insert("timeout_seconds".into(), ((millis / 1000.0).ceil() as u64).into());
        }
    }
    if let Some(fields) = input.as_object_mut().filter(|_| call.tool == skills::NAME) {
        fields.remove("skill");
    }
    input
}

pub(super) fn response(call: &Call, input: &Value, output: &Output) -> Value {
    let (Ok(text) | Err(text)) = output;
    match &*call.tool {
        "bash" => json!({ "stdout": text, "stderr": "", "interrupted": false }),
        "read_file" => json!({ "file": { "filePath": input["file_path"], "content": text } }),
        _ if takes_file(call) => json!({ "filePath": input["file_path"], "success": true }),
        _ => json!([{ "type": "text", "text": text }]),
    }
}

/// The way back, for `updatedToolOutput`.
pub(super) fn result(response: &Value) -> Option<String> {
    match response {
        Value::String(text) => Some(text.clone()),
        Value::Array(blocks) => Some(blocks.iter().filter_map(|it| it["text"].as_str()).join("\n")),
        Value::Object(fields) if fields.contains_key("stdout") => Some(
            ["stdout", "stderr"].map(|key| response[key].as_str().unwrap_or_default()).concat(),
        ),
        Value::Object(_) => {
            result(&response["file"]["content"]).or_else(|| result(&response["content"]))
        }
        _ => None,
    }
}

/// Scripts look for a command's exit code on the first line.
pub(super) fn error(text: &str) -> String {
    match text.strip_suffix(']').and_then(|text| text.rsplit_once("[exit code ")) {
        Some((output, code)) => format!("Exit code {code}\n{output}").trim_end().into(),
        None => text.into(),
    }
}

/// Whether a hook's `if` holds. Where that cannot be told, the hook runs.
pub(super) fn holds(condition: &str, call: &Call, input: &Value, turn: &TurnContext) -> bool {
    let (tool, rest) = condition.split_at(condition.find('(').unwrap_or(condition.len()));
    let rule = format!("deny {}{}", our_name(tool.trim()), rest.replace(":*)", " *)"));
    let Ok(rule) = rule.parse() else { return true };
    let parts = input["command"].as_str().map(shell::parts);
    let url = input["url"].as_str().and_then(|url| reqwest::Url::parse(url).ok());
    let text = match (input["skill"].as_str(), url.as_ref().and_then(|url| url.host_str())) {
        (Some(name), _) if call.tool == skills::NAME => name.into(),
        (_, Some(host)) if rest.starts_with("(domain:") => format!("domain:{host}"),
        _ => input.to_string(),
    };
    let argument = match (&parts, input["file_path"].as_str()) {
        (Some(parts), _) if call.tool == "bash" => Argument::Command(parts),
        (_, Some(path)) if takes_file(call) => turn.files().argument(path.as_ref()),
        _ => Argument::Text(&text),
    };
    let permissions = Permissions::new(Mode::FullAuto, vec![rule]);
    permissions.judge(&call.tool, Effect::Read, argument).decision != Decision::Allow
}
