//! Turns that have a goal.

use std::path::PathBuf;
use std::sync::Arc;

use deepcode_harness::Goal;
use deepcode_worker::{BoxFuture, Stop};
use serde_json::{Value, json};

use crate::rig::{Rig, assert_has, done, failure, playing};
use crate::server::{Answer, Server, calls, text, write};

struct Exists(PathBuf);

impl Goal for Exists {
    fn objective(&self) -> String {
        "The file exists.".into()
    }

    fn check<'a>(&'a self, _: &'a Stop) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async { self.0.exists().then_some(()).ok_or("it is missing".into()) })
    }
}

fn with_goal(answers: impl IntoIterator<Item = Answer>) -> (Server, Rig) {
    let (server, mut rig) = playing("openai/gpt-test", answers);
    rig.agent.host.goal = Some(Arc::new(Exists(rig.path("file"))));
    (server, rig)
}

fn update(status: &str) -> (&'static str, Value) {
    ("update_goal", json!({ "status": status, "reason": "as I see it" }))
}

#[tokio::test]
async fn complete_is_refused_until_the_check_passes_and_is_then_final() {
    let (server, mut rig) = with_goal([
        text("all done"),
        calls(&[("get_goal", json!({})), update("complete")]),
        calls(&[write("file", ""), update("complete"), write("late", "")]),
        text("really done"),
    ]);
    assert_eq!(rig.turn("go").await, done("really done"));
    assert_eq!(server.tools(0)[7..], ["get_goal", "update_goal"]);
    assert_has(&server.last_told(1), "compare the goal with the evidence");
    let results = server.results(3);
    assert_eq!(results[0], "The file exists.");
    assert_has(&results[1], "its check fails.\n\nit is missing");
    assert_has(&results[4], "no tool can be called");
    assert!(!rig.path("late").exists());

    rig.agent.host.goal = None;
    assert_eq!(rig.turn("more").await, done("done"));
    assert_eq!(server.tools(4).len(), 7);
    assert_has(&server.last_told(4), "<goal>\nThis no longer applies.");
}

#[tokio::test]
async fn blocked_fails_with_its_reason() {
    let (_server, mut rig) = with_goal([calls(&[update("blocked")])]);
    assert_eq!(failure(rig.turn("go").await), "blocked: as I see it");
}

#[tokio::test]
async fn a_model_that_never_decides_is_judged_by_the_check() {
    let (server, mut rig) = with_goal([]);
    assert_has(&failure(rig.turn("go").await), "its check still fails");
    assert_has(&server.last_told(2), "it is missing");
    rig.write("file", "");
    assert_eq!(rig.turn("again").await, done("done"));
}
