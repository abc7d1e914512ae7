//! The factory of the built-in agent.

use std::sync::Arc;

use deepcode_config::plan::TaskSpec;
use deepcode_config::settings::{AgentName, Settings};
use deepcode_harness::{Effect, Goal, Mode, Native, Permissions};
use deepcode_merge::Oid;
use deepcode_run::Millis;
use serde::{Deserialize, Serialize};

use super::approval::AskParent;
use super::{first_installed, toolbox};
use crate::Result;
use crate::error::AgentError;
use crate::ipc::ParentLink;
use crate::tools::TaskTools;

/// Ties a turn in a thread's log to its task's files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    #[serde(rename = "stint")]
    pub session: u32,
    /// The files that the turn before this one left, if no slot session's end came between the two.
    pub before: Option<Oid>,
    /// Tells a new turn from a hook's sending the agent back, which keeps the label.
    pub at: Millis,
}

/// What a backend may be given for one turn of a task.
pub(crate) struct Host<'a> {
    pub task: &'a TaskSpec,
    pub parent: ParentLink,
    /// Whether a controller started the run, and so may answer its mail.
    pub is_shared: bool,
    /// The task's own check.
    pub goal: Option<Arc<dyn Goal>>,
    pub label: &'a dyn Fn() -> Result<Label>,
}

/// The agent for one turn of a task. It is given what others get over MCP.
pub(super) fn for_turn(settings: &Settings, host: Host) -> Result<Native> {
    let mut agent = agent(settings);
    agent.host.label = serde_json::to_string(&(host.label)()?).ok();
    agent.host.seed = host.task.seed.clone();
    agent.host.tools =
        toolbox::lend(Arc::new(TaskTools(Some(host.parent.clone()))), |_| Effect::Control);
    agent.host.approver = Some(Arc::new(AskParent::new(host.parent, host.is_shared)));
    agent.host.goal = host.goal;
    Ok(agent)
}

/// The agent as the settings describe it, for a slot.
pub(crate) fn agent(settings: &Settings) -> Native {
    let is_for_us = settings.workers.agent.as_ref().is_none_or(AgentName::is_native);
    let (native, usual) = (&settings.native, settings.workers.model.clone().filter(|_| is_for_us));
    let mode = native.permission_mode.unwrap_or(Mode::FullAuto);
    let mut agent = Native {
        providers: deepcode_harness::Providers(native.providers.clone()),
        model: native.native_model.clone().or(usual),
        permissions: Permissions::new(mode, native.rules.clone()),
        max_steps: native.max_steps,
        ..Native::default()
    };
    agent.composition.context.window = native.context;
    agent
}

/// Checks that the built-in agent has a model: this one, or the usual.
pub(super) fn validate_model(model: Option<&str>, settings: &Settings) -> Result<(), AgentError> {
    let Native { providers, model: usual, .. } = agent(settings);
    match model.or(usual.as_deref()) {
        None if first_installed().is_none() => Err(AgentError::NoneInstalled),
        model => providers.validate(model).map(drop).map_err(AgentError::Model),
    }
}
