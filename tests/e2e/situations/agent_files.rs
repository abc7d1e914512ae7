//! What agents do to files, and how they end.

use serde_json::json;

use crate::support::{World, task};

#[test]
fn work_is_saved_and_does_not_land_when_a_task_fails_times_out_or_is_stopped() {
    let world = World::new();
    let swarm = world.start_swarm(json!([
        task("exits", "echo 1 >f; exit 1"),
        task("killed", "echo 1 >f; kill -9 $$"),
        {"name": "slow", "command": "echo 1 >f; await never", "timeout": "3s"},
        task("halted", "echo 1 >f; signal wrote; await never"),
    ]));
    world.await_signals("wrote", 1);
    world.run(&["stop", "halted"]).exits(0);
    let ran = swarm.wait().exits(1).ends("exits=failed killed=failed slow=failed halted=stopped");
    for name in ["exits", "killed", "slow", "halted"] {
        assert_eq!(world.file(&ran.field(name, "saved"), "f").unwrap(), "1");
    }
    assert_eq!(world.sh("git rev-list --count main"), "1");
    world.assert_clean();
}

#[test]
fn odd_names_modes_links_and_binaries_land_exactly() {
    let world = World::new();
    world.commit("mkdir folder; touch file folder/f script link; ln -s README was-link");
    let script = r#"set -e
        for name in 'a b' "q'\"" 'new
line' 'é' '-rf' ':(top)x' '*' 'back\slash' ' '; do printf %s "$name" >"./$name"; done
        printf '\000\377\r\n' >binary; chmod +x script
        rm -r file folder link was-link; mkdir file; echo 1 >file/f; echo 2 >folder
        ln -s /no/where link; echo 3 >was-link"#;
    let expected = world.sh(&format!(
        "git clone -q . ../expected; cd ../expected; {script}\ngit add -A; git write-tree"
    ));
    let ran =
        world.swarm(json!({"check": "test -x script", "tasks": [task("a", script)]})).exits(0);
    assert_eq!(world.sh("git rev-parse main^{tree}"), expected);
    for name in ["a b", "q'\"", "new\nline", "é", "back\\slash"] {
        assert!(ran.task("a")["files"].as_array().unwrap().contains(&json!(name)), "{name}: {ran}");
    }
    world.assert_clean();

    // A slot moves back as exactly as it moved forward.
    world.swarm(json!({"base": "main~", "tasks": [task("b", "test -f folder/f -a -L was-link -a ! -x script")]}))
        .exits(0)
        .ends("b=unchanged");
}

