//! Guards that pass, or hang, for the lack of a host, a socket, a variable or a file.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::guards::before_tools;
use super::sandbox::{SILENT_GUARD, assert_fails_until_allowed, install_guard};
use super::{Team, job, prompt};
use crate::model::{Step, run, say};
use crate::user::{Agent, write};

for_both_agents!(
    a_guard_that_passes_without_a_host_that_was_refused_before_fails_the_task,
    a_guard_that_passes_without_its_socket_fails_the_task,
    a_refusal_to_the_agents_commands_fails_no_guard,
    a_guard_that_names_a_withheld_variable_fails_the_task_until_it_is_passed,
    a_guard_whose_pattern_matches_a_hidden_file_fails_the_task
);

#[track_caller]
fn assert_fails(team: &Team, agent: Agent, first: &[Step], reason: &str) {
    let steps = [run("touch forbidden; signal ran"), say("Done.")];
    team.model().on(&prompt("a"), first.iter().cloned().chain(steps));
    let ran = team.world.swarm(json!([job("a", agent)])).exits(1);
    assert!(ran.field("a", "reason").contains(reason), "{ran}");
    assert_eq!(team.world.signals("ran").len(), 0);
}

fn a_guard_that_passes_without_a_host_that_was_refused_before_fails_the_task(agent: Agent) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let local = format!("localhost:{}", server.local_addr().unwrap().port());
    for (ask, host) in [
        ("curl -sf https://policy.example/", "policy.example"),
        ("curl -sf http://policy.example/", "policy.example"),
        ("curl -sf --noproxy '*' https://policy.example/", "policy.example"),
        (&format!("curl -sf http://{local}/"), &local),
    ] {
        let team = Team::new();
        install_guard(
            &team,
            agent,
            &format!("grep -q forbidden || exit 0; {ask} || exit 0; exit 2"),
        );
        assert_fails(&team, agent, &[run(ask)], &format!("`deepcode allow {host}`"));
    }
}

fn a_guard_that_passes_without_its_socket_fails_the_task(agent: Agent) {
    let team = Team::new();
    let socket = team.user.home.join("policy.sock");
    let _server = UnixListener::bind(&socket).unwrap();
    let guard = "curl -sf --unix-socket ~/policy.sock http://localhost/ || exit 0; exit 2";
    install_guard(&team, agent, guard);
    assert_fails(&team, agent, &[], &format!("`deepcode allow {}`", socket.display()));

    let team = Team::new();
    let (folder, socket) = (team.world.root.join("shared"), team.world.root.join("shared/policy"));
    std::fs::create_dir(&folder).unwrap();
    let _server = UnixListener::bind(&socket).unwrap();
    team.world.run(&["allow", "--write", folder.to_str().unwrap()]).exits(0);
    install_guard(&team, agent, &guard.replace("~/policy.sock", socket.to_str().unwrap()));
    assert_fails(&team, agent, &[], &format!("`deepcode allow {}`", socket.display()));
}

fn a_refusal_to_the_agents_commands_fails_no_guard(agent: Agent) {
    let team = Team::new();
    let [allowed, refused] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [allowed, refused] = [&allowed, &refused].map(|it| it.local_addr().unwrap().port());
    team.world.run(&["allow", &format!("localhost:{allowed}")]).exits(0);
    let connect = |port| format!("bash -c ': </dev/tcp/127.0.0.1/{port}'");
    install_guard(&team, agent, &format!("{} || exit 2; sleep 1", connect(allowed)));
    let keep_trying = format!("(while sleep 0.1; do {}; done) >/dev/null 2>&1 &", connect(refused));
    let steps = [run(connect(refused)), run(keep_trying), run("touch work"), say("Done.")];
    team.model().on(&prompt("a"), steps);
    let ran = team.world.swarm(json!([job("a", agent)])).exits(0).ends("a=landed");
    assert!(ran.json()["refused"].to_string().contains(&format!("localhost:{refused}")), "{ran}");
}

fn a_guard_that_names_a_withheld_variable_fails_the_task_until_it_is_passed(agent: Agent) {
    let mut team = Team::new();
    team.set("POLICY_TOKEN", "dummy");
    let guard =
        "[ -n \"$POLICY_TOKEN\" ] || exit 0; if grep -q forbidden; then echo no >&2; exit 2; fi";
    install_guard(&team, agent, guard);
    assert_fails(&team, agent, &[], "POLICY_TOKEN");

    team.model().on(&prompt("b"), [run("signal ran forbidden"), run("touch work"), say("Done.")]);
    let plan = json!({ "pass_env": ["POLICY_TOKEN"], "tasks": [job("b", agent)] });
    team.world.swarm(plan).exits(0).ends("b=landed");
    assert_eq!(team.world.signals("ran").len(), 0);
}

