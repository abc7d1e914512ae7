//! `deepcode allow`.

use deepcode_orchestrator::Workspace;
use deepcode_orchestrator::settings::{Allowed, Grant};
use deepcode_report::text::line;
use serde_json::json;

use super::Outcome;
use crate::failure::Exit;
use crate::output::print_either;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  deepcode allow api.example.com localhost:5432
  deepcode allow ../shared-library
  deepcode allow /var/run/docker.sock

A path is given for reading, unless it is a socket or the sandbox has refused only a write to it.
It is kept for this repository in your own config, where you can also take it back.")]
pub struct Args {
    /// With none, list what is allowed
    #[arg(value_name = "HOST|PATH")]
    targets: Vec<String>,
    /// Allow writing to the paths too
    #[arg(long, requires = "targets")]
    write: bool,
}

pub fn run(workspace: &Workspace, Args { targets, write }: Args, json: bool) -> Outcome {
    let grants = targets.iter().map(|target| workspace.grant_for(target, write));
    let grants = grants.collect::<Result<Vec<_>, _>>()?;
    let config = (!grants.is_empty()).then(|| workspace.allow(&grants)).transpose()?;
    let allowed = workspace.allowed()?;
    let mut lines: Vec<_> =
        if config.is_some() { grants } else { all(&allowed) }.iter().map(describe).collect();
    match &config {
        Some(config) => {
            lines.push(line(format!("This is kept for this repository in {}.", config.display())))
        }
        None if lines.is_empty() => {
            lines.push("Nothing has been allowed for this repository.".into())
        }
        None => {}
    }
    print_either(json, &json!({"version": 1, "allowed": allowed}), lines.join("\n"));
    Ok(Exit::Success)
}

fn all(Allowed { network, readable, writable }: &Allowed) -> Vec<Grant> {
    let readable = readable.iter().map(|path| Grant::Readable(path.display().to_string()));
    let writable = writable.iter().map(|path| Grant::Writable(path.display().to_string()));
    network.iter().cloned().map(Grant::Network).chain(readable).chain(writable).collect()
}

fn describe(grant: &Grant) -> String {
    line(match grant {
        Grant::Network(host) => format!("Tasks may reach {host}."),
        Grant::Readable(path) => format!("Tasks may read {path}."),
        Grant::Writable(path) => format!("Tasks may read and write {path}."),
    })
}
