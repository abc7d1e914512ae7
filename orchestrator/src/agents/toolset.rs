//! What the built-in agent really worked with, for a run's report.

use std::sync::Arc;

use deepcode_harness::{Advice, Native, Observer, Point, Seen, TurnContext};
use deepcode_run::Toolset;
use deepcode_worker::BoxFuture;
use parking_lot::Mutex;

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
        Some(self.0.lock().clone()).filter(|seen| !seen.model.is_empty())
    }
}

impl Observer for ToolsetRecorder {
    fn see(&self, seen: Seen<'_>) {
        if let Seen::Request(request) = seen {
            self.0.lock().model.clone_from(&request.frame.wire.model);
        }
    }

    fn advise<'a>(&'a self, point: Point<'a>, turn: &'a TurnContext) -> BoxFuture<'a, Advice> {
        if let Point::Start { .. } = point {
            self.0.lock().tools = turn.tools().map(|tool| tool.name.clone()).collect();
        }
        Box::pin(async { Advice::default() })
    }
}
