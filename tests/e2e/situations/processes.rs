//! A task cannot outlive its end, or flood its parent.

use serde_json::json;

use crate::support::{World, eventually, task};

const LINGER: &str = "setsid sleep 300 & (trap '' TERM; signal deaf; exec sleep 301) & await deaf";

fn sleepers(world: &World) -> usize {
    world.processes().iter().filter(|line| line.starts_with("sleep 30")).count()
}

#[test]
fn no_process_outlives_its_task() {
    let world = World::new();
    let swarm = world.start_swarm(json!([
        task("a", &format!("{LINGER}; await seen; touch a")),
        {"name": "b", "command": "signal next; await go", "needs": "a"},
    ]));
    eventually("both linger", || sleepers(&world) == 2);
    world.signal("seen");
    world.await_signals("next", 1);
    assert_eq!(sleepers(&world), 0);
    world.signal("go");
    swarm.wait().exits(0);
}

#[test]
fn no_process_outlives_a_killed_parent() {
    let world = World::new();
    let swarm =
        world.start_swarm(json!([task("a", &format!("{LINGER}; trap '' TERM; await never"))]));
    eventually("both linger", || sleepers(&world) == 2);
    swarm.kill();
    world.assert_clean();
}

#[test]
fn a_flood_of_output_takes_bounded_memory_and_disk() {
    let world = World::new();
    let flood = "yes $(seq 30) | head -c 1000000000; head -c 100000000 /dev/zero | tr '\\0' x >&2
                 printf '\\377\\376 the end\\n'; signal flooded; await go; touch a";
    let swarm = world.start_swarm(json!([task("a", flood)]));
    world.await_signals("flooded", 1);
    let peak_kb = world.sh(&format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", swarm.id()));
    assert!(peak_kb.parse::<u32>().unwrap() < 90_000, "{peak_kb} kB");
    world.signal("go");
    swarm.wait().exits(0).ends("a=landed");
    let stored_mb = world.sh("du -sm .git/deepcode | cut -f1");
    assert!(stored_mb.parse::<u32>().unwrap() < 40, "{stored_mb} MB");
    assert!(world.run(&["logs", "a"]).exits(0).stdout.contains("the end"));
}
