//! Cuts at chosen moments.

use serde_json::json;

use crate::machine::{FILE_SYSTEMS, FileSystem, Machine, Survives, job, prompt};
use crate::model::{Gate, Step, run};
use crate::support::task;

fn every_cut() -> impl Iterator<Item = (FileSystem, Survives)> {
    let cuts = |kind| [Survives::Nothing, Survives::Journal].map(|survives| (kind, survives));
    FILE_SYSTEMS.into_iter().flat_map(cuts)
}

/// Has `agent` write `half`, and cuts the power while it waits for the model.
fn cut_in_mid_turn(machine: &Machine, agent: &str, cut: impl FnOnce()) {
    let (world, gate) = (&machine.world, Gate::default());
    world.solo("touch earlier").exits(0);
    // The user's git flushes none of this commit. Their files are their editor's business.
    world
        .commit("mkdir mine; for n in $(seq 50); do seq $n 999 >mine/$n; done; sync mine/* mine .");
    machine.model().on(&prompt("b"), [run("seq 9999 >half"), Step::Wait(gate.clone())]);
    let swarm = world.start_swarm(json!([job("b", agent)]));
    gate.await_arrivals(1);
    cut();
    swarm.wait();
    gate.open();
}

fn newest_request(machine: &Machine) -> String {
    machine.model().requests().pop().unwrap().user_messages().join("\n")
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn only_what_an_agent_writes_again_after_a_cut_lands() {
    for agent in ["native", "claude", "codex"] {
        for (kind, survives) in every_cut() {
            let machine = Machine::new(kind, false);
            cut_in_mid_turn(&machine, agent, || machine.cut(survives));
            machine.model().on("lost power", [run("test ! -e half && seq 9999 >whole")]);
            let ran = machine.world.json(&["resume"]).exits(0).ends("b=landed");
            assert_eq!(
                machine.world.sh("git diff --name-only main~ main; tail -1 whole"),
                "whole\n9999"
            );
            machine.assert_whole();
            let told = newest_request(&machine);
            assert!(told.contains("lost power") && !told.contains("mine/"), "{told}");
            if matches!(survives, Survives::Journal) {
                let apart = ran.task("b")["also_saved"][0].as_str().unwrap().to_owned();
                assert_eq!(
                    machine.world.sh(&format!("git diff --name-only {apart}~ {apart}")),
                    "half"
                );
                assert!(told.contains("- half"), "{told}");
                machine.world.run(&["status"]).says("when the power was cut");
            }
        }
    }
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn an_agent_that_does_not_redo_its_work_has_failed() {
    let machine = Machine::new(FileSystem::Ext4, false);
    cut_in_mid_turn(&machine, "native", || machine.cut(Survives::Journal));
    machine.world.json(&["resume"]).exits(1).ends("b=failed").says("did not redo");
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn after_every_process_is_killed_work_goes_on_from_its_files_even_in_another_namespace() {
    let machine = Machine::new(FileSystem::Xfs, false);
    cut_in_mid_turn(&machine, "claude", || machine.kill_all());
    machine.world.sh("unshare --mount deepcode resume");
    assert_eq!(machine.world.sh("tail -1 half"), "9999");
    assert!(!newest_request(&machine).contains("lost power"));
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn mail_that_an_agent_had_read_before_a_cut_is_given_again() {
    let (machine, gate) = (Machine::new(FileSystem::Ext4, false), Gate::default());
    machine.model().on(&prompt("a"), [run("echo 1 >one")]);
    machine.world.swarm(json!([job("a", "claude")])).exits(0);
    machine.model().on("Now add two", [run("echo 2 >two"), Step::Wait(gate.clone())]);
    machine.world.run(&["send", "a", "Now add two"]).exits(0);
    gate.await_arrivals(1);
    machine.cut(Survives::Journal);
    machine.model().on("lost power", [run("echo 2 >two")]);
    machine.world.json(&["resume"]).exits(0);
    let told = newest_request(&machine);
    assert!(told.split_once("lost power").unwrap().1.contains("Now add two"), "{told}");
    assert_eq!(machine.world.sh("cat one two"), "1\n2");
    gate.open();
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn what_has_landed_is_whole_after_a_cut_with_no_resume() {
    for (kind, survives) in every_cut() {
        // The second is more files than are flushed one by one.
        for count in [3, 700] {
            let machine = Machine::new(kind, false);
            let work = format!(
                "mkdir -p a/b; for n in $(seq {count}); do seq $n 999 >a/b/$n; done; rm README"
            );
            machine.world.swarm(json!({"check": "true", "tasks": [task("a", &work)]})).exits(0);
            machine.cut(survives);
            assert_eq!(machine.world.sh("ls; tail -1 a/b/3"), "a\n999");
            machine.assert_whole();
            machine.world.sh("git gc -q");
            machine.world.json(&["status"]).ends("a=landed");
        }
    }
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn held_work_secrets_and_large_files_are_whole_after_a_cut() {
    for (kind, survives) in every_cut() {
        let machine = Machine::new(kind, true);
        let world = &machine.world;
        world.commit("git lfs install; git lfs track '*.bin'");
        machine.sync();
        let tasks = [task("a", "seq 9999 >a.bin; echo KEY=dummy >.env")];
        let ran = world.swarm(json!({"review": true, "tasks": tasks})).ends("a=held");
        machine.cut(survives);
        assert_eq!(world.sh(&format!("cat {}/.env", ran.field("a", "withheld_in"))), "KEY=dummy");
        world.json(&["land"]).ends("a=landed");
        assert_eq!(world.sh("git lfs fsck >&2; tail -1 a.bin"), "9999");
    }
}

#[test]
#[ignore = "needs root and the real CLIs: run .ci/power"]
fn a_warm_folder_outlasts_a_clean_restart_and_not_a_cut() {
    for kind in FILE_SYSTEMS {
        let machine = Machine::new(kind, false);
        let world = &machine.world;
        world.commit("echo target >.gitignore");
        machine.sync();
        let check = "if [ -e target ]; then signal warm; test -s target/built; else mkdir target; seq 9999 >target/built; fi";
        let land = |name: &str| {
            world.sh("rm -f $SIGNALS/warm");
            let ran = world
                .swarm(json!({"check": check, "tasks": [task(name, &format!("touch {name}"))]}));
            assert_eq!(ran.exits(0).json()["saved_edits"], json!([]));
        };
        land("a");
        machine.cut(Survives::Journal);
        land("b");
        machine.restart();
        land("c");
        // The base had passed before, so this was the slot's first check since the restart.
        assert_eq!(world.signals("warm").len(), 1);
    }
}
