//! The agent's or command's turns in a prepared slot, with their mail and their limits.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deepcode_config::plan::{TaskName, Work, check_output};
use deepcode_config::settings::Price;
use deepcode_run::mail::{Mail, MailId, Mode};
use deepcode_run::scheduler::Throttle;
use deepcode_run::{Brief, Gate, Inbox, Progress, TaskEvent, Thread};
use deepcode_worker::{
    Activity, Backend, Capabilities, Denials, McpServer, Program, Rerun, Turn, TurnEnd, TurnEvent,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::Attempt;
use super::limits::{Limits, Overrun};
use super::prompt::{self, TurnReason};
use crate::agents::native::{Host, Label};
use crate::agents::{self, Equipped, Sources};
use crate::executor::judge::{Judge, TaskCheck};
use crate::executor::{AttemptSpec, Events, Finish};
use crate::{Error, Result};

impl Attempt<'_> {
    /// Takes turns for as long as mail asks for another. Returns how the slot session ends, unless the
    /// work is done and goes on to be verified.
    pub(super) fn take_turns(&mut self) -> Result<Option<Finish>> {
        let mut why = TurnReason::Opening;
        let (started, allowed) = (Instant::now(), self.spec.timeout.1);
        loop {
            let inbox = self.inbox();
            if self.sandboxed.stop.is_requested()
                || inbox.must_stop
                || (inbox.interrupted && !inbox.has_waking_mail())
            {
                return Ok(Some(Finish::Stopped));
            } else if inbox.interrupted {
                self.record(TaskEvent::Redirected)?;
            }
            // One that this turn begins does not count, or losing it would start turns without end.
            let had_conversation = self.spec.thread.conversation.is_some();
            let end = match self.converse(why, allowed.saturating_sub(started.elapsed())) {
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
                end if matches!(end, TurnEnd::Done { .. }) || self.inbox().interrupted => {
                    why = TurnReason::Mail;
                    continue;
                }
                TurnEnd::ConversationLost if had_conversation => {
                    self.record(TaskEvent::Conversed { conversation: None })?;
                    continue;
                }
                TurnEnd::Done { .. } | TurnEnd::Stopped => Finish::Stopped,
                TurnEnd::ConversationLost => Finish::failed("the agent lost its conversation"),
                // An agent that keeps to the budget by itself calls that a failure.
                TurnEnd::Failed { .. } if self.inbox().must_stop => Finish::Stopped,
                // The signal that stops us may have reached its processes too.
                TurnEnd::Failed { .. } if self.sandboxed.stop.is_requested() => Finish::Stopped,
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

    fn inbox(&self) -> Inbox {
        self.channel.inbox.borrow().clone()
    }

    /// Records the answer and, unless mail or an interrupt has come, that the work is done.
    fn is_last_turn(&mut self, answer: Option<String>) -> Result<bool> {
        let schema = self.spec.task.output_schema.as_ref().zip(answer.as_deref());
        let output = schema.and_then(|(schema, answer)| check_output(schema, answer).ok());
        self.events.note(self.spec.apply(TaskEvent::Answered { answer, output }));
        let inbox = self.inbox();
        let is_last = !inbox.interrupted && !inbox.has_waking_mail();
        self.events.record(Vec::from_iter(is_last.then(|| self.spec.apply(TaskEvent::Worked))))?;
        Ok(is_last)
    }

    fn converse(&mut self, why: TurnReason, time_left: Duration) -> Result<TurnEnd> {
        let (executor, events, is_agent) = (self.executor, self.events, self.spec.agent.is_some());
        executor.repo.create_state_dir()?;
        let backend = agents::backend(self.spec.agent.as_ref(), &self.spec.settings)?;
        let (can, waiting) = (backend.capabilities(), self.inbox().mail);
        let enclosed = enclosures(&self.spec.thread, &waiting, why);
        let (post, mail) = deepcode_worker::Inbox::channel();
        let mut turn = Turn { mail, ..self.compose(can, why, &enclosed)? };
        let Equipped { backend, toolset, needs_flush } = self.equip(backend, why, &mut turn)?;
        let (env, state_dir) = (self.sandboxed.env(), turn.state_dir.clone());
        let env = self.sandboxed.in_task_dir(env);
        if let Some(dir) = self.spec.task.dir.clone().filter(|_| !env.cwd().is_dir()) {
            return Err(Error::NoFolder { task: self.spec.known_as.clone(), dir });
        }
        let (spec, limits) = (&self.spec, Limits::of(&self.spec, time_left, is_agent));
        let price =
            spec.agent.as_ref().and_then(|it| spec.settings.price(it, spec.model.as_deref()));
        let last = waiting.last().map(|mail| mail.id);
        // The built-in agent is told in the result of the call that was refused.
        let is_told = can.steer && spec.agent.as_ref().is_some_and(|agent| !agent.is_native());
        let denials = forward_denials(&env.denials, events, is_told.then(|| post.clone()));
        let mail = forward_mail(self.channel.inbox.clone(), last, can.steer.then_some(post));
        let forwarding = async {
            tokio::select! {
                () = mail => {}
                () = denials => {}
            }
        };
        let mut listener = Listener {
            spec: &mut self.spec,
            events,
            inbox: &self.channel.inbox,
            price: price.filter(|_| !can.reports_cost),
            is_new: turn.conversation.is_none(),
            enclosed: is_agent.then(|| enclosed.iter().map(|mail| mail.id).collect()),
        };
        events.begin_step(if is_agent { crate::Line::PROMPT } else { "command" }, &turn.input);

        let stop = self.sandboxed.stop.child();
        let running = limits.run(&*backend, &env, turn, &stop, forwarding, |it| listener.hear(it));
        let (end, overrun) = executor.envs.runtime().block_on(running);
        env.denials.all().into_iter().for_each(|denial| events.denied(denial));
        events.catch_up();
        if let Some(with) = toolset.and_then(|recorder| recorder.toolset()) {
            listener.note(TaskEvent::Equipped { with });
        }
        if needs_flush {
            deepcode_merge::flush_all(&state_dir)?;
        }
        let never_began = !listener.is_new && listener.enclosed.is_some();
        let end = end?;
        if overrun == Some(Overrun::Time) {
            // Or it would start the next attempt at once, and the limit would bound nothing.
            let cause = format!("{} timed out before it read this", listener.spec.task.name);
            let waiting = listener.inbox.borrow().mail.clone();
            for mail in waiting.into_iter().filter(Mail::wakes) {
                listener.note(TaskEvent::Undeliverable { id: mail.id, cause: cause.clone() });
            }
        }
        if let Some(overrun) = overrun {
            return Ok(limits.failure(overrun));
        }
        Ok(match end {
            // A command that traps the signal and exits 0 has not finished its work.
            _ if !is_agent && stop.is_requested() => TurnEnd::Stopped,
            TurnEnd::Failed { .. } if never_began && listener.spec.thread.in_doubt.is_some() => {
                TurnEnd::ConversationLost
            }
            // Only now, so that the second run cannot make the failure a timeout.
            end @ TurnEnd::Failed { .. } if !is_agent => {
                let program = Program::shell(listener.spec.task.work.text());
                self.sandboxed.rerun(&env, program, Rerun::Task);
                end
            }
            end @ TurnEnd::Done { .. } => {
                listener.took_input();
                end
            }
            end => end,
        })
    }

    fn equip(
        &mut self,
        backend: Box<dyn Backend>,
        why: TurnReason,
        turn: &mut Turn,
    ) -> Result<Equipped> {
        let AttemptSpec { task, agent, settings, checkout, trust, .. } = &self.spec;
        let repo = &self.executor.repo;
        let reader = task.isolate.then(|| self.sandboxed.slot.reader()).transpose()?;
        let goal = task.check.clone().map(|command| {
            let (timeout, rerun) = (self.sandboxed.timeout, Some(Rerun::Build));
            let judge = Judge { gate: Gate::TaskCheck, command, timeout, rerun };
            let env = if task.isolate { self.sandboxed.build_env() } else { self.sandboxed.env() };
            let env = self.sandboxed.in_task_dir(env);
            Arc::new(TaskCheck { judge, repo: Arc::clone(repo), env, reader: reader.clone() }) as _
        });
        let label = || {
            // After an earlier turn, the slot holds work that has not been saved.
            let unsaved = reader.as_ref().filter(|_| why == TurnReason::Mail);
            let before =
                unsaved.map(|reader| reader.snapshot(repo, &reader.scan(repo)?)).transpose()?;
            Ok(Label { session: self.spec.id.number, before, at: crate::clock::now() })
        };
        let (parent, is_shared) = (self.channel.parent.clone(), self.spec.is_shared);
        let (checkout, subfolder) = (checkout.as_deref(), task.dir.as_ref().map(AsRef::as_ref));
        let on_worker = self.channel.on_worker.as_ref();
        let sources = Sources { repo, checkout, subfolder, standing: trust, settings, on_worker };
        let host = Host { task, parent, is_shared, goal, label: &label };
        agents::equip(backend, agent.as_ref(), &sources, host, turn)
    }

    fn compose(&mut self, can: Capabilities, why: TurnReason, mail: &[Mail]) -> Result<Turn> {
        let feedback = prompt::feedback(self)?;
        if let Some(feedback) = &feedback {
            let file = self.sandboxed.slot.notes_dir().join("feedback.md");
            fs::write(&file, feedback).map_err(Error::io("write", &file))?;
            self.sandboxed.set("DEEPCODE_FEEDBACK", file);
        }
        if !self.spec.needs.is_empty() {
            let file = self.sandboxed.slot.notes_dir().join("answers.json");
            let answer = |(name, answer, output): &(TaskName, _, _)| {
                (name.to_string(), json!({"answer": answer, "output": output}))
            };
            let answers = self.spec.needs.iter().map(answer).collect();
            fs::write(&file, Value::Object(answers).to_string())
                .map_err(Error::io("write", &file))?;
            self.sandboxed.set("DEEPCODE_ANSWERS", file);
        }
        let (executor, AttemptSpec { id, task, thread, model, .. }) = (self.executor, &self.spec);
        let conversation = thread.conversation.clone().filter(|_| can.resume);
        let tools = McpServer {
            name: "deepcode".into(),
            program: executor.envs.program().into(),
            args: vec!["__tools".into()],
            env: Vec::new(),
        };
        Ok(Turn {
            input: match &task.work {
                Work::Command(command) => command.clone(),
                Work::Prompt(_) => {
                    prompt::for_agent(self, conversation.as_ref().map(|_| why), feedback, mail)
                }
            },
            model: model.clone(),
            conversation,
            state_dir: executor.layout.thread(id),
            max_cost: self.inbox().cost_left,
            persona: task.persona.clone(),
            tools: task.tools.clone(),
            output_schema: task.output_schema.clone().filter(|_| thread.wants_output()),
            servers: can.servers.then_some(tools).into_iter().collect(),
            ..Turn::default()
        })
    }
}

/// The waiting mail that goes in with a turn's input. A follow-up gets a turn of its own, and
/// comes after the work that the task already has.
fn enclosures(thread: &Thread, waiting: &[Mail], why: TurnReason) -> Vec<Mail> {
    let is_between_turns = why == TurnReason::Mail
        || (thread.brief == Brief::Wake && thread.progress < Progress::Briefed);
    let first = waiting.iter().find(|mail| mail.wakes() && is_between_turns).map(|mail| mail.id);
    let is_enclosed = |mail: &&Mail| mail.mode != Mode::Followup || Some(mail.id) == first;
    waiting.iter().filter(is_enclosed).cloned().collect()
}

/// Passes on mail that comes after `last`, and returns when the turn has to end.
async fn forward_mail(
    mut inbox: watch::Receiver<Inbox>,
    mut last: Option<MailId>,
    post: Option<UnboundedSender<deepcode_worker::Mail>>,
) {
    let must_end = |inbox: &Inbox| {
        let is_new = |mail: &&Mail| Some(mail.id) > last && mail.mode != Mode::Followup;
        for mail in inbox.mail.iter().filter(is_new) {
            let mail =
                deepcode_worker::Mail { id: mail.id, text: mail.render(), wakes: mail.wakes() };
            post.as_ref().map(|post| post.send(mail));
        }
        last = last.max(inbox.mail.last().map(|mail| mail.id));
        inbox.interrupted || inbox.must_stop
    };
    inbox.wait_for(must_end).await.ok();
}

/// No mail of the run has this id.
const FROM_THE_SANDBOX: MailId = MailId(u64::MAX);

/// Records what the sandbox refuses as it happens, and tells the agent. It never returns.
async fn forward_denials(
    denials: &Denials,
    events: &dyn Events,
    post: Option<UnboundedSender<deepcode_worker::Mail>>,
) {
    for known in 0.. {
        let denial = denials.after(known).await;
        let mail =
            deepcode_worker::Mail { id: FROM_THE_SANDBOX, text: denial.explained(), wakes: false };
        post.as_ref().map(|post| post.send(mail));
        events.denied(denial);
    }
}

/// Turns what a backend reports into events and a transcript.
struct Listener<'a> {
    spec: &'a mut AttemptSpec,
    events: &'a dyn Events,
    inbox: &'a watch::Receiver<Inbox>,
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
                self.events.log(activity);
            }
            TurnEvent::Conversation(conversation) => {
                self.note(TaskEvent::Conversed { conversation: Some(conversation) });
                if self.is_new {
                    self.took_input();
                }
            }
            TurnEvent::Usage(usage) => {
                let usage = self.price.map_or(usage, |price| price.apply(usage));
                self.note(TaskEvent::Spent { usage });
            }
            TurnEvent::Delivered(FROM_THE_SANDBOX) => {}
            TurnEvent::Delivered(id) => {
                self.took_input();
                let summary =
                    self.inbox.borrow().mail.iter().find(|it| it.id == id).map(Mail::render);
                if let Some(summary) = summary {
                    self.events.log(Activity::ToolCall { tool: "mail".into(), summary });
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

    fn note(&mut self, event: TaskEvent) {
        self.events.note(self.spec.apply(event));
    }
}
