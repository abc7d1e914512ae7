//! `--pr-per-task`: a branch for each task, checked alone.

use serde_json::{Value, json};

use super::{creations, remote_branches, with_remote};
use crate::crashes::crash_at;
use crate::support::{Ran, World, task};

/// Opens a new pull request at every call.
const GH: &str = r#"#!/bin/sh
cd "$SIGNALS"
echo "$*" >>gh-calls
[ -e limited ] && { echo "You have exceeded a secondary rate limit" >&2; exit 1; }
case $2 in
list) echo '[]' ;;
create) cat >>bodies; echo "https://github.localhost/o/r/pull/$(grep -c '^pr create' gh-calls)" ;;
esac
"#;

fn world() -> World {
    let world = with_remote();
    world.install("gh", GH);
    world
}

fn plan(tasks: Value) -> Value {
    json!({"pr_per_task": true, "check": "test ! -e bad", "repairs": 0, "tasks": tasks})
}

fn after(name: &str, command: &str, needs: &[&str]) -> Value {
    json!({"name": name, "command": command, "needs": needs})
}

/// The files of a task's branch, on the remote.
fn pushed(world: &World, ran: &Ran, name: &str) -> String {
    world.sh(&format!(
        "git -C ../origin.git ls-tree --name-only {} | xargs",
        ran.field(name, "branch")
    ))
}

#[test]
fn each_task_has_its_own_branch_stacked_on_its_needs() {
    let world = world();
    let main = world.sh("git rev-parse main");
    let tasks = json!([
        task("a", "touch a; echo a >README"),
        task("b", "touch b"),
        // It would conflict with `a` on a shared branch, and sees nothing of it.
        task("rival", "ls >seen; echo rival >README"),
        after("idle", "true", &["a"]),
        after("c", "cp a c", &["idle"]),
        after("both", "cat b c >both", &["c", "b", "a"]),
        task("broken", "touch bad"),
        after("never", "touch never", &["broken"]),
    ]);
    let mut plan = plan(tasks);
    plan["jobs"] = 1.into();
    let ran = world.swarm(plan).exits(1);
    let ran = ran.ends("a=landed b=landed rival=landed idle=unchanged c=landed both=landed broken=rejected never=skipped");
    let files = ["a", "b", "rival", "c", "both"].map(|name| pushed(&world, &ran, name));
    assert_eq!(files, ["README a", "README b", "README seen", "README a c", "README a b both c"]);
    assert_eq!(world.file(&ran.field("rival", "branch"), "seen").unwrap(), "README\nseen");
    let base_of = |name| {
        let head = format!("--head={} ", ran.field(name, "branch"));
        let call = creations(&world).into_iter().find(|call| call.contains(&head)).unwrap();
        call.split(' ').find_map(|word| word.strip_prefix("--base=")).unwrap().to_owned()
    };
    assert_eq!(
        ["a", "c", "both"].map(base_of),
        ["main".into(), ran.field("a", "branch"), ran.field("c", "branch")]
    );
    let url = ran.task("b")["delivery"]["pull_request"].as_str().unwrap().to_owned();
    assert!(
        world
            .signals("bodies")
            .iter()
            .any(|line| line.starts_with("Merge this after") && line.contains(&url))
    );
    world.run(&["status"]).says(&url);
    world.run(&["deliver"]).exits(0);
    assert_eq!((creations(&world).len(), world.sh("git rev-parse main")), (5, main));
    world.assert_clean();
}

#[test]
fn work_that_passes_only_beside_another_task_is_rejected() {
    let world = world();
    let mut plan = plan(json!([task("a", "touch a"), task("b", "touch b")]));
    (plan["check"], plan["jobs"]) = ("test ! -e b || test -e a".into(), 1.into());
    world.swarm(plan).exits(1).ends("a=landed b=rejected");
}

#[test]
fn held_work_is_pushed_only_once_it_is_approved() {
    let world = world();
    let ci = "mkdir -p .github/workflows; touch .github/workflows/x.yml";
    let tasks = json!([
        task("ci", ci),
        after("next", "touch next", &["ci"]),
        task("hook", "touch .envrc"),
        task("a", "touch a")
    ]);
    world
        .swarm(plan(tasks))
        .exits(3)
        .ends("ci=held next=skipped hook=held a=landed")
        .says("which your CI runs");
    world.json(&["resume"]).ends("ci=held next=skipped hook=held a=landed");
    assert_eq!(remote_branches(&world).lines().count(), 2);
    world.json(&["drop", "hook"]).exits(0);
    let ran =
        world.json(&["land", "ci"]).exits(0).ends("ci=landed next=landed hook=stopped a=landed");
    assert_eq!(pushed(&world, &ran, "next"), ".github README next");
}

