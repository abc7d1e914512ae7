//! What a run is doing: a line for each change, and on a terminal a live line for each agent.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use console::{Term, style, truncate_str};
use deepcode_orchestrator::plan::TaskName;
use deepcode_orchestrator::remote::RunsOn;
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::{Error, RunView};
use deepcode_report::alike::steady;
use deepcode_report::summary::{failure_output, overlap, saved_edits, silent_check};
use deepcode_report::text::{self, line, status_style};
use deepcode_run::{Event, Phase, RunEvent, RunState, Task, TaskEvent, TaskId};
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::tell;

pub struct Progress {
    /// `None` when stderr is not a terminal.
    live: Option<ProgressBar>,
    /// Tasks that have started and may still change, as last announced.
    announced: BTreeMap<TaskId, Option<Status>>,
    flaky: u32,
    base_is_red: bool,
    /// The checks that have been pointed out as silent, by their task.
    silent: Vec<Option<TaskName>>,
    stopping: bool,
    /// The first task that was announced with each cause of several lines.
    causes: BTreeMap<String, TaskName>,
}

impl Progress {
    pub fn new(view: &RunView) -> Self {
        let live = Some(ProgressBar::new_spinner()).filter(|bar| !bar.is_hidden());
        if let (Some(bar), Ok(style)) = (&live, ProgressStyle::with_template("{msg}")) {
            bar.set_style(style);
        }
        let state = view.state();
        let unsettled = state.tasks().iter().filter(|task| {
            matches!(task.phase, Phase::Offered | Phase::Accepted(_) | Phase::Running)
        });
        let announced = unsettled.map(|task| (task.id, Some(state.status(task, true)))).collect();
        let base_is_red = state.red_base.is_some();
        Self {
            live,
            announced,
            flaky: state.flaky,
            base_is_red,
            silent: Vec::new(),
            stopping: false,
            causes: BTreeMap::new(),
        }
    }

    /// Returns whether the log had news.
    pub fn update(&mut self, view: &mut RunView, stopping: bool) -> Result<bool, Error> {
        if stopping && !std::mem::replace(&mut self.stopping, true) {
            self.say("Stopping the agents and saving their work. Ctrl-C again kills them at once.");
        }
        let mut has_news = false;
        view.refresh(|state, record| {
            has_news = true;
            self.announce(state, &record.body);
        })?;
        let silent = view.silent_checks()?;
        for check in silent.iter().filter(|check| !self.silent.contains(&check.task)) {
            self.say_after(style("silent").yellow().for_stderr(), silent_check(check));
        }
        self.silent = silent.into_iter().map(|check| check.task).collect();
        if let Some(bar) = &self.live {
            let (height, width) = Term::stderr().size();
            let width = usize::from(width).saturating_sub(1).max(20);
            let mut lines = live_lines(view, (width / 3).clamp(6, 28))?;
            // In a short window the totals, which come last, are the line to keep.
            lines.drain(..lines.len().saturating_sub(usize::from(height).max(2) - 1));
            let lines: Vec<_> = lines.iter().map(|line| truncate_str(line, width, "…")).collect();
            bar.set_message(lines.join("\n"));
        }
        Ok(has_news)
    }

