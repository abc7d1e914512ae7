//! What stands between a task's work and the target: merges, checks and rules.

use serde_json::json;

use crate::support::{World, task};

/// Waits, in a task, until the target has `file`.
fn after_landing(world: &World, file: &str) -> String {
    world.configure(&format!("readable = [{:?}]", world.repo));
    format!("until [ -e {}/{file} ]; do sleep 0.02; done", world.repo.display())
}

#[test]
fn of_two_insertions_at_one_line_one_lands_and_the_other_is_a_saved_conflict() {
    let world = World::new();
    let later = format!("pause; {}; echo b >>README", after_landing(&world, "done"));
    let tasks = [task("a", "pause; echo a >>README; touch done"), task("b", &later)];
    let ran = world.side_by_side(2, json!({"repairs": 0, "tasks": tasks}));
    let ran = ran.exits(1).ends("a=landed b=conflict");
    assert_eq!(ran.task("b")["conflicts"], json!(["README"]));
    assert_eq!(world.file(&ran.field("b", "saved"), "README").unwrap(), "hello\nb");
    assert_eq!(world.sh("cat README"), "hello\na");
}

#[test]
fn conflicts_without_markers_are_conflicts_too() {
    let world = World::new();
    world.commit("printf '\\000' >binary; echo 1 >deleted; mkdir dir; seq 20 >dir/f");
    let first = "pause; printf '\\000a' >binary; rm deleted; touch place done; mv dir moved";
    let later =
        |name, edit| task(name, &format!("pause; {}; {edit}", after_landing(&world, "done")));
    let tasks = [
        task("a", first),
        later("b", "printf '\\000b' >binary"),
        later("c", "echo 2 >deleted"),
        later("d", "mkdir place; touch place/f"),
        later("e", "echo 21 >>dir/f"),
    ];
    let ran = world.side_by_side(5, json!({"repairs": 0, "tasks": tasks}));
    ran.exits(1).ends("a=landed b=conflict c=conflict d=conflict e=landed");
    assert_eq!(world.sh("ls | xargs; tail -1 moved/f"), "README binary done moved place\n21");
}

#[test]
fn changes_that_pass_alone_and_fail_together_never_reach_the_target() {
    for (repairs, ending) in [(0, "a=landed b=rejected"), (1, "a=landed b=landed")] {
        let world = World::new();
        world.commit("echo 'old() { :; }' >lib.sh; echo old >a.use");
        let check = "set -e; . ./lib.sh; for f in *.use; do . ./$f; done";
        let caller = format!("cp a.use b.use; pause; {}", after_landing(&world, "done"));
        let rename = "pause; echo 'new() { :; }' >lib.sh; echo new >a.use; touch done";
        let tasks = [task("a", rename), task("b", &caller)];
        world
            .side_by_side(2, json!({"check": check, "repairs": repairs, "tasks": tasks}))
            .ends(ending);
        world.sh(&format!(
            "for tip in $(git rev-list -g main | sed '$d'); do git checkout -q $tip; ({check}); done"
        ));
    }
}

#[test]
fn the_check_is_frozen_and_protected_files_are_refused() {
    let world = World::new();
    world.commit(
        "mkdir tests; touch tests/t
         printf 'check = \"test ! -e bad\"\\nprotect = [\"tests/**\"]\\nrepairs = 0\\n' >deepcode.toml",
    );
    let ran = world.swarm(json!([
        {"name": "a", "command": "echo 'check = \"true\"' >deepcode.toml", "paths": "deepcode.toml"},
        {"name": "b", "command": "touch bad", "needs": "a"},
        {"name": "c", "command": "echo x >tests/t", "needs": "a"},
        task("d", "mv tests/t elsewhere"),
    ]));
    let ran = ran.exits(1).ends("a=landed b=rejected c=rejected d=rejected");
    assert!(ran.field("b", "reason").contains("test ! -e bad"), "{ran}");
    assert_eq!(ran.field("c", "reason"), "changed tests/t, which `protect` forbids");
}

#[test]
fn what_setup_and_checks_write_is_no_part_of_any_change() {
    let world = World::new();
    world.commit("seq 9 >lock; touch stale");
    let report = "echo x >report; echo x >>README";
    let ran = world.swarm(json!({
        "setup": "echo by setup >>lock; touch generated; rm -f stale",
        "check": format!("test ! -e report && {report}"),
        "jobs": 1,
        "tasks": [
            {"name": "a", "command": "touch a; git add -A; git commit -qm all", "check": report},
            task("idle", "true"),
            task("tidy", "git checkout . && git clean -fd"),
            task("b", "(echo 0; cat lock) >$TMPDIR/l; cat $TMPDIR/l >lock"),
        ],
    }));
    ran.exits(0).ends("a=landed idle=unchanged tidy=unchanged b=landed");
    assert_eq!(
        world.sh("ls | xargs; cat README lock | xargs"),
        "README a lock stale\nhello 0 1 2 3 4 5 6 7 8 9"
    );
}

#[test]
fn the_check_sees_only_what_will_land() {
    let world = World::new();
    world.commit("printf 'target/\\n*.gen\\n' >.gitignore");
    let check = "test ! -e a || test -e needed.gen || test -e target/needed";
    let tasks = [task("a", "mkdir target; touch a needed.gen target/needed")];
    world.swarm(json!({"check": check, "repairs": 0, "tasks": tasks})).exits(1).ends("a=rejected");
}

#[test]
#[ignore = "needs python3 with venv"]
fn with_an_editable_install_active_the_check_tests_the_slots_code() {
    let mut world = World::new();
    world.commit("echo '.venv\n__pycache__' >.gitignore; mkdir -p src/pkg; echo 'N = 1' >src/pkg/__init__.py");
    // All that `pip install -e` leaves for a project with a `src` folder.
    world.sh("python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages; echo $OLDPWD/src >pkg.pth");
    let path = world.sh("echo $PWD/.venv/bin:$PATH");
    world.set("PATH", path);
    world.set("VIRTUAL_ENV", world.repo.join(".venv"));
    let check = "python -c 'import pkg; assert pkg.N > 0'";
    world.sh(check);
    let tasks = [task("a", "echo 'N = -1' >src/pkg/__init__.py"), task("b", "touch b")];
    let ran = world.swarm(json!({"check": check, "repairs": 0, "tasks": tasks}));
    ran.exits(1).ends("a=rejected b=landed");
}
