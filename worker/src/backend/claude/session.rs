//! One turn of Claude Code's `stream-json` protocol.

use std::collections::HashSet;
use std::time::Duration;

use deepcode_text::clip;
use serde_json::{Value, json};

use super::HOW_TO_LOG_IN;
use super::meter::Meter;
use super::requests::answer;
use crate::backend::limits::{ENTRY, REASON};
use crate::backend::mail_tracker::{MailBatch, MailTracker};
use crate::backend::protocol::{Effect, Effects, Loose, Protocol, as_text, asked_wait, time_until};
use crate::backend::schema::json_in;
use crate::backend::{Conversation, Mail, Turn, TurnEnd, TurnEvent};
use crate::sandbox::{GUARD_EVENTS, SLOWED};

/// The ids of our requests for the totals: before the prompt, and after a response.
const EARLIER: &str = "earlier";
const SPENT: &str = "spent";
/// The tool through which the model answers, when Claude Code is given a schema.
const STRUCTURED_OUTPUT: &str = "StructuredOutput";

/// How far we are with a login that the API has refused.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LoginState {
    #[default]
    Trusted,
    Renewing,
    /// One more refusal may be of a request that left before the renewal was over.
    Renewed,
    /// The next refusal is final.
    Spent,
}

#[derive(Default)]
pub(super) struct Session {
    /// `None` once it has been sent.
    prompt: Option<String>,
    resuming: bool,
    /// The session's id, until the caller has been given it.
    unannounced: Option<String>,
    mail: MailTracker,
    /// Keeps the ids of our messages apart from those of earlier turns.
    nonce: u64,
    /// The ids of the tool calls that have no result yet.
    calls: HashSet<String>,
    /// The text of the newest response, unless that calls a tool or follows an answer.
    answer: Option<String>,
    /// Whether the model itself has ended that response.
    is_complete: bool,
    wants_json: bool,
    /// The last JSON that the model gave since it used a tool.
    json: Option<String>,
    /// An answer that came while mail was under way. The mail gets a result of its own.
    deferred: Option<TurnEnd>,
    /// Why a hook kept a message from the model.
    blocked: Option<String>,
    meter: Meter,
    /// Whether to ask for the cost after each response.
    polling: bool,
    /// Whether the login is a key in a variable, which no renewal can change.
    fixed_key: bool,
    login: LoginState,
    /// Claude Code's own name for the API error that it last gave up on.
    api_error: String,
    /// Set while a subscription's allowance is used up: when it comes back, if that is known.
    exhausted_until: Option<u64>,
    /// The first verdict stands: what follows an interrupt is only its echo.
    verdict: Option<TurnEnd>,
}

impl Session {
    pub(super) fn new(turn: &Turn) -> Self {
        Self {
            prompt: Some(turn.input.clone()),
            resuming: turn.conversation.is_some(),
            nonce: fastrand::u64(..),
            wants_json: turn.output_schema.is_some(),
            polling: true,
            ..Self::default()
        }
    }

    fn send_prompt(&mut self, out: &mut Effects) {
        if let Some(prompt) = self.prompt.take() {
            let batch = self.mail.with_prompt(&prompt);
            self.send("Your task", batch, out);
        }
    }

    /// Claude Code queues a message until its tools have finished, or else until its result.
    fn send_mail(&mut self, out: &mut Effects) {
        if self.prompt.is_none()
            && self.verdict.is_none()
            && let Some(batch) = self.mail.due(!self.calls.is_empty())
        {
            self.send("A message for you", batch, out);
        }
    }

    fn send(&self, heading: &str, batch: MailBatch, out: &mut Effects) {
        let (high, low) = (self.nonce >> 32, self.nonce & 0xffff);
        out.send(json!({
            "type": "user",
            "uuid": format!("{high:08x}-{low:04x}-4000-8000-{:012x}", batch.serial),
            "message": { "role": "user", "content": as_text(heading, batch.text) },
            "shouldQuery": batch.wakes,
        }));
    }

    /// A message that ends without having been echoed was cancelled, or blocked by a hook.
    fn lifecycle(&mut self, message: &Value, out: &mut Effects) {
        if !matches!(message["state"].text(), "queued" | "started")
            && let Some(serial) = serial(&message["command_uuid"])
            && !self.mail.withdraw(serial).is_empty()
            && !self.mail.is_under_way()
            && let Some(end) = self.deferred.take()
        {
            self.verdict.get_or_insert(end);
            out.push(Effect::Close);
        }
    }

