//! The flags that stand for settings.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use deepcode_orchestrator::plan::Globs;
use deepcode_orchestrator::remote::{RunsOn, ServerUrl};
use deepcode_orchestrator::settings::{
    AgentName, Layer, parse_cost, parse_duration, parse_size, parse_tokens,
};
use deepcode_orchestrator::{NetworkMode, SandboxMode};
use deepcode_run::Amendment;

use crate::commands::native::args::NativeFlags;
use crate::failure::Failure;

#[derive(Args, Default)]
#[command(next_help_heading = "Settings (these beat the plan, deepcode.toml and your config)")]
pub struct SettingFlags {
    /// claude, codex, native, opencode, gemini or one from your config [default: the first installed]
    #[arg(short, long)]
    agent: Option<AgentName>,
    /// The agent's model
    #[arg(short, long)]
    model: Option<String>,
    /// Agents at once in this run [default: max-agents]
    #[arg(short, long, value_name = "N")]
    jobs: Option<usize>,
    /// Agents at once on the repository; only your own config raises it [default: 5]
    #[arg(long, value_name = "N")]
    max_agents: Option<usize>,
    #[command(flatten)]
    overrides: Overrides,
    /// Checks at once [default: as many as fit on the machine, up to 5]
    #[arg(long, value_name = "N")]
    check_jobs: Option<usize>,
    /// Start a task only once the tasks that it needs have passed the check
    #[arg(long)]
    no_speculate: bool,
    /// The commit to start from [default: the branch to land on]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// The branch to land on, created if need be [default: the current branch]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Start from your files as they are, and bring the work back as uncommitted edits
    #[arg(long)]
    uncommitted: bool,
    /// How often a conflict or a failed check goes back to the agent [default: 2]
    #[arg(long, value_name = "N")]
    repairs: Option<u32>,
    /// For one attempt, and for one check [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// End an agent that is silent for this long [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,
    /// An agent that takes over when a task's own is out of quota (repeatable)
    #[arg(long, value_name = "AGENT", value_delimiter = ',')]
    fallback: Vec<AgentName>,
    /// Paths that no task may change (repeatable)
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// More ignored folders that stay in a worktree between tasks (repeatable)
    #[arg(long, value_name = "GLOB")]
    warm: Vec<String>,
    /// A larger file goes back for repair [default: 50MB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_file_size: Option<u64>,
    /// Files that may land with a key or a token in them (repeatable)
    #[arg(long, value_name = "GLOB")]
    allow_secrets: Vec<String>,
    /// read-only, workspace-write or danger-full-access [default: workspace-write]
    #[arg(long, value_name = "MODE")]
    sandbox: Option<SandboxMode>,
    /// Another file or folder that tasks may read (repeatable)
    #[arg(long, value_name = "PATH")]
    readable: Vec<PathBuf>,
    /// Another host that tasks may reach (repeatable), or open, or off
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    network: Vec<String>,
    /// Another folder that tasks may write to, or a socket that they may use (repeatable)
    #[arg(long, value_name = "DIR")]
    writable: Vec<PathBuf>,
    /// A secret-looking variable to pass on (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// A variable that tasks and checks are meant to go without (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    withhold_env: Vec<String>,
    /// Where the tasks' worktrees are kept [default: ~/deepcode-slots]
    #[arg(long, value_name = "DIR")]
    worktree_root: Option<PathBuf>,
    /// A NATS server whose workers run the attempts and checks
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// The label or name of the workers to use, or local [default: any]
    #[arg(long, value_name = "LABEL")]
    runs_on: Option<RunsOn>,
    /// The same, for the check alone [default: runs-on]
    #[arg(long, value_name = "LABEL")]
    check_runs_on: Option<RunsOn>,
    /// Give workers the files that .worktreeinclude names
    #[arg(long)]
    send_included: bool,
    /// Hold the checked work, for `deepcode diff` and `deepcode land`
    #[arg(long)]
    review: bool,
    /// A second agent that reads each task's work, and approves it, sends it back or holds it
    #[arg(long, value_name = "AGENT")]
    reviewer: Option<AgentName>,
    /// A command that gets the run's JSON on stdin when the run ends or needs you
    #[arg(long, value_name = "CMD")]
    notify: Option<String>,
    #[command(flatten)]
    native: NativeFlags,
}

