//! The registry of agents: which there are, how each is made, and whether one can do what a task asks.

mod approval;
pub(crate) mod native;
pub(crate) mod personas;
mod sources;
mod toolbox;
mod toolset;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use deepcode_config::settings::{AgentName, NATIVE, Protocol, Settings, USUAL_AGENTS};
use deepcode_run::Task;
use deepcode_types::RunsOn;
use deepcode_worker::{
    Acp, Backend, Capabilities, Claude, Cli, Codex, CommandBackend, Template, Turn, find_program,
};

pub(crate) use self::sources::{
    OnWorker, Sources, has_trusted_hooks, logins, memory, trust_state, trust_store,
};
pub(crate) use self::toolbox::lend;
pub(crate) use self::toolset::ToolsetRecorder;
use crate::error::AgentError;

/// The agents worth a look: the usual ones, the user's own, and any others that are installed.
pub(crate) fn known(settings: &Settings) -> Vec<AgentName> {
    let [claude, codex, native, acp @ ..] = USUAL_AGENTS;
    let installed = acp.into_iter().filter(|name| find_program(name).is_some());
    let usual = [claude, codex, native].into_iter().chain(installed);
    let own = &settings.workers.agents;
    let usual = usual.filter_map(|name| name.parse().ok()).filter(|name| !own.contains_key(name));
    usual.chain(own.keys().cloned()).collect()
}

/// The default agent, if that is not the built-in one.
pub(crate) fn first_installed() -> Option<AgentName> {
    first_of_usual(|name| find_program(name).is_some())
}

/// The same, among the agents that a machine `has`.
pub(crate) fn first_of_usual(has: impl Fn(&str) -> bool) -> Option<AgentName> {
    ["claude", "codex"].into_iter().find(|name| has(name))?.parse().ok()
}

/// The backend for `agent`, or for a command, once its program has been found.
pub(crate) fn backend(
    agent: Option<&AgentName>,
    settings: &Settings,
) -> Result<Box<dyn Backend>, AgentError> {
    let Some(agent) = agent else { return Ok(Box::new(CommandBackend)) };
    backend_on(Machine::This, agent, settings)
}

/// Where an agent is to work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Machine {
    This,
    /// It has programs, logins and presets of its own.
    Worker,
}

impl Machine {
    /// For a task that does not say.
    pub fn usual(settings: &Settings) -> Self {
        if settings.machines.place(None) == RunsOn::Local { Self::This } else { Self::Worker }
    }

    pub fn of(task: &Task, settings: &Settings) -> Self {
        if task.runs_on(settings) == RunsOn::Local { Self::This } else { Self::Worker }
    }
}

/// For a worker, it is only fit to say what the agent can do.
pub(crate) fn backend_on(
    machine: Machine,
    agent: &AgentName,
    settings: &Settings,
) -> Result<Box<dyn Backend>, AgentError> {
    let missing =
        |program: &str| AgentError::Missing { agent: agent.clone(), program: program.into() };
    let find = |name: &str| {
        if machine == Machine::Worker {
            return Ok(name.into());
        }
        let program = find_program(name).ok_or_else(|| missing(name))?;
        interpreter(&program)
            .filter(|it| find_program(it).is_none())
            .map_or(Ok(program), |it| Err(missing(&it)))
    };
    let found = |mut argv: Vec<OsString>| {
        if let Some(program) = argv.first_mut() {
            *program = find(&program.to_string_lossy())?.into();
        }
        Ok::<_, AgentError>(argv)
    };
    if let Some(custom) = settings.workers.agents.get(agent) {
        let argv = found(custom.command.iter().map(OsString::from).collect())?;
        let env = custom.env.clone().into_iter().collect();
        let (keep_env, state) = (custom.pass_env.clone(), custom.writable.clone());
        let hosts = custom.network.clone();
        return Ok(match custom.protocol {
            Some(Protocol::Acp) => Box::new(Acp { argv, env, keep_env, state, hosts }),
            None => Box::new(Template { argv, env, keep_env, state, hosts }),
        });
    }
    Ok(match (agent.as_str(), Acp::preset(agent.as_str())) {
        ("claude", _) => Box::new(Claude { program: find("claude")? }),
        ("codex", _) => Box::new(Codex { program: find("codex")? }),
        (NATIVE, _) => Box::new(native::agent(settings)),
        (_, Some(preset)) => Box::new(Acp { argv: found(preset.argv)?, ..preset }),
        _ => {
            let known = settings.agent_names().into_iter().map(String::from).collect();
            return Err(AgentError::Unknown { name: agent.clone(), known });
        }
    })
}

/// A backend that is ready for one turn.
pub(crate) struct Equipped {
    pub backend: Box<dyn Backend>,
    /// Sees what the agent works with, where that can be known.
    pub toolset: Option<ToolsetRecorder>,
    /// Whether it leaves its record of the conversation in files that it does not flush.
    pub needs_flush: bool,
}

