//! What a user sees of a run whose work is done elsewhere.

use serde_json::json;

use crate::support::{eventually, task};
use crate::{cluster, scripted, stopped_cluster};

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn tasks_and_checks_run_on_three_workers_and_leave_nothing_on_the_server() {
    let (world, mut cluster) = stopped_cluster(3, None);
    cluster.workers.iter_mut().for_each(|worker| worker.args = vec!["--jobs=1".into()]);
    cluster.start_workers();
    let work = |name| task(name, &format!("pause; echo $WORKER >{name}"));
    let last = json!({"name": "d", "needs": ["a", "b"], "command": "cat a b >d"});
    let plan =
        json!({"check": "test -n \"$WORKER\"", "tasks": [work("a"), work("b"), work("c"), last]});
    let swarm = world.start_swarm(plan);
    world.await_signals("paused", 3);
    world.run(&["workers"]).exits(0).says("w3      1 of 1").says("/a\n");
    assert_eq!(cluster.streams(&world).len(), 2);
    world.signal("unpaused");

    let ran = swarm.wait().exits(0).ends("a=landed b=landed c=landed d=landed");
    let mut places = ["a", "b", "c"].map(|name| world.file("main", name).unwrap());
    assert_eq!(places, ["a", "b", "c"].map(|name| ran.field(name, "worker")));
    assert_eq!(world.file("main", "d").unwrap(), places[..2].join("\n"));
    world.run(&["status"]).says(&format!("on {}", places[0]));
    world.run(&["logs", "--check"]).says(", on w");
    places.sort();
    assert_eq!(places, ["w1", "w2", "w3"]);
    assert_eq!(
        world.sh("git log -1 --format='%an %cn'; git worktree list | wc -l"),
        "Test Test\n1"
    );
    assert_eq!(cluster.streams(&world).len(), 0);
    world.run(&["doctor"]).says("with w1, w2");
    world.run(&["doctor", "--remote", "localhost"]).exits(2).says("cannot reach the server");
    world.run(&["logs", "a"]).says(&ran.field("a", "worker"));
    drop(cluster);
    world.assert_clean();
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn labels_choose_the_worker_for_a_task_and_for_the_check() {
    let (world, mut cluster) = stopped_cluster(2, None);
    cluster.worker("w1").args = vec!["--label=gpu".into()];
    cluster.worker("w2").args = vec!["--label=ci".into()];
    cluster.start_workers();
    world.commit("mkdir tests; echo 'test -e README' >tests/test_a.sh");
    let on = |name, place, more| json!({"name": name, "runs_on": place, "command": format!("echo ${{WORKER-here}} >{name}; {more}")});
    // An edit of a test has the run's check run on the old tests, from within the attempt.
    let edit = "echo true >>tests/test_a.sh";
    let tasks =
        [on("a", "gpu", edit), on("b", "local", "echo true >tests/test_b.sh"), on("c", "w2", "")];
    let check = "echo ${WORKER-here} >>$SIGNALS/checked; sh tests/test_a.sh";
    let ran = world.swarm(json!({"check": check, "check_runs_on": "ci", "tasks": tasks})).exits(0);
    assert_eq!(["a", "b", "c"].map(|it| world.file("main", it).unwrap()), ["w1", "here", "w2"]);
    assert_eq!(
        (&ran.task("a")["base_tests"], &ran.task("b")["worker"]),
        (&json!("passed"), &json!(null))
    );
    assert_eq!(world.sh("sort -u $SIGNALS/checked"), "w2");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_worker_is_sent_only_what_it_lacks_and_keeps_its_slots_warm() {
    let (world, mut cluster) = cluster(1);
    world.commit("head -c 6000000 /dev/urandom >large; echo target >.gitignore");
    let work = "mkdir -p target; echo x >>target/count; cp target/count count";
    world.solo(&format!("{work}; head -c 2000000 /dev/urandom >made")).exits(0);
    let first = cluster.workers[0].bytes(&world).0;
    cluster.worker("w1").end(rustix::process::Signal::TERM);
    cluster.worker("w1").start();
    world.solo(work).exits(0);
    world.solo(work).exits(0);
    let more = cluster.workers[0].bytes(&world).0 - first;
    assert!(first > 6_000_000 && more < 2_500_000, "{first} bytes, and then {more}");
    assert_eq!(world.file("main", "count").unwrap(), "x\nx\nx");
    assert_eq!(world.sh("wc -c <made"), "2000000");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn output_diffs_mail_and_overlaps_are_live() {
    let (world, _cluster) = cluster(2);
    let work = |name| {
        task(
            name,
            &format!(
                "echo {name} >README; echo said-{name}; deepcode send parent hello-{name}; await go"
            ),
        )
    };
    let swarm = world.start_swarm(json!({"repairs": 0, "tasks": [work("a"), work("b")]}));
    let shows =
        |args: &[&str], text: &str| eventually(text, || world.run(args).stdout.contains(text));
    shows(&["logs", "a"], "said-a\n");
    shows(&["diff", "b"], "+b\n");
    shows(&["inbox", "--all"], "hello-b");
    shows(&["status"], "overlaps with b in README");
    world.signal("go");
    let mut states: Vec<_> = swarm.wait().exits(1).states().into_iter().map(|it| it.1).collect();
    states.sort();
    assert_eq!(states, ["conflict", "landed"]);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_flood_of_output_is_cut_and_its_end_is_kept() {
    let (world, _cluster) = cluster(1);
    world.solo("yes flood | head -c 60000000; echo the-end; touch a").exits(0);
    let log = world.run(&["logs", "a"]).says("\nthe-end").says("left out");
    assert!(log.stdout.len() < 4 << 20);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_stopped_run_has_its_work_here_and_goes_on_with_or_without_workers() {
    let (world, mut cluster) = cluster(1);
    let work = |name| {
        scripted(name, &format!("echo ${{WORKER-here}} >>{name}; signal at-work; await {name}"))
    };
    let swarm = world.start_swarm(json!([work("a"), work("b")]));
    world.await_signals("at-work", 2);
    world.run(&["stop"]).exits(0);
    let ran = swarm.wait().ends("a=stopped b=stopped");
    assert_eq!(world.file(&ran.field("a", "saved"), "a").unwrap(), "w1");
    eventually("nothing is left running", || {
        world.processes().iter().all(|it| !it.contains("await"))
    });

    world.signal("a");
    let resumed = world.start(&["resume"]);
    world.await_state("a", "landed");
    world.await_signals("at-work", 4);
    world.run(&["stop"]).exits(0);
    resumed.wait();
    cluster.kill_server();
    world.signal("b");
    world.run(&["resume"]).exits(2).says("cannot reach the server").says("--local");
    world.json(&["resume", "--local"]).exits(0);
    assert_eq!(["a", "b"].map(|it| world.file("main", it).unwrap()), ["w1\nw1", "w1\nw1\nhere"]);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_conflict_is_repaired_on_another_worker() {
    let (world, mut cluster) = stopped_cluster(2, None);
    cluster.worker("w1").start();
    let script = "if grep -q '^<<<' README; then echo both-$WORKER >README; else echo late >README; signal written; await go; fi";
    let swarm = world.start_swarm(json!({"repairs": 0, "tasks": [scripted("late", script)]}));
    world.await_signals("written", 1);
    world.commit("echo user >README");
    world.signal("go");
    swarm.wait().ends("late=conflict");
    cluster.worker("w2").start();
    cluster.worker("w1").end(rustix::process::Signal::TERM);
    world.json(&["retry", "late"]).exits(0);
    assert_eq!(world.file("main", "README").unwrap(), "both-w2");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_spawn_a_stash_and_a_withheld_file_come_back() {
    let (world, _cluster) = cluster(1);
    let work = "echo aside >README; git stash -q; echo KEY=dummy >.env; touch a";
    world.run(&["spawn", "a", "--command", work, "--runs-on", "w1"]).exits(0);
    let ran = world.json(&["wait"]).ends("a=landed");
    let stash = ran.task("a")["also_saved"][0].as_str().unwrap().to_owned();
    assert_eq!(world.file(&stash, "README").unwrap(), "aside");
    assert_eq!(world.sh(&format!("cat {}/.env", ran.field("a", "withheld_in"))), "KEY=dummy");
    assert_eq!(world.file("main", ".env"), None);
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn uncommitted_edits_and_a_scheduled_job_use_workers() {
    let (world, _cluster) = cluster(1);
    world.sh("echo draft >notes");
    let work = "echo $WORKER >>notes";
    world
        .run(&["swarm", "--uncommitted", "--command", work, "--check", "grep -q draft notes"])
        .exits(0);
    assert_eq!(world.sh("cat notes; rm notes"), "draft\nw1");

    let plan = world.plan(&json!({"into": "nightly", "tasks": [task("a", work)]}));
    world.run(&["schedule", "add", "job", "--cron", "0 2 * * *", &plan]).exits(0);
    world.run(&["schedule", "run", "job"]).exits(0);
    assert_eq!(world.file("nightly", "notes").unwrap(), "w1");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn a_large_file_crosses_the_link_once_and_leaves_no_blob_behind() {
    let (world, cluster) = cluster(1);
    let work = "head -c 3000000 /dev/urandom >large; for n in 1 2 3; do echo step-$n >step; await $n; done";
    let next = json!({"name": "b", "needs": ["a"], "command": "wc -c <large >size; pause"});
    let swarm = world.start_swarm(json!([task("a", work), next]));
    for step in ["1", "2", "3"] {
        let is_shown = || world.run(&["diff", "a"]).stdout.contains(&format!("+step-{step}"));
        eventually("the checkpoint has come", is_shown);
        world.signal(step);
    }
    world.await_signals("paused", 1);
    let state = world.sh("curl -s 'http://10.9.0.1:8222/jsz?streams=true'");
    let state: serde_json::Value = serde_json::from_str(&state).unwrap();
    let mut streams = state["account_details"][0]["stream_detail"].as_array().unwrap().iter();
    let blobs = streams.find(|it| it["name"].as_str().unwrap().starts_with("OBJ_")).unwrap();
    assert!(blobs["state"]["messages"] == 0 && blobs["state"]["last_seq"] != 0, "{blobs}");
    world.signal("unpaused");
    swarm.wait().exits(0);
    let (to, from) = cluster.workers[0].bytes(&world);
    assert!(to < 1_000_000 && from < 4_000_000, "{to} bytes to the worker, and {from} from it");
}

#[test]
#[ignore = "needs a server: run .ci/remote"]
fn two_runs_on_one_worker_each_keep_their_target() {
    let (world, _cluster) = cluster(1);
    let first =
        json!({"check": "git rev-parse --verify main", "tasks": [task("a", "pause; touch a")]});
    world
        .meanwhile(first, "deepcode swarm --into other --command 'git rev-parse other >b'")
        .exits(0);
}
