//! One thread of one backend, driven through [`Backend::turn`] as the orchestrator drives it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use deepcode_worker::{
    Acp, Activity, Backend, Claude, Codex, Conversation, ExecEnv, Health, Inbox, Mail, MailId,
    McpServer, Stop, Turn, TurnEnd, TurnEvent, Usage,
};
use tokio::sync::mpsc::UnboundedSender;

use crate::model::{CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS};
use crate::user::{Agent, User, support_file};

/// Well short of the three minutes that Claude Code would spend on its own retries.
const DEADLINE: Duration = Duration::from_secs(100);

pub struct Bench {
    pub agent: Agent,
    /// An ACP agent, which takes the place of `agent`.
    preset: Option<&'static str>,
    pub user: User,
    pub program: PathBuf,
    /// Its environment is taken from `user` at each turn.
    pub exec_env: ExecEnv,
    /// The next turn, but for its input.
    pub next: Turn,
}

impl Bench {
    pub fn new(agent: Agent) -> Self {
        Self::with(agent, User::offline(), agent.program())
    }

    pub fn acp(preset: &'static str) -> Self {
        let mut user = User::offline();
        user.configure_opencode();
        user.configure_gemini();
        let program = deepcode_worker::find_program(preset).expect("run .ci/agents");
        Self { preset: Some(preset), ..Self::with(Agent::Claude, user, program) }
    }

    pub fn name(&self) -> &'static str {
        self.preset.unwrap_or(self.agent.name())
    }

    /// Opens the inbox of the turns to come.
    pub fn post(&mut self) -> MailTracker {
        let (sender, inbox) = Inbox::channel();
        self.next.mail = inbox;
        MailTracker(sender)
    }

    pub fn with(agent: Agent, user: User, program: PathBuf) -> Self {
        let [state, slots, tmp] = ["state", "slots", "tmp"].map(|name| user.root.join(name));
        fs::create_dir(&tmp).unwrap();
        let mut exec_env = ExecEnv::new(env!("CARGO_BIN_EXE_deepcode"), &state, &slots, tmp);
        exec_env.protected = vec![state.clone(), slots];
        let next = Turn { state_dir: state.join("thread"), ..Turn::default() };
        let mut bench = Self { agent, preset: None, user, program, exec_env, next };
        bench.move_to("one");
        bench
    }

    /// Gives the thread a new, empty repository, and removes the old one.
    pub fn move_to(&mut self, slot: &str) {
        let _ = fs::remove_dir_all(&self.exec_env.dir);
        self.exec_env.dir = self.user.root.join("slots").join(slot);
        let mut init = Command::new("git");
        init.env_clear().envs(&self.user.env).args(["init", "-q"]).arg(&self.exec_env.dir);
        assert!(init.status().unwrap().success());
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.exec_env.dir.join(file)).unwrap_or_default()
    }

    pub fn turn(&mut self, input: &str) -> Outcome {
        self.watch(input, &Stop::new(), |_| {})
    }

    /// Takes a turn, which continues the conversation of the one before.
    pub fn watch(&mut self, input: &str, stop: &Stop, see: impl Fn(&TurnEvent) + Sync) -> Outcome {
        let outcome = self.take(&*self.backend(), input, stop, see);
        self.next.conversation = outcome.conversation.clone().or(self.next.conversation.take());
        outcome
    }

    pub fn take(
        &self,
        backend: &dyn Backend,
        input: &str,
        stop: &Stop,
        see: impl Fn(&TurnEvent) + Sync,
    ) -> Outcome {
        let (mut activities, mut usage, mut conversation) = (Vec::new(), Usage::default(), None);
        let mut delivered = Vec::new();
        let mut events = |event: TurnEvent| {
            see(&event);
            match event {
                TurnEvent::Activity(activity) => activities.push(activity),
                TurnEvent::Usage(more) => usage += more,
                TurnEvent::Conversation(newest) => conversation = Some(newest),
                TurnEvent::Delivered(id) => delivered.push(id.0),
                TurnEvent::Alive => {}
            }
        };
        let turn = Turn { input: input.to_owned(), ..self.next.clone() };
        let end = finish(backend.turn(&self.current_env(), turn, stop, &mut events));
        let end = end.unwrap_or_else(|| panic!("the turn hangs after {activities:#?}")).unwrap();
        Outcome { end, activities, usage, conversation, delivered }
    }

    pub fn health(&self) -> Health {
        finish(self.backend().health(&self.current_env())).expect("the health check hangs")
    }

    fn backend(&self) -> Box<dyn Backend> {
        let program = self.program.clone();
        if let Some(mut acp) = self.preset.and_then(Acp::preset) {
            acp.argv[0] = program.into();
            return Box::new(acp);
        }
        match self.agent {
            Agent::Claude => Box::new(Claude { program }),
            Agent::Codex => Box::new(Codex { program }),
        }
    }

    fn current_env(&self) -> ExecEnv {
        ExecEnv { inherited: self.user.env.clone().into_iter().collect(), ..self.exec_env.clone() }
    }
}

pub struct MailTracker(UnboundedSender<Mail>);

impl MailTracker {
    pub fn send(&self, id: u64, text: &str, wakes: bool) {
        self.0.send(Mail { id: MailId(id), text: text.to_owned(), wakes }).unwrap();
    }
}

/// A server whose one tool, `open`, answers "opened with sesame".
pub fn vault() -> McpServer {
    McpServer {
        name: "vault".into(),
        program: deepcode_worker::find_program("node").unwrap(),
        args: vec![support_file("mcp_server.mjs")],
        env: vec![("VAULT_TOKEN".into(), "sesame".into())],
    }
}

fn finish<T>(work: impl Future<Output = T>) -> Option<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await.ok() })
}

#[derive(Debug)]
pub struct Outcome {
    pub end: TurnEnd,
    pub activities: Vec<Activity>,
    pub usage: Usage,
    pub conversation: Option<Conversation>,
    pub delivered: Vec<u64>,
}

impl Outcome {
    #[track_caller]
    pub fn assert_answer(&self, answer: &str) {
        assert_eq!(self.end, TurnEnd::Done { answer: Some(answer.to_owned()) }, "{self:#?}");
    }

    /// Checks that exactly `count` of the scripted model's responses were counted.
    #[track_caller]
    pub fn assert_responses(&self, count: u64) {
        let Usage { input_tokens, cached_tokens, output_tokens, .. } = self.usage;
        let expected = [INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS].map(|each| each * count);
        assert_eq!([input_tokens, cached_tokens, output_tokens], expected, "{self:#?}");
    }

    pub fn has_result(&self, words: &str) -> bool {
        let mut all = self.activities.iter();
        all.any(|one| matches!(one, Activity::ToolResult { text, .. } if text.contains(words)))
    }

    pub fn has_notice(&self, words: &str) -> bool {
        let mut all = self.activities.iter();
        all.any(|one| matches!(one, Activity::Notice { text } if text.contains(words)))
    }
}
