//! Whole runs of the real binary, with the real CLIs for agents.

#[cfg(target_os = "linux")]
#[path = "../../common/cluster.rs"]
#[allow(dead_code, reason = "the tests of workers use the rest")]
mod cluster;
mod company;
mod controller;
mod finishing;
mod folders;
mod green;
mod guard_needs;
mod guards;
mod interruptions;
mod limits;
mod mail;
mod open;
mod refusals;
#[cfg(target_os = "linux")]
mod remote;
mod repairs;
mod sandbox;
mod servers;
#[path = "../../e2e/support/mod.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod support;

use serde_json::{Value, json};

use self::support::{Ran, Terminal, World};
use crate::model::{INPUT_TOKENS, Model, OUTPUT_TOKENS};
use crate::user::{Agent, User};

/// A repository whose user has both CLIs, and a scripted model behind them.
struct Team {
    world: World,
    user: User,
}

impl Team {
    fn new() -> Self {
        let (mut world, mut user) = (World::new(), User::offline());
        user.home = world.root.join("home");
        user.configure_codex("", "env_key = 'SCRIPTED_API_KEY'");
        world.env.splice(0..0, user.env.clone());
        Self { world, user }
    }

    fn model(&self) -> &Model {
        &self.user.model
    }

    fn set(&mut self, variable: &str, value: &str) {
        self.world.env.push((variable.into(), value.into()));
    }

    /// What the user had written by each request in the conversations of the task `name`.
    fn heard(&self, name: &str) -> Vec<String> {
        let all = self.model().requests().into_iter().map(|r| r.user_messages().join("\n"));
        all.filter(|said| said.contains(&prompt(name))).collect()
    }

    /// Asserts that the task's newest request has the task once, and `later` after it.
    #[track_caller]
    fn assert_told(&self, name: &str, later: &[&str]) {
        let said = self.heard(name).pop().unwrap();
        let (_, since) = said.split_once(&prompt(name)).unwrap();
        assert!(!since.contains(&prompt(name)), "the task was given twice: {said}");
        for words in later {
            assert!(since.contains(words), "no `{words}` in: {since}");
        }
    }

    /// Asserts that the task's newest request has an earlier `reply` of the model's in it.
    #[track_caller]
    fn assert_remembers(&self, name: &str, reply: &str) {
        let mut requests = self.model().requests().into_iter();
        let newest = requests.rfind(|request| request.body.contains(&prompt(name))).unwrap();
        assert!(newest.body.contains(reply), "the conversation has no `{reply}`");
        assert!(!newest.user_messages().concat().contains(reply), "`{reply}` was only quoted");
    }

    #[track_caller]
    fn assert_file(&self, path: &str, content: &str) {
        assert_eq!(self.world.file("main", path).as_deref(), Some(content), "{path}");
    }
}

fn prompt(name: &str) -> String {
    format!("Do the job called <{name}>")
}

/// A task for `agent`, with [`prompt`] for its text. Other agents are shown only its `message`.
fn job(name: &str, agent: Agent) -> Value {
    json!({"name": name, "prompt": prompt(name), "agent": agent.name(), "message": name})
}

fn with(mut object: Value, key: &str, value: impl Into<Value>) -> Value {
    object[key] = value.into();
    object
}

fn other(agent: Agent) -> Agent {
    agent.pick(Agent::Codex, Agent::Claude)
}

/// Asserts that a task paid for exactly `count` of the model's responses.
#[track_caller]
fn assert_responses(ran: &Ran, name: &str, count: u64) {
    let usage = &ran.task(name)["usage"];
    let tokens = [&usage["input_tokens"], &usage["output_tokens"]];
    assert_eq!(tokens, [count * INPUT_TOKENS, count * OUTPUT_TOKENS], "{ran}");
}
