//! One turn of Codex's app-server protocol.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use deepcode_text::clip;
use itertools::Itertools;
use serde_json::{Value, json};

use super::login::Credential;
use super::thread::ThreadOptions;
use super::{failure, items, policy};
use crate::backend::limits::{ENTRY, REASON};
use crate::backend::mail_tracker::{MailBatch, MailTracker};
use crate::backend::protocol::{Effect, Effects, Loose, Protocol, asked_wait};
use crate::backend::{Conversation, Mail, Turn, TurnEnd, TurnEvent, Usage};
use crate::sandbox::WatchFailure;

/// Our requests, in the order that they are made. Each is its own id.
pub(super) const INITIALIZE: &str = "initialize";
const LOG_IN: &str = "account/login/start";
const READ_ACCOUNT: &str = "account/read";
const READ_SETTINGS: &str = "config/read";
const START_THREAD: &str = "thread/start";
const RESUME_THREAD: &str = "thread/resume";
const START_TURN: &str = "turn/start";
const STEER: &str = "turn/steer";
const INTERRUPT: &str = "turn/interrupt";

/// One batch is offered at a time, so that none overtakes one that is refused.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Steering {
    #[default]
    Ready,
    Offered(u64),
    /// Until the model is seen to be at work again.
    Refused,
}

fn is_guard(run: &Value) -> bool {
    matches!(run["eventName"].text(), "preToolUse" | "permissionRequest" | "userPromptSubmit")
        && run["executionMode"] != "async"
}

#[derive(Default)]
pub(super) struct Session {
    /// `None` once it has been sent.
    prompt: Option<String>,
    model: Option<String>,
    options: ThreadOptions,
    schema: Option<Value>,
    dir: String,
    credential: Option<Credential>,
    /// The ids of the requests for a new token that await an answer.
    token_requests: Vec<Value>,
    how_to_log_in: String,
    thread: Option<String>,
    turn: Option<String>,
    announced: bool,
    mail: MailTracker,
    steering: Steering,
    /// The ids of the newest response's unfinished tool calls, after which a step has to follow.
    calls: HashSet<String>,
    /// The unfinished commands by id, which can outlast the call that started them.
    running: Vec<(String, String)>,
    /// Whether the last thing that the model did was to give its final answer.
    answered: bool,
    /// Whether it was to write a message of any kind. Not every provider marks the final one.
    spoke_last: bool,
    /// The thread's token totals as last seen, earlier turns included.
    totals: Value,
    answer: Option<String>,
    retry_after: Option<Duration>,
    resets_after: Option<Duration>,
    /// The first verdict stands: what follows an interrupt is only its echo.
    verdict: Option<TurnEnd>,
}

impl Session {
    pub(super) fn new(
        turn: &Turn,
        options: ThreadOptions,
        schema: Option<Value>,
        dir: &Path,
        credential: Option<Credential>,
        how_to_log_in: String,
    ) -> Self {
        Self {
            prompt: Some(turn.input.clone()),
            model: turn.model.clone(),
            dir: dir.to_string_lossy().into_owned(),
            options,
            schema,
            credential,
            how_to_log_in,
            thread: turn.conversation.as_ref().map(|earlier| earlier.id().to_owned()),
            ..Self::default()
        }
    }

    fn conclude(&mut self, verdict: TurnEnd, out: &mut Effects) {
        self.verdict.get_or_insert(verdict);
        out.push(Effect::Close);
    }

    /// Ends the turn early. Unlike a signal, this makes Codex report the last response's tokens.
    fn interrupt(&mut self, verdict: TurnEnd, out: &mut Effects) {
        if self.verdict.is_some() {
            return;
        }
        let Some(turn) = &self.turn else { return self.conclude(verdict, out) };
        self.verdict = Some(verdict);
        request(INTERRUPT, json!({ "threadId": self.thread, "turnId": turn }), out);
        out.push(Effect::WindDown);
    }

