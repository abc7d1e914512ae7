//! Running an event's handlers side by side.

use std::path::PathBuf;

use deepcode_text::{clip, head_chars};
use deepcode_worker::{
    Captured, Denial, Denials, ExecEnv, Program, SandboxMode, Stop, UnmetNeed, WatchMode,
};
use itertools::Itertools;
use serde_json::Value;

use super::HookEvent::*;
use super::answer::{HookOutput, interpret};
use super::{Hook, HookEvent};
use crate::Advice;
use crate::extensions::Variables;
use crate::observer::merge_advice;

const LONGEST_OUTPUT: usize = 4 << 20;
/// In characters: one reason or piece of context.
const LONGEST_TEXT: usize = 10_000;
/// In characters: what one hook, and all of them, can carry through a compaction.
const CARRIED: (usize, usize) = (2000, 8000);
/// Claude Code runs hooks with bash, and they are written for it.
const SHELL: &str = r#"command -v bash >/dev/null && exec bash -c -- "$1"; exec sh -c -- "$1""#;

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
    env: &ExecEnv,
    stop: &Stop,
) -> HookOutput {
    let Some(event) = hooks.first().map(|hook| hook.event) else { return HookOutput::default() };
    input["hook_event_name"] = event.to_string().into();
    input["cwd"] = env.cwd().to_string_lossy().into();
    input["transcript_path"] = session.transcript.to_string_lossy().into();
    let input = format!("{input}\n");

    // A copy that cannot block must not stand in for one that can.
    let key = |it: &&Hook| (it.line(), it.folders.clone(), it.is_advisory, it.fails_closed);
    let hooks = hooks.into_iter().unique_by(key).collect_vec();
    let (mut notices, mut running) = (vec![Vec::new(); hooks.len()], Vec::new());
    for (hook, notices) in hooks.into_iter().zip(&mut notices) {
        running.push(async {
            let output = fire_one(hook, &input, session, env, stop).await;
            *notices = output.notices;
            output.advice
        });
    }
    let mut advice = merge_advice(running).await;
    advice.block.iter_mut().for_each(|text| text.truncate(head_chars(text, LONGEST_TEXT).len()));
    let (each, mut room) = if event == PreCompact { CARRIED } else { (LONGEST_TEXT, usize::MAX) };
    advice.context.retain_mut(|text| {
        text.truncate(head_chars(text, each.min(room)).len());
        room -= text.chars().count();
        !text.is_empty()
    });
    HookOutput { advice, notices: notices.concat() }
}

async fn fire_one(
    hook: &Hook,
    input: &str,
    session: &Session,
    env: &ExecEnv,
    stop: &Stop,
) -> HookOutput {
    let name = format!("the {} hook `{}`", hook.event, clip(&hook.line(), 120));
    let (all_denials, env) =
        (&env.denials, &ExecEnv { denials: Denials::default(), ..env.for_hooks() });
    let ran = run(hook, input, session, env, stop).await;
    let denials = env.denials.all();
    let hidden_operand = ran.as_ref().ok().and_then(|ran| ran.hidden_operand.clone());
    let watch_failure = ran.as_ref().ok().and_then(|ran| ran.watch_failure);
    let unmet_need = ran.as_ref().ok().and_then(|ran| ran.unmet_need.clone());
    denials.iter().for_each(|denial| all_denials.note(denial.clone()));
    let is_write = |it: &Denial| matches!(it, Denial::Write(_) | Denial::Protected(_));
    let was_blind = is_guard(hook) && !denials.iter().all(is_write);
    let mut output = match ran.and_then(|ran| interpret(hook.event, ran)) {
        Ok(output) if was_blind && output.advice.block.is_empty() => {
            failure(hook, format!("{name} did not get all that it needs"), env)
        }
        Ok(output) => output,
        Err(_) if stop.is_requested() => return HookOutput::default(),
        Err(cause) => failure(hook, format!("{name} failed: {cause}"), env),
    };
    let unmet_need =
        unmet_need.filter(|_| output.advice.block.is_empty()).map(|need| explain(&need, env));
    if let Some(reason) = watch_failure.map(|it| it.reason().into()).or(unmet_need) {
        let reason = format!("{name}: {reason}");
        output.notices = vec![reason.clone()];
        output.advice =
            Advice { block: vec![reason.clone()], halt: Some(reason), ..Advice::default() };
    }
    if let Some(denial) = hidden_operand.filter(|_| output.advice.block.is_empty()) {
        output.advice.block.push(format!("{name} cannot judge this call. {}", denial.explained()));
        all_denials.note(denial);
    }
    let can_block = !matches!(hook.event, SessionStart | SubagentStart | PreCompact | PostCompact);
    if hook.is_advisory || !can_block {
        let Advice { block, context, halt, .. } = output.advice;
        output.notices.extend(block.iter().map(|why| format!("{name} cannot block: {why}")));
        let halt = halt.filter(|_| !hook.is_advisory);
        output.advice = Advice { context, halt, ..Advice::default() };
    }
    output
}

