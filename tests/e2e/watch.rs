//! `watch`, and colour, on a pseudo-terminal.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Terminal, World, task};

#[test]
fn it_follows_a_live_run_s_output_diff_and_queue_and_leaving_stops_nothing() {
    let world = World::new();
    let script =
        "printf 'said-%s \\033[2J\\033[?1049l\\n' this; echo first >new; echo KEY=hunter22 >.env
        await more; echo second >>new; await go; rm .env";
    let check = "if [ -e new ]; then echo 1 of 2 | tr 12 34; await pass; fi";
    let swarm = world.start_swarm(json!({"check": check, "tasks": [task("a", script)]}));
    world.await_state("a", "running");
    let mut terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("1 running").shows("said-this").press("\t").shows("live diff").shows("+first");
    assert!(terminal.screen().alternate_screen() && !terminal.screen().contents().contains("+KEY"));
    world.signal("more");
    terminal.shows("+second").resize(30, 5).shows("at least");
    terminal.resize(140, 40).shows("said-this").shows("+second");
    world.signal("go");
    terminal.shows("merge queue checking a").press("c").shows("3 of 4").press("q");
    terminal.exits(0).shows("goes on");
    world.signal("pass");
    swarm.wait().exits(0).ends("a=landed");
    world.assert_clean();
}

#[test]
fn stop_and_retry_ask_first_and_pasted_text_is_no_key() {
    let world = World::new();
    let tasks = json!([task("a", "touch a; await go"), task("b", "touch b; await go")]);
    let swarm = world.start_swarm(json!({"tasks": tasks}));
    world.await_state("b", "running");
    let mut terminal = Terminal::open(&world, &["watch", "a"]);
    terminal.shows("2 running").press("x").shows("Stop a? y/n").press("n\x1b[200~xyXy\x1b[201~");
    terminal.press("r").shows("nothing to retry").press("jx").shows("Stop b?").press("y");
    terminal.shows("b stopped");
    world.json(&["status"]).ends("a=running b=stopped");
    terminal.press("X").shows("Stop the whole run?").press("y").shows("2 stopped");
    swarm.wait().ends("a=stopped b=stopped");

    terminal.shows("deepcode stopped").press("r").shows("Retry b?").press("y").shows("b running");
    terminal.press("R").shows("Resume the run?").press("y\x03");
    terminal.exits(0).shows("goes on");
    world.signal("go");
    world.json(&["wait"]).exits(0).ends("a=landed b=landed");
    world.assert_clean();
}

#[test]
fn an_interrupt_reaches_the_agent_and_a_refused_message_is_not_lost() {
    let world = World::new();
    world.install("scribe", "#!/bin/sh\nsignal began; await never\n");
    world.configure("[agents.scribe]\ncommand = [\"scribe\"]");
    world.json(&["spawn", "a", "-p", "work", "--agent", "scribe"]).exits(0);
    world.await_signals("began", 1);
    let terminal = Terminal::open(&world, &["watch"]);
    terminal
        .shows("a running scribe")
        .press("i")
        .shows("Interrupt a?")
        .press("y")
        .shows("a stopped");
    terminal
        .press("suse spaces\x17tabs,\x1b[200~ 文\x1b[201~")
        .shows("to a: use tabs, 文")
        .press("\r");
    terminal.shows("takes no mail").press("s!").shows("to a: use tabs, 文!");
}

#[test]
fn it_warns_of_an_overlap_and_sees_a_parent_die() {
    let world = World::new();
    let script = "echo $DEEPCODE_TASK >README; await go";
    let swarm = world.start_swarm(json!({"tasks": [task("a", script), task("b", script)]}));
    world.await_state("b", "running");
    let mut terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("overlap a and b, in README");
    swarm.kill();
    terminal.shows("deepcode stopped").shows("2 stopped");
    kill_process(Pid::from_child(&terminal.child), Signal::TERM).unwrap();
    terminal.exits(130);
}

#[test]
fn a_finished_run_of_a_thousand_tasks_opens_on_what_went_wrong() {
    let world = World::new();
    let waiting = |n| json!({"name": format!("t{n}"), "command": "true", "needs": ["root"]});
    let mut tasks: Vec<_> = (0..999).map(waiting).collect();
    tasks.insert(500, task("root", "seq -f 'line %g.' 300; touch half; false"));
    world.swarm(json!({"tasks": tasks})).exits(1);
    let terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("1 failed 999 skipped").shows("▶ root failed").shows("line 300.");
    terminal.press("g").shows("line 1.").press("\t").shows("half +0 -0");
    terminal.press(">").shows("▶ t998").shows("No change.").press("ff").shows("only troubled");
    terminal.shows("▶ root").press("?").shows("stop the whole run");
}

#[test]
fn it_opens_on_a_run_that_is_at_work_and_shows_the_others() {
    let world = World::new();
    for (name, check) in [("first", "true"), ("second", ":")] {
        let command = "echo said-$DEEPCODE_TASK; signal started; await go";
        world.run(&["spawn", name, "--command", command, "--check", check]).exits(0);
    }
    world.await_signals("started", 2);
    world.solo("touch a").exits(0);
    let mut terminal = Terminal::open(&world, &["watch"]);
    terminal.shows("said-second").shows("also at work first in");
    terminal.press("n").shows("said-first").shows("also at work second in");
    terminal.press("xy").shows("1 stopped").press("q");
    terminal.exits(0);
    world.signal("go");
    world.json(&["wait", "first", "second"]).ends("first=stopped second=unchanged");
}

#[test]
fn without_a_terminal_it_says_what_to_use_instead() {
    let world = World::new();
    Terminal::open(&world, &["watch"]).exits(2).shows("no runs yet");
    world.swarm(json!({"tasks": [task("a", "true")]})).exits(0);
    let refused = world.run(&["watch"]).exits(2).says("needs a terminal").says("deepcode status");
    assert!(refused.stdout.is_empty());
}

#[test]
fn no_color_takes_the_colour_out_of_everything() {
    for wanted in [true, false] {
        let mut world = World::new();
        world.env.extend((!wanted).then(|| ("NO_COLOR".into(), "1".into())));
        let plan = world.plan(&json!([task("a", "echo new >a")]));
        for (args, last) in [
            (&["swarm", &plan][..], "unchecked"),
            (&["diff", "a"], "+new"),
            (&["logs", "ghost"], "hint"),
            (&["swarm", "--ghost"], "--help"),
            (&["watch"], "leave"),
        ] {
            assert_eq!(Terminal::open(&world, args).shows(last).has_colour(), wanted, "{args:?}");
        }
    }
}
