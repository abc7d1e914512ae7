//! Review by task: `land TASK`, `drop`, approvals, and which commit is whose.

use serde_json::{Value, json};

use crate::support::{Ran, World, eventually, task};

/// Records the files of each tree that is checked.
const CHECK: &str = "ls | xargs >>$SIGNALS/checked";

/// Holds `tasks` for review. They run one after another, so the run branch has them in order.
fn hold(world: &World, check: &str, tasks: Value) -> Ran {
    let plan = json!({"review": true, "jobs": 1, "check": check, "tasks": tasks});
    world.swarm(plan).exits(3)
}

/// Holds `first`, and then `second`, which starts from the first's work and does not name it.
fn hold_in_turn(world: &World, check: &str, first: &str, second: &str) {
    for (name, command) in [("a", first), ("b", second)] {
        world.run(&["spawn", name, "--review", "--check", check, "--command", command]).exits(0);
        world.json(&["wait", name]).exits(3);
    }
    eventually("the parent has ended", || world.processes().is_empty());
}

fn touching(names: &[&str]) -> Value {
    names.iter().map(|name| task(name, &format!("signal ran; echo {name} >{name}"))).collect()
}

fn files(world: &World) -> String {
    world.sh("git ls-tree --name-only main | xargs")
}

fn branches(world: &World) -> String {
    world.sh("git branch --format='%(refname:short)' | cut -d/ -f1 | xargs")
}

#[test]
fn only_the_named_task_lands_and_it_is_checked_without_the_others() {
    for (name, states) in [
        ("a", "a=landed b=held c=held"),
        ("b", "a=held b=landed c=held"),
        ("c", "a=held b=held c=landed"),
    ] {
        let world = World::new();
        let run = hold(&world, CHECK, touching(&["a", "b", "c"])).run_id();
        world.json(&["land", name]).exits(0).ends(states);
        assert_eq!(files(&world), format!("README {name}"));
        assert!(world.signals("checked").contains(&files(&world)));
        assert_eq!(world.sh(&format!("git rev-list --count main..deepcode/{run}")), "2");
        world.json(&["resume"]).exits(3).ends(states);
        world.json(&["land"]).exits(0);
        assert_eq!((files(&world).as_str(), world.signals("ran").len()), ("README a b c", 3));
        assert_eq!(branches(&world), "main");
        world.assert_clean();
    }
}

#[test]
fn a_task_lands_with_what_it_needs() {
    let world = World::new();
    let mut tasks = touching(&["a", "b", "c", "d"]);
    (tasks[2]["needs"], tasks[3]["needs"]) = (json!("b"), json!("c"));
    hold(&world, CHECK, tasks);
    world.json(&["land", "c"]).exits(0).ends("a=held b=landed c=landed d=held");
    assert_eq!(world.landed("main"), ["b", "c"]);
    world.json(&["land", "c", "d"]).exits(0).ends("a=held b=landed c=landed d=landed");
}

#[test]
fn a_task_that_cannot_land_without_other_held_work_stays_held_and_is_not_run_again() {
    for (first, second, cause) in [
        ("touch a", "signal ran; touch b", "the check"),
        ("touch a; echo a >>README", "signal ran; echo b >>README", "conflicts in README"),
    ] {
        let world = World::new();
        hold_in_turn(&world, "test ! -e b || test -e a", first, second);
        let ran = world.json(&["land", "b"]).exits(3).ends("a=held b=held");
        let reason = ran.field("b", "reason");
        assert!(
            reason.contains("without the other held work (a)") && reason.contains(cause),
            "{ran}"
        );
        assert_eq!((files(&world).as_str(), world.signals("ran").len()), ("README", 1));
        world.json(&["land", "a"]).exits(0).ends("a=landed b=held");
        world.json(&["land", "b"]).exits(0).ends("a=landed b=landed");
    }
}

