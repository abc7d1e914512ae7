//! A second agent that reads the work.

use serde_json::json;

use super::{BREAK_ADD, DROP_TEST, calculator, told, with_agents};
use crate::support::{World, task};

fn verdict(verdict: &str, comments: &str) -> String {
    format!("echo '{}'", json!({"verdict": verdict, "comments": comments}))
}

#[test]
fn it_reads_the_prompt_and_the_diff_cannot_write_and_sends_work_back() {
    let world = World::new();
    world.commit("echo notes >.gitignore");
    let review = format!(
        "! touch mine 2>/dev/null && [ ! -e notes ] && grep -q '> write the work' $prompt || exit 1; if grep -q '> +version 2' $prompt; then {}; else {}; fi",
        verdict("approve", "Fine."),
        verdict("revise", "Make it two.")
    );
    with_agents(&world, ["echo version $DEEPCODE_ATTEMPT | tee notes >work", &review]);
    world.run(&["swarm", "-p", "write the work", "--reviewer", "b"]).exits(0).says("approved by b");
    assert!(told(&world, "a", 2).contains("Make it two."));
    assert_eq!(world.sh("git ls-files; cat work"), ".gitignore\nREADME\nwork\nversion 2");
}

#[test]
fn what_it_does_not_approve_is_held() {
    let world = World::new();
    for (review, reason) in [
        (verdict("hold", "Ask legal."), "Ask legal."),
        (verdict("revise", "Not yet."), "Not yet."),
        ("echo Looks good to me".into(), "it gave no verdict"),
        (format!("{}; exit 1", verdict("approve", "")), "it gave no verdict"),
    ] {
        with_agents(&world, ["", &review]);
        let plan = json!([{"name": "a", "command": "touch a", "reviewer": "b", "repairs": 1}]);
        let ran = world.swarm(plan).exits(3);
        assert!(ran.field("a", "reason").contains(reason), "{ran}");
    }
    world.json(&["land"]).exits(0);
    world
        .run(&["swarm", "--command", "true", "--reviewer", "nobody"])
        .exits(2)
        .says("no agent called");
    world
        .run(&["swarm", "--command", "true", "--reviewer", "b", "--max-cost", "1"])
        .exits(2)
        .says("b does not report");
}

#[test]
fn it_can_clear_a_hold_over_tests_and_not_one_over_settings() {
    let world = calculator();
    with_agents(&world, ["", &verdict("approve", "That was asked for.")]);
    let tasks =
        [task("tests", &format!("{BREAK_ADD}; {DROP_TEST}")), task("settings", "touch .envrc")];
    let ran = world.swarm(json!({"reviewer": "b", "jobs": 1, "repairs": 0, "tasks": tasks}));
    let ran = ran.exits(3).ends("tests=landed settings=held");
    assert_eq!(
        ran.task("tests")["review"],
        json!({"agent": "b", "verdict": "approve", "comments": "That was asked for."})
    );
    world.run(&["logs", "tests"]).says("> removed `[ $(add 2 3) = 5 ]` in test.sh");
}
