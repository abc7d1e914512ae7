//! A scripted model on loopback, for the real agent CLIs to talk to.
//!
//! A test gives it rules. Each request is answered with the next step of the rule that matches
//! the newest user message, or else an older one; so a bare "go on" continues an earlier script.
//! Every response costs [`INPUT_TOKENS`], of which [`CACHED_TOKENS`], and [`OUTPUT_TOKENS`].

mod chat;
mod gate;
mod gemini;
#[path = "../../common/http.rs"]
pub mod http;
mod messages;
#[path = "../../common/providers.rs"]
pub mod providers;
mod responses;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub use self::gate::Gate;
pub use self::http::Request;
use self::http::{Response, Server};

pub const INPUT_TOKENS: u64 = 1000;
pub const CACHED_TOKENS: u64 = 400;
pub const OUTPUT_TOKENS: u64 = 50;
/// Part of what an agent is asked when it has changed nothing, and the reply unless a rule has another.
pub const QUESTION: &str = "or are you stuck?";
pub const NOTHING_NEEDED: &str = "Nothing was needed.";

#[derive(Clone)]
pub enum Step {
    /// Calls the client's shell tool.
    Run(String),
    /// Calls any tool, whether or not it was offered.
    Call(String, Value),
    /// Ends the turn with this answer. A script that has run out says "done".
    Say(String),
    /// Refuses one request.
    Fail(Failure),
    /// Refuses every request from here on.
    KeepFailing(Failure),
    /// Holds the request until the gate opens, then plays the next step.
    Wait(Gate),
}

pub fn run(command: impl Into<String>) -> Step {
    Step::Run(command.into())
}

pub fn say(answer: impl Into<String>) -> Step {
    Step::Say(answer.into())
}

/// An HTTP error, in a shape that all the clients read.
#[derive(Clone)]
pub struct Failure {
    status: u16,
    error: Value,
    headers: String,
}

impl Failure {
    pub fn new(status: u16, kind: &str, message: &str) -> Self {
        let error = json!({ "type": kind, "code": kind, "message": message });
        Self { status, error, headers: String::new() }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers += &format!("{name}: {}\r\n", value.to_string());
        self
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        self.header("retry-after", seconds)
    }

    fn into_response(self) -> Response {
        http::document(self.status, &self.headers, &json!({ "type": "error", "error": self.error }))
    }
}

/// One API's way of putting a conversation and a reply.
trait Dialect {
    /// What the user wrote, oldest first, without tool results.
    fn user_messages(&self, body: &Value) -> Vec<String>;

    fn offers_tools(&self, body: &Value) -> bool;

    /// The server-sent events that play a `Run`, a `Call` or a `Say`.
    fn events(&self, body: &Value, step: &Step) -> Vec<Value>;
}

fn dialect(path: &str) -> Option<&'static dyn Dialect> {
    match path {
        "/v1/chat/completions" => Some(&chat::Chat),
        "/v1/messages" => Some(&messages::Messages),
        "/v1/responses" => Some(&responses::Responses),
        _ if path.ends_with(":streamGenerateContent") => Some(&gemini::Gemini),
        _ => None,
    }
}

struct Rule {
    conversation: String,
    message: String,
    steps: VecDeque<Step>,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    routes: HashMap<String, Value>,
    required_key: Option<String>,
    referee: providers::Referee,
    requests: Vec<Request>,
}

impl State {
    fn next_step(&mut self, said: &[String]) -> Step {
        let matches = |rule: &Rule, message: &str| {
            message.contains(&rule.message)
                && said.iter().any(|any| any.contains(&rule.conversation))
        };
        let mut newest_first = said.iter().rev();
        let is_answered = |question: &&String| {
            self.rules.iter().any(|rule| rule.message == QUESTION && matches(rule, question))
        };
        if said.last().filter(|last| last.contains(QUESTION)).is_some_and(|it| !is_answered(&it)) {
            return say(NOTHING_NEEDED);
        }
        let found = newest_first.find_map(|m| self.rules.iter().rposition(|r| matches(r, m)));
        let Some(index) = found else { return say("done") };
        let steps = &mut self.rules[index].steps;
        match steps.front() {
            Some(step @ Step::KeepFailing(_)) => step.clone(),
            _ => steps.pop_front().unwrap_or_else(|| say("done")),
        }
    }
}

