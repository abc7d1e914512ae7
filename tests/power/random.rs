//! Cuts at random moments of a swarm, of its resumes, and just after its end.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::machine::{FILE_SYSTEMS, Machine, Survives, job, prompt};
use crate::model::run;
use crate::support::{World, task};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const WORKERS: [&str; 4] = ["command", "native", "claude", "codex"];

/// Writes large and small files, edits one in place and deletes one. It can be run twice.
const WORK: &str = r#"#!/bin/sh -e
mkdir -p new/$1
seq -f "$1 %g" 20000 >new/$1/large
for n in 1 2 3 4 5; do echo $1 $n >new/$1/$n; done
printf $1 | dd of=old/$1 conv=notrunc 2>/dev/null
rm -f gone/$1
"#;
const BASE: &str =
    "mkdir old gone; for name in a b c d; do seq 3000 | tee old/$name >gone/$name; done";
const BY_THE_USER: &str = "mkdir mine; for n in $(seq 50); do seq $n 2000 >mine/$n; done";

fn plan(worker: &str) -> Value {
    let spec = |name: &str| {
        let mut spec = match worker {
            // Commands can be repaired with no script, so they also conflict.
            "command" => task(name, &format!("work {name}; echo {name} >>count")),
            agent => job(name, agent),
        };
        spec["needs"] = json!(if name == "d" { vec!["a"] } else { vec![] });
        spec
    };
    json!({"check": "test -s mine/50", "repairs": 20, "tasks": NAMES.map(spec)})
}

/// Has each agent do its whole job when it is next asked anything.
fn script(machine: &Machine) {
    for name in NAMES {
        machine.model().on(&prompt(name), [run(format!("$SIGNALS/../bin/work {name}"))]);
    }
}

/// The files that every run must end with, made with no deepcode.
fn expected() -> World {
    let world = World::new();
    world.install("work", WORK);
    world.sh(&format!(
        "{BASE}; {BY_THE_USER}; for name in a b c d; do work $name; done; rmdir gone"
    ));
    world
}

fn prepare(machine: &Machine, reuses_slots: bool) {
    let world = &machine.world;
    world.install("work", WORK);
    world.commit(BASE);
    if reuses_slots {
        let idle = NAMES.map(|name| task(&format!("idle-{name}"), "pause"));
        world.side_by_side(4, json!({"check": "true", "tasks": idle})).exits(0);
    }
    world.commit(BY_THE_USER);
    machine.sync();
    script(machine);
}

/// Cuts the power `cuts` times in all, going through every kind of disk, worker and slot in turn.
fn cut_at_random(seed: u64, cuts: usize) {
    let (mut random, expected) = (Rng::with_seed(seed), expected());
    let mut spans = HashMap::new();
    let (mut made, mut in_doubt) = (0, 0);
    for trial in 0.. {
        if made >= cuts {
            break;
        }
        let worker = WORKERS[trial % 4];
        let (kind, reuses_slots) = (FILE_SYSTEMS[trial / 4 % 2], (trial + trial / 8) % 2 == 0);
        // Moments are drawn from the length of a whole run on this machine.
        let span = *spans.entry(worker).or_insert_with(|| {
            let machine = Machine::new(kind, false);
            prepare(&machine, false);
            let started = Instant::now();
            machine.world.swarm(plan(worker)).exits(0);
            started.elapsed().as_micros() as u64
        });
        let machine = Machine::new(kind, random.u8(..4) == 0);
        prepare(&machine, reuses_slots);
        let (world, plan) = (&machine.world, machine.world.plan(&plan(worker)));
        let start = || match world.json(&["diff", "a"]).code {
            0 => world.start(&["resume", "--json"]),
            _ => world.start(&["swarm", "--json", &plan]),
        };
        let mut story = format!("seed {seed}, trial {trial}: {worker} on {kind:?}, cut");
        for _ in 0..random.usize(1..=2) {
            let (parent, after) = (start(), Duration::from_micros(random.u64(..span * 5 / 4)));
            let survives = random.choice([Survives::Nothing, Survives::Journal]).unwrap();
            thread::sleep(after);
            machine.cut(survives);
            parent.wait();
            script(&machine);
            made += 1;
            story.push_str(&format!(" after {after:?} ({survives:?})"));
        }
        // Printed only if the test fails.
        #[allow(clippy::print_stdout)]
        let () = println!("{story}");
        let ran = start().wait().exits(0);
        in_doubt += usize::from(ran.stdout.contains("-in-doubt"));

        let mut landed = world.landed("main");
        landed.sort();
        assert_eq!(landed, NAMES, "{ran}");
        world.sh(&format!("diff -r -x .git -x count . {} >&2", expected.repo.display()));
        if worker == "command" {
            assert_eq!(world.sh("sort count | xargs"), "a b c d");
        }
        machine.assert_whole();
    }
    assert!(cuts < 100 || in_doubt > 0, "no cut came while a task was writing");
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn a_few_random_cuts() {
    cut_at_random(1, 12);
}

#[test]
#[ignore = "takes many minutes; see docs/safety.md"]
fn two_hundred_random_cuts() {
    let seed = std::env::var("SEED").map_or(2, |seed| seed.parse().unwrap());
    cut_at_random(seed, 200);
}