/// Readies the `backend` of `agent` for `turn`.
pub(crate) fn equip(
    backend: Box<dyn Backend>,
    agent: Option<&AgentName>,
    sources: &Sources,
    host: native::Host,
    turn: &mut Turn,
) -> crate::Result<Equipped> {
    let Some(agent) = agent else {
        return Ok(Equipped { backend, toolset: None, needs_flush: false });
    };
    let task = host.task;
    // The built-in agent is given what the others find for themselves in the sandbox.
    let (backend, toolset) = if agent.is_native() {
        let mut native = native::for_turn(sources.settings, host)?;
        let toolset = sources.equip(&mut native, task.preset.as_deref(), turn.tools.take())?;
        (Box::new(native) as _, Some(toolset))
    } else {
        (backend, None)
    };
    let backend = sources.surround(backend, agent, task)?;
    Ok(Equipped { backend, toolset, needs_flush: !agent.is_native() })
}

/// What a script looks for on `PATH`, such as the `node` that cron's does not have.
fn interpreter(program: &Path) -> Option<String> {
    let line = BufReader::new(File::open(program).ok()?.take(256)).lines().next()?.ok()?;
    let mut words = line.strip_prefix("#!/usr/bin/env ")?.split_whitespace();
    words.find(|word| !word.starts_with('-') && !word.contains('=')).map(String::from)
}

/// Checks that `agent` is there and can keep to the limits on `task`.
pub(crate) fn validate(
    agent: &AgentName,
    task: &Task,
    settings: &Settings,
) -> Result<(), AgentError> {
    let machine = Machine::of(task, settings);
    let backend = backend_on(machine, agent, settings)?;
    if machine == Machine::This {
        sources::preset(task.spec.preset.as_deref(), settings)?;
    }
    let (can, is_own) = (backend.capabilities(), task.agent.as_ref() == Some(agent));
    let model = task.model(settings).filter(|_| is_own);
    let unable = |setting, cause: &str| AgentError::Unable {
        agent: agent.clone(),
        setting,
        cause: cause.into(),
    };
    if agent.is_native() {
        // No worker has a provider for a model that names none.
        if machine == Machine::This || model.is_some_and(|it| !it.contains('/')) {
            native::validate_model(model, settings)?;
        }
    } else if is_own && task.spec.preset.is_some() && task.race.racing_for.is_none() {
        return Err(unable("preset", "only `native` has presets"));
    } else if is_own && task.spec.seed.is_some() {
        return Err(unable("fork_turns", "only `native` can take over a conversation"));
    }
    if task.spec.persona.is_some() && !can.persona {
        return Err(unable("persona", "it has no way to take one"));
    }
    match &task.spec.tools {
        Some(_) if !can.tools => return Err(unable("tools", "its tools cannot be narrowed")),
        Some(tools) => backend.validate_tools(tools).map_err(|cause| unable("tools", &cause))?,
        None => {}
    }
    validate_metering(agent, can, model, task, settings)
}

/// Checks that the CLI is new enough. One that gave no version may be.
pub(crate) fn validate_version(
    agent: &AgentName,
    cli: &Cli,
    version: Option<&str>,
) -> Result<(), AgentError> {
    let Some(version) = version.filter(|version| cli.is_too_old(version)) else { return Ok(()) };
    let Cli { oldest, upgrade, .. } = *cli;
    Err(AgentError::TooOld { agent: agent.clone(), version: version.into(), oldest, upgrade })
}

/// Checks that `agent` is there, and that what it spends on reviewing `task` can be counted.
pub(crate) fn validate_reviewer(
    agent: &AgentName,
    task: &Task,
    settings: &Settings,
) -> Result<(), AgentError> {
    let (machine, model) = (Machine::of(task, settings), settings.model_of(agent));
    let can = backend_on(machine, agent, settings)?.capabilities();
    if agent.is_native() && machine == Machine::This {
        native::validate_model(model, settings)?;
    }
    validate_metering(agent, can, model, task, settings)
}

fn validate_metering(
    agent: &AgentName,
    can: Capabilities,
    model: Option<&str>,
    task: &Task,
    settings: &Settings,
) -> Result<(), AgentError> {
    let limits_cost = task.spec.max_cost.or(settings.limits.max_cost).is_some();
    let limits_tokens = task.spec.max_tokens.or(settings.limits.max_tokens).is_some();
    if !can.reports_tokens && (limits_tokens || (limits_cost && !can.reports_cost)) {
        Err(AgentError::NoTokens(agent.clone()))
    } else if limits_cost && !can.reports_cost && settings.price(agent, model).is_none() {
        Err(AgentError::NoCost(agent.clone()))
    } else {
        Ok(())
    }
}
