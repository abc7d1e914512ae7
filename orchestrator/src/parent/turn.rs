//! The agent's or command's turns in a prepared slot, with their mail and their limits.

use std::fs;
use std::pin::pin;
use std::time::{Duration, Instant};

use deepcode_worker::{
    Activity, Backend, Capabilities, Inbox, McpServer, Turn, TurnEnd, TurnEvent,
};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::attempt::{Attempt, Finish};
use super::prompt;
use super::sandboxed::{format_duration, within};
use crate::event::{Ending, TaskEvent};
use crate::journal::Journal;
use crate::mail::{Mail, MailId, Mode};
use crate::plan::{self, Work};
use crate::schedule::{self, Throttle};
use crate::settings::Price;
use crate::setup::{Sources, ToolsetRecorder};
use crate::state::{Brief, Progress, Task};
use crate::transcript::Recorder;
use crate::{Error, Result, agents, native};

/// Why a turn is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TurnReason {
    /// The slot session has begun.
    Opening,
    /// Mail has come since the last turn, in the same slot.
    Mail,
}

impl Attempt<'_> {
    /// Takes turns for as long as mail asks for another. Returns how the slot session ends, unless the
    /// work is done and goes on to be verified.
    pub(super) fn take_turns(&mut self) -> Result<Option<Finish>> {
        let mut turn_reason = TurnReason::Opening;
        let (started, allowed) = (Instant::now(), self.task.time_left(&self.sandboxed.settings));
        loop {
            self.task = self.cx.task(self.task.id);
            let has_mail = self.task.waiting_mail().any(Mail::wakes);
            if self.sandboxed.stop.is_requested() || self.must_stop() {
                return Ok(Some(Finish::Stopped));
            } else if self.task.interrupted && !has_mail {
                let way_on = if self.task.agent.is_some() { "; a message wakes it" } else { "" };
                let ending =
                    Ending::Stopped { reason: format!("interrupted{way_on}"), resumable: false };
                return Ok(Some(Finish::With(TaskEvent::Ended { ending })));
            } else if self.task.interrupted {
                self.record(TaskEvent::Redirected)?;
            }
            let end = match self.converse(turn_reason, allowed.saturating_sub(started.elapsed())) {
                Ok(end) => end,
                Err(error @ Error::Store(_)) => return Err(error),
                // Whatever it wrote before this is still saved.
                Err(error) => TurnEnd::Failed { reason: error.to_string() },
            };
            let throttled = |retry_after, out_of_quota, reason| {
                Finish::Throttled(Throttle { retry_after, out_of_quota, reason })
            };
            return Ok(Some(match end {
                TurnEnd::Done { answer } if self.is_last_turn(answer.clone())? => return Ok(None),
                end if matches!(end, TurnEnd::Done { .. })
                    || self.cx.task(self.task.id).interrupted =>
                {
                    turn_reason = TurnReason::Mail;
                    continue;
                }
                TurnEnd::ConversationLost if self.task.conversation.is_some() => {
                    self.record(TaskEvent::Conversed { conversation: None })?;
                    continue;
                }
                TurnEnd::Done { .. } | TurnEnd::Stopped => Finish::Stopped,
                TurnEnd::ConversationLost => Finish::failed("the agent lost its conversation"),
                // An agent that keeps to the budget by itself calls that a failure.
                TurnEnd::Failed { .. } if self.must_stop() => Finish::Stopped,
                TurnEnd::Failed { reason } => Finish::failed(reason),
                TurnEnd::RateLimited { retry_after, reason } => {
                    throttled(retry_after, false, reason)
                }
                TurnEnd::OutOfQuota { resets_after, reason } => {
                    throttled(resets_after, true, reason)
                }
                TurnEnd::LoginFailed { reason } => Finish::LoginFailed(reason),
            }));
        }
    }

    fn must_stop(&self) -> bool {
        self.cx.journal.read(|state| schedule::must_stop(state, state.task(self.task.id)).is_some())
    }

    /// Records the answer and, unless mail or an interrupt has just come, that the work is done.
    fn is_last_turn(&mut self, answer: Option<String>) -> Result<bool> {
        let schema = self.task.spec.output_schema.as_ref();
        let output = schema
            .zip(answer.as_deref())
            .and_then(|(schema, answer)| plan::check_output(schema, answer).ok());
        self.cx.journal.decide(|state| {
            let task = state.task(self.task.id);
            let goes_on = task.interrupted || task.waiting_mail().any(Mail::wakes);
            let events = [TaskEvent::Answered { answer, output }]
                .into_iter()
                .chain((!goes_on).then_some(TaskEvent::Worked));
            (events.map(|event| task.event(event)).collect(), Vec::new())
        })?;
        self.task = self.cx.task(self.task.id);
        Ok(self.task.progress >= Progress::Worked)
    }

    fn converse(&mut self, turn_reason: TurnReason, time_left: Duration) -> Result<TurnEnd> {
        self.cx.repo.create_state_dir()?;
        let backend = agents::backend(self.task.agent.as_ref(), &self.sandboxed.settings)?;
        let can = backend.capabilities();
        let enclosed = enclosures(&self.task, turn_reason);
        let (post, inbox) = Inbox::channel();
        let mut turn = Turn { mail: inbox, ..self.compose(can, turn_reason, &enclosed)? };
        let (backend, recorder) = self.equipped(backend, turn_reason, &mut turn)?;
        let exec_env = self.sandboxed.exec_env();
        let (cx, task, settings) = (self.cx, &self.task, &self.sandboxed.settings);
        let price = task
            .agent
            .as_ref()
            .and_then(|agent| agents::price(settings, agent, task.model(settings)));
        let mut listener = Listener {
            journal: &cx.journal,
            task,
            log: Recorder::new(&cx.journal, task),
            price: price.filter(|_| !can.reports_cost),
            is_new: turn.conversation.is_none(),
            enclosed: task.agent.is_some().then(|| enclosed.iter().map(|mail| mail.id).collect()),
        };
        let tool = if task.agent.is_some() { "prompt" } else { "command" };
        listener.log.push(Activity::ToolCall { tool: tool.into(), summary: turn.input.clone() });

        let (alive, stop, timeout) =
            (Notify::new(), self.sandboxed.stop.child(), self.sandboxed.timeout);
        let mut on_event = |event| {
            alive.notify_one();
            listener.hear(event);
        };
        let mut fell_silent = false;
        let (end, timed_out) = cx.runtime().block_on(within(time_left, &stop, async {
            let mut turn = pin!(backend.turn(&exec_env, turn, &stop, &mut on_event));
            let silence = async {
                while tokio::time::timeout(settings.idle_timeout, alive.notified()).await.is_ok() {}
            };
            tokio::select! {
                end = &mut turn => return end,
                // A command may well be quiet for as long as it takes.
                () = silence, if task.agent.is_some() => fell_silent = true,
                () = forward_mail(&cx.journal, task, can.steer.then_some(post)) => {}
            }
            stop.terminate();
            turn.await
        }));
        if let Some(with) = recorder.and_then(|recorder| recorder.toolset()) {
            listener.note(TaskEvent::Equipped { with });
        }
        // The built-in agent's record is a database, and the CLIs flush nothing.
        if task.agent.is_some() && !native::is_native(task.agent.as_ref()) {
            deepcode_merge::flush_all(&cx.layout.thread(&cx.run, task))?;
        }
        let never_began = !listener.is_new && listener.enclosed.is_some();
        Ok(match end? {
            _ if timed_out => {
                // Or it would start the next attempt at once, and the limit would bound nothing.
                let cause = format!("{} timed out before it read this", task.name());
                for mail in cx.task(task.id).waiting_mail().filter(|mail| mail.wakes()) {
                    listener.note(TaskEvent::Undeliverable { id: mail.id, cause: cause.clone() });
                }
                TurnEnd::Failed { reason: format!("timed out after {}", format_duration(timeout)) }
            }
            _ if fell_silent => TurnEnd::Failed {
                reason: format!(
                    "the agent was silent for {} (idle_timeout)",
                    format_duration(settings.idle_timeout)
                ),
            },
            // A command that traps the signal and exits 0 has not finished its work.
            _ if task.agent.is_none() && stop.is_requested() => TurnEnd::Stopped,
            TurnEnd::Failed { .. } if never_began && task.in_doubt.is_some() => {
                TurnEnd::ConversationLost
            }
            end @ TurnEnd::Done { .. } => {
                listener.took_input();
                end
            }
            end => end,
        })
    }

    /// The built-in agent is given what others find for themselves in the sandbox.
    fn equipped(
        &mut self,
        backend: Box<dyn Backend>,
        turn_reason: TurnReason,
        turn: &mut Turn,
    ) -> Result<(Box<dyn Backend>, Option<ToolsetRecorder>)> {
        let (checkout, standing) = self
            .cx
            .journal
            .read(|state| (state.spec.checkout.clone(), state.spec.standing.clone()));
        let (repo, settings) = (&self.cx.repo, &self.sandboxed.settings.clone());
        let sources =
            Sources { repo, checkout: checkout.as_deref(), standing: &standing, settings };
        if !native::is_native(self.task.agent.as_ref()) {
            return Ok((sources.surround(backend, &self.task)?, None));
        }
        let session = native::SlotSession {
            exec_env: self.sandboxed.exec_env(),
            reader: self.task.spec.isolate.then(|| self.sandboxed.slot.reader()).transpose()?,
            repo: &self.cx.repo,
            run: &self.cx.run,
            task: &self.task,
            settings: &self.sandboxed.settings,
            follows_turn: turn_reason == TurnReason::Mail,
            is_shared: self.cx.journal.read(|state| state.spec.shared),
        };
        let mut agent = session.agent()?;
        let recorder =
            sources.equip(&mut agent, self.task.spec.preset.as_deref(), turn.tools.take())?;
        Ok((sources.surround(Box::new(agent), &self.task)?, Some(recorder)))
    }

    fn compose(
        &mut self,
        can: Capabilities,
        turn_reason: TurnReason,
        mail: &[Mail],
    ) -> Result<Turn> {
        let feedback = prompt::feedback(self)?;
        if let Some(feedback) = &feedback {
            let file = self.sandboxed.slot.notes_dir().join("feedback.md");
            fs::write(&file, feedback).map_err(Error::io("write", &file))?;
            self.sandboxed.set("DEEPCODE_FEEDBACK", file);
        }
        if !self.task.needs.is_empty() {
            let file = self.sandboxed.slot.notes_dir().join("answers.json");
            let answers = self.cx.journal.read(|state| {
                let needs = self.task.needs.iter().map(|&id| state.task(id));
                needs
                    .map(|need| {
                        (
                            need.name().to_string(),
                            json!({"answer": need.answer, "output": need.output}),
                        )
                    })
                    .collect()
            });
            fs::write(&file, Value::Object(answers).to_string())
                .map_err(Error::io("write", &file))?;
            self.sandboxed.set("DEEPCODE_ANSWERS", file);
        }
        let (cx, task) = (self.cx, &self.task);
        let conversation = task.conversation.clone().filter(|_| can.resume);
        let tools = McpServer {
            name: "deepcode".into(),
            program: cx.exec_envs.program().into(),
            args: vec!["__tools".into()],
            env: Vec::new(),
        };
        Ok(Turn {
            input: match &task.spec.work {
                Work::Command(command) => command.clone(),
                Work::Prompt(_) => prompt::for_agent(
                    self,
                    conversation.as_ref().map(|_| turn_reason),
                    feedback,
                    mail,
                ),
            },
            model: task.model(&self.sandboxed.settings).map(String::from),
            conversation,
            state_dir: cx.layout.thread(&cx.run, task),
            max_cost: cx.journal.read(|state| schedule::cost_left(state, state.task(task.id))),
            persona: task.spec.persona.clone(),
            tools: task.spec.tools.clone(),
            output_schema: task.spec.output_schema.clone().filter(|_| prompt::wants_output(task)),
            servers: can.servers.then_some(tools).into_iter().collect(),
            ..Turn::default()
        })
    }
}

