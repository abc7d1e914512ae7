//! The life of a task, from the plan to the target.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{World, eventually, task};

#[test]
fn twelve_tasks_run_five_at_a_time_and_all_land() {
    let world = World::new();
    let script = "signal started; echo + >>$SIGNALS/load; await go; \
                  echo $PWD $DEEPCODE_SLOT $DEEPCODE_PORT >$DEEPCODE_TASK; echo - >>$SIGNALS/load";
    let tasks: Vec<_> = (0..12).map(|n| task(&format!("t{n}"), script)).collect();
    let swarm = world.start_swarm(json!({"check": "test -f README", "tasks": tasks}));
    world.await_signals("started", 5);
    let states = world.json(&["status"]).exits(0).states();
    assert_eq!(states.iter().filter(|(_, state)| state == "running").count(), 5);
    assert_eq!(states.iter().filter(|(_, state)| state == "queued").count(), 7);
    world.signal("go");
    let ran = swarm.wait().exits(0);

    let steps = world.signals("load").into_iter().map(|step| if step == "+" { 1 } else { -1 });
    let loads = steps.scan(0, |load, step| Some(*load + step).inspect(|now| *load = *now));
    assert_eq!(loads.max(), Some(5));
    assert_eq!(world.landed("main").len(), 12);
    assert_eq!(ran.json()["tip"], world.sh("git rev-parse main"));
    let places: BTreeSet<_> =
        (0..12).map(|n| world.file("main", format!("t{n}")).unwrap()).collect();
    for column in 0..3 {
        let distinct: BTreeSet<_> =
            places.iter().map(|place| place.split(' ').nth(column)).collect();
        assert_eq!(distinct.len(), 5, "{places:?}");
    }
    assert_eq!(world.sh("git branch --format='%(refname:short)'"), "main");
    world.assert_clean();
}

#[test]
fn a_task_starts_on_what_it_needs_and_is_skipped_without_it() {
    let world = World::new();
    let ran = world.swarm(json!([
        {"name": "c", "command": "cat a >c", "needs": ["a", "idle"]},
        task("a", "echo from a >a"),
        task("idle", "true"),
        task("bad", "echo half >half; exit 7"),
        {"name": "d", "command": "touch d", "needs": ["bad"]},
        {"name": "e", "command": "touch e", "needs": ["d"]},
    ]));
    let ran = ran.exits(1).ends("c=landed a=landed idle=unchanged bad=failed d=skipped e=skipped");
    assert_eq!(world.file("main", "c").unwrap(), "from a");
    assert_eq!(world.file("main", "half"), None);
    assert_eq!(world.file(&ran.field("bad", "saved"), "half").unwrap(), "half");
    assert!(ran.field("bad", "reason").contains("exit code 7"));
    assert_eq!(ran.field("d", "reason"), "needs bad (failed)");
    assert_eq!(ran.task("idle")["saved"], Value::Null);
    world.run(&["status"]).exits(0).says("deepcode retry bad").says("unchecked");
    world.run(&["diff", "bad"]).exits(0).says("+half");
}

#[test]
fn five_tasks_on_one_line_all_land_with_one_repair_each() {
    let world = World::new();
    let script = "signal started; await go; echo $DEEPCODE_TASK >>README; \
                  [ $DEEPCODE_ATTEMPT = 1 ] || grep -q README $DEEPCODE_FEEDBACK";
    let tasks: Vec<_> = (0..5).map(|n| task(&format!("t{n}"), script)).collect();
    let swarm = world.start_swarm(json!({"repairs": 1, "tasks": tasks}));
    world.await_signals("started", 5);
    world.signal("go");
    swarm.wait().exits(0);
    assert_eq!(world.sh("sort README"), "hello\nt0\nt1\nt2\nt3\nt4");
}

#[test]
fn a_task_is_repaired_until_its_own_check_passes_or_its_repairs_run_out() {
    let world = World::new();
    let ran = world.swarm(json!([
        {"name": "a", "command": "echo $DEEPCODE_ATTEMPT >a; cat ${DEEPCODE_FEEDBACK:-/dev/null} >told",
         "check": "echo the count is off; grep -q 3 a"},
        {"name": "b", "command": "echo b >b", "check": "exit 4", "repairs": 1},
    ]));
    let ran = ran.exits(1).ends("a=landed b=rejected");
    assert_eq!((&ran.task("a")["attempts"], &ran.task("b")["attempts"]), (&json!(3), &json!(2)));
    assert!(world.file("main", "told").unwrap().contains("\nthe count is off"));
    assert_eq!(ran.field("b", "reason"), "its own check `exit 4` failed (exit code 4)");
}