#[test]
fn work_that_is_repaired_after_its_approval_is_held_again() {
    let world = World::new();
    let work = "if [ -e strict ]; then echo repaired >a; else echo seen >a; fi";
    let check = "test ! -e strict || ! grep -s seen a || { signal checking; await go; false; }";
    // It is stopped with its work finished, and the target then changes under it.
    let gate = "test ! -e a || test -e $SIGNALS/go || { signal checking; await go; }";
    let plan = json!({"review": true, "check": format!("({gate}) && ({check})"), "tasks": [task("a", work)]});
    let swarm = world.start_swarm(plan);
    world.await_signals("checking", 1);
    let seen = world.json(&["stop"]).ends("a=stopped").field("a", "change");
    swarm.wait();
    world.commit("touch strict; signal go");

    let ran = world.json(&["land"]).exits(3).ends("a=held").says("repaired since you approved it");
    assert_eq!(
        (files(&world).as_str(), &ran.task("a")["needs_approval"]),
        ("README strict", &json!(true))
    );
    world.json(&["resume"]).exits(3);
    world.run(&["diff", "a"]).says("+repaired");
    world.json(&["land", "a"]).exits(0);
    let events = world.run(&["events"]).stdout;
    let events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let approved: Vec<_> =
        events.filter(|it| it["event"] == "approved").map(|it| it["change"].clone()).collect();
    assert_eq!(approved, [seen, ran.field("a", "change")]);
}

#[test]
fn an_approval_that_could_not_land_does_not_land_with_another_task() {
    let world = World::new();
    hold(&world, CHECK, touching(&["a", "b"]));
    world.sh("echo mine >a");
    world.json(&["land", "a"]).exits(3).says("local changes to a");
    world.sh("rm a");
    world.json(&["land", "b"]).exits(0).ends("a=held b=landed");
}

#[test]
fn tasks_are_landed_by_name_in_a_run_that_is_not_under_review() {
    let world = World::new();
    world.sh("echo mine >a");
    world
        .swarm(json!({"jobs": 1, "tasks": touching(&["a", "b", "c"])}))
        .exits(3)
        .ends("a=held b=held c=held");
    world.json(&["land", "b"]).exits(0).ends("a=held b=landed c=held");
    world.commit("");
    world.json(&["land", "c"]).exits(0);
    assert_eq!(
        (world.landed("main"), world.sh("cat a")),
        (vec!["b".into(), "c".into()], "mine".into())
    );
}

#[test]
fn a_task_is_landed_while_its_run_goes_on() {
    let world = World::new();
    let tasks = [task("a", "touch a"), task("b", "await go; touch b")];
    let swarm = world.start_swarm(json!({"review": true, "check": CHECK, "tasks": tasks}));
    world.await_state("a", "held");
    world.run(&["land"]).exits(2).says("deepcode land TASK");
    world.run(&["land", "b"]).exits(2).says("`b` is running");
    world.json(&["land", "a"]).exits(0).ends("a=landed b=running");
    world.signal("go");
    swarm.wait().exits(3).ends("a=landed b=held");
}

#[test]
fn drop_keeps_the_saved_ref_and_skips_what_needs_the_task() {
    let world = World::new();
    let mut tasks = touching(&["a", "b", "c"]);
    tasks[1]["needs"] = json!("a");
    let run = hold(&world, CHECK, tasks).run_id();
    let ran = world.json(&["drop", "a"]).exits(0).ends("a=stopped b=skipped c=held");
    assert_eq!(world.sh(&format!("git ls-tree --name-only deepcode/{run} | xargs")), "README c");
    world.run(&["land", "b"]).exits(2).says("`b` needs `a`");
    world.run(&["drop", "a"]).exits(2).says("nothing to drop");
    world.json(&["resume"]).ends("a=stopped b=skipped c=held");
    world.json(&["land"]).ends("a=stopped b=skipped c=landed");
    world.run(&["drop", "c"]).exits(2).says("deepcode undo");
    world.run(&["gc"]).exits(0);
    world.sh("git gc -q --prune=now");
    for name in ["a", "b"] {
        assert_eq!(world.file(&ran.field(name, "saved"), name).unwrap(), name);
    }
    world.json(&["retry", "a"]).ends("a=held b=held c=landed");
    world.json(&["drop", "a", "b"]).exits(0).ends("a=stopped b=stopped c=landed");
    assert_eq!((files(&world), branches(&world)), ("README c".into(), "main".into()));
}

