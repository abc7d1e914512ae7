//! The commands for controllers: `spawn`, `wait`, `send`, `interrupt`, `inbox` and `events`.

use std::io::{Read, stdin};
use std::path::Path;
use std::thread;

use deepcode_orchestrator::remote::RunsOn;
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::{Error, ParentLink, Record, RunId, Seq, Spawned, Wait, plan};
use deepcode_report::text::{self, line, quoted};
use deepcode_run::Event;
use deepcode_run::mail::{self, Delivery, Receipt};
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::{Invocation, Outcome};
use crate::args::{Send, Spawn};
use crate::failure::{Exit, Failure};
use crate::flags::given;
use crate::follow::POLL;
use crate::output::{print, print_either, print_json, print_json_line, tell};
use crate::signals;

/// Any document, with the version that every one has.
#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    body: T,
}

/// Prints `body` if JSON was asked for, and else `text`.
fn answer(json: bool, body: impl Serialize, text: String) -> Outcome {
    print_either(json, &Versioned { version: 1, body }, text);
    Ok(Exit::Success)
}

impl Invocation {
    pub(super) fn spawn(&self, args: Spawn) -> Outcome {
        let mut flags = args.delivery.over(args.settings.into_layer()?);
        let schema = args.output_schema.map(|schema| read_schema(&schema)).transpose()?;
        let mut task = json!({
            "name": args.name, "prompt": args.prompt, "command": args.command, "needs": given(args.needs),
            "paths": given(args.paths), "check": args.task_check, "message": args.message, "persona": args.persona,
            "tools": args.tools, "output_schema": schema, "isolate": args.isolate,
            "race": given(args.race),
            // These are the task's own, so that spawns that differ in them still share a run.
            "agent": flags.agent.take().filter(|_| args.command.is_none()),
            "model": flags.model.take().filter(|_| args.command.is_none()),
            "preset": flags.preset.take().filter(|_| args.command.is_none()),
        "repairs": flags.repairs.take(), "max_cost": flags.max_cost.take(), "max_tokens": flags.max_tokens.take(),
            "fallback": flags.fallback.take(),
            "runs_on": flags.runs_on.take_if(|it| matches!(it, RunsOn::Label(_))),
        });
        task.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        let mut task = plan::task_from_json(task).map_err(Error::from)?;
        task.timeout = flags.timeout.take();
        task.dir = plan::typed_in(self.workspace.repo().prefix());
        let spawned = self.workspace.spawn(task, flags)?;
        if !spawned.unseen_edits.is_empty() {
            let files = spawned.unseen_edits.iter().take(5).map(line).join(", ");
            let more = if spawned.unseen_edits.len() > 5 { ", …" } else { "" };
            tell(match spawned.is_uncommitted {
                true => format!("Left out, as secret, too large or not for git: {files}{more}"),
                false => format!(
                    "The task will not see your uncommitted edits: {files}{more}. `--uncommitted` gives it those."
                ),
            });
        }
        let Spawned { run, task, unseen_edits, .. } = &spawned;
        let (name, word) = (&task.name, quoted(&task.name));
        let text = format!("Spawned {name} in run {run}. Collect it with `deepcode wait {word}`.");
        let body = json!({
            "run": run, "name": name, "state": task.state, "unseen_edits": unseen_edits, "tasks": [task],
        });
        answer(self.json, body, text)
    }

    /// The background parent that `spawn` and `--detach` start.
    pub(super) fn be_parent(&self, run: &RunId) -> Outcome {
        let stop = signals::catch()?;
        crate::notify::watch(&self.workspace, run);
        self.workspace.drive_detached(run, &stop).map_err(|error| Failure::during(run, error))?;
        if !stop.is_requested() {
            self.deliver_if_asked(run, &stop)?;
        }
        Ok(Exit::Success)
    }

    pub(super) fn wait(&self, wait: &Wait) -> Outcome {
        let stop = signals::catch()?;
        let mut waited = self.workspace.wait(wait, &stop)?;
        if !waited.timed_out {
            waited.report = self.delivered(waited.report)?;
        }
        if self.json {
            print_json(&waited);
        } else {
            self.show(&waited.report)?;
            for task in waited.report.tasks.iter().filter(|it| waited.ready.contains(&it.name)) {
                if let (Some(_), Some(answer)) = (&task.agent, &task.answer) {
                    print(format!("\n{} answered:\n{}", task.name, indented(answer)));
                }
            }
            waited.mail.iter().for_each(show_mail);
        }
        Ok(match waited.timed_out {
            true if stop.is_requested() => Exit::Interrupted,
            true => Exit::TimedOut,
            false if wait.any && waited.ready.is_empty() && waited.mail.is_empty() => {
                return Err(Failure::usage(
                    "every task is at rest, and an earlier `wait` has returned it",
                ));
            }
            false => waited.outcome().into(),
        })
    }

