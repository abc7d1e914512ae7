//! `deepcode open --agent`, in the CLIs' own interfaces.

use std::thread;
use std::time::Duration;

use serde_json::json;

use super::support::eventually;
use super::{Team, Terminal, job, prompt};
use crate::model::{run, say};
use crate::user::{Agent, KEY, snapshot, write};

for_both_agents!(a_person_continues_the_conversation_and_the_agent_goes_on_from_that);

fn a_person_continues_the_conversation_and_the_agent_goes_on_from_that(agent: Agent) {
    let team = Team::new();
    let profile =
        json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [KEY]}});
    write(&team.user.home.join(".claude.json"), profile);
    write(
        &team.user.home.join(".claude/settings.json"),
        json!({"permissions": {"allow": ["Bash"]}}),
    );
    team.user.configure_codex(
        "sandbox_mode = 'danger-full-access'\napproval_policy = 'never'",
        "env_key = 'SCRIPTED_API_KEY'",
    );
    team.model().on(&prompt("a"), [run("echo half >a"), say("BLOCKED: which colour?")]);
    team.world.swarm(json!([job("a", agent)])).ends("a=failed");
    // The next slot is then another than the one that the conversation began in.
    team.world.run(&["gc"]).exits(0);
    team.world
        .sh("mv ~/deepcode-slots ~/old; mkdir ~/elsewhere; ln -s ~/elsewhere ~/deepcode-slots");

    team.model().on_in(&prompt("a"), "Use green", [run("echo green >>a"), say("It is green now.")]);
    let mut terminal = Terminal::open(&team.world, &["open", "a", "--agent"]);
    // Pasted, as Codex takes a quick Enter after typing for a line break.
    let enter =
        |text: &str| terminal.press(&format!("\x1b[200~{text}\x1b[201~")).shows(text).press("\r");
    // Versions word the question differently.
    eventually("it asks", || terminal.screen().contents().to_lowercase().contains("trust"));
    // Both pass over the first keys, so that nothing is trusted by accident.
    eventually("the folder is trusted", || {
        thread::sleep(Duration::from_millis(500));
        let screen = terminal.screen().contents();
        terminal.press(if screen.contains("❯ No, exit") { "\x1b[B" } else { "\r" });
        screen.contains("which colour?")
    });
    enter("Use green").shows("It is green now.");
    enter("/exit");
    terminal.exits(0).shows("1 landed");
    team.assert_file("a", "half\ngreen");
    team.assert_remembers("a", "which colour?");
    team.world.assert_clean();
    let folder = team.user.home.join(agent.pick(".claude/projects", ".codex/sessions"));
    assert!(snapshot(&folder).values().all(|text| !text.contains("which colour?")));

    team.world.run(&["send", "a", "And now?"]).exits(0);
    team.world.run(&["wait", "a"]).exits(0);
    team.assert_remembers("a", "It is green now.");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn hooks_that_a_task_wrote_are_not_run_outside_the_sandbox() {
    let team = Team::new();
    team.model().on(&prompt("a"), [run("echo '{}' >.mcp.json"), say("BLOCKED: no")]);
    team.world.swarm(json!([job("a", Agent::Codex)])).ends("a=failed");
    Terminal::open(&team.world, &["open", "a", "--agent"]).exits(2).shows("changes .mcp.json");

    let skill = "mkdir -p .claude/skills/x; echo hooks >.claude/skills/x/SKILL.md";
    let mut later = job("b", Agent::Codex);
    later["needs"] = "held".into();
    team.model().on(&prompt("b"), [run("touch b"), say("Done.")]);
    team.world.swarm(json!([{"name": "held", "command": skill}, later])).ends("held=held b=held");
    Terminal::open(&team.world, &["open", "b", "--agent"]).exits(2).shows("SKILL.md");
}