    fn response(&mut self, id: &str, result: &Value, out: &mut Effects) {
        match id {
            _ if self.verdict.is_some() => {}
            INITIALIZE => {
                out.send(json!({ "method": "initialized" }));
                match self.credential.take() {
                    Some(credential) => request(LOG_IN, credential.to_json(), out),
                    None => request(READ_ACCOUNT, json!({}), out),
                }
            }
            READ_ACCOUNT if result["requiresOpenaiAuth"] == true && result["account"].is_null() => {
                let verdict = failure::login_failed("no login was found", &self.how_to_log_in);
                self.conclude(verdict, out);
            }
            LOG_IN | READ_ACCOUNT => self.logged_in(out),
            READ_SETTINGS => self.open_thread(&result["config"], out),
            START_THREAD | RESUME_THREAD => {
                self.thread = Some(result["thread"]["id"].text().to_owned());
                let batch = self.mail.with_prompt(&self.prompt.take().unwrap_or_default());
                let mut params = self.input(&batch);
                params["outputSchema"] = json!(self.schema);
                request(START_TURN, params, out);
            }
            START_TURN => self.turn = Some(result["turn"]["id"].text().to_owned()),
            STEER => {
                self.steering = Steering::Ready;
                self.send_mail(out);
            }
            _ => {}
        }
    }

    fn input(&self, batch: &MailBatch) -> Value {
        json!({
            "threadId": self.thread,
            "input": [{ "type": "text", "text": batch.text }],
            "clientUserMessageId": batch.serial.to_string(),
        })
    }

    /// Codex keeps a message for its next request, and makes one more if it had none ahead.
    fn send_mail(&mut self, out: &mut Effects) {
        if self.announced
            && self.verdict.is_none()
            && self.steering == Steering::Ready
            && let Some(batch) = self.mail.due(!self.calls.is_empty())
        {
            self.steering = Steering::Offered(batch.serial);
            let mut params = self.input(&batch);
            params["expectedTurnId"] = json!(self.turn);
            request(STEER, params, out);
        }
    }

    fn logged_in(&mut self, out: &mut Effects) {
        if self.options.need_settings() {
            request(READ_SETTINGS, json!({ "cwd": self.dir }), out);
        } else {
            self.open_thread(&Value::Null, out);
        }
    }

    fn open_thread(&mut self, settings: &Value, out: &mut Effects) {
        // Codex's own sandbox cannot start inside ours. A resumed thread needs all of this again.
        let mut params = json!({
            "cwd": self.dir,
            "model": self.model,
            "sandbox": "danger-full-access",
            "approvalPolicy": "never",
        });
        self.options.apply(&mut params, settings);
        let Some(thread) = &self.thread else { return request(START_THREAD, params, out) };
        params["threadId"] = json!(thread);
        params["excludeTurns"] = json!(true);
        request(RESUME_THREAD, params, out);
    }

    fn refusal(&mut self, id: &str, error: &Value, out: &mut Effects) {
        let cause = clip(error["message"].text(), REASON);
        let unknown = ["no rollout found", "invalid session id", "invalid thread id", "is empty"];
        let verdict = match id {
            // Only an early check: if the login is really bad, the turn will say so.
            READ_ACCOUNT if self.verdict.is_none() => return self.logged_in(out),
            // The turn has just ended, or is busy summarising.
            STEER => {
                if let Steering::Offered(serial) = self.steering {
                    self.mail.refused(serial);
                }
                self.steering = Steering::Refused;
                return;
            }
            LOG_IN => failure::login_failed(&cause, &self.how_to_log_in),
            RESUME_THREAD if unknown.iter().any(|words| cause.contains(words)) => {
                TurnEnd::ConversationLost
            }
            _ if cause.contains("requirements do not allow `sandbox_mode") => {
                TurnEnd::Failed { reason: policy::NO_FULL_ACCESS.into() }
            }
            _ => TurnEnd::Failed { reason: format!("Codex refused {id}: {cause}") },
        };
        self.conclude(verdict, out);
    }

