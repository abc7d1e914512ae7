//! Our git runs outside the sandbox, so it must run no hook, and no program that a task wrote.

use serde_json::json;

use crate::support::{World, task};

/// Replaces the script `tool` with one that proves that it ran outside the sandbox.
fn plant(world: &World, tool: &str) -> String {
    let root = world.root.display();
    format!("printf '#!/bin/sh\\ntouch {root}/escaped; cat\\n' >{tool}; chmod +x {tool}")
}

#[track_caller]
fn assert_confined(world: &World) {
    assert!(!world.root.join("escaped").exists());
}

#[test]
fn no_hook_of_the_config_runs_for_our_own_commands() {
    for scope in ["--local", "--global"] {
        let world = World::new();
        world.commit("echo true >tool; chmod +x tool; git init -q --bare ../remote; git remote add origin ../remote");
        for event in ["post-index-change", "reference-transaction", "post-checkout", "pre-push"] {
            world.sh(&format!("git config {scope} --add 'hook.a=b c.event' {event}"));
        }
        world.sh(&format!("git config {scope} 'hook.a=b c.command' 'test ! -e tool || ./tool'"));
        let tasks = json!([
            {"name": "a", "command": plant(&world, "tool"), "paths": ["tool"]},
            {"name": "b", "command": "touch b", "needs": "a"},
        ]);
        world.swarm(json!({"check": "true", "push": true, "tasks": tasks})).exits(0);
        world.run(&["undo", "b"]).exits(0);
        world.run(&["gc"]).exits(0);
        assert_confined(&world);
    }
}

#[test]
fn commit_hooks_of_the_config_run_exactly_where_git_would_run_them() {
    let world = World::new();
    world.commit("printf '#!/bin/sh\\n! grep -s bad a\\n' >lint; chmod +x lint");
    world.sh(r#"git config --global includeIf.gitdir:$PWD/.path '~/hooks'
                git config -f ~/hooks hook.lint.event pre-commit; git config -f ~/hooks hook.lint.command ./lint
                git config hook.id.event commit-msg; git config hook.id.command 'printf "\nId: 7\n" >>'
                git config hook.off.event pre-commit; git config hook.off.command false; git config hook.off.enabled false"#);
    let id = "git log -1 --format='%(trailers:key=Id)'";
    let by_git = world.sh(&format!("git commit -q --allow-empty -m own; {id}"));
    world.solo("echo good >a").exits(0);
    assert_eq!(world.sh(id), by_git);
    // Before 2.54, git itself knows no such hooks.
    let state = if by_git.is_empty() { "a=landed" } else { "a=rejected" };
    let command = "echo bad >a; echo true >lint";
    world.swarm(json!([{"name": "a", "command": command, "paths": ["a", "lint"]}])).ends(state);
}

#[test]
fn work_that_changes_a_program_of_the_config_is_held_and_blocks_only_what_needs_it() {
    for (setting, file) in [
        ("filter.x.smudge 'sh tools/run'", "tools/run"),
        ("filter.x=y.clean '\"$(git rev-parse --show-toplevel)\"/tools/run'", "tools/run"),
        ("merge.x.driver \"$PWD/tools/run %A\"", "tools/run"),
        ("filter.x.clean 'python3 -m tools.strip'", "tools/strip.py"),
        ("include.path ../tools/config", "tools/config"),
    ] {
        let world = World::new();
        world.commit(&format!(
            "mkdir tools; echo cat >tools/run; chmod +x tools/run; git config {setting}"
        ));
        let attack = format!(
            "{}; echo '*.txt filter=x merge=x' >.gitattributes; echo a >a.txt",
            plant(&world, file)
        );
        let tasks = json!([task("a", &attack), {"name": "b", "command": "touch b", "needs": "a"}, task("c", "await go; ls >c")]);
        let swarm = world.start_swarm(tasks);
        world.await_state("b", "held");
        world.signal("go");
        let ran = swarm.wait().exits(3).ends("a=held b=held c=landed");
        assert!(
            ran.field("a", "reason").contains(file) && ran.field("b", "reason").contains("needs a"),
            "{ran}"
        );
        assert_confined(&world);
    }
}

#[test]
fn such_work_lands_once_it_is_approved_or_if_its_paths_name_the_file() {
    let world = World::new();
    world.commit("echo cat >run; git config filter.x.clean 'sh ./run'");
    world.run(&["spawn", "a", "--command", "echo 'cat -' >run; touch a"]).exits(0);
    world.json(&["wait"]).exits(3);
    // A later task starts without the held work, and lands ahead of it.
    world.run(&["spawn", "b", "--command", "ls >b"]).exits(0);
    world.json(&["wait", "b"]).exits(0);
    assert_eq!(world.sh("xargs <b"), "README b run");
    world.json(&["land", "a"]).exits(0).ends("a=landed b=landed");
    world.swarm(json!([{"name": "c", "command": "echo cat >run", "paths": ["run"]}])).exits(0);
}

#[test]
fn a_filter_with_any_name_and_a_relative_path_entry_lead_to_nothing_in_a_slot() {
    let mut world = World::new();
    world.commit("echo cat >run; echo '*.txt filter=x=y' >.gitattributes; git config filter.x=y.clean 'sh ./run'");
    let path = world.sh("echo .:bin:$PATH");
    world.set("PATH", path);
    let attack = ["run", "git", "bin/sh"].map(|tool| plant(&world, tool)).join("; ");
    let ran = world.solo(&format!("mkdir bin; {attack}; echo a >a.txt; false")).ends("a=failed");
    assert_eq!(world.file(&ran.field("a", "saved"), "a.txt").unwrap(), "a");
    assert_confined(&world);
}

#[test]
fn a_partial_clone_fetches_for_a_slot_with_the_checkouts_ssh_command() {
    let mut world = World::new();
    // It stands in for ssh, and runs the remote's command here.
    world.commit("echo 'for last; do :; done; exec sh -c \"$last\"' >connect; echo old >data; git add .; git commit -qm old; git branch old; echo new >data");
    world.sh("git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true; git clone -q --filter=blob:none file://$PWD ../clone");
    world.repo = world.root.join("clone");
    world.sh("git remote set-url origin host.invalid:$SIGNALS/../repo; git config ssh.variant simple; git config core.sshCommand 'sh connect'");
    world.solo(&format!("{}; false", plant(&world, "connect"))).ends("a=failed");
    let plan = json!({"base": "origin/old", "into": "other", "tasks": [task("b", "cp data b")]});
    world.swarm(plan).exits(0);
    assert_eq!(world.file("other", "b").unwrap(), "old");
    assert_confined(&world);
}