fn explain(need: &UnmetNeed, env: &ExecEnv) -> String {
    if let UnmetNeed::Variables(names) = need
        && let Some(key) = names.iter().find(|name| env.provider_keys.contains(name))
    {
        return format!("{need}. No hook gets the agent's own key, so pass it another than {key}");
    }
    need.to_string()
}

fn is_guard(hook: &Hook) -> bool {
    matches!(hook.event, PreToolUse | PermissionRequest | UserPromptSubmit)
}

/// A failure blocks nothing, unless the hook asks for that or it may be the sandbox's doing: a
/// guard that works elsewhere must not be switched off by it.
fn failure(hook: &Hook, mut notice: String, env: &ExecEnv) -> HookOutput {
    let remedy = env.denials.blame(&notice, notice.contains("failed: exit code 126"));
    let remedy = remedy.filter(|_| env.mode != SandboxMode::DangerFullAccess);
    notice.extend(remedy.iter().flat_map(|remedy| [". ", remedy]));
    // It would fail at every call, and a task that can do nothing must not pass for finished.
    let halt = (is_guard(hook) && remedy.is_some()).then(|| notice.clone());
    let blocks = halt.is_some()
        || hook.fails_closed && !matches!(hook.event, HookEvent::Stop | SubagentStop);
    let block = Vec::from_iter(blocks.then(|| notice.clone()));
    HookOutput { advice: Advice { block, halt, ..Advice::default() }, notices: vec![notice] }
}

async fn run(
    hook: &Hook,
    input: &str,
    session: &Session,
    env: &ExecEnv,
    stop: &Stop,
) -> Result<Captured, String> {
    let variables = Variables::new(env, &hook.folders, &hook.variables);
    let mut program = match &hook.args {
        None => Program::new(["/bin/sh", "-c", SHELL, "sh", &hook.command]),
        Some(args) => {
            let argv = [&hook.command].into_iter().chain(args);
            Program::new(argv.map(|word| variables.expand_own(word)))
        }
    };
    variables.provide(&mut program);
    program.withheld_env.clone_from(&hook.withheld);
    program.watch = (is_guard(hook) && !hook.is_advisory).then_some(WatchMode::Guard);
    if let Some(file) = session.exports.clone().filter(|_| hook.event == SessionStart) {
        program.configured_env.push(("CLAUDE_ENV_FILE".into(), file.clone().into()));
        program.state.push(file);
    }
    let stop = stop.child();
    let running = env.capture(program, input.as_bytes(), LONGEST_OUTPUT, &stop);
    match stop.after(hook.timeout, running).await {
        (ran, false) => ran.map_err(|error| error.to_string()),
        (Ok(ran), true)
            if ran.watch_failure.is_some()
                || ran.hidden_operand.is_some()
                || ran.unmet_need.is_some() =>
        {
            Ok(ran)
        }
        (_, true) => Err(format!("it timed out after {} seconds", hook.timeout.as_secs_f64())),
    }
}
