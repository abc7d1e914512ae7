//! `deepcode chat`, on a pseudo-terminal.

use serde_json::json;

use crate::model::{Gate, Model, Step, run, say};
use crate::rig::assert_has;
use crate::server::write;
use crate::support::{Terminal, World, eventually};
use crate::tasks::{MODEL, call, last_request};

const UP: &str = "\x1b[A";

fn world(mode: &str) -> (World, Model) {
    let (world, model) = crate::tasks::world();
    world.configure(&format!("agent = 'native'\nmodel = '{MODEL}'\npermission_mode = '{mode}'"));
    (world, model)
}

fn chat(world: &World) -> Terminal {
    let terminal = Terminal::open(world, &["chat"]);
    terminal.shows("% of context");
    terminal
}

/// Waits for the end of the turn in which `text` was shown.
#[track_caller]
fn rests_after<'a>(terminal: &'a Terminal, text: &str) -> &'a Terminal {
    terminal.shows(text);
    eventually("the turn ends", || !terminal.screen().contents().contains("Esc interrupts"));
    terminal
}

#[test]
fn it_spawns_two_tasks_is_steered_sees_them_land_is_killed_and_is_resumed() {
    let (world, model) = world("default");
    let spawn = |name| {
        call((
            "spawn_agent",
            json!({"name": name, "command": format!("echo busy-{name}; await {name}; touch {name}")}),
        ))
    };
    let gate = Gate::default();
    model.on("split it", [spawn("one"), Step::Wait(gate.clone()), spawn("two")]);
    model.on("keep them small", [say("Both are **started**.")]);
    let mut terminal = chat(&world);
    terminal.press("split it\r");
    gate.await_arrivals(1);
    terminal.press("keep them small\r").shows("keep them small (not read yet)");
    gate.open();
    terminal.shows("Both are started.").shows("busy-one").shows("busy-two");
    world.signal("one");
    rests_after(&terminal, "◆ one landed");
    terminal.child.kill().unwrap();
    terminal.child.wait().unwrap();

    world.signal("two");
    world.await_state("two", "landed");
    let mut terminal = Terminal::open(&world, &["chat", "--resume"]);
    terminal.shows("Resume which?").shows("split it").press("\r");
    rests_after(&terminal, "◆ two landed");
    assert_has(&terminal.written(), "keep them small");
    model.on("what happened", [say("All landed.")]);
    terminal.press("what happened\r").shows("All landed.").press("\x04");
    terminal.exits(0);
    assert_eq!(last_request(&model, "what happened").matches("keep them small").count(), 1);
    assert_eq!(world.landed("main"), ["one", "two"]);
    world.assert_clean();
}

#[test]
fn an_edit_is_approved_with_its_diff_once_for_good_or_not_with_a_reason() {
    let (world, model) = world("default");
    let gate = Gate::default();
    let steps = [
        write("README", "changed\n"),
        write("refused", ""),
        write("third", ""),
        write("fourth", ""),
    ]
    .map(call);
    model.on(
        "edit",
        [Step::Wait(gate.clone())]
            .into_iter()
            .chain(steps)
            .chain([run("touch fifth"), say("Over.")]),
    );
    let terminal = chat(&world);
    // What is being typed when a question comes is no answer to it.
    terminal.press("edit\r").shows("Thinking").press("y").shows("> y");
    gate.open();
    terminal
        .shows("-hello +changed")
        .shows("A question waits")
        .press("\r")
        .shows("y (not read yet)");
    terminal.shows("Allow it?").press("/tasks\r").shows("no task").press("y\r");
    terminal.shows("? write_file refused").press("use another name\r");
    terminal.shows("? write_file third").press("a\r");
    terminal.shows("? bash").shows("touch fifth").press("n\r");
    rests_after(&terminal, "Over.");
    assert_eq!(world.sh("git status --porcelain"), " M README\n?? fourth\n?? third");
    assert_has(&last_request(&model, "edit"), "rejected: use another name");
}

