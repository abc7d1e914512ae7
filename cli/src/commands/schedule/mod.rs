//! `deepcode schedule`.

mod args;
mod show;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use deepcode_orchestrator::Workspace;
use deepcode_orchestrator::settings::Layer;
use deepcode_report::summary;
use deepcode_report::text::{line, quoted};
use deepcode_schedules::timer::Timer;
use deepcode_schedules::{
    Fired, FiringOutcome, JobCallbacks, NewJob, News, Schedules, Timing, words,
};
use jiff::Timestamp;
use serde_json::json;

use self::args::Add;
pub use self::args::Schedule;
use super::{Outcome, this_program};
use crate::failure::{Exit, Failure};
use crate::output::{print, print_either, print_json, print_json_line, tell};
use crate::signals;

struct ScheduleCommands {
    schedules: Schedules,
    json: bool,
}

pub fn run(command: Schedule, json: bool) -> Outcome {
    let commands = ScheduleCommands { schedules: Schedules::open(this_program()?)?, json };
    match command {
        Schedule::Add(args) => commands.add(*args),
        Schedule::List => commands.list(),
        Schedule::History { name, limit } => commands.history(name.as_deref(), limit),
        Schedule::Pause { name } => commands.set_paused(&name, true),
        Schedule::Resume { name } => commands.set_paused(&name, false),
        Schedule::Remove { name } => {
            commands.schedules.remove(&name.parse()?)?;
            let text = format!("Removed `{name}`. Its branches stay.");
            commands.answer(json!({"removed": name}), text)
        }
        Schedule::Run { name } => commands.run_now(&name),
        Schedule::Tick => commands.run_due(false),
        Schedule::Serve => commands.run_due(true),
        Schedule::Install { with, print } => {
            commands.install(with.map_or_else(Timer::of_this_machine, Timer::from), print)
        }
        Schedule::Uninstall => {
            let removed = commands.schedules.uninstall()?;
            let text = match removed.first() {
                Some(timer) => {
                    format!("Removed the {timer} timer. The jobs stay, but nothing runs them.")
                }
                None => "No timer was installed.".into(),
            };
            commands.answer(json!({"removed": removed}), text)
        }
    }
}

fn exit(fired: &Fired) -> Exit {
    match fired.firing.outcome {
        FiringOutcome::Succeeded | FiringOutcome::NothingToDo | FiringOutcome::Skipped => {
            Exit::Success
        }
        FiringOutcome::Held => Exit::Held,
        FiringOutcome::Running | FiringOutcome::CutOff => Exit::Interrupted,
        FiringOutcome::Failed if fired.firing.run.is_none() => Exit::Refused,
        FiringOutcome::Incomplete | FiringOutcome::TimedOut | FiringOutcome::Failed => {
            Exit::Incomplete
        }
    }
}

impl ScheduleCommands {
    fn answer(&self, mut document: serde_json::Value, text: String) -> Outcome {
        document["version"] = 1.into();
        print_either(self.json, &document, text);
        Ok(Exit::Success)
    }

    fn add(&self, args: Add) -> Outcome {
        let (zone, now) = (args.tz.as_deref(), Timestamp::now());
        let timing = match args.every {
            Some(period) => Timing::every(period, zone, now),
            None => Timing::cron(&args.cron.unwrap_or_default(), zone, now),
        };
        let new = NewJob {
            name: args.name.parse()?,
            timing: timing?,
            plan: Some(args.plan.as_path()).filter(|plan| *plan != Path::new("-")),
            flags: Layer {
                fetch: args.fetch.then_some(true),
                time_limit: args.time_limit,
                tasks_from: args.tasks_from,
                ..args.delivery.over(args.settings.into_layer()?)
            },
            replace: args.replace,
        };
        let job = self.schedules.add(&Workspace::open(Path::new("."), this_program()?)?, new)?;
        self.answer(json!(job), show::added(&job))?;
        self.warn_if_no_timer();
        Ok(Exit::Success)
    }

    fn list(&self) -> Outcome {
        let jobs = self.schedules.list()?;
        let text = match jobs.as_slice() {
            [] => "There are no jobs. Add one with `deepcode schedule add`.".into(),
            jobs => jobs.iter().map(show::job).collect::<Vec<_>>().join("\n\n"),
        };
        self.answer(json!({"jobs": jobs, "last_tick": self.schedules.last_tick()}), text)?;
        if !jobs.is_empty() {
            self.warn_if_no_timer();
        }
        Ok(Exit::Success)
    }

    fn warn_if_no_timer(&self) {
        words::no_timer(&self.schedules).into_iter().for_each(tell);
    }