    fn user(&mut self, message: &Value, out: &mut Effects) {
        if message["isReplay"] == true
            && let Some(serial) = serial(&message["uuid"])
        {
            self.mail.taken(serial);
        }
        let blocks = message["message"]["content"].items().iter();
        for block in blocks.filter(|block| block["type"] == "tool_result") {
            self.calls.remove(block["tool_use_id"].text());
            out.tool_result(&block["content"].prose(), block["is_error"] == true);
        }
    }

    /// The model has begun a block. After any tool but the last, it has another step to take.
    fn begun(&mut self, block: &Value, out: &mut Effects) {
        if block["type"] == "tool_use" && block["name"] != STRUCTURED_OUTPUT {
            self.calls.insert(block["id"].text().to_owned());
            (self.json, self.answer) = (None, None);
            self.send_mail(out);
        }
    }

    /// Ends the turn early. Unlike a signal, this yields a result, which has the cost.
    fn interrupt(&mut self, verdict: TurnEnd, out: &mut Effects) {
        if self.verdict.is_some() {
            return;
        }
        self.verdict = Some(verdict);
        if self.prompt.take().is_some() {
            out.push(Effect::Close);
        } else {
            out.send(interrupt());
            out.push(Effect::WindDown);
        }
    }

    /// `init` comes before the prompt is on record, and so does the echo of a message, so both
    /// are held back until more follows.
    fn announce(&mut self, out: &mut Effects) {
        if let Some(id) = self.unannounced.take() {
            out.event(TurnEvent::Conversation(Conversation::new(id)));
        }
        self.mail.confirm(out);
    }

    fn system(&mut self, message: &Value, out: &mut Effects) {
        match message["subtype"].text() {
            "init" => {
                self.unannounced = message["session_id"].as_str().map(str::to_owned);
                self.fixed_key = message["apiKeySource"] == "ANTHROPIC_API_KEY";
                for server in message["mcp_servers"].items() {
                    if let status @ ("failed" | "needs-auth") = server["status"].text() {
                        let name = server["name"].text();
                        out.notice(&format!("the MCP server {name} is unavailable ({status})"));
                    }
                }
            }
            "informational" if message["prevent_continuation"] == true => {
                let reason = message["prompt_submit_outcome"]["reason"].as_str();
                let reason = clip(reason.unwrap_or(message["content"].text()), REASON);
                out.notice(&format!("a hook stepped in: {reason}"));
                self.blocked = Some(reason);
            }
            "hook_response"
                if GUARD_EVENTS.contains(&message["hook_event"].text())
                    && matches!(message["outcome"].text(), "success" | "error") =>
            {
                // With exit code 2 it has blocked, so its words are no sign of a failure.
                let has_passed = message["outcome"] == "success" || message["exit_code"] == 2;
                out.push(Effect::GuardRan {
                    words: message[if has_passed { "stderr" } else { "output" }].text().into(),
                    exit_code: if has_passed { Some(0) } else { message["exit_code"].as_i64() },
                });
            }
            // Hooks are also cancelled when the turn ends.
            "hook_response"
                if message["outcome"] == "cancelled"
                    && self.verdict.is_none()
                    && GUARD_EVENTS.contains(&message["hook_event"].text()) =>
            {
                let is_slowed = message["stderr"].text().contains(SLOWED);
                out.push(Effect::GuardTimedOut { is_slowed });
            }
            "api_retry" => self.retry(message, out),
            "compact_boundary" => out.notice("the conversation was summarised to make room"),
            kind if kind.ends_with("fallback") => out.notice(&format!(
                "the model changed from {} to {}",
                message["original_model"].text(),
                message["fallback_model"].text()
            )),
            _ => {}
        }
    }

    fn retry(&mut self, message: &Value, out: &mut Effects) {
        let status = message["error_status"].as_u64();
        let error = message["error"].text();
        let cause = match status {
            Some(status) => format!("the API answered {status} ({error})"),
            None => "the API could not be reached".to_owned(),
        };
        let wait = asked_wait(Duration::from_millis(message["retry_delay_ms"].count()));
        match self.classify(status, error, &cause, wait) {
            TurnEnd::Failed { .. } => {
                let (attempt, most) = (&message["attempt"], &message["max_retries"]);
                out.notice(&format!("{cause}; retry {attempt} of {most}"));
            }
            TurnEnd::LoginFailed { .. } if !self.fixed_key && self.login != LoginState::Spent => {
                if self.login == LoginState::Trusted {
                    self.login = LoginState::Renewing;
                    out.notice(&format!("{cause}; renewing the login"));
                    out.push(Effect::RenewLogin);
                } else if self.login == LoginState::Renewed {
                    self.login = LoginState::Spent;
                }
            }
            verdict => self.interrupt(verdict, out),
        }
    }

