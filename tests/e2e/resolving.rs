//! Conflicts that are settled with no agent.

use serde_json::json;

use crate::support::{Ran, World, task};

/// Runs two tasks from one commit, with no repairs.
fn both(world: &World, check: &str, a: &str, b: &str) -> Ran {
    let tasks = [task("a", &format!("pause; {a}")), task("b", &format!("pause; {b}"))];
    world.side_by_side(2, json!({"check": check, "setup": "", "repairs": 0, "tasks": tasks}))
}

fn conflicts(ran: &Ran) -> usize {
    ran.states().iter().filter(|(_, state)| state == "conflict").count()
}

#[test]
fn entries_that_two_tasks_add_to_a_changelog_are_both_kept_and_that_is_disclosed() {
    let world = World::new();
    world.commit("printf '# Changes\\r\\n\\r\\n## 1.0\\r\\n' >CHANGELOG.md");
    let add = "sed -i \"3i ## Next\\r\\n- $DEEPCODE_TASK\\r\\n\\r\" CHANGELOG.md";
    let ran = both(&world, "true", add, add).exits(0);
    world.run(&["status"]).says("Conflicts in CHANGELOG.md (both sides' entries kept)");
    let [first, second] = &world.landed("main")[..] else { panic!("{ran}") };
    let wanted = format!("# Changes\r\n\r\n## Next\r\n- {first}\r\n- {second}\r\n\r\n## 1.0\r");
    assert_eq!(world.sh("cat CHANGELOG.md"), wanted);
    assert_eq!(
        ran.task(second)["resolved"],
        json!([{"file": "CHANGELOG.md", "by": "keeping_both"}])
    );
    assert!(world.sh("git log -1 --format=%B").contains("Deepcode-Resolved: CHANGELOG.md"));
    let new = "echo $DEEPCODE_TASK >AUTHORS";
    let tasks = [task("c", &format!("pause; {new}")), task("d", &format!("pause; {new}"))];
    world.side_by_side(2, json!({"check": "true", "repairs": 0, "tasks": tasks})).exits(0);
    assert_eq!(world.sh("sort AUTHORS"), "c\nd");
    world.run(&["undo", second]).exits(0);
    assert!(!world.sh("cat CHANGELOG.md").contains(&format!("- {second}")));
}

#[test]
fn nothing_is_joined_in_source_code_or_without_a_check_or_past_a_failing_one() {
    for (file, check) in [("history.txt.c", "true"), ("CHANGELOG.md", "")] {
        let world = World::new();
        world.commit(&format!("echo start >{file}"));
        let add = format!("echo $DEEPCODE_TASK >>{file}");
        assert_eq!(conflicts(&both(&world, check, &add, &add).exits(1)), 1);
    }
    let world = World::new();
    world.commit("seq 20 >CHANGES.md; echo '#!/bin/sh' >history");
    let rename = "git mv CHANGES.md CHANGELOG.md; sed -i 1ia CHANGELOG.md";
    assert_eq!(conflicts(&both(&world, "true", rename, "sed -i 1ib CHANGES.md")), 1);
    assert_eq!(conflicts(&both(&world, "true", "echo a >>history", "echo b >>history")), 1);
    let world = World::new();
    world.commit("echo start >NEWS");
    let add = "echo $DEEPCODE_TASK >>NEWS";
    both(&world, "[ $(wc -l <NEWS) -lt 3 ]", add, add).exits(1).says("rejected");
    assert_eq!(world.sh("wc -l <NEWS"), "2");
}

#[test]
fn cargo_regenerates_its_lock_file() {
    let mut world = World::new();
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().display();
    world.set("PATH", format!("{toolchain}:{}", world.sh("echo $PATH")));
    world.commit(
        "echo target >.gitignore; printf '[workspace]\\nresolver = \"2\"\\nmembers = [\"crates/*\"]\\n' >Cargo.toml
         cargo new -q --lib --vcs none crates/first; cargo generate-lockfile -q",
    );
    let add = "cargo new -q --lib --vcs none crates/new_$DEEPCODE_TASK; cargo generate-lockfile -q";
    both(&world, "cargo metadata --locked --format-version 1 >/dev/null", add, add)
        .exits(0)
        .says("by `cargo update --workspace`");
    assert_eq!(world.sh("grep -c 'name = \"new_' Cargo.lock"), "2");

    // An edit of the lock file alone cannot be made again by the tool.
    let edit = "echo \"# $DEEPCODE_TASK\" >>Cargo.lock";
    assert_eq!(conflicts(&both(&world, "true", edit, edit).exits(1)), 1);
}

#[test]
#[ignore = "needs npm"]
fn npm_regenerates_its_lock_file_in_a_subfolder() {
    let world = World::new();
    world.commit("mkdir 'a b'; cd 'a b'; echo '{\"workspaces\": [\"all/*\"]}' >package.json; npm install --package-lock-only");
    let add = r#"cd 'a b'; mkdir -p all/$DEEPCODE_TASK; echo "{\"name\": \"$DEEPCODE_TASK\"}" >all/$DEEPCODE_TASK/package.json
        npm install --package-lock-only --no-audit"#;
    both(&world, "cd 'a b'; npm ci --dry-run --no-audit", add, add)
        .exits(0)
        .says("by `npm install");
    assert_eq!(world.sh("grep -c '\"link\"' 'a b/package-lock.json'"), "2");
}

#[test]
#[ignore = "needs mergiraf"]
fn mergiraf_settles_what_it_understands_and_leaves_the_rest() {
    let mut world = World::new();
    let programs = std::env::var("MERGIRAF_FOLDER").expect("it names the folder that has mergiraf");
    world.set("PATH", format!("{programs}:{}", world.sh("echo $PATH")));
    world.commit("printf 'use std::fs;\\n\\nconst A: u8 = 0;\\n' >lib.rs");
    let import = |name| format!("sed -i '1a use std::{name};' lib.rs");
    both(&world, "true", &import("io"), &import("net")).exits(0).says("lib.rs (by mergiraf)");
    assert_eq!(
        world.sh("grep ^use lib.rs | sort | tr -d '\\n'"),
        "use std::fs;use std::io;use std::net;"
    );
    let ran = both(&world, "true", "sed -i s/0/1/ lib.rs", "sed -i s/0/2/ lib.rs");
    assert_eq!(conflicts(&ran.exits(1)), 1);
}
