//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use deepcode_orchestrator::settings::{AgentName, parse_duration};
use deepcode_orchestrator::{RunId, SandboxMode};
use deepcode_run::mail::Mode;

use crate::commands::native::args::NativeCommand;
use crate::commands::setup::SetupCommand;
use crate::commands::{Deliver, DeliveryFlags, Schedule};
use crate::flags::{CheckOverride, Overrides, SettingFlags};

/// Runs up to five coding agents at once, and lands their work only after it passes your tests.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    /// Run as if started in DIR
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 900)]
    pub dir: Vec<PathBuf>,
    /// Print JSON on stdout
    #[arg(long, global = true, display_order = 901)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const EXAMPLES: &str = "\
Examples:
  deepcode demo
  deepcode init
  deepcode swarm -p \"add retries\" -p \"write docs\" --check \"cargo test\"
  deepcode swarm plan.toml
  deepcode watch
  deepcode report -o run.html

Exit codes:
  0    everything landed      3    work is held
  1    something did not      124  `wait` timed out
  2    nothing was started    130  interrupted";

#[derive(Subcommand)]
pub enum Command {
    /// Write a deepcode.toml with this project's check and setup
    Init(crate::commands::init::Args),
    /// Run tasks side by side, then merge, check and land their work
    Swarm(Box<Swarm>),
    /// Start one task in the background, and return at once
    Spawn(Box<Spawn>),
    /// Wait for tasks to come to rest
    Wait {
        /// [default: every task of the newest run]
        #[arg(value_name = "TASK")]
        tasks: Vec<String>,
        /// Return when the first is at rest; with no TASK, one that no wait has returned yet
        #[arg(long)]
        any: bool,
        /// Also return when a task writes to you
        #[arg(long)]
        mail: bool,
        /// Give up after this long, with exit code 124
        #[arg(long, value_name = "TIME", value_parser = age)]
        timeout: Option<Duration>,
    },
    /// Send a message to a task or, from inside one, to `parent`
    Send(Send),
    /// End a task's turn and its commands, keeping its conversation and its work
    Interrupt {
        /// A name (the newest task of that name), or RUN/name
        task: String,
    },
    /// Read what tasks have sent you, and see what became of your messages
    Inbox {
        /// [default: the newest run]
        run: Option<String>,
        /// Also what has been read or delivered
        #[arg(long)]
        all: bool,
    },
    /// Print a run's event log as JSON lines
    Events {
        /// [default: the newest run]
        run: Option<String>,
        /// Keep printing until the run ends
        #[arg(short, long)]
        follow: bool,
        /// Start past the event with this `seq`
        #[arg(long, value_name = "SEQ", default_value_t = 0)]
        after: i64,
    },
    /// Serve spawn, wait and the rest as MCP tools on stdio, for Claude Code or Codex
    #[command(after_help = "\
Register it with:
  claude mcp add --scope user deepcode -- deepcode mcp
  codex mcp add deepcode -- deepcode mcp")]
    Mcp(Box<SettingFlags>),
    #[command(flatten)]
    Native(NativeCommand),
    #[command(flatten)]
    Setup(SetupCommand),
    #[command(name = "__tools", hide = true)]
    Tools,
    #[command(name = "__parent", hide = true)]
    Parent { run: RunId },
    /// Show a run's tasks, and what to do about those that did not land
    Status {
        /// [default: the newest run, and any other that is at work]
        run: Option<String>,
    },
    /// Follow and steer a run on a dashboard
    Watch(crate::watch::Args),
    /// See runs, review diffs and answer agents in the browser
    Web(crate::commands::web::Args),
    /// List runs, newest first
    Runs {
        /// How many to list
        #[arg(short = 'n', long, default_value_t = 20)]
        limit: usize,
    },
    /// Show what a task said and did, or what a run's checks printed
    Logs {
        /// A name (the newest task of that name), or RUN/name; with --check, a run [default: the newest]
        #[arg(required_unless_present = "check")]
        task: Option<String>,
        /// Show the output of the run's checks
        #[arg(long)]
        check: bool,
        /// Keep printing until the task or the run comes to rest
        #[arg(short, long)]
        follow: bool,
    },
    /// Show a task's change, landed or not
    Diff {
        /// A name (the newest task of that name), or RUN/name
        task: String,
        /// Only list the files
        #[arg(long)]
        stat: bool,
    },
    /// Write a run up as one HTML page, or as Markdown
    Report(crate::commands::report::Args),
    /// Approve and land held work: all of a run's, or that of some tasks
    Land {
        /// A run, or tasks, which land with what they need [default: the newest run]
        #[arg(value_name = "RUN|TASK")]
        what: Vec<String>,
        #[command(flatten)]
        check: CheckOverride,
    },
    /// Take held work off the run branch, keeping its saved ref
    Drop {
        /// A name (the newest task of that name), or RUN/name
        #[arg(required = true, value_name = "TASK")]
        tasks: Vec<String>,
    },
    /// Go on with a run after Ctrl-C, a crash or a reboot
    Resume {
        /// [default: the newest run]
        run: Option<String>,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Retry tasks that did not land, from their saved work
    Retry(Retry),
    /// Take a task over, in a shell or in its agent
    Open(crate::commands::open::Args),
    /// Stop a run or a task, saving its work
    Stop {
        /// A run or a task [default: the newest run]
        #[arg(value_name = "RUN|TASK")]
        what: Option<String>,
    },
    /// Take landed work back with new commits
    Undo {
        /// A run or a task [default: the newest run]
        #[arg(value_name = "RUN|TASK")]
        what: Option<String>,
        #[command(flatten)]
        check: CheckOverride,
    },
    /// Push a run's landed work and open its pull request, or try that again
    Deliver(Deliver),
    /// Run plans at set times, such as every night
    #[command(subcommand)]
    Schedule(Schedule),
    /// Run other machines' attempts and checks on this one
    Worker(crate::commands::worker::Args),
    /// List the workers on a server
    Workers(crate::commands::worker::Server),
    /// Show disk use, and free idle slots, old logs and the refs of landed work
    Gc(Gc),
    /// Check git, identity, the sandbox, the disk and each agent
    Doctor(crate::commands::doctor::Args),
    /// Let this repository's tasks reach a host, or use a path
    Allow(crate::commands::allow::Args),
    /// Print a script that completes commands in your shell
    Completions(crate::commands::completions::Args),
    /// Print the JSON Schema of plans, for your editor
    Schema(crate::commands::schema::Args),
    /// Run a swarm of scripts on a small temporary project
    Demo {
        /// read-only, workspace-write or danger-full-access
        #[arg(long, value_name = "MODE")]
        sandbox: Option<SandboxMode>,
        /// Show it in the browser, at a slower pace
        #[arg(long)]
        web: bool,
    },
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  deepcode swarm plan.toml
  deepcode swarm -p \"add retries\" --check \"cargo test\" --agent codex
  deepcode swarm --foreach \"src/*.py\" -p \"add type hints to {{item}}\"
  deepcode swarm --command \"cargo fmt\" --into tidy")]