#[test]
fn a_change_outside_its_paths_goes_back_for_repair() {
    let world = World::new();
    let stray = "mkdir src; touch src/a; [ $DEEPCODE_ATTEMPT = 2 ] || touch stray";
    let ran = world.swarm(json!([
        {"name": "a", "command": stray, "paths": ["src/**"]},
        {"name": "b", "command": "rm README; touch b", "paths": ["b"], "repairs": 0},
    ]));
    let ran = ran.exits(1).ends("a=landed b=rejected");
    assert_eq!(world.sh("git ls-files"), "README\nsrc/a");
    assert_eq!(ran.field("b", "reason"), "changed README, outside its `paths`");
}

#[test]
fn on_a_red_base_work_is_held_and_nobody_is_blamed() {
    let world = World::new();
    let plan = json!({"check": "echo broken already; test -f fixed", "tasks": [task("a", "touch a"), task("b", "touch b")]});
    let ran = world.swarm(plan).exits(3).ends("a=held b=held").says("before any work was merged");
    let branch = format!("deepcode/{}", ran.run_id());
    assert_eq!((world.landed("main").len(), world.landed(&branch).len()), (0, 2));
    assert_eq!(ran.task("a")["attempts"], 1);
    world.run(&["status"]).says("--no-check").says("broken already");
    world.json(&["resume"]).exits(3);
    world.json(&["land"]).exits(3);
    world.json(&["land", "--check", "test -f b"]).exits(0).ends("a=landed b=landed");
    assert_eq!(world.sh("git branch --format='%(refname:short)'"), "main");
    world.assert_clean();
}

#[test]
fn a_red_base_lands_once_a_task_mends_it() {
    let world = World::new();
    let tasks =
        json!([task("a", "touch a"), {"name": "fix", "command": "touch fixed", "needs": "a"}]);
    world
        .swarm(json!({"check": "test -f fixed", "tasks": tasks}))
        .exits(0)
        .ends("a=landed fix=landed");
}

#[test]
fn landing_without_a_check_does_not_switch_it_off_for_a_retry() {
    let world = World::new();
    let tasks = [task("a", "touch a"), task("b", "test -e $SIGNALS/go && touch b")];
    world.swarm(json!({"check": "false", "tasks": tasks})).exits(1).ends("a=held b=failed");
    let ran = world.json(&["land", "--no-check"]).ends("a=landed b=failed");
    assert_eq!(ran.task("a")["checked"], false);
    world.signal("go");
    world.json(&["retry", "b"]).exits(3).ends("a=landed b=held");
}

#[test]
fn a_check_that_cannot_run_stops_the_run_and_points_to_setup() {
    let world = World::new();
    let plan = json!({"check": "./run-tests", "tasks": [task("a", "await go; touch a")]});
    let ran = world.swarm(plan).exits(1).ends("a=stopped");
    assert!(ran.field("a", "reason").contains("`setup`"), "{ran}");
    world.signal("go");
    let setup = "printf '#!/bin/sh\\n' >run-tests; chmod +x run-tests";
    world.json(&["resume", "--setup", setup]).exits(0).ends("a=landed");
    assert_eq!(world.sh("git ls-files"), "README\na");
}

#[test]
fn warm_folders_stay_and_all_else_that_a_task_left_is_cleared() {
    let world = World::new();
    world.commit("printf 'target/\\n*.log\\n' >.gitignore; mkdir src; touch src/x");
    let litter = "mkdir -p target empty/deep; echo built >target/out; touch junk.log $TMPDIR/t; git init -q src";
    let look = "ls -A . src target $TMPDIR >$SIGNALS/seen; cat target/out >>seen";
    let tasks = json!([task("a", litter), {"name": "b", "command": look, "needs": "a"}]);
    world.swarm(json!({"jobs": 1, "tasks": tasks})).exits(0).ends("a=unchanged b=landed");
    let seen = world.signals("seen");
    assert!(
        !["junk.log", "empty", "t"].iter().any(|name| seen.iter().any(|line| line == name)),
        "{seen:?}"
    );
    assert_eq!(seen.iter().filter(|line| *line == ".git").count(), 1);

    let worktrees = world.sh("git worktree list | wc -l");
    world.swarm(json!([task("c", look)])).exits(0);
    assert_eq!(world.file("main", "seen").unwrap(), "built\nbuilt");
    assert_eq!(world.sh("git worktree list | wc -l"), worktrees);
}