/// The waiting mail that goes in with a turn's input. A follow-up gets a turn of its own, and
/// comes after the work that the task already has.
fn enclosures(task: &Task, turn_reason: TurnReason) -> Vec<Mail> {
    let is_between_turns = turn_reason == TurnReason::Mail
        || (task.brief == Brief::Wake && task.progress < Progress::Briefed);
    let first = task
        .waiting_mail()
        .find(|mail| mail.wakes())
        .filter(|_| is_between_turns)
        .map(|mail| mail.id);
    task.waiting_mail()
        .filter(|mail| mail.mode != Mode::Followup || Some(mail.id) == first)
        .cloned()
        .collect()
}

/// Passes on mail that comes during a turn, and returns if the turn is interrupted or over budget.
async fn forward_mail(
    journal: &Journal,
    task: &Task,
    post: Option<UnboundedSender<deepcode_worker::Mail>>,
) {
    let mut news = journal.turn_news();
    let mut last = task.mail.last().map(|posted| posted.mail.id);
    loop {
        let must_end = journal.read(|state| {
            let task = state.task(task.id);
            for mail in task
                .waiting_mail()
                .filter(|mail| Some(mail.id) > last && mail.mode != Mode::Followup)
            {
                post.as_ref().map(|post| {
                    post.send(deepcode_worker::Mail {
                        id: mail.id,
                        text: mail.render(),
                        wakes: mail.wakes(),
                    })
                });
            }
            last = task.mail.last().map(|posted| posted.mail.id);
            task.interrupted || schedule::over_budget(state, task).is_some()
        });
        if must_end || news.changed().await.is_err() {
            return;
        }
    }
}

