//! A conversation with the built-in agent in the checkout, where it is the parent of its own tasks.

mod children;
mod conversations;
mod edits;
mod error;
mod history;
mod stepwise;

use std::fs::File;
use std::sync::Arc;

use deepcode_config::settings::{AgentName, Layer, Settings};
pub use deepcode_harness::{Approval, Approver, Mode, Question, Rule};
pub use deepcode_harness::{Call, Event, GO_ON, Observer, Purpose, Seen, Source, ToolResult};
use deepcode_harness::{Effect, Native, Thread, conversation};
use deepcode_merge::RefName;
use deepcode_run::{Budget, Limit, Toolset};
use deepcode_types::Usage;
pub use deepcode_worker::BoxFuture;
use deepcode_worker::{Activity, Backend, ExecEnv, SandboxMode, Stop, Turn, TurnEnd, TurnEvent};
use parking_lot::Mutex;
use serde::Serialize;

use self::children::Children;
pub use self::children::NEWS;
pub use self::conversations::{Conversation, ConversationId};
use self::edits::Edits;
pub use self::edits::Undone;
use self::error::Result;
pub use self::error::SessionError;
pub use self::history::{Fork, Trajectory};
pub use self::stepwise::Step;
use crate::agents::{self, Sources, ToolsetRecorder, native};
use crate::delegation::{ControllerTools, Tool, Toolbox};
use crate::executor::ExecEnvs;
use crate::view::report::Refused;
use crate::view::report::TaskReport;
use crate::{AgentError, Error, Workspace, layout};

const AS_PARENT: &str = "You work in the user's own checkout, where your edits take effect at \
    once and are not committed. The results and messages of the tasks that you spawn also come to \
    you by themselves, so when you have nothing to do but wait, just reply without a tool call. \
    In the user's words, `@path` names a file.";
const GIT_IS_READ_ONLY: &str = "Commands cannot change the git folder.";

/// How to open a [`Session`].
#[derive(Default)]
pub struct SessionOptions {
    /// Continue the newest conversation of this checkout.
    pub resume: bool,
    /// Continue this one instead.
    pub conversation: Option<ConversationId>,
    /// It is shown the agent's turns as they happen.
    pub observer: Option<Arc<dyn Observer>>,
    /// For the parent, and for the runs of its tasks.
    pub flags: Layer,
    /// Whom to ask about calls that need approval. With nobody, they are not run.
    pub approver: Option<Arc<dyn Approver>>,
}

/// How the agent's last turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionEnd {
    /// It gave its answer.
    Done,
    /// An error ended it: its model could not be reached, say, or it ran out of steps.
    Failed,
    /// It was told to stop, or reached a limit.
    Stopped,
}

/// What `deepcode exec --json` prints.
#[derive(Debug, Serialize)]
pub struct SessionReport {
    /// Of this format.
    pub version: u32,
    /// How it ended.
    pub state: SessionEnd,
    /// Its last words, if it is done.
    pub answer: Option<String>,
    /// Why it is not done.
    pub reason: Option<String>,
    /// The parent's own.
    pub usage: Usage,
    /// Its model, preset and tools, unless it made no request.
    pub equipped: Option<Toolset>,
    /// The ref whose commits have the checkout's files before and after each of its edits.
    pub edits: Option<RefName>,
    /// What was left out for want of trust.
    pub left_out: Option<String>,
    /// What the sandbox refused it.
    pub refused: Vec<Refused>,
    /// The tasks that it started or woke.
    pub tasks: Vec<TaskReport>,
}

/// An open conversation. [Send](Self::send) it a prompt, and [listen](Self::listen) to the work.
pub struct Session {
    agent: Mutex<Native>,
    settings: Settings,
    edits: Arc<Edits>,
    id: ConversationId,
    envs: ExecEnvs,
    env: ExecEnv,
    children: Arc<Children>,
    /// The next turn. It is taken out while the agent is at work.
    next: Mutex<Option<Turn>>,
    /// For the parent's own spending. Its tasks' run has the same for itself.
    budget: Budget,
    spent: Mutex<Usage>,
    toolset: ToolsetRecorder,
    left_out: Option<String>,
    _held: (File, tempfile::TempDir),
}