    fn history(&self, name: Option<&str>, limit: u32) -> Outcome {
        let history = self.schedules.history(name.map(str::parse).transpose()?.as_ref(), limit)?;
        let (mut entries, mut lines) = (Vec::new(), Vec::new());
        for (name, firing) in &history {
            let mut entry = json!(firing);
            entry["name"] = json!(name);
            entries.push(entry);
            lines.push(show::firing(name, firing));
        }
        let text = if lines.is_empty() { "Nothing has run yet.".into() } else { lines.join("\n") };
        self.answer(json!({"history": entries}), text)
    }

    fn set_paused(&self, name: &str, paused: bool) -> Outcome {
        let job = self.schedules.set_paused(&name.parse()?, paused)?;
        let text = match paused {
            true => format!("Paused `{}`.", job.name),
            false => format!("Resumed `{}`. Next run: {}.", job.name, words::next(&job)),
        };
        self.answer(json!(job), text)
    }

    fn run_now(&self, name: &str) -> Outcome {
        let stop = signals::catch()?;
        let started = |news: News| {
            if let News::Started { repository, run, .. } = news {
                let repository = quoted(repository.display());
                tell(format!("Run {run}: follow it with `deepcode -C {repository} watch {run}`."));
            }
        };
        let callbacks = JobCallbacks { explain: &crate::hints::for_later, tell: &started };
        let fired = self.schedules.run(&name.parse()?, callbacks, &stop)?;
        if self.json {
            print_json(&fired.document());
        } else {
            if let Some(report) = &fired.run {
                print(summary::render(report, false));
                print("");
            }
            print(show::firing(&fired.name, &fired.firing));
        }
        Ok(if stop.is_requested() { Exit::Interrupted } else { exit(&fired) })
    }

    /// Prints nothing while nothing is due, since cron mails whatever is printed.
    fn run_due(&self, forever: bool) -> Outcome {
        let (stop, failed) = (signals::catch()?, AtomicBool::new(false));
        let say = |text: String| {
            if !self.json {
                print(text);
            }
        };
        let report = |news: News| match news {
            News::Started { name, repository, run, resumed } => {
                let verb = if resumed { "resumed" } else { "started" };
                say(format!("{name}: {verb} run {run} in {}", line(repository.display())));
            }
            News::Skipped(name) => {
                say(format!("{name}: skipped, as its last run is still at work"))
            }
            News::Ended(fired) => {
                if !matches!(exit(fired), Exit::Success | Exit::Held) {
                    failed.store(true, Ordering::Relaxed);
                }
                if self.json {
                    print_json_line(&fired.document());
                } else if fired.firing.outcome != FiringOutcome::NothingToDo {
                    print(show::firing(&fired.name, &fired.firing));
                }
            }
            News::Trouble(name, error) => {
                failed.store(true, Ordering::Relaxed);
                Failure::usage(format!("job `{name}`: {error}")).explain();
            }
        };
        let callbacks = JobCallbacks { explain: &crate::hints::for_later, tell: &report };
        if forever {
            tell("Running jobs as they come due. Ctrl-C stops, and saves what is at work.");
            self.schedules.serve(callbacks, &stop)?;
            return Ok(Exit::Success);
        }
        self.schedules.tick(callbacks, &stop)?;
        Ok(match failed.into_inner() {
            _ if stop.is_requested() => Exit::Interrupted,
            true => Exit::Incomplete,
            false => Exit::Success,
        })
    }

    fn install(&self, timer: Timer, only_print: bool) -> Outcome {
        let installation = self.schedules.installation(timer)?;
        let text = if only_print {
            let files = installation.files.iter().map(|file| match timer {
                // Nothing may come before an XML declaration.
                Timer::Launchd => file.text.clone(),
                _ => format!("# {}\n{}", line(file.path.display()), file.text),
            });
            files.chain(installation.crontab.clone()).collect::<Vec<_>>().join("\n")
        } else {
            self.schedules.install(&installation)?;
            let caveat = match timer {
                Timer::Systemd => {
                    "To have them run while you are logged out, use `loginctl enable-linger`."
                }
                Timer::Launchd => {
                    "They run while you are logged in; a time missed in sleep is made up for."
                }
                Timer::Cron => {
                    "The cron daemon must be running; `deepcode schedule list` says if it is not."
                }
            };
            format!("From now on {timer} looks for jobs that are due every minute.\n{caveat}")
        };
        self.answer(json!(installation), text.trim_end().into())?;
        if !installation.left_out.is_empty() {
            tell(format!(
                "Jobs will not have {}: no secret is written down. Agents, git and gh need logins of their own.",
                line(installation.left_out.join(", "))
            ));
        }
        Ok(Exit::Success)
    }
}
