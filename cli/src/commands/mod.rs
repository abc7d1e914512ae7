//! One function for each command.

pub mod allow;
pub mod completions;
mod control;
mod deliver;
mod demo;
pub mod doctor;
mod gc;
mod goal;
pub mod init;
mod inspect;
mod logs;
pub mod native;
pub mod open;
pub mod report;
mod request;
mod retry;
mod schedule;
pub mod schema;
pub mod setup;
mod swarm;
pub mod web;
pub mod worker;

use std::env;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use deepcode_orchestrator::delegation::{ControllerTools, TaskTools};
use deepcode_orchestrator::report::Report;
use deepcode_orchestrator::{ParentLink, Request, Seq, Wait, Workspace};

pub use self::deliver::{Deliver, DeliveryFlags};
pub use self::schedule::Schedule;
use crate::args::{Cli, Command};
use crate::failure::{Exit, Failure};
use crate::follow::Followed;
use crate::mcp;
use crate::output::{print, print_json};

type Outcome = Result<Exit, Failure>;

/// What every command on a repository has.
struct Invocation {
    workspace: Workspace,
    json: bool,
}

pub fn run(Cli { dir, json, command }: Cli, matches: &ArgMatches) -> Outcome {
    for dir in dir.iter().filter(|dir| !dir.as_os_str().is_empty()) {
        let failure =
            |error| Failure::usage(format!("cannot change to {}: {error}", dir.display()));
        env::set_current_dir(dir).map_err(failure)?;
    }
    let open = || Invocation::open(Path::new("."), json);
    match command {
        Command::Swarm(args) => {
            open()?.swarm(*args, matches.subcommand_matches("swarm").unwrap_or(matches))
        }
        Command::Spawn(args) => open()?.spawn(*args),
        Command::Wait { tasks, any, mail, timeout } => {
            open()?.wait(&Wait { tasks, any, mail, timeout })
        }
        Command::Send(args) => control::send(args, json),
        Command::Interrupt { task } => open()?.interrupt(&task),
        Command::Inbox { run, all } => open()?.inbox(run.as_deref(), all),
        Command::Events { run, follow, after } => {
            open()?.events(run.as_deref(), Seq(after), follow)
        }
        Command::Mcp(flags) => {
            mcp::serve(ControllerTools::new(".".into(), this_program()?, flags.into_layer()?))
        }
        Command::Native(command) => open()?.native(command),
        Command::Setup(command) => open()?.setup(command),
        Command::Tools => mcp::serve(TaskTools(ParentLink::of_this_task())),
        Command::Parent { run } => open()?.be_parent(&run),
        Command::Status { run } => open()?.status(run.as_deref()),
        Command::Watch(args) => crate::watch::run(&open()?.workspace, args, json),
        Command::Runs { limit } => open()?.runs(limit),
        Command::Logs { task: Some(task), check: false, follow } => open()?.logs(&task, follow),
        Command::Logs { task: run, follow, .. } => open()?.check_logs(run.as_deref(), follow),
        Command::Diff { task, stat } => open()?.diff(&task, stat),
        Command::Report(args) => report::run(&open()?.workspace, args, json),
        Command::Land { what, check } => open()?.land(&what, check.into()),
        Command::Drop { tasks } => open()?.drop(&tasks),
        Command::Resume { run, overrides } => {
            open()?.go_on(run.as_deref(), Request::Resume { amendment: overrides.into() })
        }
        Command::Open(args) => open()?.open_task(args),
        Command::Retry(args) => open()?.retry(args),
        Command::Stop { what } => open()?.stop(what.as_deref()),
        Command::Undo { what, check } => open()?.undo(what.as_deref(), check.into()),
        Command::Deliver(args) => open()?.deliver(args),
        Command::Schedule(command) => schedule::run(command, json),
        Command::Gc(args) => open()?.gc(args),
        Command::Init(args) => init::run(args, json),
        Command::Completions(args) => completions::run(args),
        Command::Schema(args) => schema::run(args),
        Command::Doctor(args) => doctor::run(args, json),
        Command::Allow(args) => allow::run(&open()?.workspace, args, json),
        Command::Web(args) => open()?.web(args),
        Command::Worker(args) => worker::serve(args, json),
        Command::Workers(server) => worker::list(server, json),
        Command::Demo { sandbox, web } => demo::run(sandbox, web, json),
    }
}

fn this_program() -> Result<PathBuf, Failure> {
    env::current_exe().map_err(|error| {
        Failure::usage(format!("cannot find the deepcode program itself: {error}"))
    })
}

impl Invocation {
    fn open(dir: &Path, json: bool) -> Result<Self, Failure> {
        Ok(Self { workspace: Workspace::open(dir, this_program()?)?, json })
    }

    fn show(&self, report: &Report) -> Result<(), Failure> {
        if self.json {
            print_json(report);
        } else {
            let is_newest = self.workspace.runs(1)?.first() == Some(&report.run);
            print(deepcode_report::summary::render(report, is_newest));
        }
        Ok(())
    }

    /// Shows how a run came out, and gives the exit code for that.
    fn conclude(&self, Followed { report, interrupted }: Followed) -> Outcome {
        let report = if interrupted { report } else { self.delivered(report)? };
        self.show(&report)?;
        Ok(Exit::of(&report, interrupted))
    }
}
