//! The user's and the repository's hooks, skills, MCP servers and plugins, and the memory.

pub(crate) mod settings;
mod toolset;

use std::path::Path;

pub use deepcode_harness::{Catalog, ExtensionError, Extensions, MemoryError, Offer};
use deepcode_harness::{Home, Memory, Native, Preset, PresetInputs, Subagent, TrustStore};
use deepcode_merge::Repo;
use deepcode_worker::Backend;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::toolset::Toolset;
pub(crate) use self::toolset::ToolsetRecorder;
use crate::error::AgentError;
use crate::native::{self, NativeError};
use crate::plan::{Plan, TaskSpec, Work};
use crate::settings::{Layer, Settings};
use crate::state::{RunState, Task};
use crate::{Error, Prepared, Result, Workspace, layout};

const DREAM: &str = "Tidy the notes.";

/// How the checkout's hooks, servers and plugins stood when a run started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrustState {
    /// It has none.
    #[default]
    Plain,
    Trusted {
        digest: String,
    },
    LeftOut {
        reason: String,
        /// Whether that matters to other agents than the built-in one.
        for_every_agent: bool,
    },
}

impl TrustState {
    pub(crate) fn of(checkout: Option<&Path>) -> Self {
        let Some(checkout) = checkout else { return Self::Plain };
        let offer = match Offer::read(checkout) {
            Ok(None) => return Self::Plain,
            Ok(Some(offer)) => offer,
            Err(error) => {
                return Self::LeftOut { reason: error.to_string(), for_every_agent: false };
            }
        };
        let digest = offer.digest();
        if store(checkout).is_ok_and(|store| store.has(&digest)) {
            return Self::Trusted { digest };
        }
        let hooks = offer.written.with_plugins(|_| true).hooks;
        Self::LeftOut {
            reason: "as they are now, they have not been approved with `deepcode trust`".into(),
            for_every_agent: hooks.iter().any(|hook| hook.event.is_for_every_agent()),
        }
    }

    pub(crate) fn note(&self, is_native: bool) -> Option<String> {
        match self {
            Self::LeftOut { reason, for_every_agent } if is_native || *for_every_agent => {
                Some(format!(
                    "deepcode leaves out this repository's hooks, MCP servers and plugins: {reason}."
                ))
            }
            _ => None,
        }
    }
}

impl RunState {
    /// What the run has to say about the set-up that it leaves out.
    pub fn left_out(&self) -> Option<String> {
        let agents = || self.tasks().iter().filter_map(|task| task.agent.as_ref());
        agents().next()?;
        self.spec.standing.note(agents().any(|agent| native::is_native(Some(agent))))
    }
}

fn store(checkout: &Path) -> Result<TrustStore> {
    Ok(TrustStore::new(&layout::data_dir()?, checkout))
}

fn memory(repo: &Repo) -> Memory {
    Memory::new(repo.state_dir().join("memory"))
}

/// The preset that is `asked` for, else the run's, with its name.
pub(crate) fn preset<'a>(
    asked: Option<&'a str>,
    settings: &'a Settings,
) -> Result<(&'a str, Preset), AgentError> {
    let name = asked.or(settings.preset.as_deref()).unwrap_or("standard");
    let found = Preset::built_in(name).or_else(|| settings.presets.get(name).cloned());
    found.map(|preset| (name, preset)).ok_or_else(|| {
        let known = Preset::BUILT_IN.into_iter().chain(settings.presets.keys().map(String::as_str));
        let cause = format!(
            "there is none named `{name}`; the presets are {}",
            known.collect::<Vec<_>>().join(", ")
        );
        AgentError::Unable { agent: native::name(), setting: "preset", cause }
    })
}

/// Where an agent's set-up comes from. A slot is never among these.
pub(crate) struct Sources<'a> {
    pub repo: &'a Repo,
    pub checkout: Option<&'a Path>,
    pub standing: &'a TrustState,
    pub settings: &'a Settings,
}