#[test]
fn a_run_branch_that_the_user_has_edited_lands_whole_or_not_at_all() {
    let world = World::new();
    let run = hold(&world, CHECK, touching(&["a", "b"])).run_id();
    world.sh(&format!("git switch -q deepcode/{run}; echo mine >>b; git commit -qa --amend --no-edit; git switch -q main"));
    world.sh("touch a");
    world.json(&["land"]).exits(3);
    world.sh("rm a");
    for verb in ["land", "drop"] {
        world.run(&[verb, "a"]).exits(2).says("has commits of yours");
    }
    world.json(&["land", "a", "b"]).exits(0);
    assert_eq!(world.sh("cat b"), "b\nmine");
}

#[test]
fn an_undo_is_not_held_for_review_and_leaves_the_rest_held() {
    let world = World::new();
    hold(&world, CHECK, touching(&["a", "b"]));
    world.json(&["land", "a"]).exits(0);
    world.json(&["undo", "a"]).exits(0).ends("a=undone b=held");
    assert_eq!(files(&world), "README");
    world.json(&["land", "b"]).exits(0);
    world.json(&["undo"]).exits(0).ends("a=undone b=undone");
}

#[test]
fn a_task_that_the_user_cherry_picked_has_that_commit_and_no_other_tasks() {
    for (name, other) in [("a", "b"), ("b", "a")] {
        let world = World::new();
        let saved = hold(&world, CHECK, touching(&["a", "b"])).field(name, "saved");
        let picked = world.sh(&format!("git cherry-pick {saved} >&2; git rev-parse HEAD"));
        world.commit("touch later");
        assert_eq!(world.json(&["status"]).field(name, "state"), "landed");
        let ran = world.json(&["land"]).exits(0).ends("a=landed b=landed");
        assert_eq!(
            [ran.field(name, "commit"), ran.field(other, "commit")],
            [picked, world.sh("git rev-parse main")]
        );
        assert!(
            !world
                .run(&["diff", name])
                .says(&format!("+{name}"))
                .stdout
                .contains(&format!("+{other}"))
        );
        world.json(&["undo", name]).exits(0);
        assert_eq!(files(&world), format!("README {other} later"));
    }
}

#[test]
fn a_task_that_was_squashed_into_anothers_commit_is_not_given_that_commit() {
    let world = World::new();
    let mut tasks = touching(&["a", "b"]);
    tasks[1]["needs"] = json!("a");
    world.swarm(tasks).exits(0);
    world.sh("git reset -q --soft HEAD~; git commit -q --amend --no-edit");
    let ran = world.json(&["status"]).ends("a=landed b=landed");
    assert_eq!(
        [&ran.task("a")["commit"], &ran.task("b")["commit"]],
        [&json!(world.sh("git rev-parse main")), &Value::Null]
    );
    world.json(&["undo", "b"]).exits(0);
    assert_eq!(files(&world), "README a");
}

#[test]
fn after_a_crash_at_any_step_of_landing_one_task_no_other_has_landed() {
    for name in ["a", "b"] {
        for point in 1.. {
            let mut world = World::new();
            hold(&world, "true", touching(&["a", "b"]));
            if !crate::crashes::crash_at(&mut world, point, &["land", name]) {
                break;
            }
            world.run(&["resume"]);
            world.json(&["land", name]).exits(0);
            assert_eq!(world.landed("main"), [name], "crash point {point}");
            world.json(&["land"]).exits(0);
            assert_eq!(
                (world.landed("main").len(), branches(&world)),
                (2, "main".into()),
                "crash point {point}"
            );
            world.assert_clean();
        }
    }
}

