//! Slots and refs that were damaged, edited or moved while deepcode was not looking.

use serde_json::json;

use crate::support::{World, eventually, task};

const SLOT: &str = "$(cat $SIGNALS/slot)";

#[test]
fn a_slot_whose_registration_was_emptied_is_saved_and_rebuilt() {
    for file in ["HEAD", "commondir"] {
        for blank in [": >", "head -c 41 /dev/zero >"] {
            let world = World::new();
            let swarm = world.start_swarm(json!([task("a", "echo $DEEPCODE_ATTEMPT >a; pause")]));
            world.await_signals("paused", 1);
            swarm.kill();
            eventually("the task has ended", || world.processes().is_empty());
            world.sh(&format!("{blank} .git/worktrees/slot-1/{file}; signal unpaused"));
            world.swarm(json!([task("b", "touch b")])).exits(0);
            world.assert_clean();
            let ran = world.json(&["resume", "a"]).exits(0);
            assert_eq!(
                world.file(&format!("refs/deepcode/{}/a/1", ran.run_id()), "a").unwrap(),
                "1"
            );
        }
    }
}

#[test]
fn a_registration_that_was_cut_off_half_made_is_removed() {
    let world = World::new();
    world.sh("mkdir -p .git/worktrees/slot-1; cd .git/worktrees/slot-1; touch HEAD commondir gitdir locked");
    world.solo("touch a").exits(0);
    world.assert_clean();
}

/// Has git do `instead` of the first command that has `words`. `$real` is the real git.
fn intercept(world: &World, words: &str, instead: &str) {
    let real = world.sh("command -v git");
    let script = format!(
        "#!/bin/sh
         real={real}
         case \"$*\" in *{words}*) if mkdir $SIGNALS/once 2>/dev/null; then {instead}; exit; fi; esac
         exec $real \"$@\""
    );
    world.install("git", &script);
}

/// Deletes a loose object, as `git gc --prune=now` does when it has not seen a ref to it.
const PRUNE: &str =
    "#!/bin/sh\nrm -f $(git rev-parse --git-path objects)/$(git rev-parse $1 | sed 's|..|&/|')";

#[test]
fn work_that_is_pruned_while_it_is_being_saved_is_saved_again() {
    for instead in [
        "$real prune --expire=now; $real \"$@\"",
        "$real \"$@\"; eval prune \\${$#}",
        "$real \"$@\"; eval prune \\${$#}:a",
    ] {
        let world = World::new();
        world.install("prune", PRUNE);
        intercept(&world, "update-ref\\ refs/deepcode/*/a/1", instead);
        world.swarm(json!([task("a", "echo a >a")])).exits(0);
        assert_eq!(world.sh("test -d $SIGNALS/once; git gc -q; cat a"), "a");
        world.assert_clean();
    }
}

#[test]
fn only_the_task_whose_saved_work_was_pruned_fails_and_its_ref_goes() {
    for (object, killed) in [("", false), (":a", false), ("", true)] {
        let world = World::new();
        world.install("prune", PRUNE);
        let pruned =
            json!({"name": "a", "command": "echo a $DEEPCODE_ATTEMPT >a", "check": "pause"});
        let tasks = json!([pruned, task("b", "await unpaused; touch b"), {"name": "c", "command": "touch c", "needs": "a"}]);
        let swarm = world.start_swarm(tasks);
        world.await_signals("paused", 1);
        world.sh(&format!("prune $(git for-each-ref --format='%(refname)' refs/deepcode){object}"));
        let ran = if killed {
            swarm.kill();
            world.signal("unpaused");
            world.json(&["resume"])
        } else {
            world.signal("unpaused");
            swarm.wait()
        };
        assert_eq!(
            ran.exits(1).says("git gc --prune=now").states()[..2],
            [("a".into(), "failed".into()), ("b".into(), "landed".into())]
        );
        assert_eq!(world.sh("git gc -q; git for-each-ref 'refs/deepcode/*/a/*'"), "");
        world.json(&["retry", "a"]).exits(0).ends("a=landed b=landed c=landed");
        world.assert_clean();
    }
}

