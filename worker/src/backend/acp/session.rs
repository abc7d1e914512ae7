//! One turn of the Agent Client Protocol.
//!
//! What agents send is read loosely, as they follow many drafts of it. The protocol's own types take
//! long to compile, so only the tests use them, to check each message that we send.

use std::path::Path;

use deepcode_types::AcpPosition;
use serde::Serialize;
use serde_json::{Value, json};

use super::transcript::Transcript;
use super::{Kind, failure, opencode};
use crate::backend::mail_tracker::{MailBatch, MailTracker};
use crate::backend::protocol::{Effect, Effects, Loose, Protocol, as_text, method_not_found};
use crate::backend::{Conversation, Mail, McpServer, Turn, TurnEnd, TurnEvent, Usage};

const VERSION: u64 = 1;

/// Our requests, in the order that they are made. Each is its own id, but a prompt has a number.
const INITIALIZE: &str = "initialize";
const NEW: &str = "session/new";
const RESUME: &str = "session/resume";
const LOAD: &str = "session/load";
const LIST: &str = "session/list";
const SET_OPTION: &str = "session/set_config_option";
/// The draft that came before options, which Gemini CLI follows.
const SET_MODEL: &str = "session/set_model";
const PROMPT: &str = "session/prompt";

/// opencode retries a failed request with no end in sight.
const MOST_RETRIES: u32 = 8;

#[derive(Default)]
pub(super) struct Session {
    kind: Kind,
    name: String,
    pub(super) version: Option<String>,
    /// `None` once it has been sent.
    prompt: Option<String>,
    model: Option<String>,
    servers: Vec<Value>,
    earlier: Option<Conversation>,
    id: String,
    place: AcpPosition,
    can_list: bool,
    /// The response that opened the conversation, which lists the models.
    opened: Value,
    announced: bool,
    /// The prompts that await a response. Only opencode takes a second one.
    prompts: Vec<u64>,
    mail: MailTracker,
    /// Whether the model's next output shows that the mail under way has arrived.
    mail_is_next: bool,
    /// Whether the last thing that the model did was to write a message.
    spoke_last: bool,
    cancelling: bool,
    /// What the agent has been told since it last came to rest by itself.
    unfinished: String,
    retries: u32,
    transcript: Transcript,
    /// The first verdict stands: what follows a cancellation is only its echo.
    verdict: Option<TurnEnd>,
}

impl Session {
    pub(super) fn new(kind: Kind, name: &str, turn: &Turn, dir: &Path) -> Self {
        let earlier = turn.conversation.clone();
        let spent = earlier.as_ref().and_then(|it| it.place.as_ref()).map_or(0, |at| at.spent);
        Self {
            kind,
            name: name.to_owned(),
            prompt: Some(turn.input.clone()),
            model: turn.model.clone(),
            servers: turn.servers.iter().map(server).collect(),
            id: earlier.as_ref().map(|earlier| earlier.id().to_owned()).unwrap_or_default(),
            earlier,
            place: AcpPosition { dir: dir.to_string_lossy().into_owned(), spent },
            ..Self::default()
        }
    }

    /// Makes this a check that a conversation opens, which spends nothing.
    pub(super) fn drop_prompt(&mut self) {
        self.prompt = None;
    }

    /// The conversation to continue, if it was left in another directory.
    pub(super) fn moved(&self) -> Option<&str> {
        let earlier = self.earlier.as_ref()?;
        earlier.place.as_ref().is_none_or(|at| at.dir != self.place.dir).then(|| earlier.id())
    }

    fn conclude(&mut self, verdict: TurnEnd, out: &mut Effects) {
        self.verdict.get_or_insert(verdict);
        out.push(Effect::Close);
    }

    fn fail(&mut self, cause: &str, out: &mut Effects) {
        self.conclude(TurnEnd::Failed { reason: format!("{} {cause}", self.name) }, out);
    }

    fn interrupt(&mut self, verdict: TurnEnd, out: &mut Effects) {
        // Cancelled during a request, Gemini CLI forgets the prompt and every step since.
        if self.prompts.is_empty() || self.kind == Kind::Gemini {
            return self.conclude(verdict, out);
        }
        self.verdict.get_or_insert(verdict);
        self.cancel(out);
        out.push(Effect::WindDown);
    }

