//! Tasks beside each other: overlaps, races, schemas, and agents from the user's config.

use serde_json::{Value, json};

use crate::support::{World, eventually, task};

/// Agents that run the first line of their prompt as a script, and keep the whole of it.
fn with_agents(names: &[&str]) -> World {
    let world = World::new();
    let script = "#!/bin/sh\nfile=$SIGNALS/prompt-$DEEPCODE_TASK-$1\ncat >$file\nAGENT=$1 sh -ec \"$(head -n 1 $file)\"\n";
    world.install("agent", script);
    let tables =
        names.iter().map(|name| format!("[agents.{name}]\ncommand = [\"agent\", \"{name}\"]\n"));
    world.configure(&tables.collect::<String>());
    world
}

fn overlaps(world: &World, name: &str) -> Value {
    world.json(&["status"]).task(name)["overlaps"].clone()
}

#[test]
fn running_tasks_that_would_conflict_are_told_once() {
    let world = World::new();
    world.commit("seq 20 >list");
    let edit =
        |name: &str, script: &str| task(name, &format!("{script}; signal started; await go"));
    let swarm = world.start_swarm(json!([
        edit("a", "echo a >>README; sed 1s/^/a/ list >new; mv new list"),
        edit("b", "echo b >>README; echo secret >.env"),
        edit("c", "echo c >>list"),
    ]));
    world.await_signals("started", 3);
    eventually("both are warned", || {
        overlaps(&world, "a") != json!([]) && overlaps(&world, "b") != json!([])
    });
    assert_eq!(overlaps(&world, "a"), json!([{"with": "b", "files": ["README"]}]));
    world.run(&["status"]).says("overlaps with a in README");

    world.commit("echo user >>list");
    eventually("what landed is noticed", || overlaps(&world, "c") != json!([]));
    assert_eq!(overlaps(&world, "c"), json!([{"with": null, "files": ["list"]}]));
    assert_eq!(world.run(&["events"]).stdout.matches("\"overlapped\"").count(), 3);
    assert_eq!(
        world.sh("git cat-file -e $(echo secret | git hash-object --stdin) || echo absent"),
        "absent"
    );
    world.signal("go");
    swarm.wait().ends("a=landed b=landed c=landed");
}

#[test]
fn tasks_whose_paths_name_one_file_take_turns_and_a_folder_does_not_count() {
    let world = World::new();
    world.commit("mkdir src; touch src/x");
    let spec = |name: &str, file: &str, paths: &str| json!({"name": name, "paths": [paths], "command": format!("signal started; await go; echo {name} >>{file}")});
    let tasks = [
        spec("a", "README", "README"),
        spec("b", "README", "./README"),
        spec("c", "src/c", "src"),
        spec("d", "src/d", "src"),
    ];
    let swarm = world.start_swarm(json!({"repairs": 0, "tasks": tasks}));
    world.await_signals("started", 3);
    world.json(&["status"]).ends("a=running b=queued c=running d=running");
    world.signal("go");
    swarm.wait().exits(0);
}

#[test]
fn the_first_entrant_to_pass_wins_and_the_others_are_stopped_and_saved() {
    let world = with_agents(&["idle", "wrong", "right", "slow"]);
    let prompt = "[ $AGENT != idle ] || exit 0; echo $AGENT >answer; signal $AGENT; \
                  case $AGENT in right) await slow; await go;; slow) sleep 300;; esac";
    let race = json!({"name": "a", "prompt": prompt, "race": ["idle", "wrong", "right", "slow"], "check": "grep -q right answer", "repairs": 0});
    let swarm =
        world.start_swarm(json!([race, {"name": "b", "command": "cp answer b", "needs": "a"}]));
    world.await_signals("wrong", 1);
    let entrants = |task: Value| -> Vec<_> {
        task["race"].as_array().unwrap().iter().map(|entrant| entrant["state"].clone()).collect()
    };
    eventually("two are out", || {
        entrants(world.json(&["status"]).task("a")) == ["failed", "rejected", "running", "running"]
    });
    world.signal("go");
    let ran = swarm.wait().exits(0).ends("a=landed b=landed");
    assert_eq!(
        (ran.field("a", "agent").as_str(), world.file("main", "b").unwrap().as_str()),
        ("right", "right")
    );
    assert_eq!(entrants(ran.task("a")), ["failed", "rejected", "stopped"]);
    assert_eq!(
        world.file(ran.task("a")["race"][2]["saved"].as_str().unwrap(), "answer").unwrap(),
        "slow"
    );
    assert_eq!(world.landed("main"), ["a", "b"]);
    world.run(&["logs", "a"]).says("grep -q right");
    world.assert_clean();
}

