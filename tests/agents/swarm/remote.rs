//! The real CLIs on workers, from a machine that has no login of its own.

use rustix::process::Signal;
use serde_json::json;

use super::cluster::{Cluster, HOST, enter_new_network, relay};
use super::support::{World, eventually};
use super::{Team, job, prompt};
use crate::model::{run, say};
use crate::user::{Agent, User};

for_both_agents!(
    an_agent_is_steered_on_one_worker_and_repairs_a_conflict_on_another,
    a_conversation_and_its_mail_outlive_their_worker,
);

/// Three workers, of which `w1` is started.
fn team_with_workers(lease_ms: u32) -> (Team, Cluster) {
    enter_new_network();
    let (mut world, mut user) = (World::new(), User::offline());
    world.set("DEEPCODE_LEASE_MS", lease_ms.to_string());
    let mut cluster = Cluster::new(&world, 3);
    relay(user.model.port());
    for worker in &mut cluster.workers {
        user.home = worker.world.root.join("home");
        user.configure_codex("", "env_key = 'SCRIPTED_API_KEY'");
        worker.world.sh(&format!("sed -i s/127.0.0.1/{HOST}/ ~/.codex/config.toml"));
        let moved = |value: &std::ffi::OsString| value.to_str().unwrap().replace("127.0.0.1", HOST);
        let variables = user.env.iter().map(|(name, value)| (name.clone(), moved(value).into()));
        worker.world.env.splice(0..0, variables);
    }
    cluster.worker("w1").start();
    (Team { world, user }, cluster)
}

/// Codex's login shell forgets the `PATH` that has `signal` and `await`.
const MEET: &str = "touch $SIGNALS/started; until [ -e $SIGNALS/go ]; do sleep 0.1; done";

fn an_agent_is_steered_on_one_worker_and_repairs_a_conflict_on_another(agent: Agent) {
    let (team, mut cluster) = team_with_workers(30_000);
    let world = &team.world;
    team.model().on(&prompt("a"), [run(format!("echo agent >README; {MEET}")), say("First try.")]);
    let repair = "sed -i '/^[<=>|]/d; /hello/d' README; echo $WORKER >where";
    team.model().on("conflict markers", [run(repair), say("Kept both.")]);
    let plan = json!({"repairs": 0, "check": "test -n \"$WORKER\"", "tasks": [job("a", agent)]});
    let swarm = world.start_swarm(plan);
    eventually("it is at work", || world.root.join("signals/started").exists());
    world.run(&["send", "a", "/STEER now"]).exits(0);
    world.commit("echo user >README");
    eventually("its edit shows", || world.run(&["diff", "a"]).stdout.contains("+agent"));
    world.signal("go");
    let ran = swarm.wait().ends("a=conflict");
    assert_eq!(
        (ran.field("a", "worker").as_str(), &ran.task("a")["mail"][0]["state"]),
        ("w1", &json!("delivered"))
    );

    cluster.worker("w1").end(Signal::TERM);
    cluster.workers[1..].iter_mut().for_each(|worker| worker.start());
    let ran = world.json(&["retry", "a"]).exits(0).ends("a=landed");
    team.assert_file("README", "user\nagent");
    team.assert_file("where", &ran.field("a", "worker"));
    team.assert_remembers("a", "First try.");
    let last = team.model().requests().into_iter().rfind(|it| it.body.contains(&prompt("a")));
    assert_eq!(last.unwrap().body.matches("/STEER now").count(), 1);
    super::assert_responses(&ran, "a", 4);
    assert_eq!(world.sh(&format!("grep -rl '{}' .git ../server || true", crate::user::KEY)), "");
}

fn a_conversation_and_its_mail_outlive_their_worker(agent: Agent) {
    let (team, mut cluster) = team_with_workers(9000);
    let world = &team.world;
    team.model().on(&prompt("a"), [run("echo FIRST-STEP >half"), run(MEET)]);
    team.model().on("was lost", [run("cp half whole"), say("Done.")]);
    let swarm = world.start_swarm(json!([job("a", agent)]));
    let is_sent = || {
        world.sh("grep -rl FIRST-STEP .git/deepcode/runs 2>/dev/null || true").contains("threads")
    };
    eventually("its conversation has come", is_sent);
    eventually("its edit has come", || world.run(&["diff", "a"]).stdout.contains("+FIRST-STEP"));
    world.run(&["send", "a", "/STEER now"]).exits(0);
    cluster.worker("w1").end(Signal::KILL);
    cluster.worker("w2").start();
    swarm.wait().exits(0).ends("a=landed");
    team.assert_file("whole", "FIRST-STEP");
    let last =
        team.model().requests().into_iter().rfind(|it| it.body.contains("was lost")).unwrap();
    assert!(
        last.body.contains("echo FIRST-STEP") && last.body.contains("/STEER now"),
        "{}",
        last.body
    );
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_users_deny_rules_and_budget_bind_claude_code_on_a_worker() {
    let (team, _cluster) = team_with_workers(30_000);
    let world = &team.world;
    world.sh(r#"mkdir ~/.claude; echo '{"permissions": {"deny": ["Bash(touch forbidden*)"]}}' >~/.claude/settings.json"#);
    team.model().on(&prompt("a"), [run("touch forbidden"), run("touch allowed"), say("Done.")]);
    world.swarm(json!([job("a", Agent::Claude)])).exits(0);
    assert_eq!(world.sh("ls | xargs"), "README allowed");

    team.model().on(&prompt("b"), [run("touch b; sleep 600"), say("Done.")]);
    let ran =
        world.swarm(json!({"max_tokens": 1, "tasks": [job("b", Agent::Claude)]})).ends("b=stopped");
    assert_eq!(ran.json()["spent"], "max_tokens");
}