    fn cancel(&mut self, out: &mut Effects) {
        if !std::mem::replace(&mut self.cancelling, true) {
            let params = json!({ "sessionId": self.id });
            out.send(json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": params }));
        }
    }

    fn response(&mut self, id: &str, result: &Value, out: &mut Effects) {
        match id {
            _ if self.verdict.is_some() => {}
            INITIALIZE => self.open_conversation(result, out),
            NEW | RESUME | LOAD => {
                if id == NEW {
                    result["sessionId"].text().clone_into(&mut self.id);
                }
                self.opened = result.clone();
                if self.can_list && self.moved().is_some() {
                    request(LIST, LIST, json!({ "cwd": self.place.dir }), out);
                } else {
                    self.choose_model(out);
                }
            }
            // An agent may accept the new directory, and still work in the old one.
            LIST => {
                let is_here =
                    |one: &Value| one["sessionId"] == *self.id && one["cwd"] == *self.place.dir;
                if result["sessions"].items().iter().any(is_here) {
                    self.choose_model(out);
                } else {
                    self.conclude(TurnEnd::ConversationLost, out);
                }
            }
            SET_OPTION | SET_MODEL => self.start(out),
            _ => {}
        }
    }

    fn open_conversation(&mut self, agent: &Value, out: &mut Effects) {
        self.version = agent["agentInfo"]["version"].as_str().map(str::to_owned);
        let version = &agent["protocolVersion"];
        if *version != VERSION {
            let cause = format!("speaks version {version} of ACP, and deepcode speaks {VERSION}");
            return self.fail(&cause, out);
        }
        let can = &agent["agentCapabilities"];
        self.can_list = can["sessionCapabilities"]["list"].is_object();
        let mut params = json!({ "cwd": self.place.dir, "mcpServers": self.servers });
        if self.earlier.is_none() {
            return request(NEW, NEW, params, out);
        }
        params["sessionId"] = self.id.clone().into();
        if can["sessionCapabilities"]["resume"].is_object() {
            request(RESUME, RESUME, params, out);
        } else if can["loadSession"] == true {
            request(LOAD, LOAD, params, out);
        } else {
            self.conclude(TurnEnd::ConversationLost, out);
        }
    }

    fn choose_model(&mut self, out: &mut Effects) {
        let Some(model) = self.model.clone() else { return self.start(out) };
        let is_model = |one: &&Value| one["category"] == "model" || one["id"] == "model";
        if let Some(option) = self.opened["configOptions"].items().iter().find(is_model) {
            let params = json!({ "sessionId": self.id, "configId": option["id"], "value": model });
            request(SET_OPTION, SET_OPTION, params, out);
        } else if self.opened["models"].is_object() {
            request(SET_MODEL, SET_MODEL, json!({ "sessionId": self.id, "modelId": model }), out);
        } else {
            self.fail(
                "offers no choice of model; leave `model` out, and name it in the agent's command",
                out,
            );
        }
    }

    fn start(&mut self, out: &mut Effects) {
        match self.prompt.take() {
            Some(prompt) => {
                let batch = self.mail.with_prompt(&prompt);
                self.unfinished.clone_from(&batch.text);
                self.send("Your task", batch, out);
            }
            None => self.conclude(TurnEnd::Done { answer: None }, out),
        }
    }

    fn send(&mut self, heading: &str, batch: MailBatch, out: &mut Effects) {
        self.mail_is_next = self.prompts.is_empty();
        self.prompts.push(batch.serial);
        let text = json!({ "type": "text", "text": as_text(heading, batch.text) });
        request(batch.serial, PROMPT, json!({ "sessionId": self.id, "prompt": [text] }), out);
    }

    /// opencode adds a second prompt to its next step, so long as it has one ahead.
    fn join_next_step(&mut self, out: &mut Effects) {
        if self.kind == Kind::Opencode
            && self.verdict.is_none()
            && self.transcript.tools_are_running()
            && let Some(batch) = self.mail.due(false)
        {
            self.send("A message for you", batch, out);
        }
    }

    fn announce(&mut self, out: &mut Effects) {
        self.announced = true;
        let mut conversation = Conversation::new(&self.id);
        conversation.place = Some(self.place.clone());
        out.event(TurnEvent::Conversation(conversation));
    }

    /// The agent has shown that the prompts so far are part of its conversation.
    fn received(&mut self, mail_too: bool, out: &mut Effects) {
        if !self.announced {
            self.announce(out);
        }
        if mail_too {
            self.mail.all_taken();
            self.mail.confirm(out);
        }
    }

    fn update(&mut self, update: &Value, out: &mut Effects) {
        let kind = update["sessionUpdate"].text();
        if matches!(kind, "agent_message_chunk" | "agent_thought_chunk" | "tool_call") {
            (self.retries, self.spoke_last) = (0, kind == "agent_message_chunk");
            self.received(self.mail_is_next, out);
        }
        match kind {
            "agent_message_chunk" => self.transcript.chunk(update, out),
            "tool_call" | "tool_call_update" => {
                if !self.transcript.tool(update, out) {
                    return self.join_next_step(out);
                }
                self.mail_is_next = true;
                // ACP has no other way to deliver mail. Between steps, no work is lost to it.
                if self.kind == Kind::Other && self.mail.holds_waking_mail() {
                    self.cancel(out);
                }
            }
            "usage_update" if update["cost"]["currency"] == "USD" => {
                let Some(total) = update["cost"]["amount"].as_f64() else { return };
                let total = (total * 1e9).round() as u64;
                // A lower total means that the agent counts anew in each process.
                let more = total.checked_sub(self.place.spent).unwrap_or(total);
                if more > 0 {
                    self.place.spent = total;
                    out.usage(Usage { cost_usd: Some(more as f64 / 1e9), ..Usage::default() });
                    self.announce(out);
                }
            }
            _ => {}
        }
    }

    fn answered(&mut self, serial: u64, message: &Value, out: &mut Effects) {
        let Some(index) = self.prompts.iter().position(|&sent| sent == serial) else { return };
        self.prompts.remove(index);
        let (error, reason) = (message.get("error"), message["result"]["stopReason"].text());
        // opencode saves a prompt before it asks the model. Others may drop one that fails.
        let saved = self.kind == Kind::Opencode
            && error.is_none_or(|error| error["data"]["errorName"].is_string());
        if saved || (error.is_none() && !self.cancelling) {
            self.received(false, out);
            self.mail.taken(serial);
            self.mail.confirm(out);
        }
        // Some agents answer a cancellation with an error.
        if let Some(error) = error.filter(|_| !self.cancelling) {
            self.interrupt(failure::classify(self.kind, &self.name, error), out);
        }
        if !self.prompts.is_empty() {
            return;
        }
        self.transcript.close(out);
        let cancelled = std::mem::take(&mut self.cancelling);
        if self.verdict.is_some() {
            out.push(Effect::Close);
        } else if !cancelled && reason != "end_turn" {
            self.fail(&format!("ended its turn early ({reason})"), out);
        } else if let Some(batch) = self.mail.due(false) {
            self.transcript.answer = None;
            let earlier = std::mem::take(&mut self.unfinished);
            let text = match (cancelled, self.kind) {
                (false, _) => batch.text.clone(),
                (true, Kind::Gemini) => format!("{PAUSED}\n\n{}", batch.text),
                // An agent may drop a cancelled prompt from its conversation.
                (true, _) => format!("{PAUSED}\n\n{}\n\nYour task was:\n\n{earlier}", batch.text),
            };
            self.unfinished =
                if cancelled { format!("{earlier}\n\n{}", batch.text) } else { batch.text };
            self.send("A message for you", MailBatch { text, ..batch }, out);
        } else {
            let answer = self.transcript.answer.take();
            self.conclude(TurnEnd::Done { answer }, out);
        }
    }

    fn refusal(&mut self, id: &str, error: &Value, out: &mut Effects) {
        let verdict = match (id, failure::classify(self.kind, &self.name, error)) {
            (RESUME | LOAD | LIST, TurnEnd::Failed { reason }) => {
                out.notice(&reason);
                TurnEnd::ConversationLost
            }
            (_, verdict) => verdict,
        };
        self.interrupt(verdict, out);
    }

    /// A request does not say why it is made, so it is taken to be for a person. But Gemini CLI has
    /// been left no rule that calls for one, and there a tool is allowed, though never for good.
    fn permit(&mut self, id: &Value, params: &Value, out: &mut Effects) {
        // Here the agent is sure to be between requests, so a cancellation undoes nothing.
        if self.kind != Kind::Opencode && !self.prompts.is_empty() && self.mail.holds_waking_mail()
        {
            self.cancel(out);
        }
        let offered = |kind| params["options"].items().iter().find(|one| one["kind"] == kind);
        let once = offered("allow_once").filter(|_| self.kind == Kind::Gemini);
        let choice = once.or_else(|| {
            let why = match self.kind {
                Kind::Gemini => "the agent offered no way to allow it just once",
                Kind::Opencode => "the user's settings call for approval, and nobody is there",
                Kind::Other => {
                    "the agent asks for approval, and nobody is there; allow it in the agent's own settings"
                }
            };
            if !self.cancelling {
                out.notice(&format!("refused `{}`: {why}", params["toolCall"]["title"].text()));
            }
            offered("reject_once")
        });
        let choice = choice.filter(|_| !self.cancelling && self.verdict.is_none());
        let allowed = choice.is_some_and(|choice| choice["kind"] == "allow_once");
        let outcome = match choice {
            Some(choice) => json!({ "outcome": "selected", "optionId": choice["optionId"] }),
            None => json!({ "outcome": "cancelled" }),
        };
        out.send(json!({ "jsonrpc": "2.0", "id": id, "result": { "outcome": outcome } }));
        // Gemini CLI does not say that an allowed call has started.
        if allowed && params["toolCall"].is_object() {
            let mut call = params["toolCall"].clone();
            call["status"] = "in_progress".into();
            self.transcript.tool(&call, out);
        }
    }
}

/// A cancelled agent tends to think that it was told to give up.
const PAUSED: &str = "You were paused only for this message. Heed it, and go on with your task.";

impl Protocol for Session {
    fn open(&mut self, out: &mut Effects) {
        // With no capabilities on offer, the agent uses its own files and terminals, in the sandbox.
        let params = json!({
            "protocolVersion": VERSION,
            "clientCapabilities": {
                "fs": { "readTextFile": false, "writeTextFile": false },
                "terminal": false,
            },
            "clientInfo": { "name": "deepcode", "version": env!("CARGO_PKG_VERSION") },
        });
        request(INITIALIZE, INITIALIZE, params, out);
    }