#[test]
fn a_conflict_names_an_odd_file_exactly() {
    let world = World::new();
    let script = "pause; echo $DEEPCODE_TASK >'é \"x\"\ny'";
    let plan = json!({"repairs": 0, "tasks": [task("a", script), task("b", script)]});
    let ran = world.side_by_side(2, plan).exits(1);
    let loser = if ran.field("a", "state") == "landed" { "b" } else { "a" };
    assert_eq!(ran.task(loser)["conflicts"], json!(["é \"x\"\ny"]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_name_that_is_not_utf8_lands() {
    let world = World::new();
    world.solo("mkdir $(printf 'd\\351'); echo 1 >$(printf 'd\\351/caf\\351')").exits(0);
    assert_eq!(world.sh("git ls-files"), "README\n\"d\\351/caf\\351\"");
    world.run(&["diff", "a"]).exits(0).says("+1");
    world.assert_clean();
}

#[test]
fn a_name_that_git_forbids_blocks_no_other_file_and_is_set_aside() {
    let world = World::new();
    let ran = world.solo("mkdir d; echo 1 >d/.GIT; echo 2 >fine").exits(1).ends("a=failed");
    assert_eq!(world.file(&ran.field("a", "saved"), "fine").unwrap(), "2");
    let reason = ran.field("a", "reason");
    assert!(reason.contains("d/.GIT"), "{reason}");
    let kept = reason.rsplit_once("kept in ").unwrap().1;
    world.solo("test ! -e d && touch next").exits(0).ends("a=landed");
    world.run(&["gc"]).exits(0);
    assert_eq!(world.sh(&format!("cd {kept}; cat d/.GIT; git status -s fine")), "1\n?? fine");
}

#[test]
fn pipes_are_passed_over() {
    let world = World::new();
    world.commit("touch was-file");
    let script = "rm was-file; mkdir d; mkfifo pipe was-file d/.gitignore; touch d/f";
    let next = json!({"name": "b", "command": "test ! -e pipe", "needs": "a"});
    world.swarm(json!([task("a", script), next])).exits(0).ends("a=landed b=unchanged");
    assert_eq!(world.sh("git ls-files"), "README\nd/f");
}

#[test]
fn closed_files_and_folders_are_saved_and_the_next_task_can_write_them() {
    let world = World::unprivileged();
    world.commit("echo junk/ >.gitignore; mkdir src docs; echo 0 >src/f; echo 0 >docs/f");
    let close = "mkdir -p new/deep junk/deep; echo 1 | tee src/f new/deep/f junk/deep/f loose
                 git add loose; chmod -R a-w docs junk $TMPDIR
                 chmod 0 src/f src new/deep/f new/deep new loose $(git rev-parse --git-dir) .";
    let append =
        "set -e; test ! -e junk; for f in src/f docs/f new/deep/f loose; do echo 2 >>$f; done";
    let tasks = json!([task("a", close), {"name": "b", "command": append, "needs": "a"}]);
    let plan = json!({"check": "echo >>docs/f && chmod -R a-w .", "tasks": tasks});
    world.swarm(plan).exits(0).ends("a=landed b=landed");
    assert_eq!(world.sh("cat src/f docs/f new/deep/f loose | xargs"), "1 2 0 2 1 2 1 2");
    world.run(&["gc"]).exits(0);
}

#[test]
fn a_link_in_place_of_a_folder_is_never_followed() {
    let world = World::new();
    world.commit("mkdir d ../outside; echo 1 >d/f; echo mine >../outside/f");
    let link = format!("rm -r d; ln -s {}/outside d; false", world.root.display());
    let tasks = [task("a", &link), task("b", "echo 2 >>d/f")];
    let ran = world.swarm(json!({"jobs": 1, "tasks": tasks})).ends("a=failed b=landed");
    assert!(world.file(&ran.field("a", "saved"), "d").unwrap().ends_with("/outside"));
    assert_eq!(world.sh("cat d/f ../outside/f"), "1\n2\nmine");
}

#[test]
fn ten_thousand_files_land_and_go_again() {
    let world = World::new();
    let create = "for d in $(seq 100); do mkdir d$d; (cd d$d; touch $(seq 100)); done";
    world.solo(create).exits(0).ends("a=landed");
    assert_eq!(world.sh("git ls-files").lines().count(), 10_001);
    world.solo("rm -r d*").exits(0);
    assert_eq!(world.sh("ls"), "README");
}

#[test]
fn deleting_every_file_is_refused() {
    let world = World::new();
    world.commit("touch other");
    let plan = json!({"repairs": 0, "tasks": [task("a", "rm -rf * .git")]});
    world.swarm(plan).exits(1).ends("a=rejected").says("deleted every file");
    assert_eq!(world.sh("ls"), "README\nother");
}

#[test]
fn a_warm_folder_that_ignores_itself_stays() {
    let world = World::new();
    let setup = "test -f .venv/lib/done || { signal installed; mkdir -p .venv/lib
                 printf '# Made by venv\\n*\\n' >.venv/.gitignore; touch .venv/lib/done; }";
    for name in ["a", "b"] {
        let tasks = [1, 2].map(|n| task(&format!("{name}{n}"), "touch $DEEPCODE_TASK"));
        world.swarm(json!({"setup": setup, "jobs": 1, "tasks": tasks})).exits(0);
    }
    assert_eq!(world.signals("installed").len(), 1);
    assert_eq!(world.sh("git ls-files | xargs"), "README a1 a2 b1 b2");
}

#[test]
fn compose_projects_differ_between_slots_and_between_repositories() {
    let names = [World::new(), World::new()].map(|world| {
        let script = "pause; echo $COMPOSE_PROJECT_NAME >$DEEPCODE_TASK";
        world.side_by_side(2, json!({"tasks": [task("a", script), task("b", script)]})).exits(0);
        // Compose refuses any other name.
        world.sh("grep -hx '[a-z0-9][a-z0-9_-]*' a b")
    });
    let distinct: std::collections::HashSet<_> = names.iter().flat_map(|it| it.lines()).collect();
    assert_eq!(distinct.len(), 4, "{names:?}");
}
