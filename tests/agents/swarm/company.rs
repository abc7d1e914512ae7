//! A company's policy, in an `/etc` that only deepcode and its children see.

use serde_json::json;

use super::guards::before_tools;
use super::support::{Ran, Running};
use super::{Team, job, prompt, with};
use crate::model::{Step, run};
use crate::user::{Agent, support_file, write};

impl Team {
    fn set_policy(&self, file: &str, content: impl ToString) {
        write(&self.world.root.join("etc").join(file), content);
    }

    fn run_under_policy(&self, args: &[&str]) -> Ran {
        let mut command = self.world.command("unshare");
        let script = r#"mount -t overlay -o "lowerdir=$0:/etc" overlay /etc; exec deepcode "$@""#;
        command.args(["--mount", "sh", "-ec", script]).arg(self.world.root.join("etc"));
        Running::start(command.args(args), &self.world.root).wait()
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn claude_works_without_the_mail_tools_where_they_are_refused() {
    let server = json!({ "command": "node", "args": ["/etc/claude-code/server.mjs"] });
    for (file, policy) in [
        ("managed-mcp.json", json!({ "mcpServers": { "vault": server } })),
        ("managed-settings.json", json!({ "disableSideloadFlags": true })),
        ("managed-settings.d/10-flags.json", json!({ "disableSideloadFlags": true })),
    ] {
        let team = Team::new();
        let code = std::fs::read_to_string(support_file("mcp_server.mjs")).unwrap();
        team.set_policy("claude-code/server.mjs", code);
        team.set_policy(&format!("claude-code/{file}"), policy);
        team.run_under_policy(&["doctor"]).exits(0).says(file).says("without the mail tools");

        for name in ["a", "b"] {
            let open = Step::Call("mcp__vault__open".into(), json!({}));
            team.model().on(&prompt(name), [open, run(format!("echo 1 >{name}"))]);
        }
        let tasks = [job("a", Agent::Claude), with(job("b", Agent::Claude), "tools", ["Bash"])];
        team.run_under_policy(&["swarm", &team.world.plan(&json!(tasks))]).exits(0);
        team.assert_file("a", "1");
        team.assert_file("b", "1");
        let opened = |name| {
            let mut requests = team.model().requests().into_iter();
            requests.any(|it| it.body.contains(&prompt(name)) && it.body.contains("opened with"))
        };
        assert_eq!(["a", "b"].map(opened), [file == "managed-mcp.json", false]);
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn codex_is_refused_before_a_task_where_full_access_is_forbidden() {
    let team = Team::new();
    team.model().on(&prompt("a"), [run("echo 1 >a")]);
    let plan = team.world.plan(&json!([job("a", Agent::Codex)]));
    team.set_policy("codex/requirements.toml", "allowed_approval_policies = ['on-request']");
    team.run_under_policy(&["doctor"]).exits(0).says("forbid the approval policy");
    team.run_under_policy(&["swarm", &plan]).exits(0);
    team.assert_file("a", "1");

    let asked = team.model().requests().len();
    team.world.configure("agent = 'codex'");
    for policy in [
        "allowed_sandbox_modes = ['read-only', 'workspace-write']",
        "default_permissions = ':workspace'\n[allowed_permission_profiles]\n':workspace' = true",
    ] {
        team.set_policy("codex/requirements.toml", policy);
        for args in [&["doctor"][..], &["swarm", &plan]] {
            team.run_under_policy(args).exits(2).says("forbid `danger-full-access`");
        }
    }
    assert_eq!(team.model().requests().len(), asked);
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_companys_guard_of_claude_code_fails_the_task_if_it_lacks_a_file_or_a_host() {
    // A path that the command names in full would be shown.
    let guard = "cd; [ -f .guardrc ] || exit 0; exit 2";
    let command = before_tools(json!({ "command": guard }));
    let with_args = before_tools(json!({ "command": "sh", "args": ["-c", guard] }));
    let only_theirs = with(with_args.clone(), "allowManagedHooksOnly", true);
    let hook = json!({ "type": "http", "url": "https://policy.example/" });
    let http = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    for (file, policy, reason) in [
        ("managed-settings.json", &command, "/.guardrc`"),
        ("managed-settings.d/10-guard.json", &with_args, "/.guardrc`"),
        ("managed-settings.json", &only_theirs, "cannot be watched"),
        ("managed-settings.json", &http, "refused a connection"),
    ] {
        let team = Team::new();
        write(&team.user.home.join(".guardrc"), "forbidden");
        team.set_policy(&format!("claude-code/{file}"), policy);
        team.model().on(&prompt("a"), [run("touch forbidden; signal ran")]);
        let plan = team.world.plan(&json!([job("a", Agent::Claude)]));
        let ran = team.run_under_policy(&["swarm", &plan]).exits(1);
        assert!(ran.stdout.contains(reason), "{ran}");
        assert_eq!(team.world.signals("ran").len(), 0);
    }
}

#[test]
#[ignore = "needs the real CLIs: run .ci/agents"]
fn a_companys_guard_of_codex_fails_the_task_if_it_lacks_a_file_or_cannot_be_watched() {
    let guard = "cd; [ -f .guardrc ] || exit 0; exit 2";
    let hooks =
        format!("[[hooks.PreToolUse]]\nhooks = [{{ type = 'command', command = '{guard}' }}]");
    let only_theirs = format!("allow_managed_hooks_only = true\n{hooks}");
    for (file, policy, reason) in [
        ("hooks.json", before_tools(json!({ "command": guard })).to_string(), "/.guardrc`"),
        ("requirements.toml", hooks, "/.guardrc`"),
        ("requirements.toml", only_theirs, "cannot be watched"),
    ] {
        let team = Team::new();
        write(&team.user.home.join(".guardrc"), "forbidden");
        team.set_policy(&format!("codex/{file}"), policy);
        team.model().on(&prompt("a"), [run("touch forbidden; signal ran")]);
        let plan = team.world.plan(&json!([job("a", Agent::Codex)]));
        let ran = team.run_under_policy(&["swarm", &plan]).exits(1);
        assert!(ran.stdout.contains(reason), "{ran}");
        assert_eq!(team.world.signals("ran").len(), 0);
    }
}
