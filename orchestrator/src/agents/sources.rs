//! Gathering the hooks, skills, MCP servers and plugins that an agent is given.

use std::path::Path;

use deepcode_config::plan::TaskSpec;
use deepcode_config::settings::{AgentName, Settings};
use deepcode_harness::{
    Composition, ExtensionError, Extensions, Home, Memory, MemoryLink, Native, Offer, Permissions,
    Preset, PresetInputs, Subagent, TrustStore,
};
use deepcode_merge::Repo;
use deepcode_run::TrustState;
use deepcode_worker::{Backend, Guard};

use super::toolset::ToolsetRecorder;
use crate::{AgentError, Error, Result, layout};

/// How far the hooks, servers and plugins of `checkout` are trusted now.
pub(crate) fn trust_state(checkout: Option<&Path>) -> TrustState {
    let Some(checkout) = checkout else { return TrustState::Plain };
    let offer = match Offer::read(checkout) {
        Ok(None) => return TrustState::Plain,
        Ok(Some(offer)) => offer,
        Err(error) => {
            return TrustState::LeftOut { reason: error.to_string(), for_every_agent: false };
        }
    };
    let digest = offer.digest();
    if trust_store(checkout).is_ok_and(|store| store.has(&digest)) {
        return TrustState::Trusted { digest };
    }
    let hooks = offer.written.with_plugins(|_| true).hooks;
    TrustState::LeftOut {
        reason: "as they are now, they have not been approved with `deepcode trust`".into(),
        for_every_agent: hooks.iter().any(|hook| hook.event.is_for_every_agent()),
    }
}

/// Whether what the user has trusted in `checkout` bears on the work of `agent`.
pub(crate) fn has_trusted_hooks(
    checkout: Option<&Path>,
    standing: &TrustState,
    agent: &AgentName,
) -> Result<bool> {
    let (TrustState::Trusted { digest }, Some(checkout)) = (standing, checkout) else {
        return Ok(false);
    };
    let hooks = trust_store(checkout)?.load(digest)?.with_plugins(|_| true).hooks;
    Ok(hooks.iter().any(|hook| agent.is_native() || hook.event.is_for_every_agent()))
}

pub(crate) fn trust_store(checkout: &Path) -> Result<TrustStore> {
    Ok(TrustStore::new(&layout::data_dir()?, checkout))
}

pub(crate) fn logins() -> Result<deepcode_harness::Logins> {
    Ok(deepcode_harness::Logins(layout::data_dir()?.join("logins")))
}

pub(crate) fn memory(repo: &Repo) -> Memory {
    Memory::new(repo.state_dir().join("memory"))
}

/// The preset that is `asked` for, else the run's, with its name.
pub(crate) fn preset<'a>(
    asked: Option<&'a str>,
    settings: &'a Settings,
) -> Result<(&'a str, Preset), AgentError> {
    let name = asked.or(settings.native.preset.as_deref()).unwrap_or("standard");
    let found = Preset::built_in(name).or_else(|| settings.native.presets.get(name).cloned());
    found.map(|preset| (name, preset)).ok_or_else(|| {
        let known =
            Preset::BUILT_IN.into_iter().chain(settings.native.presets.keys().map(String::as_str));
        let known = known.collect::<Vec<_>>().join(", ");
        let cause = format!("there is none named `{name}`; the presets are {known}");
        AgentError::Unable { agent: AgentName::native(), setting: "preset", cause }
    })
}

/// What only an attempt on a worker has.
pub(crate) struct OnWorker {
    /// The rules of the user's settings.
    pub guards: Vec<Guard>,
    /// To the memory of the user's repository.
    pub memory: MemoryLink,
    /// What the worker's own config allows the built-in agent.
    pub bound: Permissions,
}

/// Where an agent's set-up comes from. A slot is never among these.
pub(crate) struct Sources<'a> {
    pub repo: &'a Repo,
    pub checkout: Option<&'a Path>,
    /// The folder of that in which the agent starts.
    pub subfolder: Option<&'a Path>,
    pub standing: &'a TrustState,
    pub settings: &'a Settings,
    pub on_worker: Option<&'a OnWorker>,
}

impl Sources<'_> {
    pub fn home(&self) -> Result<Home<'_>> {
        Ok(Home {
            dir: std::env::home_dir().ok_or(Error::NoHome)?,
            claude_dir: layout::claude_dir(),
            plugin_data: layout::data_dir()?.join("plugins"),
            servers: &self.settings.native.mcp_servers,
            plugins: &self.settings.native.plugins,
        })
    }

    pub fn gather(&self) -> Result<Extensions> {
        let trusted = match (self.standing, self.checkout) {
            (TrustState::Trusted { digest }, Some(checkout)) => {
                trust_store(checkout)?.load(digest)?
            }
            _ => Extensions::default(),
        };
        Ok(self.home()?.gather(self.checkout, trusted)?)
    }

    /// Composes `agent` as its preset says. `only` is a task's `tools`.
    pub fn equip(
        &self,
        agent: &mut Native,
        asked: Option<&str>,
        only: Option<Vec<String>>,
    ) -> Result<ToolsetRecorder> {
        let (name, preset) = preset(asked, self.settings)?;
        let mut setup = self.gather()?;
        self.home()?.add_claude_servers(&mut setup, self.checkout);
        let sent = self.on_worker.map_or(&[][..], |it| &it.guards);
        agent.permissions.guards =
            self.home()?.guards(self.checkout, self.subfolder, sent, &mut setup.problems)?;
        agent.permissions.bound = self.on_worker.map(|it| it.bound.clone().into());
        setup.problems.extend(self.standing.note(true));
        let inputs = PresetInputs {
            setup: setup.select(&preset),
            memory: self.on_worker.map_or_else(|| memory(self.repo).link(), |it| it.memory.clone()),
            logins: logins()?,
            keeps_servers: agent.host.jobs.is_some(),
            only,
        };
        agent.composition = Composition::of(&preset, inputs, self.settings.native.context);
        if preset.dreams {
            (agent.host.tools, agent.host.goal) = (Vec::new(), None);
        }
        Ok(ToolsetRecorder::join(agent, name))
    }

    /// Has the Subagent hooks fire around the turns of `task`, whichever agent does it.
    pub fn surround(
        &self,
        backend: Box<dyn Backend>,
        agent: &AgentName,
        task: &TaskSpec,
    ) -> Result<Box<dyn Backend>> {
        let setup = match self.gather() {
            // Codex should not be stopped by a fault in Claude Code's settings.
            Err(Error::Extension(ExtensionError::Json { .. } | ExtensionError::Io { .. }))
            | Err(Error::NoHome) => return Ok(backend),
            setup => setup?,
        };
        // Only the built-in agent has presets, so none can shed another agent's hooks.
        let preset = match agent.is_native() {
            true => preset(task.preset.as_deref(), self.settings)?.1,
            false => Preset::default(),
        };
        let hooks = setup.select(&preset).hooks;
        Ok(Subagent::around(backend, &hooks, agent.as_str(), task.name.as_str()))
    }
}
