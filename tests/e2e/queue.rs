//! The merge queue's batches, and the pool's warmth.

use serde_json::{Value, json};

use crate::support::{World, eventually, task};

/// Runs `tasks` with all their work waiting when the base's check ends, so that it is one batch.
fn one_batch(world: &World, check: &str, repairs: u32, tasks: Vec<Value>) -> crate::support::Ran {
    let check = format!("await go; git rev-parse HEAD^{{tree}} >>$SIGNALS/checked; {check}");
    let swarm = world.start_swarm(
        json!({"check": check, "repairs": repairs, "jobs": 1, "check_jobs": 1, "tasks": tasks}),
    );
    eventually("every task waits", || {
        world.run(&["events"]).stdout.matches("\"offered\"").count() == tasks.len()
    });
    world.signal("go");
    swarm.wait()
}

fn touching(count: usize) -> Vec<Value> {
    (0..count).map(|n| task(&format!("t{n}"), "touch $DEEPCODE_TASK")).collect()
}

#[test]
fn all_that_waits_is_checked_once_and_moves_the_target_once() {
    let world = World::new();
    one_batch(&world, "true", 0, touching(12)).exits(0);
    assert_eq!((world.signals("checked").len(), world.landed("main").len()), (2, 12));
    assert_eq!(world.sh("git reflog main | grep -c deepcode"), "1");
}

#[test]
fn a_failed_batch_is_bisected_and_the_target_only_holds_checked_trees() {
    let world = World::new();
    let ran = one_batch(
        &world,
        "test ! -e t5 && git rev-parse HEAD^{tree} >>$SIGNALS/passed",
        0,
        touching(16),
    )
    .exits(1);
    assert_eq!((ran.field("t5", "state").as_str(), world.landed("main").len()), ("rejected", 15));
    // The base, the batch, four halvings, the culprit again, and the rest.
    assert_eq!(world.signals("checked").len(), 8);
    let passed = world.signals("passed");
    assert_eq!(std::collections::BTreeSet::from_iter(&passed).len(), passed.len());
    assert!(
        world
            .sh("git log -g --format=%T main")
            .lines()
            .all(|tree| passed.iter().any(|good| good == tree))
    );
}

#[test]
fn a_blamed_task_is_told_which_sibling_it_clashes_with() {
    let world = World::new();
    let mut tasks = touching(5);
    tasks.push(task(
        "late",
        "if [ $DEEPCODE_ATTEMPT = 1 ]; then touch late; else cp $DEEPCODE_FEEDBACK told; fi",
    ));
    one_batch(&world, "! ls t2 late", 1, tasks).exits(0);
    assert!(world.file("main", "told").unwrap().contains("It passes without the task \"t2\""));
}

#[test]
fn a_failure_that_does_not_come_back_is_flaky_and_blames_nobody() {
    let world = World::new();
    let check = "[ ! -e t2 ] || [ -e $SIGNALS/failed ] || { signal failed; false; }";
    let ran = one_batch(&world, check, 0, touching(3)).exits(0).says("flaky");
    assert_eq!(ran.json()["flaky_checks"], 1);
    assert_eq!(ran.task("t2")["attempts"], 1);
}

#[test]
fn the_longest_chain_starts_first() {
    let world = World::new();
    let spec = |name: &str, needs: &[&str]| json!({"name": name, "command": "signal started", "needs": needs});
    let tasks = [
        spec("lone", &[]),
        spec("short", &[]),
        spec("s2", &["short"]),
        spec("long", &[]),
        spec("l2", &["long"]),
        spec("l3", &["l2"]),
    ];
    world.swarm(json!({"jobs": 1, "tasks": tasks})).exits(0);
    assert_eq!(world.signals("started")[..3], ["long", "short", "l2"]);
}

#[test]
fn slots_are_made_as_needed_and_only_changed_files_get_new_times() {
    let world = World::new();
    world.commit("echo 1 >changes");
    let look = "ls -i README >>$SIGNALS/same; ls -l --full-time README >>$SIGNALS/same; [ changes -nt README ] || [ $DEEPCODE_TASK = a ]";
    world.swarm(json!([task("a", &format!("{look}; touch a"))])).exits(0);
    world.commit("echo 2 >changes");
    world.swarm(json!([task("b", look), {"name": "c", "command": look, "needs": "b"}])).exits(0);
    let seen = world.signals("same");
    assert!(seen.chunks(2).all(|pair| pair == &seen[..2]), "{seen:?}");
    assert_eq!(world.sh("git worktree list").lines().count(), 2);
}

