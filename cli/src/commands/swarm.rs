//! `deepcode swarm`.

use std::io::{IsTerminal, stdin};
use std::path::Path;

use clap::ArgMatches;
use deepcode_orchestrator::plan::{PlanRequest, PlanSource, Work};
use deepcode_orchestrator::settings::Layer;
use deepcode_orchestrator::{Handled, Prepared};
use deepcode_report::text::{self, count, line};
use deepcode_run::{RunState, Task};
use itertools::Itertools;
use serde_json::json;

use super::{Invocation, Outcome, web};
use crate::args::Swarm;
use crate::failure::{Exit, Failure};
use crate::follow::follow;
use crate::output::{print, print_json, tell};

impl Invocation {
    pub(super) fn swarm(&self, args: Swarm, matches: &ArgMatches) -> Outcome {
        if args.goal.is_some() {
            return self.swarm_from_goal(args);
        }
        let positions = |name| matches.indices_of(name).into_iter().flatten();
        let prompts = positions("prompt").zip(args.prompt.into_iter().map(Work::Prompt));
        let commands = positions("command").zip(args.command.into_iter().map(Work::Command));
        let mut inline: Vec<_> = prompts.chain(commands).collect();
        inline.sort_by_cached_key(|(position, _)| *position);
        let source = match args.plan {
            None => None,
            Some(path) if path == Path::new("-") => Some(PlanSource::Stdin),
            Some(path) if path.extension().is_none() && !path.exists() => {
                let (path, word) = (path.display(), text::quoted(path.display()));
                return Err(Failure::usage(format!("there is no plan file called `{path}`"))
                    .hint(format!("to give it to an agent as a task, use `-p {word}`")));
            }
            Some(path) => Some(PlanSource::File(path)),
        };
        if matches!(source, Some(PlanSource::Stdin)) && stdin().is_terminal() {
            tell("Reading the plan from the terminal; end it with Ctrl-D.");
        } else if source.is_none() && inline.is_empty() {
            let hint = "name a plan file (or - for stdin), or give tasks with `-p TEXT` or `--command CMD`";
            return Err(Failure::usage("there are no tasks to run").hint(hint));
        }
        let prepared = self.workspace.prepare(PlanRequest {
            source,
            inline: inline.into_iter().map(|(_, work)| work).collect(),
            foreach: args.foreach,
            flags: Layer {
                tick: args.tick.then_some(true),
                ..args.delivery.over(args.settings.into_layer()?)
            },
        })?;
        match (args.dry_run, args.detach) {
            (true, _) => Ok(self.preview(&prepared)),
            (false, true) => self.launch_detached(prepared),
            (false, false) => self.launch(prepared, args.web),
        }
    }

    pub(super) fn launch_detached(&self, prepared: Prepared) -> Outcome {
        let opening = opening(&prepared);
        let run = self.workspace.detach(prepared)?;
        tell(format!("Run {run}: {opening}"));
        if self.json {
            print_json(&self.workspace.view(&run)?.report()?);
        } else {
            print(format!("Running in the background. Collect it with `deepcode wait {run}`."));
        }
        Ok(Exit::Success)
    }

    pub(super) fn launch(&self, prepared: Prepared, in_browser: bool) -> Outcome {
        let server = in_browser.then(|| self.serve(None)).transpose()?;
        let run = prepared.state().id.clone();
        let opening = opening(&prepared);
        let parent = self.workspace.start(prepared)?;
        tell(format!("Run {run}: {opening}"));
        server.iter().try_for_each(|server| web::show_run(server, &run))?;
        let followed = follow(&self.workspace, &run, Handled::Here(Box::new(parent)), |_| false)?;
        let server = server.filter(|_| !followed.interrupted);
        let exit = self.conclude(followed)?;
        server.iter().try_for_each(web::linger)?;
        Ok(exit)
    }

