//! What the built-in agent really worked with, for a run's report.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deepcode_harness::{Advice, Native, Observer, Point, Seen, TurnContext};
use deepcode_run::Toolset;
use deepcode_worker::BoxFuture;

/// Watches one turn.
#[derive(Clone)]
pub(crate) struct ToolsetRecorder(Arc<Mutex<Toolset>>);

impl ToolsetRecorder {
    pub(super) fn join(agent: &mut Native, preset: &str) -> Self {
        let this =
            Self(Arc::new(Mutex::new(Toolset { preset: preset.into(), ..Default::default() })));
        agent.composition.observers.push(Arc::new(this.clone()));
        this
    }

    /// `None` if no request was made.
    pub fn toolset(&self) -> Option<Toolset> {
        Some(self.seen().clone()).filter(|seen| !seen.model.is_empty())
    }

    fn seen(&self) -> MutexGuard<'_, Toolset> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for ToolsetRecorder {
    fn see(&self, seen: Seen<'_>) {
        if let Seen::Request(request) = seen {
            self.seen().model.clone_from(&request.frame.wire.model);
        }
    }

    fn advise<'a>(&'a self, point: Point<'a>, turn: &'a TurnContext) -> BoxFuture<'a, Advice> {
        if let Point::Start { .. } = point {
            self.seen().tools = turn.tools().map(|tool| tool.name.clone()).collect();
        }
        Box::pin(async { Advice::default() })
    }
}