    pub(super) fn interrupt(&self, task: &str) -> Outcome {
        let task = self.workspace.interrupt(task)?;
        let name = quoted(&task.name);
        let text = match task.state {
            Status::Stopped if task.agent.is_some() => format!(
                "Interrupted {name}; its work is saved. Redirect it with `deepcode send {name} TEXT`."
            ),
            state => format!("Interrupted {name}; it is now {state}."),
        };
        answer(self.json, &task, text)
    }

    pub(super) fn inbox(&self, run: Option<&str>, all: bool) -> Outcome {
        let runs = match run {
            Some(run) => vec![self.workspace.find_run(Some(run))?],
            None => self.workspace.current_runs()?,
        };
        let (mut messages, mut receipts) = (Vec::new(), Vec::new());
        for run in &runs {
            messages.extend(self.workspace.inbox(run, all)?);
            receipts.extend(self.workspace.receipts(run)?);
        }
        if self.json {
            let body = json!({"run": runs.first(), "messages": messages, "receipts": receipts});
            print_json(&Versioned { version: 1, body });
            return Ok(Exit::Success);
        }
        if messages.is_empty() {
            tell("No unread mail.");
        }
        messages.iter().for_each(show_mail);
        let sent = receipts.iter().filter(|receipt| receipt.from == "parent");
        for receipt in sent.filter(|receipt| all || receipt.delivery != Delivery::Delivered) {
            print(describe(receipt));
        }
        Ok(Exit::Success)
    }

    pub(super) fn events(&self, run: Option<&str>, mut after: Seq, follow: bool) -> Outcome {
        #[derive(Serialize)]
        struct Stamped<'a> {
            seq: Seq,
            at: i64,
            run: &'a RunId,
            #[serde(flatten)]
            event: Event,
        }
        let run = self.workspace.find_run(run)?;
        let mut view = self.workspace.view(&run)?;
        loop {
            for Record { seq, at, body: event } in view.events(after)? {
                after = seq;
                if !print_json_line(&Stamped { seq, at, run: &run, event }) {
                    return Ok(Exit::Success);
                }
            }
            if !follow || !view.is_live() {
                return Ok(Exit::Success);
            }
            thread::sleep(POLL);
            view.refresh(|_, _| {})?;
        }
    }
}

/// From inside a task this goes to the run's parent, which knows by itself who is calling.
pub(super) fn send(Send { to, mut text, mode }: Send, json: bool) -> Outcome {
    if text == "-" {
        text.clear();
        let read = stdin().take(mail::LONGEST as u64 + 4).read_to_string(&mut text);
        read.map_err(|error| {
            Failure::usage(format!("cannot read the message, which may be 64 KB of text: {error}"))
        })?;
    }
    let receipt = match ParentLink::of_task_in(Path::new(".")) {
        Some(parent) => parent.send(&to, mode.into(), &text)?,
        None if to == "parent" => {
            return Err(Failure::usage("only a task can write to the parent")
                .hint("name a task; `deepcode inbox` has their mail"));
        }
        None => Invocation::open(Path::new("."), json)?.workspace.send(&to, mode.into(), &text)?,
    };
    answer(json, &receipt, describe(&receipt))
}

fn describe(Receipt { id, to, delivery, .. }: &Receipt) -> String {
    let state = match delivery {
        Delivery::Queued => "queued".into(),
        Delivery::Delivered => "delivered".into(),
        Delivery::Undeliverable { cause } => format!("undeliverable: {}", line(cause)),
    };
    format!("Message {} to {}: {state}", id.0, line(to))
}

fn show_mail(note: &mail::ParentMail) {
    print(format!("From {}:\n{}", note.from, indented(&note.text)));
}

fn indented(text: &str) -> String {
    text::indented(&text::block(text), "  ")
}

/// A schema given inline, or the name of a file that holds one.
fn read_schema(given: &str) -> Result<String, Failure> {
    if given.trim_start().starts_with('{') {
        return Ok(given.into());
    }
    std::fs::read_to_string(given)
        .map_err(|error| Failure::usage(format!("cannot read the schema {given}: {error}")))
}
