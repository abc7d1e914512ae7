//! `deepcode demo`: a real swarm of scripts, on a small project in a temporary folder.

use std::path::Path;
use std::{fs, io};

use deepcode_orchestrator::plan::{PlanRequest, PlanSource};
use deepcode_orchestrator::settings::Layer;
use deepcode_orchestrator::{SandboxMode, create_repository};
use deepcode_report::text::quoted;

use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
use crate::output::{print, tell};

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        [$(($path, include_str!(concat!("../../../fixtures/demo/", $path)))),*]
    };
}

const FILES: [(&str, &str); 10] = embed![
    "README.md",
    "greet.sh",
    "plan.toml",
    "scripts/add-language.sh",
    "scripts/document.sh",
    "scripts/pause.sh",
    "scripts/rename.sh",
    "scripts/shout.sh",
    "test.sh",
    "tests/greet.sh",
];

/// How many times as long the scripts take in the browser.
const PACE: &str = "5\n";

const INTRODUCTION: &str = "\
This is a real swarm on a small shell project, but its agents are scripts: no model is called.
Two tasks edit the same line, and two merge cleanly but break the tests together. Both are
caught before they reach the branch, and go back for repair.
";

pub(super) fn run(sandbox: Option<SandboxMode>, in_browser: bool, json: bool) -> Outcome {
    let unpack = || -> io::Result<_> {
        let root = tempfile::Builder::new().prefix("deepcode-demo-").tempdir()?;
        for (path, contents) in FILES {
            let file = root.path().join("greeter").join(path);
            fs::create_dir_all(file.parent().unwrap_or(Path::new("")))?;
            fs::write(file, contents)?;
        }
        if in_browser {
            fs::write(root.path().join("greeter/pace"), PACE)?;
        }
        Ok(root)
    };
    let root =
        unpack().map_err(|error| Failure::usage(format!("cannot unpack the demo: {error}")))?;
    let project = root.path().join("greeter");
    create_repository(&project, "Add the greeter").map_err(deepcode_orchestrator::Error::from)?;
    let invocation = Invocation::open(&project, json)?;
    let worktree_root = Some(root.path().join("slots"));
    let prepared = invocation.workspace.prepare(PlanRequest {
        source: Some(PlanSource::File(project.join("plan.toml"))),
        flags: Layer { sandbox, worktree_root, ..Layer::default() },
        ..PlanRequest::default()
    })?;
    // It stays, to be looked at.
    let project = quoted(root.keep().join("greeter").display());
    tell(INTRODUCTION);
    let exit = invocation.launch(prepared, in_browser)?;
    if exit == Exit::Success && !json {
        print(format!(
            "\nLook around:\n  git -C {project} log --stat\n  deepcode -C {project} logs shout\n\n\
             With real agents, in a repository of yours:\n  \
             deepcode swarm -p \"add retries\" -p \"document the API\" --check \"cargo test\""
        ));
    }
    Ok(exit)
}
