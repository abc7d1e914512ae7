//! A running `deepcode web`, and the ways to talk to it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;

use serde_json::Value;

use crate::browser::Browser;
use crate::model::{Model, Step};
use crate::support::{Running, World, eventually};

/// A user whose default agent is the built-in one, with a scripted model.
pub fn with_agent(config: &str) -> (World, Model) {
    let (mut world, model) = (World::new(), Model::start());
    world.set("OPENAI_BASE_URL", model.url());
    world.set("OPENAI_API_KEY", "dummy-key");
    world.configure(&format!("agent = 'native'\nmodel = 'openai/gpt-test'\n{config}"));
    (world, model)
}

/// The step that hands in an answer with a schema.
pub fn submit(answer: Value) -> Step {
    Step::Call("submit_result".into(), answer)
}

/// All that the model was last told by the user.
pub fn told(model: &Model) -> String {
    model.requests().last().map(|it| it.user_messages().join("\n")).unwrap_or_default()
}

pub struct Site {
    pub process: Running,
    pub url: String,
    pub port: u16,
    pub token: String,
}

impl Site {
    pub fn start(world: &World) -> Self {
        Self::with(world, &["--no-open"])
    }

    pub fn with(world: &World, flags: &[&str]) -> Self {
        let process = world.start(&[&["web", "--json"], flags].concat());
        eventually("the link is printed", || {
            assert_eq!(process.stderr(), "");
            process.stdout().ends_with('\n')
        });
        assert_eq!(process.stdout().lines().count(), 1);
        let url = serde_json::from_str::<Value>(&process.stdout()).unwrap()["url"]
            .as_str()
            .unwrap()
            .to_owned();
        let (port, token) =
            url.strip_prefix("http://127.0.0.1:").unwrap().split_once("/#token=").unwrap();
        Self { port: port.parse().unwrap(), token: token.into(), url, process }
    }

    /// Opens the screen at `address` in a new browser.
    pub fn open(&self, address: &str) -> Page {
        Page::open(&format!("{}&{address}", self.url))
    }

    /// The status and the whole answer, for `request` such as "GET /". Nothing is added to `headers`.
    pub fn raw(&self, request: &str, headers: &[String], body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let rest = format!(
            "content-type: application/json\r\ncontent-length: {}\r\nconnection: close",
            body.len()
        );
        stream
            .write_all(format!("{request} HTTP/1.1\r\n{headers}{rest}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut answer = Vec::new();
        let mut piece = [0; 4096];
        // A stream never ends, and a refused body may reset the connection.
        while let Ok(length @ 1..) = stream.read(&mut piece) {
            answer.extend(&piece[..length]);
            if String::from_utf8_lossy(&answer).contains("text/event-stream") {
                break;
            }
        }
        let answer = String::from_utf8_lossy(&answer).into_owned();
        (answer[9..12].parse().unwrap(), answer)
    }

    pub fn host(&self) -> String {
        format!("host: 127.0.0.1:{}", self.port)
    }

    pub fn bearer(&self) -> String {
        format!("authorization: Bearer {}", self.token)
    }

    pub fn post(&self, action: Value) -> (u16, String) {
        self.raw("POST /action", &[self.host(), self.bearer()], &action.to_string())
    }
}

/// A tab. It fails the test if its script has thrown, or has run into the content policy.
pub struct Page(Browser);

impl Page {
    pub fn open(url: &str) -> Self {
        let browser = Browser::start();
        browser.go(url);
        Self(browser)
    }

    pub fn visit(&self, address: &str) {
        self.until(&format!("location.hash = {address:?}; true"));
    }

    pub fn confirm(&self) {
        self.click("#confirm [value=yes]", "");
    }
}

impl Deref for Page {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.0
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut faults = self.events("Log.entryAdded");
            faults.retain(|it| it["entry"]["source"] == "security");
            faults.extend(self.events("Runtime.exceptionThrown"));
            assert_eq!(faults, [] as [Value; 0]);
        }
    }
}
