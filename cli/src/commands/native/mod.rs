//! `deepcode exec`, `replay`, `fork` and `export`.

mod approval;
pub mod args;

use std::io::{self, IsTerminal, stdin, stdout};

use console::style;
use deepcode_orchestrator::Activity;
use deepcode_orchestrator::report::TaskReport;
use deepcode_orchestrator::session::{self, SessionEnd, SessionOptions, SessionReport};
use deepcode_report::text::{self, line, short_line};

use self::args::{Exec, Fork, NativeCommand};
use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
use crate::output::{print, print_bytes, print_json, print_json_line, tell};
use crate::signals;

impl Invocation {
    pub(super) fn native(&self, command: NativeCommand) -> Outcome {
        match command {
            NativeCommand::Chat(args) => {
                return crate::chat::run(&self.workspace, *args, self.json);
            }
            NativeCommand::Exec(args) => return self.exec(*args),
            NativeCommand::Fork(Fork { task, turn, prompt, model, into }) => {
                let fork = session::Fork { turn, prompt, model, into };
                return self.launch(self.workspace.fork(&task, fork)?, false);
            }
            NativeCommand::Replay { task, step } => {
                let body = self.workspace.replay(&task, step)?;
                // Exact bytes, so that they can be sent again.
                if stdout().is_terminal() {
                    print(text::block(&body))
                } else {
                    print_bytes(body.as_bytes())
                };
            }
            NativeCommand::Export { what } => {
                self.workspace
                    .export(what.as_deref(), |trajectory| print_json_line(&trajectory))?;
            }
        }
        Ok(Exit::Success)
    }

    fn exec(&self, Exec { prompt, resume, settings }: Exec) -> Outcome {
        let prompt = match prompt.unwrap_or_default() {
            prompt if prompt == "-" => io::read_to_string(stdin())
                .map_err(|error| Failure::usage(format!("cannot read the prompt: {error}")))?,
            prompt => prompt,
        };
        let options = SessionOptions {
            resume,
            flags: settings.into_layer()?,
            approver: approval::user(),
            ..SessionOptions::default()
        };
        let (stop, mut progress) = (signals::catch()?, Progress::default());
        if prompt.trim().is_empty() && !resume {
            return Err(session::SessionError::NoPrompt.into());
        }
        let session = self.workspace.open_session(options)?;
        session.send(&prompt);
        let report = session.listen(&stop, &mut |activity| progress.show(activity))?;
        if progress.lacked_approval {
            tell(
                "Some calls needed approval, and there is no terminal to ask at. `--rule` or `--permission-mode full-auto` allows them.",
            );
        }
        if self.json {
            print_json(&report);
        } else {
            summarise(&report);
        }
        Ok(match report.state {
            SessionEnd::Done => {
                report.tasks.iter().map(TaskReport::outcome).max().map_or(Exit::Success, Exit::from)
            }
            _ if stop.is_requested() => Exit::Interrupted,
            _ => Exit::Incomplete,
        })
    }
}

/// One line for each call, on stderr.
#[derive(Default)]
struct Progress {
    /// What the model said last, which is shown here unless it turns out to be the answer.
    said: Option<String>,
    lacked_approval: bool,
}

impl Progress {
    fn show(&mut self, activity: Activity) {
        self.said.take().into_iter().for_each(|said| tell(text::block(&said)));
        match activity {
            Activity::Said { text } => self.said = Some(text),
            Activity::ToolCall { tool, summary } => {
                let tool = style(format!("{}>", line(tool))).cyan().for_stderr();
                tell(format!("{tool} {}", short_line(summary, 200)));
            }
            Activity::ToolResult { text, failed: true } => {
                self.lacked_approval |= text.starts_with("Not run: it needs approval");
                let last = text.lines().next_back().unwrap_or_default();
                tell(format!("  ! {}", short_line(last, 200)));
            }
            Activity::Notice { text } => {
                tell(style(format!("({})", text::block(&text))).yellow().for_stderr())
            }
            Activity::ToolResult { .. } | Activity::Output { .. } => {}
        }
    }
}

fn summarise(SessionReport { state, answer, reason, usage, refused, tasks, .. }: &SessionReport) {
    if let Some(answer) = answer {
        print(text::block(answer));
    }
    let rows = tasks.iter().map(|task| {
        [
            format!("  {}", task.name),
            text::status_style(task.state).for_stderr().apply_to(task.state).to_string(),
            task.reason.as_ref().map(line).unwrap_or_default(),
        ]
    });
    text::table(&rows.collect::<Vec<_>>()).into_iter().for_each(tell);
    deepcode_report::sandbox::refusals(refused).into_iter().for_each(tell);
    if tasks.iter().any(|task| !task.state.is_at_rest()) {
        tell("Its tasks go on in the background; `deepcode stop` ends them.");
    }
    if *state != SessionEnd::Done {
        let hint = "go on with `deepcode exec --resume`";
        Failure::usage(reason.as_deref().unwrap_or("interrupted")).hint(hint).explain();
    }
    Some(text::spending(*usage)).filter(|spent| !spent.is_empty()).into_iter().for_each(tell);
}
