//! The command line of `deepcode schedule`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use deepcode_orchestrator::settings::parse_duration;
use deepcode_schedules::timer::Timer;

use crate::commands::DeliveryFlags;
use crate::flags::SettingFlags;

#[derive(Subcommand)]
#[command(after_help = "\
Examples:
  deepcode schedule add tidy --cron \"0 2 * * *\" plan.toml
  deepcode schedule run tidy
  deepcode schedule install
  deepcode schedule history")]
pub enum Schedule {
    /// Run a plan on this repository at set times, as the plan and the settings are now
    Add(Box<Add>),
    /// Show each job's next and last run
    List,
    /// Show past runs, with their branches and reports
    History {
        /// [default: every job]
        name: Option<String>,
        /// How many to list
        #[arg(short = 'n', long, default_value_t = 20)]
        limit: u32,
    },
    /// Keep a job from coming due
    Pause { name: String },
    /// Let a paused job come due again
    Resume { name: String },
    /// Forget a job, its history and its reports; its branches stay
    Remove { name: String },
    /// Run a job now, as the timer would
    Run { name: String },
    /// Run whatever is due, wait for it, and exit
    Tick,
    /// Run jobs as they come due, in the foreground
    Serve,
    /// Have the system call `tick` every minute
    Install {
        /// [default: the one that this machine runs]
        #[arg(long, value_enum, value_name = "TIMER")]
        with: Option<With>,
        /// Only show what would be installed
        #[arg(long)]
        print: bool,
    },
    /// Remove the timer; the jobs stay
    Uninstall,
}

#[derive(Args)]
#[command(group = ArgGroup::new("when").required(true), after_help = "\
Examples:
  deepcode schedule add tidy --cron \"0 2 * * mon-fri\" --tz Europe/Berlin plan.toml --pr
  deepcode schedule add tickets --every 6h plan.toml --max-cost 10")]
pub struct Add {
    pub name: String,
    /// A plan in TOML, YAML, JSON or Markdown, or - for stdin
    pub plan: PathBuf,
    /// Minute, hour, day, month and weekday, such as "0 2 * * *"
    #[arg(long, value_name = "LINE", group = "when")]
    pub cron: Option<String>,
    /// A period, counted from now, such as 6h
    #[arg(long, value_name = "TIME", value_parser = parse_duration, group = "when")]
    pub every: Option<Duration>,
    /// The time zone, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    pub tz: Option<String>,
    /// Take the place of the job of this name, keeping its history
    #[arg(long)]
    pub replace: bool,
    /// Start each run from the upstream's newest commit
    #[arg(long)]
    pub fetch: bool,
    /// For a whole run [default: 4h]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub time_limit: Option<Duration>,
    /// A command that lists tasks: JSON lines, or one prompt a line
    #[arg(long, value_name = "CMD")]
    pub tasks_from: Option<String>,
    #[command(flatten)]
    pub delivery: DeliveryFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum With {
    Systemd,
    Launchd,
    #[value(alias = "crontab")]
    Cron,
}

impl From<With> for Timer {
    fn from(with: With) -> Self {
        match with {
            With::Systemd => Self::Systemd,
            With::Launchd => Self::Launchd,
            With::Cron => Self::Cron,
        }
    }
}