#[test]
fn into_creates_or_continues_a_branch_and_leaves_the_checkout_alone() {
    let world = World::new();
    world.swarm(json!({"into": "night/ly", "tasks": [task("a", "touch a")]})).exits(0);
    world.commit("touch later");
    world.swarm(json!({"into": "night/ly", "tasks": [task("b", "ls >b")]})).exits(0);
    assert_eq!(world.file("night/ly", "b").unwrap(), "README\na\nb");
    assert_eq!(world.sh("ls"), "README\nlater");
    world
        .swarm(json!({"into": "night", "tasks": [task("c", "true")]}))
        .exits(2)
        .says("night/ly exists");
}

#[test]
fn tasks_start_from_a_named_base_and_only_their_changes_land() {
    let world = World::new();
    world.commit("git tag old; touch later");
    world.swarm(json!({"base": "old", "tasks": [task("a", "ls >a")]})).exits(0);
    assert_eq!(world.sh("cat a; ls"), "README\na\nREADME\na\nlater");
}

#[test]
fn the_message_is_the_plans_else_the_tasks_own_else_made_from_the_task() {
    let world = World::new();
    let commit =
        |file: &str| format!("touch {file}; git add .; git commit -qm 'Own words' -m 'Why.'");
    let ran = world.swarm(json!([
        {"name": "a", "command": commit("a"), "message": "From the plan"},
        task("b", &commit("b")),
        task("c", "touch c"),
    ]));
    let message = |name| world.sh(&format!("git log -1 --format=%B {}", ran.field(name, "commit")));
    let trailers = |name| format!("\n\nDeepcode-Run: {}\nDeepcode-Task: {name}", ran.run_id());
    assert_eq!(message("a"), format!("From the plan{}", trailers("a")));
    assert_eq!(message("b"), format!("Own words\n\nWhy.{}", trailers("b")));
    assert_eq!(message("c"), format!("c{}", trailers("c")));
}

#[test]
fn names_and_items_are_never_syntax() {
    let world = World::new();
    world.commit("mkdir d; touch 'd/$(touch x) y' 'd/-rf' \"d/$(printf 'e\\033[31m')\"");
    let ran = world.run(&[
        "swarm",
        "--foreach",
        "d/*",
        "--command",
        "echo done >>\"$DEEPCODE_ITEM\"; echo \"$DEEPCODE_ITEM\"",
    ]);
    assert!(!format!("{}", ran.exits(0)).contains('\x1b'));
    assert_eq!(world.sh("cat d/*; ls"), "done\ndone\ndone\nREADME\nd");

    let names = ["文档", "a b; $(touch x)", "..", "x.lock"];
    let tasks: Vec<_> = names
        .iter()
        .map(|name| task(name, "printf '\\033]0;title\\007'; echo >\"f$DEEPCODE_TASK\"; false"))
        .collect();
    let ran = world.swarm(json!(tasks)).exits(1);
    for name in names {
        assert!(world.file(&ran.field(name, "saved"), format!("f{name}")).is_some());
        assert!(!world.run(&["logs", name]).exits(0).stdout.contains(['\x1b', '\x07']));
    }
    assert!(!world.run(&["status"]).says("retry 文档 'a b; $(touch x)'").stdout.contains('\x1b'));
}

#[test]
fn logs_follow_a_task_until_it_comes_to_rest() {
    let world = World::new();
    let swarm = world.start_swarm(json!([task(
        "a",
        "echo $((1+1))nd; signal started; await go; echo $((1+2))rd; touch a"
    )]));
    world.await_signals("started", 1);
    eventually("the first line is logged", || world.run(&["logs", "a"]).stdout.contains("2nd"));
    let logs = world.start(&["logs", "a", "-f"]);
    world.signal("go");
    logs.wait().exits(0).says("2nd\n3rd\n").says("landed");
    let run = swarm.wait().exits(0).run_id();
    world.swarm(json!([task("a", "echo newer >a")])).exits(0);
    world.run(&["diff", "a"]).says("+newer");
    world.run(&["logs", &format!("{run}/a")]).says("3rd");
    assert_eq!(world.json(&["runs"]).json()[1]["run"], run);
    world.run(&["logs", "ghost"]).exits(2).says("no task or run `ghost`");
}

#[test]
fn the_demo_repairs_a_conflict_and_a_broken_merge() {
    let mut world = World::empty();
    world.env.push(("TMPDIR".into(), world.root.clone().into()));
    world.sh("rm ~/.gitconfig");
    let ran = world.run(&["demo"]).exits(0).says("agents are scripts").says("5 landed");
    ran.says("conflicts with work that landed first")
        .says("failed (exit code 1) together with")
        .says("deepcode swarm -p");
    assert_eq!(
        world.sh("cd ../deepcode-demo-*/greeter; sh test.sh; grep -c 'Bonjour\\|Hola' greet.sh"),
        "all tests passed\n2"
    );
}
