//! Every setting: its type, its default, how it is read, and how a higher layer changes it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use deepcode_types::{
    Mode, NetworkMode, PluginChoice, Preset, Provider, Rule, RunsOn, SandboxMode, Server, ServerUrl,
};
use serde::{Deserialize, Serialize};

use super::{AgentName, CustomAgent, Price, USUAL_AGENTS, custom, extensions, native, read};
use crate::document::{Entry, Fault};
use crate::globs::Globs;

pub(super) const DEFAULT_MAX_AGENTS: usize = 5;

/// Dependencies, and caches whose tools notice changed sources. Output folders such as `dist` and `build`
/// are left out: one task's stale files there could make the next task's check pass.
const WARM: &str = "target node_modules .venv venv .tox .nox .mypy_cache .ruff_cache .gradle .build _build deps \
    .zig-cache .dart_tool .stack-work dist-newstyle Pods vendor **/.next/cache **/.yarn/cache";

/// Each row is `name: type = default, from type in a layer = reader => how it is laid over what is beneath;`.
macro_rules! settings {
    ($(#[$about:meta] $group:ident: $Group:ident {
        $($(#[$doc:meta])* $name:ident: $type:ty = $default:expr, from $given:ty = $read:path => $lay:path;)*
    })*) => {
        /// A run's settings, frozen when it starts. They are written and stored without their groups.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Settings {
            $(#[$about] #[serde(flatten)] pub $group: $Group,)*
            /// What is left to be found in the project, until a run is prepared.
            #[serde(skip)]
            pub unset: Unset,
        }

        $(#[$about]
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $Group {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for $Group {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        })*

        /// What one source says. `None` leaves a setting to the layers beneath.
        #[derive(Clone, Debug, Default)]
        pub struct Layer {
            $($(#[doc = concat!("See [`", stringify!($Group), "::", stringify!($name), "`].")]
            pub $name: Option<$given>,)*)*
        }

        /// The key of every setting.
        pub const KEYS: &[&str] = &[$($(stringify!($name),)*)*];

        impl Settings {
            pub(super) fn lay(&mut self, layer: &Layer) {
                $($(if let Some(given) = &layer.$name {
                    $lay(&mut self.$group.$name, given.clone());
                })*)*
            }
        }

        impl Layer {
            /// Returns whether the entry's key is a setting.
            pub(super) fn read(&mut self, entry: &Entry) -> Result<bool, Fault> {
                match &*entry.key {
                    $($(stringify!($name) => self.$name = entry.read($read)?,)*)*
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }
    };
}

/// The commands that no layer has given, not even as empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unset {
    /// Nothing sets `check`.
    pub check: bool,
    /// Nothing sets `setup`.
    pub setup: bool,
}

settings! {
    /// Which agents do the work.
    workers: Workers {
        /// `None`: the first one installed.
        agent: Option<AgentName> = None, from AgentName = read::agent => replace;
        /// `None`: the agent's own default.
        model: Option<String> = None, from String = read::word => replace;
        /// The agents that a task is handed to when its own is out of quota.
        fallback: Vec<AgentName> = Vec::new(), from Vec<AgentName> = read::agents => replace;
        /// The agent that reads each task's work before it may land.
        reviewer: Option<AgentName> = None, from AgentName = read::agent => replace;
        /// By model or agent name.
        prices: BTreeMap<String, Price> = BTreeMap::new(), from BTreeMap<String, Price> = read::prices => Extend::extend;
        /// From the user's own config only.
        agents: BTreeMap<AgentName, CustomAgent> = BTreeMap::new(), from BTreeMap<AgentName, CustomAgent> = custom::agents => replace;
    }
    /// How much may run, for how long, and at what cost.
    limits: Limits {
        /// Agents at once in this run; at most `max_agents`.
        jobs: usize = DEFAULT_MAX_AGENTS, from usize = read::places => replace;
        /// Agents at once on the repository, over all processes.
        max_agents: usize = DEFAULT_MAX_AGENTS, from usize = read::places => replace;
        /// How often a task is sent back to fix a conflict or a failed check.
        repairs: u32 = 2, from u32 = read::count => replace;
        /// For one attempt, and for one check.
        timeout: Duration = Duration::from_hours(1), from Duration = read::duration => replace;
        /// An agent that is silent for this long is ended.
        idle_timeout: Duration = Duration::from_mins(15), from Duration = read::duration => replace;
        /// US dollars, for the whole run.
        max_cost: Option<f64> = None, from f64 = read::cost => replace;
        /// For the whole run.
        max_tokens: Option<u64> = None, from u64 = read::tokens => replace;
    }
    /// What work must pass before it lands.
    checks: Checks {
        /// The command that the merged tree must pass.
        check: Option<String> = None, from String = read::run_command => replace_or_clear;
        /// The command that readies a slot.
        setup: Option<String> = None, from String = read::run_command => replace_or_clear;
        /// Checks at once. `None`: as many as the machine has been seen to have room for.
        check_jobs: Option<usize> = None, from usize = read::places => replace;
        /// Whether work may start on merges that have no verdict yet.
        speculate: bool = true, from bool = read::boolean => replace;
        /// What no task may change.
        protect: Globs = Globs::default(), from Globs = read::globs => Globs::append;
        /// In bytes.
        max_file_size: u64 = 50 << 20, from u64 = read::size => replace;
        /// The files that may land with a key or a token in them.
        allow_secrets: Globs = Globs::default(), from Globs = read::globs => replace;
        /// Skips the commit hooks.
        no_verify: bool = false, from bool = read::boolean => replace;
        /// Work that passed the check is held until `land`.
        review: bool = false, from bool = read::boolean => replace;
    }
    /// Where work starts, and where it goes.
    branches: Branches {
        /// `None`: the target.
        base: Option<String> = None, from String = read::word => replace;
        /// `None`: the current branch.
        into: Option<String> = None, from String = read::word => replace;
        /// Push what has landed.
        push: bool = false, from bool = read::boolean => replace;
        /// Push what has landed, and open a pull request for it.
        pr: bool = false, from bool = read::boolean => replace;
        /// Give each task a branch and a pull request of its own.
        pr_per_task: bool = false, from bool = read::boolean => replace;
        /// Start from the checkout's files, and bring the work back as uncommitted edits.
        uncommitted: bool = false, from bool = read::boolean => replace;
        /// Mark each task as done in the plan's file, in that task's commit.
        tick: bool = false, from bool = read::boolean => replace;
    }
    /// The worktrees that tasks work in, and their sandbox.
    slots: Slots {
        /// Ignored folders that stay in a slot between tasks.
        warm: Globs = default_warm(), from Globs = read::globs => Globs::append;
        /// How much a task may change.
        sandbox: SandboxMode = SandboxMode::default(), from SandboxMode = read::sandbox => replace;
        /// Absolute, or beginning with `..` for a path beside the checkout.
        readable: Vec<PathBuf> = Vec::new(), from Vec<PathBuf> = read::readable => replace;
        /// The hosts that tasks may reach, besides those that are learned.
        network: NetworkMode = NetworkMode::default(), from NetworkMode = read::network => replace;
        /// Absolute.
        writable: Vec<PathBuf> = Vec::new(), from Vec<PathBuf> = read::folders => replace;
        /// Variables that look secret and are passed to tasks anyway.
        pass_env: Vec<String> = Vec::new(), from Vec<String> = read::variables => replace;
        /// Variables that tasks and checks are meant to go without.
        withhold_env: Vec<String> = Vec::new(), from Vec<String> = read::variables => Extend::extend;
        /// Absolute.
        worktree_root: Option<PathBuf> = None, from PathBuf = read::folder => replace;
    }
    /// Which machines run attempts and checks.
    machines: Machines {
        /// The server that hands them to workers. `None`: all run here.
        remote: Option<ServerUrl> = None, from ServerUrl = read::parsed => replace;
        /// For tasks that do not say, and for the check.
        runs_on: RunsOn = RunsOn::Any, from RunsOn = read::parsed => replace;
        /// `None`: as `runs_on`.
        check_runs_on: Option<RunsOn> = None, from RunsOn = read::parsed => replace;
        /// Whether workers are given the files that `.worktreeinclude` names.
        send_included: bool = false, from bool = read::boolean => replace;
    }
    /// What happens around a run. All but `notify` are for a scheduled job only.
    job: JobSettings {
        /// Start from the upstream's newest commit.
        fetch: bool = false, from bool = read::boolean => replace;
        /// How long a whole run may take.
        time_limit: Option<Duration> = None, from Duration = read::duration => replace;
        /// A command that lists tasks.
        tasks_from: Option<String> = None, from String = read::run_command => replace_or_clear;
        /// A command that is given the run's JSON when it ends or needs a person.
        notify: Option<String> = None, from String = read::run_command => replace_or_clear;
    }
    /// For the built-in agent only.
    native: NativeSettings {
        /// The built-in agent's model, where `model` is another agent's.
        native_model: Option<String> = None, from String = read::word => replace;
        /// `None`: `full-auto` in a task, and `default` in the checkout.
        permission_mode: Option<Mode> = None, from Mode = native::mode => replace;
        /// The last one that matches a call decides.
        rules: Vec<Rule> = Vec::new(), from Vec<Rule> = native::rules => Extend::extend;
        /// The model's window, in tokens.
        context: Option<u64> = None, from u64 = native::context => replace;
        /// For one turn.
        max_steps: u32 = deepcode_types::MAX_STEPS, from u32 = native::steps => replace;
        /// From the user's own config only.
        providers: BTreeMap<String, Provider> = BTreeMap::new(), from BTreeMap<String, Provider> = native::providers => replace;
        /// `None`: `standard`.
        preset: Option<String> = None, from String = read::word => replace;
        /// From the user's own config only.
        presets: BTreeMap<String, Preset> = BTreeMap::new(), from BTreeMap<String, Preset> = extensions::presets => replace;
        /// From the user's own config only.
        plugins: BTreeMap<String, PluginChoice> = BTreeMap::new(), from BTreeMap<String, PluginChoice> = extensions::plugins => replace;
        /// From the user's own config only.
        mcp_servers: BTreeMap<String, Server> = BTreeMap::new(), from BTreeMap<String, Server> = extensions::servers => replace;
    }
}

impl Settings {
    /// The name of every agent, whether or not it is installed.
    pub fn agent_names(&self) -> Vec<&str> {
        USUAL_AGENTS.into_iter().chain(self.workers.agents.keys().map(AgentName::as_str)).collect()
    }

    /// Whether mail can reach `agent`. One that only takes a prompt has no conversation to add it to.
    pub fn takes_mail(&self, agent: &AgentName) -> bool {
        self.workers.agents.get(agent).is_none_or(|custom| custom.protocol.is_some())
    }

    /// The run's model, if `agent` is the one that it is named for.
    pub fn model_of(&self, agent: &AgentName) -> Option<&str> {
        self.workers.model.as_deref().filter(|_| self.workers.agent.as_ref() == Some(agent))
    }

    /// The price that the user gave for `model`, or else for `agent`.
    pub fn price(&self, agent: &AgentName, model: Option<&str>) -> Option<Price> {
        let prices = &self.workers.prices;
        model.and_then(|model| prices.get(model)).or(prices.get(agent.as_str())).copied()
    }

    /// Refuses a name that no agent has.
    pub(crate) fn validate_agents(&self, names: &[AgentName]) -> Result<(), Fault> {
        let known = self.agent_names();
        let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        let known = known.join(", ");
        Err(Fault::new(format!("there is no agent called `{name}`; the agents are {known}"))
            .hint("use one of those, or define it under `[agents.NAME]` in your own config"))
    }
}

impl Machines {
    /// Where something that asks for `wanted` runs.
    pub fn place(&self, wanted: Option<&RunsOn>) -> RunsOn {
        match self.remote {
            Some(_) => wanted.unwrap_or(&self.runs_on).clone(),
            None => RunsOn::Local,
        }
    }

    /// Where the run's check runs.
    pub fn of_check(&self) -> RunsOn {
        self.place(self.check_runs_on.as_ref())
    }
}

fn default_warm() -> Globs {
    Globs::new(WARM.split_whitespace()).expect("the defaults are valid globs")
}

fn replace<T: From<Given>, Given>(setting: &mut T, given: Given) {
    *setting = given.into();
}

fn replace_or_clear(setting: &mut Option<String>, command: String) {
    *setting = Some(command).filter(|command| !command.trim().is_empty());
}