pub struct Model {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl Model {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Self { server: Server::start(move |request| answer(&request, &shared)), state }
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// Without `/v1`.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Plays `steps`, once, for a user message that contains `message`. A later rule goes first.
    pub fn on(&self, message: &str, steps: impl IntoIterator<Item = Step>) {
        self.on_in("", message, steps);
    }

    /// Like [`Self::on`], only in the conversation where the user also wrote `conversation`.
    pub fn on_in(&self, conversation: &str, message: &str, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().unwrap().rules.push(Rule {
            conversation: conversation.to_owned(),
            message: message.to_owned(),
            steps: steps.into_iter().collect(),
        });
    }

    /// Serves a fixed document, such as a token endpoint's.
    pub fn route(&self, path: &str, document: Value) {
        self.state.lock().unwrap().routes.insert(path.to_owned(), document);
    }

    /// Answers 401 to any other key or token.
    pub fn require_key(&self, key: &str) {
        self.state.lock().unwrap().required_key = Some(key.to_owned());
    }

    /// The requests for a reply so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        let all = self.state.lock().unwrap().requests.clone();
        all.into_iter().filter(|r| r.method == "POST" && dialect(&r.path).is_some()).collect()
    }

    pub fn requests_to(&self, path: &str) -> Vec<Request> {
        let all = self.state.lock().unwrap().requests.clone();
        all.into_iter().filter(|request| request.path == path).collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.state.lock().iter().for_each(|state| state.referee.assert_none_broken());
    }
}

impl Request {
    /// What the user has written in this request's conversation, oldest first.
    pub fn user_messages(&self) -> Vec<String> {
        dialect(&self.path).map(|dialect| dialect.user_messages(&self.json())).unwrap_or_default()
    }
}

fn answer(request: &Request, state: &Mutex<State>) -> Response {
    state.lock().unwrap().requests.push(request.clone());
    let Some(dialect) = dialect(&request.path) else {
        return match state.lock().unwrap().routes.get(&request.path) {
            Some(document) => http::document(200, "", document),
            None => Failure::new(404, "not_found_error", "no such path").into_response(),
        };
    };
    if request.method != "POST" {
        // This status makes Codex give up on WebSockets at once.
        return Failure::new(426, "invalid_request_error", "use POST").into_response();
    }
    if state.lock().unwrap().required_key.as_deref().is_some_and(|key| request.key() != key) {
        return Failure::new(401, "authentication_error", "bad key").into_response();
    }
    if let Some(refusal) = state.lock().unwrap().referee.refusal(request) {
        return refusal;
    }
    let body = request.json();
    // The client's own errands, such as naming the conversation, use up no step.
    if !dialect.offers_tools(&body) {
        return http::events(dialect.events(&body, &say("ok")));
    }
    let said = dialect.user_messages(&body);
    loop {
        let step = state.lock().unwrap().next_step(&said);
        match step {
            Step::Wait(gate) => gate.pass(),
            Step::Fail(failure) | Step::KeepFailing(failure) => return failure.into_response(),
            step => return http::events(dialect.events(&body, &step)),
        }
    }
}

fn new_id(prefix: &str) -> String {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    format!("{prefix}_{:08}", COUNT.fetch_add(1, Ordering::Relaxed))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The texts of the entries whose role is `user`. The content is a string or a list of parts.
fn user_texts(entries: &Value) -> Vec<String> {
    let contents = list(entries).iter().filter(|e| e["role"] == "user").map(|e| &e["content"]);
    let parts = contents.flat_map(|c| [c].into_iter().chain(list(c).iter().map(|p| &p["text"])));
    parts.filter_map(Value::as_str).map(str::to_owned).collect()
}
