//! What is typed with a slash.

use deepcode_orchestrator::session::{Mode, SessionError, Step, Undone};
use deepcode_report::summary::figures;
use deepcode_report::text::{self, block, line, short_line};
use deepcode_text::list;
use itertools::Itertools;

use crate::state::Entry;
use crate::{Chat, diff};

const COMMANDS: [(&str, &str); 10] = [
    ("model", "Show the model, or change it to provider/name"),
    ("mode", "Show what it may do unasked, or set plan, default or full-auto"),
    ("compact", "Summarise the conversation, to free its context"),
    ("tasks", "List the tasks that it has started"),
    ("diff", "Show the uncommitted edits, or the change of a task"),
    ("undo", "Take back its last turn of edits, and keep yours"),
    ("resume", "Go on with an earlier conversation"),
    ("new", "Start a new conversation"),
    ("help", "List the commands"),
    ("exit", "Leave; tasks go on"),
];

const AT_WORK: &str = "the agent is at work; interrupt it first";

/// What the front end is to do after a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Stay,
    New,
    Resume,
    Exit,
}

impl Chat {
    /// Each one's name and purpose: ours, and then the user's own.
    pub fn commands(&self) -> Vec<(String, String)> {
        let own =
            self.prompts().iter().map(|it| (line(&it.name), short_line(&it.description, 100)));
        let ours = COMMANDS.iter().map(|(name, about)| (name.to_string(), about.to_string()));
        ours.chain(own).unique_by(|(name, _)| name.clone()).collect()
    }

    /// `None` unless `typed` is a command. A path such as `/etc/hosts` is not.
    pub(crate) fn command(&self, typed: &str) -> Option<Next> {
        let words = typed.strip_prefix('/')?;
        let (name, rest) = words.split_once(char::is_whitespace).unwrap_or((words, ""));
        let (core, rest) = (&self.core, rest.trim());
        let entry = match name {
            _ if name.contains('/') => return None,
            "new" => return Some(Next::New),
            "resume" => return Some(Next::Resume),
            "exit" => return Some(Next::Exit),
            "model" => self.choose_model(rest),
            "mode" => Ok(self.choose_mode(rest)),
            "compact" => Ok(self.compact()),
            "undo" => self.undo(),
            "tasks" => Ok(self.list_tasks()),
            "diff" => self.diff(rest),
            "help" => {
                let rows =
                    self.commands().into_iter().map(|(name, about)| [format!("/{name}"), about]);
                Ok(Entry::Note(text::table(&rows.collect_vec()).join("\n")))
            }
            _ => match self.prompts().iter().find(|it| it.name == name) {
                Some(prompt) => {
                    self.say(&prompt.with_arguments(rest), typed);
                    return Some(Next::Stay);
                }
                None => Ok(Entry::Error(format!(
                    "there is no command `/{}`; `/help` lists them",
                    line(name)
                ))),
            },
        };
        let entry = entry.unwrap_or_else(|error| core.error(error));
        core.shared.change(|state| state.entries.extend([Entry::User(block(typed)), entry]));
        Some(Next::Stay)
    }

    fn starting_when(&self) -> &'static str {
        if self.state().doing.is_some() { ", from its next turn" } else { "" }
    }

    fn choose_model(&self, wanted: &str) -> Result<Entry, SessionError> {
        if !wanted.is_empty() {
            self.core.session.set_model(wanted)?;
        }
        let (model, window) = self.core.session.model();
        let note = format!(
            "The model is {}{}.",
            line(&model),
            if wanted.is_empty() { "" } else { self.starting_when() }
        );
        self.core.shared.change(|state| (state.model, state.window) = (model, window));
        Ok(Entry::Note(note))
    }

    fn choose_mode(&self, wanted: &str) -> Entry {
        let mode = match wanted.parse() {
            _ if wanted.is_empty() => self.core.session.mode(),
            Ok(mode) => mode,
            Err(error) => return Entry::Error(line(error)),
        };
        self.core.set_mode(mode);
        let meaning = match mode {
            Mode::Plan => "it starts nothing that writes",
            Mode::Default => "it asks before it writes in the checkout",
            Mode::FullAuto => "it writes without asking, within the sandbox and your rules",
        };
        Entry::Note(format!(
            "The mode is {mode}{}: {meaning}.",
            if wanted.is_empty() { "" } else { self.starting_when() }
        ))
    }

    fn compact(&self) -> Entry {
        if self.state().tokens == 0 {
            return Entry::Note("There is nothing to compact yet.".into());
        }
        let Some(stop) = self.core.begin_turn() else { return Entry::Error(AT_WORK.into()) };
        self.start(Step::Compact, stop);
        Entry::Note("Summarising the conversation…".into())
    }

    /// It counts as a turn, so that no mail starts one meanwhile.
    fn undo(&self) -> Result<Entry, SessionError> {
        let core = &self.core;
        if core.begin_turn().is_none() {
            return Ok(Entry::Error(AT_WORK.into()));
        }
        let undone = core.session.undo();
        core.shared.change(|state| state.doing = None);
        let Undone { paths, before } = undone?;
        Ok(Entry::Note(match paths.is_empty() {
            true => "Its last turn has left no saved file changed. `/undo` again takes back the turn before.".into(),
            false => format!(
                "Took back its last turn of edits, in {}. `git restore -s {} FILE` brings one back.",
                line(list(paths)),
                before.short()
            ),
        }))
    }

    fn list_tasks(&self) -> Entry {
        let state = self.state();
        let rows = state.tasks.iter().map(|task| {
            let [files, time, spent, _] = figures(&task.report);
            [
                line(&task.report.name),
                task.report.state.to_string(),
                files,
                time,
                spent,
                task.detail.clone(),
            ]
        });
        match rows.collect_vec() {
            rows if rows.is_empty() => {
                Entry::Note("It has started no task. `deepcode runs` lists earlier ones.".into())
            }
            rows => Entry::Note(text::table(&rows).join("\n")),
        }
    }

    fn diff(&self, task: &str) -> Result<Entry, SessionError> {
        let workspace = &self.core.workspace;
        let patch = match task {
            "" => self.core.session.uncommitted()?,
            task => {
                let (run, name) = workspace.find_task(task)?;
                workspace.view(&run)?.diff(&name, false)?.unwrap_or_default()
            }
        };
        Ok(if patch.is_empty() {
            Entry::Note("No file has changed.".into())
        } else {
            Entry::Diff(diff::of_patch(&patch))
        })
    }
}
