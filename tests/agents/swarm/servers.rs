//! The MCP servers that a user has added for one project.

use serde_json::json;

use super::{Team, job, prompt};
use crate::model::{Step, run};
use crate::user::{Agent, support_file};

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_server_from_a_plain_claude_mcp_add_reaches_a_task() {
    for is_linked in [false, true] {
        let mut team = Team::new();
        if is_linked {
            team.world.sh("git worktree add -qb other ../linked");
            team.world.repo = team.world.root.join("linked");
        }
        team.set("VAULT_TOKEN", "sesame");
        let script = support_file("mcp_server.mjs");
        team.world.sh(&format!(
            "claude mcp add vault -e 'VAULT_TOKEN=${{VAULT_TOKEN}}' -- node '{script}'"
        ));
        let open = Step::Call("mcp__vault__open".into(), json!({}));
        team.model().on(&prompt("a"), [open, run("touch a")]);
        team.world.swarm(json!([job("a", Agent::Claude)])).exits(0);
        assert!(team.model().requests().iter().any(|it| it.body.contains("opened with sesame")));
    }
}
