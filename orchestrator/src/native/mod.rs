//! The built-in agent's place in deepcode: as a task's agent, as a parent, and on record.

mod children;
pub(crate) mod conversations;
mod exec;
mod goal;
mod history;
mod mailbox;
pub(crate) mod settings;
mod toolbox;

use std::sync::Arc;

pub use deepcode_harness::{Approval, Approver, Mode, Question, Rule, ThreadError};
use deepcode_harness::{Native, Permissions};
use deepcode_merge::Repo;
use deepcode_merge::slot::SlotReader;
pub use deepcode_worker::BoxFuture;
use deepcode_worker::ExecEnv;

pub use self::exec::{Exec, ExecEnd, ExecReport};
use self::goal::TaskCheck;
use self::history::Label;
pub use self::history::{Fork, Trajectory};
use self::mailbox::Mailbox;
use crate::error::AgentError;
use crate::settings::{AgentName, Settings};
use crate::state::Task;
use crate::{Result, RunId, Workspace, agents};

pub(crate) const NAME: &str = "native";

/// Why there is no conversation to show or to go on from.
#[derive(Debug, thiserror::Error)]
pub enum NativeError {
    #[error(transparent)]
    Thread(#[from] ThreadError),
    #[error(
        "`{0}` has no log of the built-in agent: another agent did it, or `gc` removed the log"
    )]
    NoLog(String),
    #[error("there is no conversation to resume; start one without `--resume`")]
    NothingToResume,
    #[error("the files of turn {0} are not on record; it may still be under way")]
    NoFiles(usize),
    #[error("the branch {0} exists, and a fork needs a new one; name it with `--into`")]
    BranchExists(String),
    #[error("`exec` works in a checkout, and this repository is bare")]
    NoCheckout,
    #[error("the prompt is empty")]
    NoPrompt,
    #[error("a bare repository has no hooks, MCP servers or plugins to trust")]
    NothingToTrust,
    #[error(transparent)]
    Setup(#[from] deepcode_harness::ExtensionError),
    #[error(transparent)]
    Memory(deepcode_harness::MemoryError),
}

impl From<ThreadError> for crate::Error {
    fn from(error: ThreadError) -> Self {
        NativeError::from(error).into()
    }
}

pub(crate) fn name() -> AgentName {
    NAME.parse().expect("a valid name")
}

pub(crate) fn is_native(agent: Option<&AgentName>) -> bool {
    agent.is_some_and(|agent| agent.as_str() == NAME)
}

/// The agent as the settings describe it, for a slot.
pub(crate) fn agent(settings: &Settings) -> Native {
    let is_for_us = settings.agent.is_none() || is_native(settings.agent.as_ref());
    let mut agent = Native {
        providers: settings.providers.clone(),
        model: settings.native_model.clone().or(settings.model.clone().filter(|_| is_for_us)),
        permissions: Permissions {
            mode: settings.permission_mode.unwrap_or(Mode::FullAuto),
            rules: settings.rules.clone(),
        },
        max_steps: settings.max_steps,
        ..Native::default()
    };
    agent.composition.context.window = settings.context;
    agent
}

/// Checks what `task` asks of `agent` that only the built-in one has or needs.
pub(crate) fn validate(
    agent: &AgentName,
    task: &Task,
    settings: &Settings,
) -> Result<(), AgentError> {
    crate::setup::preset(task.spec.preset.as_deref(), settings)?;
    if is_native(Some(agent)) {
        validate_model(
            task.model(settings).filter(|_| task.agent.as_ref() == Some(agent)),
            settings,
        )
    } else if task.spec.preset.is_some()
        && task.agent.as_ref() == Some(agent)
        && task.racing_for.is_none()
    {
        let cause = "only `native` has presets".into();
        Err(AgentError::Unable { agent: agent.clone(), setting: "preset", cause })
    } else if task.spec.seed.is_some() && task.agent.as_ref() == Some(agent) {
        let cause = "only `native` can take over a conversation".into();
        Err(AgentError::Unable { agent: agent.clone(), setting: "fork_turns", cause })
    } else {
        Ok(())
    }
}

fn validate_model(model: Option<&str>, settings: &Settings) -> Result<(), AgentError> {
    let Native { providers, model: usual, .. } = agent(settings);
    match model.or(usual.as_deref()) {
        None if agents::first_installed().is_none() => Err(AgentError::NoneInstalled),
        model => providers.validate(model).map(drop).map_err(AgentError::Model),
    }
}

/// One turn of a task, as far as the built-in agent has to know it.
pub(crate) struct SlotSession<'a> {
    pub repo: &'a Arc<Repo>,
    pub run: &'a RunId,
    pub task: &'a Task,
    pub settings: &'a Settings,
    pub exec_env: ExecEnv,
    /// `None` for a task that reads the checkout.
    pub reader: Option<SlotReader>,
    /// Whether the slot holds an earlier turn's work that has not been saved.
    pub follows_turn: bool,
    /// Whether a controller started the run, and so may answer its mail.
    pub is_shared: bool,
}

impl SlotSession<'_> {
    pub fn agent(self) -> Result<Native> {
        let Self { repo, run, task, settings, exec_env, reader, follows_turn, is_shared } = self;
        let before = reader
            .as_ref()
            .filter(|_| follows_turn)
            .map(|reader| reader.snapshot(repo, &reader.scan(repo)?));
        let label = Label {
            session: task.session.number,
            before: before.transpose()?,
            at: crate::event::now(),
        };
        let workspace = Workspace::of(Arc::clone(repo), exec_env.supervisor.clone());
        let mailbox =
            Arc::new(Mailbox::new(workspace, run.clone(), task.name().clone(), is_shared));
        let mut agent = agent(settings);
        agent.host.label = serde_json::to_string(&label).ok();
        agent.host.seed = task.spec.seed.clone();
        agent.host.tools = toolbox::tools(mailbox.clone(), |_| deepcode_harness::Effect::Control);
        agent.host.approver = Some(mailbox);
        if let Some(command) = task.spec.check.clone() {
            let (repo, timeout) = (Arc::clone(repo), task.timeout(settings));
            agent.host.goal =
                Some(Arc::new(TaskCheck { command, repo, exec_env, reader, timeout }));
        }
        Ok(agent)
    }
}

/// Does work that blocks, off the runtime's threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