#[test]
fn undo_takes_back_a_turn_and_keeps_what_the_user_wrote_and_what_landed() {
    let (world, model) = world("full-auto");
    world.commit("seq 20 >file; echo old >gone");
    let gate = Gate::default();
    model.on("first", [call(write("kept", "")), say("One.")]);
    model.on(
        "second",
        [
            run("(echo top; cat file) >new; mv new file; rm gone; pause"),
            Step::Wait(gate.clone()),
            call(write("added", "")),
            say("Two."),
        ],
    );
    let terminal = chat(&world);
    rests_after(terminal.press("first\r"), "One.").press("second\r");
    world.await_signals("paused", 1);
    world.solo("touch landed").exits(0);
    world.signal("unpaused");
    gate.await_arrivals(1);
    world.sh("echo mine >during");
    gate.open();
    rests_after(&terminal, "Two.").press("/diff\r").shows("+mine");

    world.sh("cp file ../file; (echo TOP; tail -n +2 ../file) >file");
    terminal.press("/undo\r").shows("edited since in file");
    assert!(world.repo.join("added").exists());
    world.sh("cp ../file file; echo since >>file");
    terminal.press("/undo\r").shows("Took back its last turn of edits, in added, file, gone.");
    assert_eq!(
        world.sh("git status --porcelain; head -n 1 file; tail -n 1 file"),
        " M file\n?? during\n?? kept\n1\nsince"
    );
    terminal
        .press("/undo\r")
        .shows("edits, in kept.")
        .press("/undo\r")
        .shows("no edits to take back");
    model.on("third", [say("Three.")]);
    terminal.press("third\r").shows("Three.");
    assert_has(&last_request(&model, "third"), "The user has undone");
}

#[test]
fn undo_deletes_no_file_of_the_users_and_takes_back_no_other_turn_or_branch() {
    let (world, model) = world("full-auto");
    world.commit(
        "printf 'notes\\n*.db\\n' >.gitignore; echo mine >notes; echo data >dev.db; echo x >moved",
    );
    let hook = json!({"hooks": [{"type": "command", "command": "echo formatted >>README"}], "matcher": "Write"});
    world.install(
        "settings",
        &format!(
            "#!/bin/sh\nmkdir ~/.claude; echo '{}' >~/.claude/settings.json",
            json!({"hooks": {"PostToolUse": [hook]}})
        ),
    );
    world.sh("settings; git config --global --remove-section user; git config --global user.useConfigOnly true");
    model.on(
        "first",
        [
            run("echo '*.db' >.gitignore; mv dev.db dev.old; mv moved there"),
            call(write("README", "new\n")),
            say("One."),
        ],
    );
    model.on("second", [run("touch ignored.db"), say("Two.")]);
    let terminal = chat(&world);
    rests_after(terminal.press("first\r"), "One.");
    rests_after(terminal.press("second\r"), "Two.").press("/undo\r").shows("no saved file changed");
    assert_eq!(world.sh("cat README; git switch -qc other"), "new\nformatted");
    terminal.press("/undo\r").shows("meant for main");
    world.sh("git switch -q main");
    terminal.press("/undo\r").shows("Took back");
    assert_eq!(world.sh("git status --porcelain; cat notes dev.old"), "?? dev.old\nmine\ndata");
}

#[test]
#[ignore = "needs python3"]
fn an_mcp_server_goes_on_between_turns_and_ends_with_the_chat() {
    let (world, model) = world("full-auto");
    std::fs::write(world.repo.join("server.py"), include_str!("setup/server.py")).unwrap();
    let server = "command = 'sh'\nargs = ['-c', 'signal started; exec python3 server.py']";
    world.configure(&format!(
        "native_model = '{MODEL}'\npermission_mode = 'full-auto'\n[mcp_servers.s]\n{server}"
    ));
    let mut terminal = chat(&world);
    for (tool, starts) in [("greet", 1), ("crash", 1), ("greet", 2)] {
        let answer = format!("Did {tool} {starts}.");
        model.on("call", [call((&format!("mcp__s__{tool}"), json!({}))), say(&answer)]);
        rests_after(terminal.press("call\r"), &answer);
        assert_eq!(world.signals("started").len(), starts);
    }
    terminal.press("\x04");
    terminal.exits(0);
    eventually("no process is left", || world.processes().is_empty());
}

#[test]
fn exec_saves_its_edits_too_and_gc_lets_them_go() {
    let (world, model) = world("full-auto");
    world.sh("echo unsaved >draft");
    model.on("overwrite", [call(write("draft", "theirs"))]);
    let edits =
        world.json(&["exec", "overwrite"]).exits(0).json()["edits"].as_str().unwrap().to_owned();
    assert_eq!(
        [format!("{edits}~"), edits].map(|it| world.file(&it, "draft").unwrap()),
        ["unsaved", "theirs"]
    );
    world.run(&["gc", "--older-than", "0s"]).exits(0);
    assert_eq!(world.sh("git for-each-ref refs/deepcode"), "");
}