#[derive(Args, Default)]
pub struct CheckOverride {
    /// The test command that the merged tree must pass [default: the project's tests]
    #[arg(long, value_name = "CMD")]
    check: Option<String>,
    /// Land without any check
    #[arg(long, conflicts_with = "check")]
    no_check: bool,
    /// A command that readies a fresh worktree, such as `npm ci`
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// Skip the repository's commit hooks
    #[arg(long)]
    no_verify: bool,
    /// Run everything on this machine, whatever `remote` and `runs_on` say
    #[arg(long)]
    local: bool,
}

/// The settings that can still be changed when going on with a run.
#[derive(Args, Default)]
pub struct Overrides {
    #[command(flatten)]
    check: CheckOverride,
    /// Stop agents once the run has cost this many dollars
    #[arg(long, value_name = "USD", value_parser = parse_cost)]
    max_cost: Option<f64>,
    /// Stop agents once the run has used this many tokens
    #[arg(long, value_name = "N", value_parser = parse_tokens)]
    max_tokens: Option<u64>,
}

impl SettingFlags {
    pub fn into_layer(self) -> Result<Layer, Failure> {
        let globs = |flag: &str, patterns: Vec<String>| {
            let globs = given(patterns).map(Globs::new).transpose();
            globs.map_err(|error| Failure::usage(format!("--{flag}: {error}")))
        };
        let Amendment { check, setup, max_cost, max_tokens, no_verify, local, .. } =
            self.overrides.into();
        let network = given(self.network).map(|words| NetworkMode::parse(&words)).transpose();
        Ok(Layer {
            agent: self.agent,
            model: self.model,
            jobs: self.jobs,
            max_agents: self.max_agents,
            check,
            setup,
            check_jobs: self.check_jobs,
            speculate: self.no_speculate.then_some(false),
            base: self.base,
            into: self.into,
            uncommitted: self.uncommitted.then_some(true),
            repairs: self.repairs,
            timeout: self.timeout,
            idle_timeout: self.idle_timeout,
            protect: globs("protect", self.protect)?,
            warm: globs("warm", self.warm)?,
            allow_secrets: globs("allow-secrets", self.allow_secrets)?,
            sandbox: self.sandbox,
            readable: given(self.readable),
            network: network.map_err(|error| Failure::usage(format!("--network: {error}")))?,
            writable: given(self.writable),
            pass_env: given(self.pass_env),
            withhold_env: given(self.withhold_env),
            max_file_size: self.max_file_size,
            reviewer: self.reviewer,
            notify: self.notify,
            worktree_root: self.worktree_root,
            remote: server_url(self.remote)?,
            runs_on: local.then_some(RunsOn::Local).or(self.runs_on),
            check_runs_on: local.then_some(RunsOn::Local).or(self.check_runs_on),
            send_included: self.send_included.then_some(true),
            no_verify: no_verify.then_some(true),
            review: self.review.then_some(true),
            max_cost,
            max_tokens,
            fallback: given(self.fallback),
            ..self.native.into()
        })
    }
}

/// Not left to clap, whose error would show a password in the address.
pub fn server_url(text: Option<String>) -> Result<Option<ServerUrl>, Failure> {
    let url = text.map(|text| text.parse()).transpose();
    url.map_err(|error| Failure::usage(format!("--remote: {error}")))
}

/// `None` for a repeatable flag that was not given.
pub fn given<T>(values: Vec<T>) -> Option<Vec<T>> {
    (!values.is_empty()).then_some(values)
}

impl From<CheckOverride> for Amendment {
    fn from(CheckOverride { check, no_check, setup, no_verify, local }: CheckOverride) -> Self {
        let check = check.or(no_check.then(String::new));
        Self { check, setup, no_verify, local, ..Self::default() }
    }
}

impl From<Overrides> for Amendment {
    fn from(Overrides { check, max_cost, max_tokens }: Overrides) -> Self {
        Self { max_cost, max_tokens, lasting: true, ..check.into() }
    }
}
