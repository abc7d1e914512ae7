//! Checks that run at once, and work that starts before a verdict.

use serde_json::{Value, json};

use crate::support::{World, eventually, task};

fn needing(name: &str, need: &str, command: &str) -> Value {
    json!({"name": name, "command": command, "needs": need})
}

/// Passes on the base at once. With `a` it waits for the signal `go`, and fails if `a` is bad.
const SLOW_ON_A: &str = "[ ! -e a ] || { signal checking; await go; ! grep bad a; }";
const BAD_AT_FIRST: &str = "if [ $DEEPCODE_ATTEMPT = 1 ]; then echo bad; else echo good; fi >a";

fn events(world: &World, kind: &str) -> usize {
    world.run(&["events"]).stdout.matches(&format!("\"{kind}\"")).count()
}

#[test]
fn a_later_tree_is_checked_meanwhile_and_its_pass_cancels_the_earlier_check() {
    let world = World::new();
    let check = "if [ -e a ] && [ ! -e b ]; then signal checking; await never; fi";
    let tasks = [task("a", "touch a"), task("b", "await checking; touch b")];
    let ran = world.swarm(json!({"check": check, "check_jobs": 2, "tasks": tasks}));
    assert_eq!(ran.exits(0).ends("a=landed b=landed").json()["check_runs"], 2);
    assert_eq!((events(&world, "check_cancelled"), world.processes()), (1, Vec::new()));
    world.run(&["report", "-o", "../report.html"]).exits(0);
    let page = std::fs::read_to_string(world.root.join("report.html")).unwrap();
    assert_eq!(page.matches(">checks<").count(), 2, "each has a lane");
    assert!(page.contains(": cancelled"));
}

#[test]
fn checks_that_could_meet_in_a_server_of_the_users_run_one_at_a_time() {
    for (network, are_apart) in [(json!([]), true), (json!(["localhost:5432"]), false)] {
        let world = World::new();
        let is_parallel = are_apart && world.run(&["doctor"]).stdout.contains("full (");
        let stay = if is_parallel { "await second" } else { "sleep 1" };
        let check = format!(
            "d=$(mktemp -dp $SIGNALS run.XXXXXX); ls -d $SIGNALS/run.* | wc -l >>$SIGNALS/counts
            if [ -e b ]; then signal second; elif [ -e a ]; then signal checking; {stay}; else sleep 2; fi
            rmdir $d"
        );
        let tasks = [task("a", "touch a"), task("b", "await checking; touch b")];
        world.swarm(json!({"check": check, "network": network, "tasks": tasks})).exits(0);
        let most = world.signals("counts").into_iter().max().unwrap();
        assert_eq!(most, if is_parallel { "2" } else { "1" });
    }
}

#[test]
fn a_dependent_starts_before_the_verdict_unless_it_is_told_to_wait() {
    let world = World::new();
    let tasks = [
        task("a", "echo good >a"),
        needing("b", "a", "cp a b"),
        needing("c", "b", "cp b c; signal go"),
    ];
    world
        .swarm(json!({"check": SLOW_ON_A, "tasks": tasks}))
        .exits(0)
        .ends("a=landed b=landed c=landed");
    assert_eq!(world.landed("main"), ["a", "b", "c"]);

    let world = World::new();
    let tasks = [task("a", "echo good >a"), needing("b", "a", "[ -e $SIGNALS/go ] && cp a b")];
    let swarm = world.start_swarm(json!({"check": SLOW_ON_A, "speculate": false, "tasks": tasks}));
    world.await_signals("checking", 1);
    assert_eq!(events(&world, "started"), 1);
    world.signal("go");
    swarm.wait().exits(0);
}

#[test]
fn a_dependent_does_not_start_on_unrelated_work_that_has_no_verdict() {
    let world = World::new();
    let tasks = [
        task("a", "echo bad >a"),
        task("n", "await checking; touch n"),
        needing("b", "n", "ls >b; signal go"),
    ];
    world
        .swarm(json!({"check": SLOW_ON_A, "repairs": 0, "tasks": tasks}))
        .ends("a=rejected n=landed b=landed");
    assert_eq!(
        world.file("main", "b").unwrap().split_whitespace().collect::<Vec<_>>(),
        ["README", "b", "n"]
    );
}

