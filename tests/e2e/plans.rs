//! Plans that other tools write, and `--tick`.

use crate::support::{Ran, World};

const ADJACENT: &str = "- [ ] T1 [P] a\n- [ ] T2 [P] b\n- [ ] T3 [P] c\n";

/// A world with `plan` committed as `file`, whose agent runs `script` and then writes a file.
fn world(file: &str, plan: &str, script: &str) -> World {
    let world = World::new();
    world.configure("agent = 'doer'\nagents.doer.command = ['doer', '{{prompt}}']");
    let finish = r#"printf %s "$1" >"$DEEPCODE_TASK.txt""#;
    world.install("doer", &format!("#!/bin/sh\nid=${{DEEPCODE_TASK%%-*}}\n{script}\n{finish}\n"));
    std::fs::write(world.repo.join(file), plan).unwrap();
    world.commit("");
    world
}

fn read(world: &World, file: &str) -> String {
    std::fs::read_to_string(world.repo.join(file)).unwrap()
}

fn tick(world: &World, flags: &[&str]) -> Ran {
    world.json(&[&["swarm", "plan.md", "--tick"], flags].concat())
}

/// Runs the plan, and does `script` as the user once three agents have started.
fn tick_meanwhile(world: &World, script: &str, flags: &[&str]) -> Ran {
    let running = world.start(&[&["swarm", "plan.md", "--tick", "--json"], flags].concat());
    world.await_signals("started", 3);
    world.sh(script);
    world.signal("go");
    running.wait()
}

#[test]
fn each_tools_plan_runs_to_its_end_and_is_then_finished() {
    for (file, plan, count) in [
        ("plan.md", include_str!("../../fixtures/plans/kiro.md"), 6),
        ("plan.md", include_str!("../../fixtures/plans/headings.md"), 2),
        ("tasks.json", include_str!("../../fixtures/plans/task-master.json"), 2),
        ("prd.json", include_str!("../../fixtures/plans/ralph.json"), 2),
        ("issues.jsonl", include_str!("../../fixtures/plans/beads.jsonl"), 4),
    ] {
        let world = world(file, plan, "");
        world
            .run(&["swarm", file, "--tick", "--check", "true"])
            .exits(0)
            .says(&format!("Read {file} as"));
        assert_eq!(world.landed("main").len(), count, "{file}");
        world.run(&["swarm", file]).exits(2).says("no tasks left");
        world.run(&["undo"]).exits(0);
        assert_eq!(read(&world, file), plan);
    }
}

#[test]
fn a_task_starts_on_the_phase_before_and_the_plan_is_left_alone_unless_asked() {
    let plan = include_str!("../../fixtures/plans/spec-kit.md");
    let world = world("plan.md", plan, "test $id != T004 || ls T002-* T003-* || exit 1");
    world.run(&["swarm", "plan.md", "--dry-run"]).exits(0).says("Left out as a checklist");
    world.run(&["swarm", "plan.md"]).exits(0);
    let told = read(&world, "T004-add-desk-service.txt");
    assert!(told.contains("the plan in `plan.md`. Do only that") && told.contains("UTC"), "{told}");
    assert_eq!(read(&world, "plan.md"), plan);
    assert_eq!(world.sh("git log -1 --format=%s"), "T007 [US1] Add the routes");
}

#[test]
fn each_commit_ticks_its_own_box_in_the_tree_that_is_checked() {
    let plan = ADJACENT.replace('\n', "\r\n");
    let world = world("plan.md", &plan, "signal started; await go");
    let check = r#"git rev-parse 'HEAD^{tree}' >>"$SIGNALS/trees""#;
    let flags = ["--check", check, "--repairs", "0", "--protect", "plan.md"];
    tick_meanwhile(&world, "true", &flags).exits(0);
    assert_eq!(read(&world, "plan.md"), plan.replace("[ ]", "[x]"));
    assert!(world.signals("trees").contains(&world.sh("git rev-parse 'HEAD^{tree}'")));
    for (back, task) in world.landed("main").iter().rev().enumerate() {
        let added = world.sh(&format!("git show HEAD~{back} -- plan.md | grep '^+- '"));
        assert_eq!(added, format!("+- [x] {}\r", task.replace('-', " [P] ")));
    }
    world.run(&["undo", "T2-b"]).exits(0);
    assert_eq!(read(&world, "plan.md"), plan.replace("[ ]", "[x]").replace("[x] T2", "[ ] T2"));
    world.assert_clean();
}