    fn classify(
        &self,
        status: Option<u64>,
        error: &str,
        cause: &str,
        retry_after: Option<Duration>,
    ) -> TurnEnd {
        let reason = clip(cause, REASON);
        let spend_limit = status == Some(400) && cause.contains("API usage limits");
        if status == Some(401) || error == "authentication_failed" {
            TurnEnd::LoginFailed {
                reason: format!("Claude Code cannot log in: {reason}; {HOW_TO_LOG_IN}"),
            }
        } else if error == "billing_error" || status == Some(402) || spend_limit {
            TurnEnd::OutOfQuota { resets_after: None, reason }
        } else if let (Some(429), Some(reset)) = (status, self.exhausted_until) {
            TurnEnd::OutOfQuota { resets_after: time_until(reset), reason }
        } else if matches!(status, Some(429 | 529)) || matches!(error, "rate_limit" | "overloaded")
        {
            TurnEnd::RateLimited { retry_after, reason }
        } else {
            TurnEnd::Failed { reason }
        }
    }

    fn stream_event(&mut self, event: &Value, out: &mut Effects) {
        match event["type"].text() {
            "message_start" => {
                self.login = LoginState::Trusted;
                self.announce(out);
                self.calls.clear();
                self.deferred = None;
                // A hook or mail can keep a model answering for ever, so only every other is spared.
                self.answer = self.answer.is_none().then(String::new);
                self.is_complete = false;
                self.meter.start_response();
                self.meter.streamed(&event["message"]["usage"], out);
            }
            "content_block_start" => self.begun(&event["content_block"], out),
            "message_delta" => {
                self.is_complete = event["delta"]["stop_reason"] == "end_turn";
                self.meter.streamed(&event["usage"], out);
            }
            "message_stop" if self.polling => out.send(ask_totals(SPENT)),
            _ => {}
        }
    }

    fn assistant(&mut self, message: &Value, out: &mut Effects) {
        // An API error arrives as if the model had said it.
        if let Some(error) = message["error"].as_str() {
            error.clone_into(&mut self.api_error);
            return out.notice(&message["message"]["content"].prose());
        }
        self.announce(out);
        for block in message["message"]["content"].items() {
            match block["type"].text() {
                "text" => {
                    let text = block["text"].text();
                    out.said(text);
                    self.answer.iter_mut().for_each(|answer| *answer = clip(text, ENTRY));
                    if self.wants_json
                        && let Some(json) = json_in(text)
                    {
                        self.json = Some(clip(json, ENTRY));
                    }
                }
                "tool_use" => {
                    if self.wants_json && block["name"] == STRUCTURED_OUTPUT {
                        self.json = Some(clip(&block["input"].to_string(), ENTRY));
                    }
                    out.tool_call(block["name"].text(), &summary(&block["input"]));
                }
                _ => {}
            }
        }
    }

    fn control_response(&mut self, response: &Value, out: &mut Effects) {
        let session = &response["response"]["session"];
        let (cost, models) = (&session["total_cost_usd"], &session["model_usage"]);
        match response["request_id"].text() {
            EARLIER => {
                self.meter.start_from(cost, models);
                self.send_prompt(out);
            }
            SPENT => self.meter.totals(cost, models, out),
            _ => return,
        }
        // On a subscription each question is a request to the service, and nothing is billed.
        self.polling &= response["response"]["rate_limits_available"] == false;
    }

    fn result(&mut self, result: &Value, out: &mut Effects) {
        self.announce(out);
        if self.prompt.is_none() {
            self.meter.totals(&result["total_cost_usd"], &result["modelUsage"], out);
        }
        if self.verdict.is_none() {
            let end = match (self.judge(result), self.deferred.take()) {
                // The mail was only put on record.
                (TurnEnd::Done { .. }, Some(earlier)) if result["num_turns"] == 0 => earlier,
                // Claude Code calls this a success.
                (TurnEnd::Done { .. }, None)
                    if result["num_turns"] == 0
                        && let Some(why) = &self.blocked =>
                {
                    TurnEnd::Failed { reason: format!("the prompt was blocked: {why}") }
                }
                (end, _) => end,
            };
            self.json = None;
            self.calls.clear();
            if self.mail.is_under_way() {
                if matches!(end, TurnEnd::Done { .. }) {
                    self.deferred = Some(end);
                    return;
                }
                // Or Claude Code would work through its queue before it exits.
                out.send(interrupt());
            }
            self.verdict = Some(end);
        }
        out.push(Effect::Close);
    }

