//! The built-in agent in the checkout, as a parent.

use std::sync::Arc;
use std::thread;

use deepcode_harness::{Approver, Effect, Mode, Native, Thread, conversation};
use deepcode_worker::{
    Activity, Backend, ExecEnv, SandboxMode, Stop, Turn, TurnEnd, TurnEvent, Usage,
};
use serde::Serialize;

use super::children::Children;
use super::{NativeError, conversations, is_native, toolbox};
use crate::delegation::{ControllerTools, Toolbox};
use crate::error::AgentError;
use crate::parent::ExecEnvs;
use crate::report::TaskReport;
use crate::settings::{self, Layer, Price, Settings};
use crate::setup::{Sources, Toolset, TrustState};
use crate::{Error, Result, Workspace, agents, layout};

const AS_PARENT: &str = "You work in the user's own checkout, where your edits take effect at \
    once and are not committed. The results and messages of the tasks that you spawn also come to \
    you by themselves, so when you have nothing to do but wait, just reply without a tool call.";
const CLOSED: &str = "Commands cannot change the git folder.";

/// What `deepcode exec` is asked.
pub struct Exec {
    pub prompt: String,
    /// Continue the newest conversation of this checkout.
    pub resume: bool,
    /// For the parent, and for the runs of its tasks.
    pub flags: Layer,
    pub approver: Option<Arc<dyn Approver>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecEnd {
    Done,
    Failed,
    Stopped,
}

#[derive(Debug, Serialize)]
pub struct ExecReport {
    pub version: u32,
    pub state: ExecEnd,
    pub answer: Option<String>,
    pub reason: Option<String>,
    /// The parent's own.
    pub usage: Usage,
    /// Its model, preset and tools, unless it made no request.
    pub equipped: Option<Toolset>,
    /// What was left out for want of trust.
    pub left_out: Option<String>,
    /// The tasks that it started or woke.
    pub tasks: Vec<TaskReport>,
}

impl Workspace {
    /// Runs the parent until it has finished and none of its tasks owes it a result.
    pub fn exec(
        &self,
        exec: Exec,
        stop: &Stop,
        show: &mut (dyn FnMut(Activity) + Send),
    ) -> Result<ExecReport> {
        self.refuse_nesting()?;
        let Exec { prompt, resume, flags, approver } = exec;
        let checkout = self.repo().checkout().ok_or(NativeError::NoCheckout)?;
        if prompt.trim().is_empty() && !resume {
            return Err(NativeError::NoPrompt.into());
        }
        let earlier = resume
            .then(|| self.last_exec()?.ok_or(Error::from(NativeError::NothingToResume)))
            .transpose()?;
        let settings =
            settings::resolve(flags.clone(), Some(checkout), layout::user_config().as_deref())?;
        let mut agent = super::agent(&settings);
        let last_model = || super::history::model_of(&Thread::open(earlier.as_ref()?).ok()??);
        agent.model = flags.model.clone().or_else(last_model).or(agent.model);
        agent.providers.validate(agent.model.as_deref()).map_err(AgentError::Model)?;
        let standing = TrustState::of(Some(checkout));
        let recorder = Sources {
            repo: self.repo(),
            checkout: Some(checkout),
            standing: &standing,
            settings: &settings,
        }
        .equip(&mut agent, None, None)?;
        let budget = Budget::new(&settings, agent.model.as_deref())?;
        deepcode_worker::probe_sandbox(settings.sandbox)?;

        let exec_envs = ExecEnvs::new(self.repo(), self.program().into(), &settings)?;
        let scratch =
            tempfile::tempdir().map_err(Error::io("create a folder in", std::env::temp_dir()))?;
        let state_dir = earlier.map_or_else(|| self.new_exec(), Ok)?;
        let _lock = conversations::lock(&state_dir)?;
        let exec_env = ExecEnv {
            scope: state_dir.join("parent"),
            ..exec_envs.in_checkout(checkout, scratch.path())
        };
        let tools = ControllerTools::new(
            checkout.into(),
            self.program().into(),
            for_children(flags, &settings, &agent),
        );
        let children = Arc::new(Children::open(self.clone(), tools, state_dir.clone())?);
        agent.permissions.mode = settings.permission_mode.unwrap_or(Mode::Default);
        // No scheduler will take the turn up again after a rate limit.
        agent.retries.throttles = 10;
        agent.host.approver = approver;
        agent.host.tools = toolbox::tools(children.clone(), |tool| {
            if tool.read_only { Effect::Read } else { Effect::Delegate }
        });
        let limits = if exec_env.mode == SandboxMode::WorkspaceWrite { CLOSED } else { "" };
        let persona = format!("{}\n\n{AS_PARENT} {limits}", children.instructions());
        let turn = Turn {
            input: prompt,
            conversation: resume.then(conversation),
            state_dir,
            persona: Some(persona),
            ..Turn::default()
        };

        let mut parent =
            Parent { agent, exec_envs, exec_env, children: &children, budget, stop: stop.child() };
        let end = thread::scope(|scope| {
            scope.spawn(|| children.watch());
            let _closing = Closing(&children);
            parent.take_turns(turn, show)
        })?;
        let (state, answer, reason) = match end {
            TurnEnd::Done { answer } => (ExecEnd::Done, answer, None),
            TurnEnd::Stopped => {
                (ExecEnd::Stopped, None, parent.budget.exceeded().map(String::from))
            }
            TurnEnd::ConversationLost => return Err(NativeError::NothingToResume.into()),
            TurnEnd::Failed { reason }
            | TurnEnd::RateLimited { reason, .. }
            | TurnEnd::OutOfQuota { reason, .. }
            | TurnEnd::LoginFailed { reason } => (ExecEnd::Failed, None, Some(reason)),
        };
        Ok(ExecReport {
            version: 1,
            state,
            answer,
            reason,
            usage: parent.budget.spent,
            equipped: recorder.toolset(),
            left_out: standing.note(true),
            tasks: children.reports()?,
        })
    }
}

/// Tasks get the parent's agent and model unless the user has chosen others.
fn for_children(mut flags: Layer, settings: &Settings, parent: &Native) -> Layer {
    let is_ours = settings.agent.is_none() || is_native(settings.agent.as_ref());
    flags.agent = settings.agent.clone().or(Some(super::name()));
    flags.native_model = parent.model.clone();
    flags.model = parent.model.clone().filter(|_| is_ours);
    flags
}

/// Ends the watch even after a panic, for which its thread would otherwise be awaited for ever.
struct Closing<'a>(&'a Children);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Parent<'a> {
    agent: Native,
    exec_envs: ExecEnvs,
    exec_env: ExecEnv,
    children: &'a Children,
    budget: Budget,
    stop: Stop,
}

