//! What every tool call goes through: visibility, validation, policy, approval, sandbox and log.

use std::path::PathBuf;
use std::sync::Arc;

use deepcode_worker::Activity;
use serde_json::Value;

use super::{CallContext, TurnContext};
use crate::policy::{Argument, Ruling, shell};
use crate::tools::registry::Entry;
use crate::{
    Advice, Approval, Call, Decision, Effect, Event, Moment, Output, Point, Question, Seen, Subject,
};

/// Whether a call may run beside its neighbours.
pub(super) fn is_safe(turn: &TurnContext, call: &Call) -> bool {
    let Ok(entry) = turn.registry.find(&call.tool, false) else { return true };
    match entry.tool.subject(&call.arguments) {
        Subject::Command(command) => {
            command.len() < 4096 && shell::only_reads(&shell::parts(&command))
        }
        _ => entry.tool.effect() == Effect::Read,
    }
}

pub(super) async fn run(turn: &Arc<TurnContext>, call: &Call, outer: Option<&str>) -> Output {
    turn.see(Seen::ToolCall(call));
    let entry = turn.registry.find(&call.tool, outer.is_some());
    let subject = entry.as_ref().map(|entry| entry.tool.subject(&call.arguments));
    let summary = match (subject, call.arguments["pattern"].as_str()) {
        (Ok(Subject::Path(path)), Some(pattern)) => format!("{pattern} {path}"),
        (Ok(Subject::Path(text) | Subject::Command(text) | Subject::Text(text)), _) => text,
        (Err(_), _) => call.arguments.to_string(),
    };
    let (tool, summary) = (turn.entry(&call.tool), turn.entry(summary.trim_end()));
    turn.report(Activity::ToolCall { tool, summary });
    let output = match entry {
        Ok(entry) => admit_and_call(turn, entry, call, outer).await,
        Err(unknown) => Err(unknown),
    };
    let redact = |text| turn.secrets.redact(text);
    let output = output.map(redact).map_err(redact);
    let (Ok(text) | Err(text)) = &output;
    turn.report(Activity::ToolResult { text: turn.entry(text), failed: output.is_err() });
    turn.see(Seen::ToolResult(call, &output));
    output
}

async fn admit_and_call(
    turn: &Arc<TurnContext>,
    entry: &Entry,
    call: &Call,
    outer: Option<&str>,
) -> Output {
    still_open(turn)?;
    entry.validate(&call.arguments)?;
    let mut call = call.clone();
    let advice = turn.consult(Point::BeforeCall(&call)).await;
    if !advice.block.is_empty() || advice.decision == Some(Decision::Deny) {
        return Err(format!("Blocked: {}", advice.block.join("\n")));
    }
    rewrite(turn, entry, &mut call, advice.arguments)?;

    let (mut cx, ruling) = judge(turn, entry, &call).await?;
    let reason_to_ask = match (ruling.decision, advice.decision) {
        (Decision::Ask, Some(Decision::Allow)) if ruling.by_mode => None,
        (Decision::Ask, _) => Some(ruling.reason),
        (_, Some(Decision::Ask)) => advice.doubt.or(Some("a hook asks for approval".into())),
        _ => None,
    };
    if let Some(reason) = reason_to_ask {
        let arguments = approve(turn, &call, reason).await?;
        if rewrite(turn, entry, &mut call, arguments)? {
            (cx, _) = judge(turn, entry, &call).await?;
        }
    }

    cx.outer = outer.map(String::from);
    let (mut output, advice) = turn.alive_during(execute(entry, &call, &cx)).await?;
    let (Ok(text) | Err(text)) = &mut output;
    if let Some(result) = advice.result {
        *text = result;
    }
    advice.block.iter().for_each(|objection| text.extend(["\n\n", objection]));
    output
}

fn still_open(turn: &TurnContext) -> Result<(), String> {
    let notes = turn.notes.lock();
    if turn.stop.is_requested() || notes.halt.is_some() {
        Err("Not run: the turn was interrupted.".into())
    } else if notes.decision.is_some() {
        Err("Not run: the goal is decided, so no tool can be called. Give your answer.".into())
    } else {
        Ok(())
    }
}

/// Says whether anything changed.
fn rewrite(
    turn: &TurnContext,
    entry: &Entry,
    call: &mut Call,
    arguments: Option<Value>,
) -> Result<bool, String> {
    let Some(arguments) = arguments.filter(|arguments| *arguments != call.arguments) else {
        return Ok(false);
    };
    turn.log.append(&Event::Rewritten { id: call.id.clone(), arguments: arguments.clone() });
    entry.validate(&arguments).map_err(|fault| format!("A hook rewrote this call. {fault}"))?;
    call.arguments = arguments;
    Ok(true)
}