#[test]
fn a_dependents_work_is_carried_onto_the_repair_of_its_need() {
    let world = World::new();
    let tasks = [task("a", BAD_AT_FIRST), needing("b", "a", "touch b; signal go")];
    let ran = world.swarm(json!({"check": SLOW_ON_A, "tasks": tasks})).exits(0);
    assert_eq!((&ran.task("a")["attempts"], &ran.task("b")["attempts"]), (&json!(2), &json!(1)));
    assert_eq!(
        (world.landed("main"), world.sh("cat a")),
        (vec!["a".into(), "b".into()], "good".into())
    );
    assert_eq!(ran.json()["discarded"]["attempts"], 0);
}

#[test]
fn a_dependent_that_fails_or_finds_nothing_to_do_on_a_bad_need_is_redone_for_free() {
    for command in ["grep good a && touch b", "! grep good a || touch b"] {
        let world = World::new();
        let mut b = needing("b", "a", command);
        b["repairs"] = json!(0);
        let swarm =
            world.start_swarm(json!({"check": SLOW_ON_A, "tasks": [task("a", BAD_AT_FIRST), b]}));
        eventually("it has ended", || events(&world, "postponed") == 1);
        assert!(["queued", "checking"].contains(&&*world.json(&["status"]).field("b", "state")));
        world.signal("go");
        swarm.wait().exits(0).ends("a=landed b=landed");
        world.run(&["status"]).says("Thrown away: 1 attempt");
    }
}

#[test]
fn a_dependent_that_fails_on_a_good_need_has_failed() {
    let world = World::new();
    let tasks = [task("a", "echo good >a"), needing("b", "a", "signal go; false")];
    let ran =
        world.swarm(json!({"check": SLOW_ON_A, "tasks": tasks})).exits(1).ends("a=landed b=failed");
    assert_eq!(ran.task("b")["attempts"], 1);
}

#[test]
fn dependents_of_work_that_is_never_accepted_are_skipped_and_saved() {
    let world = World::new();
    let tasks = [
        task("a", "if [ -e $SIGNALS/mended ]; then echo good; else echo bad; fi >a"),
        needing("done", "a", "cp a done"),
        needing("busy", "done", "cp a busy; signal go; await mended"),
    ];
    let ran = world.swarm(json!({"check": SLOW_ON_A, "repairs": 0, "tasks": tasks}));
    let ran = ran.exits(1).ends("a=rejected done=skipped busy=skipped");
    world.run(&["status"]).says("Thrown away: 2 attempts");
    assert_eq!(world.sh("git ls-files"), "README");
    for name in ["done", "busy"] {
        assert_eq!(world.file(&ran.field(name, "saved"), name).unwrap().trim(), "bad");
    }
    world.signal("mended");
    world.json(&["retry", "a"]).exits(0).ends("a=landed done=landed busy=landed");
    assert_eq!(world.sh("cat done busy"), "good\ngood");
}

#[test]
fn work_that_started_ahead_survives_a_kill_and_is_not_done_again() {
    let world = World::new();
    let tasks = [task("a", "echo good >a"), needing("b", "a", "signal ran; cp a b")];
    let swarm = world.start_swarm(json!({"check": SLOW_ON_A, "tasks": tasks}));
    eventually("both are offered", || events(&world, "offered") == 2);
    swarm.kill();
    world.signal("go");
    world.json(&["resume"]).exits(0).ends("a=landed b=landed");
    assert_eq!(world.signals("ran").len(), 1);
}

#[test]
fn repairs_of_one_file_follow_each_other_with_no_check_between() {
    let world = World::new();
    world.commit("echo start >list.c");
    let command = "[ $DEEPCODE_ATTEMPT != 1 ] || pause; echo $DEEPCODE_TASK >>list.c; [ $(wc -l <list.c) != 5 ] || signal go";
    let tasks = ["a", "b", "c", "d"].map(|name| task(name, command));
    let check = "[ $(wc -l <list.c) = 1 ] || await go";
    let ran = world.side_by_side(4, json!({"check": check, "repairs": 1, "tasks": tasks}));
    ran.exits(0).ends("a=landed b=landed c=landed d=landed");
}