#[test]
fn esc_interrupts_and_a_closed_terminal_loses_nothing() {
    let (world, model) = world("full-auto");
    model.on("slow", [run("signal sleeping; sleep 600")]);
    model.on("again", [run("signal sleeping; sleep 600")]);
    let mut terminal = chat(&world);
    terminal.press("slow\r");
    world.await_signals("sleeping", 1);
    rests_after(terminal.press("\x1b"), "Interrupted.").press("again\r");
    world.await_signals("sleeping", 2);
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&terminal.child),
        rustix::process::Signal::HUP,
    )
    .unwrap();
    terminal.exits(130);
    world.assert_clean();
    let mut terminal = Terminal::open(&world, &["chat", "--resume"]);
    terminal
        .shows("slow")
        .press("\r")
        .shows("> again")
        .press("\x03")
        .shows("again to leave")
        .press("\x03");
    terminal.exits(0);
}

#[test]
fn input_has_lines_pasting_history_and_completion() {
    let (world, model) = world("default");
    world.sh("mkdir src; touch src/parser.rs");
    let pasted: Vec<_> = (1..=1000).map(|n| format!("line {n}")).collect();
    model.on("line 1000", [say("Pasted.")]);
    model.on("see @src/parser.rs", [say("\x1b]0;title\x07Seen.")]);
    let mut terminal = chat(&world);
    terminal.press(&format!("\x1b[200~{}\x1b[201~", pasted.join("\r"))).shows("1000 lines");
    terminal.resize(40, 12).press("\r");
    rests_after(&terminal, "Pasted.")
        .resize(80, 24)
        .press("one\\\rtwo\nsee @pars")
        .shows("› @src/parser.rs")
        .press("\t\r");
    rests_after(&terminal, "Seen.").press("\x04");
    terminal.exits(0);
    let said = model.requests().last().unwrap().user_messages();
    assert!(said[0].ends_with(&pasted.join("\n")));
    assert_eq!(said.last().unwrap(), "one\ntwo\nsee @src/parser.rs");
    assert!(!terminal.written().contains("\x1b]0;"));
    chat(&world).press(UP).shows("> one two see @src/parser.rs");
}

#[test]
fn commands_change_the_model_and_mode_compact_and_call_the_users_own() {
    let (world, model) = world("default");
    world.sh(
        r#"mkdir -p .claude/commands ../home/.claude/skills/ship
        echo 'Fix $0 with $1: $ARGUMENTS' >.claude/commands/fix.md
        printf -- '---\ndescription: Ships it\ndisable-model-invocation: true\n---\nShip now.' >../home/.claude/skills/ship/SKILL.md"#,
    );
    model.on("Fix a b with c", [call(write("never", "")), say("Fixed.")]);
    model.on("Ship now.", [say("Shipped.")]);
    model.on("fresh", [say("Anew.")]);
    let terminal = chat(&world);
    terminal
        .press("/help\r")
        .shows("/ship Ships it")
        .press("/nosuch\r")
        .shows("no command `/nosuch`");
    terminal
        .press("/model gpt\r")
        .shows("names no provider")
        .press("/mode plan\r")
        .shows("it starts nothing that writes");
    rests_after(terminal.press("/fix 'a b' c\r"), "Fixed.").shows("plan mode");
    terminal.press("/model anthropic/claude-test\r").shows("The model is anthropic/claude-test");
    rests_after(terminal.press("/compact\r"), "Compacted.");
    rests_after(terminal.press("/sh\r"), "Shipped.").press("/tasks\r").shows("no task");
    let last = model.requests().pop().unwrap();
    assert!(
        last.path == "/v1/messages"
            && last.body.contains("<summary>")
            && !last.body.contains("plan mode.")
    );

    terminal
        .press("/new\r")
        .shows("a new conversation")
        .shows("plan · 0% of context · anthropic/claude-test");
    rests_after(terminal.press("fresh\r"), "Anew.");
    assert!(!last_request(&model, "fresh").contains("Ship now"));
    terminal.press("/resume\r").shows("Resume which?").press("\r").shows("Ship now.");
}

#[test]
fn with_no_model_or_no_terminal_it_says_what_to_do() {
    let world = World::new();
    world.run(&["chat"]).exits(2).says("deepcode exec");
    Terminal::open(&world, &["chat"]).exits(2).shows("--model provider/name");
    Terminal::open(&world, &["chat", "--resume"]).exits(2).shows("no conversation to resume");
}
