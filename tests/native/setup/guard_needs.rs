//! Guards that pass, or hang, for the lack of a host, a socket, a variable or a file.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::hooks::run_guarded;
use super::{put, script, work};
use crate::rig::assert_has;
use crate::server::{bash, calls};
use crate::support::{Terminal, World};
use crate::tasks::MODEL;

const JUDGE: &str = "grep -q forbidden && exit 2; exit 0";

/// The guard's task fails and names `target`. Once that is allowed, the guard does its work.
#[track_caller]
fn assert_fails_until_allowed(world: &mut World, guard: &str, target: &str) {
    let ran = run_guarded(world, guard).exits(1);
    assert_has(&ran.field("a", "reason"), &format!("`deepcode allow {target}`"));
    world.run(&["allow", target]).exits(0);
    run_guarded(world, guard).exits(0);
    assert_eq!(["forbidden", "private"].map(|it| world.signals(it).len()), [0, 1]);
}

#[test]
fn a_guard_that_passes_without_its_server_fails_the_task() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let guard = format!("{{ : </dev/tcp/127.0.0.1/{port}; }} 2>/dev/null || exit 0; {JUDGE}");
    assert_fails_until_allowed(&mut World::new(), &guard, &format!("localhost:{port}"));
}

#[test]
fn a_guard_that_gives_up_while_a_person_is_asked_fails_the_task() {
    let (mut world, server) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    let guard = format!("timeout -s KILL 2 bash -c ': </dev/tcp/127.0.0.1/{port}'; exit 0");
    let hooks = json!({ "PreToolUse": [super::on("", &[&guard])] });
    put(&world, "../home/.claude/settings.json", json!({ "hooks": hooks }));
    let _server = script(&mut world, [calls(&[bash("signal ran; touch work")])]);
    let task = json!({ "name": "a", "prompt": "p", "agent": "native", "model": MODEL });
    let mut terminal = Terminal::open(&world, &["swarm", &world.plan(&json!([task]))]);
    let shown = terminal.exits(1).written();
    assert_has(&shown, "[y/N]");
    assert_has(&shown, "did not get all");
    assert_eq!(world.signals("ran").len(), 0);
}

#[test]
#[ignore = "needs python3"]
fn a_guard_that_passes_without_its_socket_fails_the_task() {
    let mut world = World::new();
    let socket = world.root.join("home/policy.sock");
    let _server = UnixListener::bind(&socket).unwrap();
    let connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
    let guard =
        format!("python3 -c '{connect}' {} 2>/dev/null || exit 0; {JUDGE}", socket.display());
    assert_fails_until_allowed(&mut world, &guard, socket.to_str().unwrap());
}

#[test]
fn a_guard_that_names_a_withheld_variable_fails_the_task_until_the_user_decides() {
    let direct = format!("[ -n \"$POLICY_TOKEN\" ] || exit 0; {JUDGE}");
    for (guard, setting, unguarded) in
        [(&*direct, "pass_env", 0), (". ~/.claude/hooks/more.sh", "withhold_env", 1)]
    {
        let mut world = World::new();
        world.set("POLICY_TOKEN", "dummy");
        world.set("POLICY_TOKEN_2", "dummy");
        put(&world, "../home/.claude/hooks/more.sh", &direct);
        let reason = run_guarded(&mut world, guard).exits(1).field("a", "reason");
        for part in ["POLICY_TOKEN,", "`pass_env`", "`withhold_env`"] {
            assert_has(&reason, part);
        }
        assert_eq!(world.signals("forbidden").len(), 0);

        world.configure(&format!("{setting} = ['POLICY_TOKEN']"));
        run_guarded(&mut world, guard).exits(0);
        assert_eq!(world.signals("forbidden").len(), unguarded);
    }
}

#[test]
fn a_guard_that_names_a_secret_from_the_settings_fails_the_task_until_it_is_passed() {
    let mut world = World::new();
    let guard = format!("[ -n \"$POLICY_TOKEN\" ] || exit 0; {JUDGE}");
    let hooks = json!({ "PreToolUse": [super::on("", &[&guard])] });
    let settings = json!({ "env": { "POLICY_TOKEN": "dummy" }, "hooks": hooks });
    put(&world, "../home/.claude/settings.json", settings);
    let steps = || ["signal forbidden", "touch work"].map(|it| calls(&[bash(it)]));
    let _server = script(&mut world, steps());
    assert_has(&work(&world, json!({})).exits(1).field("a", "reason"), "POLICY_TOKEN");

    world.set("POLICY_TOKEN", "dummy");
    world.configure("pass_env = ['POLICY_TOKEN']");
    let _server = script(&mut world, steps());
    work(&world, json!({})).exits(0);
    assert_eq!(world.signals("forbidden").len(), 0);
}

#[test]
fn a_guard_that_misses_a_file_and_then_hangs_fails_the_task() {
    let mut world = World::new();
    put(&world, "../home/.guardrc", "forbidden");
    let command = "cd; [ -f .guardrc ] || sleep 600";
    let hook = json!({ "type": "command", "command": command, "timeout": 3 });
    let settings = json!({ "hooks": { "PreToolUse": [{ "hooks": [hook] }] } });
    put(&world, "../home/.claude/settings.json", settings);
    let _server = script(&mut world, [calls(&[bash("signal ran; touch work")])]);
    assert_has(&work(&world, json!({})).exits(1).field("a", "reason"), "/.guardrc`");
    assert_eq!(world.signals("ran").len(), 0);
}

