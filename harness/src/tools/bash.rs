//! The `bash` tool.

use std::time::Duration;

use deepcode_text::Excerpt;
use deepcode_worker::{BoxFuture, Ended, Program, SandboxMode, find_program};
use serde_json::{Value, json};

use super::{Effect, Output, Subject, Tool, number, text};
use crate::{CallContext, ToolSpec};

const SECONDS: usize = 600;
/// How much is kept from the start of the output, and from its end.
const KEPT: usize = 512 << 10;
/// Linux takes no argument over 128 KB.
const LONGEST_ARGUMENT: usize = 100_000;

pub(super) struct Bash;

impl Tool for Bash {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            "bash",
            "Runs a command in the working folder, with no input, and returns its output. Each \
             call is a new shell, and whatever it starts ends with it. With `background` it \
             goes on as a job until you finish, and your other commands can reach its ports.",
            json!({
                "command": { "type": "string" },
                "description": { "type": "string", "description": "What it is for, in brief." },
                "background": { "type": "boolean" },
                "timeout_seconds":
                    { "type": "integer", "minimum": 1, "maximum": 7200, "default": SECONDS },
            }),
            &["command"],
        )
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    fn subject(&self, arguments: &Value) -> Subject {
        Subject::Command(text(arguments, "command"))
    }

    fn call<'a>(&'a self, arguments: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        Box::pin(run(arguments, cx))
    }
}

async fn run(arguments: &Value, cx: &CallContext) -> Output {
    let (command, seconds) =
        (text(arguments, "command"), number(arguments, "timeout_seconds").unwrap_or(SECONDS));
    if command.contains('\0') {
        return Err("A command cannot hold a NUL character.".into());
    }
    let mut program = cx.blocking(move |cx| program(&command, cx)).await?;
    program.env.extend(cx.turn().shell_start().map(|script| ("BASH_ENV".into(), script.into())));
    let mut env = cx.turn().exec_env().clone();
    // What was let through because it only reads is held to that, and to what `read_file` would show.
    env.hides_secrets |= cx.effect() == Effect::Read;
    if cx.effect() == Effect::Read && env.mode == SandboxMode::WorkspaceWrite {
        env.mode = SandboxMode::ReadOnly;
    }
    if arguments["background"] == true {
        return cx.turn().jobs().start(program, env, cx).await;
    }
    let all_denials = std::mem::take(&mut env.denials);
    let (stop, mut output) = (cx.turn().stop().child(), Excerpt::new(KEPT, KEPT));
    let mut keep = |text: &str| output.push(text);
    let running = env.run(program, &stop, &mut keep);
    let (ended, timed_out) = stop.after(Duration::from_secs(seconds as u64), running).await;
    let output = output.finish(|lost| format!("\n[{lost} bytes were not kept]\n"))
        + &env.denials.explained();
    env.denials.all().into_iter().for_each(|denial| all_denials.note(denial));
    let ending = match ended.map_err(|error| error.to_string())? {
        _ if timed_out => format!("timed out after {seconds} seconds"),
        Ended::Exited(exit) if exit.success() => return Ok(output),
        Ended::Exited(exit) => exit.to_string(),
        Ended::Stopped => "interrupted".into(),
    };
    let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    Err(format!("{output}{gap}[{ending}]"))
}

fn program(command: &str, cx: &CallContext) -> Result<Program, String> {
    let Some(bash) = find_program("bash") else { return Ok(Program::shell(command)) };
    if command.len() <= LONGEST_ARGUMENT {
        return Ok(Program::new([bash, "-c".into(), "--".into(), command.into()]));
    }
    let script = super::spill::keep(cx.turn(), command).map_err(|error| error.to_string())?;
    Ok(Program::new([bash, script]))
}
