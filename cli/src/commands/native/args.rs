//! The arguments of the built-in agent's commands, and the flags for its settings.

use clap::{Args, Subcommand, value_parser};
use deepcode_orchestrator::session::{Mode, Rule};
use deepcode_orchestrator::settings::{Layer, parse_tokens};

use crate::flags::{SettingFlags, given};

#[derive(Subcommand)]
pub enum NativeCommand {
    /// Talk to the built-in agent in the checkout, while its tasks work
    Chat(Box<crate::chat::Args>),
    /// Run the built-in agent in the checkout, as a parent that can start tasks
    Exec(Box<Exec>),
    /// Print a request of the built-in agent's, exactly as it was sent
    Replay {
        /// A name (the newest task of that name), RUN/name, or `parent` for the last `exec`
        task: String,
        /// Which request, from 1 [default: the last]
        #[arg(long, value_name = "N")]
        step: Option<usize>,
    },
    /// Go on from the end of a built-in agent's turn, on a new branch with that turn's files
    Fork(Fork),
    /// Print the built-in agent's trajectories and the checks' verdicts as JSON lines
    Export {
        /// A run, a task, or `parent` for the last `exec` [default: the newest run]
        #[arg(value_name = "RUN|TASK")]
        what: Option<String>,
    },
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  deepcode exec \"split up the parser, one task for each file\" -m deepseek/deepseek-flash
  deepcode exec --resume \"now update the docs\"

--model is the parent's. Its tasks use it too, unless --agent names another agent for them.")]
pub struct Exec {
    /// What to do, or - for stdin
    #[arg(required_unless_present = "resume")]
    pub prompt: Option<String>,
    /// Continue this checkout's last conversation
    #[arg(long)]
    pub resume: bool,
    #[command(flatten)]
    pub settings: SettingFlags,
}

#[derive(Args)]
pub struct Fork {
    /// A name (the newest task of that name), or RUN/name
    pub task: String,
    /// The turn to go on from, from 1 [default: the last]
    #[arg(long, value_name = "N")]
    pub turn: Option<usize>,
    /// What the agent is told next [default: to carry on]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Another model, as provider/name
    #[arg(short, long)]
    pub model: Option<String>,
    /// The new branch [default: TASK-fork-N]
    #[arg(long, value_name = "BRANCH")]
    pub into: Option<String>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Settings of the built-in agent")]
pub struct NativeFlags {
    /// Its model where another agent is the run's, as in a fallback or a race
    #[arg(long, value_name = "MODEL")]
    native_model: Option<String>,
    /// plan, default or full-auto [default: full-auto in a task, default in `chat` and `exec`]
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<Mode>,
    /// A rule such as "deny bash(git push *)"; the last match wins (repeatable)
    #[arg(long, value_name = "RULE")]
    rule: Vec<Rule>,
    /// The model's window, such as 64k [default: by provider]
    #[arg(long, value_name = "TOKENS", value_parser = parse_tokens)]
    context: Option<u64>,
    /// Fail a turn that needs more steps than this [default: 500]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_steps: Option<u32>,
    /// standard, minimal, code, or one of your own [default: standard]
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
}

impl From<NativeFlags> for Layer {
    fn from(
        NativeFlags { native_model, permission_mode, rule, context, max_steps, preset }: NativeFlags,
    ) -> Self {
        let rules = given(rule);
        Self { native_model, permission_mode, rules, context, max_steps, preset, ..Self::default() }
    }
}
