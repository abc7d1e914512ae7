//! Workers, the server and the parent that die, and links that are cut.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, HOST};
use crate::support::{Running, World, eventually, task};
use crate::{scripted, stopped_cluster};

const LEASE_MS: u32 = 4000;
/// It writes a line, and another once the test has seen that one and said `more`.
const WORK: &str = "if [ -e log ]; then echo \"$PROMPT\" | grep -o 'was l[o]st' >>log; echo $WORKER >>log; \
    signal again; await done; else echo first-$WORKER >log; await more; echo second >>log; signal written; await never; fi";

/// A run whose task `a` is at work on `w1` and has sent a checkpoint, with `w2` idle.
fn under_way() -> (World, Cluster, Running) {
    let (world, mut cluster) = stopped_cluster(2, Some(LEASE_MS));
    cluster.worker("w1").start();
    let swarm = world.start_swarm(json!({"check": "true", "tasks": [scripted("a", WORK)]}));
    eventually("a checkpoint has come", || world.run(&["diff", "a"]).stdout.contains("+first-w1"));
    cluster.worker("w2").start();
    (world, cluster, swarm)
}

/// Waits for the late work of `a`, lets the task finish, and returns what both have in `log`.
fn finish_after_late_work(world: &World, swarm: Running) -> [String; 2] {
    let late = || world.json(&["status"]).task("a")["also_saved"][0].as_str().map(String::from);
    eventually("the late work is saved", || late().is_some());
    world.signal("done");
    swarm.wait().exits(0).ends("a=landed");
    world.run(&["status"]).says("after it was cut off is saved as");
    assert_eq!(world.landed("main"), ["a"]);
    [late().unwrap().as_str(), "main"].map(|revision| world.file(revision, "log").unwrap())
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_worker_that_is_told_to_end_hands_all_its_work_back() {
    let (world, mut cluster, swarm) = under_way();
    world.signal("more");
    world.await_signals("written", 1);
    assert_eq!(cluster.worker("w1").end(Signal::TERM), 0);
    world.signal("done");
    let ran = swarm.wait().exits(0).says("without the worker w1");
    assert_eq!(world.file("main", "log").unwrap(), "first-w1\nsecond\nw2");
    assert_eq!((&ran.task("a")["attempts"], &ran.task("a")["also_saved"]), (&json!(1), &json!([])));
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_task_goes_on_from_its_checkpoint_and_a_killed_worker_brings_the_rest_when_it_is_back() {
    let (world, mut cluster, swarm) = under_way();
    cluster.workers[0].set_link(&world, false);
    world.signal("more");
    world.await_signals("written", 1);
    cluster.worker("w1").end(Signal::KILL);
    world.await_signals("again", 1);
    cluster.workers[0].set_link(&world, true);
    cluster.worker("w1").start();
    assert_eq!(
        finish_after_late_work(&world, swarm),
        ["first-w1\nsecond", "first-w1\nwas lost\nw2"]
    );
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_worker_that_is_cut_off_stops_its_agent_and_its_work_is_only_saved() {
    let (world, mut cluster, swarm) = under_way();
    cluster.workers[0].set_link(&world, false);
    world.signal("more");
    world.await_signals("again", 1);
    cluster.worker("w1").await_log("abandoned");
    assert!(
        world.processes().iter().all(|it| !it.ends_with("await never")),
        "{:?}",
        world.processes()
    );
    cluster.workers[0].set_link(&world, true);
    assert_eq!(
        finish_after_late_work(&world, swarm),
        ["first-w1\nsecond", "first-w1\nwas lost\nw2"]
    );
    let refs =
        format!("git -C {} for-each-ref refs/deepcode", cluster.workers[0].mirror().display());
    eventually("the worker has let go of it", || world.sh(&refs).is_empty());
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_killed_parent_has_the_last_checkpoint_and_resumes() {
    let (world, mut cluster, swarm) = under_way();
    swarm.kill();
    let saved = world.json(&["status"]).ends("a=stopped").field("a", "saved");
    assert_eq!(world.file(&saved, "log").unwrap(), "first-w1");
    world.signal("more");
    cluster.worker("w1").await_log("saved");
    let is_listed = || world.run(&["workers"]).stdout.contains(&format!("keeps {saved}"));
    eventually("the worker lists it", is_listed);
    let [late, landed] = finish_after_late_work(&world, world.start(&["resume", "--json"]));
    assert!(late.ends_with("second") && landed.starts_with("first-w1\nwas lost\nw"), "{landed}");
    assert_eq!(cluster.streams(&world).len(), 0);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn the_jobs_that_a_killed_parent_left_in_the_queue_take_up_no_place() {
    let (world, mut cluster) = stopped_cluster(1, Some(LEASE_MS));
    cluster.worker("w1").args = ["--jobs", "1"].map(String::from).into();
    cluster.start_workers();
    let tasks = ["a", "b", "c"].map(|name| task(name, "signal began; await never"));
    let swarm = world.start_swarm(json!({"tasks": tasks}));
    let waiting = || {
        let report =
            world.sh(&format!("curl -s --noproxy '*' 'http://{HOST}:8222/jsz?consumers=1'"));
        report.matches("\"num_pending\": 2").count()
    };
    world.await_signals("began", 1);
    eventually("two jobs wait", || waiting() == 1);
    swarm.kill();
    world.swarm(json!({"tasks": [task("d", "touch d"), task("e", "touch e")]})).exits(0);
    assert_eq!(waiting(), 1);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_restart_of_the_server_disturbs_no_attempt() {
    let (world, mut cluster) = stopped_cluster(1, None);
    cluster.start_workers();
    let work = task(
        "a",
        "signal began; await go; echo meanwhile; head -c 500000 /dev/urandom >a; signal ended",
    );
    let swarm = world.start_swarm(json!({"check": "true", "tasks": [work]}));
    world.await_signals("began", 1);
    cluster.kill_server();
    world.signal("go");
    world.await_signals("ended", 1);
    cluster.start_server(&world);
    swarm.wait().exits(0);
    assert_eq!(world.signals("began").len(), 1);
    assert_eq!(world.run(&["logs", "a"]).stdout.matches("\nmeanwhile\n").count(), 1);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_run_outlives_the_servers_storage_and_a_check_its_worker() {
    let (world, mut cluster) = stopped_cluster(2, Some(LEASE_MS));
    cluster.worker("w1").start();
    let check = "test ! -e a || { signal checking; await go; }";
    let swarm = world.start_swarm(json!({"check": check, "tasks": [task("a", "touch a")]}));
    world.await_signals("checking", 1);
    cluster.kill_server();
    world.sh("rm -r ../server");
    cluster.start_server(&world);
    world.await_signals("checking", 2);
    cluster.worker("w1").end(Signal::KILL);
    cluster.worker("w2").start();
    world.await_signals("checking", 3);
    world.signal("go");
    swarm.wait().exits(0).ends("a=landed");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_stop_does_not_wait_for_a_server_that_is_gone() {
    let (world, mut cluster, swarm) = under_way();
    cluster.kill_server();
    swarm.send(Signal::INT);
    let saved = swarm.wait().exits(130).field("a", "saved");
    assert_eq!(world.file(&saved, "log").unwrap(), "first-w1");
}

/// `FAULTS=100` is the long form, and `SEED` chooses another sequence.
#[test]
#[ignore = "needs a server: run .ci/remote"]
fn every_task_lands_exactly_once_through_random_faults() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (faults, seed): (u64, u64) = (setting("FAULTS", 12), setting("SEED", 1));
    let (mut random, lease) = (fastrand::Rng::with_seed(seed), 2000);
    let (world, mut cluster) = stopped_cluster(3, Some(lease as u32));
    cluster.workers.iter_mut().for_each(|worker| worker.args = vec!["--jobs=2".into()]);
    cluster.start_workers();
    // Each fault lets two more tasks finish, so that work is at every stage when the next one comes.
    let names: Vec<_> = (0..2 * faults).map(|number| format!("t{number}")).collect();
    let tasks = names.iter().enumerate().map(|(number, name)| {
        let end = format!("await {}; sleep 0.{}", number / 2, random.u8(..10));
        match number % 2 {
            0 => task(name, &format!("echo {name} >>{name}; {end}")),
            _ => scripted(name, &format!("echo {name} >{name}; {end}")),
        }
    });
    let mut swarm =
        world.start_swarm(json!({"check": "sleep 0.2", "tasks": Vec::from_iter(tasks)}));
    eventually("the run has begun", || world.run(&["status"]).code == 0);

    let mut pause = |most: u64| thread::sleep(Duration::from_millis(random.u64(..most)));
    let mut choice = fastrand::Rng::with_seed(seed + 1);
    for fault in 0..faults {
        world.signal(&fault.to_string());
        pause(lease / 2);
        let worker = &mut cluster.workers[choice.usize(..3)];
        match choice.u8(..5) {
            kind @ (0 | 1) => {
                worker.end(if kind == 0 { Signal::KILL } else { Signal::TERM });
                pause(lease);
                worker.start();
            }
            2 => {
                worker.set_link(&world, false);
                pause(3 * lease);
                worker.set_link(&world, true);
            }
            3 => {
                cluster.kill_server();
                pause(3 * lease);
                cluster.start_server(&world);
            }
            _ => {
                drop(swarm);
                swarm = world.start(&["resume", "--json"]);
            }
        }
        // It also ends if it was started while it could reach no worker.
        if swarm.has_ended() {
            swarm = world.start(&["resume", "--json"]);
        }
    }
    let mut ran = swarm.wait();
    for _ in 0..10 {
        if ran.code != 0 {
            ran = world.json(&["resume"]);
        }
    }
    ran.exits(0);
    let mut landed = world.landed("main");
    landed.sort_by_key(|name| name[1..].parse::<u32>().unwrap());
    assert_eq!(landed, names);
    names.iter().for_each(|name| assert_eq!(&world.file("main", name).unwrap(), name));
    drop(cluster);
    world.assert_clean();
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_worker_that_is_broken_or_lacks_the_checks_tool_stops_and_blames_nobody() {
    let (world, mut cluster) = stopped_cluster(3, None);
    cluster.workers.iter_mut().for_each(|worker| worker.args = vec!["--jobs=2".into()]);
    cluster.start_workers();
    cluster.workers[0].world.sh("rm -rf ~/deepcode-slots; touch ~/deepcode-slots");
    cluster.workers[2].world.install("our-tests", "#!/bin/sh\nsleep 1\n");
    let tasks = Vec::from_iter(
        ["a", "b", "c", "d", "e"].map(|it| task(it, &format!("sleep 1; touch {it}"))),
    );
    let ran = world.swarm(json!({"check": "our-tests", "repairs": 0, "tasks": tasks})).exits(0);
    assert_eq!(ran.says("without the worker w1").json()["flaky_checks"], 0);

    let plan = json!({"check": "test ! -e f || no-such-tool", "repairs": 0, "tasks": [task("f", "touch f")]});
    world.swarm(plan).ends("f=rejected").says("exit code 127, on w");
    world
        .run(&["swarm", "--runs-on", "w1", "--command", "touch g"])
        .exits(1)
        .says("on the worker w1: ");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_parent_that_was_asleep_is_given_the_work_that_was_done_meanwhile() {
    let (world, mut cluster, swarm) = under_way();
    swarm.send(Signal::STOP);
    world.signal("more");
    cluster.worker("w1").await_log("saved");
    thread::sleep(Duration::from_millis(2 * u64::from(LEASE_MS)));
    swarm.send(Signal::CONT);
    let [late, landed] = finish_after_late_work(&world, swarm);
    assert!(late.ends_with("second") && landed.starts_with("first-w1\nwas lost\nw"), "{landed}");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_shutdown_that_signals_all_of_a_workers_processes_fails_no_task_and_no_check() {
    let (world, mut cluster) = stopped_cluster(2, None);
    cluster.worker("w1").start();
    // They outlast a polite request to end.
    let wait = "trap '' TERM; signal waiting; until [ -e $SIGNALS/go ]; do sleep 0.1; done";
    let checked = json!({"name": "b", "command": "touch b", "check": wait});
    let tasks = [task("a", &format!("touch a; {wait}")), checked];
    let swarm = world.start_swarm(json!({"check": wait, "repairs": 0, "tasks": tasks}));
    world.await_signals("waiting", 3);
    cluster.worker("w2").start();
    let mut own = world.running();
    own.retain(|(_, line)| line.contains("--name w1") || line.contains("__supervise"));
    own.sort_by_key(|(_, line)| line.contains("__supervise"));
    for (id, line) in own {
        let signal = if line.contains("__supervise") { Signal::KILL } else { Signal::TERM };
        rustix::process::kill_process(id, signal).ok();
    }
    world.await_signals("waiting", 6);
    world.signal("go");
    assert_eq!(swarm.wait().exits(0).json()["red_base"], json!(null));
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_task_whose_setup_or_check_cannot_run_on_one_worker_moves_and_fails_only_on_the_last() {
    let (world, mut cluster) = stopped_cluster(3, None);
    cluster.workers[2].world.install("tool", "#!/bin/sh\n");
    cluster.workers.iter_mut().for_each(|worker| worker.args = vec!["--jobs=1".into()]);
    cluster.start_workers();
    let tasks = ["a", "b", "c"].map(|name| task(name, &format!("echo $WORKER >{name}")));
    let ran = world.swarm(json!({"setup": "tool", "tasks": tasks})).exits(0);
    assert_eq!(
        (world.sh("cat a b c | xargs").as_str(), &ran.task("a")["attempts"]),
        ("w3 w3 w3", &json!(1))
    );

    let checked = |name| json!({"name": name, "command": format!("touch {name}"), "check": "tool"});
    world.swarm(json!({"repairs": 0, "tasks": (["d", "e", "f"].map(checked))})).exits(0);

    // Its check is missing by its own fault, on the one worker where `setup` works.
    let work = "if [ $DEEPCODE_ATTEMPT = 2 ]; then echo true >own; chmod +x own; else touch g; fi";
    let own = json!({"name": "g", "agent": "script", "prompt": work, "check": "./own"});
    let setup = "test -e $SIGNALS/first || { echo $WORKER >$SIGNALS/first; exit; }; test $WORKER = $(cat $SIGNALS/first)";
    world.swarm(json!({"setup": setup, "tasks": [own]})).exits(0);

    world.commit("echo .env | tee .worktreeinclude >.gitignore; touch .env");
    let setup = "signal tried; cat .env";
    let ran = world.swarm(json!({"setup": setup, "tasks": [task("a", "true")]})).ends("a=failed");
    assert!(ran.field("a", "reason").contains("only with `send_included`"), "{ran}");
    assert_eq!(world.signals("tried").len(), 3);
}