#[test]
fn a_merge_that_is_pruned_before_it_lands_is_made_again() {
    let world = World::new();
    world.install("prune", PRUNE);
    let check = "if [ -e a ]; then git rev-parse HEAD >$SIGNALS/merge; pause; fi";
    let plan = json!({"check": check, "tasks": [task("a", "touch a")]});
    world.meanwhile(plan, "prune $(cat $SIGNALS/merge)").exits(0).ends("a=landed");
    assert_eq!(world.sh("find .git/worktrees -path '*/logs/HEAD'"), "");
    world.assert_clean();
}

/// Leaves a slot whose task was rejected, and whose check wrote a file.
fn reject(world: &World) {
    let check = "pwd >$SIGNALS/slot; touch by-the-check; false";
    let task = json!({"name": "a", "command": "echo a >a", "check": check, "repairs": 0});
    world.swarm(json!([task])).exits(1).ends("a=rejected");
}

#[test]
fn edits_to_an_idle_slot_are_saved_under_a_ref_that_is_named() {
    for (edit, file) in [
        ("echo mine >>a", "a"),
        ("echo mine >>README", "README"),
        ("mkdir new; echo mine >new/file", "new/file"),
        ("echo mine >a; git add a; git commit -qm mine", "a"),
        ("echo mine >>README; git stash -q", "README"),
        ("echo mine >a; echo junk >$PWD.d/index", "a"),
    ] {
        let world = World::new();
        reject(&world);
        world.sh(&format!("cd {SLOT}; {edit}"));
        let ran = world.swarm(json!([task("b", "cat * >b")])).exits(0).says("edits found in");
        assert_eq!(world.file("main", "b").unwrap(), "hello");
        let saved = ran.json()["saved_edits"][0]["refs"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .as_str()
            .unwrap()
            .to_owned();
        world.run(&["status"]).says(&saved);
        world.run(&["gc"]).exits(0).says(&saved);
        assert!(world.file(&saved, file).unwrap().ends_with("mine"), "{edit}");
    }
}

#[test]
fn a_deletion_or_a_renamed_folder_in_an_idle_slot_is_saved_too() {
    for (edit, files) in [("rm README", "d/a"), ("mv d e", "README e/a")] {
        let world = World::new();
        let check = "pwd >$SIGNALS/slot; false";
        let task =
            json!({"name": "a", "command": "mkdir d; touch d/a", "check": check, "repairs": 0});
        world.swarm(json!([task])).exits(1).ends("a=rejected");
        world.sh(&format!("cd {SLOT}; {edit}"));
        world.run(&["gc"]).exits(0).says("refs/deepcode/edits/");
        let saved = "$(git for-each-ref --format='%(refname)' refs/deepcode/edits)";
        assert_eq!(world.sh(&format!("git ls-tree -r --name-only {saved} | xargs")), files);
    }
}

#[test]
fn gc_saves_edits_too_and_keeps_a_secret_out_of_git() {
    let world = World::new();
    reject(&world);
    world.sh(&format!("cd {SLOT}; echo mine >a; echo KEY=dummy >.env"));
    world.run(&["gc"]).exits(0).says("refs/deepcode/edits/").says(".git/deepcode/edits/");
    let saved = world.sh("git for-each-ref --format='%(refname)' refs/deepcode/edits");
    assert_eq!([world.file(&saved, "a"), world.file(&saved, ".env")], [Some("mine".into()), None]);
    assert_eq!(world.sh("cat .git/deepcode/edits/*/.env"), "KEY=dummy");
}

#[test]
fn an_edited_slot_that_git_has_forgotten_is_set_aside() {
    let world = World::new();
    reject(&world);
    world.sh(&format!("echo mine >{SLOT}/a; rm -r .git/worktrees"));
    let ran = world.solo("touch b").exits(0);
    let folder = &ran.json()["saved_edits"][0]["folders"][0];
    assert_eq!(world.sh(&format!("cat {folder}/a")), "mine");
}

#[test]
fn what_checks_and_set_up_leave_in_a_slot_is_not_taken_for_edits() {
    let world = World::new();
    world.commit("echo target >.gitignore");
    reject(&world);
    world.sh(&format!("cd {SLOT}; mkdir target; touch target/built; git status"));
    for name in ["b", "c"] {
        let plan = json!({"setup": "date +%N >set-up", "check": "date +%N | tee report >>README",
            "tasks": [task(name, &format!("touch {name}"))]});
        assert_eq!(world.swarm(plan).exits(0).json()["saved_edits"], json!([]));
    }
}

#[test]
fn a_repository_that_is_moved_in_mid_run_gets_nothing_at_its_old_path() {
    let at_task = json!([task("a", "echo KEY=dummy >.env; touch a; pause"), {"name": "b", "command": "touch b", "needs": "a"}]);
    let at_check = json!({"check": "test ! -e a || pause", "tasks": [task("a", "touch a"), task("b", "await unpaused; touch b")]});
    for (plan, resumes) in [(&at_task, true), (&at_check, true), (&at_task, false)] {
        let mut world = World::new();
        let swarm = world.start_swarm(plan.clone());
        world.await_signals("paused", 1);
        world.sh("mv ../repo ../moved; signal unpaused");
        swarm.wait().exits(1).says("is no longer at").says("in its new place");
        world.repo = world.root.join("moved");
        if resumes {
            world.json(&["resume"]).ends("a=landed b=landed");
        }
        world.run(&["gc"]).exits(0);
        assert!(!world.root.join("repo").exists());
        assert_eq!(world.sh("ls ~/deepcode-slots; git worktree list | wc -l"), "ports\n1");
        assert!(
            world
                .file(
                    &world.json(&["status"]).field("a", if resumes { "commit" } else { "saved" }),
                    "a"
                )
                .is_some()
        );
        world.assert_clean();
    }
}

#[test]
#[ignore = "needs root, FUSE and exfat-fuse"]
fn a_change_of_case_lands_as_a_rename_on_a_disk_that_ignores_case() {
    let world = World::empty();
    let script = r#"#!/bin/sh -e
        cd ..; truncate -s 64M image; mkfs.exfat image >&2; mkdir disk
        device=$(losetup -f --show image); trap 'cd /; umount $SIGNALS/../disk; losetup -d $device' EXIT
        mount.exfat-fuse $device disk >&2
        git init -q -b main --separate-git-dir repo.git disk/repo; cd disk/repo
        git config core.ignorecase true; git config core.filemode false
        # This driver gives each spelling its own inode number, which git would take for another file.
        git config core.checkStat minimal
        mkdir Src; echo 1 | tee Foo.txt Src/a >&2; git add .
        # Names that differ only in case, as a commit from another machine can have.
        for path in twin TWIN Lib/x lib/y; do
            git update-index --add --cacheinfo 100644,$(echo $path | git hash-object -w --stdin),$path
        done
        git commit -qm first; git checkout -q .
        land() {
            deepcode swarm --worktree-root ../slots --sandbox danger-full-access --into $1 --command "$2" >&2
            git show --format= --name-status --no-renames $1 | xargs
        }
        land main 'git mv Foo.txt foo.txt'
        land main 'echo more >>lib/y'
        # Not in the checkout, where the driver goes on showing a folder that git has just removed.
        land other 'mv Src tmp; mv tmp src; echo 2 >src/a'
        ls | grep -i foo"#;
    world.install("on-exfat", script);
    let expected = "D Foo.txt A foo.txt\nM lib/y\nD Src/a A src/a\nfoo.txt";
    assert_eq!(world.sh("unshare --mount on-exfat"), expected);
}
