//! A model server whose every byte the test chooses.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub use crate::model::http::{Response as Answer, events, status};
use crate::model::providers::Referee;
use crate::model::{NOTHING_NEEDED, QUESTION, http};

pub fn error(code: u16, message: &str) -> Answer {
    status(code, "", &json!({ "error": { "message": message } }).to_string())
}

pub fn chunk(delta: Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta }] })
}

/// A whole Chat Completions stream.
pub fn chat(deltas: impl IntoIterator<Item = Value>, finish: &str) -> Answer {
    let end = json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": finish }] });
    events(deltas.into_iter().map(chunk).chain([end, "[DONE]".into()]))
}

pub fn text(text: &str) -> Answer {
    chat([json!({ "content": text })], "stop")
}

/// The delta of one call, with no id. Arguments that are a string are sent as they are.
pub fn call(index: usize, name: &str, arguments: &Value) -> Value {
    let arguments = arguments.as_str().map_or(arguments.to_string(), String::from);
    let function = json!({ "name": name, "arguments": arguments });
    json!({ "tool_calls": [{ "index": index, "function": function }] })
}

pub fn calls(calls: &[(&str, Value)]) -> Answer {
    chat(calls.iter().enumerate().map(|(index, (name, it))| call(index, name, it)), "tool_calls")
}

pub fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({ "command": command }))
}

pub fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({ "file_path": path }))
}

pub fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({ "file_path": path, "content": content }))
}

pub struct Server {
    http: http::Server,
    bodies: Arc<Mutex<Vec<String>>>,
    referee: Arc<Referee>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.referee.assert_none_broken();
    }
}

impl Server {
    /// Gives these answers in turn, and then says "done", or if asked, that nothing was needed.
    pub fn playing(answers: impl IntoIterator<Item = Answer>) -> Self {
        let mut answers = Vec::from_iter(answers).into_iter();
        Self::answering(move |body| {
            answers.next().unwrap_or_else(|| {
                text(if body.contains(QUESTION) { NOTHING_NEEDED } else { "done" })
            })
        })
    }

    /// `answer` is given each request's body.
    pub fn answering(answer: impl FnMut(&str) -> Answer + Send + 'static) -> Self {
        let (bodies, answer) = (Arc::<Mutex<Vec<String>>>::default(), Mutex::new(answer));
        let referee = Arc::<Referee>::default();
        let (seen, judge) = (bodies.clone(), referee.clone());
        let http = http::Server::start(move |request| {
            let mut answer = answer.lock().unwrap();
            seen.lock().unwrap().push(request.body.clone());
            judge.refusal(&request).unwrap_or_else(|| answer(&request.body))
        });
        Self { http, bodies, referee }
    }

    pub fn url(&self) -> String {
        self.http.url()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.bodies.lock().unwrap().clone()
    }

    pub fn json(&self, request: usize) -> Value {
        serde_json::from_str(&self.bodies()[request]).unwrap()
    }

    /// The texts of the messages with this role in a Chat Completions request.
    pub fn texts(&self, request: usize, role: &str) -> Vec<String> {
        let body = self.json(request);
        let messages = body["messages"].as_array().unwrap().iter().filter(|it| it["role"] == role);
        messages.map(|message| message["content"].as_str().unwrap().into()).collect()
    }

    pub fn results(&self, request: usize) -> Vec<String> {
        self.texts(request, "tool")
    }

    pub fn last_told(&self, request: usize) -> String {
        self.texts(request, "user").pop().unwrap()
    }

    pub fn tools(&self, request: usize) -> Vec<String> {
        let body = self.json(request);
        let tools = body["tools"].as_array().unwrap().iter();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap().into()).collect()
    }
}
