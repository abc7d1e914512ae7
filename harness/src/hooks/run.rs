//! Running an event's handlers side by side.

use std::path::PathBuf;

use deepcode_text::{clip, head_chars};
use deepcode_worker::{Captured, ExecEnv, Program, SandboxMode, Stop};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;

use super::HookEvent::*;
use super::answer::{HookOutput, interpret};
use super::{Hook, HookEvent};
use crate::Advice;
use crate::extensions::Variables;

const LONGEST_OUTPUT: usize = 4 << 20;
/// In characters: one reason or piece of context.
const LONGEST_TEXT: usize = 10_000;
/// In characters: what one hook, and all of them, can carry through a compaction.
const CARRIED: (usize, usize) = (2000, 8000);
/// Claude Code runs hooks with bash, and they are written for it.
const SHELL: &str = r#"command -v bash >/dev/null && exec bash -c -- "$1"; exec sh -c -- "$1""#;

const REFUSALS: [&str; 3] = ["permission denied", "operation not permitted", "cross-device link"];

/// The files that an agent shares with its hooks.
pub(super) struct Session {
    pub transcript: PathBuf,
    /// `CLAUDE_ENV_FILE`, which the hooks can write and the agent cannot.
    pub exports: Option<PathBuf>,
}

impl Default for Session {
    /// Another agent's conversation is its own, so scripts find an empty one.
    fn default() -> Self {
        Self { transcript: "/dev/null".into(), exports: None }
    }
}

/// Gathers in the order of `hooks`, but for the rewrite, of which the last to finish counts.
pub(super) async fn fire(
    hooks: Vec<&Hook>,
    mut input: Value,
    session: &Session,
    exec_env: &ExecEnv,
    stop: &Stop,
) -> HookOutput {
    let mut all = HookOutput::default();
    let Some(event) = hooks.first().map(|hook| hook.event) else { return all };
    input["hook_event_name"] = event.to_string().into();
    input["cwd"] = exec_env.dir.to_string_lossy().into();
    input["transcript_path"] = session.transcript.to_string_lossy().into();
    let input = format!("{input}\n");

    let mut running = FuturesUnordered::new();
    for (index, hook) in hooks.iter().enumerate() {
        let is_same =
            |other: &&Hook| (other.line(), &other.folders) == (hook.line(), &hook.folders);
        if !hooks[..index].iter().any(is_same) {
            let input = &input;
            running.push(async move { (index, hear(hook, input, session, exec_env, stop).await) });
        }
    }
    let mut answers = Vec::new();
    while let Some((index, mut heard)) = running.next().await {
        all.advice.arguments = heard.advice.arguments.take().or(all.advice.arguments);
        all.advice.result = heard.advice.result.take().or(all.advice.result);
        answers.push((index, heard));
    }
    answers.sort_by_key(|(index, _)| *index);
    let (each, mut room) = if event == PreCompact { CARRIED } else { (LONGEST_TEXT, usize::MAX) };
    for (_, HookOutput { advice, notices }) in answers {
        all.notices.extend(notices);
        all.advice
            .block
            .extend(advice.block.iter().map(|it| head_chars(it, LONGEST_TEXT).to_owned()));
        all.advice.decision = all.advice.decision.max(advice.decision);
        all.advice.halt = all.advice.halt.or(advice.halt);
        all.advice.doubt = all.advice.doubt.or(advice.doubt);
        for text in advice.context {
            let kept = head_chars(&text, each.min(room));
            room -= kept.chars().count();
            all.advice.context.extend((!kept.is_empty()).then(|| kept.to_owned()));
        }
    }
    all
}

async fn hear(
    hook: &Hook,
    input: &str,
    session: &Session,
    exec_env: &ExecEnv,
    stop: &Stop,
) -> HookOutput {
    let name = format!("the {} hook `{}`", hook.event, clip(&hook.line(), 120));
    let heard =
        run(hook, input, session, exec_env, stop).await.and_then(|ran| interpret(hook.event, ran));
    let mut heard = match heard {
        Ok(heard) => heard,
        Err(_) if stop.is_requested() => return HookOutput::default(),
        Err(cause) => failure(hook, format!("{name} failed: {cause}"), exec_env),
    };
    let can_block = !matches!(hook.event, SessionStart | SubagentStart | PreCompact | PostCompact);
    if hook.is_advisory || !can_block {
        let Advice { block, context, halt, .. } = heard.advice;
        heard.notices.extend(block.iter().map(|why| format!("{name} cannot block: {why}")));
        let halt = halt.filter(|_| !hook.is_advisory);
        heard.advice = Advice { context, halt, ..Advice::default() };
    }
    heard
}

/// A failure blocks nothing, unless the hook asks for that or it may be the sandbox's doing: a
/// guard that works elsewhere must not be switched off by it.
fn failure(hook: &Hook, mut notice: String, exec_env: &ExecEnv) -> HookOutput {
    let is_guard = matches!(hook.event, PreToolUse | PermissionRequest | UserPromptSubmit);
    // 126 is a script that cannot be run anywhere.
    let was_confined = exec_env.mode != SandboxMode::DangerFullAccess
        && REFUSALS.iter().any(|words| notice.to_lowercase().contains(words))
        && !notice.contains("failed: exit code 126");
    if was_confined {
        notice += "; if the sandbox refused it a path, list that in `writable` in your config";
    }
    // It would fail at every call, and a task that can do nothing must not pass for finished.
    let halt = (is_guard && was_confined).then(|| notice.clone());
    let blocks = halt.is_some()
        || hook.fails_closed && !matches!(hook.event, HookEvent::Stop | SubagentStop);
    let block = Vec::from_iter(blocks.then(|| notice.clone()));
    HookOutput { advice: Advice { block, halt, ..Advice::default() }, notices: vec![notice] }
}

async fn run(
    hook: &Hook,
    input: &str,
    session: &Session,
    exec_env: &ExecEnv,
    stop: &Stop,
) -> Result<Captured, String> {
    let variables = Variables::new(exec_env, &hook.folders, &hook.variables);
    let mut program = match &hook.args {
        None => Program::new(["/bin/sh", "-c", SHELL, "sh", &hook.command]),
        Some(args) => {
            let argv = [&hook.command].into_iter().chain(args);
            Program::new(argv.map(|word| variables.expand_own(word)))
        }
    };
    variables.provide(&mut program);
    if let Some(file) = session.exports.clone().filter(|_| hook.event == SessionStart) {
        program.configured_env.push(("CLAUDE_ENV_FILE".into(), file.clone().into()));
        program.state.push(file);
    }
    let stop = stop.child();
    let running = exec_env.capture(program, input.as_bytes(), LONGEST_OUTPUT, &stop);
    match stop.after(hook.timeout, running).await {
        (ran, false) => ran.map_err(|error| error.to_string()),
        (_, true) => Err(format!("it timed out after {} seconds", hook.timeout.as_secs_f64())),
    }
}