    fn notification(&mut self, method: &str, params: &Value, out: &mut Effects) {
        // Codex has threads of its own, for reviews and the like.
        let thread = params["threadId"].as_str();
        if thread.is_some() && self.thread.is_some() && thread != self.thread.as_deref() {
            return;
        }
        match method {
            "turn/started" => self.turn = Some(params["turn"]["id"].text().to_owned()),
            "item/started" => self.started(&params["item"], out),
            "item/completed" => self.completed(&params["item"], out),
            "thread/tokenUsage/updated" => {
                // This ends a step: what still runs was left to run in the background.
                self.calls.clear();
                self.count_tokens(params, out);
            }
            "account/rateLimits/updated" => {
                self.resets_after = failure::quota_reset(&params["rateLimits"]);
            }
            "error" if params["willRetry"] == true => {
                match failure::classify(&params["error"], &self.how_to_log_in) {
                    TurnEnd::Failed { .. } => out.notice(&failure::cause(&params["error"])),
                    verdict => self.interrupt(verdict, out),
                }
            }
            "hook/started" if is_guard(&params["run"]) => {
                let file = params["run"]["sourcePath"].text();
                out.push(Effect::GuardNeedsCopy(format!("a hook in {file}")));
            }
            "hook/completed" => self.hook_ran(&params["run"], out),
            "warning" => out.notice(params["message"].text()),
            "model/rerouted" => out.notice(&format!(
                "the model changed from {} to {}",
                params["fromModel"].text(),
                params["toModel"].text()
            )),
            "mcpServer/startupStatus/updated" if params["status"] == "failed" => {
                let (name, error) = (params["name"].text(), params["error"].text());
                out.notice(&format!("the MCP server {name} is unavailable ({error})"));
            }
            "turn/completed" => {
                let turn = &params["turn"];
                let verdict = match turn["status"].text() {
                    "completed" => TurnEnd::Done { answer: self.answer.take() },
                    "failed" => failure::classify(&turn["error"], &self.how_to_log_in),
                    status => {
                        TurnEnd::Failed { reason: format!("Codex ended its turn early ({status})") }
                    }
                };
                self.finish(verdict, out);
            }
            _ => {}
        }
    }

    /// A turn whose prompt was blocked is reported as completed.
    fn hook_ran(&mut self, run: &Value, out: &mut Effects) {
        let (event, status) = (run["eventName"].text(), run["status"].text());
        let mut said = run["entries"].items().iter().map(|entry| entry["text"].text());
        let said = clip(&said.join("; "), REASON);
        match status {
            "blocked" | "stopped" if !self.announced => {
                let reason = format!("the prompt was blocked: {said}");
                self.verdict.get_or_insert(TurnEnd::Failed { reason });
            }
            "blocked" | "stopped" | "failed" => {
                out.notice(&format!("a {event} hook {status}: {said}"));
                if (status == "failed" || WatchFailure::find(&said).is_some()) && is_guard(run) {
                    out.push(Effect::GuardRan { words: said, exit_code: None });
                }
            }
            _ => {}
        }
    }

    fn finish(&mut self, verdict: TurnEnd, out: &mut Effects) {
        // A message that only just made it is put on record, and never shown to the model.
        if !matches!(verdict, TurnEnd::Done { .. }) || self.mail.took_only_quiet_mail() {
            self.mail.confirm(out);
        }
        for (_, command) in self.running.drain(..) {
            out.notice(&format!("the turn ended, and with it a command that still ran: {command}"));
        }
        self.conclude(verdict, out);
    }

    fn started(&mut self, item: &Value, out: &mut Effects) {
        let (kind, id) = (item["type"].text(), item["id"].text());
        if kind == "userMessage" {
            return;
        }
        (self.answered, self.spoke_last) = (false, false);
        self.mail.confirm(out);
        items::started(item, out);
        if kind == "commandExecution" {
            self.running.push((id.to_owned(), clip(items::command(item), REASON)));
        }
        if matches!(kind, "commandExecution" | "fileChange" | "mcpToolCall") {
            self.calls.insert(id.to_owned());
        }
        if self.steering == Steering::Refused {
            self.steering = Steering::Ready;
        }
        self.send_mail(out);
    }

    fn took(&mut self, item: &Value, out: &mut Effects) {
        if let Ok(serial) = item["clientId"].text().parse() {
            self.mail.taken(serial);
        }
        if !self.announced {
            // Only now is there a saved thread, with the prompt in it.
            self.announced = true;
            let thread = self.thread.as_deref().unwrap_or_default();
            out.event(TurnEvent::Conversation(Conversation::new(thread)));
            self.mail.confirm(out);
            self.send_mail(out);
        } else if self.answered && self.mail.took_only_quiet_mail() {
            // It missed the step that it was meant for, and is not worth another.
            self.interrupt(TurnEnd::Done { answer: self.answer.clone() }, out);
        }
    }

    fn completed(&mut self, item: &Value, out: &mut Effects) {
        match item["type"].text() {
            "userMessage" => self.took(item, out),
            "agentMessage" if !item["text"].text().is_empty() => {
                out.said(item["text"].text());
                (self.answered, self.spoke_last) = (item["phase"] == "final_answer", true);
                self.answer = Some(clip(item["text"].text(), ENTRY));
            }
            _ => {
                self.running.retain(|(id, _)| item["id"] != id.as_str());
                self.calls.remove(item["id"].text());
                items::completed(item, out);
            }
        }
    }

