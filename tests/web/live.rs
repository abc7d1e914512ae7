//! A run and a task while they go on.

use rustix::process::Signal;
use serde_json::json;

use crate::model::{Gate, Step, run, say};
use crate::site::{Site, told, with_agent};
use crate::support::{World, task};

#[test]
#[ignore = "needs Chromium"]
fn a_run_is_followed_stopped_resumed_and_undone() {
    let world = World::new();
    let tasks = [
        task("a", "echo working; pause; echo x >a"),
        json!({"name": "b", "command": "echo x >b", "needs": ["a"]}),
    ];
    let check = "echo checking-$((1+1)); test ! -e b || await checked";
    let swarm = world.start_swarm(json!({"check": check, "max_cost": 5, "tasks": tasks}));
    let site = Site::start(&world);
    let page = site.open("");
    page.click("#running a", "");
    page.sees(".at-work", "working");
    page.sees(".task-row", "after a");
    page.sees(".graph svg", "b");
    page.sees(".standing", "$5.00");
    page.click("#stop", "");
    page.confirm();
    swarm.wait();
    world.signal("unpaused");
    page.click("#resume", "");
    page.until("const it = all('.queue a', 'running').find((it) => it.children[1].textContent.includes('b')); it.click(); true");
    page.sees(".stream", "checking-2");
    world.signal("checked");
    page.sees(".title", "passed");
    page.press("u");
    page.sees(".standing", "2 of 2 tasks landed");
    page.sees(".timeline", "slot 1");
    page.click("#undo", "");
    page.confirm();
    page.sees(".standing", "2 undone");
    world.run(&["wait"]);
    assert_eq!(world.sh("git ls-files"), "README");
}

#[test]
#[ignore = "needs Chromium"]
fn overlapping_tasks_are_pointed_out_and_closing_the_page_stops_no_run() {
    let (world, model) = with_agent("");
    for name in ["one", "two"] {
        model.on(
            &format!("write {name}"),
            [run(format!("echo {name} >README; await go; git checkout README; touch {name}"))],
        );
    }
    let site = Site::start(&world);
    let page = site.open("view=new");
    page.fill("[name=prompt]", "write one");
    page.click("[data-add]", "");
    page.write("write two");
    page.press("Control+Enter");
    page.sees(".flag", "write-one and write-two, in README");
    site.process.send(Signal::INT);
    site.process.wait().exits(0);
    page.sees("#lost", "connection is lost");
    world.signal("go");
    world.json(&["wait"]).exits(0).ends("write-one=landed write-two=landed");
}

#[test]
#[ignore = "needs Chromium"]
fn a_task_streams_and_is_steered_followed_up_and_interrupted() {
    let (world, model) = with_agent("");
    let gate = Gate::default();
    model.on(
        "begin",
        [
            run("echo one >file; echo printed"),
            run("await more; echo two >>file"),
            Step::Wait(gate.clone()),
            run("true"),
        ],
    );
    model.on("woken", [run("pause"), say("# Heading\n\n`code`")]);
    model.on("steered", [run("signal sleeping; sleep 600")]);
    let run = world.json(&["spawn", "a", "-p", "begin"]).exits(0).run_id();
    let site = Site::start(&world);
    let page = site.open(&format!("run={run}&task=a"));
    page.sees("#changes .add", "one");
    page.sees(".tool summary", "1 line");
    page.sees_no(".tool .output");
    page.click(".tool summary", "echo one");
    page.fill(".composer textarea", "steered");
    world.signal("more");
    page.sees("#changes .add", "two");
    // What was opened and typed is still there.
    page.sees(".tool .output", "printed");
    gate.await_arrivals(1);
    page.press("Control+Enter");
    page.sees(".mail", "not read yet");
    page.until("all('.composer textarea')[0].value == ''");
    gate.open();
    world.await_signals("sleeping", 1);
    page.click("#interrupt", "");
    page.sees(".title .badge", "stopped");
    page.fill(".composer textarea", "woken");
    page.click("#send", "");
    world.await_signals("paused", 1);
    page.until("all('.composer textarea')[0].value == ''");
    page.fill(".composer textarea", "afterwards");
    page.click("#follow-up", "");
    page.sees(".mail", "afterwards");
    world.signal("unpaused");
    page.sees(".markdown h1", "Heading");
    page.sees(".title .badge", "landed");
    assert!(told(&model).contains("afterwards"));
}

#[test]
#[ignore = "needs Chromium"]
fn after_a_lost_connection_nothing_is_missed_or_doubled() {
    let world = World::new();
    let slowly = |from, to| format!("for n in $(seq {from} {to}); do echo $n; sleep 0.01; done");
    let command = format!(
        "{}; await lost; seq 21 60000; signal printed; await back; {}",
        slowly(1, 20),
        slowly(60001, 60020)
    );
    let run = world.json(&["spawn", "a", "--command", &command]).exits(0).run_id();
    let site = Site::start(&world);
    let page = site.open(&format!("run={run}&task=a"));
    page.sees(".stream", "\n20\n");
    let port = site.port.to_string();
    site.process.kill();
    page.sees("#lost", "connection is lost");
    world.signal("lost");
    world.await_signals("printed", 1);
    let site = Site::with(&world, &["--no-open", "--port", &port]);
    page.sees("#locked", "Open the link");
    // As when the new link is opened in another tab.
    page.eval(&format!("localStorage.token = {:?}", site.token));
    page.sees(".stream", "\n60000\n");
    page.sees_no("#lost, #locked");
    world.signal("back");
    page.sees(".title .badge", "unchanged");
    page.sees(".stream", "60020\n");
    page.sees(".earlier", "Show earlier");
    page.until("all('.earlier').map((it) => it.click()).length == 0");
    let shown = page.texts(".stream").concat();
    assert_eq!(shown.lines().zip(1..).find(|(line, n)| *line != n.to_string()), None);
    assert_eq!(shown.lines().count(), 60020);
}

#[test]
#[ignore = "needs Chromium"]
fn endless_output_does_not_pile_up_on_the_page() {
    let world = World::new();
    let command = "await open; until [ -e $SIGNALS/enough ]; do seq -f %0999g 100; sleep 0.05; done; echo last";
    let run = world.json(&["spawn", "a", "--command", command]).exits(0).run_id();
    let site = Site::start(&world);
    let page = site.open(&format!("run={run}&task=a"));
    page.sees(".tool", "command");
    world.signal("open");
    page.sees(".stream", "01");
    page.sees_no(".tool");
    world.signal("enough");
    page.sees(".stream", "last");
    page.sees(".earlier", "");
}

#[test]
#[ignore = "needs Chromium"]
fn a_wrong_address_or_no_token_says_what_to_do() {
    let world = World::new();
    let run = world.solo("true").run_id();
    let site = Site::start(&world);
    let page = crate::site::Page::open(&format!("http://127.0.0.1:{}/", site.port));
    page.sees("#locked", "deepcode web");
    page.go(&site.url);
    page.sees("#past", "1 unchanged");
    for (address, words) in [
        ("run=000000-nosuch".into(), "deepcode runs"),
        (format!("run={run}&task=nosuch"), "no task called nosuch"),
        (format!("run={run}&check=9"), "no check 9"),
        ("view=nosuch".into(), "not one of deepcode's"),
    ] {
        page.visit(&address);
        page.sees("[role=alert]", words);
    }
    page.click("a", "Go to all runs");
    page.sees("#past", "1 unchanged");
}
