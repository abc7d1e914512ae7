//! `--uncommitted`: tasks that start from the checkout's files, and land in them.

use serde_json::{Value, json};

use crate::crashes::crash_at;
use crate::support::{Ran, World, task};

/// A checkout with a staged edit, an unstaged one, a new file and a deleted one.
fn edited() -> World {
    let world = World::new();
    world.commit("seq 9 >list; echo old >gone; echo ignored >.gitignore");
    world.sh("echo staged >README; git add README; sed -i s/1/one/ list; echo draft >new; rm gone");
    world
}

fn plan(tasks: Value) -> Value {
    json!({"uncommitted": true, "check": "test -e new && test ! -e bad", "repairs": 0, "tasks": tasks})
}

fn solo(world: &World, command: &str) -> Ran {
    world.swarm(plan(json!([task("a", command)])))
}

/// All that `--uncommitted` must leave alone.
fn git_state(world: &World) -> String {
    world.sh("git rev-parse HEAD; git ls-files --stage; git stash list; git reflog | wc -l")
}

#[test]
fn tasks_see_the_edits_and_add_to_them() {
    let world = edited();
    world.sh("printf '#!/bin/sh\nexit 1\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
    let before = git_state(&world);
    let tasks = json!([
        task("a", "test ! -e gone && cat README new >seen && sed -i s/9/nine/ list && ln -s seen link"),
        {"name": "b", "command": "mkdir d; cp seen d/run; chmod +x d/run; rm README", "needs": "a"},
        task("c", "touch bad"),
    ]);
    let ran = world.swarm(plan(tasks)).exits(1).ends("a=landed b=landed c=rejected");
    assert_eq!(
        world.sh("cat link; sed -n '1p;$p' list; test -x d/run; ls"),
        "staged\ndraft\none\nnine\nd\nlink\nlist\nnew\nseen"
    );
    assert_eq!(git_state(&world), before);
    assert_eq!(world.sh("git branch --format='%(refname:short)'"), "main");
    assert_eq!(world.file(ran.json()["before"].as_str().unwrap(), "README").unwrap(), "staged");
    world.run(&["status"]).says("your files").says("deepcode undo");

    world.sh("sed -i s/5/five/ list");
    world.json(&["undo"]).exits(0);
    assert_eq!(
        world.sh("cat README; sed -n '1p;5p;$p' list; ls"),
        "staged\none\nfive\n9\nREADME\nlist\nnew"
    );
    assert_eq!(git_state(&world), before);
}

#[test]
fn what_the_user_writes_meanwhile_is_merged_and_not_checked() {
    let world = edited();
    let tasks = json!([task("a", "pause; sed -i s/9/nine/ list; echo more >>new")]);
    world
        .meanwhile(plan(tasks), "sed -i s/4/four/ list; touch bad; git add new; git commit -qm wip")
        .exits(0);
    assert_eq!(
        world.sh("sed -n '1p;4p;$p' list; cat new; ls bad"),
        "one\nfour\nnine\ndraft\nmore\nbad"
    );
}

#[test]
fn a_conflict_holds_all_of_the_work_until_it_is_cleared_or_repaired() {
    let world = edited();
    let tasks = || plan(json!([task("a", "pause; sed -i '$s/$/!/' list; echo a >>other")]));
    let ran = world.meanwhile(tasks(), "sed -i s/9/mine/ list").exits(3).ends("a=held");
    assert_eq!(ran.task("a")["conflicts"], json!(["list"]));
    assert_eq!(world.sh("tail -1 list; ls"), "mine\nREADME\nlist\nnew");
    world.run(&["land"]).exits(3).says("conflicts with your edits to list");
    world.sh("sed -i s/mine/9/ list");
    world.json(&["land"]).exits(0);
    assert_eq!(world.sh("tail -1 list; cat other"), "9!\na");

    world.meanwhile(tasks(), "sed -i s/9/mine/ list").exits(3);
    world.json(&["retry", "a"]).exits(0);
    assert_eq!(world.sh("tail -1 list; cat other"), "mine!!\na\na");
}

#[test]
fn what_a_snapshot_does_not_show_is_never_overwritten() {
    for (prepare, command, file) in [
        ("echo mine >ignored", "echo theirs >ignored; git add -f ignored", "ignored"),
        (
            "git checkout list; git update-index --assume-unchanged list; echo mine >list",
            "echo theirs >>list",
            "list",
        ),
        ("git init -q inner; echo mine >inner/f", "mkdir inner; echo theirs >inner/f", "inner/f"),
    ] {
        let world = edited();
        world.sh(prepare);
        solo(&world, command).exits(3).says(&format!("local changes to {file}"));
        assert_eq!(world.sh(&format!("cat {file}")), "mine");
    }
}

#[test]
fn secrets_and_large_files_stay_out_of_the_snapshot() {
    let world = edited();
    world.sh("echo KEY=dummy >.env; head -c 3000 /dev/zero >data");
    let args = ["swarm", "--uncommitted", "--max-file-size=2KB", "--command", "ls -A >seen"];
    world.run(&args).exits(0).says("Left out, as secret, too large or not for git: .env");
    assert_eq!(world.sh("grep -c 'env\\|data' seen || :; cat .env"), "0\nKEY=dummy");
    world.sh("! git cat-file -e $(git hash-object .env)");
}

#[test]
fn line_ends_are_converted_as_in_a_checkout() {
    let world = World::new();
    world.commit("echo '*.txt text eol=crlf' >.gitattributes; printf 'a\\r\\nb\\r\\n' >f.txt");
    world.sh("printf 'c\\r\\n' >>f.txt; touch new");
    solo(&world, "sed -i s/a/A/ f.txt").exits(0);
    assert_eq!(world.sh("od -An -c f.txt | tr -d ' '"), "A\\r\\nb\\r\\nc\\r\\n");
}

#[test]
fn the_edits_go_to_no_other_branch() {
    let world = edited();
    let tasks = plan(json!([task("a", "pause; echo a >a")]));
    world.meanwhile(tasks, "git switch -qc other").exits(3).says("meant for main");
    world.sh("test ! -e a; git switch -q main");
    world.json(&["land"]).exits(0);
    assert_eq!(world.sh("cat a"), "a");
}

#[test]
fn status_and_gc_follow_what_the_user_does_with_the_edits() {
    let world = edited();
    let tasks = json!([task("a", "echo a >a"), task("b", "echo b >>list")]);
    world.swarm(plan(tasks)).exits(0);
    world.sh("git checkout list");
    world.json(&["status"]).ends("a=landed b=undone").says("no longer in your files");
    let refs = || world.sh("git for-each-ref refs/deepcode | wc -l");
    world.run(&["gc"]).exits(0);
    assert_eq!(refs(), "4");
    world.commit("sed -i s/1/one/ list; echo b >>list");
    world.json(&["status"]).ends("a=landed b=landed");
    world.run(&["gc"]).exits(0);
    assert_eq!(refs(), "0");
    world.json(&["status"]).ends("a=landed b=landed");
}

#[test]
fn each_spawn_starts_from_the_files_as_they_are_then() {
    let world = edited();
    let spawn =
        |args: &[&str]| world.json(&[&["spawn", "--uncommitted"], args].concat()).exits(0).run_id();
    let first = spawn(&["a", "--command", "await go; cp new a"]);
    assert_eq!(spawn(&["b", "--command", "await go; cp new b"]), first);
    world.await_state("b", "running");
    world.sh("echo later >newer");
    assert_ne!(spawn(&["c", "--command", "cp newer c"]), first);
    assert_eq!(spawn(&["d", "--command", "cat a newer >d", "--needs", "a"]), first);
    world.signal("go");
    world.json(&["wait", "a", "b", "c", "d"]).exits(0);
    assert_eq!(world.sh("cat a b c d"), "draft\ndraft\nlater\ndraft\nlater");
}

#[test]
fn the_notice_names_the_flag_and_passes_over_new_settings() {
    let world = World::new();
    let notice = || world.run(&["swarm", "--dry-run", "--command", "true"]).exits(0).stdout;
    world.sh("echo 'repairs = 1' >deepcode.toml");
    assert!(!notice().contains("uncommitted"));
    world.sh("touch other");
    assert!(notice().contains("`--uncommitted`"));
    for flag in ["--pr", "--push", "--pr-per-task", "--into=x", "--base=main"] {
        world
            .run(&["swarm", "--uncommitted", flag, "--command", "true"])
            .exits(2)
            .says("cannot go with");
    }
}

#[test]
fn after_a_crash_at_any_step_the_edits_come_back_once() {
    for point in 1.. {
        let mut world = edited();
        let before = git_state(&world);
        let plan = world.plan(&json!({"uncommitted": true, "tasks": [task("a", "echo + >>list; rm README; mkdir README; echo a >README/a")]}));
        if !crash_at(&mut world, point, &["swarm", &plan]) {
            assert!(point > 30, "only {point} crash points were compiled in");
            break;
        }
        world.sh("sed -i s/4/four/ list");
        if world.json(&["resume"]).stderr.contains("no runs yet") {
            world.json(&["swarm", &plan]);
        }
        world.json(&["status"]).ends("a=landed");
        assert_eq!(
            world.sh("cat list README/a | xargs"),
            "one 2 3 four 5 6 7 8 9 + a",
            "point {point}"
        );
        assert_eq!(git_state(&world), before, "point {point}");
    }
}

#[test]
fn gc_keeps_the_only_copy_of_an_edit_that_a_task_has_overwritten() {
    let world = edited();
    let later = json!({"name": "b", "command": "echo b >b", "needs": "a"});
    let ran = world.swarm(plan(json!([task("a", "echo theirs >new"), later]))).exits(0);
    world.sh("git add -A; git commit -qm all");
    world.run(&["gc"]).exits(0);
    let first = format!("{}^", ran.json()["before"].as_str().unwrap());
    assert_eq!(world.file(&first, "new").unwrap(), "draft");
}

#[test]
fn a_run_goes_on_after_its_edits_are_committed_and_collected() {
    for prune in [":", "git gc -q --prune=now"] {
        let world = edited();
        solo(&world, "echo a >a").exits(0);
        world.sh("git add -A; git commit -qm all");
        world.run(&["gc"]).exits(0);
        world.sh(prune);
        assert_eq!(world.json(&["status"]).json()["before"], Value::Null);
        world.run(&["open", "a", "--", "cp", "a", "z"]).exits(0);
        assert_eq!(world.sh("git status --short"), "?? z");
    }
}

#[test]
fn undo_takes_back_files_that_a_task_has_had_ignored() {
    let world = edited();
    let command = "printf 'new\\nout\\n' >>.gitignore; echo a | tee out >>new; git add -f out";
    solo(&world, command).exits(0);
    world.json(&["undo"]).exits(0).ends("a=undone");
    assert_eq!(world.sh("cat new; ls"), "draft\nREADME\nlist\nnew");
}

#[test]
fn edits_for_a_detached_head_go_to_no_branch() {
    let world = edited();
    world.sh("git switch -q --detach");
    let tasks = plan(json!([task("a", "pause; echo a >a")]));
    world.meanwhile(tasks, "git switch -q main").exits(3).says("meant for a detached HEAD");
    world.sh("test ! -e a; git switch -q --detach");
    world.json(&["land"]).exits(0);
}

#[test]
fn a_private_file_stays_private_and_edits_in_a_submodule_are_named() {
    let world = World::new();
    world.commit("git init -q sub; cd sub; touch f; git add f; git commit -qm f; cd ..; touch new");
    world.sh("echo edit >sub/f; chmod 600 README new");
    let command = "echo a | tee -a README >new; chmod +x new";
    world.run(&["swarm", "--uncommitted", "--command", command]).exits(0).says("for git: sub.");
    assert_eq!(world.sh("ls -l README new | cut -c-10"), "-rw-------\n-rwx------");
}
