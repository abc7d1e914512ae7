//! Getting a turn ready: its model, its frozen tools and its log.

use std::sync::Arc;

use deepcode_worker::{ExecEnv, Stop, Turn, TurnEnd, TurnEvent};
use tokio::sync::mpsc::UnboundedSender;

use super::submit::SubmitResult;
use super::{Loop, TurnContext, conversation, failed, goal};
use crate::model::{Client, Endpoint};
use crate::thread::{Log, items_at};
use crate::tools::registry::Registry;
use crate::{Equipment, Event, Files, Frame, Native, ProviderError, Tool};

impl Loop {
    /// Opens the turn in the log. Nothing is written there if this fails.
    pub(super) async fn open(
        agent: &Native,
        env: &ExecEnv,
        request: &Turn,
        stop: &Stop,
        events: UnboundedSender<TurnEvent>,
    ) -> Result<Self, TurnEnd> {
        let endpoint = endpoint(agent, env, request)?;
        let mut env = env.clone();
        let secrets = agent.providers.withhold_keys(&mut env);
        let composition = &agent.composition;
        // Long results are kept there, and hooks read the conversation there.
        env.shown.push(request.state_dir.clone());
        let equipment = equip(agent, &env, stop).await?;
        env.shown.extend_from_slice(&equipment.readable);

        let (tools, fixed) = tools(agent, request, &equipment);
        let (offers, mut wire) = (composition.offers, endpoint.wire.clone());
        let window = composition.context.window.unwrap_or(endpoint.window);
        let is_new = request.conversation.is_none();
        let seed = agent.host.seed.clone().filter(|_| is_new);
        let (files_env, state_dir) = (env.clone(), request.state_dir.clone());
        let opening = deepcode_worker::spawn_blocking(move || {
            let is_offered = |name: &str| offers(name) || fixed.iter().any(|it| it == name);
            let registry = Registry::new(tools, is_offered).map_err(failed)?;
            let client = Client::new(endpoint).map_err(failed)?;
            let inherited = seed.map(|seed| items_at(&seed)).transpose().map_err(failed)?;
            let (log, history) = Log::open(&state_dir).map_err(failed)?;
            let files = Files::new(&files_env, &log.dir).map_err(failed)?;
            Ok::<_, TurnEnd>((registry, files, client, inherited.unwrap_or_default(), log, history))
        });
        let (registry, files, client, inherited, log, history) =
            opening.await.map_err(failed)??;
        if !is_new && (request.conversation != Some(conversation()) || history.items.is_empty()) {
            log.close().await;
            return Err(TurnEnd::ConversationLost);
        }

        if let Some(last) = history.frame.as_ref().filter(|last| last.wire.model == wire.model) {
            wire.refused.clone_from(&last.wire.refused);
        }
        let mut system = composition.prompt.clone();
        system.extend(request.persona.iter().flat_map(|persona| ["\n\n", persona]));
        let offered = registry.entries().iter().filter(|entry| entry.is_offered);
        let frame =
            Frame { wire, system, tools: offered.map(|entry| entry.spec.clone()).collect() };
        let turn = Arc::new(TurnContext {
            env,
            stop: stop.clone(),
            files,
            log,
            registry,
            permissions: agent.permissions.clone(),
            policy: composition.context.clone(),
            observers: composition.observers.clone(),
            approver: agent.host.approver.clone().into(),
            snapshots: agent.host.snapshots.clone(),
            jobs: agent.host.jobs.clone().unwrap_or_default(),
            secrets,
            events,
            window: window.into(),
            gate: Default::default(),
            inner_calls: Default::default(),
            shell_start: Default::default(),
            notes: Default::default(),
        });
        equipment.notices.iter().for_each(|notice| turn.notice(notice));
        let goal = agent.host.goal.clone();
        let briefing = goal.as_deref().map(|goal| ("goal".to_owned(), goal::briefing(goal)));
        let mut this = Self {
            turn,
            model: client,
            retries: agent.retries,
            history,
            standing: equipment.context.into_iter().chain(briefing).collect(),
            goal,
            needs_result: request.output_schema.is_some(),
            inbox: request.mail.clone(),
            held: Vec::new(),
            unreported: Vec::new(),
            guards: Default::default(),
            tally: Default::default(),
        };
        this.record(Event::TurnStarted { label: agent.host.label.clone() });
        if is_new {
            this.record(Event::Began { inherited });
        }
        if this.history.frame.as_ref() != Some(&frame) {
            this.record(Event::Framed { frame });
        }
        Ok(this)
    }
}

fn endpoint(agent: &Native, env: &ExecEnv, request: &Turn) -> Result<Endpoint, TurnEnd> {
    let model = request.model.as_deref().or(agent.model.as_deref());
    agent.providers.endpoint(model, env).map_err(|error| match error {
        ProviderError::NoKey { .. } | ProviderError::BadKey(_) => {
            TurnEnd::LoginFailed { reason: error.to_string() }
        }
        error => failed(error),
    })
}

async fn equip(agent: &Native, env: &ExecEnv, stop: &Stop) -> Result<Equipment, TurnEnd> {
    let equipping = agent.composition.observers.iter().map(|it| it.equip(env, stop));
    let end = |reason| if stop.is_requested() { TurnEnd::Stopped } else { failed(reason) };
    let mut all = Equipment::default();
    for equipment in futures::future::join_all(equipping).await {
        all.extend(equipment.map_err(end)?);
    }
    Ok(all)
}

/// All of the turn's tools, and the names of those that no composition can hide.
fn tools(
    agent: &Native,
    request: &Turn,
    equipment: &Equipment,
) -> (Vec<Arc<dyn Tool>>, Vec<String>) {
    let (mut fixed, schema) = (agent.host.tools.clone(), &request.output_schema);
    if let Some(schema) = schema {
        fixed.push(Arc::new(SubmitResult(schema.clone())));
    }
    fixed.extend(agent.host.goal.iter().flat_map(|goal| goal::tools(goal, schema.is_some())));
    let names = fixed.iter().map(|tool| tool.spec().name).collect();
    let composed = agent.composition.tools.iter().chain(&equipment.tools);
    let is_wanted = |tool: &&Arc<dyn Tool>| {
        request.tools.as_ref().is_none_or(|only| only.contains(&tool.spec().name))
    };
    (composed.filter(is_wanted).cloned().chain(fixed).collect(), names)
}
