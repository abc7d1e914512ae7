//! The agent loop. A turn is steps, and a step is one frozen request and its tool calls.

mod briefing;
mod compact;
mod context;
mod ending;
mod goal;
mod guards;
mod pipeline;
mod prepare;
mod request;
mod submit;

use std::sync::Arc;

use deepcode_worker::{
    Activity, Conversation, ExecEnv, Inbox, Mail, Stop, Turn, TurnEnd, TurnEvent,
};
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use tokio::sync::mpsc::UnboundedSender;

pub(crate) use self::context::with_heartbeat;
pub use self::context::{CallContext, TurnContext};
pub use self::goal::Goal;
use crate::model::Client;
use crate::thread::History;
use crate::tools::spill::spill;
use crate::{
    Call, Event, FailureKind, Feature, Frame, Item, Native, Output, Point, Purpose, Reply,
    RetryPolicy, Seen, Source, ToolResult,
};

/// How many safe calls run at once.
const SIDE_BY_SIDE: usize = 8;

/// The prompt of a turn that was given none, such as one that only takes in mail.
pub const GO_ON: &str = "Go on.";

const INTERRUPTED: &str = "This call was interrupted, and has not been run again. It may have \
    taken effect in whole, in part or not at all, so look before you repeat it.";

/// What continues the conversation in a turn's `state_dir`, which holds only one at a time.
pub fn conversation() -> Conversation {
    Conversation::new("native")
}

fn failed(reason: impl ToString) -> TurnEnd {
    TurnEnd::Failed { reason: reason.to_string() }
}

pub(crate) async fn run(
    agent: &Native,
    env: &ExecEnv,
    turn: Turn,
    stop: &Stop,
    events: UnboundedSender<TurnEvent>,
) -> TurnEnd {
    let end = match Loop::open(agent, env, &turn, stop, events).await {
        Ok(mut this) => {
            let (Ok(end) | Err(end)) = this.steps(turn, agent).await;
            if agent.host.jobs.is_none() {
                this.turn.jobs.end().await;
            }
            this.record(Event::TurnEnded { end: end.clone() });
            let end = this.settle().await.err().unwrap_or(end);
            this.turn.log.close().await;
            end
        }
        Err(end) => end,
    };
    let observers = &agent.composition.observers;
    observers.iter().for_each(|observer| observer.see(Seen::TurnEnded(&end)));
    futures::future::join_all(observers.iter().map(|observer| observer.release())).await;
    end
}

/// One turn under way. Its methods return `Err` to end the turn early.
struct Loop {
    turn: Arc<TurnContext>,
    model: Client,
    retries: RetryPolicy,
    history: History,
    /// The standing facts that are fixed for the turn.
    standing: Vec<(String, String)>,
    goal: Option<Arc<dyn Goal>>,
    needs_result: bool,
    inbox: Inbox,
    /// Mail that is out of the inbox and waits for a step.
    held: Vec<Mail>,
    /// What the caller is to hear once the log is on disk.
    unreported: Vec<TurnEvent>,
    guards: guards::Guards,
    tally: ending::Tally,
}

impl Loop {
    async fn steps(&mut self, request: Turn, agent: &Native) -> Result<TurnEnd, TurnEnd> {
        let (turn, max_steps) = (self.turn.clone(), agent.max_steps);
        let unanswered = self.history.unanswered().map_or(Vec::new(), |(_, calls)| calls.into());
        for Call { id, .. } in unanswered {
            let result =
                ToolResult { id, text: INTERRUPTED.into(), failed: true, images: Vec::new() };
            self.record(Event::Resulted { result });
        }
        if agent.host.only_compacts {
            return self.compact_all().await.map(|()| TurnEnd::Done { answer: None });
        }
        self.begin(request).await?;
        for step in 1..=max_steps {
            turn.see(Seen::StepStarted(step));
            self.deliver_mail();
            let reply = self.ask().await?;
            if step == 1
                && let Some(window) = self.model.window().await
            {
                self.accept_window(window)?;
            }
            let may_have_written = self.call(&reply.calls).await;
            turn.see(Seen::StepEnded(step));
            self.check_halt()?;
            if let Some(end) = self.conclude(&reply).await? {
                return Ok(end);
            }
            if may_have_written {
                self.brief().await?;
            }
        }
        Err(failed(format!("the agent had not finished after {max_steps} steps (max_steps)")))
    }

