//! The built-in agent as a [`Backend`].

use std::pin::pin;
use std::sync::Arc;

use deepcode_types::{MAX_STEPS, is_optional_tool};
use deepcode_worker::{
    Backend, BoxFuture, Capabilities, ExecEnv, Health, ProcessError, Stop, Turn, TurnEnd, TurnEvent,
};
use tokio::sync::mpsc;

use crate::{
    Approver, Composition, Goal, Jobs, Mode, Permissions, Providers, RetryPolicy, Seed, Tool, turn,
};

/// The built-in agent. It runs in the caller's process, and only its commands are processes.
#[derive(Clone)]
pub struct Native {
    pub providers: Providers,
    /// For a turn that names none.
    pub model: Option<String>,
    pub composition: Composition,
    pub permissions: Permissions,
    /// A turn that needs more steps fails.
    pub max_steps: u32,
    pub retries: RetryPolicy,
    pub host: Host,
}

/// What only the caller can supply.
#[derive(Clone, Default)]
pub struct Host {
    pub goal: Option<Arc<dyn Goal>>,
    /// Without one, every approval is unavailable.
    pub approver: Option<Arc<dyn Approver>>,
    /// Offered whatever [`Turn::tools`] says.
    pub tools: Vec<Arc<dyn Tool>>,
    /// Where a new conversation starts from.
    pub seed: Option<Seed>,
    /// Recorded with the turn.
    pub label: Option<String>,
    pub snapshots: Option<Arc<dyn Snapshots>>,
    /// With this, background commands last until [`Native::close`]. Otherwise they end with their turn.
    pub jobs: Option<Jobs>,
    /// The turn only summarises the conversation so far.
    pub only_compacts: bool,
}

/// Saves the working folder around each call that writes.
pub trait Snapshots: Send + Sync {
    /// It may block.
    fn take(&self, moment: Moment) -> Result<(), String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforeWrite,
    AfterWrite,
}

impl Default for Native {
    /// As for a slot: the standard composition, in `full-auto` mode.
    fn default() -> Self {
        Self {
            providers: Providers::default(),
            model: None,
            composition: Composition::default(),
            permissions: Permissions::new(Mode::FullAuto, Vec::new()),
            max_steps: MAX_STEPS,
            retries: RetryPolicy::default(),
            host: Host::default(),
        }
    }
}

impl Native {
    /// Ends what outlasts its turns.
    pub async fn close(&self) {
        futures::future::join_all(self.host.jobs.iter().map(Jobs::end)).await;
        futures::future::join_all(self.composition.observers.iter().map(|it| it.close())).await;
    }
}

impl Backend for Native {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            resume: true,
            steer: true,
            reports_tokens: true,
            persona: true,
            tools: true,
            ..Capabilities::default()
        }
    }

    fn validate_tools(&self, tools: &[String]) -> Result<(), String> {
        let known: Vec<_> = self.composition.tools.iter().map(|tool| tool.spec().name).collect();
        let is_known = |name: &String| known.contains(name) || is_optional_tool(name);
        let Some(name) = tools.iter().find(|name| !is_known(name)) else { return Ok(()) };
        Err(format!("there is no tool named {name:?}; the tools are {}", known.join(", ")))
    }

    fn turn<'a>(
        &'a self,
        env: &'a ExecEnv,
        turn: Turn,
        stop: &'a Stop,
        events: &'a mut (dyn FnMut(TurnEvent) + Send),
    ) -> BoxFuture<'a, Result<TurnEnd, ProcessError>> {
        Box::pin(async move {
            // Calls that run side by side cannot share the caller's closure.
            let (sender, mut reported) = mpsc::unbounded_channel();
            let mut running = pin!(turn::run(self, env, turn, stop, sender));
            let end = loop {
                tokio::select! {
                    biased;
                    Some(event) = reported.recv() => events(event),
                    end = &mut running => break end,
                }
            };
            while let Ok(event) = reported.try_recv() {
                events(event);
            }
            Ok(end)
        })
    }

    fn health<'a>(&'a self, env: &'a ExecEnv) -> BoxFuture<'a, Health> {
        let endpoint = self.providers.endpoint(self.model.as_deref(), env);
        let login = endpoint.map(|endpoint| endpoint.describe()).map_err(|error| error.to_string());
        Box::pin(async { Health { version: Some(env!("CARGO_PKG_VERSION").into()), login } })
    }
}
