//! `deepcode report`: a run written up for someone who was not there.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use deepcode_orchestrator::Workspace;
use deepcode_report::text::line;
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{print_bytes, print_json, tell};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  deepcode report -o run.html
  deepcode report --format markdown | gh issue create --title \"Nightly\" --body-file -")]
pub struct Args {
    /// [default: the newest run]
    run: Option<String>,
    /// Write to FILE instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: markdown for a .md file or a terminal, else html]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

pub fn run(workspace: &Workspace, args: Args, json: bool) -> Result<Exit, Failure> {
    let (run, _) = workspace.find(args.run.as_deref())?;
    let file = args.output.filter(|path| path != Path::new("-"));
    let is_for_terminal = file.is_none() && !json && stdout().is_terminal();
    let ending = file.as_deref().and_then(Path::extension).unwrap_or_default().to_ascii_lowercase();
    let is_markdown = is_for_terminal || ending == "md" || ending == "markdown";
    let format = args.format.unwrap_or(if is_markdown { Format::Markdown } else { Format::Html });
    let render =
        if format == Format::Html { deepcode_report::html } else { deepcode_report::markdown };
    let text = render(&workspace.view(&run)?)?;
    match &file {
        Some(path) => {
            std::fs::write(path, &text).map_err(|error| {
                Failure::usage(format!("cannot write {}: {error}", path.display()))
                    .hint("give `-o` a file in a folder that exists, and that you may write to")
            })?;
            if json {
                print_json(&json!({"version": 1, "run": run, "file": path.to_string_lossy()}));
            } else {
                tell(format!("Wrote the report of run {run} to {}.", line(path.display())));
            }
        }
        None if json => _ = print_json(&json!({"version": 1, "run": run, "report": text})),
        None => _ = print_bytes(text.as_bytes()),
    }
    if is_for_terminal && args.format.is_none() {
        tell("For the page with its timeline and graph, add `-o report.html`.");
    }
    Ok(Exit::Success)
}