#[test]
fn only_work_that_lands_is_ticked_whatever_the_agents_tick() {
    let script = "sed 's/\\[ \\]/[x]/' plan.md >new; mv new plan.md\n\
        case $id in T2) exit 1;; T3) echo Nothing was needed; exit 0;; esac";
    let world = world("plan.md", ADJACENT, script);
    let ran = tick(&world, &[]).exits(1);
    assert_eq!(
        ["T1-a", "T2-b", "T3-c"].map(|task| ran.field(task, "state")),
        ["landed", "failed", "unchanged"]
    );
    assert_eq!(read(&world, "plan.md"), ADJACENT.replace("[ ] T1", "[x] T1"));
}

#[test]
fn the_user_and_an_agent_may_edit_the_plan_meanwhile() {
    let script = "signal started; await go; test $id != T3 || echo '  - as built' >>plan.md";
    let world = world("plan.md", ADJACENT, script);
    let edit = r"printf '# Plan\n- [ ] T0 new\n- [ ] T2 [P] b\n- [ ] T3 [P] c\n' >plan.md; git commit -qam edit";
    tick_meanwhile(&world, edit, &["--repairs", "0"]).exits(0);
    assert_eq!(
        read(&world, "plan.md"),
        "# Plan\n- [ ] T0 new\n- [x] T2 [P] b\n- [x] T3 [P] c\n  - as built\n"
    );
    world.run(&["logs", "T1-a"]).says("not ticked: plan.md no longer has this task");
}

#[test]
fn held_work_lands_in_any_order_on_an_edited_plan() {
    let world = world("plan.md", ADJACENT, "");
    tick(&world, &["--review", "--check", "true"]);
    assert_eq!(read(&world, "plan.md"), ADJACENT);
    world.commit("sed 's/ b$/ b, soon/' plan.md >new; mv new plan.md");
    let edited = ADJACENT.replace(" b\n", " b, soon\n");
    world.run(&["land", "T3-c"]);
    assert_eq!(read(&world, "plan.md"), edited.replace("[ ] T3", "[x] T3"));
    world.run(&["land"]).exits(0);
    assert_eq!(read(&world, "plan.md"), edited.replace("[ ]", "[x]"));
}

#[test]
fn a_resumed_run_goes_on_ticking_and_an_undo_opens_the_parent() {
    let plan = "- [ ] 1. Both\n  - [ ] 1.1 a\n  - [ ] 1.2 b\n";
    let world = world("plan.md", plan, "test $id = 1.1 || { signal started; await go; }");
    let running = world.start(&["swarm", "plan.md", "--tick"]);
    world.await_signals("started", 1);
    running.kill();
    world.signal("go");
    world.run(&["resume"]).exits(0);
    assert_eq!(read(&world, "plan.md"), plan.replace("[ ]", "[x]"));
    world.run(&["undo", "1.1-a"]).exits(0);
    assert_eq!(read(&world, "plan.md"), plan.replace("[ ] 1.2", "[x] 1.2"));
}

#[test]
fn ticking_is_refused_where_it_cannot_work() {
    let world = world("plan.md", ADJACENT, "");
    world.sh("cp plan.md new.md; echo '- [ ] T4 d' >>plan.md");
    tick(&world, &[]).exits(2).says("`plan.md` differs from the commit").says("commit it first");
    world.run(&["swarm", "new.md", "--tick"]).exits(2).says("`new.md` is not in the commit");
    assert!(
        world
            .sh("deepcode swarm - --tick <new.md 2>&1 || true")
            .contains("not a file in this checkout")
    );
    world.commit("printf '%s\\n' --- 'tick: true' --- '- [ ] a' >job.md");
    world
        .run(&["schedule", "add", "job", "job.md", "--every", "1h"])
        .exits(2)
        .says("cannot tick its plan");
    assert_eq!(world.landed("main"), [""; 0]);
}

#[test]
fn a_plan_that_is_not_committed_is_ticked_with_uncommitted_edits() {
    let world = world("plan.md", "", "");
    std::fs::write(world.repo.join("plan.md"), ADJACENT).unwrap();
    tick(&world, &[]).exits(2).says("commit it first");
    tick(&world, &["--uncommitted"]).exits(0);
    assert_eq!(read(&world, "plan.md"), ADJACENT.replace("[ ]", "[x]"));
    assert_eq!(world.landed("main"), [""; 0]);
}
