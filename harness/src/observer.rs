//! The [`Observer`] trait, through which other code watches a turn, adds tools and intervenes.

use std::sync::Arc;

use deepcode_worker::{BoxFuture, ExecEnv, Stop, TurnEnd};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;

use crate::{Call, Decision, Event, Failure, Output, Question, Reply, Request, Tool, TurnContext};

/// Takes part in turns. Every method may be left out.
pub trait Observer: Send + Sync {
    /// Called before a turn's tools are frozen. An error fails the turn before its first request.
    fn equip<'a>(
        &'a self,
        _exec_env: &'a ExecEnv,
        _stop: &'a Stop,
    ) -> BoxFuture<'a, Result<Equipment, String>> {
        Box::pin(async { Ok(Equipment::default()) })
    }

    /// Called on the loop's own task, so it must not block.
    fn see(&self, _seen: Seen<'_>) {}

    /// All observers are asked at once, and the turn waits for them. They have to heed its stop.
    fn advise<'a>(&'a self, _point: Point<'a>, _turn: &'a TurnContext) -> BoxFuture<'a, Advice> {
        Box::pin(async { Advice::default() })
    }

    /// Called last, however the turn ended. What `equip` started has to be dead when this returns.
    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Called by [`Native::close`](crate::Native::close), for what is meant to outlast a turn.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// What an observer brings to one turn.
#[derive(Clone, Default)]
pub struct Equipment {
    pub tools: Vec<Arc<dyn Tool>>,
    /// Standing facts, by key. The model is told one again only when it has changed.
    pub context: Vec<(String, String)>,
    /// For the task's log.
    pub notices: Vec<String>,
    /// Files and folders that the agent has to be able to read, such as a skill's scripts.
    pub readable: Vec<std::path::PathBuf>,
}

impl Equipment {
    pub(crate) fn extend(&mut self, more: Self) {
        self.tools.extend(more.tools);
        self.context.extend(more.context);
        self.notices.extend(more.notices);
        self.readable.extend(more.readable);
    }
}

/// What has just happened, in the order of a step.
#[derive(Clone, Copy, Debug)]
pub enum Seen<'a> {
    /// Steps are counted from 1 in each turn.
    StepStarted(u32),
    /// Once for each try, and for summaries too.
    Request(Request<'a>),
    Text(&'a str),
    Reasoning(&'a str),
    /// After a failure, the pieces since the request are void.
    StreamEnded(Option<&'a Failure>),
    Response(&'a Reply),
    /// Inner calls too.
    ToolCall(&'a Call),
    ToolResult(&'a Call, &'a Output),
    StepEnded(u32),
    /// Each change to the conversation, as it is logged.
    Recorded(&'a Event),
    FinalText(&'a str),
    TurnEnded(&'a TurnEnd),
}

/// Where a turn waits for [`Advice`]. `context` and `halt` are heeded at every one.
#[derive(Clone, Copy, Debug)]
pub enum Point<'a> {
    /// Before the turn's input.
    Start { resumed: bool },
    /// `block` fails the turn, and the model never sees the input.
    Prompt(&'a str),
    /// `block` refuses the call. New `arguments` are validated and judged like the model's.
    /// `decision` can add a question, or spare one that only the mode would ask.
    BeforeCall(&'a Call),
    /// Before anyone is asked. `block` rejects, and [`Decision::Allow`] allows once.
    Permission(&'a Call, &'a Question),
    /// `result` replaces the result, and `block` is added to it, as the call has run.
    AfterCall(&'a Call, &'a Output),
    /// `context` is told after the compaction.
    BeforeCompaction,
    /// With the summary, unless pruning was enough.
    AfterCompaction(Option<&'a str>),
    /// The model has finished. `block` is its next input; `again` says that this has happened before.
    Ending { text: &'a str, again: bool },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    /// Reasons to refuse. Any one is enough.
    pub block: Vec<String>,
    /// For the model, at its next step.
    pub context: Vec<String>,
    pub arguments: Option<Value>,
    pub result: Option<String>,
    pub decision: Option<Decision>,
    /// Why the decision is to ask.
    pub doubt: Option<String>,
    /// Fails the turn with this reason, once the step is over.
    pub halt: Option<String>,
}

/// Awaits all at once, and merges in the order given. The strictest decision counts, and the last
/// rewrite to arrive.
pub(crate) async fn merge_advice(pending: Vec<impl Future<Output = Advice>>) -> Advice {
    let mut asked = FuturesUnordered::new();
    for (index, advice) in pending.into_iter().enumerate() {
        asked.push(async move { (index, advice.await) });
    }
    let (mut all, mut answers) = (Advice::default(), Vec::new());
    while let Some((index, mut advice)) = asked.next().await {
        all.arguments = advice.arguments.take().or(all.arguments);
        all.result = advice.result.take().or(all.result);
        answers.push((index, advice));
    }
    answers.sort_by_cached_key(|(index, _)| *index);
    for (_, advice) in answers {
        all.block.extend(advice.block);
        all.context.extend(advice.context);
        all.decision = all.decision.max(advice.decision);
        all.halt = all.halt.or(advice.halt);
        all.doubt = all.doubt.or(advice.doubt);
    }
    all
}
