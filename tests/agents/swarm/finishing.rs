//! Runs in which nothing goes wrong, and `doctor`.

use serde_json::json;

use super::{Team, assert_responses, job, prompt, with};
use crate::model::{run, say};
use crate::user::{Agent, snapshot, write};

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn both_agents_finish_in_one_swarm_and_leave_the_users_settings_alone() {
    let team = Team::new();
    let (world, home) = (&team.world, &team.user.home);
    write(&home.join(".claude/settings.json"), r#"{ "env": {"GREETING":  "hi"} }"#);
    write(&home.join(".claude.json"), r#"{ "numStartups":  7 }"#);
    let settings = || {
        let folders = [".claude", ".codex"].map(|folder| snapshot(&home.join(folder)));
        (folders, std::fs::read(home.join(".claude.json")).unwrap())
    };
    let before = settings();
    team.model().on(&prompt("one"), [run("echo 1 >one"), say("The number is one.")]);
    team.model().on(&prompt("two"), [run("echo 2 >two; git add .; git commit -qm Two"), say("2")]);
    team.model().on(&prompt("sum"), [run("cat one two >sum"), say("Summed.")]);
    team.model().on(&prompt("look"), [say("Nothing to do.")]);

    let ran = world.swarm(json!({
        "check": "test -e README",
        "prices": {"codex": {"input": 10, "cached_input": 1, "output": 100}},
        "tasks": [
            job("one", Agent::Claude),
            {"name": "two", "prompt": prompt("two"), "agent": "codex"},
            with(job("sum", Agent::Codex), "needs", json!(["one", "two"])),
            job("look", Agent::Claude),
        ],
    }));
    let ran = ran.ends("one=landed two=landed sum=landed look=unchanged").exits(0);

    team.assert_file("sum", "1\n2");
    team.assert_told("sum", &["The number is one.", "`test -e README` passes"]);
    assert_eq!(world.sh("git log --format=%s main -- two"), "Two");
    for (name, answer, command) in
        [("one", "The number is one.", "echo 1 >one"), ("sum", "Summed.", "cat one two >sum")]
    {
        assert_eq!(ran.field(name, "answer"), answer);
        assert_responses(&ran, name, 2);
        world.run(&["logs", name]).exits(0).says(command).says(answer);
    }
    let cost = |name| ran.task(name)["usage"]["cost_usd"].as_f64().unwrap();
    assert!((cost("one") - cost("look")).abs() < 1e-9 && cost("look") > 0.0, "{ran}");
    // Each response has 600 fresh, 400 cached and 50 output tokens.
    assert!((cost("sum") - 2.0 * 0.0114).abs() < 1e-9, "{ran}");
    assert_eq!(settings(), before);
    world.assert_clean();
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn doctor_names_each_agents_version_and_login_and_spends_nothing() {
    let mut team = Team::new();
    let mut doctor = team.world.run(&["doctor"]).exits(0);
    for agent in [Agent::Claude, Agent::Codex] {
        let printed = team.world.sh(&format!("{} --version", agent.name()));
        let version = printed.split(' ').find(|word| word.contains('.')).unwrap();
        doctor = doctor.says(version).says(agent.key_variable());
    }

    team.world.env.retain(|(name, _)| name != Agent::Claude.key_variable());
    team.world.run(&["doctor"]).exits(0).says("claude auth login");
    team.world.configure("agent = 'claude'");
    team.world.run(&["doctor"]).exits(2).says("claude auth login");
    assert!(team.model().requests().is_empty());
}