    /// Neither the subtype nor the exit code tells success from failure.
    fn judge(&self, result: &Value) -> TurnEnd {
        let text = result["result"].text();
        let ending = result["terminal_reason"].as_str().unwrap_or("completed");
        let completed = result["is_error"] == false && ending == "completed";
        // It calls a turn a failure if its final answer went over the budget.
        let over_budget = result["subtype"] == "error_max_budget_usd";
        if let Some(answer) = self.answer.as_ref().filter(|_| over_budget)
            && (self.is_complete || self.json.is_some())
        {
            let answer = self.json.as_ref().unwrap_or(answer);
            return TurnEnd::Done { answer: Some(answer.clone()).filter(|text| !text.is_empty()) };
        }
        // Claude Code insists on its tool, and its result holds only what was said after that.
        if self.json.is_some()
            && (completed || result["subtype"] == "error_max_structured_output_retries")
        {
            let checked = result.get("structured_output").filter(|json| !json.is_null());
            let checked = checked.map(|json| clip(&json.to_string(), ENTRY));
            return TurnEnd::Done { answer: checked.or_else(|| self.json.clone()) };
        }
        if completed {
            return TurnEnd::Done { answer: (!text.is_empty()).then(|| clip(text, ENTRY)) };
        }
        let errors: Vec<&str> = result["errors"].items().iter().map(Loose::text).collect();
        if self.resuming && errors.iter().any(|error| error.contains("No conversation found")) {
            return TurnEnd::ConversationLost;
        }
        let cause = match errors.join("; ") {
            errors if !errors.is_empty() => errors,
            _ if result["is_error"] == true && !text.is_empty() => text.to_owned(),
            _ => format!("Claude Code ended its turn early ({ending})"),
        };
        self.classify(result["api_error_status"].as_u64(), &self.api_error, &cause, None)
    }
}

impl Protocol for Session {
    fn open(&mut self, out: &mut Effects) {
        // What a resumed session counts from depends on how its last turn ended, so we ask.
        if self.resuming { out.send(ask_totals(EARLIER)) } else { self.send_prompt(out) }
    }

    fn message(&mut self, message: &Value, out: &mut Effects) {
        match message["type"].text() {
            "system" => self.system(message, out),
            "stream_event" => self.stream_event(&message["event"], out),
            "assistant" => self.assistant(message, out),
            "user" => self.user(message, out),
            "command_lifecycle" => self.lifecycle(message, out),
            "rate_limit_event" => {
                let limit = &message["rate_limit_info"];
                let exhausted = limit["status"] == "rejected" && limit["isUsingOverage"] != true;
                self.exhausted_until = exhausted.then(|| limit["resetsAt"].count());
            }
            "control_request" => answer(message, out),
            "control_response" => self.control_response(&message["response"], out),
            "result" => self.result(message, out),
            _ => {}
        }
    }

    fn mail(&mut self, mail: Mail, out: &mut Effects) {
        self.mail.hold(mail);
        self.send_mail(out);
    }

    fn may_be_answering(&self) -> bool {
        self.answer.is_some() && self.verdict.is_none()
    }

    fn stop(&mut self, out: &mut Effects) {
        self.interrupt(TurnEnd::Stopped, out);
    }

    fn login_renewed(&mut self, _credential: Option<Value>, _out: &mut Effects) {
        if self.login == LoginState::Renewing {
            self.login = LoginState::Renewed;
        }
    }

    fn end(&mut self) -> Option<TurnEnd> {
        self.verdict.take()
    }
}

fn control(id: &str, request: Value) -> Value {
    json!({ "type": "control_request", "request_id": id, "request": request })
}

fn interrupt() -> Value {
    control("interrupt", json!({ "subtype": "interrupt", "cancel_queued": true }))
}

/// The batch that the id of a message stands for.
fn serial(uuid: &Value) -> Option<u64> {
    u64::from_str_radix(uuid.text().split_once("-4000-8000-")?.1, 16).ok()
}

fn ask_totals(id: &str) -> Value {
    control(id, json!({ "subtype": "get_usage", "skip_behaviors": true, "detached": true }))
}

/// The argument that says the most about a tool call.
fn summary(input: &Value) -> String {
    let telling = ["command", "file_path", "notebook_path", "pattern", "url", "query", "skill"];
    let found = telling.iter().find_map(|name| input[name].as_str());
    found.map_or_else(|| input.to_string(), str::to_owned)
}
