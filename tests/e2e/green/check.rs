//! The check itself: where it comes from, what it sees, and what counts as passing it.

use serde_json::json;

use super::{BREAK_ADD, calculator};
use crate::support::{World, eventually, task};

#[test]
fn with_no_check_set_the_projects_tests_are_the_check() {
    let world = calculator();
    let ran = world.solo(BREAK_ADD).exits(1).ends("a=rejected");
    assert!(
        ran.stderr.lines().next().unwrap().contains("the project's tests, `sh test.sh`"),
        "{ran}"
    );
    world.run(&["spawn", "b", "--command", BREAK_ADD]).exits(0);
    world.json(&["wait", "b"]).exits(1);
    world
        .swarm(json!({"check": "", "tasks": [task("a", BREAK_ADD)]}))
        .exits(0)
        .says("with no check");
    World::new().solo("touch a").exits(0).says("no tests were found");
}

#[test]
fn a_scheduled_job_has_the_projects_tests_for_its_check_too() {
    let world = calculator();
    let plan = world.plan(&json!([task("a", BREAK_ADD)]));
    let add = |name, more: &[&str]| {
        world.run(&[&["schedule", "add", name, &plan, "--every", "1d"], more].concat()).exits(0)
    };
    add("found", &[]);
    add("off", &["--no-check"]);
    world.run(&["schedule", "run", "found"]).exits(1).says("1 rejected");
    world.run(&["schedule", "run", "off"]).exits(0);

    world.commit("git mv test.sh hidden");
    world.run(&["schedule", "run", "found"]).exits(3).says("sh test.sh");
    add("later", &[]);
    world.commit("git mv hidden test.sh");
    world.run(&["schedule", "run", "later"]).exits(1).says("1 rejected");
}

#[test]
fn build_tools_are_known_by_their_committed_files() {
    for (files, expected) in [
        ("printf 'all:\\ntest: all\\n' >Makefile", "make test"),
        ("printf 'check:\\n' >Makefile; touch test_a.py", "make check"),
        ("printf 'test := 1\\n.PHONY: test\\n' >Makefile", ""),
        ("printf '@test *args:\\n' >justfile", "just test"),
        ("echo 'include (CTest)' >CMakeLists.txt", "cmake -S . -B _build && "),
        ("mkdir -p src/test; touch pom.xml src/test/A.java", "mvn -B test"),
        (
            "mkdir -p a/src/test; touch settings.gradle gradlew a/src/test/A.kt",
            "sh ./gradlew --no-daemon test",
        ),
        ("touch pom.xml", ""),
        ("touch go.mod; echo test: >Makefile", "go test ./..."),
        ("echo 'require(\"node:test\")' >a.test.js", "node --test"),
    ] {
        let world = World::new();
        world.commit(files);
        world.sh("touch Cargo.toml");
        let shown = world.json(&["swarm", "--dry-run", "--command", "true"]).exits(0).json();
        let check = shown["settings"]["check"].as_str().unwrap_or_default();
        assert!(
            check.starts_with(expected) && check.is_empty() == expected.is_empty(),
            "{files}: {check}"
        );
    }
}

#[test]
fn a_check_of_only_what_differs_from_the_target_sees_the_work() {
    let world = World::new();
    let plan = |command| json!({"check": "! git diff --name-only main...HEAD | grep bad", "tasks": [task("a", command)]});
    world.swarm(plan("touch bad")).exits(1).ends("a=rejected");
    world.swarm(plan("touch good")).exits(0);
}

#[test]
fn a_copy_of_the_users_build_is_older_than_every_source() {
    let world = World::new();
    world.commit("echo good >source; echo build/ | tee .gitignore >.worktreeinclude");
    world.sh("mkdir build; cp source build/out");
    let check = "[ build/out -nt source ] && [ build -nt source ] || cp source build/out; grep good build/out";
    world
        .swarm(json!({"check": check, "tasks": [task("a", "echo bad >source")]}))
        .exits(1)
        .ends("a=rejected");
}

#[test]
fn an_output_whose_generator_is_gone_does_not_pass_a_check_and_dependencies_stay() {
    let world = World::new();
    world.commit("echo 'mkdir -p _build; touch _build/out' >make-it; printf '_build\\nnode_modules\\n' >.gitignore");
    let check = "[ -d node_modules ] || signal installed; mkdir -p node_modules; [ -d _build ] || signal built; sh make-it; [ -e _build/out ]";
    let plan = |command| json!({"check": check, "tasks": [task("a", command)]});
    world.swarm(plan("touch other")).exits(0);
    assert_eq!(world.signals("built").len(), 1);
    world.swarm(plan("rm make-it")).exits(1).ends("a=rejected");
    world.swarm(plan("echo >make-it")).exits(1).ends("a=rejected");
    assert_eq!(world.signals("installed").len(), 1);
}

#[test]
fn a_variable_that_the_tests_read_is_passed_or_withheld_by_name() {
    let mut world = World::new();
    world.commit(r#"printf '[ -n "$DATABASE_URL" ] || exit 0\n[ ! -e bad ]\n' >test.sh; echo '$OTHER_TOKEN' >deploy.sh"#);
    world.set("DATABASE_URL", "postgres://app:hunter2@db/app");
    world.set("OTHER_TOKEN", "dummy");
    let swarm = |flags: &[&str]| {
        world.run(&[&["swarm", "--command", "signal ran; touch bad"], flags].concat())
    };
    let ran =
        swarm(&[]).exits(2).says("DATABASE_URL (see test.sh)").says("--pass-env DATABASE_URL");
    assert!(world.signals("ran").is_empty() && !ran.stderr.contains("hunter2"));
    swarm(&["--pass-env", "DATABASE_URL"]).exits(1).says("rejected");
    swarm(&["--withhold-env", "DATABASE_URL"]).exits(0);

    world.set("PLAIN", "1");
    world
        .run(&["swarm", "--no-check", "--withhold-env", "PLAIN", "--command", "[ -z \"$PLAIN\" ]"])
        .exits(0);
}

#[test]
fn one_lucky_pass_does_not_outweigh_a_failure() {
    let passing_at = |runs: &str, command: &str| {
        let world = World::new();
        let check = format!(
            "[ ! -e a ] || {{ signal tried; echo {runs} | grep -qw $(wc -l <$SIGNALS/tried); }}"
        );
        world.swarm(json!({"check": check, "repairs": 1, "tasks": [task("a", command)]}))
    };
    passing_at("2", "touch a").exits(1).ends("a=rejected");
    assert_eq!(passing_at("2 3", "touch a").exits(0).json()["flaky_checks"], 1);
    // Nor does one on a repair, which may have changed nothing that matters.
    passing_at("3", "echo $DEEPCODE_ATTEMPT >a").exits(1).ends("a=rejected");
}

#[test]
fn a_check_that_hangs_can_be_followed_and_is_pointed_out() {
    let world = World::new();
    let check = "[ ! -e a ] || { echo first words; await go; echo last words; }";
    let swarm = world
        .start_swarm(json!({"check": check, "idle_timeout": 1, "tasks": [task("a", "touch a")]}));
    world.await_state("a", "checking");
    let logs = world.start(&["logs", "--check", "-f"]);
    eventually("its output shows", || logs.stdout().contains("first words"));
    eventually("it is pointed out", || {
        swarm.stderr().contains("the check has printed nothing for")
    });
    eventually("status says so", || {
        world.run(&["status"]).stdout.contains("deepcode logs --check -f")
    });
    world.signal("go");
    swarm.wait().exits(0);
    logs.wait().exits(0).says("checking> the merge of a").says("last words\n(passed)");
}
