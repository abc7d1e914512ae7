//! Composing an agent from a preset and the extensions that it names.

use std::sync::Arc;

use deepcode_types::Preset;
use deepcode_worker::{BoxFuture, ExecEnv, Stop};

use crate::hooks::Hooks;
use crate::mcp::Servers;
use crate::{
    Composition, ContextPolicy, Equipment, Extensions, Logins, MemoryLink, Observer, RunCode,
    SkillRoot, ToolSpec, WebFetch, code, memory, skills, standard_tools, web,
};

/// What a preset chooses from.
pub struct PresetInputs {
    /// From [`Extensions::select`].
    pub setup: Extensions,
    pub memory: MemoryLink,
    pub logins: Logins,
    /// Whether MCP servers go on between turns, until the agent is closed.
    pub keeps_servers: bool,
    /// A task's own `tools`, which can only narrow the preset's.
    pub only: Option<Vec<String>>,
}

/// The tools that `standard` would have. A server's are given as the start of their names.
pub fn tool_names(extensions: &Extensions) -> Vec<String> {
    let servers = extensions.servers.keys().map(|name| format!("mcp__{name}__"));
    let standard = standard_tools().into_iter().map(|tool| tool.spec().name);
    standard.chain([memory::NAME, web::NAME].map(String::from)).chain(servers).collect()
}

fn lists(patterns: &[String], name: &str) -> bool {
    let fits =
        |it: &String| it.strip_suffix('*').map_or(it == name, |start| name.starts_with(start));
    patterns.iter().any(fits)
}

impl Extensions {
    /// The part of them that `preset` names.
    pub fn select(self, preset: &Preset) -> Self {
        let mut extensions = self.with_plugins(|name| lists(&preset.plugins, name));
        extensions.hooks.retain(|hook| lists(&preset.hooks, &hook.event.to_string()));
        extensions.servers.retain(|name, _| lists(&preset.mcp_servers, name));
        extensions
    }
}

impl Composition {
    /// What `preset` makes of `inputs`. `window` is the model's, if the user has given it.
    pub fn of(preset: &Preset, inputs: PresetInputs, window: Option<u64>) -> Composition {
        let PresetInputs { setup: extensions, memory, logins, keeps_servers, only } = inputs;
        let Extensions { hooks, mut servers, skills, problems, .. } = extensions;
        let choice = Arc::new(Choice { preset: preset.clone(), only, skills, memory });
        let may_use_servers =
            |list: &Vec<String>| list.iter().any(|it| it == "*" || it.starts_with("mcp_"));
        if ![&preset.tools].into_iter().chain(&choice.only).all(may_use_servers) {
            servers.clear();
        }
        let mut composition = Composition::default();
        composition.tools.push(Arc::new(WebFetch::default()));
        composition.tools.retain(|tool| choice.wants(&tool.spec().name));
        let fixed = composition.tools.iter().map(|tool| tool.spec()).collect();
        if preset.code {
            composition.tools.push(Arc::new(RunCode::default()));
            // A skill's whole purpose is to enter the context.
            composition.offers = |name| name == code::NAME || name == skills::NAME;
        }
        let per_turn = PerTurnTools {
            choice,
            fixed,
            servers: Servers::new(servers, logins),
            keeps_servers,
            problems,
        };
        composition.observers = vec![Arc::new(per_turn)];
        composition.observers.extend((!hooks.is_empty()).then(|| Arc::new(Hooks::new(hooks)) as _));
        composition.prompt = preset.prompt.clone().unwrap_or(composition.prompt);
        let Preset { compact_at, keep, largest_result, instructions, .. } = preset.clone();
        composition.context =
            ContextPolicy { window, compact_at, keep, largest_result, instructions };
        composition
    }
}

struct Choice {
    preset: Preset,
    only: Option<Vec<String>>,
    skills: Vec<SkillRoot>,
    memory: MemoryLink,
}

impl Choice {
    fn wants(&self, tool: &str) -> bool {
        lists(&self.preset.tools, tool) && self.only.as_ref().is_none_or(|only| lists(only, tool))
    }

    /// Adds what is read from disk to what the servers have brought. It blocks.
    fn complete(&self, mut all: Equipment, mut specs: Vec<ToolSpec>) -> Result<Equipment, String> {
        all.tools.retain(|tool| self.wants(&tool.spec().name));
        if self.wants(memory::NAME) {
            all.extend(memory::equip(&self.memory, self.preset.dreams));
        }
        specs.extend(all.tools.iter().map(|tool| tool.spec()));
        if self.wants(skills::NAME) {
            let names: Vec<_> = specs.iter().map(|spec| spec.name.clone()).collect();
            let wanted = |name: &str| lists(&self.preset.skills, name);
            all.extend(skills::equip(&self.skills, &wanted, &names)?);
        }
        all.context.extend(self.preset.code.then(|| ("tools".into(), code::declare(&specs))));
        Ok(all)
    }
}

/// The parts that are found anew for each turn. Skills and declarations depend on the other tools.
struct PerTurnTools {
    choice: Arc<Choice>,
    fixed: Vec<ToolSpec>,
    servers: Servers,
    keeps_servers: bool,
    problems: Vec<String>,
}

impl Observer for PerTurnTools {
    fn equip<'a>(
        &'a self,
        env: &'a ExecEnv,
        stop: &'a Stop,
    ) -> BoxFuture<'a, Result<Equipment, String>> {
        Box::pin(async move {
            let mut equipment = self.servers.start(env, stop).await?;
            equipment.notices.extend(self.problems.iter().cloned());
            let (choice, fixed) = (self.choice.clone(), self.fixed.clone());
            let completing =
                deepcode_worker::spawn_blocking(move || choice.complete(equipment, fixed));
            completing.await.map_err(|error| error.to_string())?
        })
    }

    fn release(&self) -> BoxFuture<'_, ()> {
        if self.keeps_servers { Box::pin(async {}) } else { self.close() }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.servers.close())
    }
}