impl Workspace {
    /// Opens a conversation in the checkout. No other process can have it until this is dropped.
    pub fn open_session(&self, options: SessionOptions) -> Result<Session> {
        self.refuse_nesting()?;
        let SessionOptions { resume, conversation: chosen, observer, flags, approver } = options;
        let repo = self.repo();
        let checkout = repo.checkout().ok_or(SessionError::NoCheckout)?;
        let earlier = (resume || chosen.is_some())
            .then(|| self.find_conversation(chosen.as_ref()))
            .transpose()?;
        let resume = earlier.is_some();
        let settings = layout::settings(flags.clone(), Some(checkout))?;
        let mut agent = native::agent(&settings);
        let last_model = || history::model_of(&Thread::open(earlier.as_ref()?).ok()??);
        agent.model = flags.model.clone().or_else(last_model).or(agent.model);
        validate_model(&agent, &settings)?;
        let standing = agents::trust_state(Some(checkout));
        let sources = Sources {
            repo,
            checkout: Some(checkout),
            subfolder: None,
            standing: &standing,
            settings: &settings,
            on_worker: None,
        };
        agent.host.jobs = Some(Default::default());
        let toolset = sources.equip(&mut agent, None, None)?;
        crate::workspace::trials::sandbox_once(
            repo,
            self.program(),
            &settings,
            settings.slots.sandbox,
        )?;

        let envs =
            ExecEnvs::new(&self.repo, self.program().into(), &settings, repo.resolve("HEAD").ok())?;
        if let Some(approver) = approver.clone() {
            envs.ask_with(Box::new(move |host| Box::pin(ask_about(Arc::clone(&approver), host))));
        }
        let scratch =
            tempfile::tempdir().map_err(Error::io("create a folder in", std::env::temp_dir()))?;
        let state_dir = earlier.map_or_else(|| self.new_exec(checkout), Ok)?;
        let lock = conversations::lock(&state_dir)?;
        let scope = state_dir.join("parent");
        let (tmp, layer) = (scratch.path().join("tmp"), scratch.path().join("layer"));
        std::fs::create_dir(&tmp).map_err(Error::io("create", &tmp))?;
        let env = ExecEnv { scope, ..envs.in_checkout(checkout, &tmp, &layer) };
        let flags = for_children(flags, &settings, &agent);
        let tools = ControllerTools::new(checkout.into(), self.program().into(), flags);
        let children = Arc::new(Children::open(self.clone(), tools, state_dir.clone())?);
        agent.permissions.mode = settings.native.permission_mode.unwrap_or(Mode::Default);
        // No scheduler will take the turn up again after a rate limit.
        agent.retries.throttles = 10;
        agent.host.approver = approver;
        agent.composition.observers.extend(observer);
        let edits = Arc::new(Edits::new(Arc::clone(&self.repo), settings.clone(), &state_dir));
        agent.host.snapshots = Some(edits.clone());
        agent.composition.observers.push(edits.clone());
        let id = ConversationId::of(&state_dir);
        let effect = |tool: &Tool| if tool.read_only { Effect::Read } else { Effect::Delegate };
        agent.host.tools = agents::lend(children.clone(), effect);
        let limits = if env.mode == SandboxMode::WorkspaceWrite { GIT_IS_READ_ONLY } else { "" };
        let persona = Some(format!("{}\n\n{AS_PARENT} {limits}", children.instructions()));
        let first =
            Turn { conversation: resume.then(conversation), state_dir, persona, ..Turn::default() };
        Ok(Session {
            next: Mutex::new(Some(first)),
            budget: Budget::of_run(&settings),
            spent: Mutex::default(),
            left_out: standing.note(true),
            _held: (lock, scratch),
            agent: Mutex::new(agent),
            settings,
            edits,
            id,
            envs,
            env,
            children,
            toolset,
        })
    }
}

impl Session {
    /// Gives the agent `text`: as its next prompt, or at its next step if it is at work. What
    /// comes as [`listen`](Self::listen) is returning is kept for the next call of that.
    pub fn send(&self, text: &str) {
        match &mut *self.next.lock() {
            Some(turn) if turn.input.trim().is_empty() => turn.input = text.into(),
            _ => self.children.post(text),
        }
    }

    /// Runs the agent until it has finished and none of its tasks owes it a result, calling `show`
    /// for all that it says and does.
    pub fn listen(
        &self,
        stop: &Stop,
        show: &mut (dyn FnMut(Activity) + Send),
    ) -> Result<SessionReport> {
        self.children.watched(|| self.with_next(|turn| self.take_turns(turn, &stop.child(), show)))
    }

