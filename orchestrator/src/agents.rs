//! Which agents there are, and whether one can do what a task asks.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use deepcode_worker::{Acp, Backend, Claude, Codex, CommandBackend, Template, Usage, find_program};

use crate::error::AgentError;
use crate::native;
use crate::plan::document::Fault;
use crate::settings::{AgentName, Price, Protocol, Settings};
use crate::state::Task;

/// The agents that can be the default, in the order in which they are looked for.
const DEFAULTS: [&str; 2] = ["claude", "codex"];
/// The ACP agents that need no entry in the user's config.
const PRESETS: [&str; 2] = ["gemini", "opencode"];

/// The agents worth a look: the usual ones, the user's own, and any others that are installed.
pub(crate) fn known(settings: &Settings) -> Vec<AgentName> {
    let presets = PRESETS.into_iter().filter(|name| find_program(name).is_some());
    let built_in = DEFAULTS
        .into_iter()
        .chain([native::NAME])
        .chain(presets)
        .filter_map(|name| name.parse().ok());
    built_in
        .filter(|name| !settings.agents.contains_key(name))
        .chain(settings.agents.keys().cloned())
        .collect()
}

pub(crate) fn first_installed() -> Option<AgentName> {
    DEFAULTS.into_iter().find(|name| find_program(name).is_some())?.parse().ok()
}

/// The backend for `agent`, or for a command, once its program has been found.
pub(crate) fn backend(
    agent: Option<&AgentName>,
    settings: &Settings,
) -> Result<Box<dyn Backend>, AgentError> {
    let Some(agent) = agent else { return Ok(Box::new(CommandBackend)) };
    let missing =
        |program: &str| AgentError::Missing { agent: agent.clone(), program: program.into() };
    build(agent, settings, |name| {
        let program = find_program(name).ok_or_else(|| missing(name))?;
        match interpreter(&program).filter(|name| find_program(name).is_none()) {
            Some(name) => Err(missing(&name)),
            None => Ok(program),
        }
    })
}

/// Refuses a name that no agent has. Whether its program is installed is another matter.
pub(crate) fn validate_names<'a>(
    names: impl IntoIterator<Item = &'a AgentName>,
    settings: &Settings,
) -> Result<(), Fault> {
    let mut built = names.into_iter().map(|agent| build(agent, settings, |name| Ok(name.into())));
    match built.find_map(Result::err) {
        Some(error @ AgentError::Unknown { .. }) => Err(Fault::new(error.to_string())
            .hint("use one of those, or define it under `[agents.NAME]` in your own config")),
        _ => Ok(()),
    }
}

/// Whether mail can reach `agent`, during a turn or in the next. Looks at no file.
pub(crate) fn takes_mail(agent: Option<&AgentName>, settings: &Settings) -> bool {
    let backend = agent.and_then(|agent| build(agent, settings, |name| Ok(name.into())).ok());
    backend.is_some_and(|backend| backend.capabilities().resume)
}

fn build(
    agent: &AgentName,
    settings: &Settings,
    find: impl Fn(&str) -> Result<PathBuf, AgentError>,
) -> Result<Box<dyn Backend>, AgentError> {
    let found = |mut argv: Vec<OsString>| {
        if let Some(program) = argv.first_mut() {
            *program = find(&program.to_string_lossy())?.into();
        }
        Ok(argv)
    };
    if let Some(custom) = settings.agents.get(agent) {
        let argv = found(custom.command.iter().map(OsString::from).collect())?;
        let env = custom.env.clone().into_iter().collect();
        let (keep_env, state) = (custom.pass_env.clone(), custom.writable.clone());
        return Ok(match custom.protocol {
            Some(Protocol::Acp) => Box::new(Acp { argv, env, keep_env, state }),
            None => Box::new(Template { argv, env, keep_env, state }),
        });
    }
    Ok(match (agent.as_str(), Acp::preset(agent.as_str())) {
        ("claude", _) => Box::new(Claude { program: find("claude")? }),
        ("codex", _) => Box::new(Codex { program: find("codex")? }),
        (native::NAME, _) => Box::new(native::agent(settings)),
        (_, Some(preset)) => Box::new(Acp { argv: found(preset.argv)?, ..preset }),
        _ => {
            let custom = settings.agents.keys().map(AgentName::as_str);
            let known = DEFAULTS
                .into_iter()
                .chain([native::NAME])
                .chain(PRESETS)
                .chain(custom)
                .map(String::from)
                .collect();
            return Err(AgentError::Unknown { name: agent.clone(), known });
        }
    })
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
    let backend = backend(Some(agent), settings)?;
    native::validate(agent, task, settings)?;
    let can = backend.capabilities();
    let unable = |setting, cause: &str| AgentError::Unable {
        agent: agent.clone(),
        setting,
        cause: cause.into(),
    };
    if task.spec.persona.is_some() && !can.persona {
        return Err(unable("persona", "it has no way to take one"));
    }
    match &task.spec.tools {
        Some(_) if !can.tools => return Err(unable("tools", "its tools cannot be narrowed")),
        Some(tools) => backend.validate_tools(tools).map_err(|cause| unable("tools", &cause))?,
        None => {}
    }
    let limits_cost = task.spec.max_cost.or(settings.max_cost).is_some();
    let limits_tokens = task.spec.max_tokens.or(settings.max_tokens).is_some();
    let model = task.model(settings).filter(|_| task.agent.as_ref() == Some(agent));
    if !can.reports_tokens && (limits_tokens || (limits_cost && !can.reports_cost)) {
        Err(AgentError::NoTokens(agent.clone()))
    } else if limits_cost && !can.reports_cost && price(settings, agent, model).is_none() {
        Err(AgentError::NoCost(agent.clone()))
    } else {
        Ok(())
    }
}

pub(crate) fn price(settings: &Settings, agent: &AgentName, model: Option<&str>) -> Option<Price> {
    model
        .and_then(|model| settings.prices.get(model))
        .or(settings.prices.get(agent.as_str()))
        .copied()
}

pub(crate) fn cost(price: Price, usage: Usage) -> f64 {
    let fresh = usage.input_tokens.saturating_sub(usage.cached_tokens) as f64 * price.input;
    let cached = usage.cached_tokens as f64 * price.cached_input.unwrap_or(price.input);
    (fresh + cached + usage.output_tokens as f64 * price.output) / 1e6
}
