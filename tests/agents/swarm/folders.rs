//! Agents that start in one package of a monorepo.

use serde_json::{Value, json};

use super::{Team, job, prompt, with};
use crate::model::{Step, run, say};
use crate::user::{Agent, write};

fn monorepo() -> Team {
    let mut team = Team::new();
    team.user.configure_opencode();
    team.user.configure_gemini();
    team.world.env.splice(0..0, team.user.env.clone());
    team.world.commit(
        "mkdir api web; echo settings.local.json >.gitignore
         for folder in . api web; do for name in AGENTS CLAUDE GEMINI; do
            echo \"rule-of-$folder!\" >$folder/$name.md
         done; done",
    );
    team
}

fn in_api(agent: &str) -> Value {
    let task = with(with(job(agent, Agent::Claude), "agent", agent), "dir", "api");
    if agent == "native" { with(task, "model", "anthropic/claude-test") } else { task }
}

fn shell(agent: &str, command: String) -> Step {
    match agent {
        "native" => Step::Call("bash".into(), json!({"command": command})),
        _ => run(command),
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn every_agent_reads_its_packages_instructions_and_may_still_change_the_rest() {
    let team = monorepo();
    for agent in ["claude", "codex", "opencode", "gemini", "native"] {
        team.model().on(
            &prompt(agent),
            [shell(agent, format!("touch {agent} ../web/{agent}")), say("Done.")],
        );
        let ran = team.world.swarm(json!([in_api(agent)])).exits(0);
        assert_eq!(
            ran.task(agent)["files"],
            json!([format!("api/{agent}"), format!("web/{agent}")]),
            "{}",
            team.world.run(&["logs", agent])
        );
        let mut requests = team.model().requests().into_iter();
        let told = requests.rfind(|it| it.body.contains(&prompt(agent))).unwrap().body;
        let rules = [".", "api", "web"].map(|folder| told.contains(&format!("rule-of-{folder}!")));
        assert_eq!(rules, [true, true, false], "{agent}");
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_guards_of_the_root_and_of_the_package_hold_there() {
    for (agent, read) in [("claude", "Read"), ("native", "read_file")] {
        let team = monorepo();
        let settings = |place: &str, settings: Value| write(&team.world.repo.join(place), settings);
        let hook = |command: &str| json!({"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]});
        let deny = |rules: &[&str]| json!({"deny": rules});
        let guard = hook("sh \"$CLAUDE_PROJECT_DIR\"/.claude/guard.sh by-root");
        settings(
            ".claude/settings.json",
            json!({"permissions": deny(&["Read(./web/one)", "Read(two)"]), "hooks": guard}),
        );
        settings(
            ".claude/settings.local.json",
            json!({"hooks": hook("sh .claude/guard.sh by-local")}),
        );
        settings(
            "api/.claude/settings.local.json",
            json!({"permissions": deny(&["Read(./three)", "Bash(touch denied)"])}),
        );
        write(
            &team.world.repo.join(".claude/guard.sh"),
            "if grep -q $1; then echo no >&2; exit 2; fi",
        );
        let files = ["../web/one", "../web/two", "three", "open"];
        team.world.commit(&format!(
            "cd api; for file in {}; do echo text-of-$file >$file; done",
            files.join(" ")
        ));
        team.world.run(&["trust", "--yes"]).exits(0);

        let reads = files.map(|file| Step::Call(read.into(), json!({"file_path": file})));
        let commands = ["by-root", "by-local", "denied", "allowed"]
            .map(|it| shell(agent, format!("touch {it}")));
        team.model().on(&prompt(agent), reads.into_iter().chain(commands).chain([say("Done.")]));
        let ran = team.world.swarm(json!([in_api(agent)])).exits(0);
        let told = team.model().requests().pop().unwrap().body;
        assert_eq!(
            files.map(|file| told.contains(&format!("text-of-{file}"))),
            [false, false, false, true],
            "{agent}"
        );
        assert_eq!(ran.task(agent)["files"], json!(["api/allowed"]), "{agent}");
    }
}