/// Turns what a backend reports into events and a transcript.
struct Listener<'a> {
    journal: &'a Journal,
    task: &'a Task,
    log: Recorder<'a>,
    /// For a backend that reports tokens and no cost.
    price: Option<Price>,
    is_new: bool,
    /// The mail in the turn's input, until the agent shows that it has read that input.
    enclosed: Option<Vec<MailId>>,
}

impl Listener<'_> {
    fn hear(&mut self, event: TurnEvent) {
        match event {
            TurnEvent::Activity(activity) => {
                if matches!(activity, Activity::Said { .. } | Activity::ToolCall { .. }) {
                    self.took_input();
                }
                self.log.push(activity);
            }
            TurnEvent::Conversation(conversation) => {
                self.note(TaskEvent::Conversed { conversation: Some(conversation) });
                if self.is_new {
                    self.took_input();
                }
            }
            TurnEvent::Usage(mut usage) => {
                usage.cost_usd =
                    self.price.map(|price| agents::cost(price, usage)).or(usage.cost_usd);
                self.note(TaskEvent::Spent { usage });
            }
            TurnEvent::Delivered(id) => {
                self.took_input();
                let find =
                    |task: &Task| task.waiting_mail().find(|mail| mail.id == id).map(Mail::render);
                if let Some(summary) = self.journal.read(|state| find(state.task(self.task.id))) {
                    self.log.push(Activity::ToolCall { tool: "mail".into(), summary });
                }
                self.note(TaskEvent::Delivered { id });
            }
            TurnEvent::Alive => {}
        }
    }

    fn took_input(&mut self) {
        if let Some(enclosed) = self.enclosed.take() {
            self.note(TaskEvent::Briefed);
            enclosed.into_iter().for_each(|id| self.note(TaskEvent::Delivered { id }));
        }
    }

    fn note(&self, event: TaskEvent) {
        self.journal.note(self.task.event(event));
    }
}
