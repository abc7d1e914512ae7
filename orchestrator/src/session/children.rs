//! The tasks that a session has started, and the mail that it gets from them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use deepcode_config::plan::TaskName;
use deepcode_harness::Thread;
use deepcode_worker::{Inbox, Mail, MailId, Stop};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::delegation::{ControllerTools, Tool, ToolError, Toolbox};
use crate::tools::{Arguments, ToolResult};
use crate::view::report::TaskReport;
use crate::{Error, Result, Wait, Workspace};

const FILE: &str = "children.json";

/// How mail about the agent's tasks starts. JSON follows, as `wait_agent` gives it.
pub const NEWS: &str = "News of your tasks, in their words and not the user's:\n";

/// The tools of `deepcode mcp`, and a watch on what they start.
pub(super) struct Children {
    workspace: Workspace,
    tools: ControllerTools,
    /// The parent's own thread.
    state_dir: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    post: Option<UnboundedSender<Mail>>,
    /// Ends the watch's present wait, if it is in one.
    watching: Option<Stop>,
    /// How many waits of the model's own are under way. News goes to those instead.
    waits: usize,
    is_closed: bool,
}

/// What outlasts the process, for `--resume`.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    /// The run of each task, by name.
    runs: BTreeMap<String, String>,
    /// The tasks whose results are owed.
    pending: BTreeSet<String>,
    /// The mail that the model has not taken in, by id.
    outbox: BTreeMap<u64, String>,
    last_id: u64,
}

impl Children {
    pub fn open(workspace: Workspace, tools: ControllerTools, state_dir: PathBuf) -> Result<Self> {
        let file = state_dir.join(FILE);
        let mut ledger: Ledger = match std::fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ledger::default(),
            read => read
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .map_err(Error::io("read", file))?,
        };
        ledger.runs.retain(|name, _| ledger.pending.contains(name));
        let state = Mutex::new(State { ledger, ..State::default() });
        Ok(Self { workspace, tools, state_dir, state, changed: Condvar::new() })
    }

    /// The inbox for the next turn, holding whatever the last one left.
    pub fn inbox(&self) -> Inbox {
        let ((post, inbox), mut state) = (Inbox::channel(), self.state.lock());
        for (&id, text) in &state.ledger.outbox {
            post.send(Mail { id: MailId(id), text: text.clone(), wakes: true }).ok();
        }
        state.post = Some(post);
        inbox
    }

    pub fn delivered(&self, id: MailId) {
        let mut state = self.state.lock();
        state.ledger.outbox.remove(&id.0);
        self.save(&state.ledger);
    }

    /// The id of the newest mail that the model has not taken in.
    pub fn newest_mail(&self) -> Option<MailId> {
        self.state.lock().ledger.outbox.keys().next_back().copied().map(MailId)
    }

    /// Waits for mail, unless none can come. Says whether there is any.
    pub fn await_mail(&self, stop: &Stop) -> bool {
        let mut state = self.state.lock();
        self.save(&state.ledger);
        while state.ledger.outbox.is_empty()
            && !state.ledger.pending.is_empty()
            && !stop.is_requested()
        {
            self.changed.wait_for(&mut state, Duration::from_millis(50));
        }
        !state.ledger.outbox.is_empty()
    }

    /// Turns results and messages into mail, until it is closed.
    fn watch(&self) {
        let mut state = self.state.lock();
        loop {
            let is_idle = |state: &mut State| {
                !state.is_closed && (state.ledger.pending.is_empty() || state.waits > 0)
            };
            self.changed.wait_while(&mut state, is_idle);
            if state.is_closed {
                return;
            }
            let owed =
                state.ledger.runs.iter().filter(|(name, _)| state.ledger.pending.contains(*name));
            let tasks = owed.map(|(name, run)| format!("{run}/{name}")).collect();
            let wait = Wait { tasks, any: true, mail: true, timeout: None };
            let cancel = state.watching.insert(Stop::new()).clone();
            drop(state);
            let news = self.tools.wait_for(&wait, &cancel);
            state = self.state.lock();
            state.watching = None;
            match news {
                // A task may have been woken or spawned anew meanwhile. If not, the next wait finds it again.
                Ok((mut reply, _)) if cancel.is_requested() => {
                    reply["tasks"] = json!([]);
                    state.pass_on(reply, &[]);
                }
                Ok((reply, reported)) => state.pass_on(reply, &reported),
                Err(error) => {
                    state.ledger.pending.clear();
                    state.mail(format!("Your tasks can no longer be followed: {error}"));
                }
            }
            self.save(&state.ledger);
            self.changed.notify_all();
        }
    }

    /// Does `work` with [`Self::watch`] going on beside it.
    pub fn watched<T>(&self, work: impl FnOnce() -> T) -> T {
        /// Ends the watch even after a panic, for which its thread would otherwise be awaited for ever.
        struct Closing<'a>(&'a Children);
        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                self.0.update(|state| state.is_closed = true);
            }
        }
        std::thread::scope(|scope| {
            self.update(|state| state.is_closed = false);
            scope.spawn(|| self.watch());
            let _closing = Closing(self);
            work()
        })
    }

    /// Adds a message from the user to the mail.
    pub fn post(&self, text: &str) {
        self.update(|state| state.mail(text.into()));
    }

    /// How each of them stands now.
    pub fn reports(&self) -> Result<Vec<TaskReport>> {
        let (runs, mut reports) = (self.state.lock().ledger.runs.clone(), Vec::new());
        for run in runs.values().collect::<BTreeSet<_>>() {
            let tasks = self.workspace.view(&self.workspace.find_run(Some(run))?)?.report()?.tasks;
            reports
                .extend(tasks.into_iter().filter(|task| runs.get(task.name.as_str()) == Some(run)));
        }
        Ok(reports)
    }

    fn spawn(&self, mut arguments: Map<String, Value>, cancel: &Stop) -> ToolResult {
        let turns = match arguments.remove("fork_turns") {
            Some(Value::String(turns)) => turns,
            turns => turns.map_or("none".into(), |turns| turns.to_string()),
        };
        let last_turns = |count| match Thread::open(&self.state_dir) {
            Ok(thread) => Ok(thread.map(|thread| thread.seed(count))),
            Err(error) => Err(ToolError::arguments(error.to_string(), "leave `fork_turns` out")),
        };
        let seed = match (turns.as_str(), turns.parse()) {
            ("none", _) | (_, Ok(0)) => None,
            ("all", _) => last_turns(None)?,
            (_, Ok(count)) => last_turns(Some(count))?,
            _ => {
                let cause = format!("`fork_turns` cannot be {turns:?}");
                return Err(ToolError::arguments(cause, "give none, all or a number"));
            }
        };
        let spawned = self.tools.spawn(Arguments::new(arguments), seed, cancel)?;
        self.expect(spawned.run.as_str(), spawned.task.name.as_str());
        let next = "It runs in the background, and its result will come to you as a message.";
        Ok(with_next(ControllerTools::describe_spawned(&spawned), next))
    }

    fn send(&self, arguments: Map<String, Value>, cancel: &Stop) -> ToolResult {
        let name =
            arguments.get("name").and_then(Value::as_str).unwrap_or_default().trim().to_owned();
        let wakes = arguments.get("mode").is_none_or(|mode| mode != "inject");
        let receipt = self.tools.call("send_message", arguments, cancel)?;
        if wakes {
            let (run, name) = self.workspace.find_task(&name)?;
            self.expect(run.as_str(), name.as_str());
        }
        Ok(receipt)
    }

    fn wait(&self, mut arguments: Map<String, Value>, cancel: &Stop) -> ToolResult {
        self.update(|state| state.waits += 1);
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.watching.is_some());
        // What the watch has just taken would not end this wait.
        if !state.ledger.outbox.is_empty() {
            arguments.insert("timeout".into(), 0.into());
        }
        drop(state);
        let news = self.tools.wait(Arguments::new(arguments), cancel);
        self.update(|state| {
            state.waits -= 1;
            news.iter().for_each(|(_, reported)| state.cross_off(reported));
        });
        Ok(news?.0.to_string())
    }

    fn expect(&self, run: &str, name: &str) {
        self.update(|state| {
            state.ledger.runs.insert(name.into(), run.into());
            state.ledger.pending.insert(name.into());
        });
    }

    /// Changes what is watched, and has the watch start over.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.watching.iter().for_each(Stop::terminate);
        self.save(&state.ledger);
        self.changed.notify_all();
    }

    /// The tasks themselves are on record elsewhere, so a failure costs `--resume` only its mail.
    fn save(&self, ledger: &Ledger) {
        let (file, spare) = (self.state_dir.join(FILE), self.state_dir.join("children.new"));
        if let Err(error) = std::fs::write(&spare, json!(ledger).to_string())
            .and_then(|()| std::fs::rename(spare, file))
        {
            tracing::warn!(%error, "cannot record the tasks that were started");
        }
    }
}