#[test]
fn a_repair_on_top_of_work_that_is_then_refused_costs_its_task_nothing() {
    let world = World::new();
    world.commit("echo start >list.c");
    let b = "[ $DEEPCODE_ATTEMPT != 1 ] || await checking; echo b >>list.c; [ $DEEPCODE_ATTEMPT = 1 ] || signal go";
    let tasks = [
        json!({"name": "a", "command": "echo bad >a; echo a >>list.c", "repairs": 0}),
        json!({"name": "b", "command": b, "repairs": 1}),
    ];
    world.swarm(json!({"check": SLOW_ON_A, "tasks": tasks})).ends("a=rejected b=landed");
    assert_eq!(world.sh("cat list.c"), "start\nb");
}

#[test]
fn a_check_that_fails_or_hangs_on_the_base_runs_four_times_at_most() {
    for check in ["signal checked; false", "signal checked; await never"] {
        let world = World::new();
        let mut tasks: Vec<_> =
            (0..20).map(|n| task(&format!("t{n}"), "touch $DEEPCODE_TASK")).collect();
        (15..20).for_each(|n| tasks[n]["needs"] = json!(format!("t{}", n - 1)));
        tasks.iter_mut().for_each(|task| task["timeout"] = json!("1m"));
        let ran = world
            .swarm(json!({"check": check, "timeout": "1s", "check_jobs": 5, "tasks": tasks}))
            .exits(3);
        assert!(ran.states().iter().all(|(_, state)| state == "held"), "{ran}");
        assert!(world.signals("checked").len() <= 4, "{ran}");
    }
}

#[test]
fn five_tasks_that_each_add_the_next_migration_all_land() {
    // In the second, nothing shows that the files are a series.
    for (add, numbers) in [
        ("touch db/$(ls db | wc -l)_$DEEPCODE_TASK", "ls db | cut -d_ -f1"),
        ("n=$(ls db | wc -l); echo $n >db/$DEEPCODE_TASK", "cat db/*"),
    ] {
        let world = World::new();
        world.commit(&format!("mkdir db; DEEPCODE_TASK=first; {add}"));
        let command = format!("[ $DEEPCODE_ATTEMPT != 1 ] || pause; {add}");
        let tasks = ["a", "b", "c", "d", "e"].map(|name| task(name, &command));
        let check = format!("[ -z \"$({numbers} | sort | uniq -d)\" ]");
        world.side_by_side(5, json!({"check": check, "tasks": tasks})).exits(0);
        assert_eq!(world.sh(&format!("{numbers} | sort -u | wc -l")), "6");
    }
}

#[test]
fn thirty_large_changes_that_append_to_one_file_all_land() {
    let world = World::new();
    world.commit("echo start >zz.c");
    let command = "mkdir $DEEPCODE_TASK; (cd $DEEPCODE_TASK; touch $(seq -f f%g 250)); echo $DEEPCODE_TASK >>zz.c";
    let tasks: Vec<_> = (0..30).map(|n| task(&format!("t{n}"), command)).collect();
    world.swarm(json!({"check": "true", "repairs": 1, "tasks": tasks})).exits(0);
    assert_eq!(world.sh("sort -u zz.c | wc -l"), "31");
}

#[test]
fn a_run_that_keeps_its_queue_full_lets_another_land() {
    let world = World::new();
    // Each task ends while the one before it is being checked, until the other run has landed.
    let command = "[ -e $SIGNALS/landed ] || { sleep 0.2; touch $DEEPCODE_TASK; }";
    let tasks: Vec<_> = (0..200).map(|n| task(&format!("t{n}"), command)).collect();
    let busy = world
        .start_swarm(json!({"check": "signal checking; sleep 0.5", "jobs": 1, "tasks": tasks}));
    world.await_signals("checking", 2);
    world.solo("touch other").exits(0);
    world.signal("landed");
    assert_eq!(busy.wait().exits(0).field("t199", "state"), "unchanged");
}