#[test]
fn a_race_that_nobody_wins_ends_as_its_best_entrant_and_survives_a_kill() {
    let world = with_agents(&["idle", "wrong"]);
    let prompt = "signal started; await go; [ $AGENT = idle ] || touch x";
    let swarm = world.start_swarm(json!([{"name": "a", "prompt": prompt, "race": ["idle", "wrong"], "check": "test -e $SIGNALS/fixed", "repairs": 0}]));
    world.await_signals("started", 2);
    swarm.kill();
    world.json(&["status"]).ends("a=stopped");
    world.signal("go");
    world.json(&["resume"]).exits(1).ends("a=rejected");
    world.signal("fixed");
    world.json(&["retry", "a"]).exits(0).ends("a=landed");
}

#[test]
fn an_answer_that_misses_its_schema_goes_back_and_a_needing_task_gets_the_answer() {
    let world = with_agents(&["one"]);
    let schema = json!({"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}});
    let ran = world.swarm(json!({"agent": "one", "tasks": [
        {"name": "a", "prompt": "[ $DEEPCODE_ATTEMPT = 1 ] && echo '{\"count\": \"x\"}' || echo '{\"count\": 41}'", "output_schema": schema},
        {"name": "b", "prompt": "touch b", "needs": "a"},
        {"name": "c", "command": "touch c; echo prose", "output_schema": schema, "repairs": 0},
    ]}));
    let ran = ran.exits(1).ends("a=unchanged b=landed c=rejected");
    assert_eq!(
        (&ran.task("a")["output"], &ran.task("a")["attempts"]),
        (&json!({"count": 41}), &json!(2))
    );
    assert!(world.signals("prompt-a-one").join("\n").contains("does not fit its `output_schema`"));
    assert!(world.signals("prompt-b-one").contains(&"{\"count\": 41}".to_owned()));
}

#[test]
fn a_task_that_is_not_isolated_reads_the_checkout_and_cannot_write_to_it() {
    let world = World::new();
    world.sh("echo uncommitted >>README");
    let look = json!({"name": "a", "isolate": false, "command": "! touch new 2>/dev/null && git status --porcelain && tail -n 1 README"});
    for sandbox in ["workspace-write", "danger-full-access"] {
        let ran = world
            .swarm(json!({"sandbox": sandbox, "check": "signal checked", "tasks": [look]}))
            .exits(0)
            .ends("a=unchanged");
        assert_eq!(ran.field("a", "answer").trim(), "M README\nuncommitted");
    }
    assert_eq!(
        (world.signals("checked").len(), world.sh("git worktree list").lines().count()),
        (0, 1)
    );
}

#[test]
fn what_an_agent_cannot_do_is_refused_before_anything_starts() {
    let world = with_agents(&["one"]);
    world
        .run(&["spawn", "a", "-p", "x", "-a", "one", "--persona", "terse"])
        .exits(2)
        .says("one cannot honour `persona`");
    world
        .run(&["spawn", "a", "-p", "x", "-a", "one", "--max-tokens", "5"])
        .exits(2)
        .says("does not report its tokens");
    world.run(&["status"]).exits(2).says("no runs");
}