impl State {
    /// Mails the reply to a wait, if it has a result or a message.
    fn pass_on(&mut self, reply: Value, reported: &[TaskName]) {
        self.cross_off(reported);
        if !reported.is_empty() || reply.get("mail").is_some() {
            let next = "More news will come by itself. Answer any question with send_message.";
            let news = with_next(reply, next);
            self.mail(format!("{NEWS}{news}"));
        }
    }

    fn cross_off(&mut self, reported: &[TaskName]) {
        reported.iter().for_each(|name| _ = self.ledger.pending.remove(name.as_str()));
    }

    fn mail(&mut self, text: String) {
        self.ledger.last_id += 1;
        self.ledger.outbox.insert(self.ledger.last_id, text.clone());
        if let Some(post) = &self.post {
            post.send(Mail { id: MailId(self.ledger.last_id), text, wakes: true }).ok();
        }
    }
}

/// `reply`, with `next` in place of the advice to call `wait_agent`.
fn with_next(mut reply: Value, next: &str) -> String {
    reply["next"] = next.into();
    reply.to_string()
}

impl Toolbox for Children {
    fn instructions(&self) -> &'static str {
        self.tools.instructions()
    }

    fn tools(&self) -> Vec<Tool> {
        let mut tools = self.tools.tools();
        for tool in tools.iter_mut().filter(|tool| tool.name == "spawn_agent") {
            tool.schema["properties"]["fork_turns"] = json!({
                "type": ["string", "integer"],
                "description": "How much of this conversation a `native` agent starts with: \
                    `none` (the default), `all`, or the number of last turns.",
            });
        }
        tools
    }

    fn call(&self, tool: &str, arguments: Map<String, Value>, cancel: &Stop) -> ToolResult {
        match tool {
            "spawn_agent" => self.spawn(arguments, cancel),
            "send_message" => self.send(arguments, cancel),
            "wait_agent" => self.wait(arguments, cancel),
            _ => self.tools.call(tool, arguments, cancel),
        }
    }
}
