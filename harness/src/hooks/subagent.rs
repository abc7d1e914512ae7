//! `SubagentStart` and `SubagentStop`, around the turns of any agent.

use deepcode_worker::{
    Activity, Backend, BoxFuture, Capabilities, ExecEnv, Health, ProcessError, Stop, Turn, TurnEnd,
    TurnEvent,
};
use serde_json::{Value, json};

use super::{Hook, HookEvent, Hooks, run, session_id};
use crate::Advice;
use crate::turn::with_heartbeat;

/// How often hooks can send an agent back before its turn fails.
const CHANCES: usize = 8;

pub struct Subagent {
    backend: Box<dyn Backend>,
    hooks: Hooks,
    agent: String,
    task: String,
}

impl Subagent {
    /// `backend` itself, unless one of `hooks` is for these events.
    pub fn around(
        backend: Box<dyn Backend>,
        hooks: &[Hook],
        agent: &str,
        task: &str,
    ) -> Box<dyn Backend> {
        let hooks =
            Hooks::new(hooks.iter().filter(|it| it.event.is_for_every_agent()).cloned().collect());
        if hooks.all.is_empty() {
            return backend;
        }
        Box::new(Self { backend, hooks, agent: agent.into(), task: task.into() })
    }

    async fn fire(
        &self,
        event: HookEvent,
        input: Value,
        env: &ExecEnv,
        stop: &Stop,
        events: &mut (dyn FnMut(TurnEvent) + Send),
    ) -> Advice {
        let (hooks, session) =
            (self.hooks.matching(event, &[&self.agent]), run::Session::default());
        let firing = run::fire(hooks, input, &session, env, stop);
        // Hooks have their own time limits, so the agent must not be taken for idle meanwhile.
        let output = with_heartbeat(firing, || events(TurnEvent::Alive)).await;
        for text in output.notices {
            events(TurnEvent::Activity(Activity::Notice { text }));
        }
        output.advice
    }

    async fn run_turn(
        &self,
        env: &ExecEnv,
        mut turn: Turn,
        stop: &Stop,
        events: &mut (dyn FnMut(TurnEvent) + Send),
    ) -> Result<TurnEnd, ProcessError> {
        let session = session_id(&turn.state_dir);
        let mut input =
            json!({ "session_id": session, "agent_id": self.task, "agent_type": self.agent });
        let advice = self.fire(HookEvent::SubagentStart, input.clone(), env, stop, events).await;
        if let Some(reason) = advice.halt {
            return Ok(TurnEnd::Failed { reason });
        }
        advice.context.iter().for_each(|text| turn.input.extend(["\n\n", text]));
        let (first, mut objection) = (turn.input.clone(), String::new());
        for round in 0..=CHANCES {
            let mut conversation = turn.conversation.clone();
            let mut listen = |event: TurnEvent| {
                if let TurnEvent::Conversation(newest) = &event {
                    conversation = Some(newest.clone());
                }
                events(event);
            };
            let end = self.backend.turn(env, turn.clone(), stop, &mut listen).await?;
            let answer = if let TurnEnd::Done { answer } = &end { answer.as_deref() } else { None };
            input["last_assistant_message"] = answer.unwrap_or_default().into();
            input["stop_hook_active"] = (round > 0).into();
            input["agent_transcript_path"] = "/dev/null".into();
            let advice = self.fire(HookEvent::SubagentStop, input.clone(), env, stop, events).await;
            let is_done = matches!(end, TurnEnd::Done { .. });
            if is_done && stop.is_requested() {
                return Ok(TurnEnd::Stopped);
            } else if !is_done || advice.block.is_empty() || advice.halt.is_some() {
                return Ok(end);
            }
            objection = advice.block.join("\n\n");
            let text = format!("a SubagentStop hook sent the agent back: {objection}");
            events(TurnEvent::Activity(Activity::Notice { text }));
            turn.conversation = conversation.filter(|_| self.capabilities().resume);
            turn.input = match turn.conversation {
                Some(_) => objection.clone(),
                None => format!("{first}\n\nYou have begun this already. {objection}"),
            };
        }
        Ok(TurnEnd::Failed { reason: format!("a SubagentStop hook keeps objecting: {objection}") })
    }
}

impl Backend for Subagent {
    fn capabilities(&self) -> Capabilities {
        self.backend.capabilities()
    }

    fn validate_tools(&self, tools: &[String]) -> Result<(), String> {
        self.backend.validate_tools(tools)
    }

    fn turn<'a>(
        &'a self,
        env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(self.run_turn(env, turn, stop, events))
    }

    fn health<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        self.backend.health(env)
    }
}