    /// Clears the live lines for as long as `work` uses the terminal.
    pub fn while_hidden<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.live {
            Some(bar) => bar.suspend(work),
            None => work(),
        }
    }

    fn say(&self, text: impl AsRef<str>) {
        match &self.live {
            Some(bar) => bar.println(text),
            None => tell(text.as_ref()),
        }
    }

    /// Says `text` after `word`, which is aligned with the words of the other lines.
    fn say_after(&self, word: impl Display, text: impl Display) {
        self.say(format!("{word:>10} {text}"));
    }

    fn say_of(&self, task: &Task, word: impl Display, detail: Option<String>) {
        let detail = detail.map(|detail| text::program_output(&detail));
        let detail = detail.map(|detail| format!(": {}", detail.replace('\n', "\n         ")));
        self.say_after(word, format!("{}{}", task.name(), detail.unwrap_or_default()));
    }

    fn announce(&mut self, state: &RunState, event: &Event) {
        let warning = |word| style(word).yellow().for_stderr();
        match event {
            Event::Task { task, event } => {
                let Some(task) = state.find(task) else { return };
                self.announced.entry(task.id).or_default();
                match event {
                    TaskEvent::Started if task.runs_on(&state.settings) != RunsOn::Local => {}
                    TaskEvent::Started | TaskEvent::Placed { .. }
                        if self.live.is_none() && task.thread.questioned.is_none() =>
                    {
                        let attempt = (task.thread.attempts > 1)
                            .then(|| format!("attempt {}", task.thread.attempts));
                        let worker = task.thread.session.worker.iter().map(|it| format!("on {it}"));
                        let detail =
                            attempt.into_iter().chain(worker).reduce(|a, b| format!("{a}, {b}"));
                        self.say_of(task, "started", detail);
                    }
                    TaskEvent::Displaced => {
                        let why = task
                            .thread
                            .session
                            .worker
                            .as_ref()
                            .map(|it| format!("it goes on without the worker {it}"));
                        self.say_of(task, warning("moving"), why);
                    }
                    TaskEvent::Refused { fault } if task.is_on_its_way() => {
                        self.say_of(task, warning("repairing"), Some(fault.to_string()));
                    }
                    TaskEvent::Resolved { files } if !files.is_empty() => {
                        self.say_of(task, "resolved", Some(deepcode_text::list(files)));
                    }
                    TaskEvent::Withdrawn if task.is_on_its_way() => {
                        let why = "the work that it started on has changed".into();
                        self.say_of(task, warning("redoing"), Some(why));
                    }
                    TaskEvent::Questioned => {
                        self.say_of(task, warning("asking"), Some("it has changed nothing".into()));
                    }
                    TaskEvent::Overlapped { with, files } => {
                        let files: Vec<_> = files.iter().take(5).map(ToString::to_string).collect();
                        self.say_of(task, warning("overlap"), Some(overlap(with.as_ref(), &files)));
                    }
                    TaskEvent::HandedOver { agent } => {
                        self.say_of(task, warning("handed"), Some(format!("{agent} takes over")));
                    }
                    _ => {}
                }
                match task.race.racing_for.map(|race| state.task(race)) {
                    Some(race) if race.race.winner == Some(task.id) => {
                        self.announced.remove(&task.id);
                        self.announce_rest(state, race);
                        self.announced.entry(race.id).or_default();
                    }
                    _ => self.announce_rest(state, task),
                }
            }
            Event::Run(RunEvent::ParentMailed { from, text, .. }) => {
                let text = text::short_line(text, 300);
                self.say_after(style("mail").cyan().for_stderr(), format!("{from}: {text}"));
            }
            Event::Run(RunEvent::Denied { by, denial }) => {
                let who = by.as_ref().map_or("the check".into(), ToString::to_string);
                let remedy = denial.remedy().map(|command| format!(" (`{command}` allows it)"));
                self.say_after(
                    warning("refused"),
                    line(format!("{who}: {denial}{}", remedy.unwrap_or_default())),
                );
            }
            Event::Run(RunEvent::EditsSaved { edits }) => {
                self.say_after(warning("saved"), saved_edits(edits));
            }
            Event::Run(RunEvent::Paused { agent, until }) => {
                let wait = Duration::from_millis((until - state.changed_at).max(0).unsigned_abs());
                let wait = text::duration(wait.as_secs_f64());
                let text = format!("{agent} is rate limited; going on in {wait}");
                self.say_after(warning("waiting"), text);
            }
            Event::Run(RunEvent::Checked { .. }) => {
                if std::mem::replace(&mut self.flaky, state.flaky) < state.flaky {
                    let text = "the check failed, then passed on the same tree; nobody is blamed";
                    self.say_after(warning("flaky"), text);
                }
                let was_red = std::mem::replace(&mut self.base_is_red, state.red_base.is_some());
                if let Some(failure) =
                    state.red_base.as_ref().filter(|it| !was_red && !it.unrunnable)
                {
                    let rule = "before any work was merged; work lands only if it comes to pass";
                    self.say_after(warning("red base"), format!("{} {rule}", line(failure)));
                    if let Some(output) = failure_output(failure, 6) {
                        self.say(text::indented(&output, "         "));
                    }
                }
            }
            Event::Run(RunEvent::Landed { .. } | RunEvent::Held { .. }) => {
                for id in self.announced.keys().copied().collect::<Vec<_>>() {
                    self.announce_rest(state, state.task(id));
                }
            }
            Event::Run(_) => {}
        }
    }

    fn announce_rest(&mut self, state: &RunState, task: &Task) {
        let status = state.status(task, true);
        if !status.is_at_rest()
            || self.announced.insert(task.id, Some(status)) == Some(Some(status))
        {
            return;
        }
        let commit =
            task.commit().filter(|_| status == Status::Landed).map(|commit| commit.short());
        let word = status_style(status).for_stderr().apply_to(status);
        let reason = state.reason(task).map(|reason| {
            if !reason.trim().contains('\n') {
                return reason;
            }
            let first = self.causes.entry(steady(task.name(), &reason));
            match first.or_insert_with(|| task.name().clone()) {
                first if first == task.name() => reason,
                first => format!("the same as {first}"),
            }
        });
        self.say_of(task, word, reason.or(commit));
        if status != Status::Held {
            self.announced.remove(&task.id);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn live_lines(view: &RunView, name_width: usize) -> Result<Vec<String>, Error> {
    let state = view.state();
    let mut rows = Vec::new();
    for task in state.running() {
        let seen = view.glance(task);
        let action = view
            .last_action(task)?
            .map(|action| line(console::strip_ansi_codes(&action.trim().replace('\t', " "))));
        let word = status_style(seen.state).for_stderr().apply_to(seen.state);
        rows.push([
            format!("{word:>10} {}", truncate_str(task.name().as_str(), name_width, "…")),
            text::agent_and_worker(&seen),
            text::duration(seen.seconds.unwrap_or_default()),
            text::spending(seen.usage),
            style(action.unwrap_or_default()).dim().for_stderr().to_string(),
        ]);
    }
    let mut lines = text::table(&rows);
    for check in &state.checking {
        let what = match check.tasks.as_slice() {
            [] => "the base".into(),
            [task] => format!("the merge of {task}"),
            tasks => format!("the merge of {} tasks", tasks.len()),
        };
        lines.push(format!("{:>10} {what}", style("checking").cyan().for_stderr()));
    }
    let count = |wanted: fn(Status) -> bool| {
        state.planned().filter(|task| wanted(state.status(task, true))).count()
    };
    let queued = Some(count(|status| status == Status::Queued)).filter(|&queued| queued > 0);
    let queued = queued.map(|queued| format!(", {queued} queued")).unwrap_or_default();
    let done = format!("{} of {} done{queued}", count(Status::is_at_rest), count(|_| true));
    let totals = [done, text::total_spending(state.usage, state.unpriced_tokens())];
    lines.push(format!("{:>10} {}", "", style(totals.join("  ").trim_end()).dim().for_stderr()));
    Ok(lines)
}