pub struct Swarm {
    /// A plan in TOML, YAML, JSON or Markdown, or - for stdin
    pub plan: Option<PathBuf>,
    /// A task for an agent (repeatable)
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Vec<String>,
    /// A task that is a shell command (repeatable)
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    pub command: Vec<String>,
    /// One task for each tracked file that matches: {{item}} in a prompt, $DEEPCODE_ITEM in a command
    #[arg(long, value_name = "GLOB")]
    pub foreach: Option<String>,
    /// Have an agent read the repository and write the plan
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["plan", "prompt", "command", "foreach"])]
    pub goal: Option<String>,
    /// Run the plan for --goal without asking
    #[arg(short, long)]
    pub yes: bool,
    /// Check the plan and show what would run
    #[arg(long)]
    pub dry_run: bool,
    /// Mark each task as done in the plan's file, in that task's commit
    #[arg(long, requires = "plan")]
    pub tick: bool,
    /// Run in the background, and return at once
    #[arg(long)]
    pub detach: bool,
    /// Follow the run in the browser
    #[arg(long, conflicts_with_all = ["detach", "dry_run"])]
    pub web: bool,
    #[command(flatten)]
    pub delivery: DeliveryFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  deepcode spawn retries -p \"add retries\" --check \"cargo test\"
  deepcode spawn format --command \"cargo fmt\" --needs retries
  deepcode wait