    async fn begin(&mut self, request: Turn) -> Result<(), TurnEnd> {
        let Turn { input, conversation: earlier, .. } = request;
        self.turn.consult(Point::Start { resumed: earlier.is_some() }).await;
        let objections = self.turn.consult(Point::Prompt(&input)).await.block;
        if !objections.is_empty() {
            return Err(failed(format!("the prompt was blocked: {}", objections.join("; "))));
        }
        self.check_halt()?;
        self.brief().await?;
        self.tell(Source::Prompt, if input.trim().is_empty() { GO_ON.into() } else { input });
        self.unreported.push(TurnEvent::Conversation(conversation()));
        Ok(())
    }

    /// Gets the model's next reply, and makes room for the request if need be.
    async fn ask(&mut self) -> Result<Reply, TurnEnd> {
        if self.is_nearly_full() {
            self.compact(false).await?;
        }
        let mut remedies = 0..4;
        let mut reply = loop {
            self.check_halt()?;
            let advised = std::mem::take(&mut self.turn.notes.lock().context);
            advised.into_iter().for_each(|text| self.tell(Source::Observer, text));
            let failure = match self.request(Purpose::Step).await? {
                Ok(reply) => break reply,
                Err(failure) => failure,
            };
            match failure.kind {
                FailureKind::TooLong if remedies.next().is_some() => {
                    self.turn.narrow_window(self.history.tokens() * 9 / 10);
                    if !self.compact(true).await? {
                        return Err(failure.into());
                    }
                }
                FailureKind::StaleReasoning if self.history.has_reasoning() => {
                    self.record(Event::ReasoningDropped);
                }
                kind if self.do_without(kind) => {}
                _ => return Err(failure.into()),
            }
        };
        self.history.name_calls(&mut reply.calls);
        self.record(Event::Replied { reply: reply.clone() });
        self.turn.see(Seen::Response(&reply));
        if !reply.text.trim().is_empty() {
            self.turn.report(Activity::Said { text: self.turn.entry(reply.text.trim()) });
        }
        Ok(reply)
    }

    /// Stops sending what the server has refused, if that was sent. Says whether it was.
    fn do_without(&mut self, refusal: FailureKind) -> bool {
        let has_images = |item: &Item| matches!(item, Item::Result(it) if !it.images.is_empty());
        let features = match refusal {
            FailureKind::NoCache => &[Feature::RequestCache, Feature::BlockCache][..],
            FailureKind::NoImages if self.history.items.iter().any(has_images) => {
                &[Feature::Images]
            }
            _ => &[],
        };
        let Some(mut frame) = self.history.frame.clone() else { return false };
        let Some(&feature) = features.iter().find(|&&it| frame.wire.sends(it)) else {
            return false;
        };
        match feature {
            Feature::RequestCache => {}
            Feature::BlockCache => {
                self.turn.notice("the server refuses `cache_control`, so nothing is cached")
            }
            Feature::Images => {
                self.turn.notice("the model refuses these images, so it is sent none")
            }
        }
        frame.wire.refused.push(feature);
        self.record(Event::Framed { frame });
        true
    }

    /// Takes the window that Ollama has given the model. In too small a one, every step would compact.
    fn accept_window(&self, tokens: u64) -> Result<(), TurnEnd> {
        const COMFORTABLE: u64 = 16_000;
        let fixed = self.history.frame.as_ref().map_or(0, Frame::size) as u64 / 4;
        let advice = format!(
            "Ollama gives this model a window of only {tokens} tokens, and the tools take about {fixed}; \
             restart Ollama with OLLAMA_CONTEXT_LENGTH=64000"
        );
        if tokens < 2 * fixed {
            return Err(failed(advice));
        } else if tokens < COMFORTABLE {
            self.turn.notice(&advice);
        }
        self.turn.narrow_window(tokens);
        Ok(())
    }

