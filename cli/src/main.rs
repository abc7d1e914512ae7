//! The `deepcode` command: arguments in, progress and reports out. No other code prints.

mod args;
mod bell;
mod chat;
mod commands;
mod examples;
mod failure;
mod flags;
mod follow;
mod help;
mod hints;
mod mcp;
mod notify;
mod output;
mod progress;
mod question;
mod signals;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::args::Cli;

fn main() -> ExitCode {
    deepcode_orchestrator::supervise_if_asked();
    let matches = help::grouped(examples::added_to(Cli::command())).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let level = std::env::var("DEEPCODE_LOG").ok().and_then(|level| level.parse().ok());
    let log = tracing_subscriber::fmt().with_max_level(level.unwrap_or(tracing::Level::WARN));
    // genai warns about ordinary streams, and quotes error bodies, which may hold the key.
    let wanted =
        Targets::new().with_default(LevelFilter::TRACE).with_target("genai", LevelFilter::OFF);
    // We say ourselves when a server refuses a login or goes away.
    let wanted = wanted.with_target("async_nats", LevelFilter::OFF);
    // A run has thousands of these lines.
    let wanted = wanted
        .with_target("git", LevelFilter::from(level.filter(|it| *it == tracing::Level::TRACE)));
    log.with_writer(std::io::stderr).finish().with(wanted).init();
    let exit = commands::run(cli, &matches).unwrap_or_else(|failure| failure.explain());
    notify::finish();
    exit.into()
}