/// A denial is an error, so the ruling is to allow or to ask.
async fn judge(
    turn: &Arc<TurnContext>,
    entry: &Entry,
    call: &Call,
) -> Result<(CallContext, Ruling), String> {
    let cx = CallContext {
        turn: turn.clone(),
        id: call.id.clone(),
        outer: None,
        effect: entry.tool.effect(),
        path: PathBuf::new(),
    };
    let (tool, subject) = (call.tool.clone(), entry.tool.subject(&call.arguments));
    // A command that is handed to a task is still this agent's command.
    let keys = ["command", "check"].into_iter().filter(|_| cx.effect == Effect::Delegate);
    let handed: Vec<_> =
        keys.filter_map(|key| call.arguments[key].as_str().map(String::from)).collect();
    let judged = cx.blocking(move |cx| {
        let (mut cx, turn) = (cx.clone(), cx.turn());
        let parts;
        let argument = match &subject {
            Subject::Path(name) => {
                cx.path = turn.files.locate(name)?;
                turn.files.argument(&cx.path)
            }
            Subject::Command(command) => {
                parts = shell::parts(command);
                cx.effect = if shell::only_reads(&parts) { Effect::Read } else { cx.effect };
                Argument::Command(&parts)
            }
            Subject::Text(text) => Argument::Text(text),
        };
        let ruling = turn.permissions.judge(&tool, cx.effect, argument);
        let as_bash = |command: &String| {
            turn.permissions.judge("bash", Effect::Write, Argument::Command(&shell::parts(command)))
        };
        let stricter =
            handed.iter().map(as_bash).filter(|it| !it.by_mode && it.decision > ruling.decision);
        let stricter = stricter.max_by_key(|it| it.decision);
        Ok((cx, stricter.unwrap_or(ruling)))
    });
    match judged.await? {
        (_, Ruling { decision: Decision::Deny, reason, .. }) => Err(format!("Denied: {reason}.")),
        judged => Ok(judged),
    }
}

/// Returns the arguments with which an observer allowed the call, if it gave any.
async fn approve(turn: &TurnContext, call: &Call, reason: String) -> Result<Option<Value>, String> {
    let question = Question { tool: call.tool.clone(), arguments: call.arguments.clone(), reason };
    let advice = turn.consult(Point::Permission(call, &question)).await;
    let (approval, arguments) = match advice.decision {
        _ if !advice.block.is_empty() => (Approval::Rejected(Some(advice.block.join("\n"))), None),
        Some(Decision::Deny) => (Approval::Rejected(None), None),
        Some(Decision::Allow) => (Approval::AllowedOnce, advice.arguments),
        _ => {
            let asking = async {
                match &*turn.approver.lock().await {
                    Some(approver) => approver.ask(&question).await,
                    None => Approval::Unavailable,
                }
            };
            let answer = turn.alive_during(turn.unless_stopped(asking)).await;
            (answer.unwrap_or(Approval::Cancelled), None)
        }
    };
    turn.log.append(&Event::Asked { id: call.id.clone(), approval: approval.clone() });
    Err(match approval {
        Approval::AllowedOnce => return Ok(arguments),
        Approval::Rejected(None) => "Not run: the call was rejected.".into(),
        Approval::Rejected(Some(why)) => format!("Not run: the call was rejected: {why}"),
        Approval::Cancelled => "Not run: the request for approval was cancelled.".into(),
        Approval::Unavailable => {
            format!("Not run: it needs approval ({}), which is unavailable.", question.reason)
        }
    })
}

/// The outer error says that the tool was never called.
async fn execute(entry: &Entry, call: &Call, cx: &CallContext) -> Result<(Output, Advice), String> {
    let turn = cx.turn();
    let _held = match cx.effect {
        Effect::Read => (Some(turn.gate.read().await), None),
        Effect::Write => (None, Some(turn.gate.write().await)),
        Effect::Delegate | Effect::Control => (None, None),
    };
    if cx.effect != Effect::Read {
        // After a crash, a call that is on record is not made again.
        turn.log.sync().await.map_err(|error| format!("Not run: {error}"))?;
    }
    still_open(turn)?;
    take_snapshot(cx, Moment::BeforeWrite).await;
    let output = entry.tool.call(&call.arguments, cx).await;
    // What a hook does to the file, such as formatting it, is part of the write.
    let advice = turn.consult(Point::AfterCall(call, &output)).await;
    take_snapshot(cx, Moment::AfterWrite).await;
    Ok((output, advice))
}

async fn take_snapshot(cx: &CallContext, moment: Moment) {
    if let Some(snapshots) = cx.turn().snapshots.clone().filter(|_| cx.effect == Effect::Write)
        && let Err(error) = cx.blocking(move |_| snapshots.take(moment)).await
    {
        cx.turn().notice(&format!("this edit is not saved, and cannot be undone: {error}"));
    }
}