/// Run in a new repository, it prints what a task saw and then what the checkout has.
const SEEDING: &str = r#"
    printf 'target\nnode_modules\n.venv\ndeps\ncache\n' >.gitignore; echo source >lib; git add .; git commit -qm base
    mkdir -p target/debug node_modules .venv deps cache
    echo built >target/debug/out; chmod +x target/debug/out; ln -s $PWD/lib node_modules/self
    touch .venv/pyvenv.cfg cache/x; touch -d tomorrow deps/future; sleep 0.1
    deepcode swarm --command '
        ls -A >seen; [ -x target/debug/out ] && [ lib -nt target/debug/out ] && grep built target/debug/out || exit
        [ "$(readlink node_modules/self)" = "$PWD/lib" ] && echo rebuilt >target/debug/out' >&2
    cat seen target/debug/out"#;
const SEEDED: &str = ".git\n.gitignore\nlib\nnode_modules\nseen\ntarget\nbuilt";

#[test]
fn a_new_slot_gets_its_own_copy_of_the_warm_folders_but_never_a_virtualenv() {
    assert_eq!(World::empty().sh(&format!("git init -q -b main; {SEEDING}")), SEEDED);
}

#[test]
#[ignore = "needs mkfs.xfs and the right to mount"]
fn the_copies_are_clones_where_the_file_system_has_them() {
    let world = World::empty();
    // Two copies of this file would not fit.
    let script = format!(
        "mount -o loop ../image ../disk; cd ../disk; git init -q -b main repo; cd repo
        export XDG_DATA_HOME=$PWD/../data; mkdir target; head -c 150M /dev/urandom >target/large; {SEEDING}"
    );
    std::fs::write(world.root.join("script"), script).unwrap();
    let seen = world.sh("mkdir ../disk; truncate -s 320M ../image; mkfs.xfs -q ../image; unshare --mount sh -e ../script");
    assert_eq!(seen, SEEDED);
}

#[test]
fn what_a_check_has_installed_warms_new_slots_and_what_a_task_has_does_not() {
    let world = World::new();
    world.commit("echo node_modules >.gitignore");
    let check = "mkdir -p node_modules; [ -e node_modules/ours ] || touch node_modules/ours";
    let tasks = [task("a", "mkdir -p node_modules; touch node_modules/tampered a")];
    world.swarm(json!({"check": check, "tasks": tasks})).exits(0);
    let tasks =
        ["b", "c"].map(|name| task(name, "pause; ls node_modules >>$SIGNALS/in-$DEEPCODE_SLOT"));
    world.side_by_side(2, json!(tasks)).exits(0);
    assert_eq!(world.signals("in-2"), ["ours"]);
}

#[test]
fn a_base_that_has_just_passed_is_checked_again_only_before_anyone_is_blamed() {
    let world = World::new();
    let plan = |name: &str| json!({"check": "test ! -e $SIGNALS/broken", "tasks": [task(name, "touch $DEEPCODE_TASK")]});
    assert_eq!(world.swarm(plan("a")).exits(0).json()["check_runs"], 2);
    assert_eq!(world.swarm(plan("b")).exits(0).json()["check_runs"], 1);
    world.signal("broken");
    world.swarm(plan("c")).exits(3).ends("c=held");
}

#[test]
fn a_failure_on_the_base_that_does_not_come_back_is_flaky() {
    let world = World::new();
    let check = "[ -e $SIGNALS/failed ] || { signal failed; false; }";
    let report =
        world.swarm(json!({"check": check, "tasks": [task("a", "touch a")]})).exits(0).json();
    assert_eq!((&report["flaky_checks"], &report["red_base"]), (&json!(1), &Value::Null));
}

#[test]
fn a_new_check_slot_does_not_pass_on_what_the_checkouts_build_script_wrote() {
    let mut world = World::new();
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().display();
    world.set("PATH", format!("{toolchain}:{}", world.sh("echo $PATH")));
    world.commit(
        r#"echo target >.gitignore; cargo init -q --lib --vcs none --name sample
        echo 'include!(concat!(env!("OUT_DIR"), "/made.rs"));' >src/lib.rs
        echo 'fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", "").unwrap(); }' >build.rs
        cargo check -q"#,
    );
    let plan =
        |command| json!({"check": "cargo check -q", "repairs": 0, "tasks": [task("a", command)]});
    // After this the base is not checked, so the bad tree is the first that its slot sees.
    world.swarm(plan("touch other")).exits(0);
    world.run(&["gc"]).exits(0);
    world.swarm(plan("echo 'fn main() {}' >build.rs")).exits(1).ends("a=rejected");
}

#[test]
fn a_task_sees_the_refs_that_the_user_has_made_or_moved_during_the_run() {
    let world = World::new();
    world.sh("git branch moved");
    let look = "git rev-parse new/tag; [ $(git log -1 --format=%s moved) = later ]";
    let tasks = [
        task("a", "pause; touch a"),
        json!({"name": "b", "command": format!("set -e; {look}"), "needs": "a"}),
    ];
    let script = "git tag new/tag; git branch -f moved $(git commit-tree -m later HEAD^{tree})";
    world.meanwhile(json!(tasks), script).exits(0);
}
