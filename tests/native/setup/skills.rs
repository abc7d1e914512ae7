use std::os::unix::fs::symlink;

use deepcode_harness::{Catalog, SkillRoot};
use serde_json::{Value, json};

use super::{compose, put};
use crate::rig::{Rig, assert_has, failure, playing};
use crate::server::bash;
use crate::support::World;
use crate::tasks::MODEL;

const HOME: &str = "../../home/.agents/skills";

fn add(rig: &Rig, name: &str, more: &str) {
    let text =
        format!("---\nname: {name}\ndescription: About {name}.\n{more}\n---\nBODY-OF-{name}\n");
    rig.write(&format!("{HOME}/{name}/SKILL.md"), text);
}

fn load(rig: &Rig, name: &str, resource: &str) -> (&'static str, Value) {
    let catalog = Catalog::read(&[SkillRoot { dir: rig.path(HOME), within: None, plugin: None }]);
    let id = &catalog.skills.iter().find(|skill| skill.name == name).unwrap().id;
    ("skill", json!({ "id": id, "resource": resource }))
}

#[tokio::test]
async fn bodies_come_on_demand_in_order_and_as_they_were_at_the_start() {
    let (server, mut rig) = playing(MODEL, []);
    add(&rig, "top", "dependencies:\n  skills: [left, base]\n  tools: [Bash, git]");
    add(&rig, "left", "requires: { skills: [base, gh (external)] }");
    add(&rig, "base", "dependencies: python>=3.8, pandas");
    compose(&mut rig, "standard", json!({}));
    rig.turn("go").await;
    assert_has(&server.bodies()[0], "About top.");
    assert!(!server.bodies()[0].contains("BODY-OF"));

    rig.exec_env.writable.push(rig.path(HOME).canonicalize().unwrap());
    let edit = format!("echo EDITED >>{HOME}/top/SKILL.md && echo edited");
    let results = rig.call(&[bash(&edit), load(&rig, "top", "")]).await;
    let bodies: Vec<_> =
        results[1].lines().filter(|it| it.contains("BODY") || it.contains("EDITED")).collect();
    assert_eq!(
        (&*results[0], bodies),
        ("edited\n", vec!["BODY-OF-base", "BODY-OF-left", "BODY-OF-top"])
    );
}

#[tokio::test]
async fn a_resource_stays_inside_its_skill_and_within_the_size_limit() {
    let mut rig = Rig::offline();
    add(&rig, "pdf", "");
    rig.write(&format!("{HOME}/pdf/references/forms.md"), "FORMS");
    rig.write(&format!("{HOME}/pdf/big.md"), "x".repeat(300_000));
    rig.write("private", "PRIVATE");
    symlink(rig.path("private"), rig.path(&format!("{HOME}/pdf/link"))).unwrap();
    compose(&mut rig, "standard", json!({}));
    let absolute = rig.path("private").display().to_string();
    let paths =
        ["references/forms.md", "big.md", "link", "../../../../slot/tree/private", &absolute];
    let results = rig.call(&paths.map(|path| load(&rig, "pdf", path))).await;
    assert_eq!(results[0], "FORMS");
    assert_has(&results[1], "larger than 256 KB");
    results[2..].iter().for_each(|result| assert_has(result, "leads out"));
    assert_has(&rig.call(&[("skill", json!({ "id": "pdf" }))]).await[0], "No skill has this id");
}

#[tokio::test]
async fn a_cycle_or_a_missing_dependency_fails_before_the_first_request() {
    for (needs, cause) in [
        ("skills: [a]", "cycle: a -> b -> a"),
        ("skills: [c]", "needs the skill `c`"),
        ("tools: [mcp__db__query]", "needs the tool `mcp__db__query`"),
    ] {
        let (server, mut rig) = playing(MODEL, []);
        add(&rig, "a", "dependencies: { skills: [b] }");
        add(&rig, "b", &format!("dependencies: {{ {needs} }}"));
        compose(&mut rig, "standard", json!({}));
        assert_has(&failure(rig.turn("go").await), cause);
        assert!(server.bodies().is_empty());
    }
}

#[test]
fn the_command_lists_skills_as_people_write_them_and_says_why_one_is_left_out() {
    let world = World::new();
    for (folder, text) in [
        (
            "../home/.claude/skills/mine",
            "---\nname: mine\ndescription: >-\n  Two\n  lines.\nmetadata:\n  version: 1.0\n---\nx",
        ),
        (
            ".agents/skills/colon",
            "\u{feff}---\r\nname: colon\r\ndescription: Use when: \"asked\" to\r\nargument-hint: [a] [b]\r\n---\r\nx",
        ),
        (".claude/skills/bare", "# Bare\n\nNo front matter.\n"),
        (".claude/skills/mine", "---\ndescription: A twin.\n---\n"),
        (".claude/skills/manual", "---\ndescription: x\ndisable-model-invocation: true\n---\n"),
        (".claude/skills/open", "---\nname: open\n"),
        ("../elsewhere", "---\ndescription: x\n---\n"),
    ] {
        put(&world, &format!("{folder}/SKILL.md"), text);
    }
    world.sh("cd .claude/skills; ln -s ../../.agents/skills/colon .; ln -s ../../../elsewhere away; mkdir empty");
    let listed = world.json(&["skills"]).exits(0).json();
    let descriptions: Vec<_> =
        listed["skills"].as_array().unwrap().iter().map(|it| &it["description"]).collect();
    assert_eq!(descriptions, ["Two lines.", "No front matter.", "Use when: \"asked\" to"]);
    let ran = world.run(&["skills"]).exits(0);
    for cause in [
        "has the same name",
        "disable-model-invocation",
        "no closing",
        "leads out of",
        "no SKILL.md",
    ] {
        assert_has(&ran.stdout, cause);
    }
    put(
        &world,
        ".claude/skills/needy/SKILL.md",
        "---\ndescription: x\nrequires: {skills: [gone]}\n---\n",
    );
    world.run(&["skills"]).exits(1).says("needs the skill `gone`");
    let needs =
        "---\ndescription: x\nrequires: {tools: [Bash, mcp__db__query, no-such-program]}\n---\n";
    put(&world, ".claude/skills/needy/SKILL.md", needs);
    world.configure("mcp_servers.db.command = 'false'");
    world.run(&["skills"]).exits(1).says("needs the tool `no-such-program`");
}