#[test]
fn a_guard_whose_pattern_matches_a_hidden_file_fails_the_task() {
    for (file, pattern) in
        [(".guard-a", "~/.guard-*"), (".claude/a.rules", "\"$HOME\"/.claude/*.rules")]
    {
        let mut world = World::new();
        put(&world, &format!("../home/{file}"), "forbidden");
        let guard = format!("for f in {pattern}; do grep -sqf $f && exit 2; done; exit 0");
        let file = world.root.join("home").join(file);
        assert_fails_until_allowed(&mut world, &guard, file.to_str().unwrap());
    }
}

#[test]
fn a_guard_that_lists_a_folder_with_hidden_files_fails_the_task() {
    let mut world = World::new();
    put(&world, "../home/.config/guard/a.rules", "forbidden");
    put(&world, "../home/.config/guard/shown", "");
    let folder = world.root.join("home/.config/guard");
    world.run(&["allow", folder.join("shown").to_str().unwrap()]).exits(0);
    let guard =
        "cd; cd .config; for f in $(ls guard); do grep -sqf guard/$f && exit 2; done; exit 0";
    let reason = run_guarded(&mut world, guard).exits(1).field("a", "reason");
    assert_has(&reason, &format!("`deepcode allow {}", folder.display()));
    world.run(&["allow", folder.to_str().unwrap()]).exits(0);
    run_guarded(&mut world, guard).exits(0);
    assert_eq!(world.signals("forbidden").len(), 0);
}

#[test]
#[ignore = "needs python3 and cc"]
fn a_variable_counts_in_a_guards_compiled_program_and_in_its_modules() {
    for guard in ["~/.claude/hooks/compiled", "python3 ~/.claude/hooks/main.py"] {
        let mut world = World::new();
        world.set("POLICY_TOKEN", "dummy");
        let source = r#"#include <stdlib.h>
            int main() { return getenv("POLICY_TOKEN") ? 2 : 0; }"#;
        put(&world, "../home/.claude/hooks/a.c", source);
        world.sh("cd ~/.claude/hooks; cc -o compiled a.c");
        put(&world, "../home/.claude/hooks/main.py", "import rules");
        let module = "import os; exit(2 if os.getenv('POLICY_TOKEN') else 0)";
        put(&world, "../home/.claude/hooks/rules.py", module);
        assert_has(&run_guarded(&mut world, guard).exits(1).field("a", "reason"), "POLICY_TOKEN");
        assert_eq!(world.signals("forbidden").len(), 0);
    }
}

#[test]
#[ignore = "needs python3"]
fn a_guard_that_goes_on_without_a_hidden_module_fails_the_task() {
    let mut world = World::new();
    let main = "try: import rules\nexcept ImportError: pass";
    put(&world, "../home/policy/main.py", main);
    put(&world, "../home/policy/rules.py", "if 'forbidden' in input(): exit(2)");
    let folder = world.root.join("home/policy");
    world.run(&["allow", folder.join("main.py").to_str().unwrap()]).exits(0);
    let module = folder.join("rules.py");
    assert_fails_until_allowed(&mut world, "python3 -B ~/policy/main.py", module.to_str().unwrap());
}

#[test]
fn a_guard_that_names_the_agents_own_key_fails_the_task() {
    let mut world = World::new();
    let guard = format!("[ -n \"$OPENAI_API_KEY\" ] || exit 0; {JUDGE}");
    let reason = run_guarded(&mut world, &guard).exits(1).field("a", "reason");
    assert_has(&reason, "another than OPENAI_API_KEY");
    assert_eq!(world.signals("forbidden").len(), 0);
}

#[test]
fn a_guard_whose_datagram_is_not_let_through_fails_the_task() {
    let (mut world, server) = (World::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    let guard = format!("{{ echo ask >/dev/udp/127.0.0.1/{port}; }} 2>/dev/null; exit 0");
    assert_has(&run_guarded(&mut world, &guard).exits(1).field("a", "reason"), "UDP");
    assert_eq!(world.signals("forbidden").len(), 0);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs python3"]
fn a_guard_that_passes_without_its_abstract_socket_fails_the_task_if_that_exists() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;

    let mut world = World::new();
    let name = format!("policy-{}", std::process::id());
    let connect = format!("import socket; socket.socket(socket.AF_UNIX).connect(\"\\0{name}\")");
    let guard = format!("python3 -c '{connect}' 2>/dev/null; exit 0");
    let server = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap());
    assert_has(&run_guarded(&mut world, &guard).exits(1).field("a", "reason"), &name);
    assert_eq!(world.signals("forbidden").len(), 0);
    drop(server.unwrap());
    run_guarded(&mut world, &guard).exits(0);
}

#[test]
fn a_guard_may_list_a_folder_search_code_and_lack_things_when_it_blocks() {
    let mut world = World::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    world.set("POLICY_TOKEN", "dummy");
    world.commit("echo 'echo $POLICY_TOKEN' >deploy.sh");
    put(&world, "../home/.other", "");
    put(&world, "../home/.ssh/key", "");
    let guard = format!(
        "ls -a . ~/.absent-* ~/.claude/hooks/* >/dev/null 2>&1; grep -rq words --include '*.sh' .
        case $(cat) in
            *forbidden*|'~/.ssh/*') : </dev/tcp/127.0.0.1/{port}; cat ~/.other; exit 2;;
            *) exit 0;;
        esac"
    );
    run_guarded(&mut world, &guard).exits(0);
    assert_eq!(["forbidden", "private"].map(|it| world.signals(it).len()), [0, 1]);
}
