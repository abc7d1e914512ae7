//! Deleted slots, moved repositories, full disks, and git itself being killed.

use serde_json::json;

use crate::support::{World, eventually, task};

const SLOTS: &str = "~/deepcode-slots";

#[test]
fn a_slot_that_was_deleted_while_idle_is_rebuilt() {
    let world = World::new();
    let slot = "$(cat $SIGNALS/slot)";
    let damage = [
        format!("rm -rf {slot}"),
        format!("rm -rf {slot}; git worktree prune"),
        format!("rm -rf {slot}.d"),
        format!("rm -rf {slot}/* {slot}/.git"),
        format!("rm -rf {SLOTS}"),
        "rm -rf .git/worktrees".into(),
        "echo junk >.git/worktrees/slot-1/index".into(),
        "true".into(),
    ];
    for (n, damage) in damage.iter().enumerate() {
        world.solo(&format!("pwd >$SIGNALS/slot; cp README f{n}")).exits(0).ends("a=landed");
        world.sh(damage);
    }
    assert_eq!(world.sh("git worktree list").lines().count(), 2);
    world.assert_clean();
}

#[test]
fn a_slot_that_is_deleted_in_use_stops_its_task_and_resume_goes_on() {
    for doomed in ["$(cat $SIGNALS/slot)", SLOTS] {
        let world = World::new();
        let tasks = json!([task("a", "pwd >$SIGNALS/slot; touch a; pause")]);
        let ran = world.meanwhile(tasks, &format!("rm -rf {doomed}"));
        ran.exits(1).ends("a=stopped").says("was deleted");
        world.json(&["resume"]).exits(0).ends("a=landed");
        assert_eq!(world.sh("ls"), "README\na");
    }
}

#[test]
fn a_moved_repository_resumes_and_a_copy_leaves_the_original_alone() {
    let mut world = World::new();
    let script = "echo $DEEPCODE_ATTEMPT >a; git add a; git commit -qm own; pause";
    let swarm = world.start_swarm(json!([task("a", script)]));
    world.await_signals("paused", 1);
    swarm.kill();
    eventually("the task has ended", || world.processes().is_empty());
    world.sh("cp -a . ../copy; signal unpaused");

    world.repo = world.root.join("copy");
    world.solo("touch b").exits(0);
    world.run(&["gc"]).exits(0);
    assert_eq!(world.sh("ls | xargs; ls ../repo; mv ../repo ../moved"), "README b\nREADME");

    world.repo = world.root.join("moved");
    world.json(&["resume"]).exits(0).ends("a=landed");
    assert_eq!(
        world.sh("git show $(git for-each-ref --format='%(refname)' 'refs/deepcode/*/a/1'):a"),
        "1"
    );
    world.assert_clean();
}

#[test]
fn work_in_a_slot_beneath_a_dot_folder_is_saved_and_new_slots_are_elsewhere() {
    let world = World::new();
    let old = world.root.join("home/.local/share/deepcode/slots");
    let plan = json!({"worktree_root": old, "tasks": [task("a", "echo unsaved >a; pause")]});
    let swarm = world.start_swarm(plan);
    world.await_signals("paused", 1);
    swarm.kill();
    eventually("the task has ended", || world.processes().is_empty());

    world.solo("case ${PWD#$HOME} in */.*) exit 1; esac; touch b").exits(0);
    world.run(&["gc"]).exits(0);
    let saved = "git show $(git for-each-ref --format='%(refname)' 'refs/deepcode/*/a/1'):a";
    assert_eq!(world.sh(saved), "unsaved");
    assert_eq!(world.sh("git worktree list | wc -l"), "1");
}

/// Makes the next git command with `words` that is aimed at the checkout do `instead`, and then
/// die together with deepcode.
fn cut_git(world: &World, words: &str, instead: &str) {
    let git = world.sh("command -v git");
    let script = format!(
        "#!/bin/sh
         case \"$*\" in *'{words}'*) if mkdir $SIGNALS/cut 2>/dev/null; then
             {instead}; kill -9 $PPID $$
         fi; esac
         exec {git} \"$@\""
    );
    world.install("git", &script);
}

#[test]
fn a_landing_is_finished_after_git_too_was_killed_in_it() {
    let real = "git \"$@\"";
    for (words, instead) in [
        ("deepcode: land refs/heads/main", "touch .git/refs/heads/main.lock"),
        (
            "deepcode: land refs/heads/main",
            "eval echo \\${$(($# - 1))} >.git/refs/heads/main.lock; touch .git/HEAD.lock",
        ),
        ("deepcode: land refs/heads/main", &format!("{real}; touch .git/HEAD.lock")),
        ("read-tree -m -u -n", "touch $GIT_INDEX_FILE.lock"),
        (
            "deepcode: land refs/heads/main",
            &format!("{real}; rm README gone; printf 'ne' >new; touch .git/deepcode-index.lock"),
        ),
    ] {
        let mut world = World::new();
        world.commit("touch gone mine");
        world.sh("echo edit >mine");
        cut_git(&world, words, instead);
        world.solo("rm gone; echo new | tee new >>README").exits(-9);
        world.sh("mv ../repo ../moved");
        world.repo = world.root.join("moved");
        world.json(&["resume"]).exits(0).ends("a=landed");
        let state = world.sh("git status --porcelain; cat README new; find .git/*.lock .git/refs -name '*.lock' || :");
        assert_eq!(state, " M mine\nhello\nnew\nnew", "{instead}");
        assert_eq!(world.landed("main"), ["a"]);
    }
}

#[test]
fn what_the_user_wrote_after_a_cut_landing_is_kept() {
    let world = World::new();
    cut_git(&world, "deepcode: land refs/heads/main", "git \"$@\"");
    world.solo("echo a | tee README new other").exits(-9);
    world.sh("echo mine | tee README new; ! git commit -qam 'would revert the work'");
    world.json(&["resume"]).exits(0).ends("a=landed");
    assert_eq!(world.sh("cat README new other; git status -s"), "mine\nmine\na\n M README\n M new");
}

#[test]
#[ignore = "needs the right to mount in a user namespace"]
fn a_full_disk_is_a_clear_error_and_resume_goes_on() {
    let fill = "cat /dev/zero >$disk/filler || :";
    let at_task = json!({"tasks": [task("a", "seq 99999 >a; pause")]});
    let at_check = json!({"check": "test ! -e a || pause", "tasks": [task("a", "seq 99999 >a")]});
    for plan in [at_task, at_check] {
        for mounted in ["disk", "home/.local"] {
            let world = World::empty();
            let script = format!(
                "disk={root}/{mounted}; mkdir -p $disk {root}/disk; mount -t tmpfs -o size=40m none $disk
                 cd {root}/disk; git init -q -b main repo; cd repo; touch README; git add .; git commit -qm 0
                 deepcode swarm {plan} >{root}/said 2>&1 & await paused; {fill}; signal unpaused
                 wait $! || grep -qi 'space\\|full' {root}/said || {{ cat {root}/said; false; }}
                 rm $disk/filler; deepcode resume >&2 || deepcode land >&2
                 git status --porcelain; git fsck --no-dangling; tail -1 a; git rev-list --count main",
                root = world.root.display(),
                plan = world.plan(&plan),
            );
            world.install("on-a-small-disk", &format!("#!/bin/sh -e\n{script}"));
            let outcome = world.sh("unshare --user --map-root-user --mount on-a-small-disk");
            assert_eq!(outcome, "99999\n2", "{mounted} {plan}");
        }
    }
}