    /// Runs a step's calls and records their results in the model's order. Says if any was unsafe.
    async fn call(&mut self, calls: &[Call]) -> bool {
        let turn = self.turn.clone();
        let calls: Vec<_> =
            calls.iter().map(|call| (call, pipeline::is_safe(&turn, call))).collect();
        let batches: Vec<_> = calls.chunk_by(|(_, first), (_, next)| *first && *next).collect();
        let mut reminders = Vec::new();
        for batch in batches {
            let (mut waiting, mut running) = (batch.iter(), FuturesOrdered::new());
            for (call, _) in batch {
                for (call, _) in waiting.by_ref().take(SIDE_BY_SIDE - running.len()) {
                    running.push_back(pipeline::run(&turn, call, None));
                }
                let output = running.next().await.expect("every call was started");
                reminders.extend(self.guards.note(call, &output));
                let result = self.fit(call, output).await;
                self.record(Event::Resulted { result });
            }
        }
        reminders.iter().for_each(|reminder| self.remind(reminder));
        calls.iter().any(|(_, is_safe)| !is_safe)
    }

    async fn fit(&self, call: &Call, output: Output) -> ToolResult {
        let (failed, turn) = (output.is_err(), self.turn.clone());
        let (Ok(mut text) | Err(mut text)) = output;
        if text.len() > turn.result_room() {
            let spilling = deepcode_worker::spawn_blocking(move || spill(&turn, &text));
            text = spilling.await.unwrap_or_else(|error| error.to_string());
        } else if text.trim().is_empty() {
            text = "[no output]".into();
        }
        let images = self.turn.notes.lock().images.remove(&call.id).unwrap_or_default();
        ToolResult { id: call.id.clone(), text, failed, images }
    }

    /// Tells the model the standing facts that are new, changed or no longer true.
    async fn brief(&mut self) -> Result<(), TurnEnd> {
        let turn = self.turn.clone();
        let mut facts = deepcode_worker::spawn_blocking(move || briefing::gather(&turn))
            .await
            .map_err(failed)?;
        facts.extend(self.standing.iter().cloned());
        let gone = self.history.context.keys().filter(|key| facts.iter().all(|(it, _)| it != *key));
        let gone: Vec<_> =
            gone.map(|key| (key.clone(), "This no longer applies.".into())).collect();
        for (key, text) in facts.into_iter().chain(gone) {
            let text = self.turn.secrets.redact(format!("<{key}>\n{text}\n</{key}>"));
            if self.history.context.get(&key) != Some(&text) {
                self.tell(Source::Context(key), text);
            }
        }
        Ok(())
    }

    fn has_waking_mail(&mut self) -> bool {
        self.held.extend(std::iter::from_fn(|| self.inbox.try_next()));
        self.held.iter().any(|mail| mail.wakes)
    }

    fn deliver_mail(&mut self) {
        if self.has_waking_mail() {
            self.reopen();
        }
        for mail in std::mem::take(&mut self.held) {
            self.unreported.push(TurnEvent::Delivered(mail.id));
            if !self.history.has_mail(&mail) {
                self.tell(Source::Mail(mail.id), mail.text);
            }
        }
    }

    fn check_halt(&self) -> Result<(), TurnEnd> {
        match &self.turn.notes.lock().halt {
            _ if self.turn.stop.is_requested() => Err(TurnEnd::Stopped),
            Some(reason) => Err(failed(reason)),
            None => Ok(()),
        }
    }

    fn remind(&mut self, text: &str) {
        self.turn.notice(text.lines().next().unwrap_or_default());
        self.tell(Source::Reminder, format!("<reminder>\n{text}\n</reminder>"));
    }

    fn tell(&mut self, source: Source, text: String) {
        // Providers refuse a blank message, in this request and in every later one.
        if !text.trim().is_empty() {
            self.record(Event::Told { source, text: self.turn.secrets.redact(text) });
        }
    }

    /// The only way in which the conversation changes.
    fn record(&mut self, event: Event) {
        self.turn.log.append(&event);
        self.turn.see(Seen::Recorded(&event));
        self.history.apply(event);
    }

    /// Waits until the log is on disk, and only then tells the caller what is in it.
    async fn settle(&mut self) -> Result<(), TurnEnd> {
        self.turn.log.sync().await.map_err(failed)?;
        self.unreported.drain(..).for_each(|event| self.turn.emit(event));
        Ok(())
    }
}
