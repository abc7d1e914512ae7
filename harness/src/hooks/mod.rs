//! Hooks in Claude Code's format. They run in the agent's sandbox, under its supervisor.

mod answer;
mod config;
mod dialect;
mod run;
mod subagent;
mod transcript;

use std::path::Path;

pub use deepcode_types::HookEvent;
use deepcode_worker::BoxFuture;
use serde_json::{Value, json};

use self::HookEvent::*;
pub use self::config::Hook;
pub(crate) use self::dialect::our_name;
use self::run::Session;
pub use self::subagent::Subagent;
use self::transcript::Transcript;
use crate::digest::digest;
use crate::{Advice, Call, Observer, Output, Point, Seen, TurnContext};

pub(crate) struct Hooks {
    all: Vec<Hook>,
    transcript: Transcript,
}

/// The same for every turn of a thread.
fn session_id(state_dir: &Path) -> String {
    digest(state_dir.as_os_str().as_encoded_bytes())[..32].into()
}

impl Observer for Hooks {
    fn see(&self, seen: Seen<'_>) {
        if let Seen::Recorded(event) = seen {
            self.transcript.add(event);
        }
    }

    fn advise<'a>(&'a self, point: Point<'a>, turn: &'a TurnContext) -> BoxFuture<'a, Advice> {
        Box::pin(async move {
            if self.transcript.is_due() || matches!(point, Point::Ending { .. }) {
                self.transcript.write(turn).await;
            }
            let on =
                |event, names: &[&str], input| self.fire(self.matching(event, names), input, turn);
            match point {
                Point::Start { resumed } => {
                    self.create_env_file(turn, resumed).await;
                    let source = if resumed { "resume" } else { "startup" };
                    on(SessionStart, &[source], json!({ "source": source })).await
                }
                Point::Prompt(prompt) => {
                    on(UserPromptSubmit, &[], json!({ "prompt": prompt })).await
                }
                Point::BeforeCall(call) => self.on_call(PreToolUse, call, None, turn).await,
                Point::Permission(call, _) => {
                    self.on_call(PermissionRequest, call, None, turn).await
                }
                Point::AfterCall(call, output) => {
                    let event = if output.is_ok() { PostToolUse } else { PostToolUseFailure };
                    self.on_call(event, call, Some(output), turn).await
                }
                Point::BeforeCompaction => {
                    let input = json!({ "trigger": "auto", "custom_instructions": "" });
                    on(PreCompact, &["auto"], input).await
                }
                Point::AfterCompaction(summary) => {
                    let input = json!({ "trigger": "auto", "compact_summary": summary.unwrap_or_default() });
                    let mut advice = on(PostCompact, &["auto"], input).await;
                    let more = on(SessionStart, &["compact"], json!({ "source": "compact" })).await;
                    advice.context.extend(more.context);
                    Advice { halt: advice.halt.or(more.halt), ..advice }
                }
                Point::Ending { text, again } => {
                    let input =
                        json!({ "stop_hook_active": again, "last_assistant_message": text });
                    let advice = on(Stop, &[], input).await;
                    // Here `continue: false` asks for what is about to happen.
                    if advice.halt.is_some() { Advice::default() } else { advice }
                }
            }
        })
    }
}

impl Hooks {
    pub fn new(all: Vec<Hook>) -> Self {
        Self { all, transcript: Transcript::default() }
    }

    async fn create_env_file(&self, turn: &TurnContext, resumed: bool) {
        if self.all.iter().any(|hook| hook.event == SessionStart) {
            let file = turn.state_dir().join("exports.sh");
            let made = match resumed && tokio::fs::try_exists(&file).await.unwrap_or(false) {
                true => Ok(()),
                // Scripts that a command starts are not to read it again.
                false => tokio::fs::write(&file, "unset BASH_ENV\n").await,
            };
            match made {
                Ok(()) => turn.start_shells_with(file),
                Err(error) => turn.notice(&format!("cannot create CLAUDE_ENV_FILE: {error}")),
            }
        }
    }

    fn matching(&self, event: HookEvent, names: &[&str]) -> Vec<&Hook> {
        self.all.iter().filter(|hook| hook.event == event && hook.matches(names)).collect()
    }

    async fn on_call(
        &self,
        event: HookEvent,
        call: &Call,
        output: Option<&Output>,
        turn: &TurnContext,
    ) -> Advice {
        let name = dialect::their_name(&call.tool);
        let older_name = if name == "Agent" { "Task" } else { name };
        let mut hooks = self.matching(event, &[name, older_name, &call.tool]);
        if hooks.is_empty() {
            return Advice::default();
        }
        let arguments = dialect::input(call, turn).await;
        hooks.retain(|hook| {
            hook.condition.as_ref().is_none_or(|it| dialect::holds(it, call, &arguments, turn))
        });
        let mut input =
            json!({ "tool_name": name, "tool_input": arguments, "tool_use_id": call.id });
        match output {
            Some(Err(error)) => input["error"] = dialect::error(error).into(),
            Some(output) => input["tool_response"] = dialect::response(call, &arguments, output),
            None => {}
        }
        let advice = self.fire(hooks, input, turn).await;
        Advice { arguments: advice.arguments.map(|it| dialect::arguments(call, it)), ..advice }
    }

    async fn fire(&self, hooks: Vec<&Hook>, mut input: Value, turn: &TurnContext) -> Advice {
        if hooks.is_empty() {
            return Advice::default();
        }
        self.transcript.write(turn).await;
        input["session_id"] =
            session_id(turn.state_dir().parent().unwrap_or(turn.state_dir())).into();
        input["permission_mode"] = dialect::mode(turn.permissions().mode).into();
        let exports = turn.shell_start().map(Into::into);
        let session = Session { transcript: Transcript::path(turn), exports };
        let output = run::fire(hooks, input, &session, turn.exec_env(), turn.stop()).await;
        output.notices.iter().for_each(|notice| turn.notice(notice));
        output.advice
    }
}
