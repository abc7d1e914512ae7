//! Agents that are blocked, or change nothing.

use serde_json::json;

use super::{told, with_agents};
use crate::support::World;

/// A script that says `first`, or `reply` when it is asked why it changed nothing.
fn saying(first: &str, reply: &str) -> String {
    format!("if grep -q 'are you stuck' $prompt; then {reply}; else echo '{first}'; fi")
}

#[test]
fn a_prompt_that_changes_nothing_fails_with_its_words_and_its_dependents_wait() {
    let world = World::new();
    let script = format!(
        "if grep -q Postgres $prompt; then touch db; else {}; fi",
        saying("Which database?", "echo 'I need to know.'")
    );
    with_agents(&world, [&script, ""]);
    let plan = world.plan(
        &json!([{"name": "a", "prompt": "go"}, {"name": "b", "command": "cp db b", "needs": "a"}]),
    );
    world
        .run(&["swarm", &plan])
        .exits(1)
        .says("Which database?")
        .says("I need to know.")
        .says("deepcode retry a -p");
    assert_eq!(world.json(&["status"]).ends("a=failed b=skipped").task("a")["attempts"], 1);
    assert_eq!(world.signals("a").len(), 2);
    world.json(&["retry", "a", "-p", "Postgres"]).exits(0).ends("a=landed b=landed");
}

#[test]
fn one_that_says_that_nothing_was_needed_is_unchanged_and_its_answer_is_shown() {
    let world = World::new();
    with_agents(&world, [&saying("The flag is in main.rs.", "echo 'Nothing was needed.'"), ""]);
    world.run(&["swarm", "-p", "go"]).exits(0).says("unchanged").says("The flag is in main.rs.");
    with_agents(&world, [&saying("I will do it.", "touch done"), ""]);
    world.json(&["swarm", "-p", "go"]).exits(0).ends("go=landed");
    // Its prompt has the words, and is not its word.
    with_agents(&world, ["cat $prompt", ""]);
    world.json(&["swarm", "-p", "go"]).exits(1).ends("go=failed");
}

#[test]
fn an_agent_is_told_that_it_can_say_it_is_blocked_and_its_work_is_then_only_saved() {
    let world = World::new();
    with_agents(&world, ["touch half; echo 'BLOCKED: I need the schema.'", ""]);
    let ran = world.json(&["swarm", "-p", "go"]).exits(1).ends("go=failed");
    assert_eq!(ran.field("go", "reason"), "it is blocked: I need the schema.");
    assert!(told(&world, "a", 1).contains("BLOCKED:") && world.signals("a").len() == 1);
    assert!(
        world.file(&ran.field("go", "saved"), "half").is_some()
            && world.file("main", "half").is_none()
    );
}

#[test]
fn tasks_that_only_answer_are_not_asked() {
    let world = World::new();
    with_agents(&world, ["echo 1", ""]);
    let plan = json!([
        {"name": "reads", "prompt": "go", "isolate": false},
        {"name": "data", "prompt": "go", "output_schema": {"type": "integer"}},
        {"name": "command", "command": "echo BLOCKED: no"},
    ]);
    world.swarm(plan).exits(0).ends("reads=unchanged data=unchanged command=unchanged");
    world.run(&["swarm", "-p", "go", "--sandbox", "read-only"]).exits(0);
}