impl Parent<'_> {
    fn take_turns(
        &mut self,
        mut turn: Turn,
        show: &mut (dyn FnMut(Activity) + Send),
    ) -> Result<TurnEnd> {
        let Self { agent, exec_envs, exec_env, children, budget, stop } = self;
        loop {
            let mut hear = |event| match event {
                TurnEvent::Activity(activity) => show(activity),
                TurnEvent::Delivered(id) => children.delivered(id),
                TurnEvent::Usage(usage) => {
                    budget.spend(usage);
                    budget.exceeded().inspect(|_| stop.terminate());
                }
                TurnEvent::Conversation(_) | TurnEvent::Alive => {}
            };
            let this_turn = Turn { mail: children.inbox(), ..turn.clone() };
            let end =
                exec_envs.runtime().block_on(agent.turn(exec_env, this_turn, stop, &mut hear))?;
            if !matches!(end, TurnEnd::Done { .. }) {
                return Ok(end);
            }
            match children.await_mail(stop) {
                _ if stop.is_requested() => return Ok(TurnEnd::Stopped),
                false => return Ok(end),
                true => (turn.input, turn.conversation) = (String::new(), Some(conversation())),
            }
        }
    }
}

/// The limits on the parent's own spending. Its tasks' run has the same ones for itself.
struct Budget {
    price: Option<Price>,
    max_cost: Option<f64>,
    max_tokens: Option<u64>,
    spent: Usage,
}

impl Budget {
    fn new(settings: &Settings, model: Option<&str>) -> Result<Self, AgentError> {
        let price = agents::price(settings, &super::name(), model);
        if settings.max_cost.is_some() && price.is_none() {
            return Err(AgentError::NoCost(super::name()));
        }
        Ok(Self {
            price,
            max_cost: settings.max_cost,
            max_tokens: settings.max_tokens,
            spent: Usage::default(),
        })
    }

    fn spend(&mut self, usage: Usage) {
        let cost_usd = self.price.map(|price| agents::cost(price, usage)).or(usage.cost_usd);
        self.spent += Usage { cost_usd, ..usage };
    }

    fn exceeded(&self) -> Option<&'static str> {
        let Usage { input_tokens, output_tokens, cost_usd, .. } = self.spent;
        if self.max_tokens.is_some_and(|most| input_tokens + output_tokens >= most) {
            return Some("it reached max_tokens");
        }
        self.max_cost.filter(|&most| cost_usd >= Some(most)).map(|_| "it reached max_cost")
    }
}
