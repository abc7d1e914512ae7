//! `deepcode open`.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, Terminal, World, eventually, task};

fn open(world: &World, script: &str) -> Ran {
    world.run(&["open", "--json", "a", "--", "sh", "-ec", script])
}

/// A run whose task `a` has written `half` and failed, and whose task `b` needs it.
fn stuck() -> World {
    let world = World::new();
    let tasks = json!([task("a", "echo half >a; exit 1"), {"name": "b", "command": "cp a b", "needs": "a"}]);
    world.swarm(json!({"check": "test ! -e bad", "tasks": tasks})).ends("a=failed b=skipped");
    world
}

#[test]
fn a_running_task_is_stopped_finished_by_hand_and_landed() {
    let world = World::new();
    let tasks = json!([task("a", "echo half >a; signal began; await never"), {"name": "b", "command": "cp a b", "needs": "a"}]);
    let swarm =
        world.start_swarm(json!({"check": "grep -q whole a || test ! -e a", "tasks": tasks}));
    world.await_signals("began", 1);
    let worktree = world.json(&["status"]).field("a", "worktree");
    assert_eq!(world.sh(&format!("cat {worktree}/a")), "half");
    world.run(&["status"]).says(&worktree);

    open(&world, "echo whole >>a; git add a; git commit -qm 'Finish a'").exits(0);
    swarm.wait();
    world.json(&["wait"]).exits(0).ends("a=landed b=landed");
    assert_eq!(world.sh("cat b; git log --format=%s -1 -- a"), "half\nwhole\nFinish a");
    world.assert_clean();
}

#[test]
fn what_a_person_writes_has_to_pass_the_check() {
    let world = stuck();
    open(&world, "touch bad").exits(1).ends("a=rejected b=skipped");
    open(&world, "rm bad; echo whole >>a").exits(0).ends("a=landed b=landed");
    assert_eq!(world.sh("cat b"), "half\nwhole");
    open(&world, "echo more >>a").exits(0).ends("a=landed b=landed");
    assert_eq!(world.landed("main"), ["a", "b", "a"]);
    open(&world, "true").exits(0).says("work that has not landed").says("nothing new");
    world.assert_clean();
}

#[test]
fn a_command_that_fails_only_saves() {
    let world = stuck();
    open(&world, "exit 1").exits(1).ends("a=failed b=skipped");
    open(&world, "echo mine >>a; exit 1")
        .exits(1)
        .ends("a=stopped b=skipped")
        .says("not handed in");
    world
        .run(&["open", "a", "--", "no-such-program"])
        .exits(2)
        .says("cannot run `no-such-program`");
    world.run(&["open", "a"]).exits(2).says("no terminal");
    world.run(&["diff", "a"]).says("+mine");
    world.json(&["open", "a", "--as-is"]).exits(0).ends("a=landed b=landed");
    assert_eq!(world.sh("cat b"), "half\nmine");
}

#[test]
fn a_conflict_is_shown_with_markers_and_none_lands() {
    let world = World::new();
    let plan = json!({"repairs": 0, "tasks": [task("a", "pause; echo theirs >README")]});
    world.meanwhile(plan, "echo mine >README; git commit -qam mine").ends("a=conflict");
    open(&world, "grep -q '^<<<<<<<' README").exits(0).says("conflict markers in README");
    world.json(&["open", "a", "--as-is"]).exits(1).ends("a=conflict");
    open(&world, "echo both >README").exits(0);
    assert_eq!(world.sh("cat README"), "both");
}

#[test]
fn held_work_is_held_again_with_what_was_added() {
    let world = World::new();
    let tasks = json!([task("first", "echo 1 >first"), {"name": "a", "command": "cp first a", "needs": "first"}, task("c", "touch c")]);
    world.swarm(json!({"review": true, "tasks": tasks})).exits(3);
    open(&world, "test -e first; echo 2 >>a").exits(3).ends("first=held a=held c=held");
    world.json(&["land"]).exits(0);
    assert_eq!(world.sh("cat a; ls"), "1\n2\nREADME\na\nc\nfirst");
}

#[test]
fn an_agent_that_was_blocked_is_not_asked_again() {
    let world = World::new();
    world.install("stuck", "#!/bin/sh\nsignal asked; echo half >a; echo 'BLOCKED: which one?'\n");
    world.configure("[agents.stuck]\ncommand = ['stuck']");
    world.swarm(json!([{"name": "a", "prompt": "Write a", "agent": "stuck"}])).ends("a=failed");
    open(&world, "echo whole >>a").exits(0).ends("a=landed");
    assert_eq!(world.signals("asked").len(), 1);
}

#[test]
fn nothing_is_lost_when_the_terminal_closes_or_it_is_killed() {
    for signal in [Signal::HUP, Signal::KILL] {
        let world = stuck();
        let person = world.start(&[
            "open",
            "a",
            "--",
            "sh",
            "-c",
            "echo mine >>a; signal wrote; await never",
        ]);
        world.await_signals("wrote", 1);
        assert!(world.json(&["status"]).task("a")["worktree"].is_string());
        open(&world, "true").exits(2).says("already open");
        person.send(signal);
        person.wait();
        eventually("its shell is gone", || world.processes().is_empty());
        world.run(&["gc"]).exits(0);
        let hand_in = ["open", "--json", "a", "--as-is", "--", "grep", "mine", "a"];
        world.run(&hand_in).exits(0).ends("a=landed b=landed");
        assert_eq!(world.sh("cat b"), "half\nmine");
    }
}

#[test]
fn work_on_a_task_that_has_moved_on_is_kept_apart() {
    let world = World::new();
    world.solo("echo $DEEPCODE_ATTEMPT >a; test $DEEPCODE_ATTEMPT = 2").ends("a=failed");
    let person = world.start(&["open", "a", "--", "sh", "-c", "echo mine >mine; pause"]);
    world.await_signals("paused", 1);
    world.json(&["retry", "a"]).exits(0);
    world.signal("unpaused");
    let said = person.wait().exits(1).says("moved on while it was open").stderr;
    world.run(&["gc"]).exits(0);
    let kept = world.json(&["status"]).task("a")["also_saved"][0].clone();
    assert_eq!(world.file(kept.as_str().unwrap(), "mine").unwrap(), "mine");
    let hint = said.split('`').find_map(|it| it.strip_prefix("deepcode open a -- ")).unwrap();
    open(&world, &format!("{hint} || git checkout --ours a")).exits(0);
    assert_eq!(world.sh("cat mine"), "mine");
}

#[test]
fn a_look_lands_nothing_and_taking_all_work_out_ends_the_task() {
    let world = stuck();
    open(&world, "git status").exits(0).ends("a=failed b=skipped").says("open a --as-is");
    open(&world, "rm a").exits(0).ends("a=unchanged b=failed");
    assert!(!world.run(&["diff", "a"]).stdout.contains("half"));
}

#[test]
fn in_a_shell_ctrl_c_is_the_shells_and_leaving_hands_the_work_in() {
    let mut world = stuck();
    world.set("PS1", "ready$count>");
    let mut terminal = Terminal::open(&world, &["open", "a"]);
    for count in 1..=3 {
        // The answer shows that `sed` has the terminal, and the prompt that it has given it back.
        terminal.press(&format!("count={count}; sed s/ping/pong/\nping{count}\n"));
        terminal.shows(&format!("pong{count}")).press("\x03").shows(&format!("ready{count}>"));
    }
    terminal.press("echo whole >>a; git status --short\n").shows("AM a").press("exit 0\n");
    terminal.exits(0).shows("2 landed");
    assert_eq!(world.sh("cat b"), "half\nwhole");
}
