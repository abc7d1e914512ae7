//! Killing the parent at every step, and at random moments.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{World, task};

/// Runs `args`, killed at the crash point `point`. Returns false if it ran out of points first.
pub fn crash_at(world: &mut World, point: u32, args: &[&str]) -> bool {
    world.env.push(("DEEPCODE_CRASH_AT".into(), point.to_string().into()));
    let ran = world.run(args);
    world.env.pop();
    assert!(matches!(ran.code, 0 | -9), "{ran}");
    ran.code == -9
}

/// Resumes, and checks that each of `names` landed once, in the checkout too.
#[track_caller]
fn resume(world: &World, plan: &str, names: &[&str], context: &str) {
    let mut ran = world.json(&["resume"]);
    if ran.stderr.contains("no runs yet") {
        ran = world.json(&["swarm", plan]);
    }
    assert_eq!(ran.code, 0, "{context}: {ran}");
    let mut landed = world.landed("main");
    landed.sort();
    assert_eq!(landed, names, "{context}");
    assert_eq!(
        world.sh("git branch --format='%(refname:short)'; ls .git | grep 'lock\\|index.' || :"),
        "main",
        "{context}"
    );
    world.assert_clean();
}

fn busy_repository() -> World {
    let world = World::new();
    world.commit("mkdir old; echo x >old/gone; echo 1 >count");
    world
}

#[test]
fn after_a_crash_at_any_step_the_task_lands_once_and_finished_work_is_kept() {
    let work =
        "echo + >>count; rm -r old; mkdir new; echo $DEEPCODE_ATTEMPT >new/file; signal finished";
    let mut ran_twice = 0;
    for point in 1.. {
        let mut world = busy_repository();
        let plan = world.plan(&json!({"check": "test -f count", "tasks": [task("a", work)]}));
        if !crash_at(&mut world, point, &["swarm", &plan]) {
            assert!(point > 30, "only {point} crash points were compiled in");
            break;
        }
        resume(&world, &plan, &["a"], &format!("crash point {point}"));
        assert_eq!(world.sh("cat count; ls"), "1\n+\nREADME\ncount\nnew", "crash point {point}");
        if world.signals("finished").len() > 1 {
            ran_twice += 1;
            assert_ne!(
                world.sh("git for-each-ref 'refs/deepcode/*/a/1'"),
                "",
                "crash point {point}"
            );
        }
    }
    // Only the base's check, beside the task, can crash between the command's end and its record.
    assert!(ran_twice <= 3, "the command ran twice after {ran_twice} crashes");
}

#[test]
fn after_a_crash_at_any_step_of_landing_held_work_the_users_edits_are_intact() {
    for point in 1.. {
        let mut world = busy_repository();
        world.sh("echo mine >>count");
        world.swarm(json!([task("a", "echo + >>count; rm -r old; touch new")])).exits(3);
        world.sh("git checkout -q count; touch later; git add later; git commit -qm later; echo edit >>README");
        if !crash_at(&mut world, point, &["land"]) {
            break;
        }
        world.json(&["land"]).exits(0).ends("a=landed");
        assert_eq!(world.landed("main"), ["a"], "crash point {point}");
        let state = world
            .sh("git status --porcelain; git branch --format='%(refname:short)'; cat count; ls");
        assert_eq!(
            state, " M README\nmain\n1\n+\nREADME\ncount\nlater\nnew",
            "crash point {point}"
        );
    }
}

/// Kills a swarm with conflicts and needs, and then each resume, `kills` times in all.
fn kill_at_random(seed: u64, kills: u32) {
    let mut random = fastrand::Rng::with_seed(seed);
    let names = ["a", "b", "c", "d", "e", "f"];
    let spec = |name: &&str| -> Value {
        let needs = if *name == "f" { vec!["a", "d"] } else { vec![] };
        let file = if *name < "d" { "count" } else { name };
        json!({"name": name, "command": format!("echo {name} >>{file}"), "needs": needs})
    };
    let plan = json!({"check": "test -f count", "repairs": 50, "tasks": names.iter().map(spec).collect::<Vec<_>>()});
    // Moments are drawn from the length of a whole run on this machine.
    let started = Instant::now();
    busy_repository().swarm(plan.clone()).exits(0);
    let mut span = started.elapsed().as_micros() as u64;

    let mut killed = 0;
    while killed < kills {
        let world = busy_repository();
        let plan = world.plan(&plan);
        for args in [&["swarm", &plan][..], &["resume"], &["resume"]] {
            let parent = world.start(args);
            thread::sleep(Duration::from_micros(random.u64(..span * 2 / 3)));
            let was_running = parent.kill().code == -9;
            killed += u32::from(was_running);
            // The machine may have been busier when that length was taken.
            if !was_running && args[0] == "swarm" {
                span /= 2;
            }
        }
        resume(&world, &plan, &names, &format!("seed {seed}, kill {killed}"));
        assert_eq!(world.sh("sort count; cat d e f"), "1\na\nb\nc\nd\ne\nf");
    }
}

#[test]
fn a_few_random_kills() {
    kill_at_random(1, 12);
}

#[test]
#[ignore = "takes minutes; see docs/safety.md"]
fn two_hundred_random_kills() {
    kill_at_random(2, 200);
}