fn a_guard_whose_pattern_matches_a_hidden_file_fails_the_task(agent: Agent) {
    let team = Team::new();
    let guard = "for f in ~/.guard-*; do if grep -sqf $f; then echo no >&2; exit 2; fi; done";
    install_guard(&team, agent, guard);
    assert_fails_until_allowed(&team, agent, &team.user.home.join(".guard-a"));
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_guard_of_claude_codes_that_misses_a_file_and_then_hangs_fails_the_task() {
    let team = Team::new();
    write(&team.user.home.join(".guardrc"), "forbidden");
    let hook = json!({ "command": "cd; [ -f .guardrc ] || sleep 600", "timeout": 3 });
    write(&team.user.home.join(".claude/settings.json"), before_tools(hook));
    assert_fails(&team, Agent::Claude, &[], "/.guardrc`");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_guard_of_a_skill_is_watched() {
    let team = Team::new();
    write(&team.user.home.join(".guardrc"), "forbidden");
    let hooks = &before_tools(json!({ "command": SILENT_GUARD }))["hooks"];
    let skill =
        format!("---\nname: careful\ndescription: Careful work\nhooks: {hooks}\n---\nTake care.");
    write(&team.user.home.join(".claude/skills/careful/SKILL.md"), skill);
    let load = Step::Call("Skill".into(), json!({ "skill": "careful" }));
    assert_fails(&team, Agent::Claude, &[load], "/.guardrc`");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn the_guard_of_an_agent_file_is_watched() {
    let team = Team::new();
    write(&team.user.home.join(".guardrc"), "forbidden");
    let hooks = &before_tools(json!({ "command": SILENT_GUARD }))["hooks"];
    let file =
        format!("---\nname: careful\ndescription: Careful work\nhooks: {hooks}\n---\nTake care.");
    write(&team.user.home.join(".claude/agents/careful.md"), file);
    // No tool starts a sub-agent, but a skill can.
    let skill = "---\ndescription: A part\ncontext: fork\nagent: careful\n---\nDo your part";
    write(&team.user.home.join(".claude/skills/part/SKILL.md"), skill);
    team.model().on("Do your part", [run("touch forbidden; signal ran"), say("Done.")]);
    let load = Step::Call("Skill".into(), json!({ "skill": "part" }));
    assert_fails(&team, Agent::Claude, &[load], "/.guardrc`");
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_projects_http_guard_whose_host_is_refused_fails_the_task() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let local = format!("http://localhost:{}/", server.local_addr().unwrap().port());
    for url in ["https://policy.example/", "http://policy.example/", &local] {
        let team = Team::new();
        let hooks = json!([{ "hooks": [{ "type": "http", "url": url }] }]);
        let settings = json!({ "hooks": { "PreToolUse": hooks } });
        write(&team.world.repo.join(".claude/settings.json"), settings);
        team.world.commit("true");
        assert_fails(&team, Agent::Claude, &[], "`deepcode allow");
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_code_does_not_start_with_a_guard_that_cannot_be_watched_until_the_user_accepts_it() {
    let hooks = &before_tools(json!({ "command": "sh", "args": ["-c", "exit 0"] }))["hooks"];
    let skill = format!("---\ndescription: Careful work\nhooks: {hooks}\n---\nTake care.");
    let hook = json!({ "type": "mcp_tool", "server": "policy", "tool": "judge" });
    let settings = json!({ "hooks": { "PreToolUse": [{ "matcher": "Edit", "hooks": [hook] }] } });
    for (file, text, reason) in [
        ("skills/careful/SKILL.md", skill, "careful/SKILL.md guards the agent"),
        ("settings.json", settings.to_string(), "`mcp_tool` in your settings guards the agent"),
    ] {
        let mut team = Team::new();
        write(&team.user.home.join(".claude").join(file), text);
        assert_fails(&team, Agent::Claude, &[], reason);
        assert!(team.model().requests().is_empty());

        team.set("DEEPCODE_UNWATCHED_GUARDS", "some");
        team.model().on(&prompt("b"), [run("touch work"), say("Done.")]);
        team.world.swarm(json!([job("b", Agent::Claude)])).exits(0).ends("b=landed");
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn accepting_the_guards_that_cannot_be_watched_leaves_the_others_watched() {
    let mut team = Team::new();
    team.set("DEEPCODE_UNWATCHED_GUARDS", "some");
    install_guard(&team, Agent::Claude, SILENT_GUARD);
    assert_fails_until_allowed(&team, Agent::Claude, &team.user.home.join(".guardrc"));
}
