//! What a hook's exit code and output mean.

use deepcode_text::clip;
use deepcode_worker::{Captured, Ended, Exit};
use serde_json::Value;

use super::HookEvent::*;
use super::{HookEvent, dialect};
use crate::{Advice, Decision};

/// What an event's handlers said.
#[derive(Default)]
pub(super) struct HookOutput {
    pub advice: Advice,
    /// For the task's log.
    pub notices: Vec<String>,
}

pub(super) fn interpret(
    event: HookEvent,
    Captured { ended, stdout, stderr, .. }: Captured,
) -> Result<HookOutput, String> {
    let Ended::Exited(exit) = ended else { return Err("it was stopped".into()) };
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), stderr.trim());
    let stdout = stdout.trim();
    let answer = serde_json::from_str::<Value>(stdout).ok().filter(Value::is_object);
    let is_json = answer.is_some();
    let mut output = answer.map(|answer| read_answer(event, &answer)).unwrap_or_default();
    match exit {
        Exit::Code(2) if output.advice.block.is_empty() => output.advice.block.push(reason(stderr)),
        _ if is_json => {}
        Exit::Code(0) if matches!(event, SessionStart | UserPromptSubmit | PreCompact) => {
            output.advice.context.push(stdout.into());
        }
        Exit::Code(0) if stdout.starts_with('{') => {
            return Err("what it printed is not valid JSON".into());
        }
        Exit::Code(0) => {}
        _ => return Err(format!("{exit}: {}", clip(stderr, 500)).trim_end_matches(": ").into()),
    }
    Ok(output)
}

fn reason(text: &str) -> String {
    if text.trim().is_empty() { "a hook objects, and gives no reason".into() } else { text.into() }
}

fn read_answer(event: HookEvent, answer: &Value) -> HookOutput {
    let why = |text: &Value| reason(text.as_str().unwrap_or_default());
    let specific = &answer["hookSpecificOutput"];
    let (decision, said, rewrite) = match event {
        PreToolUse if specific["permissionDecision"].is_string() => {
            let said = &specific["permissionDecisionReason"];
            (&specific["permissionDecision"], said, &specific["updatedInput"])
        }
        PermissionRequest if specific["decision"].is_object() => {
            let decision = &specific["decision"];
            (&decision["behavior"], &decision["message"], &decision["updatedInput"])
        }
        _ => (&answer["decision"], &answer["reason"], &specific["updatedInput"]),
    };
    let mut advice = Advice::default();
    match decision.as_str() {
        Some("deny" | "block") => advice.block.push(why(said)),
        Some("allow" | "approve") => advice.decision = Some(Decision::Allow),
        Some("ask") => {
            advice.decision = Some(Decision::Ask);
            advice.doubt = said.as_str().map(String::from);
        }
        _ => {}
    }
    advice.arguments = Some(rewrite).filter(|it| it.is_object()).cloned();
    let results = ["updatedToolOutput", "updatedMCPToolOutput"].map(|key| &specific[key]);
    advice.result = results.into_iter().find_map(dialect::result);
    // At the end there is no next step to hear it, unless the agent is sent back.
    let told =
        if matches!(event, Stop | SubagentStop) { &mut advice.block } else { &mut advice.context };
    let context = specific["additionalContext"].as_str().filter(|it| !it.is_empty());
    told.extend(context.map(String::from));
    if answer["continue"] == false {
        advice.halt = Some(format!("a hook stopped the agent: {}", why(&answer["stopReason"])));
    } else if specific["decision"]["interrupt"] == true {
        advice.halt = Some(format!("a hook stopped the agent: {}", why(said)));
    }
    let notices = Vec::from_iter(answer["systemMessage"].as_str().map(String::from));
    HookOutput { advice, notices }
}
