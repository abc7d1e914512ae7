//! Repositories with submodules.

use serde_json::json;

use crate::support::{World, task};

/// `libs/lib` is at the older of its two commits, and has a submodule `inner` of its own.
fn with_submodules() -> World {
    let world = World::new();
    world.sh("for name in inner lib; do
                  git init -q -b main ../$name; echo $name >../$name/f
                  git -C ../$name add f; git -C ../$name commit -qm f
              done
              cd ../lib; git submodule -q add ../inner; git commit -qm inner
              echo newer >>f; git commit -qam newer");
    world.commit(
        "git submodule -q add --name other ../lib libs/lib; git -C libs/lib checkout -q HEAD~
         git add .; git submodule -q update --init --recursive",
    );
    world
}

#[test]
fn submodules_are_populated_for_tasks_and_checks() {
    let world = with_submodules();
    let read = "cat libs/lib/f libs/lib/inner/f";
    let script = format!(
        "test -z \"$(git status --porcelain)\" && git submodule update --init --recursive && {read} >a"
    );
    let plan =
        json!({"setup": "touch libs/lib/built", "check": read, "tasks": [task("b", "touch b")]});
    world.solo(&script).exits(0);
    world.swarm(plan).exits(0).ends("b=landed");
    assert_eq!(world.sh("cat a; git diff --name-only main~2"), "lib\ninner\na\nb");
    world.assert_clean();
}

#[test]
fn edits_in_a_submodule_are_saved_and_reported_and_do_not_land() {
    let world = with_submodules();
    let cases = [
        ("edits", "echo x >libs/lib/f", "libs/lib/f"),
        ("adds", "echo x >libs/lib/new", "libs/lib/new"),
        ("nested", "echo x >libs/lib/inner/f", "libs/lib/inner/f"),
        (
            "commits",
            "cd libs/lib; echo x >f; git commit -qam x; cd ../..; git commit -qam bump",
            "libs/lib/f",
        ),
        ("unlinks", "rm libs/lib/.git; echo x >libs/lib/f", "libs/lib/f"),
    ];
    let mut tasks = cases.map(|(name, script, _)| task(name, script)).to_vec();
    tasks.push(task("last", "cat libs/lib/f libs/lib/inner/f >seen; test ! -e libs/lib/new"));
    let ran = world.swarm(json!({"jobs": 1, "tasks": tasks})).exits(1);
    for (name, _, path) in cases {
        assert_eq!(ran.field(name, "state"), "rejected", "{ran}");
        assert!(ran.field(name, "reason").contains("submodule libs/lib"), "{ran}");
        assert_eq!(world.file(&ran.field(name, "saved"), path).unwrap(), "x");
    }
    assert_eq!(world.sh("cat seen; git diff --name-only main~"), "lib\ninner\nseen");
    world.assert_clean();
}

#[test]
fn work_stashed_in_a_submodule_is_kept() {
    let world = with_submodules();
    let ran = world.solo("touch a; cd libs/lib; echo x >f; git stash -q").exits(1).ends("a=failed");
    let reason = ran.field("a", "reason");
    let kept = reason.rsplit_once("kept in ").unwrap().1;
    world.solo("true").exits(0);
    assert_eq!(world.sh(&format!("git -C {kept}/libs/lib show stash:f")), "x");
}

#[test]
fn a_move_to_a_published_commit_and_a_removal_land() {
    let world = with_submodules();
    let bump = task("a", "git -C libs/lib checkout -q origin/main");
    let read = json!({"name": "b", "command": "cp libs/lib/f seen", "needs": "a"});
    world.swarm(json!([bump, read])).exits(0).ends("a=landed b=landed");
    assert_eq!(world.sh("git rev-parse main:libs/lib"), world.sh("git -C ../lib rev-parse main"));
    assert_eq!(world.sh("cat seen; git submodule -q update"), "lib\nnewer");

    world.solo("git rm -q libs/lib").exits(0).ends("a=landed");
    assert_eq!(world.sh("git ls-files libs; cat libs/lib/inner/f"), "inner");
}

#[test]
fn a_submodule_that_the_user_left_empty_stays_empty_and_in_the_tree() {
    let mut world = with_submodules();
    world.sh("git clone -q $PWD ../clone");
    world.repo = world.root.join("clone");
    world.solo("ls -A libs/lib >a").exits(0);
    world.configure(&format!("readable = [{:?}]", world.root));
    world.solo("git submodule update --init && cp libs/lib/f b").exits(0);
    assert_eq!(world.sh("cat a b; git diff --name-only main~2"), "lib\na\nb");
}

#[test]
fn a_submodule_with_a_git_folder_of_its_own_works_in_the_sandbox() {
    let world = World::new();
    world.commit("git init -q sub; cd sub; touch f; git add f; git commit -qm inner; cd ..");
    for _ in 0..2 {
        world.solo("git -C sub log --format=%s >>log").exits(0).ends("a=landed");
    }
    assert_eq!(world.sh("cat log"), "inner\ninner");
}