    /// Codex repeats its last count when a thread is resumed, and when a limit is hit.
    fn count_tokens(&mut self, params: &Value, out: &mut Effects) {
        let counts = &params["tokenUsage"];
        let is_new = counts["total"] != self.totals;
        self.totals = counts["total"].clone();
        if is_new && params["turnId"].as_str() == self.turn.as_deref() {
            self.mail.confirm(out);
            let last = &counts["last"];
            out.usage(Usage {
                input_tokens: last["inputTokens"].count(),
                cached_tokens: last["cachedInputTokens"].count(),
                output_tokens: last["outputTokens"].count(),
                cost_usd: None,
            });
        }
    }
}

impl Protocol for Session {
    fn open(&mut self, out: &mut Effects) {
        initialize(out);
    }

    fn message(&mut self, message: &Value, out: &mut Effects) {
        match (message["method"].as_str(), message.get("id"), message.get("error")) {
            (Some("account/chatgptAuthTokens/refresh"), Some(id), _) => {
                self.token_requests.push(id.clone());
                out.push(Effect::RenewLogin);
            }
            // Codex gives a reason where one of the user's rules is what makes it ask.
            (Some("item/commandExecution/requestApproval"), Some(id), _)
                if self.options.forbid_patches() && message["params"]["reason"].is_null() =>
            {
                out.send(json!({ "id": id, "result": { "decision": "accept" } }));
            }
            (Some("item/fileChange/requestApproval"), Some(id), _)
                if self.options.forbid_patches() =>
            {
                out.notice("declined a patch: the task's tools include neither Edit nor Write");
                out.send(json!({ "id": id, "result": { "decision": "decline" } }));
            }
            (Some(method), Some(id), _) => items::decline(method, id, out),
            (Some(method), None, _) => self.notification(method, &message["params"], out),
            (None, Some(id), Some(error)) => self.refusal(id.text(), error, out),
            (None, Some(id), None) => self.response(id.text(), &message["result"], out),
            (None, None, _) => {}
        }
    }

    fn log(&mut self, line: &str, out: &mut Effects) {
        let entry: Value = serde_json::from_str(line).unwrap_or_default();
        let fields = &entry["fields"];
        match (fields["delay"].as_str(), fields["message"].as_str()) {
            (Some(delay), _) => self.retry_after = failure::logged_wait(delay).and_then(asked_wait),
            // Complaints about the sandbox that we have switched off.
            (_, Some(text)) if text.contains("bubblewrap") => {}
            (_, text) => out.output(text.unwrap_or(line)),
        }
    }

    fn mail(&mut self, mail: Mail, out: &mut Effects) {
        self.mail.hold(mail);
        self.send_mail(out);
    }

    fn may_be_answering(&self) -> bool {
        self.spoke_last && self.verdict.is_none()
    }

    fn stop(&mut self, out: &mut Effects) {
        self.interrupt(TurnEnd::Stopped, out);
    }

    fn login_renewed(&mut self, credential: Option<Value>, out: &mut Effects) {
        let cause = "the login was refused, and could not be renewed";
        for id in self.token_requests.drain(..) {
            out.send(match &credential {
                Some(credential) => json!({ "id": id, "result": credential }),
                None => json!({ "id": id, "error": { "code": -32603, "message": cause } }),
            });
        }
        if credential.is_none() {
            self.interrupt(failure::login_failed(cause, &self.how_to_log_in), out);
        }
    }

    fn end(&mut self) -> Option<TurnEnd> {
        // The retry log is another stream, so it may be read after the error that it explains.
        match &mut self.verdict {
            Some(TurnEnd::RateLimited { retry_after, .. }) => *retry_after = self.retry_after,
            Some(TurnEnd::OutOfQuota { resets_after, .. }) => *resets_after = self.resets_after,
            _ => {}
        }
        self.verdict.take()
    }
}

pub(super) fn initialize(out: &mut Effects) {
    let client = json!({ "name": "deepcode", "version": env!("CARGO_PKG_VERSION") });
    // Logging in with an access token alone counts as experimental.
    let capabilities = json!({ "experimentalApi": true });
    request(INITIALIZE, json!({ "clientInfo": client, "capabilities": capabilities }), out);
}

pub(super) fn request(method: &str, params: Value, out: &mut Effects) {
    out.send(json!({ "id": method, "method": method, "params": params }));
}