    fn message(&mut self, message: &Value, out: &mut Effects) {
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (Some("session/request_permission"), Some(id)) => self.permit(id, params, out),
            (Some(_), Some(id)) => {
                out.send(json!({ "jsonrpc": "2.0", "id": id, "error": method_not_found() }));
            }
            // What comes before the prompt is the replay of a loaded conversation.
            (Some("session/update"), None)
                if !self.prompts.is_empty() && params["sessionId"] == *self.id =>
            {
                self.update(&params["update"], out);
            }
            (None, Some(id)) => match (id.as_u64(), message.get("error")) {
                (Some(serial), _) => self.answered(serial, message, out),
                (None, Some(error)) => self.refusal(id.text(), error, out),
                (None, None) => self.response(id.text(), &message["result"], out),
            },
            _ => {}
        }
    }

    fn log(&mut self, line: &str, out: &mut Effects) {
        let failed = opencode::failed_request(line).filter(|_| self.kind == Kind::Opencode);
        let Some(cause) = failed else { return out.output(line) };
        self.retries += 1;
        match failure::classify(self.kind, &self.name, &json!({ "message": cause })) {
            TurnEnd::Failed { .. } if self.retries <= MOST_RETRIES => {
                out.notice(&format!("a request to the model failed: {cause}"));
            }
            verdict => self.interrupt(verdict, out),
        }
    }

    fn mail(&mut self, mail: Mail, out: &mut Effects) {
        self.mail.hold(mail);
        self.join_next_step(out);
    }

    fn may_be_answering(&self) -> bool {
        self.spoke_last && self.verdict.is_none()
    }

    fn stop(&mut self, out: &mut Effects) {
        self.interrupt(TurnEnd::Stopped, out);
    }

    fn end(&mut self) -> Option<TurnEnd> {
        self.verdict.take()
    }
}

fn request(id: impl Serialize, method: &str, params: Value, out: &mut Effects) {
    out.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
}

fn server(server: &McpServer) -> Value {
    let env = server.env.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    let (command, env) = (server.program.to_string_lossy(), Vec::from_iter(env));
    json!({ "name": server.name, "command": command, "args": server.args, "env": env })
}
