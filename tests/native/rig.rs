//! The agent in a scratch slot.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use deepcode_harness::{Event, Native, Thread, ToolResult};
use deepcode_worker::{Backend, Conversation, ExecEnv, Stop, Turn, TurnEnd, TurnEvent, Usage};
use serde_json::Value;
use tempfile::TempDir;

use crate::server::{Answer, Server, calls, text};

pub const KEY: &str = "sk-test-0123456789abcdef";
pub const DIALECTS: [&str; 2] = ["anthropic/claude-test", "openai/gpt-test-max"];

pub struct Rig {
    pub agent: Native,
    pub exec_env: ExecEnv,
    pub stop: Stop,
    pub conversation: Option<Conversation>,
    /// Those of the last turn.
    pub events: Vec<TurnEvent>,
    root: PathBuf,
    _folder: TempDir,
}

impl Rig {
    /// Every provider is served by `url`.
    pub fn new(url: &str, model: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "checkout/.git", "slot/tree", "slot/tmp"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        let (scope, dir, tmp) =
            (root.join("checkout/.git"), root.join("slot/tree"), root.join("slot/tmp"));
        let mut exec_env = ExecEnv::new(env!("CARGO_BIN_EXE_deepcode"), scope, dir, tmp);
        exec_env.protected = vec![root.join("checkout"), root.join("slot")];
        exec_env.inherited.retain(|(name, _)| name == "PATH");
        exec_env.inherited.push(("HOME".into(), root.join("home").into()));
        exec_env.inherited.push(("OLLAMA_HOST".into(), url.into()));
        if cfg!(target_os = "macos") {
            exec_env.inherited.push(("DEEPCODE_UNWATCHED_GUARDS".into(), "1".into()));
        }
        for provider in ["ANTHROPIC", "OPENAI", "DEEPSEEK", "OPENROUTER", "GEMINI"] {
            exec_env.inherited.push((format!("{provider}_BASE_URL").into(), url.into()));
            exec_env.inherited.push((format!("{provider}_API_KEY").into(), KEY.into()));
        }
        let mut agent = Native { model: Some(model.into()), ..Native::default() };
        agent.retries.pause = Duration::from_millis(1);
        Self {
            agent,
            exec_env,
            stop: Stop::new(),
            conversation: None,
            events: Vec::new(),
            root,
            _folder: folder,
        }
    }

    /// For tests that script the model later, with [`Self::call`].
    pub fn offline() -> Self {
        Self::new("http://127.0.0.1", "openai/gpt-test")
    }

    pub fn talk_to(&mut self, server: &Server) {
        self.exec_env.inherited.push(("OPENAI_BASE_URL".into(), server.url().into()));
    }

    pub fn rules(&mut self, rules: &[&str]) {
        self.agent.permissions.rules = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    }

    /// A path from the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.exec_env.dir.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.join("checkout/.git/thread")
    }

    pub fn request(&self, input: &str) -> Turn {
        Turn {
            input: input.into(),
            conversation: self.conversation.clone(),
            state_dir: self.state_dir(),
            ..Turn::default()
        }
    }

    pub async fn turn(&mut self, input: &str) -> TurnEnd {
        self.take(self.request(input)).await
    }

    pub async fn take(&mut self, turn: Turn) -> TurnEnd {
        let mut events = Vec::new();
        let end = self
            .agent
            .turn(&self.exec_env, turn, &self.stop, &mut |event| events.push(event))
            .await;
        for event in &events {
            if let TurnEvent::Conversation(conversation) = event {
                self.conversation = Some(conversation.clone());
            }
        }
        self.events = events;
        end.unwrap()
    }

    /// Has a model make these calls in one step, and returns the results that it was sent.
    pub async fn call(&mut self, step: &[(&str, Value)]) -> Vec<String> {
        let server = Server::playing([calls(step), text("done")]);
        self.talk_to(&server);
        assert_eq!(self.turn("go").await, done("done"));
        let results = server.results(1);
        results[results.len() - step.len()..].into()
    }

    pub fn thread(&self) -> Thread {
        Thread::open(&self.state_dir()).unwrap().unwrap()
    }

    pub fn results(&self) -> Vec<ToolResult> {
        let result = |event: &Event| match event {
            Event::Resulted { result } => Some(result.clone()),
            _ => None,
        };
        self.thread().events().filter_map(result).collect()
    }

    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        for event in &self.events {
            if let TurnEvent::Usage(usage) = event {
                total += *usage;
            }
        }
        total
    }
}

pub fn playing(model: &str, answers: impl IntoIterator<Item = Answer>) -> (Server, Rig) {
    let server = Server::playing(answers);
    let rig = Rig::new(&server.url(), model);
    (server, rig)
}

pub fn done(answer: &str) -> TurnEnd {
    TurnEnd::Done { answer: Some(answer.into()) }
}

#[track_caller]
pub fn failure(end: TurnEnd) -> String {
    match end {
        TurnEnd::Failed { reason } => reason,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), waiting).await.unwrap();
}
