//! A task's `persona` that names a file in `.claude/agents`.

use serde_json::json;

use crate::rig::assert_has;
use crate::tasks::{MODEL, last_request, world};

#[test]
fn a_named_persona_gives_its_text_and_its_tools() {
    let (world, model) = world();
    world.sh(
        r"mkdir -p .claude/agents ../home/.claude/agents/team
        printf '\357\273\277---\r\nname: critic\r\ndescription: Use: always\r\ntools: Read, Grep, Task\r\n---\r\nBe strict.\r\n' >.claude/agents/a.md
        echo 'Be lenient.' >../home/.claude/agents/critic.md; echo 'Be brief.' >../home/.claude/agents/team/writer.md
        echo 'Outside.' >../secret.md; ln -s ../../../secret.md .claude/agents/linked.md",
    );
    let tasks = ["critic", "writer", "linked"]
        .map(|name| json!({"prompt": format!("as {name}"), "persona": name}));
    let ran = world.swarm(json!({"agent": "native", "model": MODEL, "tasks": tasks})).exits(0);
    ran.says("No file in .claude/agents is called `linked`");
    let [critic, writer, linked] =
        ["as critic", "as writer", "as linked"].map(|it| last_request(&model, it));
    assert_has(&critic, "Be strict.");
    assert!(
        critic.contains("\"grep\"")
            && !critic.contains("\"write_file\"")
            && !critic.contains("lenient")
    );
    assert!(writer.contains("Be brief.") && writer.contains("\"write_file\""));
    assert!(!linked.contains("Outside."));
}
