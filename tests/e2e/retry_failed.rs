//! `retry --failed`.

use serde_json::json;

use crate::support::{World, task};

const FLAKY: &str = "test -e $SIGNALS/fixed && touch $DEEPCODE_TASK";

#[test]
fn it_takes_what_failed_releases_what_was_skipped_and_leaves_what_was_dropped() {
    let world = World::new();
    let tasks = json!([
        task("fails", FLAKY),
        {"name": "refused", "command": "touch refused", "check": "test -e $SIGNALS/fixed"},
        {"name": "waits", "command": "cp fails waits", "needs": "fails"},
        task("unwanted", "touch unwanted"),
        task("good", "signal good; touch good"),
    ]);
    let run = world.swarm(json!({"review": true, "repairs": 0, "tasks": tasks})).exits(1).run_id();
    world.run(&["drop", "unwanted"]).exits(0);
    world.signal("fixed");
    world.solo("true").exits(0);
    world.run(&["retry", "--failed"]).exits(0).says("has no failed task");
    world
        .json(&["retry", "--failed", &run])
        .says("retrying 2 tasks: fails, refused")
        .ends("fails=held refused=held waits=held unwanted=stopped good=held");
    assert_eq!(world.signals("good").len(), 1);
}

#[test]
fn a_task_that_cannot_be_retried_does_not_keep_the_others_back() {
    let world = World::new();
    world.install("agent", "#!/bin/sh\ngrep -q again && touch done\n");
    world.configure("agent = 'a'\nagents.a.command = ['agent']");
    let tasks = json!([
        task("base", "touch base"),
        {"name": "orphan", "command": FLAKY, "needs": "base"},
        task("command", FLAKY),
        {"name": "prompt", "prompt": "go"},
    ]);
    world.swarm(tasks).exits(1);
    world.run(&["undo", "base"]).exits(0);
    world.signal("fixed");
    world
        .json(&["retry", "--failed", "-p", "again"])
        .says("takes no agent and no prompt: orphan, command")
        .ends("base=undone orphan=failed command=failed prompt=landed");
    world
        .json(&["retry", "--failed"])
        .says("`orphan` needs `base`, which is undone")
        .ends("base=undone orphan=failed command=landed prompt=landed");
}

#[test]
fn it_works_while_the_run_goes_on_and_refuses_a_tasks_name() {
    let world = World::new();
    world.run(&["retry", "--failed"]).exits(2).says("no runs");
    let after = json!({"name": "b", "command": "cp a b", "needs": "a"});
    let swarm = world.start_swarm(json!([task("a", FLAKY), after, task("slow", "await go")]));
    world.await_state("a", "failed");
    world.run(&["retry", "--failed", "a"]).exits(2).says("without `--failed`");
    world.signal("fixed");
    world.json(&["retry", "--failed"]).exits(0).ends("a=landed b=landed");
    world.signal("go");
    swarm.wait().exits(0);
}

#[test]
fn it_also_goes_on_with_what_a_failed_setup_has_stopped() {
    let world = World::new();
    // The base's setup fails only once a task's has.
    let setup = r#"case "$DEEPCODE_TASK" in a) ;; b|c) await never;; *) await go;; esac; echo no registry; false"#;
    let tasks = ["a", "b", "c"].map(|name| task(name, "touch $DEEPCODE_TASK"));
    let swarm = world.start_swarm(json!({"setup": setup, "check": "true", "tasks": tasks}));
    world.await_state("a", "failed");
    world.signal("go");
    swarm.wait().exits(1).ends("a=failed b=stopped c=stopped");
    let status = world.run(&["status"]).says("`deepcode retry --failed --setup CMD`").stdout;
    assert_eq!(
        [": no registry", "deepcode "].map(|it| status.matches(it).count()),
        [1, 1],
        "{status}"
    );
    world
        .json(&["retry", "--failed", "--setup", "true"])
        .exits(0)
        .ends("a=landed b=landed c=landed");
}
