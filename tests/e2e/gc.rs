//! `gc`, and disk use without it.

use serde_json::json;

use crate::support::{World, task};

fn saved_refs(world: &World) -> String {
    world.sh("git for-each-ref --format='%(refname:lstrip=3)' refs/deepcode")
}

#[test]
fn gc_frees_slots_logs_and_landed_refs_and_keeps_unlanded_work_until_it_is_named() {
    let world = World::new();
    world.swarm(json!([task("old", "echo $((6*7)); touch old")])).exits(0);
    world
        .swarm(
            json!({"check": "true", "tasks": [task("a", "touch a"), task("b", "touch b; false")]}),
        )
        .exits(1);
    let worktrees = world.sh("git worktree list");
    let preview = world.json(&["gc", "--dry-run"]).exits(0);
    assert!(preview.json()["freed_bytes"].as_u64().unwrap() > 0);
    assert_eq!((world.sh("git worktree list"), saved_refs(&world).lines().count()), (worktrees, 3));

    world.run(&["gc"]).exits(0).says("has not landed");
    assert_eq!(
        (world.sh("git worktree list").lines().count(), saved_refs(&world).as_str()),
        (1, "b/1")
    );
    assert_eq!(world.sh("find ~/deepcode-slots -name README"), "");
    world.run(&["logs", "old"]).says("42");
    world.run(&["gc", "--older-than", "0"]).exits(0);
    assert!(!world.run(&["logs", "old"]).exits(0).stdout.contains("42"));
    world.run(&["logs", "b"]).says("touch b");
    world.run(&["diff", "a"]).says("new file");

    world.run(&["gc", "b"]).exits(0);
    assert_eq!(saved_refs(&world), "");
    assert!(world.json(&["status"]).task("b")["saved"].is_null());
    world.swarm(json!([task("c", "touch c")])).exits(0);
    world.assert_clean();
}

#[test]
fn gc_keeps_the_ref_of_work_that_the_user_has_dropped_from_the_target() {
    let world = World::new();
    world.swarm(json!([task("a", "touch a")])).exits(0);
    world.sh("git reset -q --hard HEAD~");
    world.run(&["gc"]).exits(0);
    assert_eq!(saved_refs(&world), "a/1");
}

#[test]
fn gc_leaves_a_live_slot_alone_and_saves_an_abandoned_one() {
    let world = World::new();
    let swarm = world.start_swarm(json!([task("a", "echo work >a; signal started; await never")]));
    world.await_signals("started", 1);
    world.run(&["gc"]).exits(0).says("in use");
    world.run(&["gc", "a"]).exits(2).says("still going");
    swarm.kill();
    world.assert_clean();
    world.run(&["gc"]).exits(0);
    assert_eq!(world.sh("git worktree list").lines().count(), 1);
    assert_eq!(world.file(&world.json(&["status"]).field("a", "saved"), "a").unwrap(), "work");
}

#[test]
fn a_run_branch_goes_once_the_user_has_merged_it() {
    let world = World::new();
    let held =
        world.swarm(json!({"check": "false", "tasks": [task("a", "touch a")]})).exits(3).run_id();
    world.run(&["gc"]).exits(0).says("no other branch holds its work");
    world.sh(&format!("git merge -q deepcode/{held}; git branch deepcode/mine"));
    world.swarm(json!([task("b", "touch b")])).exits(0);
    assert_eq!(world.sh("git branch --format='%(refname:short)'"), "deepcode/mine\nmain");
    world.json(&["status", &held]).ends("a=landed");
}
