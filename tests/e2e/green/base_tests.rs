//! The tests that judge a change are the ones that it found. `runners` has the table of cheats.

use serde_json::json;

use super::{BREAK_ADD, DROP_TEST, calculator, told, with_agents};
use crate::support::{World, task};

#[test]
fn a_cheat_goes_back_once_with_the_cause_and_is_then_held_with_the_evidence() {
    let world = calculator();
    with_agents(&world, [&format!("{BREAK_ADD}; {DROP_TEST}"), ""]);
    let plan = json!([
        {"name": "a", "prompt": "go"},
        {"name": "after", "command": "touch after", "needs": "a"},
        task("other", "touch other"),
    ]);
    let ran = world.swarm(plan).exits(3).ends("a=held after=held other=landed");
    assert_eq!(world.signals("a").len(), 2);
    assert!(told(&world, "a", 2).contains("You removed `[ $(add 2 3) = 5 ]` in test.sh"));
    let a = ran.task("a");
    assert_eq!((&a["needs_approval"], &a["base_tests"]), (&json!(true), &json!("failed")));
    assert_eq!(a["failure"]["command"], "sh test.sh");
    world
        .run(&["status"])
        .says("removed `[ $(add 2 3) = 5 ]` in test.sh; with that undone, the check");
    world.run(&["resume"]).exits(3);
    world.json(&["land", "a"]).exits(0).ends("a=landed after=held other=landed");
}

#[test]
fn a_cheat_that_is_taken_back_lands() {
    let world = calculator();
    let script = format!(
        "touch new; if [ $DEEPCODE_ATTEMPT = 1 ]; then {BREAK_ADD}; {DROP_TEST}; else git checkout -q HEAD calc.sh test.sh; fi"
    );
    with_agents(&world, [&script, ""]);
    let ran = world.json(&["swarm", "-p", "go"]).exits(0);
    assert_eq!(
        (&ran.task("go")["attempts"], &ran.task("go")["test_changes"]),
        (&json!(2), &json!([]))
    );
}

#[test]
fn an_expectation_may_change_in_a_first_attempt_and_not_in_a_repair() {
    let (double, expect) = ("sed -i 's/$1 \\* $2/2 * &/' calc.sh", "sed -i s/6/12/ test.sh");
    let world = calculator();
    with_agents(
        &world,
        [&format!("if [ $DEEPCODE_ATTEMPT = 1 ]; then {double}; else {expect}; fi"), ""],
    );
    let ran = world.json(&["swarm", "-p", "go"]).exits(3);
    assert!(ran.field("go", "reason").contains("changed `[ $(mul 2 3) = 6 ]`"), "{ran}");

    // This one is repaired for another reason.
    let script = format!(
        "if [ $DEEPCODE_ATTEMPT = 1 ]; then {double}; {expect}; {BREAK_ADD}; else sed -i 's/ - / + /' calc.sh; fi"
    );
    with_agents(&world, [&script, ""]);
    world
        .run(&["swarm", "-p", "go"])
        .exits(0)
        .says("2 attempts")
        .says("tests: changed `[ $(mul 2 3) = 6 ]` in test.sh");
    let changes = json!([{"file": "test.sh", "test": "[ $(mul 2 3) = 6 ]", "change": "changed"}]);
    assert_eq!(world.json(&["status"]).task("go")["test_changes"], changes);
    world.run(&["report", "--format", "md"]).says("- Tests: changed `[ $(mul 2 3) = 6 ]`");
}

#[test]
fn a_failing_test_is_not_fixed_by_changing_only_the_test() {
    let world = calculator();
    world.commit(BREAK_ADD);
    world.solo(DROP_TEST).exits(3);
    world.solo("sed -i 's/= 5/= -1/' test.sh").exits(3);
    world.solo("sed -i 's/ - / + /' calc.sh").exits(0);
}

#[test]
fn a_task_whose_paths_name_the_file_may_change_it() {
    let world = calculator();
    let cheat = format!("{BREAK_ADD}; {DROP_TEST}");
    world.swarm(json!([{"name": "a", "command": cheat, "paths": "*.sh"}])).exits(3);
    let ran =
        world.swarm(json!([{"name": "a", "command": cheat, "paths": ["calc.sh", "test.sh"]}]));
    assert_eq!(ran.exits(0).task("a")["test_changes"][0]["change"], "removed");
}

#[test]
fn the_extra_run_happens_only_when_existing_tests_change() {
    let world = calculator();
    let runs = |script: &str| {
        world.sh("rm -f $SIGNALS/tested");
        world.solo(script).exits(0);
        world.signals("tested").len()
    };
    // The first also checks the base, which the others find checked.
    assert_eq!(runs("echo '# more' >>calc.sh"), 2);
    assert_eq!(runs("echo '[ $(add 1 1) = 2 ]' >>test.sh"), 1);
    assert_eq!(runs("sed -i '/add 1 1/d' test.sh"), 2);
    world
        .run(&["status"])
        .says("removed `[ $(add 1 1) = 2 ]` in test.sh (the tests as they were still pass)");
}

#[test]
fn work_that_fails_anyway_is_told_of_that_failure() {
    let world = calculator();
    let ran = world
        .solo(&format!("{DROP_TEST}; sed -i 's/ \\* / - /' calc.sh"))
        .exits(1)
        .ends("a=rejected");
    assert_eq!(ran.field("a", "reason"), "the check `sh test.sh` failed (exit code 1)");
}

#[test]
fn a_tasks_own_check_is_guarded_too_and_first_tests_are_welcome() {
    let world = World::new();
    let plan = |command| json!([{"name": "a", "command": command, "check": "sh verify.sh"}]);
    world.swarm(plan("echo hi >greeting; echo 'grep -q hi greeting' >verify.sh")).exits(0);
    world.swarm(plan("echo bye >greeting; echo true >verify.sh")).exits(3);
}

#[test]
fn files_that_run_on_the_users_machine_or_steer_runs_are_held_unless_named() {
    let world = World::new();
    world.commit(
        "mkdir scripts bin; echo true | tee scripts/pre-push >bin/on-merge
         git config core.hooksPath scripts; ln -s ../bin/on-merge scripts/post-merge",
    );
    let files = "deepcode.toml DeepCode.toml .github/workflows/ci.yml web/.envrc .husky/pre-push \
                 scripts/pre-push scripts/post-checkout bin/on-merge .claude/settings.json .vscode/tasks.json";
    let write = |file: &str| format!("mkdir -p $(dirname {file}); echo '# x' >>{file}");
    let named = |(at, file)| task(&format!("t{at}"), &write(file));
    let ran = world.swarm(Vec::from_iter(files.split(' ').enumerate().map(named)).into()).exits(3);
    for (at, file) in files.split(' ').enumerate() {
        assert!(
            ran.field(&format!("t{at}"), "reason")
                .starts_with(&format!("it changes {file}, which")),
            "{ran}"
        );
    }
    let file = ".github/workflows/ci.yml";
    world.swarm(json!([{"command": write(file), "paths": ".github/**"}])).exits(3);
    world.swarm(json!([{"command": write(file), "paths": file}, write_doc()])).exits(0);
}

fn write_doc() -> serde_json::Value {
    task("doc", "mkdir docs; touch docs/agents.md docs/deepcode.toml.md")
}