#[test]
fn a_cherry_pick_that_the_user_takes_back_does_not_land_with_another_task() {
    for (take_back, state) in
        [("reset -q --hard HEAD~", "undone"), ("revert --no-edit HEAD", "landed")]
    {
        let world = World::new();
        let run = hold(&world, CHECK, touching(&["a", "b"])).run_id();
        world.sh(&format!("git cherry-pick refs/deepcode/{run}/b/1"));
        world.run(&["drop", "b"]).exits(2).says("`b` is landed");
        world.sh(&format!("git {take_back}"));
        world.json(&["status"]).ends(&format!("a=held b={state}"));
        world.json(&["land", "a"]).exits(0).ends(&format!("a=landed b={state}"));
        assert_eq!(files(&world), "README a");
    }
}

#[test]
fn held_work_is_not_taken_for_an_earlier_commit_of_its_task() {
    let world = World::new();
    world.sh("seq 20 >list; git add list; git commit -qm list; git switch -qc up");
    world.sh("echo 21 >>list; git commit -qam more; git switch -q main");
    let work = "signal ran; sed -i \"1s/.*/v$(wc -l <$SIGNALS/ran)/\" list";
    hold(&world, "true", json!([task("a", work)]));
    world.json(&["land", "a"]).exits(0);
    world.json(&["undo", "a"]).exits(0);
    let retried = world.json(&["retry", "a"]).exits(3);
    assert!(retried.field("a", "reason").contains("you asked to review"), "{retried}");
    world.sh("git rebase -q up");
    world.json(&["status"]).ends("a=held");
    world.json(&["land", "a"]).exits(0).ends("a=landed");
    assert_eq!(world.sh("head -n1 list"), "v2");
}

#[test]
fn the_hint_after_a_blocked_landing_names_only_the_approved_task() {
    let world = World::new();
    hold(&world, CHECK, touching(&["a", "b"]));
    world.sh("echo mine >a");
    world.run(&["land", "a"]).exits(3).says("then run `deepcode land a`");
}

#[test]
fn a_task_that_repeats_held_work_can_land_without_it() {
    for (command, states, landed) in [
        (["land", "c"], "a=held b=landed c=landed", "README c x"),
        (["land", "b"], "a=held b=landed c=held", "README x"),
        (["drop", "a"], "a=stopped b=held c=held", "README"),
    ] {
        let world = World::new();
        let wait_for_a = "signal started; until ls $SIGNALS/checked; do sleep 0.05; done";
        let mut tasks = json!([
            task("a", "await started; echo x >x; touch a"),
            task("b", &format!("{wait_for_a}; echo x >x")),
            task("c", "cp x c"),
        ]);
        tasks[2]["needs"] = json!("b");
        let check = "test ! -e a || signal checked";
        let plan = json!({"review": true, "check": check, "tasks": tasks});
        world.swarm(plan).exits(3).ends("a=held b=unchanged c=held");
        world.json(&command).exits(0).ends(states);
        assert_eq!(files(&world), landed);
    }
}

#[test]
fn a_run_branch_that_is_checked_out_is_not_left_behind() {
    let world = World::new();
    let run = hold(&world, CHECK, touching(&["a", "b"])).run_id();
    world.sh(&format!("git worktree add -q ../look deepcode/{run}"));
    world.run(&["drop", "a"]).exits(2).says("is checked out");
    // Catching up with the target cannot move the branch, and a commit on it still counts.
    world.sh("touch c; git add c; git commit -qm c; echo mine >a");
    world.json(&["land"]).exits(3);
    world.sh("rm a; cd ../look; touch fix; git add fix; git commit -qm fix");
    world.json(&["land"]).exits(0);
    assert_eq!(files(&world), "README a b c fix");
}

#[test]
fn other_held_work_is_not_blamed_for_a_conflict_with_the_users_commit() {
    let world = World::new();
    hold(&world, "true", json!([task("a", "echo a >>README"), task("b", "touch b")]));
    world.sh("echo mine >>README; git commit -qam mine");
    let ran = world.json(&["land", "a"]).exits(3).ends("a=held b=held");
    assert!(ran.field("a", "reason").contains("repaired since you approved it"), "{ran}");
}