impl Sources<'_> {
    fn home(&self) -> Result<Home<'_>> {
        Ok(Home {
            dir: std::env::home_dir().ok_or(Error::NoHome)?,
            claude_dir: std::env::var_os("CLAUDE_CONFIG_DIR")
                .filter(|it| !it.is_empty())
                .map(Into::into),
            plugin_data: layout::data_dir()?.join("plugins"),
            servers: &self.settings.mcp_servers,
            plugins: &self.settings.plugins,
        })
    }

    fn gather(&self) -> Result<Extensions> {
        let trusted = match (self.standing, self.checkout) {
            (TrustState::Trusted { digest }, Some(checkout)) => store(checkout)?.load(digest)?,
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
        setup.problems.extend(self.standing.note(true));
        let inputs = PresetInputs { setup: preset.select(setup), memory: memory(self.repo), only };
        agent.composition = preset.compose(inputs, self.settings.context);
        if preset.dreams {
            (agent.host.tools, agent.host.goal) = (Vec::new(), None);
        }
        Ok(ToolsetRecorder::join(agent, name))
    }

    /// Has the Subagent hooks fire around the turns of `task`, whichever agent does it.
    pub fn surround(&self, backend: Box<dyn Backend>, task: &Task) -> Result<Box<dyn Backend>> {
        let Some(agent) = &task.agent else { return Ok(backend) };
        let setup = match self.gather() {
            // Codex should not be stopped by a fault in Claude Code's settings.
            Err(Error::Native(NativeError::Setup(
                ExtensionError::Json { .. } | ExtensionError::Io { .. },
            )))
            | Err(Error::NoHome) => return Ok(backend),
            setup => setup?,
        };
        // Only the built-in agent has presets, so none can shed another agent's hooks.
        let preset = match crate::native::is_native(Some(agent)) {
            true => preset(task.spec.preset.as_deref(), self.settings)?.1,
            false => Preset::default(),
        };
        Ok(Subagent::around(
            backend,
            &preset.select(setup).hooks,
            agent.as_str(),
            task.name().as_str(),
        ))
    }
}

pub struct Skills {
    pub catalog: Catalog,
    /// Why tasks would fail before their first request.
    pub broken: Vec<String>,
    /// On the rest of the set-up.
    pub notes: Vec<String>,
}

impl From<ExtensionError> for Error {
    fn from(error: ExtensionError) -> Self {
        NativeError::from(error).into()
    }
}

impl Workspace {
    fn checkout_or_refuse(&self) -> Result<&Path> {
        Ok(self.repo().checkout().ok_or(NativeError::NothingToTrust)?)
    }

    /// What the checkout would run once trusted, and whether it is.
    pub fn offer(&self) -> Result<Option<(Offer, bool)>> {
        let checkout = self.checkout_or_refuse()?;
        let Some(offer) = Offer::read(checkout)? else { return Ok(None) };
        let is_trusted = store(checkout)?.has(&offer.digest());
        Ok(Some((offer, is_trusted)))
    }

    pub fn trust(&self, offer: &Offer) -> Result<()> {
        self.refuse_nesting()?;
        Ok(store(self.checkout_or_refuse()?)?.accept(offer)?)
    }

    pub fn distrust(&self) -> Result<()> {
        self.refuse_nesting()?;
        Ok(store(self.checkout_or_refuse()?)?.revoke()?)
    }

    /// The skills that a run would find now.
    pub fn skills(&self) -> Result<Skills> {
        let checkout = self.repo().checkout();
        let settings =
            crate::settings::resolve(Layer::default(), checkout, layout::user_config().as_deref())?;
        let standing = TrustState::of(checkout);
        let sources =
            Sources { repo: self.repo(), checkout, standing: &standing, settings: &settings };
        let mut setup = sources.gather()?;
        sources.home()?.add_claude_servers(&mut setup, checkout);
        let mut setup = setup.with_plugins(|_| true);
        setup.problems.extend(standing.note(true));
        let (catalog, tools) = (Catalog::read(&setup.skills), deepcode_harness::tool_names(&setup));
        let mut broken: Vec<_> =
            catalog.skills.iter().filter_map(|it| catalog.validate(it, &tools).err()).collect();
        broken.dedup();
        Ok(Skills { catalog, broken, notes: setup.problems })
    }

    /// A run that tidies the memory, unless that is empty.
    pub fn dream(&self, model: Option<String>) -> Result<Option<Prepared>> {
        if memory(self.repo())
            .notes()
            .map_err(|error| NativeError::Memory(error.into()))?
            .is_empty()
        {
            return Ok(None);
        }
        let flags =
            Layer { check: Some(String::new()), setup: Some(String::new()), ..Layer::default() };
        let settings = crate::settings::resolve(
            flags,
            self.repo().checkout(),
            layout::user_config().as_deref(),
        )?;
        let task = TaskSpec {
            agent: Some(native::name()),
            model,
            preset: Some("dream".into()),
            isolate: false,
            fallback: Some(Vec::new()),
            ..TaskSpec::new("dream".parse().expect("a valid name"), Work::Prompt(DREAM.into()))
        };
        self.prepare_plan(Plan { settings, tasks: vec![task] }).map(Some)
    }

    pub fn restore_memory(&self) -> Result<()> {
        self.refuse_nesting()?;
        Ok(memory(self.repo()).restore().map_err(NativeError::Memory)?)
    }
}

/// The plan of [`Workspace::dream`], for a schedule.
pub fn dream_plan(model: Option<String>) -> Value {
    let mut task = json!({
        "name": "dream", "prompt": DREAM, "agent": native::NAME, "preset": "dream", "isolate": false, "fallback": [],
    });
    model.into_iter().for_each(|model| task["model"] = model.into());
    json!({ "check": "", "setup": "", "tasks": [task] })
}