#[test]
fn on_a_red_base_nobody_is_blamed_and_nothing_unchecked_is_pushed() {
    let world = world();
    world.commit("touch bad");
    let tasks = json!([task("fix", "rm bad"), task("a", "touch a"), after("b", "rm bad", &["a"])]);
    world.swarm(plan(tasks)).ends("fix=landed a=held b=skipped").says("failed before this run");
    let ran = world.json(&["land", "--no-check"]).exits(1);
    assert!(ran.task("a")["delivery"]["error"].as_str().unwrap().contains("without passing"));
    assert_eq!(remote_branches(&world).lines().count(), 2);
}

#[test]
fn it_is_refused_where_tasks_share_a_branch() {
    let world = world();
    let plan = world.plan(&json!([task("a", "touch a")]));
    world
        .run(&["swarm", &plan, "--pr-per-task", "--into=x"])
        .exits(2)
        .says("cannot go with `into`");
    let add = ["schedule", "add", "job", &plan, "--cron", "0 2 * * *", "--pr-per-task"];
    world.run(&add).exits(2).says("cannot have `pr_per_task`");
    world.run(&["swarm", &plan]).exits(0);
    world.run(&["deliver", "--pr-per-task"]).exits(2).says("checked together");
    world.run(&["deliver", "--push", "--follow"]).exits(2).says("no pull request to follow");
}

#[test]
fn needs_that_conflict_are_named() {
    let tasks = json!([
        task("a", "echo a >README"),
        task("b", "echo b >README"),
        after("c", "touch c", &["a", "b"])
    ]);
    world().swarm(plan(tasks)).exits(1).says("conflicts with its other needs in README");
}

#[test]
fn spawns_are_delivered_and_undone_one_by_one() {
    let world = world();
    let spawn = |args: &[&str]| world.json(&[&["spawn", "--pr-per-task"], args].concat()).exits(0);
    spawn(&["a", "--command", "touch a"]);
    world.json(&["wait"]).exits(0).says("pull/1");
    world.commit("touch later");
    spawn(&["b", "--command", "cp a b", "--needs", "a"]);
    let ran = world.json(&["wait"]).exits(0).says("pull/2");
    assert_eq!(pushed(&world, &ran, "b"), "README a b");
    world.json(&["undo", "b"]).exits(0).ends("a=landed b=undone");
    world.run(&["deliver"]).exits(0);
    assert_eq!(pushed(&world, &ran, "b"), "README a");

    world.sh(&format!("git branch -f {} main", ran.field("a", "branch")));
    world.json(&["status"]).ends("a=undone b=undone");
}

#[test]
fn further_work_builds_on_a_deleted_branch_and_on_what_others_have_pushed() {
    let world = world();
    let ran = world.swarm(plan(json!([task("a", "touch a")]))).exits(0);
    let branch = ran.field("a", "branch");
    world.sh(&format!("git branch -qD {branch}; git push -qd origin {branch}"));
    world.run(&["open", "a", "--", "cp", "a", "b"]).exits(0);
    world.sh(&format!(
        "git clone -qb {branch} ../origin.git ../other; cd ../other; touch c; git add c; git commit -qm c; git push -q"
    ));
    world.run(&["open", "a", "--", "cp", "c", "d"]).exits(0);
    assert_eq!(pushed(&world, &ran, "a"), "README a b c d");
}

#[test]
fn spawns_with_pr_share_one_branch() {
    let world = with_remote();
    for name in ["a", "b"] {
        world
            .json(&["spawn", name, "--pr", "--command", &format!("await go; touch {name}")])
            .exits(0);
    }
    world.signal("go");
    let target = world.json(&["wait"]).exits(0).says("pull/1").json()["target"].clone();
    let files = world.sh(&format!("git -C ../origin.git ls-tree --name-only {target} | xargs"));
    assert_eq!((&*files, creations(&world).len()), ("README a b", 1));
}

#[test]
fn a_rate_limit_is_waited_out_and_not_tried_again_at_once() {
    let world = world();
    world.signal("limited");
    let swarm = world.start_swarm(plan(json!([task("a", "touch a"), task("b", "touch b")])));
    world.await_signals("gh-calls", 1);
    crate::support::eventually("gh has ended", || {
        !world.processes().iter().any(|it| it.contains("__supervise"))
    });
    swarm.send(rustix::process::Signal::INT);
    swarm.wait().exits(1).says("rate limit");
    assert_eq!(world.signals("gh-calls").len(), 1);
    world.sh("rm $SIGNALS/limited");
    world.run(&["deliver"]).exits(0).says("pull/2");
}

#[test]
fn after_a_crash_at_any_step_each_branch_has_its_work_once() {
    for point in (1..).step_by(2) {
        let mut world = world();
        let plan =
            world.plan(&json!({"pr_per_task": true, "tasks": [task("a", "echo a >>README")]}));
        if !crash_at(&mut world, point, &["swarm", &plan]) {
            assert!(point > 30, "only {point} crash points were compiled in");
            break;
        }
        if world.json(&["resume"]).stderr.contains("no runs yet") {
            world.json(&["swarm", &plan]);
        }
        let branch = world.json(&["status"]).ends("a=landed").field("a", "branch");
        assert_eq!(world.landed(&format!("origin/{branch}")), ["a"], "point {point}");
    }
}
