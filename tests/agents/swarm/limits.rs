//! Limits on cost and tokens, for a task and for a run.

use serde_json::{Value, json};

use super::support::task;
use super::{Team, assert_responses, job, prompt, with};
use crate::model::{Gate, Step, run, say};
use crate::user::Agent;

for_both_agents!(
    a_task_stops_at_its_tokens_and_goes_on_with_retry,
    a_task_stops_at_its_cost_and_goes_on_with_retry,
    a_run_stops_at_its_tokens_and_goes_on_with_more,
    a_run_stops_at_its_cost_and_goes_on_with_more,
    a_final_answer_that_crosses_a_limit_is_kept,
);

fn plan(tasks: Value) -> Value {
    json!({"jobs": 1, "prices": {"codex": {"input": 5, "output": 25}}, "tasks": tasks})
}

/// Scripts `a` to write a file with two responses, and then to hang: only a limit can end it.
fn endless() -> Team {
    let team = Team::new();
    let steps = [run("echo begun >>a"), run("true"), Step::Wait(Gate::default())];
    team.model().on(&prompt("a"), steps);
    team.model().on(&prompt("b"), [run("echo b >b")]);
    team
}

/// What one and a half responses cost.
fn cost_limit(team: &Team, agent: Agent) -> f64 {
    // A task that only reads is not asked why it changed nothing.
    let probe = json!({"prompt": prompt("probe"), "agent": agent.name(), "isolate": false});
    let ran = team.world.swarm(plan(json!([probe])));
    ran.json()["usage"]["cost_usd"].as_f64().unwrap() * 1.5
}

fn a_task_stops_at_its_tokens_and_goes_on_with_retry(agent: Agent) {
    task_limit(&endless(), agent, "max_tokens", json!(1500));
}

fn a_task_stops_at_its_cost_and_goes_on_with_retry(agent: Agent) {
    let team = endless();
    task_limit(&team, agent, "max_cost", json!(cost_limit(&team, agent)));
}

fn task_limit(team: &Team, agent: Agent, setting: &str, limit: Value) {
    let tasks = json!([with(job("a", agent), setting, limit), job("b", agent)]);
    let ran = team.world.swarm(plan(tasks)).ends("a=stopped b=landed").exits(1);
    assert!(ran.field("a", "reason").contains(setting), "{ran}");
    assert_eq!(team.world.file(&ran.field("a", "saved"), "a").as_deref(), Some("begun"));
    team.world.json(&["resume"]).ends("a=stopped b=landed").exits(1);

    team.model().on("Your last attempt", []);
    team.world.json(&["retry", "a"]).ends("a=landed b=landed").exits(0);
    team.assert_file("a", "begun");
}

fn a_run_stops_at_its_tokens_and_goes_on_with_more(agent: Agent) {
    run_limit(&endless(), agent, "max_tokens", json!(1500), ["--max-tokens", "1M"]);
}

fn a_run_stops_at_its_cost_and_goes_on_with_more(agent: Agent) {
    let team = endless();
    run_limit(&team, agent, "max_cost", json!(cost_limit(&team, agent)), ["--max-cost", "5"]);
}

fn run_limit(team: &Team, agent: Agent, setting: &str, limit: Value, more: [&str; 2]) {
    let tasks = json!([job("a", agent), job("b", agent), task("free", ">free")]);
    let ran = team.world.swarm(with(plan(tasks), setting, limit));
    let ran = ran.ends("a=stopped b=stopped free=landed").exits(1);
    for name in ["a", "b"] {
        assert!(ran.field(name, "reason").contains(setting), "{ran}");
    }
    assert!(team.heard("b").is_empty());

    let asked = team.heard("a").len();
    team.world.json(&["resume"]).ends("a=stopped b=stopped free=landed").exits(1);
    assert_eq!(team.heard("a").len(), asked, "a spent run spent more");

    team.model().on("Your turn was cut short", [run("echo ended >>a")]);
    let resumed = team.world.json(&["resume", more[0], more[1]]);
    resumed.ends("a=landed b=landed free=landed").exits(0);
    team.assert_file("a", "begun\nended");
    team.assert_remembers("a", "echo begun");
}

fn a_final_answer_that_crosses_a_limit_is_kept(agent: Agent) {
    let team = Team::new();
    let limits = [("max_tokens", json!(1500)), ("max_cost", json!(cost_limit(&team, agent)))];
    for (number, (setting, limit)) in limits.iter().cycle().take(4).enumerate() {
        let name = format!("t{number}");
        team.model().on(&prompt(&name), [run(format!("touch {name}")), say("Made it.")]);
        // Its own check comes after the limit is reached, and must not be cut short.
        let task = with(job(&name, agent), "check", "sleep 0.5");
        let plan = match number {
            ..2 => plan(json!([with(task, setting, limit.clone())])),
            _ => with(plan(json!([task])), setting, limit.clone()),
        };
        let ran = team.world.swarm(plan).exits(0);
        assert_eq!(ran.field(&name, "answer"), "Made it.");
        assert_responses(&ran, &name, 2);
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_cost_limit_on_codex_needs_a_price() {
    let team = Team::new();
    let plan = json!({"max_cost": 1, "tasks": [job("a", Agent::Codex)]});
    team.world.swarm(plan).exits(2).says("prices");
    assert!(team.model().requests().is_empty());
}
