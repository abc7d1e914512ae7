//! Observers and added tools.

use std::sync::{Arc, Mutex};

use deepcode_harness::{
    Advice, CallContext, Effect, Equipment, Event, Observer, Output, Point, Seen, Tool, ToolSpec,
    TurnContext,
};
use deepcode_worker::{BoxFuture, ExecEnv, Stop};
use serde_json::{Value, json};

use crate::rig::{Rig, assert_has, done, playing};
use crate::server::{call, calls, chat, text, write};

#[derive(Default)]
struct Watcher(Mutex<Vec<String>>);

impl Observer for Watcher {
    fn see(&self, seen: Seen<'_>) {
        if !matches!(seen, Seen::Recorded(_)) {
            self.0.lock().unwrap().push(format!("{seen:?}").split('(').next().unwrap().into());
        }
    }
}

#[tokio::test]
async fn an_observer_sees_each_step_in_order() {
    let thought = chat(
        [json!({ "reasoning_content": "hm" }), call(0, "glob", &json!({ "pattern": "*" }))],
        "tool_calls",
    );
    let (_server, mut rig) = playing("openai/gpt-test", [thought]);
    let watcher = Arc::new(Watcher::default());
    rig.agent.composition.observers.push(watcher.clone());
    rig.turn("go").await;
    assert_eq!(
        watcher.0.lock().unwrap().join(" "),
        "StepStarted Request Reasoning StreamEnded Response ToolCall ToolResult StepEnded \
         StepStarted Request Text StreamEnded Response StepEnded FinalText TurnEnded"
    );
}

struct Meddler;

impl Observer for Meddler {
    fn advise<'a>(&'a self, point: Point<'a>, _: &'a TurnContext) -> BoxFuture<'a, Advice> {
        let mut advice = Advice::default();
        match point {
            Point::Prompt(_) => advice.context.push("It is Friday.".into()),
            Point::BeforeCall(call) => match call.arguments["content"].as_str() {
                Some("block") => advice.block.push("not today".into()),
                path => advice.arguments = path.map(|path| write(path, "moved").1),
            },
            Point::Ending { again: false, .. } => advice.block.push("Look again.".into()),
            _ => {}
        }
        Box::pin(async { advice })
    }
}

#[tokio::test]
async fn an_observer_blocks_rewrites_and_adds_context_and_policy_has_the_last_word() {
    let (server, mut rig) = playing(
        "openai/gpt-test",
        [calls(&[write("a", "block"), write("a", "b"), write("a", "denied")]), text("early")],
    );
    rig.agent.composition.observers.push(Arc::new(Meddler));
    rig.rules(&["deny write_file(denied)"]);
    assert_eq!(rig.turn("go").await, done("done"));
    assert_has(&server.last_told(0), "It is Friday.");
    assert_eq!(
        server.results(1),
        [
            "Blocked: not today",
            "Wrote 5 bytes to b.",
            "Denied: the rule `deny write_file(denied)`."
        ]
    );
    assert_eq!(server.last_told(2), "Look again.");
    assert!(!rig.path("a").exists());
}

/// Writes two files through the pipeline.
struct Batch;

impl Tool for Batch {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("batch", "Writes files.", json!({}), &[])
    }

    fn effect(&self) -> Effect {
        Effect::Control
    }

    fn call<'a>(&'a self, _: &'a Value, cx: &'a CallContext) -> BoxFuture<'a, Output> {
        Box::pin(async {
            cx.call("write_file", write("a", "").1).await?;
            cx.call("write_file", write("denied", "").1).await
        })
    }
}

impl Observer for Batch {
    fn equip<'a>(
        &'a self,
        _: &'a ExecEnv,
        _: &'a Stop,
    ) -> BoxFuture<'a, Result<Equipment, String>> {
        Box::pin(async { Ok(Equipment { tools: vec![Arc::new(Self)], ..Equipment::default() }) })
    }
}

#[tokio::test]
async fn inner_calls_go_through_the_pipeline_and_the_log() {
    let mut rig = Rig::offline();
    rig.agent.composition.observers.push(Arc::new(Batch));
    rig.agent.composition.offers = |name| name == "batch";
    rig.rules(&["deny write_file(denied)"]);
    let results = rig.call(&[("batch", json!({})), write("b", "")]).await;
    assert_has(&results[0], "Denied");
    assert_has(&results[1], "The tools are: batch.");
    assert!(rig.path("a").exists());
    let thread = rig.thread();
    assert_eq!(thread.events().filter(|it| matches!(it, Event::InnerResulted { .. })).count(), 2);
}