    fn preview(&self, prepared: &Prepared) -> Exit {
        let state = prepared.state();
        if self.json {
            let tasks: Vec<_> = state.planned().map(|task| describe(task, state)).collect();
            let target = (!state.spec.detached).then_some(&state.spec.target);
            let (base, settings) = (state.spec.base, &state.settings);
            print_json(
                &json!({"version": 1, "run": null, "target": target, "base": base, "settings": settings, "notes": prepared.notes(), "tasks": tasks}),
            );
            return Exit::Success;
        }
        let row = |task: &Task| {
            let agents =
                if task.spec.race.is_empty() { task.agent.as_slice() } else { &task.spec.race };
            let agent =
                if agents.is_empty() { "command".into() } else { agents.iter().join(" vs ") };
            let model = task.model(&state.settings).map(|model| format!(" ({})", line(model)));
            [
                format!("  {}", task.name()),
                agent + &model.unwrap_or_default(),
                task.spec.item.as_ref().or(task.spec.dir.as_ref()).map(line).unwrap_or_default(),
                first_line(task.spec.work.text()),
            ]
        };
        let rows: Vec<_> = state.planned().map(row).collect();
        // A list of needs has no longest width, so it cannot be a column.
        let with_needs = |(row, task): (String, &Task)| match &task.spec.needs[..] {
            [] => row,
            needs => format!("{row}\n      after {}", needs.iter().join(", ")),
        };
        let rows = text::table_within(&rows, 100).into_iter().zip(state.planned());
        let table = rows.map(with_needs).join("\n");
        print(format!("Would run {}\n\n{table}\n\nNothing was started.", opening(prepared)));
        Exit::Success
    }
}

/// The start of a prompt or a command, with `…` if there is more.
fn first_line(work: &str) -> String {
    let mut lines = work.trim().lines();
    let first = deepcode_text::head_chars(lines.next().unwrap_or_default(), 400).trim_end();
    let more = if lines.next().is_some() { " …" } else { "" };
    text::short_line(first.replace('\t', " ") + more, 80)
}

fn describe(task: &Task, state: &RunState) -> serde_json::Value {
    let spec = &task.spec;
    let (prompt, command) = match &spec.work {
        Work::Prompt(prompt) => (Some(prompt), None),
        Work::Command(command) => (None, Some(command)),
    };
    json!({
        "name": spec.name, "state": state.status(task, true), "prompt": prompt, "command": command,
        "agent": task.agent, "model": task.model(&state.settings), "needs": spec.needs, "paths": spec.paths,
        "check": spec.check, "item": spec.item, "message": spec.message, "race": spec.race, "isolate": spec.isolate,
        "dir": spec.dir, "reviewer": task.reviewer(&state.settings),
        "repairs": spec.repairs.unwrap_or(state.settings.limits.repairs),
        "timeout_seconds": task.timeout(&state.settings).as_secs_f64(),
    })
}

fn opening(prepared: &Prepared) -> String {
    let state = prepared.state();
    let (spec, settings) = (&state.spec, &state.settings);
    let target = if spec.detached { "a new run branch".into() } else { line(spec.destination()) };
    let check = match &settings.checks.check {
        Some(check) if spec.has_default_check => {
            format!("checked with the project's tests, `{}`", line(check.replace('\n', " ")))
        }
        Some(check) => format!("checked with `{}`", line(check.trim())),
        None if spec.has_default_check => "with no check, as no tests were found".into(),
        None => "with no check".into(),
    };
    let tasks = count(state.planned().count(), "task");
    let jobs = settings.limits.jobs.min(state.tasks().len());
    let mut text = format!("{tasks}, {jobs} at a time, onto {target}, {check}");
    text.extend(prepared.notes().iter().map(|note| format!("\n{}", line(note))));
    text.extend(state.left_out().map(|note| format!("\n{}", line(note))));
    if spec.local_edits {
        text.push_str(&format!(
            "\nTasks start from commit {} and do not see your uncommitted edits; `--uncommitted` gives them those.",
            spec.base.short()
        ));
    }
    text
}