    /// Gives `work` the next turn, and reports how that ended.
    fn with_next(&self, work: impl FnOnce(&mut Turn) -> Result<TurnEnd>) -> Result<SessionReport> {
        let mut turn = self.next.lock().take().ok_or(deepcode_harness::ThreadError::Busy)?;
        let end = work(&mut turn);
        *self.next.lock() = Some(turn);
        let usage = *self.spent.lock();
        let (state, answer, reason) = match end? {
            TurnEnd::Done { answer } => (SessionEnd::Done, answer, None),
            TurnEnd::Stopped => {
                // If both limits are reached, the one on tokens is named.
                let tokens = self.budget.reached(Usage { cost_usd: None, ..usage });
                let limit = tokens.or(self.budget.reached(usage)).map(Limit::setting);
                (SessionEnd::Stopped, None, limit.map(|limit| format!("it reached {limit}")))
            }
            TurnEnd::ConversationLost => return Err(SessionError::NothingToResume),
            TurnEnd::Failed { reason }
            | TurnEnd::RateLimited { reason, .. }
            | TurnEnd::OutOfQuota { reason, .. }
            | TurnEnd::LoginFailed { reason } => (SessionEnd::Failed, None, Some(reason)),
        };
        let (equipped, left_out, tasks) =
            (self.toolset.toolset(), self.left_out.clone(), self.children.reports()?);
        let refused = Refused::all(&self.env.denials.all());
        Ok(SessionReport {
            version: 1,
            state,
            answer,
            reason,
            usage,
            equipped,
            edits: self.edits.tip()?.map(|_| self.edits.name.clone()),
            left_out,
            refused,
            tasks,
        })
    }

    fn take_turns(
        &self,
        turn: &mut Turn,
        stop: &Stop,
        show: &mut (dyn FnMut(Activity) + Send),
    ) -> Result<TurnEnd> {
        loop {
            let agent = self.agent.lock().clone();
            let end = self.take_turn(&agent, turn, stop, show)?;
            if !matches!(end, TurnEnd::Done { .. }) {
                return Ok(end);
            }
            match self.children.await_mail(stop) {
                _ if stop.is_requested() => return Ok(TurnEnd::Stopped),
                false => return Ok(end),
                true => {}
            }
        }
    }

    fn take_turn(
        &self,
        agent: &Native,
        turn: &mut Turn,
        stop: &Stop,
        show: &mut (dyn FnMut(Activity) + Send),
    ) -> Result<TurnEnd> {
        if turn.input.trim().is_empty() && turn.conversation.is_none() {
            return Err(SessionError::NoPrompt);
        } else if self.budget.reached(*self.spent.lock()).is_some() {
            return Ok(TurnEnd::Stopped);
        }
        self.edits.begin_turn();
        let price = self.settings.price(&AgentName::native(), agent.model.as_deref());
        let input = std::mem::take(&mut turn.input);
        let this_turn = Turn { mail: self.children.inbox(), input, ..turn.clone() };
        let mut hear = |event| match event {
            TurnEvent::Activity(activity) => show(activity),
            TurnEvent::Delivered(id) => self.children.delivered(id),
            TurnEvent::Usage(usage) => {
                let mut spent = self.spent.lock();
                *spent += price.map_or(usage, |price| price.apply(usage));
                self.budget.reached(*spent).inspect(|_| stop.terminate());
            }
            TurnEvent::Conversation(begun) => turn.conversation = Some(begun),
            TurnEvent::Alive => {}
        };
        Ok(self.envs.runtime().block_on(agent.turn(&self.env, this_turn, stop, &mut hear))?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.envs.runtime().block_on(self.agent.get_mut().close());
    }
}

fn validate_model(agent: &Native, settings: &Settings) -> Result<()> {
    agent.providers.validate(agent.model.as_deref()).map_err(AgentError::Model)?;
    match (settings.limits.max_cost, settings.price(&AgentName::native(), agent.model.as_deref())) {
        (Some(_), None) => Err(AgentError::NoCost(AgentName::native()).into()),
        _ => Ok(()),
    }
}

async fn ask_about(approver: Arc<dyn Approver>, host: deepcode_worker::Host) -> bool {
    let (tool, reason) = ("network".into(), "the sandbox does not allow this host".into());
    let question = Question { tool, arguments: serde_json::json!({ "host": host }), reason };
    approver.ask(&question).await == Approval::AllowedOnce
}

/// Tasks get the parent's agent and model unless the user has chosen others.
fn for_children(mut flags: Layer, settings: &Settings, parent: &Native) -> Layer {
    let is_ours = settings.workers.agent.as_ref().is_none_or(AgentName::is_native);
    flags.agent = settings.workers.agent.clone().or(Some(AgentName::native()));
    // The agent looks after its tasks, so their runs notify only if this command asks for that.
    flags.notify.get_or_insert_default();
    flags.native_model = parent.model.clone();
    flags.model = parent.model.clone().filter(|_| is_ours);
    flags
}