Spawns with the same run settings share a run. The agent, model, repairs, timeout, fallback and
limits are the task's own.")]
pub struct Spawn {
    pub name: String,
    /// What the agent is to do
    #[arg(
        short,
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        required_unless_present = "command"
    )]
    pub prompt: Option<String>,
    /// A shell command, in place of an agent
    #[arg(long, value_name = "CMD", allow_hyphen_values = true, conflicts_with = "prompt")]
    pub command: Option<String>,
    /// A task whose work this one starts from (repeatable)
    #[arg(long, value_name = "TASK", value_delimiter = ',')]
    pub needs: Vec<String>,
    /// Paths that it may change (repeatable)
    #[arg(long, value_name = "GLOB")]
    pub paths: Vec<String>,
    /// A check that runs in its own slot, before the merge
    #[arg(long, value_name = "CMD")]
    pub task_check: Option<String>,
    /// Its commit message
    #[arg(long, value_name = "TEXT")]
    pub message: Option<String>,
    /// Added to the agent's system prompt
    #[arg(long, value_name = "TEXT")]
    pub persona: Option<String>,
    /// The only tools that the agent may use
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// A JSON Schema that its answer must fit, inline or in a file
    #[arg(long, value_name = "SCHEMA")]
    pub output_schema: Option<String>,
    /// With false, it only reads the checkout itself, and merges nothing
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    pub isolate: bool,
    /// Run it on each of these agents; the first to pass its check wins
    #[arg(long, value_name = "AGENT", value_delimiter = ',')]
    pub race: Vec<String>,
    #[command(flatten)]
    pub delivery: DeliveryFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

#[derive(Args)]
pub struct Send {
    #[arg(value_name = "TASK")]
    pub to: String,
    /// The message, or - for stdin
    #[arg(allow_hyphen_values = true)]
    pub text: String,
    #[arg(long, value_enum, default_value_t = SendMode::Steer)]
    pub mode: SendMode,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SendMode {
    /// Reaches the agent at its next step, and wakes it if it is at rest
    Steer,
    /// Starts a turn after this one
    Followup,
    /// Adds context without waking
    Inject,
}

impl From<SendMode> for Mode {
    fn from(mode: SendMode) -> Self {
        match mode {
            SendMode::Steer => Self::Steer,
            SendMode::Followup => Self::Followup,
            SendMode::Inject => Self::Inject,
        }
    }
}

#[derive(Args)]
#[command(override_usage = "\
deepcode retry [OPTIONS] <TASK>...
       deepcode retry [OPTIONS] --failed [RUN]")]
pub struct Retry {
    /// A name (the newest task of that name), or RUN/name; with --failed, a run [default: the newest]
    #[arg(required_unless_present = "failed", value_name = "TASK")]
    pub tasks: Vec<String>,
    /// Retry every task that failed, with those that a failure stopped or skipped
    #[arg(long)]
    pub failed: bool,
    /// Hand the tasks to another agent
    #[arg(short, long)]
    pub agent: Option<AgentName>,
    /// More for the agent to go on
    #[arg(short, long, value_name = "EXTRA", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args)]
pub struct Gc {
    /// Also delete the unlanded work of these
    #[arg(value_name = "RUN|TASK")]
    pub discard: Vec<String>,
    /// Only show what would be freed
    #[arg(long)]
    pub dry_run: bool,
    /// Delete the logs of runs that ended longer ago than this
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = age)]
    pub older_than: Duration,
}

/// A duration that may be zero.
pub fn age(text: &str) -> Result<Duration, String> {
    match text.trim_end_matches(char::is_alphabetic) {
        "0" => Ok(Duration::ZERO),
        _ => parse_duration(text).map_err(|error| error.to_string()),
    }
}
