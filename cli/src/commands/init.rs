//! `deepcode init`: a first `deepcode.toml`.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use deepcode_orchestrator::Project;
use deepcode_report::text::{block, line};
use serde_json::json;

use super::{Outcome, doctor};
use crate::failure::{Exit, Failure};
use crate::output::{print, print_bytes, print_json};
use crate::question;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  deepcode init
  deepcode init --print | diff deepcode.toml -

It knows Cargo, Go, npm, pnpm, Yarn, Bun, uv, pytest, Maven, Gradle, Swift, make, just and CMake,
and never overwrites a file.")]
pub struct Args {
    /// Print the file instead of writing it
    #[arg(long)]
    print: bool,
}

pub fn run(args: Args, json: bool) -> Outcome {
    let project = Project::detect(Path::new(".")).map_err(deepcode_orchestrator::Error::from)?;
    let Some(root) = &project.root else {
        return Err(Failure::usage("this repository has no checkout to keep a deepcode.toml in")
            .hint("run `deepcode init` in one of its worktrees"));
    };
    let (file, text) = (root.join("deepcode.toml"), project.config());
    if !args.print {
        create(root, &file, &text).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Failure::usage(format!("{} already exists, and was left as it is", file.display()))
                    .hint("`deepcode init --print` shows what would be written")
            }
            _ => Failure::usage(format!("cannot write {}: {error}", file.display())),
        })?;
    }
    if json {
        let file = (!args.print).then(|| file.to_string_lossy());
        print_json(&json!({"version": 1, "file": file, "project": project, "config": text}));
    } else if args.print {
        print_bytes(text.as_bytes());
    } else {
        print(account(&project, &file).join("\n"));
        let offer = "Run the check here and in a slot now, to see that both give the same?";
        if project.check.is_some()
            && question::is_anyone_there()
            && question::ask(offer, Duration::from_secs(30), || false) == Some(true)
        {
            return doctor::run(doctor::Args { check: true, remote: None }, false);
        }
    }
    Ok(Exit::Success)
}

/// Whole or not at all, and never over a file or through a link.
fn create(folder: &Path, file: &Path, text: &str) -> io::Result<()> {
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.persist_noclobber(file).map(drop).map_err(|error| error.error)
}

fn account(project: &Project, file: &Path) -> Vec<String> {
    let mut lines = vec![match &project.found[..] {
        [] => format!("Wrote {}, but found no project that deepcode knows.", line(file.display())),
        found => format!("Wrote {} for {}.", line(file.display()), line(found.join(", "))),
    }];
    for (key, command) in [("check", &project.check), ("setup", &project.setup)] {
        let command = command.as_deref().map(|it| block(it).replace('\n', "\n         "));
        lines.extend(command.map(|command| format!("  {key}  {command}")));
    }
    lines.push(String::new());
    if project.check.is_none() {
        lines
            .push("No tests were found. Until you set `check` there, work lands unchecked.".into());
    }
    if !project.unignored.is_empty() {
        lines.push(format!(
            "Add {} to .gitignore and commit that, or work that leaves them behind goes back for repair.",
            line(project.unignored.join(" and "))
        ));
    }
    if project.check.is_some() {
        lines.push(
            "`deepcode doctor --check` shows whether the check gives the same in the sandbox."
                .into(),
        );
    }
    lines.push("Tasks start from your last commit. Next: deepcode swarm -p \"what to do\"".into());
    lines
}
